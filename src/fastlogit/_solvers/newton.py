"""Newton's method, also known as iteratively reweighted least squares.

It minimises a smooth objective with steps H⁻¹g, and holds one square matrix over θ. See Nocedal and
Wright (2006), Numerical Optimization, section 3.3.
"""

from __future__ import annotations

from fastlogit._objective.curvature import Hessian, Kind, check_matrix_size
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.method import Method, Step


class Newton(Method):
    """With a cheaper `kind` of curvature than the Hessian, it converges only linearly."""

    def __init__(self, objective: Objective, kind: Kind = Hessian) -> None:
        self.objective, self.kind = objective, kind

    def start(self) -> Kind:
        if self.kind is Hessian:
            check_matrix_size(self.objective.size, "Newton's method")
        return self.kind

    def step(self, point: Point) -> Step:
        return newton_step(self.objective, point)


def newton_step(objective: Objective, point: Point) -> Step:
    """With whichever kind of curvature the point has, and asking for that kind again."""
    curvature = point.curvature
    assert curvature is not None
    inverse = curvature.invert(objective)
    # This skips the Python frame of `Step.__new__`, which would show in a small fit.
    return tuple.__new__(Step, (inverse.solve(point.gradient), inverse, type(curvature)))
