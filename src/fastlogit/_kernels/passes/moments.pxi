# XᵀWX, or Xᵀw with the diagonal of XᵀWX, for weights that the caller gives.
#
# Needs sweep.pxi: Sweep; curvature.pxi: add_curvature; tiles.pxi: choose_rows.

from fastlogit._kernels.rows cimport Rows
from fastlogit._kernels.shared.runtime cimport clear, vector_data


cdef class Moments(Sweep):
    """The curvature of `Sweep` for one output, with `weights` of any sign for w p (1 - p)."""

    cdef const double[::1] weights

    def __init__(
        self, Rows rows not None, const double[::1] center, const double[::1] weights not None,
        str curvature not None, terms=None,
    ):
        cdef const double[::1] theta = np.zeros(rows.n_terms + 1)
        vector_data(weights, rows.n_rows)
        self.prepare(rows, vector_data(center, rows.n_terms), &theta[0], 1, None)
        self.weights, self.n_rows = weights, rows.n_rows
        self.plan_sums(curvature, terms)

    cdef void add_rows(
        self, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, double* out
    ) noexcept nogil:
        cdef Workspace* work = &scratch.work
        while start < stop:
            choose_rows(self.model.layout, &work.tile, NULL, start, self.model.tile_rows, stop)
            clear(work.link.curvature, work.tile.size)
            memcpy(work.link.curvature, &self.weights[start], work.tile.count * sizeof(double))
            add_curvature(&self.gram, &self.model, work, &scratch.space, out + self.curvature_at)
            start += work.tile.count
