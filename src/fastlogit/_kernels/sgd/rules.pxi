# The state of a learner, one step on one row, and the plain and the anchored update rules.
#
# All rules minimise Σ weight loss(row) + l2 ‖w‖² / 2 + l1 ‖w‖₁, one row at a time:
#
#     plain      stochastic gradient descent with a constant rate and no L1 penalty
#     FTRL       follow the regularised leader, in ftrl.pxi
#     anchored   FTRL on variance-reduced gradients, for the later epochs of a fit
#
# Except under the plain rule, l1 and l2 may differ by term, and a term's w may have bounds.
#
# A rule keeps `n_fields` numbers for each term and output. A step works on the working set, shaped
# (n_outputs, n_fields, stride), where a term's position is called its slot. The dense terms have
# the first slots for good. The row's sparse terms are gathered into the slots after them for one
# step, and are scattered back afterwards. So a step costs in proportion to the row's non-zeros.
#
# Needs ftrl.pxi: step_ftrl.

cdef enum Rule:
    PLAIN
    FTRL
    ANCHORED

# The fields of each term and output. The plain rule keeps only the first. Only dense terms have a
# mean and a mark, so MEAN is also the number of fields that a sparse term or an intercept has.
cdef enum:
    COEF  # for the anchored rule, the coefficient at the anchor
    PULL  # the linear part of the quadratic that the coefficient minimises; -z in McMahan's papers
    PRECISION  # that quadratic's curvature, without the penalty's
    TREND  # the coefficient's recent moves; for the anchored rule, the full gradient at the anchor
    PEAK  # in an epoch, the most curvature that any one row gave; in a stream, the term's reach
    MEAN  # the term's mean, weighted by curvature
    MARK  # the fingerprint of the term's value at the last review; see influence.pxi
    N_FIELDS

# The controls of each term, as `Stream.controls` has them.
cdef enum:
    FACTOR
    SCALE
    LOW
    HIGH
    N_CONTROLS

# In a slot, the first two have become the term's own l1 and l2.
cdef enum:
    SLOT_L1 = FACTOR
    SLOT_L2 = SCALE

# What a step computes for each output.
cdef enum:
    LOGIT
    SECOND_LOGIT  # the logit of the trend (FTRL) or of the anchor (anchored)
    RESIDUAL  # p - y
    CURVATURE  # p (1 - p)
    SECOND_RESIDUAL
    SECOND_CURVATURE
    SPREAD  # Σ x² / precision, for the anchored rule
    N_SCRATCH

# These three follow from the range of a double, which is about 1e-308 to 1e308.
cdef double TINY = 1e-300  # added to a divisor that may be zero
cdef double MOST_SQUARES = 1e280  # a row's weight × Σ x², which leaves room to add up 1e28 rows
cdef double LEAST_SCALE = 1e-50  # below it, the scale is multiplied into the coefficients


# Pointer types that say at compile time whether there is one output.
cdef struct Binary:
    char unused
cdef struct Softmax:
    char unused

ctypedef fused Outputs:
    Binary
    Softmax


cdef struct Counters:
    double n_rows
    double weight
    # Page's cumulative sum, of the evidence of drift (FTRL) or of the loss beyond that of a uniform
    # guess (plain).
    double cusum
    # The plain rule's coefficients are stored divided by this, so that the L2 penalty costs one
    # division a step (Bottou, 2012, "Stochastic gradient descent tricks").
    double scale


cdef struct State:
    Rule rule
    bint fit_intercept
    double l1, l2, learning_rate
    double whole_weight  # the total weight of an epoch, or 0 in a stream
    double progress  # the share of the epoch that is done, for the anchored rule
    double uniform_loss  # the loss of giving every class the same probability
    Counters counters
    Py_ssize_t n_outputs, n_fields, n_terms, n_dense
    Py_ssize_t sparse_at  # the first sparse slot: n_dense, rounded up to whole vectors
    Py_ssize_t stride  # the number of slots
    Py_ssize_t n_entries  # the number of sparse terms in the row
    double* x  # [slot]: the row's values
    double* working  # [output][field][slot]: the working set
    double* spare  # [slot]
    Py_ssize_t* terms  # [entry]: the row's sparse terms
    Py_ssize_t* spare_terms
    # The next row, which is loaded one step early.
    double* next_x
    Py_ssize_t* next_terms
    Py_ssize_t next_n_entries
    double* intercepts  # [output][field]
    double* records  # [term][output][field], for sparse terms
    double* controls  # [term][control], or NULL if all terms have the same penalty and no bounds
    double* slot_controls  # [control][slot]
    double* scratch  # [item][output]
    int32_t* slots  # [term]: its slot, or a negative number if it has none


cdef inline double* field_of(
    const State* state, Py_ssize_t output, Py_ssize_t field
) noexcept nogil:
    return state.working + (output * state.n_fields + field) * state.stride


cdef inline double* scratch_of(const State* state, Py_ssize_t item) noexcept nogil:
    return state.scratch + item * state.n_outputs


cdef inline vec v_shrink(vec value, vec amount) noexcept nogil:
    """Soft thresholding: move toward zero by `amount`, and stop there."""
    return v_sub(
        v_max(v_sub(value, amount), v_zero()),
        v_max(v_sub(v_sub(v_zero(), value), amount), v_zero()),
    )


cdef inline double clipped(double value, double low, double high) noexcept nogil:
    return min(max(value, low), high)


cdef inline void load_controls(State* state, Py_ssize_t term, Py_ssize_t slot) noexcept nogil:
    cdef const double* given = state.controls + term * N_CONTROLS
    cdef double* out = state.slot_controls + slot
    out[SLOT_L1 * state.stride] = state.l1 * given[FACTOR] * given[SCALE]
    out[SLOT_L2 * state.stride] = state.l2 * given[FACTOR] * given[SCALE] * given[SCALE]
    out[LOW * state.stride], out[HIGH * state.stride] = given[LOW], given[HIGH]


cdef inline vec v_within_bounds(vec coef, const double* controls, Py_ssize_t stride) noexcept nogil:
    """`controls` points to these slots in `slot_controls`."""
    cdef vec high = v_load(controls + HIGH * stride)
    return v_max(v_if_less(coef, high, coef, high), v_load(controls + LOW * stride))


cdef inline double link(
    const State* state, const double* logits, Py_ssize_t label, double* residuals,
    double* curvatures,
) noexcept nogil:
    """Set p - y and p (1 - p). Returns how far the label's logit is behind the largest."""
    if state.n_outputs > 1:
        return softmax_link(state, logits, label, residuals, curvatures)
    # The processor cannot predict the labels, so this code has no branch.
    cdef double margin = (2 * label - 1) * logits[0]
    cdef double decay = exp(-fabs(margin))
    cdef double share = 1 / (1 + decay)
    residuals[0] = (1 - 2 * label) * max(decay, copysign(1, -margin)) * share
    curvatures[0] = decay * share * share
    return (fabs(margin) - margin) / 2


cdef double softmax_link(
    const State* state, const double* logits, Py_ssize_t label, double* residuals,
    double* curvatures,
) noexcept nogil:
    cdef Py_ssize_t k, top = 0
    cdef double share, rest = 0
    for k in range(1, state.n_outputs):
        top = k if logits[k] > logits[top] else top
    for k in range(state.n_outputs):
        residuals[k] = exp(logits[k] - logits[top])
        rest += residuals[k] * (k != label)
    share = 1 / (rest + residuals[label])
    for k in range(state.n_outputs):
        residuals[k] *= share
        curvatures[k] = residuals[k] * (1 - residuals[k])
    residuals[label] = -rest * share
    return logits[top] - logits[label]


cdef inline double safe_curvature(double curvature, double residual, double miss) noexcept nogil:
    """A curvature so large that a Newton step on a badly missed row ends near the boundary."""
    return max(curvature, fabs(residual) / (2 + miss))


cdef inline double logit_factor(const State* state) noexcept nogil:
    """How many logits a step moves: a softmax raises one and lowers another."""
    return 1 if state.n_outputs == 1 else 2


cdef inline bint step(State* state, Py_ssize_t label, double weight, double offset) noexcept nogil:
    """Learn the loaded row. Returns False, with nothing changed, if its values are out of range."""
    cdef Py_ssize_t at, size = state.sparse_at + padded(state.n_entries)
    cdef vec x, squares = v_zero()
    for at from 0 <= at < size by LANES:
        x = v_load(state.x + at)
        squares = v_fma(x, x, squares)
    if not v_sum(squares) * max(weight, 1.0) <= MOST_SQUARES:
        return False
    if weight == 0:
        return True
    if state.rule == PLAIN and state.n_outputs == 1:
        return step_plain(state, label, weight, offset, <Binary*>NULL)
    if state.rule == PLAIN:
        return step_plain(state, label, weight, offset, <Softmax*>NULL)
    gather_sparse(state)
    if state.rule == FTRL:
        return step_ftrl(state, size, label, weight, offset)
    return step_anchored(state, size, label, weight, offset)


cdef inline void gather_sparse(State* state) noexcept nogil:
    """Copy the fields of the row's sparse terms from their records into the working set.

    Squares of LANES terms by LANES fields are transposed in registers. The last vector is filled
    with copies of the last term, whose x is zero there.
    """
    cdef Py_ssize_t k, at, first, field, stride = state.stride, size = state.n_outputs * MEAN
    cdef Py_ssize_t count = state.n_entries
    cdef Py_ssize_t* terms = state.terms
    cdef Py_ssize_t[LANES] places
    cdef const double* records
    cdef double* fields
    cdef vec[LANES] square
    for at in range(LANES if count else 0):
        terms[count + at] = terms[count - 1]
    for k in range(state.n_outputs):
        records, fields = state.records + k * MEAN, field_of(state, k, 0) + state.sparse_at
        for first from 0 <= first < count by LANES:
            for at in range(LANES):
                places[at] = terms[first + at] * size
            for field from 0 <= field < MEAN - MEAN % LANES by LANES:
                for at in range(LANES):
                    square[at] = v_load(records + places[at] + field)
                v_transpose(square)
                for at in range(LANES):
                    v_store(fields + (field + at) * stride + first, square[at])
            for field in range(MEAN - MEAN % LANES, MEAN):
                v_store(fields + field * stride + first, v_pick(records + field, places))
    for at in range(count if state.controls != NULL else 0):
        load_controls(state, terms[at], state.sparse_at + at)


cdef inline void scatter_sparse(State* state) noexcept nogil:
    """Copy the fields back. The lanes go from last to first, so a term overwrites its copies."""
    cdef Py_ssize_t k, at, first, field, stride = state.stride, size = state.n_outputs * MEAN
    cdef Py_ssize_t count = state.n_entries
    cdef const Py_ssize_t* terms = state.terms
    cdef Py_ssize_t[LANES] places
    cdef double* records
    cdef const double* fields
    cdef vec[LANES] square
    for k in range(state.n_outputs):
        records, fields = state.records + k * MEAN, field_of(state, k, 0) + state.sparse_at
        for first from 0 <= first < count by LANES:
            for at in range(LANES):
                places[at] = terms[first + at] * size
            for field from 0 <= field < MEAN - MEAN % LANES by LANES:
                for at in range(LANES):
                    square[at] = v_load(fields + (field + at) * stride + first)
                v_transpose(square)
                for at in range(LANES - 1, -1, -1):
                    v_store(records + places[at] + field, square[at])
            for field in range(MEAN - MEAN % LANES, MEAN):
                for at in range(LANES - 1, -1, -1):
                    records[places[at] + field] = fields[field * stride + first + at]


cdef inline bint step_plain(
    State* state, Py_ssize_t label, double weight, double offset, Outputs* _outputs
) noexcept nogil:
    """θ += η (y - h(x)) x. Then the row's share of the penalty divides θ by 1 + η l2 share."""
    cdef Py_ssize_t k, at, sparse_at = state.sparse_at, count = state.n_entries
    cdef Py_ssize_t n_outputs = 1 if Outputs is Binary else state.n_outputs
    cdef double* logits = scratch_of(state, LOGIT)
    cdef double* residuals = scratch_of(state, RESIDUAL)
    cdef const double* x = state.x
    cdef Py_ssize_t* terms = state.terms
    cdef Py_ssize_t first
    cdef double* coef
    cdef double total, miss, move, check = 0, rate = state.learning_rate * weight
    cdef double unscaled = -rate / state.counters.scale
    cdef vec products
    # Loops over whole vectors end more predictably. The extra terms repeat, and their x is zero.
    for at in range(LANES if count else 0):
        terms[count + at] = terms[at]
    for k in range(n_outputs):
        coef, products = field_of(state, k, COEF), v_zero()
        for at from 0 <= at < sparse_at by LANES:
            products = v_fma(v_load(coef + at), v_load(x + at), products)
        total = v_sum(products)
        if count:
            total += sparse_inner(state.records + k, n_outputs, terms, x + sparse_at, count)
        logits[k] = total * state.counters.scale + (state.intercepts[k] + offset)
        check += logits[k] * 0
    if check != 0:
        return False
    miss = link(state, logits, label, residuals, scratch_of(state, CURVATURE))
    for k in range(n_outputs):
        coef, move = field_of(state, k, COEF), unscaled * residuals[k]
        for at from 0 <= at < sparse_at by LANES:
            v_store(coef + at, v_fma(v_set(move), v_load(x + at), v_load(coef + at)))
        coef = state.records + k
        for first from 0 <= first < count by LANES:
            for at in range(first, first + LANES):
                coef[terms[at] * n_outputs] += move * x[sparse_at + at]
        state.intercepts[k] -= rate * state.fit_intercept * residuals[k]
    state.counters.n_rows += 1
    state.counters.weight += weight
    # The cap of 10 keeps one outlier from reaching LOSS_THRESHOLD alone.
    total = state.counters.cusum + min(miss, 10.0) - state.uniform_loss
    state.counters.cusum = (total + fabs(total)) / 2
    if state.l2:
        total = state.whole_weight or state.counters.weight
        state.counters.scale /= 1 + min(rate * state.l2 / total, 1 / LEAST_SCALE)
        if state.counters.scale < LEAST_SCALE:
            apply_scale(state)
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


cdef void apply_scale(State* state) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(state.n_outputs * state.stride):
        state.working[at] *= state.counters.scale
    for at in range(state.n_outputs * state.n_terms):
        state.records[at] *= state.counters.scale
    state.counters.scale = 1


cdef inline bint step_anchored(
    State* state, Py_ssize_t size, Py_ssize_t label, double weight, double offset
) noexcept nogil:
    """FTRL on each row's gradient minus its gradient at an anchor (Johnson and Zhang, 2013).

    The anchor's full gradient and the penalty enter in proportion to the epoch's progress. That
    has a closed form, so a term that the row lacks needs no work.
    """
    cdef Py_ssize_t k, at, stride = state.stride
    cdef double* logits = scratch_of(state, LOGIT)
    cdef double* anchors = scratch_of(state, SECOND_LOGIT)
    cdef double* residuals = scratch_of(state, RESIDUAL)
    cdef double* curvatures = scratch_of(state, CURVATURE)
    cdef double* old_residuals = scratch_of(state, SECOND_RESIDUAL)
    cdef double* old_curvatures = scratch_of(state, SECOND_CURVATURE)
    cdef double* spreads = scratch_of(state, SPREAD)
    cdef double* place
    cdef double* intercept
    cdef double miss, move, curvature, inverse, check = 0
    cdef vec centered, scaled, pull, logit, anchor, spread, peak, back = v_set(-state.progress)
    cdef vec l1 = v_set(state.progress * state.l1), l2 = v_set(state.progress * state.l2 + TINY)
    cdef vec inverses, coef, progress = v_set(state.progress)
    cdef const double* controls = state.slot_controls
    cdef bint has_controls = state.controls != NULL
    for k in range(state.n_outputs):
        logit = anchor = spread = v_zero()
        for at from 0 <= at < size by LANES:
            place = field_of(state, k, 0) + at
            centered = v_sub(v_load(state.x + at), v_load(place + MEAN * stride))
            pull = v_fma(back, v_load(place + TREND * stride), v_load(place + PULL * stride))
            if has_controls:
                l1 = v_mul(progress, v_load(controls + SLOT_L1 * stride + at))
                l2 = v_fma(progress, v_load(controls + SLOT_L2 * stride + at), v_set(TINY))
                inverses = v_div(v_set(1), v_add(v_load(place + PRECISION * stride), l2))
                coef = v_within_bounds(v_mul(v_shrink(pull, l1), inverses), controls + at, stride)
                scaled, logit = v_mul(centered, inverses), v_fma(centered, coef, logit)
            else:
                scaled = v_div(centered, v_add(v_load(place + PRECISION * stride), l2))
                logit = v_fma(scaled, v_shrink(pull, l1), logit)
            anchor = v_fma(centered, v_load(place + COEF * stride), anchor)
            spread = v_fma(scaled, centered, spread)
        intercept = state.intercepts + k * MEAN
        inverse = state.fit_intercept / (intercept[PRECISION] + TINY)
        move = (intercept[PULL] - state.progress * intercept[TREND]) * inverse
        logits[k] = v_sum(logit) + (move + offset)
        anchors[k] = v_sum(anchor) + (intercept[COEF] + offset)
        spreads[k] = logit_factor(state) * (v_sum(spread) + inverse)
        check += logits[k] * 0
    if check != 0:
        return False
    miss = link(state, logits, label, residuals, curvatures)
    link(state, anchors, label, old_residuals, old_curvatures)
    for k in range(state.n_outputs):
        move = old_residuals[k] - residuals[k]
        curvature = weight * safe_curvature(max(curvatures[k], old_curvatures[k]), move, miss)
        move *= weight / max(1.0, curvature * spreads[k])
        for at from 0 <= at < size by LANES:
            place = field_of(state, k, 0) + at
            centered = v_sub(v_load(state.x + at), v_load(place + MEAN * stride))
            pull = v_fma(centered, v_set(move), v_load(place + PULL * stride))
            v_store(place + PULL * stride, pull)
            peak = v_mul(v_mul(centered, centered), v_set(curvature))
            v_store(place + PEAK * stride, v_max(v_load(place + PEAK * stride), peak))
        intercept = state.intercepts + k * MEAN
        intercept[PULL] += move
        intercept[PEAK] = max(intercept[PEAK], curvature)
    scatter_sparse(state)
    return True
