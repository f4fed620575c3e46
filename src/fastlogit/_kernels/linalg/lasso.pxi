# The subproblem of proximal Newton: with d = θ - start, minimise g·d + dᵀH d / 2 + Σ l1 |θ|.
#
# H is (size, size), and the vectors are (size,). Coordinate descent (Friedman, Hastie and
# Tibshirani, 2010) finds which parameters are zero, but it converges slowly along correlated
# columns. A linear solve over the other parameters then gives the exact minimum.
#
# Needs cholesky.pxi: Cholesky; algebra.pxi: dot, multiply.

from fastlogit._kernels.shared.runtime cimport data_of, new_array, square_data, vector_data
from fastlogit._kernels.shared.vectors cimport add_scaled


cdef enum:
    MOST_ROUNDS = 100  # of descent and solve; a guard against cycling from rounding error


cdef struct Lasso:
    Py_ssize_t size
    const double* hessian
    const double* l1
    double* theta
    double* gradient  # of the quadratic, at theta


cdef inline double shortest(double gradient, double theta, double l1) noexcept nogil:
    if theta != 0:
        return gradient + copysign(l1, theta)
    return copysign(max(fabs(gradient) - l1, 0.0), gradient)


def shortest_subgradient(
    const double[::1] gradient not None, const double[::1] theta, const double[::1] l1
):
    """The least-norm subgradient of a smooth function plus Σ l1 |θ|. It is 0 at the optimum."""
    cdef Py_ssize_t at, count = gradient.shape[0]
    cdef cnp.ndarray result = new_array(1, count)
    cdef double* out = data_of(result)
    cdef const double* slopes = vector_data(gradient, count)
    cdef const double* values = vector_data(theta, count)
    cdef const double* weights = vector_data(l1, count)
    for at in range(count):
        out[at] = shortest(slopes[at], values[at], weights[at])
    return result


cdef inline void move_parameter(const Lasso* lasso, Py_ssize_t at, double step) noexcept nogil:
    if step != 0:
        lasso.theta[at] -= step
        add_scaled(lasso.gradient, -step, lasso.hessian + at * lasso.size, lasso.size)


cdef double descend_coordinates(const Lasso* lasso) noexcept nogil:
    """Minimise along each coordinate once. Returns Σ curvature × step²."""
    cdef Py_ssize_t at
    cdef double curvature, pull, step, progress = 0
    for at in range(lasso.size):
        curvature = lasso.hessian[at * (lasso.size + 1)]
        if curvature > 0:
            pull = curvature * lasso.theta[at] - lasso.gradient[at]
            if fabs(pull) <= lasso.l1[at]:
                step = lasso.theta[at]
            else:
                step = (lasso.gradient[at] + copysign(lasso.l1[at], pull)) / curvature
            move_parameter(lasso, at, step)
            progress += curvature * step * step
    return progress


cdef bint solve_active(const Lasso* lasso, Py_ssize_t* active) except -1:
    """Move the non-zero parameters toward their joint optimum; return whether they got there."""
    cdef Py_ssize_t at, other, place, count = 0, n_crossing = 0
    for at in range(lasso.size):
        active[count] = at
        count += (lasso.theta[at] != 0 or lasso.l1[at] == 0) and (
            lasso.hessian[at * (lasso.size + 1)] > 0
        )
    cdef cnp.ndarray block = new_array(2, count, count), step
    cdef cnp.ndarray pull = new_array(1, count), values = new_array(1, count)
    cdef cnp.ndarray reach = new_array(1, count)
    cdef double* entries = data_of(block)
    for at in range(count):
        place = active[at]
        data_of(values)[at] = lasso.theta[place]
        data_of(pull)[at] = shortest(
            lasso.gradient[place], lasso.theta[place], lasso.l1[place]
        )
        for other in range(count):
            entries[at * count + other] = lasso.hessian[place * lasso.size + active[other]]
    step = Cholesky(block).solve(pull)
    cdef double* steps = data_of(step)
    cdef double* reaches = data_of(reach)
    for at in range(count):
        place = active[at]
        reaches[at] = INFINITY
        if lasso.l1[place] > 0 and steps[at] / lasso.theta[place] > 1:
            reaches[at] = lasso.theta[place] / steps[at]
            n_crossing += 1
    if n_crossing:
        step = stop_at_zero(block, pull, values, step, reach, n_crossing)
        steps = vector_data(step, count)
    for at in range(count):
        move_parameter(lasso, active[at], steps[at])
    return n_crossing == 0


cdef stop_at_zero(hessian, pull, values, step, reach, Py_ssize_t n_crossing):
    """The best of a few lengths along `step`, with each parameter held once it reaches zero."""
    cdef Py_ssize_t rank = 1
    cdef double value, least = INFINITY
    best, ordered = values, np.sort(reach)
    while rank <= 2 * n_crossing:
        length = ordered[rank - 1] if rank <= n_crossing else 1.0
        move = np.where(reach <= length, values, length * step)
        value = dot(move, multiply(hessian, move)) / 2 - dot(move, pull)
        if value < least:
            best, least = move, value
        rank *= 2
    return best


def solve_lasso(
    const double[:, ::1] hessian, const double[::1] gradient not None,
    const double[::1] start not None, const double[::1] l1, double accuracy,
):
    """The minimiser of the model around `start`, and whether it is within `accuracy` of exact.

    Parameters whose curvature is not positive stay where they are.
    """
    cdef Py_ssize_t _, at, size = start.shape[0]
    cdef cnp.ndarray theta = new_array(1, size), slopes = new_array(1, size)
    cdef cnp.ndarray active = new_array(1, size)
    memcpy(data_of(theta), vector_data(start, size), size * sizeof(double))
    memcpy(data_of(slopes), vector_data(gradient, size), size * sizeof(double))
    cdef Lasso lasso = Lasso(
        size, square_data(hessian, size), vector_data(l1, size), data_of(theta), data_of(slopes)
    )
    cdef double excess, curvature, progress, gained = 0
    for _ in range(MOST_ROUNDS):
        for at in range(10 + size // 20):  # about the cost of one solve
            PyErr_CheckSignals()
            progress = descend_coordinates(&lasso)
            gained += progress
            if progress <= accuracy:
                break
            if progress <= 1e-7 * gained:  # the model is too rough here to be worth more
                return theta, False
        while not solve_active(&lasso, <Py_ssize_t*>cnp.PyArray_DATA(active)):
            PyErr_CheckSignals()  # each failure leaves fewer non-zeros
        for at in range(size):
            excess = shortest(lasso.gradient[at], 0, lasso.l1[at])
            curvature = lasso.hessian[at * (size + 1)]
            if lasso.theta[at] == 0 < lasso.l1[at] and excess**2 > 1e-6 * accuracy * curvature > 0:
                break
        else:
            return theta, True
    return theta, False
