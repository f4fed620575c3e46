"""Counts, sums and orders of rows by their groups' codes."""

from libc.stdint cimport int32_t, int64_t

from fastlogit._kernels.rows cimport Layout, Rows, read_dense, read_entries

import numpy as np


def count_by_code(const int32_t[::1] codes, const unsigned char[::1] marks, Py_ssize_t n_codes):
    """For each code, the sum of its rows' marks. `np.bincount` would copy both arrays first."""
    cdef Py_ssize_t row
    cdef int64_t[::1] counts = np.zeros(n_codes, np.int64)
    for row in range(codes.shape[0]):
        counts[codes[row]] += marks[row]
    return np.asarray(counts)


def sort_by_code(const int32_t[::1] codes, Py_ssize_t n_codes):
    """A stable order of the rows whose codes are not negative, and where each code starts in it."""
    cdef Py_ssize_t row
    cdef int64_t[::1] starts = np.zeros(n_codes + 2, np.int64)
    for row in range(codes.shape[0]):
        if codes[row] >= 0:
            starts[codes[row] + 2] += 1
    for row in range(n_codes):
        starts[row + 2] += starts[row + 1]
    cdef int64_t[::1] order = np.empty(starts[n_codes + 1], np.int64)
    for row in range(codes.shape[0]):
        if codes[row] >= 0:
            order[starts[codes[row] + 1]] = row
            starts[codes[row] + 1] += 1
    return np.asarray(order), np.asarray(starts)[: n_codes + 1]


def add_scores(
    Rows rows not None, const double[::1] center, const double[:, ::1] errors,
    const int32_t[::1] groups, double[:, :, ::1] scores,
):
    """Add each row's errors times its x to its group's `scores`, if there is such a group.

    `scores` is shaped (groups, outputs, 1 + terms). x is 1 and then the terms, of which the dense
    ones are less `center`.
    """
    cdef const Layout* layout = &rows.layout
    cdef Py_ssize_t[::1] terms = np.empty(rows.n_dense + layout.most_entries + 1, np.intp)
    cdef double[::1] values = np.empty(terms.shape[0])
    cdef Py_ssize_t row, k, at, count, n_dense = rows.n_dense
    cdef double* out
    cdef double error
    if not (
        errors.shape[0] == groups.shape[0] == rows.n_rows
        and errors.shape[1] == scores.shape[1]
        and center.shape[0] == rows.n_terms == scores.shape[2] - 1
    ):
        raise ValueError("The arrays do not fit the design.")
    for at in range(n_dense):
        terms[at] = at if layout.matrix != NULL else layout.columns[at].term
    with nogil:
        for row in range(layout.n_rows):
            if not 0 <= groups[row] < scores.shape[0]:
                continue
            for at in range(n_dense):
                values[at] = read_dense(layout, row, at) - center[terms[at]]
            count = n_dense + read_entries(layout, row, &terms[n_dense], &values[n_dense])
            for k in range(errors.shape[1]):
                out, error = &scores[groups[row], k, 0], errors[row, k]
                out[0] += error
                for at in range(count):
                    out[1 + terms[at]] += error * values[at]


cdef inline int32_t root_of(int32_t* parents, int32_t node) noexcept nogil:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


def count_links(const int32_t[:] first, const int32_t[:] second, Py_ssize_t n_nodes):
    """The number of edges in a spanning forest of the graph that joins each first to its second."""
    cdef int32_t[::1] parents = np.arange(n_nodes, dtype=np.int32)
    cdef Py_ssize_t row, count = 0
    cdef int32_t one, other
    for row in range(first.shape[0]):
        one, other = root_of(&parents[0], first[row]), root_of(&parents[0], second[row])
        if one != other:
            parents[max(one, other)] = min(one, other)
            count += 1
    return count


def mutually_reached(
    const int64_t[::1] starts, const int32_t[::1] second, const double[::1] target,
    Py_ssize_t n_nodes, Py_ssize_t n_sweeps,
):
    """The number of nodes to which a few sweeps find paths both from and to row 0's second node.

    Rows `starts[g]` to `starts[g + 1]` have g as their first node. A row's events make an edge
    from its first node to its second, and its non-events make the reverse edge.
    """
    cdef unsigned char[::1] marks = np.zeros(n_nodes, np.uint8)  # 1: reached from it; 2: reaches it
    cdef unsigned char own, forward, backward
    cdef Py_ssize_t _, group, row
    marks[second[0]] = 3
    with nogil:
        for _ in range(n_sweeps):
            for group in range(starts.shape[0] - 1):
                own = marks[group]
                for row in range(starts[group], starts[group + 1]):
                    if own == 3:
                        break
                    backward = (target[row] < 1) | (target[row] > 0) << 1
                    own |= marks[second[row]] & backward
                marks[group] = own
                for row in range(starts[group], starts[group + 1]):
                    forward = (target[row] > 0) | (target[row] < 1) << 1
                    marks[second[row]] |= own & forward
    return int(np.count_nonzero(np.asarray(marks) == 3))
