"""An interior-point method, which finishes any fit that the faster methods leave unproven.

It follows the minimisers of the objective with a barrier (_objective/barrier.py) as the barrier's
weight ν falls to zero; see Boyd and Vandenberghe (2004), Convex Optimization, chapter 11. Newton's
method on such a function is blind to the sizes of the rows, so codes of 1e15 cost a few steps more
than ordinary values do. Each step is also a dual point, and so proves a bound on the gap. All sums
over the rows are compensated, and an iteration costs several times as much as a plain Newton step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from math import inf, sqrt
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.linalg import dot, rounding_loss
from fastlogit._objective.barrier import (
    Line,
    Margins,
    line_along,
    line_further,
    margins_after,
    margins_at,
)
from fastlogit._objective.certificate import LEAST_GAP, relative_gap
from fastlogit._objective.curvature import Diagonal, Hessian
from fastlogit._objective.null_space import Magnitudes
from fastlogit._objective.objective import Objective, Point
from fastlogit._objective.pairs import Compensated, Pairs, pairs_of
from fastlogit._objective.separation import Recession, describe
from fastlogit._solvers.goal import Goal, Solution
from fastlogit._solvers.newton_system import NewtonSystem, exact_terms
from fastlogit._solvers.stopping import LEAST_VALUE
from fastlogit._sources.view import View
from fastlogit._typing import Floats, Indices, Mask

# These come from trials on the problems of bench/hard_problems.py.
FIRST_BARRIER = 1e-4  # the barrier's total weight at the start, as a share of the objective
FASTEST_FALL, SLOWEST_FALL = 1e-3, 0.1  # of ν in one iteration
CENTERED = 5.0  # ν may fall once the decrement is below this many ν, or below half the bound
SECOND_BARRIER = 0.3  # likewise, for a second attempt
SHORT_STEP, RESCUE = 0.1, 0.5  # after such a step, the total of ν rises to this share of its gain
AIM = 1e-4  # of the goal's gap, for the digits that other methods get from a last Newton step
MOST_STALLS = 2  # steps that rounding has swallowed, after which ν falls anyway
LONGEST_STEP = 1e8  # in Newton steps; along a direction of separation nothing else ends a search
NEAR_INFIMUM = 1e-6  # of the null value, within which a separated fit's predictions are right
MOST_BEND = 1e-10  # the barrier's total, as a share of the objective, under standard errors
CLEARANCE = 1e-3  # the start is moved off each bound by what changes some logit this much
SAFETY = 1.05  # on a bound, for the error of the linear solve


class Iterate(NamedTuple):
    theta: Floats
    value: float  # of the true objective
    bound: float  # on its gap; infinite if the step's dual point is rejected
    decrement: float
    barrier: float  # ν times the number of logarithms
    system: NewtonSystem
    bound_freeing: Callable[[Mask], float]  # the bound, were these fixed parameters free too


class BarrierProblem:
    """An objective, less any pairs that `recessions` have set aside. Its centre must be safe."""

    def __init__(
        self, objective: Objective, magnitudes: Magnitudes, recessions: Sequence[Recession] = ()
    ) -> None:
        self.objective, self.magnitudes, self.recessions = objective, magnitudes, recessions
        self.held = objective.held()
        penalty, released = objective.penalty, np.zeros(objective.size, bool)
        if penalty.bounds is not None:
            self.held |= penalty.bounds[0] == penalty.bounds[1]
        for recession in recessions:
            self.held |= recession.pinned
            released |= recession.direction != 0
        # A recession takes its parameters away from their bounds, so going far enough along it
        # satisfies those. The other pairs are fitted without them.
        self.relaxed = objective.with_penalty(penalty.without_bounds(released))
        self.pairs = (
            recessions[-1].overlap() if recessions else pairs_of(objective.source, objective.center)
        )

    def lowest_of(self, thetas: Iterable[Floats]) -> tuple[float, Floats]:
        values = [(_value(self.objective, self.pairs, theta), theta) for theta in thetas]
        return min(values, key=lambda each: each[0] if each[0] == each[0] else inf)

    def like(self, first: Floats, theta: Floats) -> Floats:
        """θ in this objective's gauge, with the fixed parameters that `first` has."""
        objective = self.objective
        if not objective.sums_to_zero:
            theta = objective.in_held_gauge(theta)
        return theta if objective.fixed is None else np.where(objective.fixed, first, theta)

    def _without_recessions(self, theta: Floats) -> Floats:
        """The θ with the same live margins whose pinned parameters are zero."""
        if not self.recessions:
            return theta
        theta = self.objective.in_held_gauge(theta)
        for recession in self.recessions:
            theta = theta - recession.part_of(theta)
        return self.objective.remove_shift(theta)

    def _as_start(self, theta: Floats) -> Floats:
        """Without the recessions, and strictly within the bounds but for what is held."""
        theta = self._without_recessions(self.objective.penalty.clip(theta))
        greatest = np.resize(self.magnitudes.greatest, len(theta))
        inside = self.relaxed.penalty.interior(theta, CLEARANCE / np.where(greatest, greatest, 1))
        return np.where(self.held, theta, inside)

    def iterates(
        self, goal: Goal, starts: Sequence[Floats], first_barrier: float = FIRST_BARRIER
    ) -> Iterator[Iterate]:
        """From the lowest of these starts and the fit without any term.

        The first start gives the values of the fixed parameters.
        """
        others = [*starts, self.objective.start()]
        first = others[0]
        thetas = (self.like(first, theta) for theta in others)
        _, theta = self.lowest_of(map(self._as_start, thetas))
        terms = exact_terms(self.objective, self.magnitudes)
        path = partial(_central_path, self.relaxed, goal, self.pairs, self.held, terms)
        is_proven = False
        for iterate in path(theta, first_barrier):
            is_proven |= iterate.bound <= goal.tol * iterate.value
            yield iterate
        if not is_proven:  # rounding may have caught it beside a row that a larger ν keeps far off
            yield from path(self._as_start(self.like(first, others[-1])), SECOND_BARRIER)

    def solve(
        self,
        goal: Goal,
        iterates: Iterable[Iterate],
        history: list[float],
        others: Sequence[Floats] = (),
    ) -> Solution:
        """Follow the `iterates` to the goal. `history` is that of the methods that came before.

        If rounding spoils the move along the recessions, the best of the `others` is returned.
        """
        history = list(history)
        best = lowest_iterate(iterates, goal, history)
        return self.solution(goal, self.onto_kinks(goal, best), history, others)

    def onto_kinks(self, goal: Goal, best: Iterate) -> Iterate:
        return _onto_kinks(self.relaxed, goal, self.pairs, self.magnitudes, best)

    def solution(
        self, goal: Goal, best: Iterate, history: list[float], others: Sequence[Floats] = ()
    ) -> Solution:
        objective, recessions = self.objective, self.recessions
        theta, value = best.theta, best.value
        separation = None
        if recessions:
            for recession in reversed(recessions):
                theta = objective.remove_shift(recession.follow(theta, objective.penalty))
            others = [objective.penalty.clip(each) for each in others]
            theta = objective.penalty.clip(theta)  # which only mends rounding
            value, theta = BarrierProblem(objective, self.magnitudes).lowest_of([theta, *others])
            # A value below the other pairs' optimum shows that the move has changed those too.
            excess = abs(value - best.value) + min(best.bound, best.value)
            is_reached = excess <= NEAR_INFIMUM * objective.null_value()
            separation = describe(recessions, self.magnitudes, objective.center, is_reached)
        history[-1] = value
        _, _, gradient, curvature = objective.evaluate(
            theta, Hessian if goal.with_hessian else Diagonal
        )
        assert curvature is not None
        # The margins were exact, so only the move of the intercepts to zero is still to be rounded.
        moments = curvature.moments().copy()
        moments[:, :, 1:] = 0
        rounding = rounding_loss(theta, objective.center, moments)
        gap = 1.0 if recessions else relative_gap(best.bound, rounding, value)
        smooth_value = value - objective.penalty.nonsmooth_value(theta)
        return Solution(
            objective=objective,
            theta=theta,
            point=Point(theta, smooth_value, gradient, curvature),
            curvature=curvature,
            history=history,
            gap=gap,
            converged=goal.accepts(gap) and not recessions,
            factor=best.system.accurate_factor() if goal.with_hessian else None,
            separation=separation,
            used_barrier=True,
        )


def lowest_iterate(iterates: Iterable[Iterate], goal: Goal, history: list[float]) -> Iterate:
    """The lowest iterate, with the best bound that any of them gives on it. Extends `history`."""
    best, optimum = None, -inf  # the optimum is proven to be at least that
    for iterate in iterates:
        if best is not None:
            history.append(min(iterate.value, history[-1]))
            if goal.report:
                goal.report(history[-1])
        optimum = max(optimum, iterate.value * (1 - LEAST_GAP) - iterate.bound)
        if (
            best is None
            or iterate.value <= best.value * (1 + LEAST_GAP)
            or iterate.bound < best.bound
        ):
            best = iterate
        if optimum <= best.value:  # as it is unless rounding has spoilt an earlier bound
            best = best._replace(bound=min(best.bound, best.value - optimum))
        # The barrier bends the Hessian more than it moves the optimum.
        is_bent = goal.with_hessian and iterate.barrier > MOST_BEND * iterate.value > 0
        if (best.bound <= AIM * goal.allowed(best.value) and not is_bent) or len(
            history
        ) > goal.max_iter:
            break
    assert best is not None
    return best


def _central_path(
    objective: Objective,
    goal: Goal,
    pairs: View[Pairs],
    held: Mask,
    terms: Indices | None,
    theta: Floats,
    first_barrier: float,
) -> Iterator[Iterate]:
    """Iterates, until rounding allows no more progress."""
    penalty = objective.penalty
    n_barriers = max(1, pairs.total(count_live)[0] + penalty.n_barriers(held))
    margins = pairs.then(partial(margins_at, theta))
    value = margins.total(Margins.loss)[0] + penalty.value(theta)
    least_value = 0.0 if penalty.covers_all_terms else LEAST_VALUE * objective.null_value()
    barrier = first_barrier * max(value, least_value) / n_barriers or 1e-300
    n_stalls, has_fallen = 0, False
    while True:
        diagonal = penalty.with_barrier(theta, barrier)[2]
        curvature = margins.then(methodcaller("curvature", barrier))
        system = NewtonSystem(objective, curvature, diagonal, held, terms)
        step, decrement = system.solve(_gradient(objective, margins, theta, barrier))
        line = margins.then(partial(line_along, step))
        bound_freeing = partial(_bound, objective, line, system, theta, step, barrier, value)
        bound = bound_freeing()
        yield Iterate(
            theta=theta,
            value=value,
            bound=bound,
            decrement=decrement,
            barrier=barrier * n_barriers,
            system=system,
            bound_freeing=bound_freeing,
        )

        search = partial(search_by_slopes, most_rise=value + barrier * n_barriers)
        least_barrier = 0.1 * AIM * goal.allowed(value) / n_barriers
        is_stalled = n_stalls >= MOST_STALLS
        is_centered = bound < inf and decrement <= barrier * max(
            CENTERED, min(bound / barrier / 2, n_barriers)
        )
        if is_stalled and (barrier <= least_barrier or barrier * n_barriers < 1e-3 * bound < inf):
            return
        if (is_stalled or is_centered) and barrier > least_barrier:
            # With the old curvature, a step for a lower ν follows the tangent of the path. If only
            # a share of it can be taken, ν falls by no more than that share.
            lowest = max(FASTEST_FALL * barrier, least_barrier)
            step, decrement = system.solve(_gradient(objective, margins, theta, lowest))
            line = margins.then(partial(line_along, step))
            length = search(partial(_slope, objective, line, theta, step, lowest), decrement)
            barrier, n_stalls = max(lowest, barrier * min(1 - length, SLOWEST_FALL)), 0
            if barrier > lowest:
                length = search(partial(_slope, objective, line, theta, step, barrier), decrement)
        else:
            length = search(partial(_slope, objective, line, theta, step, barrier), decrement)
        before = _smoothed_value(objective, margins, theta, barrier)
        theta = theta - length * step
        margins = pairs.then(partial(margins_after, -length * step, theta))
        value = margins.total(Margins.loss)[0] + penalty.value(theta)
        gain = before - _smoothed_value(objective, margins, theta, barrier)
        n_stalls += not gain > LEAST_GAP * value
        has_fallen |= is_centered or is_stalled
        if length < SHORT_STEP and not has_fallen:  # then ν is too small for the way still to go
            barrier = max(barrier, RESCUE * min(gain, value) / n_barriers)


def count_live(pairs: Pairs) -> tuple[int]:
    return (int(np.count_nonzero(pairs.live)),)


def _value(objective: Objective, pairs: View[Pairs], theta: Floats) -> float:
    (loss,) = pairs.then(partial(margins_at, theta)).total(Margins.loss)
    return loss + objective.penalty.value(theta)


def _smoothed_value(
    objective: Objective, margins: View[Margins], theta: Floats, barrier: float
) -> float:
    loss: float = margins.total(methodcaller("smoothed_loss", barrier))[0]
    return loss + objective.penalty.with_barrier(theta, barrier)[0]


def _gradient(
    objective: Objective, margins: View[Margins], theta: Floats, barrier: float
) -> Compensated:
    gradient: Compensated = margins.total(methodcaller("gradient", barrier))[0]
    return gradient + objective.penalty.with_barrier(theta, barrier)[1]


def _slope(
    objective: Objective,
    line: View[Line],
    theta: Floats,
    step: Floats,
    barrier: float,
    length: float,
) -> float:
    reached = theta - length * step
    if not objective.penalty.is_interior(reached, step != 0):
        return inf
    slope: float = line.total(methodcaller("slope", barrier, length))[0]
    return slope - dot(objective.penalty.with_barrier(reached, barrier)[1], step)


def _bound(
    objective: Objective,
    line: View[Line],
    system: NewtonSystem,
    theta: Floats,
    step: Floats,
    barrier: float,
    value: float,
    freed: Mask | None = None,
) -> float:
    """The duality gap at the dual point that the step gives."""
    if system.factor.smallest_share == 0:
        # Rounding the step itself would then move some logits, so it gets a second, low part.
        gradient = line.total(methodcaller("gradient_after", barrier))[0]
        _, slope, diagonal = objective.penalty.with_barrier(theta, barrier)
        correction = system.solve_factorized(gradient + slope + -diagonal * step)[0]
        line, step = line.then(partial(line_further, correction)), step + correction
    divergence: float = line.total(methodcaller("dual_point", barrier))[0]
    if not divergence < inf or system.factor.null:
        return inf
    _, gradient, diagonal = objective.penalty.with_barrier(theta, barrier)
    slope = gradient - diagonal * step
    masks = [mask for mask in (system.measured, freed) if mask is not None]
    if masks:
        measured = -line.total(methodcaller("gradient_after", barrier))[0].rounded()
        slope = np.where(np.logical_or.reduce(masks), measured, slope)
    return SAFETY * (
        divergence + objective.penalty.conjugate_gap(theta, slope, np.zeros(len(theta)), value)
    )


def search_by_slopes(
    slope_at: Callable[[float], float], decrement: float, most_rise: float
) -> float:
    """A length near the minimum along a step, from slopes alone, as values lose their digits first.

    Where a row's barrier rises steeply, it ends a little short of that. A misfit row with next to
    no curvature can make the decrement far exceed the objective, and a slope that is small beside
    it still ruinous. So no length is taken that might raise the objective by `most_rise`.
    """
    low, high, length, growth = 0.0, inf, 1.0, 2.0
    low_slope, high_slope = -decrement, inf
    while decrement > 0 and high > 1.02 * low and high > 1 / LONGEST_STEP**2 and low < LONGEST_STEP:
        slope = slope_at(length)
        if abs(slope) * max(length, 1) <= 0.1 * decrement and slope * length <= most_rise:
            return length
        if slope < 0:
            low, low_slope = length, slope
        else:
            high, high_slope = length, slope
        if high == inf:
            length, growth = min(length * growth, LONGEST_STEP), growth * growth
        elif high_slope < -10 * low_slope and high < 4 * max(low, 0.25):
            share = low_slope / (low_slope - high_slope)
            length = low + (high - low) * min(share, 0.8)
        elif low:
            length = sqrt(low * high)
        else:
            length, growth = length / growth, growth * growth
    return low


def _onto_kinks(
    objective: Objective, goal: Goal, pairs: View[Pairs], magnitudes: Magnitudes, best: Iterate
) -> Iterate:
    """A barrier keeps every coefficient off its kink, so move those that belong there."""
    penalty, theta = objective.penalty, best.theta
    if penalty.lasso is None:
        return best
    # Such a coefficient is about ν over its strength, and so costs less than the gap.
    allowed = goal.allowed(best.value)
    cheap = (penalty.lasso > 0) & (penalty.lasso * np.abs(theta) <= allowed)
    target = penalty.clip(np.where(cheap, 0.0, theta))
    if penalty.bounds is not None:
        # One that belongs on a bound is so near it that the curvature makes nothing of the move.
        low, high = penalty.bounds
        nearest = np.where(theta - low < high - theta, low, high)
        curvature = objective.evaluate(theta, Diagonal).curvature
        assert curvature is not None
        stiffness = np.sqrt(np.abs(curvature.moments()[1].ravel()) + penalty.ridge + 1e-300)
        target = np.where(np.abs(theta - nearest) * stiffness <= sqrt(allowed), nearest, target)
    reach = np.abs(theta - target) * np.resize(magnitudes.greatest, len(theta))
    # Beside a huge value even such a one may matter. If so, try those that move no logit much.
    for most_reach in (inf, 1e-3, 1e-6):
        moved = np.where(reach <= most_reach, target, theta)
        value = _value(objective, pairs, moved)
        bound = best.bound + value - best.value * (1 - LEAST_GAP)
        if bound <= max(best.bound, goal.allowed(value) / 2):
            return best._replace(theta=moved, value=value, bound=bound)
    return best
