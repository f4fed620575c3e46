# Labels that are small whole numbers as codes.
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
