"""A line search for the strong Wolfe conditions (Nocedal and Wright, 2006, section 3.5)."""

from libc.math cimport INFINITY, fabs, sqrt

from fastlogit._kernels.linalg import dot, moved
from fastlogit._solvers.costs import is_costly

SUFFICIENT_DECREASE = 1e-4  # as a share of the linear one; the usual choice in that book
MOST_TRIALS = 40
# Near the optimum, values differ by less than this share of rounding, while slopes still tell the
# way. It allows for logits that lose six digits.
VALUE_NOISE = 1e-10


def search_line(
    objective, origin, step, double decrement, double length, double slope_share, kind,
    double damping=0,
):
    """A point θ - length × step where the slope has fallen to `slope_share`, and that length.

    `decrement` is gradient · step. The point is None if none along the line is lower. If the `kind`
    of curvature is costly, only the first trial gets it.
    """
    cdef double start = origin.value, value, slope, width, rise, reach = 0, best_length = 0
    cdef double noise = VALUE_NOISE * start, least_decrease = SUFFICIENT_DECREASE * decrement
    cdef double low = 0, low_value = start, low_slope = -decrement
    cdef double high = INFINITY, high_value = 0, high_slope = 0
    cdef bint lower
    best = None
    for _ in range(MOST_TRIALS):
        point = objective.evaluate(moved(origin.theta, length, step), kind, None, damping)
        value, slope = point.value, -dot(point.gradient, step)
        lower = value <= start + noise - least_decrease * length
        # The objective is convex, so a falling slope outweighs a slightly higher value.
        lower = lower or (slope <= 0 and value <= start + 1e3 * noise)
        if lower and fabs(slope) <= slope_share * decrement:
            return point, length
        if is_costly(objective, kind):
            kind = None
        if lower and value < (best or origin).value:
            best, best_length = point, length
        if lower and slope < 0:
            # Where the slope would reach zero, if it went on rising as it has.
            reach = (length - low) * slope / min(low_slope - slope, -1e-3 * decrement)
            low, low_value, low_slope = length, value, slope
        else:
            high, high_value, high_slope = length, value, slope
        if high == INFINITY:
            length += min(max(reach, 0.1 * length), 10 * length)
        elif high - low <= 1e-4 * high:
            break
        else:
            width = high - low
            rise = high_value - low_value
            if fabs(rise) <= noise:
                rise = (low_slope + high_slope) / 2 * width
            length = low + width * interpolate(rise, low_slope * width, high_slope * width)
    return best, best_length


cdef double interpolate(double rise, double first_slope, double last_slope) noexcept:
    """Where to try next in a bracket from 0 to 1, given the ends' values and slopes."""
    if not rise < INFINITY:
        return 1e-3
    if rise > -3 * first_slope and last_slope > first_slope:
        # Far past the minimum the loss rises in a straight line, so go to where that begins.
        tangents_meet = (last_slope - rise) / (last_slope - first_slope)
        if fabs(tangents_meet - 0.5) > 0.02:  # which is where a parabola's would
            return min(0.9, max(1e-6, 0.9 * tangents_meet))
    mixed = first_slope + last_slope - 3 * rise
    root = sqrt(max(0.0, mixed * mixed - first_slope * last_slope))
    spread = last_slope - first_slope + 2 * root
    return min(0.9, max(0.02, 1 - (last_slope + root - mixed) / spread)) if spread > 0 else 0.5
