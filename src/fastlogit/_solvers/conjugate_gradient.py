"""Nonlinear conjugate gradients for a smooth objective, which keep one earlier direction.

This is the preconditioned Polak-Ribière+ method of Nocedal and Wright (2006), Numerical
Optimization, section 5.2.
"""

from __future__ import annotations

from fastlogit._kernels.linalg import dot
from fastlogit._objective.objective import Point
from fastlogit._solvers.first_order import FirstOrder
from fastlogit._typing import Floats


class ConjugateGradient(FirstOrder):
    slope_share = 0.1  # directions stay conjugate only if each line is searched well

    def direction(self, point: Point, previous: Point | None) -> Floats:
        direction = steepest = self.diagonal.solve(point.gradient)
        size = dot(point.gradient, steepest)
        length = 1.0
        if previous is not None and size > 0:
            if point.curvature is None:  # a new preconditioner starts the directions afresh
                beta = max(0.0, (size - dot(previous.gradient, steepest)) / self.size)
                direction = steepest + beta * self.last_direction
            if dot(point.gradient, direction) <= 0:
                direction = steepest
            # Expect the length that the last line ended with.
            moved = dot(previous.gradient, previous.theta - point.theta)
            length = moved / dot(previous.gradient, self.last_direction)
        self.last_direction: Floats = direction
        self.size: float = size
        return length * direction
