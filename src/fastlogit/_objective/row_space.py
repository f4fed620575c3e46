"""A ridge fit on fewer rows than terms, as an equal one with a term for each row.

The optimal coefficients are a combination of the rows. With X Xᵀ = UᵀU, the design Uᵀ gives the
same logits, and its coefficients β have the same norm as w = Xᵀ U⁻¹ β. If the ridges
differ by term, X Xᵀ becomes X S Xᵀ and w = S Xᵀ U⁻¹ β, where S is the first ridge over each.
"""

from __future__ import annotations

import numpy as np

from fastlogit._data.design import Design
from fastlogit._kernels.linalg import Cholesky
from fastlogit._objective.objective import Objective
from fastlogit._objective.penalty import elastic_net
from fastlogit._sources.predict import predict
from fastlogit._sources.products import transposed_product
from fastlogit._sources.source import Block
from fastlogit._typing import Floats

ROWS_AT_ONCE = 48  # enough to fill the registers of a matrix product


class RowSpace:
    def __init__(self, objective: Objective) -> None:
        block = objective.source
        assert isinstance(block, Block)
        self.wide, self.block, design = objective, block, block.design
        ridge = objective.penalty.ridge[1 : objective.shape[1]]
        self.shares = ridge[0] / ridge
        products = np.empty((design.n_rows, design.n_rows))
        for start in range(0, design.n_rows, ROWS_AT_ONCE):
            # The logits under each row as coefficients are that row's products with all rows.
            rows = design.dense(start, start + ROWS_AT_ONCE)
            theta = np.zeros((len(rows), design.n_terms + 1))
            np.subtract(rows, objective.center, out=theta[:, 1:])
            theta[:, 1:] *= self.shares
            # The factorisation reads only the upper triangle, so a matrix skips its earlier rows.
            later = design
            if design.matrix is not None:
                later = design._replace(n_rows=design.n_rows - start, matrix=design.matrix[start:])
            logits = predict(
                later, objective.center, theta.ravel(), "logits", None, block.n_threads
            )
            products[start : start + len(rows), -later.n_rows :] = logits.T
        self.factor = Cholesky(products, drop=True)
        narrow = Block(
            Design(design.n_rows, design.n_rows, self.factor.lower()),
            *(block.target, block.n_outputs, block.weights, block.offset, None, block.n_threads),
        )
        shape = block.n_outputs, design.n_rows + 1
        penalty = elastic_net(shape, float(ridge[0]))
        self.objective = Objective(
            narrow, penalty, objective.fit_intercept, center=np.zeros(design.n_rows)
        )

    def widen(self, theta: Floats) -> Floats:
        """The original problem's θ."""
        narrow, wide = theta.reshape(self.objective.shape), np.empty(self.wide.shape)
        for output, parameters in enumerate(narrow):
            by_row = self.factor.solve_upper(parameters[1:])
            wide[output] = transposed_product(self.block, self.wide.center, by_row)
        wide[:, 1:] *= self.shares
        wide[:, 0] = narrow[:, 0]
        return wide.ravel()
