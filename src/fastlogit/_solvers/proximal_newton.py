"""Proximal Newton steps over a working set, for the L1 penalty (Lee, Sun and Saunders, 2014).

Each pass gives the gradient of every term, but the Hessian of only those that are non-zero or
most want to be. A set too large for its Hessian goes to the orthant-wise method instead.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from fastlogit._kernels.linalg import solve_lasso
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.audit import audit
from fastlogit._solvers.descent import tightened, tolerance_at
from fastlogit._solvers.l1 import L1
from fastlogit._solvers.orthant_wise import OrthantWise
from fastlogit._solvers.preconditioner import LARGEST_MATRIX, Diagonal
from fastlogit._solvers.progress import Goal, Solution
from fastlogit._typing import Floats, Indices, Mask

MOST_STEPS = 8.0  # of the fallback, that a working set's Hessian may cost at first
STEP_OVERHEAD = 1e6  # of one such step, in the units of `row_cost`


def minimize_with_l1(objective: Objective, goal: Goal, start: Floats | None) -> Solution:
    penalty = L1(objective)
    point = first = objective.evaluate(objective.start() if start is None else start, "diagonal")
    diagonal = Diagonal(objective, point)
    history = [penalty.value(point)]
    terms: Indices = np.empty(0, np.int64)
    fallback = OrthantWise(objective, penalty, diagonal)
    is_sparse = not objective.source.outline.n_dense
    while len(history) <= goal.max_iter:
        tolerance = tolerance_at(goal, history[-1])
        subgradient = penalty.subgradient(point)
        scores = _scores(objective, point, subgradient, diagonal)
        wanted = _working_set(objective, point, scores)
        found = verdict = None
        # Sparse columns seldom stand in for each other, so most that want to move will stay.
        expected = max(len(wanted), int((scores > 0).sum()) if is_sparse else 0)
        # The longer the fallback has taken, the more a Hessian is worth.
        if _can_afford(objective, expected, MOST_STEPS + fallback.n_steps / 3):
            gains = np.maximum(scores, 0)
            if point.kind != "full" or gains[terms].sum() < 0.1 * gains.sum():
                terms = wanted
                point = objective.evaluate(point.theta, "full", terms)
            target, exact = _newton_target(objective, penalty, point, terms, tolerance)
            gains[terms] = 0
            enough = tightened(tolerance, len(history))
            # A Hessian that rounding has made indefinite can lead far uphill.
            settled = exact and abs(penalty.decrease(point, target)) <= enough
            if settled and gains.sum() <= 1e-6 * tolerance:
                curved = diagonal.point
                verdict = audit(objective, point, target, curved, first, len(history), tolerance)
            else:
                used = _nonzero_terms(objective, target)
                used[wanted] = True
                terms = np.flatnonzero(used)
                evaluate = partial(objective.evaluate, kind="full", terms=terms)
                path = partial(_between, point.theta, target)
                found = evaluate(target) if settled else penalty.backtrack(point, path, evaluate)
        elif fallback.is_optimal(subgradient, tolerance):
            curved = fallback.diagonal.point
            verdict = audit(objective, point, None, curved, first, len(history), tolerance)
        if verdict:
            word, theta = verdict
            if word != "improvable":
                return Solution(theta, point, word == "optimal", history, fallback.diagonal.point)
            found = objective.evaluate(theta, "diagonal")
            diagonal = Diagonal(objective, found)
            fallback = OrthantWise(objective, penalty, diagonal)
        found = found or fallback.advance(point, subgradient)
        if found is None:
            break
        point = found
        history.append(penalty.value(point))
        if goal.report:
            goal.report(history[-1])
    return Solution(point.theta, point, False, history, fallback.diagonal.point)


def _scores(objective: Objective, point: Point, subgradient: Floats, diagonal: Diagonal) -> Floats:
    """What a step in each term would gain or, below zero, how far it is from leaving zero."""
    excess = np.where(point.theta == 0, np.abs(point.gradient) - objective.l1, np.abs(subgradient))
    scores: Floats = (excess * np.abs(excess)).reshape(objective.shape) * diagonal.scales
    best: Floats = scores[:, 1:].max(axis=0)
    return best


def _can_afford(objective: Objective, n_terms: int, budget: float) -> bool:
    side = objective.shape[0] * (n_terms + 1)
    one_pass = objective.pass_cost()
    cost = objective.cost("full", n_terms) * one_pass + side**3 / 5  # a few more factorisations
    return side <= LARGEST_MATRIX / 2 and cost <= budget * (one_pass + STEP_OVERHEAD)


def _between(start: Floats, target: Floats, length: float) -> Floats:
    return target if length == 1 else start + length * (target - start)


def _nonzero_terms(objective: Objective, theta: Floats) -> Mask:
    mask: Mask = np.asarray(theta.reshape(objective.shape)[:, 1:].any(axis=0))
    return mask


def _working_set(objective: Objective, point: Point, scores: Floats) -> Indices:
    """The non-zero terms, and up to as many again of those that are closest to leaving zero."""
    chosen = _nonzero_terms(objective, point.theta)
    waiting, n_chosen = np.flatnonzero(~chosen), int(chosen.sum())
    # Up to this many, a Hessian costs little more than the pass that carries it.
    cheap = 10 + int(3 * len(scores) ** 0.5 / objective.shape[0])
    room = min(max(n_chosen, cheap), int((scores[waiting] > 0).sum()) + 10 + n_chosen // 20)
    if len(waiting) > room:
        waiting = waiting[np.argpartition(-scores[waiting], room)[:room]]
    chosen[waiting] = True
    return np.flatnonzero(chosen)


def _newton_target(
    objective: Objective, penalty: L1, point: Point, terms: Indices, tolerance: float
) -> tuple[Floats, bool]:
    assert point.curvature is not None
    n_outputs, width = objective.shape
    places = (width * np.arange(n_outputs)[:, None] + np.append(0, terms + 1)).ravel()
    hessian = point.curvature[0].copy()
    diagonal = hessian.ravel()[:: len(places) + 1]
    diagonal += objective.ridge[places]
    # A term whose rows are all certain has no curvature, yet its penalty would gain from a move.
    diagonal[(diagonal <= 0) & (penalty.weights[places] > 0)] = 1e-150
    if objective.fixed is not None:
        diagonal[objective.fixed[places]] = 0
    if n_outputs > 1:
        diagonal[0] = 0  # hold one intercept, as shifting them all changes nothing
    target = point.theta.copy()
    target[places], exact = solve_lasso(
        hessian, point.gradient[places], target[places], penalty.weights[places], tolerance / 100
    )
    return target, exact
