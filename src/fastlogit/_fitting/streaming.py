"""`partial_fit`, and those events of `learn_one` that its compiled path leaves to Python.

Each function returns the state to keep. If it raises an error, the state that it got is unchanged.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.arrays import is_sparse
from fastlogit._data.columns import as_level
from fastlogit._data.design import Design
from fastlogit._data.growth import Growth
from fastlogit._data.inputs import TableOptions, extend_schema, learn_design
from fastlogit._data.labels import encode_known, encode_labels
from fastlogit._data.tables import preview
from fastlogit._fitting.learning import Learning
from fastlogit._kernels.row_reader import RowReader
from fastlogit._kernels.rows import Rows
from fastlogit._kernels.sgd import EventLearner, Learner
from fastlogit._solvers.sgd import stream as streams
from fastlogit._solvers.sgd.epochs import refuse_row, shuffling_seed
from fastlogit._solvers.sgd.stream import Rule
from fastlogit._sources.arguments import (
    MAX_WEIGHT,
    Arguments,
    check_classes,
    count_outputs,
    read_offset,
    read_row_values,
    signed_offset,
)
from fastlogit._sources.class_weights import class_factors, weigh_rows
from fastlogit._typing import Array


class StreamSettings(NamedTuple):
    """The parameters of `SGDLogisticRegression` that apply from the next row."""

    rule: Rule
    class_weight: Any
    max_new_levels: int
    draw_seed: Callable[[], int | None]  # late, so that a refused batch leaves a generator alone
    owner: str  # the estimator's name, for errors


def learn_first_batch(
    batch: Arguments, classes: Any, options: TableOptions, settings: StreamSettings
) -> tuple[Learning, bool]:
    """Start a stream. Also returns whether its loss is above that of guessing."""
    schema, design = learn_design(batch.X, options, batch.read_weights)
    if design.n_rows < options.min_count:
        raise ValueError(
            f"min_count={options.min_count} would pool every level, because a stream counts them "
            "in its first batch. Begin with fit, or with a larger batch."
        )
    if (
        design.n_rows == 1 and not schema.derived
    ):  # a column's mean would be that row, kept for good
        features = tuple(each._replace(fill=0.0) for each in schema.features)
        schema = schema._replace(features=features)
    if batch.offset is not None:
        schema = schema._replace(offset_sign=1)
    known = _guess_classes(batch.y, design.n_rows) if classes is None else _read_classes(classes)
    rule, rows = settings.rule, Rows(design)
    dense = streams.dense_terms(rule, schema, rows.center(), design.sparse is not None)
    learner = Learner(rule, streams.begin(rule, count_outputs(known), dense))
    learning = Learning(schema=schema, classes=known, learner=learner)
    return learning, _step_through(learning, batch, design, rows, settings)


def learn_batch(
    learning: Learning, batch: Arguments, classes: Any, settings: StreamSettings
) -> tuple[Learning, bool]:
    """Also returns whether the loss has just risen above that of guessing."""
    learning = learning.with_rule(settings.rule)
    schema, moved, design = extend_schema(batch.X, learning.current_schema(), settings.owner)
    if classes is not None and not np.array_equal(_read_classes(classes), learning.classes):
        raise ValueError(
            f"classes differs from the first call's: {preview(learning.classes.tolist())}."
        )
    if moved is not None:
        learning = learning.widened(schema, moved, settings.max_new_levels)
    return learning, _step_through(learning, batch, design, Rows(design), settings)


def _step_through(
    learning: Learning, batch: Arguments, design: Design, rows: Rows, settings: StreamSettings
) -> bool:
    learner = learning.learner
    _, target, weights, offset, _ = read_row_values(batch, design.n_rows, learning.classes)
    offset = signed_offset(offset, learning.schema)
    if settings.class_weight is not None:
        factors = class_factors(settings.class_weight, learning.classes, learning.class_totals)
        weights = weigh_rows(target, weights, factors)
    if weights is not None and weights.max(initial=0) > MAX_WEIGHT:
        raise ValueError(f"A row's weight is {weights.max():g}; the limit is {MAX_WEIGHT:g}.")
    was_losing = learner.is_losing
    seed = shuffling_seed(settings.draw_seed(), learner.n_rows)
    if (row := learner.run(rows, target, weights, offset, seed)) is not None:
        refuse_row(design, row, learner.rule)
    return learner.is_losing and not was_losing


def learn_event(
    learning: Learning, x: Any, y: Any, weight: float, offset: Any, settings: StreamSettings
) -> tuple[Learning, EventLearner]:
    """Also returns what the compiled path needs for the next events."""
    learning = learning.with_rule(settings.rule)
    classes = learning.classes.tolist()
    label = classes[encode_known([y], learning.classes, 1)[0]]
    reader = RowReader(learning.schema, as_level)
    levels, combinations = reader.unseen(x)
    if levels or combinations:
        growth = Growth(learning.current_schema()).with_levels(levels)
        if levels:  # Their combinations are new too.
            _, combinations = RowReader(growth.schema, as_level).unseen(x)
        schema, moved = growth.with_combinations(combinations)
        assert moved is not None
        learning = learning.widened(schema, moved, settings.max_new_levels)
        reader = RowReader(learning.schema, as_level)
    factors = class_factors(settings.class_weight, learning.classes, learning.class_totals)
    labels = dict(zip(classes, enumerate(factors.tolist()), strict=True))
    event_learner = EventLearner(learning.learner, reader, labels)
    shift = read_offset(None if offset is None else [offset], 1, len(classes))
    shift = signed_offset(shift, learning.schema)
    if not event_learner.learn(x, label, weight, 0.0 if shift is None else shift[0]):
        raise ValueError("The row changed while it was being read.")
    return learning, event_learner


def _read_classes(classes: Any) -> Array:
    listed = classes if isinstance(classes, np.ndarray) else list(classes)
    found, _ = encode_labels(listed, len(listed))
    check_classes(found, np.ones(len(found)))
    return found


def _guess_classes(y: Any, n_rows: int) -> Array:
    """The classes of a first batch, which may well hold only one of 0 and 1."""
    found, _ = encode_labels(y, n_rows)
    if len(found) > 1:
        return found
    label = found.tolist()[0]
    if label not in (-1, 0, 1):
        raise ValueError(
            f"The first rows have only one class, {label!r}. Start the stream with "
            "partial_fit(X, y, classes=...)."
        )
    return np.array([min(label, 0), 1], found.dtype)


def event_as_batch(x: Any) -> Any:
    """A first event as a batch of one row, from which to learn the schema."""
    if isinstance(x, Mapping) or hasattr(x, "to_dict"):
        return x if np.ndim(x) == 2 else {name: [value] for name, value in x.items()}
    if is_sparse(x) or isinstance(x, np.ndarray):
        if x.shape[:-1] in ((), (1,)):
            return x.reshape(1, -1)
    elif not any(np.ndim(value) for value in x):
        return np.array([x], object)
    raise ValueError(
        "The first event must be one row with every column: an array, list, dict or SciPy row."
    )
