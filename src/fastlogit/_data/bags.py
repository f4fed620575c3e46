"""A column of lists, sets or dicts, from any library, read as a bag of levels in each row."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.columns import Categories, is_missing, read_levels
from fastlogit._data.design import LARGEST_VALUE
from fastlogit._typing import Array, Floats, Indices

_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray, Mapping)


class Bags(NamedTuple):
    """Row i holds entries `indptr[i]` to `indptr[i + 1]`. A missing bag is one missing level."""

    indptr: Indices
    entries: Categories
    weights: Floats | None = None  # None means that each entry weighs 1.

    @property
    def levels(self) -> list[Any]:
        return self.entries.levels

    def row_of(self, entry: int) -> int:
        return int(np.searchsorted(self.indptr, entry, side="right")) - 1

    def first_row(self, level: Any) -> int:
        return self.row_of(self.entries.first_row(level))

    def rows(self) -> Indices:
        """The row of each entry."""
        return np.repeat(np.arange(len(self.indptr) - 1), np.diff(self.indptr))


def holds_bags(values: Any) -> bool:
    """Whether a column's type, or else its first value that is not missing, is a collection."""
    if type(values) is np.ndarray and values.dtype.kind != "O":
        return False
    library, values = _opened(values)
    if library == "polars":
        return bool(values.dtype.is_nested())
    if library == "pyarrow":
        return bool(sys.modules["pyarrow"].types.is_nested(values.type))
    if getattr(values, "dtype", np.dtype(object)) != np.dtype(object):
        return False
    for value in values:
        if isinstance(value, _COLLECTIONS):
            return np.ndim(value) > 0 if isinstance(value, np.ndarray) else True
        if not is_missing(value):
            break
    return False


def read_bags(values: Any, place: str, first_row: int = 0) -> Bags:
    """A level that is repeated counts each time. A dict's values are weights; None is no entry."""
    library, opened = _opened(values)
    if library in ("polars", "pyarrow") and not holds_bags(values):
        library, opened = "", opened.to_list() if library == "polars" else opened.to_pylist()
    read = {"polars": _from_polars, "pyarrow": _from_arrow}.get(library, _from_objects)
    lengths, flat, weights = read(opened, place, first_row)
    try:
        entries = read_levels(flat, place)
    except TypeError:
        raise TypeError(f"The lists in X's {place} must hold only text or numbers.") from None
    bags = Bags(np.r_[0, np.cumsum(np.abs(lengths))], entries, weights)
    if (lacking := lengths < 0).any():  # Each of those rows gains one entry, with a null's code.
        at = np.cumsum(np.maximum(lengths, 0))[lacking]
        entries = entries._replace(codes=np.insert(entries.codes.astype(np.int64), at, -1))
        if entries.n_codes not in entries.used:
            used = np.append(entries.used, entries.n_codes)
            entries = entries._replace(used=used, levels=[*entries.levels, None])
        bags = Bags(bags.indptr, entries, None if weights is None else np.insert(weights, at, 1))
    if bags.weights is not None and (bad := ~(np.abs(bags.weights) <= LARGEST_VALUE)).any():
        raise ValueError(
            f"X has the weight {bags.weights[bad][0]} at row "
            f"{first_row + bags.row_of(int(bad.argmax()))}, {place} (counting from 0). A weight "
            f"must be a number no larger than {LARGEST_VALUE:g}."
        )
    return bags


def take_bags(bags: Bags, rows: Indices) -> list[list[tuple[Any, float]]]:
    """Some rows as a column that `read_bags` can read again: lists of (level, weight)."""
    levels = np.array(bags.levels, object)[bags.entries.mapped(list(range(len(bags.levels))))]
    weights = np.ones(len(levels)) if bags.weights is None else bags.weights
    spans = map(slice, bags.indptr[rows], bags.indptr[rows + 1])
    return [list(zip(levels[span], weights[span], strict=True)) for span in spans]


def _opened(values: Any) -> tuple[str, Any]:
    """The column's library, and the column. That of pandas gives up the array that it wraps."""
    library = type(values).__module__.partition(".")[0]
    if library == "pandas" and hasattr(values.dtype, "pyarrow_dtype"):
        return "pyarrow", getattr(values, "array", values).__arrow_array__()
    return library, values


# Each reader below gives the bags' lengths, with -1 for a missing one, their levels one after
# another, and the weights of those.


def _from_objects(values: Any, place: str, first_row: int) -> tuple[Indices, Any, Floats | None]:
    bags = list(values)
    missing = []
    if not set(map(type, bags)) <= {list, tuple, set, frozenset}:
        for row, bag in enumerate(bags):
            if isinstance(bag, Mapping):
                bags[row] = [pair for pair in bag.items() if pair[1] is not None]
            elif isinstance(bag, np.ndarray) and bag.ndim == 1:
                bags[row] = bag.tolist()
            elif isinstance(bag, np.ndarray) or not isinstance(bag, _COLLECTIONS):
                if isinstance(bag, np.ndarray) or not is_missing(bag):
                    raise TypeError(
                        f"X's {place} holds lists, but has {bag!r:.60} at row {first_row + row} "
                        "(counting from 0). Each row needs a list, a set or a dict."
                    )
                bags[row] = ()
                missing.append(row)
    lengths = np.fromiter(map(len, bags), np.int64, len(bags))
    flat: Array = np.fromiter(chain.from_iterable(bags), object)
    weights = None
    if tuple in set(
        map(type, flat)
    ):  # A (level, weight) pair is also how pandas shows Arrow's map.
        weights = np.ones(len(flat))
        for at, entry in enumerate(flat):
            if type(entry) is tuple and len(entry) == 2:
                flat[at], weight = entry
                if isinstance(weight, str) or not hasattr(weight, "__float__"):
                    row = first_row + int(np.searchsorted(np.cumsum(lengths), at, side="right"))
                    raise TypeError(
                        f"X has the weight {weight!r:.60} at row {row}, {place} (counting from 0). "
                        "A weight must be a number."
                    )
                weights[at] = weight
    lengths[missing] = -1
    return lengths, flat, weights


def _from_polars(values: Any, place: str, first_row: int) -> tuple[Indices, Any, Floats | None]:
    polars = sys.modules["polars"]
    if isinstance(values.dtype, polars.Array):
        values = values.arr.to_list()
    if not isinstance(values.dtype, polars.List):
        return _from_objects(values.to_list(), place, first_row)
    lengths = values.list.len().cast(polars.Int64).fill_null(-1)
    flat = values.filter(lengths > 0).explode()
    if not isinstance(flat.dtype, polars.Struct) or len(flat.dtype.fields) != 2:
        return lengths.to_numpy(), flat if len(flat) else np.empty(0, object), None
    levels, weights = flat.struct.unnest()  # This is how polars holds Arrow's map.
    return lengths.to_numpy(), levels, _as_weights(weights.to_numpy(), place)


def _from_arrow(values: Any, place: str, first_row: int) -> tuple[Indices, Any, Floats | None]:
    pyarrow = sys.modules["pyarrow"]
    if pyarrow.types.is_map(values.type):
        values = values.cast(pyarrow.list_(values.type.field(0)))
    if not hasattr(values.type, "value_field"):
        return _from_objects(values.to_pylist(), place, first_row)
    import pyarrow.compute as compute

    lengths = compute.list_value_length(values).fill_null(-1).to_numpy().astype(np.int64)
    flat = compute.list_flatten(values)
    if not pyarrow.types.is_struct(flat.type) or flat.type.num_fields != 2:
        return lengths, flat, None
    levels, weights = flat.flatten()
    return lengths, levels, _as_weights(np.asarray(weights), place)


def _as_weights(values: Array, place: str) -> Floats:
    if values.dtype.kind not in "fiub":
        raise TypeError(f"The weights in X's {place} must be numbers.")
    return values.astype(np.float64)
