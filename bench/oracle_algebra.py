"""The oracle's arithmetic: products that keep 32 digits, and solves wider than float64.

A "pair" is two float64 arrays, (high, low), that stand for their unrounded sum.
"""

from decimal import Decimal

import numpy as np
from scipy.linalg import qr

LONG = np.longdouble
HAS_LONG_DOUBLE = bool(np.finfo(LONG).eps < 1e-18)
# Pivots are measured on columns of length 1. Above this one, float64 leaves a solve four digits.
LEAST_FLOAT64_PIVOT = 1e-11
# About 40 roundings of an 80-bit number. What is left of a column below this is noise.
LEAST_PIVOT = 4e-18
# A Gram matrix squares those pivots. The gradient's 32 digits cannot steer a step much below this.
LEAST_DECIMAL_PIVOT = Decimal("1e-54")
DECIMAL_DIGITS = 76
# Below 2³¹, so that products of residues fit in int64. 2³¹ - 1 itself is a common code.
PRIME = 2147483629


def two_sum(a, b):
    """a + b as a pair, exactly (Knuth)."""
    high = a + b
    part = high - a
    return high, (a - (high - part)) + (b - part)


def add(a, b):
    """The sum of two pairs."""
    high, low = two_sum(a[0], b[0])
    return two_sum(high, low + a[1] + b[1])


def as_pair(values):
    """A pair from long doubles or decimals."""
    high = values.astype(float)
    if values.dtype == object:
        return high, (values - as_decimals(high)).astype(float)
    return high, (values - high).astype(float)


def as_long(pair):
    return pair[0].astype(LONG) + pair[1]


def halves(a):
    """Two numbers of 26 bits that add up to `a`, so that their products are exact (Veltkamp)."""
    scaled = a * (2.0**27 + 1)
    high = scaled - (scaled - a)
    return high, a - high


def total(high, low, axis):
    """The sum of a pair along an axis."""
    # Adding and removing a large power of two rounds the terms to a grid on which they add exactly.
    bound = np.abs(high).max(axis, keepdims=True, initial=0) * (high.shape[axis] + 2)
    shift = np.ldexp(1.0, np.frexp(bound)[1])
    rounded = (high + shift) - shift
    return two_sum(rounded.sum(axis), ((high - rounded) + low).sum(axis))


def product(pair, matrix):
    """pair @ matrix, as a pair. Each term's rounding error is recovered exactly (Dekker)."""
    high, low = np.empty((2, len(pair[0]), matrix.shape[1]))
    matrix_high, matrix_low = halves(matrix)
    for k, (row, row_low) in enumerate(zip(pair[0][..., None], pair[1][..., None], strict=True)):
        terms, (a, b) = row * matrix, halves(row)
        errors = ((a * matrix_high - terms) + a * matrix_low + b * matrix_high) + b * matrix_low
        high[k], low[k] = total(terms, errors + row_low * matrix, axis=0)
    return high, low


def multiple(factor, pair):
    """A long double times a pair."""
    high, low = product(as_pair(np.full((1, 1), factor)), pair[0].reshape(1, -1))
    return high.reshape(pair[0].shape), low.reshape(pair[0].shape) + float(factor) * pair[1]


def householder(columns):
    """(R, the order of the pivots) of the matrix whose columns are the rows of `columns`."""
    columns, order = columns.copy(), np.arange(len(columns))
    rank = 0
    while rank < min(columns.shape):
        rest = columns[rank:, rank:]
        squares = np.einsum("ij,ij->i", rest, rest)
        best = squares.argmax()
        length = np.sqrt(squares[best])
        if length < LEAST_PIVOT:
            break
        for array in (columns, order):
            array[[rank, rank + best]] = array[[rank + best, rank]]
        mirror = rest[0].copy()
        mirror[0] += np.copysign(length, mirror[0])
        rest -= np.outer(rest @ mirror / (length * abs(mirror[0])), mirror)
        rank += 1
    return np.triu(columns[:rank, :rank].T), order[:rank]


def solve_normal_equations(root, target):
    """Solve rootᵀroot x = target by a pivoted QR, largest rows first.

    Returns x, which is 0 for the columns that depend on others, and whether there were any.
    """
    solution = np.zeros(len(target), LONG)
    if not len(target):
        return solution, False
    rough = root.astype(float)
    lengths = np.sqrt(np.einsum("ij,ij->j", rough, rough))
    scale = np.ldexp(1.0, -np.frexp(lengths)[1])
    rough *= scale
    sizes = np.einsum("ij,ij->i", rough, rough)
    rows = np.argsort(-sizes)[: max(np.count_nonzero(sizes), 1)]
    _, R, order = qr(rough[rows], mode="raw", pivoting=True, check_finite=False)
    rank = np.count_nonzero(lengths)
    if len(R) >= rank and (np.abs(R.diagonal()[:rank]) > LEAST_FLOAT64_PIVOT).all():
        R, order = R[:rank, :rank].astype(LONG), order[:rank]
    else:
        R, order = householder((root[rows] * scale).T)
    x = (target * scale)[order]
    for j in range(len(x)):
        x[j] = (x[j] - R[:j, j] @ x[:j]) / R[j, j]
    for j in reversed(range(len(x))):
        x[j] = (x[j] - R[j, j + 1 :] @ x[j + 1 :]) / R[j, j]
    solution[order] = x
    return solution * scale, len(order) < len(target)


def as_decimals(values):
    high, low = map(np.frompyfunc(Decimal, 1, 1), as_pair(values))
    return high + low


def solve_in_decimals(matrix, target):
    """`solve_normal_equations` for a Gram matrix of decimals, by Gaussian elimination."""
    table, kept = np.c_[matrix, as_decimals(target)], []
    for j in range(len(table)):
        if table[j, j] > LEAST_DECIMAL_PIVOT * matrix[j, j]:
            table[j + 1 :, j:] -= np.outer(table[j + 1 :, j] / table[j, j], table[j, j:])
            kept.append(j)
    x = np.full(len(table), Decimal(0))
    for j in reversed(kept):
        x[j] = (table[j, -1] - table[j, j + 1 : -1] @ x[j + 1 :]) / table[j, j]
    return x, len(kept) < len(x)


def as_integers(values):
    """Python integers that equal `values` times one power of two."""
    fraction, exponent = np.frexp(values)
    digits = np.ldexp(fraction, 53).astype(np.int64)
    if not digits.any():
        return digits.astype(object)
    zeros = np.maximum(np.frexp(digits & -digits)[1] - 1, 0)
    exponent = exponent + zeros
    shift = np.maximum(exponent - exponent[digits != 0].min(), 0)
    return (digits >> zeros).astype(object) << shift.astype(object)


def independent_columns(X):
    """A mask of the columns that are not exact combinations of earlier ones.

    The elimination is modulo a prime, which takes an independent column for a dependent one about
    once in 2e9 times, and never the reverse.
    """
    fraction, exponent = np.frexp(X.T)
    exponent -= exponent.min(initial=0)
    powers = np.array([pow(2, e, PRIME) for e in range(exponent.max(initial=0) + 1)])
    columns = np.ldexp(fraction, 53).astype(np.int64) % PRIME * powers[exponent] % PRIME
    for j, column in enumerate(columns):
        if column.any():
            row, later = column.argmax(), columns[j + 1 :]
            later[:] = (later * column[row] - np.outer(later[:, row], column)) % PRIME
    return columns.any(axis=1)
