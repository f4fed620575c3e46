"""Arrays as the bytes of model files and pickles: base64, and the packed form of floats.

docs/model-file.md defines the packed form. `binascii` takes five times as long as these loops, and
would be most of the time of loading a large model.
"""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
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
    NO_DIGIT = 1 << 24  # above the 24 bits that four digits of base64 hold
    # NumPy takes about 10 µs to pickle and restore any array, as long as packing this many does.
    MOST_ALWAYS_PACKED = 2000
    SAMPLE_STEP = 97  # a prime, so that it falls in step with no row's length

cdef const char* DIGITS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
cdef uint16_t[4096] DIGIT_PAIRS  # for each 12 bits, in the order of memory
cdef uint32_t[4][256] DIGIT_BITS  # for each place among four digits, and each character


cdef void fill_tables() noexcept:
    cdef Py_ssize_t at, place
    cdef uint32_t bits
    for at in range(4096):
        DIGIT_PAIRS[at] = <uint16_t>(DIGITS[at >> 6] | DIGITS[at & 63] << 8)
    for place in range(4):
        for at in range(256):
            DIGIT_BITS[place][at] = NO_DIGIT
        for at in range(64):  # The first of the three bytes is the lowest, as it is in memory.
            bits = <uint32_t>at << 6 * (3 - place)
            DIGIT_BITS[place][<uint8_t>DIGITS[at]] = bits >> 16 | bits & 0xFF00 | (bits & 255) << 16


fill_tables()


cdef inline void write_digits(const uint8_t* three, char* four) noexcept nogil:
    cdef uint32_t bits = three[0] << 16 | three[1] << 8 | three[2]
    cdef uint32_t digits = DIGIT_PAIRS[bits >> 12] | <uint32_t>DIGIT_PAIRS[bits & 4095] << 16
    memcpy(four, &digits, 4)


cdef inline uint32_t read_digits(const uint8_t* four, uint8_t* out) noexcept nogil:
    """Write three bytes, and a fourth of no meaning. The result has NO_DIGIT if it failed."""
    cdef uint32_t bits = (
        DIGIT_BITS[0][four[0]] | DIGIT_BITS[1][four[1]]
        | DIGIT_BITS[2][four[2]] | DIGIT_BITS[3][four[3]]
    )
    memcpy(out, &bits, 4)
    return bits


def to_base64(const uint8_t[::1] data not None):
    cdef Py_ssize_t at, n_whole = data.shape[0] // 3, rest = data.shape[0] % 3
    cdef bytes text = PyBytes_FromStringAndSize(NULL, 4 * (n_whole + (rest > 0)))
    cdef char* out = PyBytes_AS_STRING(text)
    cdef uint8_t[3] last = [0, 0, 0]
    with nogil:
        for at in range(n_whole):
            write_digits(&data[3 * at], out + 4 * at)
    if rest:
        memcpy(last, &data[3 * n_whole], rest)
        write_digits(last, out + 4 * n_whole)
        memcpy(out + 4 * n_whole + rest + 1, b"==", 3 - rest)
    return text


def from_base64(const uint8_t[::1] text not None):
    """The bytes as a new array, or None if the text is not base64."""
    cdef Py_ssize_t at, n_groups = text.shape[0] // 4, n_padding = 0
    cdef cnp.npy_intp room = 3 * n_groups + 1
    cdef cnp.ndarray data = cnp.PyArray_EMPTY(1, &room, cnp.NPY_UINT8, 0)
    cdef uint8_t* out = <uint8_t*>cnp.PyArray_DATA(data)
    cdef uint8_t[4] last
    cdef uint32_t seen = 0
    with nogil:
        for at in range(n_groups - 1):
            seen |= read_digits(&text[4 * at], out + 3 * at)
    if n_groups:
        memcpy(last, &text[4 * n_groups - 4], 4)
        while n_padding < 2 and last[3 - n_padding] == c"=":
            last[3 - n_padding] = DIGITS[0]
            n_padding += 1
        seen |= read_digits(last, out + 3 * n_groups - 3)
    return None if seen & NO_DIGIT or text.shape[0] % 4 else data[:3 * n_groups - n_padding]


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
