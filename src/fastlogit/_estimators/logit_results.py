"""What a fitted `Logit` tells. Each figure is worked out when it is asked for."""

from __future__ import annotations

from math import log, nan

import numpy as np

from fastlogit._estimators.scalable import ScalableClassifier
from fastlogit._inference.distributions import normal_limit, normal_p_values
from fastlogit._inference.estimate import Estimate
from fastlogit._typing import Floats, Mask


class LogitResults(ScalableClassifier):
    n_iter_: int
    converged_: bool
    history_: Floats
    _class_weights: Floats
    _estimate: Estimate

    def _fitted(self) -> Estimate:
        self._check_fitted()
        return self._estimate

    def _names(self, terms: Mask) -> list[str]:
        names = ["intercept", *self._schema.term_names()]
        return [names[at] for at in np.flatnonzero(terms)]

    @property
    def terms_(self) -> list[str]:
        """What each of `params_` stands for."""
        found = self._fitted()
        return self._names(
            np.ones(found.width, bool) if found.excluded is None else ~found.excluded
        )

    @property
    def aliased_(self) -> list[str]:
        """The terms that were left out as constant, or as combinations of earlier ones."""
        aliased = self._fitted().aliased
        return [] if aliased is None else self._names(aliased)

    @property
    def diverging_(self) -> list[str]:
        """The terms that separation leaves without a finite estimate, in some equation."""
        found = self._fitted()
        return self._names(found.diverging().reshape(-1, found.width).any(axis=0))

    @property
    def separation_(self) -> str | None:
        """None, "quasi-complete" or "complete". Firth's estimator does not look for it."""
        found = self._fitted()
        return None if found.flat is None else "complete" if found.complete else "quasi-complete"

    @property
    def params_(self) -> Floats:
        """The intercept and coefficients; with more classes, a line for each after the first."""
        return self._fitted().params()

    @property
    def std_err_(self) -> Floats:
        return self._fitted().std_err()

    @property
    def z_(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):  # a sandwich can be zero
            return self.params_ / self.std_err_

    @property
    def p_values_(self) -> Floats:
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
        found = self._fitted()
        return (found.log_binomials or 0) - found.loss

    @property
    def null_log_likelihood_(self) -> float:
        """Of the model with only the intercept and the offset."""
        found = self._fitted()
        return (found.log_binomials or 0) - found.null_loss

    @property
    def penalized_log_likelihood_(self) -> float:
        """ℓ + log det(information) / 2 with firth=True, and otherwise NaN."""
        found = self._fitted()
        loss = found.penalized_loss
        return nan if loss is None else (found.log_binomials or 0) - loss

    @property
    def deviance_(self) -> float:
        found = self._fitted()
        return 2 * (found.loss - found.saturated_loss)

    @property
    def null_deviance_(self) -> float:
        found = self._fitted()
        return 2 * (found.null_loss - found.saturated_loss)

    @property
    def aic_(self) -> float:
        """NaN with sampling weights, whose scale is arbitrary."""
        return self._criterion(2)

    @property
    def bic_(self) -> float:
        return self._criterion(log(self.n_obs_))

    def _criterion(self, price: float) -> float:
        found = self._fitted()
        return nan if found.weighted else price * found.n_parameters() - 2 * self.log_likelihood_

    @property
    def pseudo_r2_(self) -> float:
        """McFadden's, which is the same whether or not rows are grouped into trials."""
        found = self._fitted()
        return 1 - found.loss / found.null_loss

    def conf_int(self, level: float = 0.95) -> Floats:
        """Wald intervals: the shape of `params_`, with a last axis for the low and high ends."""
        reach = self.std_err_[..., None] * normal_limit(level)
        return self.params_[..., None] + reach * np.array([-1.0, 1.0])
