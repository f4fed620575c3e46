"""The numeric columns of a polars or Arrow frame, taken together.

Read one by one, each costs microseconds, which is more than a pass over a short column.
"""

from __future__ import annotations

import sys
from itertools import filterfalse
from typing import Any

import numpy as np

from fastlogit._data.arrays import as_reals, contiguous
from fastlogit._data.columns import POLARS_PLAIN, arrow_kind
from fastlogit._typing import Array, Reals

# A copy of a column of this many rows takes about as long as one call into a frame library.
MOST_COPIED_ROWS = 1000
MOST_COPIED_VALUES = 2**20  # This keeps a copy of a whole frame to 8 MB.
# Polars walks over all the columns to drop one, so dropping many takes quadratic time.
MOST_DROPPED = 200


def polars_block(X: Any, dtypes: list[Any]) -> Array | None:
    """All the columns as one matrix, if they are few enough numbers with no null."""
    if not is_small(X.shape):
        return None
    types = {each.__name__ for each in set(map(type, dtypes))}
    if not (types <= {"Float64", "Int64"} or types == {"Float32"}):
        return None
    return _without_nulls(X.to_numpy())


def arrow_block(X: Any) -> Array | None:
    """All the columns as one matrix, if they are few enough numbers with no null."""
    if not is_small(X.shape):
        return None
    types = X.schema.types
    if types.count(types[0]) < len(types) or types[0] not in ("float64", "float32"):
        return None
    return _without_nulls(_arrow_matrix(X))


def polars_numbers(X: Any, names: list[str], dtypes: list[Any]) -> dict[int, Reals]:
    """By position, the columns of numbers without nulls, as the kernels read them."""
    types, found = [type(dtype).__name__ for dtype in dtypes], {}
    others = [at for at, name in enumerate(types) if name != "Float64"]
    if is_small(X.shape) and 4 * len(others) < len(types) and len(others) < MOST_DROPPED:
        floats = X.clone()
        for at in others:
            floats.drop_in_place(names[at])  # `drop` would plan a query, which is far slower.
        found = _by_position(
            [at for at, name in enumerate(types) if name == "Float64"], floats.to_numpy()
        )
    for at in others if found else range(len(types)):
        if types[at] in POLARS_PLAIN and not (column := X.to_series(at)).null_count():
            found[at] = contiguous(as_reals(column.to_numpy()))
    return found


def arrow_numbers(X: Any) -> dict[int, Reals]:
    """By position, the columns of numbers without nulls, as the kernels read them."""
    types, found = X.schema.types, {}
    float64 = sys.modules["pyarrow"].float64().id
    floats = [at for at, dtype in enumerate(types) if dtype.id == float64]
    if len(floats) > 4 and is_small(X.shape):
        found = _by_position(floats, _arrow_matrix(X.select(floats)))
    for at in filterfalse(found.__contains__, range(len(types))):
        if arrow_kind(types[at]) == "plain" and not (column := X.column(at)).null_count:
            found[at] = contiguous(as_reals(column.to_numpy()))
    return found


def _arrow_matrix(X: Any) -> Array:
    batches = X.to_batches()
    (batch,) = batches if len(batches) == 1 else X.combine_chunks().to_batches()
    matrix: Array = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
    return matrix


def _by_position(positions: list[int], block: Array) -> dict[int, Reals]:
    if _without_nulls(block) is None:
        return {}
    return dict(zip(positions, contiguous(block.T), strict=True))


def is_small(shape: tuple[int, int]) -> bool:
    """Whether a frame of this shape is read sooner as one copy than column by column."""
    return shape[0] <= MOST_COPIED_ROWS and 0 < shape[0] * shape[1] <= MOST_COPIED_VALUES


def _without_nulls(block: Array) -> Array | None:
    """None if the block has a NaN. That may have been a null, which only its column can tell."""
    return None if np.isnan(block).any() else block
