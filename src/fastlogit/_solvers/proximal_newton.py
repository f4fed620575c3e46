"""Proximal Newton steps over a working set, for a penalty with kinks such as the lasso.

Each step minimises the penalty plus a quadratic model of the loss; see Lee, Sun and Saunders
(2014), "Proximal Newton-type methods for minimizing composite functions". A pass gives the gradient
of every term, but the Hessian of only those that are non-zero or closest to becoming so. A set too
large for its Hessian goes to the orthant-wise method instead.
"""

from __future__ import annotations

from functools import partial
from math import inf

import numpy as np

from fastlogit._kernels.linalg import dot
from fastlogit._objective.certificate import Proof, certify_in_part
from fastlogit._objective.curvature import Curvature, Diagonal, DiagonalInverse, Hessian, hessian_of
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.backtracking import backtrack, linear_decrease
from fastlogit._solvers.costs import is_working_set_within
from fastlogit._solvers.goal import Descent, Goal
from fastlogit._solvers.orthant_wise import OrthantWise
from fastlogit._solvers.stopping import (
    MOST_FAILED_PROOFS,
    MOST_NEWTON_STEPS,
    MOST_STEPS,
    Fading,
    PartialProof,
    unproven,
)
from fastlogit._typing import Floats, Indices, Mask

FIRST_BUDGET = 8.0  # the orthant-wise steps that a working set's Hessian may cost at first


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
    diagonal = DiagonalInverse(borrowed, objective)
    fallback = OrthantWise(objective, diagonal)
    history, fading = [objective.value(point)], Fading(objective)
    terms: Indices = np.empty(0, np.int64)
    if type(point.curvature) is Hessian:
        assert point.curvature.terms is not None
        terms = point.curvature.terms
    is_sparse = not objective.source.outline.n_dense
    n_newton_steps, n_failures, last_bound = 0, 0, inf
    while len(history) <= goal.max_iter:
        allowed = goal.allowed(history[-1])
        subgradient = objective.penalty.subgradient(point.gradient, point.theta)
        scores, moving = objective.penalty.term_scores(point.gradient, point.theta, diagonal.scales)
        wanted = _working_set(objective, scores, moving)
        found: Point | None = None
        proof: Proof | None = None
        # Sparse columns seldom stand in for each other, so most that want to move will stay.
        expected = max(len(wanted), int((scores > 0).sum()) if is_sparse else 0)
        is_newton = _can_afford(objective, expected, fallback.n_steps)
        if is_newton:
            n_newton_steps += 1
            gains = np.maximum(scores, 0)
            if type(point.curvature) is not Hessian or gains[terms].sum() < 0.1 * gains.sum():
                terms = wanted
                point = objective.evaluate(point.theta, Hessian, terms)
            target, is_exact = _newton_target(objective, point, terms, allowed)
            gains[terms] = 0
            # A Hessian that rounding has made indefinite can lead far uphill.
            is_near = is_exact and abs(linear_decrease(objective, point, target)) <= allowed
            if is_near and gains.sum() <= allowed and _may_prove(objective, point, gains, allowed):
                assert point.curvature is not None
                moments = diagonal.curvature.moments()
                proof = certify_in_part(objective, point, point.curvature, moments)
        elif dot(subgradient, subgradient * fallback.diagonal.scales.ravel()) <= allowed:
            partial_proof = PartialProof(objective, fallback.diagonal)
            if partial_proof.expected_bound(point) <= allowed / 2 ** (1 + 3 * n_failures):
                proof = partial_proof.prove(point)
        if proof is not None:
            if proof.gap != proof.gap or (proof.bound <= allowed and goal.accepts(proof.gap)):
                return Descent(point, proof, True, history, fallback.diagonal)
            n_failures, last_bound = n_failures + (not proof.bound < last_bound / 2), proof.bound
        if (
            n_failures >= MOST_FAILED_PROOFS
            or n_newton_steps > MOST_NEWTON_STEPS
            or len(history) > MOST_STEPS
            or fading.shows_in(fallback.diagonal.curvature)
        ):
            break
        if is_newton:
            used = _nonzero_terms(objective, target)
            used[wanted] = True
            terms = np.flatnonzero(used)
            evaluate = partial(objective.evaluate, kind=Hessian, terms=terms)
            found = backtrack(objective, point, partial(_between, point.theta, target), evaluate)
        found = found or fallback.advance(point, subgradient)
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


def _can_afford(objective: Objective, n_terms: int, n_fallback_steps: int) -> bool:
    """The longer the fallback has taken, the more a Hessian is worth."""
    return is_working_set_within(objective, n_terms, FIRST_BUDGET + n_fallback_steps / 3)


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


def _between(start: Floats, target: Floats, length: float) -> Floats:
    return target if length == 1 else start + length * (target - start)


def _nonzero_terms(objective: Objective, theta: Floats) -> Mask:
    """Those with some coefficient that is not at a kink."""
    at_kink = objective.penalty.at_kink(theta).reshape(objective.shape)
    mask: Mask = ~np.asarray(at_kink[:, 1:].all(axis=0))
    return mask


def _working_set(objective: Objective, scores: Floats, chosen: Mask) -> Indices:
    """The `chosen` terms, and up to as many again of those that are closest to leaving a kink."""
    waiting, n_chosen = np.flatnonzero(~chosen), int(chosen.sum())
    # Up to this many, a Hessian costs little more than the pass that carries it.
    cheap = 10 + int(3 * len(scores) ** 0.5 / objective.shape[0])
    room = min(max(n_chosen, cheap), int((scores[waiting] > 0).sum()) + 10 + n_chosen // 20)
    if len(waiting) > room:
        waiting = waiting[np.argpartition(-scores[waiting], room)[:room]]
    chosen[waiting] = True
    return np.flatnonzero(chosen)


def _newton_target(
    objective: Objective, point: Point, terms: Indices, allowed: float
) -> tuple[Floats, bool]:
    """The minimiser of the model over these terms, and whether it was found exactly."""
    penalty, places = objective.penalty, objective.places(terms)
    hessian = hessian_of(point.curvature).copy()
    diagonal = hessian.ravel()[:: len(hessian) + 1]
    diagonal += penalty.ridge[places]
    # A term whose rows are all certain has no curvature, yet its penalty would gain from a move.
    diagonal[(diagonal <= 0) & ~penalty.unpenalized()[places]] = 1e-150
    diagonal[objective.held()[places]] = 0
    target = point.theta.copy()
    target[places], is_exact = penalty.minimize_model(
        hessian, point.gradient[places], target[places], places, allowed / 100
    )
    return objective.remove_shift(target), is_exact
