"""Figures on the scale of probability, with standard errors by the delta method."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastlogit._data.design import Design
from fastlogit._data.schema import Feature, Schema
from fastlogit._inference.estimate import Estimate
from fastlogit._inference.rows import chunks, logit_covariances
from fastlogit._inference.separation import is_identified
from fastlogit._typing import Floats, Mask


def covariances_of_logits(found: Estimate, design: Design) -> Floats:
    """NaN in rows where a logit diverges."""
    spread = logit_covariances(design, found.center, found.covariance)
    if found.flat is not None:
        flat = found.flat.reshape(-1, found.width)
        for rows, x in chunks(design, found.center):
            spread[rows][~is_identified(x, flat)] = np.nan
    return spread


def log_odds_with_errors(log_probabilities: Floats, spread: Floats) -> tuple[Floats, Floats]:
    """Of each class of a softmax against all the others."""
    log_odds, errors = np.empty((2, *log_probabilities.shape))
    for at in range(log_probabilities.shape[1]):
        others = log_probabilities.copy()
        others[:, at] = -np.inf
        rest = np.asarray(np.logaddexp.reduce(others, axis=1))
        slopes = -np.exp(others - rest[:, None])
        slopes[:, at] = 1
        log_odds[:, at] = log_probabilities[:, at] - rest
        errors[:, at] = np.sqrt(np.abs(np.einsum("ia,iab,ib->i", slopes, spread, slopes)))
    return log_odds, errors


class _Rows(NamedTuple):
    """Some rows as centred x, with every class's line of θ."""

    x: Floats
    center: Floats  # with a 0 for the intercept
    lines: Floats
    offset: Floats | float

    def raw(self, terms: slice) -> Floats:
        return self.x[:, terms] + self.center[terms]

    def probabilities(self) -> tuple[Floats, Floats]:
        """And their derivatives by each logit."""
        logits = self.x @ self.lines.T
        logits[:, -1] += self.offset
        p = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        return p, p[:, :, None] * (np.eye(p.shape[1]) - p[:, None, :])


def marginal_effects(
    found: Estimate, schema: Schema, design: Design, weights: Floats, offset: Floats | None
) -> tuple[list[str], Floats, Floats]:
    """Names, and the average effects and their errors, shaped (names, classes)."""
    lines = found.theta.reshape(-1, found.width)
    lines = np.vstack([np.zeros(found.width), lines]) if len(lines) == 1 else lines
    center, left_out = np.r_[0.0, found.center], found.left_out()
    diverging = np.asarray(found.diverging().reshape(-1, found.width).any(axis=0))
    term_names, features = ["intercept", *schema.term_names()], schema.all_features()
    shown = [
        (at, feature)
        for at, feature in enumerate(features)
        if feature.width and (found.excluded is None or not found.excluded[1 + feature.start])
    ]
    totals: dict[int, Floats] = {}
    for rows, x in chunks(design, found.center):
        part = _Rows(x, center, lines, 0.0 if offset is None else offset[rows])
        given = part.probabilities()
        for at, feature in shown:
            if feature.levels is None:
                sums = [(1 + feature.start, _slope(part, schema, at, weights[rows], *given))]
            else:
                sums = list(_changes(part, schema, at, weights[rows]))
            for term, each in sums:
                totals[term] = totals.get(term, 0) + each

    effects, errors = np.full((2, len(totals), len(lines)), np.nan)
    owners = {1 + term: at for at, each in shown for term in range(each.start, each.stop)}
    for row, (term, total) in enumerate(totals.items()):
        if left_out[term] or not total[0, 0]:
            continue
        effects[row] = total[:, 1] / total[:, 0]
        slopes = total[:, -len(found.theta) :] / total[:, :1]
        if not diverging[_touched(schema, owners[term], term, found.width)].any():
            errors[row] = np.sqrt(np.abs(((slopes @ found.covariance) * slopes).sum(axis=1)))
    return [term_names[term] for term in totals], effects, errors


def _span(feature: Feature) -> slice:
    return slice(1 + feature.start, 1 + feature.start + feature.width)


def _touched(schema: Schema, at: int, term: int, width: int) -> Mask:
    touched: Mask = np.arange(width) == term
    for pair in schema.interactions:
        touched[1 + pair.start : 1 + pair.stop] = at in pair[:2]
    return touched


def _pack(weights: Floats, effects: Floats, slopes: Floats) -> Floats:
    """For each class: the total weight, the effects' sum, and its gradient over every line."""
    count = len(slopes)
    packed: Floats = np.c_[
        np.full(count, weights.sum()), weights @ effects, slopes.reshape(count, -1)
    ]
    return packed


def _gradient(weights: Floats, by_logit: Floats, x: Floats) -> Floats:
    found: Floats = np.tensordot(by_logit * weights[:, None, None], x, (0, 0))
    return found


def _slope(part: _Rows, schema: Schema, at: int, weights: Floats, p: Floats, dp: Floats) -> Floats:
    """The derivative by a numeric column, through its interactions too."""
    features = schema.features
    start = features[at].start if features else at
    terms, rates = [1 + start], [np.ones((len(p), 1))]
    if features and features[at].has_missing:
        weights = weights * (1 - part.x[:, features[at].stop])
    for pair in schema.interactions:
        for this, other in (pair[:2], pair[1::-1]):
            if this == at:
                terms += range(1 + pair.start, 1 + pair.stop)
                rates.append(part.raw(_span(features[other])))
    rate = np.hstack(rates)
    moves = rate @ part.lines[:, terms].T
    moves -= (p * moves).sum(axis=1, keepdims=True)
    effects = p * moves
    slopes = _gradient(weights, dp * moves[:, :, None] - p[:, :, None] * effects[:, None], part.x)
    np.add.at(np.moveaxis(slopes, -1, 0), terms, np.moveaxis(_gradient(weights, dp, rate), -1, 0))
    return _pack(weights, effects, slopes)


def _changes(part: _Rows, schema: Schema, at: int, weights: Floats) -> Iterator[tuple[int, Floats]]:
    """The change from giving every row the reference level to giving it each other level."""
    feature = schema.features[at]
    span = _span(feature)
    part = part._replace(x=part.x.copy())

    def at_level(term: int) -> Floats:
        part.x[:, span] = np.arange(span.start, span.stop) == term
        for pair in schema.interactions:
            if at in pair[:2]:
                first, second = (part.raw(_span(schema.features[each])) for each in pair[:2])
                products = (second[:, :, None] * first[:, None, :]).reshape(len(first), -1)
                crossed = slice(1 + pair.start, 1 + pair.stop)
                part.x[:, crossed] = products - part.center[crossed]
        p, dp = part.probabilities()
        return _pack(weights, p, _gradient(weights, dp, part.x))

    first = span.start - (feature.reference is not None)
    base = at_level(first)
    base[:, 0] = 0
    for term in range(first + 1, span.stop):
        yield term, at_level(term) - base
