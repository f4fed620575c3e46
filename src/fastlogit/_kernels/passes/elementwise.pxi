# The sigmoid, its derivative, exp and log1p of each value of an array, as the passes compute them.
#
# Needs log_likelihood.pxi: Sigmoid, sigmoid_from, decay_of.

from fastlogit._kernels.shared.runtime cimport PyThreadState, doubles, regain_gil, release_gil


cdef enum Elementwise:
    SIGMOID
    SIGMOID_DERIVATIVE
    EXP
    LOG1P

cdef dict ELEMENTWISE = {
    "sigmoid": SIGMOID, "sigmoid_derivative": SIGMOID_DERIVATIVE, "exp": EXP, "log1p": LOG1P
}


cdef inline vec function_of(Elementwise function, vec x) noexcept nogil:
    cdef Sigmoid sigmoid
    if function == EXP:
        return v_exp(x)
    if function == LOG1P:
        return v_log1p(x)
    sigmoid = sigmoid_from(x, decay_of(x))
    if function == SIGMOID:
        return sigmoid.probability
    return v_mul(sigmoid.probability, sigmoid.complement)


cdef void apply_all(
    Elementwise function, const real* x, real* out, Py_ssize_t count
) noexcept nogil:
    cdef double[LANES] results
    cdef Py_ssize_t lane, at = 0
    while at + LANES <= count:
        v_store(results, function_of(function, v_read(x + at)))
        for lane in range(LANES):
            out[at + lane] = <real>results[lane]
        at += LANES
    if at < count:
        v_store(results, function_of(function, v_read_part(x + at, count - at)))
        for lane in range(count - at):
            out[at + lane] = <real>results[lane]


def elementwise(str name, cnp.ndarray values not None):
    """The named function of each value of a C-contiguous float32 or float64 array."""
    cdef Elementwise function = ELEMENTWISE[name]
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(
        values.ndim, values.shape, cnp.PyArray_TYPE(values), 0
    )
    cdef Py_ssize_t count = cnp.PyArray_SIZE(values)
    cdef bint single = cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT and cnp.PyArray_ISCARRAY_RO(values)
    cdef void* x = cnp.PyArray_DATA(values) if single else <void*>doubles(values, count)
    cdef void* out = cnp.PyArray_DATA(result)
    cdef PyThreadState* state = release_gil(8.0 * count)
    if single:
        apply_all(function, <const float*>x, <float*>out, count)
    else:
        apply_all(function, <const double*>x, <double*>out, count)
    regain_gil(state)
    return result
