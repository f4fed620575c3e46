"""A preconditioner for a weak ridge on sparse rows: the stiffest rows exactly, and a diagonal.

A row's stiffness is its curvature times ‖x‖² / λ. Where the classes nearly separate, most of it
is in the few rows that stay uncertain, such as copies of one text under different labels. Such a
row curves one direction, but the diagonal takes it to curve each of its terms. So with D for the
diagonal of the other rows and the ridge, and X and H for the stiff rows and their curvatures,
Woodbury's identity gives

    (D + XᵀH X)⁻¹ = D⁻¹ - D⁻¹ Xᵀ (H⁻¹ + X D⁻¹ Xᵀ)⁻¹ X D⁻¹.

A softmax's curvature is a sum over pairs of classes, with the weight pⱼ pₖ on the difference of
their logits, so there each row of X is a row and a pair. On text, conjugate gradients then take
about a quarter as many passes.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastlogit._data.excerpts import take_rows
from fastlogit._kernels.linalg import Woodbury
from fastlogit._objective.curvature import DiagonalInverse, added_diagonal
from fastlogit._objective.objective import Objective
from fastlogit._solvers.costs import pass_cost
from fastlogit._sources.products import RowCurvature, outputs
from fastlogit._sources.source import Block
from fastlogit._typing import Array, Floats, Indices

# These come from trials on text.
MOST_ROWS = 500
MOST_CLASSES = 4  # of a row, whose pairs may be exact
LEAST_SHARE = 0.2  # of all stiffness, that the exact rows must hold
REST_SHARE = 0.3  # of the other rows' diagonal, which overstates their curvature in the same way


class StiffRows:
    """What stays the same through a fit: the sets of equal rows, and their norms."""

    def __init__(self, objective: Objective, block: Block) -> None:
        self.objective, self.design, width = objective, block.design, objective.shape[1]
        # Rows with the same product with an arbitrary vector are taken to be equal.
        products = outputs(block, objective.center, np.cos(np.arange(width)), "logits", False)
        keys = products.ravel().view(np.int64) >> 12
        _, self.firsts, self.sets = np.unique(keys, return_index=True, return_inverse=True)
        self.norms = block.rows.squares(objective.penalty.ridge[1:width] ** -0.5)[self.firsts]
        # Their products with each other may cost about a pass.
        affordable = (pass_cost(objective) / (40 + 4 * block.outline.entries_per_row)) ** 0.5
        self.count = int(min(1 + affordable, MOST_ROWS))

    @classmethod
    def if_suited(cls, objective: Objective) -> StiffRows | None:
        """It needs CSR without a centre. Categoricals have corrections of their own."""
        block = objective.source
        if not (isinstance(block, Block) and block.design.sparse is not None):
            return None
        return None if block.design.columns or objective.center.any() else cls(objective, block)

    def preconditioner(
        self, diagonal: DiagonalInverse, curvature: RowCurvature
    ) -> Callable[[Floats], Floats]:
        """It is the `diagonal` alone if the stiffness is spread over too many rows."""
        objective, weights = self.objective, np.bincount(self.sets, curvature.weights)
        chances = None if curvature.chances is None else curvature.chances[self.firsts]
        spreads = 1 if chances is None else (1 - np.einsum("ij,ij->i", chances, chances)) / 2
        stiffness, count = weights * spreads * self.norms, self.count
        chosen = _greatest(stiffness, count)
        curvatures: Array = weights[chosen]
        pairs: Indices = np.zeros((len(chosen), 1), np.int64)
        if chances is not None:
            likeliest = chances[chosen].argsort(axis=1)[:, -MOST_CLASSES:].astype(np.int64)
            ranks = np.transpose(np.triu_indices(likeliest.shape[1], 1))
            chosen, pairs = chosen.repeat(len(ranks)), likeliest[:, ranks].reshape(-1, 2)
            curvatures = weights[chosen] * chances[chosen[:, None], pairs].prod(axis=1)
            kept = _greatest(curvatures * self.norms[chosen], count)
            chosen, pairs, curvatures = chosen[kept], pairs[kept], curvatures[kept]
        if not (curvatures * self.norms[chosen]).sum() > LEAST_SHARE * stiffness.sum():
            return diagonal.solve
        rows = take_rows(self.design, self.firsts[chosen]).sparse
        assert rows is not None
        entries = rows.values.astype(np.float64), rows.indices, rows.indptr
        moments, ridge = diagonal.curvature.moments(), added_diagonal(objective)
        kernel = Woodbury(entries, pairs, curvatures, moments, ridge, REST_SHARE)
        return lambda gradient: objective.remove_shift(kernel.solve(gradient))


def _greatest(values: Floats, count: int) -> Indices:
    first = max(len(values) - count, 0)
    return values.argpartition(first)[first:]
