"""The packed form of floats, for model files and pickles. docs/model-file.md defines it."""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

from math import prod

from numpy import zeros

cnp.import_array()

cdef enum:
    LONGEST_RUN = 128  # The tags below it stand for 1 to that many zeros.
    TAG_OF_ONE = 192  # The tags from LONGEST_RUN up to VERBATIM stand for powers of 2.
    VERBATIM = 255  # The value's 8 bytes follow.
    EXPONENT_OF_ONE = 1023  # in a float64
    FRACTION_BITS = 52
    # NumPy takes about 10 µs to pickle and restore any array, as long as packing this many does.
    MOST_ALWAYS_PACKED = 2000
    SAMPLE_STEP = 97  # a prime, so that it falls in step with no row's length


cdef inline Py_ssize_t count_zeros(const uint64_t* bits, Py_ssize_t most) noexcept nogil:
    """The length of the run of zeros that starts here."""
    cdef Py_ssize_t at, count = 0
    cdef uint64_t together
    while count + 8 <= most:
        together = 0
        for at in range(8):
            together |= bits[count + at]
        if together:
            break
        count += 8
    while count < most and not bits[count]:
        count += 1
    return count


cpdef bytes pack(values):
    """The packed form of floats, in row-major order. It keeps every bit, even of -0.0 and NaN."""
    cdef cnp.ndarray flat = cnp.PyArray_FROM_OTF(values, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY)
    cdef const uint64_t* bits = <const uint64_t*>cnp.PyArray_DATA(flat)
    cdef Py_ssize_t count, at = 0, length = 0, size = cnp.PyArray_SIZE(flat)
    cdef bytes room = PyBytes_FromStringAndSize(NULL, 9 * size)
    cdef uint8_t* out = <uint8_t*>PyBytes_AS_STRING(room)
    cdef uint64_t value, tag
    while at < size:
        value, count = bits[at], 1
        tag = (value >> FRACTION_BITS) - (EXPONENT_OF_ONE - TAG_OF_ONE)
        if not value:
            count = count_zeros(bits + at, min(size - at, <Py_ssize_t>LONGEST_RUN))
            out[length] = <uint8_t>(count - 1)
        elif not value << (64 - FRACTION_BITS) and LONGEST_RUN <= tag < VERBATIM:
            out[length] = <uint8_t>tag
        else:
            out[length] = VERBATIM
            memcpy(out + length + 1, &value, 8)
            length += 8
        at += count
        length += 1
    return room[:length]


cdef object unpack_bytes(const uint8_t* data, Py_ssize_t length, tuple shape):
    if prod(shape) > LONGEST_RUN * length:  # A wrong shape must not be allocated.
        return None
    cdef cnp.ndarray values = zeros(shape)
    cdef uint64_t* bits = <uint64_t*>cnp.PyArray_DATA(values)
    cdef Py_ssize_t at = 0, place = 0, size = cnp.PyArray_SIZE(values)
    cdef uint64_t tag
    while place < length and at < size:
        tag = data[place]
        if tag < LONGEST_RUN:
            at += tag
        elif tag < VERBATIM:
            bits[at] = (tag + (EXPONENT_OF_ONE - TAG_OF_ONE)) << FRACTION_BITS
        else:
            place += 8
            if place < length:
                memcpy(bits + at, &data[place - 7], 8)
        at += 1
        place += 1
    return values if at == size and place == length else None


def unpack(const uint8_t[::1] data not None, tuple shape not None):
    """The floats that `pack` was given, or None unless they are as many as the shape holds."""
    return unpack_bytes(&data[0] if data.shape[0] else NULL, data.shape[0], shape)


cdef bint repays_packing(cnp.ndarray array) noexcept:
    """Whether it holds floats, and is small or, by a sample, mostly zeros."""
    cdef Py_ssize_t at, n_nonzero = 0, size = cnp.PyArray_SIZE(array)
    if cnp.PyArray_TYPE(array) != cnp.NPY_DOUBLE or not cnp.PyArray_ISCARRAY_RO(array):
        return False
    for at from 0 <= at < size by SAMPLE_STEP:
        n_nonzero += (<const uint64_t*>cnp.PyArray_DATA(array))[at] != 0
    return size <= MOST_ALWAYS_PACKED or 3 * n_nonzero * SAMPLE_STEP <= size


def pack_arrays(dict fields not None):
    """For a pickle: a copy in which the arrays that repay it are (packed bytes, shape)."""
    cdef dict packed = fields.copy()
    for name, value in fields.items():
        if type(value) is cnp.ndarray and repays_packing(value):
            packed[name] = pack(value), value.shape
    return packed


def unpack_arrays(dict fields not None):
    """A copy with the arrays that `pack_arrays` was given."""
    cdef dict unpacked = fields.copy()
    cdef bytes data
    for name, value in fields.items():
        if type(value) is tuple and value and type(value[0]) is bytes:
            data, shape = value
            unpacked[name] = unpack_bytes(data, len(data), shape)
            if unpacked[name] is None:
                raise ValueError(f"Cannot open the pickle: its {name} is damaged.")
    return unpacked
