"""Penalised logistic regression, fitted on all rows at once."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from fastlogit._data.arrays import is_dask
from fastlogit._data.inputs import TableOptions
from fastlogit._estimators.fitting import fitted_state, make_goal, solve, warn_unless_converged
from fastlogit._estimators.parameters import check_choice, check_flag, check_number, check_threads
from fastlogit._estimators.saved_state import BATCH_FIT
from fastlogit._estimators.scalable import ScalableClassifier
from fastlogit._estimators.training import Training, read_training, with_class_weight
from fastlogit._kernels.linalg import to_theta
from fastlogit._objective.objective import Objective
from fastlogit._solvers.minimize import SOLVERS
from fastlogit._solvers.progress import Goal
from fastlogit._typing import Floats


class LogisticRegression(ScalableClassifier):
    """Minimises -ℓ + alpha (l1_ratio ‖w‖₁ + (1 - l1_ratio) ‖w‖² / 2) on the columns as given.

    Parameters
    ----------
    alpha : the penalty's strength, scikit-learn's 1 / C; 0 for none.
    l1_ratio : 0 for ridge, 1 for lasso, and between for the elastic net.
    solver : "auto", "gd", "cg", "bfgs", "lbfgs", "newton" or "proximal-newton".
    fit_intercept : whether to fit one. It is never penalised.
    class_weight : None, "balanced", or a dict from label to weight.
    tol : the relative gap to the optimum. The fit also ends within 100 √tol standard errors.
    max_iter : the most iterations.
    warm_start : start from the last fit, if its terms and classes were the same.
    categorical, interactions, missing : how a table's columns become terms.
    n_threads : None for every core. The result is the same for any number.
    verbose : show a progress bar.

    Attributes
    ----------
    coef_, intercept_, classes_, terms_, n_features_in_, feature_names_in_, n_iter_, converged_
    history_ : the objective at the start, and after each iteration.
    """

    n_iter_: int
    converged_: bool
    history_: Floats

    _saved = BATCH_FIT

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        l1_ratio: float = 0.0,
        solver: str = "auto",
        fit_intercept: bool = True,
        class_weight: Any = None,
        tol: float = 1e-8,
        max_iter: int = 10_000,
        warm_start: bool = False,
        categorical: Any = None,
        interactions: Any = None,
        missing: str = "error",
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.solver = solver
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.categorical = categorical
        self.interactions = interactions
        self.missing = missing
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Fit to an array, a sparse matrix, a table or Dask's. `offset` is added to each logit."""
        if type(X) is not np.ndarray and is_dask(X):
            return self._fit_dask(X=X, y=y, sample_weight=sample_weight, offset=offset)
        n_threads = check_threads(self.n_threads)
        return self._fit(
            read_training(X, y, sample_weight, offset, self._table_options(), n_threads)
        )

    def _table_options(self) -> TableOptions:
        # Only a penalty can tell a full set of levels from the intercept.
        reference = self.alpha == 0 and self.fit_intercept
        return TableOptions(self.categorical, self.interactions, self.missing, reference)

    def _check_parameters(self) -> tuple[float, float, str, bool, Goal]:
        return (
            check_number("alpha", self.alpha),
            check_number("l1_ratio", self.l1_ratio, 0, 1),
            check_choice("solver", self.solver, SOLVERS),
            check_flag("fit_intercept", self.fit_intercept),
            make_goal(self.tol, self.max_iter),
        )

    def _fit(self, training: Training) -> Self:
        alpha, l1_ratio, solver, fit_intercept, goal = self._check_parameters()
        source = with_class_weight(training, self.class_weight).source
        objective = Objective(source, alpha * (1 - l1_ratio), alpha * l1_ratio, fit_intercept)
        start = self._last_fit(training, objective) if self.warm_start else None
        solution = solve(objective, goal, solver, start, self.verbose)
        separated = False
        if not alpha:
            from fastlogit._inference.diagnosis import check_unpenalized

            solution, separated = check_unpenalized(objective, solution, training.schema)
        if not separated:
            warn_unless_converged(objective, solution, training.schema, goal, solver)
        vars(self).update(fitted_state(training, objective, solution))
        return self

    def _last_fit(self, training: Training, objective: Objective) -> Floats | None:
        if not (
            self.__sklearn_is_fitted__()
            and self._schema == training.schema
            and np.array_equal(self.classes_, training.classes)
        ):
            return None
        theta = to_theta(self.coef_, self.intercept_ * objective.fit_intercept, objective.center)
        if objective.symmetric:
            lines = theta.reshape(objective.shape)
            lines -= lines.mean(axis=0)
        # On quite different data, the last fit may be a far worse start than none.
        worst = objective.evaluate(objective.start()).value
        return theta if objective.evaluate(theta).value <= worst else None
