"""Finds the zeros of a design: the terms that no row has, and the values that need no storing."""

from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from fastlogit._kernels.rows cimport Column, Factor, Layout, Rows, index, read_dense, read_real

import numpy as np


cdef enum:
    PROBES = 32  # the rows that `is_mostly_zero` reads
    STRIP = 512  # rows whose columns are read twice in a row, the second time from the cache


def mark_terms(const index[::1] indices, uint8_t[::1] occurs):
    """Set `occurs` at each of the indices, which the data layer has checked."""
    cdef Py_ssize_t at
    with nogil:
        for at in range(indices.shape[0]):
            occurs[indices[at]] = 1


def renumber(const index[::1] indices, const int32_t[::1] numbers, index[::1] out):
    """out = numbers[indices], without the 64-bit copy of the indices that NumPy would make."""
    cdef Py_ssize_t at
    if out.shape[0] != indices.shape[0]:
        raise ValueError("Expected as many places as indices.")
    with nogil:
        for at in range(indices.shape[0]):
            out[at] = numbers[indices[at]]


cdef inline Py_ssize_t probed_row(const Layout* layout, Py_ssize_t at) noexcept nogil:
    return (2 * at + 1) * layout.n_rows // (2 * PROBES)


def is_mostly_zero(Rows rows not None, double most_share, double most_offset):
    """Whether, in a few evenly spaced rows, at most `most_share` of the dense values are not zero.

    It is also False if a column lies further from zero than `most_offset` times its range, unless
    it is all ones.
    """
    cdef const Layout* layout = &rows.layout
    cdef Py_ssize_t at, slot, count = 0
    cdef double value, low, high
    for at in range(PROBES):
        for slot in range(rows.n_dense):
            count += read_dense(layout, probed_row(layout, at), slot) != 0
        if count > most_share * PROBES * rows.n_dense:
            return False
    for slot in range(rows.n_dense):
        low = high = read_dense(layout, probed_row(layout, 0), slot)
        for at in range(1, PROBES if low != 0 else 0):
            value = read_dense(layout, probed_row(layout, at), slot)
            low, high = min(low, value), max(high, value)
        if max(low, -high) > most_offset * (high - low) and not low == high == 1:
            return False
    return True


cdef Py_ssize_t find_nonzeros(
    const char* values, bint single, Py_ssize_t count, int32_t* places
) noexcept nogil:
    """List the places of the values that are not zero, and return how many there are."""
    cdef Py_ssize_t first, at, found = 0, size = 4 if single else 8, step = 8
    cdef Py_ssize_t whole = count - count % step
    cdef uint64_t bits, word
    for first in range(0, whole, 8):
        bits = 0
        for at in range(4):
            memcpy(&word, values + first * size + 8 * at, 8)
            bits |= word
            memcpy(&word, values + (first + step) * size - 8 * (at + 1), 8)
            bits |= word
        if bits:
            for at in range(first, first + step):
                places[found] = <int32_t>at
                found += read_real(values, single, at) != 0
    for at in range(whole, count):
        places[found] = <int32_t>at
        found += read_real(values, single, at) != 0
    return found


cdef bint copy_rows(
    const Layout* layout, Py_ssize_t most, double* values, int32_t* indices, int32_t* indptr
) noexcept nogil:
    cdef Py_ssize_t row, at, stored = 0
    cdef const char* given
    for row in range(layout.n_rows):
        given = layout.matrix + row * layout.row_stride
        stored += find_nonzeros(given, layout.single, layout.n_terms, indices + stored)
        if stored > most:
            return False
        for at in range(indptr[row], stored):
            values[at] = read_real(given, layout.single, indices[at])
        indptr[row + 1] = <int32_t>stored
    return True


cdef bint copy_columns(
    const Layout* layout, Py_ssize_t most, double* values, int32_t* indices, int32_t* indptr
) noexcept nogil:
    """For each strip of rows, first count each row's values, and then put them in place."""
    cdef int32_t[STRIP] places, free_places
    cdef Py_ssize_t first, count, slot, at, row, place, stored = 0
    cdef const Column* column
    cdef const char* given
    for first from 0 <= first < layout.n_rows by STRIP:
        count = min(<Py_ssize_t>STRIP, layout.n_rows - first)
        for slot in range(layout.n_columns):
            column = &layout.columns[slot]
            given = column.values + first * (4 if column.single else 8)
            for at in range(find_nonzeros(given, column.single, count, places)):
                indptr[first + places[at] + 1] += 1
        for row in range(count):
            free_places[row] = <int32_t>stored
            stored += indptr[first + row + 1]
            if stored > most:
                return False
            indptr[first + row + 1] = <int32_t>stored
        for slot in range(layout.n_columns):
            column = &layout.columns[slot]
            given = column.values + first * (4 if column.single else 8)
            for at in range(find_nonzeros(given, column.single, count, places)):
                row = places[at]
                place = free_places[row]
                if place == indptr[first + row + 1]:  # another thread has written to X
                    return False
                indices[place] = <int32_t>column.term
                values[place] = read_real(given, column.single, row)
                free_places[row] += 1
        for row in range(count):
            if free_places[row] != indptr[first + row + 1]:
                return False
    return True


def sparse_copy(Rows rows not None, Py_ssize_t most):
    """The values, indices and indptr of a design whose terms are all dense.

    It is None if more than `most` values are not zero, or if one is not finite.
    """
    cdef const Layout* layout = &rows.layout
    if rows.n_dense != rows.n_terms or not 0 < most < 2**31 - rows.n_terms:
        raise ValueError("Expected a dense design, and a count that 32 bits can hold.")
    # Pages that are never written take no memory.
    arrays = np.empty(most), np.empty(most + rows.n_terms, np.int32)
    starts = np.zeros(rows.n_rows + 1, np.int32)
    cdef double[::1] values = arrays[0]
    cdef int32_t[::1] indices = arrays[1], indptr = starts
    cdef Py_ssize_t at
    cdef bint is_whole
    with nogil:
        if layout.matrix != NULL:
            is_whole = copy_rows(layout, most, &values[0], &indices[0], &indptr[0])
        else:
            is_whole = copy_columns(layout, most, &values[0], &indices[0], &indptr[0])
        for at in range(indptr[layout.n_rows] if is_whole else 0):
            is_whole &= isfinite(values[at]) != 0
    if not is_whole:
        return None
    return arrays[0][: indptr[layout.n_rows]], arrays[1][: indptr[layout.n_rows]], starts


def nonzeros_by_row(Rows rows not None, const int64_t[::1] parts):
    """The values, indices and indptr of a matrix or a table, without its zeros.

    `parts` gives the order in which a row is read: its dense terms are numbered first, and then
    its factors.
    """
    cdef const Layout* layout = &rows.layout
    cdef const Factor* factor
    cdef Py_ssize_t row, at, part, term, stored = 0, n_dense = rows.n_dense
    cdef double value
    for at in range(parts.shape[0]):
        if not 0 <= parts[at] < n_dense + layout.n_factors:
            raise ValueError("Expected the numbers of a design's dense terms and factors.")
    # Pages that are never written take no memory.
    most = rows.n_rows * parts.shape[0]
    arrays = np.empty(most), np.empty(most, np.int32), np.zeros(rows.n_rows + 1, np.int64)
    cdef double[::1] values = arrays[0]
    cdef int32_t[::1] indices = arrays[1]
    cdef int64_t[::1] indptr = arrays[2]
    with nogil:
        for row in range(layout.n_rows):
            for at in range(parts.shape[0]):
                part = parts[at]
                if part < n_dense:
                    value = read_dense(layout, row, part)
                    term = part if layout.matrix != NULL else layout.columns[part].term
                else:
                    factor = &layout.factors[part - n_dense]
                    term = factor.terms[row]
                    value = 1 if factor.values == NULL else factor.values[row]
                values[stored], indices[stored] = value, <int32_t>term
                stored += (value != 0) & (term >= 0)
            indptr[row + 1] = stored
    return arrays[0][:stored], arrays[1][:stored], arrays[2]
