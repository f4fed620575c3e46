"""Training and held-out rows, as views of one block: X is never copied."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastlogit._parameters import as_seed, check_count
from fastlogit._sources.arguments import check_classes
from fastlogit._sources.source import Block
from fastlogit._typing import Array, Indices


def stratified_folds(block: Block, n_folds: int, seed: Any) -> Iterator[tuple[Indices, Indices]]:
    """Shuffle each class's rows and deal them out. The only row of a class is never held out."""
    rows = np.arange(len(block.target)) if block.weights is None else np.flatnonzero(block.weights)
    dealt = rows[np.bincount(block.target[rows])[block.target[rows]] > 1]
    if len(dealt) < n_folds:
        raise ValueError(f"cv={n_folds} is more than the {len(dealt)} rows that can be held out.")
    dealt = np.random.default_rng(as_seed(seed)).permutation(dealt)
    dealt = dealt[np.argsort(block.target[dealt].astype(np.int16), kind="stable")]
    folds = np.full(len(block.target), -1)
    folds[dealt] = np.arange(len(dealt)) % n_folds
    for fold in range(n_folds):
        yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)


def split_rows(cv: Any, block: Block, X: Any, y: Any, groups: Any, seed: Any) -> Iterable[Any]:
    if hasattr(cv, "get_n_splits"):
        splits: Iterable[Any] = cv.split(X, y, groups)
        return splits
    if groups is not None:
        raise ValueError("groups needs a splitter that uses them, such as cv=GroupKFold().")
    if isinstance(cv, Iterable) and not isinstance(cv, str):
        return cv
    return stratified_folds(block, check_count("cv", cv, 2), seed)


def fold_blocks(block: Block, classes: Array, fold: int, split: Any) -> tuple[Block, Block]:
    n_rows = len(block.target)
    train, test = (_as_rows(rows, n_rows, fold) for rows in split)
    # Zero weights keep the passes sequential, which is faster than skipping a fifth of the rows.
    weights = np.bincount(train, minlength=n_rows).astype(np.float64)
    if block.weights is not None:
        weights *= block.weights
    training = block.reweighted(weights)
    held_out = block.reweighted(None if block.weights is None else block.weights[test], test)
    try:
        check_classes(classes, training.outline.class_weights)
    except ValueError as error:
        raise ValueError(f"The training rows of fold {fold} lack a class. {error}") from None
    if not held_out.outline.class_weights.any():
        raise ValueError(f"Fold {fold} holds out no row that has weight.")
    return training, held_out


def _as_rows(given: Any, n_rows: int, fold: int) -> Indices:
    rows = np.asarray(given)
    if rows.dtype == bool and rows.shape == (n_rows,):
        return np.flatnonzero(rows).astype(np.int64, copy=False)
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or ((rows < 0) | (rows >= n_rows)).any():
        raise ValueError(f"Fold {fold} of cv must list row numbers from 0 to {n_rows - 1}.")
    return np.ascontiguousarray(rows, np.int64)
