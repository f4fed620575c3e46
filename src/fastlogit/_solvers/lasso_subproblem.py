"""A quadratic plus an L1 penalty, minimised exactly.

Coordinate descent finds which parameters are zero, but crawls along correlated columns; a
linear solve over the others then finishes the job.
"""

from __future__ import annotations

import numpy as np

from fastlogit._kernels.passes import Cholesky, descend_coordinates, dot, multiply
from fastlogit._typing import Floats, Mask

MOST_SOLVES = 200


def solve_lasso(
    hessian: Floats, gradient: Floats, start: Floats, l1: Floats, accuracy: float
) -> tuple[Floats, bool]:
    """The minimiser of the model around `start`, and whether it is within `accuracy` of exact."""
    theta, gradient = start.copy(), gradient.copy()
    diagonal = hessian.diagonal()
    rounds = 5 + len(theta) // 20  # about the cost of one solve
    for _ in range(MOST_SOLVES):
        descend_coordinates(hessian, gradient, theta, l1, accuracy, rounds)
        active = np.flatnonzero(((theta != 0) | (l1 == 0)) & (diagonal > 0))
        values, signs = theta[active], np.sign(theta[active]) * (l1[active] > 0)
        pull = gradient[active] + l1[active] * signs
        block = hessian[active].take(active, axis=1)
        step = Cholesky(block).solve(pull)
        crossing = signs * step > signs * values
        if crossing.any():
            step = _stop_at_zero(block, pull, values, step, crossing)
        move = np.zeros(len(theta))
        move[active] = step
        theta -= move
        gradient -= multiply(hessian, move)
        if not crossing.any():
            excess = np.maximum(np.abs(gradient) - l1, 0) * ((theta == 0) & (l1 > 0))
            if (excess * excess <= 1e-6 * accuracy * diagonal).all():
                return theta, True
    return theta, False


def _stop_at_zero(
    hessian: Floats, pull: Floats, values: Floats, step: Floats, crossing: Mask
) -> Floats:
    """The best of a few lengths along `step`, with each parameter held once it reaches zero."""
    reach = np.full(len(step), np.inf)
    reach[crossing] = values[crossing] / step[crossing]
    ordered = np.sort(reach[crossing])
    lengths = [*ordered[2 ** np.arange(len(ordered).bit_length()) - 1], 1.0]
    trials = [np.where(reach <= length, values, length * step) for length in lengths]
    return min(trials, key=lambda move: dot(move, multiply(hessian, move) / 2 - pull))
