# The pass of the certificate: what a Newton step does to each row's probabilities.
#
# The step δ moves a row's logits by m = x · δ. To first order, with the curvature of some earlier
# point, that moves its probabilities p by -c. The dual point is q = p - c / π, where π is the
# chance with which a sample took the row. See _objective/certificate.py for the use of the sums.
#
# Needs sweep.pxi: Sweep; log_likelihood.pxi: Link, sigmoid_from, decay_of, shift_and_exponentiate;
# linear_predictor.pxi: Linear, Workspace, backward, sum_residuals; tiles.pxi: choose_rows.

from fastlogit._kernels.rows cimport Rows
from fastlogit._kernels.shared.runtime cimport CACHE_LINE, Arena, vector_data


cdef struct DualSums:
    vec chi_square  # Σ w (q - p)² / p, over the rows and classes
    vec rejected  # the weight of the rows where q takes more than half of some probability
    vec quadratic  # δᵀHδ, with the Hessian at θ
    vec far  # the weight of the rows where the step changes some log odds by more than a half


cdef inline vec if_above(vec value, vec limit, vec weight) noexcept nogil:
    return v_if_less(limit, value, weight, v_zero())


cdef inline vec at_least_tiny(vec probability) noexcept nogil:
    """A divisor. Where a probability has underflowed, any move of it rejects the row anyway."""
    return v_max(probability, v_set(1e-300))


cdef void binary_dual(
    const Link* link, Py_ssize_t count, bint stale, DualSums* sums
) noexcept nogil:
    """`curvature` holds the logits at θ and, if `stale`, `probability` the earlier ones."""
    cdef Py_ssize_t at
    cdef Sigmoid now, then
    cdef vec logit, move, weight, variance, change, scaled, half = v_set(0.5)
    for at from 0 <= at < count by LANES:
        logit = v_load(link.curvature + at)
        now = then = sigmoid_from(logit, decay_of(logit))
        if stale:
            logit = v_load(link.probability + at)
            then = sigmoid_from(logit, decay_of(logit))
        move, weight = v_load(link.logits + at), v_load(link.weight + at)
        variance = v_mul(now.probability, now.complement)
        change = v_mul(v_mul(then.probability, then.complement), move)
        scaled = v_mul(change, v_load(link.target + at))
        change = v_mul(weight, change)
        v_store(link.residual + at, change)
        sums.chi_square = v_fma(v_div(change, at_least_tiny(variance)), scaled, sums.chi_square)
        sums.rejected = v_add(sums.rejected, if_above(
            v_abs(scaled), v_mul(half, v_if_less(move, v_zero(), now.complement, now.probability)),
            weight,
        ))
        sums.quadratic = v_fma(v_mul(v_mul(weight, variance), move), move, sums.quadratic)
        sums.far = v_add(sums.far, if_above(v_abs(move), half, weight))


cdef void softmax_into(
    Link link, double* out, Py_ssize_t n_classes, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t at, k
    cdef vec share
    link.probability = out
    for at from 0 <= at < count by LANES:
        share = v_div(v_set(1), v_add(shift_and_exponentiate(&link, n_classes, at), v_set(1)))
        for k in range(n_classes):
            v_store(out + k * link.stride + at, v_mul(share, v_load(out + k * link.stride + at)))


cdef void softmax_dual(
    const Link* link, Py_ssize_t n_classes, Py_ssize_t count, bint stale, DualSums* sums
) noexcept nogil:
    """`curvature` holds the probabilities at θ and, if `stale`, `probability` the earlier ones."""
    cdef Py_ssize_t at, k, place
    cdef const double* earlier = link.probability if stale else link.curvature
    cdef vec weight, move, now, mean, mean_then, highest, depth, change, scaled, half = v_set(0.5)
    for at from 0 <= at < count by LANES:
        weight, mean, mean_then = v_load(link.weight + at), v_zero(), v_zero()
        highest = depth = v_set(-INFINITY)
        for k in range(n_classes):
            place = k * link.stride + at
            move = v_load(link.logits + place)
            mean = v_fma(v_load(link.curvature + place), move, mean)
            mean_then = v_fma(v_load(earlier + place), move, mean_then)
            highest, depth = v_max(highest, move), v_max(depth, v_sub(v_zero(), move))
        sums.far = v_add(sums.far, if_above(v_add(highest, depth), half, weight))
        for k in range(n_classes):
            place = k * link.stride + at
            move, now = v_load(link.logits + place), v_load(link.curvature + place)
            change = v_mul(v_load(earlier + place), v_sub(move, mean_then))
            scaled = v_mul(change, v_load(link.target + at))
            change, move = v_mul(weight, change), v_sub(move, mean)
            v_store(link.residual + place, change)
            sums.chi_square = v_fma(v_div(change, at_least_tiny(now)), scaled, sums.chi_square)
            sums.rejected = v_add(sums.rejected, if_above(scaled, v_mul(half, now), weight))
            sums.quadratic = v_fma(v_mul(v_mul(weight, now), move), move, sums.quadratic)


cdef class DualStep(Sweep):
    """The sums of `DualSums` for a `step` at `theta`, over the rows that `response` visits.

    The step comes from the curvature at `earlier`, or at `theta` if that is None. `inclusion` is π
    for each visited row, if they are a sample. With `measure`, the pass also gives that curvature
    times the step.
    """

    cdef Linear current, earlier
    cdef const double[::1] inclusion

    def __init__(
        self, Rows rows not None, Response response not None, const double[::1] center,
        const double[::1] step, const double[::1] theta, const double[::1] earlier=None,
        const double[::1] inclusion=None, bint measure=False,
    ):
        cdef Py_ssize_t n_outputs = response.n_outputs, size = n_outputs * (rows.n_terms + 1)
        cdef const double* middle = vector_data(center, rows.n_terms)
        if response.n_rows != rows.n_rows:
            raise ValueError("The response does not match the design.")
        if inclusion is not None:
            vector_data(inclusion, response.n_visited)
        self.prepare(rows, middle, vector_data(step, size), n_outputs, None)
        self.skip_zeros(&step[0])
        self.current = Linear.__new__(Linear)
        self.current.prepare(rows, middle, vector_data(theta, size), n_outputs, response.offset)
        if earlier is not None:
            self.earlier = Linear.__new__(Linear)
            self.earlier.prepare(
                rows, middle, vector_data(earlier, size), n_outputs, response.offset
            )
        self.response, self.inclusion, self.n_rows = response, inclusion, response.n_visited
        self.loss_only = not measure
        self.plan_sums(None, None)
        self.row_cost *= 1.5

    cdef void keep_logits(self, Workspace* work, double* out) noexcept nogil:
        """Put the tile's logits in `out` or, for more than two classes, its probabilities."""
        if self.model.n_outputs == 1:
            memcpy(out, work.link.logits, work.tile.size * sizeof(double))
        else:
            softmax_into(work.link, out, self.model.n_outputs, work.tile.size)

    cdef void add_rows(
        self, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, double* out
    ) noexcept nogil:
        cdef Workspace* work = &scratch.work
        cdef const Model* model = &self.model
        cdef bint stale = self.earlier is not None
        cdef Py_ssize_t at
        cdef DualSums sums
        sums.chi_square = sums.rejected = sums.quadratic = sums.far = v_zero()
        while start < stop:
            self.read_tile(work, start, stop)
            # The dual point does not depend on the target, whose place 1 / π takes.
            for at in range(work.tile.size):
                work.link.target[at] = 1
            for at in range(0 if self.inclusion is None else work.tile.count):
                work.link.target[at] = 1 / self.inclusion[start + at]
            self.current.logits(work, False)
            self.keep_logits(work, work.link.curvature)
            if stale:
                self.earlier.logits(work, False)
                self.keep_logits(work, work.link.probability)
            self.logits(work, self.loss_only)
            if model.n_outputs == 1:
                binary_dual(&work.link, work.tile.size, stale, &sums)
            else:
                softmax_dual(&work.link, model.n_outputs, work.tile.size, stale, &sums)
            if not self.loss_only:
                sum_residuals(model, work, out + CACHE_LINE + front_padding(model))
                backward(model, work, out + CACHE_LINE + front_padding(model))
            start += work.tile.count
        out[0] += v_sum(sums.chi_square)
        out[1] += v_sum(sums.rejected)
        out[2] += v_sum(sums.quadratic)
        out[3] += v_sum(sums.far)

    cdef tuple unpack(self, const double* sums):
        """The four sums, of which the first is NaN after an overflow, and the product or None."""
        if self.loss_only:
            return sums[0], sums[1], sums[2], sums[3], None
        chi_square, product, _ = Sweep.unpack(self, sums)
        return chi_square, sums[1], sums[2], sums[3], product
