"""Fits with kinks on a small design with two classes, which one kernel makes and proves.

On so little data, the general solver would spend most of its time in Python. The method is in
`_kernels/linalg/lasso_fit.pxi`. Every term must have a penalty.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastlogit._kernels.linalg import DenseLasso, LassoFit, SparseLasso, rounding_loss
from fastlogit._kernels.transposed import copy_by_term, count_by_term, dense_by_term
from fastlogit._objective.certificate import KL_SHARE, SUM_ERROR, Proof, relative_gap
from fastlogit._objective.curvature import Diagonal, DiagonalInverse
from fastlogit._objective.objective import Objective
from fastlogit._objective.penalty import Penalty
from fastlogit._solvers.goal import Descent, Goal
from fastlogit._sources.products import row_weights
from fastlogit._sources.source import Block
from fastlogit._typing import Array, Floats

# The design is copied, into at most so many values for the fits of a path to share, and fewer
# for one fit, whose time the copy must repay.
MOST_PATH_VALUES, MOST_VALUES = 2**19, 2**18
# A design with at most this share of non-zeros is copied as those alone, at 12 bytes each.
MOST_FILL = 0.1
MOST_STEPS = 20  # it needs about 8, or 3 from the fit before


class Columns(NamedTuple):
    """A small design by column, which the paths of all folds share."""

    # The terms less their centre, as `DenseLasso` or `SparseLasso` takes them.
    values: Floats | tuple[Array, ...]
    center: Floats


def small_columns(block: Block, fit_intercept: bool) -> Columns | None:
    """None unless the design is small enough for a path, and has two classes."""
    return _columns(block, block.outline.center * fit_intercept, MOST_PATH_VALUES)


def _columns(block: Block, center: Floats, most_values: int) -> Columns | None:
    outline, n_rows = block.outline, block.design.n_rows
    if outline.n_outputs > 1:
        return None
    n_filled = outline.n_dense + outline.entries_per_row
    if n_filled < MOST_FILL * outline.n_terms and n_rows * n_filled <= most_values:
        counts = count_by_term(block.rows, center)
        order = np.minimum(counts, 255).astype(np.uint8).argsort(kind="stable").astype(np.int64)
        found = copy_by_term(block.rows, center, np.ones(n_rows), order, counts[order])
        return Columns((*found, order), center)
    if n_rows * (1 + outline.n_terms) <= most_values:
        return Columns(dense_by_term(block.rows, center), center)
    return None


class SmallLasso:
    """Each fit starts where the last one ended, and the first at `theta`."""

    value: float
    bound: float

    def __init__(self, objective: Objective, columns: Columns, theta: Floats) -> None:
        block, self.center = objective.source, objective.center
        assert isinstance(block, Block)
        offset = np.zeros(len(block.target)) if block.offset is None else block.offset
        kernel: Any = SparseLasso if isinstance(columns.values, tuple) else DenseLasso
        self.kernel: LassoFit = kernel(
            *(columns.values, block.target.astype(np.float64), row_weights(block), offset),
            *(theta, objective.fit_intercept, KL_SHARE, SUM_ERROR),
        )

    def fit(self, penalty: Penalty, goal: Goal) -> bool:
        """Whether the goal was met, but for the rounding of the logits, which may take a tenth."""
        assert penalty.lasso is not None
        found = self.kernel.fit(
            *(penalty.ridge, penalty.lasso, penalty.bounds),
            *(0.9 * goal.relative, goal.absolute, min(goal.max_iter, MOST_STEPS)),
        )
        if found is not None:
            self.value, self.bound = found
        return found is not None

    def proof(self, moments: Floats) -> Proof:
        """Of the last fit. `moments` are those of its curvature, or of a greater one."""
        theta = self.kernel.theta.copy()
        rounding = rounding_loss(theta, self.center, moments)
        return Proof(theta, self.bound, relative_gap(self.bound, rounding, self.value))


def minimize_if_small(objective: Objective, goal: Goal) -> Descent | None:
    """None if the problem does not suit the kernel, or that does not reach the goal."""
    block = objective.source
    if not (
        objective.penalty.covers_all_terms
        and (objective.fixed is None or not objective.fixed[1:].any())
        and isinstance(block, Block)
        and block.subset is None
        and (columns := _columns(block, objective.center, MOST_VALUES))
    ):
        return None
    fitter = SmallLasso(objective, columns, objective.start())
    if not fitter.fit(objective.penalty, goal):
        return None
    point = objective.evaluate(fitter.kernel.theta, Diagonal)
    assert point.curvature is not None
    proof, history = fitter.proof(point.curvature.moments()), fitter.kernel.history
    if not (goal.accepts(proof.gap) and point.value == point.value):
        return None
    if goal.report:
        for value in history[1:]:
            goal.report(value)
    return Descent(point, proof, True, history, DiagonalInverse(point.curvature, objective))
