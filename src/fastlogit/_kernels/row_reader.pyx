"""One row, as users pass it, read into the terms of a schema. The .pxd shows how to call it.

For a table, `read_cell` is step 1 of `_data/encoding.py`, and `RowReader.multiply` is step 2.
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
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcmp

import sys
from collections.abc import Mapping, Sequence

import numpy as np

cnp.import_array()

cdef double LARGEST_VALUE = 1e140  # `_data/design.py` has the same limit, and its reason.
cdef object NUMPY_TEXT = np.str_, NUMPY_INTEGER = np.integer
cdef tuple NUMPY_REALS = (np.floating, np.integer, np.bool)
cdef tuple NUMPY_TIMES = (np.datetime64, np.timedelta64)
cdef tuple VECTORS = (np.ndarray, list, tuple, range)
cdef tuple NOT_CELLS = (*VECTORS, dict, set, complex, np.complexfloating)


cdef void* zeros(list buffers, Py_ssize_t n_bytes) except NULL:
    """Zeroed memory that lives as long as `buffers`."""
    cdef cnp.ndarray memory = np.zeros(n_bytes // 8 + 1)
    buffers.append(memory)
    return cnp.PyArray_DATA(memory)


cdef inline object reserve(Row* row, Py_ssize_t count):
    """Point `numbers` and `slots` at `count` entries each, and return their owner."""
    cdef cnp.npy_intp size = 2 * count
    if count <= STACK_ENTRIES:
        row.numbers, row.slots = row.stack_numbers, row.stack_slots
        return None
    owner = cnp.PyArray_EMPTY(1, &size, cnp.NPY_FLOAT64, 0)
    row.numbers = <double*>cnp.PyArray_DATA(<cnp.ndarray>owner)
    row.slots = <Py_ssize_t*>(row.numbers + count)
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


cdef inline bint same_bytes(const char* a, const char* b, Py_ssize_t size) noexcept:
    """Names are short, and a memcmp of a constant size is a load rather than a call."""
    if size < 4:  # Even an empty text has its terminator, so byte 0 can be read.
        return a[0] == b[0] and (size < 2 or not memcmp(a + size - 2, b + size - 2, 2))
    if size <= 8:
        return not (memcmp(a, b, 4) or memcmp(a + size - 4, b + size - 4, 4))
    if size <= 16:
        return not (memcmp(a, b, 8) or memcmp(a + size - 8, b + size - 8, 8))
    return not memcmp(a, b, size)


cdef inline bint same_text(PyObject* a, PyObject* b) noexcept:
    if a == b:
        return True
    cdef Py_ssize_t length = PyUnicode_GET_LENGTH(<object>a), kind = PyUnicode_KIND(<object>a)
    return (
        length == PyUnicode_GET_LENGTH(<object>b)
        and kind == <Py_ssize_t>PyUnicode_KIND(<object>b)
        and same_bytes(
            <char*>PyUnicode_DATA(<object>a), <char*>PyUnicode_DATA(<object>b), length * kind
        )
    )


cdef inline Py_ssize_t find_name(RowReader reader, PyObject* key, Py_ssize_t guess) except -2:
    """The position of the column with this name, or -1."""
    if not PyUnicode_CheckExact(<object>key):
        return -1
    if guess >= 0 and same_text(key, reader.fields[guess].name):
        return guess
    cdef Py_hash_t hashed = hash(<object>key)
    cdef size_t at = <size_t>hashed & reader.key_mask
    cdef PyObject* name
    while reader.keys[at].position >= 0:
        if reader.keys[at].hash == hashed:
            name = reader.fields[reader.keys[at].position].name
            if same_text(name, key):
                break
        at = (at + 1) & reader.key_mask
    return reader.keys[at].position


cdef inline int read_cell(
    RowReader reader, PyObject* value, Py_ssize_t at, Row* row, dict unseen
) except -1:
    """Fill the cell of column `at`. The usual values are read here, with no further call."""
    cdef PyObject* positions = reader.fields[at].positions
    cdef int overflow
    if positions == NULL:
        row.slots[at] = NO_TERM
        if PyFloat_CheckExact(<object>value):
            row.numbers[at] = PyFloat_AS_DOUBLE(<object>value)
            if not isnan(row.numbers[at]):
                return 0
        elif PyLong_Check(<object>value):
            row.numbers[at] = <double>PyLong_AsLongLongAndOverflow(<object>value, &overflow)
            if not overflow:
                return 0
    elif PyUnicode_CheckExact(<object>value) or PyLong_CheckExact(<object>value):
        slot = (<dict>positions).get(<object>value)
        if slot is not None:
            row.numbers[at], row.slots[at] = 1, slot
            return 0
    held = <object>value  # This keeps it alive, even if its methods drop it from the row.
    return reader.read_unusual(held, at, row, unseen)


cdef Operand make_operand(RowReader reader, product, Py_ssize_t at) except *:
    """Variable `at` of a product. A number has only a value, and any other kind only a slot."""
    variable = reader.variables[product.variables[at]]
    cdef Py_ssize_t column = variable.column, neutral = reader.n_features
    if variable.kind == "number":
        return Operand(slot_cell=neutral, number_cell=column, stride=product.strides[at])
    return Operand(slot_cell=column, number_cell=neutral, stride=product.strides[at])


@cython.final
cdef class RowReader:
    """Reads rows for one `Schema`, and never changes. `as_level` is `_data.columns.as_level`.

    A row is a 1-D array, list or tuple, by position; a dict or other record, by name; or, for a
    plain schema, a sparse row: `(indices, values)`, or one of SciPy's.
    """

    def __cinit__(self, schema, as_level):
        self.schema, self.as_level, self.buffers = schema, as_level, []
        self.n_features, self.n_terms = schema.n_features, schema.n_terms
        self.is_plain, self.allows_missing = schema.is_plain, False
        self.n_entries = self.n_features
        self.fields = <Field*>zeros(self.buffers, self.n_features * sizeof(Field))
        if not self.is_plain:
            self.load_encoding(schema.encoding)
        # A wide model without names, such as one of text, is not worth a name for each column.
        if schema.feature_names is not None or self.n_features <= STACK_ENTRIES:
            self.index_names(schema.feature_names or map("x{}".format, range(self.n_features)))

    cdef int load_encoding(self, encoding) except -1:
        """Copy a table's variables and products into structs."""
        self.variables, self.n_products = encoding.variables, len(encoding.products)
        self.allows_missing, self.allows_unseen = encoding.allows_missing, encoding.allows_unseen
        self.n_entries = self.n_features + 1 + self.n_products  # The cells, and then the terms.
        cdef Py_ssize_t at, n_others = 0
        for at in range(self.n_features):
            variable = self.variables[at]
            self.fields[at].fill = variable.fill
            self.fields[at].missing_slot = variable.missing_slot
            if variable.kind == "level":
                positions = variable.levels.positions
                self.buffers.append(positions)
                self.fields[at].positions = <PyObject*>positions
        for given in encoding.products:
            n_others += len(given.variables) - 1
        self.products = <Product*>zeros(self.buffers, self.n_products * sizeof(Product))
        cdef Operand* others = <Operand*>zeros(self.buffers, n_others * sizeof(Operand))
        cdef Product* product = self.products
        for given in encoding.products:
            product.start, product.first = given.start, make_operand(self, given, 0)
            product.others, product.n_others = others, len(given.variables) - 1
            for at in range(product.n_others):
                others[at] = make_operand(self, given, 1 + at)
            others += product.n_others
            product += 1
        return 0

    cdef int index_names(self, names) except -1:
        """Build the hash table of `find_name`. It is at most a quarter full, so probes are few."""
        cdef Py_ssize_t at
        self.names = tuple([sys.intern(str.__str__(name)) for name in names])
        self.key_mask = (1 << (4 * len(self.names)).bit_length()) - 1
        self.keys = <Key*>zeros(self.buffers, (self.key_mask + 1) * sizeof(Key))
        for at in range(<Py_ssize_t>self.key_mask + 1):
            self.keys[at].position = -1
        cdef size_t home
        for at, name in enumerate(self.names):
            self.fields[at].name = <PyObject*>name
            home = <size_t>hash(name) & self.key_mask
            while self.keys[home].position >= 0:
                home = (home + 1) & self.key_mask
            self.keys[home] = Key(hash=hash(name), position=at)
        return 0

    def __reduce__(self):
        return RowReader, (self.schema, self.as_level)

    def entries(self, x):
        """The terms and values of a checked row, as lists."""
        cdef Row row
        _owner = self.read(x, &row)
        self.check(&row)
        terms = [term for term in row.terms[:row.count]] if row.terms else list(range(row.count))
        return terms, [value for value in row.values[:row.count]]

    def unseen(self, x):
        """The row's unseen levels, as `Schema.extended` takes them; None is a missing value."""
        cdef Row row
        cdef dict found = {}
        self.read_any(x, &row, found)
        return found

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
                place = self.schema.describe(row.terms[at] if row.terms else at)
                if isfinite(value):
                    raise ValueError(f"The row holds {value:g} in {place}; the limit is 1e+140.")
                kind = "NaN" if isnan(value) else "infinity"
                raise ValueError(f"The row contains {kind} in {place}.")
        return 0

    cdef object read_any(self, object x, Row* row, dict unseen):
        """`read`, for any form of row. Unseen levels are noted in `unseen`, unless it is None."""
        row.n_unseen = 0
        if type(x) is dict:
            owner = reserve(row, self.n_entries)
            self.read_dict(<dict>x, row, unseen)
        elif type(x) is list or type(x) is tuple:
            if len(x) == 2 and isinstance(x[0], VECTORS) and isinstance(x[1], VECTORS):
                return self.read_sparse(x[0], x[1], row)
            owner = reserve(row, self.n_entries)
            read_sequence(self, x, row, unseen)
        elif (
            self.is_plain
            and (is_vector_of(x, cnp.NPY_FLOAT32) or is_vector_of(x, cnp.NPY_FLOAT64))
            and cnp.PyArray_DIM(<cnp.ndarray>x, 0) == self.n_features
        ):
            owner = reserve(row, self.n_features)
            copy_reals(x, row.numbers)
        else:
            return self.read_other(x, row, unseen)
        if self.is_plain:
            row.count, row.terms, row.values = self.n_features, NULL, row.numbers
        else:
            self.multiply(row)
        return owner

    cdef object read_other(self, object x, Row* row, dict unseen):
        """Anything else that holds one row, by way of a dict, a list or a pair."""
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
        elif hasattr(x, "index") and hasattr(x, "tolist") and hasattr(x, "items"):  # Series
            x = dict(x.items()) if named else x.tolist()
        elif isinstance(x, Sequence) and not isinstance(x, str | bytes):
            x = list(x)
        else:
            raise TypeError(
                "A row must be a 1-D array, a list, a tuple, a dict or (indices, values), not "
                f"a {type(x).__name__}. For a table of rows, use the model's own methods."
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
        if self.keys != NULL and len(x) <= 2 * count:
            with cython.critical_section(x):
                while found < count and PyDict_Next(x, &cursor, &key, &value):
                    at = find_name(self, key, following if in_order else -1)
                    if at >= 0 and row.slots[at] == UNREAD:
                        read_cell(self, value, at, row, unseen)
                        found += 1
                        in_order, following = at == following, min(at + 1, count - 1)
        for at in range(count if found < count else 0):
            if row.slots[at] == UNREAD:
                held = look_up(self, x, at)
                read_cell(self, <PyObject*>held, at, row, unseen)
        return 0

    cdef int read_unusual(self, object value, Py_ssize_t at, Row* row, dict unseen) except -1:
        """Missing values, unseen and reference levels, and all but Python's own types."""
        cdef Field* field = self.fields + at
        level = None
        if field.positions == NULL:
            row.numbers[at], row.slots[at] = as_number(self, value, at), NO_TERM
            if not isnan(row.numbers[at]):
                return 0
            row.numbers[at] = field.fill
        else:
            level = as_cell(self, value, at)
            row.numbers[at], row.slots[at] = 1, (<dict>field.positions).get(level, UNSEEN)
            if row.slots[at] != UNSEEN:
                return 0
        if level is None:
            if not self.allows_missing:
                raise ValueError(
                    f"The row has a missing value (NaN or None) in {self.place(at)}. Fill it, or "
                    "fit with missing='indicator'."
                )
            row.slots[at] = field.missing_slot
        else:
            variable = self.variables[at]
            example = variable.levels[0] if variable.levels else variable.reference
            if level == variable.reference or variable.is_reference(level):
                row.slots[at] = NO_TERM
            elif example is not None and isinstance(level, str) != isinstance(example, str):
                kinds = ("numbers", "text") if isinstance(level, str) else ("text", "numbers")
                raise ValueError(
                    f"The row's {self.place(at)} held {kinds[0]} when the model was fitted, such "
                    f"as {example!r}, but now holds {kinds[1]}: {level!r:.60}."
                )
        if row.slots[at] == UNSEEN:
            if not self.allows_unseen:
                what = "a missing value" if level is None else f"the level {level!r:.60}"
                raise ValueError(
                    f"The row has {what} in {self.place(at)}, which the model was not fitted on."
                )
            row.n_unseen += 1
            if unseen is not None:
                unseen[at] = [level]
        return 0

    cdef void multiply(self, Row* row) noexcept:
        """From a table's cells to its terms, which are stored after the cells."""
        cdef Py_ssize_t* slots = row.slots
        cdef double* numbers = row.numbers
        cdef Py_ssize_t* terms = slots + self.n_features + 1
        cdef double* values = numbers + self.n_features + 1
        cdef const Product* product = self.products
        cdef const Product* end = product + self.n_products
        cdef const Operand* operand
        cdef Py_ssize_t at, term, signs, count = 0
        cdef double value
        slots[self.n_features], numbers[self.n_features] = 0, 1
        while product != end:
            signs, value = slots[product.first.slot_cell], numbers[product.first.number_cell]
            term = product.start + signs
            if product.n_others:
                for at in range(product.n_others):
                    operand = product.others + at
                    signs |= slots[operand.slot_cell]  # It turns negative if any slot is.
                    term += slots[operand.slot_cell] * operand.stride
                    value *= numbers[operand.number_cell]
            if signs >= 0:
                terms[count], values[count] = term, value
                count += 1
            product += 1
        row.count, row.terms, row.values = count, terms, values

    cdef str place(self, Py_ssize_t at):
        names = self.schema.feature_names
        return f"column {at}" if names is None else f"column {names[at]!r}"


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


cdef object look_up(RowReader reader, dict x, Py_ssize_t at):
    name = f"x{at}" if reader.names is None else reader.names[at]
    value = x.get(name, x)
    if value is x and reader.schema.feature_names is None:
        value = x.get(at, x)
    elif value is x:  # A table's labels, most often integers, were turned into text.
        value = x.get(int(name), x) if name.isdecimal() and name == str(int(name)) else x
        if value is x:
            value = {str(key): held for key, held in x.items()}.get(name, x)
    if value is x:
        keys = ", ".join([repr(key)[:60] for key in list(x)[:8]]) + ", ..." * (len(x) > 8)
        raise ValueError(f"The row lacks the field {name!r}. It has {keys or 'none'}.")
    return value


cdef object as_cell(RowReader reader, object value, Py_ssize_t at):
    """A value as text, a Python number, or None if it is missing."""
    if value is None or type(value) is str or type(value) is int:
        return value
    if type(value) is bool or type(value) is NUMPY_TEXT:
        return value if type(value) is bool else str(value)
    if isinstance(value, NUMPY_INTEGER) and not isinstance(value, NUMPY_TIMES):
        return int(value)
    if isinstance(value, NUMPY_TIMES) or hasattr(value, "isoformat") or hasattr(value, "days"):
        raise TypeError(
            f"The row holds a date, time or duration in {reader.place(at)}. Convert it as the "
            "training data were."
        )
    if isinstance(value, NOT_CELLS):
        raise TypeError(
            f"The row holds a {type(value).__name__} in {reader.place(at)}, not one number or text."
        )
    return reader.as_level(value)


cdef double as_number(RowReader reader, object value, Py_ssize_t at) except? -1:
    """NaN if it is missing."""
    if PyFloat_Check(value):
        return PyFloat_AS_DOUBLE(value)
    if isinstance(value, NUMPY_REALS) and not isinstance(value, NUMPY_TIMES):
        return value
    cell = as_cell(reader, value, at)
    if isinstance(cell, str):
        raise ValueError(f"The row's {reader.place(at)} must be a number, not {value!r:.60}.")
    try:
        return NAN if cell is None else cell
    except OverflowError:
        return INFINITY
