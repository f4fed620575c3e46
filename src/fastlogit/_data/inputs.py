"""From X to a design: learning its schema, or following one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import filterfalse
from typing import Any, TypeAlias

import numpy as np

from fastlogit._data.arrays import REAL_TYPES, as_matrix, is_sparse, sparse_design
from fastlogit._data.bags import holds_bags, read_bags
from fastlogit._data.columns import Numbers, is_boolean, read_column, read_levels, read_numbers
from fastlogit._data.design import Design
from fastlogit._data.formulas import Formula, parse_formula
from fastlogit._data.lowering import schema_from_survey
from fastlogit._data.schema import Schema, describe_column, numbered_names
from fastlogit._data.sparse_columns import (
    plain_terms,
    sparse_positions,
    stand_ins,
    stored_entries,
    weighted_sum,
)
from fastlogit._data.survey import ColumnSurvey, Survey, TableOptions, merge_surveys, survey_column
from fastlogit._data.tables import Table, as_record, open_input, position_of, preview
from fastlogit._data.terms import encode_table
from fastlogit._data.unseen import refuse_missing
from fastlogit._data.variables import ReadColumn, ReadColumns
from fastlogit._typing import Floats, Reals

__all__ = [
    "Survey",
    "TableOptions",
    "boolean_columns",
    "learn_design",
    "make_design",
    "merge_surveys",
    "plain_design",
    "read_table",
    "schema_from_survey",
    "survey",
]


# A function from the number of rows to their weights. It is called only if missing values are
# allowed, since the weighted mean of a column then stands in for them, or if a reference level is
# chosen, since that must have weight.
Weigh: TypeAlias = "Callable[[int], Floats | None] | None"
_SPARSE_FOR_TABLE = "X is sparse, but the model was fitted on a table. Pass a table."


def learn_design(X: Any, options: TableOptions, weigh: Weigh = None) -> tuple[Schema, Design]:
    """The schema that X and the options imply, and X's design. Each column is read once."""
    categorical, interactions, missing, _, reference, formula, _, _ = options
    is_default = categorical is interactions is reference is None and missing == "error"
    if is_default and formula is None and (design := _ready_design(X)):
        return Schema(design.n_terms, None, design.n_terms), design
    source = open_input(X)
    found, read = _survey(source, options, 0, weigh)
    if read is None or not isinstance(source, Table):
        schema = schema_from_survey(found, options, lambda each, task: [task(read_table(X, each))])
        if found.formula is not None:  # The schema may have only some of the columns.
            return schema, make_design(X, schema)
        return schema, _encode(source, schema, 0)
    if len(kept := found.kept_columns()) < found.n_features:
        read = read.select(kept)
    schema = schema_from_survey(found, options, lambda _, task: [task(read)])
    return schema, encode_table(
        read, schema, source.block if len(kept) == found.n_features else None
    )


def plain_design(X: Any) -> Design:
    """X's design under the default options, for a caller that needs no schema."""
    return _ready_design(X) or learn_design(X, TableOptions())[1]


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
    return _encode(_align(source, schema, owner), schema, first_row)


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


def survey(X: Any, options: TableOptions, first_row: int = 0, weigh: Weigh = None) -> Survey:
    """What `schema_from_survey` needs to know about one batch, which may be empty."""
    return _survey(open_input(X), options, first_row, weigh)[0]


def _ready_design(X: Any) -> Design | None:
    """The design of floats or a sparse matrix with some rows, which need no survey."""
    if type(X) is np.ndarray:
        if X.ndim == 2 and X.size and X.dtype in REAL_TYPES:
            n_rows, width = X.shape
            return Design(n_rows, width, as_matrix(X))
    elif is_sparse(X) and X.shape[0]:
        return sparse_design(X)
    return None


def _survey(
    source: Table | Design, options: TableOptions, first_row: int, weigh: Weigh
) -> tuple[Survey, ReadColumns | None]:
    """The survey of some rows, and their columns if it had to read them."""
    if options.missing not in ("error", "indicator"):
        raise ValueError(f"missing= must be 'error' or 'indicator', but got {options.missing!r}.")
    keys = [] if options.categorical is None else options.categorical
    keys = [keys] if isinstance(keys, str | int) else list(keys)
    as_given = not keys and options.missing == "error" and options.formula is None
    if isinstance(source, Design):
        if not as_given or (options.interactions is not None and len(options.interactions)):
            raise ValueError(
                "formula=, categorical=, interactions= and missing= do not apply to a sparse X."
            )
        return Survey(source.n_rows, source.n_terms), None
    found = Survey(source.n_rows, source.n_columns, source.labels)
    if as_given and (source.block is not None or _as_sparse(source)):
        return found, None
    stays_sparse = sparse_positions(source, options.missing)
    listed = {position_of(key, source.labels, source.n_columns, "categorical") for key in keys}
    wanted: Any = range(source.n_columns)
    ready = source.numbers() if options.missing == "error" else {}
    if stays_sparse:  # A survey needs no value of a column of numbers that has no gaps to fill.
        ready, found = ready | stand_ins(source, stays_sparse), found._replace(is_sparse=True)
    if options.formula is not None:
        formula, positions = resolve_formula(options.formula, source)
        listed |= {positions[each.column] for each in formula.operands() if each.as_levels}
        wanted = sorted({positions[each.column] for each in formula.operands()})
        ready, found = (
            {at: ready[at] for at in wanted if at in ready},
            found._replace(formula=formula),
        )
    for position in listed:
        ready.pop(position, None)
    read = ReadColumns(ready, {}, source.n_rows, first_row)
    for position in filterfalse(ready.__contains__, wanted):
        place = describe_column(source.names, position)
        column: ReadColumn
        if position in listed or source.names is not None:
            if holds_bags(values := source.column(position)):
                column = read_bags(values, place, first_row)
            else:
                column = read_column(values, place, as_levels=position in listed)
        else:
            try:
                column = _numbers(source, position, place, first_row)
            except ValueError as error:
                raise ValueError(f"{error} List a column of levels in categorical=.") from None
        if options.missing == "error":
            refuse_missing(column, place, first_row)
        read.others[position] = column
    if as_given and all(isinstance(column, Numbers) for column in read.others.values()):
        return found, None if stays_sparse else read
    columns = [ColumnSurvey(source.n_rows)] * source.n_columns
    needs_weights = options.missing == "indicator" or options.drop_reference
    weights = weigh(source.n_rows) if weigh and needs_weights else None
    for position, column in read.others.items():
        columns[position] = survey_column(column, position in listed, options, weights)
    if stays_sparse and options.missing == "indicator":  # Their means fill the gaps of new rows.
        weight = source.n_rows if weights is None else float(weights.sum())
        for position in ready:
            total = weighted_sum(source.column(position), weights)
            columns[position] = ColumnSurvey(source.n_rows, total, weight=weight)
    return found._replace(columns=tuple(columns)), None if stays_sparse else read


def resolve_formula(formula: str | Formula, table: Table) -> tuple[Formula, dict[str, int]]:
    """The formula for these columns, which must include its own, and each one's position."""
    names = table.names or tuple(numbered_names(table.n_columns))
    named: tuple[str, ...] = ()
    if isinstance(formula, str):
        formula = parse_formula(formula, names)
        named = formula.named
    positions = {name: at for at, name in enumerate(names)}
    for name in (*named, *(operand.column for operand in formula.operands())):
        if name not in positions:
            raise ValueError(
                f"The formula names {name!r}, which is not a column of X. They are "
                f"{preview(names)}."
            )
    return formula, positions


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


def _as_sparse(table: Table) -> Design | None:
    """A table whose columns are mostly stored as sparse, as the design of a plain schema."""
    sparse = table.sparse and table.sparse(range(table.n_columns))
    return Design(table.n_rows, table.n_columns, sparse=sparse) if sparse else None


def _encode(source: Table | Design, schema: Schema, first_row: int) -> Design:
    if isinstance(source, Table) and source.sparse and schema.is_plain:
        source = _as_sparse(source) or source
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
            column = _numbers(table, position, place, first_row)
        elif schema.features[position].is_list:
            column = read_bags(table.column(position), place, first_row)
        else:
            column = read_levels(table.column(position), place)
        if schema.missing == "error":
            refuse_missing(column, place, first_row)
        read.others[position] = column
    return read


def _numbers(table: Table, position: int, place: str, first_row: int) -> Numbers:
    values = table.column(position)
    if table.all_text:
        with suppress(ValueError):  # `read_numbers` then names the text and its row.
            values = values.astype(np.float64)
    return read_numbers(values, place, first_row)
