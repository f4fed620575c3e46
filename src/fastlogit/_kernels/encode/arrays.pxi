# Checks of the user's arrays, and their conversion to floats.
#
# Needs codes.pxi: _all_below.

ctypedef fused index_t:
    int32_t
    int64_t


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


def is_within(cnp.ndarray values not None, double limit):
    """Whether no float's size is above the limit, or NaN. It is False unless they are contiguous.

    The bits of a size rise with it, so the test is a subtraction, which vectorises on any CPU.
    """
    cdef float single = <float>min(limit, <double>FLT_MAX)
    cdef uint64_t top, signs = 0
    cdef uint32_t single_top, single_signs = 0
    cdef Py_ssize_t at, size = cnp.PyArray_SIZE(values)
    cdef void* data = cnp.PyArray_DATA(values)
    if not (cnp.PyArray_ISONESEGMENT(values) and cnp.PyArray_ISBEHAVED_RO(values)):
        return False
    if cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT64:
        memcpy(&top, &limit, 8)
        for at in range(size):
            signs |= top - ((<const uint64_t*>data)[at] & (~<uint64_t>0 >> 1))
        return not signs >> 63
    if cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT32:
        memcpy(&single_top, &single, 4)
        for at in range(size):
            single_signs |= single_top - ((<const uint32_t*>data)[at] & (~<uint32_t>0 >> 1))
        return not single_signs >> 31
    return False
