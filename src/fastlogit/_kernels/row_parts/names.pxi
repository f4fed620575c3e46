# Finds a column by its name, without a Python call. It needs the imports of row_reader.pyx.

cdef inline bint same_bytes(const char* a, const char* b, Py_ssize_t size) noexcept:
    """Names are short, and a memcmp of a constant size is a load rather than a call."""
    if size < 4:  # Even an empty text has its terminator, so byte 0 can be read.
        return a[0] == b[0] and (size < 2 or not memcmp(a + size - 2, b + size - 2, 2))
    if size <= 8:
        return not (memcmp(a, b, 4) or memcmp(a + size - 4, b + size - 4, 4))
    if size <= 16:
        return not (memcmp(a, b, 8) or memcmp(a + size - 8, b + size - 8, 8))
    return not memcmp(a, b, size)


cdef inline bint same_text(PyObject* a, PyObject* b) noexcept:
    if a == b:
        return True
    cdef Py_ssize_t length = PyUnicode_GET_LENGTH(<object>a), kind = PyUnicode_KIND(<object>a)
    return (
        length == PyUnicode_GET_LENGTH(<object>b)
        and kind == <Py_ssize_t>PyUnicode_KIND(<object>b)
        and same_bytes(
            <char*>PyUnicode_DATA(<object>a), <char*>PyUnicode_DATA(<object>b), length * kind
        )
    )


cdef inline Py_ssize_t find_name(RowReader reader, PyObject* key, Py_ssize_t guess) except -2:
    """The position of the column with this name, or -1."""
    if not PyUnicode_CheckExact(<object>key):
        return -1
    if guess >= 0 and same_text(key, reader.fields[guess].name):
        return guess
    cdef Py_hash_t hashed = hash(<object>key)
    cdef size_t at = <size_t>hashed & reader.key_mask
    cdef PyObject* name
    while reader.keys[at].position >= 0:
        if reader.keys[at].hash == hashed:
            name = reader.fields[reader.keys[at].position].name
            if same_text(name, key):
                break
        at = (at + 1) & reader.key_mask
    return reader.keys[at].position


cdef int index_names(RowReader reader, names) except -1:
    """Build the hash table of `find_name`. It is at most a quarter full, so probes are few."""
    cdef Py_ssize_t at
    reader.names = tuple([sys.intern(str.__str__(name)) for name in names])
    reader.key_mask = (1 << (4 * len(reader.names)).bit_length()) - 1
    reader.keys = <Key*>zeros(reader.buffers, (reader.key_mask + 1) * sizeof(Key))
    for at in range(<Py_ssize_t>reader.key_mask + 1):
        reader.keys[at].position = -1
    cdef size_t home
    for at, name in enumerate(reader.names):
        reader.fields[at].name = <PyObject*>name
        home = <size_t>hash(name) & reader.key_mask
        while reader.keys[home].position >= 0:
            home = (home + 1) & reader.key_mask
        reader.keys[home] = Key(hash=hash(name), position=at)
    return 0


cdef object look_up(RowReader reader, dict x, Py_ssize_t at):
    name = f"x{at}" if reader.names is None else reader.names[at]
    value = x.get(name, x)
    if value is x and reader.schema.feature_names is None:
        value = x.get(at, x)
    elif value is x:  # A table's labels, most often integers, were turned into text.
        value = x.get(int(name), x) if name.isdecimal() and name == str(int(name)) else x
        if value is x:
            value = {str(key): held for key, held in x.items()}.get(name, x)
    if value is x:
        keys = ", ".join([repr(key)[:60] for key in list(x)[:8]]) + ", ..." * (len(x) > 8)
        raise ValueError(f"The row lacks the field {name!r}. It has {keys or 'none'}.")
    return value
