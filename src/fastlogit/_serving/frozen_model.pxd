from libc.math cimport exp, fabs

from fastlogit._kernels.row_reader cimport Row, RowReader
from fastlogit._kernels.shared.simd cimport (
    LANES, v_add, v_fma, v_load, v_sub, v_sum, v_zero, vec,
)


cdef class FrozenModel:
    cdef RowReader reader
    cdef readonly object model
    cdef readonly tuple classes
    cdef Py_ssize_t n_outputs, n_terms
    cdef const double[::1] center, intercept, intercept_at_zero
    cdef const double[:, ::1] coef
    cdef bint is_choice
    cdef dict unseen_counts
    cdef Py_ssize_t n_checks
    cdef const double[:, :, ::1] checks  # see `LinearModel`
    cdef const double[:, :, ::1] checks_at_zero  # the same for a centre of zero

    cdef int count_unseen(self, RowReader reader, const Row* row) except -1
    cdef (double, double) check_sums(self, const Row* row, Py_ssize_t cause) noexcept


cdef inline vec add_terms(
    vec total, const double* values, const double* center, const double* coef, Py_ssize_t at
) noexcept nogil:
    return v_fma(v_sub(v_load(values + at), v_load(center + at)), v_load(coef + at), total)


cdef inline double centred_dot(
    const double* values, const double* center, const double* coef, Py_ssize_t count
) noexcept nogil:
    """(values - center) · coef. Four sums run side by side, to hide the latency of an addition."""
    cdef vec a = v_zero(), b = v_zero(), c = v_zero(), d = v_zero()
    cdef Py_ssize_t at = 0
    cdef double rest = 0
    while at + 4 * LANES <= count:
        a = add_terms(a, values, center, coef, at)
        b = add_terms(b, values, center, coef, at + LANES)
        c = add_terms(c, values, center, coef, at + 2 * LANES)
        d = add_terms(d, values, center, coef, at + 3 * LANES)
        at += 4 * LANES
    while at < count:
        rest += (values[at] - center[at]) * coef[at]
        at += 1
    return v_sum(v_add(v_add(a, b), v_add(c, d))) + rest


cdef inline double logit_of(FrozenModel model, const Row* row, Py_ssize_t output) noexcept:
    if not model.n_terms:  # There is then no first coefficient to point to.
        return model.intercept[output]
    cdef const double* coef = &model.coef[output, 0]
    cdef const double* center = &model.center[0]
    cdef double total = 0
    cdef Py_ssize_t at
    if row.terms == NULL:
        return model.intercept[output] + centred_dot(row.values, center, coef, row.count)
    if model.reader.is_plain:  # Centring would make a sparse row dense.
        for at in range(row.count):
            total += row.values[at] * coef[row.terms[at]]
        return model.intercept_at_zero[output] + total
    for at in range(row.count):
        total += (row.values[at] - center[row.terms[at]]) * coef[row.terms[at]]
    return model.intercept[output] + total


cdef inline double sigmoid(double logit) noexcept nogil:
    cdef double decay = exp(-fabs(logit))
    cdef double[2] numerators = [decay, 1]  # A branch on the sign would be mispredicted often.
    return numerators[logit > 0] / (1 + decay)
