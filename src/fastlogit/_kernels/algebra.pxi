# The solvers' linear algebra. numpy.linalg has no triangular solve and no rule for dependent
# columns, and its BLAS wakes threads that spin against ours and ignore n_threads.

cdef enum:
    PANEL = 48


def dot(cnp.ndarray a not None, cnp.ndarray b):
    """The inner product of two contiguous arrays of one size."""
    cdef Py_ssize_t count = cnp.PyArray_SIZE(a)
    return inner(doubles(a, count), doubles(b, count), count)


def two_loop(list pairs, cnp.ndarray gradient not None, precondition):
    """L-BFGS's estimate of H⁻¹ gradient, from (move, change, move · change), the oldest first."""
    cdef Py_ssize_t at, count = cnp.PyArray_SIZE(gradient), n_pairs = len(pairs)
    cdef cnp.ndarray vector = gradient.copy(), shares = new_array(1, n_pairs)
    cdef double* share = doubles(shares, n_pairs)
    cdef double* values = doubles(vector, count)
    cdef double curvature, scale
    for at in range(n_pairs - 1, -1, -1):
        move, change, curvature = pairs[at]
        share[at] = inner(doubles(move, count), values, count) / curvature
        add_scaled(values, -share[at], doubles(change, count), count)
    vector = precondition(vector)
    values = doubles(vector, count)
    if n_pairs:
        _, change, curvature = pairs[n_pairs - 1]
        scale = curvature / (dot(change, precondition(change)) or curvature)
        for at in range(count):
            values[at] *= scale
    for at in range(n_pairs):
        move, change, curvature = pairs[at]
        scale = share[at] - inner(doubles(change, count), values, count) / curvature
        add_scaled(values, scale, doubles(move, count), count)
    return vector


cdef inline void add_scaled(
    double* out, double factor, const double* values, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(count):
        out[at] += factor * values[at]


def solve_centered(cnp.ndarray gradient not None, cnp.ndarray means not None, cnp.ndarray scales):
    """Scale the gradient as if each term were centred on its mean, and return a step in θ.

    `means` and `scales` have a line an output, which starts at the intercept, whose mean is 0.
    """
    cdef Py_ssize_t first, at, count = cnp.PyArray_SIZE(gradient), width = len(means[0])
    cdef cnp.ndarray result = new_array(1, count)
    cdef double* out = doubles(result, count)
    cdef const double* given = doubles(gradient, count)
    cdef const double* mean = doubles(means, count)
    cdef const double* scale = doubles(scales, count)
    cdef double intercept
    for first from 0 <= first < count by width:
        intercept = given[first]
        for at in range(first, first + width):
            out[at] = scale[at] * (given[at] - mean[at] * intercept)
        out[first] -= inner(out + first, mean + first, width)
    return result


def moved(cnp.ndarray start not None, double length, cnp.ndarray step):
    """start - length * step."""
    cdef Py_ssize_t at, count = cnp.PyArray_SIZE(start)
    cdef const double* origin = doubles(start, count)
    cdef const double* direction = doubles(step, count)
    cdef cnp.ndarray result = new_array(1, count)
    cdef double* out = doubles(result, count)
    for at in range(count):
        out[at] = origin[at] - length * direction[at]
    return result


def add_ridge(cnp.ndarray gradient not None, cnp.ndarray ridge, cnp.ndarray theta):
    """gradient += ridge * θ. Returns the penalty, Σ ridge θ² / 2."""
    cdef Py_ssize_t at, count = cnp.PyArray_SIZE(gradient)
    cdef double* out = doubles(gradient, count)
    cdef const double* strengths = doubles(ridge, count)
    cdef const double* values = doubles(theta, count)
    cdef double total = 0
    for at in range(count):
        out[at] += strengths[at] * values[at]
        total += strengths[at] * values[at] * values[at]
    return total / 2


def multiply(cnp.ndarray matrix, cnp.ndarray vector not None):
    """A square matrix times a vector."""
    cdef Py_ssize_t row, size = cnp.PyArray_SIZE(vector)
    cdef const double* rows = doubles(matrix, size * size)
    cdef const double* values = doubles(vector, size)
    cdef cnp.ndarray result = new_array(1, size)
    cdef double* out = doubles(result, size)
    for row in range(size):
        out[row] = inner(rows + row * size, values, size)
    return result


def add_outer(cnp.ndarray matrix, cnp.ndarray a not None, cnp.ndarray b):
    """matrix += a bᵀ + b aᵀ."""
    cdef Py_ssize_t row, column, size = cnp.PyArray_SIZE(a)
    cdef double* out = doubles(matrix, size * size)
    cdef const double* first = doubles(a, size)
    cdef const double* second = doubles(b, size)
    for row in range(size):
        for column in range(size):
            out[column] += first[row] * second[column] + second[row] * first[column]
        out += size


cdef class Cholesky:
    """A = UᵀU for a positive semi-definite A: `matrix`, plus `extra` on its diagonal.

    Columns go in order. One depends on the earlier ones if they leave less than `tolerance` of its diagonal.
    With `drop` it is left out, as R does; otherwise its pivot is raised to that share.
    A column whose diagonal is not positive is always left out. Solutions are zero in columns left out.
    """

    cdef Arena arena
    cdef double* upper
    cdef double* reciprocals  # of U's diagonal; 0 where left out
    cdef Py_ssize_t size, stride
    cdef readonly list dependent
    cdef readonly double smallest_share  # of its diagonal, that any column kept

    def __init__(
        self, cnp.ndarray matrix not None, double tolerance=1e-13, bint drop=False,
        cnp.ndarray extra=None,
    ):
        cdef Py_ssize_t row, column, first, size = <Py_ssize_t>sqrt(cnp.PyArray_SIZE(matrix))
        cdef const double* added = NULL if extra is None else doubles(extra, size)
        cdef const double* given = doubles(matrix, size * size)
        cdef double* line
        cdef double pivot, diagonal, scale
        self.size, self.stride = size, row_length(size)
        self.upper = reserve_zeros(&self.arena, (size + 1) * self.stride)
        self.reciprocals = self.upper + size * self.stride
        self.dependent = []
        self.smallest_share = 1
        for row in range(size):
            # Rows gather what the earlier ones explain, and only then meet A.
            first = row // PANEL * PANEL
            self.gather(self.upper, row, first, size)
            line = self.upper + row * self.stride
            diagonal = given[row * size + row] + (0 if added == NULL else added[row])
            pivot = diagonal - line[row]
            if not (diagonal > 0 and pivot > tolerance * diagonal):
                self.dependent.append(row)
                pivot = 0 if drop else tolerance * diagonal
            scale = 0
            if pivot > 0:
                scale = 1 / sqrt(pivot)
                self.smallest_share = min(self.smallest_share, pivot / diagonal)
            clear(line + first, row - first)
            for column in range(row + 1, size):
                line[column] = (given[row * size + column] - line[column]) * scale
            line[row] = pivot * scale
            self.reciprocals[row] = scale

    def __dealloc__(self):
        free(self.arena.memory)

    cdef int gather(self, double* rows, Py_ssize_t row, Py_ssize_t start, Py_ssize_t stop) except -1:
        """rows[row, start:stop] += Σ U[k, row] rows[k, start:stop] over k < row, a panel at once."""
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

    def solve(self, cnp.ndarray vector):
        """A⁻¹ vector."""
        cdef Py_ssize_t row, size = self.size
        cdef cnp.ndarray solution = new_array(1, size)
        cdef double* x = doubles(solution, size)
        cdef const double* line
        cdef double value
        memcpy(x, doubles(vector, size), size * sizeof(double))
        for row in range(size):
            line = self.upper + row * self.stride
            value = x[row] * self.reciprocals[row]
            x[row] = value
            add_scaled(x + row + 1, -value, line + row + 1, size - row - 1)
        for row in range(size - 1, -1, -1):
            line = self.upper + row * self.stride
            value = inner(line + row + 1, x + row + 1, size - row - 1)
            x[row] = (x[row] - value) * self.reciprocals[row]
        return solution

    def inverse(self):
        """A⁻¹, as VᵀV with V = U⁻ᵀ."""
        cdef Py_ssize_t row, column, first, size = self.size, stride = self.stride
        cdef cnp.ndarray result = new_array(2, size, size)
        cdef double* out = doubles(result, size * size)
        cdef Arena arena = Arena(NULL, NULL, 0)
        cdef double* root = reserve_zeros(&arena, 2 * size * stride)
        cdef double* square = root + size * stride
        cdef double* line
        try:
            for row in range(size):
                self.gather(root, row, 0, row)
                line = root + row * stride
                line[row] = -1
                for column in range(row + 1):
                    line[column] *= -self.reciprocals[row]
            for first from 0 <= first < size by DEPTH:
                PyErr_CheckSignals()
                line = root + first * stride
                row = min(size, first + DEPTH)
                multiply_add(
                    Product(square, stride, line, 1, stride, line, stride, row - first),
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
        cdef double* out = doubles(result, self.size)
        cdef Py_ssize_t row
        for row in range(self.size):
            out[row] = self.upper[row * self.stride + row] * self.upper[row * self.stride + row]
        return result


def descend_coordinates(
    const double[:, ::1] hessian,
    double[::1] gradient,
    double[::1] theta,
    const double[::1] l1,
    double tolerance,
    Py_ssize_t most_rounds,
):
    """Minimise a quadratic plus Σ l1 |θ| one coordinate at a time, updating θ and its gradient.

    Returns the last round's Σ curvature × step², having stopped if that is below `tolerance`.
    """
    cdef Py_ssize_t _, at, size = theta.shape[0]
    cdef double curvature, pull, step, progress = 0
    with nogil:
        for _ in range(most_rounds):
            progress = 0
            for at in range(size):
                curvature = hessian[at, at]
                if curvature <= 0:
                    continue
                pull = curvature * theta[at] - gradient[at]
                if fabs(pull) <= l1[at]:
                    step = -theta[at]
                else:
                    step = -(gradient[at] + (l1[at] if pull > 0 else -l1[at])) / curvature
                if step != 0:
                    theta[at] += step
                    progress += curvature * step * step
                    add_scaled(&gradient[0], step, &hessian[at, 0], size)
            if progress <= tolerance:
                break
    return progress
