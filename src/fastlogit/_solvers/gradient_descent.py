"""Batch gradient ascent on ℓ, over standardised columns.

Each line search starts from the step length of Barzilai and Borwein (1988).
"""

from __future__ import annotations

from fastlogit._kernels.linalg import dot
from fastlogit._objective.objective import Point
from fastlogit._solvers.first_order import FirstOrder
from fastlogit._typing import Floats


class GradientDescent(FirstOrder):
    slope_share = 0.99  # the proposed length is the method's strength, so it is seldom changed

    def direction(self, point: Point, previous: Point | None) -> Floats:
        step = self.diagonal.solve(point.gradient)
        if previous is not None:
            change = point.gradient - previous.gradient
            curvature = dot(change, point.theta - previous.theta)
            if curvature > 0:
                step *= curvature / dot(change, self.diagonal.solve(change))
        return step
