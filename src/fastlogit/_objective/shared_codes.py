"""Aliasing beside a code, such as 2147483647, that several rows share.

A relation may be off by a share `RESOLUTION` of its terms, which beside a code is more than the
ordinary values. But equal values have equal errors. So it must also hold among the differences of
the rows with the code, in which the code cancels.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from fastlogit._kernels.passes import magnitude_ranges
from fastlogit._objective.null_space import (
    RESOLUTION,
    STORED_SHARE,
    NullSpace,
    PairVariations,
    Variation,
    null_space_of,
)
from fastlogit._objective.pairs import Compensated, PairCurvature, Pairs
from fastlogit._sources.view import Greatest
from fastlogit._typing import Floats, Indices, Mask


class DesignVariations(PairVariations):
    """Of pairs whose margins are x · θ, as `as_design` gives them."""

    def null_space(self, order: Indices) -> NullSpace:
        found = super().null_space(order)
        if not len(found.directions):
            return found
        sizes = self.magnitudes
        parts = np.abs(found.directions) * sizes.greatest * sizes.spans_widely()
        candidates = [found]
        for term in np.unique(parts.argmax(axis=1)[parts.any(axis=1)]).tolist():
            if variation := self._with_differences(term):
                directions, dependent = null_space_of(variation, np.append(len(parts[0]), order))
                candidates.append(NullSpace(directions[:, :-1], dependent[:-1]))
        return self.most_independent(candidates, order)

    def _with_differences(self, term: int) -> Variation | None:
        """All the rows, and then again those where this term is greatest, if there are several."""
        code, scales = self.magnitudes.greatest[term], self.magnitudes.middle()
        weight = (1 + STORED_SHARE * code / scales[term]) ** -2
        weigh = partial(_rows_with, term, code, weight)
        count, extremes = self.pairs.then(weigh).total(_count_and_extremes)
        if count < 2:
            return None
        coded, (least, greatest) = self.under(weigh), np.abs(extremes.values)
        means = coded.gram[0] / coded.gram[0, 0] + np.append(0, self.center)
        # The magnitudes are equal, and the mean shows that the signs are.
        is_shared = (least == greatest) & (np.abs(means) >= greatest * (1 - 1 / count))
        is_shared[0] = False
        return _stacked(self.weighted(scales), coded, is_shared)


def _rows_with(term: int, size: float, weight: float, pairs: Pairs) -> PairCurvature:
    unit = np.zeros(1 + len(pairs.center))
    unit[term] = 1
    values = pairs._replace(center=0 * pairs.center).margins(unit)
    return PairCurvature(pairs, weight * (pairs.live & (np.abs(values) == size)))


def _count_and_extremes(rows: PairCurvature) -> tuple[int, Greatest]:
    least, _, greatest, *_ = magnitude_ranges(rows.pairs.block.rows, rows.direct[0])
    count = int(np.count_nonzero(rows.direct))
    return count, Greatest(np.array([-least if count else -np.inf + greatest, greatest]))


def _stacked(every: Variation, coded: Variation, is_shared: Mask) -> Variation:
    """The coded rows have an intercept of their own, last in θ, for the terms that they share."""
    size, varies = len(is_shared), ~is_shared
    swapped = np.r_[size, 1:size, 0]

    def both(first: Floats, second: Floats) -> Floats:
        found: Floats = np.pad(first, (0, 1))
        found += np.pad(second, (0, 1))[np.ix_(*[swapped] * second.ndim)]
        return found

    def multiply(vector: Floats) -> Compensated:
        first, zeros = every.multiply(vector[:-1]), np.zeros(size)
        second = coded.multiply(vector[swapped[:-1]] * varies)
        lows = both(first.low, second.low * varies)
        return Compensated(both(first.high, zeros), lows) + both(zeros, second.high * varies)

    # A shared value may still hide what was added to it, by the rounding of its stored type.
    cancelled = RESOLUTION * np.sqrt(np.abs(coded.gram.diagonal())) * is_shared
    rounding = None
    if every.rounding is not None and coded.rounding is not None:
        rounding = both(every.rounding, coded.rounding)
    gram = both(every.gram, coded.gram * np.outer(varies, varies))
    noise = both(every.noise, coded.noise - cancelled)
    return Variation(gram, multiply, noise, rounding, every.least_part)
