"""The quadratic model that proximal Newton minimises, over a working set of terms."""

from __future__ import annotations

import numpy as np

from fastlogit._kernels.linalg import add_outer, dot, multiply
from fastlogit._objective.curvature import Curvature, hessian_of
from fastlogit._objective.objective import Objective, Point
from fastlogit._typing import Floats, Indices, Mask


class WorkingModel:
    """It starts from a Hessian over some terms. Later points may correct it by BFGS updates."""

    def __init__(self, objective: Objective, curvature: Curvature) -> None:
        assert curvature.terms is not None
        self.objective, self.curvature, self.terms = objective, curvature, curvature.terms
        penalty, self.places = objective.penalty, objective.places(self.terms)
        self.matrix = hessian_of(curvature).copy()
        diagonal = self.matrix.ravel()[:: len(self.matrix) + 1]
        diagonal += penalty.ridge[self.places]
        if not diagonal.min() > 0:
            # A term whose rows are all certain has no curvature, yet its penalty would gain from
            # a move.
            diagonal[(diagonal <= 0) & ~penalty.unpenalized()[self.places]] = 1e-150
        self.held: Mask | None = None
        if objective.fixed is not None or objective.likelihood.has_gauge:
            self.held = objective.held()[self.places]
            diagonal[self.held] = 0

    def minimizer(self, point: Point, allowed: float) -> tuple[Floats, bool]:
        """That of the model around `point`, and whether it was found to well within `allowed`."""
        objective, places, target = self.objective, self.places, point.theta.copy()
        target[places], is_exact = objective.penalty.minimize_model(
            self.matrix, point.gradient[places], target[places], places, allowed / 100, point.value
        )
        return objective.remove_shift(target), is_exact

    def learn(self, point: Point, found: Point) -> None:
        """Make the model agree with the change of gradient over a step within the working set."""
        move = found.theta[self.places] - point.theta[self.places]
        change = found.gradient[self.places] - point.gradient[self.places]
        expected = multiply(self.matrix, move)
        if self.held is not None:
            change[self.held] = expected[self.held] = 0
        curvature, expected_curvature = dot(move, change), dot(move, expected)
        if curvature > 0 and expected_curvature > 0:
            change, expected = change / curvature**0.5, expected / expected_curvature**0.5
            add_outer(self.matrix, change + expected, (change - expected) / 2)


def working_set(objective: Objective, scores: Floats, chosen: Mask) -> Indices:
    """The `chosen` terms, and up to as many again of those that are closest to leaving a kink."""
    n_chosen, scores = int(np.count_nonzero(chosen)), np.where(chosen, np.inf, scores)
    # Up to this many, a Hessian costs little more than the pass that carries it.
    cheap = 10 + int(2 * len(scores) ** 0.5 / objective.shape[0])
    # Some that do not yet want to move are taken too, as a later step may need them.
    n_wanting = int(np.count_nonzero(scores > 0)) - n_chosen
    n_left = len(scores) - n_chosen - min(max(n_chosen, cheap), n_wanting + 10 + n_chosen // 4)
    if n_left <= 0:
        return np.arange(len(scores))
    terms = scores.argpartition(n_left)[n_left:]
    terms.sort()
    return terms
