# The pass of a prediction: logits, probabilities or classes for each row.
#
# Needs threads.pxi: Pass, Scratch; tiles.pxi: GROUP, choose_rows; linear_predictor.pxi: Workspace;
# log_likelihood.pxi: Link, Sigmoid, sigmoid_from, decay_of, shift_and_exponentiate;
# many_logits.pxi: forward_many; response.pxi: check_range; sweep.pxi: all_finite;
# shared/products.pxi: transpose.

from fastlogit._kernels.rows cimport Rows
from fastlogit._kernels.shared.runtime cimport CACHE_LINE, Arena, doubles, new_array


cdef enum:
    MANY_CLASSES = 200  # from here, only a short tile's logits stay in the second-level cache

cdef enum Output:
    LOGITS
    PROBABILITIES
    LOG_PROBABILITIES
    CLASSES

cdef dict OUTPUTS = {
    "logits": LOGITS,
    "probabilities": PROBABILITIES,
    "log_probabilities": LOG_PROBABILITIES,
    "classes": CLASSES,
}


cdef void binary_outputs(const Link* link, Py_ssize_t count, bint logarithms) noexcept nogil:
    """Leave the first class's values in `residual` and the second's in `probability`."""
    cdef Py_ssize_t at
    cdef vec logit, negated, shared
    cdef Sigmoid sigmoid
    for at from 0 <= at < count by LANES:
        logit = v_load(link.logits + at)
        if logarithms:
            negated = v_sub(v_zero(), logit)
            shared = v_sub(v_zero(), v_log1p(decay_of(logit)))
            sigmoid.probability = v_sub(shared, v_max(v_zero(), negated))
            sigmoid.complement = v_sub(shared, v_max(v_zero(), logit))
        else:
            sigmoid = sigmoid_from(logit, decay_of(logit))
        v_store(link.residual + at, sigmoid.complement)
        v_store(link.probability + at, sigmoid.probability)


cdef void softmax_outputs(
    const Link* link, Py_ssize_t n_classes, Py_ssize_t count, bint logarithms
) noexcept nogil:
    """Leave the classes' values in `probability`."""
    cdef Py_ssize_t at, k, place
    cdef vec rest, shared
    for at from 0 <= at < count by LANES:
        rest = shift_and_exponentiate(link, n_classes, at)
        shared = v_log1p(rest) if logarithms else v_div(v_set(1), v_add(rest, v_set(1)))
        for k in range(n_classes):
            place = k * link.stride + at
            if logarithms:
                v_store(link.probability + place, v_sub(v_load(link.logits + place), shared))
            else:
                v_store(link.probability + place, v_mul(v_load(link.probability + place), shared))


cdef void likeliest(
    const Link* link, Py_ssize_t n_outputs, Py_ssize_t count, cnp.npy_intp* out
) noexcept nogil:
    cdef Py_ssize_t at, k
    cdef vec best, chosen, logit
    for at from 0 <= at < count by LANES:
        best = v_load(link.logits + at)
        chosen = v_if_less(v_zero(), best, v_set(n_outputs == 1), v_zero())
        for k in range(1, n_outputs):
            logit = v_load(link.logits + k * link.stride + at)
            chosen = v_if_less(best, logit, v_set(k), chosen)
            best = v_max(best, logit)
        v_store(link.target + at, chosen)
    for at in range(count):
        out[at] = <cnp.npy_intp>link.target[at]


cdef void copy_unpadded(
    const double* rows, Py_ssize_t width, double* out, Py_ssize_t length, Py_ssize_t count
) noexcept nogil:
    """Copy rows without their padding, in whole vectors where later rows overwrite the excess."""
    cdef Py_ssize_t at, k
    for at in range(count):
        if (count - at) * length < width:
            memcpy(out + at * length, rows + at * width, length * sizeof(double))
        else:
            for k from 0 <= k < width by LANES:
                v_store(out + at * length + k, v_load(rows + at * width + k))


cdef class Prediction(Pass):
    """A pass that predicts each row. Its only sum counts the logits that are not finite.

    `output` is "logits", "probabilities", "log_probabilities" or "classes" (their numbers). With a
    `subset` of row numbers, it predicts only those rows, in that order.
    """

    cdef Output output
    cdef void* out
    cdef cnp.ndarray result
    cdef cnp.ndarray subset
    cdef const int64_t* visited

    def __init__(
        self, Rows rows not None, cnp.ndarray center, cnp.ndarray theta not None, str output,
        offset=None, subset=None,
    ):
        cdef cnp.npy_intp n_rows = rows.n_rows
        if subset is not None:
            check_range(subset, rows.n_rows)
            self.subset, n_rows = subset, len(subset)
            self.visited = <const int64_t*>cnp.PyArray_DATA(self.subset)
        cdef Py_ssize_t n_outputs = cnp.PyArray_SIZE(theta) // (rows.n_terms + 1)
        # `predict_few` comes here for a single row, so these two arrays take no memoryviews.
        self.prepare(
            rows, doubles(center, rows.n_terms), doubles(theta, n_outputs * (rows.n_terms + 1)),
            n_outputs, offset,
        )
        if n_outputs >= MANY_CLASSES:
            self.model.tile_rows = min(self.model.tile_rows, <Py_ssize_t>(3 * GROUP))
        self.row_cost *= 0.6  # a prediction skips the backward half of a pass
        self.output, self.n_rows, self.size = OUTPUTS[output], n_rows, CACHE_LINE
        if self.output == CLASSES:
            self.result = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_INTP, 0)
        elif self.output == LOGITS and n_outputs == 1:
            self.result = new_array(1, n_rows)
        else:
            self.result = new_array(2, n_rows, max(2, n_outputs))
        self.out = cnp.PyArray_DATA(self.result)

    cpdef run(self, n_threads=None):
        """None unless every logit is finite."""
        cdef Arena faults = self.add_all(n_threads)
        cdef bint finite = faults.start[0] == 0
        free(faults.memory)
        return self.result if finite else None

    cdef void add_rows(
        self, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, double* faults
    ) noexcept nogil:
        cdef Workspace* work = &scratch.work
        cdef Py_ssize_t k
        while start < stop:
            choose_rows(
                self.model.layout, &work.tile, self.visited, start, self.model.tile_rows, stop
            )
            if self.model.n_outputs > 1 and self.model.layout.matrix != NULL:
                forward_many(&self.model, work)
            else:
                self.logits(work, True)
            for k in range(self.model.n_outputs):
                faults[0] += not all_finite(work.link.logits + k * work.link.stride, work.tile.size)
            if faults[0] == 0:
                self.write(work, start, work.tile.count)
            start += work.tile.count

    cdef void write(self, Workspace* work, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        cdef const Link* link = &work.link
        cdef Py_ssize_t at, n_outputs = self.model.n_outputs, width = self.model.width
        cdef bint logarithms = self.output == LOG_PROBABILITIES
        cdef double* out = <double*>self.out
        if self.output == CLASSES:
            likeliest(link, n_outputs, count, <cnp.npy_intp*>self.out + start)
        elif n_outputs > 1:
            if self.output != LOGITS:
                softmax_outputs(link, n_outputs, count, logarithms)
            transpose(
                link.logits if self.output == LOGITS else link.probability, link.stride,
                work.by_row, width, width, padded(count),
            )
            copy_unpadded(work.by_row, width, out + start * n_outputs, n_outputs, count)
        elif self.output == LOGITS:
            memcpy(out + start, link.logits, count * sizeof(double))
        else:
            binary_outputs(link, count, logarithms)
            out += 2 * start
            for at in range(count):
                out[2 * at], out[2 * at + 1] = link.residual[at], link.probability[at]


def predict_few(cnp.ndarray X not None, cnp.ndarray center not None, theta, output):
    """A `Prediction` in one call, or None unless X is small, finite and readable as it is."""
    if not (
        X.ndim == 2
        and X.shape[1] == cnp.PyArray_SIZE(center)
        and 0 < cnp.PyArray_SIZE(X)
        and X.shape[0] * cnp.PyArray_SIZE(theta) <= 10_000
        and cnp.PyArray_TYPE(X) in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE)
        and cnp.PyArray_ISCARRAY_RO(X)
    ):
        return None
    return (<Prediction>Prediction(Rows(X), center, theta, output)).run()
