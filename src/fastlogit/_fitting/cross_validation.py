"""The fit of `LogisticRegressionCV`: a path of penalties on each fold, and then on all rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf, sqrt
from typing import Any, NamedTuple

import numpy as np

from fastlogit._fitting.alpha_search import Search
from fastlogit._fitting.controls import (
    controlled_objective,
    deviations,
    numeric_terms,
    standardized,
)
from fastlogit._fitting.merged_rows import with_rows_merged
from fastlogit._fitting.penalized import Settings, checked_attributes
from fastlogit._fitting.reduction import (
    logits_of_bases,
    narrowed_controls,
    penalizes_all,
    reduced,
    widened_terms,
)
from fastlogit._fitting.reporting import progress, warn_of_solution
from fastlogit._fitting.scoring import SIGNS
from fastlogit._objective.objective import Objective
from fastlogit._objective.penalty import TermControls
from fastlogit._solvers.alpha_spans import alpha_spans
from fastlogit._solvers.goal import Goal, Solution
from fastlogit._solvers.path import Path, PathFit
from fastlogit._solvers.small_lasso import Columns, small_columns
from fastlogit._sources.class_weights import class_factors, with_class_weight
from fastlogit._sources.folds import Folds
from fastlogit._sources.source import Block
from fastlogit._sources.training import Training
from fastlogit._typing import Floats, Mask

# Columns differ much in scale if one's standard deviation is this many times another's. A ridge
# then holds one back 25 times as hard as the other.
UNLIKE_SCALES = 5.0


class Plan(NamedTuple):
    """The checked parameters that only `LogisticRegressionCV` has."""

    alphas: list[float] | int | None  # the values to try, or how many to take from the data
    l1_ratios: list[float]
    standardize: bool | None  # None lets the scores choose
    scoring: str
    rule: str
    splits: list[Any] | int  # each fold's training and held-out rows, or a number of folds
    seed: Any


class Candidate:
    """The search under one choice of `standardize`. `numeric` is None for the columns as given."""

    grid: Floats  # (ratios, alphas)
    scores: Floats  # (ratios, alphas, folds)

    def __init__(
        self,
        settings: Settings,
        controls: TermControls,
        numeric: Mask | None,
        columns: Columns | None,
        may_merge: bool,
        report: Callable[[float], None] | None,
    ) -> None:
        self.settings, self.controls, self.numeric = settings, controls, numeric
        self.columns, self.may_merge, self.report = columns, may_merge, report
        self.gap = 0.0  # the largest of any fit
        self.failure: Solution | None = None  # a fit that has not converged

    def _problem(self, block: Block) -> tuple[Objective, TermControls]:
        """A fold is standardised by its own rows, as a separate fit on them would be."""
        controls = self.controls
        if self.numeric is not None:
            controls = standardized(controls, self.numeric, block)
        return controlled_objective(
            block, controls, 1.0, 0.0, self.settings.fit_intercept
        ), controls

    def start_path(self, goal: Goal, block: Block, l1_ratio: float) -> Path:
        columns = self.columns
        if self.may_merge and (merged := with_rows_merged(block, True)) is not block:
            has_kinks = l1_ratio > 0 or self.controls.bounds is not None
            columns = small_columns(merged, self.settings.fit_intercept) if has_kinks else None
            block = merged
        return Path(*self._problem(block), l1_ratio, goal, self.settings.solver, columns)

    def observe(self, fit: PathFit) -> None:
        if self.report is not None:
            self.report(fit.value)
        solution = fit.solution
        # Unpenalised terms may separate a fold's classes. Its predictions are right all the same.
        if solution is not None and solution.separation and solution.separation.is_reached:
            return
        if not fit.gap <= self.gap and self.gap == self.gap:  # NaN, for no proof, is kept
            self.gap = fit.gap
        if solution is not None and not solution.converged:
            self.failure = self.failure or solution

    def search(self, block: Block, folds: Folds, plan: Plan) -> None:
        # A fold's coefficients are never shown, so they need not be within so many standard errors.
        start_path = partial(self.start_path, self.settings.goal._replace(absolute=inf))
        search, ratios = Search(folds, plan.scoring, start_path, self.observe), plan.l1_ratios
        if isinstance(plan.alphas, list):
            grid = np.array([sorted(plan.alphas, reverse=True)] * len(ratios))
            curves = search.on_grid(grid, ratios)
        else:
            spans = alpha_spans(*self._problem(block), ratios)
            curves = search.over_spans(spans, ratios, plan.alphas)
        self.grid, self.scores = (np.array(each) for each in zip(*curves, strict=True))


def cross_validate(training: Training, settings: Settings, plan: Plan) -> dict[str, Any]:
    """Returns the fitted attributes."""
    controls = settings.controls.by_term(training.schema, training.source.outline.n_outputs)
    is_penalized = not isinstance(plan.alphas, list) or min(plan.alphas) > 0
    training = reduced(
        training, is_penalized, controls, all(plan.l1_ratios), settings.fit_intercept
    )
    controls = narrowed_controls(training, controls)
    given, block = training.source, with_class_weight(training, settings.class_weight)
    assert isinstance(given, Block) and isinstance(block, Block)
    factors = class_factors(settings.class_weight, training.classes, given.outline.class_weights)
    folds = Folds(given, training.classes, factors, plan.splits, plan.seed)
    if plan.rule == "1se" and len(folds) < 2:
        raise ValueError("rule='1se' needs two or more folds, for a standard error.")
    has_kinks = any(plan.l1_ratios) or controls.bounds is not None
    columns = small_columns(block, settings.fit_intercept) if has_kinks else None
    sign, may_merge = SIGNS[plan.scoring], penalizes_all(is_penalized, controls)
    with progress(settings.verbose, "fits") as report:
        candidates = [
            Candidate(settings, controls, numeric, columns, may_merge, report)
            for numeric in _scalings(training, block, controls, plan)
        ]
        for each in candidates:
            each.search(block, folds, plan)
        chosen = min(candidates, key=lambda each: (sign * each.scores.mean(axis=2)).min())
        best = _choose(sign * chosen.scores, plan.rule)
        coefs = np.empty((*chosen.grid.shape, block.n_outputs, block.design.n_terms))
        intercepts = np.empty(coefs.shape[:3])
        for row, ratio in enumerate(plan.l1_ratios):
            path = chosen.start_path(settings.goal, block, ratio)
            for column, alpha in enumerate(chosen.grid[row].tolist()):
                at = row, column
                fit = path.solve(alpha) if at == best else path.fit(alpha)
                chosen.observe(fit)
                coefs[at], intercepts[at] = fit.objective.coefficients(fit.theta)
                if at == best:
                    final = fit.solution
    assert final is not None
    attributes = checked_attributes(training, final, settings)
    if attributes["converged_"]:
        attributes |= {"converged_": chosen.failure is None, "gap_": chosen.gap}
        if chosen.failure is not None:
            warn_of_solution(
                chosen.failure, training.schema, settings.goal, settings.solver, training.places
            )
    coefs = widened_terms(training, coefs)
    return attributes | {
        "alpha_": float(chosen.grid[best]),
        "l1_ratio_": plan.l1_ratios[best[0]],
        "standardize_": chosen.numeric is not None,
        "l1_ratios_": np.array(plan.l1_ratios),
        "alphas_": chosen.grid,
        "coefs_path_": coefs,
        "intercepts_path_": intercepts - logits_of_bases(training, coefs),
        "scores_": chosen.scores,
        "_scoring": plan.scoring,
    }


def _scalings(
    training: Training, block: Block, controls: TermControls, plan: Plan
) -> list[Mask | None]:
    """The terms to standardise in each search that is worth making."""
    if plan.standardize is False or (plan.standardize is None and isinstance(plan.alphas, list)):
        return [None]
    numeric = training.narrow(numeric_terms(training.schema))
    if plan.standardize:
        return [numeric]
    penalized = controls.factors > 0
    if not (numeric & penalized).any():
        return [None]
    # Levels are left as they are, so beside the numbers their scale is 1.
    scales = np.where(numeric, deviations(block), 1.0)[penalized]
    scales = scales[scales > 0]
    is_unlike = len(scales) and scales.max() > UNLIKE_SCALES * scales.min()
    return [None, numeric] if is_unlike else [None]


def _choose(losses: Floats, rule: str) -> tuple[int, int]:
    """The place of the chosen ratio and alpha. `losses` are shaped (ratios, alphas, folds)."""
    means = losses.mean(axis=2)
    row, column = divmod(int(means.argmin()), means.shape[1])
    if rule == "1se":
        error = losses[row, column].std(ddof=1) / sqrt(losses.shape[2])
        column = int((means[row] <= means[row, column] + error).argmax())
    return row, column
