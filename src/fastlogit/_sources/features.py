"""The parameter `features`: which of X's columns, and so which terms, are in the model."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._data.inputs import TableOptions
from fastlogit._data.schema import Schema
from fastlogit._data.tables import open_frame, position_of, some_columns
from fastlogit._typing import Indices, Mask


def as_list(keys: Any) -> list[Any]:
    if keys is None:
        return []
    return [keys] if isinstance(keys, str | int | np.integer) else list(keys)


def narrow(X: Any, options: TableOptions, features: Any) -> tuple[Any, TableOptions, list[Any]]:
    """Of a table with names, only the columns that `features` and the interactions need.

    Options that gave positions then give labels.
    """
    table = open_frame(X)
    if table is None or table.labels is None:
        return X, options, as_list(features)
    labels = table.labels

    def label(key: Any, option: str) -> Any:
        return labels[position_of(key, labels, len(labels), option)]

    features = [label(key, "features") for key in as_list(features)]
    pairs = [
        pair if isinstance(pair, str) else [label(key, "interactions") for key in pair]
        for pair in as_list(options.interactions)
    ]
    needed = {*features, *(key for pair in pairs for key in pair)} or {labels[0]}
    categorical = [label(key, "categorical") for key in as_list(options.categorical)]
    reference = {label(key, "reference"): level for key, level in (options.reference or {}).items()}
    options = options._replace(
        categorical=[key for key in categorical if key in needed],
        interactions=pairs,
        reference={key: level for key, level in reference.items() if key in needed},
    )
    if X is not table or len(needed) < len(labels):
        X = some_columns(table, {key: at for at, key in enumerate(labels) if key in needed})
    return X, options, [str(key) for key in features]


def column_position(schema: Schema, key: Any, option: str) -> int:
    """The column with this name, or else at this position."""
    names = tuple(feature.name for feature in schema.all_features())
    return position_of(str(key) if str(key) in names else key, names, len(names), option)


def excluded_terms(schema: Schema, features: Any, fit_intercept: bool) -> Mask | None:
    """Over the intercept and the terms, those that are not in the model."""
    if features is None and fit_intercept:
        return None
    excluded = np.zeros(schema.n_terms + 1, bool)
    excluded[0] = not fit_intercept
    if features is not None:
        chosen = {column_position(schema, key, "features") for key in as_list(features)}
        for at, feature in enumerate(schema.all_features()):
            excluded[1 + feature.start : 1 + feature.stop] = at not in chosen
    return excluded if excluded.any() else None


def term_order(schema: Schema, features: Any) -> Indices | None:
    """The intercept and the terms, with the main effects in the order of `features`."""
    if features is None:
        return None
    columns, ranks = schema.all_features(), np.full(schema.n_terms + 1, schema.n_terms + 1)
    ranks[0] = -1
    for rank, key in enumerate(as_list(features)):
        feature = columns[column_position(schema, key, "features")]
        ranks[1 + feature.start : 1 + feature.stop] = rank
    return np.argsort(ranks, kind="stable")
