"""Limited-memory BFGS for a smooth objective, on top of any preconditioner.

It keeps 4 to 30 pairs of vectors over θ. See Nocedal and Wright (2006), Numerical Optimization,
section 7.2.
"""

from __future__ import annotations

from collections.abc import Callable

from fastlogit._kernels.linalg import dot, restrict_pairs, two_loop
from fastlogit._objective.objective import Point
from fastlogit._solvers.first_order import FirstOrder
from fastlogit._typing import Floats, Indices

SCALE_STEPS = 3  # for which one scale serves; it took no more steps than 1, in trials on real data


class Memory:
    """The latest moves, each with the change of gradient that came with it."""

    precondition: Callable[[Floats], Floats] | None = None  # the one that `scale` is for
    scale, age = 1.0, 0

    def __init__(self, size: int) -> None:
        # Short vectors cost little beside a pass. On long ones, more pairs saved few steps.
        self.length = 30 if size <= 1000 else 12 if size <= 50_000 else 4
        self.pairs: list[tuple[Floats, Floats, float]] = []

    def restricted(self, places: Indices) -> Memory:
        """The pairs at some places only, if they still show a positive curvature there."""
        part = Memory(len(places))
        part.pairs = restrict_pairs(self.pairs, places)
        return part

    def add(self, move: Floats, change: Floats) -> None:
        curvature = dot(move, change)
        if curvature > 0:
            self.pairs.append((move, change, curvature))
            del self.pairs[: -self.length]

    def remember(self, point: Point, previous: Point | None) -> None:
        if previous is not None:
            self.add(point.theta - previous.theta, point.gradient - previous.gradient)

    def solve(self, gradient: Floats, precondition: Callable[[Floats], Floats]) -> Floats:
        if not self.pairs:
            return precondition(gradient)
        # The preconditioner is scaled to agree with the latest pair. That takes another solve, and
        # the scale changes slowly.
        self.age += 1
        if precondition != self.precondition or self.age >= SCALE_STEPS:
            _, change, curvature = self.pairs[-1]
            self.scale = curvature / (dot(change, precondition(change)) or curvature)
            self.precondition, self.age = precondition, 0
        return two_loop(self.pairs, gradient, precondition, self.scale)


class Lbfgs(FirstOrder):
    def direction(self, point: Point, previous: Point | None) -> Floats:
        if previous is None:
            self.memory = Memory(self.objective.size)
        self.memory.remember(point, previous)
        return self.memory.solve(point.gradient, self.diagonal.solve)
