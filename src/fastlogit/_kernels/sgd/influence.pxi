# Bounds the influence of one row on a stream, so that a code such as 999999999 cannot undo it.
#
# Each term has a *reach*: the largest square of its centred values, which fades as rows go by.
#
# - A row with a value far beyond that term's reach gets a smaller weight. The weight depends on x
#   alone, as Mallows' does, so the estimate of a correct model stays consistent. The reach grows
#   with each such row, so a lasting change of scale is accepted after a few of them.
# - A term's first values have no reach to be compared with. If they were wild, its variance ends
#   up far above its reach, and the term then starts afresh.
#
# An epoch of `fit` does neither, because it must minimise the objective as given. The reach is kept
# in the first output's PEAK, which only epochs need otherwise.
#
# Needs rules.pxi: State, its fields, field_of, clipped.

# These are empirical settings. The first three are ratios of squares.
cdef double FULL_WEIGHT_REACH = 400  # a value up to 20 times the reach has its full weight
cdef double MOST_REACH_GROWTH = 16  # by one row
cdef double RESTART_VARIANCE = 1000  # over the reach
cdef double REACH_FADING = 0.92  # at each review, which is 1% a row
cdef enum:
    REVIEW_PERIOD = 8  # rows; a review is not vectorised, so it would cost too much on each


cdef inline double bound_influence(State* state, Py_ssize_t size) noexcept nogil:
    """Extend each term's reach to the row, and return the factor on the row's weight."""
    cdef const double* means = field_of(state, 0, MEAN)
    cdef double* reaches = field_of(state, 0, PEAK)
    cdef double square, factor = 1
    cdef Py_ssize_t at
    cdef vec squares, reach, grown, beyond = v_zero()
    for at from 0 <= at < size by LANES:
        squares = v_sub(v_load(state.x + at), v_load(means + at))
        squares, reach = v_mul(squares, squares), v_load(reaches + at)
        reach = v_if_less(v_zero(), reach, reach, squares)
        v_store(state.spare + at, reach)
        grown = v_mul(reach, v_set(MOST_REACH_GROWTH))
        v_store(reaches + at, v_max(reach, v_if_less(squares, grown, squares, grown)))
        beyond = v_if_less(grown, squares, v_set(1), beyond)
    for at in range(size if v_sum(beyond) else 0):
        square = (state.x[at] - means[at]) * (state.x[at] - means[at])
        if FULL_WEIGHT_REACH * state.spare[at] < factor * square:
            factor = FULL_WEIGHT_REACH * state.spare[at] / square
    return factor


cdef inline double fingerprint(double value) noexcept nogil:
    """Eight bits of a hash. They show that a term varies, without a row's value being kept."""
    cdef uint64_t bits
    value += 0.0  # -0.0 becomes 0.0
    memcpy(&bits, &value, sizeof(double))
    return <double>(((bits ^ bits >> 32) * 0x9E3779B97F4A7C15ULL) >> 56)


cdef void review_terms(State* state) noexcept nogil:
    """Fade the reach of the row's terms, and restart any whose variance is far above it.

    A dense term that repeats its value is passed over. It may be a rare indicator, whose variance
    rightly comes from a few rows.
    """
    cdef double* reaches = field_of(state, 0, PEAK)
    cdef double* marks = field_of(state, 0, MARK)
    cdef const double* precisions = field_of(state, 0, PRECISION)
    cdef double mark, limit = RESTART_VARIANCE * state.intercepts[PRECISION]
    cdef Py_ssize_t slot
    for slot in range(state.sparse_at + state.n_entries):
        if slot < state.n_dense:
            mark = fingerprint(state.x[slot])
            if mark == marks[slot]:
                continue
            marks[slot] = mark
        elif slot < state.sparse_at:
            continue
        reaches[slot] *= REACH_FADING
        if 0 < limit * reaches[slot] < precisions[slot]:
            restart_term(state, slot)


cdef void restart_term(State* state, Py_ssize_t slot) noexcept nogil:
    """Forget all about a term. The intercept takes over its share of this row's logit."""
    cdef Py_ssize_t k, field
    cdef double* mean
    cdef const double* bounds = state.slot_controls + slot
    for k in range(state.n_outputs):
        mean = field_of(state, k, MEAN) + slot
        if slot < state.n_dense and state.fit_intercept:
            state.intercepts[k * MEAN + COEF] += (
                (state.x[slot] - mean[0]) * field_of(state, k, COEF)[slot]
            )
            mean[0] = state.x[slot]
        for field in range(MEAN):
            field_of(state, k, field)[slot] = 0
        if state.controls != NULL:
            field_of(state, k, COEF)[slot] = clipped(
                0, bounds[LOW * state.stride], bounds[HIGH * state.stride]
            )
