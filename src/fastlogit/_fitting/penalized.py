"""The fit of `LogisticRegression`, and the attributes that every fit on all rows at once sets."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastlogit._fitting.controls import (
    NO_CONTROLS,
    Controls,
    check_controls,
    controlled_objective,
    numeric_terms,
    standardized,
)
from fastlogit._fitting.merged_rows import with_rows_merged
from fastlogit._fitting.reduction import (
    logits_of_bases,
    narrowed_coefficients,
    narrowed_controls,
    penalizes_all,
    reduced,
    widened_attributes,
)
from fastlogit._fitting.reporting import fit_record, progress, warn_of_solution
from fastlogit._kernels.linalg import to_theta
from fastlogit._objective.curvature import Diagonal
from fastlogit._objective.objective import Objective
from fastlogit._objective.penalty import elastic_net
from fastlogit._parameters import check_choice, check_count, check_number
from fastlogit._serving.fields import FittedState
from fastlogit._solvers.goal import Goal, Solution
from fastlogit._solvers.minimize import SOLVERS, minimize
from fastlogit._sources.class_weights import with_class_weight
from fastlogit._sources.source import Block
from fastlogit._sources.training import Training
from fastlogit._typing import Floats


class Settings(NamedTuple):
    """The checked parameters that `LogisticRegression` and `LogisticRegressionCV` share."""

    solver: str
    fit_intercept: bool
    goal: Goal
    class_weight: Any  # checked once the classes are known
    controls: Controls
    verbose: bool


def check_settings(
    solver: str,
    fit_intercept: bool,
    tol: float,
    max_iter: int,
    class_weight: Any,
    penalty_factor: Any,
    bounds: Any,
    verbose: bool,
) -> Settings:
    tol, solver = check_number("tol", tol), check_choice("solver", solver, SOLVERS)
    # A gap of 5,000 tol is a distance of 100 √tol standard errors.
    goal = Goal(tol, tol, 5e3 * tol, check_count("max_iter", max_iter))
    controls = check_controls(penalty_factor, bounds)
    return Settings(solver, fit_intercept, goal, class_weight, controls, verbose)


def fit_penalized(
    training: Training,
    settings: Settings,
    alpha: float,
    l1_ratio: float,
    standardize: bool,
    last: FittedState | None,
) -> dict[str, Any]:
    """Returns the fitted attributes. `last` is an earlier fit to start from, if it suits."""
    solver, fit_intercept, goal, class_weight, controls, verbose = settings
    by_term = None
    if controls is not NO_CONTROLS or standardize:
        by_term = controls.by_term(training.schema, training.source.outline.n_outputs, alpha > 0)
    # Without a penalty on each term, a warning may have to count the rows.
    if isinstance(training.source, Block) and penalizes_all(alpha > 0, by_term):
        training = training.with_source(with_rows_merged(training.source))
    training = reduced(training, alpha > 0, by_term, l1_ratio > 0, fit_intercept)
    source = with_class_weight(training, class_weight)
    if by_term is None:
        penalty = elastic_net(source.outline.shape, alpha, l1_ratio)
        objective = Objective(source, penalty, fit_intercept)
    else:
        by_term = narrowed_controls(training, by_term)
        if standardize:
            numeric = training.narrow(numeric_terms(training.schema))
            by_term = standardized(by_term, numeric, source)
        objective = controlled_objective(source, by_term, alpha, l1_ratio, fit_intercept)
    start = None if last is None else _warm_start(last, training, objective)
    if verbose:
        with progress(verbose, "iterations") as report:
            solution = minimize(objective, goal._replace(report=report), solver, start)
    else:  # a context manager would cost a small fit a few percent
        solution = minimize(objective, goal, solver, start)
    return checked_attributes(training, solution, settings)


def checked_attributes(
    training: Training, solution: Solution, settings: Settings
) -> dict[str, Any]:
    """The attributes of a penalised fit, after any warnings about it."""
    separated = False
    if not solution.objective.penalty.covers_all_terms:
        from fastlogit._inference.diagnosis import diagnose

        solution, separated = diagnose(solution, training.schema)
    if not (solution.converged or separated):
        warn_of_solution(solution, training.schema, settings.goal, settings.solver, training.places)
    attributes = fitted_attributes(training, _with_current_curvature(solution))
    attributes["_has_trials"] = training.source.outline.has_trials
    return widened_attributes(training, attributes)


def _with_current_curvature(solution: Solution) -> Solution:
    """Importances need it, and a solver's may be of an early step. That takes one more pass.

    A subsample's is kept: it is from near the optimum, and tall data takes only a few passes.
    """
    curvature, theta = solution.curvature, solution.point.theta
    if curvature.sample or (curvature.theta is theta and not curvature.damping):
        return solution
    current = solution.objective.evaluate(theta, Diagonal).curvature
    assert current is not None
    return solution._replace(curvature=current)


def fitted_attributes(training: Training, solution: Solution) -> dict[str, Any]:
    """Those of every estimator but SGD."""
    objective = solution.objective
    coef, intercept = objective.coefficients(solution.theta)
    return {
        "coef_": coef,
        "intercept_": intercept,
        "classes_": training.classes,
        "_schema": training.schema,
        "_center": objective.center,
        # Each term's scale and the evidence behind it, for a stream that goes on from here.
        "_curvature": solution.curvature.moments(),
        "_class_weights": training.source.outline.class_weights,  # before class_weight
        **fit_record(solution.history, solution.converged, solution.gap),
    }


def _warm_start(last: FittedState, training: Training, objective: Objective) -> Floats | None:
    if last.schema != training.schema or not np.array_equal(last.classes, training.classes):
        return None
    coef = narrowed_coefficients(training, last.coef)
    intercept = last.intercept + logits_of_bases(training, last.coef)
    theta = to_theta(coef, intercept * objective.fit_intercept, objective.center)
    theta = objective.penalty.clip(objective.remove_shift(theta))
    if objective.fixed is not None:
        theta[objective.fixed] = 0
    # On quite different data, the last fit may be a far worse start than none.
    worst = objective.value(objective.evaluate(objective.start()))
    return theta if objective.value(objective.evaluate(theta)) <= worst else None
