"""What `descend` asks of an optimiser."""

from __future__ import annotations

from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.progress import Goal
from fastlogit._sources.source import Curvature
from fastlogit._typing import Floats


class Method:
    """A way to choose steps. θ moves by minus the step."""

    kind: Curvature | None = None  # to evaluate at the next point
    flatness = 0.9  # see `search_line`
    needs_proof = True  # which damped curvature cannot give
    curved: Point  # whose curvature the steps rest on

    def __init__(self, objective: Objective, goal: Goal) -> None:
        self.objective, self.goal = objective, goal

    def step(self, point: Point) -> Floats:
        """Called once for each accepted point."""
        raise NotImplementedError

    def bound(self, point: Point, decrement: float, tolerance: float) -> float:
        """An upper estimate of the Newton decrement, given gradient · step."""
        raise NotImplementedError

    def is_quick(self) -> bool:
        """Whether the steps are as good as Newton's, so that the last one needs no line search."""
        return False

    def restart(self) -> None:
        """Forget what may have misled a line search."""
