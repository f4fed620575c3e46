from typing import Protocol, TypeVar

from fastlogit._objective.curvature import Kind
from fastlogit._typing import Floats

SUFFICIENT_DECREASE: float
MOST_TRIALS: int
VALUE_NOISE: float

_Point = TypeVar("_Point")
_Found_co = TypeVar("_Found_co", covariant=True)

class _Function(Protocol[_Found_co]):
    def evaluate(
        self, theta: Floats, kind: Kind | None, terms: None, damping: float, /
    ) -> _Found_co: ...

def search_line(
    objective: _Function[_Point],
    origin: _Point,
    step: Floats,
    decrement: float,
    length: float,
    slope_share: float,
    kind: Kind | None,
    damping: float = ...,
) -> tuple[_Point | None, float]: ...
