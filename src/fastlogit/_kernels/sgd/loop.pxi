# Putting rows on the desk, and the order in which an epoch visits them.

cdef enum:
    BLOCK = 256  # rows whose order is drawn at once
    AHEAD = 8  # rows between a prefetch and its use
    MOST_FETCHED = 64  # columns; the loads of more overlap by themselves


cdef inline void load_dense(Desk* desk, const real* values) noexcept nogil:
    """A row that lists every term."""
    cdef Py_ssize_t at, n_terms = desk.n_terms
    cdef double* x = desk.x
    if desk.n_dense < n_terms:
        begin_row(desk)
        for at in range(n_terms):
            put(desk, at, values[at])
        end_row(desk)
        return
    for at from 0 <= at <= n_terms - LANES by LANES:
        v_store(x + at, v_read(values + at))
    at = n_terms - n_terms % LANES
    if at < n_terms:
        v_store(x + at, v_read_part(values + at, n_terms - at))


cdef inline void begin_row(Desk* desk) noexcept nogil:
    cdef Py_ssize_t at
    for at from 0 <= at < desk.front by LANES:
        v_store(desk.x + at, v_zero())
    desk.n_entries = 0


cdef inline void put(Desk* desk, Py_ssize_t term, double value) noexcept nogil:
    """A sparse term holds a slot until `end_row`, so that repeats of it add up."""
    cdef Py_ssize_t slot = desk.slots[term]
    if slot >= 0:
        desk.x[slot] += value
    elif value != 0:
        slot = desk.front + desk.n_entries
        desk.slots[term], desk.x[slot] = <int32_t>slot, value
        desk.terms[desk.n_entries] = term
        desk.n_entries += 1


cdef inline void end_row(Desk* desk) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(desk.n_entries):
        desk.slots[desk.terms[at]] = -1
    v_store(desk.x + desk.front + desk.n_entries, v_zero())


cdef inline void load_row(
    Desk* desk, const Layout* layout, Py_ssize_t row, bint columns_fill_front
) noexcept nogil:
    cdef Py_ssize_t at, count
    cdef double value
    cdef Py_ssize_t* terms = desk.spare_terms
    if layout.matrix != NULL and layout.single:
        load_dense(desk, <const float*>(layout.matrix + row * layout.row_stride))
    elif layout.matrix != NULL:
        load_dense(desk, <const double*>(layout.matrix + row * layout.row_stride))
    elif desk.rule == PLAIN and desk.n_dense == 0 and layout.n_columns == 0:
        # This rule is linear in x, so repeated terms need no merging.
        desk.n_entries = read_entries(layout, row, desk.terms, desk.x)
        v_store(desk.x + desk.n_entries, v_zero())
    else:
        begin_row(desk)
        for at in range(layout.n_columns):
            value = read_real(layout.columns[at].values, layout.columns[at].single, row)
            if columns_fill_front:
                desk.x[at] = value
            else:
                put(desk, layout.columns[at].term, value)
        count = read_entries(layout, row, terms, desk.spare)
        for at in range(count):
            put(desk, terms[at], desk.spare[at])
        end_row(desk)


cdef inline void prefetch_bytes(const char* start, Py_ssize_t count) noexcept nogil:
    """The processor follows a longer stretch by itself."""
    cdef Py_ssize_t at
    for at from 0 <= at < min(count, 1024) by 64:
        prefetch(start + at)
    prefetch(start + count - 1)


cdef inline void prefetch_row(
    const Layout* layout, Py_ssize_t row, Py_ssize_t later
) noexcept nogil:
    cdef Py_ssize_t at, count, size = 4 if layout.single else 8
    cdef Py_ssize_t index_size = 8 if layout.wide_indices else 4
    if layout.matrix != NULL:
        prefetch_bytes(layout.matrix + row * layout.row_stride, layout.n_terms * size)
    elif layout.indptr != NULL:
        prefetch(layout.indptr + later * index_size)
        at = read_index(layout.indptr, layout.wide_indices, row)
        count = read_index(layout.indptr, layout.wide_indices, row + 1) - at
        if count:
            prefetch_bytes(layout.indices + at * index_size, count * index_size)
            prefetch_bytes(layout.values + at * size, count * size)
    for at in range(layout.n_columns if layout.n_columns <= MOST_FETCHED else 0):
        prefetch(layout.columns[at].values + row * (4 if layout.columns[at].single else 8))
    for at in range(layout.n_factors):
        prefetch(layout.factors[at].terms + row)
        if layout.factors[at].values != NULL:
            prefetch(layout.factors[at].values + row)


cdef struct Order:
    # A keyed bijection of the numbers below a power of two, less those past the last row.
    # Unlike a shuffled list, it takes no memory and no time before the first step.
    uint64_t[4] keys
    uint64_t mask, counter, n_rows
    int shift
    bint shuffled


cdef Order make_order(Py_ssize_t n_rows, seed):
    cdef Order order
    cdef int bits = max(6, (<object>n_rows - 1).bit_length())
    cdef uint64_t key, state = 0 if seed is None else seed
    cdef Py_ssize_t at
    order.shuffled, order.counter, order.n_rows = seed is not None, 0, n_rows
    order.mask, order.shift = (<uint64_t>1 << bits) - 1, bits // 2
    for at in range(4):  # SplitMix64
        state += 0x9E3779B97F4A7C15ULL
        key = (state ^ state >> 30) * 0xBF58476D1CE4E5B9ULL
        key = (key ^ key >> 27) * 0x94D049BB133111EBULL
        order.keys[at] = key ^ key >> 31
    return order


cdef inline void draw_rows(Order* order, Py_ssize_t* rows, Py_ssize_t count) noexcept nogil:
    """The next `count` rows. Past the last, the order starts again."""
    cdef uint64_t row, counter = order.counter
    cdef Py_ssize_t turn, at = 0
    while at < count:
        row = counter & order.mask
        counter += 1
        if order.shuffled:
            for turn in range(4):
                row = (row * (order.keys[turn] | 1) + (order.keys[turn] >> 32)) & order.mask
                row ^= row >> order.shift
        rows[at] = <Py_ssize_t>row
        at += row < order.n_rows
    order.counter = counter


cdef struct Batch:
    const Layout* layout
    const int32_t* labels
    const double* weights  # or NULL
    const double* offsets  # or NULL
    Order order
    Py_ssize_t done
    Py_ssize_t[BLOCK + 2 * AHEAD] rows  # the next to visit


cdef inline void swap_rows(Desk* desk) noexcept nogil:
    desk.x, desk.other_x = desk.other_x, desk.x
    desk.terms, desk.other_terms = desk.other_terms, desk.terms
    desk.n_entries, desk.other_n_entries = desk.other_n_entries, desk.n_entries


cdef Py_ssize_t visit(Desk* desk, Batch* batch, Py_ssize_t stop) noexcept nogil:
    """Step through the rows in order until `stop` are done. Returns one that failed, or -1."""
    cdef Py_ssize_t at, row, count
    cdef double each = 1.0 / batch.layout.n_rows
    cdef bint columns_fill_front = True
    for at in range(batch.layout.n_columns):
        columns_fill_front &= desk.slots[batch.layout.columns[at].term] == at
    # Rows are loaded one step early, as reading a vector just written by parts would stall.
    load_row(desk, batch.layout, batch.rows[0], columns_fill_front)
    swap_rows(desk)
    while batch.done < stop:
        count = min(<Py_ssize_t>BLOCK, stop - batch.done)
        draw_rows(&batch.order, &batch.rows[2 * AHEAD], count)
        for at in range(count):
            row = batch.rows[at + AHEAD]
            prefetch_row(batch.layout, row, batch.rows[at + 2 * AHEAD])
            prefetch(batch.labels + row)
            if batch.weights != NULL:
                prefetch(batch.weights + row)
            if batch.offsets != NULL:
                prefetch(batch.offsets + row)
            load_row(desk, batch.layout, batch.rows[at + 1], columns_fill_front)
            swap_rows(desk)
            row = batch.rows[at]
            desk.progress = (batch.done + at) * each
            if not step(
                desk,
                batch.labels[row],
                1 if batch.weights == NULL else batch.weights[row],
                0 if batch.offsets == NULL else batch.offsets[row],
            ):
                return row
        for at in range(2 * AHEAD):
            batch.rows[at] = batch.rows[count + at]
        batch.done += count
    return -1
