"""What `descend` asks of an optimiser."""

from __future__ import annotations

from typing import NamedTuple

from fastlogit._objective.curvature import Inverse, Kind
from fastlogit._objective.objective import Objective, Point
from fastlogit._typing import Floats


class Step(NamedTuple):
    direction: Floats  # θ moves by minus a multiple of this
    inverse: Inverse  # of the curvature that the direction rests on
    next_kind: Kind | None  # the curvature to evaluate at the next point


class Method:
    """A way to choose steps."""

    slope_share = 0.9  # the line search ends once the slope has fallen to this share

    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    def start(self) -> Kind | None:
        """Returns the curvature that the first point needs."""
        raise NotImplementedError

    def restart(self) -> Kind | None:
        """Forget what may have misled a line search, and return the curvature to go on with."""
        return self.start()

    def step(self, point: Point) -> Step:
        """Called for each point in turn. One may come with the Hessian, though none was asked."""
        raise NotImplementedError
