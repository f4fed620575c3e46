"""Equal rows of one class as a single row with their total weight, which changes no objective.

Tables of a few categoricals, and names or titles that recur, have few distinct rows.
"""

from __future__ import annotations

from fastlogit._data.excerpts import take_rows
from fastlogit._kernels.repeats import distinct_rows, mean_repeats
from fastlogit._sources.source import Block

LEAST_ROWS = 1000  # fewer are fitted before merging would have paid for itself
LEAST_SHRINKAGE = 4
MOST_DISTINCT = 2**18  # whose hash table stays in the last cache
# One fit of two classes and so few terms takes about five passes. Merging is quicker than that only
# while its table stays in the nearer caches.
FEW_TERMS, FEW_DISTINCT = 256, 2**12


def with_rows_merged(block: Block, is_for_path: bool = False) -> Block:
    """The block itself, unless merging leaves only a small share of its rows."""
    design, n_rows = block.design, block.design.n_rows
    is_plain = block.offset is None and block.trials is None and block.subset is None
    if n_rows < LEAST_ROWS or not is_plain:
        return block
    is_quick = block.n_outputs == 1 and design.n_terms <= FEW_TERMS and not is_for_path
    most = min(n_rows // LEAST_SHRINKAGE, FEW_DISTINCT if is_quick else MOST_DISTINCT)
    # This mean is at least the shrinkage, and is far more where some rows are common.
    if mean_repeats(block.rows, block.target) < 1.5 * n_rows / most:
        return block
    found = distinct_rows(block.rows, block.target, block.weights, most)
    if found is None:
        return block
    rows, weights = found
    merged = take_rows(design, rows)
    try:
        merged.check_finite()
    except ValueError:
        return block  # whose fit names the row by its own number
    return Block(merged, block.target[rows], block.n_outputs, weights, n_threads=block.n_threads)
