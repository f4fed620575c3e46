"""A table as Python rows, for the row reader.

Encoding a table column by column has a fixed cost of about 0.1 ms, and its design is then
multiplied by all of a model's coefficients. A few rows are read sooner one at a time.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np

from fastlogit._data.bags import Bags, take_bags
from fastlogit._data.columns import Categories, pandas_list
from fastlogit._data.schema import Schema
from fastlogit._data.variables import ReadColumns

# A cell of a pandas frame takes about 40 ns as an object, and a column 20 µs or more.
MOST_OBJECT_ROWS, MOST_OBJECT_CELLS = 500, 10_000
# pandas converts all of a column's categories to objects, which for ids would take far longer.
MOST_OBJECT_TERMS = 2000


def count_rows(X: Any) -> int | None:
    """The length of a table in memory, without opening it. None if it does not show."""
    if type(X) is dict:
        X = next(iter(X.values()), None)
    try:
        return len(X)
    except TypeError:
        return None


def ready_rows(X: Any, schema: Schema, n_rows: int) -> Iterable[Any] | None:
    """The rows of a list of dicts, a dict of lists and plain arrays, or a small pandas frame."""
    if schema.feature_names is None:
        return None
    if type(X) is list:
        return X if set(map(type, X)) == {dict} else None
    if type(X) is not dict:
        return _pandas_rows(X, schema.feature_names) if is_small_frame(X, schema) else None
    columns = []
    for name in schema.feature_names:
        column = X.get(name)
        if type(column) is np.ndarray and column.ndim == 1 and column.dtype.kind in "fiubUO":
            column = column[: n_rows + 1].tolist()
        if type(column) is not list or len(column) != n_rows:
            return None
        columns.append(column)
    return zip(*columns, strict=True)


def is_small_frame(X: Any, schema: Schema) -> bool:
    """Whether X is a pandas frame that is read sooner as objects than column by column."""
    pandas = sys.modules.get("pandas")
    if pandas is None or type(X) is not pandas.DataFrame or schema.feature_names is None:
        return False
    n_rows, n_columns = X.shape
    return n_rows == 1 or (
        n_rows <= MOST_OBJECT_ROWS
        and 0 < n_rows * n_columns <= MOST_OBJECT_CELLS
        and schema.n_terms <= MOST_OBJECT_TERMS
    )


def _pandas_rows(X: Any, names: tuple[str, ...]) -> list[Any] | None:
    labels = pandas_list(X.columns)
    # A row of numbers alone would be cast to one type, which may round an id.
    cells = X.iloc[0].to_numpy()[None] if len(X) == 1 else None
    if cells is None or cells.dtype != object:
        cells = X.to_numpy(object)
    if tuple(labels) != names:
        positions = {str(label): at for at, label in enumerate(labels)}
        if len(positions) < len(labels) or not all(map(positions.__contains__, names)):
            return None
        cells = cells[:, [positions[name] for name in names]]
    rows: list[Any] = cells.tolist()
    return rows


def rows_of(read: ReadColumns, n_columns: int) -> Iterable[tuple[Any, ...]]:
    return zip(*(_cells(read, at) for at in range(n_columns)), strict=True)


def _cells(read: ReadColumns, position: int) -> Iterable[Any]:
    column = read.others.get(position)
    if isinstance(column, Bags):
        return take_bags(column, np.arange(read.n_rows))
    if isinstance(column, Categories):
        codes = column.mapped(list(range(len(column.levels)))).tolist()
        return map(column.levels.__getitem__, codes)
    if column is None and position not in read.ready:  # No term reads it.
        return repeat(None, read.n_rows)
    numbers: list[float] = read.numbers(position).tolist()
    return numbers
