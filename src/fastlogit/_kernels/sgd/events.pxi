# `learn_one`: a learner's adapter for single events, and the estimator's base, which has the lock.
#
# Needs learner.pxi: Learner, losing.

from fastlogit._kernels.row_reader cimport UNSEEN, Additions, Extent, Row, RowReader


@cython.final
cdef class EventLearner:
    """A learner, with a reader of its rows and each label's (code, weight), for `learn_one`.

    `unseen` counts, by column, the rows with a level that could not be added. If the stream
    `takes_new_fields`, a dict with other fields than the schema's is left to Python.
    """

    cdef Learner learner
    cdef RowReader reader
    cdef int offset_sign  # see `Schema`
    cdef dict labels, unseen
    cdef object new_controls  # for `Learner.resize`
    cdef bint takes_new_fields

    def __cinit__(
        self, Learner learner not None, RowReader reader not None, dict labels not None,
        dict unseen not None, bint takes_new_fields, new_controls,
    ):
        if reader.additions is None or not all(
            [0 <= code < max(2, learner.core.n_outputs) for code, _ in labels.values()]
        ) or reader.n_terms + reader.additions.extent.n_terms != learner.core.n_terms:
            raise ValueError("The reader or the labels do not suit this learner.")
        self.offset_sign = reader.schema.offset_sign
        self.learner, self.reader, self.labels, self.unseen = learner, reader, labels, unseen
        self.takes_new_fields, self.new_controls = takes_new_fields, new_controls

    def learn(self, x, y, double weight, double offset):
        """Learn an event, whatever its fields are. Returns False where `try_learn` does."""
        return bool(self.try_learn(x, y, weight, offset, False))

    cdef int try_learn(self, x, y, double weight, double offset, bint watches_fields) except -1:
        """Returns 0, with nothing changed, for a new label, or a column's first missing number."""
        cdef Additions additions = self.reader.additions
        cdef Extent before = additions.extent
        cdef bint learned = False
        known = self.labels.get(y)
        if known is None:
            return 0
        if watches_fields and type(x) is not dict:
            watches_fields = not cnp.PyArray_Check(x) and isinstance(x, Mapping)
            x = dict(x) if watches_fields else x
        try:
            learned = self.step(x, <tuple>known, weight, offset, watches_fields)
        except ValueError:
            if not watches_fields:  # Otherwise a field may be absent, which Python will see to.
                raise
        finally:
            if not learned:
                additions.shrink(before)
                self.learner.resize(self.reader.n_terms + before.n_terms)
        return learned

    cdef int step(
        self, x, tuple known, double weight, double offset, bint watches_fields
    ) except -1:
        cdef Row row
        cdef RowReader reader = self.reader
        cdef Py_ssize_t at
        _owner = reader.read(x, &row)
        if watches_fields and len(<dict>x) + row.n_absent != reader.n_features:
            return 0
        for at in range(reader.n_features if row.n_unseen else 0):
            if row.slots[at] == UNSEEN and reader.fields[at].positions == NULL:
                return 0
        if reader.n_terms + reader.additions.extent.n_terms != self.learner.core.n_terms:
            self.learner.resize(reader.n_terms + reader.additions.extent.n_terms, self.new_controls)
        if not self.learner.learn(&row, known[0], weight * <double>known[1], offset):
            reader.check(&row)
            raise ValueError("The row is too large for this model: its sums would overflow.")
        if row.n_unseen:
            reader.count_unseen(&row, self.unseen)
        return 1


cdef class OnlineBase:
    """The estimator's base, so that `learn_one` needs no Python frame."""

    cdef cython.pymutex lock
    cdef unsigned long holder  # the thread that holds the lock, or 0
    cdef EventLearner event_learner

    def _set_event_learner(self, EventLearner event_learner):
        """Send the next events to `event_learner` or, if it is None, to `_learn_unusual`."""
        self.event_learner = event_learner

    def _locked(self, function, *arguments):
        """Call a function that reads the model, while no other thread learns.

        A signal handler, or a row's own code, may come here while its thread holds the lock.
        """
        if self.holder == PyThread_get_thread_ident():
            return function(*arguments)
        return self._exclusively(function, *arguments)

    def _exclusively(self, function, *arguments):
        """Call a function that changes the model, while nothing else uses it."""
        self.acquire()
        try:
            return function(*arguments)
        finally:
            self.release()

    cdef int acquire(self) except -1:
        cdef unsigned long thread = PyThread_get_thread_ident()
        if self.holder == thread:
            raise RuntimeError(
                "The model cannot learn here, inside another of its own calls. A signal handler or "
                "a row may only read it."
            )
        self.lock.acquire()
        self.holder = thread
        return 0

    cdef void release(self) noexcept:
        self.holder = 0
        self.lock.release()

    def learn_one(self, x, y, sample_weight=1.0, *, offset=None):
        """Learn from one event: a row and its label.

        A bad event raises an error and changes nothing.

        Parameters
        ----------
        x : dict, sequence, ndarray or object
            The row, in any form that a scorer takes.
        y : object
            Its label.
        sample_weight : float, default=1.0
            Its weight.
        offset : float, optional
            A value that is added to its logit. For two classes, and needed if the fit had one.

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.SGDLogisticRegression().fit([[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1])
        >>> model.learn_one([2.5], 1)
        """
        cdef double shift = 0
        cdef EventLearner events
        cdef bint usual, was_losing, is_losing
        self.acquire()
        try:
            events = self.event_learner
            if type(sample_weight) is int:
                sample_weight = float(sample_weight)
            usual = (
                events is not None
                and type(sample_weight) is float
                and 0 <= <double>sample_weight <= 1e100
                and not isinstance(y, (cnp.ndarray, list))
            )
            if usual and offset is not None:
                shift = offset if isinstance(offset, float) else float("nan")
                usual = fabs(shift) <= 1e100 and events.learner.core.n_outputs == 1
                if events.offset_sign < 0:
                    shift = -shift
            elif usual:
                usual = not events.offset_sign
            was_losing = events is not None and losing(&events.learner.core)
            usual = usual and events.try_learn(x, y, sample_weight, shift, events.takes_new_fields)
            if not usual:
                self._learn_unusual(x, y, sample_weight, offset)
            is_losing = self.event_learner is not None and losing(&self.event_learner.learner.core)
        finally:
            self.release()
        if is_losing and not was_losing:
            self._warn_of_loss()
