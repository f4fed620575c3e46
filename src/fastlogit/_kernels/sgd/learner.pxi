# The objects that Python sees: a learner's state, and the estimator's compiled base class.

cdef dict RULES = {"plain": PLAIN, "ftrl": FTRL, "anchored": ANCHORED}
cdef double CHUNK_COST = 1e7  # terms × outputs stepped between two chances for Ctrl-C
cdef double LOSS_ALARM = 50  # the loss beyond guessing at which the plain rule is reported


@cython.final
cdef class Learner:
    """A `Rule` and its `Stream` of `_solvers.stream`. It has no lock: `Live` holds that."""

    cdef Desk desk
    cdef Arena arena
    cdef cnp.ndarray intercepts, records, slots, dense
    cdef object cached
    cdef readonly object rule

    def __cinit__(self, rule, stream):
        cdef Desk* desk = &self.desk
        self.rule = rule
        desk.rule, desk.fit_intercept = RULES[rule.name], rule.fit_intercept
        desk.l1, desk.l2, desk.learning_rate = rule.l1, rule.l2, rule.learning_rate
        desk.tally.n_rows, desk.tally.weight, desk.tally.alarm, desk.tally.scale = stream.tally
        desk.n_fields = 1 if desk.rule == PLAIN else FIELDS
        cdef const double[:, :, ::1] fields = stream.fields
        if fields.shape[0] != desk.n_fields or not fields.shape[1] or not fields.shape[2]:
            raise ValueError("The state does not suit the update rule.")
        desk.n_outputs, desk.n_terms = fields.shape[1], fields.shape[2] - 1
        desk.guess_loss = log(max(2, desk.n_outputs))
        self.dense = np.array(stream.dense, np.bool)
        if self.dense.ndim != 1 or len(self.dense) != desk.n_terms:
            raise ValueError("The state needs one flag a term.")
        cdef Py_ssize_t n_kept = min(desk.n_fields, <Py_ssize_t>MEAN), term
        self.intercepts = np.empty((desk.n_outputs, n_kept))
        self.records = np.zeros((desk.n_terms, desk.n_outputs, n_kept))
        self.slots = np.empty(desk.n_terms, np.int32)
        desk.intercepts = <double*>cnp.PyArray_DATA(self.intercepts)
        desk.records = <double*>cnp.PyArray_DATA(self.records)
        desk.slots = <int32_t*>cnp.PyArray_DATA(self.slots)
        cdef const char* dense = cnp.PyArray_BYTES(self.dense)
        for term in range(desk.n_terms):
            desk.slots[term] = <int32_t>desk.n_dense if dense[term] else -1
            desk.n_dense += dense[term] != 0
        desk.front = padded(desk.n_dense)
        self.make_room(0)
        self.exchange(<double*>&fields[0, 0, 0], desk.n_fields, False)

    def __dealloc__(self):
        free(self.arena.memory)

    cdef int make_room(self, Py_ssize_t n_entries) except -1:
        """Widen the desk for a row that lists so many sparse terms."""
        cdef Desk* desk = &self.desk
        if desk.front + n_entries + LANES <= desk.stride:
            return 0
        cdef Py_ssize_t at, n_lines = desk.n_outputs * desk.n_fields
        cdef Py_ssize_t stride = row_length(desk.front + n_entries + n_entries // 4 + LANES)
        cdef Arena arena = Arena(NULL, NULL, 0)
        cdef double* lines = reserve_zeros(&arena, (n_lines + 6) * stride + NOTES * desk.n_outputs)
        for at in range(n_lines if desk.stride else 0):
            memcpy(lines + at * stride, desk.lines + at * desk.stride, desk.front * sizeof(double))
        free(self.arena.memory)
        self.arena, desk.stride, desk.lines = arena, stride, lines
        desk.x = lines + n_lines * stride
        desk.other_x, desk.spare = desk.x + stride, desk.x + 2 * stride
        desk.terms = <Py_ssize_t*>(desk.x + 3 * stride)
        desk.other_terms, desk.spare_terms = desk.terms + stride, desk.terms + 2 * stride
        desk.notes = desk.x + 6 * stride
        return 0

    cdef void exchange(self, double* fields, Py_ssize_t n_fields, bint outward) noexcept:
        """Copy the first fields to or from an array shaped (fields, outputs, 1 + terms)."""
        cdef Desk* desk = &self.desk
        cdef Py_ssize_t field, k, term, n_kept = min(desk.n_fields, <Py_ssize_t>MEAN)
        cdef Py_ssize_t width = desk.n_terms + 1
        cdef double* outer
        cdef double* inner
        for term in range(-1, desk.n_terms):
            for k in range(desk.n_outputs):
                for field in range(n_fields):
                    if term >= 0 and desk.slots[term] >= 0:
                        inner = line_of(desk, k, field) + desk.slots[term]
                    elif field == MEAN:
                        continue
                    elif term >= 0:
                        inner = desk.records + (term * desk.n_outputs + k) * n_kept + field
                    else:
                        inner = desk.intercepts + k * n_kept + field
                    outer = fields + (field * desk.n_outputs + k) * width + 1 + term
                    if outward:
                        outer[0] = inner[0]
                    else:
                        inner[0] = outer[0]

    @property
    def n_rows(self):
        return int(self.desk.tally.n_rows)

    @property
    def is_losing(self):
        """Whether the plain rule has lately done clearly worse than guessing."""
        return losing(&self.desk)

    def state(self):
        """Copies of the parts of a `Stream`."""
        cdef Tally tally = self.desk.tally
        cdef cnp.ndarray fields = np.zeros(
            (self.desk.n_fields, self.desk.n_outputs, self.desk.n_terms + 1)
        )
        self.exchange(<double*>cnp.PyArray_DATA(fields), self.desk.n_fields, True)
        return fields, self.dense.copy(), (tally.n_rows, tally.weight, tally.alarm, tally.scale)

    def coefficients(self):
        """(coef, intercept, center), read-only, on the columns as given."""
        cdef Desk* desk = &self.desk
        if self.cached is not None:
            return self.cached
        cdef cnp.ndarray theta = new_array(2, desk.n_outputs, desk.n_terms + 1)
        self.exchange(<double*>cnp.PyArray_DATA(theta), 1, True)
        coef, intercept = theta[:, 1:] * desk.tally.scale, theta[:, 0].copy()
        center = np.zeros(desk.n_terms)
        cdef double[::1] intercepts = intercept, centers = center
        cdef Py_ssize_t k, term, slot
        for term in range(desk.n_terms if desk.rule != PLAIN else 0):
            slot = desk.slots[term]
            if slot >= 0:
                centers[term] = line_of(desk, 0, MEAN)[slot]
                for k in range(desk.n_outputs):
                    intercepts[k] -= line_of(desk, k, MEAN)[slot] * line_of(desk, k, COEF)[slot]
        for array in (coef, intercept, center):
            array.flags.writeable = False
        self.cached = coef, intercept, center
        return self.cached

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
        cdef Desk* desk = &self.desk
        cdef Batch batch
        cdef Py_ssize_t row, n_rows = rows.n_rows
        cdef bint fits = rows.n_terms == desk.n_terms and labels.shape[0] == n_rows
        fits &= weights is None or weights.shape[0] == n_rows
        fits &= offsets is None or offsets.shape[0] == n_rows
        for row in range(labels.shape[0]):
            fits &= <size_t>labels[row] < <size_t>max(2, desk.n_outputs)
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
        batch.order = make_order(n_rows, seed)
        draw_rows(&batch.order, batch.rows, 2 * AHEAD)
        self.make_room(rows.layout.most_entries + min(rows.n_dense, desk.n_terms - desk.n_dense))
        if whole_weight:
            return self.advance(&batch, rows, whole_weight)

        cdef Tally tally = desk.tally
        cdef Py_ssize_t size = desk.n_outputs * desk.n_fields * desk.stride
        cdef cnp.ndarray lines = new_array(1, size)
        memcpy(doubles(lines, size), desk.lines, size * sizeof(double))
        touched = self.touched_terms(rows)
        intercepts, records = self.intercepts.copy(), self.records[touched].copy()
        failed = -1
        try:
            failed = self.advance(&batch, rows, 0)
        finally:
            if failed is not None:
                desk.tally = tally
                memcpy(desk.lines, doubles(lines, size), size * sizeof(double))
                self.intercepts[:], self.records[touched] = intercepts, records
        return failed

    cdef touched_terms(self, Rows rows):
        """An index of the records that these rows can change."""
        cdef Desk* desk = &self.desk
        cdef Py_ssize_t row, count = 0
        if desk.n_dense == desk.n_terms:
            return slice(0)
        cdef bint rescales = desk.rule == PLAIN and self.may_rescale(rows.n_rows)
        if rescales or rows.n_rows * (rows.entries_per_row + rows.n_dense) > desk.n_terms / 4:
            return slice(None)
        terms = np.empty(
            <Py_ssize_t>(rows.n_rows * rows.entries_per_row) + 1 + rows.n_dense, np.intp
        )
        cdef Py_ssize_t[::1] out = terms
        for count in range(rows.layout.n_columns):
            out[count] = rows.layout.columns[count].term
        count = rows.layout.n_columns
        for row in range(rows.n_rows):
            count += read_entries(&rows.layout, row, &out[count], desk.spare)
        return terms[:count]

    cdef bint may_rescale(self, Py_ssize_t n_rows) noexcept:
        """No row's share of the penalty is above 1."""
        cdef double most = n_rows * log(1 + self.desk.learning_rate * self.desk.l2)
        return log(self.desk.tally.scale / LEAST_SCALE) <= most + 1

    cdef advance(self, Batch* batch, Rows rows, double whole_weight):
        cdef Desk* desk = &self.desk
        cdef double cost = (
            (32 + max(desk.n_dense, rows.n_dense) + 2 * rows.entries_per_row) * desk.n_outputs
        )
        cdef Py_ssize_t failed = -1, chunk = 1 + <Py_ssize_t>(CHUNK_COST / cost)
        cdef PyThreadState* state
        self.cached, desk.whole_weight = None, whole_weight
        try:
            while batch.done < rows.n_rows and failed < 0:
                PyErr_CheckSignals()
                state = release_gil(4 * cost * (rows.n_rows - batch.done))
                failed = visit(desk, batch, min(rows.n_rows, batch.done + chunk))
                regain_gil(state)
        finally:
            desk.whole_weight = 0
        return None if failed < 0 else failed

    cdef int learn(self, const Row* row, Py_ssize_t label, double weight, double offset) except -1:
        """One step; 0 if the row is out of range."""
        cdef Desk* desk = &self.desk
        cdef Py_ssize_t at
        self.make_room(min(row.count, desk.n_terms - desk.n_dense))
        if row.terms == NULL:
            load_dense(desk, row.values)
        else:
            begin_row(desk)
            for at in range(row.count):
                put(desk, row.terms[at], row.values[at])
            end_row(desk)
        if self.cached is not None:
            self.cached = None
        return step(desk, label, weight, offset)


cdef inline bint losing(const Desk* desk) noexcept:
    return desk.rule == PLAIN and desk.tally.alarm > LOSS_ALARM


@cython.final
cdef class Listener:
    """What `learn_one` needs: a learner, a reader of its rows, and each label's (code, weight)."""

    cdef Learner learner
    cdef RowReader reader
    cdef dict labels

    def __cinit__(self, Learner learner not None, RowReader reader not None, dict labels not None):
        if reader.n_terms != learner.desk.n_terms or not all(
            [0 <= code < max(2, learner.desk.n_outputs) for code, _ in labels.values()]
        ):
            raise ValueError("The reader or the labels do not suit this learner.")
        self.learner, self.reader, self.labels = learner, reader, labels

    def hear(self, x, y, double weight, double offset):
        """Learn an event. False, with nothing changed, if its label or one of its levels is new."""
        return bool(self.take(x, y, weight, offset))

    cdef int take(self, x, y, double weight, double offset) except -1:
        cdef Row row
        known = self.labels.get(y)
        if known is None:
            return 0
        _owner = self.reader.read(x, &row)
        if row.n_unseen:
            return 0
        weight *= <double>(<tuple>known)[1]
        if not self.learner.learn(&row, (<tuple>known)[0], weight, offset):
            self.reader.check(&row)
            raise ValueError("The row is too large for this model: its sums would overflow.")
        return 1


cdef class Live:
    """The estimator's base, so that `learn_one` needs no Python frame."""

    cdef cython.pymutex lock
    cdef Listener listener

    def _listen(self, Listener listener):
        """Give the next events to `listener` or, if it is None, to `_learn_unusual`."""
        self.listener = listener

    def _locked(self, function, *arguments):
        """Call a function while nothing else learns or takes a snapshot."""
        with self.lock:
            return function(*arguments)

    def learn_one(self, x, y, sample_weight=1.0, *, offset=None):
        """Learn from one event: a row, as a scorer takes it, and its label.

        `offset` is added to its logit. A bad event raises an error and changes nothing.
        """
        cdef double shift = 0
        cdef Listener listener
        cdef bint usual, was_losing, is_losing
        with self.lock:
            listener = self.listener
            if type(sample_weight) is int:
                sample_weight = float(sample_weight)
            usual = (
                listener is not None
                and type(sample_weight) is float
                and 0 <= <double>sample_weight <= 1e100
                and not isinstance(y, (cnp.ndarray, list))
            )
            if usual and offset is not None:
                shift = offset if isinstance(offset, float) else float("nan")
                usual = fabs(shift) <= 1e100 and listener.learner.desk.n_outputs == 1
            was_losing = listener is not None and losing(&listener.learner.desk)
            if not (usual and listener.take(x, y, sample_weight, shift)):
                self._learn_unusual(x, y, sample_weight, offset)
            is_losing = self.listener is not None and losing(&self.listener.learner.desk)
        if is_losing and not was_losing:
            self._warn_of_loss()
