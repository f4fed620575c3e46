"""From a fit's X to its schema and its design. A process that only predicts does not load this."""

from __future__ import annotations

from collections.abc import Callable
from itertools import filterfalse
from typing import Any, TypeAlias

import numpy as np

from fastlogit._data.arrays import REAL_TYPES, as_matrix, is_sparse, sparse_design
from fastlogit._data.bags import holds_bags, read_bags
from fastlogit._data.columns import Numbers, read_column
from fastlogit._data.design import Design
from fastlogit._data.formulas import Formula, parse_formula
from fastlogit._data.inputs import (
    TableOptions,
    as_sparse_design,
    encode_input,
    make_design,
    numbers_at,
    read_table,
)
from fastlogit._data.lowering import schema_from_survey
from fastlogit._data.schema import Schema, describe_column, numbered_names
from fastlogit._data.sparse_columns import (
    sparse_positions,
    stand_ins,
    weighted_sum,
)
from fastlogit._data.survey import ColumnSurvey, Survey, survey_column
from fastlogit._data.tables import Table, open_input, position_of, preview
from fastlogit._data.terms import encode_table
from fastlogit._data.times import read_levels_or_times
from fastlogit._data.unseen import refuse_missing
from fastlogit._data.variables import ReadColumn, ReadColumns
from fastlogit._typing import Floats

# A function from the number of rows to their weights. It is called only if missing values are
# allowed, since the weighted mean of a column then stands in for them, or if a reference level is
# chosen, since that must have weight.
Weigh: TypeAlias = "Callable[[int], Floats | None] | None"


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
        return schema, encode_input(source, schema, 0)
    if len(kept := found.kept_columns()) < found.n_features:
        read = read.select(kept)
    schema = schema_from_survey(found, options, lambda _, task: [task(read)])
    block = source.block if len(kept) == found.n_features else None
    return schema, encode_table(read, schema, block, is_learned=True)


def plain_design(X: Any) -> Design:
    """X's design under the default options, for a caller that needs no schema."""
    return _ready_design(X) or learn_design(X, TableOptions())[1]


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
    if as_given and (source.block is not None or as_sparse_design(source)):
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
            elif position in listed:
                column = read_levels_or_times(values, place)
            else:
                column = read_column(values, place)
        else:
            try:
                column = numbers_at(source, position, place, first_row)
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
