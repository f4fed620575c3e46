"""One value a row, beside X: weights, offsets, trials and groups."""

from __future__ import annotations

from itertools import filterfalse
from typing import Any

import numpy as np

from fastlogit._data.arrays import contiguous, is_sparse
from fastlogit._data.columns import (
    Categories,
    is_missing,
    is_time,
    read_levels,
    read_numbers,
    unwrap,
)
from fastlogit._data.tables import open_frame
from fastlogit._kernels.encode import factorize
from fastlogit._typing import Codes, Floats


def as_vector(values: Any, n_rows: int, name: str) -> Any:
    """An array or a library's column of `n_rows` values. A single column of a table will do."""
    if type(values) is not np.ndarray:
        if isinstance(values, str):
            raise ValueError(
                f"{name} takes a value for each row, and not a column's name. Pass "
                f"X[{values!r:.60}], and keep that column out of the model."
            )
        if is_sparse(values) or isinstance(values, dict):
            raise TypeError(f"{name} must be a vector, not a {type(values).__name__}.")
        table = open_frame(values)
        if table is not None and table.n_columns != 1:
            raise ValueError(f"{name} should be a 1d array, but has {table.n_columns} columns.")
        values = unwrap(values if table is None else table.column(0))
    if isinstance(values, np.ndarray) and values.ndim != 1:
        if values.shape[1:] != (1,):
            raise ValueError(f"{name} should be a 1d array, but its shape is {values.shape}.")
        values = values[:, 0]
    if len(values) != n_rows:
        raise ValueError(f"{name} has {len(values)} rows, but X has {n_rows}.")
    return values


def as_row_values(values: Any, n_rows: int, name: str, first_row: int = 0) -> Floats | None:
    """Finite float64 values. They may be the user's own array: never write to them."""
    if values is None:
        return None
    numbers = read_numbers(as_vector(values, n_rows, name), name, first_row).values
    finite = np.isfinite(numbers)
    if not finite.all():
        row = int(finite.argmin())
        cause = "a missing value (NaN)" if np.isnan(numbers[row]) else "infinity"
        raise ValueError(f"{name} contains {cause} at row {first_row + row} (counting from 0).")
    return contiguous(numbers.astype(np.float64, copy=False))


def as_weights(sample_weight: Any, n_rows: int, first_row: int = 0) -> Floats | None:
    """Like `as_row_values`, and not negative. One number weighs every row."""
    if isinstance(sample_weight, int | float | np.number):
        sample_weight = np.full(n_rows, sample_weight)
    weights = as_row_values(sample_weight, n_rows, "sample_weight", first_row)
    if weights is not None and n_rows and weights.min() < 0:
        row = int((weights < 0).argmax())
        raise ValueError(
            f"sample_weight is negative ({weights[row]:g}) at row {first_row + row} "
            "(counting from 0)."
        )
    return weights


def complete_levels(vector: Any, name: str, first_row: int = 0) -> Categories:
    column = read_levels(vector, name)
    if None in column.levels:
        raise ValueError(
            f"{name} contains a missing value (NaN, None or null) at row "
            f"{first_row + column.first_row(None)} (counting from 0)."
        )
    return column


def encode_groups(
    groups: Any, n_rows: int, name: str = "groups", first_row: int = 0
) -> tuple[int, Codes]:
    """The number of groups, and each row's. Dates and times of any type may be groups too."""
    vector = _number_times(as_vector(groups, n_rows, name))
    if type(vector) is np.ndarray and vector.dtype.kind in "iu":  # No level needs a Python object.
        codes, first_rows = factorize(vector)
        return len(first_rows), codes
    column = complete_levels(vector, name, first_row)
    numbering: dict[Any, int] = {}
    targets = [numbering.setdefault(level, len(numbering)) for level in column.levels]
    return len(numbering), column.mapped(targets)


def cluster_columns(groups: Any) -> list[Any]:
    """One vector of labels, or the two of a table for two-way clusters."""
    if isinstance(groups, np.ndarray):
        return list(groups.T) if groups.shape[1:] == (2,) else [groups]
    if (table := open_frame(groups)) is None:
        return [groups]
    if table.n_columns > 2:
        raise ValueError(f"groups has {table.n_columns} columns; clusters go one way or two.")
    return list(map(table.column, range(table.n_columns)))


def _number_times(vector: Any) -> Any:
    """Times as numbers that are equal where the times are, with NaN for a missing one."""
    if hasattr(vector, "factorize"):  # It has one of pandas' own types, such as a period.
        codes = vector.codes if hasattr(vector, "codes") else vector.factorize()[0]
        absent = codes < 0
    elif not isinstance(vector, np.ndarray):
        return vector
    elif vector.dtype.kind in "mM":
        codes, absent = vector.astype(np.int64), np.isnat(vector)
    elif vector.dtype == object and is_time(next(filterfalse(is_missing, vector), None)):
        codes, first_rows = factorize(vector)
        absent = np.array([is_missing(each) for each in vector[first_rows]])[codes]
    else:
        return vector
    return np.where(absent, np.nan, 0.0) if absent.any() else codes
