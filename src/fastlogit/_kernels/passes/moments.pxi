# XᵀWX, or Xᵀw with the diagonal of XᵀWX, for weights that the caller gives.
#
# Needs sweep.pxi: Sweep; curvature.pxi: add_curvature; tiles.pxi: choose_rows;
# response.pxi: check_range.

from fastlogit._kernels.rows cimport Rows
from fastlogit._kernels.shared.runtime cimport clear, vector_data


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
