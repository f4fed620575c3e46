"""Finds a column of X that is y, perhaps under other labels, as 0 and 1 for "no" and "yes".

A few rows rule out an ordinary column. Only the suspects that remain are compared in every row, so
batches and Dask make a pass for this only if their sample has one.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import zip_longest

import numpy as np

from fastlogit._data.design import Design, Sparse
from fastlogit._data.entries import entries_between
from fastlogit._kernels.encode import columns_following
from fastlogit._sources.source import Block, Source
from fastlogit._sources.view import Greatest
from fastlogit._typing import Array, Codes, Floats
from fastlogit._warnings import SeparationWarning, warn

# With fewer rows than this outside the commonest class, a column may well match y by chance.
FEWEST_MATCHED_ROWS = 10
# Of each class in a sparse X. A word that nine rows in ten hold is in so many once in 850 times.
SCREENED_ROWS = 64


def suspect_terms(block: Block) -> tuple[list[int]]:
    """The terms that may be y. A factor goes by its first term."""
    if block.trials is not None:
        return ([],)
    design, codes, n_classes = block.design, block.target, max(2, block.n_outputs)
    if block.inclusion is not None:  # A sample may lack some classes.
        present, places = np.unique(codes, return_inverse=True)
        codes, n_classes = places.astype(np.int32), len(present)
        if n_classes < 2:
            return ([],)
    if design.sparse is not None:
        return (_telling_terms(design.sparse, codes),)
    following = columns_following(design, codes, n_classes)
    return ([term for term, values in following if values.min() < values.max()],)


def _telling_terms(sparse: Sparse, codes: Codes) -> list[int]:
    """Those with a value that some evenly spread rows of class 0 or 1 all hold, and no others."""
    values, terms, indptr = sparse
    by_class = [np.flatnonzero(codes == code) for code in (0, 1)]
    shared: list[set[tuple[int, float]] | None] = [None, None]
    for pair in zip_longest(*(rows[:: len(rows) // SCREENED_ROWS or 1] for rows in by_class)):
        for code, row in enumerate(pair):
            if row is not None:
                stored, own, other = slice(*indptr[row : row + 2]), shared[code], shared[1 - code]
                entries = set(zip(terms[stored].tolist(), values[stored].tolist(), strict=True))
                shared[code], shared[1 - code] = (
                    entries if own is None else own & entries,
                    other and other - entries,
                )
        if not any(shared):
            break
    return sorted({term for entries in shared for term, _ in entries or ()})


def warn_of_target_in_x(
    source: Source, suspects: list[int], describe: Callable[[int], str]
) -> None:
    """Name the first suspect that has one value for each class, and another in every other."""
    if not suspects:
        return
    counts, extremes = source.total(partial(_extremes_by_class, suspects))
    if counts.sum() - counts.max() < FEWEST_MATCHED_ROWS:
        return
    for term, (highest, negated_lowest) in zip(suspects, extremes.values, strict=True):
        if (highest == -negated_lowest).all() and len(set(highest.tolist())) == len(counts):
            warn(
                f"X's {describe(term)} equals y, or is y under other labels, so the model will "
                "only read the answer from it. Drop it from X.",
                SeparationWarning,
            )
            return


def _extremes_by_class(terms: list[int], block: Block) -> tuple[Array, Greatest]:
    """Each class's number of rows, and by term its greatest value and its greatest negated one."""
    n_classes = max(2, block.n_outputs)
    extremes = np.full((len(terms), 2, n_classes), -np.inf)
    for term, (highest, negated_lowest) in zip(terms, extremes, strict=True):
        values = _values_of(block.design, term)
        with np.errstate(invalid="ignore"):  # The fit reports a NaN, with its row.
            np.maximum.at(highest, block.target, values)
            np.maximum.at(negated_lowest, block.target, -values)
    return np.bincount(block.target, minlength=n_classes), Greatest(extremes)


def _values_of(design: Design, term: int) -> Floats:
    """In every row. For a factor, they are the numbers of the rows' terms."""
    for factor in design.factors:
        if factor.start == term:
            return factor.terms.astype(np.float64)
    rows, _, values = entries_between(design, term, term + 1)
    return np.bincount(rows, values, design.n_rows).astype(np.float64, copy=False)
