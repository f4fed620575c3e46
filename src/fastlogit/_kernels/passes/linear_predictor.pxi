# The logits θ₀ + (x - center) · θ (forward) and their gradient (backward), for any design.
#
# This file lays out the coefficients and a thread's workspace, and picks the kernel for the
# number of outputs.
#
# Needs tiles.pxi: Tile, GROUP, FEW_COLUMNS; log_likelihood.pxi: Link; sparse_rows.pxi: RUN;
# one_output.pxi: forward_one, backward_one; many_outputs.pxi: forward_*, backward_*,
# exchange_dense, should_transpose; sweep.pxi: row_cost; shared/products.pxi: transpose.

from fastlogit._kernels.rows cimport Layout, Rows
from fastlogit._kernels.shared.runtime cimport (
    CACHE_LINE, Arena, clear, reserve_zeros, row_length, take, take_zeros,
)
from fastlogit._kernels.shared.vectors cimport inner


cdef enum:
    MOST_TILE_ROWS = 256  # so that each array of a tile's `Link` takes at most 2 kB an output


cdef struct Model:
    const Layout* layout
    Py_ssize_t n_outputs
    Py_ssize_t n_dense
    Py_ssize_t tile_rows
    # Coefficients and gradients hold `width` outputs for a spare term -1, for `n_by_term` terms and
    # for the intercept. With several outputs, the dense terms follow, in one row an output.
    Py_ssize_t width
    Py_ssize_t n_by_term  # all, or none if those rows hold them all
    double* coef
    double* center
    # Centring would fill a sparse row, so its sums are corrected afterwards. This is the centre of
    # the sparse terms alone, or NULL if that is zero.
    double* late_center
    bint is_constant  # all coefficients are zero, and the logits need not read X


cdef struct Workspace:
    Tile tile
    Link link
    double* packed
    double* transposed  # the transpose of `packed`
    double* by_row  # logits or residuals, with a row's outputs side by side
    Py_ssize_t* entry_terms
    double* entry_values


cdef inline Py_ssize_t intercept_at(const Model* model) noexcept nogil:
    return padded(model.n_by_term) * model.width


cdef inline Py_ssize_t dense_at(const Model* model) noexcept nogil:
    return intercept_at(model) + model.width


cdef inline Py_ssize_t coef_size(const Model* model) noexcept nogil:
    return dense_at(model) + (model.n_outputs > 1) * model.n_outputs * row_length(model.n_dense)


cdef inline Py_ssize_t front_padding(const Model* model) noexcept nogil:
    """Room for term -1 that keeps term 0 aligned."""
    return CACHE_LINE * model.width


cdef void lay_out(const Model* model, Workspace* work, Arena* arena) noexcept nogil:
    cdef Py_ssize_t rows = model.tile_rows, stride = row_length(rows)
    cdef Py_ssize_t outputs = model.width * stride  # spare rows let whole vectors be transposed
    cdef Py_ssize_t dense = stride * row_length(model.n_dense)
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
    work.packed = take(
        arena, max(0 if in_place else dense, 0 if model.layout.indptr == NULL else RUN + LANES)
    )
    work.transposed = take(arena, dense if model.n_outputs > 1 and should_transpose(model) else 0)
    if work.packed != NULL and model.n_outputs > 1 and model.layout.n_columns:
        # Zero the columns that pad the dense terms to whole vectors.
        clear(work.packed + model.n_dense * stride, dense - model.n_dense * stride)


cdef void forward(const Model* model, Workspace* work, bint only_forward) noexcept nogil:
    """Fill the link's logits."""
    cdef const double* intercept = model.coef + intercept_at(model)
    cdef double* logits = work.link.logits
    cdef Py_ssize_t at, k
    if model.n_outputs > 1 and model.layout.most_entries and not model.is_constant:
        forward_scattered(model, work)
    else:
        for k in range(model.n_outputs):
            for at from 0 <= at < work.tile.size by LANES:
                v_store(logits + k * work.link.stride + at, v_set(intercept[k]))
    # Dense terms are read in any case, since that packs or prefetches them for `backward`.
    if model.is_constant and not model.n_dense:
        return
    if model.n_outputs == 1:
        forward_one(
            model.layout, &work.tile, model.center, model.coef, logits, work.packed, only_forward
        )
    elif model.n_dense:
        forward_dense(model, work)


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
    if model.n_outputs == 1:
        backward_one(
            model.layout, &work.tile, model.center, work.link.residual, gradient, work.packed
        )
        return
    if model.n_dense:
        backward_dense(model, work, gradient + dense_at(model))
    if model.layout.most_entries:
        backward_scattered(model, work, gradient)


cdef Py_ssize_t tile_rows_for(const Layout* layout, Py_ssize_t n_outputs) noexcept:
    """The rows in a tile of about 10 kB, which fits the first-level cache with two more."""
    cdef Py_ssize_t fitting
    if layout.n_columns:  # each column must give a run of cache lines
        fitting = max(64, 1024 // layout.n_columns) if layout.n_columns <= FEW_COLUMNS else 256
    elif layout.matrix == NULL:
        fitting = 128 if layout.n_factors and n_outputs == 1 else 64
    elif n_outputs == 1:
        fitting = (2560 if layout.single else 1152) // layout.n_terms
    else:  # the coefficients are read once a tile
        fitting = max(48, 2048 // layout.n_terms)
    return max(<Py_ssize_t>GROUP, min(<Py_ssize_t>MOST_TILE_ROWS, fitting // GROUP * GROUP))


cdef inline bint all_zero(const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(count):
        if values[at] != 0:
            return False
    return True


cdef class Linear:
    """Logits θ₀ + (x - center) · θ. `theta` has a row an output: the intercept, then the terms."""

    cdef Rows rows
    cdef Arena arena
    cdef Model model
    cdef const double[::1] offset
    cdef public double row_cost

    cdef prepare(
        self, Rows rows, const double* center, const double* theta, Py_ssize_t n_outputs, offset
    ):
        cdef Model* model = &self.model
        cdef Py_ssize_t k, term, n_terms = rows.n_terms
        cdef double* intercept
        self.rows, self.offset = rows, offset
        if offset is not None and (n_outputs != 1 or self.offset.shape[0] != rows.n_rows):
            raise ValueError("An offset needs two classes and one value a row.")
        model.layout, model.n_dense, model.n_outputs = &rows.layout, rows.n_dense, n_outputs
        model.width = 1 if n_outputs == 1 else padded(n_outputs)
        model.tile_rows = tile_rows_for(model.layout, n_outputs)
        model.n_by_term = n_terms if n_outputs == 1 or rows.n_dense < n_terms else 0
        cdef bint is_mixed = model.layout.indptr != NULL and model.n_dense > 0
        cdef Py_ssize_t centers = (1 + is_mixed) * padded(n_terms)
        model.center = reserve_zeros(&self.arena, centers + front_padding(model) + coef_size(model))
        model.coef = model.center + centers + front_padding(model)
        memcpy(model.center, center, n_terms * sizeof(double))
        model.late_center = model.center + is_mixed * padded(n_terms)
        if is_mixed:
            memcpy(model.late_center, center, n_terms * sizeof(double))
            for term in range(model.n_dense):
                model.late_center[model.layout.columns[term].term] = 0
        if model.layout.indptr == NULL or all_zero(model.late_center, n_terms):
            model.late_center = NULL
        intercept = model.coef + intercept_at(model)
        transpose(theta + 1, n_terms + 1, model.coef, model.width, n_outputs, model.n_by_term)
        if n_outputs > 1:
            exchange_dense(model, <double*>theta, model.coef, False)
        for k in range(n_outputs):
            intercept[k] = theta[k * (n_terms + 1)]
            if model.late_center != NULL:
                intercept[k] -= inner(model.late_center, theta + k * (n_terms + 1) + 1, n_terms)
        self.row_cost = row_cost(n_terms, rows.n_dense, rows.entries_per_row, n_outputs)

    cdef void skip_zeros(self, const double* theta) noexcept:
        """Spare the products with X if `theta`, as given to `prepare`, has only intercepts."""
        cdef Py_ssize_t k, n_terms = self.rows.n_terms
        for k in range(self.model.n_outputs):
            if not all_zero(theta + k * (n_terms + 1) + 1, n_terms):
                return
        self.model.is_constant = True

    def __dealloc__(self):
        free(self.arena.memory)

    cdef void logits(self, Workspace* work, bint only_forward) noexcept nogil:
        forward(&self.model, work, only_forward)
        self.add_offset(work)

    cdef inline void add_offset(self, Workspace* work) noexcept nogil:
        cdef Py_ssize_t at
        if self.offset is not None:
            for at in range(work.tile.size):
                work.link.logits[at] += self.offset[work.tile.rows[at]]
