"""The interior-point method's linear system, (H + D) step = gradient.

H is the smoothed loss's Hessian and D the penalty's, which is diagonal. If the whole matrix is
affordable it is factorised. Otherwise only the terms with the largest values are, and conjugate
gradients solve the rest (Nocedal and Wright, 2006, algorithm 5.3).
"""

from __future__ import annotations

from operator import methodcaller

import numpy as np

from fastlogit._kernels.linalg import Standardized, dot
from fastlogit._objective.curvature import ACCURATE_PIVOT, Hessian
from fastlogit._objective.null_space import Magnitudes
from fastlogit._objective.objective import Objective
from fastlogit._objective.pairs import Compensated, PairCurvature
from fastlogit._objective.refinement import RefinedFactor
from fastlogit._solvers import costs
from fastlogit._sources.view import View
from fastlogit._typing import Floats, Indices, Mask

# Conjugate gradients take some dozens of compensated products, each worth several plain passes.
MOST_HESSIAN_PRICE = 1000
BLOCK_PRICE = 100  # of the part that is factorised otherwise
CG_ACCURACY = 1e-6  # of the preconditioned residual's square
MOST_CG_STEPS = 500


def exact_terms(objective: Objective, magnitudes: Magnitudes) -> Indices | None:
    """The terms to factorise, or None for all."""
    width = objective.shape[1]
    unpenalized = objective.penalty.unpenalized()[1:width]
    if unpenalized.all():
        return None
    is_free = ~objective.held().reshape(objective.shape)[:, 1:].all(axis=0)
    count = int(is_free.sum())
    if costs.price(objective, Hessian, count) > MOST_HESSIAN_PRICE:
        room = costs.most_terms_within(objective, BLOCK_PRICE)
        count = min(count, max(room, int(unpenalized.sum())))
    sizes = np.where(unpenalized, np.inf, magnitudes.greatest[1:])
    order = np.argsort(-np.where(is_free, sizes, -1), kind="stable")
    return None if count == width - 1 else np.sort(order[:count])


class NewtonSystem:
    """Steps are zero in the parameters that are `held`, before the gauge is restored."""

    def __init__(
        self,
        objective: Objective,
        curvature: View[PairCurvature],
        diagonal: Floats,
        held: Mask,
        terms: Indices | None,
    ) -> None:
        self.objective, self.curvature, self.diagonal = objective, curvature, diagonal
        self.places = places = objective.places(terms)
        self.matrix: Floats = curvature.total(methodcaller("matrix", terms))[0]
        self.matrix.flat[:: len(self.matrix) + 1] += diagonal[places]
        self.held = regauged = held[places]
        if objective.likelihood.has_gauge:
            regauged = self._choose_references()
        self.factor = RefinedFactor(self.matrix, self._multiply_block, np.flatnonzero(~regauged))
        self.measured: Mask | None = None  # the parameters whose equations hold only roughly
        measured = ~held
        measured[places] = False
        if measured.any():
            self.measured = measured
            # The intercepts take part again, so that the other terms can be centred on them.
            scaled = self.measured.copy()
            scaled[:: objective.shape[1]] = ~held[:: objective.shape[1]]
            (moments,) = curvature.total(PairCurvature.moments)
            self.scaling = Standardized(moments, np.where(scaled, diagonal, -np.inf), ())

    def _choose_references(self) -> Mask:
        """`held`, with each term's gauge fixed by the class that has the most curvature there.

        If two classes are tied together by a huge value, moving both is then one coordinate.
        """
        objective, places = self.objective, self.places
        n_classes = objective.shape[0]
        held = self.held.reshape(n_classes, -1).copy()
        terms = np.arange(held.shape[1])
        is_free = objective.penalty.unpenalized()[places][terms] | objective.sums_to_zero
        if objective.sums_to_zero:  # then the ridge sees only the differences between classes
            shared = self.diagonal[places][terms] / n_classes
            self.matrix.reshape(2 * held.shape)[:, terms, :, terms] -= shared[:, None, None]
        terms = terms[is_free & ~held[1:].any(axis=0)]
        held[0, terms] = False
        held[self.matrix.diagonal().reshape(held.shape)[:, terms].argmax(axis=0), terms] = True
        return held.ravel()

    def accurate_factor(self) -> RefinedFactor:
        """Without the parameters `held` as given, for standard errors."""
        order = np.flatnonzero(~self.held)
        return RefinedFactor(self.matrix, self._multiply_block, order, ACCURATE_PIVOT)

    def _multiply(self, vector: Floats) -> Compensated:
        product: Compensated = self.curvature.total(methodcaller("product", vector))[0]
        return product + self.diagonal * self.objective.remove_shift(vector.copy())

    def _in_gauge(self, step: Floats) -> Floats:
        if not self.objective.sums_to_zero:
            return self.objective.in_held_gauge(step)
        return self.objective.remove_shift(step)

    def _multiply_block(self, part: Floats) -> Compensated:
        vector = np.zeros(self.objective.size)
        vector[self.places] = part
        return self._multiply(vector)[self.places]

    def solve(self, gradient: Compensated) -> tuple[Floats, float]:
        """The step, and its product with the gradient."""
        step, decrement = np.zeros(self.objective.size), 0.0
        if self.measured is not None:
            step, decrement = self._conjugate_gradients(gradient.rounded())
            gradient = gradient + self._multiply(-step)
        # The factorised equations are solved last, as the proof relies on them.
        part, rest = self.solve_factorized(gradient)
        return step + part, decrement + rest

    def solve_factorized(self, gradient: Compensated) -> tuple[Floats, float]:
        """As `solve`, for the factorised terms alone."""
        step = np.zeros(self.objective.size)
        step[self.places], decrement = self.factor.solve_exactly(gradient[self.places])
        return self._in_gauge(step), decrement

    def _precondition(self, residual: Floats) -> Floats:
        direction = self.scaling.solve(residual)
        direction[self.places] += self.factor.solve(residual[self.places])
        return self.objective.remove_shift(direction)

    def _conjugate_gradients(self, residual: Floats) -> tuple[Floats, float]:
        step, decrement = np.zeros(len(residual)), 0.0
        direction = self._precondition(residual)
        size = first_size = dot(residual, direction)
        for _ in range(MOST_CG_STEPS):
            product = self._multiply(direction).rounded()
            curvature = dot(direction, product)
            if not (size > CG_ACCURACY * first_size and curvature > 0):
                break
            step += size / curvature * direction
            decrement += size / curvature * size
            residual = residual - size / curvature * product
            preconditioned = self._precondition(residual)
            size, last_size = dot(residual, preconditioned), size
            direction = preconditioned + size / last_size * direction
        return step, decrement
