# Values of any type as codes, in one pass and without sorting, and codes as other codes.
#
# The values go through a hash table with linear probing and multiplicative hashing (Knuth, The Art
# of Computer Programming, volume 3, section 6.4).
#
# Needs encode.pyx: _empty and the constants.

ctypedef fused code_t:
    int8_t
    int16_t
    int32_t
    int64_t

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15  # 2⁶⁴ divided by the golden ratio, Knuth's multiplier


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
    # Most columns repeat the very same objects, whose addresses spare a look in the dict.
    cdef size_t[1 << RECENT_BITS] recent
    cdef int32_t[1 << RECENT_BITS] recent_codes
    cdef size_t address, at
    memset(recent, 255, sizeof(recent))  # No object has this address.
    for row in range(cnp.PyArray_DIM(values, 0)):
        memcpy(&address, cnp.PyArray_GETPTR1(values, row), sizeof(address))
        at = _first_slot(address, RECENT_BITS)
        if recent[at] == address:
            out[row] = recent_codes[at]
            continue
        value = cnp.PyArray_GETITEM(values, <char*>cnp.PyArray_GETPTR1(values, row))
        found = PyDict_GetItemWithError(seen, value)
        if found:
            out[row] = <object>found
        else:
            out[row] = <int32_t>len(first_rows)
            seen[value] = len(first_rows)
            first_rows.append(row)
        recent[at], recent_codes[at] = address, out[row]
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


cdef cnp.ndarray _code_table(Py_ssize_t n_codes):
    """Zeros, one for each code and one for all that are out of range."""
    cdef cnp.npy_intp size = n_codes + 1
    return cnp.PyArray_ZEROS(1, &size, cnp.NPY_INT32, 0)


def used_codes(cnp.ndarray codes not None, Py_ssize_t n_codes):
    """The codes that occur, ascending. Any outside range(n_codes) counts as `n_codes`."""
    table = _code_table(n_codes)
    _look_up_codes(codes, table, NULL)
    return table.nonzero()[0]


def recode(cnp.ndarray codes not None, Py_ssize_t n_codes, used, targets):
    """A new int32 vector with `targets[i]` for the code `used[i]`, as `used_codes` counts them."""
    cdef cnp.ndarray table = _code_table(n_codes)
    cdef cnp.ndarray out = _empty(cnp.PyArray_SIZE(codes), cnp.NPY_INT32)
    cnp.PyArray_PutTo(table, targets, used, cnp.NPY_RAISE)
    _look_up_codes(codes, table, <int32_t*>cnp.PyArray_DATA(out))
    return out


def slot_terms(list slots not None, Py_ssize_t start, Py_ssize_t stride, int32_t none):
    """`start + slot * stride` for each slot, or `none` if it is negative; and whether none is."""
    cdef Py_ssize_t at, slot, size = len(slots)
    cdef cnp.ndarray terms = _empty(size, cnp.NPY_INT32)
    cdef int32_t* out = <int32_t*>cnp.PyArray_DATA(terms)
    cdef bint has_all = True
    for at in range(size):
        slot = slots[at]
        out[at] = <int32_t>(start + slot * stride) if slot >= 0 else none
        has_all &= slot >= 0
    return terms, has_all


def types_of(values):
    """`set(map(type, values))`, which is far quicker here for long runs of one type."""
    cdef set types = set()
    cdef type last = None
    for value in values:
        if type(value) is not last:
            last = type(value)
            types.add(last)
    return types
