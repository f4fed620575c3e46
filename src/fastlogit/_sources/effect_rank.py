"""How many free parameters some absorbed effects have: the rank of their levels' dummy columns.

The rank is the number of levels, less the dimension of the values that add up to zero in every row.
A row with one unknown level gives that level's value. Where no row does, a level is declared free.
That expresses all levels by the free ones, and each row that was used adds one to the rank.

The other rows may still constrain the free levels. Random values for those break any constraint
that there is, so one pass finds a row that adds to the rank, or shows that none is left. Most data
has a few such rows at most. The arithmetic is modulo a prime, so nothing is rounded, and each pass
has a chance of one in two billion of missing a row.

Where levels have few rows, thousands are declared free, and that elimination takes cubic time. But
most levels then have the same value as many others in every solution. A few random solutions, which
cost one regression, show which. Merging those levels leaves as many solutions, and a small problem.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastlogit._kernels.grouping import sort_by_code
from fastlogit._kernels.incidence import (
    PRIME,
    clear_pivot,
    equation_of,
    first_unmet_row,
    reduce_last,
    solving_order,
)
from fastlogit._typing import Codes, Floats

MOST_FREE = 200  # levels, whose elimination takes about as long as that regression
# Two levels are merged if they agree to this in every random solution. A solution is accurate to
# about 1e-10, and a coarser one would only merge fewer.
AGREEMENT = 1e-6


def rank_of_effects(
    levels: Codes, n_levels: int, solutions: Callable[[], Floats] | None = None
) -> int:
    """`levels` is shaped (rows, effects), and numbers the levels of all effects in one range.

    `solutions` gives three or more random ones, with a row for each level.
    """
    order, rows = solving_order(levels, *sort_by_code(levels.ravel(), n_levels))
    if solutions is not None and np.count_nonzero(rows < 0) > MOST_FREE:
        effects, merged = np.empty(n_levels), np.empty(n_levels, np.int32)
        effects[levels] = np.arange(levels.shape[1])
        keys = np.c_[effects[order], np.rint(solutions()[order] / AGREEMENT)]
        distinct, merged[order] = np.unique(keys, axis=0, return_inverse=True)
        return len(order) - len(distinct) + rank_of_effects(merged[levels], len(distinct))
    values = np.random.default_rng(0).integers(PRIME, size=n_levels, dtype=np.int64)
    # The constraints so far, over the free levels `involved`. Each has a 1 at its own pivot, and a
    # 0 at the others'. `values` always meets them.
    involved, pivots = np.empty((2, 0), np.int64)
    is_fresh = np.zeros(n_levels, bool)  # The free levels that no constraint has involved yet.
    is_fresh[order[rows < 0]] = True
    constraints, row = np.empty((0, 0), np.uint32), 0
    while (row := first_unmet_row(levels, order, rows, values, row)) >= 0:
        coef = equation_of(levels, order, rows, row, n_levels)
        involved = np.append(involved, np.flatnonzero(is_fresh & (coef > 0)))
        is_fresh[involved], last, width = False, len(pivots), len(involved)
        if last >= len(constraints) or width > constraints.shape[1]:  # It grows by a quarter more.
            room = np.maximum(np.array([last + 1, width]) * 5 // 4 - constraints.shape, 0)
            constraints = np.pad(constraints, [(0, room[0]), (0, room[1])])
        constraints[last, :width] = coef[involved]
        reduce_last(constraints, pivots, width)
        new = constraints[last, :width].astype(np.int64)
        pivot = int(np.flatnonzero(new)[-1])
        constraints[last, :width] = new = new * pow(int(new[pivot]), -1, PRIME) % PRIME
        # The new pivot's value changes to meet its constraint, and the other pivots follow it.
        excess = (new * values[involved] % PRIME).sum() % PRIME
        moves = np.append(constraints[:last, pivot].astype(np.int64) * excess, -excess)
        pivots = np.append(pivots, pivot)
        values[involved[pivots]] = (values[involved[pivots]] + moves) % PRIME
        clear_pivot(constraints, last, pivot, width)
    return int(np.count_nonzero(rows >= 0)) + len(pivots)
