# The subproblem of proximal Newton: with d = θ - start, minimise g·d + dᵀH d / 2 + Σ l1 |θ|
# within the bounds.
#
# H is (size, size), and the vectors are (size,). Coordinate descent (Friedman, Hastie and
# Tibshirani, 2010) finds which parameters are at a kink, but it converges slowly along correlated
# columns. A linear solve over the other parameters then gives the exact minimum.
#
# Needs cholesky.pxi: Cholesky; algebra.pxi: dot, multiply; penalty.pxi: Kinks and its functions.

from fastlogit._kernels.shared.runtime cimport data_of, new_array, square_data, vector_data
from fastlogit._kernels.shared.vectors cimport add_scaled


cdef enum:
    MOST_ROUNDS = 100  # of descent and solve; a guard against cycling from rounding error


cdef struct Lasso:
    Py_ssize_t size
    const double* hessian
    Kinks kinks
    double* theta
    double* gradient  # of the quadratic, at theta


cdef inline void move_parameter(const Lasso* lasso, Py_ssize_t at, double value) noexcept nogil:
    cdef double change = value - lasso.theta[at]
    if change != 0:
        lasso.theta[at] = value
        add_scaled(lasso.gradient, change, lasso.hessian + at * lasso.size, lasso.size)


cdef inline double coordinate_minimum(
    const Kinks* kinks, Py_ssize_t at, double value, double slope, double curvature
) noexcept nogil:
    cdef double pull = curvature * value - slope, l1 = kinks.l1[at]
    value -= (slope + copysign(l1, pull)) / curvature
    return within_bounds(kinks, at, value if fabs(pull) > l1 else 0)


cdef double descend_coordinates(const Lasso* lasso) noexcept nogil:
    """Minimise along each coordinate once. Returns Σ curvature × step²."""
    cdef Py_ssize_t at
    cdef double curvature, value, progress = 0
    for at in range(lasso.size):
        curvature = lasso.hessian[at * (lasso.size + 1)]
        if curvature > 0:
            value = coordinate_minimum(
                &lasso.kinks, at, lasso.theta[at], lasso.gradient[at], curvature
            )
            progress += curvature * (value - lasso.theta[at]) * (value - lasso.theta[at])
            move_parameter(lasso, at, value)
    return progress


cdef inline double next_kink(const Lasso* lasso, Py_ssize_t at, double step) noexcept nogil:
    """The first kink that a parameter meets as it moves by multiples of -step. It may be ±inf."""
    cdef double value = lasso.theta[at]
    cdef bint has_zero = lasso.kinks.l1[at] > 0
    if step > 0:
        return max(lowest(&lasso.kinks, at), 0.0 if has_zero and value > 0 else -INFINITY)
    return min(highest(&lasso.kinks, at), 0.0 if has_zero and value < 0 else INFINITY)


cdef bint solve_active(const Lasso* lasso, Py_ssize_t* active) except -1:
    """Move the parameters off a kink toward their joint optimum; return whether they got there."""
    cdef Py_ssize_t at, other, place, count = 0, n_crossing = 0
    cdef double value, kink
    for at in range(lasso.size):
        active[count] = at
        count += not is_kink(&lasso.kinks, at, lasso.theta[at]) and (
            lasso.hessian[at * (lasso.size + 1)] > 0
        )
    cdef cnp.ndarray block = new_array(2, count, count), step
    cdef cnp.ndarray pull = new_array(1, count), room = new_array(1, count)
    cdef cnp.ndarray reach = new_array(1, count)
    cdef double* entries = data_of(block)
    for at in range(count):
        place = active[at]
        data_of(pull)[at] = shortest(&lasso.kinks, place, lasso.gradient[place], lasso.theta[place])
        for other in range(count):
            entries[at * count + other] = lasso.hessian[place * lasso.size + active[other]]
    step = Cholesky(block).solve(pull)
    cdef double* steps = data_of(step)
    cdef double* rooms = data_of(room)
    cdef double* reaches = data_of(reach)
    for at in range(count):
        rooms[at] = lasso.theta[active[at]] - next_kink(lasso, active[at], steps[at])
        reaches[at] = INFINITY
        if steps[at] / rooms[at] > 1:
            reaches[at] = rooms[at] / steps[at]
            n_crossing += 1
    if n_crossing:
        step = stop_at_kinks(block, pull, room, step, reach, n_crossing)
        steps = vector_data(step, count)
    for at in range(count):
        place = active[at]
        value, kink = lasso.theta[place] - steps[at], next_kink(lasso, place, steps[at])
        value = kink if steps[at] == rooms[at] else within_bounds(&lasso.kinks, place, value)
        move_parameter(lasso, place, value)
    return n_crossing == 0


cdef stop_at_kinks(hessian, pull, room, step, reach, Py_ssize_t n_crossing):
    """The best of a few lengths along `step`, with each parameter held once it meets a kink."""
    cdef Py_ssize_t rank = 1
    cdef double value, least = INFINITY
    best, ordered = np.where(reach < INFINITY, room, 0), np.sort(reach)
    while rank <= 2 * n_crossing:
        length = ordered[rank - 1] if rank <= n_crossing else 1.0
        move = np.where(reach <= length, room, length * step)
        value = dot(move, multiply(hessian, move)) / 2 - dot(move, pull)
        if value < least:
            best, least = move, value
        rank *= 2
    return best


def solve_lasso(
    const double[:, ::1] hessian, const double[::1] gradient not None,
    const double[::1] start not None, const double[::1] l1, double accuracy,
    const double[:, ::1] bounds=None, double value=INFINITY,
):
    """The minimiser of the model around `start`, and whether it is within `accuracy` of exact.

    Parameters whose curvature is not positive stay where they are. The more a step gains of the
    objective's `value`, the rougher the model is there, and the sooner this stops.
    """
    cdef Py_ssize_t _, at, size = start.shape[0]
    cdef cnp.ndarray theta = new_array(1, size), slopes = new_array(1, size)
    cdef cnp.ndarray active = new_array(1, size)
    memcpy(data_of(theta), vector_data(start, size), size * sizeof(double))
    memcpy(data_of(slopes), vector_data(gradient, size), size * sizeof(double))
    cdef Lasso lasso = Lasso(
        size, square_data(hessian, size), kinks_of(l1, bounds, size), data_of(theta),
        data_of(slopes),
    )
    cdef double excess, curvature, progress, gained = 0
    for _ in range(MOST_ROUNDS):
        for at in range(10 + size // 20):  # about the cost of one solve
            PyErr_CheckSignals()
            progress = descend_coordinates(&lasso)
            gained += progress
            if progress <= accuracy:
                break
            if progress <= gained * min(1e-3, max(1e-7, 0.01 * gained / value)):
                return theta, False
        while not solve_active(&lasso, <Py_ssize_t*>cnp.PyArray_DATA(active)):
            PyErr_CheckSignals()  # each failure leaves more parameters at a kink
        for at in range(size):
            excess = shortest(&lasso.kinks, at, lasso.gradient[at], lasso.theta[at])
            curvature = lasso.hessian[at * (size + 1)]
            if is_kink(&lasso.kinks, at, lasso.theta[at]) and (
                excess**2 > 1e-6 * accuracy * curvature > 0
            ):
                break
        else:
            return theta, True
    return theta, False
