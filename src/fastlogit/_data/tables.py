"""Whatever is passed as X, opened as a finished design or as a table of columns."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data import frames
from fastlogit._data.arrays import as_array, check_shape, is_sparse, refuse_dask, sparse_design
from fastlogit._data.design import Design
from fastlogit._typing import Array, Reals


class Table(NamedTuple):
    n_rows: int
    n_columns: int
    column: Callable[[int], Any]  # by position, in its own library's type
    labels: tuple[Any, ...] | None = None  # as the user knows the columns; None for an array
    names: tuple[str, ...] | None = None  # the labels as text
    block: Array | None = None  # all the columns, if they are one array of numbers
    all_text: bool = False  # a text array, in which even numbers have to be text
    numbers: Callable[[], dict[int, Reals]] = dict  # some columns, ready for the kernels


def open_input(X: Any) -> Table | Design:
    """A sparse matrix is a design already; all else is a table."""
    if not isinstance(X, np.ndarray | list | tuple):
        if is_sparse(X):
            return sparse_design(X)
        if (table := open_frame(X)) is not None:
            return table
    try:
        array = as_array(X)
    except ValueError as error:
        raise ValueError(f"The rows of X must all have the same length: {error}") from None
    if array.dtype.names and array.ndim == 1:
        return _open_mapping({name: X[name] for name in array.dtype.names})
    check_shape(array.shape)
    kind = array.dtype.kind
    return Table(
        len(array),
        array.shape[1],
        lambda position: array[:, position],
        block=array if kind in "fiub" else None,
        all_text=kind in "UST",
    )


def open_frame(X: Any) -> Table | None:
    pandas, polars, pyarrow = map(sys.modules.get, ("pandas", "polars", "pyarrow"))
    if pandas is not None and isinstance(X, pandas.DataFrame):
        block, numbers = frames.pandas_block(X), partial(frames.pandas_numbers, X)
        return _named(len(X), X.columns.tolist(), X._get_column_array, block, numbers)
    if polars is not None and isinstance(X, polars.DataFrame):
        block, numbers = frames.polars_block(X), partial(frames.polars_numbers, X)
        return _named(len(X), X.columns, X.to_series, block, numbers)
    if pyarrow is not None and isinstance(X, pyarrow.Table | pyarrow.RecordBatch):
        X = X if isinstance(X, pyarrow.Table) else pyarrow.Table.from_batches([X])
        block, numbers = frames.arrow_block(X), partial(frames.arrow_numbers, X)
        return _named(len(X), X.schema.names, X.column, block, numbers)
    if isinstance(X, Mapping):
        return _open_mapping(X)
    if not hasattr(type(X), "columns"):
        return None
    refuse_dask(X)
    import narwhals  # for other libraries; with those above, it would cost more than a small fit

    frame = narwhals.from_native(X)
    if isinstance(frame, narwhals.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it first.")
    names = frame.columns
    return _named(len(frame), names, lambda at: frame.get_column(names[at]).to_native())


def _open_mapping(X: Mapping[Any, Any]) -> Table:
    labels, columns = list(X), list(X.values())
    for label, column in X.items():
        if isinstance(column, str | bytes | Mapping) or not hasattr(column, "__len__"):
            raise TypeError(
                f"Column {label!r} is a {type(column).__name__}, not a list or an array. "
                "For one row, pass lists of one value."
            )
        if len(column) != len(columns[0]):
            raise ValueError(
                f"Column {label!r} has {len(column)} rows, but column {labels[0]!r} has "
                f"{len(columns[0])}."
            )
    return _named(len(columns[0]) if columns else 0, labels, columns.__getitem__)


def _named(
    n_rows: int,
    labels: list[Any],
    column: Callable[[int], Any],
    block: Array | None = None,
    numbers: Callable[[], dict[int, Reals]] = dict,
) -> Table:
    check_shape((n_rows, len(labels)))
    names = tuple(map(str, labels))
    if len(set(names)) < len(names):
        raise ValueError(
            f"X has more than one column named {Counter(names).most_common()[0][0]!r}."
        )
    # On long columns the saving is lost in the pass, and a column that is not used would be copied.
    numbers = numbers if n_rows <= 20_000 else dict
    return Table(n_rows, len(names), column, tuple(labels), names, block, False, numbers)


def position_of(key: Any, labels: tuple[Any, ...] | None, n_columns: int, option: str) -> int:
    """The column that an option names, by its label or else by its position."""
    if not isinstance(key, bool | np.bool):
        if labels is not None and key in labels:
            return labels.index(key)
        if isinstance(key, int | np.integer) and -n_columns <= key < n_columns:
            return int(key) % n_columns
    known = f"numbered 0 to {n_columns - 1}" if labels is None else preview(labels)
    raise ValueError(f"{option}= names {key!r}, which is not a column of X. They are {known}.")


def preview(values: Any, limit: int = 8) -> str:
    shown = ", ".join(repr(value)[:60] for value in values[:limit])
    return shown + (f" and {len(values) - limit:,} more" if len(values) > limit else "")
