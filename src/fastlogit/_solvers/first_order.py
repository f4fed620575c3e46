"""What the named methods without a Hessian share: they work on centred and scaled columns.

The scales are the Hessian's diagonal, which is renewed now and then.
"""

from __future__ import annotations

from fastlogit._objective.curvature import Diagonal, DiagonalInverse, Hessian, Kind
from fastlogit._objective.objective import Point
from fastlogit._solvers.method import Method, Step
from fastlogit._solvers.newton import newton_step
from fastlogit._typing import Floats


class FirstOrder(Method):
    """A subclass gives `direction`."""

    n_steps = 0
    diagonal: DiagonalInverse

    def start(self) -> Kind:
        self.previous: Point | None = None
        return Diagonal

    def direction(self, point: Point, previous: Point | None) -> Floats:
        raise NotImplementedError

    def step(self, point: Point) -> Step:
        if type(point.curvature) is Hessian:  # the proof has paid for it, so finish with it
            return newton_step(self.objective, point)
        if point.curvature is not None:
            self.diagonal = DiagonalInverse(point.curvature, self.objective)
        self.n_steps += 1
        direction, self.previous = self.direction(point, self.previous), point
        # The curvature changes fast at first, and then less and less.
        is_due = self.n_steps in (2, 6, 16) or self.n_steps % 50 == 0
        return Step(direction, self.diagonal, Diagonal if is_due else None)
