# The fit of lasso_fit.pxi on sparse columns, as of text.
#
# A small working set gets its Hessian. The model over a large one is minimised by descent on its
# columns.
#
# Needs lasso_fit.pxi: LassoFit; column_model.pxi: ColumnModel, Entries; penalty.pxi: Kinks.

from libc.stdint cimport int32_t, int64_t

from fastlogit._kernels.shared.runtime cimport data_of
from fastlogit._kernels.shared.vectors cimport inner

# These come from trials on text and one-hot data, where a factor of two in either mattered little.
cdef enum:
    MOST_HESSIAN_TERMS = 60
    GROWTH = 3  # a working set may add so many parameters for each one in use, and 100 more


cdef class SparseLasso(LassoFit):
    """`columns` are those of all terms, as `copy_by_term` gives them, in the given `order`.

    Shorter columns should come first, as loops of equal length spare the processor wrong guesses.
    """

    cdef const int64_t[::1] starts, stops, order
    cdef const int32_t[::1] rows
    cdef const double[::1] values
    cdef int64_t[::1] ranks  # of each parameter in that order
    cdef double[::1] scaled  # the working set's values, times the root of their rows' curvature
    cdef double[::1] zeros  # for each row

    def __init__(
        self, tuple columns not None, target, weights, offset, theta, bint fit_intercept,
        double kl_share, double sum_error,
    ):
        cdef Py_ssize_t at
        self.starts, self.stops, self.rows, self.values, self.order = columns
        self.width, self.n_rows = 1 + self.order.shape[0], len(target)
        self.ranks, self.zeros = np.zeros(self.width, np.int64), np.zeros(self.n_rows)
        self.scaled = np.empty(self.values.shape[0])
        for at in range(self.order.shape[0]):
            self.ranks[1 + self.order[at]] = at
        self.start(target, weights, offset, theta, fit_intercept, kl_share, sum_error)

    cdef inline Entries entries_of(self, Py_ssize_t column) noexcept nogil:
        cdef Py_ssize_t first = self.starts[self.ranks[column]]
        cdef Entries entries
        entries.count = self.stops[self.ranks[column]] - first
        entries.rows, entries.values = &self.rows[first], &self.values[first]
        return entries

    cdef double dot(self, Py_ssize_t column, const double* by_row) noexcept nogil:
        cdef Entries entries = self.entries_of(column)
        cdef Py_ssize_t at, count = entries.count if column else self.n_rows
        cdef Py_ssize_t whole = count - count % LANES
        cdef vec sums = v_zero()
        cdef double total = 0
        for at from 0 <= at < whole by LANES:
            if column:
                sums = v_fma(v_load(entries.values + at), v_pick(by_row, entries.rows + at), sums)
            else:
                sums = v_add(sums, v_load(by_row + at))
        for at in range(whole, count):
            total += entries.values[at] * by_row[entries.rows[at]] if column else by_row[at]
        return total + v_sum(sums)

    cdef void add(self, Py_ssize_t column, double factor, double* by_row) noexcept nogil:
        cdef Entries entries = self.entries_of(column)
        cdef Py_ssize_t at
        for at in range(0 if column else self.n_rows):
            by_row[at] += factor
        for at in range(entries.count if column else 0):
            by_row[entries.rows[at]] += factor * entries.values[at]

    cdef double square(self, Py_ssize_t column) noexcept nogil:
        """Rows without weight count too, which only makes the screening more cautious."""
        cdef Entries entries = self.entries_of(column)
        return inner(entries.values, entries.values, entries.count) if column else self.n_rows

    cdef Py_ssize_t room(self, Py_ssize_t n_used) noexcept:
        return GROWTH * n_used + 100

    cdef bint renew_model(self) except -1:
        cdef Py_ssize_t at, column, count = 0
        if self.n_working <= MOST_HESSIAN_TERMS:
            return LassoFit.renew_model(self)
        self.hessian = None
        for at in range(self.order.shape[0]):
            column = self.working[count] = 1 + self.order[at]
            count += self.is_working[column]
        self.n_working = count
        return True

    cdef void set_hessian_row(self, Py_ssize_t at, double* out) noexcept nogil:
        cdef Py_ssize_t entry, other, column = self.working[at]
        cdef Entries entries = self.entries_of(column)
        cdef double* weighted = &self.zeros[0]
        if column == 0:
            out[0] = self.dot(0, &self.curvatures[0])
            return
        for entry in range(entries.count):
            other = entries.rows[entry]
            weighted[other] = self.curvatures[other] * entries.values[entry]
        for other in range(at + 1):
            if self.working[other]:
                out[other] = self.dot(self.working[other], weighted)
            else:
                out[other] = self.dot(column, &self.curvatures[0])
        for entry in range(entries.count):
            weighted[entries.rows[entry]] = 0

    cdef int step(
        self, const Kinks* kinks, const double* ridges, double allowed, double value, double bound
    ) except -1:
        if self.hessian is not None:
            return LassoFit.step(self, kinks, ridges, allowed, value, bound)
        cdef Py_ssize_t at, entry, rank, count = self.n_working
        cdef int64_t[::1] starts = np.empty(count, np.int64), stops = np.empty(count, np.int64)
        cdef const double[::1] scales = np.sqrt(self.curvatures[:self.n_rows])
        for at in range(count):
            rank = self.ranks[self.working[at]]
            starts[at], stops[at] = self.starts[rank], self.stops[rank]
            for entry in range(starts[at], stops[at]):
                self.scaled[entry] = self.values[entry] * scales[self.rows[entry]]
        gradient, start, ridge, l1, bounds = self.working_model(kinks, ridges)
        # The model starts from the dual point, where the intercept has no slope.
        cdef ColumnModel model = ColumnModel(
            (starts, stops, self.rows, self.scaled), scales, None,
            np.zeros(1) if self.fit_intercept else None, np.arange(count + 1, dtype=np.int64),
            np.zeros(count, np.int64), gradient, start, ridge, l1, bounds,
        )
        # A lasso's bound falls only as the root of what is left to gain.
        model.minimize(max(bound / value, (allowed / bound) ** 2 / 10))
        self.adopt(model.theta)
        data_of(self.theta)[0] += model.shifts[0] - self.shift
        return 0
