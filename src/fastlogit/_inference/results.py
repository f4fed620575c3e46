"""A fitted `Logit` as inference sees it: an estimate, and the names of its terms and classes."""

from __future__ import annotations

from math import nan
from typing import NamedTuple

import numpy as np

from fastlogit._data.columns import as_level
from fastlogit._data.schema import Schema
from fastlogit._inference.diagnosis import names_of
from fastlogit._inference.estimate import Estimate
from fastlogit._inference.settings import LogitSettings
from fastlogit._inference.steps import Steps
from fastlogit._typing import Array, Floats


class Results(NamedTuple):
    """The methods give the attributes of `Logit` that have the same names.

    The classes are in the order of the estimate, with the baseline first.
    """

    estimate: Estimate
    schema: Schema
    classes: Array
    class_weights: Floats  # the total of each class
    converged: bool
    steps: Steps | None  # if `select_features` chose the attributes

    def terms(self) -> list[str]:
        if self.estimate.excluded is None:
            return ["intercept", *self.schema.term_names()]
        return names_of(~self.estimate.excluded, self.schema)

    def diverging(self) -> list[str]:
        by_output = self.estimate.diverging().reshape(-1, self.estimate.width)
        return names_of(np.asarray(by_output.any(axis=0)), self.schema)

    def separation(self) -> str | None:
        found = self.estimate
        return None if found.flat is None else "complete" if found.complete else "quasi-complete"

    def log_likelihood(self) -> float:
        return (self.estimate.log_binomials or 0) - self.estimate.loss

    def null_log_likelihood(self) -> float:
        return (self.estimate.log_binomials or 0) - self.estimate.null_loss

    def penalized_log_likelihood(self) -> float:
        loss = self.estimate.penalized_loss
        return nan if loss is None else (self.estimate.log_binomials or 0) - loss

    def deviance(self) -> float:
        return 2 * (self.estimate.loss - self.estimate.saturated_loss)

    def null_deviance(self) -> float:
        return 2 * (self.estimate.null_loss - self.estimate.saturated_loss)

    def pseudo_r2(self) -> float:
        return 1 - self.estimate.loss / self.estimate.null_loss

    def checked_settings(self, settings: LogitSettings, user: str) -> LogitSettings:
        """Refuse settings that would refit another kind of model, and settle the open ones."""
        found, baseline = self.estimate, as_level(self.classes[0])
        found.check_errors()
        settings = settings.with_weights(found.weighted)
        # Absorbed columns have no main effect here, as otherwise only a formula can arrange.
        needs_formula = self.schema.needs_formula and not settings.reading.absorbs
        unchanged = {
            "firth": settings.firth == (found.penalized_loss is not None),
            "fit_intercept": settings.fit_intercept != found.left_out()[0],
            "weight_type": settings.weighted == found.weighted,
            "cov_type": settings.cov_type == found.cov_type,
            "formula": settings.reading.table.formula is not None or not needs_formula,
            "baseline": settings.baseline is None or as_level(settings.baseline) == baseline,
            "missing": settings.reading.table.missing == self.schema.missing,
        }
        for name, same in unchanged.items():
            if not same:
                raise ValueError(f"{name} has changed since the fit. Fit again before {user}.")
        return settings._replace(baseline=baseline)
