# One row, as users pass it, read into the terms of a schema.
#
#     cdef Row row                     # on the caller's stack, so threads share nothing
#     owner = reader.read(x, &row)     # `row` is valid while `owner` and `x` live; nothing to free
#     reader.check(&row)               # or only once a result turns out not to be finite
#     if row.terms == NULL: ...        # dense: values[term], for every term
#     else: ...                        # values[at] at terms[at], for at in range(row.count)

cimport cython
from cpython.object cimport PyObject

cdef enum:
    ROOM = 512  # numbers that a row holds without the heap

cdef enum:  # slots that stand for no term
    ABSENT = -1  # only while reading
    REFERENCE = -2
    UNSEEN = -3

cdef struct Row:
    Py_ssize_t count
    const double* values
    # NULL for a dense row. A sparse row's terms are in range, but may be unsorted or repeated.
    # A table's rise, and always include those of its numbers and of products of two numbers.
    Py_ssize_t* terms
    Py_ssize_t n_unseen  # columns with an unseen level, or a missing value that has no term
    # Tables only, one a column. A number has slot 0, or 1 if missing; a level has number 1.
    double* numbers
    Py_ssize_t* slots
    double[ROOM] real_room
    Py_ssize_t[ROOM] index_room

cdef struct Field:
    PyObject* name
    PyObject* positions  # a dict from level to slot; NULL for a number
    Py_ssize_t start
    Py_ssize_t missing_slot  # UNSEEN if missing values have no term
    double fill

cdef struct Cross:
    Py_ssize_t first, second, start, stride

cdef struct Key:
    Py_hash_t hash
    Py_ssize_t position  # -1 if empty


@cython.final
cdef class RowReader:
    cdef readonly object schema
    cdef readonly Py_ssize_t n_features, n_terms
    cdef readonly bint is_plain
    cdef object as_level
    cdef tuple names
    cdef list kept
    cdef bint allows_missing
    cdef Py_ssize_t n_crosses, n_entries
    cdef size_t key_mask
    cdef Field* fields
    cdef Cross* crosses
    cdef Key* keys

    # Raises for a wrong length or type, a missing field, and a level that the schema refuses.
    cdef object read(self, object x, Row* row)
    # Raises for NaN, infinity or a value past 1e140, which `read` lets through.
    cdef int check(self, const Row* row) except -1

    cdef object read_noting(self, object x, Row* row, dict unseen)
    cdef object read_sparse(self, object indices, object values, Row* row)
    cdef object read_other(self, object x, Row* row, dict unseen)
    cdef int read_dict(self, dict x, Row* row, dict unseen) except -1
    cdef int read_unusual(self, object value, Py_ssize_t at, Row* row, dict unseen) except -1
    cdef void expand(self, Row* row) noexcept
    cdef str place(self, Py_ssize_t at)
