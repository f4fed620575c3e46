# The update rules. Each works on the desk: the dense terms, which live there, and behind them the
# row's own sparse terms, which are fetched for one step. So a step costs the row's non-zeros.

cdef enum Rule:
    PLAIN
    FTRL
    ANCHORED

cdef enum:  # what is kept of each term and output; the plain rule keeps only the first
    COEF  # anchored: the coefficient at the anchor
    PULL  # the linear part of the quadratic that the coefficient minimises
    PRECISION  # its curvature, without the penalty's
    TREND  # the recent moves of the coefficient; anchored: the whole gradient at the anchor
    PEAK  # the most curvature that any one row gave
    MEAN  # weighted by curvature; 0 for a sparse term
    FIELDS

cdef enum:  # what is kept of each output during a step
    LOGIT
    SECOND_LOGIT  # FTRL: the trend's; anchored: the anchor's
    RESIDUAL  # p - y
    CURVATURE
    SECOND_RESIDUAL
    SECOND_CURVATURE
    SPREAD  # anchored: Σ x² / precision
    NOTES

cdef double TINY = 1e-300
cdef double MOST_SQUARES = 1e280  # Σ weight × x² of a row, so that no sum overflows
cdef double LEAST_SCALE = 1e-50


# Pointer types that say at compile time whether there is one output.
cdef struct Binary:
    char unused
cdef struct Softmax:
    char unused

ctypedef fused Outputs:
    Binary
    Softmax


cdef struct Tally:
    double n_rows
    double weight
    double alarm  # FTRL: the evidence of drift; plain: the loss beyond that of guessing
    double scale  # plain: multiplies every coefficient, so that the penalty costs one product


cdef struct Desk:
    Rule rule
    bint fit_intercept
    double l1, l2, learning_rate
    double whole_weight  # of an epoch; 0 in a stream
    double progress  # anchored: the share of the epoch that is done
    double guess_loss
    Tally tally
    Py_ssize_t n_outputs, n_fields, n_terms, n_dense
    Py_ssize_t front  # n_dense, padded
    Py_ssize_t stride  # of a line
    Py_ssize_t n_entries  # the row's sparse terms
    double* x  # a line
    double* lines  # [output][field][slot]
    double* spare  # a line
    Py_ssize_t* terms  # of the sparse entries
    Py_ssize_t* spare_terms
    # The row that waits its turn.
    double* other_x
    Py_ssize_t* other_terms
    Py_ssize_t other_n_entries
    double* intercepts  # [output][field]
    double* records  # [term][output][field], for sparse terms
    double* notes  # [note][output]
    int32_t* slots  # each term's place on the desk, or -1


cdef inline double* line_of(const Desk* desk, Py_ssize_t output, Py_ssize_t field) noexcept nogil:
    return desk.lines + (output * desk.n_fields + field) * desk.stride


cdef inline double* notes_of(const Desk* desk, Py_ssize_t note) noexcept nogil:
    return desk.notes + note * desk.n_outputs


cdef inline vec v_shrink(vec value, vec amount) noexcept nogil:
    """Move toward zero by `amount`, and stop there."""
    return v_sub(
        v_max(v_sub(value, amount), v_zero()),
        v_max(v_sub(v_sub(v_zero(), value), amount), v_zero()),
    )


cdef inline double link(
    const Desk* desk, const double* logits, Py_ssize_t label, double* residuals, double* curvatures
) noexcept nogil:
    """Set p - y and p (1 - p). Returns how far the label's logit is behind the largest."""
    if desk.n_outputs > 1:
        return softmax_link(desk, logits, label, residuals, curvatures)
    # Labels are random, so nothing here may branch.
    cdef double margin = (2 * label - 1) * logits[0]
    cdef double decay = exp(-fabs(margin))
    cdef double share = 1 / (1 + decay)
    residuals[0] = (1 - 2 * label) * max(decay, copysign(1, -margin)) * share
    curvatures[0] = decay * share * share
    return (fabs(margin) - margin) / 2


cdef double softmax_link(
    const Desk* desk, const double* logits, Py_ssize_t label, double* residuals, double* curvatures
) noexcept nogil:
    cdef Py_ssize_t k, top = 0
    cdef double share, rest = 0
    for k in range(1, desk.n_outputs):
        top = k if logits[k] > logits[top] else top
    for k in range(desk.n_outputs):
        residuals[k] = exp(logits[k] - logits[top])
        rest += residuals[k] * (k != label)
    share = 1 / (rest + residuals[label])
    for k in range(desk.n_outputs):
        residuals[k] *= share
        curvatures[k] = residuals[k] * (1 - residuals[k])
    residuals[label] = -rest * share
    return logits[top] - logits[label]


cdef inline double safe_curvature(double curvature, double residual, double miss) noexcept nogil:
    """Enough that a Newton step on a row that is far wrong brings it only back to the boundary."""
    return max(curvature, fabs(residual) / (2 + miss))


cdef inline double reach(const Desk* desk) noexcept nogil:
    """A softmax's step moves two logits apart."""
    return 1 if desk.n_outputs == 1 else 2


cdef inline bint step(Desk* desk, Py_ssize_t label, double weight, double offset) noexcept nogil:
    """Learn the row on the desk. False, with nothing changed, if its values are out of range."""
    cdef Py_ssize_t at, size = desk.front + padded(desk.n_entries)
    cdef vec x, squares = v_zero()
    for at from 0 <= at < size by LANES:
        x = v_load(desk.x + at)
        squares = v_fma(x, x, squares)
    if not v_sum(squares) * max(weight, 1.0) <= MOST_SQUARES:
        return False
    if weight == 0:
        return True
    if desk.rule == PLAIN and desk.n_outputs == 1:
        return step_plain(desk, label, weight, offset, <Binary*>NULL)
    if desk.rule == PLAIN:
        return step_plain(desk, label, weight, offset, <Softmax*>NULL)
    fetch(desk)
    if desk.rule == FTRL:
        return step_ftrl(desk, size, label, weight, offset)
    return step_anchored(desk, size, label, weight, offset)


cdef inline void fetch(Desk* desk) noexcept nogil:
    cdef Py_ssize_t k, at, field, stride = desk.stride, n_outputs = desk.n_outputs
    cdef const double* record
    cdef double* line
    for k in range(n_outputs):
        line = line_of(desk, k, 0) + desk.front
        for at in range(desk.n_entries):
            record = desk.records + (desk.terms[at] * n_outputs + k) * MEAN
            for field in range(MEAN):
                line[field * stride + at] = record[field]


cdef inline void put_back(Desk* desk) noexcept nogil:
    cdef Py_ssize_t k, at, field, stride = desk.stride, n_outputs = desk.n_outputs
    cdef double* record
    cdef const double* line
    for k in range(n_outputs):
        line = line_of(desk, k, 0) + desk.front
        for at in range(desk.n_entries):
            record = desk.records + (desk.terms[at] * n_outputs + k) * MEAN
            for field in range(MEAN):
                record[field] = line[field * stride + at]


cdef inline bint step_plain(
    Desk* desk, Py_ssize_t label, double weight, double offset, Outputs* _outputs
) noexcept nogil:
    """θ += η (y - h(x)) x. Then the row's share of the penalty divides θ by 1 + η l2 share."""
    cdef Py_ssize_t k, at, front = desk.front, count = desk.n_entries
    cdef Py_ssize_t n_outputs = 1 if Outputs is Binary else desk.n_outputs
    cdef double* logits = notes_of(desk, LOGIT)
    cdef double* residuals = notes_of(desk, RESIDUAL)
    cdef const double* x = desk.x
    cdef Py_ssize_t* terms = desk.terms
    cdef Py_ssize_t first
    cdef double* coef
    cdef double total, miss, move, check = 0, rate = desk.learning_rate * weight
    cdef double unscaled = -rate / desk.tally.scale
    cdef vec products
    # Loops over whole vectors end more predictably. The extra terms repeat, and their x is zero.
    for at in range(LANES if count else 0):
        terms[count + at] = terms[at]
    for k in range(n_outputs):
        coef, products = line_of(desk, k, COEF), v_zero()
        for at from 0 <= at < front by LANES:
            products = v_fma(v_load(coef + at), v_load(x + at), products)
        total = v_sum(products)
        if count:
            total += sparse_inner(desk.records + k, n_outputs, terms, x + front, count)
        logits[k] = total * desk.tally.scale + (desk.intercepts[k] + offset)
        check += logits[k] * 0
    if check != 0:
        return False
    miss = link(desk, logits, label, residuals, notes_of(desk, CURVATURE))
    for k in range(n_outputs):
        coef, move = line_of(desk, k, COEF), unscaled * residuals[k]
        for at from 0 <= at < front by LANES:
            v_store(coef + at, v_fma(v_set(move), v_load(x + at), v_load(coef + at)))
        coef = desk.records + k
        for first from 0 <= first < count by LANES:
            for at in range(first, first + LANES):
                coef[terms[at] * n_outputs] += move * x[front + at]
        desk.intercepts[k] -= rate * desk.fit_intercept * residuals[k]
    desk.tally.n_rows += 1
    desk.tally.weight += weight
    total = desk.tally.alarm + min(miss, 10.0) - desk.guess_loss
    desk.tally.alarm = (total + fabs(total)) / 2
    if desk.l2:
        total = desk.whole_weight or desk.tally.weight
        desk.tally.scale /= 1 + min(rate * desk.l2 / total, 1 / LEAST_SCALE)
        if desk.tally.scale < LEAST_SCALE:
            apply_scale(desk)
    return True


cdef inline double sparse_inner(
    const double* coef, Py_ssize_t stride, const Py_ssize_t* terms, const double* x,
    Py_ssize_t count,
) noexcept nogil:
    cdef Py_ssize_t first, at
    cdef double[LANES] picked
    cdef vec products = v_zero()
    for first from 0 <= first < count by LANES:
        for at in range(LANES):
            picked[at] = coef[terms[first + at] * stride]
        products = v_fma(v_load(picked), v_load(x + first), products)
    return v_sum(products)


cdef void apply_scale(Desk* desk) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(desk.n_outputs * desk.stride):
        desk.lines[at] *= desk.tally.scale
    for at in range(desk.n_outputs * desk.n_terms):
        desk.records[at] *= desk.tally.scale
    desk.tally.scale = 1


cdef inline bint step_anchored(
    Desk* desk, Py_ssize_t size, Py_ssize_t label, double weight, double offset
) noexcept nogil:
    """The same leader, following gradients less their value at an anchor (Johnson and Zhang, 2013).

    The anchor's whole gradient and the penalty enter in proportion to the epoch's progress. That
    has a closed form, so a term that the row lacks needs no work.
    """
    cdef Py_ssize_t k, at, stride = desk.stride
    cdef double* logits = notes_of(desk, LOGIT)
    cdef double* anchors = notes_of(desk, SECOND_LOGIT)
    cdef double* residuals = notes_of(desk, RESIDUAL)
    cdef double* curvatures = notes_of(desk, CURVATURE)
    cdef double* old_residuals = notes_of(desk, SECOND_RESIDUAL)
    cdef double* old_curvatures = notes_of(desk, SECOND_CURVATURE)
    cdef double* spreads = notes_of(desk, SPREAD)
    cdef double* place
    cdef double* intercept
    cdef double miss, move, curvature, inverse, check = 0
    cdef vec centered, scaled, pull, logit, anchor, spread, peak, back = v_set(-desk.progress)
    cdef vec l1 = v_set(desk.progress * desk.l1), l2 = v_set(desk.progress * desk.l2 + TINY)
    for k in range(desk.n_outputs):
        logit = anchor = spread = v_zero()
        for at from 0 <= at < size by LANES:
            place = line_of(desk, k, 0) + at
            centered = v_sub(v_load(desk.x + at), v_load(place + MEAN * stride))
            scaled = v_div(centered, v_add(v_load(place + PRECISION * stride), l2))
            pull = v_fma(back, v_load(place + TREND * stride), v_load(place + PULL * stride))
            logit = v_fma(scaled, v_shrink(pull, l1), logit)
            anchor = v_fma(centered, v_load(place + COEF * stride), anchor)
            spread = v_fma(scaled, centered, spread)
        intercept = desk.intercepts + k * MEAN
        inverse = desk.fit_intercept / (intercept[PRECISION] + TINY)
        move = (intercept[PULL] - desk.progress * intercept[TREND]) * inverse
        logits[k] = v_sum(logit) + (move + offset)
        anchors[k] = v_sum(anchor) + (intercept[COEF] + offset)
        spreads[k] = reach(desk) * (v_sum(spread) + inverse)
        check += logits[k] * 0
    if check != 0:
        return False
    miss = link(desk, logits, label, residuals, curvatures)
    link(desk, anchors, label, old_residuals, old_curvatures)
    for k in range(desk.n_outputs):
        move = old_residuals[k] - residuals[k]
        curvature = weight * safe_curvature(max(curvatures[k], old_curvatures[k]), move, miss)
        move *= weight / max(1.0, curvature * spreads[k])
        for at from 0 <= at < size by LANES:
            place = line_of(desk, k, 0) + at
            centered = v_sub(v_load(desk.x + at), v_load(place + MEAN * stride))
            pull = v_fma(centered, v_set(move), v_load(place + PULL * stride))
            v_store(place + PULL * stride, pull)
            peak = v_mul(v_mul(centered, centered), v_set(curvature))
            v_store(place + PEAK * stride, v_max(v_load(place + PEAK * stride), peak))
        intercept = desk.intercepts + k * MEAN
        intercept[PULL] += move
        intercept[PEAK] = max(intercept[PEAK], curvature)
    put_back(desk)
    return True
