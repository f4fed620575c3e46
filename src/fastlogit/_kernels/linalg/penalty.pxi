# The penalty's arithmetic for each parameter; `_objective/penalty.py` is its one caller.
#
# The non-smooth part is Σ l1 |θ| within `bounds`, which is None or is shaped (2, size): the lower
# bounds, then the upper. A kink is a zero with l1 > 0, or a bound.
#
# Needs no other file of this folder.

from fastlogit._kernels.shared.runtime cimport data_of, new_array, vector_data


cdef struct Kinks:
    const double* l1
    const double* low  # NULL, as `high` is, if there are no bounds
    const double* high


cdef Kinks kinks_of(
    const double[::1] l1, const double[:, ::1] bounds, Py_ssize_t size
) except *:
    if bounds is None:
        return Kinks(vector_data(l1, size), NULL, NULL)
    return Kinks(vector_data(l1, size), vector_data(bounds[0], size), vector_data(bounds[1], size))


cdef inline double lowest(const Kinks* kinks, Py_ssize_t at) noexcept nogil:
    return -INFINITY if kinks.low == NULL else kinks.low[at]


cdef inline double highest(const Kinks* kinks, Py_ssize_t at) noexcept nogil:
    return INFINITY if kinks.high == NULL else kinks.high[at]


cdef inline double within_bounds(const Kinks* kinks, Py_ssize_t at, double value) noexcept nogil:
    return min(max(value, lowest(kinks, at)), highest(kinks, at))


cdef inline bint is_kink(const Kinks* kinks, Py_ssize_t at, double value) noexcept nogil:
    return value == 0 < kinks.l1[at] or value <= lowest(kinks, at) or value >= highest(kinks, at)


cdef inline double shrunk(double value, double l1) noexcept nogil:
    return copysign(max(fabs(value) - l1, 0.0), value)


cdef inline double shortest(
    const Kinks* kinks, Py_ssize_t at, double gradient, double value
) noexcept nogil:
    cdef double l1 = kinks.l1[at]
    cdef double slope = shrunk(gradient, l1) if value == 0 else gradient + copysign(l1, value)
    if kinks.low != NULL and (value <= kinks.low[at] if slope > 0 else value >= kinks.high[at]):
        return 0
    return slope


def lasso_change(const double[::1] l1 not None, const double[::1] before, const double[::1] after):
    """Σ l1 (|after| - |before|), where None stands for zeros."""
    cdef Py_ssize_t at, size = l1.shape[0], whole = size - size % LANES
    cdef const double* strengths = vector_data(l1, size)
    cdef const double* new = vector_data(after, size)
    cdef const double* old = NULL if before is None else vector_data(before, size)
    cdef vec change, totals = v_zero()
    for at from 0 <= at < whole by LANES:
        change = v_abs(v_load(new + at))
        if old != NULL:
            change = v_sub(change, v_abs(v_load(old + at)))
        totals = v_fma(v_load(strengths + at), change, totals)
    cdef double total = v_sum(totals)
    for at in range(whole, size):
        total += strengths[at] * (fabs(new[at]) - (0 if old == NULL else fabs(old[at])))
    return total


def shortest_subgradient(
    const double[::1] gradient not None, const double[::1] theta, const double[::1] l1,
    const double[:, ::1] bounds=None,
):
    """The least-norm subgradient of a smooth function plus the non-smooth part."""
    cdef Py_ssize_t at, size = gradient.shape[0]
    cdef cnp.ndarray result = new_array(1, size)
    cdef double* out = data_of(result)
    cdef const double* slopes = vector_data(gradient, size)
    cdef const double* values = vector_data(theta, size)
    cdef Kinks kinks = kinks_of(l1, bounds, size)
    for at in range(size):
        out[at] = shortest(&kinks, at, slopes[at], values[at])
    return result


def term_scores(
    const double[::1] gradient, const double[::1] theta, const double[::1] l1,
    const double[:, ::1] bounds, const double[:, ::1] scales not None,
):
    """For each term, the best of its classes' scores, and whether any class is off its kinks.

    A score is the signed square of the steepest descent along one parameter, times its entry of
    `scales`, which is shaped (n_outputs, width). It is negative where a kink holds the parameter.
    """
    cdef Py_ssize_t output, term, at, width = scales.shape[1], size = scales.shape[0] * width
    cdef cnp.ndarray scores = new_array(1, width - 1), moving = np.zeros(width - 1, bool)
    cdef double* best = data_of(scores)
    cdef unsigned char* is_moving = <unsigned char*>cnp.PyArray_DATA(moving)
    cdef const double* slopes = vector_data(gradient, size)
    cdef const double* values = vector_data(theta, size)
    cdef Kinks kinks = kinks_of(l1, bounds, size)
    cdef double value, up, down, score
    for output in range(scales.shape[0]):
        for term in range(width - 1):
            at = output * width + 1 + term
            value = values[at]
            up = -slopes[at] - (kinks.l1[at] if value >= 0 else -kinks.l1[at])
            down = slopes[at] - (kinks.l1[at] if value <= 0 else -kinks.l1[at])
            score = max(
                up if value < highest(&kinks, at) else -INFINITY,
                down if value > lowest(&kinks, at) else -INFINITY,
            )
            if score > -INFINITY:
                score *= fabs(score) * scales[output, 1 + term]
            best[term] = score if output == 0 else max(best[term], score)
            is_moving[term] |= not is_kink(&kinks, at, value)
    return scores, moving


cdef double bounded_gap(
    const Kinks* kinks, Py_ssize_t at, double ridge, double value, double slope
) noexcept nogil:
    """One parameter's conjugate gap: the most that slope × θ - R(θ) gains by leaving `value`."""
    cdef double l1 = kinks.l1[at], best = shrunk(slope, l1)
    if best != 0:
        best = best / ridge if ridge > 0 else copysign(INFINITY, best)
    best = within_bounds(kinks, at, best)
    if fabs(best) == INFINITY:
        return INFINITY
    return (slope - ridge * (best + value) / 2) * (best - value) - l1 * (fabs(best) - fabs(value))


def conjugate_gap(
    const double[::1] theta not None, const double[::1] slope, const double[::1] error,
    const double[::1] ridge, const double[::1] l1, const double[:, ::1] bounds,
    double objective_value,
):
    """R(θ) + R*(slope) - slope · θ, for any slope within `error`. `l1` may be None."""
    cdef Py_ssize_t at, size = theta.shape[0]
    cdef const double* slopes = vector_data(slope, size)
    cdef const double* errors = vector_data(error, size)
    cdef const double* ridges = vector_data(ridge, size)
    cdef Kinks kinks = Kinks(NULL, NULL, NULL) if l1 is None else kinks_of(l1, bounds, size)
    cdef double value, strength, clipped, excess, below, above, gap = 0, share = 0
    for at in range(size):
        value, strength = theta[at], 0 if kinks.l1 == NULL else kinks.l1[at]
        if value == 0 and fabs(slopes[at]) + errors[at] <= strength:  # as most of a lasso's are
            continue
        if slopes[at] != slopes[at] or errors[at] != errors[at]:
            return INFINITY
        if lowest(&kinks, at) > -INFINITY or highest(&kinks, at) < INFINITY:
            # The gap is convex in the slope, so it is greatest at one end of the slope's range.
            below = bounded_gap(&kinks, at, ridges[at], value, slopes[at] - errors[at])
            above = bounded_gap(&kinks, at, ridges[at], value, slopes[at] + errors[at])
            if below < INFINITY and above < INFINITY:
                gap += max(max(below, above), 0.0)
                continue
            # Bounds can only lower R*, so the formula without them holds too.
        clipped = min(max(slopes[at], -strength), strength)
        excess = fabs(slopes[at] - clipped - ridges[at] * value)
        excess += max(errors[at] - (strength - fabs(clipped)), 0.0)
        if strength > 0:
            gap += (copysign(strength, value) - clipped) * value + errors[at] * fabs(value)
        if ridges[at] > 0:
            gap += excess / ridges[at] * excess / 2
        elif excess != 0:
            if strength == 0:
                return INFINITY
            # Without a ridge, R* is infinite unless |slope| ≤ l1. Moving the dual point a share of
            # the way to the labels shrinks every slope by that share. The gap is convex in the dual
            # point and is at most the objective's value at the labels, which bounds the price.
            gap += excess * fabs(value)
            share = max(share, excess / (strength + excess))
    return gap + share * objective_value
