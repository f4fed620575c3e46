# The products of all rows with each other, X S Xᵀ, for a diagonal S.
#
# It is a sum over the terms. Dense terms, and sparse ones that many rows hold, are packed into a
# panel and multiplied as a block. The other sparse terms are scattered, a pair of rows at a time.
#
# Needs threads.pxi: Pass, Scratch; shared/products.pxi: DEPTH, Product, multiply_add, transpose.

from libc.math cimport sqrt

from fastlogit._kernels.rows cimport Column, Layout, Rows
from fastlogit._kernels.shared.runtime cimport (
    CACHE_LINE, clear, data_of, row_length, take, vector_data, whole_cache_lines,
)

from fastlogit._kernels.transposed import copy_by_term, count_by_term


cdef enum:
    BAND_ROWS = 100  # in a band, on average; with fewer, packing takes longer than multiplying
    COMMON = 5  # a sparse term is packed if one in so many rows holds it


cdef class RowProducts(Pass):
    """`roots` holds the square roots of S. `center` is subtracted from the dense terms alone.

    Threads take bands of the lower triangle, of equal area. What `Pass` counts as a row is here
    one term of one band.
    """

    cdef cnp.ndarray products
    cdef double* out
    cdef const double[::1] center, roots
    cdef Py_ssize_t stride, band_length
    # The scattered terms, as `copy_by_term` gives them.
    cdef int64_t[::1] starts, stops
    cdef int32_t[::1] holders
    cdef double[::1] values

    def __init__(self, Rows rows not None, const double[::1] center, const double[::1] roots):
        cdef double n_rows = rows.n_rows, n_pairs = rows.n_dense * n_rows * n_rows / 11
        vector_data(center, rows.n_terms)
        vector_data(roots, rows.n_terms)
        self.rows, self.center, self.roots = rows, center, roots
        self.stride = row_length(whole_cache_lines(rows.n_rows))
        self.products = np.zeros((rows.n_rows, self.stride))
        self.out = data_of(self.products)
        self.model.layout, self.model.n_dense = &rows.layout, rows.n_dense
        if rows.layout.most_entries:
            self.copy_scattered()
            n_pairs += n_rows * n_rows * rows.entries_per_row
        self.most_ranges = 1
        while 2 * self.most_ranges <= min(rows.n_rows // BAND_ROWS, <Py_ssize_t>MOST_RANGES):
            self.most_ranges *= 2
        self.band_length = whole_cache_lines(max(rows.n_terms, 64))
        self.n_rows, self.size = self.most_ranges * self.band_length, CACHE_LINE
        self.row_cost = (n_pairs + 1) / self.n_rows

    cdef copy_scattered(self):
        cdef Rows rows = self.rows
        cdef Py_ssize_t slot
        no_center, terms = np.zeros(rows.n_terms), np.arange(rows.n_terms, dtype=np.int64)
        counts = count_by_term(rows, no_center)
        for slot in range(rows.n_dense):
            counts[rows.layout.columns[slot].term] = 0
        found = copy_by_term(rows, no_center, np.ones(rows.n_rows), terms, counts)
        self.starts, self.stops, self.holders, self.values = found

    cdef void lay_out(self, Scratch* scratch) noexcept nogil:
        scratch.space.packed = take(&scratch.arena, DEPTH * self.stride)
        scratch.space.weighted = take(&scratch.arena, GROUP * DEPTH)

    cdef Py_ssize_t band_start(self, Py_ssize_t band) noexcept nogil:
        cdef Py_ssize_t n_rows = self.model.layout.n_rows
        cdef double share = sqrt(band / <double>self.most_ranges)
        return min(n_rows, whole_cache_lines(<Py_ssize_t>(share * n_rows)))

    cdef void add_rows(
        self, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, double* _sums
    ) noexcept nogil:
        cdef Py_ssize_t band, first, last, low, high, term, count
        cdef GramSpace* space = &scratch.space
        for band in range(start // self.band_length, (stop - 1) // self.band_length + 1):
            first = max(0, start - band * self.band_length)
            last = min(self.model.layout.n_terms, stop - band * self.band_length)
            low, high = self.band_start(band), self.band_start(band + 1)
            for term from first <= term < min(last, self.model.n_dense) by DEPTH:
                count = min(<Py_ssize_t>DEPTH, min(last, self.model.n_dense) - term)
                self.pack_terms(space, term, count, high)
                self.multiply(space.packed, count, low, high)
            if self.model.layout.most_entries:
                self.add_scattered(space.packed, first, last, low, high)

    cdef void pack_terms(
        self, GramSpace* space, Py_ssize_t first, Py_ssize_t count, Py_ssize_t n_rows
    ) noexcept nogil:
        """Lay the first rows' values of some dense terms out in the panel, one line a term."""
        cdef const Layout* layout = self.model.layout
        cdef const Column* column
        cdef const char* given
        cdef double* out
        cdef Py_ssize_t row, at
        for at in range(count if layout.matrix == NULL else 0):
            column, out = &layout.columns[first + at], space.packed + at * self.stride
            given = column.values
            if column.single:
                scale_column(<const float*>given, self.center[column.term],
                             self.roots[column.term], out, n_rows)
            else:
                scale_column(<const double*>given, self.center[column.term],
                             self.roots[column.term], out, n_rows)
            clear(out + n_rows, padded(n_rows) - n_rows)
        for row from 0 <= row < (0 if layout.matrix == NULL else n_rows) by GROUP:
            for at in range(GROUP):
                given = layout.matrix + min(row + at, n_rows - 1) * layout.row_stride
                out = space.weighted + at * DEPTH
                if layout.single:
                    scale_row(<const float*>given + first, &self.center[first],
                              &self.roots[first], out, count)
                else:
                    scale_row(<const double*>given + first, &self.center[first],
                              &self.roots[first], out, count)
            transpose(space.weighted, DEPTH, space.packed + row, self.stride, GROUP, count)

    cdef void multiply(
        self, const double* panel, Py_ssize_t depth, Py_ssize_t low, Py_ssize_t high
    ) noexcept nogil:
        cdef Product product = Product(
            self.out + low * self.stride, self.stride, panel + low, 1, self.stride, panel,
            self.stride, depth,
        )
        multiply_add(product, high - low, low)
        product.out += low
        product.right += low
        multiply_add(product, high - low, high - low, True)

    cdef void add_scattered(
        self, double* panel, Py_ssize_t first, Py_ssize_t last, Py_ssize_t low, Py_ssize_t high
    ) noexcept nogil:
        cdef Py_ssize_t term, start, stop, entry, other, depth = 0
        cdef double* out
        cdef double value
        for term in range(first, last):
            start, stop = self.starts[term], self.stops[term]
            if (stop - start) * COMMON > self.model.layout.n_rows:
                out = panel + depth * self.stride
                clear(out, self.stride)
                for entry in range(start, stop):
                    out[self.holders[entry]] = self.values[entry] * self.roots[term]
                depth += 1
                if depth == DEPTH:
                    self.multiply(panel, depth, low, high)
                    depth = 0
                continue
            for entry in range(start, stop):
                if low <= self.holders[entry] < high:
                    out = self.out + self.holders[entry] * self.stride
                    value = self.values[entry] * self.roots[term] * self.roots[term]
                    for other in range(start, entry + 1):
                        out[self.holders[other]] += value * self.values[other]
        self.multiply(panel, depth, low, high)

    def run(self, n_threads=None):
        """The products, with each row padded with zeros to whole cache lines."""
        cdef Py_ssize_t first, row, column, n_rows = self.rows.n_rows, stride = self.stride
        cdef double* out = self.out
        free(self.add_all(n_threads).memory)
        for first from 0 <= first < n_rows by GROUP:
            transpose(
                out + first * stride, stride, out + first, stride,
                min(<Py_ssize_t>GROUP, n_rows - first), first,
            )
            for row in range(first, min(first + GROUP, n_rows)):
                for column in range(first, row):
                    out[column * stride + row] = out[row * stride + column]
                clear(out + row * stride + n_rows, stride - n_rows)
        return self.products


cdef inline void scale_column(
    const real* values, double center, double factor, double* out, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(count):
        out[at] = (values[at] - center) * factor


cdef inline void scale_row(
    const real* values, const double* center, const double* factors, double* out, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(count):
        out[at] = (values[at] - center[at]) * factors[at]
