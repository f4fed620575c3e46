# Step 2 of `_data/encoding.py` for one row: from its cells to its terms, which are stored after the
# cells and the lists' entries. It needs the imports of row_reader.pyx.

cdef int multiply(RowReader reader, Row* row) except -1:
    """Afterwards `row.n_used` is past `row.capacity` if the terms did not fit."""
    cdef Py_ssize_t* slots = row.slots
    cdef double* numbers = row.numbers
    cdef Py_ssize_t* terms = slots + row.n_used
    cdef double* values = numbers + row.n_used
    cdef const Product* product = reader.products
    cdef const Product* end = product + reader.n_products
    cdef const Operand* operand
    cdef Py_ssize_t at, term, signs, count = 0
    cdef double value
    cdef int32_t[MOST_OPERANDS] chosen
    row.terms, row.values = terms, values
    row.n_used += reader.n_products  # This sets aside a term for each, so the loop needs no check.
    if row.n_used > row.capacity:
        return 0
    slots[reader.n_features], numbers[reader.n_features] = 0, 1
    while product != end:
        signs, value = slots[product.first.slot_cell], numbers[product.first.number_cell]
        term = product.start + signs
        if product.n_others:
            if product.is_general:
                row.count = count
                if product.is_one_list:
                    append_list(product, row)
                else:
                    expand(reader, product, 0, chosen, 0, 1, row)
                count, signs = row.count, -1
            else:
                for at in range(product.n_others):
                    operand = product.others + at
                    signs |= slots[operand.slot_cell]  # It turns negative if any slot is.
                    term += slots[operand.slot_cell] * operand.stride
                    value *= numbers[operand.number_cell]
        if signs >= 0:
            terms[count], values[count] = term, value
            count += 1
        product += 1
    row.count = count
    return 0


cdef int expand(
    RowReader reader, const Product* product, Py_ssize_t place, int32_t* chosen, Py_ssize_t term,
    double value, Row* row,
) except -1:
    """Append the terms of a general product, given what its operands before `place` have chosen.

    The operands with slots come first. `chosen` holds their slots, and `term` the sum of those
    times their strides.
    """
    cdef const Operand* operand
    cdef Py_ssize_t entry, slot
    while place < product.n_others:
        operand = product.others + place
        if operand.is_list:
            for entry in range(row.slots[operand.slot_cell], row.slots[operand.slot_cell + 1]):
                slot = row.slots[entry]
                if slot < 0 and not product.has_other:
                    continue
                chosen[place] = <int32_t>slot
                expand(
                    reader, product, place + 1, chosen, term + slot * operand.stride,
                    value * row.numbers[entry], row,
                )
            return 0
        slot = row.slots[operand.slot_cell]
        slot += operand.with_reference and slot != UNSEEN
        if slot == NO_TERM or (slot == UNSEEN and not product.has_other):
            return 0
        chosen[place] = <int32_t>slot
        term += slot * operand.stride
        value *= row.numbers[operand.number_cell]
        place += 1
    if product.buckets != NULL:
        term = find_bucket(product.buckets, chosen)[0]
    elif reader.additions is not None:
        for place in range(product.n_coded):
            term = -1 if chosen[place] >= product.others[place].width else term
    if term >= 0 or product.has_other:
        append_term(row, product.start + term if term >= 0 else product.stop - 1, value)
    elif reader.additions is not None and (term := added_term(reader, product, chosen)) >= 0:
        append_term(row, term, value)
    else:
        row.n_unseen += 1
    return 0


cdef inline void append_list(const Product* product, Row* row) noexcept:
    """What `expand` does for the main effect of a list, without a call for each entry."""
    cdef const Py_ssize_t* ends = row.slots + product.others.slot_cell
    cdef Py_ssize_t entry, count = row.count
    row.n_used += ends[1] - ends[0]
    for entry in range(ends[0], ends[1] if row.n_used <= row.capacity else 0):
        row.terms[count] = product.start + row.slots[entry]
        (<double*>row.values)[count] = row.numbers[entry]
        count += row.slots[entry] >= 0
    row.count = count


cdef inline void append_term(Row* row, Py_ssize_t term, double value) noexcept:
    """A term for which there is no room is only counted, so that the row is read again."""
    row.n_used += 1
    if row.n_used <= row.capacity:
        row.terms[row.count] = term
        (<double*>row.values)[row.count] = value
        row.count += 1
