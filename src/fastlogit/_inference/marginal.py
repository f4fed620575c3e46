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
from fastlogit._data.inputs import boolean_columns, make_design, read_table
from fastlogit._data.schema import Schema
from fastlogit._data.tables import open_input, preview
from fastlogit._data.vectors import as_weights
from fastlogit._inference.effects import Population, average_effects
from fastlogit._inference.predictions import offset_of
from fastlogit._inference.report import Report
from fastlogit._inference.results import Results
from fastlogit._inference.summary import labels, outcome_facts, wald_columns
from fastlogit._sources.features import as_list, column_position
from fastlogit._typing import Indices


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
) -> Report:
    found, schema, classes = results.estimate, results.schema, results.classes.tolist()
    check_alignment(X=X, sample_weight=sample_weight, offset=offset)
    grid, X = _read_grid(at, schema), open_input(X, None if schema.is_plain else False)
    booleans = boolean_columns(X, schema)
    if schema.is_plain and (grid or booleans):  # Otherwise no column is changed, or even copied.
        if isinstance(X, Design):
            raise ValueError("at= does not apply to a sparse X.")
        schema = schema._replace(features=schema.all_features())
    rows: Scenario | Design
    if schema.is_plain:
        rows = make_design(X, schema, "Logit")
    else:
        rows = Scenario.of(read_table(X, schema, "Logit"), schema)
    weights = as_weights(1.0 if sample_weight is None else sample_weight, rows.n_rows)
    if weights is None or not weights.any():
        raise ValueError("There is no row with any weight to average over.")
    offset = offset_of(results, offset, rows.n_rows)
    if isinstance(rows, Scenario) and offset is None:
        rows, weights = rows.merged(weights)
    population = Population(weights, offset, n_threads)
    changes = _chosen_changes(results, schema, features, booleans)

    points, figures = list(product(*grid.values())), []
    for point in points:
        held = rows
        for column, value in zip(grid, point, strict=True):
            assert isinstance(held, Scenario)
            held = _holding(held, column, value)
        figures.append(average_effects(found, held, population, changes))
    effects, errors = np.array(figures).swapaxes(0, 1)

    shown = classes[-found.likelihood.n_outputs :]  # Of two classes, the baseline is not shown.
    labelling = labels("term", [change.name for change in changes], shown)
    table = {name: values * len(points) for name, values in labelling.items()}
    for place, column in enumerate(grid):
        values = [point[place] for point in points for _ in labelling["term"]]
        table[f"at {schema.features[column].name}"] = values
    notes = [f"low, high: {100 * level:g}% Wald interval."]
    if np.isnan(errors).any():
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


def _holding(scenario: Scenario, column: int, value: Any) -> Scenario:
    """With one column at this value in every row."""
    feature = scenario.schema.features[column]
    if feature.is_list:
        raise ValueError(f"at= cannot set {feature.name!r}, which holds lists.")
    if feature.levels is None:
        if not (isinstance(value, int | float) and np.isfinite(value)):
            raise ValueError(f"at= needs a finite number for {feature.name!r}, not {value!r}.")
        return scenario.with_number(column, value)
    slots = {feature.reference: NO_TERM} if feature.reference is not None else {}
    slots |= feature.levels.positions
    if value not in slots:
        raise ValueError(
            f"at= gives {value!r} for {feature.name!r}, whose levels are {preview(list(slots))}."
        )
    return scenario.with_slot(column, slots[value])
