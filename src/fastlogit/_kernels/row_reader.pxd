# One row, as users pass it, read into the terms of a schema.
#
#     cdef Row row                     # on the caller's stack, so threads share nothing
#     owner = reader.read(x, &row)     # `row` is valid while `owner` and `x` live; nothing to free
#     reader.check(&row)               # or only once a result turns out not to be finite
#     if row.terms == NULL: ...        # dense: values[term], for every term
#     else: ...                        # values[at] at terms[at], for at in range(row.count)

cimport cython
from cpython.object cimport PyObject

from fastlogit._kernels.combinations cimport Buckets
from fastlogit._kernels.curves cimport Shape

cdef enum:
    MOST_OPERANDS = 16  # `_data/encoding.py` has the same limit.
    MOST_COPIED_LEVELS = 4096  # A `TextTable` of so many takes up to 768 KB, and 0.1 ms to build.
    STACK_ENTRIES = 512  # A row of so many entries needs no allocation, and takes 8 KB of stack.

cdef enum:  # These slots select no term. `_data/encoding.py` defines the first two.
    NO_TERM = -1
    UNSEEN = -2
    UNREAD = -3  # This marks a column that a dict has not given yet.

cdef struct Row:
    Py_ssize_t count
    const double* values
    # NULL for a dense row. A sparse row's terms are in range, but may be unsorted or repeated. So
    # may those of a list. A table's come product by product, and include all the numeric ones.
    Py_ssize_t* terms
    Py_ssize_t n_unseen  # The number of levels and combinations that the schema has no term for.
    Py_ssize_t n_absent  # The number of columns that a dict lacked.
    # A table's row has one cell for each column, with a number and a slot. A categorical's number
    # is 1. A numeric column's slot is that of its "is_missing" variable, or UNSEEN if it is missing
    # and has none. A list's is UNSEEN if that of any entry is. One more cell follows, with number 1
    # and slot 0, which changes no product. Then come two cells for each list, whose slots give the
    # range of its entries, and one for each curve and bin. The entries and the terms come last.
    double* numbers
    Py_ssize_t* slots
    Py_ssize_t n_used, capacity  # Of those two arrays.
    double[STACK_ENTRIES] stack_numbers
    Py_ssize_t[STACK_ENTRIES] stack_slots

cdef struct Key:  # An empty one has no text, and the position -1.
    Py_hash_t hash
    PyObject* text
    Py_ssize_t position

cdef struct TextTable:  # A hash table from text to its position. It is unused if `keys` is NULL.
    Key* keys
    size_t mask

cdef struct Field:  # This says how to read a column into its cell.
    PyObject* name
    PyObject* positions  # A dict from level to slot, or NULL for a number.
    TextTable levels  # A quicker copy of a small dict of text. What it lacks is sought in the dict.
    Py_ssize_t range_cell  # The first of a list's two further cells, or 0 for any other column.
    PyObject* reference  # NULL if there is none.
    PyObject* example  # A level, which shows whether they are text, or NULL if there is none.
    Py_ssize_t missing_slot, other_slot, width
    double fill
    bint is_unused

cdef struct Derivation:  # A transform of a column's number, whose results begin at `cell`.
    const Shape* shape
    Py_ssize_t variable, column, cell
    bint is_bins
    Py_ssize_t lowest_slot  # That of the first bin.

cdef struct Operand:  # A variable in a product: the cells with its slot and value, and its stride.
    Py_ssize_t slot_cell, number_cell, stride
    bint is_list, with_reference
    Py_ssize_t width  # The number of its slots in the schema.
    Py_ssize_t column  # The column whose levels it has, or -1.

cdef struct Product:
    Py_ssize_t start, n_others
    Operand first  # Most products have no other, so it is stored in place.
    Operand* others
    # A general product has a list, combinations, or a slot for a reference level. All its operands
    # are in `others`, and only it uses the remaining fields.
    bint is_general, has_other
    bint is_one_list  # Whether it is the main effect of a list.
    const Buckets* buckets  # Those of its combinations, or NULL.
    Py_ssize_t stop
    bint is_sparse  # Whether its cross has terms only for the combinations that occur.
    Py_ssize_t n_coded  # The number of its operands that have slots.

cdef struct Extent:  # How much a stream has added, and how many more terms a schema could hold.
    Py_ssize_t n_levels, n_terms, spare_terms


@cython.final
cdef class ShardedDict:
    cdef list shards

    cdef dict shard(self, object key)


@cython.final
cdef class Additions:
    cdef Extent extent
    cdef Py_ssize_t first_term
    cdef public Py_ssize_t most_levels
    cdef readonly Py_ssize_t n_changes  # It never falls, so it shows whether a copy is current.
    cdef readonly list levels
    cdef list level_positions  # For each column, a `ShardedDict` from level to slot, or None.
    # For each product, its added terms, their slots as bytes, and a `ShardedDict` between the two.
    cdef list terms, keys, term_positions
    cdef list level_columns, term_products  # Where each level and each term went, for `shrink`.

    cdef int shrink(self, Extent extent) except -1
    cdef Py_ssize_t new_term(self, Py_ssize_t product) except -1


@cython.final
cdef class RowReader:
    cdef readonly object schema
    cdef readonly Py_ssize_t n_features, n_terms
    cdef readonly bint is_plain
    cdef Additions additions  # None unless the reader is a stream's.
    cdef bint adds
    cdef object as_level
    cdef tuple names
    cdef list buffers  # These own the memory and the dicts that the structs point to.
    cdef tuple variables
    cdef bint allows_missing, allows_unseen
    cdef Py_ssize_t n_derivations, n_products, n_cells
    cdef Py_ssize_t n_entries  # What a row without lists needs.
    cdef Field* fields
    cdef Derivation* derivations
    cdef Product* products
    cdef TextTable columns

    # Raises for a wrong length or type, a missing field, and a level that the schema refuses.
    cdef object read(self, object x, Row* row)
    # Raises for NaN, infinity or a value past 1e140, which `read` lets through.
    cdef int check(self, const Row* row) except -1
    # Adds 1 to the count of each column in which the row has an unseen level.
    cdef int count_unseen(self, const Row* row, dict counts) except -1

    cdef object read_any(self, object x, Row* row, dict unseen)
    cdef object read_sparse(self, object indices, object values, Row* row)
    cdef object read_other(self, object x, Row* row, dict unseen)
    cdef int read_dict(self, dict x, Row* row, dict unseen) except -1
    cdef str place(self, Py_ssize_t at)
