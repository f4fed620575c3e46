"""The checked parameters of a `Logit`: all that it takes to fit it, or to fit it again."""

from __future__ import annotations

from typing import Any, NamedTuple

from fastlogit._inference.sandwich import Sampling, count_fractional_blocks
from fastlogit._objective.curvature import LARGEST_MATRIX
from fastlogit._solvers.goal import Goal
from fastlogit._sources.source import Outline
from fastlogit._sources.training import Clustering, ReadOptions, Training


class LogitSettings(NamedTuple):
    firth: bool
    cov_type: str  # `with_weights` replaces "model" where there are sampling weights
    weighted: bool | None  # by sampling weights; None until the weights have been seen
    fit_intercept: bool
    goal: Goal
    reading: ReadOptions
    baseline: Any = None
    unseen: str = "error"
    is_conditional: bool = False
    alpha: float = 0.0  # of a conditional logit's ridge

    def with_weights(self, weighted: bool) -> LogitSettings:
        """These settings for sampling weights or for counts, unless the user has said which."""
        weighted = weighted if self.weighted is None else self.weighted
        cov_type = "hc0" if weighted and self.cov_type == "model" else self.cov_type
        return self._replace(weighted=weighted, cov_type=cov_type)

    def for_rows(self, training: Training) -> LogitSettings:
        """Whole weights are counts, and any others are sampling weights."""
        if not (self.weighted or training.has_sample_weight):
            return self
        must_look = self.weighted is None and training.has_sample_weight
        return self.with_weights(
            must_look and training.source.total(count_fractional_blocks)[0] > 0
        )

    def check_size(self, outline: Outline) -> None:
        """Refuse rows with too many terms or classes."""
        size = outline.n_outputs * (outline.n_terms + 1)
        if size > LARGEST_MATRIX and not self.alpha:
            raise ValueError(
                f"Logit would need the covariance of {size:,} parameters, and the limit is "
                f"{LARGEST_MATRIX:,}. Group rare levels, absorb them, or use a penalty."
            )

    def check_sampling(self, has_groups: bool) -> None:
        """Refuse a covariance that does not suit the groups or the estimator."""
        if self.cov_type == "cluster" and not has_groups:
            raise ValueError("cov_type='cluster' needs groups, in fit or in each batch.")
        if self.cov_type != "cluster" and has_groups:
            raise ValueError(f"groups= needs cov_type='cluster', not {self.cov_type!r}.")
        if self.firth and self.weighted:
            raise ValueError(
                "firth=True needs weights that are counts, not sampling weights. If fractional "
                "ones are counts, set weight_type='frequency'."
            )

    def sampling(self, groups: tuple[Clustering, ...]) -> Sampling:
        self.check_sampling(bool(groups))
        return Sampling(self.cov_type, bool(self.weighted), groups)

    def has_likelihood(self) -> bool:
        """Whether the likelihood is that of independent observations, as its tests assume."""
        return not self.weighted and self.cov_type != "cluster"

    def check_likelihood(self, user: str) -> None:
        if not self.has_likelihood():
            raise ValueError(
                f"{user} rests on the likelihood, which sampling weights and clusters make "
                "invalid. Use Wald's tests and intervals."
            )
