"""A `LinearModel` and a reader of its rows, compiled. Scorers and catalogs both build on it."""

cimport cython

from fastlogit._kernels.row_reader cimport Row, RowReader

import numpy as np

from fastlogit._data.columns import as_level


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

    cdef int count_unseen(self, RowReader reader, const Row* row) except -1:
        with cython.critical_section(self):
            return reader.count_unseen(row, self.unseen_counts)
