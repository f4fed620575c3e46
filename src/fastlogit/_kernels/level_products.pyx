"""The part of each row's quadratic form xᵀAx that a table's categoricals take part in."""

from fastlogit._kernels.rows cimport Layout, Rows, read_dense, read_entries

import numpy as np


def add_level_products(
    Rows rows not None, const double[::1] center not None, const double[:, ::1] matrix not None,
    double[:, :, ::1] out not None,
):
    """To out[row, a, b], add the products in xᵀAx of which one term or both are a factor's.

    The symmetric `matrix` is laid out as θ is, and A is its block for outputs a and b. x is 1 for
    the intercept, then the columns less `center`, and the factors as they are.
    """
    cdef const Layout* layout = &rows.layout
    cdef Py_ssize_t count = out.shape[1], width = rows.n_terms + 1, n_dense = 1 + layout.n_columns
    if not (
        layout.matrix == NULL and layout.indptr == NULL
        and out.shape[0] == rows.n_rows and out.shape[2] == count
        and matrix.shape[0] == matrix.shape[1] == count * width and center.shape[0] == width - 1
    ):
        raise ValueError("Expected a table, and arrays that suit it.")
    # A row's places within a block and its values: the intercept, the columns, and the factors.
    cdef Py_ssize_t[::1] places = np.zeros(n_dense + layout.n_factors + 1, np.intp)
    cdef double[::1] x = np.ones(places.shape[0])
    cdef Py_ssize_t row, at, other, size, a, b
    cdef const double* line
    cdef double half, total
    with nogil:
        for at in range(1, n_dense):
            places[at] = 1 + layout.columns[at - 1].term
        for row in range(layout.n_rows):
            for at in range(1, n_dense):
                x[at] = read_dense(layout, row, at - 1) - center[places[at] - 1]
            size = n_dense + read_entries(layout, row, &places[n_dense], &x[n_dense])
            for at in range(n_dense, size):
                places[at] += 1
            for a in range(count):
                for b in range(count):
                    # Each pair is taken once. Its mirror image is in the block for b and a.
                    half = 0
                    for at in range(n_dense, size):
                        line = &matrix[a * width + places[at], b * width]
                        total = line[places[at]] * x[at] / 2
                        for other in range(at):
                            total += line[places[other]] * x[other]
                        half += total * x[at]
                    out[row, a, b] += half
                    out[row, b, a] += half
