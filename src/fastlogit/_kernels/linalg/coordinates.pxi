# Converts between the solvers' θ, whose intercepts are the logits at a centre, and a fitted
# model's arrays, whose intercepts are the logits at zero. Also reads moments from a curvature.
#
# Needs no other file of this folder.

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


def inflations(
    const double[:, :, ::1] moments not None, const double[::1] spread not None, double l2,
    double l1, double least,
):
    """For each parameter, its curvature over what its term's `spread` and the penalty would give.

    That is -1 if the spread is unknown, and 0 if it is below `least`, or the term is a dummy or an
    intercept. Returns None if all are 0.
    """
    cdef Py_ssize_t first, at, width = spread.shape[0] + 1
    cdef Py_ssize_t size = moments.shape[1] * width
    cdef const double* sums = stack_data(moments, 2, moments.shape[1], width)
    cdef const double* squares = sums + size
    cdef const double* spreads = vector_data(spread, width - 1)
    cdef cnp.ndarray result = new_array(1, size)
    cdef double* out = data_of(result)
    cdef double ratio, scale
    cdef bint found = False
    for first in range(0, size, width):
        out[first] = 0
        for at in range(first + 1, first + width):
            scale = spreads[at - first - 1]
            if scale:
                ratio = squares[at] - sums[at] / sums[first] * sums[at]
                ratio /= sums[first] * scale * scale + l2 + l1 / sums[first] * l1
                out[at] = ratio if ratio > least else 0
            else:
                # Σ h x² equals |Σ h x| for a dummy, up to rounding error.
                out[at] = -1 if fabs(squares[at] - fabs(sums[at])) > 1e-9 * squares[at] else 0
            found |= out[at] != 0
    return result if found else None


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
