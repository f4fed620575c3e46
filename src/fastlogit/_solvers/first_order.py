"""What the methods without a Hessian share: standardised columns, and a proof of the optimum."""

from __future__ import annotations

from math import inf

from fastlogit._kernels.linalg import dot
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.method import Method
from fastlogit._solvers.preconditioner import LARGEST_MATRIX, Diagonal, Factored
from fastlogit._solvers.progress import Goal
from fastlogit._typing import Floats


class FirstOrder(Method):
    """Subclasses give `advance`. Their own idea of the gap can be too hopeful, so it is checked."""

    def __init__(self, objective: Objective, goal: Goal) -> None:
        super().__init__(objective, goal)
        self.n_steps = 0
        self.restart()

    def restart(self) -> None:
        self.kind = "diagonal"
        self.previous: Point | None = None
        self.hessian: Factored | None = None

    def advance(self, point: Point, previous: Point | None) -> Floats:
        raise NotImplementedError

    def step(self, point: Point) -> Floats:
        if point.kind == "full":
            return Factored(self.objective, point).solve(point.gradient)
        if point.kind == "diagonal":
            self.curved, self.diagonal = point, Diagonal(self.objective, point)
        self.n_steps += 1
        # The curvature changes fast at first, and then less and less.
        self.kind = "diagonal" if self.n_steps in (2, 6, 16) or self.n_steps % 50 == 0 else None
        step = self.advance(point, self.previous)
        self.previous = point
        return step

    def bound(self, point: Point, decrement: float, tolerance: float) -> float:
        if decrement > tolerance / 100:
            return inf
        bound = self.diagonal.pessimistic_decrement(point.gradient)
        objective = self.objective
        if objective.size > LARGEST_MATRIX or objective.cost("full") > 5 + self.n_steps / 2:
            return bound
        # The last Hessian says when a new one is worth its cost.
        if self.hessian and dot(point.gradient, self.hessian.solve(point.gradient)) > tolerance / 4:
            return inf
        self.curved = objective.evaluate(point.theta, "full")
        self.hessian = Factored(objective, self.curved)
        return 2 * dot(point.gradient, self.hessian.solve(point.gradient))
