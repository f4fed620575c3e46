"""Finds the categoricals in a one-hot CSR matrix, and those that are nested in others."""

from libc.math cimport fabs
from libc.stdint cimport int32_t, uint8_t

from fastlogit._kernels.rows cimport Layout, Rows, read_entries

import numpy as np


def exclusive_ranges(Rows rows not None, Py_ssize_t n_rows, double largest):
    """Cut the terms into the fewest ranges of which none of the first rows has two terms.

    Returns their starts, and for each term 0 if it does not occur, 1 if only as a one, and else 3.
    Returns None if a row's terms do not rise, or a value is NaN or beyond `largest`.
    """
    cdef const Layout* layout = &rows.layout
    cdef Py_ssize_t row, at, count, term, stop = 0
    cdef Py_ssize_t[::1] terms = np.empty(layout.most_entries + 1, np.intp)
    cdef double[::1] values = np.empty(layout.most_entries + 1)
    # For each term, the least that follows it in any row.
    cdef int32_t[::1] followers = np.full(layout.n_terms, layout.n_terms, np.int32)
    found = np.zeros(layout.n_terms, np.uint8)
    cdef uint8_t[::1] kinds = found
    cdef bint is_fit = True
    with nogil:
        for row in range(min(n_rows, layout.n_rows)):
            count = read_entries(layout, row, &terms[0], &values[0])
            terms[count] = layout.n_terms
            for at in range(count):
                term = terms[at]
                is_fit &= (term < terms[at + 1]) & (fabs(values[at]) <= largest)
                # Most entries change nothing, and a store would make the next row wait for it.
                if terms[at + 1] < followers[term]:
                    followers[term] = <int32_t>terms[at + 1]
                if kinds[term] < 1 + 2 * (values[at] != 1):
                    kinds[term] = 1 + 2 * (values[at] != 1)
    if not is_fit:
        return None
    starts = []
    for term in range(layout.n_terms):
        if term == stop:
            starts.append(term)
            stop = layout.n_terms
        stop = min(stop, <Py_ssize_t>followers[term])
    return starts, found


def split_by_range(
    Rows rows not None, const int32_t[::1] ranges not None, const uint8_t[::1] has_values not None
):
    """Each row's term in each range, or -1; and its value, in the ranges that have values.

    `ranges` holds each term's. Both results are shaped (ranges, rows).
    """
    cdef const Layout* layout = &rows.layout
    cdef Py_ssize_t row, at, place
    cdef Py_ssize_t[::1] terms = np.empty(layout.most_entries + 1, np.intp)
    cdef double[::1] values = np.empty(layout.most_entries + 1)
    if ranges.shape[0] != layout.n_terms or ranges[layout.n_terms - 1] >= has_values.shape[0]:
        raise ValueError("Expected a range for each term.")
    shape = has_values.shape[0], layout.n_rows
    found = np.full(shape, -1, np.int32), np.zeros(shape)  # Unwritten pages take no memory.
    cdef int32_t[:, ::1] found_terms = found[0]
    cdef double[:, ::1] found_values = found[1]
    with nogil:
        for row in range(layout.n_rows):
            for at in range(read_entries(layout, row, &terms[0], &values[0])):
                place = ranges[terms[at]]
                found_terms[place, row] = <int32_t>terms[at]
                if has_values[place]:
                    found_values[place, row] = values[at]
    return found


def parents_of(child, const int32_t[::1] outer not None):
    """For each term of the `Factor` `child`, the one of the `outer` terms that all its rows have.

    That is -1 if the term has no rows, or those have no outer term. Returns None if a term's rows
    differ, which shows within a few rows where the two are not nested.
    """
    cdef const int32_t[::1] inner = child.terms
    cdef Py_ssize_t row, start = child.start
    found = np.zeros(child.stop - start, np.int32)  # 2 more than the parent, once that is known
    cdef int32_t[::1] parents = found
    if inner.shape[0] != outer.shape[0]:
        raise ValueError("Expected the same rows.")
    for row in range(inner.shape[0]):
        if inner[row] >= 0 and parents[inner[row] - start] != outer[row] + 2:
            if parents[inner[row] - start]:
                return None
            parents[inner[row] - start] = outer[row] + 2
    return np.maximum(found - 2, -1)
