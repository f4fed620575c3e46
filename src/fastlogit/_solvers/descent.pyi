from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.method import Method
from fastlogit._solvers.progress import Goal, Solution
from fastlogit._sources.source import Curvature
from fastlogit._typing import Floats

SUFFICIENT_DECREASE: float
MOST_TRIALS: int
CRAWL: int
QUICK_FIT: int
VALUE_NOISE: float

def tolerance_at(goal: Goal, value: float) -> float: ...
def tightened(tolerance: float, n_points: int) -> float: ...
def descend(method: Method, point: Point, cold: bool = ...) -> Solution: ...
def search_line(
    objective: Objective,
    origin: Point,
    step: Floats,
    decrement: float,
    length: float,
    flatness: float,
    kind: Curvature | None,
    damping: float = ...,
    thrifty: bool = ...,
) -> Point | None: ...
