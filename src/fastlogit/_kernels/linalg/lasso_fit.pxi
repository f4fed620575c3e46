# Proximal Newton with its proof, for a small design with two classes.
#
# A general fit reads every column three times, and on small data spends as long again in Python.
# This one holds the design by column. It reads those of the working set, and any other only when
# its slope may have reached its kink, as in the safe rules of Ndiaye, Fercoq, Gramfort and Salmon
# (2017), "Gap safe screening rules for sparsity enforcing penalties".
#
# The proof is that of `_objective/certificate.py`, with a step in the intercept alone. A fit that
# goes astray is left to the general solver.
#
# Needs lasso.pxi: solve_lasso; penalty.pxi: Kinks and its functions, conjugate_gap;
# passes/log_likelihood.pxi: Link, binary_loss.

from fastlogit._kernels.shared.runtime cimport CACHE_LINE, data_of, new_array, vector_data
from fastlogit._kernels.shared.vectors cimport add_scaled, inner

# A Hessian of so many products takes about half a millisecond. Beyond that the general solver's
# blocked one is faster.
cdef double MOST_PRODUCTS = 4e6
cdef double SLOW_FALL = 0.03  # a Hessian is renewed after a step that leaves this share of the gap

cdef enum:
    LEAST_NEW = 24  # a working set may grow by so many terms at once, or else double
    MOST_HALVINGS = 5  # of a step that leads uphill


cdef class LassoFit:
    """A subclass holds the columns, of which the first is the intercept's ones.

    `target` holds each row's share of class 1. `theta` is the start, and each fit changes it in
    place. `kl_share` and `sum_error` are the certificate's constants.
    """

    cdef const double[::1] offset
    cdef Py_ssize_t n_rows, width
    cdef bint fit_intercept, unit_weights
    cdef double kl_share, sum_error
    cdef readonly cnp.ndarray theta
    cdef readonly double loss
    cdef readonly list history  # of the last fit: the objective at its start and after each step
    # For each row: the values of a `Link`, and then w (q - y) at the dual point.
    cdef double[::1] logits, target, weights, spare, curvatures, residuals
    # For each parameter: its column's norm, its slope -Σ x w (q - y) as last measured, the
    # `distance` at that time, and how far the slope may be off now.
    cdef double[::1] norms, slopes, measured_at, errors
    cdef double distance  # that the residuals have travelled in all, which bounds any one move
    cdef double shift  # the step in the intercept that gives the dual point
    cdef double divergence  # a bound on that point's Σ w KL(q ‖ p)
    cdef Py_ssize_t[::1] working
    cdef unsigned char[::1] is_working
    cdef Py_ssize_t n_working
    cdef cnp.ndarray hessian  # of the loss, over the working set; or None

    cdef double dot(self, Py_ssize_t column, const double* by_row) noexcept nogil:
        return 0

    cdef void add(self, Py_ssize_t column, double factor, double* by_row) noexcept nogil:
        pass

    cdef double square(self, Py_ssize_t column) noexcept nogil:
        """Σ x² over the rows that have weight."""
        return 0

    cdef void set_hessian_row(self, Py_ssize_t at, double* out) noexcept nogil:
        """The products of one column of the working set with itself and those before it."""

    cdef start(
        self, const double[::1] target, const double[::1] weights, const double[::1] offset,
        const double[::1] theta, bint fit_intercept, double kl_share, double sum_error,
    ):
        cdef Py_ssize_t at, row, width = self.width, n_rows = self.n_rows
        vector_data(target, n_rows)
        vector_data(weights, n_rows)
        vector_data(offset, n_rows)
        vector_data(theta, width)
        self.offset, self.unit_weights, self.fit_intercept = offset, True, fit_intercept
        self.kl_share, self.sum_error, self.theta = kl_share, sum_error, np.array(theta)
        cdef double[:, ::1] by_row = np.zeros((6, n_rows + CACHE_LINE))  # for whole vectors
        cdef double[:, ::1] by_term = np.zeros((4, width))
        self.logits, self.target, self.weights = by_row[0], by_row[1], by_row[2]
        self.spare, self.curvatures, self.residuals = by_row[3], by_row[4], by_row[5]
        self.norms, self.slopes = by_term[0], by_term[1]
        self.measured_at, self.errors = by_term[2], by_term[3]
        for row in range(n_rows):
            self.target[row], self.weights[row] = target[row], weights[row]
            self.unit_weights &= weights[row] * (weights[row] - 1) == 0
        self.working, self.is_working = np.zeros(width, np.intp), np.zeros(width, np.uint8)
        for at in range(width):
            self.norms[at] = sqrt(self.square(at))
        self.evaluate()

    def fit(
        self, const double[::1] ridge, const double[::1] l1, const double[:, ::1] bounds,
        double relative, double absolute, Py_ssize_t max_iter,
    ):
        """The objective and a bound on its gap, or None if the bound does not meet both goals."""
        cdef Kinks kinks = kinks_of(l1, bounds, self.width)
        cdef const double* ridges = vector_data(ridge, self.width)
        cdef double* theta = data_of(self.theta)
        cdef double value, allowed, bound, last_bound = INFINITY, last_value = INFINITY
        cdef Py_ssize_t at, _, n_steps
        cdef cnp.ndarray before = self.theta
        self.history = []
        for n_steps in range(max_iter + 1):
            PyErr_CheckSignals()
            for _ in range(MOST_HALVINGS):
                value = self.loss
                for at in range(self.width):
                    value += (l1[at] + ridges[at] * fabs(theta[at]) / 2) * fabs(theta[at])
                if value <= last_value * (1 + 1e-12):  # a smaller rise may be rounding
                    break
                for at in range(self.width):
                    theta[at] = (theta[at] + data_of(before)[at]) / 2
                self.evaluate()
            else:
                break
            if not (value < INFINITY and fabs(self.shift) < INFINITY):
                break
            self.history.append(value)
            is_new = self.measure(&kinks)
            allowed = min(relative * value, absolute)
            bound = self.divergence + conjugate_gap(
                self.theta, self.slopes, self.errors, ridge, l1, bounds, value
            )
            if bound <= allowed:
                return value, bound
            if n_steps == max_iter:
                break
            # The last fit's Hessian serves the first step, which then follows the path's tangent.
            if is_new or n_steps == 1 or not bound <= SLOW_FALL * last_bound:
                self.choose(&kinks)
                if not self.renew_model():
                    break
            before, last_bound, last_value = self.theta.copy(), bound, value
            self.step(&kinks, ridges, allowed, value, bound)
            self.evaluate()
        return None

    cdef void evaluate(self) noexcept:
        """The loss and the dual point at θ."""
        cdef Py_ssize_t at, n_rows = self.n_rows
        cdef const double* theta = data_of(self.theta)
        cdef double* spare = &self.spare[0]
        cdef Link link = Link(
            0, &self.logits[0], &self.target[0], &self.weights[0], spare, &self.curvatures[0], NULL
        )
        memcpy(link.logits, &self.offset[0], n_rows * sizeof(double))
        for at in range(self.width):
            if theta[at] != 0:
                self.add(at, theta[at], link.logits)
        self.loss = binary_loss(&link, n_rows, True, self.unit_weights)
        cdef double slope = self.dot(0, spare), curvature = self.dot(0, link.curvature)
        self.shift = slope / curvature if self.fit_intercept else 0
        # A shift of at most a half keeps half of each probability, as `kl_share` assumes.
        self.divergence = self.kl_share * slope * self.shift
        if not fabs(self.shift) <= 0.5:
            self.divergence = INFINITY
        add_scaled(spare, -self.shift, link.curvature, n_rows)
        add_scaled(&self.residuals[0], -1, spare, n_rows)
        self.distance += sqrt(inner(&self.residuals[0], &self.residuals[0], n_rows))
        memcpy(&self.residuals[0], spare, n_rows * sizeof(double))

    cdef bint measure(self, const Kinks* kinks) noexcept:
        """Bring each slope that matters up to date. Returns whether the working set lacks one."""
        cdef Py_ssize_t at
        cdef const double* theta = data_of(self.theta)
        cdef const double* residuals = &self.residuals[0]
        # Rounding blurs both a sum over the rows and the distance.
        cdef double noise = self.sum_error * sqrt(inner(residuals, residuals, self.n_rows))
        cdef double error, drift_noise = noise + self.sum_error * self.n_rows * self.distance
        cdef bint is_new = self.n_working == 0
        for at in range(1, self.width):
            error = self.norms[at] * (self.distance - self.measured_at[at] + drift_noise)
            if self.is_working[at] or not stays(kinks, at, theta[at], self.slopes[at], error):
                self.slopes[at] = -self.dot(at, residuals)
                self.measured_at[at], error = self.distance, self.norms[at] * noise
                if not (self.is_working[at] or stays(kinks, at, theta[at], self.slopes[at], 0)):
                    is_new = True
            self.errors[at] = error
        return is_new

    cdef Py_ssize_t room(self, Py_ssize_t n_used) noexcept:
        """How many parameters a working set may have beside those in use."""
        return max(n_used, <Py_ssize_t>LEAST_NEW)

    cdef int choose(self, const Kinks* kinks) except -1:
        """Make a working set of the parameters in use, and of those most urged to leave zero."""
        cdef Py_ssize_t at, rank, count = 0, n_used = 0, n_waiting = 0
        cdef const double* theta = data_of(self.theta)
        cdef cnp.ndarray found = new_array(1, self.width)
        cdef double* urges = data_of(found)
        cdef double least = 0
        urges[0] = INFINITY if self.fit_intercept else -1
        for at in range(1, self.width):
            if theta[at] != 0:
                urges[at], n_used = INFINITY, n_used + 1
            elif stays(kinks, at, 0, self.slopes[at], 0):
                urges[at] = -1
            else:
                urges[at] = (fabs(self.slopes[at]) - kinks.l1[at]) / (self.norms[at] + 1e-300)
                n_waiting += 1
        cdef Py_ssize_t room = self.room(n_used)
        if n_waiting > room:
            rank = self.width - self.fit_intercept - n_used - room
            least = np.partition(found, rank)[rank]
        for at in range(self.width):
            self.is_working[at], self.working[count] = urges[at] >= least, at
            count += self.is_working[at]
        self.n_working = count
        return 0

    cdef bint renew_model(self) except -1:
        """For a new working set. False if that is too large."""
        cdef Py_ssize_t at, other, count = self.n_working
        self.hessian = new_array(2, count, count)
        cdef double* entries = data_of(self.hessian)
        for at in range(count):
            self.set_hessian_row(at, entries + at * count)
            for other in range(at):
                entries[other * count + at] = entries[at * count + other]
        return True

    cdef tuple working_model(self, const Kinks* kinks, const double* ridges):
        """Over the working set: the gradient at the dual point, θ, the ridge, l1 and any bounds."""
        cdef Py_ssize_t at, place, count = self.n_working
        cdef const double* theta = data_of(self.theta)
        cdef cnp.ndarray gradient = new_array(1, count), start = new_array(1, count)
        cdef cnp.ndarray ridge = new_array(1, count), l1 = new_array(1, count)
        cdef cnp.ndarray bounds = None if kinks.low == NULL else new_array(2, 2, count)
        for at in range(count):
            place = self.working[at]
            data_of(gradient)[at] = ridges[place] * theta[place] - self.slopes[place]
            data_of(start)[at], data_of(l1)[at] = theta[place], kinks.l1[place]
            data_of(ridge)[at] = ridges[place]
            if bounds is not None:
                data_of(bounds)[at] = kinks.low[place]
                data_of(bounds)[count + at] = kinks.high[place]
        return gradient, start, ridge, l1, bounds

    cdef int step(
        self, const Kinks* kinks, const double* ridges, double allowed, double value, double bound
    ) except -1:
        """Move θ to the minimum of the model over the working set."""
        cdef Py_ssize_t at, count = self.n_working
        cdef cnp.ndarray hessian = self.hessian.copy()
        gradient, start, ridge, l1, bounds = self.working_model(kinks, ridges)
        for at in range(count):
            # The gradient is that of the dual point, so its shift is put back.
            data_of(gradient)[at] += self.shift * data_of(self.hessian)[at]
            data_of(hessian)[at * (count + 1)] += data_of(ridge)[at]
        self.adopt(solve_lasso(hessian, gradient, start, l1, allowed / 100, bounds, value)[0])
        return 0

    cdef void adopt(self, cnp.ndarray found) noexcept:
        cdef Py_ssize_t at
        for at in range(self.n_working):
            data_of(self.theta)[self.working[at]] = data_of(found)[at]


cdef class DenseLasso(LassoFit):
    """`columns` is shaped (width, rows)."""

    cdef const double[:, ::1] columns

    def __init__(
        self, const double[:, ::1] columns not None, target, weights, offset, theta,
        bint fit_intercept, double kl_share, double sum_error,
    ):
        self.columns, self.width, self.n_rows = columns, columns.shape[0], columns.shape[1]
        self.start(target, weights, offset, theta, fit_intercept, kl_share, sum_error)

    cdef double dot(self, Py_ssize_t column, const double* by_row) noexcept nogil:
        return inner(&self.columns[column, 0], by_row, self.n_rows)

    cdef void add(self, Py_ssize_t column, double factor, double* by_row) noexcept nogil:
        add_scaled(by_row, factor, &self.columns[column, 0], self.n_rows)

    cdef double square(self, Py_ssize_t column) noexcept nogil:
        cdef Py_ssize_t row
        cdef double* kept = &self.spare[0]
        cdef const double* values = &self.columns[column, 0]
        cdef const double* weights = &self.weights[0]
        for row in range(self.n_rows):
            kept[row] = values[row] if weights[row] != 0 else 0
        return inner(kept, kept, self.n_rows)

    cdef bint renew_model(self) except -1:
        cdef double n_products = self.n_rows * (self.n_working * self.n_working / 2.0)
        return n_products <= MOST_PRODUCTS and LassoFit.renew_model(self)

    cdef void set_hessian_row(self, Py_ssize_t at, double* out) noexcept nogil:
        cdef Py_ssize_t row, other
        cdef double* weighted = &self.spare[0]
        cdef const double* values = &self.columns[self.working[at], 0]
        cdef const double* curvatures = &self.curvatures[0]
        for row in range(self.n_rows):
            weighted[row] = curvatures[row] * values[row]
        for other in range(at + 1):
            out[other] = self.dot(self.working[other], weighted)


cdef inline bint stays(
    const Kinks* kinks, Py_ssize_t at, double value, double slope, double error
) noexcept nogil:
    """Whether a parameter is at zero and a kink holds it there, for any slope within `error`."""
    if value == 0 and fabs(slope) + error < kinks.l1[at]:
        return True
    return (
        value == 0 and is_kink(kinks, at, value)
        and shortest(kinks, at, error - slope, value) == 0
        and shortest(kinks, at, -error - slope, value) == 0
    )
