# The Hessian's diagonal as a preconditioner, with each term centred on its weighted mean.
#
# Needs cholesky.pxi: Cholesky.

from libc.stdint cimport int32_t, int64_t

from fastlogit._kernels.shared.runtime cimport clear, data_of, new_array, stack_data, vector_data
from fastlogit._kernels.shared.vectors cimport inner


cdef class Standardized:
    """The diagonal of the Hessian in coordinates where each term has a weighted mean of zero.

    `moments` is the "diagonal" curvature, shaped (2, n_outputs, width): Σ h x, then Σ h x².
    `extra` is laid out as θ is and is added to the diagonal. It is -inf to hold a parameter.
    `groups` are ranges of terms that add up to the intercept, and whose `extra` is positive.
    """

    # Each is shaped (n_outputs, width). A row starts with the intercept, whose mean is 0.
    cdef readonly cnp.ndarray means, variances, scales
    cdef const double[::1] extra
    cdef tuple groups
    cdef Py_ssize_t size, width

    def __init__(
        self, const double[:, :, ::1] moments not None, const double[::1] extra not None,
        tuple groups,
    ):
        self.size, self.width = extra.shape[0], moments.shape[2]
        self.extra, self.groups = extra, groups
        cdef Py_ssize_t first, at, size = self.size, n_outputs = size // self.width
        cdef const double* sums = stack_data(moments, 2, n_outputs, self.width)
        cdef const double* squares = sums + size
        cdef const double* added = vector_data(extra, n_outputs * self.width)
        if not all([0 <= start < stop < self.width for start, stop in groups]):
            raise IndexError("A group is out of range.")
        self.means, self.variances, self.scales = [
            new_array(2, n_outputs, self.width) for _ in range(3)
        ]
        cdef double* mean = data_of(self.means)
        cdef double* variance = data_of(self.variances)
        cdef double* scale = data_of(self.scales)
        cdef double share
        for first from 0 <= first < size by self.width:
            share = reciprocal(sums[first] + added[first])
            for at in range(first, first + self.width):
                mean[at] = 0 if at == first else sums[at] * share
                # The difference may be nothing but rounding error, of either sign. The floor is
                # about 50 times the machine epsilon.
                variance[at] = max(squares[at] - sums[at] * mean[at], 1e-14 * squares[at])
                scale[at] = reciprocal(variance[at] + added[at])

    def solve(self, const double[::1] gradient, const int64_t[::1] terms=None, list factors=None):
        """H⁻¹ gradient, for this approximation of H.

        For some `terms`, each output may have one of the `factors` in place of the diagonal.
        """
        cdef Py_ssize_t first, at, start, stop, size = self.size
        cdef cnp.ndarray result = new_array(1, size)
        cdef double* out = data_of(result)
        cdef const double* given = vector_data(gradient, size)
        cdef const double* mean = data_of(self.means)
        cdef const double* scale = data_of(self.scales)
        cdef cnp.ndarray part = new_array(1, 0 if terms is None else terms.shape[0])
        cdef double* values = data_of(part)
        cdef double intercept, drift
        cdef list pulls
        for at in range(len(part)):
            if not 0 <= terms[at] < self.width - 1:
                raise IndexError("A term is out of range.")
        for first from 0 <= first < size by self.width:
            intercept, pulls = given[first], []
            for at in range(first, first + self.width):
                out[at] = given[at] - mean[at] * intercept
            # Raising all of a group and lowering the intercept changes no logit, so along that
            # direction the only curvature is the penalty's. It is solved apart from the rest.
            for start, stop in self.groups:
                pulls.append(center_values(out + first + 1 + start, stop - start, 0))
            for at in range(len(part)):
                values[at] = out[first + 1 + terms[at]]
            for at in range(first, first + self.width):
                out[at] *= scale[at]
            if terms is not None:
                (<Cholesky?>factors[first // self.width]).solve_in_place(values, terms.shape[0])
            for at in range(len(part)):
                out[first + 1 + terms[at]] = values[at]
            for (start, stop), drift in zip(self.groups, pulls):
                drift /= self.extra[first + 1 + start]
                center_values(out + first + 1 + start, stop - start, drift)
            out[first] -= inner(out + first, mean + first, self.width)
        return result

    def decrement(self, const double[::1] gradient, const double[::1] shares):
        """gᵀH⁻¹g, were H only these shares of the diagonal, plus `extra`."""
        cdef Py_ssize_t first, at, size = self.size
        cdef const double* given = vector_data(gradient, size)
        cdef const double* share = vector_data(shares, self.width)
        cdef const double* mean = data_of(self.means)
        cdef const double* variance = data_of(self.variances)
        cdef const double* added = vector_data(self.extra, size)
        cdef double centered, total = 0
        for first from 0 <= first < size by self.width:
            for at in range(first, first + self.width):
                centered = given[at] - mean[at] * given[first]
                total += centered * centered * reciprocal(
                    share[at - first] * variance[at] + added[at]
                )
        return total


def add_nested_step(
    double[:, ::1] step, const double[:, ::1] gradient, const double[::1] ridge, Py_ssize_t first,
    const int32_t[::1] parents not None,
):
    """Add Newton's step along each direction that raises a parent and lowers its children.

    `_sources/nesting.py` explains those. `ridge` is one output's, and is positive on every term.
    """
    cdef Py_ssize_t output, at, low = ridge.shape[0], high = 0
    for at in range(parents.shape[0]):
        if parents[at] >= 0:
            low, high = min(low, <Py_ssize_t>parents[at]), max(high, <Py_ssize_t>parents[at] + 1)
    if step.shape[0] != gradient.shape[0] or not (
        step.shape[1] == gradient.shape[1] == ridge.shape[0] >= max(high, first + parents.shape[0])
    ):
        raise ValueError("The shapes do not match.")
    cdef cnp.ndarray room = new_array(1, 2 * max(high - low, 0))
    cdef double* slopes = data_of(room)
    cdef double* curvatures = slopes + max(high - low, 0)
    for output in range(step.shape[0]):
        clear(slopes, 2 * max(high - low, 0))
        for at in range(parents.shape[0]):
            if parents[at] >= 0:
                slopes[parents[at] - low] -= gradient[output, first + at]
                curvatures[parents[at] - low] += ridge[first + at]
        for at in range(high - low):
            if curvatures[at] > 0:
                slopes[at] += gradient[output, low + at]
                slopes[at] /= curvatures[at] + ridge[low + at]
                step[output, low + at] += slopes[at]
        for at in range(parents.shape[0]):
            if parents[at] >= 0:
                step[output, first + at] -= slopes[parents[at] - low]


cdef double center_values(double* values, Py_ssize_t count, double wanted) noexcept nogil:
    """Shift the values to the `wanted` mean, and return the mean that they had."""
    cdef Py_ssize_t at
    cdef double mean = 0
    for at in range(count):
        mean += values[at]
    mean /= count
    for at in range(count):
        values[at] += wanted - mean
    return mean


cdef inline double reciprocal(double value) noexcept nogil:
    """1 / value, or 0 if the value is negative or so small that the result could overflow."""
    return 1 / value if value > 1e-300 else 0
