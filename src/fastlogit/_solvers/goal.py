"""When a fit may stop, and what it reports."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from fastlogit._objective.certificate import Proof
from fastlogit._objective.curvature import Curvature, Inverse
from fastlogit._objective.objective import Objective, Point
from fastlogit._typing import Floats, Mask

if TYPE_CHECKING:
    from collections.abc import Callable

    from fastlogit._kernels.linalg import Cholesky
    from fastlogit._objective.refinement import RefinedFactor
    from fastlogit._objective.separation import Separation

# The objective is known to about 1e-15 of itself, so a smaller `tol` cannot be met.
LEAST_TOL = 1e-14


class Goal(NamedTuple):
    """Bounds on the gap, which is the objective less its optimum.

    A fit aims for both `relative` and `absolute`. Near the optimum, twice the gap is the squared
    distance to it in standard errors, which is what `absolute` is for.
    """

    tol: float = 1e-8  # the fit has converged if the relative gap is proven to be within this
    relative: float = 1e-8
    absolute: float = 5e-5
    max_iter: int = 10_000
    with_hessian: bool = False  # end on a point that has the Hessian
    report: Callable[[float], None] | None = None  # is told each iteration's value

    def allowed(self, value: float) -> float:
        """The gap to aim for, where the objective has this value."""
        # Enormous weights would ask for more digits than a gradient has, but for `least`.
        gap, least = self.relative * value, 1e-20 * value
        return gap if least <= gap <= self.absolute else max(min(gap, self.absolute), least)

    def accepts(self, gap: float) -> bool:
        return gap <= self.tol or gap <= LEAST_TOL


class Descent(NamedTuple):
    """Where one method's iterations ended."""

    point: Point  # the last one evaluated
    proof: Proof
    reached: bool  # whether the goal was met
    history: list[float]  # the objective at the start and after each iteration
    inverse: Inverse  # of the last curvature that covers all terms


class Solution(NamedTuple):
    objective: Objective  # with the centre that θ refers to, and with any aliased terms fixed
    theta: Floats  # may be one last, tiny Newton step past `point`
    point: Point
    curvature: Curvature  # a recent one of all terms, from which a nearby problem can start
    history: list[float]
    gap: float  # proven, as a share of the objective; NaN where no proof is known
    converged: bool
    factor: Cholesky | RefinedFactor | None = None  # of the Hessian, if the goal asks for that
    aliased: Mask | None = None  # over the intercept and the terms
    relations: Floats | None = None  # that make them aliased; see `Aliasing.relations`
    separation: Separation | None = None
    separated: Mask | None = None  # with groups, the block's rows that are separated
    used_barrier: bool = False  # whether the interior-point method had to finish the fit
