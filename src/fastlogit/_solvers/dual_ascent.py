"""A start for a ridge fit on sparse rows of small norm, such as tf-idf vectors.

A row's stiffness is its curvature times ‖x‖² / λ. Where that is about 0.2, an epoch of dual
coordinate ascent cuts the gap to a tenth, however the columns overlap, and costs about one pass.
`_kernels/passes/dual_ascent.pxi` has the method. The proof is made afterwards, as for any start.
"""

from __future__ import annotations

import numpy as np

from fastlogit._kernels.passes import CopiedAscent, DualAscent
from fastlogit._objective.objective import Objective
from fastlogit._objective.parameters import move_intercepts
from fastlogit._solvers.costs import has_room_by_row
from fastlogit._solvers.goal import Goal
from fastlogit._sources.source import Block
from fastlogit._typing import Floats

MOST_EPOCHS = 40
MOST_STIFFNESS = 0.5  # on average; beyond it L-BFGS was as fast, in trials on one-hot data
SLOW_FALL = 0.6  # of the gap in an epoch; L-BFGS then does as well
SLACK = 5.0  # the proof is looser than this gap, and an epoch costs less than a pass after it
MOST_BYTES = 2**23  # of a copy of the rows; one that is too large for the cache saves no time


def ascend_dual(objective: Objective, goal: Goal) -> Floats | None:
    """θ near the optimum, or None if the method does not suit the problem."""
    block, outline = objective.source, objective.source.outline
    if not (has_room_by_row(objective) and outline.n_dense == 0 and isinstance(block, Block)):
        return None
    ridges, weights = (
        objective.penalty.ridge[1 : objective.shape[1]],
        outline.class_weights.tolist(),
    )
    scales, total = 1 / np.sqrt(ridges), sum(weights)
    squares = block.rows.squares(scales, outline.n_rows // 256 | 1)
    mean_square = float(squares.sum()) / len(squares)
    curvature = max([weight * (1 - weight / total) for weight in weights]) / outline.n_rows
    if not 0 < curvature * mean_square <= MOST_STIFFNESS:
        return None
    start = block.rows, block.response, objective.start()
    if outline.n_outputs == 1 and outline.n_rows * (8 * outline.entries_per_row + 48) <= MOST_BYTES:
        method: DualAscent = CopiedAscent(*start, scales, mean_square, objective.fit_intercept)
    elif ridges.min() == ridges.max():
        method = DualAscent(*start, ridges[0], mean_square * ridges[0], objective.fit_intercept)
    else:
        return None
    gaps: list[float] = []
    for _ in range(min(MOST_EPOCHS, goal.max_iter)):
        loss, gap = method.epoch()
        if gaps and not gap < gaps[0]:
            return None
        if SLACK * gap <= goal.allowed(loss) or (len(gaps) > 1 and gap > SLOW_FALL * gaps[-1]):
            break
        gaps.append(gap)
    return objective.remove_shift(move_intercepts(method.theta(), objective.center))
