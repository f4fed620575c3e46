# The vector operations of simd.h. A `vec` holds LANES doubles: 2, 4 or 8, by instruction set.

cdef extern from "simd.h" nogil:
    const char* INSTRUCTION_SET
    enum:
        LANES
        REGISTERS
        FENCE
    ctypedef struct vec:
        pass
    void prefetch(const void* address)
    void fence(const double* start)
    vec v_zero()
    vec v_set(double value)
    vec v_load(const double* values)
    vec v_load_part(const double* values, Py_ssize_t count)
    vec v_load_single(const float* values)
    vec v_load_single_part(const float* values, Py_ssize_t count)
    vec v_pick(const double* table, ...)  # and a pointer to indices of any type
    void v_store(double* out, vec a)
    vec v_add(vec a, vec b)
    vec v_sub(vec a, vec b)
    vec v_mul(vec a, vec b)
    vec v_div(vec a, vec b)
    vec v_fma(vec a, vec b, vec addend)
    vec v_max(vec a, vec b)
    vec v_abs(vec a)
    vec v_if_less(vec a, vec b, vec yes, vec no)
    double v_sum(vec a)
    vec v_sum_each(const vec* one_a_lane)
    void v_transpose(vec* one_a_lane)
    vec v_exp(vec non_positive)
    vec v_log1p(vec non_negative)

ctypedef fused real:
    float
    double


cdef inline vec v_read(const real* values) noexcept nogil:
    if real is float:
        return v_load_single(values)
    else:
        return v_load(values)


cdef inline vec v_read_part(const real* values, Py_ssize_t count) noexcept nogil:
    if real is float:
        return v_load_single_part(values, count)
    else:
        return v_load_part(values, count)


cdef inline Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    """`count`, rounded up to whole vectors."""
    return (count + LANES - 1) & -<Py_ssize_t>LANES
