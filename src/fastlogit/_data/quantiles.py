"""Exact quantiles of columns that come in batches, in bounded memory.

Each number becomes an integer key that sorts as it does. A pass counts the keys by their leading
bits, as many of them as keep the histogram small. If that was all the bits, the histogram gives the
answer. Otherwise the next pass counts only the keys in the buckets that hold the wanted ranks. One
pass serves a column of few distinct values, and two serve most others.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastlogit._typing import Array, Floats, Indices

MOST_BUCKETS = 2**16  # A histogram of this many takes 1 MB.
_SIGN = np.uint64(2**63)

# Makes one pass over the data. It calls a task on each batch's vectors, and gives the results.
Pass: TypeAlias = Callable[[Callable[[Sequence[Floats]], Any]], Iterable[Any]]


class _Histogram(NamedTuple):
    shift: int  # The number of trailing bits that the keys have lost.
    keys: Array  # They rise.
    counts: Indices


def find_quantiles(each_batch: Pass, shares: Sequence[Floats]) -> list[Floats | None]:
    """The quantiles of each vector at its shares, or None if it is empty.

    They interpolate between order statistics, as R and NumPy do by default.
    """
    found: list[Floats | None] = [None] * len(shares)
    pending: dict[int, _Histogram | None] = dict.fromkeys(range(len(shares)))
    ranks, fractions = {}, {}
    while pending:
        histograms = reduce(_merge, each_batch(partial(_count, pending)))
        pending = {}
        for at, (shift, keys, counts) in histograms.items():
            if not len(keys):
                continue
            ends = np.cumsum(counts)
            if at not in ranks:
                places = shares[at] * (ends[-1] - 1)
                ranks[at] = np.array([np.floor(places), np.ceil(places)], np.int64)
                fractions[at] = places - ranks[at][0]
            buckets = np.searchsorted(ends, ranks[at], side="right").clip(max=len(keys) - 1)
            if not shift:
                below, above = _numbers(keys[buckets])
                found[at] = below + fractions[at] * (above - below)
                continue
            chosen = np.unique(buckets)
            pending[at] = _Histogram(shift, keys[chosen], counts[chosen])
            # From now on, a rank counts only the numbers in the chosen buckets.
            ranks[at] += np.cumsum(counts[chosen])[np.searchsorted(chosen, buckets)] - ends[buckets]
    return found


def _count(
    pending: Mapping[int, _Histogram | None], vectors: Sequence[Floats]
) -> dict[int, _Histogram]:
    histograms = {}
    for at, chosen in pending.items():
        values = vectors[at]
        if chosen is not None:
            values = values[np.isin(_keys(values) >> np.uint64(chosen.shift), chosen.keys)]
        values = np.sort(values)
        starts = _run_starts(values)
        histograms[at] = _bounded(0, _keys(values[starts]), np.diff(starts, append=len(values)))
    return histograms


def _merge(first: dict[int, _Histogram], second: dict[int, _Histogram]) -> dict[int, _Histogram]:
    merged = {}
    for at in first:
        both = first[at], second[at]
        shift = max(each.shift for each in both)
        keys = np.concatenate([each.keys >> np.uint64(shift - each.shift) for each in both])
        order = np.argsort(keys, kind="stable")
        merged[at] = _bounded(shift, keys[order], np.concatenate([h.counts for h in both])[order])
    return merged


def _bounded(shift: int, keys: Array, counts: Indices) -> _Histogram:
    """The histogram of sorted keys, with as few more bits dropped as keep it within the limit."""
    if len(keys) > MOST_BUCKETS:
        # Two neighbours stay apart as long as the highest bit in which they differ is kept.
        differences = np.partition(keys[1:] ^ keys[:-1], -MOST_BUCKETS)
        more = int(differences[-MOST_BUCKETS]).bit_length()
        shift, keys = shift + more, keys >> np.uint64(more)
    starts = _run_starts(keys)
    return _Histogram(shift, keys[starts], np.add.reduceat(counts, starts))


def _run_starts(ordered: Array) -> Indices:
    is_first = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    return np.flatnonzero(is_first)


def _keys(values: Floats) -> Array:
    bits = (values + 0.0).view(np.uint64)  # The sum turns -0.0 into 0.0.
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def _numbers(keys: Array) -> Floats:
    return np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64)
