# Step 1 of `_data/encoding.py` for one row: from the user's values to cells, which row_reader.pxd
# describes. It needs `find_text` from names.pxi, and the imports and constants of row_reader.pyx.

cdef inline Py_ssize_t known_slot(const Field* field, PyObject* level) except -2:
    """The slot of a plain `str` or `int` that is among the field's levels, or else -1."""
    cdef Py_ssize_t slot
    if PyUnicode_CheckExact(<object>level):
        if field.levels.keys != NULL and (slot := find_text(&field.levels, level)) >= 0:
            return slot
    elif not PyLong_CheckExact(<object>level):
        return -1
    return (<dict>field.positions).get(<object>level, -1)


cdef inline int read_cell(
    RowReader reader, PyObject* value, Py_ssize_t at, Row* row, dict unseen
) except -1:
    """Fill the cell of column `at`. The usual values are read here, with no further call."""
    cdef PyObject* positions = reader.fields[at].positions
    cdef int overflow
    if positions == NULL:
        row.slots[at] = NO_TERM
        if PyFloat_CheckExact(<object>value):
            row.numbers[at] = PyFloat_AS_DOUBLE(<object>value)
            if not isnan(row.numbers[at]):
                return 0
        elif PyLong_Check(<object>value):
            row.numbers[at] = <double>PyLong_AsLongLongAndOverflow(<object>value, &overflow)
            if not overflow:
                return 0
    elif reader.fields[at].range_cell:
        return read_list(reader, <object>value, at, row, unseen)
    else:
        row.numbers[at], row.slots[at] = 1, known_slot(reader.fields + at, value)
        if row.slots[at] >= 0:
            return 0
    held = <object>value  # This keeps it alive, even if its methods drop it from the row.
    return read_unusual(reader, held, at, row, unseen)


cdef int read_unusual(
    RowReader reader, object value, Py_ssize_t at, Row* row, dict unseen
) except -1:
    """Missing values, unseen and reference levels, and all but Python's own types."""
    cdef const Field* field = reader.fields + at
    if field.is_unused:
        row.slots[at] = NO_TERM
    elif field.positions != NULL:
        row.numbers[at], row.slots[at] = 1, find_slot(reader, value, at, row, unseen)
    else:
        row.numbers[at], row.slots[at] = as_number(reader, value, at), NO_TERM
        if isnan(row.numbers[at]):
            row.numbers[at], row.slots[at] = field.fill, find_slot(reader, None, at, row, unseen)
    return 0


cdef Py_ssize_t find_slot(
    RowReader reader, object value, Py_ssize_t at, Row* row, dict unseen
) except UNREAD:
    """The slot of a level or of a missing value. One that is UNSEEN is counted, or refused."""
    cdef const Field* field = reader.fields + at
    cdef Py_ssize_t slot
    level = as_cell(reader, value, at)
    if level is None:
        if not reader.allows_missing:
            raise ValueError(
                f"The row has a missing value (NaN or None) in {reader.place(at)}. Fill it, or "
                "fit with missing='indicator'."
            )
        slot = field.missing_slot
    elif (found := (<dict>field.positions).get(level)) is not None:
        return found
    elif field.reference != NULL and (
        level == <object>field.reference or reader.variables[at].is_reference(level)
    ):
        return NO_TERM
    else:
        if field.example != NULL:
            check_same_type(reader, at, level, <object>field.example)
        slot = field.other_slot
    if slot == UNSEEN and reader.additions is not None and field.positions != NULL:
        slot = added_slot(reader, at, level)
    if slot == UNSEEN:
        if not reader.allows_unseen:
            what = "a missing value" if level is None else f"the level {level!r:.60}"
            raise ValueError(
                f"The row has {what} in {reader.place(at)}, which the model was not fitted on."
            )
        row.n_unseen += 1
        if unseen is not None:
            unseen.setdefault(at, {})[level] = None
    return slot


cdef inline int check_same_type(
    RowReader reader, Py_ssize_t at, object level, object example
) except -1:
    if isinstance(level, str) != isinstance(example, str):
        kinds = ("numbers", "text") if isinstance(level, str) else ("text", "numbers")
        raise ValueError(
            f"The row's {reader.place(at)} held {kinds[0]} when the model was fitted, such as "
            f"{example!r}, but now holds {kinds[1]}: {level!r:.60}."
        )
    return 0


cdef int read_list(RowReader reader, object bag, Py_ssize_t at, Row* row, dict unseen) except -1:
    """Append the entries of a list, a set or a dict. `_data/bags.py` reads the same forms."""
    cdef Py_ssize_t range_cell = reader.fields[at].range_cell
    row.slots[at], row.slots[range_cell] = NO_TERM, row.n_used
    bag = bag if type(bag) is list or type(bag) is dict else as_bag(reader, bag, at)
    if type(bag) is dict:
        for level, weight in (<dict>bag).items():
            if weight is not None:
                append_entry(reader, level, as_weight(reader, weight, at), at, row, unseen)
    else:
        for entry in <list>bag:
            if type(entry) is tuple and len(<tuple>entry) == 2:
                level, weight = <tuple>entry
                append_entry(reader, level, as_weight(reader, weight, at), at, row, unseen)
            else:
                append_entry(reader, entry, 1, at, row, unseen)
    row.slots[range_cell + 1] = row.n_used
    return 0


cdef inline int append_entry(
    RowReader reader, object level, double weight, Py_ssize_t at, Row* row, dict unseen
) except -1:
    """An entry for which there is no room is only counted, so that the row is read again."""
    cdef Py_ssize_t slot = known_slot(reader.fields + at, <PyObject*>level)
    if slot < 0 and (slot := find_slot(reader, level, at, row, unseen)) == UNSEEN:
        row.slots[at] = UNSEEN
    if row.n_used < row.capacity:
        row.slots[row.n_used], row.numbers[row.n_used] = slot, weight
    row.n_used += 1
    return 0


cdef object as_bag(RowReader reader, object value, Py_ssize_t at):
    """Any collection as a list or a dict. A missing one is a list of one missing level."""
    if isinstance(value, COLLECTIONS):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if getattr(value, "ndim", 0) == 1:
        return value.tolist()
    if getattr(value, "ndim", 0) or reader.as_level(value) is not None:
        raise TypeError(
            f"The row's {reader.place(at)} must be a list, a set or a dict, not {value!r:.60}."
        )
    return [None]


cdef inline double as_weight(RowReader reader, object value, Py_ssize_t at) except? -1:
    cdef double weight = as_number(reader, value, at)
    if not fabs(weight) <= LARGEST_VALUE:
        raise ValueError(
            f"The row has the weight {value!r:.60} in {reader.place(at)}. A weight must be a "
            "number no larger than 1e+140."
        )
    return weight


cdef inline int derive_cells(RowReader reader, Row* row) except -1:
    """Fill the cells of the curves and the bins, from those of their columns."""
    cdef const Derivation* each
    cdef Py_ssize_t at
    cdef double inner
    for at in range(reader.n_derivations):
        each = reader.derivations + at
        inner = take_steps(each.shape, row.numbers[each.column])
        if not isfinite(inner):
            refuse_number(reader, row.numbers[each.column], each)
        if each.is_bins:
            row.slots[each.cell] = each.lowest_slot + find_piece(each.shape, inner)
        else:
            write_values(each.shape, inner, row.numbers + each.cell, 1)
    return 0


cdef int refuse_number(RowReader reader, double value, const Derivation* derivation) except -1:
    place = reader.place(derivation.column)
    if not isfinite(value):
        raise ValueError(f"The row contains infinity in {place}.")
    name = reader.variables[derivation.variable].name
    raise ValueError(f"The row holds {value:g} in {place}, where {name} is not defined.")


cdef object as_cell(RowReader reader, object value, Py_ssize_t at):
    """A value as text, a Python number, or None if it is missing."""
    if value is None or type(value) is str or type(value) is int:
        return value
    if type(value) is bool or type(value) is NUMPY_TEXT:
        return value if type(value) is bool else str(value)
    if isinstance(value, NUMPY_INTEGER) and not isinstance(value, NUMPY_TIMES):
        return int(value)
    if isinstance(value, NUMPY_DURATION) or hasattr(value, "days"):
        if not hasattr(value, "date"):  # pandas' NaT has both, and is a missing value.
            refuse_time(reader, at)
    if isinstance(value, NOT_CELLS):
        raise TypeError(
            f"The row holds a {type(value).__name__} in {reader.place(at)}, not one number or text."
        )
    return reader.as_level(value)


cdef int refuse_time(RowReader reader, Py_ssize_t at) except -1:
    raise TypeError(
        f"The row holds a date, time or duration in {reader.place(at)}. Convert it as the "
        "training data were."
    )


cdef double as_number(RowReader reader, object value, Py_ssize_t at) except? -1:
    """NaN if it is missing."""
    if PyFloat_Check(value):
        return PyFloat_AS_DOUBLE(value)
    if isinstance(value, NUMPY_REALS) and not isinstance(value, NUMPY_TIMES):
        return value
    if isinstance(value, NUMPY_TIMES) or hasattr(value, "isoformat"):
        refuse_time(reader, at)
    cell = as_cell(reader, value, at)
    if isinstance(cell, str):
        raise ValueError(f"The row's {reader.place(at)} must be a number, not {value!r:.60}.")
    try:
        return NAN if cell is None else cell
    except OverflowError:
        return INFINITY
