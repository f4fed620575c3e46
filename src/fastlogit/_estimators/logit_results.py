"""What a fitted `Logit` tells. Each figure is worked out when it is asked for."""

from __future__ import annotations

from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._data.inputs import make_design
from fastlogit._data.labels import encode_known
from fastlogit._data.vectors import as_weights
from fastlogit._estimators import logit_state
from fastlogit._estimators.base import Hits
from fastlogit._estimators.saved_state import BATCH_FIT
from fastlogit._estimators.scalable import ScalableClassifier
from fastlogit._estimators.training import read_offset
from fastlogit._inference.diagnosis import aliased_names, names_of
from fastlogit._inference.distributions import normal_limit, normal_p_values
from fastlogit._inference.estimate import ChiSquare, Estimate
from fastlogit._typing import Floats

if TYPE_CHECKING:
    from fastlogit._inference.report import Report
    from fastlogit._inference.selection import Steps


class LogitResults(ScalableClassifier):
    n_iter_: int
    converged_: bool
    history_: Floats
    _class_weights: Floats
    _estimate: Estimate
    _selection: Steps | None

    _saved = BATCH_FIT | logit_state.FIELDS

    def _fitted(self) -> Estimate:
        self._check_fitted()
        return self._estimate

    @property
    def terms_(self) -> list[str]:
        """What each of `params_` stands for."""
        found = self._fitted()
        used = np.ones(found.width, bool) if found.excluded is None else ~found.excluded
        return names_of(used, self._schema)

    @property
    def aliased_(self) -> list[str]:
        """The terms that were left out as constant, or as combinations of earlier ones."""
        return aliased_names(self._fitted().aliased, self._schema)

    @property
    def diverging_(self) -> list[str]:
        """The terms that separation leaves without a finite estimate, in some equation."""
        found = self._fitted()
        terms = np.asarray(found.diverging().reshape(-1, found.width).any(axis=0))
        return names_of(terms, self._schema)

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
        return self._fitted().criterion("aic")

    @property
    def bic_(self) -> float:
        return self._fitted().criterion("bic")

    @property
    def pseudo_r2_(self) -> float:
        """McFadden's, which is the same whether or not rows are grouped into trials."""
        found = self._fitted()
        return 1 - found.loss / found.null_loss

    def conf_int(self, level: float = 0.95) -> Floats:
        """Wald intervals: the shape of `params_`, with a last axis for the low and high ends."""
        reach = self.std_err_[..., None] * normal_limit(level)
        ends: Floats = self.params_[..., None] + reach * np.array([-1.0, 1.0])
        return ends

    def summary(self, level: float = 0.95) -> Report:
        """The table of coefficients, under the facts of the fit."""
        from fastlogit._inference.summary import summarize

        return summarize(self, level)

    def odds_ratios(self, unit: Any = None, level: float = 0.95) -> Report:
        """The factor on the odds for each term's `unit`, with Wald intervals.

        `unit` is a dict by term, such as {"gold": 1e6}, or one number for every numeric column.
        """
        from fastlogit._inference.summary import odds_ratios

        return odds_ratios(self, unit, level)

    def wald_test(self, feature: Any, value: Any = 0.0) -> ChiSquare:
        """Test that some parameters, or linear combinations of them, equal `value`.

        `feature` is the name of a term, a column or an interaction; a dict of weights by term,
        such as {"a": 1, "b": -1}; a list of these, to test jointly; or a matrix with a column for
        each of `params_.ravel()`. With more than two classes a name stands for every equation,
        and (class, name) for one.
        """
        from fastlogit._inference.contrasts import wald_test

        return wald_test(self._fitted(), self._schema, self.classes_.tolist(), feature, value)

    def _logit_covariances(self, X: Any) -> Floats:
        from fastlogit._inference.effects import covariances_of_logits

        found = self._fitted()
        design = make_design(X, self._schema, type(self).__name__)
        design.check_finite()
        return covariances_of_logits(found, design)

    def decision_std_err(self, X: Any) -> Floats:
        """The standard error of `decision_function`; NaN in rows where that diverges."""
        errors: Floats = np.sqrt(np.abs(self._logit_covariances(X).diagonal(0, 1, 2)))
        return errors[:, 0] if len(self.classes_) == 2 else errors

    def predict_interval(self, X: Any, level: float = 0.95, *, offset: Any = None) -> Floats:
        """Confidence intervals for the probability of `classes_[1]`, as (rows, 2).

        With more classes, (rows, classes, 2). They are symmetric in the log odds.
        """
        from fastlogit._functions import sigmoid
        from fastlogit._inference.effects import log_odds_with_errors

        reach = normal_limit(level) * np.array([-1.0, 1.0])
        if len(self._fitted().theta) == self._estimate.width:
            errors, log_odds = self.decision_std_err(X), self.decision_function(X, offset=offset)
        else:
            spread = self._logit_covariances(X)
            log_odds, errors = log_odds_with_errors(
                self.predict_log_proba(X, offset=offset), spread
            )
        limits: Floats = sigmoid(log_odds[..., None] + errors[..., None] * reach)
        return limits

    def marginal_effects(
        self, X: Any, sample_weight: Any = None, *, offset: Any = None, level: float = 0.95
    ) -> Report:
        """The change in probability, averaged over the rows of X.

        It is the derivative by a numeric column, and the difference from the reference for a
        level. Both follow the column through its interactions.
        """
        from fastlogit._inference.effects import marginal_effects
        from fastlogit._inference.report import Report
        from fastlogit._inference.summary import labels, outcome_facts, wald_columns

        found, classes = self._fitted(), self.classes_.tolist()
        check_alignment(X=X, sample_weight=sample_weight, offset=offset)
        design = make_design(X, self._schema, type(self).__name__)
        design.check_finite()
        weights = as_weights(1.0 if sample_weight is None else sample_weight, design.n_rows)
        if weights is None or not weights.any():
            raise ValueError("There is no row with any weight to average over.")
        if found.has_offset and offset is None:
            raise ValueError("The model was fitted with an offset. Pass offset= for these rows.")
        offset = read_offset(offset, design.n_rows, len(classes))
        names, effects, errors = marginal_effects(found, self._schema, design, weights, offset)
        first = int(len(classes) == 2)
        columns = wald_columns("effect", effects.T[first:], errors.T[first:], level)
        return Report(
            "Average marginal effects on the probability",
            {**labels("term", names, classes[first:]), **columns},
            outcome_facts(found, self._schema, classes)[1 - first :],
            [f"low, high: {100 * level:g}% Wald interval."],
        )

    @property
    def steps_(self) -> Report:
        """What `select_features` did to arrive at this model."""
        self._check_fitted()
        if self._selection is None:
            raise AttributeError("steps_ exists only on a model that select_features returned.")
        return self._selection.report()

    def _count_hits(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Hits:
        hits = super()._count_hits(X, y, sample_weight, offset)
        if self._estimate.log_binomials is not None:  # counts of successes are not labels
            encode_known(y, self.classes_, len(y))
        return hits

    def _state(self) -> dict[str, Any]:
        return super()._state() | logit_state.flatten(self)

    def _restore(self) -> None:
        logit_state.gather(self)
