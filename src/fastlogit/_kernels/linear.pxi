# The linear part of the model, for any design and any number of outputs.

cdef enum:
    MOST_TILE_ROWS = 256


cdef struct Model:
    const Layout* layout
    Py_ssize_t n_outputs
    Py_ssize_t n_dense
    Py_ssize_t tile_rows
    # Coefficients and gradients hold `width` outputs a term, then the intercept at term
    # `padded(n_terms)`, after a spare term -1.
    Py_ssize_t width
    double* coef
    double* center


cdef struct Workspace:
    Tile tile
    Link link
    double* packed
    double* by_row  # logits or residuals, with a row's outputs side by side
    Py_ssize_t* entry_terms
    double* entry_values


cdef inline Py_ssize_t intercept_at(const Model* model) noexcept nogil:
    return padded(model.layout.n_terms) * model.width


cdef inline Py_ssize_t lead_in(const Model* model) noexcept nogil:
    """Room for term -1 that keeps term 0 aligned."""
    return LINE * model.width


cdef void lay_out(const Model* model, Workspace* work, Arena* arena) noexcept nogil:
    cdef Py_ssize_t rows = model.tile_rows, stride = row_length(rows)
    cdef Py_ssize_t outputs = model.width * stride  # the spare lines let whole vectors turn
    cdef bint in_place = model.n_outputs == 1 and model.layout.matrix != NULL
    work.tile.rows = <Py_ssize_t*>take(arena, 2 * rows)
    work.link.stride = stride
    work.link.target = take(arena, rows)
    work.link.weight = take(arena, rows)
    work.link.logits = take(arena, outputs)
    work.link.residual = take_zeros(arena, outputs)
    work.link.curvature = take(arena, outputs)
    work.link.probability = take(arena, outputs)
    work.by_row = take(arena, rows * model.width)
    work.entry_terms = <Py_ssize_t*>take(arena, model.layout.most_entries)
    work.entry_values = take(arena, model.layout.most_entries)
    if model.layout.indptr != NULL:
        work.packed = take(arena, RUN + LANES)
    else:
        work.packed = take(arena, 0 if in_place else stride * row_length(model.n_dense))


cdef void multiply_dense(
    const Model* model, Workspace* work, double* gradient
) noexcept nogil:
    """The packed tile times the coefficients or, for a `gradient`, its transpose times `by_row`."""
    cdef const Layout* layout = model.layout
    cdef Py_ssize_t width = model.width, size = work.tile.size
    cdef Py_ssize_t row_step = row_length(model.n_dense), slot_step = 1
    cdef Py_ssize_t term = 0, first = 0, count = model.n_dense
    cdef const double* packed
    while first < model.n_dense:
        if layout.matrix == NULL:
            # Numeric columns lie between categoricals' terms: take a run of neighbours.
            row_step, slot_step = 1, work.link.stride
            term, count = layout.columns[first].term, 1
            while first + count < model.n_dense and (
                layout.columns[first + count].term == term + count
            ):
                count += 1
        packed = work.packed + first * slot_step
        if gradient == NULL:
            multiply_add(
                Product(
                    work.by_row, width, packed, row_step, slot_step,
                    model.coef + term * width, width, count,
                ),
                size, width,
            )
        else:
            multiply_add(
                Product(
                    gradient + term * width, width, packed, slot_step, row_step,
                    work.by_row, width, size,
                ),
                count, width,
            )
        first += count


cdef void forward(const Model* model, Workspace* work, bint only_forward) noexcept nogil:
    """Fill the link's logits."""
    cdef const Layout* layout = model.layout
    cdef const Tile* tile = &work.tile
    cdef const Column* column
    cdef const double* intercept = model.coef + intercept_at(model)
    cdef double* logits = work.link.logits
    cdef Py_ssize_t at, k, entry, width = model.width, stride = work.link.stride
    if model.n_outputs == 1:
        for at from 0 <= at < tile.size by LANES:
            v_store(logits + at, v_set(intercept[0]))
        forward_one(layout, tile, model.center, model.coef, logits, work.packed, only_forward)
        return
    for at in range(tile.size):
        for k from 0 <= k < width by LANES:
            v_store(work.by_row + at * width + k, v_load(intercept + k))
    if layout.matrix != NULL:
        pack_rows(
            layout, tile, model.center, NULL, model.n_dense, work.packed, row_length(model.n_dense)
        )
    for at in range(layout.n_columns):
        column = &layout.columns[at]
        gather_column(tile, column, model.center[column.term], work.packed + at * stride, 1)
    multiply_dense(model, work, NULL)
    for at in range(tile.count if layout.most_entries else 0):
        for entry in range(
            read_entries(layout, tile.rows[at], work.entry_terms, work.entry_values)
        ):
            add_vectors(
                work.by_row + at * width, work.entry_values[entry],
                model.coef + work.entry_terms[entry] * width, width,
            )
    transpose(work.by_row, width, logits, stride, tile.size, width)


cdef void sum_residuals(const Model* model, Workspace* work, double* gradient) noexcept nogil:
    """The intercepts' part of the gradient."""
    cdef Py_ssize_t at, k
    cdef vec total
    for k in range(model.n_outputs):
        total = v_zero()
        for at from 0 <= at < work.tile.size by LANES:
            total = v_add(total, v_load(work.link.residual + k * work.link.stride + at))
        gradient[intercept_at(model) + k] += v_sum(total)


cdef void backward(const Model* model, Workspace* work, double* gradient) noexcept nogil:
    """Add the link's residuals, times the rows, to `gradient`."""
    cdef const Layout* layout = model.layout
    cdef const Tile* tile = &work.tile
    cdef const double* residual = work.link.residual
    cdef Py_ssize_t at, entry, width = model.width, stride = work.link.stride
    if model.n_outputs == 1:
        backward_one(layout, tile, model.center, residual, gradient, work.packed)
        return
    transpose(residual, stride, work.by_row, width, width, tile.size)
    multiply_dense(model, work, gradient)
    for at in range(tile.count if layout.most_entries else 0):
        for entry in range(
            read_entries(layout, tile.rows[at], work.entry_terms, work.entry_values)
        ):
            add_vectors(
                gradient + work.entry_terms[entry] * width, work.entry_values[entry],
                work.by_row + at * width, width,
            )


cdef Py_ssize_t tile_rows_for(const Layout* layout, Py_ssize_t n_outputs) noexcept:
    """About 10 kB, so that the first-level cache holds it beside two that are on their way."""
    cdef Py_ssize_t fitting
    if layout.n_columns:  # each column must give a run of cache lines
        fitting = max(64, 1024 // layout.n_columns) if layout.n_columns <= FEW_COLUMNS else 256
    elif layout.matrix == NULL:
        fitting = 64
    elif n_outputs == 1:
        fitting = (2560 if layout.single else 1152) // layout.n_terms
    else:  # the coefficients are read once a tile
        fitting = max(32, 2048 // layout.n_terms)
    return max(<Py_ssize_t>GROUP, min(<Py_ssize_t>MOST_TILE_ROWS, fitting // GROUP * GROUP))


cdef class Linear:
    """Logits θ₀ + (x - center) · θ. `theta` has a line an output: the intercept, then the terms."""

    cdef Rows rows
    cdef Arena arena
    cdef Model model
    cdef const double[::1] offset
    cdef public double row_cost

    cdef prepare(
        self, Rows rows, cnp.ndarray center, cnp.ndarray theta, Py_ssize_t n_outputs, offset
    ):
        cdef Model* model = &self.model
        cdef Py_ssize_t k, term, n_terms = rows.n_terms
        cdef const double* given = doubles(theta, n_outputs * (n_terms + 1))
        cdef double* intercept
        self.rows, self.offset = rows, offset
        if offset is not None and (n_outputs != 1 or self.offset.shape[0] != rows.n_rows):
            raise ValueError("An offset needs two classes and one value a row.")
        model.layout, model.n_dense, model.n_outputs = &rows.layout, rows.n_dense, n_outputs
        model.width = 1 if n_outputs == 1 else padded(n_outputs)
        model.tile_rows = tile_rows_for(model.layout, n_outputs)
        model.center = reserve_zeros(
            &self.arena, padded(n_terms) + lead_in(model) + intercept_at(model) + model.width
        )
        model.coef = model.center + padded(n_terms) + lead_in(model)
        memcpy(model.center, doubles(center, n_terms), n_terms * sizeof(double))
        intercept = model.coef + intercept_at(model)
        transpose(given + 1, n_terms + 1, model.coef, model.width, n_outputs, n_terms)
        for k in range(n_outputs):
            intercept[k] = given[k * (n_terms + 1)]
            if model.layout.indptr != NULL:  # centring would fill a sparse row
                intercept[k] -= inner(model.center, given + k * (n_terms + 1) + 1, n_terms)
        self.row_cost = row_cost(n_terms, rows.n_dense, rows.entries_per_row, n_outputs)

    def __dealloc__(self):
        free(self.arena.memory)

    cdef void logits(self, Workspace* work, bint only_forward) noexcept nogil:
        cdef Py_ssize_t at
        forward(&self.model, work, only_forward)
        if self.offset is not None:
            for at in range(work.tile.size):
                work.link.logits[at] += self.offset[work.tile.rows[at]]
