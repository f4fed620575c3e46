"""How many free parameters some absorbed effects have: the rank of their levels' dummy columns.

The rank is the number of levels, less the dimension of the values that add up to zero in every row.
A row with one unknown level gives that level's value. Where no row does, a level is declared free.
That expresses all levels by the free ones, and each row that was used adds one to the rank.

The other rows may still constrain the free levels. Random values for those break any constraint
that there is, so one pass finds a row that adds to the rank, or shows that none is left. Most data
has a few such rows at most. The arithmetic is modulo a prime, so nothing is rounded, and each pass
has a chance of one in two billion of missing a row.
"""

from __future__ import annotations

import numpy as np

from fastlogit._kernels.grouping import sort_by_code
from fastlogit._kernels.incidence import PRIME, equation_of, first_unmet_row, solving_order
from fastlogit._typing import Codes


def rank_of_effects(levels: Codes, n_levels: int) -> int:
    """`levels` is shaped (rows, effects), and numbers the levels of all effects in one range."""
    order, rows = solving_order(levels, *sort_by_code(levels.ravel(), n_levels))
    values = np.random.default_rng(0).integers(PRIME, size=n_levels, dtype=np.int64)
    # The constraints so far, over the free levels `involved`. Each has a 1 at its own pivot, and a
    # 0 at the others'. `values` always meets them.
    involved, pivots = np.empty((2, 0), np.intp)
    constraints, row = np.empty((0, 0), np.int64), 0
    while (row := first_unmet_row(levels, order, rows, values, row)) >= 0:
        coef = equation_of(levels, order, rows, row, n_levels)
        added = np.setdiff1d(np.flatnonzero(coef), involved, assume_unique=True)
        involved = np.append(involved, added)
        constraints, new = np.pad(constraints, [(0, 1), (0, len(added))]), coef[involved]
        held = np.flatnonzero(new[pivots])
        new = (new - (new[pivots[held], None] * constraints[held] % PRIME).sum(axis=0)) % PRIME
        pivot = np.flatnonzero(new)[-1]
        new = new * pow(int(new[pivot]), -1, PRIME) % PRIME
        # The new pivot's value changes to meet its constraint, and the other pivots follow it.
        excess = (new * values[involved] % PRIME).sum() % PRIME
        moves = np.append(constraints[:-1, pivot] * excess, -excess)
        pivots = np.append(pivots, pivot)
        values[involved[pivots]] = (values[involved[pivots]] + moves) % PRIME
        held = np.flatnonzero(constraints[:, pivot])
        constraints[held] = (constraints[held] - constraints[held, pivot, None] * new) % PRIME
        constraints[-1] = new
    return int(np.count_nonzero(rows >= 0)) + len(pivots)
