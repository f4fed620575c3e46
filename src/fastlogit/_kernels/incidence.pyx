"""Solves for effects that add up to zero in every row, a level at a time, modulo a prime.

`levels` is shaped (rows, effects), and numbers the levels of all effects in one range.
`_sources/effect_rank.py` gives the method.
"""

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

import numpy as np

cdef enum:
    MODULUS = 2147483647  # This prime is 2³¹ - 1, so a product of two residues fits in 64 bits.

PRIME = MODULUS


def solving_order(
    const int32_t[:, ::1] levels, const int64_t[::1] entries, const int64_t[::1] starts
):
    """The levels that occur, and for each the row that gives it from earlier ones, or -1 for none.

    `entries` and `starts` are what `sort_by_code` makes of the flattened `levels`.
    """
    cdef Py_ssize_t n_rows = levels.shape[0], width = levels.shape[1]
    cdef Py_ssize_t n_levels = starts.shape[0] - 1, n_solved = 0, row, at, level, other
    cdef int32_t[::1] n_unknown = np.full(n_rows, width, np.int32)
    cdef unsigned char[::1] is_known = np.zeros(n_levels, np.uint8)
    cdef int64_t[::1] order = np.empty(n_levels, np.int64), rows = np.empty(n_levels, np.int64)
    # These are queues of the rows that have come down to one unknown level, and to two.
    cdef int64_t[::1] ready = np.empty(n_rows, np.int64), near = np.empty(n_rows, np.int64)
    cdef Py_ssize_t first_ready = 0, n_ready = 0, first_near = 0, n_near = 0, next_row = 0
    while True:
        if first_ready < n_ready:
            row = ready[first_ready]
            first_ready += 1
        elif first_near < n_near:
            row = near[first_near]
            first_near += 1
        elif next_row < n_rows:
            row = next_row
            next_row += n_unknown[row] == 0
        else:
            return np.asarray(order)[:n_solved], np.asarray(rows)[:n_solved]
        if n_unknown[row] == 0:
            continue
        level = -1  # Of several unknown levels, the commonest brings the most rows closer.
        for at in range(width):
            other = levels[row, at]
            if not is_known[other] and (
                level < 0 or starts[other + 1] - starts[other] > starts[level + 1] - starts[level]
            ):
                level = other
        order[n_solved], rows[n_solved] = level, (row if n_unknown[row] == 1 else -1)
        is_known[level] = True
        n_solved += 1
        for at in range(starts[level], starts[level + 1]):
            row = entries[at] // width
            n_unknown[row] -= 1
            if n_unknown[row] == 1:
                ready[n_ready] = row
                n_ready += 1
            elif n_unknown[row] == 2:
                near[n_near] = row
                n_near += 1


cdef inline int64_t row_sum(
    const int32_t* levels, Py_ssize_t width, const int64_t* values
) noexcept nogil:
    cdef int64_t total = 0
    cdef Py_ssize_t at
    for at in range(width):
        total += values[levels[at]]
    return total % MODULUS


def first_unmet_row(
    const int32_t[:, ::1] levels, const int64_t[::1] order, const int64_t[::1] rows,
    int64_t[::1] values, Py_ssize_t start,
):
    """Fill in the `values` that rows give. Then find a row from `start` on whose sum is not zero.

    Returns -1 if there is none.
    """
    cdef Py_ssize_t at, row, width = levels.shape[1]
    cdef int64_t others
    for at in range(order.shape[0]):
        if rows[at] >= 0:
            values[order[at]] = 0
            others = row_sum(&levels[rows[at], 0], width, &values[0])
            values[order[at]] = (MODULUS - others) % MODULUS
    for row in range(start, levels.shape[0]):
        if row_sum(&levels[row, 0], width, &values[0]):
            return row
    return -1


def equation_of(
    const int32_t[:, ::1] levels, const int64_t[::1] order, const int64_t[::1] rows,
    Py_ssize_t row, Py_ssize_t n_levels,
):
    """A row's sum as a linear function of the free levels alone: a coefficient for each level."""
    cdef int64_t[::1] coef = np.zeros(n_levels, np.int64)
    cdef Py_ssize_t at, effect, level
    cdef int64_t negated
    for effect in range(levels.shape[1]):
        coef[levels[row, effect]] = 1
    for at in range(order.shape[0] - 1, -1, -1):
        if rows[at] >= 0 and coef[order[at]]:
            negated = MODULUS - coef[order[at]]
            for effect in range(levels.shape[1]):
                level = levels[rows[at], effect]
                coef[level] = (coef[level] + negated) % MODULUS
    return np.asarray(coef)


cdef void subtract_multiple(
    uint32_t* out, uint32_t factor, const uint32_t* values, Py_ssize_t count
) noexcept nogil:
    """2³¹ is 1 modulo the prime, so adding a number's high bits to its low ones reduces it."""
    cdef uint32_t negated = MODULUS - factor, residue
    cdef uint64_t total
    cdef Py_ssize_t at
    for at in range(count if factor else 0):
        total = <uint64_t>negated * values[at] + out[at]
        residue = <uint32_t>(total & MODULUS) + <uint32_t>(total >> 31)
        out[at] = residue - MODULUS if residue >= <uint32_t>MODULUS else residue


def reduce_last(uint32_t[:, ::1] equations, const int64_t[::1] pivots, Py_ssize_t width):
    """Subtract the earlier equations from the one after them, so that it is 0 at their pivots."""
    cdef Py_ssize_t at
    cdef uint32_t* last = &equations[pivots.shape[0], 0]
    for at in range(pivots.shape[0]):
        subtract_multiple(last, last[pivots[at]], &equations[at, 0], width)


def clear_pivot(uint32_t[:, ::1] equations, Py_ssize_t last, Py_ssize_t pivot, Py_ssize_t width):
    """Subtract equation `last`, which is 1 at `pivot`, so that the earlier ones are 0 there."""
    cdef Py_ssize_t at
    for at in range(last):
        subtract_multiple(&equations[at, 0], equations[at, pivot], &equations[last, 0], width)
