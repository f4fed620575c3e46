"""Figures on the scale of probability, with standard errors by the delta method."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.changes import Change, Scenario, list_changes, terms_moved
from fastlogit._data.design import Design
from fastlogit._data.schema import Schema
from fastlogit._inference.estimate import Estimate
from fastlogit._inference.maximum import is_identified
from fastlogit._sources.products import chunks
from fastlogit._typing import Floats, Indices


def covariances_of_logits(found: Estimate, design: Design) -> Floats:
    """The covariance matrix of each row's logits. It is NaN in rows where a logit diverges."""
    covariances = found.centered_covariance().of_logits(design, found.center)
    if found.flat is not None:
        flat = found.flat.reshape(-1, found.width)
        for rows, x in chunks(design, found.center):
            covariances[rows][~is_identified(x, flat)] = np.nan
    return covariances


def log_odds_with_errors(log_probabilities: Floats, covariances: Floats) -> tuple[Floats, Floats]:
    """The log odds of each class against all the others, and their standard errors.

    `covariances` holds the covariance matrix of each row's logits.
    """
    log_odds, errors = np.empty((2, *log_probabilities.shape))
    for at in range(log_probabilities.shape[1]):
        others = log_probabilities.copy()
        others[:, at] = -np.inf
        rest = np.asarray(np.logaddexp.reduce(others, axis=1))
        slopes = -np.exp(others - rest[:, None])
        slopes[:, at] = 1
        log_odds[:, at] = log_probabilities[:, at] - rest
        errors[:, at] = np.sqrt(np.abs(np.einsum("ia,iab,ib->i", slopes, covariances, slopes)))
    return log_odds, errors


class _Rows(NamedTuple):
    """Some rows of the design, with what it takes to predict them."""

    x: Floats  # (rows, 1 + terms): a 1 for the intercept, and then the centred terms.
    theta: Floats  # (classes, 1 + terms). Of two classes, the first has zeros.
    offset: Floats | float

    def probabilities(self) -> tuple[Floats, Floats]:
        """Each row's probabilities, and their derivatives by each logit."""
        logits = self.x @ self.theta.T
        logits[:, -1] += self.offset
        p = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        return p, p[:, :, None] * (np.eye(p.shape[1]) - p[:, None, :])


def marginal_effects(
    found: Estimate,
    schema: Schema,
    scenario: Scenario | None,
    design: Design,
    weights: Floats,
    offset: Floats | None,
) -> tuple[list[str], Floats, Floats]:
    """Names, and the average effects and their errors, shaped (names, classes).

    `design` is that of the `scenario`. A plain schema needs no scenario.
    """
    theta = found.theta.reshape(-1, found.width)
    theta = np.vstack([np.zeros(found.width), theta]) if len(theta) == 1 else theta
    left_out = found.left_out()[1:]
    diverging = np.asarray(found.diverging().reshape(-1, found.width).any(axis=0))[1:]
    in_model = np.ones_like(left_out) if found.excluded is None else ~found.excluded[1:]
    terms = {each: terms_moved(schema, each) for each in list_changes(schema)}
    changes = [each for each, moved in terms.items() if in_model[moved[:1]].any()]

    def parts(design: Design) -> Iterator[tuple[slice, _Rows]]:
        for rows, x in chunks(design, found.center):
            yield rows, _Rows(x=x, theta=theta, offset=0.0 if offset is None else offset[rows])

    def mean_probabilities(scenario: Scenario) -> Floats:
        sums = []
        for rows, part in parts(scenario.design()):
            p, dp = part.probabilities()
            sums.append(_sums(weights[rows], p, _gradient(weights[rows], dp, part.x)))
        return np.add.reduce(sums)  # type: ignore[no-any-return]

    totals: dict[Change, Any] = {each: 0 for each in changes if each.slot is None}
    slopes = {each: scenario and scenario.slopes(each.variable) for each in totals}
    # A row that lacks a number has no derivative by it.
    held = {each: scenario and scenario.has_number(each.variable) for each in totals}
    for rows, part in parts(design) if totals else ():
        fitted = part.probabilities()
        for each, slope in slopes.items():
            d_terms, counted = np.ones((len(part.x), 1)), weights[rows]
            if slope is not None:
                d_terms = slope.dense(rows.start, rows.stop)[:, terms[each]]
                counted = counted * held[each][rows]  # type: ignore[index]
            with np.errstate(invalid="ignore"):  # A root has an infinite slope at 0.
                totals[each] += _derivative(part, 1 + terms[each], d_terms, counted, *fitted)
    for each in changes:
        if scenario is not None and each.slot is not None:
            before, after = map(mean_probabilities, scenario.either_side(each))
            before[:, 0] = 0  # The total weight must survive the subtraction.
            totals[each] = after - before

    effects, errors = np.full((2, len(changes), len(theta)), np.nan)
    for row, each in enumerate(changes):
        total = totals[each]
        if left_out[terms[each][0]] or not total[0, 0] or not np.isfinite(total).all():
            continue
        effects[row] = total[:, 1] / total[:, 0]
        gradient = total[:, -len(found.theta) :] / total[:, :1]
        if not diverging[terms[each]].any():
            errors[row] = np.sqrt(found.centered_covariance().variances(gradient))
    return [each.name for each in changes], effects, errors


def _sums(weights: Floats, effects: Floats, gradient: Floats) -> Floats:
    """A row for each class: the total weight, the effects' weighted sum, and its gradient by θ."""
    n_classes = len(gradient)
    sums: Floats = np.c_[
        np.full(n_classes, weights.sum()), weights @ effects, gradient.reshape(n_classes, -1)
    ]
    return sums


def _gradient(weights: Floats, by_logit: Floats, x: Floats) -> Floats:
    """The chain rule, from derivatives by each row's logits to their weighted sum by θ."""
    found: Floats = np.tensordot(by_logit * weights[:, None, None], x, (0, 0))
    return found


def _derivative(
    part: _Rows, terms: Indices, d_terms: Floats, weights: Floats, p: Floats, dp: Floats
) -> Floats:
    """The `_sums` of the derivative by a column, given that of some terms of x."""
    d_logits = d_terms @ part.theta[:, terms].T
    d_logits -= (p * d_logits).sum(axis=1, keepdims=True)
    effects = p * d_logits
    # The effects depend on θ through the probabilities, and directly through `d_logits`.
    by_logit = dp * d_logits[:, :, None] - p[:, :, None] * effects[:, None]
    gradient, direct = _gradient(weights, by_logit, part.x), _gradient(weights, dp, d_terms)
    np.add.at(np.moveaxis(gradient, -1, 0), terms, np.moveaxis(direct, -1, 0))
    return _sums(weights, effects, gradient)
