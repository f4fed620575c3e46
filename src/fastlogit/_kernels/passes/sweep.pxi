# The pass of a fit: the loss, its gradient and, if asked, its curvature, in one reading of X.
#
# Needs threads.pxi: Pass, Scratch; response.pxi: Response, check_range; tiles.pxi: choose_rows;
# log_likelihood.pxi: binary_loss, softmax_loss, damp_curvature, sum_reciprocals;
# linear_predictor.pxi: Model,
# Workspace and their layout, backward, sum_residuals; many_outputs.pxi: exchange_dense;
# curvature.pxi: Gram, Kind, assign_slots, add_curvature, unpack_grams; diagonals.pxi:
# unpack_diagonals; shared/products.pxi: DEPTH, transpose.

from fastlogit._kernels.rows cimport Rows
from fastlogit._kernels.shared.runtime cimport (
    CACHE_LINE, Arena, data_of, new_array, reserve_zeros, row_length, take, take_zeros, vector_data,
    whole_cache_lines,
)
from fastlogit._kernels.shared.vectors cimport add_scaled


cdef inline double matrix_cost(double n_dense, double entries) noexcept:
    """What one row adds to the time of one Gram matrix, in the units of `row_cost`."""
    return (n_dense + 1) * (n_dense + 10) / 11 + entries * (5 * entries + n_dense + 12)


cpdef double row_cost(
    double n_terms, double n_dense, double entries, Py_ssize_t n_outputs, curvature=None,
    double share=1,
):
    """Roughly the time that a row takes, in units of 0.1 ns on one core.

    `share` is the part of the terms that the curvature covers. The coefficients are empirical.
    They only steer choices between methods and thread counts, so they need not be exact.
    """
    cdef Kind kind = KINDS[curvature]
    cdef double width = 1 if n_outputs == 1 else 1 + 0.7 * ((n_outputs + 7) // 8)
    cdef double cost = (2 * n_dense + 12 * entries) * width + 25 * n_outputs
    if kind == FLAT:
        return cost
    if kind == DIAGONAL:
        return 2 * cost
    return cost + 15 + 2 * n_dense * share + 12 * entries + count_matrices(kind, n_outputs) * min(
        matrix_cost(n_terms * share, 0), matrix_cost(n_dense * share, entries * share)
    )


cdef class Sweep(Pass):
    """The loss and its derivatives at one θ, summed over the rows that `response` visits.

    `curvature` is None, "diagonal", "blocks" or "full"; it covers the intercept and `terms`,
    which are sorted and distinct, or all of them. With `loss_only`, only the intercepts get
    their gradient. For `damping`, see `damp_curvature`.
    """

    cdef Response response
    cdef bint loss_only
    cdef double damping
    cdef Gram gram
    cdef Arena slots
    cdef Py_ssize_t curvature_at
    cdef readonly double softness  # after a run with the "full" curvature; see `sum_reciprocals`

    def __init__(
        self, Rows rows not None, Response response not None, const double[::1] center,
        const double[::1] theta, curvature=None, terms=None, double damping=0, bint loss_only=False,
    ):
        if response.n_rows != rows.n_rows:
            raise ValueError("The response does not match the design.")
        self.prepare(
            rows, vector_data(center, rows.n_terms),
            vector_data(theta, response.n_outputs * (rows.n_terms + 1)), response.n_outputs,
            response.offset,
        )
        self.response, self.n_rows = response, response.n_visited
        self.damping, self.loss_only = damping, loss_only
        if not loss_only:  # A NaN in X then shows in the gradient, though not in the logits.
            self.skip_zeros(&theta[0])
        self.plan_sums(curvature, terms)

    cdef plan_sums(self, curvature, terms):
        cdef Rows rows = self.rows
        cdef const int64_t[::1] chosen = terms
        cdef Py_ssize_t n_terms = rows.n_terms if terms is None else chosen.shape[0]
        cdef Model* model = &self.model
        cdef double share = (n_terms + 1.0) / (rows.n_terms + 1)
        if n_terms > rows.n_terms:
            raise ValueError("The terms do not match the design.")
        if terms is not None and curvature == "diagonal":
            raise ValueError("The diagonal covers all terms.")
        check_range(chosen, rows.n_terms)
        self.gram.kind = KINDS[curvature]
        # The sums hold the loss, the gradient and the curvature, each on its own cache lines.
        self.curvature_at = CACHE_LINE + front_padding(model) + whole_cache_lines(coef_size(model))
        self.size = self.curvature_at
        if self.gram.kind == FLAT:
            return
        assign_slots(
            &self.gram, model, &chosen[0] if terms is not None and n_terms else NULL, n_terms,
            self.gram.kind != DIAGONAL and matrix_cost(n_terms, 0)
            < matrix_cost(rows.n_dense * share, rows.entries_per_row * share),
            <Py_ssize_t*>reserve_zeros(&self.slots, 3 * rows.n_terms + 1),
        )
        n_matrices = count_matrices(self.gram.kind, model.n_outputs)
        self.size += matrix_size(&self.gram) * (
            model.width if self.gram.kind == DIAGONAL else n_matrices
        )
        self.row_cost = row_cost(
            rows.n_terms, rows.n_dense, rows.entries_per_row, model.n_outputs, curvature, share
        )
        if self.gram.kind != DIAGONAL:
            # Each tile reads and writes the whole matrix, so it must bring enough rows.
            model.tile_rows = 64 if 16 <= self.gram.n_dense < 100 else DEPTH

    def __dealloc__(self):
        free(self.slots.memory)

    cdef void lay_out(self, Scratch* scratch) noexcept nogil:
        cdef Py_ssize_t rows = self.model.tile_rows
        cdef Arena* arena = &scratch.arena
        cdef GramSpace* space = &scratch.space
        cdef Py_ssize_t n_repeatable = 0
        if self.gram.kind == DIAGONAL and self.model.layout.indptr != NULL:
            n_repeatable = self.gram.n_terms
        lay_out(&self.model, &scratch.work, arena)
        space.packed = take_zeros(arena, rows * self.gram.packed_stride)
        space.weighted = take(arena, rows * self.gram.packed_stride)
        space.weights = take(arena, PAIRS * row_length(rows) if self.model.n_outputs > 1 else 0)
        space.by_term = take_zeros(arena, n_repeatable)
        space.last_rows = <uint16_t*>take_zeros(arena, (n_repeatable + 3) // 4)

    cdef void read_tile(self, Workspace* work, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """Choose the next rows, and read their targets and weights."""
        cdef const int64_t* subset = NULL
        if self.response.subset is not None:
            subset = &self.response.subset[0]
        choose_rows(self.model.layout, &work.tile, subset, start, self.model.tile_rows, stop)
        self.response.read(&work.tile, start, &work.link)

    cdef void add_rows(
        self, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, double* out
    ) noexcept nogil:
        cdef Workspace* work = &scratch.work
        cdef const Model* model = &self.model
        cdef bint curved = self.gram.kind != FLAT
        while start < stop:
            self.read_tile(work, start, stop)
            self.logits(work, self.loss_only)
            if model.n_outputs == 1:
                out[0] += binary_loss(
                    &work.link, work.tile.size, curved, self.response.unit_weights
                )
            else:
                out[0] += softmax_loss(&work.link, model.n_outputs, work.tile.size, curved)
            sum_residuals(model, work, out + CACHE_LINE + front_padding(model))
            if not self.loss_only:
                backward(model, work, out + CACHE_LINE + front_padding(model))
            if self.gram.kind == FULL:
                out[1] += sum_reciprocals(&work.link, model.n_outputs, work.tile.size)
            if curved and self.damping:
                damp_curvature(&work.link, model.n_outputs, work.tile.size, self.damping)
            if curved:
                add_curvature(&self.gram, model, work, &scratch.space, out + self.curvature_at)
            start += work.tile.count

    def run(self, n_threads=None):
        """The loss, NaN if any sum overflowed; the gradient, flat; and the curvature or None.

        Diagonals come as (2, outputs, terms): Σ h x, then Σ h x². Matrices come as the blocks
        along the Hessian's diagonal: one an output, or a single one for "full".
        """
        cdef Arena sums = self.add_all(n_threads)
        self.softness = sums.start[1]
        try:
            return self.unpack(sums.start)
        finally:
            free(sums.memory)

    cdef cnp.ndarray as_theta(self, const double* by_term):
        """Copy coefficients or a gradient from the model's padded layout into θ's."""
        cdef const Model* model = &self.model
        cdef Py_ssize_t k, n_terms = model.layout.n_terms
        cdef cnp.ndarray result = new_array(1, model.n_outputs * (n_terms + 1))
        cdef double* out = data_of(result)
        transpose(by_term, model.width, out + 1, n_terms + 1, model.n_by_term, model.n_outputs)
        if model.n_outputs > 1:
            exchange_dense(model, out, <double*>by_term, True)
        for k in range(model.n_outputs):
            out[k * (n_terms + 1)] = by_term[intercept_at(model) + k]
        return result

    cdef tuple unpack(self, const double* sums):
        """The sums as the arrays that `run` returns."""
        cdef const Model* model = &self.model
        cdef Py_ssize_t _, n_terms = model.layout.n_terms
        cdef cnp.ndarray gradient = self.as_theta(sums + CACHE_LINE + front_padding(model))
        cdef double* out = data_of(gradient)
        cdef double loss = sums[0]
        for _ in range(0 if model.late_center == NULL else model.n_outputs):
            add_scaled(out + 1, -out[0], model.late_center, n_terms)
            out += n_terms + 1
        if not all_finite(sums, self.size):
            loss = NAN
        sums += self.curvature_at
        if self.gram.kind == FLAT:
            return loss, gradient, None
        if self.gram.kind == DIAGONAL:
            return loss, gradient, unpack_diagonals(&self.gram, model, sums)
        return loss, gradient, unpack_grams(&self.gram, model.n_outputs, sums)


cdef inline bint all_finite(const double* values, Py_ssize_t count) noexcept nogil:
    """Whether all values are finite. It reads `count` rounded up to whole vectors."""
    cdef Py_ssize_t at
    cdef vec zeros = v_zero()
    for at from 0 <= at < count by LANES:
        zeros = v_add(zeros, v_mul(v_load(values + at), v_zero()))
    return isfinite(v_sum(zeros))
