"""Finds a column of X that is y, perhaps under other labels, as 0 and 1 for "no" and "yes".

A few rows rule out an ordinary column. Only the suspects that remain are compared in every row, so
batches and Dask make a pass for this only if their sample has one.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from fastlogit._data.design import Design
from fastlogit._data.entries import entries_between
from fastlogit._kernels.repeats import terms_following
from fastlogit._sources.source import Block, Source
from fastlogit._sources.view import Greatest
from fastlogit._typing import Array, Floats
from fastlogit._warnings import SeparationWarning, warn

# With fewer rows than this outside the commonest class, a column may well match y by chance.
FEWEST_MATCHED_ROWS = 10
# Each suspect costs a reading of X. Where there are more, X has too few rows to tell, or repeats y.
MOST_SUSPECTS = 20


def suspect_terms(block: Block) -> tuple[list[int]]:
    """The terms that may be y. A factor goes by its first term."""
    if block.trials is not None:
        return ([],)
    terms = terms_following(block.rows, block.target, max(2, block.n_outputs))
    for factor in block.design.factors if terms else ():
        others = [term for term in terms if not factor.start <= term < factor.stop]
        terms = others + [factor.start] * (len(others) < len(terms) and factor.values is None)
    return (sorted(terms)[:MOST_SUSPECTS],)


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
