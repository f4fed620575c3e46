"""A hash table that numbers combinations of slots, in the order in which they are added.

It probes linearly and is at most half full. A key is the slots themselves, so it stays valid when
a column gains levels, and adding a combination takes constant time, amortised.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t
from libc.string cimport memcpy

import numpy as np

cnp.import_array()


@cython.final
cdef class CombinationTable:
    """The methods take a contiguous int32 matrix, with a combination of `width` slots a row.

    Any number of threads can look up combinations, as long as none is adding some.
    """

    def __cinit__(self, Py_ssize_t width, Py_ssize_t expected=0):
        self.buckets.width = width
        self.allocate(max(4, int(2 * expected).bit_length()))

    def __len__(self):
        return self.count

    cdef int allocate(self, int bits) except -1:
        """Move the combinations to a table of 2 ** bits buckets."""
        if bits > 31:
            raise ValueError("A cross has too many combinations.")
        cdef Py_ssize_t at, size = self.buckets.width + 1
        cdef cnp.ndarray memory = np.full((<Py_ssize_t>1 << bits) * size, -1, np.int32)
        cdef Buckets larger = Buckets(size - 1, bits, <int32_t*>cnp.PyArray_DATA(memory))
        cdef const int32_t* bucket
        for at in range(<Py_ssize_t>1 << self.buckets.bits if self.count else 0):
            bucket = self.buckets.data + at * size
            if bucket[0] >= 0:
                memcpy(find_bucket(&larger, bucket + 1), bucket, size * sizeof(int32_t))
        self.buckets, self.memory = larger, memory
        return 0

    cdef int32_t insert(self, const int32_t* slots) except -1:
        """The position of a combination, which is added if it is new."""
        cdef int32_t* bucket = find_bucket(&self.buckets, slots)
        if bucket[0] < 0:
            if 2 * (self.count + 1) > <Py_ssize_t>1 << self.buckets.bits:
                self.allocate(self.buckets.bits + 1)
                bucket = find_bucket(&self.buckets, slots)
            memcpy(bucket + 1, slots, self.buckets.width * sizeof(int32_t))
            bucket[0] = <int32_t>self.count
            self.count += 1
        return bucket[0]

    def add(self, const int32_t[:, ::1] slots):
        """Add the combinations that are new, and return the position of each row's."""
        cdef cnp.ndarray result = positions_for(self, slots)
        cdef int32_t* out = <int32_t*>cnp.PyArray_DATA(result)
        cdef Py_ssize_t row
        for row in range(slots.shape[0]):
            out[row] = self.insert(&slots[row, 0])
        return result

    def find(self, const int32_t[:, ::1] slots):
        """The position of each row's combination, or -1 if the table lacks it."""
        cdef cnp.ndarray result = positions_for(self, slots)
        cdef int32_t* out = <int32_t*>cnp.PyArray_DATA(result)
        cdef Py_ssize_t row
        for row in range(slots.shape[0]):
            out[row] = find_bucket(&self.buckets, &slots[row, 0])[0]
        return result

    def combinations(self):
        """All of them, by position."""
        cdef Py_ssize_t at, place, width = self.buckets.width
        cdef cnp.ndarray ordered = np.empty((self.count, width), np.int32)
        cdef int32_t* out = <int32_t*>cnp.PyArray_DATA(ordered)
        cdef const int32_t* bucket
        for at in range(<Py_ssize_t>1 << self.buckets.bits):
            bucket = self.buckets.data + at * (width + 1)
            for place in range(width if bucket[0] >= 0 else 0):
                out[bucket[0] * width + place] = bucket[1 + place]
        return ordered


cdef cnp.ndarray positions_for(CombinationTable table, const int32_t[:, ::1] slots):
    if slots.shape[1] != table.buckets.width:
        raise ValueError(f"Expected combinations of {table.buckets.width} slots.")
    return np.empty(slots.shape[0], np.int32)
