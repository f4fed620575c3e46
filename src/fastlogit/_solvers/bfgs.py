"""BFGS, which keeps a dense estimate of the inverse Hessian (Nocedal and Wright, section 6.1).

The estimate is the inverse of the diagonal, plus all that the updates have learned.
"""

from __future__ import annotations

import numpy as np

from fastlogit._kernels.linalg import add_outer, dot, multiply
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.first_order import FirstOrder
from fastlogit._solvers.preconditioner import check_matrix_size
from fastlogit._solvers.progress import Goal
from fastlogit._typing import Floats


class Bfgs(FirstOrder):
    def __init__(self, objective: Objective, goal: Goal) -> None:
        check_matrix_size(objective, "BFGS")
        super().__init__(objective, goal)

    def _solve(self, vector: Floats) -> Floats:
        return self.first.solve(vector) + multiply(self.learned, vector)

    def advance(self, point: Point, previous: Point | None) -> Floats:
        if previous is None or self.n_steps == 3:  # by then the diagonal is near its last value
            self.first = self.diagonal
            self.learned = np.zeros((self.objective.size,) * 2)
        if previous is not None:
            move, change = point.theta - previous.theta, point.gradient - previous.gradient
            curvature = dot(move, change)
            if curvature > 0:
                guess = self._solve(change)
                other = ((1 + dot(change, guess) / curvature) / 2 * move - guess) / curvature
                add_outer(self.learned, move, other)
        return self._solve(point.gradient)
