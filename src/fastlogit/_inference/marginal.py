"""From the arguments of `marginal_effects` to its table."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._data.changes import Change, Scenario, columns_of, list_changes, terms_moved
from fastlogit._data.columns import as_level
from fastlogit._data.design import Design
from fastlogit._data.encoding import NO_TERM
from fastlogit._data.entries import with_terms
from fastlogit._data.inputs import boolean_columns, make_design, read_table
from fastlogit._data.schema import Schema
from fastlogit._data.tables import open_input, preview
from fastlogit._data.vectors import as_weights, encode_groups
from fastlogit._inference.determined import inspector
from fastlogit._inference.effects import Population, average_effects
from fastlogit._inference.predictions import offset_of
from fastlogit._inference.report import Report
from fastlogit._inference.results import Results
from fastlogit._inference.summary import labels, outcome_facts, wald_columns
from fastlogit._sources.features import as_list, column_position
from fastlogit._typing import Floats, Indices


def effects_report(
    results: Results,
    X: Any,
    sample_weight: Any,
    offset: Any,
    *,
    features: Any,
    at: Any,
    level: float,
    n_threads: int | None,
    curvature: Floats,
    strata: Any = None,
) -> Report:
    """`curvature` is that of the fitted model, and `strata` are for a conditional logit."""
    found, schema, classes = results.estimate, results.schema, results.classes.tolist()
    check_alignment(X=X, sample_weight=sample_weight, offset=offset, strata=strata)
    grid, X = _read_grid(at, schema), open_input(X, None if schema.is_plain else False)
    booleans = boolean_columns(X, schema)
    # Otherwise no column is changed or even copied, or X is sparse and its columns are its terms.
    if schema.is_plain and (grid or booleans) and not isinstance(X, Design):
        schema = schema._replace(features=schema.all_features(), is_sparse=X.sparse is not None)
    rows: Scenario | Design
    if schema.is_plain:
        rows = make_design(X, schema, "Logit")
    else:
        rows = Scenario.of(read_table(X, schema, "Logit", keep_sparse=True), schema)
    weights = as_weights(sample_weight, rows.n_rows)
    weights = np.ones(rows.n_rows) if weights is None else weights
    if not np.count_nonzero(weights):
        raise ValueError("There is no row with any weight to average over.")
    offset = offset_of(results, offset, rows.n_rows)
    codes, inspect = None, None
    if strata is not None:
        _, codes = encode_groups(strata, rows.n_rows, "strata")
    elif isinstance(rows, Scenario) and offset is None and not found.grouping:
        rows, weights = rows.merged(weights)
    if found.grouping and not found.determines_every_row:
        inspect = inspector(found, curvature, codes)
    population = Population(weights, offset, n_threads, codes, inspect)
    changes = _chosen_changes(results, schema, features, booleans)

    points, figures = list(product(*grid.values())), []
    for point in points:
        held = rows
        for column, value in zip(grid, point, strict=True):
            held = _holding(held, schema, column, value)
        figures.append(average_effects(found, held, population, changes))
    effects, errors = np.array(figures).swapaxes(0, 1)

    shown = classes[-found.likelihood.n_outputs :]  # Of two classes, the baseline is not shown.
    labelling = labels("term", [change.name for change in changes], shown)
    table = {name: values * len(points) for name, values in labelling.items()}
    for place, column in enumerate(grid):
        values = [point[place] for point in points for _ in labelling["term"]]
        table[f"at {schema.all_features()[column].name}"] = values
    notes = [f"low, high: {100 * level:g}% Wald interval."]
    if not found.has_errors:
        notes = ["-: a fit with absorbed effects or a ridge lacks the covariance that this needs."]
    elif np.isnan(errors).any():
        notes.append("-: the data do not determine it. See the notes of the summary.")
    return Report(
        "Average marginal effects on the probability",
        table | wald_columns("effect", effects, errors, level),
        outcome_facts(found, schema, classes)[int(len(shown) > 1) :],
        notes,
    )


def _chosen_changes(
    results: Results, schema: Schema, features: Any, booleans: set[int]
) -> dict[Change, Indices]:
    """Those of the columns in `features`, or of all in the model, and the terms that each moves."""
    changes, excluded = list_changes(schema), results.estimate.excluded
    by_column: dict[int, dict[Change, Indices]] = {}
    for change, column in zip(changes, columns_of(schema, changes), strict=True):
        terms = terms_moved(schema, change)
        if len(terms) and (excluded is None or not excluded[1 + terms].all()):
            is_step = change.slot is None and column in booleans
            by_column.setdefault(column, {})[change._replace(slot=0) if is_step else change] = terms
    wanted = list(by_column)
    if features is not None:
        wanted = [column_position(schema, key, "features") for key in as_list(features)]
        for key, column in zip(as_list(features), wanted, strict=True):
            if column not in by_column:
                raise ValueError(f"features= names {key!r}, which has no term in the model.")
    return {change: terms for column in wanted for change, terms in by_column[column].items()}


def _read_grid(at: Any, schema: Schema) -> dict[int, list[Any]]:
    """By a column's position, the values to hold it at."""
    if at is None:
        return {}
    if not isinstance(at, Mapping):
        raise TypeError(f"at= must be a dict from column to a value or a list, not {at!r:.60}.")
    grid = {}
    for key, given in at.items():
        values = [as_level(each) for each in (given if np.ndim(given) else [given])]
        if not values:
            raise ValueError(f"at= gives no value for {key!r}.")
        grid[column_position(schema, key, "at")] = values
    return grid


def _holding(rows: Scenario | Design, schema: Schema, column: int, value: Any) -> Scenario | Design:
    """With one column at this value in every row."""
    feature = schema.all_features()[column]
    if feature.is_list:
        raise ValueError(f"at= cannot set {feature.name!r}, which holds lists.")
    if feature.levels is None:
        if not (isinstance(value, int | float) and np.isfinite(value)):
            raise ValueError(f"at= needs a finite number for {feature.name!r}, not {value!r}.")
        if isinstance(rows, Design):
            return with_terms(rows, {column: np.full(rows.n_rows, float(value))})
        return rows.with_number(column, value)
    assert isinstance(rows, Scenario)
    slots = {feature.reference: NO_TERM} if feature.reference is not None else {}
    slots |= feature.levels.positions
    if value not in slots:
        raise ValueError(
            f"at= gives {value!r} for {feature.name!r}, whose levels are {preview(list(slots))}."
        )
    return rows.with_slot(column, slots[value])
