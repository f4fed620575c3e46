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
    const double* coef, double* logits, Py_ssize_t n_stored,
) noexcept nogil:
    cdef Py_ssize_t first, at, entry, stop, ahead = 512
    cdef const Py_ssize_t* rows = tile.rows
    cdef vec[LANES] sums
    cdef vec total, last
    for first from 0 <= first < tile.size by LANES:
        for at in range(LANES):
            entry, stop = indptr[rows[first + at]], indptr[rows[first + at] + 1]
            if not tile.consecutive:  # then the row at this place of a later tile is prefetched
                ahead = indptr[rows[tile.size + first + at]] - entry
            total = v_zero()
            while entry + LANES < stop:
                prefetch(values + entry + ahead)
                prefetch(indices + entry + ahead)
                total = v_fma(v_read(values + entry), v_pick(coef, indices + entry), total)
                entry += LANES
            prefetch(values + stop + ahead)
            prefetch(indices + stop + ahead)
            # The last few go without a branch, as a row's length cannot be predicted. They are read
            # with the start of the next row, which is masked.
            if entry + LANES <= n_stored:
                last = v_mul(v_read(values + entry), v_load(&ONES_THEN_ZEROS[8 - (stop - entry)]))
                total, entry = v_fma(last, v_pick(coef, indices + entry), total), stop
            sums[at] = total
            while entry < stop:
                logits[first + at] += values[entry] * coef[indices[entry]]
                entry += 1
        v_store(logits + first, v_add(v_load(logits + first), v_sum_each(sums)))


cdef void backward_sparse(
    const Tile* tile, const index* indptr, const index* indices, const real* values,
    const double* residual, double* gradient,
) noexcept nogil:
    cdef Py_ssize_t at, entry
    cdef double factor
    for at in range(tile.count):
        factor = residual[at]
        for entry in range(indptr[tile.rows[at]], indptr[tile.rows[at] + 1]):
            gradient[indices[entry]] += factor * values[entry]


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
        forward_sparse(tile, indptr, indices, values, given, out, indptr[layout.n_rows])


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
