# XᵀWX, its diagonal, its product with a vector, and Xᵀv, for the caller's weights and values.
#
# Needs sweep.pxi: Sweep; curvature.pxi: add_curvature; tiles.pxi: choose_rows;
# response.pxi: check_range; linear_predictor.pxi: backward, sum_residuals;
# log_likelihood.pxi: Link.

from fastlogit._kernels.rows cimport Rows
from fastlogit._kernels.shared.runtime cimport CACHE_LINE, clear, vector_data


cdef class Moments(Sweep):
    """The curvature of `Sweep` for one output, with `weights` of any sign for w p (1 - p).

    If it visits only a `subset` of the rows, there is one weight for each of those.
    """

    cdef const double[::1] weights
    cdef const int64_t[::1] subset

    def __init__(
        self, Rows rows not None, const double[::1] center, const double[::1] weights not None,
        str curvature not None, terms=None, const int64_t[::1] subset=None,
    ):
        cdef const double[::1] theta = np.zeros(rows.n_terms + 1)
        self.n_rows = rows.n_rows if subset is None else subset.shape[0]
        vector_data(weights, self.n_rows)
        check_range(subset, rows.n_rows)
        self.prepare(rows, vector_data(center, rows.n_terms), &theta[0], 1, None)
        self.weights, self.subset = weights, subset
        self.plan_sums(curvature, terms)

    cdef void add_rows(
        self, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, double* out
    ) noexcept nogil:
        cdef Workspace* work = &scratch.work
        cdef const int64_t* subset = NULL
        while start < stop:
            if self.subset is not None:
                subset = &self.subset[0]
            choose_rows(self.model.layout, &work.tile, subset, start, self.model.tile_rows, stop)
            clear(work.link.curvature, work.tile.size)
            memcpy(work.link.curvature, &self.weights[start], work.tile.count * sizeof(double))
            add_curvature(&self.gram, &self.model, work, &scratch.space, out + self.curvature_at)
            start += work.tile.count


cdef class TransposedProduct(Sweep):
    """The gradient of `Sweep`, with `values` for the residuals. They have a row for each output."""

    cdef const double[:, ::1] values

    def __init__(
        self, Rows rows not None, const double[::1] center, const double[:, ::1] values not None
    ):
        if values.shape[1] != rows.n_rows or values.shape[0] < 1:
            raise ValueError("There must be one value a row.")
        cdef const double[::1] theta = np.zeros(values.shape[0] * (rows.n_terms + 1))
        self.prepare(rows, vector_data(center, rows.n_terms), &theta[0], values.shape[0], None)
        self.values, self.n_rows, self.model.is_constant = values, rows.n_rows, True
        self.plan_sums(None, None)

    cdef void add_rows(
        self, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, double* out
    ) noexcept nogil:
        cdef Workspace* work = &scratch.work
        cdef double* gradient = out + CACHE_LINE + front_padding(&self.model)
        cdef double* residuals
        cdef Py_ssize_t k
        while start < stop:
            choose_rows(self.model.layout, &work.tile, NULL, start, self.model.tile_rows, stop)
            self.logits(work, False)  # which packs the tile
            for k in range(self.model.n_outputs):
                residuals = work.link.residual + k * work.link.stride
                clear(residuals, work.tile.size)
                memcpy(residuals, &self.values[k, start], work.tile.count * sizeof(double))
            sum_residuals(&self.model, work, gradient)
            backward(&self.model, work, gradient)
            start += work.tile.count


cdef class HessianProduct(Sweep):
    """The Hessian of the loss times a `vector`, in the gradient's place.

    With two classes, `weights` are w p (1 - p) and `chances` is None. Otherwise they are w, and the
    probabilities shaped (outputs, rows).
    """

    cdef const double[::1] weights
    cdef const double[:, ::1] chances

    def __init__(
        self, Rows rows not None, const double[::1] center, const double[::1] vector,
        const double[::1] weights, const double[:, ::1] chances,
    ):
        cdef Py_ssize_t n_outputs = 1 if chances is None else chances.shape[0]
        if chances is not None and chances.shape[1] != rows.n_rows:
            raise ValueError("There must be one probability a row and output.")
        vector_data(weights, rows.n_rows)
        self.prepare(
            rows, vector_data(center, rows.n_terms),
            vector_data(vector, n_outputs * (rows.n_terms + 1)), n_outputs, None,
        )
        self.weights, self.chances, self.n_rows = weights, chances, rows.n_rows
        self.plan_sums(None, None)

    cdef void add_rows(
        self, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, double* out
    ) noexcept nogil:
        cdef Workspace* work = &scratch.work
        cdef double* product = out + CACHE_LINE + front_padding(&self.model)
        while start < stop:
            choose_rows(self.model.layout, &work.tile, NULL, start, self.model.tile_rows, stop)
            self.logits(work, False)
            self.weigh(&work.link, start, work.tile.count, work.tile.size)
            sum_residuals(&self.model, work, product)
            backward(&self.model, work, product)
            start += work.tile.count

    cdef void weigh(
        self, const Link* link, Py_ssize_t start, Py_ssize_t count, Py_ssize_t size
    ) noexcept nogil:
        """Set the residuals to how far they would move, if the logits are a move."""
        cdef Py_ssize_t k, at, n_outputs = self.model.n_outputs
        cdef const double* weights = &self.weights[start]
        cdef const double* chances
        cdef const double* moves
        cdef double* residuals
        cdef double* means = link.target
        clear(means, count)
        for k in range(n_outputs if n_outputs > 1 else 0):
            chances, moves = &self.chances[k, start], link.logits + k * link.stride
            for at in range(count):
                means[at] += chances[at] * moves[at]
        for k in range(n_outputs):
            moves, residuals = link.logits + k * link.stride, link.residual + k * link.stride
            for at in range(count):
                residuals[at] = weights[at] * (moves[at] - means[at])
            clear(residuals + count, size - count)
            if n_outputs > 1:
                chances = &self.chances[k, start]
                for at in range(count):
                    residuals[at] *= chances[at]
