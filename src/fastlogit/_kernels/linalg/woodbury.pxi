# A diagonal plus the exact curvature of a few sparse rows; `_solvers/stiff_rows.py` explains it.
#
# Needs diagonal.pxi: Standardized; cholesky.pxi: Cholesky.

from libc.stdint cimport int64_t

from fastlogit._kernels.shared.runtime cimport data_of, stack_data
from fastlogit._kernels.shared.vectors cimport add_scaled


cdef class Woodbury:
    """`rows` are the values, indices and indptr of the few, and each has one of the `curvatures`.

    That is along the difference of the logits of a row's `outputs`, shaped (rows, 2), or along the
    one logit if the shape is (rows, 1). `moments` and `extra` are as for `Standardized`, about a
    centre of zero. The moments are of all rows, and the others' count with the share `rest_share`.
    """

    cdef const double[::1] values
    cdef const int64_t[::1] indices, indptr
    cdef const int64_t[:, ::1] outputs
    cdef Py_ssize_t n_rows, width
    cdef Standardized rest
    # D is diagonal about the terms' means. For a row x without the intercept's 1, that leaves
    # D⁻¹ (1, x) = shifts + (shifts · x, scales x).
    cdef double[::1] shifts
    cdef double[:, ::1] moves  # shifts · x, for each row and each of its outputs
    cdef Cholesky factor

    def __init__(
        self, rows, outputs, const double[::1] curvatures not None,
        const double[:, :, ::1] moments not None, const double[::1] extra, double rest_share,
    ):
        self.values, self.indices, self.indptr = rows
        self.outputs, self.n_rows, self.width = outputs, curvatures.shape[0], moments.shape[2]
        cdef Py_ssize_t row, side, size = moments.shape[1] * self.width
        stack_data(moments, 2, moments.shape[1], self.width)
        if not self.indptr.shape[0] - 1 == self.outputs.shape[0] == self.n_rows:
            raise ValueError("Each row must have its outputs and a curvature.")
        cdef cnp.ndarray rest = np.multiply(moments, rest_share)
        cdef double* sums
        for row in range(self.n_rows):
            for side in range(self.outputs.shape[1]):
                sums = data_of(rest) + self.outputs[row, side] * self.width
                # A millionth of each row stays, which outweighs the rounding of the difference.
                self.add_moments(row, rest_share * (1e-6 - 1) * curvatures[row], sums, sums + size)
        self.rest = Standardized(rest, extra, ())
        cdef double[::1] zeros = np.zeros(size)
        zeros[::self.width] = 1
        self.shifts = self.rest.solve(zeros)
        self.moves = np.empty((self.n_rows, self.outputs.shape[1]))
        cdef double[:, ::1] matrix = np.zeros((self.n_rows, self.n_rows))
        for row in range(self.n_rows):
            matrix[row, row] = 1 / (curvatures[row] + 1e-100)
            for side in range(self.outputs.shape[1]):
                self.add_products(row, side, &matrix[0, row], &zeros[1])
        self.factor = Cholesky(matrix)

    cdef inline double dot(self, Py_ssize_t row, const double* by_term) noexcept:
        cdef Py_ssize_t entry
        cdef double total = 0, other = 0
        for entry in range(self.indptr[row], self.indptr[row + 1]):
            total, other = other + self.values[entry] * by_term[self.indices[entry]], total
        return total + other

    cdef inline void add_row(
        self, Py_ssize_t row, double factor, Py_ssize_t output, double* by_term
    ) noexcept:
        """Add a multiple of the row, times that output's scales."""
        cdef const double* scales = data_of(self.rest.scales) + output * self.width + 1
        cdef Py_ssize_t entry, term
        for entry in range(self.indptr[row], self.indptr[row + 1]):
            term = self.indices[entry]
            by_term[term] += factor * scales[term] * self.values[entry]

    cdef void add_moments(
        self, Py_ssize_t row, double curvature, double* sums, double* squares
    ) noexcept:
        cdef Py_ssize_t entry
        sums[0] += curvature
        squares[0] += curvature
        for entry in range(self.indptr[row], self.indptr[row + 1]):
            sums[1 + self.indices[entry]] += curvature * self.values[entry]
            squares[1 + self.indices[entry]] += curvature * self.values[entry] ** 2

    cdef void add_products(
        self, Py_ssize_t row, Py_ssize_t side, double* column, double* zeros
    ) noexcept:
        """Add one output's part to a column of X D⁻¹ Xᵀ, down to the diagonal.

        `zeros` has one for each term, and is left so.
        """
        cdef Py_ssize_t other, other_side, entry, output = self.outputs[row, side]
        cdef const double* shifts = &self.shifts[output * self.width]
        self.moves[row, side] = self.dot(row, shifts + 1)
        self.add_row(row, 1, output, zeros)
        for other in range(row + 1):
            for other_side in range(self.outputs.shape[1]):
                if self.outputs[other, other_side] == output:
                    column[other * self.n_rows] += (1 if other_side == side else -1) * (
                        self.dot(other, zeros) + shifts[0] + self.moves[row, side]
                        + self.moves[other, other_side]
                    )
        for entry in range(self.indptr[row], self.indptr[row + 1]):
            zeros[self.indices[entry]] = 0

    def solve(self, const double[::1] gradient):
        cdef cnp.ndarray result = self.rest.solve(gradient)
        cdef Py_ssize_t row, side, output, width = self.width, n_outputs = len(result) // width
        cdef cnp.ndarray room = np.zeros(self.n_rows + n_outputs)
        cdef double* duals = data_of(room)
        cdef double* totals = duals + self.n_rows
        cdef double* step
        cdef double pull
        for row in range(self.n_rows):
            for side in range(self.outputs.shape[1]):
                step = data_of(result) + self.outputs[row, side] * width
                duals[row] += (1 - 2 * side) * (step[0] + self.dot(row, step + 1))
        self.factor.solve_in_place(duals, self.n_rows)
        for row in range(self.n_rows):
            for side in range(self.outputs.shape[1]):
                output, pull = self.outputs[row, side], (2 * side - 1) * duals[row]
                step = data_of(result) + output * width
                totals[output] += pull
                step[0] += pull * self.moves[row, side]
                self.add_row(row, pull, output, step + 1)
        for output in range(n_outputs):
            step = data_of(result) + output * width
            add_scaled(step, totals[output], &self.shifts[output * width], width)
        return result
