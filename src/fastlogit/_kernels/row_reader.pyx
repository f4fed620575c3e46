"""One row, as users pass it, read into the terms of a schema. The .pxd shows how to call it.

This file takes the forms that a row can have. For a table, the two steps of `_data/encoding.py` are
in `row_parts/cells.pxi` and `row_parts/products.pxi`.
"""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_Next
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_Check, PyFloat_CheckExact
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_Check, PyLong_CheckExact
from cpython.object cimport PyObject
from cpython.unicode cimport (
    PyUnicode_CheckExact, PyUnicode_DATA, PyUnicode_GET_LENGTH, PyUnicode_KIND,
)
from libc.math cimport INFINITY, NAN, fabs, isfinite, isnan
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcmp, memcpy

from fastlogit._kernels.combinations cimport CombinationTable, find_bucket
from fastlogit._kernels.curves cimport Curve, find_piece, take_steps, write_values

import sys
from collections.abc import Mapping, Sequence

import numpy as np

cnp.import_array()

cdef double LARGEST_VALUE = 1e140  # `_data/design.py` has the same limit, and its reason.
cdef object NUMPY_TEXT = np.str_, NUMPY_INTEGER = np.integer, NUMPY_DURATION = np.timedelta64
cdef tuple NUMPY_REALS = (np.floating, np.integer, np.bool)
cdef tuple NUMPY_TIMES = (np.datetime64, np.timedelta64)
cdef tuple VECTORS = (np.ndarray, list, tuple, range)
cdef tuple NOT_CELLS = (*VECTORS, dict, set, complex, np.complexfloating)
cdef tuple COLLECTIONS = (list, tuple, set, frozenset)

include "row_parts/loading.pxi"
include "row_parts/names.pxi"
include "row_parts/additions.pxi"
include "row_parts/cells.pxi"
include "row_parts/products.pxi"


cdef inline object reserve(Row* row, Py_ssize_t count):
    """Point `numbers` and `slots` at `count` entries or more, and return their owner."""
    cdef cnp.npy_intp size = 2 * count
    if count <= STACK_ENTRIES:
        row.numbers, row.slots, row.capacity = row.stack_numbers, row.stack_slots, STACK_ENTRIES
        return None
    owner = cnp.PyArray_EMPTY(1, &size, cnp.NPY_FLOAT64, 0)
    row.numbers = <double*>cnp.PyArray_DATA(<cnp.ndarray>owner)
    row.slots, row.capacity = <Py_ssize_t*>(row.numbers + count), count
    return owner


cdef inline bint is_vector_of(object x, int type_number) noexcept:
    return (
        type(x) is cnp.ndarray
        and cnp.PyArray_TYPE(<cnp.ndarray>x) == type_number
        and cnp.PyArray_NDIM(<cnp.ndarray>x) == 1
        and cnp.PyArray_ISBEHAVED_RO(<cnp.ndarray>x)
    )


cdef inline bint copy_reals(object x, double* out) noexcept:
    """Copy a vector of float32 or float64; False for anything else."""
    cdef bint single = is_vector_of(x, cnp.NPY_FLOAT32)
    if not (single or is_vector_of(x, cnp.NPY_FLOAT64)):
        return False
    cdef const char* data = cnp.PyArray_BYTES(<cnp.ndarray>x)
    cdef Py_ssize_t at, stride = cnp.PyArray_STRIDE(<cnp.ndarray>x, 0)
    cdef Py_ssize_t count = cnp.PyArray_DIM(<cnp.ndarray>x, 0)
    if single and stride == 4:
        for at in range(count):
            out[at] = (<const float*>data)[at]
    elif single:
        for at in range(count):
            out[at] = (<const float*>(data + at * stride))[0]
    else:
        for at in range(count):
            out[at] = (<const double*>(data + at * stride))[0]
    return True


@cython.final
cdef class RowReader:
    """Reads rows for one `Schema`, and never changes. `as_level` is `_data.columns.as_level`.

    A row is a 1-D array, list or tuple, by position; a dict or other record, by name; or, for a
    plain schema, a sparse row: `(indices, values)`, or one of SciPy's.

    A stream's reader also knows the levels and terms of its `additions`. With `adds`, it puts any
    new ones there.
    """

    def __cinit__(self, schema, as_level, Additions additions=None, bint adds=False):
        self.additions, self.adds = additions, adds
        self.schema, self.as_level, self.buffers = schema, as_level, []
        self.n_features, self.n_terms = schema.n_features, schema.n_terms
        self.is_plain, self.allows_missing = schema.is_plain, False
        self.n_entries = self.n_features
        self.fields = <Field*>zeros(self.buffers, self.n_features * sizeof(Field))
        if not self.is_plain:
            load_encoding(self, schema.encoding)
        # A wide model without names, such as one of text, is not worth a name for each column.
        if schema.feature_names is not None or self.n_features <= STACK_ENTRIES:
            index_names(self, schema.feature_names or map("x{}".format, range(self.n_features)))

    def __reduce__(self):
        return RowReader, (self.schema, self.as_level)

    def entries(self, x):
        """The terms and values of a checked row, as arrays. The terms are None if it has all."""
        cdef Row row
        _owner = self.read(x, &row)
        self.check(&row)
        cdef cnp.npy_intp count = row.count
        cdef cnp.ndarray values = cnp.PyArray_EMPTY(1, &count, cnp.NPY_DOUBLE, 0), terms = None
        memcpy(cnp.PyArray_DATA(values), row.values, count * sizeof(double))
        if row.terms:
            terms = cnp.PyArray_EMPTY(1, &count, cnp.NPY_INTP, 0)
            memcpy(cnp.PyArray_DATA(terms), row.terms, count * sizeof(Py_ssize_t))
        return terms, values

    def read_rows(self, rows, dict unseen=None, dict counts=None, Py_ssize_t first_row=0):
        """The checked rows of a table as CSR arrays: (values, terms, indptr).

        `unseen` gains, by column, a dict whose keys are the unseen levels, with None for a missing
        value. `counts` gains the number of rows that have one, by the column's name.
        """
        cdef Row row
        cdef list listed = rows if type(rows) is list else list(rows)
        cdef cnp.npy_intp at, end = 0, size = len(listed) + 1, capacity = size * self.n_products
        if self.is_plain:
            raise ValueError("The rows of a plain schema are their own design.")
        cdef cnp.ndarray indptr = cnp.PyArray_ZEROS(1, &size, cnp.NPY_INTP, 0)
        cdef cnp.ndarray terms = cnp.PyArray_EMPTY(1, &capacity, cnp.NPY_INTP, 0)
        cdef cnp.ndarray values = cnp.PyArray_EMPTY(1, &capacity, cnp.NPY_DOUBLE, 0)
        for at in range(size - 1):
            try:
                _owner = self.read_any(item_at(listed, at), &row, unseen)
                self.check(&row)
            except ValueError as error:
                raise ValueError(f"{error} It is row {first_row + at} (counting from 0).") from None
            if row.n_unseen and counts is not None:
                self.count_unseen(&row, counts)
            if end + row.count > capacity:
                capacity = 2 * (end + row.count)
                terms, values = np.resize(terms, capacity), np.resize(values, capacity)
            memcpy(cnp.PyArray_GETPTR1(terms, end), row.terms, row.count * sizeof(Py_ssize_t))
            memcpy(cnp.PyArray_GETPTR1(values, end), row.values, row.count * sizeof(double))
            end += row.count
            (<cnp.npy_intp*>cnp.PyArray_DATA(indptr))[at + 1] = end
        return values[:end], terms[:end], indptr

    def describe(self, term):
        """The column behind a term, for errors. A number is in an added term only by a cross."""
        return self.schema.describe(term) if term < self.n_terms else "an interaction"

    cdef int count_unseen(self, const Row* row, dict counts) except -1:
        cdef Py_ssize_t at
        for at in range(self.n_features):
            if row.slots[at] == UNSEEN:
                name = self.variables[at].name
                counts[name] = counts.get(name, 0) + 1
        return 0

    cdef object read(self, object x, Row* row):
        if (
            self.is_plain
            and is_vector_of(x, cnp.NPY_FLOAT64)
            and cnp.PyArray_DIM(<cnp.ndarray>x, 0) == self.n_features
            and cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>x)
        ):
            row.count, row.terms, row.n_unseen = self.n_features, NULL, 0
            row.values = <double*>cnp.PyArray_DATA(<cnp.ndarray>x)
            return x
        return self.read_any(x, row, None)

    cdef int check(self, const Row* row) except -1:
        cdef Py_ssize_t at
        cdef double value, bad = 0
        for at in range(row.count):  # This loop has no branch, so that it vectorises.
            bad = bad if fabs(row.values[at]) <= LARGEST_VALUE else 1
        for at in range(row.count if bad else 0):
            value = row.values[at]
            if not fabs(value) <= LARGEST_VALUE:
                place = self.describe(row.terms[at] if row.terms else at)
                if isfinite(value):
                    raise ValueError(f"The row holds {value:g} in {place}; the limit is 1e+140.")
                kind = "NaN" if isnan(value) else "infinity"
                raise ValueError(f"The row contains {kind} in {place}.")
        return 0

    cdef object read_any(self, object x, Row* row, dict unseen):
        """`read`, for any form of row. Unseen levels are noted in `unseen`, unless it is None."""
        cdef bint is_dict = type(x) is dict
        if not is_dict:
            if type(x) is not list and type(x) is not tuple:
                return self.read_other(x, row, unseen)
            if len(x) == 2 and is_sparse_pair(self, x):
                return self.read_sparse(x[0], x[1], row)
        cdef Py_ssize_t wanted = self.n_entries
        while True:  # Only long lists make a second round.
            owner = reserve(row, wanted)
            row.n_unseen, row.n_absent, row.n_used = 0, 0, self.n_cells
            if is_dict:
                self.read_dict(<dict>x, row, unseen)
            else:
                read_sequence(self, x, row, unseen)
            if self.is_plain:
                row.count, row.terms, row.values = self.n_features, NULL, row.numbers
                return owner
            derive_cells(self, row)
            multiply(self, row)
            if row.n_used <= row.capacity:
                return owner
            wanted = 2 * row.n_used

    cdef object read_other(self, object x, Row* row, dict unseen):
        """Anything else that holds one row, by way of a dict, a list or a pair."""
        if (
            self.is_plain
            and (is_vector_of(x, cnp.NPY_FLOAT32) or is_vector_of(x, cnp.NPY_FLOAT64))
            and cnp.PyArray_DIM(<cnp.ndarray>x, 0) == self.n_features
        ):
            owner = reserve(row, self.n_features)
            copy_reals(x, row.numbers)
            row.count, row.terms, row.values, row.n_unseen = self.n_features, NULL, row.numbers, 0
            return owner
        cdef bint named = self.schema.feature_names is not None
        if isinstance(x, np.ndarray | np.void):
            if x.dtype.kind in "mM":
                raise TypeError("The row holds dates, times or durations. Convert it to numbers.")
            if x.dtype.names and x.size == 1:
                values = list(x if isinstance(x, np.void) else x.flat[0])
                x = dict(zip(x.dtype.names, values)) if named else values
            elif x.ndim == 1 or (x.ndim == 2 and len(x) == 1):
                x = x.tolist() if x.ndim == 1 else x.tolist()[0]
            else:
                raise ValueError(f"A row must have 1 dimension, but its shape is {x.shape}.")
        elif hasattr(x, "tocoo"):
            if x.shape not in ((self.n_features,), (1, self.n_features)):
                raise ValueError(
                    f"The sparse row has shape {x.shape}, but the model takes one row of "
                    f"{self.n_features} values."
                )
            if x.format == "csr":
                return self.read_sparse(x.indices[:x.nnz], x.data[:x.nnz], row)
            x = x.tocoo()
            return self.read_sparse(x.col, x.data, row)
        elif isinstance(x, Mapping):
            x = dict(x)
        elif hasattr(x, "_asdict"):
            x = x._asdict() if named else list(x)
            if named and self.allows_missing:
                refuse_renamed(x, self.names)
        elif hasattr(x, "index") and hasattr(x, "tolist") and hasattr(x, "items"):  # Series
            x = dict(x.items()) if named else x.tolist()
        elif isinstance(x, Sequence) and not isinstance(x, str | bytes):
            x = list(x)
        elif hasattr(type(x), "__dataclass_fields__") and not named:
            x = [getattr(x, field.name) for field in sys.modules["dataclasses"].fields(x)]
        elif named and (found := attributes_of(x, self.names)):
            x = found
        else:
            raise TypeError(
                "A row must be a 1-D array, a list, a tuple, a dict, an object with the columns as "
                f"attributes, or (indices, values), not a {type(x).__name__}. For a table of rows, "
                "use the model's own methods."
            )
        return self.read_any(x, row, unseen)

    cdef object read_sparse(self, object indices, object values, Row* row):
        if not self.is_plain:
            raise ValueError("The row is sparse, but the model was fitted on a table. Pass a dict.")
        cdef Py_ssize_t at, count = len(indices)
        cdef int64_t term
        cdef bint narrow = is_vector_of(indices, cnp.NPY_INT32)
        cdef bint wide = is_vector_of(indices, cnp.NPY_INT64)
        if len(values) != count:
            raise ValueError(f"The sparse row has {count} indices, but {len(values)} values.")
        owner = reserve(row, count)
        for at in range(count):
            if narrow:
                term = (<int32_t*>cnp.PyArray_GETPTR1(<cnp.ndarray>indices, at))[0]
            elif wide:
                term = (<int64_t*>cnp.PyArray_GETPTR1(<cnp.ndarray>indices, at))[0]
            else:
                index = item_at(indices, at)
                if type(index) is not int and not isinstance(index, np.integer):
                    raise TypeError(f"A sparse row's indices must be integers, not {index!r}.")
                term = index if 0 <= index < self.n_terms else -1
            if not 0 <= term < self.n_terms:
                raise ValueError(
                    f"The sparse row has index {item_at(indices, at)}, which is out of range for "
                    f"{self.n_terms} columns."
                )
            row.slots[at] = term
        if len(values) != count or not copy_reals(values, row.numbers):
            for at in range(count):
                row.numbers[at] = as_number(self, item_at(values, at), row.slots[at])
        row.count, row.terms, row.values, row.n_unseen = count, row.slots, row.numbers, 0
        return owner

    cdef int read_dict(self, dict x, Row* row, dict unseen) except -1:
        cdef Py_ssize_t at, cursor = 0, found = 0, following = 0, count = self.n_features
        cdef bint in_order = True
        cdef PyObject* key
        cdef PyObject* value
        for at in range(count):
            row.slots[at] = UNREAD
        # Walking a dict costs less than a look-up a column, unless most of it is not needed.
        if self.columns.keys != NULL and len(x) <= 2 * count:
            with cython.critical_section(x):
                while found < count and PyDict_Next(x, &cursor, &key, &value):
                    at = find_name(self, key, following if in_order else -1)
                    if at >= 0 and row.slots[at] == UNREAD:
                        read_cell(self, value, at, row, unseen)
                        found += 1
                        in_order, following = at == following, min(at + 1, count - 1)
        for at in range(count if found < count else 0):
            if row.slots[at] == UNREAD and not self.fields[at].is_unused:
                held = look_up(self, x, at, row)
                read_cell(self, <PyObject*>held, at, row, unseen)
        # A stream that adds levels may be about to add the unknown field too.
        if row.n_absent and len(x) + row.n_absent > count and not self.adds:
            self.schema.spelling.check(x)
        return 0

    cdef str place(self, Py_ssize_t at):
        names = self.schema.feature_names
        return f"column {at}" if names is None else f"column {names[at]!r}"


cpdef refuse_renamed(fields, names):
    """A named tuple turns a name with a space into `_1`, which must not count as missing."""
    for field in fields:
        if type(field) is str and field.startswith("_") and field[1:].isdecimal():
            for name in names:
                if name not in fields:
                    raise ValueError(
                        f"The row lacks the field {name!r}, which itertuples() may have renamed "
                        f"to {field!r}. Use to_dict('records') instead."
                    )
            return


cdef dict attributes_of(object x, tuple names):
    """Those of the names that an object has, with their values. A table or a text has none."""
    cdef dict found = {}
    if hasattr(type(x), "__len__") and not hasattr(type(x), "__dataclass_fields__"):
        return found
    for name in names:
        if (value := getattr(x, name, found)) is not found:
            found[name] = value
    return found


cdef inline bint is_sparse_pair(RowReader reader, object pair) except -1:
    """Whether two values are (indices, values), and not the cells of two columns of lists."""
    return (
        isinstance(pair[0], VECTORS)
        and isinstance(pair[1], VECTORS)
        and not (reader.n_features == 2 and reader.fields[0].range_cell)
    )


cdef int read_sequence(RowReader reader, object x, Row* row, dict unseen) except -1:
    cdef Py_ssize_t at
    if len(x) != reader.n_features:
        raise ValueError(f"The row has {len(x)} values, but the model takes {reader.n_features}.")
    for at in range(reader.n_features):
        value = item_at(x, at)
        read_cell(reader, <PyObject*>value, at, row, unseen)
    return 0


@cython.boundscheck(True)
cdef inline object item_at(object vector, Py_ssize_t at):
    """Checked, as another thread may shorten a list."""
    if type(vector) is list:
        return (<list>vector)[at]
    return (<tuple>vector)[at] if type(vector) is tuple else vector[at]
