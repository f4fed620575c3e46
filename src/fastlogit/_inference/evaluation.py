"""How well logits predict some rows: their loss, their ranking and their calibration."""

from __future__ import annotations

from math import nan, sqrt
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.design import Column, Design
from fastlogit._inference.distributions import normal_limit
from fastlogit._inference.maximum import PRECISE
from fastlogit._inference.report import Report
from fastlogit._kernels.linalg import dot
from fastlogit._kernels.passes import elementwise
from fastlogit._objective.objective import Objective
from fastlogit._public import public
from fastlogit._solvers.minimize import minimize
from fastlogit._sources.arguments import RowValues
from fastlogit._sources.source import Block
from fastlogit._typing import Array, Floats

# A slope is then right to about seven digits, and needs no Hessian at the end.
CALIBRATION = PRECISE._replace(relative=1e-14, with_hessian=False)


@public
class Evaluation(NamedTuple):
    """How well a model predicts some rows. It prints as a table.

    A figure is NaN where it has no meaning: all but the first two with more than two classes, or if
    the rows have only one. A `ConditionalLogit`'s are by stratum, and its AUC counts the pairs
    within strata. It has no interval, `ks` or intercept, nor a Brier score if strata have
    several events.

    Attributes
    ----------
    log_loss, brier : float
        Means over the rows. With more than two classes, the Brier score adds up those of all.
    auc, auc_low, auc_high : float
        The area under the ROC curve, and DeLong's interval for it.
    ks : float
        The greatest distance between the two classes' distributions of scores.
    calibration_slope, calibration_intercept : float
        Of y on the logit. The intercept is fitted with the slope held at 1. They should be 1 and 0.
    level : float
        The confidence level of the interval.

    Examples
    --------
    >>> import fastlogit as fl
    >>> X, y = [[1], [2], [3], [4]], [0, 1, 0, 1]
    >>> fl.evaluate(fl.Logit().fit(X, y), X, y).auc
    0.75
    """

    log_loss: float
    brier: float
    auc: float = nan
    auc_low: float = nan
    auc_high: float = nan
    ks: float = nan
    calibration_slope: float = nan
    calibration_intercept: float = nan
    level: float = 0.95

    def _report(self) -> Report:
        table = {"measure": list(self._fields[:-1]), "value": np.array(self[:-1])}
        notes = [f"auc_low, auc_high: DeLong's {100 * self.level:g}% interval."]
        return Report("Evaluation", table, notes=notes)

    def __repr__(self) -> str:
        return repr(self._report())

    def _repr_html_(self) -> str:
        return self._report()._repr_html_()


class Scored(NamedTuple):
    """Some rows with a model's logits. Of two classes, class 1 is the event."""

    logits: Floats  # shaped as `decision_function`'s
    values: RowValues
    are_counts: bool  # whether the weights are, or else are sampling weights

    def weights(self) -> Floats:
        return np.ones(len(self.logits)) if self.values.weights is None else self.values.weights

    def log_probabilities(self) -> Floats:
        """Shaped (rows, classes)."""
        logits = self.logits.reshape(len(self.logits), -1)
        logits = np.column_stack([0 * logits, logits]) if logits.shape[1] == 1 else logits
        found: Floats = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        return found

    def observed(self) -> Floats:
        """Each row's share of each class."""
        classes, target = self.values.classes, self.values.target
        if len(classes) == 2:
            return np.column_stack([1.0 - target, target])
        shares: Floats = (target[:, None] == np.arange(len(classes))).astype(np.float64)
        return shares

    def squared_weights(self) -> Floats:
        """For each row, the sum of the squared weights of the outcomes that it stands for."""
        weights, trials = self.weights(), self.values.trials
        if self.are_counts:
            return weights
        squares: Floats = weights**2 / (1.0 if trials is None else np.maximum(trials, 1))
        return squares


def evaluate_scores(scored: Scored, level: float) -> Evaluation:
    z = normal_limit(level)
    logits, (classes, target, weights, *_), _ = scored
    if len(classes) > 2:
        log_loss, brier = np.average(_row_losses(logits, target), axis=1, weights=weights).tolist()
        return Evaluation(log_loss, brier, level=level)
    block = Block(Design(len(logits), 1, columns=(Column(0, logits),)), target, 1, weights)
    as_given = np.array([0.0, 1.0])
    totals = block.outline.class_weights
    log_loss = block.sums(np.zeros(1), as_given, loss_only=True)[0] / totals.sum()
    errors = elementwise("sigmoid", logits)
    errors -= target
    brier = dot(errors, errors if weights is None else errors * weights)
    if scored.values.trials is not None:  # This is the spread of the outcomes within each row.
        brier += dot(scored.weights(), target * (1 - target))
    found = Evaluation(float(log_loss), float(brier / totals.sum()), level=level)
    if not totals.all():
        return found
    ranking = rank(scored, logits, target)
    auc, error = ranking.area()
    return found._replace(
        auc=auc,
        auc_low=max(auc - z * error, 0.0),
        auc_high=min(auc + z * error, 1.0),
        ks=float(np.abs(ranking.events.below - ranking.others.below).max()),
        calibration_slope=_calibration_slope(block)
        if 0 < auc < 1 and len(ranking.events.below) > 1
        else nan,
        calibration_intercept=_calibration_intercept(block, logits),
    )


def _row_losses(logits: Floats, target: Array) -> tuple[Floats, Floats]:
    """Each row's log loss and Brier score, for three classes or more."""
    rows = np.arange(len(logits))
    own = rows, target.astype(np.intp)
    values = logits - logits[rows, logits.argmax(axis=1), None]
    behind = values[own]
    totals = np.einsum("ik->i", np.exp(values, out=values))
    values[own] -= totals
    return np.log(totals) - behind, np.einsum("ik,ik->i", values, values) / totals**2


class Distribution(NamedTuple):
    """That of one class's scores, over the distinct scores of all rows, in rising order."""

    shares: Floats  # of the class's weight, at each score
    below: Floats  # at each score or a lower one
    squares: Floats  # the sum of the squares of the single outcomes' shares, at each score

    @classmethod
    def of(cls, weights: Floats, squares: Floats | None) -> Distribution:
        """Without `squares`, the weights are counts."""
        below = weights.cumsum()
        total = below[-1]
        below /= total
        return cls(weights / total, below, (weights if squares is None else squares) / total**2)

    def midranks(self) -> Floats:
        """The share of the class that each score beats, where a tie counts half."""
        midranks: Floats = self.below - 0.5 * self.shares
        return midranks

    def variance_of_mean(self, deviations: Floats) -> float:
        """Of the class's mean of a value at each score. It changes `deviations`, from that mean."""
        inverse_size = float(self.squares.sum())  # of the effective sample
        if inverse_size > 1 - 1e-9:  # It is a single outcome, but for rounding.
            return nan
        return dot(self.squares, np.square(deviations, out=deviations)) / (1 - inverse_size)


class Ranking(NamedTuple):
    events: Distribution
    others: Distribution

    def area(self) -> tuple[float, float]:
        """The AUC, and its standard error by DeLong's method."""
        events, others = self
        beaten, beating = others.midranks(), events.midranks()
        auc = min(dot(events.shares, beaten), 1.0)
        beaten -= auc
        beating -= 1 - auc
        return auc, sqrt(events.variance_of_mean(beaten) + others.variance_of_mean(beating))


def rank(scored: Scored, scores: Floats, shares: Any) -> Ranking:
    """`shares` are each row's of the event. Both the event and the others must have weight."""
    parts: list[Floats]
    if scored.values.weights is None:
        # NumPy sorts values several times faster than it finds their order, and a stable sort of
        # two sorted runs is one merge.
        is_event = shares > 0
        runs = scores.compress(is_event), scores.compress(~is_event)
        scores = np.concatenate([np.sort(run) for run in runs])
        order = np.argsort(scores, kind="stable")
        events = (order < len(runs[0])).astype(np.float64)
        parts = [events, 1 - events]
    else:
        order = np.argsort(scores)
        sizes = [scored.weights()] + ([] if scored.are_counts else [scored.squared_weights()])
        shares = shares[order]
        parts = [
            size * share
            for size in (each[order] for each in sizes)
            for share in (shares, 1 - shares)
        ]
    scores = scores.take(order)
    is_new = scores[1:] != scores[:-1]
    if not is_new.all():
        ties = np.append(0, is_new.cumsum())
        parts = [np.bincount(ties, part).astype(np.float64, copy=False) for part in parts]
    event_squares, other_squares = parts[2:] or (None, None)
    return Ranking(
        Distribution.of(parts[0], event_squares), Distribution.of(parts[1], other_squares)
    )


def _calibration_slope(block: Block) -> float:
    solution = minimize(Objective(block), CALIBRATION)
    return float(solution.theta[1]) if solution.converged and solution.aliased is None else nan


def _calibration_intercept(block: Block, logits: Floats) -> float:
    shifted = Block(Design(len(logits), 0), block.target, 1, block.weights, logits)
    solution = minimize(Objective(shifted), CALIBRATION, start=np.zeros(1))
    return float(solution.theta[0]) if solution.converged else nan
