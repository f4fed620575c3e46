# Dual coordinate ascent for two classes, on a shuffled float32 copy of rows that fit in the cache.
#
# Each row is padded to whole vectors, and each vector is marked with its row. One loop then covers
# a group of rows, so no branch depends on a row's length. Sorting the rows by length would need no
# marks, but it brings the copies of a row into one group, and their duals then converge slowly.
#
# The rounding to float32 moves the optimum by a relative gap of about 1e-14.
#
# Needs dual_ascent.pxi: DualAscent, STREAMS, even_jump; tiles.pxi: Tile, fetch_entries;
# linear_predictor.pxi: Workspace, intercept_at; log_likelihood.pxi: binary_loss;
# many_outputs.pxi: is_usual_csr; sparse_rows.pxi: ONES_THEN_ZEROS.

from libc.stdint cimport uint8_t

from fastlogit._kernels.rows cimport Layout, Rows, index, read_entries, read_index
from fastlogit._kernels.shared.hashing cimport hash_bits
from fastlogit._kernels.shared.runtime cimport (
    CACHE_LINE, Arena, allocate, data_of, take, vector_data,
)


cdef enum:
    TOGETHER = 4 + 4 * (LANES == 8)  # rows in a group, which a tile always takes whole


cdef struct Copy:
    # Each row has a slot, and empty rows fill the slots up to whole tiles.
    Py_ssize_t* rows  # of each slot; the empty ones repeat the last
    Py_ssize_t* starts  # of each slot's entries, and then their number
    int32_t* terms
    float* values
    uint8_t* marks  # of each vector: twice its row's place in the group, and 1 if it is the first


cdef inline Py_ssize_t count_entries(const Layout* layout, Py_ssize_t row) noexcept nogil:
    """At least as many as `read_entries` gives."""
    if layout.indptr == NULL:
        return layout.n_factors
    return (
        read_index(layout.indptr, layout.wide_indices, row + 1)
        - read_index(layout.indptr, layout.wide_indices, row)
    )


cdef inline double copy_row(
    const Copy* copy, Py_ssize_t slot, const index* terms, const double* values, Py_ssize_t count,
    const double* scales,
) noexcept nogil:
    """Returns the copy's squared norm."""
    cdef Py_ssize_t entry, first = copy.starts[slot], stop = copy.starts[slot + 1]
    cdef int32_t* out_terms = copy.terms + first
    cdef float* out_values = copy.values + first
    cdef double value, norm = 0
    for entry from first // LANES <= entry < stop // LANES by 8:
        memset(copy.marks + entry, 2 * (slot % TOGETHER), 8)
    copy.marks[first // LANES] += 1
    # The padding takes turns at the spare terms, so that its updates do not wait for each other.
    for entry in range(stop - LANES, stop):
        copy.terms[entry], copy.values[entry] = ~<int32_t>(entry & (CACHE_LINE - 1)), 0
    for entry in range(count):
        value = values[entry] * scales[terms[entry]]
        out_terms[entry], out_values[entry] = <int32_t>terms[entry], <float>value
        norm += value * value
    return norm


cdef inline void forward_group(
    const Copy* copy, Py_ssize_t first, const double* coef, double intercept, double* logits
) noexcept nogil:
    """The `logits` of the group of slots from `first` on."""
    cdef vec[TOGETHER] sums
    cdef vec total = v_zero()
    cdef const int32_t* terms = copy.terms
    cdef const float* values = copy.values
    cdef const uint8_t* marks = copy.marks
    cdef Py_ssize_t at, mark, stop = copy.starts[first + TOGETHER] // LANES
    for at in range(copy.starts[first] // LANES, stop):
        mark = marks[at]
        total = v_fma(
            total, v_set(ONES_THEN_ZEROS[7 + (mark & 1)]),
            v_mul(v_load_single(values + at * LANES), v_pick(coef, terms + at * LANES)),
        )
        sums[mark >> 1] = total
    for at from 0 <= at < TOGETHER by LANES:
        v_store(logits + at, v_add(v_set(intercept), v_sum_each(sums + at)))


cdef inline void backward_group(
    const Copy* copy, Py_ssize_t first, Py_ssize_t later, const double* factors, double* coef
) noexcept nogil:
    """Add that group's rows times their `factors` to `coef`, and prefetch a `later` group."""
    cdef double[LANES] moves
    cdef const int32_t* terms = copy.terms
    cdef const float* values = copy.values
    cdef const uint8_t* marks = copy.marks
    cdef Py_ssize_t at, lane, stop = copy.starts[first + TOGETHER] // LANES
    cdef Py_ssize_t ahead = copy.starts[later] - copy.starts[first]
    prefetch(marks + copy.starts[later] // LANES)
    for at in range(copy.starts[first] // LANES, stop):
        prefetch(values + at * LANES + ahead)
        prefetch(terms + at * LANES + ahead)
        v_store(moves, v_mul(v_load_single(values + at * LANES), v_set(factors[marks[at] >> 1])))
        for lane in range(LANES):
            coef[terms[at * LANES + lane]] += moves[lane]


cdef class CopiedAscent(DualAscent):
    """Each term has its own ridge. The copy holds it times its entry of `scales`, 1 / √ridge.

    `typical` is the mean ‖x‖² of the copy.
    """

    cdef Arena slot_arena, entry_arena
    cdef Copy copy
    cdef const double[::1] scales
    cdef int64_t[::1] order  # the first slot of each group, as the epoch visits them

    def __init__(
        self, Rows rows not None, Response response not None, const double[::1] theta,
        const double[::1] scales, double typical, bint fit_intercept,
    ):
        if response.n_outputs > 1:
            raise ValueError("Expected two classes.")
        DualAscent.__init__(self, rows, response, theta, 1, typical, fit_intercept)
        cdef Py_ssize_t turn, n_slots = (rows.n_rows + STREAMS - 1) // STREAMS * STREAMS
        cdef Copy* copy = &self.copy
        cdef double* scratch
        vector_data(scales, rows.n_terms)
        self.scales, self.duals, self.norms = scales, np.zeros((1, n_slots)), np.empty(n_slots)
        self.order = np.arange(0, n_slots, TOGETHER, dtype=np.int64)
        for turn in range(2):
            copy.rows = <Py_ssize_t*>take(&self.slot_arena, n_slots)
            copy.starts = <Py_ssize_t*>take(&self.slot_arena, n_slots + 1)
            scratch = take(&self.slot_arena, 2 * rows.layout.most_entries)
            if turn == 0 and not allocate(&self.slot_arena):
                raise MemoryError
        self.assign_slots(even_jump(rows.n_rows, 0))
        for turn in range(2):
            copy.terms = <int32_t*>take(&self.entry_arena, copy.starts[n_slots] // 2)
            copy.values = <float*>take(&self.entry_arena, copy.starts[n_slots] // 2)
            copy.marks = <uint8_t*>take(&self.entry_arena, copy.starts[n_slots] // LANES // 8 + 2)
            if turn == 0 and not allocate(&self.entry_arena):
                raise MemoryError
        self.copy_rows(<Py_ssize_t*>scratch, scratch + rows.layout.most_entries)
        # What `Pass` counts as a row is here a tile.
        self.n_rows, self.row_cost = n_slots // STREAMS, self.row_cost * STREAMS / NEIGHBOURS

    def __dealloc__(self):
        free(self.slot_arena.memory)
        free(self.entry_arena.memory)

    cdef void assign_slots(self, Py_ssize_t jump) noexcept:
        cdef Py_ssize_t slot, count, row = 0, n_rows = self.rows.n_rows
        self.copy.starts[0] = 0
        for slot in range(self.norms.shape[0]):
            count = 0
            if slot < n_rows:
                row += jump - (n_rows if row + jump >= n_rows else 0)
                count = count_entries(self.model.layout, row)
            self.copy.rows[slot] = row
            self.copy.starts[slot + 1] = self.copy.starts[slot] + padded(max(count, 1))

    cdef void copy_rows(self, Py_ssize_t* terms, double* values) noexcept:
        """`terms` and `values` have room for a row."""
        cdef const Layout* layout = self.model.layout
        cdef const int32_t* indptr = <const int32_t*>layout.indptr
        cdef Py_ssize_t slot, row, entry, count, n_slots = self.norms.shape[0]
        for slot in range(n_slots):
            row = self.copy.rows[slot]
            if indptr != NULL:
                fetch_entries(layout, self.copy.rows[min(slot + 8, n_slots - 1)], 1)
            if is_usual_csr(layout) and slot < layout.n_rows:
                self.norms[slot] = copy_row(
                    &self.copy, slot, <const int32_t*>layout.indices + indptr[row],
                    <const double*>layout.values + indptr[row], indptr[row + 1] - indptr[row],
                    &self.scales[0],
                )
                continue
            count = 0
            if slot < layout.n_rows:
                count = read_entries(layout, row, terms, values)
                for entry in range(count, layout.n_factors):  # one for each absent level
                    terms[entry], values[entry] = 0, 0
                count = count_entries(layout, row)
            self.norms[slot] = copy_row(
                &self.copy, slot, <const int64_t*>terms, values, count, &self.scales[0]
            )

    cdef reorder(self):
        """By Fisher and Yates's shuffle."""
        cdef Py_ssize_t at, other, count = self.order.shape[0]
        for at in range(1, count):
            other = (hash_bits(at + count * self.n_epochs, 0) >> 32) * (at + 1) >> 32
            self.order[at], self.order[other] = self.order[other], self.order[at]

    def theta(self):
        cdef cnp.ndarray theta = self.as_theta(self.model.coef)
        cdef Py_ssize_t term
        for term in range(self.rows.n_terms):
            data_of(theta)[1 + term] *= self.scales[term]
        return theta

    cdef void add_rows(
        self, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, double* out
    ) noexcept nogil:
        cdef Workspace* work = &scratch.work
        cdef const Copy* copy = &self.copy
        cdef double* coef = self.model.coef
        cdef const int64_t* firsts
        cdef const int64_t* later
        cdef Py_ssize_t[STREAMS] slots
        cdef Py_ssize_t tile, group, at, n_groups = STREAMS // TOGETHER
        work.tile.count = work.tile.size = STREAMS
        work.tile.consecutive = False
        for tile in range(start, stop):
            firsts = &self.order[tile * n_groups]
            later = firsts + n_groups * (tile + 1 < self.n_rows)
            for group in range(n_groups):
                prefetch(copy.rows + later[group])
                prefetch(copy.starts + later[group])
                prefetch(&self.norms[later[group]])
                prefetch(&self.duals[0, later[group]])
                for at in range(TOGETHER):
                    slots[group * TOGETHER + at] = firsts[group] + at
                    work.tile.rows[group * TOGETHER + at] = copy.rows[firsts[group] + at]
            self.response.read_scattered(&work.tile, &work.link)
            for group in range(n_groups):
                forward_group(
                    copy, firsts[group], coef, coef[intercept_at(&self.model)],
                    work.link.logits + group * TOGETHER,
                )
                for at in range(max(0, self.rows.n_rows - firsts[group]), TOGETHER):
                    work.link.weight[group * TOGETHER + at] = 0
            self.add_offset(work)
            out[0] += binary_loss(&work.link, STREAMS, True, self.response.unit_weights)
            out[1] += self.ascend(work, 0, slots)
            for group in range(n_groups):
                backward_group(
                    copy, firsts[group], later[group], work.link.residual + group * TOGETHER, coef
                )
