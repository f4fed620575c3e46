"""When a fit stops, and what it reports."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from fastlogit._objective.objective import Point
from fastlogit._typing import Floats

if TYPE_CHECKING:
    from collections.abc import Callable

# Of line searches.
SUFFICIENT_DECREASE = 1e-4
MOST_TRIALS = 40
# Near the optimum, values differ by rounding alone while slopes still tell the way.
VALUE_NOISE = 1e-10


class Goal(NamedTuple):
    """Bounds on the Newton decrement gᵀH⁻¹g, which has no units.

    It is twice the objective's gap, and the squared distance to the optimum in standard errors.
    """

    relative: float = 1e-8  # to the objective's value
    absolute: float = 1e-4
    max_iter: int = 10_000
    with_hessian: bool = False  # end on a point that holds the full curvature
    report: Callable[[float], None] | None = None  # told each iteration's value
    least_value: float = 0.0  # stands in for a value that separation drives to zero


class Solution(NamedTuple):
    theta: Floats  # may be one last, tiny Newton step past `point`
    point: Point  # the last one evaluated
    converged: bool
    history: list[float]  # the objective at the start and after each iteration
    curved: Point  # the last with curvature over all terms; a nearby problem can start from it
