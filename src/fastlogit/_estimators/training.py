"""From the arguments of `fit` to a source of rows."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._data.inputs import TableOptions, learn_design
from fastlogit._data.labels import encode_labels
from fastlogit._data.schema import Schema
from fastlogit._data.vectors import as_row_values, as_weights
from fastlogit._estimators.parameters import check_number
from fastlogit._sources.source import Block, Source, weigh_classes
from fastlogit._typing import Array, Floats


class Training(NamedTuple):
    schema: Schema
    classes: Array
    source: Source


def read_training(
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
    options: TableOptions,
    n_threads: int | None,
) -> Training:
    check_alignment(X=X, y=y, sample_weight=sample_weight, offset=offset)
    schema, design = learn_design(X, options, lambda n_rows: as_weights(sample_weight, n_rows))
    n_rows = design.n_rows
    classes, codes = encode_labels(y, n_rows)
    weights = None if sample_weight is None else as_weights(sample_weight, n_rows)
    offsets = read_offset(offset, n_rows, len(classes))
    block = Block(design, codes, count_outputs(classes), weights, offsets, None, n_threads)
    check_classes(classes, block.outline.class_weights)
    return Training(schema, classes, block)


def count_outputs(classes: Array) -> int:
    return len(classes) if len(classes) > 2 else 1


def read_offset(offset: Any, n_rows: int, n_classes: int, first_row: int = 0) -> Floats | None:
    if offset is None:
        return None
    if n_classes > 2:
        raise ValueError("offset needs two classes: added to every logit of a softmax, it cancels.")
    return as_row_values(offset, n_rows, "offset", first_row)


def check_classes(classes: Array, class_weights: Floats) -> None:
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; a fit needs two or more.")
    weights = class_weights.tolist()
    if not any(weights):
        raise ValueError("The weight of every row is zero; a fit needs two or more classes.")
    if 0 in weights:
        label = classes.tolist()[weights.index(0)]
        raise ValueError(f"Every row of class {label!r} has weight zero; each class needs some.")
    if not sum(weights) < 1e100:
        raise ValueError(f"The weights add up to {sum(weights):g}; the limit is 1e100.")


def class_factors(class_weight: Any, classes: Array, totals: Floats) -> Floats:
    """What `class_weight` multiplies each class's weights by, given their `totals`."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        balanced: Floats = totals.mean() / totals
        return balanced
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    labels = classes.tolist()
    # A fold may lack a class, so a spare key is a slip only beside a class that has no key.
    spare = [label for label in class_weight if label not in labels]
    if spare and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight has {spare[0]!r}, which is not among the classes {labels}.")
    return np.array(
        [check_number(f"class_weight[{label!r}]", class_weight.get(label, 1)) for label in labels]
    )


def with_class_weight(training: Training, class_weight: Any) -> Training:
    if class_weight is None:
        return training
    schema, classes, source = training
    factors = class_factors(class_weight, classes, source.outline.class_weights)
    check_classes(classes, factors * source.outline.class_weights)
    return Training(schema, classes, source.map(partial(weigh_classes, factors=factors)))
