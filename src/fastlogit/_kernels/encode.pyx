"""Values to integer codes, in one pass and without sorting the rows.

Each function takes a vector with one value a row. Labels that are small whole numbers index a
table. Other values go through a hash table with linear probing and multiplicative hashing (Knuth,
The Art of Computer Programming, volume 3, section 6.4).

The vectors may have any dtype, including strings and objects, which no typed memoryview can
describe. So this module reads the dtype through NumPy's C API and then picks a typed loop.
"""

cimport numpy as cnp
from cpython.dict cimport PyDict_GetItemWithError
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_AsDouble, PyFloat_CheckExact
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_CheckExact
from cpython.object cimport PyObject
from libc.math cimport NAN
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.string cimport memcmp, memcpy, memset

import numpy as np

cnp.import_array()

ctypedef fused label_t:
    uint8_t
    int8_t
    int32_t
    int64_t
    float
    double

ctypedef fused code_t:
    int8_t
    int16_t
    int32_t
    int64_t

ctypedef fused index_t:
    int32_t
    int64_t

cdef enum:
    MOST_CLASSES = 1000  # the most that a model may have; labels below it index a table
    BLOCK_ROWS = 4096  # rows between two chances to stop early; the loop within has no branch

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15  # 2⁶⁴ divided by the golden ratio, Knuth's multiplier


cdef inline cnp.ndarray _empty(cnp.npy_intp size, int type_number):
    return cnp.PyArray_EMPTY(1, &size, type_number, 0)


cdef object _encode_two(const label_t* labels, Py_ssize_t size, int type_number):
    """(classes, codes) if the labels are exactly two whole numbers, or else None."""
    cdef Py_ssize_t row = 1
    while row < size and labels[row] == labels[0]:
        row += 1
    if row >= size:
        return None
    cdef label_t low = min(labels[0], labels[row]), high = max(labels[0], labels[row])
    if label_t is float or label_t is double:
        if not (-1e15 < low < high < 1e15 and low == <int64_t>low and high == <int64_t>high):
            return None
    cdef cnp.ndarray codes = _empty(size, cnp.NPY_INT32), classes = _empty(2, type_number)
    cdef int32_t* out = <int32_t*>cnp.PyArray_DATA(codes)
    cdef int32_t matched, is_high
    cdef Py_ssize_t start = 0, stop
    while start < size:  # in blocks, so that a third label is met early
        stop = min(start + BLOCK_ROWS, size)
        matched = 0
        for row in range(start, stop):
            is_high = labels[row] == high
            out[row] = is_high
            matched += is_high + (labels[row] == low)
        if matched != stop - start:
            return None
        start = stop
    (<label_t*>cnp.PyArray_DATA(classes))[0] = low
    (<label_t*>cnp.PyArray_DATA(classes))[1] = high
    return classes, codes


cdef object _encode_small(const label_t* labels, Py_ssize_t size, int type_number):
    """(classes, codes) if the labels are whole numbers in range(MOST_CLASSES), or else None."""
    cdef cnp.ndarray codes = _empty(size, cnp.NPY_INT32)
    cdef int32_t* out = <int32_t*>cnp.PyArray_DATA(codes)
    cdef int32_t[MOST_CLASSES] ranks
    cdef int32_t label, highest = 0, count = 0
    cdef Py_ssize_t row
    memset(ranks, 0, sizeof(ranks))
    for row in range(size):
        if not 0 <= <double>labels[row] < <double>MOST_CLASSES:
            return None
        out[row] = label = <int32_t>labels[row]
        if label != labels[row]:
            return None
        if not ranks[label]:
            ranks[label] = 1
            highest, count = max(highest, label), count + 1
    cdef cnp.ndarray classes = _empty(count, type_number)
    count = 0
    for label in range(highest + 1):
        if ranks[label]:
            (<label_t*>cnp.PyArray_DATA(classes))[count] = <label_t>label
            ranks[label] = count
            count += 1
    if count <= highest:
        for row in range(size):
            out[row] = ranks[out[row]]
    return classes, codes


cdef object _encode(const label_t* labels, Py_ssize_t size, int type_number):
    return _encode_two(labels, size, type_number) or _encode_small(labels, size, type_number)


def whole_labels(cnp.ndarray labels not None):
    """The sorted classes and the codes of a plain vector of whole numbers, or else None.

    There may be any two, or any number from 0 to 999.
    """
    if cnp.PyArray_NDIM(labels) != 1 or not cnp.PyArray_ISCARRAY_RO(labels):
        return None
    cdef void* data = cnp.PyArray_DATA(labels)
    cdef Py_ssize_t size = cnp.PyArray_DIM(labels, 0), width = cnp.PyArray_ITEMSIZE(labels)
    cdef int kind = cnp.PyArray_TYPE(labels)
    if kind == cnp.NPY_BOOL:  # any byte but 0 is true, so the bytes cannot index a table
        return _encode_two(<uint8_t*>data, size, kind)
    if kind == cnp.NPY_UINT8:
        return _encode(<uint8_t*>data, size, kind)
    if kind == cnp.NPY_FLOAT64:
        return _encode(<double*>data, size, kind)
    if kind == cnp.NPY_FLOAT32:
        return _encode(<float*>data, size, kind)
    if cnp.PyArray_ISSIGNED(labels):
        if width == 8:
            return _encode(<int64_t*>data, size, kind)
        if width == 4:
            return _encode(<int32_t*>data, size, kind)
        if width == 1:
            return _encode(<int8_t*>data, size, kind)
    return None


cdef inline uint64_t _key(const char* item, Py_ssize_t width) noexcept nogil:
    """The item itself up to 8 bytes; beyond that, a hash of it."""
    cdef uint64_t key = 0, word
    cdef uint32_t half
    while width >= 8:
        memcpy(&word, item, 8)
        key = (key ^ (key >> 29)) * GOLDEN + word
        item += 8
        width -= 8
    if width >= 4:
        memcpy(&half, item, 4)
        key = (key ^ (key >> 29)) * GOLDEN + half
        item += 4
        width -= 4
    while width:
        width -= 1
        key = key * 257 + <uint8_t>item[width]
    return key


cdef struct Slot:
    uint64_t key
    int64_t code  # counted from 1, so that 0 is an empty slot


cdef inline uint64_t _first_slot(uint64_t key, int bits) noexcept nogil:
    return ((key ^ (key >> 32)) * GOLDEN) >> (64 - bits)


cdef tuple _factorize_bytes(cnp.ndarray values, cnp.ndarray codes):
    cdef const char* data = <char*>cnp.PyArray_DATA(values)
    cdef Py_ssize_t stride = cnp.PyArray_STRIDE(values, 0), width = cnp.PyArray_ITEMSIZE(values)
    cdef Py_ssize_t size = cnp.PyArray_DIM(values, 0), row = 0, count = 0, code
    cdef int32_t* out = <int32_t*>cnp.PyArray_DATA(codes)
    cdef int bits = 8 if size < 10000 else 12
    cdef uint64_t key, at, mask
    cdef cnp.ndarray table, first_rows = _empty(0, cnp.NPY_INT64)
    cdef Slot* slots
    cdef int64_t* first
    while row < size:  # each iteration fills a quarter of a table, then moves to a larger one
        if bits > 32:
            raise ValueError("A column has too many distinct values.")
        mask = (<uint64_t>1 << bits) - 1
        table = np.zeros(2 * (mask + 1), np.int64)
        first_rows = np.concatenate((first_rows, _empty((mask + 1) // 4 - count, cnp.NPY_INT64)))
        slots, first = <Slot*>cnp.PyArray_DATA(table), <int64_t*>cnp.PyArray_DATA(first_rows)
        for code in range(count):
            key = _key(data + first[code] * stride, width)
            at = _first_slot(key, bits)
            while slots[at].code:
                at = (at + 1) & mask
            slots[at] = Slot(key, code + 1)
        while row < size and <uint64_t>count <= mask // 4:
            if width == 8:  # a constant width compiles to one load
                key = _key(data + row * stride, 8)
            elif width == 4:
                key = _key(data + row * stride, 4)
            else:
                key = _key(data + row * stride, width)
            at = _first_slot(key, bits)
            while slots[at].code and (
                slots[at].key != key
                or width > 8
                and memcmp(data + row * stride, data + first[slots[at].code - 1] * stride, width)
            ):
                at = (at + 1) & mask
            if not slots[at].code:
                first[count] = row
                count += 1
                slots[at] = Slot(key, count)
            out[row] = <int32_t>(slots[at].code - 1)
            row += 1
        bits += 2
    return codes, first_rows[:count]


cdef tuple _factorize_objects(cnp.ndarray values, cnp.ndarray codes):
    cdef int32_t* out = <int32_t*>cnp.PyArray_DATA(codes)
    cdef dict seen = {}
    cdef list first_rows = []
    cdef Py_ssize_t row
    cdef PyObject* found
    for row in range(cnp.PyArray_DIM(values, 0)):
        value = cnp.PyArray_GETITEM(values, <char*>cnp.PyArray_GETPTR1(values, row))
        found = PyDict_GetItemWithError(seen, value)
        if found:
            out[row] = <object>found
        else:
            out[row] = <int32_t>len(first_rows)
            seen[value] = len(first_rows)
            first_rows.append(row)
    return codes, np.array(first_rows, np.int64)


def factorize(cnp.ndarray values not None):
    """Codes in order of first appearance, and the row at which each first appears.

    Objects are compared by equality and all else by its bytes, so 0.0 and -0.0 get two codes.
    """
    if cnp.PyArray_NDIM(values) != 1:
        raise ValueError("Expected a vector.")
    codes = _empty(cnp.PyArray_DIM(values, 0), cnp.NPY_INT32)
    if cnp.PyArray_TYPE(values) == cnp.NPY_OBJECT:
        return _factorize_objects(values, codes)
    return _factorize_bytes(values, codes)


cdef inline bint _all_below(const code_t* codes, Py_ssize_t size, Py_ssize_t stop) noexcept nogil:
    """Whether all are in range(stop). Signs are tested, which vectorises at any width."""
    cdef code_t signs = 0
    cdef code_t top = <code_t>min(stop - 1, <int64_t>((<uint64_t>1 << 8 * sizeof(code_t) - 1) - 1))
    cdef Py_ssize_t row
    for row in range(size):
        signs |= codes[row] | <code_t>(<uint64_t>top - <uint64_t>codes[row])
    return signs >= 0


cdef void _look_up(
    const code_t* codes, Py_ssize_t size, int32_t* table, uint64_t last, int32_t* out
) noexcept nogil:
    """Read `table` at each code into `out`; without `out`, mark those entries instead."""
    cdef Py_ssize_t row, start
    cdef uint64_t run = 0  # the first `run` codes are all marked, or have consecutive entries
    cdef int32_t first = table[0]
    if out:
        while run < last and table[run] == first + <int64_t>run:
            run += 1
        if run == last and _all_below(codes, size, last):
            for row in range(size):
                out[row] = first + <int32_t>codes[row]
            return
        for row in range(size):
            out[row] = table[min(<uint64_t>codes[row], last)]
        return
    for start from 0 <= start < size by BLOCK_ROWS:
        for row in range(start, min(start + BLOCK_ROWS, size)):
            table[min(<uint64_t>codes[row], last)] = 1
        while run < last and table[run]:
            run += 1
        if run == last:  # only a null could still be new
            table[last] = not _all_below(codes, size, last)
            return


cdef int _look_up_codes(object given, cnp.ndarray table, int32_t* out) except -1:
    """Call `_look_up` for the integer type of the given codes."""
    cdef cnp.ndarray codes = cnp.PyArray_FROM_OF(given, cnp.NPY_ARRAY_CARRAY_RO)
    cdef Py_ssize_t size = cnp.PyArray_SIZE(codes), width = cnp.PyArray_ITEMSIZE(codes)
    if not cnp.PyArray_ISSIGNED(codes) or not cnp.PyArray_SIZE(table):
        raise ValueError("Expected signed codes and a table with an entry.")
    cdef void* data = cnp.PyArray_DATA(codes)
    cdef int32_t* entries = <int32_t*>cnp.PyArray_DATA(table)
    cdef uint64_t last = cnp.PyArray_SIZE(table) - 1
    if width == 1:
        _look_up(<int8_t*>data, size, entries, last, out)
    elif width == 2:
        _look_up(<int16_t*>data, size, entries, last, out)
    elif width == 4:
        _look_up(<int32_t*>data, size, entries, last, out)
    else:
        _look_up(<int64_t*>data, size, entries, last, out)
    return 0


def used_codes(cnp.ndarray codes not None, Py_ssize_t n_codes):
    """The codes that occur, ascending. Any outside range(n_codes) counts as `n_codes`."""
    table = np.zeros(n_codes + 1, np.int32)
    _look_up_codes(codes, table, NULL)
    return table.nonzero()[0]


def recode(cnp.ndarray codes not None, table):
    """`table[codes]` as a new int32 vector. A code out of range takes the last entry."""
    cdef cnp.ndarray out = _empty(cnp.PyArray_SIZE(codes), cnp.NPY_INT32)
    _look_up_codes(codes, np.ascontiguousarray(table, np.int32), <int32_t*>cnp.PyArray_DATA(out))
    return out


cdef bint _is_valid_csr(
    const index_t* indices, const index_t* indptr, Py_ssize_t n_rows, Py_ssize_t n_columns,
    Py_ssize_t n_stored,
) noexcept nogil:
    cdef Py_ssize_t row
    cdef bint falls = False
    for row in range(n_rows):
        falls |= indptr[row + 1] < indptr[row]
    if falls or indptr[0] != 0 or indptr[n_rows] != n_stored:
        return False
    return _all_below(indices, n_stored, n_columns)


cdef inline bint _is_vector(cnp.ndarray array) noexcept:
    return cnp.PyArray_NDIM(array) == 1 and cnp.PyArray_ISCARRAY_RO(array)


def is_ready_csr(
    cnp.ndarray values not None, cnp.ndarray indices not None, cnp.ndarray indptr not None,
    Py_ssize_t n_rows, Py_ssize_t n_columns,
):
    """Whether the kernels can read these arrays as they are, with every index in range."""
    cdef int kind = cnp.PyArray_TYPE(indptr)
    if not (
        _is_vector(values) and _is_vector(indices) and _is_vector(indptr)
        and cnp.PyArray_TYPE(values) in (cnp.NPY_FLOAT64, cnp.NPY_FLOAT32)
        and cnp.PyArray_TYPE(indices) == kind and kind in (cnp.NPY_INT32, cnp.NPY_INT64)
        and cnp.PyArray_DIM(indptr, 0) == n_rows + 1
        and cnp.PyArray_DIM(indices, 0) == cnp.PyArray_DIM(values, 0)
    ):
        return False
    cdef void* columns = cnp.PyArray_DATA(indices)
    cdef void* starts = cnp.PyArray_DATA(indptr)
    cdef Py_ssize_t n_stored = cnp.PyArray_DIM(indices, 0)
    if kind == cnp.NPY_INT32:
        return _is_valid_csr(<int32_t*>columns, <int32_t*>starts, n_rows, n_columns, n_stored)
    return _is_valid_csr(<int64_t*>columns, <int64_t*>starts, n_rows, n_columns, n_stored)


# Their `float()` is their value. Text has a `float()` too, and so has NumPy's `timedelta64`.
cdef frozenset NUMBER_TYPES = frozenset(
    [bool, *(np.dtype(code).type for code in "?efd" + np.typecodes["AllInteger"])]
)


cdef inline int _read_object(PyObject* cell, bint allow_none, double* out) except -1:
    """1 if the object is a plain number, which is then in `out`, and otherwise 0."""
    cdef int overflow
    if cell == NULL:
        return 0
    if PyFloat_CheckExact(<object>cell):
        out[0] = PyFloat_AS_DOUBLE(<object>cell)
        return 1
    if PyLong_CheckExact(<object>cell):
        out[0] = <double>PyLong_AsLongLongAndOverflow(<object>cell, &overflow)
        return not overflow
    if <object>cell is None:
        out[0] = NAN
        return allow_none
    if type(<object>cell) not in NUMBER_TYPES:
        return 0
    out[0] = PyFloat_AsDouble(<object>cell)
    return 1


def objects_as_floats(cnp.ndarray objects not None, bint allow_none):
    """A vector or matrix of objects as float64, or None unless all are plain numbers.

    `astype` would also parse text. With `allow_none`, None becomes NaN.
    """
    cdef int last = cnp.PyArray_NDIM(objects) - 1
    if cnp.PyArray_TYPE(objects) != cnp.NPY_OBJECT or not 0 <= last <= 1:
        raise ValueError("Expected a vector or a matrix of objects.")
    if not cnp.PyArray_ISALIGNED(objects):  # as a field of a structured array may be
        objects = objects.copy()
    cdef Py_ssize_t outer_stride = cnp.PyArray_STRIDE(objects, 0)
    cdef Py_ssize_t stride = cnp.PyArray_STRIDE(objects, last)
    if abs(outer_stride) < abs(stride):
        transposed = objects_as_floats(objects.T, allow_none)
        return None if transposed is None else transposed.T
    cdef cnp.ndarray floats = cnp.PyArray_EMPTY(
        last + 1, cnp.PyArray_DIMS(objects), cnp.NPY_FLOAT64, 0
    )
    cdef double* out = <double*>cnp.PyArray_DATA(floats)
    cdef Py_ssize_t outer, inner, length = cnp.PyArray_DIM(objects, last)
    cdef char* start
    for outer in range(cnp.PyArray_DIM(objects, 0) if last else 1):
        start = cnp.PyArray_BYTES(objects) + outer * outer_stride
        for inner in range(length):
            if not _read_object((<PyObject**>(start + inner * stride))[0], allow_none, out):
                return None
            out += 1
    return floats


cdef inline uint64_t _bits_at(const char* cell, Py_ssize_t size) noexcept nogil:
    return (<const uint64_t*>cell)[0] if size == 8 else (<const uint32_t*>cell)[0]


cdef bint _follows_classes(
    cnp.ndarray array, Py_ssize_t column, const int32_t* codes, const Py_ssize_t* first_rows
) noexcept:
    """Whether a column has one value for each class, and not the same for the first two."""
    cdef Py_ssize_t row, size = cnp.PyArray_ITEMSIZE(array), stride = cnp.PyArray_STRIDE(array, 0)
    cdef const char* cells = cnp.PyArray_BYTES(array)
    if column:
        cells += column * cnp.PyArray_STRIDE(array, 1)
    cdef uint64_t wanted = _bits_at(cells + first_rows[0] * stride, size)
    if wanted == _bits_at(cells + first_rows[1] * stride, size):
        return False
    for row in range(cnp.PyArray_DIM(array, 0)):
        wanted = _bits_at(cells + first_rows[codes[row]] * stride, size)
        if wanted != _bits_at(cells + row * stride, size):
            return False
    return True


def widen_halves(const uint16_t[::1] bits, float[::1] out):
    """Convert float16 to float32, exactly. NumPy's loop is not vectorised on most processors."""
    cdef Py_ssize_t at
    cdef uint32_t size, wide, small, is_small
    cdef float subnormal
    if out.shape[0] != bits.shape[0]:
        raise ValueError("Expected as many places as values.")
    with nogil:
        for at in range(bits.shape[0]):
            size = bits[at] & 0x7FFF
            # The exponent's bias grows by 112, and by as much again for infinity and NaN.
            wide = (size << 13) + ((112 + 112 * <uint32_t>(size >= 0x7C00)) << 23)
            subnormal = <float><int32_t>size * <float>(1.0 / 16777216)  # in units of 2⁻²⁴
            memcpy(&small, &subnormal, 4)
            is_small = -<uint32_t>(size < 0x400)
            wide = (small & is_small) | (wide & ~is_small) | (<uint32_t>(bits[at] & 0x8000) << 16)
            memcpy(&out[at], &wide, 4)


def columns_following(design, cnp.ndarray target not None, Py_ssize_t n_classes):
    """The columns of a `Design` that are constant within each class, as (term, values).

    `target` holds each row's class. An ordinary column is ruled out within a few rows, so this
    costs next to nothing. A sparse design is not searched.
    """
    cdef Py_ssize_t row, column, n_seen = 0, n_rows = cnp.PyArray_SIZE(target)
    cdef Py_ssize_t[MOST_CLASSES] first_rows
    cdef list found = []
    if not (
        cnp.PyArray_TYPE(target) == cnp.NPY_INT32
        and cnp.PyArray_ISCARRAY_RO(target)
        and n_rows == design.n_rows
        and 2 <= n_classes <= MOST_CLASSES
    ):
        raise ValueError("Expected a contiguous int32 code for each row, and two classes or more.")
    cdef const int32_t* codes = <const int32_t*>cnp.PyArray_DATA(target)
    memset(first_rows, -1, n_classes * sizeof(Py_ssize_t))
    for row in range(n_rows):
        if first_rows[codes[row]] < 0:
            first_rows[codes[row]] = row
            n_seen += 1
            if n_seen == n_classes:
                break
    else:
        return found
    cdef cnp.ndarray array = design.matrix
    if array is not None:
        for column in range(cnp.PyArray_DIM(array, 1)):
            if _follows_classes(array, column, codes, first_rows):
                found.append((column, array[:, column]))
    for each in design.columns:
        if _follows_classes(<cnp.ndarray?>each.values, 0, codes, first_rows):
            found.append(each)
    for each in design.factors:
        if each.values is None and _follows_classes(<cnp.ndarray?>each.terms, 0, codes, first_rows):
            found.append((each.start, each.terms))
    return found
