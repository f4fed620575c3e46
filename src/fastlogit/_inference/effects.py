"""Average marginal effects, with standard errors by the delta method.

An average over rows is kept as *sums*, with a row for each output: the weighted sum of the output's
probability, or of its rate of change, and then the gradient of that sum by θ. Each effect takes a
few passes of the kernels, which cost the table's columns and not its terms.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastlogit._data.changes import Change, Scenario
from fastlogit._data.design import Design, Factor
from fastlogit._data.encoding import Encoding
from fastlogit._inference.determined import breaks_relations
from fastlogit._inference.estimate import Estimate
from fastlogit._inference.rivals import Rivals
from fastlogit._kernels.passes import TransposedProduct, elementwise
from fastlogit._kernels.rows import Rows
from fastlogit._sources.predict import predict
from fastlogit._sources.products import row_sums
from fastlogit._typing import Codes, Floats, Indices

MOST_SHARED_LOGITS = 2**16  # half a megabyte, which the second-level cache holds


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
        self.settings = offset, self.n_threads
        self.shape = found.likelihood.n_outputs, 1 + len(found.theta)

    @cached_property
    def probabilities(self) -> Floats:
        center, theta = self.found.center, self.found.theta
        return predict(self.design, center, theta, "probabilities", *self.settings)

    @cached_property
    def known(self) -> float:
        return self._known(self.design, intercept=1.0)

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

    def of_terms(self, terms: Indices) -> Floats:
        """Of the derivative by each of some columns that are one term and no more."""
        found, n_outputs = self.found, self.shape[0]
        sums = np.zeros((len(terms), *self.shape))
        for output, unit in enumerate(np.eye(n_outputs)):
            of_logit = self._of_moves(unit[None], self.weights)
            places = output * found.width + 1 + terms
            sums += found.theta[places, None, None] * of_logit
            sums[np.arange(len(terms)), :, 1 + places] += of_logit[:, 0]
        if found.relations is not None:
            sums[found.relations[:, 1 + terms].any(axis=0)] = np.nan
        return sums

    def of_levels(self, levels: list[tuple[Factor, int]]) -> Floats:
        """For two classes, `of_probabilities` with all rows at one slot of a factor, for each pair.

        The factors must be all that their columns are part of. A slot then only shifts the logits,
        so many slots share a pass.
        """
        found, weights = self.found, self.weights
        logits = predict(self.design, found.center, found.theta, "logits", *self.settings)
        coef = np.append(found.theta[1:], 0)  # The last is for term -1, which stands for none.
        sums, last = np.empty((len(levels), self.shape[1])), None
        length = max(1, MOST_SHARED_LOGITS // len(logits))
        for first in range(0, len(levels), length):
            chosen, part = levels[first : first + length], sums[first : first + length]
            shifted = np.empty((len(chosen), len(logits)))
            for (factor, slot), row in zip(chosen, shifted, strict=True):
                if factor is not last:
                    last, without = factor, logits - coef.take(factor.terms)
                np.add(without, coef[factor.start + slot if slot >= 0 else -1], out=row)
            weighted = elementwise("sigmoid", shifted) * weights
            part[:, 0] = weighted.sum(axis=1)
            weighted *= elementwise("sigmoid", -shifted)
            product = TransposedProduct(self.rows, found.center, weighted).run(self.n_threads)[1]
            part[:, 1:] = product.reshape(len(chosen), -1)
        for ((start, stop, *_), slot), gradient in zip(levels, sums[:, 1:], strict=True):
            gradient[1 + start : 1 + stop] = -gradient[0] * found.center[start:stop]
            if slot >= 0:
                gradient[1 + start + slot] += gradient[0]
        return sums[:, None]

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
    as_given, total = Averages(found, design, population, rivals), weights.sum()

    def mean(changed: Design) -> Floats:
        means: Floats = Averages(found, changed, population, rivals).of_probabilities() / total
        return means

    at_slots: dict[tuple[int, int], Floats] = {}
    if scenario and rivals is None and found.relations is None and not found.likelihood.has_gauge:
        levels = _lone_levels(scenario.schema.encoding, design, changes)
        if levels:
            sums = as_given.of_levels([(factor, slot) for (_, slot), factor in levels.items()])
            at_slots.update(zip(levels, sums / total, strict=True))

    def at_slot(variable: int, slot: int) -> Floats:
        assert scenario is not None
        if (variable, slot) not in at_slots:
            at_slots[variable, slot] = mean(scenario.design_at(variable, slot, design))
        return at_slots[variable, slot]

    def effect(change: Change) -> Floats:
        assert scenario is not None
        _, at, slot, base = change
        if slot is None:  # A row that lacks a number has no derivative by it.
            counted = weights * scenario.has_number(at)
            return as_given.of_slopes(scenario.slopes(at), counted) / (counted.sum() or np.nan)
        if scenario.schema.encoding.variables[at].kind in ("level", "bin"):
            return at_slot(at, slot) - at_slot(at, base)
        before, after = scenario.either_side(change)
        return mean(after.design()) - mean(before.design())

    shape = len(changes), found.likelihood.n_outputs, 1 + len(found.theta)
    means, single_terms = np.empty(shape), {}
    for place, (change, terms) in enumerate(changes.items()):
        if scenario is None or (change.slot is None and scenario.is_one_term(change.variable)):
            single_terms[place] = terms[0]
        else:
            means[place] = effect(change)
    if single_terms:
        means[list(single_terms)] = as_given.of_terms(np.array([*single_terms.values()])) / total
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
    if any(is_aliased):
        means[is_aliased] = errors[is_aliased] = np.nan
    return means[..., 0].T, errors.T


def _lone_levels(
    encoding: Encoding, design: Design, changes: Iterable[Change]
) -> dict[tuple[int, int], Factor]:
    """By (variable, slot), the factor of each step's ends, if the variable is in no cross."""
    crossed = {at for cross in encoding.crosses for each in cross for at in each.variables}
    factors, found = {each.start: each for each in design.factors}, {}
    for _, at, slot, base in changes:
        own = None if at in crossed else encoding.main_effects.get(at)
        if slot is not None and own is not None and own.start in factors:
            found[at, base] = found[at, slot] = factors[own.start]
    return found


def mean_probabilities(
    found: Estimate, design: Design, population: Population
) -> tuple[Floats, Floats]:
    """Each output's probability, averaged over the rows, and its standard error."""
    means = Averages(found, design, population).of_probabilities() / population.weights.sum()
    return means[:, 0], np.sqrt(found.variances(means[:, 1:]))
