# Finds a column or a level by its text, without a Python call. It needs `zeros` from loading.pxi,
# and the imports of row_reader.pyx.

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


cdef TextTable index_texts(tuple texts, list buffers) except *:
    """The table is at most a quarter full, so probes are few. `buffers` keeps all that it needs."""
    cdef size_t home, mask = (1 << (4 * len(texts)).bit_length()) - 1
    cdef Key* keys = <Key*>zeros(buffers, (mask + 1) * sizeof(Key))
    cdef Py_ssize_t at
    buffers.append(texts)
    for home in range(mask + 1):
        keys[home].position = -1
    for at, text in enumerate(texts):
        home = <size_t>hash(text) & mask
        while keys[home].text != NULL:
            home = (home + 1) & mask
        keys[home] = Key(hash=hash(text), text=<PyObject*>text, position=at)
    return TextTable(keys, mask)


cdef inline Py_ssize_t find_text(const TextTable* table, PyObject* text) except -2:
    """The position of an exact `str`, or -1."""
    cdef Py_hash_t hashed = hash(<object>text)
    cdef size_t at = <size_t>hashed & table.mask
    while table.keys[at].text != NULL:
        if table.keys[at].hash == hashed and same_text(table.keys[at].text, text):
            break
        at = (at + 1) & table.mask
    return table.keys[at].position


cdef inline Py_ssize_t find_name(RowReader reader, PyObject* key, Py_ssize_t guess) except -2:
    """The position of the column with this name, or -1."""
    if not PyUnicode_CheckExact(<object>key):
        return -1
    if guess >= 0 and same_text(key, reader.fields[guess].name):
        return guess
    return find_text(&reader.columns, key)


cdef int index_names(RowReader reader, names) except -1:
    cdef Py_ssize_t at
    reader.names = tuple([sys.intern(str.__str__(name)) for name in names])
    reader.columns = index_texts(reader.names, reader.buffers)
    for at, name in enumerate(reader.names):
        reader.fields[at].name = <PyObject*>name
    return 0


cdef object look_up(RowReader reader, dict x, Py_ssize_t at, Row* row):
    """A column's value. If the dict lacks it, it is missing where the schema allows that."""
    name = f"x{at}" if reader.names is None else reader.names[at]
    value = x.get(name, x)
    if value is x and reader.schema.feature_names is None:
        value = x.get(at, x)
    elif value is x:  # A table's labels, most often integers, were turned into text.
        value = x.get(int(name), x) if name.isdecimal() and name == str(int(name)) else x
        if value is x and not (reader.allows_missing and reader.schema.text_labels):
            value = {str(key): held for key, held in x.items()}.get(name, x)
    if value is x and reader.allows_missing:
        row.n_absent += 1
        return None
    if value is x:
        keys = ", ".join([repr(key)[:60] for key in list(x)[:8]]) + ", ..." * (len(x) > 8)
        raise ValueError(f"The row lacks the field {name!r}. It has {keys or 'none'}.")
    return value
