"""Fits along falling penalties, each started from the last, and a grid that suits the data."""

from __future__ import annotations

from collections.abc import Iterator
from math import log10, sqrt

import numpy as np

from fastlogit._objective.curvature import Diagonal, DiagonalInverse
from fastlogit._objective.objective import Objective
from fastlogit._objective.penalty import elastic_net
from fastlogit._solvers.goal import Goal, Solution
from fastlogit._solvers.minimize import minimize
from fastlogit._sources.source import Source
from fastlogit._typing import Floats


def follow_path(
    source: Source, alphas: Floats, l1_ratio: float, fit_intercept: bool, goal: Goal, solver: str
) -> Iterator[Solution]:
    objective, last = Objective(source, fit_intercept=fit_intercept), None
    for alpha in alphas.tolist():
        penalty = elastic_net(objective.shape, alpha, l1_ratio)
        if last is None:
            last = minimize(objective.with_penalty(penalty), goal, solver)
        else:
            objective = last.objective.with_penalty(penalty)
            # The last point evaluated is as good a start as the solution, and is paid for.
            start = objective.converted(last.point, last.objective.penalty)
            last = minimize(objective, goal, solver, start, last.curvature)
        yield last


def choose_alphas(
    source: Source, l1_ratios: list[float], fit_intercept: bool, count: int | None
) -> Floats:
    """For each ratio, from a penalty that flattens every term to one that hardly touches any.

    Without a `count` there are about two to a decade, so raw columns of many units get more.
    """
    objective = Objective(source, fit_intercept=fit_intercept)
    null = objective.evaluate(objective.start(), Diagonal)
    assert null.curvature is not None
    curvatures = DiagonalInverse(null.curvature, objective).variances.max(axis=0)
    total, curvatures = curvatures[0], curvatures[1:][curvatures[1:] > 0]
    pull = np.abs(null.gradient.reshape(objective.shape)[:, 1:]).max(initial=0.0)
    ends = [(1.0, 1.0)] * len(l1_ratios)
    if len(curvatures):
        weak, strong = np.quantile(curvatures, 0.1, method="lower"), curvatures.max()
        # Were the logits' variance shared out evenly, the best ridge would be near terms × var(x).
        least_ridge = weak * min(1e-2, 1e-3 * len(curvatures) / total)
        # Noise alone gives a gradient of about √curvature.
        least_l1 = sqrt(weak) * (0.3 if objective.size > source.outline.n_rows else 0.1)
        ends = [
            (pull / ratio, min(pull / 100 / ratio, 1 / (ratio / least_l1 + (1 - ratio) / weak)))
            if ratio and pull
            else (10 * strong, least_ridge)
            for ratio in l1_ratios
        ]
    decades = max(log10(high / low) for high, low in ends)
    count = count or min(30, max(10, round(2 * decades)))
    return np.array([np.geomspace(high, low, count) for high, low in ends])
