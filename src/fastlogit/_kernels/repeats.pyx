"""Finds what repeats in a design: whole rows, or a term's value within each class.

Both searches give up within a few rows on ordinary data. `classes` holds each row's class.
"""

from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy

from fastlogit._kernels.rows cimport Layout, Rows, read_dense, read_entries, read_index, read_real
from fastlogit._kernels.shared.hashing cimport hash_bits

from math import gcd

import numpy as np


cdef inline uint64_t mixed(double value, uint64_t term) noexcept nogil:
    """A hash of one entry. Those of a row are added up, so none waits for another."""
    cdef uint64_t bits
    memcpy(&bits, &value, 8)
    bits = ((bits ^ bits >> 32) + (term << 20)) * 0x9E3779B97F4A7C15ULL
    return (bits ^ bits >> 29) * 0xBF58476D1CE4E5B9ULL


cdef inline Py_ssize_t row_start(const Layout* layout, Py_ssize_t row) noexcept nogil:
    return read_index(layout.indptr, layout.wide_indices, row)


cdef uint64_t hash_row(const Layout* layout, Py_ssize_t n_dense, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t at
    cdef uint64_t total = 0
    for at in range(n_dense):
        total += mixed(read_dense(layout, row, at), at)
    for at in range(layout.n_factors):
        total += mixed(
            at if layout.factors[at].values == NULL else layout.factors[at].values[row],
            layout.factors[at].terms[row],
        )
    if layout.indptr != NULL:
        for at in range(row_start(layout, row), row_start(layout, row + 1)):
            total += mixed(
                read_real(layout.values, layout.single, at),
                read_index(layout.indices, layout.wide_indices, at),
            )
    return total


cdef inline bint same_part(
    const char* values, Py_ssize_t size, Py_ssize_t first, Py_ssize_t other, Py_ssize_t count
) noexcept nogil:
    return count == 0 or memcmp(values + size * first, values + size * other, size * count) == 0


cdef bint same_rows(const Layout* layout, Py_ssize_t row, Py_ssize_t other) noexcept nogil:
    """Whether they are stored alike."""
    cdef Py_ssize_t at, first, second, count, size = 4 if layout.single else 8
    cdef bint is_same = True
    if layout.matrix != NULL:
        first, second = row * layout.row_stride, other * layout.row_stride
        return same_part(layout.matrix, 1, first, second, size * layout.n_terms)
    for at in range(layout.n_columns):
        is_same &= read_dense(layout, row, at) == read_dense(layout, other, at)
    for at in range(layout.n_factors):
        is_same &= layout.factors[at].terms[row] == layout.factors[at].terms[other]
        if layout.factors[at].values != NULL:
            is_same &= layout.factors[at].values[row] == layout.factors[at].values[other]
    if layout.indptr == NULL or not is_same:
        return is_same
    first, second = row_start(layout, row), row_start(layout, other)
    count = row_start(layout, row + 1) - first
    return (
        count == row_start(layout, other + 1) - second
        and same_part(layout.indices, 8 if layout.wide_indices else 4, first, second, count)
        and same_part(layout.values, size, first, second, count)
    )


cdef class DistinctRows:
    """A hash table with linear probing, of at most `most` rows that differ in X or in class."""

    cdef Rows rows
    cdef const int32_t[::1] classes
    cdef uint32_t[:, ::1] slots  # the low bits of a row's hash, and its number from 1
    cdef int64_t[::1] firsts
    cdef double[::1] totals
    cdef Py_ssize_t count, shift, probes_left

    def __init__(self, Rows rows not None, const int32_t[::1] classes not None, most):
        if classes.shape[0] != rows.n_rows or not 0 < most < 2**30:
            raise ValueError("Expected a class for each row, and room for some rows.")
        self.rows, self.classes, self.shift = rows, classes, 64 - (2 * most).bit_length()
        self.slots = np.zeros((2 ** (2 * most).bit_length(), 2), np.uint32)
        self.firsts, self.totals = np.empty(most, np.int64), np.zeros(most)
        # Data that defeats the hash must not take quadratic time.
        self.probes_left = 1000 + 4 * rows.n_rows

    cdef Py_ssize_t number(self, Py_ssize_t row) noexcept nogil:
        """That of the row's kind, which is added if it is new; or -1 if there is no room."""
        cdef const Layout* layout = &self.rows.layout
        cdef uint64_t bits = hash_row(layout, self.rows.n_dense, row) + mixed(self.classes[row], -1)
        cdef Py_ssize_t first, slot = bits >> self.shift
        while self.slots[slot, 1] and self.probes_left:
            if self.slots[slot, 0] == <uint32_t>bits:
                first = self.firsts[self.slots[slot, 1] - 1]
                if self.classes[first] == self.classes[row] and same_rows(layout, first, row):
                    return self.slots[slot, 1] - 1
            slot, self.probes_left = (slot + 1) & (self.slots.shape[0] - 1), self.probes_left - 1
        if self.count == self.firsts.shape[0] or not self.probes_left:
            return -1
        self.firsts[self.count] = row
        self.count += 1
        self.slots[slot, 0], self.slots[slot, 1] = <uint32_t>bits, <uint32_t>self.count
        return self.count - 1


def mean_repeats(Rows rows not None, const int32_t[::1] classes not None):
    """About how many rows equal a row, itself included, on average over the rows.

    It counts the equal pairs among 3 √n random rows, which finds about 4 for each other such row.
    """
    cdef Py_ssize_t at, row, kind, count = <Py_ssize_t>(3 * sqrt(rows.n_rows))
    cdef DistinctRows table = DistinctRows(rows, classes, count)
    cdef double pairs = 0
    for at in range(count):
        row = hash_bits(at, 0) % <uint64_t>rows.n_rows
        kind = table.number(row)
        if kind >= 0:
            pairs += table.totals[kind]
            table.totals[kind] += 1
    return 2 * pairs / count / count * rows.n_rows


def distinct_rows(Rows rows not None, classes, const double[::1] weights, most):
    """The first row of each kind, and its total weight; or None if there are over `most`."""
    cdef DistinctRows table = DistinctRows(rows, classes, most)
    cdef Py_ssize_t row, kind = 0
    if weights is not None and weights.shape[0] != rows.n_rows:
        raise ValueError("There must be one weight a row.")
    with nogil:
        for row in range(rows.n_rows):
            kind = table.number(row)
            if kind < 0:
                break
            table.totals[kind] += 1 if weights is None else weights[row]
    if kind < 0:
        return None
    return np.array(table.firsts[: table.count]), np.array(table.totals[: table.count])


cdef struct Difference:
    # One row less another. The first `count` of `terms` include all where `by_term` is not zero.
    double* by_term
    double* values  # scratch for one row's entries
    Py_ssize_t* terms
    Py_ssize_t count


cdef void subtract(Rows rows, Py_ssize_t row, Py_ssize_t other, Difference* out) noexcept:
    cdef const Layout* layout = &rows.layout
    cdef Py_ssize_t at, term, side, count
    for at in range(out.count):
        out.by_term[out.terms[at]] = 0
    for at in range(rows.n_dense):
        term = out.terms[at] = at if layout.matrix != NULL else layout.columns[at].term
        out.by_term[term] = read_dense(layout, row, at) - read_dense(layout, other, at)
    out.count = rows.n_dense
    for side in range(2):
        count = read_entries(layout, other if side else row, out.terms + out.count, out.values)
        for at in range(count):
            out.by_term[out.terms[out.count + at]] += (1 - 2 * side) * out.values[at]
        out.count += count


def terms_following(Rows rows not None, const int32_t[::1] classes not None, Py_ssize_t n_classes):
    """The terms that are constant within each class, but not in the first two that occur."""
    cdef Py_ssize_t _, at, kept, count = 0, row = 0, n_rows = rows.n_rows
    if classes.shape[0] != n_rows:
        raise ValueError("Expected a class for each row.")
    while row < n_rows and classes[row] == classes[0]:
        row += 1
    if row == n_rows:
        return []
    # Long jumps soon meet each class in sorted rows. They reach all rows if they are prime to n.
    cdef Py_ssize_t jump = <Py_ssize_t>(0.618 * n_rows)
    while gcd(jump, n_rows) != 1:
        jump += 1
    # Every fit comes here, so all scratch is one allocation.
    cdef Py_ssize_t most = 2 * rows.layout.most_entries + rows.n_dense + 1
    cdef double* room = <double*>calloc(rows.n_terms + 3 * most + n_classes, sizeof(double))
    if room == NULL:
        raise MemoryError
    cdef Difference difference = Difference(
        room + 3 * most + n_classes, room, <Py_ssize_t*>(room + most), 0
    )
    cdef Py_ssize_t* suspects = <Py_ssize_t*>(room + 2 * most)
    cdef Py_ssize_t* firsts = <Py_ssize_t*>(room + 3 * most)  # each class's first row, from 1
    subtract(rows, 0, row, &difference)
    firsts[classes[0]], firsts[classes[row]] = 1, row + 1
    for at in range(difference.count):
        suspects[count] = difference.terms[at]
        count += difference.by_term[suspects[count]] != 0
    for _ in range(n_rows):
        if count == 0:
            break
        row = (row + jump) % n_rows
        if not firsts[classes[row]]:
            firsts[classes[row]] = row + 1
        subtract(rows, firsts[classes[row]] - 1, row, &difference)
        kept = 0
        for at in range(count):
            suspects[kept] = suspects[at]
            kept += difference.by_term[suspects[at]] == 0
        count = kept
    try:
        return sorted({suspects[at] for at in range(count)})
    finally:
        free(room)
