"""Finishes a fit with unpenalised terms, whose optimum may lie at infinity.

As a ridge on those terms falls to zero, its fits run off along the shortest direction of separation
(Rosset, Zhu and Hastie, 2004, "Margin maximizing loss functions"). Such a direction is checked on
the rows, and its pairs are set aside. The interior-point method then fits the other pairs, and its
first dual point proves that no more of them are separated. The result is that fit, moved along the
direction until the separated pairs are certain.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice
from math import inf

import numpy as np

from fastlogit._objective.objective import Objective
from fastlogit._objective.penalty import Penalty
from fastlogit._objective.separation import Recession, find_recession, without_false_pins
from fastlogit._solvers.goal import Goal, Solution
from fastlogit._solvers.interior_point import BarrierProblem, Iterate, count_live
from fastlogit._sources.source import Block
from fastlogit._typing import Floats

# On columns of typical size 1, the first ridge lets a single row reach a margin of about 11.
RIDGES = 1e-6 * 1e-4 ** np.arange(7)
# These come from trials on the problems of bench/hard_problems.py and on real tables.
GUIDE_BARRIER = 0.03  # a fit with a ridge starts far from its optimum, and so with a larger ν
MOST_GUIDE_STEPS = 50
# A pair that is not yet certain costs about 1. So a ridge that costs much less than that, beyond
# what the barrier pushes into it, holds none back.
SLIGHT = 0.1


def minimize_or_separate(
    whole: BarrierProblem, goal: Goal, theta: Floats, history: list[float]
) -> Solution:
    """`theta` is where the faster methods ended. On most data it already shows the direction."""
    starts, n_live = [theta], inf
    for guide in chain([theta], _guides(whole)):
        problem, starts = _with(whole, _find(whole, guide)), [theta, whole.like(theta, guide)]
        iterates = problem.iterates(goal, starts)
        first = next(iterates)
        if guide is theta and problem.recessions and first.decrement > first.value:
            continue  # the other pairs are far from fitted, so more of them may separate
        iterates, further = _until_decided(problem, goal, chain([first], iterates))
        if further is None:
            return problem.solve(goal, iterates, history, starts)
        if guide is not theta:
            n_before, n_live = n_live, problem.pairs.total(count_live)[0]
            if n_live == n_before:
                break  # A ridge ten thousand times weaker has shown nothing new.
    # No ridge has shown all of the separation at once, so set it aside a direction at a time.
    problem, latest = whole, starts
    while True:
        iterates, further = _until_decided(problem, goal, problem.iterates(goal, latest))
        if further is None:
            return problem.solve(goal, iterates, history, starts)
        problem, latest = _with(problem, further), [each.theta for each in iterates]


def _guides(whole: BarrierProblem) -> Iterator[Floats]:
    """Rough fits under a falling ridge, from the one that no longer holds any pair back.

    Weights, offsets and penalised terms have no bearing on separation, so these fits lack them.
    """
    objective, magnitudes = whole.objective, whole.magnitudes
    spans = np.where(np.append(0, objective.center), magnitudes.greatest - magnitudes.least, inf)
    squares = np.maximum(np.minimum(magnitudes.typical, np.where(spans, spans, inf)) ** 2, 1e-200)
    squares[0] = 0
    squares = np.resize(squares, objective.size)
    held = (objective.held() | ~objective.penalty.may_diverge())[-objective.shape[1] :]
    rows, held = objective.source.map(_unweighted), np.resize(held, objective.size)
    starts: list[Floats] = []
    bounds = objective.penalty.bounds
    if bounds is not None:  # only their sides matter to a direction
        bounds = np.where(np.isfinite(bounds), 0.0, bounds)
    for strength in RIDGES:
        penalty = Penalty(
            strength * squares, None, has_ridge=True, covers_all_terms=True, bounds=bounds
        )
        ridged = Objective(rows, penalty, objective.fit_intercept, held, objective.center)
        iterates = BarrierProblem(ridged, magnitudes).iterates(Goal(), starts, GUIDE_BARRIER)
        for iterate in islice(iterates, MOST_GUIDE_STEPS):
            starts, cost = [iterate.theta], penalty.value(iterate.theta) - iterate.barrier / 2
            is_binding = cost > max(SLIGHT, iterate.decrement)
            if is_binding or iterate.decrement + iterate.bound < SLIGHT:
                break
        if not is_binding:
            yield starts[0]


def _unweighted(block: Block) -> Block:
    weights = None if block.weights is None else np.sign(block.weights)
    if block.inclusion is not None:  # a sample still stands for the rows that it lacks
        weights = 1 / block.inclusion
    return Block(
        design=block.design,
        target=block.target,
        n_outputs=block.n_outputs,
        weights=weights,
        n_threads=block.n_threads,
        inclusion=block.inclusion,
    )


def _find(problem: BarrierProblem, theta: Floats) -> Recession | None:
    """A recession that takes each bounded parameter away from its bound, or else holds it."""
    objective, penalty = problem.objective, problem.relaxed.penalty
    held = problem.held | ~penalty.may_diverge()
    while found := find_recession(objective, problem.pairs, problem.magnitudes, theta, held):
        blocked = penalty.blocks(found.direction) & ~held
        if not blocked.any():
            break
        held |= blocked
    return found


def _with(problem: BarrierProblem, recession: Recession | None) -> BarrierProblem:
    if recession is None:
        return problem
    objective, magnitudes = problem.objective, problem.magnitudes
    held = objective.held() | ~objective.penalty.may_diverge()
    every = without_false_pins([*problem.recessions, recession], objective.center, magnitudes, held)
    return BarrierProblem(objective, magnitudes, every)


def _until_decided(
    problem: BarrierProblem, goal: Goal, iterates: Iterator[Iterate]
) -> tuple[Iterator[Iterate], Recession | None]:
    """Iterate until the problem is proven finite or shows a further direction of separation.

    Returns the iterates, which in the first case go on.
    """
    seen = []
    for iterate in iterates:
        seen.append(iterate)
        if iterate.bound < inf or len(seen) > goal.max_iter:
            break
        if further := _find(problem, iterate.theta):
            return iter(seen[-1:]), further
    return chain(seen, iterates), None
