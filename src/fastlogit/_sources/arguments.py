"""The arguments of `fit`, and the one place where those beside X become arrays.

Fits in memory, batches, Dask partitions, `partial_fit` and the refits all read their rows through
`read_row_values`. To add an argument, add it to `Arguments` and read it there.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastlogit._data import alignment
from fastlogit._data.design import Design
from fastlogit._data.labels import encode_known, encode_labels
from fastlogit._data.schema import Schema
from fastlogit._data.trials import read_trials
from fastlogit._data.vectors import as_row_values, as_weights
from fastlogit._sources.source import Block
from fastlogit._typing import Array, Floats

# The most that a fit's rows, or one row of a stream, may weigh. Weighted sums of squares then stay
# within the range of float64.
MAX_WEIGHT = 1e100

OFFSET_NEEDED = (
    "The model was fitted with an offset, so it needs offset= here too. One number, such as 0, "
    "will do."
)


class Arguments(NamedTuple):
    """What the user passed for all the rows, or for one batch. Nothing is checked yet."""

    X: Any
    y: Any = None
    sample_weight: Any = None
    offset: Any = None
    trials: Any = None
    groups: Any = None
    strata: Any = None

    def given(self) -> frozenset[str]:
        """The names of those that are not None."""
        return frozenset(name for name, value in self._asdict().items() if value is not None)

    def check_alignment(self) -> None:
        _, y, sample_weight, offset, trials, groups, strata = self
        if type(y) is np.ndarray and sample_weight is offset is trials is groups is strata is None:
            return  # only X can have an index
        alignment.check_alignment(**self._asdict())

    def read_weights(self, n_rows: int, first_row: int = 0) -> Floats | None:
        """The weights alone, which the mean of a column with missing values needs."""
        if self.trials is None:
            return as_weights(self.sample_weight, n_rows, first_row)
        return read_row_values(self, n_rows, first_row=first_row).weights


class RowValues(NamedTuple):
    """The checked values that stand beside X, one for each row."""

    classes: Array
    target: Array  # the row's position in `classes`; with trials, its share of successes
    weights: Floats | None  # sample_weight times trials
    offset: Floats | None
    trials: Floats | None

    def block(self, design: Design, n_threads: int | None) -> Block:
        classes, target, weights, offset, trials = self
        n_outputs = count_outputs(classes)
        return Block(design, target, n_outputs, weights, offset, None, n_threads, trials)


def read_row_values(
    arguments: Arguments, n_rows: int, classes: Array | None = None, first_row: int = 0
) -> RowValues:
    """Check and convert all but X, the groups and the strata.

    Without `classes`, they are those that y holds. Errors count rows from `first_row`.
    """
    _, y, sample_weight, offset, trials, _, _ = arguments
    target: Array
    weights: Floats | None = None
    if trials is not None:
        classes = np.array([0, 1])
        target, weights, trials = read_trials(y, trials, sample_weight, n_rows, first_row)
    else:
        if classes is None:
            classes, target = encode_labels(y, n_rows, first_row)
        else:
            target = encode_known(y, classes, n_rows, first_row)
        if sample_weight is not None:
            weights = as_weights(sample_weight, n_rows, first_row)
    if offset is not None:
        offset = read_offset(offset, n_rows, len(classes), first_row)
    return RowValues(classes, target, weights, offset, trials)


def read_offset(offset: Any, n_rows: int, n_classes: int, first_row: int = 0) -> Floats | None:
    if offset is None:
        return None
    if n_classes > 2:
        raise ValueError(
            "offset needs two classes: added to every logit of a softmax, it cancels. For an "
            "offset that differs by class, give ConditionalLogit a row for each class."
        )
    is_single = isinstance(offset, int | float | np.number)
    return as_row_values(
        np.full(n_rows, offset) if is_single else offset, n_rows, "offset", first_row
    )


def signed_offset(offset: Floats | None, schema: Schema) -> Floats | None:
    """What a fitted model adds to the logit of its second class, given the offset of some rows."""
    if offset is None:
        if schema.offset_sign:
            raise ValueError(OFFSET_NEEDED)
        return None
    return -offset if schema.offset_sign < 0 else offset


def count_outputs(classes: Array) -> int:
    """The number of logits: one for two classes, and otherwise one for each class."""
    return len(classes) if len(classes) > 2 else 1


def check_classes(classes: Array, class_weights: Floats) -> None:
    """Refuse classes that cannot be fitted, given the total weight of each."""
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; a fit needs two or more.")
    weights = class_weights.tolist()
    if not any(weights):
        raise ValueError("The weight of every row is zero; a fit needs two or more classes.")
    if 0 in weights:
        label = classes.tolist()[weights.index(0)]
        raise ValueError(f"Every row of class {label!r} has weight zero; each class needs some.")
    if not sum(weights) < MAX_WEIGHT:
        raise ValueError(f"The weights add up to {sum(weights):g}; the limit is 1e100.")
