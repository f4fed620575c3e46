"""Logistic regression by plain maximum likelihood, for standard errors and tests."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastlogit._data.arrays import is_dask
from fastlogit._data.formulas import outline_formula
from fastlogit._estimators.base import Coefficients
from fastlogit._estimators.logit_figures import LogitFigures
from fastlogit._fitting.maximum_likelihood import fit_maximum_likelihood
from fastlogit._inference.estimate import ESTIMATE_FIELDS, Estimate
from fastlogit._inference.maximum import PRECISE
from fastlogit._inference.sandwich import COV_TYPES
from fastlogit._inference.settings import LogitSettings
from fastlogit._inference.steps import (
    STEPS_FIELDS,
    check_loaded_steps,
    decode_steps,
    encode_steps,
)
from fastlogit._parameters import check_choice, check_count, check_flag, check_threads
from fastlogit._public import public
from fastlogit._serving.fields import FittedState
from fastlogit._sources.arguments import Arguments
from fastlogit._sources.features import as_list
from fastlogit._sources.predict import Output
from fastlogit._sources.predictor import Predictor
from fastlogit._sources.reading import read_batch_training, read_training
from fastlogit._typing import Array, Floats

if TYPE_CHECKING:
    from fastlogit._inference.report import Report
    from fastlogit._serving.linear_model import LinearModel


@public
class Logit(LogitFigures):
    """Maximum likelihood with no penalty, for standard errors and tests. For two classes or more.

    Parameters
    ----------
    firth : bool, default=False
        Use Firth's estimator, which is finite under separation.
    cov_type : {"model", "hc0", "hc1", "hc3", "cluster"}, default="model"
        The inverse information, or a sandwich. "cluster" needs `groups` in `fit`.
    weight_type : {"auto", "frequency", "sampling"}, default="auto"
        A frequency weight counts repeats of its row. Sampling weights turn "model" into "hc0".
        With "auto", the weights are frequencies if they are all whole numbers.
    baseline : label, optional
        The class that the figures are against. By default it is the first that y's type declares,
        or else `classes_[0]`. It does not change the predictions.
    fit_intercept : bool, default=True
        Whether to fit an intercept. Without it, categoricals have no reference level.
    formula : str, optional
        The terms, such as "bought ~ ns(age, 4) + log(gold) + role * item". With a left side, `fit`
        needs no y. It needs fastlogit[formula].
    absorb : list of column names or positions, optional
        Categoricals whose levels, however many, get an effect but no entry in `params_`. A formula
        lists them after `|`. For two classes, and data in memory.
    features : list of column names or positions, optional
        The columns in the model. By default, all.
    categorical : list of column names or positions, optional
        Columns of numbers to treat as levels. Text and categorical types are levels anyway.
    interactions : list of pairs of columns, optional
        Each pair adds the products of its columns' terms.
    missing : {"error", "indicator"}, default="error"
        With "indicator", a column that has missing values gets a term for them.
    min_count : int, default=1
        Levels, and combinations of levels, in fewer rows than this share one term, which unseen
        ones use too.
    reference : dict, optional
        The reference level of a categorical column, if it is not the first that has weight.
    unseen : {"error", "reference"}, default="error"
        What a level that the fit did not see is, in predictions. "reference" also warns.
    max_iter : int, default=200
        The most iterations.
    n_threads : int, optional
        By default, every core. The result is the same for any number.

    Attributes
    ----------
    terms_ : list of str
        What each of `params_` stands for, starting with "intercept" if there is one.
    params_, std_err_, z_, p_values_ : ndarray of shape (terms,) or (classes - 1, terms)
        The estimates and their Wald figures. Each class is set against `baseline_`.
    baseline_ : label
    cov_ : ndarray
        The covariance of `params_.ravel()`.
    log_likelihood_, null_log_likelihood_, penalized_log_likelihood_ : float
    deviance_, null_deviance_, aic_, bic_, pseudo_r2_, n_obs_ : float
    aliased_, diverging_ : list of str
        The terms that were left out as redundant, and those without a finite estimate.
    separation_ : {None, "quasi-complete", "complete"}
    steps_ : Report
        Only on a model that `select_features` returned.
    coef_ : ndarray of shape (1, terms) or (classes, terms)
        The coefficients, in the columns' own units. Two classes have one row of them.
    intercept_ : ndarray of shape (1,) or (classes,)
    classes_ : ndarray of shape (classes,)
        The labels, sorted.
    feature_importances_ : ndarray of shape (n_features_in_,)
        How much each column's terms move the logit.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only after a fit on named columns.
    n_iter_ : int
    converged_ : bool
        Whether the fit reached the optimum, to within its tolerance.
    gap_ : float
        A proven bound on (objective - optimum) / objective, or NaN if there is none.
    history_ : ndarray of shape (n_iter_ + 1,)
        The objective at the start, and after each iteration.

    See Also
    --------
    drop1, add1, compare, profile_conf_int, select_features : Tests that need refits, or two fits.

    Examples
    --------
    >>> import fastlogit as fl
    >>> model = fl.Logit().fit({"dose": [0, 1, 2, 3]}, [2, 4, 6, 9], trials=10)
    >>> model.terms_
    ['intercept', 'dose']
    >>> model.params_.round(2), model.std_err_.round(2)
    (array([-1.52,  1.1 ]), array([0.65, 0.37]))
    """

    _record_attributes = ("_estimate", "_selection")
    _record_fields = ESTIMATE_FIELDS | STEPS_FIELDS

    def __init__(
        self,
        *,
        firth: bool = False,
        cov_type: str = "model",
        weight_type: str = "auto",
        baseline: Any = None,
        fit_intercept: bool = True,
        formula: str | None = None,
        absorb: Any = None,
        features: Any = None,
        categorical: Any = None,
        interactions: Any = None,
        missing: str = "error",
        min_count: int = 1,
        reference: Any = None,
        unseen: str = "error",
        max_iter: int = PRECISE.max_iter,
        n_threads: int | None = None,
    ) -> None:
        self.firth = firth
        self.cov_type = cov_type
        self.weight_type = weight_type
        self.baseline = baseline
        self.fit_intercept = fit_intercept
        self.formula = formula
        self.absorb = absorb
        self.features = features
        self.categorical = categorical
        self.interactions = interactions
        self.missing = missing
        self.min_count = min_count
        self.reference = reference
        self.unseen = unseen
        self.max_iter = max_iter
        self.n_threads = n_threads

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the model to all the rows.

        Parameters
        ----------
        X : array, sparse matrix, table or Dask collection of shape (rows, columns)
            A table is a data frame, or a dict of columns.
        y : array of shape (rows,), optional
            Each row's label or, with `trials`, its number of successes.
            By default, the column left of the formula's `~`.
        sample_weight : float or array of shape (rows,), optional
            Each row's weight, as `weight_type` reads it.
        offset : array of shape (rows,), optional
            Added to each row's log odds against the baseline. For two classes.
        trials : int or array of shape (rows,), optional
            The number of trials in each row.
        groups : array of shape (rows,) or table of two columns, optional
            Each row's cluster, or its two, for cov_type="cluster".

        Returns
        -------
        self
            If the call fails, the model is as it was.

        Examples
        --------
        >>> import fastlogit as fl
        >>> X, y = [[1], [2], [3], [4]], [0, 1, 0, 1]
        >>> fl.Logit().fit(X, y).params_.round(2)
        array([-2.27,  0.91])
        """
        settings = self._settings()
        settings.check_sampling(groups is not None)
        arguments = Arguments(X, y, sample_weight, offset, trials, groups)
        training = read_training(arguments, settings.reading)
        if training.absorbed and settings.unseen == "reference":
            from fastlogit._sources.elimination import with_fitted_references

            training = with_fitted_references(training, arguments, settings.reading)
        vars(self).update(fit_maximum_likelihood(training, settings))
        return self

    def fit_batches(self, batches: Any) -> Self:
        """Make the same fit as `fit` on all the rows, holding one batch at a time.

        Parameters
        ----------
        batches : re-iterable, or a function that returns a fresh iterator
            It is read several times. Each batch is (X, y), (X, y, sample_weight), or a dict with
            the names of `fit`'s arguments.

        Returns
        -------
        self
            If the call fails, the model is as it was.

        Examples
        --------
        >>> import fastlogit as fl
        >>> batches = [([[1], [2]], [0, 1]), ([[3], [4]], [0, 1])]
        >>> fl.Logit().fit_batches(batches).coef_.round(2)
        array([[0.91]])
        """
        settings = self._settings()
        names = ("X", "y", "sample_weight", "offset", "trials", "groups")
        training = read_batch_training(batches, names, settings.reading)
        vars(self).update(fit_maximum_likelihood(training, settings))
        return self

    def _absorbs(self) -> bool:
        in_formula = self.formula is not None and outline_formula(self.formula).absorbed
        return bool(as_list(self.absorb) or in_formula)

    def _settings(self) -> LogitSettings:
        absorbs, reference = self._absorbs(), self.reference
        fit_intercept = self._wants_intercept() or absorbs  # The effects stand for one.
        if reference is not None and not (isinstance(reference, Mapping) and fit_intercept):
            raise ValueError(
                "reference must be a dict from column to level, in a model with an intercept, not "
                f"{reference!r}."
            )
        unseen = check_choice("unseen", self.unseen, ("error", "reference"))
        if unseen == "reference" and not fit_intercept:
            raise ValueError(
                "unseen='reference' needs an intercept. Without it there is no reference."
            )
        cov_type = check_choice("cov_type", self.cov_type, COV_TYPES)
        weight_type = check_choice(
            "weight_type", self.weight_type, ("auto", "frequency", "sampling")
        )
        weighted = None if weight_type == "auto" else weight_type == "sampling"
        max_iter = check_count("max_iter", self.max_iter)
        firth = check_flag("firth", self.firth)
        goal = PRECISE if max_iter == PRECISE.max_iter else PRECISE._replace(max_iter=max_iter)
        reading = self._read_options(fit_intercept, reference, self.features)
        if absorbs:
            if firth:
                raise ValueError(
                    "firth=True does not go with absorbed effects, since its penalty needs the "
                    "information of every level. List those columns in categorical= instead."
                )
            fit_intercept, reading = False, reading._replace(absorb=self.absorb, absorbs=True)
        return LogitSettings(
            firth, cov_type, weighted, fit_intercept, goal, reading, self.baseline, unseen
        )

    def decision_std_err(self, X: Any) -> Floats:
        """The standard error of `decision_function`.

        Parameters
        ----------
        X : array, sparse matrix or table of shape (rows, columns)

        Returns
        -------
        ndarray of shape (rows,) or (rows, classes)
            NaN in rows whose logit the data do not determine.

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.Logit().fit({"dose": [0, 1, 2, 3]}, [2, 4, 6, 9], trials=10)
        >>> model.decision_std_err({"dose": [2]}).round(2)
        array([0.42])
        """
        from fastlogit._inference.predictions import logit_std_err

        return logit_std_err(self._results(), X)

    def predict_interval(self, X: Any, level: float = 0.95, *, offset: Any = None) -> Floats:
        """Confidence intervals for probabilities, symmetric in the log odds.

        Parameters
        ----------
        X : array, sparse matrix or table of shape (rows, columns)
        level : float, default=0.95
            The confidence level.
        offset : float or array of shape (rows,), optional
            Needed if the model was fitted with one.

        Returns
        -------
        ndarray of shape (rows, 2) or (rows, classes, 2)
            The low and high ends: for the class that is not the baseline, or for each of more than
            two `classes_`. They are NaN in rows whose logit the data do not determine.

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.Logit().fit({"dose": [0, 1, 2, 3]}, [2, 4, 6, 9], trials=10)
        >>> model.predict_interval({"dose": [2]}).round(2)
        array([[0.46, 0.82]])
        """
        from fastlogit._inference.predictions import probability_interval

        n_threads = check_threads(self.n_threads)
        return probability_interval(self._results(), X, offset, level, n_threads)

    def marginal_effects(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        features: Any = None,
        at: Any = None,
        offset: Any = None,
        level: float = 0.95,
    ) -> Report:
        """The change in probability by each column, averaged over some rows.

        It is the derivative by a numeric column, the difference from the reference for a level, and
        that from False to True for a boolean. Each follows the column through its interactions.

        Parameters
        ----------
        X : array, sparse matrix or table of shape (rows, columns)
        sample_weight : float or array of shape (rows,), optional
            Each row's weight, 0 or more.
        features : list of column names or positions, optional
            The columns whose effects are wanted. By default, all.
        at : dict, optional
            Columns to hold at a value in every row, such as {"age": 40}. Lists of values give the
            effects at each combination of them.
        offset : float or array of shape (rows,), optional
            Needed if the model was fitted with one.
        level : float, default=0.95
            The confidence level.

        Returns
        -------
        Report
            With `at`, it has a column such as "at age" for each key. With absorbed effects, it has
            no errors.

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.Logit().fit({"dose": [0, 1, 2, 3]}, [2, 4, 6, 9], trials=10)
        >>> model.marginal_effects({"dose": [0, 1, 2, 3]})["effect"].round(2)
        array([0.2])
        """
        from fastlogit._inference.marginal import effects_report

        results = self._results()
        if grouping := results.estimate.grouping:
            from fastlogit._sources.absorbing import narrow_terms

            schema, _, center, theta = self._coefficients()
            theta = -theta if results.estimate.baseline else theta
            is_narrow = narrow_terms(schema, grouping.columns)
            found = results.estimate.with_absorbed(theta, center, is_narrow)
            results = results._replace(estimate=found, schema=schema)
        return effects_report(
            *(results, X, sample_weight, offset),
            features=features,
            at=at,
            level=level,
            n_threads=check_threads(self.n_threads),
            curvature=np.asarray(self._curvature),
        )

    def _predictor(self, coefficients: Coefficients) -> Predictor:
        predictor, found = super()._predictor(coefficients), self._estimate
        if found.determines_every_row:
            return predictor
        from fastlogit._inference.determined import inspector

        return predictor._replace(inspect=inspector(found, np.asarray(self._curvature)))

    def _linear_model(self) -> LinearModel:
        model, found = super()._linear_model(), self._estimate
        if found.determines_every_row:
            return model
        from fastlogit._inference.determined import row_checks

        return model._replace(checks=row_checks(found, model.center, np.asarray(self._curvature)))

    def _predict(self, X: Any, output: Output, offset: Any) -> Array:
        if self._fitted().determines_every_row or is_dask(X):
            return super()._predict(X, output, offset)
        predictor = self._predictor(self._coefficients())  # The shortcut would not inspect.
        if output == "classes":
            return predictor.predict_labels(X, offset)
        return predictor.predict(X, output, offset)

    def _counts_successes(self) -> bool:
        return self._estimate.log_binomials is not None

    def _fitted_state(self) -> FittedState:
        fitted = super()._fitted_state()
        records = self._estimate.encode() | encode_steps(self._selection)
        return fitted._replace(state=fitted.state | records)

    def _set_fitted_state(self, fitted: FittedState) -> None:
        super()._set_fitted_state(fitted)
        self._estimate, self._selection = Estimate.decode(fitted), decode_steps(fitted.state)

    def _check_loaded(self, fitted: FittedState) -> None:
        found, coef = Estimate.decode(fitted), fitted.coef
        if found.grouping and found.grouping.columns:
            from fastlogit._sources.absorbing import narrow_terms

            coef = coef[:, narrow_terms(fitted.schema, found.grouping.columns)]
        found.check_loaded(coef)
        check_loaded_steps(fitted.state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.absorb is None
        return tags
