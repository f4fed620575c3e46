cimport cython
from libc.math cimport NAN, isfinite, log, log1p, pow, sqrt

cdef enum Function:  # These are in the order of `FUNCTIONS` in the .pyx.
    LOG, LOG1P, SQRT, CLIP, POWER

cdef struct Step:
    Function function
    double first, second  # These are the limits of a clip. A power has its exponent in `first`.

cdef struct Shape:  # `_data.transforms.Transform` describes the fields.
    Py_ssize_t n_steps, n_breaks, width
    Py_ssize_t order  # The number of coefficients in a polynomial, or 0 if there are none.
    const Step* steps
    const double* breaks
    const double* origins
    const double* polynomials


@cython.final
cdef class Curve:
    cdef Shape shape
    cdef list buffers

    cdef void* keep(self, values) except NULL


cdef inline double take_step(const Step* step, double x) noexcept nogil:
    if step.function == LOG:
        return log(x)
    if step.function == LOG1P:
        return log1p(x)
    if step.function == SQRT:
        return sqrt(x)
    if step.function == CLIP:
        return min(max(x, step.first), step.second)
    return x * x if step.first == 2 else pow(x, step.first)


cdef inline double take_steps(const Shape* shape, double x) noexcept nogil:
    """The result is not finite if x is not, or if x is outside the domain of a step."""
    cdef Py_ssize_t at
    for at in range(shape.n_steps):
        if not isfinite(x):
            return NAN
        x = take_step(shape.steps + at, x)
    return x


cdef inline Py_ssize_t find_piece(const Shape* shape, double x) noexcept nogil:
    """The number of breaks below x. They are few, and a search would mispredict its branches."""
    cdef Py_ssize_t at, piece = 0
    for at in range(shape.n_breaks):
        piece += shape.breaks[at] < x
    return piece


cdef inline void write_values(
    const Shape* shape, double x, double* out, Py_ssize_t stride
) noexcept nogil:
    """Write the curve's `width` values, given the result of its steps."""
    if not shape.order:
        out[0] = x
        return
    cdef Py_ssize_t part, power, piece = find_piece(shape, x)
    cdef const double* coef = shape.polynomials + piece * shape.width * shape.order
    cdef double total
    x -= shape.origins[piece]
    for part in range(shape.width):
        if shape.order == 4:  # This is Horner's rule below, unrolled for a spline.
            total = ((coef[3] * x + coef[2]) * x + coef[1]) * x + coef[0]
        else:
            total = 0
            for power in range(shape.order - 1, -1, -1):
                total = total * x + coef[power]
        out[part * stride] = total
        coef += shape.order
