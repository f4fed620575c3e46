"""From X to a design, by a schema that is known. `fit_inputs.py` learns one."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from itertools import filterfalse
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastlogit._data.arrays import REAL_TYPES, as_matrix
from fastlogit._data.bags import read_bags
from fastlogit._data.columns import Numbers, is_boolean, read_numbers
from fastlogit._data.design import Design
from fastlogit._data.schema import Schema, describe_column
from fastlogit._data.sparse_columns import (
    plain_terms,
    sparse_positions,
    stand_ins,
    stored_entries,
)
from fastlogit._data.tables import Table, as_record, open_input, preview
from fastlogit._data.terms import encode_table
from fastlogit._data.times import read_levels_or_times
from fastlogit._data.unseen import refuse_missing
from fastlogit._data.variables import ReadColumn, ReadColumns
from fastlogit._typing import Reals

if TYPE_CHECKING:
    from fastlogit._data.formulas import Formula

_SPARSE_FOR_TABLE = "X is sparse, but the model was fitted on a table. Pass a table."


class TableOptions(NamedTuple):
    categorical: Any = None  # The labels or positions of columns.
    interactions: Any = None  # Pairs of labels or positions.
    missing: str = "error"
    drop_reference: bool = False
    reference: Mapping[Any, Any] | None = None
    formula: str | Formula | None = None  # Text is parsed once X's columns are known.
    min_count: int = 1
    is_penalized: bool = False  # If so, a cross has terms only for the combinations that occur.


def make_design(X: Any, schema: Schema, owner: str = "model", first_row: int = 0) -> Design:
    """The design of new rows. `owner` names the estimator in errors."""
    if (
        type(X) is np.ndarray
        and X.shape[1:] == (schema.n_features,)
        and X.dtype in REAL_TYPES
        and not schema.features
    ):
        # The fields go by position, since keywords would add to the time of a one-row prediction.
        return Design(
            len(X), schema.n_terms, as_matrix(X), None, (), (), schema.describe, first_row
        )
    source = open_input(X, expect_numbers=schema.is_plain)
    return encode_input(_align(source, schema, owner), schema, first_row)


def read_table(
    X: Any, schema: Schema, owner: str = "model", first_row: int = 0, keep_sparse: bool = False
) -> ReadColumns:
    """The columns of new rows, before they are encoded."""
    source = _align(open_input(X, None if schema.is_plain else False), schema, owner)
    if isinstance(source, Design):
        raise ValueError(_SPARSE_FOR_TABLE)
    return (_read_sparingly if keep_sparse else _read_columns)(source, schema, first_row)


def boolean_columns(X: Any, schema: Schema) -> set[int]:
    """The positions of the schema's numeric columns that X holds as booleans."""
    table = _align(open_input(X), schema, "model")
    if isinstance(table, Design):
        return set()
    if table.block is not None and table.labels is None:  # A frame's block may have mixed types.
        return set(range(table.n_columns)) if table.block.dtype == bool else set()
    numeric = [at for at, each in enumerate(schema.all_features()) if each.levels is None]
    if table.block is not None and table.n_rows:  # Its first row spares reading most columns.
        numeric = [at for at in numeric if table.block[0, at] in (0, 1)]
    return {at for at in numeric if is_boolean(table.column(at))}


def _align(source: Table | Design, schema: Schema, owner: str) -> Table | Design:
    """The schema's columns in its order: by name if both sides have names, else by position."""
    names = schema.feature_names
    if isinstance(source, Table) and names and source.names and source.names != names:
        positions = {name: position for position, name in enumerate(source.names)}
        lacking = [name for name in names if name not in positions]
        has_others = source.n_columns + len(lacking) > len(names)
        for row in (source.records or ()) if has_others and schema.missing != "error" else ():
            if schema.spelling.check(as_record(row) or ()):
                break
        if lacking and (filled := _with_lacking(source, lacking, schema.missing != "error")):
            return _align(filled, schema, owner)
        if lacking:
            raise ValueError(
                f"X lacks the column{'s' * (len(lacking) > 1)} {preview(lacking)}, which the "
                f"{owner} was fitted on. It has {preview(source.names)}."
            )
        return _select(source, names, [positions[name] for name in names])
    width = source.n_columns if isinstance(source, Table) else source.n_terms
    if width != schema.n_features:
        raise ValueError(
            f"X has {width} features, but {owner} is expecting {schema.n_features} features as "
            "input."
        )
    return source


def _with_lacking(table: Table, names: list[str], may_miss: bool) -> Table | None:
    """A list of rows with more columns, which are its objects' properties or else all missing."""
    if table.records is None or table.names is None:
        return None
    if hasattr(table.records[0], "_asdict"):
        from fastlogit._kernels.row_reader import refuse_renamed

        refuse_renamed(table.names, names)
    objects = [None if hasattr(type(row), "__len__") else row for row in table.records]
    if not (may_miss or all(hasattr(objects[0], name) for name in names)):
        return None
    every, n_given = (*table.names, *names), table.n_columns

    def column(at: int) -> Any:
        return (
            table.column(at) if at < n_given else [getattr(row, every[at], None) for row in objects]
        )

    return Table(table.n_rows, len(every), column, every, every)


def _select(table: Table, names: tuple[str, ...], positions: list[int]) -> Table:
    def numbers() -> dict[int, Reals]:
        # Reading all the numeric columns together pays only if most of them are wanted.
        found = table.numbers() if 2 * len(names) >= table.n_columns else {}
        return {new: found[old] for new, old in enumerate(positions) if old in found}

    def column(at: int) -> Any:
        return table.column(positions[at])

    sparse = table.sparse
    return Table(
        n_rows=table.n_rows,
        n_columns=len(names),
        column=column,
        labels=names,
        names=names,
        numbers=numbers,
        sparse=sparse and (lambda wanted: sparse(tuple(positions[at] for at in wanted))),
    )


def as_sparse_design(table: Table) -> Design | None:
    """A table whose columns are mostly stored as sparse, as the design of a plain schema."""
    sparse = table.sparse and table.sparse(range(table.n_columns))
    return Design(table.n_rows, table.n_columns, sparse=sparse) if sparse else None


def encode_input(source: Table | Design, schema: Schema, first_row: int) -> Design:
    if isinstance(source, Table) and source.sparse and schema.is_plain:
        source = as_sparse_design(source) or source
    if isinstance(source, Design):
        if not schema.is_plain:
            raise ValueError(_SPARSE_FOR_TABLE)
        return Design(
            source.n_rows,
            source.n_terms,
            sparse=source.sparse,
            describe=schema.describe,
            first_row=first_row,
        )
    if schema.is_plain and source.block is not None:
        return make_design(as_matrix(source.block), schema, first_row=first_row)
    read = _read_sparingly(source, schema, first_row)
    return encode_table(read, schema, None if read.stored else source.block)


def _read_sparingly(table: Table, schema: Schema, first_row: int) -> ReadColumns:
    """As `_read_columns`, but the sparse columns that are terms as they stand stay sparse."""
    terms = schema.is_sparse and plain_terms(schema, sparse_positions(table, schema.missing))
    if not terms:
        return _read_columns(table, schema, first_row)
    read = _read_columns(table, schema, first_row, stand_ins(table, terms))
    return read._replace(stored=stored_entries(table, terms))


def _read_columns(
    table: Table, schema: Schema, first_row: int, known: dict[int, Reals] | None = None
) -> ReadColumns:
    """Each column as numbers or as levels, whichever the schema says, unless it is `known`."""
    ready = table.numbers() if schema.missing == "error" else {}
    if known:
        ready = ready | known
    for position, feature in enumerate(schema.features):
        if feature.levels is not None:
            ready.pop(position, None)
    read = ReadColumns(ready, {}, table.n_rows, first_row)
    wanted = filterfalse(schema.unused_columns().__contains__, range(schema.n_features))
    for position in filterfalse(ready.__contains__, wanted):
        place = describe_column(schema.feature_names, position)
        column: ReadColumn
        if schema.is_plain or schema.features[position].levels is None:
            column = numbers_at(table, position, place, first_row)
        elif schema.features[position].is_list:
            column = read_bags(table.column(position), place, first_row)
        else:
            column = read_levels_or_times(table.column(position), place)
        if schema.missing == "error":
            refuse_missing(column, place, first_row)
        read.others[position] = column
    return read


def numbers_at(table: Table, position: int, place: str, first_row: int) -> Numbers:
    values = table.column(position)
    if table.all_text:
        with suppress(ValueError):  # `read_numbers` then names the text and its row.
            values = values.astype(np.float64)
    return read_numbers(values, place, first_row)
