"""Whether the likelihood has a finite maximum, and if not, along which directions it has none.

Moving each row's probabilities by the last Newton step, to first order, solves the score
equations exactly. If they all stay positive, which they do when no logit moves by 1, then by
Gordan's theorem nothing separates the classes. Otherwise the rows that the step still pushes
towards certainty are set aside, and the terms that the other rows cannot identify diverge.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fastlogit._inference.aliasing import dependent, factorize
from fastlogit._inference.rows import observed, outputs, paired_gram, row_weights
from fastlogit._objective.objective import Objective, Point
from fastlogit._objective.source import Block
from fastlogit._typing import Floats, Mask


class Separation(NamedTuple):
    flat: Floats  # (directions, parameters): the rows that are not separated say nothing of these
    pinned: Mask  # one parameter for each direction; holding them identifies the rest
    n_rows: int  # in which some class is ruled out
    complete: bool


def is_settled(objective: Objective, theta: Floats, step: Floats) -> bool:
    """Whether this Newton step, from a Hessian of full rank, shows that the optimum is finite."""
    # Under separation a step adds 1 to logits that are below 745, or their curvature would be 0.
    if not np.count_nonzero(np.abs(step) * 1e4 > np.abs(theta)):
        return True
    return not objective.source.total(partial(_count_moved, center=objective.center, step=step))[0]


def _count_moved(block: Block, center: Floats, step: Floats) -> tuple[int]:
    moves = outputs(block, center, step, "logits", shifted=False)
    moves = np.abs(moves, out=moves) if moves.ndim == 1 else np.ptp(moves, axis=1)
    moved = moves > 0.5
    return (int(np.count_nonzero(moved if block.weights is None else block.weights[moved])),)


def find_separation(objective: Objective, point: Point, step: Floats) -> Separation | None:
    """For a fit without aliased terms, that was taken as far as rounding allows."""
    negligible = 1e-13 * max(point.value, 1e-4 * objective.null_value())
    task = partial(
        _overlap, center=objective.center, theta=point.theta, step=step, negligible=negligible
    )
    gram, n_separated, n_overlapping = objective.source.total(task)
    factor = factorize(gram, objective.fixed)
    pinned = dependent(factor)
    if objective.fixed is not None:
        pinned &= ~objective.fixed
    if not (n_separated and pinned.any()):
        return None
    scales = np.sqrt(np.abs(gram.diagonal()))
    flat = np.empty((int(pinned.sum()), len(gram)))
    for direction, at in zip(flat, np.flatnonzero(pinned), strict=True):
        direction[:] = -factor.solve(gram[at])
        direction[np.abs(direction) * scales <= 1e-6 * scales[at]] = 0  # rounding
        direction[at] = 1
    return Separation(flat, pinned, n_separated, not n_overlapping)


def _overlap(
    block: Block, center: Floats, theta: Floats, step: Floats, negligible: float
) -> tuple[Floats, int, int]:
    """The Gram matrix of the contrasts between each row's class and those still possible there."""
    probabilities = outputs(block, center, theta, "probabilities")
    moves = outputs(block, center, step, "logits", shifted=False)
    if block.n_outputs == 1:
        moves = np.column_stack([np.zeros(len(moves)), moves])
    shares, weights = observed(block), row_weights(block)[:, None]
    pushed = np.abs(moves - (moves * shares).sum(axis=1, keepdims=True)) > 0.01
    pushed |= weights * probabilities < negligible
    ruled_out = pushed & (probabilities < 1e-3) & (shares == 0)
    possible = (~ruled_out & (weights > 0)).astype(np.float64)
    count = possible.sum(axis=1)

    def weigh(a: int, b: int) -> Floats:
        if block.n_outputs == 1:
            a = b = 1
        found: Floats = possible[:, a] * ((a == b) * count - possible[:, b])
        return found

    n_separated = np.count_nonzero((count > 0) & (count < possible.shape[1]))
    return paired_gram(block, center, weigh), int(n_separated), int(np.count_nonzero(count > 1))


def is_identified(contrasts: Floats, flat: Floats) -> Mask:
    """For each linear function of θ, whether it stays the same along the `flat` directions."""
    found: Mask = (np.abs(contrasts @ flat.T) <= 1e-7 * (np.abs(contrasts) @ np.abs(flat.T))).all(
        -1
    )
    return found
