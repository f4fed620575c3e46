"""The fit of `LogisticRegressionCV`: a path of penalties on each fold, and then on all rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from fastlogit._fitting.penalized import Settings, fitted_attributes
from fastlogit._fitting.reporting import progress, warn_of_solution
from fastlogit._solvers.goal import Solution
from fastlogit._solvers.path import choose_alphas, follow_path
from fastlogit._sources.class_weights import with_class_weight
from fastlogit._sources.folds import fold_blocks
from fastlogit._sources.source import Block
from fastlogit._sources.training import Training
from fastlogit._typing import Floats


def cross_validate(
    training: Training,
    settings: Settings,
    alphas: list[float] | int | None,
    l1_ratios: list[float],
    split: Callable[[Block], Iterable[Any]],
) -> dict[str, Any]:
    """Returns the fitted attributes.

    `alphas` are the values to try, or how many to take from the data. `split` gives each fold's
    training and held-out rows.
    """
    block = with_class_weight(training, settings.class_weight)
    assert isinstance(block, Block)
    if isinstance(alphas, list):
        grid = np.array([sorted(alphas, reverse=True)] * len(l1_ratios))
    else:
        grid = choose_alphas(block, l1_ratios, settings.fit_intercept, alphas)
    worst = None  # the fit with the largest gap
    with progress(settings.verbose, "fits") as report:
        losses: list[list[float]] = []
        for fold, rows in enumerate(split(block)):
            # A fold starts only from its own fits, so nothing of its held-out rows leaks in.
            kept, held_out = fold_blocks(block, training.classes, fold, rows)
            weight = held_out.outline.class_weights.sum()
            losses.append([])
            for solution in _fit_grid(kept, settings, grid, l1_ratios, report):
                losses[-1].append(
                    held_out.sums(solution.objective.center, solution.theta)[0] / weight
                )
                worst = solution if worst is None or solution.gap > worst.gap else worst
        if not losses:
            raise ValueError("cv gave no folds. A generator is used up by one fit: pass a list.")
        scores = np.transpose(losses)
        best = int(scores.mean(axis=1).argmin())
        path = []
        fits = _fit_grid(block, settings, grid, l1_ratios, report)
        for at, solution in enumerate(fits):
            path.append(solution.objective.coefficients(solution.theta))
            worst = solution if worst is None or solution.gap > worst.gap else worst
            if at == best:
                attributes = fitted_attributes(training, solution)
    assert worst is not None
    if not worst.converged:
        warn_of_solution(worst, training.schema, settings.goal, settings.solver)
    coefs, intercepts = (np.array(each) for each in zip(*path, strict=True))
    return attributes | {
        "converged_": worst.converged,
        "gap_": worst.gap,
        "alpha_": float(grid.flat[best]),
        "l1_ratio_": l1_ratios[best // grid.shape[1]],
        "l1_ratios_": np.array(l1_ratios),
        "alphas_": grid,
        "coefs_path_": coefs.reshape(grid.shape + coefs.shape[1:]),
        "intercepts_path_": intercepts.reshape(*grid.shape, -1),
        "scores_": scores.reshape(*grid.shape, -1).copy(),
    }


def _fit_grid(
    block: Block,
    settings: Settings,
    grid: Floats,
    l1_ratios: list[float],
    report: Callable[[float], None] | None,
) -> Iterator[Solution]:
    """A fit for each entry of `grid`, which has a row of falling alphas for each ratio."""
    for ratio, alphas in zip(l1_ratios, grid, strict=True):
        for solution in follow_path(
            block, alphas, ratio, settings.fit_intercept, settings.goal, settings.solver
        ):
            if report is not None:
                report(solution.history[-1])
            yield solution
