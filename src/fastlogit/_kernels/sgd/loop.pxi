# The SGD loop, `run_steps`, with the loading, prefetching and shuffling of its rows.
#
# Loading a row puts its values in `State.x`, by slot, and lists its sparse terms.
#
# Needs rules.pxi: State, step.

from fastlogit._kernels.rows cimport Layout, read_entries, read_index, read_real
from fastlogit._kernels.shared.hashing cimport hash_bits


cdef enum:
    BLOCK = 256  # rows whose order is drawn at once; their numbers take 2 kB
    AHEAD = 8  # steps between a prefetch and its use, enough to cover the latency of memory
    MOST_FETCHED = 64  # the most columns to prefetch; the loads of more overlap without help


cdef inline void load_dense(State* state, const real* values) noexcept nogil:
    """Load a row that has a value for every term."""
    cdef Py_ssize_t at, n_terms = state.n_terms
    cdef double* x = state.x
    if state.n_dense < n_terms:
        begin_row(state)
        for at in range(n_terms):
            add_entry(state, at, values[at])
        end_row(state)
        return
    for at from 0 <= at <= n_terms - LANES by LANES:
        v_store(x + at, v_read(values + at))
    at = n_terms - n_terms % LANES
    if at < n_terms:
        v_store(x + at, v_read_part(values + at, n_terms - at))


cdef inline void begin_row(State* state) noexcept nogil:
    cdef Py_ssize_t at
    for at from 0 <= at < state.sparse_at by LANES:
        v_store(state.x + at, v_zero())
    state.n_entries = 0


cdef inline void add_entry(State* state, Py_ssize_t term, double value) noexcept nogil:
    """Add a value to the row. A sparse term keeps its slot until `end_row`, so repeats add up."""
    cdef Py_ssize_t slot = state.slots[term]
    if slot >= 0:
        state.x[slot] += value
    elif value != 0:
        slot = state.sparse_at + state.n_entries
        state.slots[term], state.x[slot] = <int32_t>slot, value
        state.terms[state.n_entries] = term
        state.n_entries += 1


cdef inline void end_row(State* state) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(state.n_entries):
        state.slots[state.terms[at]] = -1
    v_store(state.x + state.sparse_at + state.n_entries, v_zero())


cdef inline void load_usual_csr(State* state, const Layout* layout, Py_ssize_t row) noexcept nogil:
    """`read_entries` for 32-bit indices and float64. It also prefetches the plain rule's terms."""
    cdef const int32_t* indptr = <const int32_t*>layout.indptr
    cdef const int32_t* indices = <const int32_t*>layout.indices + indptr[row]
    cdef const double* records = state.records
    cdef Py_ssize_t* terms = state.terms
    cdef Py_ssize_t at, n_outputs = state.n_outputs, count = indptr[row + 1] - indptr[row]
    if count:
        memcpy(state.x, <const double*>layout.values + indptr[row], count * sizeof(double))
    for at in range(count):
        terms[at] = indices[at]
        prefetch(records + terms[at] * n_outputs)
    state.n_entries = count


cdef inline bint load_distinct_csr(
    State* state, const Layout* layout, Py_ssize_t row
) noexcept nogil:
    """Load a row of 32-bit indices and float64. Returns False if a sparse term may be repeated.

    A sparse term's slot is only marked with the row, so nothing has to be cleared afterwards.
    """
    cdef const int32_t* indptr = <const int32_t*>layout.indptr
    cdef const int32_t* indices = <const int32_t*>layout.indices + indptr[row]
    cdef const double* values = <const double*>layout.values + indptr[row]
    cdef const double* records = state.records
    cdef int32_t* slots = state.slots
    cdef double* x = state.x + state.sparse_at
    cdef Py_ssize_t* terms = state.terms
    cdef Py_ssize_t at, term, n_entries = 0, count = indptr[row + 1] - indptr[row]
    cdef Py_ssize_t size = state.n_outputs * min(state.n_fields, <Py_ssize_t>MEAN)
    cdef int32_t slot, mark = -2 - <int32_t>(row & 0xFFFFFFF)
    begin_row(state)
    for at in range(count):
        term = indices[at]
        slot = slots[term]
        if slot >= 0:
            state.x[slot] += values[at]
        elif slot == mark:
            return False
        elif values[at] != 0:
            slots[term], terms[n_entries], x[n_entries] = mark, term, values[at]
            n_entries += 1
            prefetch(records + term * size)
    v_store(x + n_entries, v_zero())
    state.n_entries = n_entries
    return True


cdef inline void load_row(
    State* state, const Layout* layout, Py_ssize_t row, bint columns_in_order
) noexcept nogil:
    cdef Py_ssize_t at, count
    cdef double value
    cdef Py_ssize_t* terms = state.spare_terms
    cdef bint is_usual_csr = layout.indptr != NULL and not (layout.wide_indices or layout.single)
    if layout.matrix != NULL and layout.single:
        load_dense(state, <const float*>(layout.matrix + row * layout.row_stride))
    elif layout.matrix != NULL:
        load_dense(state, <const double*>(layout.matrix + row * layout.row_stride))
    elif state.rule == PLAIN and state.n_dense == 0 and layout.n_columns == 0:
        # This rule is linear in x, so repeated terms need no merging.
        if is_usual_csr:
            load_usual_csr(state, layout, row)
        else:
            state.n_entries = read_entries(layout, row, state.terms, state.x)
        v_store(state.x + state.n_entries, v_zero())
    elif not (is_usual_csr and layout.n_columns == 0 and load_distinct_csr(state, layout, row)):
        begin_row(state)
        for at in range(layout.n_columns):
            value = read_real(layout.columns[at].values, layout.columns[at].single, row)
            if columns_in_order:
                state.x[at] = value
            else:
                add_entry(state, layout.columns[at].term, value)
        count = read_entries(layout, row, terms, state.spare)
        for at in range(count):
            add_entry(state, terms[at], state.spare[at])
        end_row(state)


cdef inline void prefetch_bytes(const char* start, Py_ssize_t count) noexcept nogil:
    """Prefetch at most 1 kB, after which the hardware prefetcher takes over."""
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


cdef struct Permutation:
    # A keyed bijection of the numbers below a power of two, skipping those past the last row.
    # Unlike a shuffled list, it takes no memory and no time before the first step.
    uint64_t[4] keys
    uint64_t mask, counter, n_rows
    int shift
    bint shuffled


cdef Permutation make_permutation(Py_ssize_t n_rows, seed):
    cdef Permutation order
    cdef int bits = max(6, (<object>n_rows - 1).bit_length())
    cdef Py_ssize_t at
    order.shuffled, order.counter, order.n_rows = seed is not None, 0, n_rows
    order.mask, order.shift = (<uint64_t>1 << bits) - 1, bits // 2
    for at in range(4):
        order.keys[at] = hash_bits(at, 0 if seed is None else seed)
    return order


cdef inline void draw_rows(Permutation* order, Py_ssize_t* rows, Py_ssize_t count) noexcept nogil:
    """The next `count` rows. Past the last, the order starts again."""
    cdef uint64_t row, counter = order.counter
    cdef Py_ssize_t at_key, at = 0
    while at < count:
        row = counter & order.mask
        counter += 1
        if order.shuffled:
            for at_key in range(4):
                row = (row * (order.keys[at_key] | 1) + (order.keys[at_key] >> 32)) & order.mask
                row ^= row >> order.shift
        rows[at] = <Py_ssize_t>row
        at += row < order.n_rows
    order.counter = counter


cdef struct Batch:
    const Layout* layout
    const int32_t* labels
    const double* weights  # or NULL
    const double* offsets  # or NULL
    Permutation order
    Py_ssize_t done
    Py_ssize_t[BLOCK + 2 * AHEAD] rows  # the rows of the coming steps


cdef inline void swap_rows(State* state) noexcept nogil:
    state.x, state.next_x = state.next_x, state.x
    state.terms, state.next_terms = state.next_terms, state.terms
    state.n_entries, state.next_n_entries = state.next_n_entries, state.n_entries


cdef Py_ssize_t run_steps(State* state, Batch* batch, Py_ssize_t stop) noexcept nogil:
    """Take one step a row until `stop` rows are done. Returns a row that failed, or -1."""
    cdef Py_ssize_t at, row, count
    cdef double each = 1.0 / batch.layout.n_rows
    cdef bint columns_in_order = True
    for at in range(batch.layout.n_columns):
        columns_in_order &= state.slots[batch.layout.columns[at].term] == at
    # Rows are loaded one step early, as reading a vector just written by parts would stall.
    load_row(state, batch.layout, batch.rows[0], columns_in_order)
    swap_rows(state)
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
            load_row(state, batch.layout, batch.rows[at + 1], columns_in_order)
            swap_rows(state)
            row = batch.rows[at]
            state.progress = (batch.done + at) * each
            if not step(
                state,
                batch.labels[row],
                1 if batch.weights == NULL else batch.weights[row],
                0 if batch.offsets == NULL else batch.offsets[row],
            ):
                return row
        for at in range(2 * AHEAD):
            batch.rows[at] = batch.rows[count + at]
        batch.done += count
    return -1
