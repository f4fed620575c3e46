# The default rule. It keeps its coefficients as FTRL-Proximal does (McMahan, 2011), but takes its
# precisions from the loss's curvature, centres the dense terms, damps a step by the row's leverage,
# forgets, and bounds a row's influence. test_default_rule.py has the same in NumPy.
#
# Each coefficient w minimises (precision + l2) w² / 2 - pull × w + l1 |w|, so the penalty counts
# once however many rows arrive. The fields have the shapes that rules.pxi gives.
#
# Precisions that only grew would suit independent terms and data that never drift. So a step
# forgets some precision in three ways. It forgets a share of what each row adds, and whatever
# exceeds a long memory. It forgets more while going further along the recent trend would have
# predicted better, which is decided by a CUSUM test (Page, 1954).
#
# Needs rules.pxi: State, its fields, field_of, scratch_of, link, safe_curvature, logit_factor,
# v_shrink, v_within_bounds, scatter_sparse, TINY; influence.pxi: bound_influence, review_terms.

# These are empirical settings, and none is derived. The memories are in units of a row's mean
# weight.
cdef double FIRST_PRIOR = 0.5  # precision for each dense term, until rows have shown its scale
cdef double LEAST_MEMORY = 0.25  # the curvature that is never forgotten, for each term in a row
cdef double MOST_MEMORY = 1000  # the curvature at which the precision stops growing, likewise
cdef double STEADY_FORGETTING = 0.5  # the share of what a row adds that is forgotten
cdef double MOST_FORGETTING = 1e6  # times what a row adds, or a constant term would lose its scale
cdef double DRIFT_EVIDENCE = 3  # the log-likelihood ratio past which a trend counts as drift
cdef double DRIFT_FORGETTING = 0.3  # the share forgotten for each unit beyond that
cdef double TREND_FADING = 0.5  # how fast the trend fades, relative to the precision's renewal


cdef struct Update:
    # What one row contributes to one output.
    double residual
    double curvature
    double forgotten  # the share of the old precision
    double prior


cdef inline bint step_ftrl(
    State* state, Py_ssize_t size, Py_ssize_t label, double weight, double offset
) noexcept nogil:
    cdef Py_ssize_t k, at, stride = state.stride
    cdef double* logits = scratch_of(state, LOGIT)
    cdef double* trends = scratch_of(state, SECOND_LOGIT)
    cdef double* residuals = scratch_of(state, RESIDUAL)
    cdef double* curvatures = scratch_of(state, CURVATURE)
    cdef const double* fields
    cdef double miss, unit, held, rate, excess, curvature, forgotten, evidence = 0, check = 0
    cdef double n_terms = 1 + state.n_dense + state.n_entries
    cdef vec centered, logit, trend
    cdef Update update
    for k in range(state.n_outputs):
        fields, logit, trend = field_of(state, k, 0), v_zero(), v_zero()
        for at from 0 <= at < size by LANES:
            centered = v_sub(v_load(state.x + at), v_load(fields + MEAN * stride + at))
            logit = v_fma(centered, v_load(fields + COEF * stride + at), logit)
            trend = v_fma(centered, v_load(fields + TREND * stride + at), trend)
        logits[k] = v_sum(logit) + (state.intercepts[k * MEAN + COEF] + offset)
        trends[k] = v_sum(trend) + state.intercepts[k * MEAN + TREND]
        check += logits[k] * 0 + trends[k] * 0
    if check != 0:
        return False
    miss = link(state, logits, label, residuals, curvatures)
    state.counters.n_rows += 1
    state.counters.weight += weight
    unit = state.counters.weight / state.counters.n_rows + TINY  # the mean weight of a row
    if not state.whole_weight and state.intercepts[PRECISION]:  # the first row has no centre yet
        weight *= bound_influence(state, size)
    # Using the excess of the row before keeps the test off this step's critical path.
    excess = max(state.counters.cusum - DRIFT_EVIDENCE, 0.0)
    for k in range(state.n_outputs):
        evidence -= trends[k] * (residuals[k] + curvatures[k] * trends[k] / 2)
        curvature = weight * safe_curvature(curvatures[k], residuals[k], miss)
        held, forgotten = state.intercepts[k * MEAN + PRECISION], 0
        if held > LEAST_MEMORY * n_terms * unit:
            rate = STEADY_FORGETTING / held + 1 / (MOST_MEMORY * n_terms * unit)
            forgotten = min(DRIFT_FORGETTING * excess + rate * curvature, 0.5)
        update = Update(weight * residuals[k], curvature, forgotten, FIRST_PRIOR * weight)
        update_output(state, k, size, update)
    state.counters.cusum = max(
        0.0, state.counters.cusum - excess + min(evidence * (weight / unit), 1.0)
    )
    if not state.whole_weight and <uint64_t>state.counters.n_rows % REVIEW_PERIOD == 0:
        review_terms(state)
    scatter_sparse(state)
    return True


cdef inline void update_output(
    State* state, Py_ssize_t output, Py_ssize_t size, Update update
) noexcept nogil:
    cdef Py_ssize_t at, stride = state.stride, sparse_at = state.sparse_at
    cdef double* fields = field_of(state, output, 0)
    cdef double* intercept = state.intercepts + output * MEAN
    cdef double* x = state.x
    cdef double* inverses = state.spare
    cdef double* place
    cdef double share, inverse, move, prior
    cdef bint in_epoch = state.whole_weight != 0
    cdef vec centered, shift, square, added, change, precision, coef, pull, trend, renewed
    cdef vec coef_shift = v_zero(), trend_shift = v_zero(), leverage = v_zero()
    cdef vec l1 = v_set(state.l1), l2 = v_set(state.l2 + TINY)
    cdef const double* controls = state.slot_controls
    cdef bint has_controls = state.controls != NULL
    intercept[PRECISION] = (1 - update.forgotten) * intercept[PRECISION] + update.curvature
    if in_epoch:
        intercept[PEAK] = max(intercept[PEAK], update.curvature)
    inverse = 1 / (intercept[PRECISION] + TINY)
    share = update.curvature * inverse
    prior = update.prior * state.n_dense * share * min(share, 0.125)
    if not state.fit_intercept:
        share = inverse = 0
    # Welford's update of each dense term's mean and spread, with a matching shift of the intercept.
    for at from 0 <= at < size by LANES:
        place = fields + at
        centered = v_load(x + at)
        coef, trend = v_load(place + COEF * stride), v_load(place + TREND * stride)
        if at < sparse_at:
            centered = v_sub(centered, v_load(place + MEAN * stride))
            shift = v_mul(centered, v_set(share))
            v_store(place + MEAN * stride, v_add(v_load(place + MEAN * stride), shift))
            coef_shift = v_fma(shift, coef, coef_shift)
            trend_shift = v_fma(shift, trend, trend_shift)
            square = v_mul(centered, v_sub(centered, shift))
        else:
            square = v_mul(centered, centered)
        added = v_mul(square, v_set(update.curvature))
        if in_epoch:
            v_store(place + PEAK * stride, v_max(v_load(place + PEAK * stride), added))
        precision = v_load(place + PRECISION * stride)
        change = v_add(
            added,
            v_max(
                v_mul(precision, v_set(-update.forgotten)), v_mul(added, v_set(-MOST_FORGETTING))
            ),
        )
        # The data's precision holds a coefficient where it is, and the prior's draws it to zero.
        v_store(place + PULL * stride, v_fma(change, coef, v_load(place + PULL * stride)))
        precision = v_add(precision, change)
        if at < sparse_at:
            precision = v_fma(square, v_set(prior), precision)
        v_store(place + PRECISION * stride, precision)
        if has_controls:
            l2 = v_add(v_load(controls + SLOT_L2 * stride + at), v_set(TINY))
        v_store(inverses + at, v_div(v_set(1), v_add(precision, l2)))
        renewed = v_mul(added, v_load(inverses + at))
        leverage = v_add(leverage, renewed)
        trend = v_fma(v_mul(renewed, v_set(-TREND_FADING)), trend, trend)
        v_store(place + TREND * stride, v_sub(trend, coef))
    # Each term moves as if it were alone. Dividing by the total leverage prevents an overshoot.
    move = -update.residual / max(1.0, logit_factor(state) * (v_sum(leverage) + share))
    for at from 0 <= at < size by LANES:
        place = fields + at
        centered = v_sub(v_load(x + at), v_load(place + MEAN * stride))
        pull = v_fma(centered, v_set(move), v_load(place + PULL * stride))
        if has_controls:
            l1 = v_load(controls + SLOT_L1 * stride + at)
        coef = v_mul(v_shrink(pull, l1), v_load(inverses + at))
        if has_controls:
            coef = v_within_bounds(coef, controls + at, stride)
        v_store(place + PULL * stride, pull)
        v_store(place + COEF * stride, coef)
        v_store(place + TREND * stride, v_add(v_load(place + TREND * stride), coef))
    intercept[COEF] += v_sum(coef_shift) + move * inverse
    intercept[TREND] += v_sum(trend_shift)
    intercept[TREND] = intercept[TREND] * (1 - TREND_FADING * share) + move * inverse
