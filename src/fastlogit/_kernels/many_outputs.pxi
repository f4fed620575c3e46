# Three or more classes. Vectors run along the dense terms or along the tile's rows, so that few
# classes fill them too. A sparse or categorical entry updates all its classes at once.

cdef inline bint turns(const Model* model) noexcept nogil:
    """Whether transposing the packed tile costs less than adding up the lanes of inner products."""
    cdef Py_ssize_t depth = model.n_dense if model.layout.matrix != NULL else model.tile_rows
    return depth < (6 * model.n_outputs + 8 if LANES == 8 else 48)


cdef void multiply_turned(
    const Model* model, Workspace* work, Product product, Py_ssize_t n_columns
) noexcept nogil:
    """`multiply_add`, where `right` is the transpose of what it takes."""
    if not turns(model):
        add_inners(&product, model.n_outputs, n_columns)
        return
    cdef Py_ssize_t stride = row_length(n_columns)
    transpose(
        product.right, product.right_stride, work.turned, stride, padded(n_columns),
        padded(product.depth),
    )
    product.right, product.right_stride = work.turned, stride
    multiply_add(product, model.n_outputs, n_columns)


cdef void forward_dense(const Model* model, Workspace* work) noexcept nogil:
    """Pack the tile's dense terms as the design holds them, and add their share to the logits."""
    cdef const Layout* layout = model.layout
    cdef const Tile* tile = &work.tile
    cdef const Column* column
    cdef Py_ssize_t at, line = row_length(model.n_dense), stride = work.link.stride
    cdef Product product = Product(
        work.link.logits, stride, model.coef + dense_at(model), line, 1, work.packed, stride,
        model.n_dense,
    )
    if layout.matrix != NULL:
        pack_rows(layout, tile, model.center, NULL, model.n_dense, work.packed, line)
        product.right_stride = line
        multiply_turned(model, work, product, tile.size)
        return
    for at in range(layout.n_columns):
        column = &layout.columns[at]
        gather_column(tile, column, model.center[column.term], work.packed + at * stride, 1)
    multiply_add(product, model.n_outputs, tile.size)


cdef void backward_dense(const Model* model, Workspace* work, double* lines) noexcept nogil:
    cdef Py_ssize_t line = row_length(model.n_dense), stride = work.link.stride
    cdef Product product = Product(
        lines, line, work.link.residual, stride, 1, work.packed, stride, work.tile.size
    )
    if model.layout.matrix != NULL:
        product.right_stride = line
        multiply_add(product, model.n_outputs, model.n_dense)
    else:
        multiply_turned(model, work, product, model.n_dense)


cdef void forward_scattered(const Model* model, Workspace* work) noexcept nogil:
    """Set the logits to the intercepts and the share of the sparse and categorical terms."""
    cdef const Tile* tile = &work.tile
    cdef const double* intercept = model.coef + intercept_at(model)
    cdef Py_ssize_t at, k, entry, width = model.width
    for at in range(tile.size):
        for k from 0 <= k < width by LANES:
            v_store(work.by_row + at * width + k, v_load(intercept + k))
    for at in range(tile.count):
        for entry in range(
            read_entries(model.layout, tile.rows[at], work.entry_terms, work.entry_values)
        ):
            add_vectors(
                work.by_row + at * width, work.entry_values[entry],
                model.coef + work.entry_terms[entry] * width, width,
            )
    transpose(work.by_row, width, work.link.logits, work.link.stride, tile.size, width)


cdef void backward_scattered(const Model* model, Workspace* work, double* gradient) noexcept nogil:
    cdef const Tile* tile = &work.tile
    cdef Py_ssize_t at, entry, width = model.width
    transpose(work.link.residual, work.link.stride, work.by_row, width, width, tile.size)
    for at in range(tile.count):
        for entry in range(
            read_entries(model.layout, tile.rows[at], work.entry_terms, work.entry_values)
        ):
            add_vectors(
                gradient + work.entry_terms[entry] * width, work.entry_values[entry],
                work.by_row + at * width, width,
            )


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
