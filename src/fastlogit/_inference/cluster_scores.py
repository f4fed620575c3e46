"""Each cluster's sum of scores, although its rows may be in any of a source's blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fastlogit._data.clusters import Clusters
from fastlogit._kernels.encode import used_codes
from fastlogit._kernels.grouping import add_scores
from fastlogit._sources.source import Block, Source
from fastlogit._sources.training import Clustering
from fastlogit._sources.view import View, blocks_of
from fastlogit._typing import Array, Floats

MOST_SCORES = 2**25  # that one pass sums. More take a pass for each share of the clusters.


class Clustered(NamedTuple):
    block: Block
    clusters: Clusters


def clusterings(source: Source, groups: tuple[Clustering, ...]) -> list[View[Clustered]]:
    """The rows in each of these clusterings and then, if there are two, in their pairs."""
    ways = [(each,) for each in groups] + [groups] * (len(groups) == 2)
    return [blocks_of(source).then(partial(_clustered, each)) for each in ways]


def _clustered(groups: tuple[Clustering, ...], block: Block) -> Clustered:
    first, *others = (
        block.clusters[each] if isinstance(each, int) else Clusters.numbered(each)
        for each in groups
    )
    return Clustered(block, first.crossed(*others) if others else first)


def each_row_alone(block: Block) -> Clustered:
    codes = np.arange(block.design.n_rows, dtype=np.int32)
    return Clustered(block, Clusters.numbered(codes, block.design.first_row))


class ByCluster:
    """An entry of a task's totals that has a row of sums for each key."""

    def __init__(self, *parts: tuple[Array, Floats]) -> None:
        self.parts = parts

    def __add__(self, other: ByCluster) -> ByCluster:
        """Parts are merged once they outgrow the first, so that many small ones stay cheap."""
        both = ByCluster(*self.parts, *other.parts)
        is_due = sum(len(keys) for keys, _ in both.parts) > 2 * len(self.parts[0][0])
        return ByCluster(both.merged()) if is_due else both

    def merged(self) -> tuple[Array, Floats]:
        if len(self.parts) == 1:
            return self.parts[0]
        keys = np.unique(np.concatenate([keys for keys, _ in self.parts]))
        totals = np.zeros((len(keys), self.parts[0][1].shape[1]))
        for own, sums in self.parts:
            totals[keys.searchsorted(own)] += sums
        return keys, totals


def count_clusters(way: View[Clustered]) -> int:
    """Those that have a row with weight."""
    return len(way.total(_with_weight)[0].merged()[0])


def _with_weight(rows: Clustered) -> tuple[ByCluster]:
    block, (codes, keys, _) = rows
    used = used_codes(codes if block.weights is None else codes[block.weights > 0], len(keys))
    return (ByCluster((keys[used], np.empty((len(used), 0)))),)


def cluster_scores(
    way: View[Clustered], center: Floats, residuals: Callable[[Block], Floats], n_scores: int
) -> Iterator[Floats]:
    """Matrices that between them have a row for each cluster, and about `n_scores` entries."""
    n_shares = -(-n_scores // MOST_SCORES)
    for share in range(n_shares):
        yield way.total(partial(_scores, center, residuals, share, n_shares))[0].merged()[1]


def _scores(
    center: Floats, residuals: Callable[[Block], Floats], share: int, n_shares: int, rows: Clustered
) -> tuple[ByCluster]:
    block, (codes, keys, _) = rows
    if n_shares > 1:
        is_wanted = keys % np.uint64(n_shares) == share
        places = np.where(is_wanted, np.cumsum(is_wanted) - 1, -1).astype(np.int32)
        codes, keys = places[codes], keys[is_wanted]
    design, errors, width = block.design, residuals(block), len(center) + 1
    errors = errors if block.weights is None else errors * block.weights[:, None]
    scores = np.zeros((len(keys), block.n_outputs, width))
    add_scores(block.rows, center, np.ascontiguousarray(errors), codes, scores)
    if design.matrix is None:
        uncentred = center.copy()  # Centring would have filled a sparse row.
        uncentred[[column.term for column in design.columns]] = 0
        if uncentred.any():
            scores[:, :, 1:] -= scores[:, :, :1] * uncentred
    return (ByCluster((keys, scores.reshape(len(keys), block.n_outputs * width))),)
