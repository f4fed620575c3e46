# Random bits that depend only on a position, so that they are the same on every run and thread.

from libc.stdint cimport uint64_t


cdef inline uint64_t hash_bits(uint64_t position, uint64_t seed) noexcept nogil:
    """That output of SplitMix64 (Steele, Lea and Flood, 2014), counting from 0."""
    cdef uint64_t bits = seed + (position + 1) * 0x9E3779B97F4A7C15ULL
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL
    return bits ^ bits >> 31
