"""The interior-point method for a penalty with kinks, on the terms that may leave theirs.

A barrier on every term of a wide lasso would make a dense problem of a sparse one. So the others
are held, and the dual point of each round tells whether that was right.
"""

from __future__ import annotations

import numpy as np

from fastlogit._objective.certificate import LEAST_GAP
from fastlogit._solvers.goal import Goal, Solution
from fastlogit._solvers.interior_point import BarrierProblem, lowest_iterate
from fastlogit._typing import Floats

LEAST_ENTERING = 300  # terms in a round; a Hessian of so many costs less than a round's other work


def minimize_in_working_sets(
    whole: BarrierProblem, goal: Goal, theta: Floats, history: list[float]
) -> Solution:
    objective, penalty, history = whole.objective, whole.objective.penalty, list(history)
    working = np.arange(objective.shape[1]) == 0
    while True:
        working |= ~penalty.at_kink(theta).reshape(objective.shape).all(axis=0)
        gradient = objective.evaluate(theta).gradient
        # A term with huge values may have a slope that is all rounding, so such terms come first.
        scores = np.append(0, penalty.term_scores(gradient, theta, np.ones(objective.shape))[0])
        scores[whole.magnitudes.greatest > 1e6 * np.median(whole.magnitudes.typical)] = np.inf
        waiting = np.flatnonzero(~working)
        count = max(LEAST_ENTERING, min(int(working.sum()), 2 * int((scores[waiting] > 0).sum())))
        working[waiting[np.argsort(-scores[waiting], kind="stable")[:count]]] = True
        resting = np.resize(~working, objective.size)
        part = BarrierProblem(objective.holding(resting), whole.magnitudes)
        best = lowest_iterate(part.iterates(goal, [theta]), goal, history)
        is_solved = best.bound <= goal.allowed(best.value)
        if resting.any():
            best = best._replace(bound=best.bound_freeing(resting) + LEAST_GAP * best.value)
        best = whole.onto_kinks(goal, best)
        theta = best.theta
        is_over = not (is_solved and resting.any()) or len(history) > goal.max_iter
        if is_over or best.bound <= goal.allowed(best.value):
            return whole.solution(goal, best, history)
