"""The objective and the optimum of a dense problem, by means that share nothing with the solvers.

    objective = Σ_i w_i log Σ_k exp(m_ik) + Σ (lasso |θ| + ridge θ² / 2)

The margin m_ik is row i's logit for class k less that for its own class. θ has shape (classes,
terms), with the intercept as the last term; with two classes its first row stays 0. θ, the margins
and the gradient are kept to 32 digits, so that a code of 1e15 may cancel in them.

`objective` needs only float64. `optimum` needs a long double that is wider: see `HAS_LONG_DOUBLE`.
`oracle_separation.py` decides whether the classes are separated.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from oracle_algebra import (
    HAS_LONG_DOUBLE,
    LONG,
    add,
    as_long,
    as_pair,
    product,
    solve_normal_equations,
    total,
)

# The relative gap at which the search ends: a few roundings of the objective's float64 value.
TOLERANCE = 2e-15
# Plain Newton steps gain one unit of margin each, and a code of 1e15 hides the rest for 70 units.
MOST_ITERATIONS = 150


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


def hessian_root(problem, proba, active, diagonal):
    """A matrix whose Gram matrix is the Hessian of the `active` parameters, plus `diagonal`."""
    # diag(p) - ppᵀ has a triangular root, whose row k sets class k against the later classes.
    p, count = proba.astype(LONG), problem.classes
    tails = np.maximum(p[:, ::-1].cumsum(axis=1)[:, ::-1], LONG(1e-300) ** 2)
    factor = -np.triu(p[:, None, :] / tails[:, 1:, None], 1) + np.eye(count - 1, count)
    sizes = np.sqrt(problem.weight[:, None] * p[:, :-1] * tails[:, 1:] / tails[:, :-1])
    classes, terms = np.nonzero(active)
    root = (factor * sizes[..., None])[:, :, classes] * problem.design[:, None, terms]
    return np.r_[root.reshape(sizes.size, len(terms)), np.diag(np.sqrt(diagonal[active]))]


def newton_step(problem, theta, proba):
    """(the step, its decrement, whether a zero of the lasso still wants to move but may not)."""
    gradient = loss_gradient(problem, proba) + problem.ridge * theta
    at_kink = (theta == 0) & (problem.lasso > 0)
    signs = np.where(at_kink, -np.sign(gradient), np.sign(theta))
    active = problem.free & ~(at_kink & (abs(gradient) <= problem.lasso * (1 + 1e-12)))
    gradient += problem.lasso * signs
    # The lasso's Hessian may be singular. With this trace of curvature, a step along a flat
    # direction is long but finite, and ends where a coefficient reaches zero.
    diagonal = problem.ridge + 1e-10 * problem.lasso / np.maximum(abs(theta), 1)
    root, moving = hessian_root(problem, proba, active, diagonal), active.copy()
    while True:
        step = np.zeros_like(gradient)
        step[moving] = solve_normal_equations(root[:, moving[active]], -gradient[moving])
        backward = at_kink & (step * signs < 0)
        if not backward.any():
            return step, -(gradient * step).sum(), (moving != active).any()
        moving &= ~backward


def line_search(problem, theta, margins, step, moves):
    """The pair θ + t step, near the least objective on that ray before any lasso term is zero."""
    start = as_long(theta)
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
    return tuple(np.where(kinks <= low, 0, part) for part in add(theta, as_pair(low * step)))


def overdrawn(proba, moves):
    """Where a step, to first order, takes away more than half of a probability."""
    return (proba > 0) & (moves - (proba * moves).sum(axis=1, keepdims=True) < -0.5)


def minimise(problem, theta):
    """Newton's method, which does not trust a small decrement until duality confirms it.

    The decrement bounds the gap if the step's first-order probabilities are not negative. A row
    with a code breaks that: it is all but certain, yet its curvature hides what other rows could
    gain. Such classes are taken out of such rows, which can only lower the optimum. The step of the
    problem that remains either escapes, or shows that there is nothing to gain.
    """

    def visit(theta):
        margins = problem.margins(theta)
        return problem.value(as_long(theta), margins), theta, margins

    def direction(proba):
        step, decrement, blocked = newton_step(problem, as_long(theta), proba)
        return step, problem.margins(as_pair(step), with_offset=False), decrement, blocked

    value, theta, margins = visit(theta)
    best, idle = Optimum(value, False, theta), 0
    for _ in range(MOST_ITERATIONS):
        if problem.alpha == 0 and separates(problem, theta, margins):
            return Optimum(0.0, True, theta)
        proba = softmax(margins)
        step, moves, decrement, blocked = direction(proba)
        steps, released, kept = [(step, moves)], np.zeros_like(problem.own), proba
        for _ in range(8 if decrement < 1e-6 * value else 0):
            failing = overdrawn(kept, moves)
            if not (failing & ~problem.own).any():
                bound = decrement + problem.weight @ (proba * released).sum(axis=1)
                if abs(bound) <= TOLERANCE * value and not failing.any() and not blocked:
                    return best._replace(settled=value <= best.value * (1 + 10 * TOLERANCE))
                break
            released |= failing & ~problem.own
            kept = softmax(np.where(released, -np.inf, margins))
            step, moves, decrement, blocked = direction(kept)
            steps.append((step, moves))
        trials = [visit(line_search(problem, theta, margins, *each)) for each in steps]
        # Where rounding hides the difference, the plain step is the one that is sure to progress.
        lowest = min(trials, key=lambda trial: trial[0])
        value, theta, margins = lowest if lowest[0] < trials[0][0] * (1 - TOLERANCE) else trials[0]
        idle = 0 if value < best.value * (1 - TOLERANCE) else idle + 1
        if value <= best.value:
            best = Optimum(value, False, theta)
        if idle > 20:
            break
    return best


def separates(problem, theta, margins):
    """Whether θ puts every row's own class first, so that its multiples drive the loss to 0."""
    if problem.offset is not None:
        margins = problem.margins(theta, with_offset=False)
    # The margins' own error is below 1e-28 of the terms that they add up.
    error = 1e-28 * (np.abs(problem.design) @ np.abs(theta[0]).max(axis=0))
    return bool((problem.own | (margins < -error[:, None])).all())
