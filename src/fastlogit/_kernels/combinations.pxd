cimport cython
from libc.stdint cimport int32_t, uint32_t, uint64_t

cdef struct Buckets:
    Py_ssize_t width  # The number of slots in a combination.
    int bits  # There are 2 ** bits buckets.
    int32_t* data  # A bucket holds a position, or -1 if it is empty, and then a combination.


@cython.final
cdef class CombinationTable:
    cdef Buckets buckets
    cdef Py_ssize_t count
    cdef object memory

    cdef int allocate(self, int bits) except -1
    cdef int32_t insert(self, const int32_t* slots) except -1


cdef inline int32_t* find_bucket(const Buckets* buckets, const int32_t* slots) noexcept nogil:
    """The bucket of this combination, or the empty one where it belongs.

    Its first entry is therefore the combination's position, or -1.
    """
    if buckets.width == 2:  # With a constant width, the loops unroll.
        return probe(buckets, slots, 2)
    return probe(buckets, slots, buckets.width)


cdef inline int32_t* probe(
    const Buckets* buckets, const int32_t* slots, Py_ssize_t width
) noexcept nogil:
    cdef uint64_t home = 0, mask = (<uint64_t>1 << buckets.bits) - 1
    cdef Py_ssize_t at
    cdef int32_t* bucket
    cdef int32_t differs
    for at in range(width):  # The multiplier is 2⁶⁴ divided by the golden ratio.
        home = ((home >> 32 | home << 32) + <uint32_t>slots[at]) * 0x9E3779B97F4A7C15ULL
    home >>= 64 - buckets.bits
    while True:
        bucket, differs = buckets.data + home * (width + 1), 0
        for at in range(width):
            differs |= bucket[1 + at] ^ slots[at]
        if not differs or bucket[0] < 0:
            return bucket
        home = (home + 1) & mask
