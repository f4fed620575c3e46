from libc.math cimport exp, fabs

from fastlogit._kernels.row_reader cimport Row, RowReader


cdef class FrozenModel:
    cdef RowReader reader
    cdef readonly object model
    cdef readonly tuple classes
    cdef Py_ssize_t n_outputs, n_terms
    cdef const double[::1] center, intercept, intercept_at_zero
    cdef const double[:, ::1] coef
    cdef dict unseen_counts

    cdef int count_unseen(self, RowReader reader, const Row* row) except -1


cdef double centred_dot(
    const double* values, const double* center, const double* coef, Py_ssize_t count
) noexcept nogil


cdef inline double logit_of(FrozenModel model, const Row* row, Py_ssize_t output) noexcept:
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
