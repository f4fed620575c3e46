"""Refits a model whose coefficients fit the rounding of float32. `stored_aliasing.py` says how."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastlogit._inference.stored_aliasing import LARGEST_SHARE, StoredAliasing, may_hold_float32
from fastlogit._objective.curvature import TRUSTED_PIVOT
from fastlogit._objective.objective import Objective
from fastlogit._solvers.goal import Solution
from fastlogit._solvers.stopping import has_proof
from fastlogit._sources.grouped import GroupedSource
from fastlogit._typing import Indices

FLOAT32_EPSILON = float(np.finfo(np.float32).eps)


def without_rounded_repeats(
    solution: Solution, refit: Callable[[Objective], Solution], order: Indices | None = None
) -> Solution:
    """This fit without a penalty or, if it has such terms, another in which they are aliased."""
    objective, factor = solution.objective, solution.factor
    share = 0.0 if factor is None else factor.smallest_share
    if share > LARGEST_SHARE or not may_hold_float32(objective.source):
        return solution
    if not _could_be_rounding(solution, max(share, TRUSTED_PIVOT)):
        return solution
    if factor is None and not has_proof(objective):  # A Gram matrix would cost too much.
        return solution
    aliasing = StoredAliasing(objective.source, objective.center, order)
    if not aliasing.has_float32:
        return solution
    held = objective.held()[-objective.shape[1] :]
    found = aliasing.among(held if solution.aliased is None else held & ~solution.aliased)
    if not (found.dependent & ~held).any():
        return solution
    again = refit(objective.holding(np.resize(found.dependent, objective.size)))
    aliased = found.dependent if again.aliased is None else found.dependent | again.aliased
    return again._replace(aliased=aliased, relations=aliasing.relations(found))


def _could_be_rounding(solution: Solution, share: float) -> bool:
    """Whether some term lies so far from zero that its rounding could leave a pivot this share."""
    source = solution.objective.source
    rows = source.block if isinstance(source, GroupedSource) else source
    squares = solution.curvature.moments()[1, -1, 1:]
    # No row has a curvature above a quarter of its weight.
    offsets = rows.outline.center**2 * (source.outline.class_weights.sum() / 4)
    return bool(((FLOAT32_EPSILON**2 * offsets > share * squares) & (squares > 0)).any())
