"""Training and held-out rows, as weights on one block: X is never copied."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastlogit._parameters import as_seed, check_count
from fastlogit._sources.arguments import check_classes
from fastlogit._sources.products import row_weights
from fastlogit._sources.source import Block
from fastlogit._typing import Array, Floats, Indices

DEFAULT_FOLDS = 5  # for cv=None, as in scikit-learn
MOST_DEALT = 1e9  # NumPy draws without replacement only from fewer than this many
MOST_COUNT = 2.0**53  # above which every float64 is whole, and so is no sign of a count


class Outcomes(NamedTuple):
    """Weighted pairs of a row and a class. A row with trials has two: failures and successes."""

    rows: Indices
    classes: Indices
    weights: Floats


class Fold(NamedTuple):
    training: Block
    held_out: Outcomes


class Folds:
    """The folds that `cv` asks for, each made when it is reached. They can be gone through again.

    `block` has no class weights yet, so that its counts can be told. `factors` are those weights.
    """

    def __init__(
        self,
        block: Block,
        classes: Array,
        factors: Floats,
        splits: list[Any] | int,
        seed: Any,
    ) -> None:
        self.block, self.classes, self.factors = block, classes, factors
        self.outcomes = _outcomes(block)
        self.splits = splits
        if isinstance(splits, int):
            self.counts, self.units = _as_counts(block, self.outcomes)
            self.seed = as_seed(seed)

    def __len__(self) -> int:
        return self.splits if isinstance(self.splits, int) else len(self.splits)

    def __iter__(self) -> Iterator[Fold]:
        for number, (kept, held) in enumerate(self._weights()):
            yield self._fold(number, kept, held)

    def _weights(self) -> Iterator[tuple[Floats, Floats]]:
        """For each fold, the weight of each outcome in training and among the held-out rows."""
        rows, classes, weights = self.outcomes
        if isinstance(self.splits, int):
            for held in _deal(self.counts, classes, self.splits, self.seed):
                yield (self.counts - held) * self.units, held * self.units
            return
        n_rows = len(self.block.target)
        for number, split in enumerate(self.splits):
            train, test = (
                np.bincount(_as_rows(each, n_rows, number), minlength=n_rows) for each in split
            )
            yield train[rows] * weights, test[rows] * weights

    def _fold(self, number: int, kept: Floats, held: Floats) -> Fold:
        rows, classes, weights = self.outcomes
        totals = np.bincount(classes, kept, len(self.classes)).astype(np.float64)
        if np.count_nonzero(totals) < 2:
            try:
                check_classes(self.classes, totals)
            except ValueError as error:
                message = f"The training rows of fold {number} lack a class. {error}"
                raise ValueError(message) from None
        if not totals.all():  # A class without rows has no finite fit, so they are not held out.
            is_lacking = totals[classes] == 0
            kept, held = np.where(is_lacking, weights, kept), np.where(is_lacking, 0, held)
        factors, at = self.factors[classes], np.flatnonzero(held)
        if not len(at):
            raise ValueError(f"Fold {number} holds out no row that has weight.")
        held_out = Outcomes(rows[at], classes[at], held[at] * factors[at])
        # Zero weights keep the passes sequential, which is faster than skipping some rows.
        kept = kept * factors
        if self.block.trials is None:
            return Fold(self.block.reweighted(kept), held_out)
        return Fold(self.block.with_counts(*kept.reshape(2, -1)), held_out)


def read_splits(cv: Any, X: Any, y: Any, groups: Any) -> list[Any] | int:
    """The (train, test) pairs that `cv` gives, or else its number of folds."""
    if hasattr(cv, "get_n_splits"):
        cv = cv.split(X, y, groups)
    elif groups is not None:
        raise ValueError("groups needs a splitter that uses them, such as cv=GroupKFold().")
    if not isinstance(cv, Iterable) or isinstance(cv, str):
        return DEFAULT_FOLDS if cv is None else check_count("cv", cv, 2)
    splits = list(cv)
    if not splits:
        raise ValueError("cv gave no folds. A generator is used up by one fit: pass a list.")
    return splits


def _outcomes(block: Block) -> Outcomes:
    rows, weights = np.arange(len(block.target), dtype=np.int64), row_weights(block)
    if block.trials is None:
        return Outcomes(rows, block.target, weights)
    by_class = np.append(weights * (1 - block.target), weights * block.target)
    return Outcomes(np.tile(rows, 2), np.repeat([0, 1], len(rows)), by_class)


def _as_counts(block: Block, outcomes: Outcomes) -> tuple[Indices, Any]:
    """How many observations each outcome stands for, and the weight of one.

    Sample weights count observations if all of them are whole numbers. Trials always do.
    """
    weights, sizes = row_weights(block), np.ones(1)
    if block.trials is not None:
        successes = np.rint(block.target * block.trials)
        sizes = np.append(block.trials - successes, successes)
        weights = np.tile(weights / np.maximum(block.trials, 1), 2)
    if (weights == np.rint(weights)).all() and outcomes.weights.sum() < MOST_COUNT:
        return (weights * sizes).astype(np.int64), 1.0
    return ((weights > 0) * sizes).astype(np.int64), weights


def _deal(counts: Indices, classes: Indices, n_folds: int, seed: int) -> Iterator[Indices]:
    """For each fold, how many of each outcome's observations it holds out.

    Each class's observations are shuffled and dealt out. The only one of a class is never held out.
    """
    rng, totals = np.random.default_rng(seed), np.bincount(classes, counts)
    dealt = np.flatnonzero((counts > 0) & (totals[classes] > 1))
    n_dealt = int(counts[dealt].sum())
    if n_dealt < n_folds:
        raise ValueError(f"cv={n_folds} is more than the {n_dealt} rows that can be held out.")
    if n_dealt == len(dealt):
        dealt = rng.permutation(dealt)
        dealt = dealt[np.argsort(classes[dealt].astype(np.int16), kind="stable")]
        for fold in range(n_folds):
            yield np.bincount(dealt[fold::n_folds], minlength=len(counts))
        return
    # This draws what the lines above would, had each observation a row of its own.
    members = [dealt[classes[dealt] == k] for k in np.flatnonzero(totals > 1)]
    ends, left = np.cumsum([0, *(counts[each].sum() for each in members)]), counts.copy()
    for fold in range(n_folds):
        held = np.zeros_like(left)
        sizes = np.diff((ends - fold + n_folds - 1) // n_folds)
        for each, size in zip(members, sizes.tolist(), strict=True):
            if left[each].sum() < MOST_DEALT:
                held[each] = rng.multivariate_hypergeometric(left[each], size)
            else:  # so many that the class's share of a fold hardly varies
                held[each] = rng.binomial(left[each], 1 / (n_folds - fold))
        left -= held
        yield held


def _as_rows(given: Any, n_rows: int, fold: int) -> Indices:
    rows = np.asarray(given)
    if rows.dtype == bool and rows.shape == (n_rows,):
        return np.flatnonzero(rows).astype(np.int64, copy=False)
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or ((rows < 0) | (rows >= n_rows)).any():
        raise ValueError(f"Fold {fold} of cv must list row numbers from 0 to {n_rows - 1}.")
    return np.ascontiguousarray(rows, np.int64)
