"""Fits along falling penalties, each started from the last."""

from __future__ import annotations

from typing import NamedTuple

from fastlogit._objective.curvature import Diagonal, Hessian
from fastlogit._objective.objective import Objective
from fastlogit._objective.parameters import move_intercepts
from fastlogit._objective.penalty import Penalty, TermControls
from fastlogit._solvers import costs
from fastlogit._solvers.goal import Goal, Solution
from fastlogit._solvers.minimize import minimize
from fastlogit._solvers.small_lasso import Columns, SmallLasso
from fastlogit._sources.products import row_weights, sums_and_squares
from fastlogit._sources.source import Block
from fastlogit._typing import Floats

# After a fit that needed the interior-point method, the next gets only so many fast iterations, if
# those can be Newton steps. From so near a start they are enough if the trouble has passed.
PATIENCE = 6
MOST_NEWTON_PRICE = 12.0

MOST_KEPT_BYTES = 1e8  # of a Hessian between fits, since every fold's path may be under way

MOST_SMALL_FAILURES = 2  # in a row, after which a path does without it


class PathFit(NamedTuple):
    objective: Objective  # which tells θ's centre and gauge, but may have another alpha
    theta: Floats
    value: float
    loss: float  # the value without the penalty
    gap: float
    solution: Solution | None  # None if `SmallLasso` made the fit, and so has proven it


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
        self.small: _SmallPath | None = None
        is_proximal = not self.unit.is_smooth and solver in ("auto", "proximal-newton")
        if columns is not None and is_proximal and self.unit.covers_all_terms:
            self.small = _SmallPath(objective.with_center(columns.center), columns, goal)

    def fit(self, alpha: float) -> PathFit:
        found = None if self.small is None else self.small.fit(self.unit.times(alpha), self.last)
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


class _SmallPath:
    """Tries each fit with `SmallLasso`, until that has failed too often."""

    def __init__(self, objective: Objective, columns: Columns, goal: Goal) -> None:
        self.objective, self.columns, self.goal = objective, columns, goal
        self.fitter: SmallLasso | None = None
        self.n_failures = 0
        block = objective.source
        assert isinstance(block, Block)
        # No row has more curvature than at a logit of zero, so these moments bound any others.
        moments = sums_and_squares(block, objective.center, row_weights(block) / 4)
        self.moments = moments[:, None].copy()

    def fit(self, penalty: Penalty, last: PathFit | None) -> PathFit | None:
        if self.n_failures >= MOST_SMALL_FAILURES:
            return None
        fitter = self.fitter or SmallLasso(self.objective, self.columns, self._start(last))
        if fitter.fit(penalty, self.goal):
            theta, _, gap = fitter.proof(self.moments)
            if self.goal.accepts(gap):
                self.fitter, self.n_failures = fitter, 0
                return PathFit(self.objective, theta, fitter.value, fitter.kernel.loss, gap, None)
        self.fitter, self.n_failures = None, self.n_failures + 1
        return None

    def _start(self, last: PathFit | None) -> Floats:
        if last is None:
            return self.objective.start()
        return move_intercepts(last.theta, self.objective.center - last.objective.center)


def _lightened(solution: Solution) -> Solution:
    curvature, point = solution.curvature, solution.point
    if curvature.sums.nbytes > MOST_KEPT_BYTES:
        diagonal = Diagonal(curvature.moments(), curvature.theta, curvature.shape)
        solution = solution._replace(curvature=diagonal)
    if point.curvature is not None and point.curvature.sums.nbytes > MOST_KEPT_BYTES:
        solution = solution._replace(point=point._replace(curvature=None))
    return solution
