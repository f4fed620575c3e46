"""What batches and partitions share: adding up, and the sample and outline from their set-up."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np

from fastlogit._data.design import LARGEST_VALUE
from fastlogit._data.excerpts import arrays_of, join_rows, take_rows
from fastlogit._sources.source import Block, Outline, Source, Totals, pilot_rows, sample_rates
from fastlogit._sources.target_columns import suspect_terms
from fastlogit._typing import Array, Floats

SAMPLE_BYTES = 2**24  # it is held twice while it is joined


class Census(NamedTuple):
    """What the first pass has found."""

    n_rows: int
    size: int  # of θ
    class_weights: Floats
    row_bytes: float

    def sample_rows(self) -> int:
        return min(pilot_rows(self.n_rows, self.size), max(256, int(SAMPLE_BYTES / self.row_bytes)))

    def sample_rates(self) -> Floats:
        return sample_rates(self.class_weights, self.sample_rows())


class Pieces(Source):
    """Many blocks, and a sample of their rows whose size is bounded."""

    changes: tuple[Callable[[Block], Block], ...] = ()

    def __init__(self, census: Census, kept: Source) -> None:
        # The sample spans all blocks, so its centre suits them all. A factor is complete in
        # every block or in none, as the schema has the levels of all.
        self.outline = kept.outline._replace(
            n_rows=census.n_rows, class_weights=census.class_weights
        )
        self.kept = kept if census.sample_rows() >= 10 * census.size else None
        (self.suspects,) = kept.total(suspect_terms)  # These terms equal y in the sample.

    def _total(self, task: Callable[[Block], Totals]) -> Totals:
        raise NotImplementedError

    def total(self, task: Callable[[Block], Totals]) -> Totals:
        return self._total(partial(after_changes, self.changes, task))

    def map(self, change: Callable[[Block], Block]) -> Self:
        changed = copy(self)
        changed.changes = (*self.changes, change)
        n_rows, class_weights, n_offsets = changed.total(_count)
        changed.outline = self.outline._replace(
            n_rows=n_rows, class_weights=class_weights, has_offset=n_offsets > 0
        )
        changed.kept = self.kept and self.kept.map(change)
        return changed

    def sample(self, rates: Floats) -> Source | None:
        """The one kept from the set-up, since another would cost a pass."""
        return self.kept


def after_changes(
    changes: Sequence[Callable[[Block], Block]], task: Callable[[Block], Totals], block: Block
) -> Totals:
    for change in changes:
        block = change(block)
    return task(block)


def _count(block: Block) -> tuple[int, Floats, int]:
    return block.response.n_visited, block.response.class_weights(), int(block.offset is not None)


def add_totals(first: Totals | None, second: Totals) -> Totals:
    """Never in place: Dask may run a task again on the same inputs."""
    if first is None:
        return second
    sums = [
        add_totals(a, b) if isinstance(b, tuple) else a if b is None else b if a is None else a + b
        for a, b in zip(first, second, strict=True)
    ]
    return cast(Totals, getattr(first, "_make", tuple)(sums))


def row_arrays(block: Block) -> list[Array]:
    beside = (block.target, block.weights, block.offset, block.trials)
    clusters = [array for each in block.clusters for array in (each.codes, each.keys)]
    return [array for array in beside if array is not None] + clusters + arrays_of(block.design)


def draw(block: Block, rates: Floats) -> Block | None:
    """A copy of a subsample, which does not keep the block alive."""
    sample = block.sample(rates)
    rows, weights = sample.subset, sample.weights
    assert rows is not None and weights is not None
    if not len(rows):
        return None
    design = take_rows(block.design, rows)
    for array in arrays_of(design):
        if not max(float(array.max(initial=0)), -float(array.min(initial=0))) <= LARGEST_VALUE:
            block.design.check_finite()  # the sample would name the wrong row
    offset, trials = (None if each is None else each[rows] for each in (block.offset, block.trials))
    return Block(
        design=design,
        target=block.target[rows],
        n_outputs=block.n_outputs,
        weights=weights.copy(),
        offset=offset,
        n_threads=block.n_threads,
        trials=trials,
        inclusion=sample.inclusion,
    )


def join(drawn: Sequence[Block]) -> Block:
    def joined(name: str) -> Any:
        arrays = [getattr(block, name) for block in drawn]
        return None if arrays[0] is None else np.concatenate(arrays)

    return Block(
        design=join_rows([block.design for block in drawn]),
        n_outputs=drawn[0].n_outputs,
        n_threads=drawn[0].n_threads,
        **{name: joined(name) for name in ("target", "weights", "offset", "trials", "inclusion")},
    )


def outline_of(block: Block) -> Outline:
    return block.outline
