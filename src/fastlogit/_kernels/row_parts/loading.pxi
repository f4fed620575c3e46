# Copies an `Encoding` into the structs of row_reader.pxd. It needs `index_texts` from
# names.pxi, and the imports of row_reader.pyx.

cdef void* zeros(list buffers, Py_ssize_t n_bytes) except NULL:
    """Zeroed memory that lives as long as `buffers`."""
    cdef cnp.ndarray memory = np.zeros(n_bytes // 8 + 1)
    buffers.append(memory)
    return cnp.PyArray_DATA(memory)


cdef int load_encoding(RowReader reader, encoding) except -1:
    reader.variables = encoding.variables
    reader.allows_missing, reader.allows_unseen = encoding.allows_missing, encoding.allows_unseen
    reader.n_cells = reader.n_features + 1
    load_products(reader, encoding, load_fields(reader) + load_derivations(reader, encoding))
    reader.n_entries = reader.n_cells + reader.n_products
    return 0


cdef list load_fields(RowReader reader):
    """Returns the cell of each column's variable."""
    cdef Py_ssize_t at
    cdef Field* field
    cells = []
    for at in range(reader.n_features):
        variable, field = reader.variables[at], reader.fields + at
        field.fill, field.is_unused = variable.fill, variable.kind == "unused"
        field.missing_slot, field.other_slot = variable.missing_slot, variable.other_slot
        if variable.levels is not None:
            field.width = variable.width
            positions, reference = variable.levels.positions, variable.reference
            example = variable.levels[0] if variable.levels else reference
            reader.buffers.append((positions, reference, example))
            field.positions = <PyObject*>positions
            field.reference = NULL if reference is None else <PyObject*>reference
            field.example = NULL if example is None else <PyObject*>example
            if len(positions) <= MOST_COPIED_LEVELS and set(map(type, positions)) == {str}:
                field.levels = index_texts(tuple(variable.levels), reader.buffers)
        if variable.kind == "list":
            field.range_cell = reader.n_cells
            reader.n_cells += 2
        cells.append(field.range_cell or at)
    return cells


cdef list load_derivations(RowReader reader, encoding):
    """Returns the cell of each variable that is derived from a column."""
    cdef Py_ssize_t at, n_variables = len(reader.variables)
    # A curve without steps refuses an infinity, which is all that these columns need.
    checked = encoding.numbers_only_crossed()
    cdef Py_ssize_t most = n_variables - reader.n_features + len(checked)
    reader.derivations = <Derivation*>zeros(reader.buffers, most * sizeof(Derivation))
    cdef Curve curve
    cells = []
    for at in [*range(reader.n_features, n_variables), *checked]:
        variable = reader.variables[at]
        if variable.kind == "is_missing":
            cells.append(variable.column)
            continue
        if not variable.part:
            curve = Curve(variable.transform)
            reader.buffers.append(curve)
            reader.derivations[reader.n_derivations] = Derivation(
                shape=&curve.shape, variable=at, column=variable.column, cell=reader.n_cells,
                is_bins=variable.kind == "bin",
                lowest_slot=0 if variable.reference is None else NO_TERM,
            )
            reader.n_derivations += 1
        cells.append(reader.n_cells)
        reader.n_cells += 1
    return cells


cdef int load_products(RowReader reader, encoding, list cells) except -1:
    cdef Py_ssize_t n_operands = sum([len(each.variables) for each in encoding.products])
    reader.n_products = len(encoding.products)
    reader.products = <Product*>zeros(reader.buffers, reader.n_products * sizeof(Product))
    cdef Operand* others = <Operand*>zeros(reader.buffers, n_operands * sizeof(Operand))
    cdef Product* product = reader.products
    cdef CombinationTable table
    # A cross that has all its combinations is encoded without them, but grows one at a time.
    is_sparse = [False] * len(encoding.main_effects)
    for cross, products in zip(reader.schema.interactions, encoding.crosses):
        is_sparse += [cross.combinations is not None] * len(products)
    for given, product.is_sparse in zip(encoding.products, is_sparse):
        product.start, product.stop = given.start, given.stop
        variables = [reader.variables[at] for at in given.variables]
        places = list(range(len(variables)))
        if len(places) > MOST_OPERANDS:
            raise ValueError("A cross has too many operands.")
        has_list = "list" in [variable.kind for variable in variables]
        product.is_general = has_list or not given.is_simple
        product.is_one_list = has_list and given.is_simple and len(places) == 1
        if reader.additions is not None and {each.kind for each in variables} & {"level", "list"}:
            product.is_general, product.is_one_list = True, False  # Only `expand` finds additions.
        if product.is_general:
            product.n_coded = sum([not variable.is_numeric for variable in variables])
            product.first.slot_cell = product.first.number_cell = reader.n_features
            places = [at for _, at in sorted([(variables[at].is_numeric, at) for at in places])]
        else:
            product.first = make_operand(reader, given, places.pop(0), cells)
        product.others, product.n_others = others, len(places)
        for place in places:
            others[0] = make_operand(reader, given, place, cells)
            others += 1
        if given.combinations is not None:
            table = given.combinations.table
            reader.buffers.append(table)
            product.buckets, product.has_other = &table.buckets, given.combinations.has_other
        product += 1
    return 0


cdef Operand make_operand(RowReader reader, product, Py_ssize_t place, list cells) except *:
    """A numeric variable has only a value, and any other kind only a slot."""
    at = product.variables[place]
    cdef bint is_numeric = reader.variables[at].is_numeric
    return Operand(
        slot_cell=reader.n_features if is_numeric else cells[at],
        number_cell=cells[at] if is_numeric else reader.n_features,
        stride=product.strides[place],
        is_list=reader.variables[at].kind == "list",
        with_reference=at in product.with_reference,
        width=reader.variables[at].width + (at in product.with_reference),
        column=at if reader.variables[at].kind in ("level", "list") else -1,
    )
