"""The figures and tests that a fitted `Logit` gives from its estimate alone, without any rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastlogit._data.schema import Schema
from fastlogit._estimators.base import LinearClassifier
from fastlogit._inference.baseline import baseline_first
from fastlogit._inference.chi_square import ChiSquare
from fastlogit._inference.diagnosis import aliased_names
from fastlogit._inference.distributions import normal_limit, normal_p_values
from fastlogit._inference.estimate import Estimate
from fastlogit._inference.results import Results
from fastlogit._inference.steps import (
    Steps,
)
from fastlogit._typing import Floats

if TYPE_CHECKING:
    from fastlogit._inference.contrasts import Contrast
    from fastlogit._inference.report import Report


class LogitFigures(LinearClassifier):
    """`Logit` documents the attributes, and its fit sets these three."""

    _class_weights: Floats
    _estimate: Estimate
    _selection: Steps | None

    def _fitted(self) -> Estimate:
        self._check_fitted()
        return self._estimate

    def _results(self) -> Results:
        order = baseline_first(self._fitted().baseline, len(self.classes_))
        return Results(
            estimate=self._estimate,
            schema=_schema_of(self._estimate, self._schema),
            classes=self.classes_[order],
            class_weights=self._class_weights[order],
            converged=self.converged_,
            steps=self._selection,
        )

    @property
    def terms_(self) -> list[str]:
        """What each of `params_` stands for."""
        return self._results().terms()

    @property
    def baseline_(self) -> Any:
        """The class that the figures are against."""
        return self._results().classes.tolist()[0]

    @property
    def aliased_(self) -> list[str]:
        """The terms that were left out as constant, or as combinations of earlier ones."""
        return aliased_names(self._fitted().aliased, self._results().schema)

    @property
    def diverging_(self) -> list[str]:
        """The terms that separation leaves without a finite estimate, in some equation."""
        return self._results().diverging()

    @property
    def separation_(self) -> str | None:
        """None, "quasi-complete" or "complete". Firth's estimator does not look for it."""
        return self._results().separation()

    @property
    def params_(self) -> Floats:
        """The intercept and coefficients; with more classes, a row for each but the baseline."""
        return self._fitted().params()

    @property
    def std_err_(self) -> Floats:
        """The standard errors of `params_`."""
        return self._fitted().std_err()

    @property
    def z_(self) -> Floats:
        """`params_` over `std_err_`."""
        with np.errstate(divide="ignore", invalid="ignore"):  # a sandwich can be zero
            return self.params_ / self.std_err_

    @property
    def p_values_(self) -> Floats:
        """Two-sided, from `z_`."""
        return normal_p_values(self.z_)

    @property
    def cov_(self) -> Floats:
        """The covariance of `params_.ravel()`."""
        return self._fitted().raw_covariance()

    @property
    def n_obs_(self) -> float:
        """The number of rows, or the sum of their frequency weights."""
        return self._fitted().n_obs

    @property
    def log_likelihood_(self) -> float:
        """With trials, it includes the binomial coefficients."""
        return self._results().log_likelihood()

    @property
    def null_log_likelihood_(self) -> float:
        """That of the model with only the intercept and the offset."""
        return self._results().null_log_likelihood()

    @property
    def penalized_log_likelihood_(self) -> float:
        """ℓ + log det(information) / 2 with firth=True, and otherwise NaN."""
        return self._results().penalized_log_likelihood()

    @property
    def deviance_(self) -> float:
        """Twice the log-likelihood by which the saturated model is better."""
        return self._results().deviance()

    @property
    def null_deviance_(self) -> float:
        """That of the model with only the intercept and the offset."""
        return self._results().null_deviance()

    @property
    def aic_(self) -> float:
        """Akaike's criterion. NaN with sampling weights, whose scale is arbitrary."""
        return self._fitted().criterion("aic")

    @property
    def bic_(self) -> float:
        """The Bayesian information criterion. NaN with sampling weights."""
        return self._fitted().criterion("bic")

    @property
    def pseudo_r2_(self) -> float:
        """McFadden's, which is the same whether or not rows are grouped into trials."""
        return self._results().pseudo_r2()

    @property
    def steps_(self) -> Report:
        """What `select_features` did to arrive at this model."""
        self._check_fitted()
        if self._selection is None:
            raise AttributeError("steps_ exists only on a model that select_features returned.")
        from fastlogit._inference.summary import steps_report

        return steps_report(self._selection)

    def conf_int(self, level: float = 0.95) -> Floats:
        """Wald intervals for `params_`.

        Parameters
        ----------
        level : float, default=0.95
            The confidence level.

        Returns
        -------
        ndarray
            The shape of `params_`, with a last axis for the low and high ends.

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.Logit().fit({"dose": [0, 1, 2, 3]}, [2, 4, 6, 9], trials=10)
        >>> model.conf_int()[1].round(2)
        array([0.37, 1.83])
        """
        reach = self.std_err_[..., None] * normal_limit(level)
        ends: Floats = self.params_[..., None] + reach * np.array([-1.0, 1.0])
        return ends

    def summary(self, level: float = 0.95) -> Report:
        """The table of coefficients, under the facts of the fit.

        Parameters
        ----------
        level : float, default=0.95
            The confidence level.

        Returns
        -------
        Report
            It prints as text, and shows as HTML in a notebook.

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.Logit().fit({"dose": [0, 1, 2, 3]}, [2, 4, 6, 9], trials=10)
        >>> round(model.summary().row("dose")["p_value"], 3)
        0.003
        """
        from fastlogit._inference.summary import summarize

        return summarize(self._results(), level)

    def odds_ratios(self, unit: Any = None, level: float = 0.95) -> Report:
        """The factor on the odds for a step in each term, with Wald intervals.

        Parameters
        ----------
        unit : dict or float, optional
            The step: by term, such as {"gold": 1e6}, or one for every numeric column.
            By default, 1.
        level : float, default=0.95
            The confidence level.

        Returns
        -------
        Report

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.Logit().fit({"dose": [0, 1, 2, 3]}, [2, 4, 6, 9], trials=10)
        >>> model.odds_ratios(unit={"dose": 2})["odds_ratio"].round(1)
        array([9.1])
        """
        from fastlogit._inference.summary import odds_ratios

        return odds_ratios(self._results(), unit, level)

    def wald_test(self, feature: Any, value: Any = 0.0) -> ChiSquare:
        """Test that some parameters, or linear combinations of them, equal a value.

        Parameters
        ----------
        feature : str, dict, list or matrix
            The name of a term or a column; an interaction, as "a:b" or ("a", "b"); a dict of
            weights by term, such as {"a": 1, "b": -1}; a list of these, to test jointly; or a
            matrix with a column for each of `params_.ravel()`. With more than two classes a name
            stands for every equation, and (class, name) for one.
        value : float or array, default=0.0
            What they equal under the null hypothesis.

        Returns
        -------
        ChiSquare

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.Logit().fit({"dose": [0, 1, 2, 3]}, [2, 4, 6, 9], trials=10)
        >>> round(model.wald_test("dose").p_value, 3)
        0.003
        """
        from fastlogit._inference.contrasts import wald_test

        return wald_test(self._results(), feature, value)

    def contrast(self, weights: Any, level: float = 0.95) -> Contrast:
        """Estimate a weighted sum of the parameters, such as an effect within one group.

        Parameters
        ----------
        weights : dict or array
            By term, such as {"smoke": 1, "smoke:race[2]": 1}, or one for each of `params_.ravel()`.
            With more than two classes, a key is (class, term).
        level : float, default=0.95
            The confidence level.

        Returns
        -------
        Contrast

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.Logit().fit({"dose": [0, 1, 2, 3]}, [2, 4, 6, 9], trials=10)
        >>> round(model.contrast({"dose": 2}).odds_ratio, 1)
        9.1
        """
        from fastlogit._inference.contrasts import contrast

        return contrast(self._results(), weights, level)

    def vif(self) -> Report:
        """How much the other attributes inflate each one's variance.

        Returns
        -------
        Report
            By attribute: "df", Fox and Monette's "gvif", and "adjusted", its 2 df-th root.

        Examples
        --------
        >>> import fastlogit as fl
        >>> X = {"dose": [0, 1, 2, 3], "age": [30, 50, 40, 60]}
        >>> fl.Logit().fit(X, [2, 4, 6, 9], trials=10).vif()["df"]
        array([1, 1])
        """
        from fastlogit._inference.inflation import variance_inflation

        return variance_inflation(self._results())


def _schema_of(found: Estimate, schema: Schema) -> Schema:
    """That of the estimate, which lacks the terms of absorbed columns."""
    if not (found.grouping and found.grouping.columns):
        return schema
    from fastlogit._sources.absorbing import narrow_schema

    return narrow_schema(schema, found.grouping.columns)
