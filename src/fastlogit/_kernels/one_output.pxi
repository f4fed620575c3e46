# Two classes: a tile's logits (forward) and its share of the gradient (backward), straight from
# the user's buffers. Memory would idle while the tile is worked on, so forward fetches one half
# of the next tile and backward the other.

ctypedef fused index:
    int32_t
    int64_t


cdef void forward_rows(
    const Layout* layout, const Tile* tile, const double* center, const double* coef,
    double* logits, bint fetch_all, real* _type,
) noexcept nogil:
    cdef const real* rows[GROUP]
    cdef vec[GROUP] sums
    cdef vec middle, weight
    cdef Py_ssize_t first, at, term, tail = layout.n_terms % LANES, whole = layout.n_terms - tail
    for first from 0 <= first < tile.size by GROUP:
        for at in range(GROUP):
            rows[at] = <const real*>(layout.matrix + tile.rows[first + at] * layout.row_stride)
            sums[at] = v_zero()
        for term from 0 <= term < whole by LANES:
            middle, weight = v_load(center + term), v_load(coef + term)
            for at in range(GROUP):
                sums[at] = v_fma(v_sub(v_read(rows[at] + term), middle), weight, sums[at])
        if tail:
            middle, weight = v_load(center + whole), v_load(coef + whole)
            for at in range(GROUP):
                sums[at] = v_fma(
                    v_sub(v_read_part(rows[at] + whole, tail), middle), weight, sums[at]
                )
        fetch_rows(layout, tile, first if fetch_all else first // 2, GROUP if fetch_all else GROUP // 2)
        for at from 0 <= at < GROUP by LANES:
            v_store(logits + first + at, v_add(v_load(logits + first + at), v_sum_each(sums + at)))


cdef inline void fetch_rows(
    const Layout* layout, const Tile* tile, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t at, byte, length = layout.n_terms * (4 if layout.single else 8)
    cdef const char* row
    for at in range(count):
        row = layout.matrix + tile.rows[tile.size + first + at] * layout.row_stride
        for byte in range(0, min(length, <Py_ssize_t>1024), 64):
            prefetch(row + byte)


cdef void backward_rows(
    const Layout* layout, const Tile* tile, const double* center, const double* residual,
    double* gradient, real* _type,
) noexcept nogil:
    cdef const real* rows[GROUP]
    cdef vec[GROUP] factors
    cdef vec middle, total
    cdef Py_ssize_t first, at, term, tail = layout.n_terms % LANES, whole = layout.n_terms - tail
    for first from 0 <= first < tile.size by GROUP:
        for at in range(GROUP):
            rows[at] = <const real*>(layout.matrix + tile.rows[first + at] * layout.row_stride)
            factors[at] = v_set(residual[first + at])
        fetch_rows(layout, tile, (tile.size + first) // 2, GROUP // 2)
        for term from 0 <= term < whole by LANES:
            middle, total = v_load(center + term), v_zero()
            for at in range(GROUP):
                total = v_fma(v_sub(v_read(rows[at] + term), middle), factors[at], total)
            v_store(gradient + term, v_add(v_load(gradient + term), total))
        if tail:
            middle, total = v_load(center + whole), v_zero()
            for at in range(GROUP):
                total = v_fma(
                    v_sub(v_read_part(rows[at] + whole, tail), middle), factors[at], total
                )
            v_store(gradient + whole, v_add(v_load(gradient + whole), total))


cdef inline void forward_column(
    const real* values, Py_ssize_t size, double center, double coef, double* logits,
    const char* ahead,
) noexcept nogil:
    cdef Py_ssize_t first, at
    cdef vec middle = v_set(center), weight = v_set(coef)
    for first from 0 <= first < size by GROUP:
        prefetch(ahead + first * sizeof(real))
        for at from first <= at < first + GROUP by LANES:
            v_store(
                logits + at, v_fma(v_sub(v_read(values + at), middle), weight, v_load(logits + at))
            )


cdef inline double backward_column(
    const real* values, Py_ssize_t size, double center, const double* residual
) noexcept nogil:
    cdef vec[GROUP] sums
    cdef vec middle = v_set(center)
    cdef Py_ssize_t first, at
    for at in range(GROUP // LANES):
        sums[at] = v_zero()
    for first from 0 <= first < size by GROUP:
        for at in range(GROUP // LANES):
            sums[at] = v_fma(
                v_sub(v_read(values + first + at * LANES), middle),
                v_load(residual + first + at * LANES),
                sums[at],
            )
    for at in range(1, GROUP // LANES):
        sums[0] = v_add(sums[0], sums[at])
    return v_sum(sums[0])


cdef void forward_sparse(
    const Tile* tile, const index* indptr, const index* indices, const real* values,
    const double* coef, double* logits,
) noexcept nogil:
    cdef Py_ssize_t at, entry, stop
    cdef double even, odd
    for at in range(tile.count):
        entry, stop = indptr[tile.rows[at]], indptr[tile.rows[at] + 1]
        even = odd = 0
        while entry + 1 < stop:
            even += values[entry] * coef[indices[entry]]
            odd += values[entry + 1] * coef[indices[entry + 1]]
            entry += 2
        if entry < stop:
            even += values[entry] * coef[indices[entry]]
        logits[at] += even + odd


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
    const Layout* layout, const Tile* tile, const double* given, double* out, bint backward,
    const index* indptr, const real* values,
) noexcept nogil:
    if backward:
        backward_sparse(tile, indptr, <const index*>layout.indices, values, given, out)
    else:
        forward_sparse(tile, indptr, <const index*>layout.indices, values, given, out)


cdef void walk_sparse(
    const Layout* layout, const Tile* tile, const double* given, double* out, bint backward
) noexcept nogil:
    cdef const int32_t* narrow = <const int32_t*>layout.indptr
    cdef const int64_t* wide = <const int64_t*>layout.indptr
    if layout.wide_indices and layout.single:
        walk_sparse_as(layout, tile, given, out, backward, wide, <const float*>layout.values)
    elif layout.wide_indices:
        walk_sparse_as(layout, tile, given, out, backward, wide, <const double*>layout.values)
    elif layout.single:
        walk_sparse_as(layout, tile, given, out, backward, narrow, <const float*>layout.values)
    else:
        walk_sparse_as(layout, tile, given, out, backward, narrow, <const double*>layout.values)


cdef void forward_one(
    const Layout* layout, const Tile* tile, const double* center, const double* coef,
    double* logits, double* packed, bint fetch_all,
) noexcept nogil:
    """logits += X coef. `coef[-1]` is zero, for rows that have none of a factor's terms."""
    cdef const Column* column
    cdef Factor factor
    cdef const char* values
    cdef const Py_ssize_t* rows = tile.rows
    cdef Py_ssize_t at, slot, term, size = tile.size
    if layout.matrix != NULL and layout.single:
        forward_rows(layout, tile, center, coef, logits, fetch_all, <float*>NULL)
    elif layout.matrix != NULL:
        forward_rows(layout, tile, center, coef, logits, fetch_all, <double*>NULL)
    elif layout.indptr != NULL:
        walk_sparse(layout, tile, coef, logits, False)
    for slot in range(layout.n_columns):
        column = &layout.columns[slot]
        term, values = column.term, column.values
        if not tile.consecutive:
            gather_column(tile, column, center[term], packed + slot * size, 1)
            add_vectors(logits, coef[term], packed + slot * size, size)
        elif column.single:
            forward_column(
                <const float*>values + rows[0], size, center[term], coef[term], logits,
                values + 4 * rows[size],
            )
        else:
            forward_column(
                <const double*>values + rows[0], size, center[term], coef[term], logits,
                values + 8 * rows[size],
            )
    for slot in range(layout.n_factors):
        factor = layout.factors[slot]
        if factor.values == NULL:
            for at in range(size):
                logits[at] += coef[factor.terms[rows[at]]]
        else:
            for at in range(size):
                logits[at] += coef[factor.terms[rows[at]]] * factor.values[rows[at]]


cdef void backward_one(
    const Layout* layout, const Tile* tile, const double* center, const double* residual,
    double* gradient, const double* packed,
) noexcept nogil:
    """gradient += Xᵀ residual, after `forward_one`. `gradient[-1]` takes what belongs nowhere."""
    cdef const Column* column
    cdef const Factor* factor
    cdef const Py_ssize_t* rows = tile.rows
    cdef Py_ssize_t at, slot, term, row, size = tile.size
    cdef double value
    if layout.matrix != NULL and layout.single:
        backward_rows(layout, tile, center, residual, gradient, <float*>NULL)
    elif layout.matrix != NULL:
        backward_rows(layout, tile, center, residual, gradient, <double*>NULL)
    elif layout.indptr != NULL:
        walk_sparse(layout, tile, residual, gradient, True)
    for slot in range(layout.n_columns):
        column = &layout.columns[slot]
        term = column.term
        if not tile.consecutive:
            gradient[term] += inner(packed + slot * size, residual, size)
        elif column.single:
            gradient[term] += backward_column(
                <const float*>column.values + rows[0], size, center[term], residual
            )
        else:
            gradient[term] += backward_column(
                <const double*>column.values + rows[0], size, center[term], residual
            )
    if layout.n_factors == 0:
        return
    # Row by row, so that repeats of one level do not wait on each other.
    for at in range(tile.count):
        row, value = rows[at], residual[at]
        for slot in range(layout.n_factors):
            factor = &layout.factors[slot]
            gradient[factor.terms[row]] += (
                value if factor.values == NULL else value * factor.values[row]
            )
