"""The loop that all smooth methods share: a step, a check for the optimum, a line search.

Compiled, because on small data the loop would otherwise cost as much as the passes.
"""

from libc.math cimport INFINITY, fabs, sqrt

from fastlogit._kernels.linalg import dot, moved
from fastlogit._solvers.audit import QUICK_FIT, audit
from fastlogit._solvers.progress import MOST_TRIALS, SUFFICIENT_DECREASE, VALUE_NOISE, Solution

CRAWL = 30  # iterations
cdef double WILD = 0.05  # once a step is cut to this share, the curvature is damped
cdef double DAMPING = 300  # times the decrement for each unit of weight
cdef double MOST_DAMPING = 0.1
cdef double NEAR = 1e-4  # a decrement below this share of the value needs none


cpdef double tolerance_at(goal, double value):
    """The Newton decrement that meets a Goal, where the objective has this value."""
    cdef double relative = goal.relative, absolute = goal.absolute, least = goal.least_value
    value = max(value, least)
    # Enormous weights would ask for more digits than a gradient has.
    return max(min(relative * value, absolute), 1e-20 * value)


cpdef double tightened(double tolerance, Py_ssize_t n_points):
    """A slow fit may be among rows whose loss falls like e^-m, which the decrement understates."""
    return tolerance / 16 if n_points > QUICK_FIT else tolerance


def descend(method, point, bint cold=False):
    """Minimise from `point`, which is the fit without any term if `cold`."""
    cdef double decrement, length, tolerance, enough, restarted_at = INFINITY, damping = 0
    cdef bint exact, was_cut = False, was_wild = False
    objective, goal = method.objective, method.goal
    history, first = [point.value], point if point.kind else method.curved
    while True:
        step = method.step(point)
        decrement = dot(point.gradient, step)
        tolerance = tolerance_at(goal, point.value)
        curved = point if point.kind else method.curved
        exact = point.kind == "full" and not point.damping
        enough = tolerance
        if curved.kind == "full" and not goal.with_hessian:
            enough = tightened(tolerance, len(history))
        if curved.damping and method.needs_proof:
            if decrement <= enough:
                point, damping = objective.evaluate(point.theta, curved.kind), 0
                continue
        elif (decrement if exact else method.bound(point, decrement, enough)) <= enough:
            if goal.with_hessian and not exact:
                point = objective.evaluate(point.theta, "full")
                continue
            curved = point if exact else method.curved  # which `bound` may have renewed
            last = moved(point.theta, 1, step) if exact or method.is_quick() else None
            verdict, theta = "optimal", point.theta if last is None else last
            if method.needs_proof:
                verdict, theta = audit(
                    objective, point, last, curved, first, len(history), tolerance
                )
            if verdict != "improvable" or len(history) > goal.max_iter:
                return Solution(theta, point, verdict == "optimal", history, curved)
            method.restart()
            point = objective.evaluate(theta, method.kind)
            history.append(point.value)
            continue
        if len(history) > goal.max_iter:
            break
        # Under separation the Hessian can lose its rank to rounding, and Newton's steps then crawl.
        if exact and len(history) > CRAWL:
            if history[len(history) - CRAWL] - point.value < VALUE_NOISE * point.value:
                break
        length = fisher_length(objective, decrement) if cold and exact else 1.0
        found, kind = None, method.kind
        if decrement > 0:
            found = search_line(
                objective, point, step, decrement, length, method.flatness,
                None if was_cut and is_dear(objective, kind) else kind, damping, True,
            )
        cold = False
        if found is None:
            if exact or point.value >= restarted_at:
                break
            restarted_at = point.value
            method.restart()
            found, damping = objective.evaluate(point.theta, method.kind), 0
        else:
            length = dot(point.gradient, moved(point.theta, 1, found.theta)) / decrement
            was_cut, was_wild = length < 0.9, was_wild or length < WILD or curved.damping
            if was_wild:
                damping = damping_for(objective, decrement, found.value)
            if found.kind != kind:
                found = objective.evaluate(found.theta, kind, None, damping)
            history.append(found.value)
            if goal.report:
                goal.report(found.value)
        point = found
    if goal.with_hessian and point.kind != "full":
        point = objective.evaluate(point.theta, "full")
    return Solution(point.theta, point, False, history, point if point.kind else method.curved)


cdef double damping_for(objective, double decrement, double value):
    """It fades with what is left to gain. Unpenalised, wild steps are how separation is found."""
    if not objective.l2 or decrement < NEAR * value:
        return 0
    weights = objective.source.outline.class_weights.tolist()
    return min(DAMPING * min(decrement, value) / (sum(weights) * (len(weights) - 1)), MOST_DAMPING)


cdef bint is_dear(objective, kind):
    """Whether this curvature is too costly to take at a point that may well be refused."""
    return kind is not None and objective.source.cost(kind) > 1.5 * objective.source.cost()


cdef double fisher_length(objective, double decrement):
    """The first Newton step is least squares; over 1 - R², it is Fisher's discriminant."""
    weights = objective.source.outline.class_weights.tolist()
    cdef double explained = decrement / (sum(weights) * (len(weights) - 1))
    return 1 / (1 - min(explained, 0.75))


cpdef search_line(
    objective, origin, step, double decrement, double length, double flatness, kind,
    double damping=0, bint thrifty=False,
):
    """The point θ - length × step, where the slope is at most `flatness` of what it was.

    These are the strong Wolfe conditions (Nocedal and Wright, section 3.5).
    `decrement` is gradient · step. Returns None if no point along the line is lower.
    If `thrifty`, only the first trial gets a dear kind of curvature.
    """
    cdef double start = origin.value, value, slope, width, rise, reach = 0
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
        if lower and fabs(slope) <= flatness * decrement:
            return point
        if thrifty and is_dear(objective, kind):
            kind = None
        if lower and value < (best or origin).value:
            best = point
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
    return best


cdef double interpolate(double rise, double first_slope, double last_slope) noexcept:
    """Where to try next in a bracket from 0 to 1, given the ends' values and slopes."""
    if not rise < INFINITY:
        return 1e-3
    if rise > -3 * first_slope and last_slope > first_slope:
        # Past a wild step, the loss is a wall that rises in a straight line: go to its foot.
        tangents_meet = (last_slope - rise) / (last_slope - first_slope)
        if fabs(tangents_meet - 0.5) > 0.02:  # which is where a parabola's would
            return min(0.9, max(1e-6, 0.9 * tangents_meet))
    mixed = first_slope + last_slope - 3 * rise
    root = sqrt(max(0.0, mixed * mixed - first_slope * last_slope))
    spread = last_slope - first_slope + 2 * root
    return min(0.9, max(0.02, 1 - (last_slope + root - mixed) / spread)) if spread > 0 else 0.5
