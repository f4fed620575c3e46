# The solvers' vector arithmetic, and the two-loop recursion of L-BFGS.
#
# Needs no other file of this folder.

from fastlogit._kernels.shared.runtime cimport doubles, new_array
from fastlogit._kernels.shared.vectors cimport add_scaled, inner


def dot(cnp.ndarray a not None, cnp.ndarray b):
    """The inner product of two contiguous arrays of one size."""
    cdef Py_ssize_t count = cnp.PyArray_SIZE(a)
    return inner(doubles(a, count), doubles(b, count), count)


def two_loop(list pairs, cnp.ndarray gradient not None, precondition):
    """L-BFGS's estimate of H⁻¹ gradient (Nocedal and Wright, 2006, algorithm 7.4).

    `pairs` holds (move in θ, change in the gradient, move · change), with the oldest first.
    """
    cdef Py_ssize_t at, count = cnp.PyArray_SIZE(gradient), n_pairs = len(pairs)
    cdef cnp.ndarray vector = gradient.copy(), shares = new_array(1, n_pairs)
    cdef double* share = doubles(shares, n_pairs)
    cdef double* values = doubles(vector, count)
    cdef double curvature, scale
    for at in range(n_pairs - 1, -1, -1):
        move, change, curvature = pairs[at]
        share[at] = inner(doubles(move, count), values, count) / curvature
        add_scaled(values, -share[at], doubles(change, count), count)
    vector = precondition(vector)
    values = doubles(vector, count)
    if n_pairs:
        _, change, curvature = pairs[n_pairs - 1]
        scale = curvature / (dot(change, precondition(change)) or curvature)
        for at in range(count):
            values[at] *= scale
    for at in range(n_pairs):
        move, change, curvature = pairs[at]
        scale = share[at] - inner(doubles(change, count), values, count) / curvature
        add_scaled(values, scale, doubles(move, count), count)
    return vector


def moved(cnp.ndarray start not None, double length, cnp.ndarray step):
    """start - length * step."""
    cdef Py_ssize_t at, count = cnp.PyArray_SIZE(start)
    cdef const double* origin = doubles(start, count)
    cdef const double* direction = doubles(step, count)
    cdef cnp.ndarray result = new_array(1, count)
    cdef double* out = doubles(result, count)
    for at in range(count):
        out[at] = origin[at] - length * direction[at]
    return result


def is_slight(cnp.ndarray start not None, cnp.ndarray end, Py_ssize_t width, double share):
    """Whether each coefficient moves by at most `share` of itself, and an intercept by `share`."""
    cdef Py_ssize_t first, at, count = cnp.PyArray_SIZE(start)
    cdef const double* before = doubles(start, count)
    cdef const double* after = doubles(end, count)
    cdef bint slight = True
    for first in range(0, count, width):
        slight &= fabs(after[first] - before[first]) <= share
        for at in range(first + 1, min(count, first + width)):
            slight &= fabs(after[at] - before[at]) <= share * fabs(before[at])
    return slight


def add_ridge(cnp.ndarray gradient not None, cnp.ndarray ridge, cnp.ndarray theta):
    """gradient += ridge * θ. Returns the penalty, Σ ridge θ² / 2."""
    cdef Py_ssize_t at, count = cnp.PyArray_SIZE(gradient)
    cdef double* out = doubles(gradient, count)
    cdef const double* strengths = doubles(ridge, count)
    cdef const double* values = doubles(theta, count)
    cdef Py_ssize_t whole = count - count % LANES
    cdef vec pull, totals = v_zero()
    for at from 0 <= at < whole by LANES:
        pull = v_mul(v_load(strengths + at), v_load(values + at))
        v_store(out + at, v_add(v_load(out + at), pull))
        totals = v_fma(pull, v_load(values + at), totals)
    cdef double total = v_sum(totals)
    for at in range(whole, count):
        out[at] += strengths[at] * values[at]
        total += strengths[at] * values[at] * values[at]
    return total / 2


def multiply(cnp.ndarray matrix, cnp.ndarray vector not None):
    """A square matrix times a vector."""
    cdef Py_ssize_t row, size = cnp.PyArray_SIZE(vector)
    cdef const double* rows = doubles(matrix, size * size)
    cdef const double* values = doubles(vector, size)
    cdef cnp.ndarray result = new_array(1, size)
    cdef double* out = doubles(result, size)
    for row in range(size):
        out[row] = inner(rows + row * size, values, size)
    return result


def add_outer(cnp.ndarray matrix, cnp.ndarray a not None, cnp.ndarray b):
    """matrix += a bᵀ + b aᵀ."""
    cdef Py_ssize_t row, column, size = cnp.PyArray_SIZE(a)
    cdef double* out = doubles(matrix, size * size)
    cdef const double* first = doubles(a, size)
    cdef const double* second = doubles(b, size)
    for row in range(size):
        for column in range(size):
            out[column] += first[row] * second[column] + second[row] * first[column]
        out += size
