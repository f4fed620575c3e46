"""A start for a ridge fit on sparse rows of small norm, such as tf-idf vectors.

A row's stiffness is its curvature times ‖x‖² / λ. Where that is about 0.2, an epoch of dual
coordinate ascent cuts the gap to a tenth, however the columns overlap, and costs about one pass.
`_kernels/passes/dual_ascent.pxi` has the method. The proof is made afterwards, as for any start.
"""

from __future__ import annotations

from fastlogit._kernels.passes import DualAscent
from fastlogit._objective.objective import Objective
from fastlogit._objective.parameters import move_intercepts
from fastlogit._solvers.costs import has_room_by_row
from fastlogit._solvers.goal import Goal
from fastlogit._sources.source import Block
from fastlogit._typing import Floats

MOST_EPOCHS = 40
MOST_STIFFNESS = 0.5  # on average; beyond it L-BFGS was as fast, in trials on one-hot data
SLOW_FALL = 0.6  # of the gap in an epoch; L-BFGS then does as well


def ascend_dual(objective: Objective, goal: Goal) -> Floats | None:
    """θ near the optimum, or None if the method does not suit the problem."""
    block, outline = objective.source, objective.source.outline
    if not (has_room_by_row(objective) and outline.n_dense == 0 and isinstance(block, Block)):
        return None
    ridges, weights = objective.penalty.ridge[1 : objective.shape[1]], outline.class_weights
    mean_square = block.rows.mean_square()
    curvature = (weights * (1 - weights / weights.sum())).max() / outline.n_rows
    if not 0 < curvature * mean_square <= MOST_STIFFNESS * ridges[0] or ridges.min() < ridges.max():
        return None
    method = DualAscent(
        *(block.rows, block.response, objective.start()),
        *(ridges[0], mean_square, objective.fit_intercept),
    )
    gaps: list[float] = []
    for _ in range(min(MOST_EPOCHS, goal.max_iter)):
        loss, gap = method.epoch()
        if gaps and not gap < gaps[0]:
            return None
        if gap <= goal.allowed(loss) or (len(gaps) > 1 and gap > SLOW_FALL * gaps[-1]):
            break
        gaps.append(gap)
    return objective.remove_shift(move_intercepts(method.theta(), objective.center))
