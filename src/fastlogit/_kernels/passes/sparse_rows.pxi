# X coef and Xᵀ residual for one output, where X is in CSR form.
#
# The processor cannot predict where a short row ends, and a wrong guess costs more than the row.
# So a tile with few entries is read as one run, and is cut into rows in a buffer.
#
# Needs tiles.pxi: Tile.

from fastlogit._kernels.rows cimport Layout, index


cdef enum:
    RUN = 2048  # the most entries in that buffer: 16 kB, half of a first-level cache

cdef double[16] ONES_THEN_ZEROS = [1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0]
cdef double[2] KEEP = [0, 1]


cdef void forward_run(
    Py_ssize_t n_rows, const index* starts, const index* indices, const real* values,
    const double* coef, double* logits, double* products,
) noexcept nogil:
    """`indices` and `values` begin at the first row."""
    cdef Py_ssize_t first, at, entry, stop, count = starts[n_rows] - starts[0]
    cdef vec[LANES] sums
    cdef vec total
    for entry in range(count):
        products[entry] = values[entry] * coef[indices[entry]]
    v_store(products + count, v_zero())
    for first from 0 <= first < n_rows by LANES:
        for at in range(LANES):
            entry, stop = starts[first + at] - starts[0], starts[first + at + 1] - starts[0]
            total = v_zero()
            while entry + LANES < stop:
                total = v_add(total, v_load(products + entry))
                entry += LANES
            sums[at] = v_fma(
                v_load(products + entry), v_load(&ONES_THEN_ZEROS[8 - (stop - entry)]), total
            )
        v_store(logits + first, v_add(v_load(logits + first), v_sum_each(sums)))


cdef void backward_run(
    Py_ssize_t n_rows, const index* starts, const index* indices, const real* values,
    const double* residual, double* gradient, double* factors,
) noexcept nogil:
    cdef Py_ssize_t at, entry, stop
    for at in range(n_rows):  # the next row overwrites what is too much
        entry, stop = starts[at] - starts[0], starts[at + 1] - starts[0]
        v_store(factors + entry, v_set(residual[at]))
        while entry + LANES < stop:
            entry += LANES
            v_store(factors + entry, v_set(residual[at]))
    for entry in range(starts[n_rows] - starts[0]):
        gradient[indices[entry]] += factors[entry] * values[entry]


cdef void forward_sparse(
    const Tile* tile, const index* indptr, const index* indices, const real* values,
    const double* coef, double* logits,
) noexcept nogil:
    cdef Py_ssize_t at, part, entry, stop, last, ahead = 512
    cdef double[4] sums
    for at in range(tile.count):
        entry, stop = indptr[tile.rows[at]], indptr[tile.rows[at] + 1]
        if not tile.consecutive:  # then the row at this place of a later tile is prefetched
            ahead = indptr[tile.rows[tile.size + at]] - entry
            prefetch(values + stop + ahead)
            prefetch(indices + stop + ahead)
        for part in range(4):
            sums[part] = 0
        while entry + 4 <= stop:
            prefetch(values + entry + ahead)
            prefetch(indices + entry + ahead)
            for part in range(4):
                sums[part] += values[entry + part] * coef[indices[entry + part]]
            entry += 4
        # The last few go without a branch, as a row's length cannot be predicted.
        for part in range(3):
            last = max(0, min(entry + part, stop - 1))
            sums[part] += KEEP[entry + part < stop] * values[last] * coef[indices[last]]
        logits[at] += (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef void backward_sparse(
    const Tile* tile, const index* indptr, const index* indices, const real* values,
    const double* residual, double* gradient,
) noexcept nogil:
    cdef Py_ssize_t at, part, entry, stop, last
    cdef double factor
    for at in range(tile.count):
        entry, stop, factor = indptr[tile.rows[at]], indptr[tile.rows[at] + 1], residual[at]
        while entry + 4 <= stop:
            for part in range(4):
                gradient[indices[entry + part]] += factor * values[entry + part]
            entry += 4
        for part in range(3):
            last = max(0, min(entry + part, stop - 1))
            # What is past the end goes to the spare term.
            gradient[indices[last] | -(entry + part >= stop)] += factor * values[last]


cdef inline void walk_sparse_as(
    const Layout* layout, const Tile* tile, const double* given, double* out, double* buffer,
    bint backward, const index* indptr, const real* values,
) noexcept nogil:
    cdef const index* indices = <const index*>layout.indices
    cdef const index* starts = indptr + tile.rows[0]
    if tile.consecutive and starts[tile.size] - starts[0] <= RUN:
        indices, values = indices + starts[0], values + starts[0]
        if backward:
            backward_run(tile.size, starts, indices, values, given, out, buffer)
        else:
            forward_run(tile.size, starts, indices, values, given, out, buffer)
    elif backward:
        backward_sparse(tile, indptr, indices, values, given, out)
    else:
        forward_sparse(tile, indptr, indices, values, given, out)


cdef void walk_sparse(
    const Layout* layout, const Tile* tile, const double* given, double* out, double* buffer,
    bint backward,
) noexcept nogil:
    """`buffer` has room for RUN + LANES values."""
    cdef const int32_t* narrow = <const int32_t*>layout.indptr
    cdef const int64_t* wide = <const int64_t*>layout.indptr
    cdef const float* singles = <const float*>layout.values
    cdef const double* doubles = <const double*>layout.values
    if layout.wide_indices and layout.single:
        walk_sparse_as(layout, tile, given, out, buffer, backward, wide, singles)
    elif layout.wide_indices:
        walk_sparse_as(layout, tile, given, out, buffer, backward, wide, doubles)
    elif layout.single:
        walk_sparse_as(layout, tile, given, out, buffer, backward, narrow, singles)
    else:
        walk_sparse_as(layout, tile, given, out, buffer, backward, narrow, doubles)
