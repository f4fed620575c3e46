from fastlogit._objective.objective import Point
from fastlogit._solvers.goal import Descent, Goal
from fastlogit._solvers.method import Method
from fastlogit._solvers.stopping import Stopping

def descend(
    method: Method, point: Point, goal: Goal, stopping: Stopping, cold: bool = ...
) -> Descent: ...
