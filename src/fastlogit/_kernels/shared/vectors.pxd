# The two level-1 BLAS operations that the kernels need, axpy and dot, on C pointers.

from fastlogit._kernels.shared.simd cimport *


cdef inline void add_scaled(
    double* out, double factor, const double* values, Py_ssize_t count
) noexcept nogil:
    """out += factor * values, for exactly `count` values."""
    cdef Py_ssize_t at
    for at in range(count):
        out[at] += factor * values[at]


cdef inline void add_vectors(
    double* out, double factor, const double* values, Py_ssize_t count
) noexcept nogil:
    """out += factor * values. Both need room for `count` rounded up to whole vectors."""
    cdef Py_ssize_t at = 0
    cdef vec scale = v_set(factor)
    while at < count:
        v_store(out + at, v_fma(scale, v_load(values + at), v_load(out + at)))
        at += LANES


cdef inline double inner(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    """Σ a b. Four partial sums keep one addition from waiting for the one before it."""
    cdef vec[4] sums
    cdef Py_ssize_t part, at = 0
    for part in range(4):
        sums[part] = v_zero()
    while at + 4 * LANES <= count:
        for part in range(4):
            sums[part] = v_fma(v_load(a + at), v_load(b + at), sums[part])
            at += LANES
    while at + LANES <= count:
        sums[0] = v_fma(v_load(a + at), v_load(b + at), sums[0])
        at += LANES
    if at < count:
        sums[1] = v_fma(v_load_part(a + at, count - at), v_load_part(b + at, count - at), sums[1])
    return v_sum(v_add(v_add(sums[0], sums[1]), v_add(sums[2], sums[3])))
