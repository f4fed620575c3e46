"""Newton's method in the space of the rows, for a ridge fit with about as many terms, or more.

The optimal coefficients are a combination of the rows: w = Λ⁻¹ Xᵀ a, where Λ is the ridge. With
K = X Λ⁻¹ Xᵀ, the logits are b + K a and the penalty is a · K a / 2. At the optimum a = -r, where r
holds the residuals. So once K is known, no step reads X. See Chapelle (2007), "Training a support
vector machine in the primal".

The result is only a start. The proof is made on the rows as given.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastlogit._kernels.linalg import RowSystem, dot
from fastlogit._kernels.passes import RowProducts
from fastlogit._objective.curvature import Curvature
from fastlogit._objective.objective import Objective
from fastlogit._objective.parameters import move_intercepts
from fastlogit._solvers.costs import stiff_rows_within
from fastlogit._solvers.goal import Goal
from fastlogit._solvers.line_search import search_line
from fastlogit._sources.products import row_weights, transposed_product
from fastlogit._sources.source import Block
from fastlogit._typing import Floats

# A term's stiffness is its variance over its ridge. In K, a few very stiff terms would round the
# others away. So a term's ridge is raised if it is this many times as stiff as both 1 and the nth
# stiffest, where n terms are enough to span the n rows. If many such terms separate the classes,
# that moves the optimum, and the descent on the rows as given has the rest to do.
MOST_STIFFNESS = 1e6

MOST_STEPS = 30  # it takes about 8
SLOPE_SHARE = 0.1  # a trial along the line costs far less than a step, so the search is close


class RowPoint(NamedTuple):
    theta: Floats
    value: float
    gradient: Floats
    link: Floats  # see `Response.derivatives`


class RowProblem:
    """The objective over a and b, as `search_line` needs it; `RowSystem` gives the layout."""

    def __init__(self, block: Block, stride: int) -> None:
        self.block, self.shape = block, (3, block.n_outputs, stride)

    def evaluate(self, theta: Floats, *_: object) -> RowPoint:
        duals, image, intercepts = theta.reshape(self.shape)
        loss, link = self.block.response.derivatives(image + intercepts)
        gradient = np.zeros(self.shape)
        np.add(link[0], duals, out=gradient[1])
        gradient[2] = link[0]
        value = loss + dot(duals.ravel(), image.ravel()) / 2
        return RowPoint(theta, value, gradient.ravel(), link)


def _raised_ridge(ridge: Floats, variances: Floats, n_rows: int) -> Floats:
    rank = len(ridge) - n_rows
    least = np.partition(variances / ridge, rank)[rank] if rank >= 0 else 0.0
    return np.maximum(ridge, variances / (MOST_STIFFNESS * max(least, 1.0)))


def fit_in_row_space(
    objective: Objective, goal: Goal, curvature: Curvature, history: list[float]
) -> Floats:
    """θ near the optimum. `curvature` is that of the start. Each step adds to the `history`."""
    block = objective.source
    assert isinstance(block, Block)
    n_rows, (n_outputs, width) = block.design.n_rows, objective.shape
    sums, squares = curvature.moments().sum(axis=1)
    means = sums[1:] / sums[0]
    variances = squares[1:] / sums[0] - means * means
    inverse_ridge = 1 / _raised_ridge(objective.penalty.ridge[1:width], variances, n_rows)
    # K is best conditioned about the mean, but only dense terms can be centred at no cost.
    is_dense = np.full(width - 1, block.design.matrix is not None)
    is_dense[[column.term for column in block.design.columns]] = True
    center = (objective.center + means) * (is_dense & objective.fit_intercept)
    products = RowProducts(block.rows, center, np.sqrt(inverse_ridge)).run(block.n_threads)
    system = RowSystem(products, n_outputs, objective.fit_intercept)
    problem, weights = RowProblem(block, products.shape[1]), row_weights(block)
    start = np.zeros(problem.shape)
    start[2] = objective.start()[::width, None]
    point = problem.evaluate(start.ravel())
    for _ in range(min(MOST_STEPS, goal.max_iter - len(history))):
        most_rows = stiff_rows_within(n_rows, n_outputs, max(system.n_steps, 2) / 2)
        allowed = goal.allowed(point.value) / 4
        step = system.solve(point.gradient, point.link, weights, most_rows, point.value, allowed)
        if step is None or not (decrement := dot(point.gradient, step)) > 0:
            break
        found, _ = search_line(problem, point, step, decrement, 1.0, SLOPE_SHARE, None)
        if found is None:
            break
        history.append(point.value)
        point = found
        if goal.report:
            goal.report(point.value)
    duals, _, intercepts = point.theta.reshape(problem.shape)
    theta = transposed_product(block, center, duals[:, :n_rows])
    theta[:, 1:] *= inverse_ridge
    theta[:, 0] = intercepts[:, 0]
    return objective.remove_shift(move_intercepts(theta.ravel(), objective.center - center))
