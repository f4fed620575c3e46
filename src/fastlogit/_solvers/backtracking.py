"""A line search for an objective with a non-smooth penalty, by Armijo's rule."""

from __future__ import annotations

from collections.abc import Callable

from fastlogit._kernels.linalg import dot
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.line_search import MOST_TRIALS, SUFFICIENT_DECREASE, VALUE_NOISE
from fastlogit._typing import Floats


def linear_decrease(objective: Objective, point: Point, theta: Floats) -> float:
    """What the move to `theta` would gain if the smooth part were linear."""
    smooth = dot(point.gradient, point.theta - theta)
    return smooth - objective.penalty.nonsmooth_change(point.theta, theta)


def between(start: Floats, target: Floats, length: float) -> Floats:
    """A straight path, whose end is exactly on any kinks that `target` is on."""
    return target if length == 1 else start + length * (target - start)


def backtrack(
    objective: Objective,
    origin: Point,
    path: Callable[[float], Floats],
    evaluate: Callable[[Floats], Point],
) -> Point | None:
    """The first point of `path`, from length 1 down, that is low enough."""
    start, length = objective.value(origin), 1.0
    for _ in range(MOST_TRIALS):
        theta = path(length)
        expected = linear_decrease(objective, origin, theta)
        if expected > 0:
            point = evaluate(theta)
            gained = start - objective.value(point)
            if abs(gained) <= VALUE_NOISE * start:  # then the gradients tell it better
                gained = expected - dot(point.gradient - origin.gradient, theta - origin.theta) / 2
            if gained >= SUFFICIENT_DECREASE * expected:
                return point
            length *= max(0.1, expected / (2 * (expected - gained)))
        else:
            length /= 2
    return None
