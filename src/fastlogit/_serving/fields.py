"""How a fitted model describes itself to a model file or a pickle."""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

from fastlogit._data.schema import Schema
from fastlogit._typing import Array, Floats


class Field(NamedTuple):
    """What one saved value may be. `load` checks a file against this.

    Without a `shape` it is a Python scalar. With one it is an array, or a list if `kind` is str.
    A dimension is a number, None for any, or a name. "outputs", "classes", "features", "terms" and
    "width" (1 + terms) come from the model; any other name must only agree wherever it is used.
    """

    kind: type  # float, int, bool or str
    shape: tuple[int | str | None, ...] = ()
    low: float = -inf
    high: float = inf
    finite: bool = True  # False allows NaN and infinity
    optional: bool = False  # True allows None


class FittedState(NamedTuple):
    """All that a fit or a stream has learned, under the names of docs/model-file.md."""

    schema: Schema
    classes: Array
    coef: Floats  # (outputs, terms)
    intercept: Floats  # (outputs,)
    center: Floats  # (terms,)
    state: dict[str, Any]  # what this estimator needs beyond predicting, as its `Field`s declare
