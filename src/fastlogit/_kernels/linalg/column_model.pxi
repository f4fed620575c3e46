# The subproblem of lasso.pxi without its Hessian, for a working set of many sparse terms.
#
# Coordinate descent reads a copy of the terms' columns, and keeps the move u of each row's logits.
# With x scaled by the root of the row's weight, a parameter's slope then changes by
#
#     two classes   Σ x u                  where the weight includes p (1 - p)
#     softmax       Σ x pₖ (uₖ - Σⱼ pⱼ uⱼ)
#
# as in Yuan, Ho and Lin (2012), "An improved GLMNET for L1-regularized logistic regression". The
# intercepts follow each step exactly, which centres the columns without filling them. A term's
# classes move together, since their common shift has next to no curvature. Every few sweeps are
# extrapolated, as in Bertrand and Massias (2021), "Anderson acceleration of coordinate descent".
#
# Needs lasso.pxi: Lasso, move_parameter, coordinate_minimum, descend_coordinates; penalty.pxi:
# Kinks and its functions; cholesky.pxi: Cholesky; algebra.pxi: multiply.

from libc.stdint cimport int32_t, int64_t

from fastlogit._kernels.shared.runtime cimport (
    PyThreadState, clear, data_of, regain_gil, release_gil,
)
from fastlogit._kernels.shared.vectors cimport add_scaled, inner

# These come from trials on text and one-hot data, where a factor of two in any mattered little.
cdef double RADIUS = 4  # in logits; further away, the model says little about a rare term's rows
cdef double LOOSEST_SHARE = 0.01  # of the first sweep's progress, at which a model is minimised

cdef enum:
    MOST_COLUMN_SWEEPS = 300
    EXTRAPOLATED_SWEEPS = 6  # 4 to 12 did about as well, in trials on text
    MOST_TERM_SWEEPS = 12  # over the classes of one term, which read no rows


cdef struct Entries:
    Py_ssize_t count
    const int32_t* rows
    const double* values


cdef class ColumnModel:
    """`columns` are as `copy_by_term` gives them for these `scales`. `chances` are a softmax's,
    both by row and by output, or else None. `intercept_slopes` is None for fixed intercepts.

    Column c has the parameters `firsts[c]` to `firsts[c + 1]`, each of one of the `outputs`. The
    other vectors run over those parameters, and `gradient` includes the ridge's. No parameter
    changes the logit of its typical row by more than `RADIUS`.
    """

    cdef const int64_t[::1] starts, stops, firsts, outputs
    cdef const int32_t[::1] rows
    cdef const double[::1] values, scales, gradient, start, ridge, l1
    cdef const double[:, ::1] chances, chances_by_output
    cdef double[:, ::1] moves  # of the logits, by output; a last row holds a softmax's Σ p u
    cdef double[:, ::1] box  # the bounds, narrowed to the radius
    cdef double[::1] hessians  # each column's over its own parameters, one after another
    # For each parameter: its row of the Hessian at the intercepts, and how they follow a unit step.
    cdef double[:, ::1] couplings, reactions
    cdef double[::1] slopes, spare  # for one column
    cdef Py_ssize_t n_outputs
    cdef readonly cnp.ndarray theta, intercept_moves
    cdef double[::1] point, shifts  # views of those two
    cdef readonly Py_ssize_t n_sweeps

    def __init__(
        self, columns, scales, chances, intercept_slopes, firsts, outputs, gradient, start, ridge,
        l1, bounds,
    ):
        self.starts, self.stops, self.rows, self.values = columns
        self.scales, self.firsts, self.outputs = scales, firsts, outputs
        self.gradient, self.start, self.ridge, self.l1 = gradient, start, ridge, l1
        cdef Py_ssize_t column, size = len(start), n_outputs = 1, n_products = 0
        cdef Kinks kinks = kinks_of(l1, bounds, size)
        if chances is not None:
            self.chances, self.chances_by_output = chances
            n_outputs = self.chances.shape[1]
        if not (
            len(firsts) - 1 == len(self.starts) > 0
            and self.firsts[len(self.starts)] == len(outputs) == size
        ):
            raise ValueError("The parameters do not match the columns.")
        for column in range(self.starts.shape[0]):
            n_products += (self.firsts[column + 1] - self.firsts[column]) ** 2
        self.n_outputs, self.theta = n_outputs, np.array(start)
        self.moves = np.zeros((n_outputs + (n_outputs > 1), len(scales)))
        self.box, self.hessians = np.empty((2, size)), np.empty(n_products)
        self.couplings, self.reactions = np.zeros((2, size, n_outputs))
        self.slopes, self.spare = np.empty((2, n_outputs))
        inverse, self.intercept_moves = np.zeros((n_outputs, n_outputs)), np.zeros(n_outputs)
        if intercept_slopes is not None:
            inverse = Cholesky(self.intercept_hessian(), drop=True).inverse()
            self.intercept_moves -= multiply(inverse, intercept_slopes)
        self.point, self.shifts = self.theta, self.intercept_moves
        cdef double* hessian = &self.hessians[0]
        for column in range(self.starts.shape[0]):
            hessian += self.measure(column, data_of(inverse), &kinks, hessian)

    cdef inline Entries entries_of(self, Py_ssize_t column) noexcept nogil:
        cdef Py_ssize_t first = self.starts[column]
        cdef Entries entries
        entries.count = self.stops[column] - first
        entries.rows, entries.values = &self.rows[first], &self.values[first]
        return entries

    cdef void add_variance(
        self, double* out, Py_ssize_t row, Py_ssize_t output, double factor
    ) noexcept nogil:
        """Add a multiple of one output's row of diag(p) - p pᵀ."""
        cdef const double* chances = &self.chances[row, 0]
        add_scaled(out, -factor * chances[output], chances, self.n_outputs)
        out[output] += factor * chances[output]

    cdef intercept_hessian(self):
        cdef Py_ssize_t row, output
        cdef const double* scales = &self.scales[0]
        cdef double[:, ::1] hessian = np.zeros((self.n_outputs, self.n_outputs))
        if self.n_outputs == 1:
            hessian[0, 0] = inner(scales, scales, self.scales.shape[0])
        for row in range(self.scales.shape[0] if self.n_outputs > 1 else 0):
            for output in range(self.n_outputs):
                self.add_variance(&hessian[output, 0], row, output, scales[row] * scales[row])
        return hessian

    cdef Py_ssize_t measure(
        self, Py_ssize_t column, const double* inverse, const Kinks* kinks, double* hessian
    ) noexcept nogil:
        """Set a column's Hessian, and what else its parameters need. Returns the Hessian's size."""
        cdef Py_ssize_t first = self.firsts[column], size = self.firsts[column + 1] - first
        cdef Py_ssize_t at, other, place, output, n_outputs = self.n_outputs
        cdef double* squares = &self.spare[0]
        cdef double weight, own, reach
        cdef Entries entries = self.entries_of(column)
        for at in range(size):
            place, output = first + at, self.outputs[first + at]
            weight = self.add_up(entries, output, &self.couplings[place, 0], squares)
            for other in range(n_outputs):
                add_scaled(
                    &self.reactions[place, 0], -self.couplings[place, other],
                    inverse + other * n_outputs, n_outputs,
                )
            for other in range(at + 1):
                hessian[at * size + other] = hessian[other * size + at] = (
                    squares[self.outputs[first + other]]
                    + inner(&self.couplings[place, 0], &self.reactions[first + other, 0], n_outputs)
                )
            # A constant term, or one whose rows are all certain, has no curvature. Its penalty may
            # gain from a move all the same.
            own = max(hessian[at * (size + 1)], 1e-12 * fabs(squares[output]))
            hessian[at * (size + 1)] = own + self.ridge[place] + 1e-150
            reach = RADIUS * sqrt(weight / squares[output]) if squares[output] > 0 else INFINITY
            self.box[0, place] = max(lowest(kinks, place), self.start[place] - reach)
            self.box[1, place] = min(highest(kinks, place), self.start[place] + reach)
        return size * size

    cdef inline double add_up(
        self, Entries entries, Py_ssize_t output, double* sums, double* squares
    ) noexcept nogil:
        """Σ h x and Σ h x² over a column, for this output with each. Returns its own Σ h."""
        cdef Py_ssize_t at, row
        cdef const double* scales = &self.scales[0]
        cdef double value, chance, total = 0, weight = 0
        if self.n_outputs == 1:
            for at in range(entries.count):
                total += entries.values[at] * scales[entries.rows[at]]
                weight += scales[entries.rows[at]] * scales[entries.rows[at]]
            sums[0], squares[0] = total, inner(entries.values, entries.values, entries.count)
            return weight
        clear(squares, self.n_outputs)
        for at in range(entries.count):
            row, value = entries.rows[at], entries.values[at]
            chance = self.chances[row, output]
            self.add_variance(sums, row, output, value * scales[row])
            self.add_variance(squares, row, output, value * value)
            weight += chance * (1 - chance) * scales[row] * scales[row]
        return weight

    def minimize(self, double share):
        """Move `theta` until a sweep makes only this share of the first one's progress."""
        cdef Py_ssize_t turn, size = self.start.shape[0]
        cdef double[:, ::1] steps = np.empty((EXTRAPOLATED_SWEEPS, size))
        cdef double* theta = data_of(self.theta)
        cdef double progress, least = min(share, LOOSEST_SHARE) * self.sweep(NULL)
        while self.n_sweeps < MOST_COLUMN_SWEEPS:
            for turn in range(EXTRAPOLATED_SWEEPS):
                PyErr_CheckSignals()
                memcpy(&steps[turn, 0], theta, size * sizeof(double))
                progress = self.sweep(NULL)
                if not progress > least:
                    return
                add_scaled(&steps[turn, 0], -1, theta, size)
            self.extrapolate(steps)

    cdef extrapolate(self, double[:, ::1] steps):
        """Go to the mix of the latest points whose `steps` back cancel best, if that is lower."""
        cdef Py_ssize_t turn, other, at, size = steps.shape[1]
        cdef double[:, ::1] gram = np.empty((EXTRAPOLATED_SWEEPS, EXTRAPOLATED_SWEEPS))
        cdef cnp.ndarray last = self.theta.copy(), mixed = self.theta.copy()
        cdef double* target = data_of(mixed)
        cdef double value, share = 0
        for turn in range(EXTRAPOLATED_SWEEPS):
            for other in range(turn + 1):
                value = inner(&steps[turn, 0], &steps[other, 0], size)
                gram[turn, other] = gram[other, turn] = value
        weights = Cholesky(gram).solve(np.ones(EXTRAPOLATED_SWEEPS))
        cdef double[::1] shares = weights
        cdef double total = sum(shares)
        if not 0 < total < INFINITY:
            return
        for turn in range(1, EXTRAPOLATED_SWEEPS):
            share += shares[turn - 1] / total
            add_scaled(target, share, &steps[turn, 0], size)
        for at in range(size):
            if target[at] * data_of(last)[at] <= 0 < self.l1[at]:
                target[at] = 0
            target[at] = min(max(target[at], self.box[0, at]), self.box[1, at])
        if not self.sweep(target) >= 0:
            self.sweep(data_of(last))

    cdef double sweep(self, const double* target) noexcept:
        """Minimise along each column in turn, and return Σ curvature × step².

        Given a `target`, move there instead, and return what that gains.
        """
        cdef PyThreadState* state = release_gil(20.0 * self.rows.shape[0])
        cdef double progress = (
            self.sweep_binary(target) if self.n_outputs == 1 else self.sweep_softmax(target)
        )
        regain_gil(state)
        self.n_sweeps += 1
        return progress

    cdef double sweep_binary(self, const double* target) noexcept nogil:
        cdef Py_ssize_t at, entry
        cdef Kinks kinks = Kinks(&self.l1[0], &self.box[0, 0], &self.box[1, 0])
        cdef double* theta = &self.point[0]
        cdef double* moves = &self.moves[0, 0]
        cdef double* intercept = &self.shifts[0]
        cdef double slope, other, value, step, shift = intercept[0], progress = 0
        cdef Entries entries
        for at in range(self.start.shape[0]):
            entries = self.entries_of(at)
            slope, other = self.gradient[at], self.ridge[at] * (theta[at] - self.start[at])
            # Two sums keep one addition from waiting for the one before it.
            for entry in range(entries.count):
                slope, other = other + entries.values[entry] * moves[entries.rows[entry]], slope
            slope += other + self.couplings[at, 0] * shift
            if target == NULL:
                value = coordinate_minimum(&kinks, at, theta[at], slope, self.hessians[at])
                progress += self.hessians[at] * (value - theta[at]) * (value - theta[at])
            else:
                value = target[at]
                progress += gain_of(theta[at], value, slope, self.hessians[at], kinks.l1[at])
            step, theta[at] = value - theta[at], value
            if step != 0:
                shift += step * self.reactions[at, 0]
                for entry in range(entries.count):
                    moves[entries.rows[entry]] += step * entries.values[entry]
        intercept[0] = shift
        return progress

    cdef double sweep_softmax(self, const double* target) noexcept nogil:
        cdef Py_ssize_t column, at, first
        cdef double* before = &self.spare[0]
        cdef double progress = 0
        cdef Entries entries
        cdef Lasso term
        term.hessian, term.gradient = &self.hessians[0], &self.slopes[0]
        for column in range(self.starts.shape[0]):
            first, entries = self.firsts[column], self.entries_of(column)
            term.size, term.theta = self.firsts[column + 1] - first, &self.point[first]
            term.kinks = Kinks(&self.l1[first], &self.box[0, first], &self.box[1, first])
            for at in range(term.size):
                before[at], term.gradient[at] = term.theta[at], self.slope_of(entries, first + at)
            progress += minimize_term(&term) if target == NULL else move_term(&term, target + first)
            for at in range(term.size):
                if term.theta[at] != before[at]:
                    self.move_logits(entries, first + at, term.theta[at] - before[at])
            term.hessian += term.size * term.size
        return progress

    cdef inline double slope_of(self, Entries entries, Py_ssize_t place) noexcept nogil:
        cdef Py_ssize_t at, row
        cdef const double* chances = &self.chances_by_output[self.outputs[place], 0]
        cdef const double* moves = &self.moves[self.outputs[place], 0]
        cdef const double* means = &self.moves[self.n_outputs, 0]
        cdef double slope = self.ridge[place] * (self.point[place] - self.start[place])
        cdef double other = inner(&self.couplings[place, 0], &self.shifts[0], self.n_outputs)
        for at in range(entries.count):
            row = entries.rows[at]
            other += entries.values[at] * chances[row] * (moves[row] - means[row])
            slope, other = other, slope
        return self.gradient[place] + slope + other

    cdef inline void move_logits(
        self, Entries entries, Py_ssize_t place, double step
    ) noexcept nogil:
        cdef Py_ssize_t at, row
        cdef const double* chances = &self.chances_by_output[self.outputs[place], 0]
        cdef double* moves = &self.moves[self.outputs[place], 0]
        cdef double* means = &self.moves[self.n_outputs, 0]
        cdef double move
        add_scaled(&self.shifts[0], step, &self.reactions[place, 0], self.n_outputs)
        for at in range(entries.count):
            row, move = entries.rows[at], step * entries.values[at]
            moves[row] += move
            means[row] += move * chances[row]


cdef inline double minimize_term(const Lasso* term) noexcept nogil:
    cdef Py_ssize_t _
    cdef double latest, progress = descend_coordinates(term)
    for _ in range(MOST_TERM_SWEEPS if term.size > 1 else 0):
        latest = descend_coordinates(term)
        progress += latest
        if latest <= 1e-6 * progress:
            break
    return progress


cdef inline double move_term(const Lasso* term, const double* target) noexcept nogil:
    """Returns how far the model falls."""
    cdef Py_ssize_t at
    cdef double gain = 0
    for at in range(term.size):
        gain += gain_of(
            term.theta[at], target[at], term.gradient[at], term.hessian[at * (term.size + 1)],
            term.kinks.l1[at],
        )
        move_parameter(term, at, target[at])
    return gain


cdef inline double gain_of(
    double old, double new, double slope, double curvature, double l1
) noexcept nogil:
    return (old - new) * (slope + (new - old) * curvature / 2) + l1 * (fabs(old) - fabs(new))
