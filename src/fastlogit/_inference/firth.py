"""Firth's estimator, which maximises ℓ + log det(information) / 2 and is always finite.

Firth (1993), "Bias reduction of maximum likelihood estimates", Biometrika 80.
"""

from __future__ import annotations

from functools import partial
from math import inf

import numpy as np

from fastlogit._inference.aliasing import dependent, factorize
from fastlogit._inference.constrained import minimize_subject_to
from fastlogit._inference.maximum import Maximum, drop_aliased, hessian
from fastlogit._inference.rows import logit_covariances, moments, outputs, row_weights
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.progress import Goal
from fastlogit._sources.source import Block, Curvature
from fastlogit._typing import Floats, Indices


class Firth(Objective):
    """The penalised -ℓ of a model without aliased terms, plus a constant that keeps it positive."""

    def __init__(self, plain: Objective) -> None:
        vars(self).update(vars(plain))
        largest = self.source.total(partial(_largest_information, center=self.center))[0]
        pivots = factorize(largest, self.fixed).pivots()
        self.free = pivots > 0
        self.constant = float(np.log(pivots[self.free]).sum()) / 2

    def evaluate(
        self,
        theta: Floats,
        kind: Curvature | None = None,
        terms: Indices | None = None,
        damping: float = 0.0,
    ) -> Point:
        """Always with the information, as the penalty needs it."""
        point = super().evaluate(theta, "full")
        factor = factorize(hessian(point), ~self.free)
        if not point.value < inf or dependent(factor)[self.free].any():
            return point._replace(value=inf)
        task = partial(_pull, center=self.center, theta=theta, inverse=factor.inverse())
        gradient = (point.gradient - self.source.total(task)[0]) * self.free
        penalty = self.constant - float(np.log(factor.pivots()[self.free]).sum()) / 2
        return point._replace(value=point.value + penalty, gradient=gradient)


def _largest_information(block: Block, center: Floats) -> tuple[Floats]:
    return (moments(block, center, row_weights(block) / 4),)


def _pull(block: Block, center: Floats, theta: Floats, inverse: Floats) -> tuple[Floats]:
    """The gradient of log det / 2, which is Σ leverage (1/2 - p) x."""
    failure, success = outputs(block, center, theta, "probabilities").T
    factors = row_weights(block) * failure * success * (failure - success) / 2
    factors *= logit_covariances(block.design, center, inverse).ravel()
    return (moments(block, center, factors, gram=False),)


def maximize_penalized(objective: Objective, goal: Goal) -> tuple[Maximum, float]:
    """The fit, with the plain loss at its last point; and its penalised -ℓ."""
    objective, start, aliased = drop_aliased(objective, objective.start())
    firth = Firth(objective)
    solution = minimize_subject_to(firth, goal, start)
    point = objective.evaluate(solution.theta, "full")
    history = [value - firth.constant for value in solution.history]
    solution = solution._replace(point=point, curved=point, history=history)
    factor = factorize(hessian(point), objective.fixed)
    return Maximum(objective, solution, factor, aliased), history[-1]
