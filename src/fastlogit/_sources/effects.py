"""The weighted regression of some columns on the absorbed effects.

The first effect, which has the most levels, is eliminated exactly: its block of the normal
equations is diagonal. Conjugate gradients solve what that leaves for the others, for all columns at
once. An iteration is one pass over the rows, and no matrix over the levels is formed.
"""

from __future__ import annotations

import numpy as np

from fastlogit._kernels.passes import SortedLevels
from fastlogit._typing import Floats

# In exact arithmetic the iterations number at most the levels. Rounding may need a few times that.
STEPS_PER_LEVEL = 4
MOST_STEPS = 20_000


def regress_on_effects(
    levels: SortedLevels,
    z: Floats,
    h: Floats,
    residuals: Floats,
    slopes: Floats,
    allowed: Floats,
) -> tuple[Floats, bool]:
    """Update the `slopes`, as `SortedLevels.project` describes them.

    Returns its cross products, and whether each column's normal equations are met to
    within `allowed`, as a sum of squares in which each equation is divided by its level's weight.
    """
    is_solved = levels.n_groups == levels.n_levels or _solve_others(
        levels, h, *levels.equations(z, h, residuals, slopes), slopes, allowed
    )
    return levels.project(z, h, residuals, slopes), is_solved


def _solve_others(
    levels: SortedLevels, h: Floats, left: Floats, totals: Floats, slopes: Floats, allowed: Floats
) -> bool:
    """Move the other effects' `slopes` until little is `left` of their equations."""
    n_first = levels.n_groups
    scales = np.divide(1, totals[n_first:], np.zeros(len(left)), where=totals[n_first:] > 0)[
        :, None
    ]
    by_level, before = np.zeros(slopes.shape), np.ones(len(allowed))
    direction = by_level[n_first:]
    for _ in range(min(MOST_STEPS, STEPS_PER_LEVEL * len(left) + 10)):
        scaled = left * scales
        sizes = np.einsum("lc,lc->c", left, scaled)
        if not (is_open := sizes > allowed).any():
            break
        direction *= sizes / before
        direction += scaled
        direction *= is_open
        product = levels.schur_product(h, totals, by_level)
        curvatures = np.einsum("lc,lc->c", direction, product)
        if not (is_curved := is_open & (curvatures > 0)).any():
            break
        lengths = np.divide(sizes, curvatures, np.zeros(len(sizes)), where=is_curved)
        slopes[n_first:] += lengths * direction
        left -= lengths * product
        before = np.where(is_open, sizes, 1)
    return not is_open.any()
