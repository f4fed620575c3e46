# `Learner`, the class through which Python holds a rule's state and runs it over rows.
#
# A learner exchanges its state with Python as an array shaped (n_fields, n_outputs, 1 + n_terms).
#
# Needs rules.pxi: State, Counters, field_of, step; loop.pxi: Batch, make_permutation, draw_rows,
# run_steps and the loaders of a row.

from fastlogit._kernels.row_reader cimport Additions, Row
from fastlogit._kernels.rows cimport Rows, read_entries
from fastlogit._kernels.shared.runtime cimport (
    Arena, PyThreadState, data_of, new_array, regain_gil, release_gil, reserve_zeros, row_length,
)


cdef dict RULES = {"plain": PLAIN, "ftrl": FTRL, "anchored": ANCHORED}
# Terms × outputs to step through between two checks for Ctrl-C, which takes some milliseconds.
cdef double CHUNK_COST = 1e7
# The loss beyond that of a uniform guess at which the plain rule is reported. It is a likelihood
# ratio of e^50, which chance does not reach.
cdef double LOSS_THRESHOLD = 50
cdef Py_ssize_t COPIED_VALUES = 2048  # of the records at a time, which then stay in the first cache


cdef inline void copy_value(double* outer, double* inner, bint outward) noexcept:
    if outward:
        outer[0] = inner[0]
    else:
        inner[0] = outer[0]


@cython.final
cdef class Learner:
    """An update rule and its state, given as the solvers' `Rule` and `Stream`.

    It is not safe across threads by itself. `OnlineBase` holds the lock.
    """

    cdef State core
    cdef Arena arena
    cdef cnp.ndarray intercepts, records, slots, controls  # the last three have room for more terms
    cdef object cached
    cdef tuple before_batch  # what `run` has changed, as it was, while that call lasts
    cdef readonly object rule

    def __cinit__(self, rule, stream):
        cdef State* state = &self.core
        self.rule = rule
        state.rule, state.fit_intercept = RULES[rule.name], rule.fit_intercept
        state.l1, state.l2, state.learning_rate = rule.l1, rule.l2, rule.learning_rate
        n_rows, weight, cusum, scale = stream.tally
        state.counters = Counters(n_rows, weight, cusum, scale)
        state.n_fields = 1 if state.rule == PLAIN else N_FIELDS
        cdef const double[:, :, ::1] fields = stream.fields
        if fields.shape[0] != state.n_fields or not fields.shape[1] or not fields.shape[2]:
            raise ValueError("The state does not suit the update rule.")
        state.n_outputs, state.n_terms = fields.shape[1], fields.shape[2] - 1
        state.uniform_loss = log(max(2, state.n_outputs))
        cdef cnp.ndarray flags = np.array(stream.dense, np.bool)
        if flags.ndim != 1 or len(flags) != state.n_terms:
            raise ValueError("The state needs one flag a term.")
        if stream.controls is not None:
            self.controls = np.array(stream.controls.T, np.float64, order="C")
            if state.rule == PLAIN or np.shape(self.controls) != (state.n_terms, N_CONTROLS):
                raise ValueError("The controls do not suit the terms or the update rule.")
            state.controls = data_of(self.controls)
        cdef Py_ssize_t n_kept = min(state.n_fields, <Py_ssize_t>MEAN), term
        self.intercepts = np.empty((state.n_outputs, n_kept))
        self.records = np.zeros((state.n_terms, state.n_outputs, n_kept))
        self.slots = np.empty(state.n_terms, np.int32)
        state.intercepts = data_of(self.intercepts)
        state.records = data_of(self.records)
        state.slots = <int32_t*>cnp.PyArray_DATA(self.slots)
        cdef const char* dense = cnp.PyArray_BYTES(flags)
        for term in range(state.n_terms):
            state.slots[term] = <int32_t>state.n_dense if dense[term] else -1
            state.n_dense += dense[term] != 0
        state.sparse_at = padded(state.n_dense)
        self.reserve_slots(0)
        self.copy_fields(<double*>&fields[0, 0, 0], False)
        for term in range(state.n_terms if state.controls != NULL else 0):
            if state.slots[term] >= 0:
                load_controls(state, term, state.slots[term])

    def __dealloc__(self):
        free(self.arena.memory)

    cpdef int resize(self, Py_ssize_t n_terms, new_controls=None) except -1:
        """Append sparse terms that have seen nothing, or drop some of those again.

        A learner with controls needs a `NewTermControls` to grow.
        """
        cdef Additions additions
        cdef State* state = &self.core
        cdef Py_ssize_t at, k, n_kept = min(state.n_fields, <Py_ssize_t>MEAN)
        cdef double factor = 1, scale = 1, low = 0, high = 0
        cdef double* record
        if state.controls != NULL and n_terms > self.controls.shape[0]:
            self.controls = np.resize(self.controls, (2 * n_terms, N_CONTROLS))
            state.controls = data_of(self.controls)
        if n_terms > self.slots.shape[0]:
            # NumPy copies without the GIL, so the doubling stalls no other thread.
            records = np.empty((2 * n_terms, state.n_outputs, n_kept))
            slots = np.empty(2 * n_terms, np.int32)
            records[:state.n_terms] = self.records[:state.n_terms]
            slots[:state.n_terms] = self.slots[:state.n_terms]
            self.records, self.slots = records, slots
            state.records = data_of(self.records)
            state.slots = <int32_t*>cnp.PyArray_DATA(self.slots)
        for at in range(state.n_terms, n_terms):
            if state.controls != NULL:
                additions = <Additions?>new_controls.additions
                product = additions.term_products[at - additions.first_term]
                factor, scale, low, high = self.controls[at] = new_controls(at, product)
            for k in range(state.n_outputs):  # `widen` in stream.py starts a new term alike.
                record = state.records + (at * state.n_outputs + k) * n_kept
                memset(record, 0, n_kept * sizeof(double))
                record[COEF] = clipped(0, low, high)
                if n_kept > PRECISION:
                    record[PRECISION] = max(0.0, 1 - state.l2 * factor * scale * scale)
            state.slots[at] = -1
        state.n_terms, self.cached = n_terms, None
        return 0

    cdef int reserve_slots(self, Py_ssize_t n_entries) except -1:
        """Widen the working set for a row that has `n_entries` sparse terms."""
        cdef State* state = &self.core
        if state.sparse_at + n_entries + LANES <= state.stride:
            return 0
        cdef Py_ssize_t at, n_arrays = state.n_outputs * state.n_fields + N_CONTROLS
        cdef Py_ssize_t stride = row_length(state.sparse_at + n_entries + n_entries // 4 + LANES)
        cdef Arena arena = Arena(NULL, NULL, 0)
        # After the working set and its controls come three arrays of values, three of terms, and
        # the scratch.
        cdef double* working = reserve_zeros(
            &arena, (n_arrays + 6) * stride + N_SCRATCH * state.n_outputs
        )
        for at in range(n_arrays if state.stride else 0):
            memcpy(
                working + at * stride, state.working + at * state.stride,
                state.sparse_at * sizeof(double),
            )
        free(self.arena.memory)
        self.arena, state.stride, state.working = arena, stride, working
        state.x = working + n_arrays * stride
        state.slot_controls = state.x - N_CONTROLS * stride
        state.next_x, state.spare = state.x + stride, state.x + 2 * stride
        state.terms = <Py_ssize_t*>(state.x + 3 * stride)
        state.next_terms, state.spare_terms = state.terms + stride, state.terms + 2 * stride
        state.scratch = state.x + 6 * stride
        return 0

    cdef void copy_fields(self, double* fields, bint outward) noexcept:
        """Copy the fields to or from an array shaped (fields, outputs, 1 + terms)."""
        cdef State* state = &self.core
        cdef Py_ssize_t field, k, term, n_kept = min(state.n_fields, <Py_ssize_t>MEAN)
        cdef Py_ssize_t size = state.n_outputs * n_kept, width = state.n_terms + 1
        cdef Py_ssize_t first, slot, block = max(8, COPIED_VALUES // size)
        cdef double* outer
        cdef double* dense
        cdef double* records
        for first from 0 <= first < width by block:
            for k in range(state.n_outputs):
                for field in range(state.n_fields):
                    outer = fields + (field * state.n_outputs + k) * width + 1
                    dense = field_of(state, k, field)
                    if first == 0 and field < MEAN:
                        copy_value(outer - 1, state.intercepts + k * n_kept + field, outward)
                    records = state.records + k * n_kept
                    for term in range(first, min(first + block, state.n_terms)):
                        slot = state.slots[term]
                        if slot >= 0:
                            copy_value(outer + term, dense + slot, outward)
                        elif field < MEAN:
                            copy_value(outer + term, records + term * size + field, outward)

    @property
    def n_rows(self):
        return int(self.core.counters.n_rows)

    @property
    def n_terms(self):
        return self.core.n_terms

    @property
    def is_losing(self):
        """Whether the plain rule has lately done clearly worse than guessing."""
        return losing(&self.core)

    def state(self):
        """Copies of the parts of a `Stream`."""
        if self.before_batch is not None:
            return self.as_before_batch(self.state)
        cdef Counters counters = self.core.counters
        cdef cnp.ndarray fields = np.zeros(
            (self.core.n_fields, self.core.n_outputs, self.core.n_terms + 1)
        )
        self.copy_fields(data_of(fields), True)
        tally = counters.n_rows, counters.weight, counters.cusum, counters.scale
        controls = None if self.controls is None else self.controls[:self.core.n_terms].T.copy()
        return fields, self.slots[:self.core.n_terms] >= 0, tally, controls

    def coefficients(self):
        """(coef, intercept, center), read-only, on the columns as given."""
        if self.before_batch is not None:
            return self.as_before_batch(self.coefficients)
        if self.cached is None:
            self.cached = self.coefficients_of(np.arange(self.core.n_terms))
            for array in self.cached:
                array.flags.writeable = False
        return self.cached

    def coefficients_of(self, terms):
        """The same for some terms only, in time that follows their number."""
        if self.before_batch is not None:
            return self.as_before_batch(self.coefficients_of, (terms,))
        cdef State* state = &self.core
        cdef cnp.ndarray wanted = cnp.PyArray_FROM_OTF(terms, cnp.NPY_INTP, cnp.NPY_ARRAY_IN_ARRAY)
        cdef Py_ssize_t k, at, term, slot, count = cnp.PyArray_SIZE(wanted)
        cdef Py_ssize_t n_kept = min(state.n_fields, <Py_ssize_t>MEAN)
        cdef cnp.ndarray coef = new_array(2, state.n_outputs, count), center = new_array(1, count)
        cdef cnp.ndarray intercept = new_array(1, state.n_outputs)
        cdef bint is_centred = state.rule != PLAIN
        for at in range(count):
            term = (<cnp.npy_intp*>cnp.PyArray_DATA(wanted))[at]
            if <size_t>term >= <size_t>state.n_terms:
                raise ValueError("A row has a term that the model lacks.")
            slot = state.slots[term]
            data_of(center)[at] = field_of(state, 0, MEAN)[slot] if is_centred and slot >= 0 else 0
            for k in range(state.n_outputs):
                data_of(coef)[k * count + at] = state.counters.scale * (
                    field_of(state, k, COEF)[slot] if slot >= 0
                    else state.records[(term * state.n_outputs + k) * n_kept + COEF]
                )
        for k in range(state.n_outputs):
            data_of(intercept)[k] = state.intercepts[k * n_kept + COEF]
            for slot in range(state.n_dense if is_centred else 0):
                data_of(intercept)[k] -= (
                    field_of(state, k, MEAN)[slot] * field_of(state, k, COEF)[slot]
                )
        return coef, intercept, center

    def run(
        self,
        Rows rows not None,
        const int32_t[::1] labels not None,
        const double[::1] weights,
        const double[::1] offsets,
        seed,
        double whole_weight=0,
    ):
        """One step a row, shuffled if there is a `seed`. `whole_weight` is given for an epoch.

        Returns None, or a row that is out of range. Then, as after Ctrl-C, a stream is as it was.
        """
        cdef State* state = &self.core
        cdef Batch batch
        cdef Py_ssize_t row, n_rows = rows.n_rows
        cdef bint fits = rows.n_terms == state.n_terms and labels.shape[0] == n_rows
        fits &= weights is None or weights.shape[0] == n_rows
        fits &= offsets is None or offsets.shape[0] == n_rows
        for row in range(labels.shape[0]):
            fits &= <size_t>labels[row] < <size_t>max(2, state.n_outputs)
        if not fits:
            raise ValueError("The rows do not suit this learner.")
        if n_rows == 0:
            return None
        batch.layout, batch.labels, batch.done = &rows.layout, &labels[0], 0
        batch.weights = batch.offsets = NULL
        if weights is not None:
            batch.weights = &weights[0]
        if offsets is not None:
            batch.offsets = &offsets[0]
        batch.order = make_permutation(n_rows, seed)
        draw_rows(&batch.order, batch.rows, 2 * AHEAD)
        self.reserve_slots(
            rows.layout.most_entries + min(rows.n_dense, state.n_terms - state.n_dense)
        )
        if whole_weight:
            return self.run_chunks(&batch, rows, whole_weight)

        self.before_batch = before = self.copy_part(self.touched_terms(rows))
        failed = -1
        try:
            failed = self.run_chunks(&batch, rows, 0)
        finally:
            self.before_batch = None
            if failed is not None:
                self.restore_part(before)
        return failed

    cdef tuple copy_part(self, terms):
        """All that steps can change, if their sparse terms are among these."""
        cdef State* state = &self.core
        cdef Py_ssize_t size = state.n_outputs * state.n_fields * state.stride
        cdef cnp.ndarray working = new_array(1, size)
        memcpy(data_of(working), state.working, size * sizeof(double))
        return terms, state.counters, working, self.intercepts.copy(), self.records[terms].copy()

    cdef restore_part(self, tuple part):
        terms, self.core.counters, working, self.intercepts[:], records = part
        memcpy(self.core.working, data_of(working), len(working) * sizeof(double))
        self.records[terms], self.cached = records, None

    cdef as_before_batch(self, read, tuple arguments=()):
        """Call `read` from a signal handler that has interrupted `run`.

        It sees none of the batch, so a checkpoint is valid whether or not the batch goes on.
        """
        before = self.before_batch
        now = self.copy_part(before[0])
        self.restore_part(before)
        self.before_batch = None
        try:
            return read(*arguments)
        finally:
            self.restore_part(now)
            self.before_batch = before

    cdef touched_terms(self, Rows rows):
        """An index of the records that these rows can change."""
        cdef State* state = &self.core
        cdef Py_ssize_t row, count = 0
        if state.n_dense == state.n_terms:
            return slice(0)
        cdef bint rescales = state.rule == PLAIN and self.may_rescale(rows.n_rows)
        if rescales or rows.n_rows * (rows.entries_per_row + rows.n_dense) > state.n_terms / 4:
            return slice(state.n_terms)
        terms = np.empty(
            <Py_ssize_t>(rows.n_rows * rows.entries_per_row) + 1 + rows.n_dense, np.intp
        )
        cdef Py_ssize_t[::1] out = terms
        for count in range(rows.layout.n_columns):
            out[count] = rows.layout.columns[count].term
        count = rows.layout.n_columns
        for row in range(rows.n_rows):
            count += read_entries(&rows.layout, row, &out[count], state.spare)
        return terms[:count]

    cdef bint may_rescale(self, Py_ssize_t n_rows) noexcept:
        """Whether so many steps could bring the scale below LEAST_SCALE, changing all terms."""
        cdef double most = n_rows * log(1 + self.core.learning_rate * self.core.l2)
        return log(self.core.counters.scale / LEAST_SCALE) <= most + 1

    cdef run_chunks(self, Batch* batch, Rows rows, double whole_weight):
        cdef State* state = &self.core
        cdef double cost = (
            (32 + max(state.n_dense, rows.n_dense) + 2 * rows.entries_per_row) * state.n_outputs
        )
        cdef Py_ssize_t failed = -1, chunk = 1 + <Py_ssize_t>(CHUNK_COST / cost)
        cdef PyThreadState* thread
        self.cached, state.whole_weight = None, whole_weight
        try:
            while batch.done < rows.n_rows and failed < 0:
                PyErr_CheckSignals()
                thread = release_gil(4 * cost * (rows.n_rows - batch.done))
                failed = run_steps(state, batch, min(rows.n_rows, batch.done + chunk))
                regain_gil(thread)
        finally:
            state.whole_weight = 0
        return None if failed < 0 else failed

    cdef int learn(self, const Row* row, Py_ssize_t label, double weight, double offset) except -1:
        """Take one step. Returns 0 if the row is out of range."""
        cdef State* state = &self.core
        cdef Py_ssize_t at
        self.reserve_slots(min(row.count, state.n_terms - state.n_dense))
        if row.terms == NULL:
            load_dense(state, row.values)
        else:
            begin_row(state)
            for at in range(row.count):
                add_entry(state, row.terms[at], row.values[at])
            end_row(state)
        if self.cached is not None:
            self.cached = None
        return step(state, label, weight, offset)


cdef inline bint losing(const State* state) noexcept:
    return state.rule == PLAIN and state.counters.cusum > LOSS_THRESHOLD
