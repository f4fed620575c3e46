# The negative log-likelihood of a tile of rows, and its derivatives with respect to the logits.
#
# For a row with weight w, logit z, target y and probability p:
#
#     two classes   loss = w (log(1 + e^z) - y z)      p = 1 / (1 + e^-z)
#     softmax       loss = w (log Σₖ e^zₖ - z_y)       pₖ = e^zₖ / Σⱼ e^zⱼ
#     both          residual = w (p - y)               curvature = w p (1 - p)
#
# Each probability comes with its complement, so that neither is found by subtracting from 1.
#
# Needs only shared/simd.pxd.


cdef struct Sigmoid:
    vec probability
    vec complement


cdef inline vec decay_of(vec logit) noexcept nogil:
    """e^-|z|, which cannot overflow."""
    return v_exp(v_sub(v_zero(), v_abs(logit)))


cdef inline Sigmoid sigmoid_from(vec logit, vec decay) noexcept nogil:
    cdef vec larger = v_div(v_set(1), v_add(v_set(1), decay))
    cdef vec smaller = v_mul(decay, larger)
    cdef Sigmoid sigmoid  # Sigmoid(...) would make Cython write an unused conversion to a dict
    sigmoid.probability = v_if_less(logit, v_zero(), smaller, larger)
    sigmoid.complement = v_if_less(logit, v_zero(), larger, smaller)
    return sigmoid


cdef struct Link:
    # A tile's values, in one row of `stride` doubles for each output.
    Py_ssize_t stride
    double* logits
    double* target
    double* weight
    double* residual
    double* curvature
    double* probability  # softmax only


cdef inline vec sum_log1p(
    const double* values, const double* weights, Py_ssize_t count
) noexcept nogil:
    """Σ weight log(1 + value), for weights of 0 or 1, as the logarithm of a product.

    The running value is the product minus 1, so that small values keep their digits. Each factor
    is at most 2, so a product of 32 stays within the range of `v_log1p`.
    """
    cdef Py_ssize_t first, at
    cdef vec value, excess, total = v_zero()
    for first from 0 <= first < count by 32 * LANES:
        excess = v_zero()
        for at from first <= at < min(count, first + 32 * LANES) by LANES:
            value = v_mul(v_load(values + at), v_load(weights + at))
            excess = v_fma(excess, value, v_add(excess, value))
        total = v_add(total, v_log1p(excess))
    return total


cdef double binary_loss(
    const Link* link, Py_ssize_t count, bint curved, bint unit_weights
) noexcept nogil:
    """Return the tile's loss, and set its residuals and, if `curved`, its curvatures.

    The loss is not finite if any logit is not. `unit_weights` says that each weight is 0 or 1.
    """
    cdef Py_ssize_t at
    cdef Sigmoid sigmoid
    cdef vec logit, target, miss, weight, residual, total = v_zero()
    # The loops are separate so that each is short enough for the processor to overlap its
    # iterations. Until the last one, `curvature` holds e^-|z|.
    for at from 0 <= at < count by LANES:
        v_store(link.curvature + at, decay_of(v_load(link.logits + at)))
    if unit_weights:
        total = sum_log1p(link.curvature, link.weight, count)
    else:
        for at from 0 <= at < count by LANES:
            total = v_fma(v_load(link.weight + at), v_log1p(v_load(link.curvature + at)), total)
    for at from 0 <= at < count by LANES:
        target, weight = v_load(link.target + at), v_load(link.weight + at)
        logit = v_load(link.logits + at)
        miss = v_if_less(logit, v_zero(), target, v_sub(v_set(1), target))
        total = v_fma(v_mul(weight, miss), v_abs(logit), total)
        sigmoid = sigmoid_from(logit, v_load(link.curvature + at))
        residual = v_sub(
            v_mul(v_sub(v_set(1), target), sigmoid.probability), v_mul(target, sigmoid.complement)
        )
        v_store(link.residual + at, v_mul(weight, residual))
        if curved:
            v_store(
                link.curvature + at, v_mul(weight, v_mul(sigmoid.probability, sigmoid.complement))
            )
    return v_sum(total)


cdef inline vec shift_and_exponentiate(
    const Link* link, Py_ssize_t n_classes, Py_ssize_t at
) noexcept nogil:
    """Shift the logits so that the largest is 0, and put their exponentials in `probability`.

    Returns the sum of the exponentials minus 1, without computing that difference.
    """
    cdef Py_ssize_t k, place
    cdef vec shifted, power, largest = v_load(link.logits + at), rest = v_zero(), ties = v_set(-1)
    for k in range(1, n_classes):
        largest = v_max(largest, v_load(link.logits + k * link.stride + at))
    for k in range(n_classes):
        place = k * link.stride + at
        shifted = v_sub(v_load(link.logits + place), largest)
        power = v_exp(shifted)
        v_store(link.logits + place, shifted)
        v_store(link.probability + place, power)
        rest = v_add(rest, v_if_less(shifted, v_zero(), power, v_zero()))
        ties = v_add(ties, v_if_less(shifted, v_zero(), v_zero(), power))
    return v_add(rest, ties)


cdef inline double softmax_loss(
    const Link* link, Py_ssize_t n_classes, Py_ssize_t count, bint curved
) noexcept nogil:
    """As `binary_loss`, where the target is a class's number."""
    cdef Py_ssize_t at, k, place
    cdef vec rest, whole, share, loss, weight, shifted, probability, complement, gap, residual
    cdef vec half = v_set(0.5), total = v_zero()
    for at from 0 <= at < count by LANES:
        rest = shift_and_exponentiate(link, n_classes, at)
        whole = v_add(rest, v_set(1))
        share = v_div(v_set(1), whole)
        loss = v_log1p(rest)
        weight = v_load(link.weight + at)
        for k in range(n_classes):
            place = k * link.stride + at
            shifted, probability = v_load(link.logits + place), v_load(link.probability + place)
            complement = v_mul(share, v_if_less(shifted, v_zero(), v_sub(whole, probability), rest))
            probability = v_mul(share, probability)
            gap = v_abs(v_sub(v_load(link.target + at), v_set(k)))
            loss = v_fma(v_if_less(gap, half, v_set(-1), v_zero()), shifted, loss)
            residual = v_if_less(gap, half, v_sub(v_zero(), complement), probability)
            v_store(link.residual + place, v_mul(weight, residual))
            if curved:
                v_store(link.probability + place, probability)
                v_store(link.curvature + place, v_mul(weight, v_mul(probability, complement)))
        total = v_fma(weight, loss, total)
    return v_sum(total)


cdef inline double sum_reciprocals(
    const Link* link, Py_ssize_t n_outputs, Py_ssize_t count
) noexcept nogil:
    """Σ 1 / curvature, over the rows with weight and the outputs. Each is capped at 1e100.

    No row has less curvature than 1 over this sum, which limits how far a Newton step can move it.
    """
    cdef Py_ssize_t at, k
    cdef vec curvature, total = v_zero()
    for k in range(n_outputs):
        for at from 0 <= at < count by LANES:
            curvature = v_max(v_load(link.curvature + k * link.stride + at), v_set(1e-100))
            total = v_add(total, v_if_less(
                v_zero(), v_load(link.weight + at), v_div(v_set(1), curvature), v_zero()
            ))
    return v_sum(total)


cdef inline vec damped(vec chance, vec margin, double damping) noexcept nogil:
    cdef vec room = v_add(v_abs(margin), v_set(1))
    return v_add(chance, v_div(v_set(damping), v_mul(room, room)))


cdef inline void damp_curvature(
    const Link* link, Py_ssize_t n_outputs, Py_ssize_t count, double damping
) noexcept nogil:
    """Redo the curvature as if a class m logits behind had `damping` / (1 + m)² more chance.

    A row that is predicted with confidence has next to no curvature, so a Newton step may throw it
    far to the wrong side. As an interior-point barrier does, this keeps its move in scale with m.
    """
    cdef Py_ssize_t at, k, place
    cdef vec logit, weight, whole, behind, chance, complement
    cdef Sigmoid sigmoid
    for at from 0 <= at < count by LANES:
        weight, whole, behind = v_load(link.weight + at), v_zero(), v_zero()
        if n_outputs == 1:
            logit = v_load(link.logits + at)
            sigmoid = sigmoid_from(logit, damped(decay_of(logit), logit, damping))
            chance = v_mul(sigmoid.probability, sigmoid.complement)
            v_store(link.curvature + at, v_mul(weight, chance))
            continue
        for k in range(n_outputs):
            place = k * link.stride + at
            logit = v_load(link.logits + place)
            chance = damped(v_load(link.probability + place), logit, damping)
            v_store(link.probability + place, chance)
            whole = v_add(whole, chance)
            behind = v_add(behind, v_if_less(logit, v_zero(), chance, v_zero()))
        for k in range(n_outputs):
            place = k * link.stride + at
            chance = v_load(link.probability + place)
            complement = v_max(
                v_sub(whole, chance),  # this may cancel for the likeliest class
                v_if_less(v_load(link.logits + place), v_zero(), v_zero(), behind),
            )
            chance, complement = v_div(chance, whole), v_div(complement, whole)
            v_store(link.probability + place, chance)
            v_store(link.curvature + place, v_mul(weight, v_mul(chance, complement)))
