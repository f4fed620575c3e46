cimport cython
from cpython.object cimport PyObject
from libc.math cimport exp, fabs

from fastlogit._kernels.row_reader cimport Row, RowReader

ctypedef object (*Vectorcall)(object, PyObject**, size_t, PyObject*)


@cython.final
cdef class Scorer:
    cdef Vectorcall vectorcall
    cdef RowReader reader
    cdef object model
    cdef readonly tuple classes
    cdef Py_ssize_t n_outputs, n_terms
    cdef const double[::1] center, intercept, intercept_at_zero
    cdef const double[:, ::1] coef
    cdef dict unseen_counts
    cdef object __weakref__

    cdef int logits(self, object x, double offset, double* out) except -1
    cdef object all_logits(self, object x, double offset)
    cdef object probability(self, object x, double offset)
    cdef double logit_of(self, const Row* row, Py_ssize_t output) noexcept
    cdef int count_unseen(self, RowReader reader, const Row* row) except -1


cdef inline double sigmoid(double logit) noexcept nogil:
    cdef double decay = exp(-fabs(logit))
    cdef double[2] numerators = [decay, 1]  # A branch on the sign would be mispredicted often.
    return numerators[logit > 0] / (1 + decay)
