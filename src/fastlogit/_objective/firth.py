"""Firth's objective, -ℓ - log det(information) / 2, whose minimum is always finite.

Firth (1993), "Bias reduction of maximum likelihood estimates", Biometrika 80. It is not convex, so
it has no duality bound: a fit can only show that it has reached a local minimum.
"""

from __future__ import annotations

from functools import partial
from math import inf, log

import numpy as np

from fastlogit._objective.covariance import Covariance, covariance_of
from fastlogit._objective.curvature import Hessian, Kind
from fastlogit._objective.information import factor_information
from fastlogit._objective.objective import Objective, Point
from fastlogit._sources.products import outputs, row_weights, transposed_product
from fastlogit._sources.source import Block
from fastlogit._typing import Floats, Indices


class Firth(Objective):
    """That of a model without aliased terms, plus a `constant` that keeps it positive."""

    def __init__(self, plain: Objective) -> None:
        super().__init__(plain.source, *plain.settings())
        # With two classes, no row has more curvature than at the logit zero. With K, none has more
        # than K / 2 times that, by Böhning's bound.
        rows = self.source.map(_without_offset) if self.source.outline.has_offset else self.source
        at_zero = Objective(rows, *plain.settings())
        largest = factor_information(at_zero, at_zero.evaluate(np.zeros(self.size), Hessian))
        excess = np.count_nonzero(~self.held()) * log(self.likelihood.n_classes / 2)
        self.constant = float(largest.log_determinant() + excess) / 2

    def evaluate(
        self,
        theta: Floats,
        kind: Kind | None = None,
        terms: Indices | None = None,
        damping: float = 0.0,
    ) -> Point:
        """Always with the information, as the penalty needs it."""
        point = super().evaluate(theta, Hessian)
        if not point.value < inf or (factor := factor_information(self, point)).null:
            return point._replace(value=inf)
        task = partial(_penalty_gradient, self.center, theta, covariance_of(factor))
        gradient = (point.gradient - self.source.total(task)[0]) * ~self.held()
        penalty = self.constant - factor.log_determinant() / 2
        return point._replace(value=point.value + penalty, gradient=gradient)


def _without_offset(block: Block) -> Block:
    return Block(block.design, block.target, 1, block.weights, n_threads=block.n_threads)


def _penalty_gradient(
    center: Floats, theta: Floats, covariance: Covariance, block: Block
) -> tuple[Floats]:
    """The gradient of log det / 2. For two classes it is Σ leverage (1/2 - p) x.

    With S the covariance of a row's logits and V that of its outcome, the row adds w tr(S dV) / 2
    to the differential. By the logits, that is w V (diag S - 2 S p) / 2.
    """
    p = outputs(block, center, theta, "probabilities")
    spread = covariance.of_logits(block.design, center)
    if block.n_outputs == 1:
        factors = p[:, :1] * p[:, 1:] * (p[:, :1] - p[:, 1:]) * spread[:, 0]
    else:
        moves = np.einsum("iaa->ia", spread) - 2 * np.einsum("iab,ib->ia", spread, p)
        factors = p * (moves - np.einsum("ia,ia->i", p, moves)[:, None])
    return (transposed_product(block, center, factors.T * row_weights(block) / 2).ravel(),)
