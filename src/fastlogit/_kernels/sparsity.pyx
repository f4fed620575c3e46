"""Finds the zeros of a design: terms that one row has or none, and values that need no storing."""

from libc.math cimport fabs, isfinite, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from fastlogit._kernels.rows cimport (
    Column, Factor, Layout, Rows, index, read_dense, read_entries, read_index, read_real,
)

import numpy as np


cdef enum:
    PROBES = 64  # the rows that `probe_terms` reads
    FEW_ROWS = 16  # of a matrix, that are turned into columns at once: a cache line of float32
    STRIP = 512  # rows whose columns are read twice in a row, the second time from the cache


def count_terms(const index[::1] indices, uint8_t[::1] counts):
    """Count each of the indices, which the data layer has checked, up to 2."""
    cdef Py_ssize_t at
    cdef uint8_t* out = &counts[0]
    cdef const index* terms = &indices[0] if indices.shape[0] else NULL
    with nogil:
        for at in range(indices.shape[0]):
            out[terms[at]] = 1 + (out[terms[at]] != 0)


def merge_lone_terms(Rows rows not None, const uint8_t[::1] counts not None):
    """CSR in which a row's terms whose count is 1 are one term, after all those whose count is 2.

    Returns its values, indices and indptr; one old term for each new one; and for each old term,
    the new one that it is a multiple of, and the factor. It is None if a norm is out of range.
    """
    cdef const Layout* layout = &rows.layout
    if layout.indptr == NULL or counts.shape[0] != layout.n_terms:
        raise ValueError("Expected CSR, and a count for each term.")
    cdef Py_ssize_t n_entries = read_index(layout.indptr, layout.wide_indices, layout.n_rows)
    cdef Py_ssize_t row, at, term, n_lone, stored = 0, n_new = 0
    # Pages that are never written take no memory.
    arrays = np.empty(n_entries + 1), np.empty(n_entries + 1, "i4"), np.zeros(rows.n_rows + 1, "i4")
    maps = np.empty(rows.n_terms + 1, "i8"), np.empty(rows.n_terms, "i4"), np.empty(rows.n_terms)
    cdef double[::1] values = arrays[0], factors = maps[2]
    cdef int32_t[::1] indices = arrays[1], indptr = arrays[2], owners = maps[1]
    cdef int64_t[::1] olds = maps[0]
    cdef Py_ssize_t[::1] terms = np.empty(layout.most_entries + 1, np.intp)
    cdef double[::1] given = np.empty(layout.most_entries + 1)
    cdef double value, norm
    cdef bint is_shared, is_whole = True
    with nogil:
        for term in range(layout.n_terms):
            is_shared = counts[term] >> 1
            olds[n_new], owners[term], factors[term] = term, <int32_t>n_new * is_shared, is_shared
            n_new += is_shared
        for row in range(layout.n_rows):
            n_lone, norm = 0, 0
            for at in range(read_entries(layout, row, &terms[0], &given[0])):
                term, value = terms[at], given[at]
                values[stored], indices[stored] = value, owners[term]
                terms[n_lone], given[n_lone], is_shared = term, value, counts[term] >> 1
                stored, n_lone = stored + is_shared, n_lone + 1 - is_shared
            for at in range(n_lone):
                norm += given[at] * given[at]
            if n_lone:
                if not (1e-200 < norm < 1e200 and n_new < layout.n_terms):
                    is_whole = False
                    break
                values[stored], indices[stored], olds[n_new] = sqrt(norm), <int32_t>n_new, terms[0]
                for at in range(n_lone):
                    owners[terms[at]] = <int32_t>n_new
                    factors[terms[at]] = given[at] / values[stored]
                stored, n_new = stored + 1, n_new + 1
            indptr[row + 1] = <int32_t>stored
    if not is_whole:
        return None
    return (arrays[0][:stored], arrays[1][:stored], arrays[2]), maps[0][:n_new], maps[1], maps[2]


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


def usual_values(Rows rows not None, double largest):
    """For each dense slot, the value that most of a few evenly spaced rows have, if any has most.

    It is found by Boyer and Moore's majority vote. One beyond ±`largest` is replaced by zero.
    """
    cdef const Layout* layout = &rows.layout
    cdef Py_ssize_t at, slot, row
    cdef double value
    found = np.zeros(rows.n_dense)
    cdef double[::1] usual = found
    cdef int32_t[::1] leads = np.zeros(rows.n_dense, np.int32)
    for at from 0 <= at < PROBES by 4:
        row = probed_row(layout, at)
        for slot in range(rows.n_dense):
            value = read_dense(layout, row, slot)
            usual[slot] = usual[slot] if leads[slot] else value
            leads[slot] += 2 * (usual[slot] == value) - 1
    for slot in range(rows.n_dense):
        if not 0 < fabs(usual[slot]) <= largest:
            usual[slot] = 0
    return found


def probe_terms(Rows rows not None, const double[::1] bases not None):
    """The share of each dense slot's values that are not its base, and whether float32 holds them.

    Both are judged from a few evenly spaced rows.
    """
    cdef const Layout* layout = &rows.layout
    cdef Py_ssize_t at, slot, row
    cdef double value
    if bases.shape[0] != rows.n_dense:
        raise ValueError("Expected a base for each dense term.")
    found = np.zeros(rows.n_dense), np.ones(rows.n_dense, bool)
    cdef double[::1] shares = found[0]
    cdef uint8_t[::1] is_narrow = found[1].view(np.uint8)
    for at in range(PROBES):
        row = probed_row(layout, at)
        for slot in range(rows.n_dense):
            value = read_dense(layout, row, slot)
            shares[slot] += (value != bases[slot]) / <double>PROBES
            is_narrow[slot] &= narrowed(value) == value
    return found


def has_repeats(Rows rows not None, double least_share):
    """Whether a few pairs of rows agree in so many values. It spares full data the whole probe."""
    cdef const Layout* layout = &rows.layout
    cdef Py_ssize_t at, slot, row, other, count = 0
    for at from 0 <= at < PROBES // 2 by 8:
        row, other = probed_row(layout, at), probed_row(layout, at + PROBES // 2)
        for slot in range(rows.n_dense):
            count += read_dense(layout, row, slot) == read_dense(layout, other, slot)
    return count >= least_share * rows.n_dense * (PROBES // 16)


cdef inline float narrowed(double value) noexcept nogil:
    """C leaves the conversion undefined for a value beyond the range of a float."""
    return <float>min(max(value, -1e38), 1e38)


cdef Py_ssize_t find_unusual(
    const char* values, const char* bases, bint single, Py_ssize_t count, int32_t* places
) noexcept nogil:
    """List the places of the values that are not their bases, and return how many there are."""
    cdef Py_ssize_t first, at, byte, found = 0, size = 4 if single else 8, step = 8
    cdef Py_ssize_t whole = count - count % step
    cdef uint64_t bits
    for first in range(0, whole, 8):
        bits = 0
        for at in range(4):
            byte = first * size + 8 * at
            bits |= word_at(values + byte) ^ word_at(bases + byte)
            byte = (first + step) * size - 8 * (at + 1)
            bits |= word_at(values + byte) ^ word_at(bases + byte)
        if bits:
            for at in range(first, first + step):
                places[found] = <int32_t>at
                found += read_real(values, single, at) != read_real(bases, single, at)
    for at in range(whole, count):
        places[found] = <int32_t>at
        found += read_real(values, single, at) != read_real(bases, single, at)
    return found


cdef inline uint64_t word_at(const char* place) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, place, 8)
    return word


cdef Py_ssize_t find_in_column(
    const Column* column, double base, Py_ssize_t first, Py_ssize_t count, int32_t* places
) noexcept nogil:
    """As `find_unusual`, for a strip of rows from `first` on."""
    cdef double[STRIP] doubles
    cdef float[STRIP] singles
    cdef Py_ssize_t at
    for at in range(count if column.single else 0):
        singles[at] = <float>base
    for at in range(0 if column.single else count):
        doubles[at] = base
    return find_unusual(
        column.values + first * (4 if column.single else 8),
        <const char*>singles if column.single else <const char*>doubles, column.single, count,
        places,
    )


cdef class SparseCopy:
    """The values of the slots that are `is_sparse`, less their `bases`, as CSR.

    The design's terms must all be dense, and each base must be zero or one of its term's values.
    The copy holds at most `most` values.
    """

    cdef Rows rows
    cdef const uint8_t[::1] is_sparse
    cdef const double[::1] bases
    cdef const uint8_t[::1] base_row  # those in the type of a matrix
    cdef double[::1] values
    cdef int32_t[::1] indices, indptr
    cdef Py_ssize_t most

    def __init__(
        self, Rows rows not None, const uint8_t[::1] is_sparse not None,
        const double[::1] bases not None, Py_ssize_t most,
    ):
        if not (
            rows.n_dense == rows.n_terms == is_sparse.shape[0] == bases.shape[0]
            and 0 < most < 2**31 - rows.n_terms
        ):
            raise ValueError("Expected a dense design, and a count that 32 bits can hold.")
        self.rows, self.is_sparse, self.bases, self.most = rows, is_sparse, bases, most
        self.base_row = np.array(bases, "f4" if rows.layout.single else "f8").view(np.uint8)
        # Pages that are never written take no memory.
        self.values, self.indices = np.empty(most), np.empty(most + rows.n_terms, np.int32)
        self.indptr = np.zeros(rows.n_rows + 1, np.int32)

    def run(self, columns):
        """The values, indices and indptr; or None if there are too many, or one is not finite.

        If the design has contiguous rows, `columns` may hold pairs of a term and an empty vector,
        to fill on the way. A fourth array then tells which of those failed to keep each value.
        """
        cdef const Layout* layout = &self.rows.layout
        cdef Rows targets = Rows.__new__(Rows)
        cdef Py_ssize_t at, first, stop
        cdef bint is_whole = True
        targets.n_rows = layout.n_rows
        targets.read_table(columns, ())
        for at in range(targets.n_dense):
            if layout.matrix == NULL or not 0 <= targets.layout.columns[at].term < layout.n_terms:
                raise ValueError("The columns do not match the design.")
        failed = np.zeros(targets.n_dense + 1, bool)
        cdef uint8_t[::1] has_failed = failed.view(np.uint8)
        with nogil:
            if layout.matrix == NULL:
                is_whole = self.copy_columns()
            for first from 0 <= first < (0 if layout.matrix == NULL else layout.n_rows) by FEW_ROWS:
                stop = min(layout.n_rows, first + FEW_ROWS)
                if not self.copy_rows(first, stop):
                    is_whole = False
                    break
                for at in range(targets.layout.n_columns):
                    has_failed[at] |= fill_column(layout, &targets.layout.columns[at], first, stop)
            for at in range(self.indptr[layout.n_rows] if is_whole else 0):
                is_whole &= isfinite(self.values[at]) != 0
        if not is_whole:
            return None
        stop = self.indptr[layout.n_rows]
        return (
            np.asarray(self.values[:stop]), np.asarray(self.indices[:stop]),
            np.asarray(self.indptr), failed[:targets.n_dense],
        )

    cdef bint copy_rows(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef const Layout* layout = &self.rows.layout
        cdef const uint8_t* is_sparse = &self.is_sparse[0]
        cdef int32_t* indices = &self.indices[0]
        cdef Py_ssize_t row, at, start, count, stored = self.indptr[first]
        cdef const char* bases = <const char*>&self.base_row[0]
        cdef const char* given
        for row in range(first, stop):
            given, start = layout.matrix + row * layout.row_stride, stored
            count = find_unusual(given, bases, layout.single, layout.n_terms, indices + start)
            for at in range(start, start + count):
                indices[stored] = indices[at]
                stored += is_sparse[indices[at]] != 0
            if stored > self.most:
                return False
            for at in range(start, stored):
                self.values[at] = read_real(given, layout.single, indices[at])
                self.values[at] -= self.bases[indices[at]]
            self.indptr[row + 1] = <int32_t>stored
        return True

    cdef bint copy_columns(self) noexcept nogil:
        """For each strip of rows, first count each row's values, and then put them in place."""
        cdef const Layout* layout = &self.rows.layout
        cdef int32_t* indptr = &self.indptr[0]
        cdef int32_t[STRIP] places, free_places
        cdef Py_ssize_t first, count, slot, at, row, place, stored = 0
        cdef const Column* column
        cdef const char* given
        for first from 0 <= first < layout.n_rows by STRIP:
            count = min(<Py_ssize_t>STRIP, layout.n_rows - first)
            for slot in range(layout.n_columns):
                column = &layout.columns[slot]
                if self.is_sparse[slot]:
                    for at in range(find_in_column(column, self.bases[slot], first, count, places)):
                        indptr[first + places[at] + 1] += 1
            for row in range(count):
                free_places[row] = <int32_t>stored
                stored += indptr[first + row + 1]
                if stored > self.most:
                    return False
                indptr[first + row + 1] = <int32_t>stored
            for slot in range(layout.n_columns):
                if not self.is_sparse[slot]:
                    continue
                column = &layout.columns[slot]
                given = column.values + first * (4 if column.single else 8)
                for at in range(find_in_column(column, self.bases[slot], first, count, places)):
                    row = places[at]
                    place = free_places[row]
                    if place == indptr[first + row + 1]:  # another thread has written to X
                        return False
                    self.indices[place] = <int32_t>column.term
                    self.values[place] = read_real(given, column.single, row) - self.bases[slot]
                    free_places[row] += 1
            for row in range(count):
                if free_places[row] != indptr[first + row + 1]:
                    return False
        return True


cdef inline bint fill_column(
    const Layout* layout, const Column* column, Py_ssize_t first, Py_ssize_t stop
) noexcept nogil:
    """Copy some rows of a matrix's column. Returns whether a value has changed, as NaN does."""
    cdef Py_ssize_t row
    cdef double value
    cdef bint has_changed = False
    for row in range(first, stop):
        value = read_real(layout.matrix + row * layout.row_stride, layout.single, column.term)
        if column.single:
            (<float*>column.values)[row] = narrowed(value)
            has_changed |= narrowed(value) != value
        else:
            (<double*>column.values)[row] = value
            has_changed |= value != value
    return has_changed


def nonzeros_by_row(Rows rows not None, const int64_t[::1] parts):
    """The values, indices and indptr of a matrix or a table, without its zeros.

    `parts` gives the order in which a row is read: its dense terms are numbered first, and then
    its factors.
    """
    cdef const Layout* layout = &rows.layout
    cdef const Factor* factor
    cdef Py_ssize_t row, at, part, term, stored = 0, n_dense = rows.n_dense
    cdef double value
    cdef bint is_full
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
            is_full = True
            for at in range(parts.shape[0]):
                part = parts[at]
                if part < n_dense:
                    value = read_dense(layout, row, part)
                    term = part if layout.matrix != NULL else layout.columns[part].term
                else:
                    factor = &layout.factors[part - n_dense]
                    term = factor.terms[row]
                    value = 1 if factor.values == NULL else factor.values[row]
                values[stored + at], indices[stored + at] = value, <int32_t>term
                is_full &= (value != 0) & (term >= 0)
            # A place that depends on the values stalls the loads, so a full row has none.
            if is_full:
                stored += parts.shape[0]
            for at in range(stored, stored + (0 if is_full else parts.shape[0])):
                value, term = values[at], indices[at]
                values[stored], indices[stored] = value, <int32_t>term
                stored += (value != 0) & (term >= 0)
            indptr[row + 1] = stored
    return arrays[0][:stored], arrays[1][:stored], arrays[2]
