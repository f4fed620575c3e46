# The solvers' vector arithmetic, and the two-loop recursion of L-BFGS.
#
# Needs no other file of this folder.

from libc.stdint cimport int64_t

from fastlogit._kernels.shared.compensated cimport add_product
from fastlogit._kernels.shared.runtime cimport (
    data_of, doubles, new_array, square_data, vector_data,
)
from fastlogit._kernels.shared.vectors cimport add_scaled, inner


def dot(const double[::1] a not None, const double[::1] b):
    """The inner product of two contiguous vectors of one size."""
    cdef Py_ssize_t count = a.shape[0]
    return inner(vector_data(a, count), vector_data(b, count), count)


cdef struct Pair:
    const double* move
    const double* change
    double curvature
    double share  # α in the algorithm


def two_loop(list pairs, const double[::1] gradient not None, precondition, double scale=1):
    """L-BFGS's estimate of H⁻¹ gradient (Nocedal and Wright, 2006, algorithm 7.4).

    `pairs` holds (move in θ, change in the gradient, move · change), with the oldest first.
    The `precondition`ed vector is multiplied by `scale`.
    """
    cdef Py_ssize_t at, count = gradient.shape[0], n_pairs = len(pairs)
    cdef cnp.ndarray vector = new_array(1, count)
    cdef double* values = data_of(vector)
    # Both loops read every pair, so each array is viewed once. `held` keeps the arrays alive.
    cdef tuple held = tuple(pairs)
    cdef cnp.ndarray room = new_array(1, n_pairs * sizeof(Pair) // sizeof(double))
    cdef Pair* history = <Pair*>data_of(room)
    cdef Pair* pair
    memcpy(values, vector_data(gradient, count), count * sizeof(double))
    for at in range(n_pairs - 1, -1, -1):
        pair = &history[at]
        move, change, pair.curvature = held[at]
        pair.move, pair.change = doubles(move, count), doubles(change, count)
        pair.share = inner(pair.move, values, count) / pair.curvature
        add_scaled(values, -pair.share, pair.change, count)
    vector = precondition(vector)
    values = vector_data(vector, count)
    for at in range(count):
        values[at] *= scale
    for at in range(n_pairs):
        pair = &history[at]
        scale = pair.share - inner(pair.change, values, count) / pair.curvature
        add_scaled(values, scale, pair.move, count)
    return vector


def restrict_pairs(list pairs, const int64_t[::1] places not None):
    """The pairs of `two_loop` at some `places`, without those that lose their curvature."""
    cdef Py_ssize_t at, count = places.shape[0], size = len(pairs[0][0]) if pairs else 0
    cdef const double* moves
    cdef const double* changes
    cdef cnp.ndarray move, change
    cdef double curvature
    cdef list kept = []
    for at in range(count if pairs else 0):
        if not 0 <= places[at] < size:
            raise IndexError(f"{places[at]} is not below {size}.")
    for pair in tuple(pairs):
        moves, changes = doubles(pair[0], size), doubles(pair[1], size)
        move, change = new_array(1, count), new_array(1, count)
        for at in range(count):
            data_of(move)[at], data_of(change)[at] = moves[places[at]], changes[places[at]]
        curvature = inner(data_of(move), data_of(change), count)
        if curvature > 0:
            kept.append((move, change, curvature))
    return kept


def moved(const double[::1] start not None, double length, const double[::1] step):
    """start - length * step."""
    cdef Py_ssize_t at, count = start.shape[0]
    cdef const double* origin = vector_data(start, count)
    cdef const double* direction = vector_data(step, count)
    cdef cnp.ndarray result = new_array(1, count)
    cdef double* out = data_of(result)
    for at in range(count):
        out[at] = origin[at] - length * direction[at]
    return result


def weighted_square(const double[::1] weights not None, const double[::1] vector):
    """Σ weights vector²."""
    cdef Py_ssize_t at
    cdef const double* values = vector_data(vector, weights.shape[0])
    cdef double total = 0
    for at in range(weights.shape[0]):
        total += weights[at] * values[at] * values[at]
    return total


def compensated_product(
    const double[:, ::1] matrix not None, const double[::1] high, const double[::1] low
):
    """matrix (high + low), summed with twice the precision and rounded once."""
    cdef Py_ssize_t row, at, size = matrix.shape[1]
    cdef const double* highs = vector_data(high, size)
    cdef const double* lows = vector_data(low, size)
    cdef cnp.ndarray result = new_array(1, matrix.shape[0])
    cdef double total, error
    for row in range(matrix.shape[0]):
        total = error = 0
        for at in range(size):
            add_product(&total, &error, matrix[row, at], highs[at])
            error += matrix[row, at] * lows[at]
        data_of(result)[row] = total + error
    return result


def add_ridge(double[::1] gradient not None, const double[::1] ridge, const double[::1] theta):
    """gradient += ridge * θ. Returns the penalty, Σ ridge θ² / 2."""
    cdef Py_ssize_t at, count = gradient.shape[0]
    cdef double* out = vector_data(gradient, count)
    cdef const double* strengths = vector_data(ridge, count)
    cdef const double* values = vector_data(theta, count)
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


def multiply(const double[:, ::1] matrix, const double[::1] vector not None):
    """A square matrix times a vector."""
    cdef Py_ssize_t row, size = vector.shape[0]
    cdef const double* rows = square_data(matrix, size)
    cdef const double* values = vector_data(vector, size)
    cdef cnp.ndarray result = new_array(1, size)
    cdef double* out = data_of(result)
    for row in range(size):
        out[row] = inner(rows + row * size, values, size)
    return result


def add_outer(double[:, ::1] matrix, const double[::1] a not None, const double[::1] b):
    """matrix += a bᵀ + b aᵀ."""
    cdef Py_ssize_t row, column, size = a.shape[0]
    cdef double* out = square_data(matrix, size)
    cdef const double* first = vector_data(a, size)
    cdef const double* second = vector_data(b, size)
    for row in range(size):
        for column in range(size):
            out[column] += first[row] * second[column] + second[row] * first[column]
        out += size
