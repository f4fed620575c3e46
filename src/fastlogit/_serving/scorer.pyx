"""Scores one row at a time. A call is short, so it keeps the GIL."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from libc.math cimport exp, fabs, isfinite

from fastlogit._kernels.row_reader cimport Row
from fastlogit._serving.frozen_model cimport FrozenModel, logit_of, sigmoid

from fastlogit._public import public
from fastlogit._serving.linear_model import UNDETERMINED
from fastlogit._sources.arguments import OFFSET_NEEDED
from fastlogit._warnings import warn

cnp.import_array()

cdef str NEEDS_RIVALS = (
    "In a conditional logit, a row's chance depends on the others that are offered. Use "
    "catalog(items).top(player), or logit(row)."
)

cdef extern from "Python.h":
    ctypedef struct CallableType "PyTypeObject":
        Py_ssize_t tp_vectorcall_offset
        size_t tp_flags
    size_t Py_TPFLAGS_HAVE_VECTORCALL
    Py_ssize_t PyVectorcall_NARGS(size_t count)


ctypedef object (*Vectorcall)(object, PyObject**, size_t, PyObject*)


cdef inline Py_ssize_t argmax(const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t at, best = 0
    for at in range(1, count):
        if values[at] > values[best]:
            best = at
    return best


cdef object call_scorer(object scorer, PyObject** arguments, size_t flagged, PyObject* names):
    """Python's vectorcall protocol, which spares the usual call a tuple of arguments."""
    cdef Py_ssize_t at, count = PyVectorcall_NARGS(flagged)
    if count == 1 and names == NULL:
        return (<Scorer>scorer).probability(<object>arguments[0], None)
    keywords = {}
    for at, name in enumerate(() if names == NULL else <tuple>names):
        keywords[name] = <object>arguments[count + at]
    return Scorer.__call__(scorer, *[<object>arguments[at] for at in range(count)], **keywords)


@cython.final
cdef class Scorer(FrozenModel):
    """A fitted model, frozen for scoring one row at a time. A model's `scorer()` makes one.

    `scorer(row)` is the probability of `classes[1]`. With more than two classes it is an array,
    with the probability of each. A row is a 1-D array, list or tuple, read by position, or a dict
    or other object, read by name. A sparse row is `scorer(indices, values)`. With two classes,
    `offset=` is added to the logit, and is needed if the fit had one. Any number of threads can
    share a scorer.

    Attributes
    ----------
    classes : tuple
        The labels, in the order of the probabilities.
    unseen : dict
        By column, how many rows had a level that the model lacks.

    Examples
    --------
    >>> import fastlogit as fl
    >>> X = {"role": ["mage"] * 4 + ["rogue"] * 4}
    >>> scorer = fl.Logit().fit(X, [1, 1, 1, 0, 1, 0, 0, 0]).scorer()
    >>> round(scorer({"role": "mage"}), 3)
    0.75
    >>> round(scorer.logit({"role": "rogue"}), 3)
    -1.099
    >>> scorer.predict({"role": "rogue"}, threshold=0.2)
    1
    """

    cdef Vectorcall vectorcall
    cdef int offset_sign  # see `Schema`
    cdef object explainer
    cdef object __weakref__

    def __cinit__(self, model):
        self.vectorcall, self.offset_sign = call_scorer, model.schema.offset_sign

    def __reduce__(self):
        from fastlogit._serving.pickles import encode_linear_model

        return restore_scorer, (encode_linear_model(self.model),)

    def __repr__(self):
        return f"<Scorer of {self.reader.n_features} columns and {len(self.classes)} classes>"

    def __call__(self, row, values=None, *, offset=None):
        return self.probability(row if values is None else (row, values), offset)

    def logit(self, row, values=None, *, offset=None):
        """The logit of one row.

        Parameters
        ----------
        row : array, list, tuple or dict
            One row or, with `values`, the indices of a sparse row.
        values : array or list, optional
            The values of a sparse row.
        offset : float, optional
            Added to the logit. For two classes, and needed if the fit had one.

        Returns
        -------
        float or ndarray
            The logit of `classes[1]` or, with more than two classes, that of each.
        """
        cdef double logit
        if values is not None:
            row = row, values
        if self.n_outputs > 1:
            return self.all_logits(row, offset)
        self.logits(row, offset, &logit)
        return logit

    def predict(self, row, values=None, *, threshold=None, offset=None):
        """The predicted class of one row.

        Parameters
        ----------
        row : array, list, tuple or dict
            One row or, with `values`, the indices of a sparse row.
        values : array or list, optional
            The values of a sparse row.
        threshold : float, optional
            Predict `classes[1]` if its probability is above this. It needs two classes. By
            default, the likeliest class is predicted.
        offset : float, optional
            Added to the logit. For two classes, and needed if the fit had one.

        Returns
        -------
        object
            One of `classes`.
        """
        cdef double logit
        cdef cnp.ndarray logits
        if self.is_choice:
            raise TypeError(NEEDS_RIVALS)
        if values is not None:
            row = row, values
        if self.n_outputs > 1:
            if threshold is not None:
                raise ValueError(f"threshold needs two classes; there are {self.n_outputs}.")
            logits = self.all_logits(row, offset)
            return self.classes[argmax(<double*>cnp.PyArray_DATA(logits), self.n_outputs)]
        self.logits(row, offset, &logit)
        if threshold is None:
            return self.classes[logit > 0]
        if not 0 <= <double>threshold <= 1:
            raise ValueError(f"threshold must be a number from 0 to 1, not {threshold!r}.")
        return self.classes[sigmoid(logit) > <double>threshold]

    def is_determined(self, row, values=None):
        """Whether the fit's data determine this row's logit. Scoring warns where they do not.

        That happens only with a `Logit`: in an empty cell of an interaction, in a row that breaks
        a relation among aliased columns, or where a diverging term counts.

        Parameters
        ----------
        row : array, list, tuple, dict or object
            One row or, with `values`, the indices of a sparse row.
        values : array or list, optional
            The values of a sparse row.

        Returns
        -------
        bool

        Examples
        --------
        >>> import fastlogit as fl
        >>> fl.Logit().fit([[1], [2], [3], [4]], [0, 1, 0, 1]).scorer().is_determined([5])
        True
        """
        cdef Row read
        cdef Py_ssize_t cause
        if self.is_choice:
            raise TypeError(NEEDS_RIVALS)
        if values is not None:
            row = row, values
        _owner = self.reader.read(row, &read)
        self.reader.check(&read)
        for cause in range(self.n_checks):
            if self.fails_check(&read, cause):
                return False
        return True

    def explain(self, row, values=None, *, offset=None):
        """Each attribute's share of one row's logit, against a typical row.

        Parameters
        ----------
        row : array, list, tuple, dict or object
            One row or, with `values`, the indices of a sparse row.
        values : array or list, optional
            The values of a sparse row.
        offset : float, optional
            Added to the logit, under the key "offset". It needs two classes.

        Returns
        -------
        dict
            "intercept" is the logit of a typical row. Each column, function and interaction then
            has what this row adds to that, so the values sum to `logit(row)`. With more than two
            classes, each is an array. A sparse row lists only its own columns.

        Examples
        --------
        >>> import fastlogit as fl
        >>> X = {"role": ["mage"] * 4 + ["rogue"] * 4}
        >>> scorer = fl.Logit().fit(X, [1, 1, 1, 0, 1, 0, 0, 0]).scorer()
        >>> round(scorer.explain({"role": "mage"})["role"], 3)
        1.099
        """
        if self.explainer is None:
            from fastlogit._serving.explanation import Explainer

            self.explainer = Explainer(self.model)
        if values is not None:
            row = row, values
        self.logit(row, offset=offset)  # It refuses a bad row or offset, and counts unseen levels.
        if offset is not None and self.offset_sign < 0:
            offset = -offset
        return self.explainer.shares(*self.reader.entries(row), offset)

    def catalog(self, items, *, ids=None, label=None, offset=None):
        """Prepare a table of candidates, whose `top` gives the best for a player.

        Parameters
        ----------
        items : data frame, dict of columns or list of dicts
            Some of the model's columns, with a row for each item. A player gives the others.
        ids : str or sequence, optional
            The column that identifies an item, or an id for each. By default, an item's id is
            the position of its row.
        label : object, optional
            The class whose probability ranks the items. By default it is the second of two.
        offset : float or sequence, optional
            Added to each item's logit. It is needed if the fit had one.

        Returns
        -------
        Catalog
            Its docstring has an example.
        """
        from fastlogit._serving.catalog import make_catalog

        return make_catalog(self, self.model, items, ids, label, offset)

    @property
    def unseen(self):
        """For each column that has met one, how many rows had a level that the model lacks."""
        with cython.critical_section(self):
            return self.unseen_counts.copy()

    cdef object probability(self, object x, object offset):
        cdef double logit, total = 0
        cdef Py_ssize_t k
        if self.is_choice:
            raise TypeError(NEEDS_RIVALS)
        if self.n_outputs == 1:
            self.logits(x, offset, &logit)
            return sigmoid(logit)
        cdef cnp.ndarray result = self.all_logits(x, offset)
        cdef double* out = <double*>cnp.PyArray_DATA(result)
        logit = out[argmax(out, self.n_outputs)]
        for k in range(self.n_outputs):
            out[k] = exp(out[k] - logit)
            total += out[k]
        for k in range(self.n_outputs):
            out[k] /= total
        return result

    cdef object all_logits(self, object x, object offset):
        cdef cnp.npy_intp size = self.n_outputs
        if offset is not None and <double>offset != 0:
            raise ValueError("offset needs two classes: added to every logit, it cancels.")
        cdef cnp.ndarray result = cnp.PyArray_EMPTY(1, &size, cnp.NPY_FLOAT64, 0)
        self.logits(x, None, <double*>cnp.PyArray_DATA(result))
        return result

    cdef int logits(self, object x, object given, double* out) except -1:
        cdef Row row
        cdef Py_ssize_t k
        cdef double offset = 0
        if given is not None:
            offset = -<double>given if self.offset_sign < 0 else <double>given
        elif self.offset_sign:
            raise ValueError(OFFSET_NEEDED)
        _owner = self.reader.read(x, &row)
        for k in range(self.n_outputs):
            out[k] = logit_of(self, &row, k) + offset
            if not isfinite(out[k]):
                self.reader.check(&row)
                if not isfinite(offset):
                    raise ValueError(f"offset must be finite, not {given}.")
                raise ValueError("The logit is not finite: the coefficients are far too large.")
        if row.n_unseen:
            self.count_unseen(self.reader, &row)
        if self.n_checks and not self.is_choice:
            self.warn_if_undetermined(&row)
        return 0

    cdef int warn_if_undetermined(self, const Row* row) except -1:
        cdef Py_ssize_t cause
        for cause in range(self.n_checks):
            if self.fails_check(row, cause):
                category, reason = UNDETERMINED[cause]
                warn(f"The data do not determine the logit of this row: {reason}.", category)
        return 0

    cdef bint fails_check(self, const Row* row, Py_ssize_t cause) noexcept:
        cdef double total, allowed
        total, allowed = self.check_sums(row, cause)
        return fabs(total) > allowed


@public
def restore_scorer(state):
    """Only pickles call this. A compiled class cannot itself go by a public name."""
    from fastlogit._serving.pickles import decode_linear_model

    return Scorer(decode_linear_model(state))


cdef void enable_vectorcall() noexcept:
    """Tell Python where a scorer keeps `call_scorer`. Cython has no syntax for this."""
    cdef Scorer layout = None  # Only its field's address is taken, so None will do.
    (<CallableType*><PyObject*>Scorer).tp_vectorcall_offset = (
        <char*>&layout.vectorcall - <char*><PyObject*>layout
    )
    (<CallableType*><PyObject*>Scorer).tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL


enable_vectorcall()
