# Newton's equations in the row space; _solvers/row_space.py has the notation.
#
# Conjugate gradients solve them in the inner product of K. Each output is preconditioned by the
# exact curvature of its stiffest rows, through Woodbury's identity, and the other rows count as a
# larger ridge. Every vector over the rows comes with its image under K.
#
# Needs cholesky.pxi: Cholesky; shared/products.pxi: Product, multiply_add.

from fastlogit._kernels.shared.runtime cimport clear, data_of, new_array, stack_data, vector_data
from fastlogit._kernels.shared.vectors cimport add_scaled, add_vectors, inner

# A row's stiffness is its curvature times its entry on K's diagonal. These figures are the best of
# trials on wide tables and images, and matter little within a factor of three.
cdef double LEAST_STIFFNESS = 0.3
cdef double RIDGE_SHARE = 0.1  # of the other rows' stiffness, spread over the exact rows' number

cdef enum:
    MOST_CG_STEPS = 60


cdef class StiffRows:
    """One output's preconditioner, from at most `most` rows."""

    cdef cnp.ndarray room
    cdef Py_ssize_t* rows
    cdef double* ones  # the factor's solution for a vector of ones
    cdef double* values
    cdef Py_ssize_t count
    cdef double ridge, intercept_curvature
    cdef Cholesky factor

    cdef prepare(self, RowSystem system, const double* curvatures, Py_ssize_t most):
        cdef Py_ssize_t at, other, n_rows = system.n_rows, count = n_rows + 1
        cdef double least = LEAST_STIFFNESS / 1.2, stiffness = 0, curvature = 0
        cdef const double* norms = &system.norms[0]
        while count > most and least < INFINITY:
            least, count = 1.2 * least, 0
            for at in range(n_rows):
                count += curvatures[at] * norms[at] > least
        self.room = new_array(1, 3 * count)
        self.ones, self.values = data_of(self.room), data_of(self.room) + count
        self.rows = <Py_ssize_t*>(self.values + count)
        for at in range(n_rows):
            if self.count < count and curvatures[at] * norms[at] > least:
                self.rows[self.count] = at
                self.count += 1
            else:
                stiffness += curvatures[at] * norms[at]
                curvature += curvatures[at]
        count, self.ridge = self.count, 1 + RIDGE_SHARE * stiffness / max(most, 1)
        cdef cnp.ndarray matrix = new_array(2, count, count)
        cdef double* entries = data_of(matrix)
        cdef const double* given
        for at in range(count):  # the factorisation reads only the upper triangle
            given = system.products + self.rows[at] * system.stride
            for other in range(at, count):
                entries[at * count + other] = given[self.rows[other]]
            entries[at * (count + 1)] += self.ridge / curvatures[self.rows[at]]
            self.ones[at] = 1
        self.factor = Cholesky(matrix)
        self.factor.solve_in_place(self.ones, count)
        self.intercept_curvature = curvature / self.ridge + 1e-300
        for at in range(count):
            self.intercept_curvature += self.ones[at]

    cdef double solve(self, RowSystem system, double* duals, double* image, double pull) except? -1:
        """In place, where `pull` is the intercept's gradient. Returns the intercept's step."""
        cdef Py_ssize_t at, stride = system.stride
        cdef double value, scale = 1 / self.ridge
        for at in range(self.count):
            self.values[at] = image[self.rows[at]]
        self.factor.solve_in_place(self.values, self.count)
        for at in range(self.count):
            pull -= self.values[at]
        pull = pull / self.intercept_curvature if system.fit_intercept else 0
        for at in range(self.count):
            value = self.values[at] + pull * self.ones[at]
            duals[self.rows[at]] -= value
            add_vectors(image, -value, system.products + self.rows[at] * stride, stride)
        for at in range(stride):
            duals[at] *= scale
            image[at] *= scale
        return pull * scale


cdef class RowSystem:
    """`products` is K, as `RowProducts` gives it. Vectors are padded as its rows are.

    A point or a step is shaped (3, outputs, padded rows): a, K a, and each intercept repeated. A
    gradient is shaped alike, and holds 0, a + r and r, so that its product with a step is a slope.
    """

    cdef const double[:, ::1] held
    cdef const double* products
    cdef double[::1] norms
    cdef Py_ssize_t n_rows, stride, n_outputs, size
    cdef bint fit_intercept
    cdef readonly Py_ssize_t n_steps  # of conjugate gradients, in the last `solve`

    def __init__(
        self, const double[:, ::1] products not None, Py_ssize_t n_outputs, bint fit_intercept
    ):
        self.n_rows, self.stride = products.shape[0], products.shape[1]
        if self.stride % LANES or not 0 < self.n_rows <= self.stride or n_outputs < 1:
            raise ValueError("Expected a square matrix, padded to whole vectors.")
        self.held, self.products = products, &products[0, 0]
        self.norms = np.asarray(products).diagonal().copy()
        self.n_outputs, self.size = n_outputs, n_outputs * self.stride
        self.fit_intercept = fit_intercept

    cdef void multiply(self, const double* vectors, double* out) noexcept:
        cdef Py_ssize_t row, stride = self.stride
        clear(out, self.size)
        if self.n_outputs == 1:
            for row in range(self.n_rows):
                out[row] = inner(self.products + row * stride, vectors, stride)
            return
        # Few rows of K at a time, so that the cache sees it as one stream.
        for row from 0 <= row < self.n_rows by 16:
            multiply_add(
                Product(
                    out, stride, vectors + row, stride, 1, self.products + row * stride, stride,
                    min(16, self.n_rows - row),
                ),
                self.n_outputs, stride,
            )

    def solve(
        self, const double[::1] gradient, const double[:, :, ::1] link, const double[::1] weights,
        Py_ssize_t most_rows, double value, double allowed,
    ):
        """Newton's step, flat; or None if the gradient shows the gap to be within `allowed`.

        `link` is from `Response.derivatives`, and `value` is the objective's.
        """
        cdef Py_ssize_t k, at, size = self.size, stride = self.stride, n_outputs = self.n_outputs
        cdef const double* given = vector_data(gradient, 3 * size)
        cdef const double* curvatures = stack_data(link, 3, n_outputs, stride) + size
        cdef const double* row_weights = vector_data(weights, self.n_rows)
        # These four hold a, K a, and then one number for each intercept.
        cdef Py_ssize_t length = 2 * size + n_outputs
        cdef cnp.ndarray room = np.zeros(4 * length + stride), result = np.zeros(3 * size)
        cdef double* residual = data_of(room)
        cdef double* preconditioned = residual + length
        cdef double* direction = preconditioned + length
        cdef double* product = direction + length
        cdef double* step = data_of(result)
        cdef double gap = 0, curvature, share, norm, last_norm = 0, goal = 0
        memcpy(residual, given + size, size * sizeof(double))
        self.multiply(residual, residual + size)
        for k in range(n_outputs if self.fit_intercept else 0):
            curvature = 1e-300
            for at in range(k * stride, k * stride + self.n_rows):
                residual[2 * size + k] += given[2 * size + at]
                curvature += curvatures[at]
            gap += residual[2 * size + k] ** 2 / curvature
        if not gap + inner(residual, residual + size, size) / 2 > allowed:
            return None
        cdef list factors = [StiffRows() for _ in range(n_outputs)]
        for k in range(n_outputs):
            (<StiffRows>factors[k]).prepare(self, curvatures + k * stride, most_rows)
        self.n_steps = 0
        while True:
            PyErr_CheckSignals()
            self.precondition(factors, residual, preconditioned)
            norm = self.pairing(residual, preconditioned)
            if self.n_steps == 0:
                # Far from the optimum the model is rough, and at the end little is left to gain.
                goal = norm * min(0.1, max(norm / value, 0.01 * allowed / norm))
            if not norm > goal or self.n_steps == MOST_CG_STEPS:
                return result
            share, last_norm = norm / last_norm if self.n_steps else 0, norm
            for at in range(length):
                direction[at] = preconditioned[at] + share * direction[at]
            self.curve(direction, curvatures, row_weights, product, product + length)
            share = norm / self.pairing(product, direction)
            add_scaled(step, share, direction, 2 * size)
            for k in range(n_outputs):
                for at in range(stride):
                    step[2 * size + k * stride + at] += share * direction[2 * size + k]
            add_scaled(residual, -share, product, length)
            self.multiply(residual, residual + size)
            self.n_steps += 1

    cdef double pairing(self, const double* gradient, const double* step) noexcept:
        cdef Py_ssize_t size = self.size
        return inner(gradient, step + size, size) + inner(
            gradient + 2 * size, step + 2 * size, self.n_outputs
        )

    cdef int precondition(self, list factors, const double* given, double* out) except -1:
        cdef Py_ssize_t k, size = self.size, stride = self.stride, n_outputs = self.n_outputs
        memcpy(out, given, 2 * size * sizeof(double))
        for k in range(n_outputs):
            out[2 * size + k] = (<StiffRows>factors[k]).solve(
                self, out + k * stride, out + size + k * stride, given[2 * size + k]
            )
        if n_outputs > 1:
            subtract_mean_row(out, n_outputs, stride)
            subtract_mean_row(out + size, n_outputs, stride)
            subtract_mean_row(out + 2 * size, n_outputs, 1)
        return 0

    cdef void curve(
        self, const double* step, const double* curvatures, const double* weights, double* out,
        double* means,
    ) noexcept:
        """The Hessian times a step, without its image. The probabilities follow `curvatures`."""
        cdef Py_ssize_t k, at, first, size = self.size, n_rows = self.n_rows
        cdef const double* chances = curvatures + size
        cdef const double* moves = step + size
        cdef double shift, total
        clear(means, n_rows)
        for k in range(self.n_outputs if self.n_outputs > 1 else 0):
            first, shift = k * self.stride, step[2 * size + k]
            for at in range(n_rows):
                means[at] += chances[first + at] * (moves[first + at] + shift)
        for k in range(self.n_outputs):
            first, shift, total = k * self.stride, step[2 * size + k], 0
            if self.n_outputs == 1:
                for at in range(n_rows):
                    out[at] = curvatures[at] * (moves[at] + shift)
            else:
                for at in range(n_rows):
                    out[first + at] = (
                        weights[at] * chances[first + at] * (moves[first + at] + shift - means[at])
                    )
            for at in range(first, first + n_rows):
                total += out[at]
                out[at] += step[at]
            out[2 * size + k] = total * self.fit_intercept


cdef void subtract_mean_row(double* values, Py_ssize_t n_rows, Py_ssize_t width) noexcept nogil:
    """Make each column add up to zero. Row 0 holds the sums meanwhile."""
    cdef Py_ssize_t row
    for row in range(1, n_rows):
        add_scaled(values, 1, values + row * width, width)
    for row in range(1, n_rows):
        add_scaled(values + row * width, -1.0 / n_rows, values, width)
    clear(values, width)
    for row in range(1, n_rows):
        add_scaled(values, -1, values + row * width, width)
