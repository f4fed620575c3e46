"""The objective and the optimum of a dense problem, by means that share nothing with the solvers.

    objective = Σ_i w_i log Σ_k exp(m_ik) + Σ (lasso |θ| + ridge θ² / 2)

The margin m_ik is row i's logit for class k less that for its own class. θ has shape (classes,
terms), with the intercept as the last term; with two classes its first row stays 0. θ, the margins
and the gradient are kept to 32 digits, so that a code of 1e15 may cancel in them.

`objective` needs only float64. `optimum` needs a long double that is wider: see `HAS_LONG_DOUBLE`.
`oracle_separation.py` decides whether the classes are separated.
"""

import decimal
import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from oracle_algebra import (
    DECIMAL_DIGITS,
    HAS_LONG_DOUBLE,
    LONG,
    add,
    as_decimals,
    as_long,
    as_pair,
    multiple,
    product,
    solve_in_decimals,
    solve_normal_equations,
    total,
)

# The relative gap at which the search ends: a few roundings of the objective's float64 value.
TOLERANCE = 2e-15
# Plain Newton steps gain one unit of margin each, and a code of 1e15 hides the rest for 70 units.
MOST_ITERATIONS = 150
# The products in a Hessian of decimals that take about half a second.
MOST_DECIMAL_PRODUCTS = 2e6


@dataclass
class Problem:
    """`y` holds class numbers from 0. Weights are positive, and an offset needs two classes."""

    X: np.ndarray
    y: np.ndarray
    alpha: float = 0.0
    l1_ratio: float = 0.0
    fit_intercept: bool = True
    sample_weight: np.ndarray | None = None
    offset: np.ndarray | None = None

    def __post_init__(self):
        self.X, self.y = np.asarray(self.X, float), np.asarray(self.y, int)
        self.classes = max(int(self.y.max()) + 1, 2)
        self.design = np.c_[self.X, np.ones(len(self.y))] if self.fit_intercept else self.X
        self.weight = np.ones(len(self.y)) if self.sample_weight is None else self.sample_weight
        self.own = self.y[:, None] == np.arange(self.classes)
        strength = np.zeros((self.classes, self.design.shape[1]))
        strength[int(self.classes == 2) :, : self.X.shape[1]] = self.alpha
        self.lasso, self.ridge = strength * self.l1_ratio, strength * (1 - self.l1_ratio)
        # Moving a term alike in every class changes no margin, so only a penalty can fix it.
        self.free = strength > 0
        self.free[1:] = True

    @cached_property
    def transposed(self):
        return np.ascontiguousarray(self.design.T)

    def parameters(self, coef=None, intercept=0.0):
        """θ as a pair, from a model's attributes; zero without them."""
        theta = np.zeros(self.free.shape)
        if coef is not None:
            rows = theta[int(self.classes == 2) :]
            rows[:, : self.X.shape[1]] = coef
            if self.fit_intercept:
                rows[:, -1] = intercept
        return theta, np.zeros_like(theta)

    def margins(self, theta, with_offset=True):
        """Shape (rows, classes)."""
        high, low = np.zeros((2, self.classes, len(self.y)))
        used = theta[0].any(axis=1)
        high[used], low[used] = product((theta[0][used], theta[1][used]), self.transposed)
        if with_offset and self.offset is not None:
            high[1], low[1] = add((high[1], low[1]), (self.offset, 0.0))
        own = self.y, np.arange(len(self.y))
        return as_long(add((high, low), (-high[own], -low[own]))).T

    def rounding(self, theta):
        """A bound on the error of each margin, a few units in the 32nd digit of its terms."""
        sizes = np.abs(self.design) @ np.abs(theta[0]).max(axis=0)
        return 1e-31 * self.design.shape[1] * sizes[:, None] * ~self.own

    def value(self, theta, margins):
        top = margins.max(axis=1, keepdims=True)
        terms = np.exp((margins - top).astype(float))
        # Leaving out the largest term, which is 1, lets log1p keep the digits of a tiny loss.
        terms[np.arange(len(terms)), terms.argmax(axis=1)] = 0
        loss = self.weight * (top[:, 0] + np.log1p(terms.sum(axis=1)))
        return float(loss.sum() + (self.lasso * abs(theta) + self.ridge * theta**2 / 2).sum())


class Optimum(NamedTuple):
    value: float  # The objective at `theta`, so never below the true optimum but for rounding.
    settled: bool  # Whether the search showed that nothing is left to gain.
    theta: tuple


def objective(problem, coef=None, intercept=0.0):
    """The objective at raw coefficients, to about 15 digits."""
    theta = problem.parameters(coef, intercept)
    return problem.value(theta[0], problem.margins(theta))


def optimum(problem, coef=None, intercept=0.0):
    """The least objective, or its infimum if the classes are separated.

    The search starts from the better of zero and the given fit, then if need be from the other.
    """
    if not HAS_LONG_DOUBLE:
        raise NotImplementedError("The oracle needs a long double that is wider than float64.")
    starts = [problem.parameters()]
    if coef is not None:
        is_better = objective(problem, coef, intercept) < objective(problem)
        starts.insert(0 if is_better else 1, problem.parameters(coef, intercept))
    found = []
    for start in starts:
        found.append(minimise(problem, start))
        if found[-1].settled:
            break
    best = min(found, key=lambda each: each.value)
    agree = found[-1].value <= best.value * (1 + 10 * TOLERANCE)
    return best._replace(settled=found[-1].settled and agree)


def softmax(margins):
    terms = np.exp((margins - margins.max(axis=1, keepdims=True)).astype(float))
    return terms / terms.sum(axis=1, keepdims=True)


def loss_gradient(problem, proba):
    # A row's residuals must add up to zero to 32 digits, or a code would multiply the rounding.
    high = np.where(problem.own, 0, proba * problem.weight[:, None])
    low = np.zeros_like(high)
    high[problem.own], low[problem.own] = total(-high, low, axis=1)
    gradient, used = np.zeros(problem.free.shape, LONG), problem.free.any(axis=1)
    gradient[used] = as_long(product((high.T[used], low.T[used]), problem.design))
    return gradient


def hessian_root(problem, proba, active):
    """A matrix whose Gram matrix is the loss's Hessian in the `active` parameters."""
    # diag(p) - ppᵀ has a triangular root, whose row k sets class k against the later classes.
    p, count = proba.astype(LONG), problem.classes
    tails = np.maximum(p[:, ::-1].cumsum(axis=1)[:, ::-1], LONG(1e-300) ** 2)
    factor = -np.triu(p[:, None, :] / tails[:, 1:, None], 1) + np.eye(count - 1, count)
    sizes = np.sqrt(problem.weight[:, None] * p[:, :-1] * tails[:, 1:] / tails[:, :-1])
    classes, terms = np.nonzero(active)
    root = (factor * sizes[..., None])[:, :, classes] * problem.design[:, None, terms]
    return root.reshape(sizes.size, len(terms))


def decimal_hessian(problem, proba, active):
    """The loss's Hessian in the `active` parameters, for where long doubles find it singular."""
    X, p, weight = map(as_decimals, (problem.design, proba, problem.weight))
    hessian = np.full(active.shape * 2, decimal.Decimal(0))
    for a, b in itertools.combinations(range(problem.classes), 2):
        block = (X.T * (weight * p[:, a] * p[:, b])) @ X
        hessian[a, :, a] += block
        hessian[b, :, b] += block
        hessian[a, :, b] = hessian[b, :, a] = -block
    return hessian[active][:, active]


class Step(NamedTuple):
    change: tuple  # of θ, as a pair
    moves: np.ndarray  # of the margins
    decrement: float
    singular: bool
    held: bool  # Whether a zero of the lasso should move on its own, but may not in this step.


def newton_step(problem, theta, proba, in_decimals):
    of_loss = loss_gradient(problem, proba)
    at_kink = (theta == 0) & (problem.lasso > 0)
    signs = np.where(at_kink, -np.sign(of_loss), np.sign(theta))
    active = problem.free & ~(at_kink & (abs(of_loss) <= problem.lasso * (1 + 1e-12)))
    of_penalty = problem.ridge * theta + problem.lasso * signs
    # The lasso's Hessian may be singular. With this trace of curvature, a step along a flat
    # direction is long but finite, and ends where a coefficient reaches zero.
    diagonal = problem.ridge + 1e-10 * problem.lasso / np.maximum(abs(theta), 1)
    curvature = (decimal_hessian if in_decimals else hessian_root)(problem, proba, active)
    moving = active.copy()
    while True:
        # Where a term moves in every class, its first unknown is a shift of them all. The loss
        # is exactly flat that way, so a code's rounding cannot drown the penalty's curvature.
        classes, terms = np.nonzero(moving)
        shift = (classes == 0) & moving.all(axis=0)[terms]
        basis = np.eye(len(terms), dtype=bool) | (shift & (terms[:, None] == terms))
        gradient = of_loss[moving] * ~shift + of_penalty[moving] @ basis
        part, penalty_root = moving[active], np.sqrt(diagonal[moving, None]) * basis
        if in_decimals:
            hessian = curvature[np.ix_(part, part)] * np.outer(~shift, ~shift)
            hessian += as_decimals(penalty_root.T @ penalty_root)
            unknowns, singular = solve_in_decimals(hessian, -gradient)
        else:
            root = np.r_[curvature[:, part] * ~shift, penalty_root]
            unknowns, singular = solve_normal_equations(root, -gradient)
        # Far out on a wrong side the curvature underflows, and the step would overflow.
        if (largest := abs(unknowns).max(initial=0)) > 1e100:
            unknowns *= unknowns.dtype.type(10**100) / largest
        step = np.zeros((2, *theta.shape))
        step[:, moving] = as_pair(basis @ unknowns)
        backward = at_kink & (step[0] * signs < 0)
        if not backward.any():
            break
        moving &= ~backward
    moves = problem.margins(step, with_offset=False)
    decrement = np.inf if largest > 1e100 else -gradient @ as_long(as_pair(unknowns))
    return Step(tuple(step), moves, decrement, singular, (moving != active).any())


def line_search(problem, theta, margins, change, moves):
    """The pair θ + t step, near the least objective on that ray before any lasso term is zero."""
    start, step = as_long(theta), as_long(change)
    signs = np.where(start == 0, np.sign(step), np.sign(start))
    weighted = (moves * problem.weight[:, None]).astype(float)

    # Slopes stay accurate where differences of the objective are lost in rounding.
    def slope(t):
        penalty = (problem.lasso * signs + problem.ridge * (start + t * step)) * step
        return (softmax(margins + t * moves) * weighted).sum() + penalty.sum()

    crossing = (problem.lasso > 0) & (start * step < 0)
    kinks = np.where(crossing, -start / np.where(crossing, step, 1), np.inf)
    # The limit of 1e6 keeps θ moderate along a direction that separates the classes.
    limit, first = min(kinks.min(initial=np.inf), LONG(1e6)), slope(0)
    if not first < 0:
        return theta
    low, high, t = LONG(0), None, min(LONG(1), limit)
    for _ in range(120):
        now = slope(t)
        if (now <= 0 and (now >= first / 10 or t == limit)) or (t == 1 and 0 < now < -first / 1e3):
            low = t
            break
        low, high = (t, high) if now < 0 else (low, t)
        if high is None:
            t = min(2 * t, limit)
        elif low == 0:
            t = high / 2 if high > 0.1 else high / 64
        else:
            t = (low + high) / 2
            if not low < t < high:
                break
    return tuple(np.where(kinks <= low, 0, part) for part in add(theta, multiple(low, change)))


def overdrawn(proba, moves):
    """Where a step, to first order, takes away more than half of a probability."""
    return (proba > 0) & (moves - (proba * moves).sum(axis=1, keepdims=True) < -0.5)


def propose(problem, theta, margins, value, in_decimals):
    """(steps to try, whether the last of them shows that there is nothing to gain).

    The decrement bounds the gap if the step's first-order probabilities are not negative. A row
    with a code breaks that: it is all but certain, yet its curvature hides what other rows could
    gain. Such classes are released from such rows, which can only lower the optimum. The step of
    the problem that remains either escapes, or gives the bound.
    """
    proba, steps = softmax(margins), []
    # Losses far below the gradient's rounding are released at once, or that rounding would steer.
    released = (proba * problem.weight[:, None] < 1e-40 * value) & ~problem.own
    for _ in range(8):
        kept = softmax(np.where(released, -np.inf, margins))
        with decimal.localcontext(prec=DECIMAL_DIGITS):
            step = newton_step(problem, as_long(theta), kept, in_decimals)
        steps.append(step)
        failing = overdrawn(kept, step.moves)
        if step.decrement > 1e-6 * value or not (failing & ~problem.own).any():
            break
        released |= failing & ~problem.own
    bound = abs(step.decrement) + problem.weight @ (proba * released).sum(axis=1)
    # A row whose own class is all but ruled out has a slope and no curvature, which a singular
    # solve overlooks.
    overlooked = step.singular and proba[problem.own].min() < 1e-30
    return steps, bound <= TOLERANCE * value and not (failing.any() or step.held or overlooked)


def minimise(problem, theta):
    """Newton's method, in long doubles and then, if those cannot finish, in decimals."""

    def visit(theta):
        # Counting the rounding against θ keeps a huge one from seeming better than it is.
        margins = problem.margins(theta)
        return problem.value(as_long(theta), margins + problem.rounding(theta)), theta, margins

    rows, terms = problem.design.shape
    products = rows * (problem.classes * terms) ** 2 / 2 + problem.free.sum() ** 3 / 3
    value, theta, margins = visit(theta)
    best, idle, in_decimals = Optimum(value, False, theta), 0, False
    for _ in range(MOST_ITERATIONS):
        if problem.alpha == 0 and separates(problem, theta, margins):
            return Optimum(0.0, True, theta)
        steps, done = propose(problem, theta, margins, value, in_decimals)
        if done and (in_decimals or not steps[-1].singular):
            return best._replace(settled=value <= best.value * (1 + 10 * TOLERANCE))
        if done or idle > 12:
            if in_decimals or products > MOST_DECIMAL_PRODUCTS:
                break
            idle, in_decimals = 0, True
            continue
        trials = [visit(line_search(problem, theta, margins, *step[:2])) for step in steps]
        # Where rounding hides the difference, the plain step is the one that is sure to progress.
        lowest = min(trials, key=lambda trial: trial[0])
        value, theta, margins = lowest if lowest[0] < trials[0][0] * (1 - TOLERANCE) else trials[0]
        idle = 0 if value < best.value * (1 - TOLERANCE) else idle + 1
        if value <= best.value:
            best = Optimum(value, False, theta)
    return best


def separates(problem, theta, margins):
    """Whether θ puts every row's own class first, so that its multiples drive the loss to 0."""
    if problem.offset is not None:
        margins = problem.margins(theta, with_offset=False)
    return bool((problem.own | (margins < -100 * problem.rounding(theta))).all())
