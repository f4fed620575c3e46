"""Newton's step by conjugate gradients, for a ridge so weak that the classes nearly separate.

The curvature then changes from step to step, and L-BFGS keeps learning it anew. Conjugate gradients
work on one Hessian, and on text they took from a half to a tenth as many passes. The rule that ends
them is from Nash and Sofer (1990), "Assessing a search direction within a truncated-Newton method".
"""

from __future__ import annotations

import numpy as np

from fastlogit._kernels.linalg import add_ridge, dot, moved
from fastlogit._objective.curvature import DiagonalInverse
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.stiff_rows import StiffRows
from fastlogit._sources.products import RowCurvature
from fastlogit._sources.source import Block
from fastlogit._typing import Floats

MOST_PRODUCTS = 300  # in one step
LOOSEST_SHARE = 0.3  # of the mean gain of an iteration, below which the latest ends the step


def truncated_step(
    objective: Objective,
    point: Point,
    diagonal: DiagonalInverse,
    allowed: float,
    stiff: StiffRows | None,
) -> tuple[Floats, int]:
    """H⁻¹g to a suitable accuracy, and how many passes it took. `allowed` is the goal's gap."""
    block = objective.source
    assert isinstance(block, Block)
    curvature = RowCurvature(block, objective.center, point.theta)
    precondition = diagonal.solve if stiff is None else stiff.preconditioner(diagonal, curvature)
    residual, step, gain = point.gradient, 0 * point.gradient, 0.0
    direction = precondition(residual)
    norm = dot(residual, direction)
    share = min(LOOSEST_SHARE, (max(norm, 0) / point.value) ** 0.25)
    intercepts = np.append(1.0, np.zeros(len(objective.center)))
    for count in range(1, MOST_PRODUCTS + 1):
        product = curvature.times(direction)
        add_ridge(product, objective.penalty.ridge, direction)
        if not (bend := dot(direction, product)) > 0:
            return (step if gain else direction), count
        length = norm / bend
        step, residual = moved(step, -length, direction), moved(residual, length, product)
        gain += length * norm
        if count * length * norm <= share * gain:
            break
        solved = precondition(residual)
        last, norm = norm, dot(residual, solved)
        # The proof will find about half of this decrement, which counts only the ridge's curvature.
        if norm <= allowed and diagonal.kernel.decrement(residual, intercepts) <= allowed / 2:
            break
        direction = moved(solved, -norm / last, direction)
    return step, count
