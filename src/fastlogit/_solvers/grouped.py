"""The fit of a source whose groups' effects are eliminated: the usual descent, and separation.

If the descent cannot prove its goal, the rows that it has all but predicted are set aside. A
direction that leaves the other rows' margins as they are, and raises all of theirs, proves that
they are separated. The result is then the fit of the other rows, moved along that direction.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastlogit._objective.aliasing import Aliasing
from fastlogit._objective.curvature import Hessian
from fastlogit._objective.information import factor_information
from fastlogit._objective.objective import Objective, Point
from fastlogit._objective.separation import FINAL_MARGIN, Separation
from fastlogit._solvers import costs
from fastlogit._solvers.adaptive import run_method
from fastlogit._solvers.descent import descend
from fastlogit._solvers.goal import Descent, Goal, Solution
from fastlogit._solvers.lbfgs import Lbfgs
from fastlogit._solvers.newton import Newton
from fastlogit._solvers.stopping import SmallDecrement
from fastlogit._sources.grouped import GroupedSource
from fastlogit._typing import Floats, Indices, Mask

# Under a ridge, Newton's method takes about a tenth of L-BFGS's steps, and its proof is tighter.
NEWTON_PRICE = 30.0
# A rough fit ends where one more Newton step should meet any goal, or before it follows separation.
ROUGH_GOAL = Goal(relative=1e-9, absolute=np.inf, max_iter=8)
STEPS_BETWEEN_SEARCHES = 6  # for separation; each Newton step adds about a logit to its margins


class Recession(NamedTuple):
    direction: Floats  # a whole vector; see `GroupedSource`
    flat: Floats
    pinned: Mask
    separated: Mask  # over the block's rows
    overlap: GroupedSource | None


def minimize_grouped(
    objective: Objective, goal: Goal, start: Floats | None, order: Indices | None
) -> Solution:
    source, aliased = objective.source, None
    assert isinstance(source, GroupedSource)
    theta = np.zeros(objective.size) if start is None else start
    if objective.penalty.is_zero:
        found = Aliasing(source, objective.center, order).among(objective.held())
        if found.dependent.any():
            aliased, objective = found.dependent, objective.holding(found.dependent)
            theta = np.where(aliased, 0.0, theta)
    history: list[float] = []
    if start is None and _takes_newton(objective) and (rough := source.rough()):
        brief = ROUGH_GOAL._replace(max_iter=min(ROUGH_GOAL.max_iter, goal.max_iter - 1))
        point, _, reached, values, inverse = _unproven_steps(
            Objective(rough, *objective.settings()), brief, theta
        )
        if reached:
            theta = point.theta - inverse.solve(point.gradient)
            history = (
                values if rough.is_rough else []
            )  # A sample's values are of another objective.
        elif rough.is_rough and point.value < values[0]:
            theta, history = point.theta, values[:-1]
    return _finish(objective, goal, theta, history)._replace(aliased=aliased)


def _takes_newton(objective: Objective) -> bool:
    return objective.penalty.is_zero or costs.price(objective, Hessian) <= NEWTON_PRICE


def _unproven_steps(objective: Objective, goal: Goal, theta: Floats) -> Descent:
    return descend(
        Newton(objective), objective.evaluate(theta, Hessian), goal, SmallDecrement(goal)
    )


def _finish(objective: Objective, goal: Goal, theta: Floats, earlier: list[float]) -> Solution:
    """`earlier` holds the objective's values at the iterates before `theta`."""
    source, history, lowest = objective.source, list(earlier), np.inf
    assert isinstance(source, GroupedSource)
    while True:
        rest = goal._replace(max_iter=goal.max_iter - len(history))
        method = Newton(objective) if _takes_newton(objective) else Lbfgs(objective)
        if isinstance(method, Newton):
            rest = rest._replace(max_iter=min(rest.max_iter, STEPS_BETWEEN_SEARCHES))
        point, proof, reached, values, inverse = run_method(method, rest, theta)
        has_gained, lowest = point.value < lowest, point.value
        history += values
        is_doubtful = objective.penalty.is_zero and (not reached or source.may_hide_separation())
        if is_doubtful and (recession := _find_recession(objective, point.theta)):
            return _follow(objective, goal, point.theta, recession, history)
        if reached or not has_gained or len(history) > goal.max_iter:
            break
        theta = point.theta
        # A descent that seeks a proof takes no step from a singular Hessian.
        if isinstance(method, Newton) and len(values) == 1:
            n_steps = min(STEPS_BETWEEN_SEARCHES, goal.max_iter + 1 - len(history))
            further = _unproven_steps(objective, Goal(relative=0, max_iter=n_steps), theta)
            theta, history = further.point.theta, history + further.history[1:]
        history.pop()  # The next descent starts with this value.
    return Solution(
        objective=objective,
        theta=proof.theta,
        point=point,
        curvature=inverse.curvature,
        history=history,
        gap=proof.gap,
        converged=reached or goal.accepts(proof.gap),
        factor=factor_information(objective, _with_hessian(objective, point))
        if goal.with_hessian
        else None,
    )


def _with_hessian(objective: Objective, point: Point) -> Point:
    return point if type(point.curvature) is Hessian else objective.evaluate(point.theta, Hessian)


def _find_recession(objective: Objective, theta: Floats) -> Recession | None:
    source, held = objective.source, objective.held()
    assert isinstance(source, GroupedSource)

    def flat_in(overlap: GroupedSource | None) -> tuple[Floats, Mask]:
        if overlap is None:
            return np.eye(len(held))[~held], ~held
        return Aliasing(overlap, objective.center).among(held)

    def flat_part(overlap: GroupedSource | None) -> Floats:
        flat, pinned = flat_in(overlap)
        part: Floats = np.einsum("d,dp->p", theta[pinned], flat)
        return part

    if (found := source.recession(source.whole(theta), flat_part)) is None:
        return None
    direction, separated, overlap = found
    return Recession(direction, *flat_in(overlap), separated, overlap)


def _follow(
    objective: Objective, goal: Goal, theta: Floats, recession: Recession, history: list[float]
) -> Solution:
    """Fit the overlap, and move from there until the separated rows are certain."""
    source, (direction, flat, pinned, separated, overlap) = objective.source, recession
    assert isinstance(source, GroupedSource)
    whole, inner, n_rows = source.whole(theta) - direction, None, int(separated.sum())
    if overlap is not None:
        overlap.start_from(whole)
        rest = goal._replace(max_iter=max(1, goal.max_iter + 1 - len(history)))
        reduced = Objective(overlap, *objective.settings()).holding(pinned)
        inner = _finish(reduced, rest, whole[: len(theta)], [])
        whole, history = overlap.whole(inner.theta), history + inner.history[1:]
        if inner.separation is not None:
            flat, pinned = (
                np.vstack([flat, inner.separation.flat]),
                pinned | inner.separation.pinned,
            )
            n_rows += inner.separation.n_rows
    lacking = FINAL_MARGIN - source.margins(whole, True)[separated]
    whole = whole + direction * (lacking / source.margins(direction, False)[separated]).max()
    source.start_from(whole)
    point = objective.evaluate(whole[: len(theta)], Hessian)
    assert point.curvature is not None
    history[-1] = point.value
    complete = inner is None or (inner.separation is not None and inner.separation.complete)
    is_reached = inner is None or inner.converged or inner.separation is not None
    factor = factor_information(objective, point, objective.held() | pinned)
    solution = Solution(objective, point.theta, point, point.curvature, history, 1.0, False, factor)
    if len(flat) or inner is None:
        return solution._replace(separation=Separation(flat, pinned, n_rows, complete, is_reached))
    # Only some effects are infinite. The overlap's optimum is the infimum for all the rows.
    gap = inner.gap + max(0.0, point.value / inner.point.value - 1)
    return solution._replace(gap=gap, converged=goal.accepts(gap))
