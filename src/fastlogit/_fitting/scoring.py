"""The scores of a fit on held-out rows."""

from __future__ import annotations

from math import log

import numpy as np

from fastlogit._kernels.linalg import dot
from fastlogit._sources.folds import Fold, Outcomes
from fastlogit._sources.predict import predict
from fastlogit._typing import Floats, Mask

# Each score's sign, which makes it a loss.
SIGNS = {"log_loss": 1, "auc": -1, "brier": 1}

# A held-out row's probability counts as at least this, which is glmnet's limit. Otherwise one row
# with a wild value could outweigh all the others.
LEAST_PROBABILITY = 1e-5
LEAST_SHARE = 0.01  # of the rarest class's frequency, if that gives a lower limit


class HeldOutScores:
    """Scores the fits of one fold."""

    def __init__(self, fold: Fold, scoring: str) -> None:
        self.fold, self.scoring = fold, scoring
        rows, classes, weights = fold.held_out
        totals = fold.training.outline.class_weights.tolist()
        self.least = log(min(LEAST_PROBABILITY, LEAST_SHARE * min(totals) / sum(totals)))
        self.own = len(totals) * np.arange(len(rows)) + classes  # places among the probabilities
        self.shares = weights / weights.sum()

    def of(self, center: Floats, theta: Floats) -> tuple[float, float]:
        """The mean held-out log loss, and the score that `scoring` names."""
        block, held_out = self.fold
        logs = predict(
            *(block.design, center, theta, "log_probabilities"),
            *(block.offset, block.n_threads, held_out.rows),
        )
        own = logs.take(self.own)
        log_loss = -dot(np.maximum(own, self.least), self.shares)
        if self.scoring == "log_loss":
            return log_loss, log_loss
        if self.scoring == "auc":
            return log_loss, _mean_area(logs, held_out)
        errors = np.exp(logs)
        errors.put(self.own, np.expm1(own))
        # Two classes have the same error, which counts once.
        squares = (errors**2).sum(axis=1) / (2 if block.n_outputs == 1 else 1)
        return log_loss, dot(squares, self.shares)


def _mean_area(logs: Floats, held_out: Outcomes) -> float:
    """With more than two classes, the mean over those held out of each against the rest."""
    _, classes, weights = held_out
    present = np.unique(classes).tolist()
    if len(present) < 2:
        raise ValueError(
            "scoring='auc' needs two classes among the held-out rows of every fold. Use fewer "
            "folds, or scoring='log_loss'."
        )
    if logs.shape[1] == 2:
        return _area(logs[:, 1] - logs[:, 0], classes == 1, weights)
    return float(np.mean([_area(logs[:, k], classes == k, weights) for k in present]))


def _area(values: Floats, is_positive: Mask, weights: Floats) -> float:
    """The chance that a positive has a higher value than a negative, with ties as a half."""
    ranks = np.unique(values, return_inverse=True)[1]
    positive, negative = (
        np.bincount(ranks, weights * each) for each in (is_positive, ~is_positive)
    )
    below = np.cumsum(negative) - negative / 2
    return float((positive * below).sum() / positive.sum() / negative.sum())
