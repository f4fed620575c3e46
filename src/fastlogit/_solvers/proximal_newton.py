"""Proximal Newton steps over a working set, for a penalty with kinks such as the lasso.

Each step minimises the penalty plus a quadratic model of the loss; see Lee, Sun and Saunders
(2014), "Proximal Newton-type methods for minimizing composite functions". A pass gives the gradient
of every term, but the Hessian of only those that are non-zero or closest to becoming so. A costly
Hessian serves several steps. A set too large for one goes to without_hessian.py instead.
"""

from __future__ import annotations

from functools import partial
from math import inf, log

import numpy as np

from fastlogit._objective.certificate import Proof, certify_in_part
from fastlogit._objective.curvature import Curvature, Diagonal, DiagonalInverse, Hessian
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers import costs
from fastlogit._solvers.backtracking import backtrack, between, linear_decrease
from fastlogit._solvers.goal import Descent, Goal
from fastlogit._solvers.stopping import (
    MOST_FAILED_PROOFS,
    MOST_NEWTON_STEPS,
    MOST_STEPS,
    Fading,
    PartialProof,
    has_proof,
    unproven,
)
from fastlogit._solvers.without_hessian import WithoutHessian
from fastlogit._solvers.working_model import WorkingModel, working_set
from fastlogit._typing import Floats, Indices, Mask

NEWTON_PRICE = 0.5  # a Hessian that adds only this share to a step's cost is taken at each step
OUTSIDE_SHARE = 0.3  # of the gain in sight; if terms outside the set offer more, it is renewed


class ProximalNewton:
    """The steps on a working set. Each calls `can_afford`, `propose` and `advance` in turn."""

    def __init__(self, objective: Objective, diagonal: DiagonalInverse) -> None:
        self.objective, self.diagonal = objective, diagonal
        self.model: WorkingModel | None = None
        self.decreases: list[float] = []  # that the model has promised, step by step
        self.n_hessians = 0
        self.price = 0.0  # of a Hessian over the terms that are wanted now
        self.fills = (
            diagonal.curvature.fills() if objective.source.outline.entries_per_row else None
        )

    def can_afford(self, wanted: Indices, budget: float) -> bool:
        n_filled = 0 if self.fills is None else self.fills[wanted].sum()
        self.price = costs.working_set_price(self.objective, len(wanted), n_filled)
        return self.price <= budget

    def propose(
        self, point: Point, scores: Floats, wanted: Indices, allowed: float
    ) -> tuple[Point, Floats, Proof | None]:
        """The point, which may have been evaluated again; the model's minimiser; and any proof."""
        objective, gains = self.objective, np.maximum(scores, 0)
        if type(point.curvature) is Hessian:
            self._adopt(point.curvature)
        if self.model is None or self._is_worn(gains, allowed):
            point = objective.evaluate(point.theta, Hessian, wanted)
            self._adopt(point.curvature)
        assert self.model is not None
        target, is_exact = self.model.minimizer(point, allowed)
        # A Hessian that rounding has made indefinite can lead far uphill.
        self.decreases.append(abs(linear_decrease(objective, point, target)) + 1e-300)
        if not (is_exact and self.decreases[-1] <= allowed):
            return point, target, None
        gains[self.model.terms] = 0
        if not (gains.sum() <= allowed and _may_prove(objective, point, gains, allowed)):
            return point, target, None
        moments = self.diagonal.curvature.moments()
        return point, target, certify_in_part(objective, point, self.model.curvature, moments)

    def _adopt(self, curvature: Curvature | None) -> None:
        assert curvature is not None
        self.model, self.decreases = WorkingModel(self.objective, curvature), []
        self.n_hessians += 1

    def _is_worn(self, gains: Floats, allowed: float) -> bool:
        """Whether a new Hessian is likely to save more than it costs."""
        assert self.model is not None
        outside = 1 - (gains[self.model.terms].sum() + 1e-300) / (gains.sum() + 1e-300)
        if not self.decreases:
            return bool(outside > 0.9)
        if outside > OUTSIDE_SHARE or self.decreases[-1] <= allowed:
            return True
        if len(self.decreases) < 2:
            return False
        rate = log(self.decreases[-2] / self.decreases[-1])
        needed = log(self.decreases[-1] / allowed) - rate
        return needed > rate * (self.price + 3)

    def advance(self, point: Point, target: Floats, wanted: Indices) -> Point | None:
        """A lower point on the way to `target`, if there is one."""
        objective, model, evaluate = self.objective, self.model, self.objective.evaluate
        assert model is not None
        if self.price <= NEWTON_PRICE:
            used = _nonzero_terms(objective, target)
            used[wanted] = True
            evaluate = partial(evaluate, kind=Hessian, terms=used.nonzero()[0])
        found = backtrack(objective, point, partial(between, point.theta, target), evaluate)
        if found is not None and found.curvature is None:
            model.learn(point, found)
        return found


def minimize_proximally(
    objective: Objective, goal: Goal, start: Floats | Point | None, borrowed: Curvature | None
) -> Descent:
    """A `start` that is a point may bring a working set's Hessian, which is then used first."""
    if isinstance(start, Point) and borrowed is not None:
        point = start
    else:
        theta = start.theta if isinstance(start, Point) else start
        point = objective.evaluate(objective.start() if theta is None else theta, Diagonal)
        borrowed = point.curvature
    assert borrowed is not None
    diagonal, penalty = DiagonalInverse(borrowed, objective), objective.penalty
    newton, fallback = ProximalNewton(objective, diagonal), WithoutHessian(objective, diagonal)
    history, fading = [objective.value(point)], Fading(objective)
    n_failures, last_bound = 0, inf
    while len(history) <= goal.max_iter:
        allowed = goal.allowed(history[-1])
        scores, moving = penalty.term_scores(point.gradient, point.theta, diagonal.scales)
        wanted = working_set(objective, scores, moving)
        if newton.can_afford(wanted, fallback.hessian_budget()):
            point, target, proof = newton.propose(point, scores, wanted, allowed)
        else:
            target, proof = None, fallback.prove(point, allowed, n_failures)
        if proof is not None:
            if proof.gap != proof.gap or (proof.bound <= allowed and goal.accepts(proof.gap)):
                if target is not None and newton.model:  # The next fit of a path starts with it.
                    point = point._replace(curvature=newton.model.curvature)
                return Descent(point, proof, True, history, fallback.diagonal)
            n_failures, last_bound = n_failures + (not proof.bound < last_bound / 2), proof.bound
        is_slow = (
            newton.n_hessians > MOST_NEWTON_STEPS
            or len(history) > MOST_STEPS
            or fading.shows_in(fallback.diagonal.curvature)
        )
        # The interior-point method goes on from a slow descent, if it can have its Hessian.
        if n_failures >= MOST_FAILED_PROOFS or (is_slow and has_proof(objective)):
            break
        found = None if target is None else newton.advance(point, target, wanted)
        if found is None:
            newton.model = None
            found = fallback.advance(point)
        if found is None:
            break
        point = found
        history.append(objective.value(point))
        if goal.report:
            goal.report(history[-1])
    proof = unproven(point)
    if len(history) > goal.max_iter:
        proof = PartialProof(objective, fallback.diagonal).prove(point)
    return Descent(point, proof, False, history, fallback.diagonal)


def _may_prove(objective: Objective, point: Point, gains: Floats, allowed: float) -> bool:
    """Whether the terms outside the working set that have `gains` leave room for a proof.

    Under a lasso, a term that wants to leave zero costs the bound far more than its move gains.
    """
    if not gains.any():
        return True
    penalty, theta = objective.penalty, point.theta
    is_waiting = np.resize(np.append(False, gains > 0), len(theta))
    solved = penalty.subgradient(penalty.ridge * theta, theta)
    slope = np.where(is_waiting, penalty.ridge * theta - point.gradient, solved)
    return penalty.conjugate_gap(theta, slope, 0 * theta, objective.value(point)) <= 4 * allowed


def _nonzero_terms(objective: Objective, theta: Floats) -> Mask:
    """Those with some coefficient that is not at a kink."""
    at_kink = objective.penalty.at_kink(theta).reshape(objective.shape)
    mask: Mask = ~np.asarray(at_kink[:, 1:].all(axis=0))
    return mask
