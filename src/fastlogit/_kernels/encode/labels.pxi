# Labels that are small whole numbers as codes, and the columns that follow those codes.
#
# Needs encode.pyx: _empty and the constants.

ctypedef fused label_t:
    uint8_t
    int8_t
    int32_t
    int64_t
    float
    double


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
