"""A function of one number, as `_data.transforms.Transform` describes it.

Tables and single rows both go through the inline functions of the .pxd, so they get the same bits
and fall into the same bins.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport isfinite, pow, sqrt
from libc.stdint cimport int32_t

import numpy as np

cnp.import_array()

cdef tuple FUNCTIONS = ("log", "log1p", "sqrt", "clip", "power")


cdef double slope_of_step(const Step* step, double x) noexcept nogil:
    if step.function == LOG:
        return 1 / x
    if step.function == LOG1P:
        return 1 / (1 + x)
    if step.function == SQRT:
        return 0.5 / sqrt(x)
    if step.function == CLIP:
        return step.first < x < step.second
    return step.first * pow(x, step.first - 1)


cdef void write_slopes(const Shape* shape, double x, double* out, Py_ssize_t stride) noexcept nogil:
    """Write the derivative of each of the curve's values, by the chain rule."""
    cdef Py_ssize_t at, part, power, piece
    cdef double total, slope = 1
    for at in range(shape.n_steps):
        if slope != 0:  # Beyond a clip the curve is flat, however steep a later step is.
            slope *= slope_of_step(shape.steps + at, x)
        x = take_step(shape.steps + at, x)
    if not shape.order:
        out[0] = slope
        return
    piece = find_piece(shape, x)
    cdef const double* coef = shape.polynomials + piece * shape.width * shape.order
    x -= shape.origins[piece]
    for part in range(shape.width):
        total = 0
        for power in range(shape.order - 1, 0, -1):
            total = total * x + power * coef[part * shape.order + power]
        out[part * stride] = total * slope


@cython.final
cdef class Curve:
    """A `Transform`, compiled; None leaves a number as it is. The methods take float64 vectors."""

    def __cinit__(self, transform):
        cdef Shape* shape = &self.shape
        cdef Py_ssize_t at
        self.buffers, shape.width = [], 1
        if transform is None:
            return
        shape.n_steps, shape.n_breaks = len(transform.steps), len(transform.breaks)
        cdef Step* steps = <Step*>self.keep(np.zeros(shape.n_steps * sizeof(Step) // 8))
        for at, (function, arguments) in enumerate(transform.steps):
            steps[at].function = <Function><int>FUNCTIONS.index(function)
            steps[at].first, steps[at].second = (*arguments, 0, 0)[:2]
        shape.steps, shape.breaks = steps, <double*>self.keep(transform.breaks)
        if transform.polynomials:
            n_pieces, shape.width, shape.order = np.shape(transform.polynomials)
            if not n_pieces == len(transform.origins) == shape.n_breaks + 1:
                raise ValueError("A curve needs an origin and polynomials for each piece.")
            shape.origins = <double*>self.keep(transform.origins)
            shape.polynomials = <double*>self.keep(transform.polynomials)

    cdef void* keep(self, values) except NULL:
        """A copy of the values as float64, which lives as long as the curve."""
        cdef cnp.ndarray buffer = np.array(values, np.float64, order="C")
        self.buffers.append(buffer)
        return cnp.PyArray_DATA(buffer)

    def apply(self, const double[::1] x):
        """The results, and the first row outside the domain or else -1.

        The results are each row's bin, or else the values, shaped (width, rows).
        """
        cdef Py_ssize_t row, n_rows = x.shape[0], refused = -1
        cdef Shape shape = self.shape
        cdef bint is_bins = shape.n_breaks > 0 and shape.order == 0
        result = np.empty(n_rows, np.int32) if is_bins else np.empty((shape.width, n_rows))
        cdef void* out = cnp.PyArray_DATA(<cnp.ndarray>result)
        cdef double inner
        with nogil:
            for row in range(n_rows):
                inner = take_steps(&shape, x[row])
                if not isfinite(inner):
                    refused = row
                    break
                if is_bins:
                    (<int32_t*>out)[row] = <int32_t>find_piece(&shape, inner)
                else:
                    write_values(&shape, inner, <double*>out + row, n_rows)
        return result, refused

    def slopes(self, const double[::1] x):
        """The derivatives of the values, at numbers that are in the domain."""
        cdef Py_ssize_t row, n_rows = x.shape[0]
        cdef cnp.ndarray result = np.empty((self.shape.width, n_rows))
        cdef double* out = <double*>cnp.PyArray_DATA(result)
        with nogil:
            for row in range(n_rows):
                write_slopes(&self.shape, x[row], out + row, n_rows)
        return result
