"""Where the default descent of a smooth objective starts, which on some data is all but its end.

Tall data starts from a fit to a subsample, and that fit's Hessian, as in Byrd, Chin, Neveitt and
Nocedal (2011), "On the use of stochastic Hessian information in optimization methods for machine
learning". Text starts from dual_ascent.py, and wide data from row_space.py. A start only ever saves
time: the steps after it and the proof use the gradient of all rows.
"""

from __future__ import annotations

from functools import partial
from math import inf
from typing import Any

import numpy as np

from fastlogit._objective.curvature import (
    Curvature,
    Diagonal,
    Hessian,
    Inverse,
    Kind,
)
from fastlogit._objective.objective import Objective, Point
from fastlogit._objective.penalty import Penalty
from fastlogit._solvers import costs
from fastlogit._solvers.adaptive import FIRST_PRICE, NEWTON_PRICE, Adaptive
from fastlogit._solvers.descent import descend
from fastlogit._solvers.dual_ascent import ascend_dual
from fastlogit._solvers.goal import Descent, Goal
from fastlogit._solvers.method import Method
from fastlogit._solvers.newton import Newton
from fastlogit._solvers.row_space import fit_in_row_space
from fastlogit._solvers.stopping import Certified, SmallDecrement, Verdict, unproven
from fastlogit._sources.source import Block, pilot_rows, sample_rates
from fastlogit._typing import Floats

MOST_PILOT_STEPS = 12
IN_SIGHT = 1e-5  # of the objective; after such a decrement, a change of method would be a waste


def minimize_adaptively(
    objective: Objective, goal: Goal, start: Floats | Point | None, borrowed: Curvature | None
) -> Descent:
    if costs.is_hessian_negligible(objective):
        return run_method(Newton(objective), goal, start)
    if start is None and (pilot := _fit_sample(objective)):
        method = Adaptive(objective, goal, pilot[1])
        point = objective.evaluate(pilot[0], method.start())
        # Where the terms tell little, the sample's noise alone makes its fit worse than none.
        outline = objective.source.outline
        noise = 2 * objective.size / pilot_rows(outline.n_rows, objective.size)
        if point.value <= (1 + noise) * objective.null_value() or outline.has_offset:
            return descend(method, point, goal, Certified(objective, goal))
    if costs.price(objective, Hessian) <= NEWTON_PRICE:
        return run_method(Newton(objective), goal, start)
    method = Adaptive(objective, goal, borrowed)
    if borrowed is not None:  # On a path, a Hessian also serves the fits that follow.
        method.patience = 1 / 3
    if goal.with_hessian:
        return run_method(method, goal, start)
    if start is None and (theta := ascend_dual(objective, goal)) is not None:
        # All the epochs count as one iteration, since they do not measure the objective.
        return _finish(objective, goal, theta, [objective.start_value()])
    price = costs.row_space_price(objective)
    if price == inf:
        return run_method(method, goal, start)
    point = _point_at(objective, start, Diagonal)
    assert point.curvature is not None
    # Wide data is often easy, so unless it looks hard, first spend half of the row space's price on
    # the data as it is.
    history: list[float] = []
    if price > costs.expected_wide_price(objective, point.curvature):
        origin = _point_at(objective, point, method.start())
        first = descend(method, origin, goal, _Trial(method, price / 2))
        if first.reached or len(first.history) > goal.max_iter:
            return first
        history = first.history
    theta = fit_in_row_space(objective, goal, point.curvature, history)
    return _finish(objective, goal, theta, history)


def _finish(objective: Objective, goal: Goal, theta: Floats, history: list[float]) -> Descent:
    """Descend from a θ that may need nothing but its proof. `history` has the iterations before."""
    rest = goal._replace(max_iter=max(0, goal.max_iter - len(history)))
    method = Adaptive(objective, goal, None, is_near=True)
    last = run_method(method, rest, theta)
    return last._replace(history=history + last.history)


def run_method(method: Method, goal: Goal, start: Floats | Point | None) -> Descent:
    """Descend to a proof, from `start` or else from the fit without any term."""
    point = _point_at(method.objective, start, method.start())
    return descend(method, point, goal, Certified(method.objective, goal), start is None)


def _point_at(objective: Objective, start: Floats | Point | None, kind: Kind | None) -> Point:
    """The start, with this kind of curvature. A point that has it already takes no pass."""
    if start is None:
        return objective.first_point(kind)
    if not isinstance(start, Point):
        return objective.evaluate(start, kind)
    if kind is None or type(start.curvature) is kind:
        return start
    return objective.evaluate(start.theta, kind)


class _Trial(Certified):
    """Also gives up after so many passes, or after three times as many if the end is in sight."""

    def __init__(self, method: Adaptive, n_passes: float) -> None:
        super().__init__(method.objective, method.goal)
        self.method, self.n_passes = method, n_passes

    def judge(self, point: Point, inverse: Inverse, decrement: float) -> Verdict | None:
        verdict = super().judge(point, inverse, decrement)
        limit = self.n_passes * (3 if decrement < IN_SIGHT * point.value else 1)
        return verdict or (Verdict(unproven(point)) if self.method.n_steps > limit else None)


def _fit_sample(objective: Objective) -> tuple[Floats, Curvature] | None:
    outline = objective.source.outline
    n_rows = pilot_rows(outline.n_rows, objective.size)
    if 3 * n_rows > outline.n_rows:
        return None
    kind = costs.best_kind_within(objective, FIRST_PRICE / 2, n_rows / outline.n_rows)
    if kind is Diagonal:
        return None
    sample = objective.source.sample(sample_rates(outline.class_weights, n_rows))
    if sample is None or not sample.outline.class_weights.all():
        return None
    # The sample's optimum is itself about this far from the true one.
    goal = Goal(relative=objective.size / n_rows, absolute=inf, max_iter=MOST_PILOT_STEPS)
    # The whole fit is one task, as the sample may be on another machine.
    theta, curvature = sample.total(partial(_run_pilot, objective.settings(), goal, kind))
    return theta, curvature.from_sample(sample)


def _run_pilot(
    settings: tuple[Any, ...], goal: Goal, kind: Kind, block: Block
) -> tuple[Floats, Curvature]:
    sample = Objective(block, *settings)
    point = sample.first_point(kind)
    assert point.curvature is not None
    # The few rows that a sample has of a rare level are often of one class, and would send its
    # coefficient far off. So each term of zeros and ones gets one row's curvature as a ridge.
    sums, squares = point.curvature.moments().mean(axis=1)
    extra = (np.abs(sums - squares) <= 1e-9 * squares) * (sums[0] / block.outline.n_rows)
    extra[0] = 0
    if extra.any():
        ridge = sample.penalty.ridge + np.resize(extra, sample.size)
        sample = sample.with_penalty(Penalty(ridge, None, True, sample.penalty.covers_all_terms))
    descent = descend(Newton(sample, kind), point, goal, SmallDecrement(goal), True)
    point, curvature = descent.point, descent.inverse.curvature
    if descent.reached and type(curvature) is Hessian and not curvature.damping:
        return point.theta - descent.inverse.solve(point.gradient), curvature
    return point.theta, curvature
