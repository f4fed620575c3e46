"""A step that meets the strong Wolfe conditions (Nocedal and Wright, section 3.5)."""

from __future__ import annotations

from math import inf, sqrt

from fastlogit._kernels.passes import dot, moved
from fastlogit._objective.objective import Objective, Point
from fastlogit._objective.source import Curvature
from fastlogit._typing import Floats

SUFFICIENT_DECREASE = 1e-4
# Near the optimum, values differ by rounding alone while slopes still tell the way.
VALUE_NOISE = 1e-10
MOST_TRIALS = 40


def search_line(
    objective: Objective,
    origin: Point,
    step: Floats,
    decrement: float,
    length: float,
    flatness: float,
    kind: Curvature | None,
) -> Point | None:
    """The point θ - length × step, where the slope is at most `flatness` of what it was.

    `decrement` is gradient · step. Returns None if no point along the line is lower.
    """
    low, low_value, low_slope = 0.0, origin.value, -decrement
    high = high_value = high_slope = inf
    ceiling = origin.value * (1 + VALUE_NOISE)
    best: Point | None = None
    for _ in range(MOST_TRIALS):
        point = objective.evaluate(moved(origin.theta, length, step), kind)
        slope = -dot(point.gradient, step)
        lower = point.value <= ceiling - SUFFICIENT_DECREASE * length * decrement
        # The objective is convex, so a falling slope outweighs a slightly higher value.
        lower = lower or (slope <= 0 and point.value <= origin.value * (1 + 1e3 * VALUE_NOISE))
        if lower and abs(slope) <= flatness * decrement:
            return point
        if lower and point.value < (best or origin).value:
            best = point
        if lower and slope < 0:
            # Where the slope would reach zero, if it went on rising as it has.
            reach = (length - low) * slope / min(low_slope - slope, -1e-3 * decrement)
            low, low_value, low_slope = length, point.value, slope
        else:
            high, high_value, high_slope = length, point.value, slope
        if high == inf:
            length += min(max(reach, 0.1 * length), 10 * length)
        elif high - low <= 1e-4 * high:
            break
        else:
            width = high - low
            rise = high_value - low_value
            if abs(rise) <= VALUE_NOISE * origin.value:
                rise = (low_slope + high_slope) / 2 * width
            length = low + width * _interpolate(rise, low_slope * width, high_slope * width)
    return best


def _interpolate(rise: float, first_slope: float, last_slope: float) -> float:
    """Where to try next in a bracket from 0 to 1, given the ends' values and slopes."""
    if not rise < inf:
        return 1e-3
    if rise > -3 * first_slope and last_slope > first_slope:
        # Past a wild step, the loss is a wall that rises in a straight line: go to its foot.
        tangents_meet = (last_slope - rise) / (last_slope - first_slope)
        if abs(tangents_meet - 0.5) > 0.02:  # which is where a parabola's would
            return min(0.9, max(1e-6, 0.9 * tangents_meet))
    mixed = first_slope + last_slope - 3 * rise
    root = sqrt(max(0.0, mixed * mixed - first_slope * last_slope))
    spread = last_slope - first_slope + 2 * root
    return min(0.9, max(0.02, 1 - (last_slope + root - mixed) / spread)) if spread > 0 else 0.5
