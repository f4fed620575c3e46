# A blocked Cholesky factorisation that finds dependent columns, with its solves and its inverse.
#
# numpy.linalg has no triangular solve and no rule for dependent columns, and its BLAS wakes
# threads that compete with those of the passes and ignore n_threads.
#
# Needs shared/products.pxi: Product, DEPTH, multiply_add, transpose.

from fastlogit._kernels.shared.runtime cimport (
    Arena, clear, data_of, new_array, reserve_zeros, row_length, square_data, vector_data,
)
from fastlogit._kernels.shared.vectors cimport add_scaled, inner


cdef enum:
    PANEL = 48  # rows that are updated at once; a multiple of every block size of `multiply_add`


cdef class Cholesky:
    """A = UᵀU for a positive semi-definite A: `matrix`, plus `extra` on its diagonal.

    Columns go in order. One depends on the earlier ones if they leave less than `tolerance` of its
    diagonal. With `drop` it is left out, as R does; otherwise its pivot is raised to that share.
    A column whose diagonal is not positive is always left out. Solutions are zero in those.
    """

    cdef Arena arena
    cdef double* upper
    cdef double* reciprocals  # of U's diagonal, with 0 for a column that is left out
    cdef Py_ssize_t size, stride
    cdef readonly list dependent
    cdef readonly double smallest_share  # the least ratio of a pivot to its entry of A's diagonal

    def __init__(
        self, const double[:, ::1] matrix not None, double tolerance=1e-12, bint drop=False,
        const double[::1] extra=None,
    ):
        cdef Py_ssize_t row, column, first, size = matrix.shape[0]
        cdef const double* added = NULL if extra is None else vector_data(extra, size)
        cdef const double* given = square_data(matrix, size)
        cdef double* entries
        cdef bint independent
        cdef double pivot, diagonal, scale
        self.size, self.stride = size, row_length(size)
        self.upper = reserve_zeros(&self.arena, (size + 1) * self.stride)
        self.reciprocals = self.upper + size * self.stride
        self.dependent = []
        self.smallest_share = 1
        for row in range(size):
            # Sum the products of the earlier rows first, and subtract that sum from A once.
            first = row // PANEL * PANEL
            self.accumulate(self.upper, row, first, size)
            entries = self.upper + row * self.stride
            diagonal = given[row * size + row] + (0 if added == NULL else added[row])
            pivot = diagonal - entries[row]
            independent = diagonal > 0 and pivot > tolerance * diagonal
            if not independent:
                self.dependent.append(row)
                pivot = 0 if drop or not diagonal > 0 else max(tolerance * diagonal, -pivot)
            scale = 0
            if pivot > 0:
                scale = 1 / sqrt(pivot)
                self.smallest_share = min(self.smallest_share, pivot / diagonal)
            # The rest of a dependent column is rounding error, which its pivot would magnify.
            clear(entries + first, (row if independent else size) - first)
            for column in range(row + 1, size if independent else 0):
                entries[column] = (given[row * size + column] - entries[column]) * scale
            entries[row] = pivot * scale
            self.reciprocals[row] = scale

    def __dealloc__(self):
        free(self.arena.memory)

    cdef int accumulate(
        self, double* rows, Py_ssize_t row, Py_ssize_t start, Py_ssize_t stop
    ) except -1:
        """rows[row, start:stop] += Σ U[k, row] rows[k, start:stop] for k < row, a panel at once."""
        cdef Py_ssize_t stride = self.stride, first = row // PANEL * PANEL
        cdef Product product = Product(
            rows + row * stride + start, stride, self.upper + row, 1, stride, rows + start, stride,
            first,
        )
        if row == first and row > 0:
            PyErr_CheckSignals()
            multiply_add(product, min(<Py_ssize_t>PANEL, self.size - row), stop - start)
        product.left += first * stride
        product.right += first * stride
        product.depth = row - first
        multiply_add(product, 1, stop - start)
        return 0

    def solve(self, const double[::1] vector):
        """A⁻¹ vector."""
        cdef Py_ssize_t row, size = self.size
        cdef cnp.ndarray solution = new_array(1, size)
        cdef double* x = data_of(solution)
        cdef const double* entries
        cdef double value
        memcpy(x, vector_data(vector, size), size * sizeof(double))
        for row in range(size):
            entries = self.upper + row * self.stride
            value = x[row] * self.reciprocals[row]
            x[row] = value
            add_scaled(x + row + 1, -value, entries + row + 1, size - row - 1)
        self.substitute_back(x)
        return solution

    def solve_upper(self, const double[::1] vector not None):
        """U⁻¹ vector."""
        cdef cnp.ndarray solution = new_array(1, self.size)
        memcpy(data_of(solution), vector_data(vector, self.size), self.size * sizeof(double))
        self.substitute_back(data_of(solution))
        return solution

    cdef void substitute_back(self, double* x) noexcept:
        cdef Py_ssize_t row
        for row in range(self.size - 1, -1, -1):
            x[row] -= inner(
                self.upper + row * (self.stride + 1) + 1, x + row + 1, self.size - row - 1
            )
            x[row] *= self.reciprocals[row]

    def lower(self):
        """Uᵀ."""
        cdef cnp.ndarray result = new_array(2, self.size, self.size)
        cdef double* out = data_of(result)
        transpose(self.upper, self.stride, out, self.size, self.size, self.size)
        return result

    def inverse(self):
        """A⁻¹, as VᵀV with V = U⁻ᵀ."""
        cdef Py_ssize_t row, column, first, size = self.size, stride = self.stride
        cdef cnp.ndarray result = new_array(2, size, size)
        cdef double* out = data_of(result)
        cdef Arena arena = Arena(NULL, NULL, 0)
        cdef double* root = reserve_zeros(&arena, 2 * size * stride)
        cdef double* square = root + size * stride
        cdef double* entries
        try:
            for row in range(size):
                self.accumulate(root, row, 0, row)
                entries = root + row * stride
                entries[row] = -1
                for column in range(row + 1):
                    entries[column] *= -self.reciprocals[row]
            for first from 0 <= first < size by DEPTH:
                PyErr_CheckSignals()
                entries = root + first * stride
                row = min(size, first + DEPTH)
                multiply_add(
                    Product(square, stride, entries, 1, stride, entries, stride, row - first),
                    row, row, True,
                )
            for row in range(size):
                for column in range(row + 1):
                    out[row * size + column] = square[row * stride + column]
                    out[column * size + row] = square[row * stride + column]
        finally:
            free(arena.memory)
        return result

    def pivots(self):
        """The squares of U's diagonal. Their product is A's determinant."""
        cdef cnp.ndarray result = new_array(1, self.size)
        cdef double* out = data_of(result)
        cdef Py_ssize_t row
        for row in range(self.size):
            out[row] = self.upper[row * self.stride + row] * self.upper[row * self.stride + row]
        return result
