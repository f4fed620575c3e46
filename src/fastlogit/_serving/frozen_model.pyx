"""A `LinearModel` and a reader of its rows, compiled. Scorers and catalogs both build on it."""

cimport cython
from libc.math cimport fabs

from fastlogit._kernels.row_reader cimport Row, RowReader

import numpy as np

from fastlogit._data.columns import as_level
from fastlogit._serving.linear_model import UNDETERMINED


cdef class FrozenModel:
    """It never changes, but for its counts of unseen levels."""

    def __cinit__(self, model):
        self.model, self.classes, self.unseen_counts = model, model.classes, {}
        self.is_choice = model.is_choice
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
        if model.checks is not None:
            self.n_checks = len(UNDETERMINED)
            if model.checks.shape != (self.n_checks, 2, 1 + self.n_terms):
                raise ValueError("The checks do not fit the model's terms.")
            moved = model.checks.copy()
            moved[:, 0, 0] -= moved[:, 0, 1:] @ model.center
            moved[:, 1, 0] += moved[:, 1, 1:] @ abs(model.center)
            self.checks, self.checks_at_zero = model.checks, moved

    cdef int count_unseen(self, RowReader reader, const Row* row) except -1:
        with cython.critical_section(self):
            return reader.count_unseen(row, self.unseen_counts)

    cdef (double, double) check_sums(self, const Row* row, Py_ssize_t cause) noexcept:
        """A row's sum for one check, and how far that may be from zero."""
        cdef bint is_sparse = row.terms != NULL and self.reader.is_plain  # It is not centred.
        cdef const double* blend = &self.checks[cause, 0, 0]
        if is_sparse:
            blend = &self.checks_at_zero[cause, 0, 0]
        cdef const double* slack = blend + 1 + self.n_terms
        cdef double value, total = blend[0], allowed = slack[0]
        cdef Py_ssize_t at, term
        for at in range(row.count):
            term = at if row.terms == NULL else row.terms[at]
            value = row.values[at] - (0 if is_sparse else self.center[term])
            total += value * blend[1 + term]
            allowed += fabs(value) * slack[1 + term]
        return total, allowed
