"""The terms that occur in one row alone, merged into one term for each such row.

Under an equal ridge their coefficients are in proportion to their values, so they act as one term
whose value is their norm. In a vocabulary of words or pairs of words, most terms are like that.
"""

from __future__ import annotations

from functools import partial
from math import exp

import numpy as np

from fastlogit._data.design import Design, Sparse, describe_among
from fastlogit._kernels.sparsity import count_terms, merge_lone_terms
from fastlogit._sources.source import Block
from fastlogit._sources.training import Shares, Training

# The merge copies X's entries. By timings, it repays that if it saves this share of the terms, and
# a parameter for every so many entries. A parameter takes more memory in a fit than those do.
LEAST_SAVED_SHARE = 0.3
MOST_ENTRIES_A_PARAMETER = 8
LEAST_SAVED = 2000


def with_lone_terms_merged(training: Training) -> Training:
    """The same training, unless that saves many terms. Those that no row has are left out too."""
    block, outline = training.source, training.source.outline
    n_entries = outline.n_rows * outline.entries_per_row
    least_saved = max(LEAST_SAVED, n_entries / MOST_ENTRIES_A_PARAMETER) / outline.n_outputs
    if outline.n_terms < least_saved or outline.n_dense or not isinstance(block, Block):
        return training
    sparse = block.design.sparse
    if sparse is None or n_entries >= 2**31:
        return training
    counts = np.zeros(outline.n_terms, np.uint8)
    count_terms(sparse.indices[: sparse.indptr[-1]], counts)
    n_lone, n_used = np.count_nonzero(counts == 1), np.count_nonzero(counts)
    n_saved = n_lone - outline.n_rows * (1 - exp(-n_lone / outline.n_rows))  # if spread at random
    if n_saved < max(least_saved, LEAST_SAVED_SHARE * n_used):
        return training
    found = merge_lone_terms(block.rows, counts)
    if found is None:
        return training
    entries, terms, owners, factors = found
    describe = partial(describe_among, block.design.describe, terms)
    design = Design(outline.n_rows, len(terms), sparse=Sparse(*entries), describe=describe)
    return training._replace(
        source=block.with_design(design),
        places=np.append(0, terms + 1),
        shares=Shares(owners, factors),
    )
