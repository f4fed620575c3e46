"""Copies of a design by column, for coordinate descent and for the rows' products."""

from libc.stdint cimport int32_t, int64_t

from fastlogit._kernels.rows cimport Layout, Rows, read_dense, read_entries

import numpy as np


cdef enum:
    STRIP = 64  # rows whose cache lines serve several columns in a row


def dense_by_term(Rows rows not None, const double[::1] center not None):
    """The intercept's ones and then each term less its centre, shaped (1 + terms, rows)."""
    cdef const Layout* layout = &rows.layout
    cdef Py_ssize_t first, row, at, term
    cdef Py_ssize_t[::1] terms = np.empty(layout.most_entries + 1, np.intp)
    cdef double[::1] values = np.empty(layout.most_entries + 1)
    found = np.empty((1 + layout.n_terms, layout.n_rows))
    cdef double[:, ::1] out = found
    if center.shape[0] != layout.n_terms:
        raise ValueError("Expected a centre for each term.")
    out[0, :] = 1
    if rows.n_dense < layout.n_terms:
        found[1:] = np.negative(center)[:, None]
    for first from 0 <= first < layout.n_rows by STRIP:
        for at in range(rows.n_dense):
            term = at if layout.matrix != NULL else layout.columns[at].term
            for row in range(first, min(first + STRIP, layout.n_rows)):
                out[1 + term, row] = read_dense(layout, row, at) - center[term]
    for row in range(layout.n_rows if layout.most_entries else 0):
        for at in range(read_entries(layout, row, &terms[0], &values[0])):
            out[1 + terms[at], row] += values[at]
    return found


def count_by_term(Rows rows not None, const double[::1] center not None):
    """The most entries that each term's column can have, once its centre is subtracted."""
    cdef const Layout* layout = &rows.layout
    cdef Py_ssize_t row, at
    cdef Py_ssize_t[::1] terms = np.empty(layout.most_entries + 1, np.intp)
    cdef double[::1] values = np.empty(layout.most_entries + 1)
    found = np.zeros(layout.n_terms, np.int64)
    cdef int64_t[::1] counts = found
    if center.shape[0] != layout.n_terms or layout.matrix != NULL:
        raise ValueError("Expected a design with scattered terms, and a centre for each term.")
    with nogil:
        for row in range(layout.n_rows):
            for at in range(read_entries(layout, row, &terms[0], &values[0])):
                counts[terms[at]] += 1
        for at in range(layout.n_columns):
            counts[layout.columns[at].term] = layout.n_rows
        for at in range(layout.n_terms):
            if center[at] != 0:
                counts[at] = layout.n_rows
    return found


def copy_by_term(
    Rows rows not None, const double[::1] center not None, const double[::1] scales not None,
    const int64_t[::1] chosen not None, const int64_t[::1] counts not None,
):
    """The `chosen` columns, centred, with each row times its scale. Each gets at most its `counts`.

    Returns where each column starts and stops, and then the entries' rows and values. Rows whose
    scale is zero are left out, and repeated entries are added up.
    """
    cdef const Layout* layout = &rows.layout
    cdef Py_ssize_t row, at, slot, end, n_chosen = chosen.shape[0]
    if not (scales.shape[0] == layout.n_rows < 2**31 and center.shape[0] == layout.n_terms):
        raise ValueError("The scales or the centre do not match the design.")
    ends = np.cumsum(counts)
    found = ends - counts, ends - counts, np.empty(ends.max(), np.int32), np.empty(ends.max())
    cdef const int64_t[::1] starts = found[0]
    cdef int64_t[::1] stops = found[1]
    cdef int32_t[::1] places = found[2]
    cdef double[::1] values = found[3]
    numbers = np.full(layout.n_terms, -1, np.int32)
    numbers[chosen] = np.arange(n_chosen)
    cdef const int32_t[::1] slots = numbers
    # A column with a centre has an entry in every row, to which the row's own values are added.
    cdef const double[::1] constants = -np.take(center, chosen)
    cdef const Py_ssize_t[::1] centred = np.flatnonzero(constants)
    cdef Py_ssize_t[::1] terms = np.empty(layout.most_entries + layout.n_columns + 1, np.intp)
    cdef double[::1] entries = np.empty(terms.shape[0])
    cdef Py_ssize_t count
    with nogil:
        for row in range(layout.n_rows):
            if scales[row] == 0:
                continue
            for at in range(centred.shape[0]):
                slot = centred[at]
                places[stops[slot]], values[stops[slot]] = <int32_t>row, constants[slot]
                stops[slot] += 1
            count = read_entries(layout, row, &terms[0], &entries[0])
            for at in range(layout.n_columns):
                terms[count], entries[count] = layout.columns[at].term, read_dense(layout, row, at)
                count += 1
            for at in range(count):
                slot = slots[terms[at]]
                if slot < 0:
                    continue
                end = stops[slot]
                if end > starts[slot] and places[end - 1] == row:
                    values[end - 1] += entries[at]
                elif end < starts[slot] + counts[slot]:
                    places[end], values[end], stops[slot] = <int32_t>row, entries[at], end + 1
        for slot in range(n_chosen):
            for at in range(starts[slot], stops[slot]):
                values[at] *= scales[places[at]]
    return found
