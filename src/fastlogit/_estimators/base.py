"""What every fitted model has: terms, predictions, a scorer and exports.

What only a fit needs is imported where it is used, so a process that only serves starts sooner.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fastlogit._data.arrays import is_dask, is_sparse
from fastlogit._data.entries import as_sparse
from fastlogit._data.inputs import TableOptions, make_design
from fastlogit._data.schema import Schema
from fastlogit._data.unseen import warn_of_unseen
from fastlogit._estimators.persistence import Persistent
from fastlogit._kernels.linalg import to_theta
from fastlogit._kernels.passes import predict_few
from fastlogit._parameters import check_count, check_flag, check_threads
from fastlogit._sources.arguments import Arguments
from fastlogit._sources.few_rows import (
    Few,
    Unseen,
    is_few,
    predict_entries,
    predict_far_from_zero,
    read_entries,
)
from fastlogit._sources.predict import Output
from fastlogit._sources.predictor import Predictor, accuracy
from fastlogit._typing import Array, Floats

if TYPE_CHECKING:
    from onnx import ModelProto
    from scipy.sparse import csr_array

    from fastlogit._fitting.reduction import WideMoments
    from fastlogit._serving.files import Path
    from fastlogit._serving.linear_model import LinearModel
    from fastlogit._serving.scorer import Scorer
    from fastlogit._sources.training import ReadOptions

# The schema, the classes, the centre, and θ with its intercept at that centre. It is a plain tuple,
# since building a record would add a fifth to the time of predicting one row.
Coefficients: TypeAlias = "tuple[Schema, Array, Floats, Floats]"


class LinearClassifier(Persistent):
    """A fit sets its attributes all at once, at the very end, so that a failure changes nothing."""

    fit_intercept: bool
    n_threads: int | None
    formula: str | None
    categorical: Any
    interactions: Any
    missing: str
    min_count: int

    n_iter_: int
    converged_: bool
    gap_: float
    history_: Floats
    _curvature: Floats | WideMoments

    def _wants_intercept(self) -> bool:
        """Whether the next fit has an intercept. A formula's `- 1` takes it away."""
        wanted = check_flag("fit_intercept", self.fit_intercept)
        if not wanted or self.formula is None:
            return wanted
        from fastlogit._data.formulas import outline_formula

        return outline_formula(self.formula).has_intercept

    def _has_intercept(self) -> bool:
        """The same for a fitted model, which may have been loaded where formulaic is absent."""
        return check_flag("fit_intercept", self.fit_intercept) and self._schema.allows_intercept

    def _absorbs(self) -> bool:
        """Whether the next fit absorbs some columns."""
        return False

    def _read_options(
        self,
        drop_reference: bool = False,
        reference: Any = None,
        features: Any = None,
        is_penalized: bool = False,
    ) -> ReadOptions:
        from fastlogit._sources import training

        if self.formula is not None:
            from fastlogit._data.formulas import check_formula

            other_ways = {"features": features, "interactions": self.interactions}
            check_formula(self.formula, self._absorbs(), **other_ways)
        table = TableOptions(
            *(self.categorical, self.interactions, self.missing, drop_reference, reference),
            *(self.formula, check_count("min_count", self.min_count), is_penalized),
        )
        n_threads = check_threads(self.n_threads)
        return training.ReadOptions(table, n_threads, features)

    def _coefficients(self) -> Coefficients:
        """What predictions, scorers and exports read. A model that learns gives one instant's."""
        schema, classes, coef, intercept, center = self._common_attributes()
        return schema, classes, center, to_theta(coef, intercept, center)

    def _current_schema(self) -> Schema:
        """The schema of `coef_`, which for a model that learns has all the levels met so far."""
        self._check_fitted()
        return self._schema

    def _counts_successes(self) -> bool:
        """Whether y was fitted as counts of successes, which `score` must not take for labels."""
        return False

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the model reads."""
        self._check_fitted()
        return self._schema.n_features

    @property
    def feature_names_in_(self) -> Array:
        """The names of those columns. It exists only if all their labels were text."""
        self._check_fitted()
        if self._schema.feature_names is None or not self._schema.text_labels:
            raise AttributeError("feature_names_in_ exists only after a fit on text labels.")
        return np.array(self._schema.feature_names, dtype=object)

    @property
    def terms_(self) -> list[str]:
        """The intercept, if one was fitted, and then what each column of `coef_` stands for."""
        names = self._current_schema().term_names()
        return ["intercept"] * self._has_intercept() + names

    @property
    def feature_importances_(self) -> Floats:
        """For each column that the model reads, how much its terms move the logit."""
        from fastlogit._fitting.importances import column_importances

        return column_importances(self._current_schema(), self.coef_, *self._term_spreads())

    def _term_spreads(self) -> tuple[Floats, Floats]:
        """Each term's mean and variance in the fit, where a row counts by its curvature."""
        from fastlogit._fitting.importances import term_spreads

        return term_spreads(np.asarray(self._curvature), self._center)

    def design_matrix(self, X: Any) -> csr_array:
        """The terms of some rows, which is what `coef_` multiplies. It needs SciPy.

        Parameters
        ----------
        X : array, sparse matrix or table of shape (rows, columns)
            New rows. Named columns are matched by name.

        Returns
        -------
        scipy.sparse.csr_array of shape (rows, terms)
            Its columns are those of `coef_`, so it has none for the intercept. It stores no zeros
            and no term twice, unless X is sparse and does.

        Examples
        --------
        >>> import fastlogit as fl
        >>> X = {"gold": [1, 2, 3, 4], "role": ["mage", "mage", "knight", "knight"]}
        >>> model = fl.LogisticRegression().fit(X, [0, 1, 0, 1])
        >>> model.design_matrix({"gold": [5], "role": ["mage"]}).toarray()
        array([[5., 0., 1.]])
        """
        from scipy.sparse import csr_array

        design = make_design(X, self._current_schema(), type(self).__name__)
        design.check_finite()
        shape = design.n_rows, design.n_terms
        values, terms, indptr = as_sparse(design)
        if is_sparse(X):  # The design has its own `indptr` already.
            values, terms = values.astype(np.float64), terms.copy()
        matrix = csr_array((values, terms, indptr), shape, np.float64)
        if design.sparse is not None and not is_sparse(X):  # A list may hold a level twice.
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
        return matrix

    def _predictor(self, coefficients: Coefficients) -> Predictor:
        n_threads, owner = check_threads(self.n_threads), type(self).__name__
        return Predictor(*coefficients, n_threads, owner)

    def _predict_few(self, X: Any, output: Output, offset: Any, unseen: Unseen) -> Few | None:
        """Predict without touching the coefficients that X does not use, if X is that small."""
        schema, classes, coef, intercept, center = self._common_attributes()
        if not is_few(X, schema, np.size(coef)):
            return None
        entries = read_entries(X, schema, None if schema.is_plain else schema.reader, unseen)
        if entries is None:
            return None
        given = X, schema, entries, (coef, intercept, center), output, offset
        found = predict_entries(*given)
        return schema, classes, predict_far_from_zero(*given) if found is None else found

    def _predict(self, X: Any, output: Output, offset: Any) -> Array:
        """For "classes", the result holds the labels."""
        known = self.__dict__.get("_schema")  # A model that lacks it raises its error below.
        if known is not None and (type(X) is not np.ndarray or known.features):
            unseen: Unseen = {}
            if few := self._predict_few(X, output, offset, unseen):
                schema, classes, found = few
                if found is not None:
                    if self.n_threads is not None:
                        check_threads(self.n_threads)
                    if unseen:
                        warn_of_unseen(unseen, schema)
                    return classes.take(found) if output == "classes" else found
        schema, classes, center, theta = coefficients = self._coefficients()
        found = None
        if type(X) is np.ndarray:
            # This is `Predictor`'s shortcut, without a record.
            if offset is None and not (schema.features or schema.offset_sign):
                found = predict_few(X, center, theta, output)
        elif is_dask(X):
            from fastlogit._sources.dask_predictions import predict_lazily

            lazy: Array = predict_lazily(self._predictor(coefficients), X, output, offset)
            return lazy
        if found is None:
            found = self._predictor(coefficients).predict(X, output, offset)
        return classes.take(found) if output == "classes" else found

    def decision_function(self, X: Any, *, offset: Any = None) -> Floats:
        """The logits.

        Parameters
        ----------
        X : array, sparse matrix, table or Dask collection of shape (rows, columns)
            New rows. Named columns are matched by name. Dask's give a lazy Dask array.
        offset : float or array of shape (rows,), optional
            Added to each row's logit. For two classes, and needed if the fit had one.

        Returns
        -------
        ndarray of shape (rows,) or (rows, classes)
            The logit of `classes_[1]`; with more than two classes, one for each.

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.LogisticRegression().fit([[1], [2], [3], [4]], [0, 1, 0, 1])
        >>> model.decision_function([[0], [5]]).round(2)
        array([-1.13,  1.13])
        """
        return self._predict(X, "logits", offset)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Floats:
        """The probability of each class.

        Parameters
        ----------
        X : array, sparse matrix, table or Dask collection of shape (rows, columns)
            New rows. Named columns are matched by name. Dask's give a lazy Dask array.
        offset : float or array of shape (rows,), optional
            Added to each row's logit. For two classes, and needed if the fit had one.

        Returns
        -------
        ndarray of shape (rows, classes)
            The columns follow `classes_`.

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.LogisticRegression().fit([[1], [2], [3], [4]], [0, 1, 0, 1])
        >>> model.predict_proba([[5]]).round(2)
        array([[0.24, 0.76]])
        """
        return self._predict(X, "probabilities", offset)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Floats:
        """The logarithm of `predict_proba`, which stays finite where that rounds to 0.

        Parameters
        ----------
        X : array, sparse matrix, table or Dask collection of shape (rows, columns)
            New rows. Named columns are matched by name. Dask's give a lazy Dask array.
        offset : float or array of shape (rows,), optional
            Added to each row's logit. For two classes, and needed if the fit had one.

        Returns
        -------
        ndarray of shape (rows, classes)
            The columns follow `classes_`.

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.LogisticRegression().fit([[1], [2], [3], [4]], [0, 1, 0, 1])
        >>> model.predict_log_proba([[5]]).round(2)
        array([[-1.41, -0.28]])
        """
        return self._predict(X, "log_probabilities", offset)

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """The likeliest class.

        Parameters
        ----------
        X : array, sparse matrix, table or Dask collection of shape (rows, columns)
            New rows. Named columns are matched by name. Dask's give a lazy Dask array.
        offset : float or array of shape (rows,), optional
            Added to each row's logit. For two classes, and needed if the fit had one.

        Returns
        -------
        ndarray of shape (rows,)
            One of `classes_` for each row.

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.LogisticRegression().fit([[1], [2], [3], [4]], [0, 1, 0, 1])
        >>> model.predict([[0], [5]])
        array([0, 1])
        """
        return self._predict(X, "classes", offset)

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> float:
        """The accuracy.

        Parameters
        ----------
        X : array, sparse matrix, table or Dask collection of shape (rows, columns)
            New rows. Named columns are matched by name.
        y : array of shape (rows,), optional
            Each row's label: whole numbers, booleans or text.
            By default, the column left of the formula's `~`.
        sample_weight : float or array of shape (rows,), optional
            Each row's weight, 0 or more.
        offset : float or array of shape (rows,), optional
            Added to each row's logit. For two classes, and needed if the fit had one.

        Returns
        -------
        float
            The share of the rows, by weight, whose class `predict` gets right.

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.LogisticRegression().fit([[1], [2], [3], [4]], [0, 1, 0, 1])
        >>> model.score([[0], [5]], [0, 0])
        0.5
        """
        from fastlogit._sources.response import with_response

        predictor, strict = self._predictor(self._coefficients()), self._counts_successes()
        y = with_response(Arguments(X, y), predictor.schema.response).y
        if is_dask(X):
            from fastlogit._sources.dask_predictions import count_hits

            parts = count_hits(
                predictor, strict, X=X, y=y, sample_weight=sample_weight, offset=offset
            )
        else:
            parts = [predictor.count_hits(X, y, sample_weight, offset, strict=strict)]
        return accuracy(parts, predictor.classes)

    def _linear_model(self) -> LinearModel:
        from fastlogit._serving.linear_model import linear_model

        schema, classes, center, theta = self._coefficients()
        return linear_model(schema, classes.tolist(), center, theta)

    def scorer(self) -> Scorer:
        """A compiled copy of the model, which scores one row at a time and ranks catalogs.

        Returns
        -------
        Scorer
            Later fits and learning do not change it, and threads can share it.

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.LogisticRegression().fit([[1], [2], [3], [4]], [0, 1, 0, 1])
        >>> round(model.scorer()([5]), 2)
        0.76
        """
        from fastlogit._serving.scorer import Scorer

        model = self._linear_model()
        return Scorer(model._replace(typical=self._typical_row(model.schema)))

    def _typical_row(self, schema: Schema) -> Floats | None:
        """Each term's mean in the fit that has this schema, where a row counts by its curvature."""
        fitted = Persistent._fitted_state(self)
        if fitted.schema is not schema:  # Another thread has just fitted the model again.
            return None
        sums = np.asarray(fitted.state["curvature"])[0].sum(axis=0)
        typical: Floats = fitted.center + sums[1:] / max(sums[0], 1e-300)
        return typical

    def to_c(self, path: Path | None = None, *, prefix: str = "model") -> str:
        """Export the model as a self-contained header for C99 or C++.

        Parameters
        ----------
        path : str or path-like, optional
            A file to write it to as well.
        prefix : str, default="model"
            The start of each name that the header defines.

        Returns
        -------
        str
            The header.

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.LogisticRegression().fit([[1], [2], [3], [4]], [0, 1, 0, 1])
        >>> "shop_probability" in model.to_c(prefix="shop")
        True
        """
        from fastlogit._serving.c_export import to_c

        return to_c(self._linear_model(), path, prefix)

    def to_onnx(self, path: Path | None = None, *, with_determined: bool = False) -> ModelProto:
        """Export the model as an ONNX graph in float64. It needs fastlogit[onnx].

        Parameters
        ----------
        path : str or path-like, optional
            A file to write it to as well.
        with_determined : bool, default=False
            Add a last output, "determined", with each row's `Scorer.is_determined`.

        Returns
        -------
        onnx.ModelProto

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.LogisticRegression().fit([[1], [2], [3], [4]], [0, 1, 0, 1])
        >>> [output.name for output in model.to_onnx().graph.output]
        ['probabilities', 'logits', 'label']
        """
        from fastlogit._serving.onnx_export import to_onnx

        return to_onnx(self._linear_model(), path, check_flag("with_determined", with_determined))
