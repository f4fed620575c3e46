"""`partial_fit`, and those events of `learn_one` that its compiled path leaves to Python.

Each function returns the state to keep. If it raises an error, the state that it got is unchanged.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.arrays import is_sparse
from fastlogit._data.design import Design, Sparse
from fastlogit._data.fit_inputs import learn_design
from fastlogit._data.growth import Growth, grow_for_table
from fastlogit._data.inputs import TableOptions, make_design, read_table
from fastlogit._data.labels import encode_known, encode_labels
from fastlogit._data.schema import Schema
from fastlogit._data.table_rows import rows_of
from fastlogit._data.tables import as_record, preview
from fastlogit._data.terms import encode_table
from fastlogit._data.unseen import unseen_levels
from fastlogit._data.variables import ReadColumns
from fastlogit._fitting.controls import deviations
from fastlogit._fitting.learning import Learning
from fastlogit._fitting.new_fields import with_fields_of
from fastlogit._fitting.stream_controls import stream_controls, term_scales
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
from fastlogit._sources.few_rows import Few, Unseen, is_few, predict_entries, read_entries
from fastlogit._sources.predict import Output
from fastlogit._sources.source import Block
from fastlogit._typing import Array, Floats

# Giving a model's terms their places takes about as long, for each term, as reading this many cells
# one by one. So a batch with fewer cells than that is read by rows.
CELLS_PER_TERM = 4
CELLS_AT_ONCE = 5000  # that are read by rows before other threads get the GIL; under a millisecond


class StreamSettings(NamedTuple):
    """The parameters of `SGDLogisticRegression` that apply from the next row."""

    rule: Rule
    class_weight: Any
    max_new_levels: int
    draw_seed: Callable[[], int | None]  # late, so that a refused batch leaves a generator alone
    owner: str  # the estimator's name, for errors


def learn_first_batch(
    batch: Arguments,
    classes: Any,
    options: TableOptions,
    settings: StreamSettings,
    standardize: bool,
) -> tuple[Learning, bool]:
    """Start a stream. Also returns whether its loss is above that of guessing."""
    schema, design = learn_design(batch.X, options, batch.read_weights)
    if design.n_rows < options.min_count:
        raise ValueError(
            f"min_count={options.min_count} would pool every level, because a stream counts them "
            "in its first batch. Begin with fit, or with a larger batch."
        )
    if design.n_rows == 1 and not schema.derived:  # That row would stay as each column's mean.
        features = tuple(each._replace(fill=0.0) for each in schema.features)
        schema = schema._replace(features=features)
    if batch.offset is not None:
        schema = schema._replace(offset_sign=1)
    known = _guess_classes(batch.y, design.n_rows) if classes is None else _read_classes(classes)
    rule, rows = settings.rule, Rows(design)
    dense = streams.dense_terms(rule, schema, rows.center(), design.sparse is not None)
    n_outputs = count_outputs(known)
    scales = _first_scales(batch, design, schema) if standardize else None
    controls = stream_controls(rule, schema, n_outputs, scales)
    learner = Learner(rule, streams.begin(rule, n_outputs, dense, controls))
    learning = Learning(schema=schema, classes=known, learner=learner)
    return learning, _step_through(learning, batch, design, rows, settings)


def _first_scales(batch: Arguments, design: Design, schema: Schema) -> Floats:
    weights = batch.read_weights(design.n_rows)
    if (design.n_rows if weights is None else np.count_nonzero(weights)) < 2:
        raise ValueError(
            "standardize=True needs the columns' spreads, which a stream takes from its first "
            "batch. Begin with fit, or with a larger batch."
        )
    design.check_finite()
    block = Block(design, np.zeros(design.n_rows, np.int32), 1, weights)
    return term_scales(schema, deviations(block)[1:])


def learn_batch(
    learning: Learning, batch: Arguments, classes: Any, settings: StreamSettings
) -> tuple[Learning, bool]:
    """Also returns whether the loss has just risen above that of guessing."""
    learning = learning.with_rule(settings.rule)
    if classes is not None and not np.array_equal(_read_classes(classes), learning.classes):
        raise ValueError(
            f"classes differs from the first call's: {preview(learning.classes.tolist())}."
        )
    schema = learning.schema
    if schema.is_plain:
        design = make_design(batch.X, schema, settings.owner)
        return learning, _step_through(learning, batch, design, Rows(design), settings)
    read = read_table(batch.X, schema, settings.owner)
    if read.n_rows * schema.n_features >= CELLS_PER_TERM * learning.learner.n_terms:
        learning = learning.settled()
        if widened := _widened_for_table(learning, read, settings.max_new_levels):
            design = encode_table(read, widened.schema)
            return widened, _step_through(widened, batch, design, Rows(design), settings)
    learning = _with_missing_terms(learning, unseen_levels(read, learning.schema))
    return learning, _learn_by_rows(learning, batch, read, settings)


def _widened_for_table(
    learning: Learning, read: ReadColumns, max_new_levels: int
) -> Learning | None:
    """With all that is new in a table, or None if there is no room for it all."""
    schema = learning.schema
    unseen = unseen_levels(read, schema)
    n_levels = sum(len(new) for at, new in unseen.items() if schema.features[at].levels is not None)
    if n_levels > learning.room(max_new_levels):
        return None
    try:
        growth = grow_for_table(read, schema)
    except ValueError:  # There would be too many terms. For any other fault, the rows raise again.
        return None
    return learning if growth.moved is None else learning.widened(growth, n_levels)


def _with_missing_terms(learning: Learning, columns: Iterable[int]) -> Learning:
    """With a term for missing values in each of these columns that is numeric.

    That fixes the column's mean in the schema, so it cannot be an addition. It happens only once.
    """
    numeric = {at: [None] for at in columns if learning.schema.features[at].levels is None}
    if not numeric:
        return learning
    learning = learning.settled()
    return learning.widened(Growth(learning.schema).with_levels(numeric), 0)


def _learn_by_rows(
    learning: Learning, batch: Arguments, read: ReadColumns, settings: StreamSettings
) -> bool:
    """Add a table's new levels in place, and step through it."""
    schema, learner, additions = learning.schema, learning.learner, learning.additions
    reader, unseen = learning.adding_reader(settings.max_new_levels), learning.unseen.copy()
    rows, step = iter(rows_of(read, schema.n_features)), 1 + CELLS_AT_ONCE // schema.n_features
    mark = additions.mark()
    try:
        parts = [
            reader.read_rows(islice(rows, step), None, unseen, first)
            for first in range(0, read.n_rows or 1, step)
        ]
        values, terms, indptrs = zip(*parts, strict=True)
        indptr = np.concatenate([[0], *map(np.diff, indptrs)]).cumsum()
        sparse = Sparse(np.concatenate(values), np.concatenate(terms), indptr)
        learner.resize(schema.n_terms + additions.n_terms, learning.new_controls)
        design = Design(read.n_rows, learner.n_terms, sparse=sparse, describe=reader.describe)
        has_risen = _step_through(learning, batch, design, Rows(design), settings)
    except BaseException:
        learner.resize(schema.n_terms + mark["n_terms"])
        additions.undo(mark)
        raise
    learning.unseen.update(unseen)
    return has_risen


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
    if learning.takes_new_fields and isinstance(x, Mapping):
        x = dict(x)
        learning = with_fields_of(learning, x, settings.max_new_levels)
    factors = class_factors(settings.class_weight, learning.classes, learning.class_totals)
    labels = dict(zip(classes, enumerate(factors.tolist()), strict=True))
    shift = read_offset(None if offset is None else [offset], 1, len(classes))
    shift = signed_offset(shift, learning.schema)
    for _ in range(2):  # The second time, it has the terms for the row's missing numbers.
        reader = learning.adding_reader(settings.max_new_levels)
        event_learner = EventLearner(
            learning.learner,
            reader,
            labels,
            learning.unseen,
            learning.takes_new_fields,
            learning.new_controls,
        )
        if event_learner.learn(x, label, weight, 0.0 if shift is None else shift[0]):
            return learning, event_learner
        learning.reader.entries(x)  # This raises for a bad value, in an event's own words.
        unseen: dict[int, dict[Any, None]] = {}
        learning.reader.read_rows([x], unseen)
        learning = _with_missing_terms(learning, unseen)
    raise ValueError("The row changed while it was being read.")


def predict_few_rows(
    learning: Learning, X: Any, output: Output, offset: Any, unseen: Unseen
) -> Few | None:
    """Predict from the learner's own terms, with no copy of the model. None if X does not suit."""
    schema, learner = learning.schema, learning.learner
    if not is_few(X, schema, learner.n_terms):
        return None
    entries = read_entries(X, schema, None if schema.is_plain else learning.reader, unseen)
    if entries is None:
        return None
    if learning.has_running_fills and any(schema.features[at].levels is None for at in unseen):
        return None  # The reader's mean of such a column is out of date.
    values, terms, indptr = entries
    if schema.n_terms + learning.additions.n_terms != learner.n_terms:
        return None  # A signal handler has come between the adding of terms and the resizing.
    entries, coefficients = (values, np.arange(len(terms)), indptr), learner.coefficients_of(terms)
    return (
        schema,
        learning.classes,
        predict_entries(X, schema, entries, coefficients, output, offset),
    )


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
    if not hasattr(x, "_asdict") and (record := as_record(x)):
        return event_as_batch(record)
    if is_sparse(x) or isinstance(x, np.ndarray):
        if x.shape[:-1] in ((), (1,)):
            return x.reshape(1, -1)
    elif not any(np.ndim(value) for value in x):
        return np.array([x], object)
    raise ValueError(
        "The first event must be one row with every column: an array, list, dict or SciPy row."
    )
