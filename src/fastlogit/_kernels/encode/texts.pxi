# A column of text from polars or Arrow as codes, read from the library's own buffers.
#
# The libraries' own queries for this take 0.1 to 0.3 ms to start, which is as long as a small fit.
# The column arrives through Arrow's C stream interface, whose structures these are.
#
# Needs encode.pyx: _empty; codes.pxi: Slot, _key, _first_slot.

cdef struct ArrowSchema:
    const char* format
    const char* name
    const char* metadata
    int64_t flags
    int64_t n_children
    void* children
    void* dictionary
    void (*release)(ArrowSchema*) noexcept
    void* private_data


cdef struct ArrowArray:
    int64_t length
    int64_t null_count
    int64_t offset
    int64_t n_buffers
    int64_t n_children
    const char** buffers
    void* children
    void* dictionary
    void (*release)(ArrowArray*) noexcept
    void* private_data


cdef struct ArrowArrayStream:
    int (*get_schema)(ArrowArrayStream*, ArrowSchema*) noexcept
    int (*get_next)(ArrowArrayStream*, ArrowArray*) noexcept
    const char* (*get_last_error)(ArrowArrayStream*) noexcept
    void (*release)(ArrowArrayStream*) noexcept
    void* private_data


cdef enum TextLayout:
    NARROW_OFFSETS  # Arrow's string
    WIDE_OFFSETS  # large_string
    VIEWS  # string_view

cdef enum:
    LONGEST_INLINE = 12  # A view holds a text of so many bytes itself, and points to a longer one.
    LONGEST_IN_KEY = 7  # `_key` gives texts of one length up to this distinct keys, below 2⁵⁷.


cdef inline const char* _text_at(
    const ArrowArray* chunk, TextLayout layout, Py_ssize_t at, Py_ssize_t* length
) noexcept:
    cdef const int32_t* narrow = <const int32_t*>chunk.buffers[1]
    cdef const int64_t* wide = <const int64_t*>chunk.buffers[1]
    if layout == NARROW_OFFSETS:
        length[0] = narrow[at + 1] - narrow[at]
        return chunk.buffers[2] + narrow[at]
    if layout == WIDE_OFFSETS:
        length[0] = wide[at + 1] - wide[at]
        return chunk.buffers[2] + wide[at]
    narrow += 4 * at  # A view is the length, a prefix, the number of a buffer and a place in that.
    length[0] = narrow[0]
    if narrow[0] <= LONGEST_INLINE:
        return <const char*>(narrow + 1)
    return chunk.buffers[2 + narrow[2]] + narrow[3]


cdef struct LongText:  # Its bytes follow it.
    Py_ssize_t code
    Py_ssize_t length


@cython.final
@cython.internal
cdef class TextTable:
    """The distinct texts so far, and a hash table of them that is at most half full.

    The slot of a long text has, in place of its code, its place in `long_texts`. Comparing with
    that compact copy misses the cache less often than comparing with the `str` would.
    """

    cdef list levels
    cdef bytearray long_texts
    cdef Slot* slots
    cdef int bits
    cdef int32_t null_code  # -1 until there is a null

    def __cinit__(self):
        self.levels, self.long_texts, self.null_code = [], bytearray(), -1
        self.resize(8)

    def __dealloc__(self):
        PyMem_Free(self.slots)

    cdef int resize(self, int bits) except -1:
        if bits > 31:
            raise ValueError("A column has too many distinct values.")
        cdef uint64_t old, at, mask = (<uint64_t>1 << bits) - 1
        cdef Slot* slots = <Slot*>PyMem_Calloc(mask + 1, sizeof(Slot))
        if slots == NULL:
            raise MemoryError
        for old in range(<uint64_t>1 << self.bits if self.slots else 0):
            if self.slots[old].code:
                at = _first_slot(self.slots[old].key, bits)
                while slots[at].code:
                    at = (at + 1) & mask
                slots[at] = self.slots[old]
        PyMem_Free(self.slots)
        self.slots, self.bits = slots, bits
        return 0

    cdef inline int32_t code_of(self, const char* text, Py_ssize_t length) except -1:
        cdef bint is_long = length > LONGEST_IN_KEY
        # The top bits hold the length, or 8 for a long text, whose key is only a hash.
        cdef uint64_t key = _key(text, length) | <uint64_t>(8 if is_long else length) << 60
        cdef uint64_t at = _first_slot(key, self.bits), mask = (<uint64_t>1 << self.bits) - 1
        cdef const char* held
        cdef LongText known
        while self.slots[at].code:
            if self.slots[at].key == key:
                if not is_long:
                    return <int32_t>(self.slots[at].code - 1)
                held = PyByteArray_AS_STRING(self.long_texts) + self.slots[at].code - 1
                memcpy(&known, held, sizeof(known))
                if known.length == length and memcmp(held + sizeof(known), text, length) == 0:
                    return <int32_t>known.code
            at = (at + 1) & mask
        return self.add(text, length, key, at)

    cdef int32_t add(self, const char* text, Py_ssize_t length, uint64_t key, size_t at) except -1:
        cdef LongText entry = LongText(len(self.levels), length)
        cdef Py_ssize_t place = entry.code
        self.levels.append(PyUnicode_DecodeUTF8(text, length, NULL))
        if length > LONGEST_IN_KEY:
            place = len(self.long_texts)
            if PyByteArray_Resize(self.long_texts, place + sizeof(entry) + length) < 0:
                raise MemoryError
            memcpy(PyByteArray_AS_STRING(self.long_texts) + place, &entry, sizeof(entry))
            memcpy(PyByteArray_AS_STRING(self.long_texts) + place + sizeof(entry), text, length)
        self.slots[at] = Slot(key, place + 1)
        if entry.code >> (self.bits - 1):
            self.resize(self.bits + 1)
        return <int32_t>entry.code

    cdef int read(self, const ArrowArray* chunk, TextLayout layout, int32_t* out) except -1:
        cdef const uint8_t* valid = <const uint8_t*>chunk.buffers[0] if chunk.null_count else NULL
        cdef const char* text
        cdef Py_ssize_t row, at, length
        for row in range(chunk.length):
            at = chunk.offset + row
            if valid == NULL or valid[at >> 3] >> (at & 7) & 1:
                text = _text_at(chunk, layout, at, &length)
                out[row] = self.code_of(text, length)
                continue
            if self.null_code < 0:
                self.null_code = <int32_t>len(self.levels)
                self.levels.append(None)
            out[row] = self.null_code
        return 0


cdef dict TEXT_LAYOUTS = {b"u": NARROW_OFFSETS, b"U": WIDE_OFFSETS, b"vu": VIEWS}


def factorize_texts(column):
    """Codes in order of first appearance, and each one's text, which is None for a null."""
    capsule = column.__arrow_c_stream__()  # It releases the stream when it is itself freed.
    cdef ArrowArrayStream* stream = <ArrowArrayStream*>PyCapsule_GetPointer(
        capsule, "arrow_array_stream"
    )
    cdef ArrowSchema schema
    cdef ArrowArray chunk
    cdef Py_ssize_t done = 0, size = len(column)
    cdef cnp.ndarray codes = _empty(size, cnp.NPY_INT32)
    cdef TextTable table = TextTable()
    if stream.get_schema(stream, &schema):
        raise ValueError("The column's library could not describe it.")
    try:
        layout = TEXT_LAYOUTS.get(<bytes>schema.format)
    finally:
        schema.release(&schema)
    if layout is None:
        raise TypeError("Expected a column of text.")
    while stream.get_next(stream, &chunk) == 0 and chunk.release != NULL:
        try:
            if done + chunk.length <= size:
                table.read(&chunk, layout, <int32_t*>cnp.PyArray_DATA(codes) + done)
            done += chunk.length
        finally:
            chunk.release(&chunk)
    if done != size:
        raise ValueError(f"The column has {size} rows, but its library gave {done}.")
    return codes, table.levels
