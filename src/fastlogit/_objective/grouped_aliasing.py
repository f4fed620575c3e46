"""How the terms vary within groups. The groups determine any combination that does not."""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np

from fastlogit._objective.null_space import (
    STORED_ROUNDINGS,
    Magnitudes,
    NullSpace,
    Variation,
    Variations,
    as_design,
    float32_rounding,
    leveled_weights,
    magnitudes_of,
)
from fastlogit._objective.pairs import Compensated, pairs_of
from fastlogit._sources.grouped import GroupedSource, as_curvature, with_intercept
from fastlogit._sources.products import gram, sums_and_squares
from fastlogit._typing import Floats, Indices

LEAST_PART = 1e-7  # of a relation's size; a term with less is in it only by the solver's error


class GroupedVariations(Variations):
    def __init__(self, source: GroupedSource) -> None:
        self.source = source

    @cached_property
    def magnitudes(self) -> Magnitudes:  # type: ignore[override]
        return magnitudes_of(self.source.block)

    def null_space(self, order: Indices) -> NullSpace:
        if sample := self.source.some_groups():  # What varies in some groups varies in all.
            found = GroupedVariations(sample).null_space(order)
            if not found.dependent.any():
                return found
        return super().null_space(order)

    def weighted(self, scales: Floats | None) -> Variation:
        source, block, weights = self.source, self.source.block, None
        if scales is not None:
            pairs = pairs_of(block, self.magnitudes.safe_center(block.outline.center))
            weights = pairs.then(as_design).then(partial(leveled_weights, scales)).held.direct[0]
        within, multiply, noise = source.spread if weights is None else source.spread_with(weights)
        kept, rows, zeros = source.kept, None, np.zeros(len(within))
        weights = kept.astype(np.float64) if weights is None else weights * kept
        if 4 * np.count_nonzero(kept) < len(kept):
            rows = np.flatnonzero(kept)
            weights = weights[rows]
        epsilon = with_intercept(block.design.epsilons())
        stored = np.sqrt(sums_and_squares(block, zeros, weights, rows)[1])
        noise = with_intercept(noise) + STORED_ROUNDINGS * epsilon * stored
        # A pivot is judged beside its own column, which would pass one that is nothing but noise.
        varies = within.diagonal() > noise[1:] ** 2
        matrix = as_curvature(within * np.outer(varies, varies), "full")
        assert matrix is not None

        def times(vector: Floats) -> Compensated:
            return Compensated(with_intercept(multiply(vector[1:] * varies) * varies), 0 * vector)

        uncentred = partial(gram, block, zeros, weights, None, rows)
        rounding = float32_rounding(uncentred, epsilon, block.design.multiples)
        return Variation(matrix[0], times, noise, rounding, LEAST_PART)
