"""The labels of one batch, in a form that merges into those of all the batches."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.columns import as_level, read_levels
from fastlogit._data.labels import as_target, check_labels, declared_order, encode_labels
from fastlogit._kernels.encode import factorize
from fastlogit._kernels.passes import Response
from fastlogit._typing import Array, Floats


class LabelCount(NamedTuple):
    weight: float
    # Only the checks of text read these two.
    n_rows: int = 0
    first_row: int = 0


class LabelTally(NamedTuple):
    seen: dict[Any, LabelCount]
    dtypes: frozenset[np.dtype[Any]] = frozenset()
    typed: bool = False  # Whether y's own type says that it is categorical.
    declared: tuple[Any, ...] = ()  # See `declared_order`. It is empty unless all batches agree.

    @property
    def levels(self) -> list[Any]:
        return list(self.seen)

    def first_row(self, level: Any) -> int:
        return self.seen[level].first_row

    def count_rows(self, levels: list[Any]) -> int:
        return sum(self.seen[level].n_rows for level in levels)

    def followed_by(self, later: LabelTally, first_row: int) -> LabelTally:
        """This tally, merged with that of the batch that starts at `first_row`."""
        seen = dict(self.seen)
        for label, new in later.seen.items():
            old = seen.get(label, LabelCount(weight=0.0, first_row=first_row + new.first_row))
            seen[label] = LabelCount(
                weight=old.weight + new.weight,
                n_rows=old.n_rows + new.n_rows,
                first_row=old.first_row,
            )
        orders = {each.declared for each in (self, later) if each.seen}
        declared = orders.pop() if len(orders) == 1 else ()
        merged = LabelTally(seen, self.dtypes | later.dtypes, self.typed or later.typed, declared)
        if len(seen) > len(self.seen):
            check_labels(merged, 0, spelling=False)
        return merged

    def settle(self) -> tuple[Array, Floats]:
        """The sorted classes, and the weight of each."""
        check_labels(self, 0)
        labels = sorted(self.seen)
        weights = np.array([self.seen[label].weight for label in labels])
        return np.array(labels, np.result_type(*self.dtypes)), weights


def tally_shares(shares: Floats, weights: Floats) -> LabelTally:
    """The tally of failures and successes, from each row's share of successes."""
    totals = Response(shares, 1, weights).class_weights().tolist()
    return LabelTally(dict(enumerate(map(LabelCount, totals))), frozenset([np.dtype(int)]))


def tally_labels(y: Any, n_rows: int, weights: Floats | None, first_row: int) -> LabelTally:
    y = as_target(y, n_rows)
    if not n_rows:
        return LabelTally({})
    # What looks like a misspelling among one batch's labels may not be one among all.
    classes, codes = encode_labels(y, n_rows, first_row, spelling=False)
    totals = Response(codes, len(classes), weights).class_weights().tolist()
    dtypes, declared = frozenset([classes.dtype]), declared_order(y, n_rows)
    text = classes.dtype.kind in "US"
    labels = [as_level(label) for label in classes.tolist()]
    if not text and len(labels) <= 2:
        seen = dict(zip(labels, map(LabelCount, totals), strict=False))
        return LabelTally(seen, dtypes, declared=declared)
    counts = np.bincount(codes).tolist()
    seen = {
        labels[codes[row]]: LabelCount(
            weight=totals[codes[row]], n_rows=counts[codes[row]], first_row=row
        )
        for row in factorize(codes)[1].tolist()
    }
    return LabelTally(seen, dtypes, text and read_levels(y[:1], "y").typed, declared)
