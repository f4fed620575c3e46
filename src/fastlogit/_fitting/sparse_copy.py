"""A smaller copy of a dense X that is mostly zeros, as from `get_dummies`.

Terms that many rows hold become columns, in float32 where that is exact. The others become CSR.

Standardising such an X turns each column's zeros into some other value, its *base*. An intercept
makes up for subtracting that, so the copy may do so. Otherwise it changes no value.
"""

from __future__ import annotations

import numpy as np

from fastlogit._data.design import Column, Design, Sparse
from fastlogit._kernels.passes import row_cost
from fastlogit._kernels.sparsity import SparseCopy, has_repeats, probe_terms, usual_values
from fastlogit._sources.source import Block, Outline
from fastlogit._sources.training import Training
from fastlogit._typing import Floats, Mask

# A smaller X is fitted before a copy would have paid for itself.
LEAST_TERMS = 32
LEAST_VALUES = 2**16
LEAST_REPEATS = 0.5  # the share of their values in which two rows agree
# Standardising a column that is mostly zeros gives it a base below 1. A much larger one may be a
# code, and subtracting that would round the other values.
LARGEST_BASE = 1.0

COMMON = 0.2  # the share of rows from which a term is quicker to read as a column, by timings
MOST_BYTES = 3  # of the copy, for each value of X


def with_sparse_copy(training: Training, may_shift: bool = False) -> Training:
    """The same rows in that form, if they are in memory and it is likely to save time.

    If the copy `may_shift` the terms, `Training.bases` says what it has subtracted.
    """
    block, outline = training.source, training.source.outline
    if not (
        outline.n_dense == outline.n_terms >= LEAST_TERMS
        and outline.n_rows * outline.n_terms >= LEAST_VALUES
        and isinstance(block, Block)
        and has_repeats(block.rows, LEAST_REPEATS)
    ):
        return training
    bases = usual_values(block.rows, LARGEST_BASE * may_shift)
    shares, is_narrow = probe_terms(block.rows, bases)
    is_sparse = shares < COMMON
    bases *= is_sparse
    n_dense, entries = int(np.count_nonzero(~is_sparse)), float(shares[is_sparse].sum())
    n_bytes = 12 * entries + float(np.where(is_narrow, 4, 8)[~is_sparse].sum())
    # The copy is made on one thread, and the fit is taken to have two.
    saving = (_fit_cost(outline, outline.n_terms, 0) - _fit_cost(outline, n_dense, entries)) / 2
    if n_bytes > MOST_BYTES * outline.n_terms or saving < 6 * outline.n_terms + 15 * n_dense:
        return training
    # The probed rows may have been sparser than the others.
    most = min(int((2 * entries + 1) * outline.n_rows), 2**31 - 1 - outline.n_terms)
    design = _copy(block, is_sparse, is_narrow, bases, most)
    if design is None:
        return training
    if bases.any():
        terms = [column.term for column in block.design.columns]
        training = training._replace(bases=bases[np.argsort(terms)] if terms else bases)
    return training._replace(source=block.with_design(design))


def _fit_cost(outline: Outline, n_dense: int, entries: float) -> float:
    """Of one row in a typical fit: some passes, and a Hessian or two unless more passes do."""
    shape = outline.n_terms, n_dense, entries, outline.n_outputs
    return 8 * row_cost(*shape) + min(1.5 * row_cost(*shape, "blocks"), 30 * row_cost(*shape))


def _copy(
    block: Block, is_sparse: Mask, is_narrow: Mask, bases: Floats, most: int
) -> Design | None:
    """None if there are more than `most` sparse values, or one that is not finite."""
    design, slots = block.design, np.flatnonzero(~is_sparse).tolist()
    matrix, columns, empty = design.matrix, [], []
    if matrix is None:
        columns = [design.columns[slot] for slot in slots]
    elif matrix.strides[1] != matrix.itemsize:
        columns = [Column(term, matrix[:, term]) for term in slots]
    else:
        types = np.float64, np.float32
        empty = [Column(at, np.empty(len(matrix), types[bool(is_narrow[at])])) for at in slots]
    found = SparseCopy(block.rows, is_sparse.view(np.uint8), bases, most).run(empty)
    if found is None:
        return None
    values, indices, indptr, has_failed = found
    for column, is_wrong in zip(empty, has_failed.tolist(), strict=True):
        assert matrix is not None
        columns.append(Column(column.term, matrix[:, column.term].copy()) if is_wrong else column)
    return design._replace(
        matrix=None,
        sparse=Sparse(values, indices, indptr),
        columns=tuple(columns),
        copied_epsilons=design.epsilons(),
    )
