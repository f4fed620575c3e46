"""The loop that all smooth methods share: a step, a check for the optimum, a line search."""

from __future__ import annotations

from math import inf

from fastlogit._kernels.passes import dot
from fastlogit._objective.objective import Objective, Point
from fastlogit._objective.source import Curvature
from fastlogit._solvers.line_search import search_line
from fastlogit._solvers.progress import Goal, Solution
from fastlogit._typing import Floats


class Method:
    """A way to choose steps. θ moves by minus the step."""

    kind: Curvature | None = None  # to evaluate at the next point
    flatness = 0.9  # see `search_line`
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


def descend(method: Method, point: Point, cold: bool = False) -> Solution:
    """Minimise from `point`, which is the fit without any term if `cold`."""
    objective, goal = method.objective, method.goal
    history = [point.value]
    restarted_at = inf
    while True:
        step = method.step(point)
        decrement = dot(point.gradient, step)
        tolerance = goal.tolerance(point.value)
        exact = point.kind == "full"
        if (decrement if exact else method.bound(point, decrement, tolerance)) <= tolerance:
            if exact:
                return Solution(point.theta - step, point, True, history, point)
            if not goal.with_hessian:
                theta = point.theta - step if method.is_quick() else point.theta
                return Solution(theta, point, True, history, method.curved)
            point = objective.evaluate(point.theta, "full")
            continue
        if len(history) > goal.max_iter:
            break
        length = _fisher_length(objective, decrement) if cold and exact else 1.0
        found = None
        if decrement > 0:
            found = search_line(
                objective, point, step, decrement, length, method.flatness, method.kind
            )
        cold = False
        if found is None:
            if exact or point.value >= restarted_at:
                break
            restarted_at = point.value
            method.restart()
            found = objective.evaluate(point.theta, method.kind)
        else:
            history.append(found.value)
            if goal.report:
                goal.report(found.value)
        point = found
    if goal.with_hessian and point.kind != "full":
        point = objective.evaluate(point.theta, "full")
    return Solution(point.theta, point, False, history, point if point.kind else method.curved)


def _fisher_length(objective: Objective, decrement: float) -> float:
    """The first Newton step is least squares; over 1 - R², it is Fisher's discriminant."""
    weights = objective.source.outline.class_weights.tolist()
    explained = decrement / (sum(weights) * (len(weights) - 1))
    return float(1 / (1 - min(explained, 0.75)))
