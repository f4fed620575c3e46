"""Scores one row at a time. A call is short, so it keeps the GIL."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from libc.math cimport exp, isfinite

from fastlogit._kernels.row_reader cimport UNSEEN, Row, RowReader
from fastlogit._kernels.shared.simd cimport (
    LANES, v_add, v_fma, v_load, v_sub, v_sum, v_zero, vec,
)

import numpy as np

from fastlogit._data.columns import as_level

cnp.import_array()

cdef extern from "Python.h":
    ctypedef struct CallableType "PyTypeObject":
        Py_ssize_t tp_vectorcall_offset
        size_t tp_flags
    size_t Py_TPFLAGS_HAVE_VECTORCALL
    Py_ssize_t PyVectorcall_NARGS(size_t count)


cdef inline vec add_terms(
    vec total, const double* values, const double* center, const double* coef, Py_ssize_t at
) noexcept nogil:
    return v_fma(v_sub(v_load(values + at), v_load(center + at)), v_load(coef + at), total)


cdef inline double centred_dot(
    const double* values, const double* center, const double* coef, Py_ssize_t count
) noexcept nogil:
    cdef vec a = v_zero(), b = v_zero(), c = v_zero(), d = v_zero()
    cdef Py_ssize_t at = 0
    cdef double rest = 0
    while at + 4 * LANES <= count:
        a = add_terms(a, values, center, coef, at)
        b = add_terms(b, values, center, coef, at + LANES)
        c = add_terms(c, values, center, coef, at + 2 * LANES)
        d = add_terms(d, values, center, coef, at + 3 * LANES)
        at += 4 * LANES
    while at < count:
        rest += (values[at] - center[at]) * coef[at]
        at += 1
    return v_sum(v_add(v_add(a, b), v_add(c, d))) + rest


cdef inline Py_ssize_t largest(const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t at, best = 0
    for at in range(1, count):
        if values[at] > values[best]:
            best = at
    return best


cdef object call_scorer(object scorer, PyObject** arguments, size_t flagged, PyObject* names):
    """Python's vectorcall protocol, which spares the usual call a tuple of arguments."""
    cdef Py_ssize_t at, count = PyVectorcall_NARGS(flagged)
    if count == 1 and names == NULL:
        return (<Scorer>scorer).probability(<object>arguments[0], 0)
    keywords = {}
    for at, name in enumerate(() if names == NULL else <tuple>names):
        keywords[name] = <object>arguments[count + at]
    return Scorer.__call__(scorer, *[<object>arguments[at] for at in range(count)], **keywords)


@cython.final
cdef class Scorer:
    """A model frozen for scoring: `scorer(row)` is the probability of `classes[1]`.

    With more than two classes it is an array, one probability a class. A row is a 1-D array, list,
    tuple or dict; a sparse row is `scorer(indices, values)`. Any number of threads can share one.
    """

    def __cinit__(self, model):
        self.model, self.classes, self.counts = model, model.classes, {}
        self.reader = RowReader(model.schema, as_level)
        self.center, self.intercept, self.coef = model.center, model.intercept, model.coef
        self.n_outputs, self.n_terms = self.intercept.shape[0], self.reader.n_terms
        if (
            self.n_outputs != (1 if len(self.classes) == 2 else len(self.classes))
            or self.center.shape[0] != self.n_terms
            or model.coef.shape != (self.n_outputs, self.n_terms)
        ):
            raise ValueError("The coefficients do not fit the model's terms and classes.")
        self.intercept_at_zero = model.intercept - np.einsum("kt,t->k", model.coef, model.center)
        self.vectorcall = call_scorer

    def __reduce__(self):
        return Scorer, (self.model,)

    def __repr__(self):
        return f"<Scorer of {self.reader.n_features} columns and {len(self.classes)} classes>"

    def __call__(self, row, values=None, *, double offset=0):
        return self.probability(row if values is None else (row, values), offset)

    def logit(self, row, values=None, *, double offset=0):
        """The logit of `classes[1]`; with more classes, an array."""
        cdef double logit
        if values is not None:
            row = row, values
        if self.n_outputs > 1:
            return self.all_logits(row, offset)
        self.logits(row, offset, &logit)
        return logit

    def predict(self, row, values=None, *, threshold=None, double offset=0):
        """The likeliest class; or `classes[1]` if its probability is above `threshold`."""
        cdef double logit
        cdef cnp.ndarray logits
        if values is not None:
            row = row, values
        if self.n_outputs > 1:
            if threshold is not None:
                raise ValueError(f"threshold needs two classes; there are {self.n_outputs}.")
            logits = self.all_logits(row, offset)
            return self.classes[largest(<double*>cnp.PyArray_DATA(logits), self.n_outputs)]
        self.logits(row, offset, &logit)
        if threshold is None:
            return self.classes[logit > 0]
        if not 0 <= <double>threshold <= 1:
            raise ValueError(f"threshold must be a number from 0 to 1, not {threshold!r}.")
        return self.classes[sigmoid(logit) > <double>threshold]

    def catalog(self, items, *, ids=None, label=None):
        """Prepare a table of candidates, whose `top` gives the best for a player.

        `items` holds some of the model's columns, and a player gives the others. `ids` names the
        column that identifies an item, or lists one id a row; by default it is the row's position.
        `label` is the class whose probability ranks them, by default the second of two.
        """
        from fastlogit._serving.catalog import make_catalog

        return make_catalog(self, self.model, items, ids, label)

    @property
    def unseen(self):
        """For each column that has met one, how many rows had a level that the model lacks."""
        with cython.critical_section(self):
            return self.counts.copy()

    cdef object probability(self, object x, double offset):
        cdef double logit, total = 0
        cdef Py_ssize_t k
        if self.n_outputs == 1:
            self.logits(x, offset, &logit)
            return sigmoid(logit)
        cdef cnp.ndarray result = self.all_logits(x, offset)
        cdef double* out = <double*>cnp.PyArray_DATA(result)
        logit = out[largest(out, self.n_outputs)]
        for k in range(self.n_outputs):
            out[k] = exp(out[k] - logit)
            total += out[k]
        for k in range(self.n_outputs):
            out[k] /= total
        return result

    cdef object all_logits(self, object x, double offset):
        cdef cnp.npy_intp size = self.n_outputs
        if offset != 0:
            raise ValueError("offset needs two classes: added to every logit, it cancels.")
        cdef cnp.ndarray result = cnp.PyArray_EMPTY(1, &size, cnp.NPY_FLOAT64, 0)
        self.logits(x, 0, <double*>cnp.PyArray_DATA(result))
        return result

    cdef int logits(self, object x, double offset, double* out) except -1:
        cdef Row row
        cdef Py_ssize_t k
        _owner = self.reader.read(x, &row)
        for k in range(self.n_outputs):
            out[k] = self.logit_of(&row, k) + offset
            if not isfinite(out[k]):
                self.reader.check(&row)
                if not isfinite(offset):
                    raise ValueError(f"offset must be finite, not {offset}.")
                raise ValueError("The logit is not finite: the coefficients are far too large.")
        if row.n_unseen:
            self.count_unseen(self.reader, &row)
        return 0

    cdef double logit_of(self, const Row* row, Py_ssize_t output) noexcept:
        cdef const double* coef = &self.coef[output, 0]
        cdef const double* center = &self.center[0]
        cdef double total = 0
        cdef Py_ssize_t at
        if row.terms == NULL:
            return self.intercept[output] + centred_dot(row.values, center, coef, row.count)
        if self.reader.is_plain:  # centring would fill a sparse row
            for at in range(row.count):
                total += row.values[at] * coef[row.terms[at]]
            return self.intercept_at_zero[output] + total
        for at in range(row.count):
            total += (row.values[at] - center[row.terms[at]]) * coef[row.terms[at]]
        return self.intercept[output] + total

    cdef int count_unseen(self, RowReader reader, const Row* row) except -1:
        cdef Py_ssize_t at
        for at in range(reader.n_features):
            if row.slots[at] == UNSEEN:
                name = reader.schema.features[at].name
                with cython.critical_section(self):
                    self.counts[name] = self.counts.get(name, 0) + 1
        return 0


cdef void enable_vectorcall() noexcept:
    cdef Scorer layout = None  # only its field's address is taken
    (<CallableType*><PyObject*>Scorer).tp_vectorcall_offset = (
        <char*>&layout.vectorcall - <char*><PyObject*>layout
    )
    (<CallableType*><PyObject*>Scorer).tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL


enable_vectorcall()
