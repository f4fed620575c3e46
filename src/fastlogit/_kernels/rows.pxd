# How the kernels see a design, and inline readers of its values. rows.pyx fills these in.

from libc.stdint cimport int32_t, int64_t

ctypedef fused index:
    int32_t
    int64_t

cdef struct Column:
    # One numeric term, with a value for each row.
    const char* values
    Py_ssize_t term
    bint single  # the values are float32

cdef struct Factor:
    # A categorical: each row has one of its terms, or -1 for none.
    const int32_t* terms
    const double* values  # NULL where all are 1

cdef struct Layout:
    Py_ssize_t n_rows
    Py_ssize_t n_terms
    bint single  # `matrix` or `values` holds float32
    # Contiguous rows, or NULL. Contiguous columns are listed in `columns` instead.
    const char* matrix
    Py_ssize_t row_stride
    # CSR, or NULL.
    const char* indptr
    const char* indices
    const char* values
    bint wide_indices
    Column* columns
    Py_ssize_t n_columns
    Factor* factors
    Py_ssize_t n_factors
    Py_ssize_t most_entries  # a bound on what `read_entries` gives for any row


cdef class Rows:
    cdef Layout layout
    cdef object design  # keeps the buffers alive
    cdef readonly Py_ssize_t n_rows, n_terms, n_dense
    cdef readonly double entries_per_row
    cdef read_matrix(self, matrix)
    cdef read_sparse(self, sparse)
    cdef read_table(self, columns, factors)


cdef inline double read_real(const char* values, bint single, Py_ssize_t at) noexcept nogil:
    return (<const float*>values)[at] if single else (<const double*>values)[at]


cdef inline Py_ssize_t read_index(const char* values, bint wide, Py_ssize_t at) noexcept nogil:
    return (<const int64_t*>values)[at] if wide else (<const int32_t*>values)[at]


cdef inline double read_dense(const Layout* layout, Py_ssize_t row, Py_ssize_t slot) noexcept nogil:
    """The value of a matrix's term, or of one of `columns`."""
    if layout.matrix != NULL:
        return read_real(layout.matrix + row * layout.row_stride, layout.single, slot)
    return read_real(layout.columns[slot].values, layout.columns[slot].single, row)


cdef inline Py_ssize_t read_entries(
    const Layout* layout, Py_ssize_t row, Py_ssize_t* terms, double* values
) noexcept nogil:
    """List the row's sparse and categorical terms, with their values; return how many."""
    cdef Py_ssize_t at, first, count = 0
    cdef const Factor* factor
    if layout.indptr != NULL:
        first = read_index(layout.indptr, layout.wide_indices, row)
        count = read_index(layout.indptr, layout.wide_indices, row + 1) - first
        for at in range(count):
            terms[at] = read_index(layout.indices, layout.wide_indices, first + at)
            values[at] = read_real(layout.values, layout.single, first + at)
        return count
    for at in range(layout.n_factors):
        factor = &layout.factors[at]
        terms[count] = factor.terms[row]
        values[count] = 1.0 if factor.values == NULL else factor.values[row]
        count += factor.terms[row] >= 0
    return count
