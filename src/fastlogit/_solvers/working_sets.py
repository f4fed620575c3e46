"""The interior-point method for a penalty with kinks, on the terms that may leave theirs.

A barrier on every term of a wide lasso would make a dense problem of a sparse one. So the others
are held, and the dual point of each round tells whether that was right.
"""

from __future__ import annotations

from itertools import islice

import numpy as np

from fastlogit._objective.certificate import LEAST_GAP
from fastlogit._objective.objective import Objective
from fastlogit._solvers.goal import Goal, Solution
from fastlogit._solvers.interior_point import FIRST_BARRIER, BarrierProblem, Iterate, lowest_iterate
from fastlogit._typing import Floats, Mask

LEAST_ENTERING = 300  # terms in a round; a Hessian of so many costs less than a round's other work
QUICK_STEPS, QUICK_BARRIER = 3, 1e-13  # the barrier is a share of the objective


def minimize_in_working_sets(
    whole: BarrierProblem, goal: Goal, theta: Floats, history: list[float]
) -> Solution:
    objective, penalty, history = whole.objective, whole.objective.penalty, list(history)
    working = _terms_in_use(objective, theta)
    # Often θ is right already, and only its proof needs more digits. Then a few steps do, on the
    # terms in use and with next to no barrier.
    best = _solve_part(whole, goal, working, theta, trial := list(history), is_quick=True)[0]
    if best.bound <= goal.allowed(best.value):
        return whole.solution(goal, best, trial)
    while True:
        working |= _terms_in_use(objective, theta)
        gradient = objective.evaluate(theta).gradient
        # A term with huge values may have a slope that is all rounding, so such terms come first.
        scores = np.append(0, penalty.term_scores(gradient, theta, np.ones(objective.shape))[0])
        scores[whole.magnitudes.greatest > 1e6 * np.median(whole.magnitudes.typical)] = np.inf
        waiting = np.flatnonzero(~working)
        count = max(LEAST_ENTERING, min(int(working.sum()), 2 * int((scores[waiting] > 0).sum())))
        working[waiting[np.argsort(-scores[waiting], kind="stable")[:count]]] = True
        best, is_solved = _solve_part(whole, goal, working, theta, history)
        theta = best.theta
        is_over = not is_solved or working.all() or len(history) > goal.max_iter
        if is_over or best.bound <= goal.allowed(best.value):
            return whole.solution(goal, best, history)


def _terms_in_use(objective: Objective, theta: Floats) -> Mask:
    """The intercept, and the terms with some coefficient off its kinks."""
    in_use: Mask = ~np.asarray(objective.penalty.at_kink(theta).reshape(objective.shape).all(0))
    return in_use


def _solve_part(
    whole: BarrierProblem,
    goal: Goal,
    working: Mask,
    theta: Floats,
    history: list[float],
    is_quick: bool = False,
) -> tuple[Iterate, bool]:
    """The best point in the `working` terms, and whether it is proven among those alone.

    Its bound holds for all terms.
    """
    resting = np.resize(~working, whole.objective.size)
    part = BarrierProblem(whole.objective.holding(resting), whole.magnitudes)
    iterates = part.iterates(goal, [theta], QUICK_BARRIER if is_quick else FIRST_BARRIER)
    best = lowest_iterate(islice(iterates, QUICK_STEPS if is_quick else None), goal, history)
    is_solved = best.bound <= goal.allowed(best.value)
    if resting.any():
        best = best._replace(bound=best.bound_freeing(resting) + LEAST_GAP * best.value)
    return whole.onto_kinks(goal, best), is_solved
