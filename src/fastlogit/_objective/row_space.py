"""A ridge fit on fewer rows than terms, as an equal one with a term for each row.

The optimal coefficients are a combination of the rows. With X Xᵀ = UᵀU, the design Uᵀ gives the
same logits, and its coefficients β have the same norm as w = Xᵀ U⁻¹ β.
"""

from __future__ import annotations

from math import inf

import numpy as np

from fastlogit._data.design import Design
from fastlogit._kernels.linalg import Cholesky
from fastlogit._objective.objective import Objective
from fastlogit._sources.predict import predict
from fastlogit._sources.source import Block
from fastlogit._typing import Floats

MOST_ROWS = 5000
ROWS_AT_ONCE = 48


def row_space_cost(objective: Objective) -> float:
    """Of making the smaller problem and fitting it, in plain passes over this one."""
    source, n_rows = objective.source, objective.source.outline.n_rows
    if not (
        n_rows <= min(MOST_ROWS, 0.75 * objective.shape[1])
        and isinstance(source, Block)
        and source.subset is None
        and objective.l2
        and (objective.fixed is None or not objective.fixed.reshape(objective.shape)[:, 1:].any())
    ):
        return inf
    outline = source.outline
    products = n_rows * (
        n_rows * (outline.n_dense / 4 + 3 * outline.entries_per_row) + 30 * outline.n_terms
    )
    fit = 15 * (source.pass_overhead + objective.shape[0] * n_rows**2 * min(n_rows / 4, 60))
    return (products + n_rows**3 / 8 + fit) / objective.pass_cost()


class RowSpace:
    def __init__(self, objective: Objective) -> None:
        block = objective.source
        assert isinstance(block, Block)
        self.wide, self.block, design = objective, block, block.design
        products = np.empty((design.n_rows, design.n_rows))
        for start in range(0, design.n_rows, ROWS_AT_ONCE):
            # The logits under each row as coefficients are that row's products with all rows.
            rows = design.dense(start, start + ROWS_AT_ONCE)
            theta = np.zeros((len(rows), design.n_terms + 1))
            np.subtract(rows, objective.center, out=theta[:, 1:])
            logits = predict(design, objective.center, theta, "logits", None, block.n_threads)
            products[start : start + len(rows)] = logits.T
        self.factor = Cholesky(products, drop=True)
        narrow = Block(
            Design(design.n_rows, design.n_rows, self.factor.lower()),
            *(block.target, block.n_outputs, block.weights, block.offset, None, block.n_threads),
        )
        self.objective = Objective(
            narrow, objective.l2, 0.0, objective.fit_intercept, center=np.zeros(design.n_rows)
        )

    def widen(self, theta: Floats) -> Floats:
        """The original problem's θ."""
        design, lines = self.block.design, theta.reshape(self.objective.shape)
        zeros, failures = np.zeros(design.n_terms + 1), np.zeros(design.n_rows, np.int32)
        wide = np.empty(self.wide.shape)
        for output, line in enumerate(lines):
            # At θ = 0 and y = 0, the gradient is half of Xᵀ weights.
            weights = 2 * self.factor.solve_upper(line[1:])
            block = Block(design, failures, 1, weights, n_threads=self.block.n_threads)
            wide[output] = block.sums(self.wide.center, zeros)[1]
        wide[:, 0] = lines[:, 0]
        return wide.ravel()
