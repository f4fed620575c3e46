"""How the terms vary within groups. The groups determine any combination that does not."""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np

from fastlogit._objective.null_space import (
    EXACT_RESOLUTION,
    RESOLUTION,
    STORED_ROUNDINGS,
    STORED_SHARE,
    Magnitudes,
    NullSpace,
    Variation,
    Variations,
    float32_rounding,
    magnitudes_of,
)
from fastlogit._objective.pairs import Compensated
from fastlogit._sources.grouped import GroupedSource, as_curvature, with_intercept
from fastlogit._sources.products import gram, sums_and_squares
from fastlogit._typing import Floats, Indices


class GroupedVariations(Variations):
    def __init__(self, source: GroupedSource, exact: bool = False) -> None:
        self.source, self.exact = source, exact

    @cached_property
    def magnitudes(self) -> Magnitudes:  # type: ignore[override]
        return magnitudes_of(self.source.block)

    def null_space(self, order: Indices) -> NullSpace:
        if sample := self.source.some_groups():  # What varies in some groups varies in all.
            found = GroupedVariations(sample, self.exact).null_space(order)
            if not found.dependent.any():
                return found
        return super().null_space(order)

    def _leveled_weights(self, scales: Floats) -> Floats:
        """Only differences within a group count, so a code that all its rows share is no size."""
        source = self.source
        with np.errstate(over="ignore"):  # Such a row gets no weight.
            sizes = source.sizes_of_terms(np.minimum(1 / scales, 1e150))
            least = np.full(source.groups.max() + 1, np.finfo(float).max)
            np.minimum.at(least, source.groups[source.kept], sizes[source.kept])
            excess = np.maximum(sizes - least[source.groups], 0)
            weights: Floats = source.kept / (1 + excess + STORED_SHARE * sizes) ** 2
        return weights

    def weighted(self, scales: Floats | None) -> Variation:
        source, block = self.source, self.source.block
        weights = source.kept.astype(float) if scales is None else self._leveled_weights(scales)
        spread = source.spread if scales is None else source.spread_with(weights)
        within, norms = spread.gram, spread.norms
        noise, rounding = EXACT_RESOLUTION * with_intercept(norms), None
        if not self.exact:
            rows, zeros = None, np.zeros(len(within))
            if 4 * np.count_nonzero(source.kept) < len(weights):
                rows = np.flatnonzero(source.kept)
                weights = weights[rows]
            epsilon = with_intercept(block.design.epsilons())
            stored = np.sqrt(sums_and_squares(block, zeros, weights, rows)[1])
            noise = RESOLUTION * with_intercept(norms) + STORED_ROUNDINGS * epsilon * stored
            uncentred = partial(gram, block, zeros, weights, None, rows)
            rounding = float32_rounding(uncentred, epsilon, block.design.multiples)
        # A pivot is judged beside its own column, which would pass one that is nothing but noise.
        varies = within.diagonal() > noise[1:] ** 2
        matrix = as_curvature(within * np.outer(varies, varies), "full")
        assert matrix is not None

        mask = np.append(False, varies)

        def times(vector: Floats) -> Compensated:
            high, low = spread.multiply_exactly(vector * mask)
            return Compensated(high * mask, low * mask)

        def times_plainly(vector: Floats) -> Compensated:
            product = with_intercept(spread.multiply(vector[1:] * varies))
            return Compensated(product * mask, 0 * vector)

        return Variation(matrix[0], times, noise, rounding, EXACT_RESOLUTION, times_plainly)
