# The subproblem of proximal Newton: with d = θ - start, minimise g·d + dᵀH d / 2 + Σ l1 |θ|.
#
# H is (size, size), and the vectors are (size,). Coordinate descent (Friedman, Hastie and
# Tibshirani, 2010) finds which parameters are zero, but it converges slowly along correlated
# columns. A linear solve over the other parameters then gives the exact minimum.
#
# Needs cholesky.pxi: Cholesky; algebra.pxi: dot, multiply.

from fastlogit._kernels.shared.runtime cimport doubles, new_array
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


def shortest_subgradient(cnp.ndarray gradient not None, cnp.ndarray theta, cnp.ndarray l1):
    """The least-norm subgradient of a smooth function plus Σ l1 |θ|. It is 0 at the optimum."""
    cdef Py_ssize_t at, count = cnp.PyArray_SIZE(gradient)
    cdef cnp.ndarray result = new_array(1, count)
    cdef double* out = doubles(result, count)
    cdef const double* slopes = doubles(gradient, count)
    cdef const double* values = doubles(theta, count)
    cdef const double* weights = doubles(l1, count)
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
    cdef double* entries = doubles(block, count * count)
    for at in range(count):
        place = active[at]
        doubles(values, count)[at] = lasso.theta[place]
        doubles(pull, count)[at] = shortest(
            lasso.gradient[place], lasso.theta[place], lasso.l1[place]
        )
        for other in range(count):
            entries[at * count + other] = lasso.hessian[place * lasso.size + active[other]]
    step = Cholesky(block).solve(pull)
    cdef double* steps = doubles(step, count)
    cdef double* reaches = doubles(reach, count)
    for at in range(count):
        place = active[at]
        reaches[at] = INFINITY
        if lasso.l1[place] > 0 and steps[at] / lasso.theta[place] > 1:
            reaches[at] = lasso.theta[place] / steps[at]
            n_crossing += 1
    if n_crossing:
        step = stop_at_zero(block, pull, values, step, reach, n_crossing)
    for at in range(count):
        move_parameter(lasso, active[at], doubles(step, count)[at])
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
    cnp.ndarray hessian, cnp.ndarray gradient not None, cnp.ndarray start not None, cnp.ndarray l1,
    double accuracy,
):
    """The minimiser of the model around `start`, and whether it is within `accuracy` of exact.

    Parameters whose curvature is not positive stay where they are.
    """
    cdef Py_ssize_t _, at, size = cnp.PyArray_SIZE(start)
    cdef cnp.ndarray theta = start.copy(), slopes = gradient.copy(), active = new_array(1, size)
    cdef Lasso lasso = Lasso(
        size, doubles(hessian, size * size), doubles(l1, size), doubles(theta, size),
        doubles(slopes, size),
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
