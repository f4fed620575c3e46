"""From the arguments of `predict` and `score` to their answers, for rows in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._data.inputs import make_design
from fastlogit._data.labels import encode_known, encode_labels
from fastlogit._data.schema import Schema
from fastlogit._data.vectors import as_weights
from fastlogit._kernels.passes import predict_few
from fastlogit._sources.arguments import read_offset, signed_offset
from fastlogit._sources.predict import Output, predict
from fastlogit._typing import Array, Floats


class Hits(NamedTuple):
    """How many of some rows were predicted right, by weight."""

    right: float
    total: float
    unknown_label: Any  # one of the labels if none is among the classes, else None


class Predictor(NamedTuple):
    """A model's coefficients at one instant. Later fits and learning do not change it."""

    schema: Schema
    classes: Array
    center: Floats
    theta: Floats  # with the intercept at `center`
    n_threads: int | None
    owner: str  # the estimator's name, for errors
    inspect: Callable[..., None] | None = None  # takes the design, and may warn of its rows

    def predict(self, X: Any, output: Output, offset: Any = None) -> Array:
        """For "classes", the result holds positions in `classes`."""
        if type(X) is np.ndarray and offset is None and self._is_simple():
            found = predict_few(X, self.center, self.theta, output)  # None if X is not that simple
            if found is not None:
                return found
        design = make_design(X, self.schema, self.owner)
        if offset is not None:
            check_alignment(X=X, offset=offset)
            offset = read_offset(offset, design.n_rows, len(self.classes))
        offset = signed_offset(offset, self.schema)
        found = predict(design, self.center, self.theta, output, offset, self.n_threads)
        if self.inspect is not None:
            self.inspect(design)
        return found

    def _is_simple(self) -> bool:
        return not (self.schema.features or self.schema.offset_sign or self.inspect)

    def predict_labels(self, X: Any, offset: Any = None) -> Array:
        return self.classes.take(self.predict(X, "classes", offset))

    def count_hits(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, *, strict: bool
    ) -> Hits:
        """A label that is not among the classes counts as a miss or, if `strict`, is an error."""
        check_alignment(X=X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X, "classes", offset)
        labels, codes = encode_labels(y, len(predicted))
        positions = {label: at for at, label in enumerate(self.classes.tolist())}
        actual = np.array([positions.get(label, -1) for label in labels.tolist()])
        is_right = actual.take(codes) == predicted
        weights = as_weights(sample_weight, len(predicted))
        if strict:
            encode_known(y, self.classes, len(predicted))
        return Hits(
            right=float(
                np.count_nonzero(is_right) if weights is None else (weights * is_right).sum()
            ),
            total=float(len(is_right) if weights is None else weights.sum()),
            unknown_label=labels.tolist()[0] if actual.max() < 0 else None,
        )


def accuracy(parts: Sequence[Hits], classes: Array) -> float:
    """The share of the weight that was predicted right, over all the parts of the data."""
    if parts and all(part.unknown_label is not None for part in parts):
        raise ValueError(
            f"None of y's labels, such as {parts[0].unknown_label!r}, is among the model's "
            f"classes, such as {classes.tolist()[0]!r}."
        )
    total = sum(part.total for part in parts)
    if not total:
        raise ValueError("There is no row with any weight to score.")
    return sum(part.right for part in parts) / total
