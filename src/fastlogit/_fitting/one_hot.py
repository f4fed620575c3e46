"""A one-hot CSR matrix, as from `OneHotEncoder`, as the categoricals that it came from.

Their codes are quicker to read, and tell a solver which terms add up to which.
"""

from __future__ import annotations

import numpy as np

from fastlogit._data.design import LARGEST_VALUE, Column, Factor
from fastlogit._kernels.factors import exclusive_ranges, split_by_range
from fastlogit._sources.source import Block

# With fewer rows or terms, a fit ends before the copy would have paid for itself.
LEAST_ROWS, LEAST_TERMS = 2000, 256
EVEN_LENGTHS = 1.05  # the rows' root mean square length over their mean; that of text is greater
PROBED_ROWS = 200
LEAST_FILL = 0.75  # the share of the columns and factors that a row must have
SMALL_BYTES = 2**25  # a larger copy may take only 6 bytes for each entry, which is half of CSR's


def with_factors(block: Block) -> Block:
    """The block itself, unless it is such a matrix. That may also have some numeric columns."""
    design, outline = block.design, block.outline
    if not (
        design.sparse is not None
        and outline.n_dense == 0
        and outline.n_rows >= LEAST_ROWS
        and LEAST_TERMS <= outline.n_terms < 2**31
        and outline.entries_rms <= EVEN_LENGTHS * outline.entries_per_row
    ):
        return block
    for n_rows in (PROBED_ROWS, design.n_rows):
        found = exclusive_ranges(block.rows, n_rows, LARGEST_VALUE)
        if found is None:
            return block
        starts, kinds = found
        has_values = np.maximum.reduceat(kinds, starts) > 1
        most_bytes = max(6 * outline.entries_per_row, SMALL_BYTES / outline.n_rows)
        is_sparse = outline.entries_per_row < LEAST_FILL * len(starts)
        if is_sparse or 4 * len(starts) + 8 * has_values.sum() > most_bytes:
            return block
    stops = [*starts[1:], design.n_terms]
    ranges = np.repeat(np.arange(len(starts), dtype=np.int32), np.subtract(stops, starts))
    codes, values = split_by_range(block.rows, ranges, has_values.view(np.uint8))
    columns, factors = [], []
    for at, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        if not has_values[at]:
            # A solver moves a complete factor's terms together, and an empty one must stay at zero.
            is_complete = bool(codes[at].min() >= 0 and kinds[start:stop].all())
            factors.append(Factor(start, stop, codes[at], None, is_complete))
        elif stop == start + 1:
            columns.append(Column(start, values[at]))
        else:
            factors.append(Factor(start, stop, codes[at], values[at]))
    table = design._replace(sparse=None, columns=tuple(columns), factors=tuple(factors))
    return block.with_design(table)
