"""The L1 penalty: its value, its measure of optimality, and a line search that counts it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastlogit._kernels.linalg import dot, shortest_subgradient
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.progress import MOST_TRIALS, SUFFICIENT_DECREASE, VALUE_NOISE
from fastlogit._typing import Floats


class L1:
    def __init__(self, objective: Objective) -> None:
        self.weights = objective.per_coefficient(objective.l1)

    def value(self, point: Point) -> float:
        """The whole objective."""
        return point.value + dot(self.weights, np.abs(point.theta))

    def subgradient(self, point: Point) -> Floats:
        return shortest_subgradient(point.gradient, point.theta, self.weights)

    def decrease(self, point: Point, theta: Floats) -> float:
        """What the move to `theta` would gain if the smooth part were linear."""
        return dot(point.gradient, point.theta - theta) + dot(
            self.weights, np.abs(point.theta) - np.abs(theta)
        )

    def backtrack(
        self, origin: Point, path: Callable[[float], Floats], evaluate: Callable[[Floats], Point]
    ) -> Point | None:
        """The first point of `path`, from length 1 down, that is low enough (Armijo's rule)."""
        start, length = self.value(origin), 1.0
        for _ in range(MOST_TRIALS):
            theta = path(length)
            expected = self.decrease(origin, theta)
            if expected > 0:
                point = evaluate(theta)
                gained = start - self.value(point)
                if abs(gained) <= VALUE_NOISE * start:
                    gained = (
                        expected - dot(point.gradient - origin.gradient, theta - origin.theta) / 2
                    )
                if gained >= SUFFICIENT_DECREASE * expected:
                    return point
                length *= max(0.1, expected / (2 * (expected - gained)))
            else:
                length /= 2
        return None
