"""Kernels for rows that are sorted by group, built once per instruction set.

`_sources/absorbed.py` states the problem that `SortedLevels` serves, and its arrays' shapes.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from fastlogit._kernels.rows cimport Layout, Rows, read_entries, read_real
from fastlogit._kernels.shared.simd cimport *

import numpy as np

cnp.import_array()

include "shared/products.pxi"
include "passes/log_likelihood.pxi"

cdef enum:
    TILE = 256  # rows whose values stay in the first-level cache between two loops

# For each unit of weight. A level whose rows are all certain then still has a finite Newton step.
cdef double LEAST_CURVATURE = 1e-22


def whole_vectors(Py_ssize_t count):
    """`count`, rounded up to a multiple of the vector length."""
    return padded(count)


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
    const double[:, ::1] x, const double[:, ::1] errors, const int32_t[::1] groups,
    double[:, ::1] scores,
):
    """Add each row's errors times its x to its group's row of `scores`, if there is such a row."""
    cdef Py_ssize_t row, k, at, width = x.shape[1]
    with nogil:
        for row in range(x.shape[0]):
            if 0 <= groups[row] < scores.shape[0]:
                for k in range(errors.shape[1]):
                    for at in range(width):
                        scores[groups[row], k * width + at] += errors[row, k] * x[row, at]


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


cdef struct Strip:
    # One group's rows, and one vector's worth of the columns. It is passed by value, since a vector
    # store may alias anything, and the compiler would read fields again after each.
    Py_ssize_t first, stop, width, n_others
    const int32_t* others
    const double* h


cdef inline vec of_others(Strip strip, const double* values, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t at
    cdef vec total = v_zero()
    if strip.n_others == 1:
        return v_load(values + strip.others[row] * strip.width)
    for at in range(row * strip.n_others, (row + 1) * strip.n_others):
        total = v_add(total, v_load(values + strip.others[at] * strip.width))
    return total


cdef inline void add_to_others(Strip strip, double* sums, Py_ssize_t row, vec value) noexcept nogil:
    cdef Py_ssize_t at
    cdef double* out
    if strip.n_others == 1:
        out = sums + strip.others[row] * strip.width
        v_store(out, v_add(v_load(out), value))
        return
    for at in range(row * strip.n_others, (row + 1) * strip.n_others):
        out = sums + strip.others[at] * strip.width
        v_store(out, v_add(v_load(out), value))


cdef inline vec project_strip(
    Strip strip, const double* z, const double* residuals, vec mark, const double* slopes,
    double* within, double* left,
) noexcept nogil:
    """`SortedLevels.project`, where `mark` is 1 in the last column. Returns the group's slopes."""
    cdef Py_ssize_t row
    cdef double weight = 0
    cdef vec value, total = v_zero()
    for row in range(strip.first, strip.stop):
        value = v_sub(v_load(z + row * strip.width), of_others(strip, slopes, row))
        v_store(within + row * strip.width, value)
        total = v_add(total, v_fma(v_set(strip.h[row]), value, v_mul(mark, v_set(residuals[row]))))
        weight += strip.h[row]
    cdef vec mean = v_mul(total, v_set(1 / weight if weight > 0 else 0))
    for row in range(strip.first, strip.stop):
        value = v_sub(v_load(within + row * strip.width), mean)
        v_store(within + row * strip.width, value)
        value = v_fma(v_set(strip.h[row]), value, v_mul(mark, v_set(residuals[row])))
        add_to_others(strip, left, row, value)
    return mean


cdef inline void subtract_means(
    Strip strip, double weight, const double* given, double* sums
) noexcept nogil:
    """Add a group's part of `SortedLevels.schur_product`."""
    cdef Py_ssize_t row
    cdef vec value, mean = v_zero()
    for row in range(strip.first, strip.stop):
        mean = v_add(mean, v_mul(v_set(strip.h[row]), of_others(strip, given, row)))
    mean = v_mul(mean, v_set(1 / weight if weight > 0 else 0))
    for row in range(strip.first, strip.stop):
        value = v_sub(of_others(strip, given, row), mean)
        add_to_others(strip, sums, row, v_mul(v_set(strip.h[row]), value))


@cython.final
cdef class SortedLevels:
    """Rows `starts[g]` to `starts[g + 1]` have level g of the first effect.

    `others` holds each row's levels of the other effects, which are numbered after the first's.
    """

    cdef const int64_t[::1] starts
    cdef const int32_t[:, ::1] others
    cdef Py_ssize_t n_groups, n_rows, n_others

    def __init__(self, starts, others):
        self.starts, self.others = starts, others
        self.n_groups = len(starts) - 1
        self.n_rows, self.n_others = others.shape

    def differences(
        self, Rows rows not None, const int64_t[::1] order, double[:, ::1] z, double[:, ::1] anchors
    ):
        """Copy each group's first row to `anchors`, and its rows less that one to z.

        Both must start at zero.
        """
        cdef const Layout* layout = &rows.layout
        cdef Py_ssize_t[::1] terms = np.empty(layout.most_entries + 1, np.intp)
        cdef double[::1] values = np.empty(layout.most_entries + 1)
        cdef Py_ssize_t group, row, at
        cdef double* out
        with nogil:
            for group in range(self.n_groups):
                for row in range(self.starts[group], self.starts[group + 1]):
                    out = &z[row, 0]
                    for at in range(layout.n_terms if layout.matrix != NULL else 0):
                        out[at] = read_real(
                            layout.matrix + order[row] * layout.row_stride, layout.single, at
                        )
                    for at in range(layout.n_columns):
                        out[layout.columns[at].term] = read_real(
                            layout.columns[at].values, layout.columns[at].single, order[row]
                        )
                    for at in range(read_entries(layout, order[row], &terms[0], &values[0])):
                        out[terms[at]] += values[at]
                    if row == self.starts[group]:
                        memcpy(&anchors[group, 0], out, layout.n_terms * sizeof(double))
                    for at in range(layout.n_terms):
                        out[at] -= anchors[group, at]

    def logits(
        self, const double[:, ::1] z, const double[::1] coef, const double[::1] effects,
        double[::1] out,
    ):
        """Set `out` to z · coef plus each row's effects. `coef` is padded as the rows of z are."""
        cdef Py_ssize_t group, row, at, width = z.shape[1]
        cdef double logit
        cdef vec total
        with nogil:
            for group in range(self.n_groups):
                for row in range(self.starts[group], self.starts[group + 1]):
                    total = v_zero()
                    for at from 0 <= at < width by LANES:
                        total = v_fma(v_load(&z[row, at]), v_load(&coef[at]), total)
                    logit = effects[group] + v_sum(total)
                    for at in range(self.n_others):
                        logit += effects[self.others[row, at]]
                    out[row] = logit

    cdef inline Strip strip_of(
        self, Py_ssize_t group, const double* h, Py_ssize_t width
    ) noexcept nogil:
        cdef Strip strip
        strip.first, strip.stop = self.starts[group], self.starts[group + 1]
        strip.width, strip.n_others, strip.h = width, self.n_others, h
        strip.others = &self.others[0, 0] if self.n_others else NULL
        return strip

    def totals(self, const double[::1] values, Py_ssize_t n_levels):
        """The sum of the values for each level."""
        cdef double[::1] out = np.zeros(n_levels)
        cdef Py_ssize_t group, row, at
        cdef double total
        with nogil:
            for group in range(self.n_groups):
                total = 0
                for row in range(self.starts[group], self.starts[group + 1]):
                    total += values[row]
                    for at in range(self.n_others):
                        out[self.others[row, at]] += values[row]
                out[group] = total
        return np.asarray(out)

    def project(
        self, const double[:, ::1] z, const double[::1] h, const double[::1] residuals,
        double[:, ::1] slopes, double[:, ::1] within,
    ):
        """Regress each column of z on the first effect, given the other effects' `slopes`.

        The weights are h. The last column of z, which is zero, stands for residuals / h. This sets
        the first effect's `slopes`, and `within` to z less its fit. It returns what is left of the
        normal equations of the other effects.
        """
        cdef Py_ssize_t group, at, width = z.shape[1]
        cdef double[:, ::1] left = np.zeros((slopes.shape[0], width))
        cdef double[::1] last = np.zeros(width)
        cdef vec mean
        last[width - 1] = 1
        with nogil:
            for group in range(self.n_groups):
                for at from 0 <= at < width by LANES:
                    mean = project_strip(
                        self.strip_of(group, &h[0], width), &z[0, at], &residuals[0],
                        v_load(&last[at]), &slopes[0, at], &within[0, at], &left[0, at],
                    )
                    v_store(&slopes[group, at], mean)
        return np.asarray(left)[self.n_groups :]

    def schur_product(
        self, const double[::1] h, const double[::1] totals, const double[:, ::1] vectors
    ):
        """The other effects' Hessian, once the first is eliminated, times each column."""
        cdef Py_ssize_t group, at, width = vectors.shape[1]
        cdef double[:, ::1] out = np.zeros((vectors.shape[0], width))
        # The other effects' levels are numbered after the first's, which these arrays lack.
        cdef const double* given = &vectors[0, 0] - self.n_groups * width
        cdef double* sums = &out[0, 0] - self.n_groups * width
        with nogil:
            for group in range(self.n_groups):
                for at from 0 <= at < width by LANES:
                    subtract_means(
                        self.strip_of(group, &h[0], width), totals[group], given + at, sums + at
                    )
        return np.asarray(out)


def binary_link(
    double[::1] logits, double[::1] target, double[::1] weights, bint unit_weights,
    double[::1] residuals, double[::1] h,
):
    """The loss. Sets w (p - y) and w p (1 - p). Rows without weight pad the arrays to vectors."""
    cdef Link link
    cdef Py_ssize_t start, row, count
    cdef double loss = 0
    with nogil:
        for start from 0 <= start < logits.shape[0] by TILE:
            count = min(<Py_ssize_t>TILE, logits.shape[0] - start)
            link.logits, link.target, link.weight = &logits[start], &target[start], &weights[start]
            link.residual, link.curvature = &residuals[start], &h[start]
            loss += binary_loss(&link, count, True, unit_weights)
            for row in range(count):
                link.curvature[row] = max(link.curvature[row], LEAST_CURVATURE * link.weight[row])
    return loss


def cross_products(const double[:, ::1] z, const double[::1] h, const double[::1] residuals):
    """Σ h z zᵀ, and then a further row with Σ residual z."""
    cdef Py_ssize_t start, row, at, width = z.shape[1], stride = width + LANES
    cdef double[:, ::1] out = np.zeros((width + 1, width))
    cdef double[:, ::1] weighted = np.empty((DEPTH, stride))
    cdef Product product
    product.out, product.out_stride, product.right_stride = &out[0, 0], width, width
    product.left, product.left_stride, product.left_step = &weighted[0, 0], 1, stride
    with nogil:
        for start from 0 <= start < z.shape[0] by DEPTH:
            product.right, product.depth = &z[start, 0], min(<Py_ssize_t>DEPTH, z.shape[0] - start)
            for row in range(product.depth):
                for at from 0 <= at < width by LANES:
                    v_store(
                        &weighted[row, at],
                        v_mul(v_load(&z[start + row, at]), v_set(h[start + row])),
                    )
                weighted[row, width] = residuals[start + row]
            multiply_add(product, width + 1, width)
    return np.asarray(out)
