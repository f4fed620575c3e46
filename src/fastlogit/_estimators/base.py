"""What every fitted model has: coefficients, predictions, a scorer and a file."""

from __future__ import annotations

from copy import copy
from typing import Any, ClassVar, Self

import numpy as np

from fastlogit._data.inputs import TableOptions, make_design
from fastlogit._data.labels import encode_labels
from fastlogit._data.schema import Schema
from fastlogit._data.vectors import as_weights
from fastlogit._estimators.parameters import check_threads
from fastlogit._estimators.protocol import Estimator, not_fitted
from fastlogit._estimators.saved_state import Saved
from fastlogit._estimators.training import read_offset
from fastlogit._objective.objective import to_theta
from fastlogit._objective.predict import Output, predict
from fastlogit._typing import Array, Floats


class LinearClassifier(Estimator):
    """A fit sets its attributes all at once, at the very end, so that a failure changes nothing."""

    fit_intercept: bool
    n_threads: int | None
    categorical: Any
    interactions: Any
    missing: str

    coef_: Floats  # (1, terms) for two classes, else (classes, terms)
    intercept_: Floats
    classes_: Array
    _schema: Schema
    _center: Floats  # logits are summed around it, which keeps them accurate on raw columns

    _saved: ClassVar[dict[str, Saved]] = {}  # see saved_state.py

    def __sklearn_is_fitted__(self) -> bool:
        return "_schema" in vars(self)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise not_fitted(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _table_options(self) -> TableOptions:
        return TableOptions(self.categorical, self.interactions, self.missing)

    def _theta(self) -> Floats:
        """The coefficients as the kernels take them, with the intercept at `_center`."""
        return to_theta(self.coef_, self.intercept_, self._center)

    def _snapshot(self) -> Self:
        """What scorers, files and exports read. A model that learns returns a copy at one instant."""
        self._check_fitted()
        return copy(self)

    def _state(self) -> dict[str, Any]:
        """The values to save, by the attribute names in `_saved`."""
        return {
            each.attribute: getattr(self, each.attribute, None) for each in self._saved.values()
        }

    def _restore(self) -> None:
        """Finish loading, once the saved attributes are set. A ValueError refuses the file."""

    @property
    def n_features_in_(self) -> int:
        self._check_fitted()
        return self._schema.n_features

    @property
    def feature_names_in_(self) -> Array:
        self._check_fitted()
        if self._schema.feature_names is None:
            raise AttributeError("feature_names_in_ exists only after a fit on named columns.")
        return np.array(self._schema.feature_names, dtype=object)

    @property
    def terms_(self) -> list[str]:
        """The intercept, if one was fitted, and then what each column of `coef_` stands for."""
        self._check_fitted()
        return ["intercept"] * bool(self.fit_intercept) + self._schema.term_names()

    def _predict(self, X: Any, output: Output, offset: Any) -> Array:
        self._check_fitted()
        design = make_design(X, self._schema, type(self).__name__)
        offsets = read_offset(offset, design.n_rows, len(self.classes_))
        n_threads = check_threads(self.n_threads)
        return predict(design, self._center, self._theta(), output, offsets, n_threads)

    def decision_function(self, X: Any, *, offset: Any = None) -> Floats:
        """The logit of `classes_[1]`; with more classes, one column each."""
        return self._predict(X, "logits", offset)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Floats:
        """The probability of each of `classes_`, one column each."""
        return self._predict(X, "probabilities", offset)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Floats:
        """The logarithm of `predict_proba`, which stays finite where that rounds to 0."""
        return self._predict(X, "log_probabilities", offset)

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """The likeliest class."""
        codes = self._predict(X, "classes", offset)
        return self.classes_.take(codes)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The share of rows predicted right."""
        predicted = self._predict(X, "classes", offset)
        labels, codes = encode_labels(y, len(predicted))
        positions = {label: at for at, label in enumerate(self.classes_.tolist())}
        actual = np.array([positions.get(label, -1) for label in labels.tolist()])
        if actual.max() < 0:
            raise ValueError(
                f"None of y's labels, such as {labels.tolist()[0]!r}, is among the model's "
                f"classes, such as {self.classes_.tolist()[0]!r}."
            )
        weights = as_weights(sample_weight, len(predicted))
        return float(np.average(actual.take(codes) == predicted, weights=weights))
