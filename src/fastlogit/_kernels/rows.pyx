"""A Design's buffers as pointers, which every instruction set's kernels read without the GIL.

A design of `n_rows` by `n_terms` is a dense matrix, or numeric columns beside either a CSR
matrix or categorical factors. Nothing is copied. rows.pxd declares the `Layout` for all of these.
"""

cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

import numpy as np

cnp.import_array()


cdef const char* real_vector(values, Py_ssize_t length, bint* single) except? NULL:
    """A wide table has thousands of these, so it takes no memoryview."""
    cdef cnp.ndarray array = <cnp.ndarray?>values
    if not (
        cnp.PyArray_TYPE(array) in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE)
        and cnp.PyArray_NDIM(array) == 1
        and cnp.PyArray_ISCARRAY_RO(array)
    ):
        raise ValueError("A design's vector must hold contiguous floats.")
    if cnp.PyArray_DIM(array, 0) < length:
        raise ValueError("A design's vector is too short.")
    single[0] = cnp.PyArray_ITEMSIZE(array) == 4
    return cnp.PyArray_BYTES(array) if length else NULL


cdef const char* index_vector(values, Py_ssize_t length, bint wide) except? NULL:
    cdef const int32_t[::1] narrow_view
    cdef const int64_t[::1] wide_view
    if len(values) < length:
        raise ValueError("A design's indices are too short.")
    if length == 0:
        return NULL
    if wide:
        wide_view = values
        return <const char*>&wide_view[0]
    narrow_view = values
    return <const char*>&narrow_view[0]


cdef Py_ssize_t bound_lengths(const index* indptr, Py_ssize_t n_rows) noexcept:
    """An upper bound on the rows' lengths, which is less than twice the longest.

    Unlike a maximum, a bitwise or vectorises on any CPU.
    """
    cdef Py_ssize_t row
    cdef index bits = 0
    for row in range(n_rows):
        bits |= indptr[row + 1] - indptr[row]
    return bits


cdef void* allocate(size_t size) except NULL:
    cdef void* memory = PyMem_Malloc(size)
    if memory == NULL:
        raise MemoryError
    return memory


cdef class Rows:
    """The rows of a Design, whose indices the data layer has checked, or of its bare matrix."""

    def __init__(self, design):
        self.design = design
        if cnp.PyArray_Check(design):
            self.n_rows, self.n_terms = design.shape
            self.layout.n_rows, self.layout.n_terms = self.n_rows, self.n_terms
            self.read_matrix(design)
            return
        self.n_rows = self.layout.n_rows = design.n_rows
        self.n_terms = self.layout.n_terms = design.n_terms
        if self.n_rows == 0 or self.n_terms == 0:
            return
        if design.matrix is not None:
            self.read_matrix(design.matrix)
            return
        if design.sparse is None or design.columns:
            self.read_table(design.columns, design.factors)
        if design.sparse is not None:
            self.read_sparse(design.sparse)

    def __dealloc__(self):
        PyMem_Free(self.layout.columns)
        PyMem_Free(self.layout.factors)

    cdef read_matrix(self, matrix):
        # This is on the one-row path, where a memoryview would cost more than the prediction.
        cdef cnp.ndarray array = matrix
        cdef const char* first = cnp.PyArray_BYTES(array)
        cdef Py_ssize_t term, size = cnp.PyArray_ITEMSIZE(array)
        if not (
            cnp.PyArray_TYPE(array) in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE)
            and cnp.PyArray_ISBEHAVED_RO(array)
            and array.ndim == 2
            and array.shape[0] == self.n_rows
            and array.shape[1] == self.n_terms
        ):
            raise ValueError("A design's matrix has the wrong type or shape.")
        cdef Py_ssize_t row_stride = array.strides[0], column_stride = array.strides[1]
        self.layout.single = size == 4
        self.n_dense = self.n_terms
        if column_stride == size and self.n_terms > 1 or self.n_terms == 1 and row_stride != size:
            self.layout.matrix, self.layout.row_stride = first, row_stride
        elif row_stride == size or self.n_rows == 1:
            self.layout.columns = <Column*>allocate(self.n_terms * sizeof(Column))
            self.layout.n_columns = self.n_terms
            for term in range(self.n_terms):
                self.layout.columns[term] = Column(first + term * column_stride, term, size == 4)
        else:
            raise ValueError("A design's matrix needs contiguous rows or columns.")

    cdef read_sparse(self, sparse):
        cdef Layout* layout = &self.layout
        cdef bint wide = sparse.indptr.itemsize == 8
        cdef Py_ssize_t stored
        layout.wide_indices = wide
        layout.indptr = index_vector(sparse.indptr, self.n_rows + 1, wide)
        stored = read_index(layout.indptr, wide, self.n_rows)
        layout.indices = index_vector(sparse.indices, stored, wide)
        layout.values = real_vector(sparse.values, stored, &layout.single)
        if wide:
            layout.most_entries = bound_lengths(<const int64_t*>layout.indptr, self.n_rows)
        else:
            layout.most_entries = bound_lengths(<const int32_t*>layout.indptr, self.n_rows)
        self.entries_per_row = <double>stored / self.n_rows

    cdef read_table(self, columns, factors):
        cdef Layout* layout = &self.layout
        cdef Column* column
        cdef Factor* factor
        cdef const double[::1] multipliers
        cdef Py_ssize_t at
        self.n_dense = layout.n_columns = len(columns)
        layout.most_entries = layout.n_factors = len(factors)
        self.entries_per_row = layout.n_factors
        layout.columns = <Column*>allocate(layout.n_columns * sizeof(Column))
        layout.factors = <Factor*>allocate(layout.n_factors * sizeof(Factor))
        for at, given in enumerate(columns):
            column = &layout.columns[at]
            column.term = given.term
            column.values = real_vector(given.values, self.n_rows, &column.single)
        for at, given in enumerate(factors):
            factor = &layout.factors[at]
            factor.terms = <const int32_t*>index_vector(given.terms, self.n_rows, False)
            factor.values = NULL
            if given.values is not None:
                multipliers = given.values
                factor.values = &multipliers[0]

    def center(self, const double[::1] weights=None):
        """A typical value of each term, from a few evenly spaced rows with weight.

        Any centre near the bulk keeps the sums accurate. This trimmed mean costs no pass, ignores
        outliers and leaves a constant column exactly zero; unlike a median, it puts no row's own
        values in the model. A sparse term gets one only if it fills all those rows, and a level
        gets none.
        """
        cdef Py_ssize_t[PROBES] probes
        cdef Py_ssize_t count = choose_probes(self.n_rows, weights, probes)
        cdef cnp.npy_intp n_terms = self.n_terms
        cdef cnp.ndarray center = cnp.PyArray_ZEROS(1, &n_terms, cnp.NPY_DOUBLE, 0)
        cdef double* out = <double*>cnp.PyArray_DATA(center)
        if count == PROBES and self.layout.indptr != NULL:
            probe_sparse(&self.layout, probes, out)
        if count == PROBES:
            probe_dense(&self.layout, self.n_dense, probes, out)
        return center

    def entries_rms(self):
        """The root mean square of the rows' numbers of scattered entries.

        It is taken from about a thousand evenly spaced rows, which is enough to choose a method.
        """
        cdef const Layout* layout = &self.layout
        if layout.indptr == NULL:
            return self.entries_per_row
        cdef Py_ssize_t row, length, stride = self.n_rows // 1000 | 1
        cdef double total = 0
        for row from 0 <= row < self.n_rows by stride:
            length = read_index(layout.indptr, layout.wide_indices, row + 1)
            length -= read_index(layout.indptr, layout.wide_indices, row)
            total += <double>length * length
        return max(sqrt(total / ((self.n_rows + stride - 1) // stride)), self.entries_per_row)

    def squares(self, const double[::1] scales not None, Py_ssize_t stride=1):
        """‖x scales‖² over the scattered terms, in every `stride`th row."""
        if scales.shape[0] != self.n_terms or stride < 1:
            raise ValueError("Expected one scale a term, and a positive stride.")
        cdef Py_ssize_t[::1] terms = np.empty(self.layout.most_entries + 1, np.intp)
        cdef double[::1] values = np.empty(self.layout.most_entries + 1)
        found = np.empty((self.n_rows + stride - 1) // stride)
        cdef double[::1] out = found
        cdef Py_ssize_t at, entry
        cdef double total
        for at in range(out.shape[0]):
            total = 0
            for entry in range(read_entries(&self.layout, at * stride, &terms[0], &values[0])):
                total += (values[entry] * scales[terms[entry]]) ** 2
            out[at] = total
        return found


cdef enum:
    PROBES = 9  # the rows that `center` reads, of which it averages the middle three


cdef Py_ssize_t choose_probes(
    Py_ssize_t n_rows, const double[::1] weights, Py_ssize_t* probes
) noexcept:
    """The rows at evenly spaced quantiles of the weight."""
    cdef Py_ssize_t row, count = 0
    cdef double total = 0, running = 0
    if weights is None:
        for row in range(PROBES):
            probes[row] = (2 * row + 1) * n_rows // (2 * PROBES)
        return PROBES if n_rows else 0
    for row in range(n_rows):
        total += weights[row]
    for row in range(n_rows):
        running += weights[row]
        while count < PROBES and running > (count + 0.5) / PROBES * total:
            probes[count] = row
            count += 1
    return count


cdef void summarize(const double* values, double* out, Py_ssize_t term) noexcept nogil:
    """Set a term's centre to the mean of the middle three values."""
    cdef double[PROBES] ordered
    cdef Py_ssize_t at, other, middle = PROBES // 2
    cdef double value
    # This is an insertion sort without branches.
    for at in range(PROBES):
        value = values[at]
        for other in range(at):
            ordered[other], value = min(ordered[other], value), max(ordered[other], value)
        ordered[at] = value
    value = ordered[middle]
    out[term] = value + ((ordered[middle - 1] - value) + (ordered[middle + 1] - value)) / 3


cdef void probe_dense(
    const Layout* layout, Py_ssize_t n_dense, const Py_ssize_t* probes, double* out
) noexcept nogil:
    cdef double[PROBES] seen
    cdef const Column* column
    cdef Py_ssize_t slot, at
    for slot in range(n_dense):
        if layout.matrix != NULL:
            for at in range(PROBES):
                seen[at] = read_real(
                    layout.matrix + probes[at] * layout.row_stride, layout.single, slot
                )
            summarize(seen, out, slot)
        else:
            column = &layout.columns[slot]
            for at in range(PROBES):
                seen[at] = read_real(column.values, column.single, probes[at])
            summarize(seen, out, column.term)


cdef int probe_sparse(const Layout* layout, const Py_ssize_t* probes, double* out) except -1:
    """Only the first probe's terms can be in every row, so only they get a row in the table."""
    cdef Py_ssize_t at, entry, term, place, most = layout.most_entries + 1
    # Every sparse fit comes here, so all scratch is one allocation.
    cdef double* values = <double*>allocate((3 + PROBES) * most * sizeof(double))
    cdef Py_ssize_t* firsts = <Py_ssize_t*>(values + most)
    cdef Py_ssize_t* terms = <Py_ssize_t*>(values + 2 * most)
    cdef double* seen = values + 3 * most  # [row of the table][probe]
    cdef Py_ssize_t length = read_entries(layout, probes[0], firsts, values)
    memset(seen, 0, (length + 1) * PROBES * sizeof(double))
    # Meanwhile `out` holds each term's row of the table. Row 0 takes all the other terms.
    for entry in range(length):
        out[firsts[entry]] = entry + 1
    for at in range(PROBES):
        for entry in range(read_entries(layout, probes[at], terms, values)):
            seen[<Py_ssize_t>out[terms[entry]] * PROBES + at] += values[entry]
    # A repeated term has the row of its last entry, which is also the last to be written here.
    for entry in range(length):
        term, place = firsts[entry], entry + 1
        summarize(seen + place * PROBES, out, term)
        for at in range(PROBES):
            if seen[place * PROBES + at] == 0:
                out[term] = 0
    PyMem_Free(values)
    return 0
