"""Newton's method for Firth's objective, if need be while a contrast of θ is held.

Steps use the information. Where Firth's penalty bends the objective away from that, L-BFGS corrects
them. These fits stop on a small Newton decrement, and have no proof.
"""

from __future__ import annotations

from math import inf

from fastlogit._kernels.linalg import dot
from fastlogit._objective.curvature import Hessian, Inverse, Kind
from fastlogit._objective.information import factor_information
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.descent import descend
from fastlogit._solvers.goal import Goal
from fastlogit._solvers.lbfgs import Memory
from fastlogit._solvers.method import Method, Step
from fastlogit._solvers.stopping import SmallDecrement
from fastlogit._typing import Floats, Mask


class ConstrainedInverse(Inverse):
    """Of the information, among the moves that keep `held` and `contrast` · θ as they are."""

    def __init__(
        self, objective: Objective, point: Point, contrast: Floats | None, held: Mask | None = None
    ) -> None:
        assert point.curvature is not None
        self.curvature, self.contrast = point.curvature, contrast
        self.factor = factor_information(objective, point, held)
        if contrast is not None:
            along = self.factor.solve(contrast)
            self.variance = dot(contrast, along)
            self.along = along / (self.variance or inf)  # the cheapest move that adds 1 to it

    def solve(self, gradient: Floats) -> Floats:
        if self.contrast is None:
            return self.factor.solve(gradient)
        step = self.factor.solve(gradient - self.contrast * dot(self.along, gradient))
        step -= self.along * dot(self.contrast, step)
        return step


class ConstrainedNewton(Method):
    def __init__(self, objective: Objective, held: Mask | None, contrast: Floats | None) -> None:
        super().__init__(objective)
        self.held, self.contrast = held, contrast

    def start(self) -> Kind:
        self.memory = Memory(self.objective.size)
        self.previous: Point | None = None
        return Hessian

    def step(self, point: Point) -> Step:
        self.memory.remember(point, self.previous)
        self.previous = point
        inverse = ConstrainedInverse(self.objective, point, self.contrast, self.held)
        return Step(self.memory.solve(point.gradient, inverse.solve), inverse, Hessian)


def minimize_subject_to(
    objective: Objective,
    goal: Goal,
    start: Floats,
    held: Mask | None = None,
    contrast: Floats | None = None,
) -> tuple[Point, bool, list[float]]:
    """The last point, whether it is a minimum, and the history."""
    method = ConstrainedNewton(objective, held, contrast)
    point = objective.evaluate(start, method.start())
    if not point.value < inf:
        return point, False, [point.value]
    descent = descend(method, point, goal, SmallDecrement(goal))
    return descent.point, descent.reached, descent.history
