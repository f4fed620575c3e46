"""A table as Python rows, for the row reader.

Encoding a table column by column has a fixed cost of about 0.1 ms, and its design is then
multiplied by all of a model's coefficients. A few rows are read sooner one at a time.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np

from fastlogit._data.bags import Bags, take_bags
from fastlogit._data.columns import Categories
from fastlogit._data.schema import Schema
from fastlogit._data.variables import ReadColumns


def count_rows(X: Any) -> int | None:
    """The length of a table in memory, without opening it. None if it does not show."""
    if type(X) is dict:
        X = next(iter(X.values()), None)
    try:
        return len(X)
    except TypeError:
        return None


def ready_rows(X: Any, schema: Schema, n_rows: int) -> Iterable[Any] | None:
    """The rows of a list of dicts, or of a dict of lists and plain arrays. None for all else."""
    if schema.feature_names is None:
        return None
    if type(X) is list:
        return X if set(map(type, X)) == {dict} else None
    if type(X) is not dict:
        return None
    columns = []
    for name in schema.feature_names:
        column = X.get(name)
        if type(column) is np.ndarray and column.ndim == 1 and column.dtype.kind in "fiubUO":
            column = column[: n_rows + 1].tolist()
        if type(column) is not list or len(column) != n_rows:
            return None
        columns.append(column)
    return zip(*columns, strict=True)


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
