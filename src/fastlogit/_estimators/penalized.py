"""What `LogisticRegression` and `LogisticRegressionCV` share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from fastlogit._estimators.base import LinearClassifier
from fastlogit._estimators.persistence import BATCH_FIT
from fastlogit._serving.fields import Field

if TYPE_CHECKING:
    from fastlogit._fitting.penalized import Settings
    from fastlogit._inference.report import Report

PENALIZED_FIT = {**BATCH_FIT, "_has_trials": Field(bool)}


class PenalizedClassifier(LinearClassifier):
    solver: str
    tol: float
    max_iter: int
    class_weight: Any
    penalty_factor: Any
    bounds: Any
    verbose: bool

    _has_trials: bool

    _saved_attributes: ClassVar[dict[str, Field]] = PENALIZED_FIT

    def _settings(self) -> Settings:
        # The solvers are imported by the first fit, so a process that only serves never loads them.
        from fastlogit._fitting import penalized

        return penalized.check_settings(
            *(self.solver, self._wants_intercept(), self.tol, self.max_iter, self.class_weight),
            *(self.penalty_factor, self.bounds, self.verbose),
        )

    def _counts_successes(self) -> bool:
        return self._has_trials

    def _penalty_in_use(self) -> tuple[float, float, bool]:
        """alpha, l1_ratio and standardize, as given or as chosen."""
        raise NotImplementedError

    def _penalty_facts(self) -> list[tuple[str, str]]:
        alpha, l1_ratio, is_standardized = self._penalty_in_use()
        facts = [
            ("alpha, l1_ratio", f"{alpha:.4g}, {l1_ratio:g}"),
            ("penalised columns", "standardised" if is_standardized else "as given"),
        ]
        controls = {"penalty_factor": self.penalty_factor, "bounds": self.bounds}
        return facts + [
            (name, f"{each!r:.200}") for name, each in controls.items() if each is not None
        ]

    def summary(self) -> Report:
        """The intercept and the non-zero terms, from the largest down. It has no p-values.

        Returns
        -------
        Report
            Its columns are "term", "coef" and "per_sd", and "class" for three or more classes.

        Examples
        --------
        >>> import fastlogit as fl
        >>> X = {"gold": [1, 2, 3, 4, 5, 6], "luck": [0, 1, 1, 0, 0, 1]}
        >>> model = fl.LogisticRegression(l1_ratio=1).fit(X, [0, 0, 1, 0, 1, 1])
        >>> model.summary().index
        ['intercept', 'gold']
        """
        from fastlogit._inference.penalized_summary import summarize_penalized

        return summarize_penalized(
            self._fitted_state(),
            variances=self._term_spreads()[1],
            has_intercept=self._has_intercept(),
            is_standardized=self._penalty_in_use()[2],
            facts=self._penalty_facts(),
        )
