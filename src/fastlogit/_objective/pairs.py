"""A block's rows as pairs of a row's own class and a rival, with products that keep their digits.

A pair's margin is the own class's logit less the rival's. With K classes, an array over the pairs
is shaped (K - 1, rows). Rows with huge values make margins the difference of huge terms, so these
products are compensated: they are computed with twice the precision, and rounded once.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.passes import pair_margins, pair_sums
from fastlogit._objective.likelihood import likelihood_of
from fastlogit._sources.products import gram, row_weights, sums_and_squares
from fastlogit._sources.source import Block, Source
from fastlogit._sources.view import View, blocks_of
from fastlogit._typing import Codes, Floats, Indices, Mask


class Compensated:
    """A vector held as the sum `high` + `low`, with twice the precision of float64."""

    def __init__(self, high: Floats, low: Floats) -> None:
        self.high, self.low = high, low

    def __add__(self, other: Compensated | Floats) -> Compensated:
        high, low = (other.high, other.low) if isinstance(other, Compensated) else (other, 0.0)
        # Knuth's TwoSum finds the rounding error of this addition.
        total = self.high + high
        added = total - self.high
        return Compensated(total, self.low + low + ((self.high - (total - added)) + (high - added)))

    def __getitem__(self, places: Indices | slice) -> Compensated:
        return Compensated(self.high[places], self.low[places])

    def rounded(self) -> Floats:
        return self.high + self.low


class Pairs(NamedTuple):
    block: Block
    center: Floats
    own: Codes
    shares: Floats | float  # the rival's share of the row, which is 0 but with trials
    weights: Floats
    live: Mask  # the pairs that count: their row has weight, and separation has not ruled them out

    def margins(self, theta: Floats, with_offset: bool = False) -> Floats:
        margins = pair_margins(self.block.rows, self.own, self.center, theta)
        if with_offset and self.block.offset is not None:
            margins += (2 * self.own - 1) * self.block.offset
        return margins

    def magnitudes(self, theta: Floats) -> Floats:
        """The sum of the sizes of the terms in each margin."""
        return pair_margins(self.block.rows, self.own, self.center, theta, True)

    def transposed(self, factors: Floats) -> Compensated:
        """The gradient of Σ factors × margins with respect to θ."""
        return Compensated(*pair_sums(self.block.rows, self.own, self.center, factors))

    def by_class(self, rivals: Floats, own: Floats | float) -> Floats:
        """Values for the rivals and for the own class, arranged as (classes, rows)."""
        arranged = np.empty((len(rivals) + 1, len(self.own)))
        for k, row in enumerate(arranged):
            others = np.where(self.own > k, rivals[min(k, len(rivals) - 1)], rivals[k - 1])
            row[:] = np.where(self.own == k, own, others)
        return arranged


def pairs_of(source: Source, center: Floats) -> View[Pairs]:
    return blocks_of(source).then(partial(_pairs, center))


def _pairs(center: Floats, block: Block) -> Pairs:
    likelihood, weights = likelihood_of(block.n_outputs), row_weights(block)
    own, shares = likelihood.own_classes(block)
    live = np.broadcast_to(weights > 0, (likelihood.n_equations, len(own)))
    return Pairs(block, center, own, shares, weights, live)


class PairCurvature(NamedTuple):
    """For each row, a quadratic form in its margins: diag(`direct`) + `scale` (diag(p) - p pᵀ).

    p holds the rivals' probabilities. Summed over the rows, the forms make a matrix over θ.
    """

    pairs: Pairs
    direct: Floats
    scale: Floats | float = 0.0
    rivals: Floats | None = None
    own: Floats | float = 0.0  # the own class's probability

    def times(self, moves: Floats) -> Floats:
        product, p = self.direct * moves, self.rivals
        if p is not None:
            spread = self.own * moves
            if len(p) > 1:
                spread += p.sum(axis=0) * moves - (p * moves).sum(axis=0)
            product += self.scale * p * spread
        return product

    def product(self, vector: Floats) -> tuple[Compensated]:
        """The matrix times a vector."""
        return (self.pairs.transposed(self.times(self.pairs.margins(vector))),)

    def matrix(self, terms: Indices | None = None) -> tuple[Floats]:
        """The matrix over the intercepts and `terms`, or all of them, in plain float64."""
        block, center, own = self.pairs[:3]
        if len(self.direct) == 1:
            return (gram(block, center, self.times(np.ones(1))[0], terms),)
        direct, p = self._by_class()
        n_classes, width = len(direct), 1 + len(center if terms is None else terms)
        matrix = np.zeros((n_classes, width, n_classes, width))
        for a in range(n_classes):
            for b in range(a):
                weights = self.scale * p[a] * p[b] + direct[b] * (own == a) + direct[a] * (own == b)
                part = gram(block, center, weights, terms)
                matrix[a, :, a] += part
                matrix[b, :, b] += part
                matrix[a, :, b] = matrix[b, :, a] = -part
        return (matrix.reshape(n_classes * width, -1),)

    def moments(self) -> tuple[Floats]:
        """The matrix's diagonal, as `Curvature.moments` gives it."""
        block, center, own = self.pairs[:3]
        direct, p = self._by_class()
        sums = []
        for k in range(len(direct) - block.n_outputs, len(direct)):
            weights = self.scale * p[k] * np.delete(p, k, axis=0).sum(axis=0)
            weights += np.where(own == k, self.direct.sum(axis=0), direct[k])
            sums.append(sums_and_squares(block, center, weights))
        return (np.stack(sums, axis=1),)

    def _by_class(self) -> tuple[Floats, Floats]:
        rivals = np.zeros(self.direct.shape) if self.rivals is None else self.rivals
        return self.pairs.by_class(self.direct, 0.0), self.pairs.by_class(rivals, self.own)
