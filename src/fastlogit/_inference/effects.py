"""Average marginal effects, with standard errors by the delta method.

An average over rows is kept as *sums*, with a row for each output: the weighted sum of the output's
probability, or of its rate of change, and then the gradient of that sum by θ. Each effect takes a
few passes of the kernels, which cost the table's columns and not its terms.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from fastlogit._data.changes import Change, Scenario
from fastlogit._data.design import Design
from fastlogit._inference.determined import breaks_relations
from fastlogit._inference.estimate import Estimate
from fastlogit._inference.rivals import Rivals
from fastlogit._kernels.rows import Rows
from fastlogit._sources.predict import predict
from fastlogit._sources.products import row_sums
from fastlogit._typing import Codes, Floats, Indices


class Population(NamedTuple):
    """What the rows that are averaged over have beside their terms."""

    weights: Floats
    offset: Floats | None
    n_threads: int | None
    strata: Codes | None = None  # of a conditional logit, in which a change is to one row at a time
    inspect: Callable[[Design], None] | None = None  # with groups, warns of undetermined rows


class Averages:
    """The sums of one design. They are NaN if the data do not determine a row that has weight."""

    def __init__(
        self, found: Estimate, design: Design, population: Population, rivals: Rivals | None = None
    ) -> None:
        self.found, self.design, self.rows, self.rivals = found, design, Rows(design), rivals
        self.weights, offset, self.n_threads = population[:3]
        if rivals is not None:
            offset = -rivals.logits if offset is None else offset - rivals.logits
        self.probabilities = predict(
            design, found.center, found.theta, "probabilities", offset, self.n_threads
        )
        self.shape = found.likelihood.n_outputs, 1 + len(found.theta)
        self.known = self._known(design, intercept=1.0)

    def _known(self, design: Design, intercept: float) -> float:
        if self.found.relations is None or self.found.grouping:
            return 1.0
        return (
            np.nan if self.weights[breaks_relations(self.found, design, intercept)].any() else 1.0
        )

    def _by_theta(self, rows: Rows, center: Floats, weights: Floats, by_logit: Floats) -> Floats:
        """The chain rule, from derivatives by each row's logits to their weighted sum by θ."""
        gradient = np.zeros((self.shape[0], self.found.width))
        for output in self.found.likelihood.equations:
            gradient[output] = row_sums(rows, center, weights * by_logit[:, output], self.n_threads)
        if self.rivals is not None and rows is self.rows:
            gradient[0] -= self.rivals.gradient(weights * by_logit[:, 0])
        return gradient

    def of_probabilities(self) -> Floats:
        found, sums = self.found, np.empty(self.shape)
        sums[:, 0] = np.einsum("i,ia->a", self.weights, self.probabilities[:, -len(sums) :])
        for output, row in enumerate(sums):
            jacobian = found.likelihood.jacobian(self.probabilities, output)
            row[1:] = self._by_theta(self.rows, found.center, self.weights, jacobian).ravel()
        return self.known * sums

    def _of_moves(self, moves: Floats, weights: Floats) -> Floats:
        """Of the rate of change as the logits move, as if those moves did not depend on θ."""
        found, sums = self.found, np.empty(self.shape)
        for output, row in enumerate(sums):
            rates, by_logit = found.likelihood.slope(self.probabilities, moves, output)
            row[0] = np.einsum("i,i->", weights, rates)
            row[1:] = self._by_theta(self.rows, found.center, weights, by_logit).ravel()
        return self.known * sums

    @cached_property
    def _of_each_logit(self) -> Floats:
        """`_of_moves` for a unit move of each logit, shaped (logits, *shape)."""
        return np.array(
            [self._of_moves(unit[None], self.weights) for unit in np.eye(self.shape[0])]
        )

    def of_term(self, term: int) -> Floats:
        """Of the derivative by a column that is one term and no more. All such share passes."""
        found = self.found
        coefficients = found.theta[1 + term :: found.width]
        sums: Floats = np.einsum("b,bap->ap", coefficients, self._of_each_logit)
        sums[:, 2 + term :: found.width] += self._of_each_logit[:, :, 0].T
        is_tied = found.relations is not None and found.relations[:, 1 + term].any()
        return np.nan * sums if is_tied else sums

    def of_slopes(self, slopes: Design, weights: Floats) -> Floats:
        """Of the derivative by a column, given that of each term."""
        found, zeros = self.found, np.zeros(slopes.n_terms)
        try:
            slopes.check_finite()
        except ValueError:  # A root has an infinite slope at 0.
            return np.full(self.shape, np.nan)
        is_term = np.arange(len(found.theta)) % found.width > 0
        moves = predict(slopes, zeros, found.theta * is_term, "logits", None, self.n_threads)
        sums, rows = self._of_moves(moves.reshape(slopes.n_rows, -1), weights), Rows(slopes)
        for output, row in enumerate(sums):
            jacobian = found.likelihood.jacobian(self.probabilities, output)
            row[1:] += self._by_theta(rows, zeros, weights, jacobian).ravel() * is_term
        return self._known(slopes, intercept=0.0) * sums


def average_effects(
    found: Estimate,
    rows: Scenario | Design,
    population: Population,
    changes: Mapping[Change, Indices],
) -> tuple[Floats, Floats]:
    """The effects and their errors, each shaped (outputs, changes).

    `changes` gives the terms that each moves. The `rows` of a plain schema may be a design.
    """
    scenario, design = (rows, rows.design()) if isinstance(rows, Scenario) else (None, rows)
    design.check_finite()
    weights, offset, n_threads, strata, inspect = population
    if inspect is not None:
        inspect(design)
    rivals = None if strata is None else Rivals(found, design, offset, strata, n_threads)
    as_given, total = cache(partial(Averages, found, design, population, rivals)), weights.sum()

    def mean(changed: Design) -> Floats:
        return Averages(found, changed, population, rivals).of_probabilities() / total  # type: ignore[no-any-return]

    @cache
    def at_slot(variable: int, slot: int) -> Floats:
        assert scenario is not None
        return mean(scenario.design_at(variable, slot, design))

    def effect(change: Change) -> Floats:
        _, at, slot, base = change
        if scenario is None or (slot is None and scenario.is_one_term(at)):
            return as_given().of_term(changes[change][0]) / total  # type: ignore[no-any-return]
        if slot is None:  # A row that lacks a number has no derivative by it.
            counted = weights * scenario.has_number(at)
            return as_given().of_slopes(scenario.slopes(at), counted) / (counted.sum() or np.nan)
        if scenario.schema.encoding.variables[at].kind in ("level", "bin"):
            return at_slot(at, slot) - at_slot(at, base)
        before, after = scenario.either_side(change)
        return mean(after.design()) - mean(before.design())

    shape = len(changes), found.likelihood.n_outputs, 1 + len(found.theta)
    means = np.reshape([effect(change) for change in changes], shape)
    gradients = means[..., 1:].reshape(-1, len(found.theta))
    errors = np.full(shape[:2], np.nan)
    if found.has_errors:
        errors = np.sqrt(found.variances(gradients)).reshape(shape[:2])
    left_out = found.left_out()[1:]
    if found.flat is not None:
        diverging = np.asarray(found.diverging().reshape(-1, found.width).any(axis=0))[1:]
        errors[[diverging[terms].any() for terms in changes.values()]] = np.nan
    is_aliased = [left_out[terms[0]] for terms in changes.values()]
    if found.grouping and found.relations is not None:
        is_aliased = [found.relations[:, 1 + terms].any() for terms in changes.values()]
    means[is_aliased] = errors[is_aliased] = np.nan
    return means[..., 0].T, errors.T


def mean_probabilities(
    found: Estimate, design: Design, population: Population
) -> tuple[Floats, Floats]:
    """Each output's probability, averaged over the rows, and its standard error."""
    means = Averages(found, design, population).of_probabilities() / population.weights.sum()
    return means[:, 0], np.sqrt(found.variances(means[:, 1:]))
