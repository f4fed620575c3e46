# X coef (forward) and Xᵀ residual (backward) for three or more classes.
#
# Vectors run along the dense terms or along the tile's rows, so that they are full even with few
# classes. A sparse or categorical entry updates all its classes at once.
#
# Needs linear_predictor.pxi: Model, Workspace, intercept_at, dense_at; tiles.pxi: Tile, pack_rows,
# fetch_terms, gather_column; shared/products.pxi: Product, Width, multiply_add, transpose.

from fastlogit._kernels.rows cimport Column, Layout, index, read_entries
from fastlogit._kernels.shared.runtime cimport row_length


cdef inline void inner_block(
    const Product* product, Py_ssize_t row, Py_ssize_t column, Width* _height
) noexcept nogil:
    cdef vec[3][LANES] sums
    cdef vec[3] strip
    cdef vec factor
    cdef const double* right[LANES]
    cdef size_t i
    cdef Py_ssize_t j, at
    cdef const double* left = product.left + row * product.left_stride
    cdef double* out = product.out + row * product.out_stride + column
    for j in range(LANES):
        right[j] = product.right + (column + j) * product.right_stride
        for i in range(sizeof(Width)):
            sums[i][j] = v_zero()
    for at from 0 <= at < product.depth by LANES:
        for i in range(sizeof(Width)):
            strip[i] = v_load(left + i * product.left_stride + at)
        for j in range(LANES):
            factor = v_load(right[j] + at)
            for i in range(sizeof(Width)):
                sums[i][j] = v_fma(factor, strip[i], sums[i][j])
    for i in range(sizeof(Width)):
        v_store(out, v_add(v_load(out), v_sum_each(sums[i])))
        out += product.out_stride


cdef void add_inners(
    const Product* product, Py_ssize_t n_rows, Py_ssize_t n_columns
) noexcept nogil:
    """As `multiply_add`, with right[j, p]. Both the depth and the columns go in whole vectors."""
    cdef Py_ssize_t row, column
    for column from 0 <= column < n_columns by LANES:
        for row from 0 <= row < n_rows by 3:
            if n_rows - row == 1:
                inner_block(product, row, column, <One*>NULL)
            elif n_rows - row == 2:
                inner_block(product, row, column, <Two*>NULL)
            else:
                inner_block(product, row, column, <Three*>NULL)


cdef inline bint should_transpose(const Model* model) noexcept nogil:
    """Whether transposing the packed tile costs less than the horizontal sums of inner products."""
    cdef Py_ssize_t depth = model.n_dense if model.layout.matrix != NULL else model.tile_rows
    return depth < (6 * model.n_outputs + 8 if LANES == 8 else 48)


cdef void multiply_transposed(
    const Model* model, Workspace* work, Product product, Py_ssize_t n_columns
) noexcept nogil:
    """`multiply_add`, where `right` is the transpose of what it takes."""
    if not should_transpose(model):
        add_inners(&product, model.n_outputs, n_columns)
        return
    cdef Py_ssize_t stride = row_length(n_columns)
    transpose(
        product.right, product.right_stride, work.transposed, stride, padded(n_columns),
        padded(product.depth),
    )
    product.right, product.right_stride = work.transposed, stride
    multiply_add(product, model.n_outputs, n_columns)


cdef void forward_dense(const Model* model, Workspace* work) noexcept nogil:
    """Pack the tile's dense terms as the design holds them, and add their share to the logits."""
    cdef const Layout* layout = model.layout
    cdef const Tile* tile = &work.tile
    cdef const Column* column
    cdef Py_ssize_t at, dense_stride = row_length(model.n_dense), stride = work.link.stride
    cdef Product product = Product(
        work.link.logits, stride, model.coef + dense_at(model), dense_stride, 1, work.packed,
        stride, model.n_dense,
    )
    if layout.matrix != NULL:
        pack_rows(layout, tile, model.center, NULL, model.n_dense, work.packed, dense_stride)
        product.right_stride = dense_stride
        if not model.is_constant:
            multiply_transposed(model, work, product, tile.size)
        return
    for at in range(layout.n_columns):
        column = &layout.columns[at]
        gather_column(tile, column, model.center[column.term], work.packed + at * stride, 1)
    if not model.is_constant:
        multiply_add(product, model.n_outputs, tile.size)


cdef void backward_dense(const Model* model, Workspace* work, double* gradient) noexcept nogil:
    cdef Py_ssize_t dense_stride = row_length(model.n_dense), stride = work.link.stride
    cdef Product product = Product(
        gradient, dense_stride, work.link.residual, stride, 1, work.packed, stride, work.tile.size
    )
    if model.layout.matrix != NULL:
        product.right_stride = dense_stride
        multiply_add(product, model.n_outputs, model.n_dense)
    else:
        multiply_transposed(model, work, product, model.n_dense)


cdef inline void walk_strip(
    const index* terms, const real* values, Py_ssize_t count, double* table, Py_ssize_t width,
    double* outputs, bint backward, Width* _vectors,
) noexcept nogil:
    """A few vectors of a row's `outputs` stay in registers while its entries go by."""
    cdef vec[3] held
    cdef vec value, factor
    cdef double* place
    cdef const double* other
    cdef Py_ssize_t entry
    cdef size_t i
    for i in range(sizeof(Width)):
        held[i] = v_load(outputs + i * LANES)
    if backward:
        for entry in range(count):
            place, value = table + terms[entry] * width, v_set(values[entry])
            for i in range(sizeof(Width)):
                v_store(place + i * LANES, v_fma(value, held[i], v_load(place + i * LANES)))
        return
    # Entries go in pairs, so that a sum waits for the one before it only half as often.
    for entry from 0 <= entry < count - 1 by 2:
        place, value = table + terms[entry] * width, v_set(values[entry])
        other, factor = table + terms[entry + 1] * width, v_set(values[entry + 1])
        for i in range(sizeof(Width)):
            held[i] = v_add(held[i], v_fma(
                value, v_load(place + i * LANES), v_mul(factor, v_load(other + i * LANES))
            ))
    if count & 1:
        place, value = table + terms[count - 1] * width, v_set(values[count - 1])
        for i in range(sizeof(Width)):
            held[i] = v_fma(value, v_load(place + i * LANES), held[i])
    for i in range(sizeof(Width)):
        v_store(outputs + i * LANES, held[i])


cdef inline void walk_row(
    const index* terms, const real* values, Py_ssize_t count, double* table, Py_ssize_t stride,
    double* outputs, Py_ssize_t width, bint backward,
) noexcept nogil:
    """`table` has a row of `stride` values for each term, of which this uses `width`."""
    cdef Py_ssize_t k
    for k from 0 <= k < width by 3 * LANES:
        if width - k == LANES:
            walk_strip(terms, values, count, table + k, stride, outputs + k, backward, <One*>NULL)
        elif width - k == 2 * LANES:
            walk_strip(terms, values, count, table + k, stride, outputs + k, backward, <Two*>NULL)
        else:
            walk_strip(terms, values, count, table + k, stride, outputs + k, backward, <Three*>NULL)


cdef inline bint is_usual_csr(const Layout* layout) noexcept nogil:
    """Whether it has 32-bit indices and float64 values, for which loops read it in place."""
    return layout.indptr != NULL and not (layout.wide_indices or layout.single)


cdef void walk_scattered(
    const Model* model, Workspace* work, double* table, bint backward
) noexcept nogil:
    """`by_row` += X `table`, or `table` += Xᵀ `by_row`, for the sparse and categorical terms."""
    cdef const Layout* layout = model.layout
    cdef const int32_t* indptr = <const int32_t*>layout.indptr
    cdef Py_ssize_t at, row, count, width = model.width
    cdef bint in_place = is_usual_csr(layout)
    fetch_terms(layout, &work.tile, table, width)
    for at in range(work.tile.count):
        row = work.tile.rows[at]
        if indptr != NULL and not (backward or work.tile.consecutive):
            fetch_entries(layout, work.tile.rows[work.tile.size + at], 1)
        if in_place:
            walk_row(
                <const int32_t*>layout.indices + indptr[row],
                <const double*>layout.values + indptr[row], indptr[row + 1] - indptr[row], table,
                width, work.by_row + at * width, width, backward,
            )
        else:
            count = read_entries(layout, row, work.entry_terms, work.entry_values)
            walk_row(
                <const int64_t*>work.entry_terms, <const double*>work.entry_values, count, table,
                width, work.by_row + at * width, width, backward,
            )


cdef void forward_scattered(const Model* model, Workspace* work) noexcept nogil:
    """Set the logits to the intercepts and the share of the sparse and categorical terms."""
    cdef const Tile* tile = &work.tile
    cdef const double* intercept = model.coef + intercept_at(model)
    cdef Py_ssize_t at, k, width = model.width
    for at in range(tile.size):
        for k from 0 <= k < width by LANES:
            v_store(work.by_row + at * width + k, v_load(intercept + k))
    walk_scattered(model, work, model.coef, False)
    transpose(work.by_row, width, work.link.logits, work.link.stride, tile.size, width)


cdef void backward_scattered(const Model* model, Workspace* work, double* gradient) noexcept nogil:
    cdef Py_ssize_t width = model.width
    transpose(work.link.residual, work.link.stride, work.by_row, width, width, work.tile.size)
    walk_scattered(model, work, gradient, True)


cdef void exchange_dense(
    const Model* model, double* theta, double* coef, bint outward
) noexcept nogil:
    """Copy the dense terms between θ's layout and the model's."""
    cdef const Layout* layout = model.layout
    cdef Py_ssize_t k, slot, n_dense = model.n_dense
    cdef double* terms
    cdef double* slots
    for k in range(model.n_outputs):
        terms = theta + k * (layout.n_terms + 1) + 1
        slots = coef + dense_at(model) + k * row_length(n_dense)
        if layout.matrix != NULL:
            memcpy(
                terms if outward else slots, slots if outward else terms, n_dense * sizeof(double)
            )
        for slot in range(layout.n_columns):
            if outward:
                terms[layout.columns[slot].term] = slots[slot]
            else:
                slots[slot] = terms[layout.columns[slot].term]
