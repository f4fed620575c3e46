"""Runs a solver for an estimator: its goal, its progress bar and its warning."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._data.schema import Schema
from fastlogit._estimators.parameters import check_count, check_number
from fastlogit._estimators.training import Training
from fastlogit._objective.objective import Objective
from fastlogit._solvers.minimize import minimize
from fastlogit._solvers.outliers import blame_outliers
from fastlogit._solvers.progress import Goal, Solution
from fastlogit._typing import Floats
from fastlogit._warnings import ConvergenceWarning, warn


def make_goal(tol: Any, max_iter: Any) -> Goal:
    """A relative gap of `tol`, and 100 √tol standard errors."""
    tol = check_number("tol", tol)
    return Goal(tol, 1e4 * tol, check_count("max_iter", max_iter))


def progress_bar(unit: str, total: int | None = None) -> Any:
    from tqdm.auto import tqdm

    return tqdm(desc="fastlogit", unit=f" {unit}", total=total)


def solve(
    objective: Objective, goal: Goal, solver: str, start: Floats | None, verbose: bool
) -> Solution:
    if not verbose:
        return minimize(objective, goal, solver, start)
    with progress_bar("iterations") as bar:

        def report(value: float) -> None:
            bar.set_postfix_str(f"objective {value:.10g}", refresh=False)
            bar.update()

        return minimize(objective, goal._replace(report=report), solver, start)


def fitted_state(training: Training, objective: Objective, solution: Solution) -> dict[str, Any]:
    """The attributes that every batch fit sets."""
    coef, intercept = objective.coefficients(solution.theta)
    return {
        "coef_": coef,
        "intercept_": intercept,
        "classes_": training.classes,
        "n_iter_": len(solution.history) - 1,
        "converged_": solution.converged,
        "history_": np.array(solution.history),
        "_schema": training.schema,
        "_center": objective.center,
        # Each term's scale and the evidence behind it, for a stream that goes on from here.
        "_curvature": objective.moments(solution.curved),
        "_class_weights": training.source.outline.class_weights,  # before class_weight
    }


def warn_unless_converged(
    objective: Objective, solution: Solution, schema: Schema, goal: Goal, solver: str
) -> None:
    if solution.converged:
        return
    n_iter = len(solution.history) - 1
    if n_iter >= goal.max_iter:
        cause = "Raise max_iter" + ("." if solver == "auto" else ", or use solver='auto'.")
    elif solver == "auto":
        cause = "Rounding stopped it: look for columns that nearly repeat others, or raise alpha."
    else:
        cause = "It made no more progress; use solver='auto'."
    warn(
        f"solver={solver!r} stopped after {n_iter} iterations, and may be short of the optimum. "
        f"{blame_outliers(objective, schema) or cause}",
        ConvergenceWarning,
    )
