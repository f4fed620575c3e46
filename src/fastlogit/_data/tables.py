"""Whatever is passed as X, opened as a finished design or as a table of columns."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data import frames
from fastlogit._data.arrays import as_array, check_shape, is_sparse, refuse_dask, sparse_design
from fastlogit._data.design import Design, Sparse
from fastlogit._data.pandas_frames import PandasFrame
from fastlogit._kernels.encode import objects_as_floats
from fastlogit._typing import Array, Reals

# Longer columns are read one by one. The calls that this takes are lost in the time of a pass, and
# a column that the model does not use is then never copied.
MOST_ROWS_READ_TOGETHER = 20_000


class Table(NamedTuple):
    """Columns of equal length, from any library."""

    n_rows: int
    n_columns: int
    column: Callable[[int], Any]  # Gives the column at a position, in its own library's type.
    labels: tuple[Any, ...] | None = None  # The user's keys for the columns. An array has None.
    names: tuple[str, ...] | None = None  # The labels as text.
    block: Array | None = None  # All the columns, if they come cheaply as one matrix of numbers.
    all_text: bool = False  # True for an array of text, in which even numbers have to be text.
    # Gives, by position, some numeric columns that are ready for the kernels. `column` gives any.
    numbers: Callable[[], dict[int, Reals]] = dict
    # Gives the columns at some positions as a sparse matrix, if most of them are stored as sparse.
    sparse: Callable[[Sequence[int]], Sparse | None] | None = None
    records: Sequence[Any] | None = None  # The user's rows, if the table came as a list of them.


def open_input(X: Any, expect_numbers: bool | None = None) -> Table | Design:
    """A sparse matrix is a design already; all else is a table.

    A fitted model, which needs no column's type, gives `expect_numbers`: whether it will read every
    column as numbers. What this has returned may be passed again, so that X is opened only once.
    """
    if type(X) is Table or type(X) is Design:
        return X
    if not isinstance(X, np.ndarray | list | tuple):
        if is_sparse(X):
            return sparse_design(X)
        if (table := open_frame(X, expect_numbers)) is not None:
            return table
    elif not isinstance(X, np.ndarray) and len(X) and as_record(X[0]) is not None:
        return _open_records(X)
    try:
        array = as_array(X)
    except ValueError as error:
        raise ValueError(f"The rows of X must all have the same length: {error}") from None
    if array.dtype.names and array.ndim == 1:
        fields = X if isinstance(X, np.ndarray) else array  # X may have masks.
        return _open_mapping({name: fields[name] for name in array.dtype.names})
    check_shape(array.shape)
    kind = array.dtype.kind
    block = array if kind in "fiub" else None
    # The first row spares the conversion of most arrays that also hold text.
    if kind == "O" and objects_as_floats(array[:1], allow_none=False) is not None:
        block = objects_as_floats(array, allow_none=False)
    return Table(
        n_rows=len(array),
        n_columns=array.shape[1],
        column=lambda position: array[:, position],
        block=block,
        all_text=kind in "UST",
    )


def open_frame(X: Any, expect_numbers: bool | None = None) -> Table | None:
    """A data frame or a dict of columns as a table, or None for anything else."""
    if isinstance(X, Table):
        return None if X.labels is None else X
    pandas, polars, pyarrow = map(sys.modules.get, ("pandas", "polars", "pyarrow"))
    if pandas is not None and isinstance(X, pandas.DataFrame):
        opened = PandasFrame(X, is_mixed=expect_numbers is False)
        block = opened.block(bool(expect_numbers))
        sparse = cache(opened.sparse) if block is None and opened.has_sparse_columns() else None
        return _named(opened.shape[0], opened.labels, opened.column, block, opened.numbers, sparse)
    if polars is not None and isinstance(X, polars.DataFrame):
        names, dtypes = X.columns, X.dtypes
        numbers = partial(frames.polars_numbers, X, names, dtypes)
        return _named(len(X), names, X.to_series, frames.polars_block(X, dtypes), numbers)
    if pyarrow is not None and isinstance(X, pyarrow.Table | pyarrow.RecordBatch):
        X = X if isinstance(X, pyarrow.Table) else pyarrow.Table.from_batches([X])
        block, numbers = frames.arrow_block(X), partial(frames.arrow_numbers, X)
        return _named(len(X), X.schema.names, X.column, block, numbers)
    if isinstance(X, Mapping):
        return _open_mapping(X)
    if not hasattr(type(X), "columns"):
        return None
    refuse_dask(X)
    # Narwhals reads the other libraries. For those above, it would cost more than a small fit.
    import narwhals

    frame = narwhals.from_native(X)
    if isinstance(frame, narwhals.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it first.")
    names = frame.columns
    return _named(len(frame), names, lambda at: frame.get_column(names[at]).to_native())


def as_record(row: Any) -> Mapping[Any, Any] | None:
    """A row's values by name, or None if it has no names."""
    if type(row) is dict:
        return row
    if type(row) in (list, tuple, np.ndarray):
        return None
    if isinstance(row, Mapping):
        return row
    if hasattr(row, "_asdict"):
        return dict(row._asdict())
    if hasattr(type(row), "__dataclass_fields__"):
        return {
            each.name: getattr(row, each.name) for each in sys.modules["dataclasses"].fields(row)
        }
    if not hasattr(type(row), "__len__") and not hasattr(row, "__float__"):
        slots = (name for each in type(row).__mro__ for name in getattr(each, "__slots__", ()))
        names = [name for name in (*getattr(row, "__dict__", ()), *slots) if name[:1] != "_"]
        return {name: getattr(row, name) for name in names if hasattr(row, name)} or None
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(row, pandas.Series):
        labels = row.index.tolist()
        if labels != list(range(len(row))):  # These are pandas' default, and only positions.
            return dict(zip(labels, row.tolist(), strict=True))
    return None


def _open_records(rows: Sequence[Any]) -> Table:
    """A list of dicts, pandas Series or objects. A name that a row lacks is missing there."""
    records: list[Any] = list(map(as_record, rows))
    if None in records:
        raise TypeError(
            f"Row 0 of X has names, but row {records.index(None)} has none (counting from 0). Give "
            "all rows in one form."
        )
    labels = list(dict.fromkeys(chain.from_iterable(records)))
    table = _named(len(records), labels, lambda at: [each.get(labels[at]) for each in records])
    return table._replace(records=rows)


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
    sparse: Callable[[Sequence[int]], Sparse | None] | None = None,
) -> Table:
    check_shape((n_rows, len(labels)))
    names = tuple(map(str, labels))
    if len(set(names)) < len(names):
        raise ValueError(
            f"X has more than one column named {Counter(names).most_common()[0][0]!r}."
        )
    return Table(
        n_rows=n_rows,
        n_columns=len(names),
        column=column,
        labels=tuple(labels),
        names=names,
        block=block,
        numbers=numbers if n_rows <= MOST_ROWS_READ_TOGETHER else dict,
        sparse=sparse,
    )


def some_columns(table: Table, positions: Mapping[Any, int]) -> Any:
    """Those at these positions, under these labels, as an X. Sparse ones need a pandas frame."""
    columns = {label: table.column(at) for label, at in positions.items()}
    return sys.modules["pandas"].DataFrame(columns, copy=False) if table.sparse else columns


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
    """The first few values, each cut short, for an error message."""
    shown = ", ".join(repr(value)[:60] for value in values[:limit])
    return shown + (f" and {len(values) - limit:,} more" if len(values) > limit else "")
