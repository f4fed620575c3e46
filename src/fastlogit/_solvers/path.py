"""Fits along falling penalties, each started from the last."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastlogit._kernels.linalg import DenseLasso, rounding_loss
from fastlogit._objective.certificate import KL_SHARE, SUM_ERROR, relative_gap
from fastlogit._objective.curvature import Diagonal, Hessian
from fastlogit._objective.objective import Objective
from fastlogit._objective.parameters import move_intercepts
from fastlogit._objective.penalty import Penalty, TermControls
from fastlogit._solvers import costs
from fastlogit._solvers.goal import Goal, Solution
from fastlogit._solvers.minimize import minimize
from fastlogit._sources.products import row_weights, sums_and_squares
from fastlogit._sources.source import Block
from fastlogit._typing import Floats

# After a fit that needed the interior-point method, the next gets only so many fast iterations, if
# those can be Newton steps. From so near a start they are enough if the trouble has passed.
PATIENCE = 6
MOST_NEWTON_PRICE = 12.0

MOST_KEPT_BYTES = 1e8  # of a Hessian between fits, since every fold's path may be under way

MOST_COLUMN_VALUES = 2**19  # 4 MB. Only so small a design is copied for `DenseLasso`.
MOST_DENSE_STEPS = 15  # from the fit before, it seldom needs more than 5
MOST_DENSE_FAILURES = 2  # in a row, after which a path does without it


class PathFit(NamedTuple):
    objective: Objective  # which tells θ's centre and gauge, but may have another alpha
    theta: Floats
    value: float
    loss: float  # the value without the penalty
    gap: float
    solution: Solution | None  # None if `DenseLasso` made the fit, and so has proven it


class Columns(NamedTuple):
    """A small design by column, which the paths of all folds share."""

    values: Floats  # (1 + terms, rows), less the centre
    center: Floats


def small_columns(block: Block, fit_intercept: bool) -> Columns | None:
    """None unless the design is small and has two classes."""
    n_rows, n_terms = block.design.n_rows, block.design.n_terms
    if block.n_outputs > 1 or n_rows * (1 + n_terms) > MOST_COLUMN_VALUES:
        return None
    block.design.check_finite()
    center = block.outline.center * fit_intercept
    values = np.ones((1 + n_terms, n_rows))
    np.subtract(block.design.dense(0, n_rows).T, center[:, None], out=values[1:])
    return Columns(values, center)


class Path:
    """The fits of one objective's rows. `objective` may have any penalty under the `controls`.

    `columns` are its design's, if that is small.
    """

    def __init__(
        self,
        objective: Objective,
        controls: TermControls,
        l1_ratio: float,
        goal: Goal,
        solver: str,
        columns: Columns | None = None,
    ) -> None:
        self.objective, self.goal, self.solver = objective, goal, solver
        self.unit = controls.penalty(objective.shape[0], 1.0, l1_ratio)
        self.last: PathFit | None = None
        self.dense: _DensePath | None = None
        is_proximal = not self.unit.is_smooth and solver in ("auto", "proximal-newton")
        if columns is not None and is_proximal and self.unit.covers_all_terms:
            self.dense = _DensePath(objective.with_center(columns.center), columns.values, goal)

    def fit(self, alpha: float) -> PathFit:
        found = None if self.dense is None else self.dense.fit(self.unit.times(alpha), self.last)
        if found is None:
            return self.solve(alpha)
        self.last = found
        return found

    def solve(self, alpha: float) -> PathFit:
        """As `fit`, but always with a `solution`."""
        found = self._minimize(self.unit.times(alpha))
        objective, point = found.objective, found.point
        loss = objective.value(point) - objective.penalty.value(point.theta)
        fit = PathFit(objective, found.theta, found.history[-1], loss, found.gap, found)
        self.last = fit._replace(solution=_lightened(found))
        return fit

    def _minimize(self, penalty: Penalty) -> Solution:
        if self.last is None:
            return minimize(self.objective.with_penalty(penalty), self.goal, self.solver)
        objective, last = self.last.objective.with_penalty(penalty), self.last.solution
        if last is None:
            return minimize(objective, self.goal, self.solver, self.last.theta)
        # The last point evaluated is as good a start as the solution, and is paid for.
        start = objective.converted(last.point, last.objective.penalty)
        if not penalty.is_smooth:  # A working set's Hessian comes with its point.
            start = start._replace(curvature=last.point.curvature)
        is_hard = last.used_barrier and costs.price(objective, Hessian) <= MOST_NEWTON_PRICE
        patience = PATIENCE if is_hard and self.solver == "auto" else None
        found = minimize(objective, self.goal, self.solver, start, last.curvature, patience)
        if last.aliased is None:
            return found
        # Aliased terms stay fixed, and so are not found again.
        return found._replace(
            aliased=last.aliased if found.aliased is None else last.aliased | found.aliased
        )


class _DensePath:
    """Tries each fit with `DenseLasso`, until that has failed too often."""

    def __init__(self, objective: Objective, columns: Floats, goal: Goal) -> None:
        self.objective, self.columns, self.goal = objective, columns, goal
        self.kernel: DenseLasso | None = None
        self.n_failures = 0
        block = objective.source
        assert isinstance(block, Block)
        self.block = block
        # No row has more curvature than at a logit of zero, so these moments bound any others.
        self.moments = sums_and_squares(block, objective.center, row_weights(block) / 4)[
            :, None
        ].copy()

    def fit(self, penalty: Penalty, last: PathFit | None) -> PathFit | None:
        if self.n_failures >= MOST_DENSE_FAILURES:
            return None
        goal, kernel = self.goal, self.kernel or self._start(last)
        assert penalty.lasso is not None
        # A tenth of the relative goal is left for the rounding of the logits.
        found = kernel.fit(
            *(penalty.ridge, penalty.lasso, penalty.bounds),
            *(0.9 * goal.relative, goal.absolute, min(goal.max_iter, MOST_DENSE_STEPS)),
        )
        if found is not None:
            (value, bound), theta = found, kernel.theta.copy()
            rounding = rounding_loss(theta, self.objective.center, self.moments)
            gap = relative_gap(bound, rounding, value)
            if goal.accepts(gap):
                self.kernel, self.n_failures = kernel, 0
                return PathFit(self.objective, theta, value, kernel.loss, gap, None)
        self.kernel, self.n_failures = None, self.n_failures + 1
        return None

    def _start(self, last: PathFit | None) -> DenseLasso:
        objective, block = self.objective, self.block
        theta = objective.start()
        if last is not None:
            theta = move_intercepts(last.theta, objective.center - last.objective.center)
        offset = np.zeros(len(block.target)) if block.offset is None else block.offset
        return DenseLasso(
            *(self.columns, block.target.astype(np.float64), row_weights(block), offset),
            *(theta, objective.fit_intercept, KL_SHARE, SUM_ERROR),
        )


def _lightened(solution: Solution) -> Solution:
    curvature, point = solution.curvature, solution.point
    if curvature.sums.nbytes > MOST_KEPT_BYTES:
        diagonal = Diagonal(curvature.moments(), curvature.theta, curvature.shape)
        solution = solution._replace(curvature=diagonal)
    if point.curvature is not None and point.curvature.sums.nbytes > MOST_KEPT_BYTES:
        solution = solution._replace(point=point._replace(curvature=None))
    return solution
