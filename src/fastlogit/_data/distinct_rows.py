"""The distinct rows of a table whose columns have few values, found without sorting."""

from __future__ import annotations

import numpy as np

from fastlogit._data.columns import Categories, Numbers
from fastlogit._data.variables import ReadColumns
from fastlogit._typing import Floats

# Merging costs about two passes over the rows, so it is tried only where it must shrink them well.
LEAST_SHRINKAGE = 4
FEWEST_MERGED = 1000  # Passes over fewer rows take less time than the calls that merge them.


def merge_equal_rows(read: ReadColumns, weights: Floats) -> tuple[ReadColumns, Floats] | None:
    """One row of each kind that has weight, and its total weight. None if there may be too many."""
    if read.n_rows < FEWEST_MERGED:
        return None
    keys, n_keys, most = np.zeros(read.n_rows, np.int64), 1, read.n_rows // LEAST_SHRINKAGE
    for column in (*map(Numbers, read.ready.values()), *read.others.values()):
        if isinstance(column, Categories):
            count = len(column.levels)
            codes = column.mapped(list(range(count)))
        elif isinstance(column, Numbers):
            least, greatest = float(column.values.min()), float(column.values.max())
            if not greatest - least < min(most, np.iinfo(np.int32).max):  # A NaN fails this too.
                return None
            count, shifted = int(greatest - least) + 1, column.values - least
            codes = shifted.astype(np.int32)
            if least % 1 or (codes != shifted).any():
                return None
        else:
            return None
        if (n_keys := n_keys * count) > most:
            return None
        keys *= count
        keys += codes
    totals, rows = np.bincount(keys, weights), np.empty(n_keys, np.intp)
    rows[keys] = np.arange(read.n_rows)
    (held,) = totals.nonzero()
    rows, others = rows[held], dict(read.others)
    for at, column in others.items():
        if isinstance(column, Categories):
            others[at] = column._replace(codes=column.codes[rows])
        elif isinstance(column, Numbers):
            others[at] = column._replace(values=column.values[rows])
    ready = {at: values[rows] for at, values in read.ready.items()}
    return read._replace(ready=ready, others=others, n_rows=len(rows)), totals[held].astype(float)
