from fastlogit._objective.curvature import Kind
from fastlogit._objective.objective import Objective, Point
from fastlogit._typing import Floats

SUFFICIENT_DECREASE: float
MOST_TRIALS: int
VALUE_NOISE: float

def search_line(
    objective: Objective,
    origin: Point,
    step: Floats,
    decrement: float,
    length: float,
    slope_share: float,
    kind: Kind | None,
    damping: float = ...,
) -> tuple[Point | None, float]: ...
