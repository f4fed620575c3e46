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


# A smaller diagonal may be a sum of subnormal numbers, which have lost their digits.
cdef double TINY = 1e-290


cdef class Cholesky:
    """A = UᵀU for a positive semi-definite A: `matrix`, plus `extra` on its diagonal.

    Columns go in order. A column's pivot is the sum of squares of what is left of it once a
    combination of the earlier ones is subtracted. Its rounding error is in proportion to the
    squared size of that combination's terms, so the pivot is judged as a share of that. A column
    whose share is below `tolerance` is dependent. With `drop` it is left out, as R does; otherwise
    its pivot is raised to that share. A column whose diagonal is not positive is always left out,
    and an `extra` of -inf leaves one out on purpose. Solutions are zero in those columns.
    """

    cdef Arena arena
    cdef double* upper
    cdef double* reciprocals  # of U's diagonal, with 0 for a column that is left out
    cdef Py_ssize_t size, stride
    cdef readonly list dependent
    cdef readonly double smallest_share  # of any column that is not left out on purpose

    def __init__(
        self, const double[:, ::1] matrix not None, double tolerance=1e-12, bint drop=False,
        const double[::1] extra=None,
    ):
        cdef Py_ssize_t row, column, first, size = matrix.shape[0]
        cdef const double* added = NULL if extra is None else vector_data(extra, size)
        cdef const double* given = square_data(matrix, size)
        cdef double* entries
        cdef bint independent
        cdef double pivot, diagonal, scale, terms
        self.size, self.stride = size, row_length(size)
        self.upper = reserve_zeros(&self.arena, (size + 2) * self.stride)
        self.reciprocals = self.upper + size * self.stride
        # The sizes are estimated as LINPACK estimates a condition number: by solving Uᵀy = b for a
        # b that holds the columns' norms, with the signs that make y grow. Uneven factors on the
        # norms keep the terms of an exact combination from cancelling. `probe` gathers Σ U y.
        cdef double* probe = self.reciprocals + self.stride
        self.dependent = []
        self.smallest_share = 1
        for row in range(size):
            # Sum the products of the earlier rows first, and subtract that sum from A once.
            first = row // PANEL * PANEL
            self.accumulate(self.upper, row, first, size)
            entries = self.upper + row * self.stride
            diagonal = given[row * size + row] + (0 if added == NULL else added[row])
            pivot = diagonal - entries[row]
            terms = sqrt(max(diagonal, 0.0)) * (1 + (row * 37 % 101) / 202.0) + fabs(probe[row])
            independent = diagonal > TINY and pivot > tolerance * terms * terms
            if independent:
                self.smallest_share = min(self.smallest_share, pivot / terms / terms)
            else:
                self.dependent.append(row)
                self.smallest_share *= diagonal == -INFINITY
                pivot = 0 if drop or not diagonal > TINY else max(tolerance * terms * terms, -pivot)
            scale = 1 / sqrt(pivot) if pivot > 0 else 0
            # The rest of a dependent column is rounding error, which its pivot would magnify.
            clear(entries + first, (row if independent else size) - first)
            terms = copysign(terms, -probe[row]) * scale
            for column in range(row + 1, size if independent else 0):
                entries[column] = (given[row * size + column] - entries[column]) * scale
                probe[column] += terms * entries[column]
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
        cdef cnp.ndarray solution = new_array(1, self.size)
        memcpy(data_of(solution), vector_data(vector, self.size), self.size * sizeof(double))
        self.solve_in_place(data_of(solution), self.size)
        return solution

    cdef int solve_in_place(self, double* x, Py_ssize_t size) except -1:
        cdef Py_ssize_t row
        cdef const double* entries
        cdef double value
        if size != self.size:
            raise ValueError(f"Expected {self.size} values.")
        for row in range(size):
            entries = self.upper + row * self.stride
            value = x[row] * self.reciprocals[row]
            x[row] = value
            add_scaled(x + row + 1, -value, entries + row + 1, size - row - 1)
        self.substitute_back(x, size)
        return 0

    def relation(self, Py_ssize_t column):
        """The combination of a column and the earlier ones that leaves only its pivot."""
        cdef Py_ssize_t row
        cdef cnp.ndarray combination = np.zeros(self.size)
        cdef double* x = data_of(combination)
        if not 0 <= column < self.size:
            raise IndexError(f"{column} is not below {self.size}.")
        for row in range(column):
            x[row] = -self.upper[row * self.stride + column]
        self.substitute_back(x, column)
        x[column] = 1
        return combination

    cdef void substitute_back(self, double* x, Py_ssize_t size) noexcept:
        """Solve with the first `size` rows and columns of U."""
        cdef Py_ssize_t row
        for row in range(size - 1, -1, -1):
            x[row] -= inner(self.upper + row * (self.stride + 1) + 1, x + row + 1, size - row - 1)
            x[row] *= self.reciprocals[row]

    def lower(self):
        """Uᵀ."""
        cdef cnp.ndarray result = new_array(2, self.size, self.size)
        cdef double* out = data_of(result)
        transpose(self.upper, self.stride, out, self.size, self.size, self.size)
        return result

    cdef int invert_into(self, double* root) except -1:
        """Turn zeros, with U's stride, into U⁻ᵀ."""
        cdef Py_ssize_t row, column
        cdef double* entries
        for row in range(self.size):
            self.accumulate(root, row, 0, row)
            entries = root + row * self.stride
            entries[row] = -1
            for column in range(row + 1):
                entries[column] *= -self.reciprocals[row]
        return 0

    def inverse_root(self):
        """U⁻ᵀ."""
        cdef cnp.ndarray root = np.zeros((self.size, self.stride))
        self.invert_into(data_of(root))
        return np.tril(root[:, :self.size])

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
            self.invert_into(root)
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
