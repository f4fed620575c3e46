"""Limited-memory BFGS for a smooth objective, on top of any preconditioner.

It keeps 4 to 30 pairs of vectors over θ. See Nocedal and Wright (2006), Numerical Optimization,
section 7.2.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from fastlogit._kernels.linalg import dot, two_loop
from fastlogit._objective.objective import Point
from fastlogit._solvers.first_order import FirstOrder
from fastlogit._typing import Floats


class Memory:
    """The latest moves, each with the change of gradient that came with it."""

    def __init__(self, size: int, pairs: Iterable[tuple[Floats, Floats]] = ()) -> None:
        # Short vectors cost little beside a pass. On long ones, more pairs saved few steps.
        self.length = 30 if size <= 5000 else 10 if size <= 50_000 else 4
        self.pairs: list[tuple[Floats, Floats, float]] = []
        for move, change in pairs:
            self.add(move, change)

    def add(self, move: Floats, change: Floats) -> None:
        curvature = dot(move, change)
        if curvature > 0:
            self.pairs.append((move, change, curvature))
            del self.pairs[: -self.length]

    def remember(self, point: Point, previous: Point | None) -> None:
        if previous is not None:
            self.add(point.theta - previous.theta, point.gradient - previous.gradient)

    def solve(self, gradient: Floats, precondition: Callable[[Floats], Floats]) -> Floats:
        return two_loop(self.pairs, gradient, precondition)


class Lbfgs(FirstOrder):
    def direction(self, point: Point, previous: Point | None) -> Floats:
        if previous is None:
            self.memory = Memory(self.objective.size)
        self.memory.remember(point, previous)
        return self.memory.solve(point.gradient, self.diagonal.solve)
