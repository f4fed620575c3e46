# The default rule: FTRL-Proximal (McMahan, 2011), with precisions from the loss's curvature.
#
# A coefficient minimises (precision + l2) w² / 2 - pull × w + l1 |w|, so the penalty counts once.
# Precisions that only grew would suit independent terms in a world that stands still. So some is
# forgotten: a share of what each row adds; all beyond a long memory; and more while going further
# along the recent trend would have predicted better, by Page's CUSUM test.

cdef double FIRST_PRIOR = 0.5  # for each dense term, until the first rows have shown its scale
cdef double LEAST_MEMORY = 0.25  # the curvature that is never forgotten, for each term in a row
cdef double MOST_MEMORY = 1000
cdef double STEADY_FORGETTING = 0.5  # of what a row adds
cdef double MOST_FORGETTING = 1e6  # times what a row adds, or a constant term would lose its scale
cdef double DRIFT_EVIDENCE = 3  # the log-likelihood ratio past which a trend counts as drift
cdef double DRIFT_FORGETTING = 0.3  # the share forgotten for each unit beyond that
cdef double TREND_FADING = 0.5  # against the rate at which the precision is renewed


cdef struct Lesson:
    double residual
    double curvature
    double forgotten  # the share of the old precision
    double prior


cdef inline bint step_ftrl(
    Desk* desk, Py_ssize_t size, Py_ssize_t label, double weight, double offset
) noexcept nogil:
    cdef Py_ssize_t k, at, stride = desk.stride
    cdef double* logits = notes_of(desk, LOGIT)
    cdef double* trends = notes_of(desk, SECOND_LOGIT)
    cdef double* residuals = notes_of(desk, RESIDUAL)
    cdef double* curvatures = notes_of(desk, CURVATURE)
    cdef const double* line
    cdef double miss, unit, held, rate, excess, curvature, forgotten, evidence = 0, check = 0
    cdef double n_terms = 1 + desk.n_dense + desk.n_entries
    cdef vec centered, logit, trend
    cdef Lesson lesson
    for k in range(desk.n_outputs):
        line, logit, trend = line_of(desk, k, 0), v_zero(), v_zero()
        for at from 0 <= at < size by LANES:
            centered = v_sub(v_load(desk.x + at), v_load(line + MEAN * stride + at))
            logit = v_fma(centered, v_load(line + COEF * stride + at), logit)
            trend = v_fma(centered, v_load(line + TREND * stride + at), trend)
        logits[k] = v_sum(logit) + (desk.intercepts[k * MEAN + COEF] + offset)
        trends[k] = v_sum(trend) + desk.intercepts[k * MEAN + TREND]
        check += logits[k] * 0 + trends[k] * 0
    if check != 0:
        return False
    miss = link(desk, logits, label, residuals, curvatures)
    desk.tally.n_rows += 1
    desk.tally.weight += weight
    unit = desk.tally.weight / desk.tally.n_rows + TINY  # so that the weights' scale is nothing
    # The excess of the row before, which keeps the test off this step's critical path.
    excess = max(desk.tally.alarm - DRIFT_EVIDENCE, 0.0)
    for k in range(desk.n_outputs):
        evidence -= trends[k] * (residuals[k] + curvatures[k] * trends[k] / 2)
        curvature = weight * safe_curvature(curvatures[k], residuals[k], miss)
        held, forgotten = desk.intercepts[k * MEAN + PRECISION], 0
        if held > LEAST_MEMORY * n_terms * unit:
            rate = STEADY_FORGETTING / held + 1 / (MOST_MEMORY * n_terms * unit)
            forgotten = min(DRIFT_FORGETTING * excess + rate * curvature, 0.5)
        lesson = Lesson(weight * residuals[k], curvature, forgotten, FIRST_PRIOR * weight)
        follow_leader(desk, k, size, lesson)
    desk.tally.alarm = max(0.0, desk.tally.alarm - excess + min(evidence * (weight / unit), 1.0))
    put_back(desk)
    return True


cdef inline void follow_leader(
    Desk* desk, Py_ssize_t output, Py_ssize_t size, Lesson lesson
) noexcept nogil:
    cdef Py_ssize_t at, stride = desk.stride, front = desk.front
    cdef double* line = line_of(desk, output, 0)
    cdef double* intercept = desk.intercepts + output * MEAN
    cdef double* x = desk.x
    cdef double* inverses = desk.spare
    cdef double* place
    cdef double share, inverse, move, prior
    cdef vec centered, shift, square, added, change, precision, coef, pull, trend, renewed
    cdef vec coef_shift = v_zero(), trend_shift = v_zero(), leverage = v_zero()
    cdef vec l1 = v_set(desk.l1), l2 = v_set(desk.l2 + TINY)
    intercept[PRECISION] = (1 - lesson.forgotten) * intercept[PRECISION] + lesson.curvature
    intercept[PEAK] = max(intercept[PEAK], lesson.curvature)
    inverse = 1 / (intercept[PRECISION] + TINY)
    share = lesson.curvature * inverse
    prior = lesson.prior * desk.n_dense * share * min(share, 0.125)
    if not desk.fit_intercept:
        share = inverse = 0
    # Welford's update of each dense term's mean and spread, which the intercept makes up for.
    for at from 0 <= at < size by LANES:
        place = line + at
        centered = v_sub(v_load(x + at), v_load(place + MEAN * stride))
        shift = v_mul(centered, v_set(share if at < front else 0))
        v_store(place + MEAN * stride, v_add(v_load(place + MEAN * stride), shift))
        coef, trend = v_load(place + COEF * stride), v_load(place + TREND * stride)
        coef_shift, trend_shift = v_fma(shift, coef, coef_shift), v_fma(shift, trend, trend_shift)
        square = v_mul(centered, v_sub(centered, shift))
        added = v_mul(square, v_set(lesson.curvature))
        v_store(place + PEAK * stride, v_max(v_load(place + PEAK * stride), added))
        precision = v_load(place + PRECISION * stride)
        change = v_add(
            added,
            v_max(
                v_mul(precision, v_set(-lesson.forgotten)), v_mul(added, v_set(-MOST_FORGETTING))
            ),
        )
        # The data's precision holds a coefficient where it is, and the prior's draws it to zero.
        v_store(place + PULL * stride, v_fma(change, coef, v_load(place + PULL * stride)))
        precision = v_fma(square, v_set(prior if at < front else 0), v_add(precision, change))
        v_store(place + PRECISION * stride, precision)
        v_store(inverses + at, v_div(v_set(1), v_add(precision, l2)))
        renewed = v_mul(added, v_load(inverses + at))
        leverage = v_add(leverage, renewed)
        trend = v_fma(v_mul(renewed, v_set(-TREND_FADING)), trend, trend)
        v_store(place + TREND * stride, v_sub(trend, coef))
    # Each term alone would explain its share of the residual. Together they may not overshoot.
    move = -lesson.residual / max(1.0, reach(desk) * (v_sum(leverage) + share))
    for at from 0 <= at < size by LANES:
        place = line + at
        centered = v_sub(v_load(x + at), v_load(place + MEAN * stride))
        pull = v_fma(centered, v_set(move), v_load(place + PULL * stride))
        coef = v_mul(v_shrink(pull, l1), v_load(inverses + at))
        v_store(place + PULL * stride, pull)
        v_store(place + COEF * stride, coef)
        v_store(place + TREND * stride, v_add(v_load(place + TREND * stride), coef))
    intercept[COEF] += v_sum(coef_shift) + move * inverse
    intercept[TREND] += v_sum(trend_shift)
    intercept[TREND] = intercept[TREND] * (1 - TREND_FADING * share) + move * inverse
