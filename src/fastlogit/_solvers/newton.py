"""Newton's method, also known as iteratively reweighted least squares: step = H⁻¹g."""

from __future__ import annotations

from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.method import Method
from fastlogit._solvers.preconditioner import Factored, check_matrix_size
from fastlogit._solvers.progress import Goal
from fastlogit._typing import Floats


class Newton(Method):
    def __init__(self, objective: Objective, goal: Goal) -> None:
        check_matrix_size(objective, "Newton's method")
        self.objective, self.goal, self.kind = objective, goal, "full"

    def step(self, point: Point) -> Floats:
        return Factored(self.objective, point).solve(point.gradient)
