# Runs the loops of absorbed.pxi on threads, and checks the arrays that they are given.
#
# Needs absorbed.pxi: Sorted, SortedTask and the tasks; threads.pxi: Pass, Scratch;
# shared/products.pxi: DEPTH.

cimport cython

from fastlogit._kernels.rows cimport Layout, Rows
from fastlogit._kernels.shared.runtime cimport Arena, data_of, doubles, new_array, take


cdef double SORTED_ROW_COST = 10  # for each column, in the units of `row_cost`; measured


def whole_vectors(Py_ssize_t count):
    """`count`, rounded up to a multiple of the vector length."""
    return padded(count)


@cython.final
cdef class SortedPass(Pass):
    cdef Sorted job
    cdef SortedTask task
    cdef Layout no_terms
    cdef Py_ssize_t space  # the doubles that a thread needs

    cdef void lay_out(self, Scratch* scratch) noexcept nogil:
        scratch.work.packed = take(&scratch.arena, self.space)

    cdef void add_rows(
        self, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, double* sums
    ) noexcept nogil:
        if start < stop:
            self.task(&self.job, start, stop, scratch.work.packed, sums)


@cython.final
cdef class SortedLevels:
    """Rows `starts[g]` to `starts[g + 1]` have level g of the first effect. There must be a row.

    `others` holds each row's levels of the other effects, which are numbered after the first's.
    """

    cdef const int64_t[::1] starts
    cdef const int32_t[:, ::1] others
    cdef object n_threads
    cdef readonly Py_ssize_t n_groups, n_levels
    cdef Py_ssize_t n_rows
    cdef public double row_cost  # for each column

    def __init__(self, starts, others, Py_ssize_t n_levels, n_threads=None):
        self.starts, self.others, self.n_threads = starts, others, n_threads
        self.n_groups, self.n_levels, self.n_rows = len(starts) - 1, n_levels, len(others)
        self.row_cost = SORTED_ROW_COST
        if not 0 < self.n_rows == starts[self.n_groups]:
            raise ValueError("The groups must hold all the rows.")

    cdef Sorted job_of(self, Py_ssize_t width) except *:
        cdef Sorted job
        if width % LANES or not width:
            raise ValueError("Expected rows of whole vectors.")
        memset(&job, 0, sizeof(Sorted))
        job.n_rows, job.n_groups, job.n_levels = self.n_rows, self.n_groups, self.n_levels
        job.starts, job.n_others, job.width = &self.starts[0], self.others.shape[1], width
        job.others = &self.others[0, 0] if job.n_others else NULL
        return job

    cdef Sorted job_on(self, cnp.ndarray z, cnp.ndarray by_level, Py_ssize_t size) except *:
        cdef Sorted job = self.job_of(cnp.PyArray_SIZE(z) // self.n_rows)
        job.z, job.by_level = doubles(z, self.n_rows * job.width), doubles(by_level, size)
        return job

    cdef double* by_row(self, cnp.ndarray values) except NULL:
        """The values of a vector over the rows, which is padded to whole vectors."""
        return doubles(values, padded(self.n_rows))

    cdef cnp.ndarray run(self, SortedTask task, Sorted job, Py_ssize_t size, Py_ssize_t space=0):
        cdef SortedPass sweep = SortedPass.__new__(SortedPass)
        cdef cnp.ndarray result = new_array(1, size)
        sweep.job, sweep.task, sweep.space = job, task, space
        sweep.model.layout = &sweep.no_terms
        sweep.n_rows, sweep.size, sweep.row_cost = self.n_rows, size, self.row_cost * job.width
        cdef Arena sums = sweep.add_all(self.n_threads)
        memcpy(data_of(result), sums.start, size * sizeof(double))
        free(sums.memory)
        return result

    def differences(self, Rows rows not None, const int64_t[::1] order, z, anchors):
        """Copy each group's values of least size to `anchors`, and its rows less those to z.

        Any other anchor could be a huge code, and cost the group its digits. Returns the sum of
        squares of each column of z.
        """
        cdef Sorted job = self.job_on(z, anchors, self.n_groups * z.shape[1])
        if order.shape[0] != self.n_rows or rows.n_terms > job.width:
            raise ValueError("The design does not fit the sorted rows.")
        job.layout, job.order = &rows.layout, &order[0]
        return self.run(add_differences, job, job.width, 2 * rows.layout.most_entries)

    def logits(self, z, coef, effects, offset=None):
        """z · coef, plus each row's effects and offset. `coef` is padded as the rows of z are."""
        cdef Sorted job = self.job_on(z, effects, self.n_levels)
        cdef cnp.ndarray out = new_array(1, self.n_rows)
        job.coef, job.link.logits = doubles(coef, job.width), data_of(out)
        job.offset = NULL if offset is None else doubles(offset, self.n_rows)
        self.run(add_sorted_loss, job, 1)
        return out

    def loss(self, z, coef, effects, offset, target, weights, bint unit_weights, outputs):
        """The loss at those logits. The three `outputs` get them, w (p - y) and w p (1 - p).

        Rows without weight pad the arrays to whole vectors.
        """
        cdef Sorted job = self.job_on(z, effects, self.n_levels)
        logits, residuals, h = outputs
        job.coef, job.unit_weights = doubles(coef, job.width), unit_weights
        job.offset = NULL if offset is None else doubles(offset, self.n_rows)
        job.link.target, job.link.weight = self.by_row(target), self.by_row(weights)
        job.link.logits, job.link.residual = self.by_row(logits), self.by_row(residuals)
        job.link.curvature = self.by_row(h)
        return data_of(self.run(add_sorted_loss, job, 1))[0]

    def totals(self, values):
        """The sum of the values for each level."""
        cdef const double* given = self.by_row(values)
        cdef double[::1] out = np.zeros(self.n_levels)
        cdef Py_ssize_t group, row, at
        cdef double total
        with nogil:
            for group in range(self.n_groups):
                total = 0
                for row in range(self.starts[group], self.starts[group + 1]):
                    total += given[row]
                out[group] = total
            for at in range(self.others.shape[1]):
                for row in range(self.n_rows):
                    out[self.others[row, at]] += given[row]
        return np.asarray(out)

    def project(self, z, h, residuals, slopes):
        """Regress each column of z on the first effect, given the other effects' `slopes`.

        The weights are h. The last column of z, which is zero, stands for residuals / h. This sets
        the first effect's `slopes`. For the rows x of `within`, it returns Σ h x xᵀ, and then a
        further row with Σ residual x.
        """
        cdef Sorted job = self.job_on(z, slopes, self.n_levels * z.shape[1])
        job.link.curvature, job.link.residual = self.by_row(h), self.by_row(residuals)
        size, space = (job.width + 1) * job.width, DEPTH * (2 * job.width + LANES)
        return self.run(add_projection, job, size, space).reshape(-1, job.width)

    def within(self, z, slopes):
        """Each row of z, less the slopes of its levels."""
        cdef Sorted job = self.job_on(z, slopes, self.n_levels * z.shape[1])
        cdef cnp.ndarray out = new_array(2, self.n_rows, job.width)
        job.within = data_of(out)
        self.run(write_within, job, 1)
        return out

    def equations(self, z, h, residuals, slopes):
        """What `project` would leave of the other effects' normal equations, and h's totals."""
        cdef Sorted job = self.job_on(z, slopes, self.n_levels * z.shape[1])
        cdef Py_ssize_t count = self.n_levels - self.n_groups
        cdef cnp.ndarray totals = new_array(1, self.n_levels)
        job.link.curvature, job.link.residual = self.by_row(h), self.by_row(residuals)
        job.totals = data_of(totals)
        sums = self.run(add_equations, job, count * (job.width + 1))
        totals[self.n_groups :] = sums[count * job.width :]
        return sums[: count * job.width].reshape(count, job.width), totals

    def schur_product(self, h, totals, vectors):
        """The other effects' Hessian, once the first is eliminated, times each column.

        `vectors` has a row for each level, but those of the first effect are not read.
        """
        cdef Sorted job = self.job_of(vectors.shape[1])
        cdef Py_ssize_t count = self.n_levels - self.n_groups
        job.by_level = doubles(vectors, self.n_levels * job.width)
        job.link.curvature, job.totals = self.by_row(h), doubles(totals, self.n_levels)
        return self.run(add_schur_product, job, count * job.width).reshape(count, job.width)
