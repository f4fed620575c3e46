"""BFGS, for a smooth objective. See Nocedal and Wright (2006), Numerical Optimization, section 6.1.

It keeps an estimate of the inverse Hessian: the inverse of the diagonal, plus a square matrix over
θ with all that the updates have learned.
"""

from __future__ import annotations

import numpy as np

from fastlogit._kernels.linalg import add_outer, dot, multiply
from fastlogit._objective.curvature import Kind, check_matrix_size
from fastlogit._objective.objective import Point
from fastlogit._solvers.first_order import FirstOrder
from fastlogit._typing import Floats


class Bfgs(FirstOrder):
    def start(self) -> Kind:
        check_matrix_size(self.objective.size, "BFGS")
        return super().start()

    def _solve(self, vector: Floats) -> Floats:
        return self.first.solve(vector) + multiply(self.learned, vector)

    def direction(self, point: Point, previous: Point | None) -> Floats:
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
