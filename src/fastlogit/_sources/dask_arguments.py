"""Dask collections, cut into partitions whose rows match.

Workers import this module for `Layout`. They do not need `dask.array`, which takes half a second.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from math import isnan
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastlogit._data.arrays import is_dask
from fastlogit._data.vectors import as_vector, cluster_columns
from fastlogit._sources.scan import located

ByName: TypeAlias = dict[str, Any]  # the arguments of `fit`, `predict` or `score`


class Layout(NamedTuple):
    """How a task makes a batch of one partition's values."""

    names: tuple[str, ...]
    constants: ByName  # one number for every row

    def batch(self, values: Sequence[Any]) -> ByName:
        batch = dict(zip(self.names, values, strict=True))
        X = batch["X"]
        for name, other in batch.items():
            if other.shape[0] != X.shape[0]:
                cause = f"it has {other.shape[0]} rows where X has {X.shape[0]}"
            elif hasattr(X, "iloc") and hasattr(other, "iloc") and not X.index.equals(other.index):
                cause = "their indexes differ"
            else:
                continue
            raise ValueError(
                f"{name} is not aligned with X: {cause}. Take both from one frame, or give them "
                "the same partitions and order."
            )
        if ways := {name: batch.pop(name) for name in self.names if name.startswith("groups[")}:
            batch["groups"] = ways
        return batch | self.constants


class Split(NamedTuple):
    layout: Layout
    collections: list[Any]  # X first
    lengths: tuple[int, ...] | None  # of the partitions, if known without computing them

    def first_rows(self) -> Sequence[int | None]:
        if self.lengths is None:
            return [None] * int(self.collections[0].npartitions)
        return list(accumulate(self.lengths[:-1], initial=0))

    def partitions(self) -> list[tuple[Any, ...]]:
        # Optimised one by one, frames would get partitions of their own, and shuffles too.
        columns = [each.to_delayed(optimize_graph=False) for each in self.collections]
        return list(zip(*(getattr(each, "flat", each) for each in columns), strict=True))


def split(arguments: ByName) -> Split:
    X = arguments["X"]
    if not hasattr(type(X), "ndim"):
        raise TypeError(f"X must be a Dask array or data frame, not a {type(X).__name__}.")
    if X.ndim != 2:
        raise ValueError(f"X must have 2 dimensions, rows and columns, but it has {X.ndim}.")
    lengths = _lengths(X)
    collections, constants = {}, {}
    for name, value in _with_groups_apart(arguments).items():
        if isinstance(value, int | float | np.number) and name != "y":
            constants[name] = value
        elif value is not None:
            collections[name] = _cut_like(X, lengths, name, value)
    layout = Layout(names=tuple(collections), constants=constants)
    return Split(layout=layout, collections=list(collections.values()), lengths=lengths)


def _with_groups_apart(arguments: ByName) -> ByName:
    """Unless `groups` is one Dask collection, each of its columns is cut like X on its own."""
    groups = arguments.get("groups")
    if groups is None or is_dask(groups):
        return arguments
    columns = groups.values() if isinstance(groups, Mapping) else cluster_columns(groups)
    apart = {f"groups[{at}]": column for at, column in enumerate(columns)}
    return arguments | {"groups": None} | apart


def _lengths(collection: Any) -> tuple[int, ...] | None:
    import dask.array

    lengths: Any = collection.chunks[0] if isinstance(collection, dask.array.Array) else (np.nan,)
    return None if any(map(isnan, lengths)) else lengths


def _cut_like(X: Any, lengths: tuple[int, ...] | None, name: str, value: Any) -> Any:
    import dask.array

    if not is_dask(value):
        if lengths is None:
            raise TypeError(
                f"{name} is in memory, but the lengths of X's partitions are unknown. Pass {name} "
                "as a Dask collection with the same partitions."
            )
        vector = np.asanyarray(as_vector(value, sum(lengths), name))
        return dask.array.from_array(vector, (lengths,), name=False)
    if not hasattr(type(value), "ndim") or not value.ndim:
        raise TypeError(f"{name} must be a Dask array or series, not a {type(value).__name__}.")
    if isinstance(value, dask.array.Array):
        own = _lengths(value)
        chunks: dict[int, Any] = {
            axis: -1 for axis in range(1, value.ndim) if value.numblocks[axis] > 1
        }
        if own and lengths and own != lengths:
            if sum(own) != sum(lengths):
                raise ValueError(f"{name} has {sum(own)} rows, but X has {sum(lengths)}.")
            chunks[0] = lengths
        value = value.rechunk(chunks) if chunks else value
    count, wanted = (getattr(each, "numblocks", None) or [each.npartitions] for each in (value, X))
    if count[0] != wanted[0]:
        raise ValueError(
            f"{name} is not aligned with X: it has {count[0]} partitions where X has {wanted[0]}. "
            "Take both from one frame, or give them the same partitions."
        )
    return value


@contextmanager
def in_partition(number: int, first_row: int | None) -> Iterator[int]:
    """Gives the row to count from, and adds the partition to errors."""
    try:
        yield first_row or 0
    except (TypeError, ValueError) as error:
        counted = ", with rows counted from its start" if first_row is None and number else ""
        raise located(error, f"In partition {number}{counted}") from None
