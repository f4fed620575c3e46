"""The fit of a source whose groups' effects are eliminated: the usual descent, and a careful one.

The careful descent takes the place of the interior-point method, whose barrier is on single rows.
It is Newton's method with a line search by slopes, which rows with huge values cannot hold back,
and in a basis that keeps the Hessian well conditioned.

Now and then, the rows that it has all but predicted are set aside. A direction that leaves the
other rows' margins as they are, and raises all of theirs, proves that they are separated. The
result is then the fit of the other rows, moved along that direction.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import count
from math import inf
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.linalg import dot, rounding_loss
from fastlogit._objective.aliasing import Aliasing
from fastlogit._objective.basis import Basis
from fastlogit._objective.certificate import KL_SHARE, LEAST_GAP, certify, relative_gap
from fastlogit._objective.curvature import ACCURATE_PIVOT, Hessian, HessianInverse, hessian_of
from fastlogit._objective.grouped_aliasing import GroupedVariations
from fastlogit._objective.information import factor_information
from fastlogit._objective.null_space import magnitudes_of
from fastlogit._objective.objective import Objective, Point
from fastlogit._objective.separation import FINAL_MARGIN, Separation, flat_part, is_rounding
from fastlogit._solvers import costs
from fastlogit._solvers.descent import descend
from fastlogit._solvers.goal import Descent, Goal, Solution
from fastlogit._solvers.interior_point import NEAR_INFIMUM, search_by_slopes
from fastlogit._solvers.lbfgs import Lbfgs
from fastlogit._solvers.newton import Newton
from fastlogit._solvers.starts import run_method
from fastlogit._solvers.stopping import SmallDecrement
from fastlogit._sources.grouped import STEP_SCALE, GroupedSource
from fastlogit._sources.receding import LEAST_RISE
from fastlogit._typing import Floats, Indices, Mask

# Under a ridge, Newton's method takes about a tenth of L-BFGS's steps, and its proof is tighter.
NEWTON_PRICE = 30.0
# A rough fit ends where one more Newton step should meet any goal, or before it follows separation.
ROUGH_GOAL = Goal(relative=1e-9, absolute=np.inf, max_iter=8)
# It gets as many steps again if the last gained this much likelihood. Where the classes nearly
# separate, the coefficients must grow for a dozen steps, and rough ones cost a third as much.
LARGE_GAIN = 1.0
MOST_PLAIN_STEPS = 6  # of Newton's method, before the careful descent takes over
STEPS_BETWEEN_SEARCHES = 3  # for separation, each of which costs about two steps
MOST_REFINEMENTS = 3  # of the basis at one point; each gains about seven digits
MOST_STALLS = 12  # steps in a row that neither lower the value nor halve the least decrement


class Recession(NamedTuple):
    direction: Floats  # a whole vector; see `GroupedSource`
    flat: Floats
    pinned: Mask
    separated: Mask  # over the block's rows
    overlap: GroupedSource | None


def minimize_grouped(
    objective: Objective, goal: Goal, start: Floats | None, order: Indices | None
) -> Solution:
    source, aliased, relations = objective.source, None, None
    assert isinstance(source, GroupedSource)
    theta = np.zeros(objective.size) if start is None else start
    if objective.penalty.is_zero:
        aliasing = Aliasing(source, objective.center, order)
        if (found := aliasing.among(objective.held())).dependent.any():
            relations = aliasing.relations(found)
            aliased, objective = found.dependent, objective.holding(found.dependent)
            theta = np.where(aliased, 0.0, theta)
    history: list[float] = []
    finish: Callable[[Objective, Goal, Floats, list[float]], Solution] = _finish
    if start is None and _takes_newton(objective) and (rough := source.rough()):
        point, _, reached, values, inverse = _rough_steps(
            Objective(rough, *objective.settings()), goal.max_iter - 1, theta
        )
        if reached:  # A sample's values are of another objective.
            theta, history = point.theta - inverse.solve(point.gradient), values * rough.is_rough
        elif rough.is_rough and point.value < values[0]:
            theta, history, finish = point.theta, values[:-1], _descend_carefully
    return finish(objective, goal, theta, history)._replace(aliased=aliased, relations=relations)


def _takes_newton(objective: Objective) -> bool:
    return objective.penalty.is_zero or costs.price(objective, Hessian) <= NEWTON_PRICE


def _rough_steps(objective: Objective, max_iter: int, theta: Floats) -> Descent:
    point, earlier = objective.evaluate(theta, Hessian), list[float]()
    for _ in range(2):
        goal = ROUGH_GOAL._replace(max_iter=min(ROUGH_GOAL.max_iter, max_iter - len(earlier)))
        found = descend(Newton(objective), point, goal, SmallDecrement(goal))
        point, history = found.point, earlier + found.history
        if found.reached or len(history) < 2 or history[-2] - history[-1] < LARGE_GAIN:
            break
        earlier = history[:-1]
    return found._replace(history=history)


def _finish(objective: Objective, goal: Goal, theta: Floats, earlier: list[float]) -> Solution:
    """`earlier` holds the objective's values at the iterates before `theta`."""
    source, rest = objective.source, goal._replace(max_iter=goal.max_iter - len(earlier))
    assert isinstance(source, GroupedSource)
    method = Newton(objective) if _takes_newton(objective) else Lbfgs(objective)
    if isinstance(method, Newton):
        rest = rest._replace(max_iter=min(rest.max_iter, MOST_PLAIN_STEPS))
    point, proof, reached, values, inverse = run_method(method, rest, theta)
    history = earlier + values
    is_done = reached and not source.may_hide_separation()
    if not is_done and isinstance(method, Newton):
        return _descend_carefully(objective, goal, point.theta, history[:-1])
    factor = None
    if goal.with_hessian:
        if type(point.curvature) is not Hessian:
            point = objective.evaluate(point.theta, Hessian)
        factor = factor_information(objective, point)
    converged = reached or goal.accepts(proof.gap)
    return Solution(
        objective, proof.theta, point, inverse.curvature, history, proof.gap, converged, factor
    )


def _descend_carefully(
    given: Objective, goal: Goal, theta: Floats, earlier: list[float]
) -> Solution:
    """`earlier` holds the objective's values at the iterates before `theta`."""
    basis, n_stalls, least, is_free = Basis(given), 0, inf, given.penalty.is_zero
    point = given.evaluate(theta, Hessian)
    history, whole, has_retreated = [*earlier, point.value], None, False
    for n_steps in count():
        inverse, step, decrement = _newton(basis.objective, point)
        allowed, bound, is_decided = goal.allowed(point.value), inf, True
        is_over = n_stalls > MOST_STALLS or len(history) > goal.max_iter
        # A ridge is on the terms as they are given, so it allows no other basis.
        is_doubtful = is_free and inverse.factor.smallest_share <= ACCURATE_PIVOT
        is_near = is_over or KL_SHARE * decrement <= allowed
        # Separation comes first, since a basis would magnify the rounding along its direction.
        if is_free and (is_near or is_doubtful or n_steps % STEPS_BETWEEN_SEARCHES == 0):
            before, whole = whole, basis.whole(point.theta)
            recession = _find_recession(given, whole)
            # Where whole groups are all but certain, only the last moves tell their direction.
            if recession is None and before is not None:
                recession = _find_recession(given, STEP_SCALE * (whole - before))
            if recession is None and is_near:
                recession, is_decided = _find_hidden_recession(given, whole)
            if recession is not None:
                return _follow(given, goal, whole, recession, history)
        for _ in range(MOST_REFINEMENTS * is_doubtful):
            if (refined := basis.refine(point)) is None:
                break
            point = basis.objective.evaluate(refined, Hessian)
            inverse, step, decrement = _newton(basis.objective, point)
        if is_near and not is_over and basis.objective is not given:
            # The terms may have repeated each other only in rows that are now certain. A new column
            # then gains nothing, and rounds off the differences of rows that share a huge value.
            plain = basis.as_given(point)
            if _newton(given, plain)[0].factor.smallest_share > ACCURATE_PIVOT:
                basis, point, n_stalls, least = Basis(given), plain, 0, inf
                history.append(point.value)
                continue
        if is_near:
            bound = certify(basis.objective, point, inverse, inverse.curvature.moments()).bound
        if is_over or bound <= allowed:
            bound = bound if is_decided else inf  # The optimum is not known to be finite.
            break
        if is_free and is_near and not has_retreated and (nearer := _retreat(basis, point)):
            basis, point, n_stalls, least, has_retreated = Basis(given), nearer, 0, inf, True
            history.append(point.value)
            continue
        may_lengthen = n_steps % 2 == 1
        if may_lengthen and n_stalls > 1 and not is_near:
            point = _search(basis.objective, point, *_one_term(basis.objective, point), True)
        else:
            point = _search(basis.objective, point, step, decrement, may_lengthen)
        has_gained = point.value < min(history) * (1 - LEAST_GAP) or decrement < least / 2
        n_stalls, least = 0 if has_gained else n_stalls + 1, min(least, decrement)
        history.append(point.value)
    return _as_given(basis, goal, point, bound, history)


def _newton(objective: Objective, point: Point) -> tuple[HessianInverse, Floats, float]:
    assert point.curvature is not None
    inverse = HessianInverse(point.curvature, objective)
    step = inverse.solve(point.gradient)
    return inverse, step, dot(point.gradient, step)


def _one_term(objective: Objective, point: Point) -> tuple[Floats, float]:
    """Newton's step in the one term where it gains most, and its decrement.

    Terms that only certain rows hold have next to no curvature. A step in all terms is then so
    long in those that no share of it can be taken.
    """
    assert point.curvature is not None
    diagonal = hessian_of(point.curvature).diagonal() + objective.penalty.ridge
    steps = point.gradient / np.where(objective.held() | (diagonal <= 0), inf, diagonal)
    step = np.where(np.arange(len(steps)) == (steps * point.gradient).argmax(), steps, 0.0)
    return step, dot(point.gradient, step)


def _search(
    objective: Objective, start: Point, step: Floats, decrement: float, may_lengthen: bool
) -> Point:
    """A long step takes rows toward certainty, but undoes what a full one does for the others."""
    assert isinstance(objective.source, GroupedSource)
    go_back = objective.source.bookmark()  # A trial that goes too far leaves useless effects.

    @lru_cache(maxsize=1)  # The source's own state is that of the last point too.
    def point_at(length: float) -> Point:
        go_back()
        return objective.evaluate(start.theta - length * step, Hessian)

    def slope_at(length: float) -> float:
        point = point_at(length)
        return -dot(point.gradient, step) if point.value <= 2 * start.value else inf

    if not may_lengthen and slope_at(1.0) <= 0:
        return point_at(1.0)
    return point_at(search_by_slopes(slope_at, decrement, start.value))


def _as_given(
    basis: Basis, goal: Goal, point: Point, bound: float, history: list[float]
) -> Solution:
    """The solution at a point in this basis, whose gap is at most `bound`."""
    given = basis.given
    factor = factor_information(basis.objective, point) if goal.with_hessian else None
    if basis.objective is not given:
        point = basis.as_given(point)._replace(value=point.value)
        if factor is not None:
            factor.change_basis(basis.matrix)
    assert point.curvature is not None
    rounding = rounding_loss(point.theta, given.center, point.curvature.moments())
    gap = relative_gap(bound, rounding, point.value)
    return Solution(
        given, point.theta, point, point.curvature, history, gap, goal.accepts(gap), factor
    )


def _flat_in(objective: Objective, overlap: GroupedSource | None) -> tuple[Floats, Mask]:
    """The directions of θ of which these rows say nothing, and a parameter that pins each."""
    free = ~objective.held()
    if overlap is None:
        return np.eye(len(free))[free], free
    return GroupedVariations(overlap, exact=True).null_space(np.flatnonzero(free))


def _flat_but_for_certain(objective: Objective, whole: Floats) -> tuple[Floats, Mask]:
    """As `_flat_in`, for the rows that `whole` does not make certain."""
    source = objective.source
    assert isinstance(source, GroupedSource)
    is_open = source.margins(whole, True) <= FINAL_MARGIN
    if is_open.all():
        return np.empty((0, objective.size)), np.zeros(objective.size, bool)
    return _flat_in(objective, source.only(source.kept & is_open))


def _retreat(basis: Basis, point: Point) -> Point | None:
    """The given objective's point without the part of θ that only certain rows feel, if no worse.

    A step there has next to no curvature to limit it. It may go on until huge terms cancel in some
    row, which is then barely certain and stands in the way of the proof.
    """
    given, whole = basis.given, basis.whole(point.theta)
    assert isinstance(given.source, GroupedSource)
    theta = whole[: given.size]
    if not (idle := flat_part(theta, *_flat_but_for_certain(given, whole))).any():
        return None
    go_back = given.source.bookmark()
    given.source.start_from(whole)
    nearer = given.evaluate(theta - idle, Hessian)
    if nearer.value <= point.value * (1 + LEAST_GAP):
        return nearer
    go_back()
    return None


def _find_recession(objective: Objective, whole: Floats) -> Recession | None:
    """Among the rows that `whole` makes all but certain."""
    source, theta = objective.source, whole[: objective.size]
    assert isinstance(source, GroupedSource)
    flat_in = lru_cache(maxsize=1)(partial(_flat_in, objective))
    if (found := source.recession(whole, lambda rows: flat_part(theta, *flat_in(rows)))) is None:
        return None
    direction, separated, overlap = found
    flat, pinned = flat_in(overlap)
    if len(flat):
        flat[is_rounding(flat, magnitudes_of(source.block), objective.center) & ~pinned] = 0
    return Recession(direction, flat, pinned, separated, overlap)


def _find_hidden_recession(objective: Objective, whole: Floats) -> tuple[Recession | None, bool]:
    """Along directions that move only rows which other terms, such as codes, have made certain.

    The fit has no slope there, so its θ is no guide. A fit of those directions alone has one, and
    either finds their separation or proves that there is none. Also returns whether it did either.
    """
    source = objective.source
    assert isinstance(source, GroupedSource)
    flat, pinned = _flat_but_for_certain(objective, whole)
    is_same_fit = (pinned | objective.held()).all() and source.block.offset is None
    if not len(flat) or is_same_fit:
        return None, True
    basis = Basis(objective)
    basis.restrict(flat, pinned)
    alone = _descend_carefully(basis.objective, Goal(), np.zeros(objective.size), [])
    found = _find_recession(objective, basis.whole(alone.theta))
    return found, found is not None or alone.converged


def _follow(
    objective: Objective, goal: Goal, whole: Floats, recession: Recession, history: list[float]
) -> Solution:
    """Fit the overlap, and move from there until the separated rows are certain."""
    source, (direction, flat, pinned, separated, overlap) = objective.source, recession
    assert isinstance(source, GroupedSource)
    start, start_value = whole, history[-1]
    whole, size, inner, rows = whole - direction, objective.size, None, separated
    if overlap is not None:
        overlap.start_from(whole)
        rest = goal._replace(max_iter=max(1, goal.max_iter + 1 - len(history)))
        reduced = Objective(overlap, *objective.settings()).holding(pinned)
        inner = _descend_carefully(reduced, rest, whole[:size], [])
        whole, history = overlap.whole(inner.theta), history + inner.history[1:]
        rows = rows if inner.separated is None else rows | inner.separated
    weights = source.outline.class_weights.tolist()
    lacking = FINAL_MARGIN - source.margins(whole, True, LEAST_RISE)[separated]
    whole = whole + direction * (lacking / source.margins(direction, False)[separated]).max()
    # An overlap whose groups each hold one class needs no direction of θ to be fitted perfectly.
    is_perfect = inner is not None and source.margins(whole, True)[source.kept].min() > 0
    if is_perfect and (every := _find_recession(objective, whole)) and every.overlap is None:
        return _follow(objective, goal, whole, every, history)
    source.start_from(whole)
    point = objective.evaluate(whole[:size], Hessian)
    is_spoilt = not point.value <= start_value + NEAR_INFIMUM * sum(weights)
    if is_spoilt:  # by the rounding of a long move
        source.start_from(start)
        point = objective.evaluate(start[:size], Hessian)
    assert point.curvature is not None
    history[-1], complete, is_reached, infimum = point.value, inner is None, True, 0.0
    if inner is None:
        factor = factor_information(objective, point, objective.held() | pinned)
    else:
        is_reached, infimum = inner.converged, inner.point.value
        if further := inner.separation:
            flat, pinned = np.vstack([flat, further.flat]), pinned | further.pinned
            complete, is_reached = further.complete, further.is_reached
    solution = Solution(
        *(objective, point.theta, point, point.curvature, history, 1.0, False),
        factor=factor if inner is None else inner.factor,
        separated=rows,
    )
    if inner is not None and not len(flat):
        # Only some effects are infinite. The overlap's optimum is the infimum for all the rows.
        gap = inner.gap + (1 - infimum / point.value if point.value > infimum else 0.0)
        return solution._replace(gap=gap, converged=goal.accepts(gap))
    # The rarer class's weight is below the null value, which an overlap of one class lacks.
    is_reached &= abs(point.value - infimum) <= NEAR_INFIMUM * (min(weights) or max(weights))
    separation = Separation(flat, pinned, int(rows.sum()), complete, is_reached)
    return solution._replace(separation=separation)
