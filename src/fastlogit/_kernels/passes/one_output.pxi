# X coef (forward) and Xᵀ residual (backward) for one output, which is the case of two classes.
#
# Both read the user's buffers in place. Memory would be idle while a tile is worked on, so forward
# prefetches one half of a later tile and backward prefetches the other.
#
# Needs tiles.pxi: Tile, GROUP, FEW_COLUMNS, fetch_*, gather_column;
# sparse_rows.pxi: walk_sparse; shared/products.pxi: Width.

from fastlogit._kernels.rows cimport Column, Factor, Layout
from fastlogit._kernels.shared.vectors cimport add_vectors, inner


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
        if fetch_all:
            fetch_rows(layout, tile, first, GROUP)
        else:
            fetch_rows(layout, tile, first // 2, GROUP // 2)
        for at from 0 <= at < GROUP by LANES:
            v_store(logits + first + at, v_add(v_load(logits + first + at), v_sum_each(sums + at)))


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


cdef inline const char* column_ahead(
    const Layout* layout, const Tile* tile, Py_ssize_t slot, bint forward, bint fetch_all
) noexcept nogil:
    """What to prefetch while reading a column, or NULL."""
    cdef Py_ssize_t row = tile.rows[tile.size]
    if layout.n_columns > FEW_COLUMNS:  # then, a later column of this same tile
        slot, row = slot + 3, tile.rows[0]
        if slot >= layout.n_columns:
            return NULL
    elif not fetch_all and forward != slot & 1:
        return NULL
    return layout.columns[slot].values + row * (4 if layout.columns[slot].single else 8)


cdef inline void forward_column(
    const real* values, Py_ssize_t size, double center, double coef, double* logits,
    const char* ahead,
) noexcept nogil:
    cdef Py_ssize_t first, at
    cdef vec middle = v_set(center), weight = v_set(coef)
    for first from 0 <= first < size by GROUP:
        if ahead != NULL:
            prefetch(ahead + first * sizeof(real))
        for at from first <= at < first + GROUP by LANES:
            v_store(
                logits + at, v_fma(v_sub(v_read(values + at), middle), weight, v_load(logits + at))
            )


cdef inline double backward_column(
    const real* values, Py_ssize_t size, double center, const double* residual,
    const char* ahead,
) noexcept nogil:
    cdef vec[GROUP] sums
    cdef vec middle = v_set(center)
    cdef Py_ssize_t first, at
    for at in range(GROUP // LANES):
        sums[at] = v_zero()
    for first from 0 <= first < size by GROUP:
        if ahead != NULL:
            prefetch(ahead + first * sizeof(real))
        for at in range(GROUP // LANES):
            sums[at] = v_fma(
                v_sub(v_read(values + first + at * LANES), middle),
                v_load(residual + first + at * LANES),
                sums[at],
            )
    for at in range(1, GROUP // LANES):
        sums[0] = v_add(sums[0], sums[at])
    return v_sum(sums[0])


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
    elif layout.indptr != NULL and layout.most_entries:
        walk_sparse(layout, tile, coef, logits, packed, False)
    for slot in range(layout.n_columns):
        column = &layout.columns[slot]
        term, values = column.term, column.values
        if not tile.consecutive:
            gather_column(tile, column, center[term], packed + slot * size, 1)
            add_vectors(logits, coef[term], packed + slot * size, size)
        elif column.single:
            forward_column(
                <const float*>values + rows[0], size, center[term], coef[term], logits,
                column_ahead(layout, tile, slot, True, fetch_all),
            )
        else:
            forward_column(
                <const double*>values + rows[0], size, center[term], coef[term], logits,
                column_ahead(layout, tile, slot, True, fetch_all),
            )
    for slot in range(layout.n_factors):
        factor = layout.factors[slot]
        fetch_levels(tile, factor.terms)
        if factor.values == NULL:
            for at in range(size):
                logits[at] += coef[factor.terms[rows[at]]]
        else:
            for at in range(size):
                logits[at] += coef[factor.terms[rows[at]]] * factor.values[rows[at]]


cdef inline void backward_factors(
    const Factor* factors, const Tile* tile, const double* residual, double* gradient, Width* _count
) noexcept nogil:
    cdef Factor[3] held
    cdef Py_ssize_t[3] terms
    cdef Py_ssize_t at, row
    cdef size_t slot
    cdef double value
    for slot in range(sizeof(Width)):
        held[slot] = factors[slot]
    for at in range(tile.count):
        row, value = tile.rows[at], residual[at]
        for slot in range(sizeof(Width)):
            terms[slot] = held[slot].terms[row]
        for slot in range(sizeof(Width)):
            gradient[terms[slot]] += (
                value if held[slot].values == NULL else value * held[slot].values[row]
            )


cdef void backward_one(
    const Layout* layout, const Tile* tile, const double* center, const double* residual,
    double* gradient, double* packed,
) noexcept nogil:
    """gradient += Xᵀ residual, after `forward_one`. `gradient[-1]` takes what belongs nowhere."""
    cdef const Column* column
    cdef const Py_ssize_t* rows = tile.rows
    cdef Py_ssize_t slot, term, left, size = tile.size
    if layout.matrix != NULL and layout.single:
        backward_rows(layout, tile, center, residual, gradient, <float*>NULL)
    elif layout.matrix != NULL:
        backward_rows(layout, tile, center, residual, gradient, <double*>NULL)
    elif layout.indptr != NULL and layout.most_entries:
        walk_sparse(layout, tile, residual, gradient, packed, True)
    for slot in range(layout.n_columns):
        column = &layout.columns[slot]
        term = column.term
        if not tile.consecutive:
            gradient[term] += inner(packed + slot * size, residual, size)
        elif column.single:
            gradient[term] += backward_column(
                <const float*>column.values + rows[0], size, center[term], residual,
                column_ahead(layout, tile, slot, False, False),
            )
        else:
            gradient[term] += backward_column(
                <const double*>column.values + rows[0], size, center[term], residual,
                column_ahead(layout, tile, slot, False, False),
            )
    fetch_terms(layout, tile, gradient, 1)
    # Several factors at a time, so that repeats of one level do not wait on each other.
    slot = 0
    while slot < layout.n_factors:
        left = layout.n_factors - slot
        if left == 1:
            backward_factors(layout.factors + slot, tile, residual, gradient, <One*>NULL)
        elif left == 2 or left == 4:
            backward_factors(layout.factors + slot, tile, residual, gradient, <Two*>NULL)
        else:
            backward_factors(layout.factors + slot, tile, residual, gradient, <Three*>NULL)
        slot += 2 if left == 4 else 3
