"""What every fitted model has: coefficients, predictions, a scorer and a file."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._data.arrays import is_dask
from fastlogit._data.inputs import TableOptions, make_design
from fastlogit._data.labels import encode_labels
from fastlogit._data.schema import Schema
from fastlogit._data.vectors import as_weights
from fastlogit._estimators.parameters import check_threads
from fastlogit._estimators.protocol import Estimator, not_fitted
from fastlogit._estimators.saved_state import Saved
from fastlogit._estimators.training import read_offset
from fastlogit._kernels.linalg import to_theta
from fastlogit._kernels.passes import predict_few
from fastlogit._sources.predict import Output, predict
from fastlogit._typing import Array, Floats

if TYPE_CHECKING:
    from onnx import ModelProto

    from fastlogit._serving.files import Path
    from fastlogit._serving.linear_model import LinearModel
    from fastlogit._serving.scorer import Scorer


class Hits(NamedTuple):
    """The weight of the rows predicted right, and of all."""

    right: float
    total: float
    stranger: Any  # one of the labels if none is among the classes, else None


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
        """What scorers, files and exports read. A learner must copy itself at one instant."""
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
        if type(X) is np.ndarray:
            if offset is None and not self._schema.features:
                found = predict_few(X, self._center, self._theta(), output)
                if found is not None:
                    return found
        elif is_dask(X):
            from fastlogit._estimators.distributed_predictions import predict_lazily

            lazy: Array = predict_lazily(self, X, output, offset)
            return lazy
        design = make_design(X, self._schema, type(self).__name__)
        if offset is not None:
            check_alignment(X=X, offset=offset)
            offset = read_offset(offset, design.n_rows, len(self.classes_))
        n_threads = check_threads(self.n_threads)
        return predict(design, self._center, self._theta(), output, offset, n_threads)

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
        return self.classes_.take(codes) if type(codes) is np.ndarray else codes  # Dask's: labels

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The share of rows predicted right."""
        if is_dask(X):
            from fastlogit._estimators.distributed_predictions import count_hits

            self._check_fitted()
            parts = count_hits(self, X=X, y=y, sample_weight=sample_weight, offset=offset)
        else:
            parts = [self._count_hits(X, y, sample_weight, offset)]
        if parts and all(part.stranger is not None for part in parts):
            raise ValueError(
                f"None of y's labels, such as {parts[0].stranger!r}, is among the model's "
                f"classes, such as {self.classes_.tolist()[0]!r}."
            )
        total = sum(part.total for part in parts)
        if not total:
            raise ValueError("There is no row with any weight to score.")
        return sum(part.right for part in parts) / total

    def _count_hits(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Hits:
        check_alignment(X=X, y=y, sample_weight=sample_weight)
        predicted = self._predict(X, "classes", offset)
        labels, codes = encode_labels(y, len(predicted))
        positions = {label: at for at, label in enumerate(self.classes_.tolist())}
        actual = np.array([positions.get(label, -1) for label in labels.tolist()])
        stranger = labels.tolist()[0] if actual.max() < 0 else None
        right = actual.take(codes) == predicted
        weights = as_weights(sample_weight, len(predicted))
        if weights is None:
            return Hits(int(np.count_nonzero(right)), len(right), stranger)
        return Hits(float((weights * right).sum()), float(weights.sum()), stranger)

    def _linear_model(self) -> LinearModel:
        from fastlogit._serving.linear_model import linear_model

        model = self._snapshot()
        return linear_model(model._schema, model.classes_.tolist(), model._center, model._theta())

    def scorer(self) -> Scorer:
        """A compiled, immutable copy that scores one row at a time, and ranks catalogs."""
        from fastlogit._serving.scorer import Scorer

        return Scorer(self._linear_model())

    def save(self, path: Path) -> None:
        """Write a JSON model file for `fastlogit.load`, atomically. It holds no training rows."""
        from fastlogit._estimators.saving import save

        save(self._snapshot(), path)

    def to_c(self, path: Path | None = None, *, prefix: str = "model") -> str:
        """A self-contained header for C99 or C++, also written to `path` if that is given."""
        from fastlogit._serving.c_export import to_c

        return to_c(self._linear_model(), path, prefix)

    def to_onnx(self, path: Path | None = None) -> ModelProto:
        """An ONNX graph in float64, also written to `path` if given. It needs fastlogit[onnx]."""
        from fastlogit._serving.onnx_export import to_onnx

        return to_onnx(self._linear_model(), path)
