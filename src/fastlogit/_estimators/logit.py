"""Logistic regression by plain maximum likelihood, for standard errors and tests."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._data.arrays import is_dask
from fastlogit._data.inputs import TableOptions
from fastlogit._estimators.fitting import fitted_state
from fastlogit._estimators.logit_data import excluded_terms, narrow, read_observations
from fastlogit._estimators.logit_results import LogitResults
from fastlogit._estimators.parameters import check_choice, check_count, check_flag, check_threads
from fastlogit._estimators.scalable import Selection
from fastlogit._estimators.training import Training, read_training
from fastlogit._inference.diagnosis import warn_of_degeneracy
from fastlogit._inference.estimate import estimate
from fastlogit._inference.maximum import PRECISE
from fastlogit._inference.sandwich import COV_TYPES, Sampling
from fastlogit._solvers.outliers import blame_outliers
from fastlogit._solvers.preconditioner import LARGEST_MATRIX
from fastlogit._solvers.progress import Goal
from fastlogit._typing import Codes
from fastlogit._warnings import ConvergenceWarning, warn

_INDEPENDENT = Sampling()


class Logit(LogitResults):
    """Maximum likelihood with no penalty, for two classes or more.

    Parameters
    ----------
    firth : use Firth's estimator, which is finite under separation. For two classes.
    cov_type : "model", or the sandwich "hc0", "hc1", "hc3" or "cluster".
    weight_type : "frequency" if a weight counts repeats of its row, or "sampling".
        Sampling weights turn cov_type="model" into "hc0".
    fit_intercept : whether to fit one. Without it, categoricals have no reference level.
    features : the columns in the model, by name or position; None for all.
    categorical, interactions, missing : how a table's columns become terms.
    reference : a dict from a categorical column to its reference level, if not the first.
    max_iter : the most iterations.
    n_threads : None for every core.

    Attributes
    ----------
    terms_, params_, std_err_, z_, p_values_, cov_, aliased_, diverging_, separation_
    log_likelihood_, null_log_likelihood_, penalized_log_likelihood_, deviance_, null_deviance_
    aic_, bic_, pseudo_r2_, n_obs_, steps_
    coef_, intercept_, classes_, n_features_in_, feature_names_in_, n_iter_, converged_, history_
    """

    _batch_keys = (*LogitResults._batch_keys, "trials")

    def __init__(
        self,
        *,
        firth: bool = False,
        cov_type: str = "model",
        weight_type: str = "frequency",
        fit_intercept: bool = True,
        features: Any = None,
        categorical: Any = None,
        interactions: Any = None,
        missing: str = "error",
        reference: Any = None,
        max_iter: int = PRECISE.max_iter,
        n_threads: int | None = None,
    ) -> None:
        self.firth = firth
        self.cov_type = cov_type
        self.weight_type = weight_type
        self.fit_intercept = fit_intercept
        self.features = features
        self.categorical = categorical
        self.interactions = interactions
        self.missing = missing
        self.reference = reference
        self.max_iter = max_iter
        self.n_threads = n_threads

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit to an array, a sparse matrix or a table.

        `offset` is added to each row's logit. With `trials`, y counts the successes among them.
        `groups` names each row's cluster, for cov_type="cluster".
        """
        if type(X) is not np.ndarray and is_dask(X):
            if groups is not None:
                raise ValueError("groups= needs data in memory, not Dask's.")
            return self._fit_dask(
                X=X, y=y, sample_weight=sample_weight, offset=offset, trials=trials
            )
        n_threads, options = check_threads(self.n_threads), self._table_options()
        if trials is groups is self.features is None:
            return self._fit(read_training(X, y, sample_weight, offset, options, n_threads))
        check_alignment(
            X=X, y=y, sample_weight=sample_weight, offset=offset, trials=trials, groups=groups
        )
        features = None
        if self.features is not None:
            X, options, features = narrow(X, options, self.features)
        read = read_observations(X, y, sample_weight, offset, trials, groups, options, n_threads)
        return self._fit(*read, features)

    def _columns_used(self, X: Any) -> Selection:
        if self.features is None:
            return super()._columns_used(X)
        narrowed, options, features = narrow(X, self._table_options(), self.features)
        labels = None if narrowed is X else list(narrowed)
        return Selection(labels, options, partial(self._fit, features=features))

    def _table_options(self) -> TableOptions:
        if self.reference is not None and not (
            isinstance(self.reference, Mapping) and self.fit_intercept
        ):
            raise ValueError(
                "reference must be a dict from column to level, in a model with an intercept, not "
                f"{self.reference!r}."
            )
        return TableOptions(
            self.categorical, self.interactions, self.missing, self.fit_intercept, self.reference
        )

    def _check_parameters(self) -> None:
        check_flag("firth", self.firth)
        check_flag("fit_intercept", self.fit_intercept)
        check_count("max_iter", self.max_iter)
        self._sampling(None)

    def _settings(self, training: Training) -> tuple[bool, Goal]:
        firth = check_flag("firth", self.firth)
        outline = training.source.outline
        size = outline.n_outputs * (outline.n_terms + 1)
        if size > LARGEST_MATRIX:
            raise ValueError(
                f"Logit would need the covariance of {size:,} parameters, and the limit is "
                f"{LARGEST_MATRIX:,}. Group rare levels, or use LogisticRegression."
            )
        if firth and outline.n_outputs > 1:
            raise ValueError(
                "Only binary classification is supported with firth=True, but y has "
                f"{outline.n_outputs} classes."
            )
        goal = PRECISE
        if self.max_iter is not goal.max_iter:
            goal = goal._replace(max_iter=check_count("max_iter", self.max_iter))
        return firth, goal

    def _sampling(self, groups: Codes | None) -> Sampling:
        if (self.cov_type, self.weight_type) == ("model", "frequency") and groups is None:
            return _INDEPENDENT
        cov_type = check_choice("cov_type", self.cov_type, COV_TYPES)
        weight_type = check_choice("weight_type", self.weight_type, ("frequency", "sampling"))
        weighted = weight_type == "sampling"
        if cov_type == "cluster" and groups is None:
            raise ValueError("cov_type='cluster' needs fit(X, y, groups=...), on data in memory.")
        if cov_type != "cluster" and groups is not None:
            raise ValueError(f"groups= needs cov_type='cluster', not {cov_type!r}.")
        if self.firth and weighted:
            raise ValueError("firth=True needs weights that are counts, not sampling weights.")
        cov_type = "hc0" if weighted and cov_type == "model" else cov_type
        return Sampling(cov_type, weighted, groups)

    def _fit(
        self,
        training: Training,
        groups: Codes | None = None,
        features: Any = None,
    ) -> Self:
        """`features` stands in for the parameter, if the table has been narrowed to them."""
        firth, goal = self._settings(training)
        sampling = self._sampling(groups)
        excluded = excluded_terms(
            training.schema,
            self.features if features is None else features,
            check_flag("fit_intercept", self.fit_intercept),
        )
        found, maximum = estimate(training.source, excluded, firth, sampling, goal)
        solution = maximum.solution
        state = fitted_state(training, maximum.objective, solution)
        warn_of_degeneracy(maximum, training.schema)
        if maximum.separation is not None:
            state["converged_"] = False
        elif not solution.converged:
            cause = "Raise max_iter."
            if state["n_iter_"] < goal.max_iter:
                cause = "Rounding stopped it: look for columns that nearly repeat others."
            warn(
                f"Logit stopped after {state['n_iter_']} iterations, and may be short of the "
                f"optimum. {blame_outliers(maximum.objective, training.schema) or cause}",
                ConvergenceWarning,
            )
        vars(self).update(state, _estimate=found, _selection=None)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not self.firth
        return tags
