"""Figures on the scale of probability, with standard errors by the delta method."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastlogit._data.design import Design
from fastlogit._data.encoding import Encoding, Product
from fastlogit._data.schema import Schema
from fastlogit._inference.estimate import Estimate
from fastlogit._inference.maximum import is_identified
from fastlogit._sources.products import chunks
from fastlogit._typing import Floats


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
    center: Floats  # (1 + terms,), with 0 for the intercept.
    theta: Floats  # (classes, 1 + terms). Of two classes, the first has zeros.
    offset: Floats | float

    def uncentred(self, terms: slice) -> Floats:
        return self.x[:, terms] + self.center[terms]

    def probabilities(self) -> tuple[Floats, Floats]:
        """Each row's probabilities, and their derivatives by each logit."""
        logits = self.x @ self.theta.T
        logits[:, -1] += self.offset
        p = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        return p, p[:, :, None] * (np.eye(p.shape[1]) - p[:, None, :])


class _Column(NamedTuple):
    """An input column, and the terms that depend on it."""

    position: int  # Of the column, and so of the variable that reads it as it stands.
    products: list[Product]  # Those that have this variable. The main effect is the first.
    indicator: int | None  # The position in x of the term that marks a missing number.


def marginal_effects(
    found: Estimate, schema: Schema, design: Design, weights: Floats, offset: Floats | None
) -> tuple[list[str], Floats, Floats]:
    """Names, and the average effects and their errors, shaped (names, classes)."""
    theta = found.theta.reshape(-1, found.width)
    theta = np.vstack([np.zeros(found.width), theta]) if len(theta) == 1 else theta
    center, left_out = np.r_[0.0, found.center], found.left_out()
    diverging = np.asarray(found.diverging().reshape(-1, found.width).any(axis=0))
    term_names, encoding = ["intercept", *schema.term_names()], schema.encoding
    shown = [
        column
        for column in _columns(encoding, schema.n_features)
        if encoding.variables[column.position].width
        and (found.excluded is None or not found.excluded[1 + column.products[0].start])
    ]
    totals: dict[int, Floats] = {}
    owners: dict[int, _Column] = {}
    for rows, x in chunks(design, found.center):
        part = _Rows(
            x=x, center=center, theta=theta, offset=0.0 if offset is None else offset[rows]
        )
        fitted = part.probabilities()
        for column in shown:
            if encoding.variables[column.position].kind == "number":
                sums = [_derivative(part, encoding, column, weights[rows], *fitted)]
            else:
                sums = list(_differences(part, encoding, column, weights[rows]))
            for term, each in sums:
                totals[term], owners[term] = totals.get(term, 0) + each, column

    effects, errors = np.full((2, len(totals), len(theta)), np.nan)
    for row, (term, total) in enumerate(totals.items()):
        if left_out[term] or not total[0, 0]:
            continue
        effects[row] = total[:, 1] / total[:, 0]
        gradient = total[:, -len(found.theta) :] / total[:, :1]
        interactions = owners[term].products[1:]
        if not (diverging[term] or any(diverging[_span(each)].any() for each in interactions)):
            errors[row] = np.sqrt(found.centered_covariance().variances(gradient))
    return [term_names[term] for term in totals], effects, errors


def _columns(encoding: Encoding, n_columns: int) -> list[_Column]:
    products: list[list[Product]] = [[] for _ in encoding.variables]
    for product in encoding.products:
        for at in set(product.variables):
            products[at].append(product)
    indicators = {
        variable.column: 1 + encoding.main_effects[at].start
        for at, variable in enumerate(encoding.variables)
        if variable.kind == "is_missing"
    }
    return [
        _Column(position=at, products=products[at], indicator=indicators.get(at))
        for at in range(n_columns)
    ]


def _span(product: Product) -> slice:
    """The product's terms in x, which starts with the intercept."""
    return slice(1 + product.start, 1 + product.stop)


def _multiply(part: _Rows, encoding: Encoding, variables: Sequence[int]) -> Floats:
    """The uncentred terms of a product of these variables, from their main effects in x."""
    if not variables:
        return np.ones((len(part.x), 1))
    terms, *others = (part.uncentred(_span(encoding.main_effects[at])) for at in variables)
    for other in others:
        terms = (other[:, :, None] * terms[:, None, :]).reshape(len(terms), -1)
    return terms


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
    part: _Rows, encoding: Encoding, column: _Column, weights: Floats, p: Floats, dp: Floats
) -> tuple[int, Floats]:
    """A numeric column's term, and the `_sums` of the derivative by it, interactions included."""
    if column.indicator is not None:  # A row that lacks the number has no derivative by it.
        weights = weights * (1 - part.x[:, column.indicator])
    terms: list[int] = []
    blocks = []
    for start, stop, variables, _ in column.products:
        for at, variable in enumerate(variables):  # By the product rule, a square counts twice.
            if variable == column.position:
                terms += range(1 + start, 1 + stop)
                blocks.append(_multiply(part, encoding, variables[:at] + variables[at + 1 :]))
    d_terms = np.hstack(blocks)
    d_logits = d_terms @ part.theta[:, terms].T
    d_logits -= (p * d_logits).sum(axis=1, keepdims=True)
    effects = p * d_logits
    # The effects depend on θ through the probabilities, and directly through `d_logits`.
    by_logit = dp * d_logits[:, :, None] - p[:, :, None] * effects[:, None]
    gradient, direct = _gradient(weights, by_logit, part.x), _gradient(weights, dp, d_terms)
    np.add.at(np.moveaxis(gradient, -1, 0), terms, np.moveaxis(direct, -1, 0))
    return terms[0], _sums(weights, effects, gradient)


def _differences(
    part: _Rows, encoding: Encoding, column: _Column, weights: Floats
) -> Iterator[tuple[int, Floats]]:
    """Each level's term, and the `_sums` of the change from the reference level to that one."""
    main_effect, *interactions = column.products
    span = _span(main_effect)
    part = part._replace(x=part.x.copy())

    def at_level(term: int) -> Floats:
        part.x[:, span] = np.arange(span.start, span.stop) == term
        for product in interactions:
            terms = _span(product)
            part.x[:, terms] = _multiply(part, encoding, product.variables) - part.center[terms]
        p, dp = part.probabilities()
        return _sums(weights, p, _gradient(weights, dp, part.x))

    # The reference has no term, so a position before the span selects it.
    first = span.start - (encoding.variables[column.position].reference is not None)
    base = at_level(first)
    base[:, 0] = 0  # The total weight must survive the subtraction.
    for term in range(first + 1, span.stop):
        yield term, at_level(term) - base
