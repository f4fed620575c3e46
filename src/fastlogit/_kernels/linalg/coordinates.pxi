# Converts between the solvers' θ, whose intercepts are the logits at a centre, and a fitted
# model's arrays, whose intercepts are the logits at zero. Also reads moments from a curvature.
#
# Needs no other file of this folder.

from libc.float cimport DBL_EPSILON

from fastlogit._kernels.shared.runtime cimport (
    data_of, doubles, new_array, square_data, stack_data, vector_data,
)
from fastlogit._kernels.shared.vectors cimport inner


def to_theta(coef, intercept, cnp.ndarray center not None):
    """Flat θ, from a row of coefficients and an intercept for each output.

    Each call of `predict` comes here, so this is on the one-row path and takes no memoryviews.
    """
    cdef int flags = cnp.NPY_ARRAY_IN_ARRAY
    cdef cnp.ndarray coefs = cnp.PyArray_FROM_OTF(coef, cnp.NPY_DOUBLE, flags)
    cdef cnp.ndarray intercepts = cnp.PyArray_FROM_OTF(intercept, cnp.NPY_DOUBLE, flags)
    cdef Py_ssize_t k, n_outputs = cnp.PyArray_SIZE(intercepts), n_terms = cnp.PyArray_SIZE(center)
    cdef const double* given = doubles(coefs, n_outputs * n_terms)
    cdef const double* middle = doubles(center, n_terms)
    cdef cnp.ndarray theta = new_array(1, n_outputs * (n_terms + 1))
    cdef double* out = <double*>cnp.PyArray_DATA(theta)
    for k in range(n_outputs):
        out[0] = doubles(intercepts, n_outputs)[k] + inner(given, middle, n_terms)
        memcpy(out + 1, given, n_terms * sizeof(double))
        out += n_terms + 1
        given += n_terms
    return theta


def from_theta(const double[::1] theta not None, const double[::1] center not None):
    """(coef, intercept), the inverse of `to_theta`."""
    cdef Py_ssize_t k, n_terms = center.shape[0]
    cdef Py_ssize_t n_outputs = theta.shape[0] // (n_terms + 1)
    cdef const double* given = vector_data(theta, n_outputs * (n_terms + 1))
    cdef const double* middle = vector_data(center, n_terms)
    cdef cnp.ndarray coef = new_array(2, n_outputs, n_terms), intercept = new_array(1, n_outputs)
    for k in range(n_outputs):
        data_of(intercept)[k] = given[0] - inner(given + 1, middle, n_terms)
        memcpy(data_of(coef) + k * n_terms, given + 1, n_terms * sizeof(double))
        given += n_terms + 1
    return coef, intercept


def moments_of(const double[:, :, ::1] matrices not None, Py_ssize_t n_outputs, Py_ssize_t width):
    """The "diagonal" kind of curvature, read from the "blocks" or the "full" kind."""
    cdef Py_ssize_t k, term
    cdef Py_ssize_t side = width if matrices.shape[0] == n_outputs else n_outputs * width
    cdef const double* block = stack_data(matrices, n_outputs * width // side, side, side)
    cdef cnp.ndarray result = new_array(3, 2, n_outputs, width)
    cdef double* out = data_of(result)
    for k in range(n_outputs):
        for term in range(width):
            out[k * width + term] = block[term]
            out[(n_outputs + k) * width + term] = block[term * (side + 1)]
        block += width * side + (0 if side == width else width)
    return result


def rounding_loss(
    const double[::1] theta not None, const double[::1] center not None,
    const double[:, :, ::1] moments not None,
):
    """About how much the rounding of the logits adds to the objective near its optimum.

    A logit is off by about ε Σ |x θ|, and by ε Σ |center θ| more once the intercept is moved to
    zero. An error e costs Σ h e², which the triangle inequality bounds through the `moments`.
    """
    cdef Py_ssize_t first, at, size = theta.shape[0], width = center.shape[0] + 1
    cdef const double* squares = stack_data(moments, 2, size // width, width) + size
    cdef const double* values = vector_data(theta, size // width * width)
    cdef double norm, intercept_norm, total = 0
    for first from 0 <= first < size by width:
        intercept_norm = sqrt(fabs(squares[first]))
        norm = fabs(values[first]) * intercept_norm
        for at in range(1, width):
            norm += fabs(values[first + at]) * (
                sqrt(fabs(squares[first + at])) + fabs(center[at - 1]) * intercept_norm
            )
        total += norm * norm
    return total * DBL_EPSILON * DBL_EPSILON


def raw_variances(const double[:, ::1] covariance not None, const double[::1] center not None):
    """The diagonal of θ's covariance, once the intercepts are moved from the centre to zero."""
    cdef Py_ssize_t first, term, size = covariance.shape[0], n_terms = center.shape[0]
    cdef const double* given = square_data(covariance, size)
    cdef const double* middle = vector_data(center, n_terms)
    cdef const double* row
    cdef cnp.ndarray result = new_array(1, size)
    cdef double* out = data_of(result)
    cdef double variance
    if size % (n_terms + 1):
        raise ValueError("The covariance does not match the centre.")
    for first from 0 <= first < size by n_terms + 1:
        row = given + first * (size + 1)
        variance = row[0] - inner(row + 1, middle, n_terms)
        for term in range(n_terms):
            row += size
            variance += middle[term] * (inner(row + 1, middle, n_terms) - row[0])
            out[first + 1 + term] = fabs(row[1 + term])
        out[first] = fabs(variance)
    return result
