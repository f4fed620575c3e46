"""The argument `groups`, as clusters that can be matched between batches.

A cluster's key is 64 bits that depend only on its label, so no batch needs the others' labels.
Whole numbers and NumPy's times never share a key. Other labels are hashed: among a million of them,
the chance that any two do is 3e-8.
"""

from __future__ import annotations

from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.columns import as_level
from fastlogit._data.vectors import as_vector, cluster_columns, encode_groups
from fastlogit._kernels.encode import factorize
from fastlogit._typing import Array, Codes


class Clusters(NamedTuple):
    """One clustering of a block's rows."""

    codes: Codes  # each row's position among the `keys`
    keys: Array  # Their bits look random, so any of them can be used to draw lots.
    kind: str = "numbers"  # of the labels; those of different kinds cannot be matched

    @classmethod
    def numbered(cls, codes: Codes, first: int = 0) -> Clusters:
        """Those whose labels are `first` plus their codes."""
        return cls(codes, _scrambled(np.arange(first, first + int(codes.max()) + 1)))

    def crossed(self, other: Clusters) -> Clusters:
        """The pairs of one of these and one of the others."""
        codes, rows = factorize(self.codes.astype(np.int64) << 32 | other.codes)
        return Clusters(
            codes, _scrambled(self.keys[self.codes[rows]]) + other.keys[other.codes[rows]]
        )


def read_clusters(groups: Any, n_rows: int, first_row: int) -> tuple[Clusters, ...]:
    """A batch's clusterings: none, one or two."""
    if groups is None or not n_rows:
        return ()
    found = []
    for column in cluster_columns(groups):
        vector = as_vector(column, n_rows, "groups")
        count, codes = encode_groups(vector, n_rows, first_row=first_row)
        rows = np.empty(count, np.intp)
        rows[codes] = np.arange(n_rows)
        labels = np.asarray(vector.take(rows) if hasattr(vector, "take") else vector[rows])
        found.append(Clusters(codes, *_keys_and_kind(labels)))
    return tuple(found)


def _keys_and_kind(labels: Array) -> tuple[Array, str]:
    if labels.dtype.kind in "iubmM":
        return _scrambled(labels), str(labels.dtype) if labels.dtype.kind in "mM" else "numbers"
    # A time with a zone is one instant, however it is written.
    levels = [
        as_level(
            each.timestamp() if getattr(each, "tzinfo", None) and hasattr(each, "date") else each
        )
        for each in labels.tolist()
    ]
    keys = _scrambled(np.array(list(map(_bits, levels)), np.uint64))
    return keys, "text" if isinstance(levels[0], str) else "numbers"


def _bits(level: Any) -> int:
    if isinstance(level, int) and -(2**63) <= level < 2**64:
        return level % 2**64
    return int.from_bytes(blake2b(ascii(level).encode(), digest_size=8).digest())


def _scrambled(numbers: Array) -> Array:
    """One to one. It is the output function of SplitMix64."""
    bits = numbers.astype(np.int64).view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits
