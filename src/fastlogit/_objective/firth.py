"""Firth's objective, -ℓ - log det(information) / 2, whose minimum is always finite.

Firth (1993), "Bias reduction of maximum likelihood estimates", Biometrika 80. It is not convex, so
it has no duality bound: a fit can only show that it has reached a local minimum.
"""

from __future__ import annotations

from functools import partial
from math import inf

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
        # No row has more curvature than at the logit zero.
        rows = self.source.map(_without_offset) if self.source.outline.has_offset else self.source
        at_zero = Objective(rows, *plain.settings())
        largest = factor_information(at_zero, at_zero.evaluate(np.zeros(self.size), Hessian))
        self.constant = largest.log_determinant() / 2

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
    """The gradient of log det / 2, which is Σ leverage (1/2 - p) x."""
    failure, success = outputs(block, center, theta, "probabilities").T
    factors = row_weights(block) * failure * success * (failure - success) / 2
    factors *= covariance.of_logits(block.design, center).ravel()
    return (transposed_product(block, center, factors),)
