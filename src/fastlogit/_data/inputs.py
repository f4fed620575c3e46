"""From X to a design: learning its schema, or following one."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from fastlogit._data.arrays import REAL_TYPES, as_matrix
from fastlogit._data.columns import Categories, Numbers, read_column, read_levels, read_numbers
from fastlogit._data.design import Design
from fastlogit._data.schema import Schema, describe_column
from fastlogit._data.survey import (
    Survey,
    TableOptions,
    merge_surveys,
    schema_from_survey,
    survey_column,
)
from fastlogit._data.tables import Table, open_input, position_of, preview
from fastlogit._data.terms import encode_table, refuse_missing, unseen_levels
from fastlogit._typing import Indices

__all__ = [
    "Survey",
    "TableOptions",
    "extend_schema",
    "learn_design",
    "make_design",
    "merge_surveys",
    "schema_from_survey",
    "survey",
]

Read = list[Numbers | Categories]


def learn_design(X: Any, options: TableOptions) -> tuple[Schema, Design]:
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in REAL_TYPES:
        categorical, interactions, missing, _, reference = options
        if categorical is interactions is reference is None and missing == "error":
            n_rows, width = X.shape
            return Schema(width, None, width), Design(n_rows, width, as_matrix(X))
    source = open_input(X)
    found, read = _survey(source, options, 0)
    schema = schema_from_survey(found, options)
    if read and isinstance(source, Table):
        return schema, encode_table(source, read, schema, 0)
    return schema, _follow(source, schema, 0)


def make_design(X: Any, schema: Schema, owner: str = "model", first_row: int = 0) -> Design:
    """The design of new rows. `owner` names the estimator in errors."""
    if (
        type(X) is np.ndarray
        and X.shape[1:] == (schema.n_features,)
        and X.dtype in REAL_TYPES
        and not schema.features
    ):
        return Design(
            len(X), schema.n_terms, as_matrix(X), None, (), (), schema.describe, first_row
        )
    return _follow(_align(open_input(X), schema, owner), schema, first_row)


def survey(X: Any, options: TableOptions, first_row: int = 0) -> Survey:
    """What `schema_from_survey` needs to know about one batch, which may be empty."""
    return _survey(open_input(X), options, first_row)[0]


def extend_schema(
    X: Any, schema: Schema, owner: str = "model"
) -> tuple[Schema, Indices | None, Design]:
    """For streams: the schema with X's unseen levels, where its old terms moved, and X's design.

    If nothing is new, that is the same schema and None.
    """
    source = None if schema.is_plain else _align(open_input(X), schema, owner)
    if not isinstance(source, Table):
        return schema, None, make_design(X, schema, owner)
    read = _read(source, schema, 0)
    new = {}
    for position, (feature, column) in enumerate(zip(schema.features, read, strict=True)):
        place = describe_column(schema.feature_names, position)
        if levels := unseen_levels(feature, column, schema, place):
            new[position] = sorted(levels, key=lambda level: (level is None, level))
    schema, moved = schema.extended(new) if new else (schema, None)
    return schema, moved, encode_table(source, read, schema, 0)


def _survey(source: Table | Design, options: TableOptions, first_row: int) -> tuple[Survey, Read]:
    if options.missing not in ("error", "indicator"):
        raise ValueError(f"missing= must be 'error' or 'indicator', but got {options.missing!r}.")
    keys = [] if options.categorical is None else options.categorical
    keys = [keys] if isinstance(keys, str | int) else list(keys)
    as_given = not keys and options.missing == "error"
    if isinstance(source, Design):
        if not as_given or (options.interactions is not None and len(options.interactions)):
            raise ValueError("categorical=, interactions= and missing= do not apply to a sparse X.")
        return Survey(source.n_rows, source.n_terms), []
    found = Survey(source.n_rows, source.n_columns, source.labels)
    if as_given and source.block is not None:
        return found, []
    listed = {position_of(key, source.labels, source.n_columns, "categorical") for key in keys}
    read: Read = []
    for position in range(source.n_columns):
        place = describe_column(source.names, position)
        column: Numbers | Categories
        if position in listed:
            column = read_levels(source.column(position), place)
        elif source.names is not None:
            column = read_column(source.column(position), place)
        else:
            try:
                column = _numbers(source, position, place, first_row)
            except ValueError as error:
                raise ValueError(f"{error} List a column of levels in categorical=.") from None
        if options.missing == "error":
            refuse_missing(column, place, first_row)
        read.append(column)
    if as_given and all(isinstance(column, Numbers) for column in read):
        return found, read
    columns = (survey_column(each, at in listed, options.missing) for at, each in enumerate(read))
    return found._replace(columns=tuple(columns)), read


def _align(source: Table | Design, schema: Schema, owner: str) -> Table | Design:
    """The schema's columns in its order: by name if both sides have names, else by position."""
    names = schema.feature_names
    if isinstance(source, Table) and names and source.names and source.names != names:
        positions = {name: position for position, name in enumerate(source.names)}
        if lacking := [name for name in names if name not in positions]:
            raise ValueError(
                f"X lacks the column{'s' * (len(lacking) > 1)} {preview(lacking)}, which the "
                f"{owner} was fitted on. It has {preview(source.names)}."
            )
        column = source.column
        return Table(
            source.n_rows, len(names), lambda at: column(positions[names[at]]), names, names
        )
    width = source.n_columns if isinstance(source, Table) else source.n_terms
    if width != schema.n_features:
        raise ValueError(
            f"X has {width} features, but {owner} is expecting {schema.n_features} features as "
            "input."
        )
    return source


def _follow(source: Table | Design, schema: Schema, first_row: int) -> Design:
    if isinstance(source, Design):
        if not schema.is_plain:
            raise ValueError("X is sparse, but the model was fitted on a table. Pass a table.")
        return source._replace(describe=schema.describe, first_row=first_row)
    if schema.is_plain and source.block is not None:
        return make_design(as_matrix(source.block), schema, first_row=first_row)
    return encode_table(source, _read(source, schema, first_row), schema, first_row)


def _read(table: Table, schema: Schema, first_row: int) -> Read:
    read: Read = []
    for position in range(schema.n_features):
        place = describe_column(schema.feature_names, position)
        if schema.is_plain or schema.features[position].levels is None:
            read.append(_numbers(table, position, place, first_row))
        else:
            read.append(read_levels(table.column(position), place))
        if schema.missing == "error":
            refuse_missing(read[-1], place, first_row)
    return read


def _numbers(table: Table, position: int, place: str, first_row: int) -> Numbers:
    values = table.column(position)
    if table.all_text:
        with suppress(ValueError):  # read_numbers names the text and its row
            values = values.astype(np.float64)
    return read_numbers(values, place, first_row)
