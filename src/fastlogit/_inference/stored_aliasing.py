"""Aliased terms, including float32 ones that repeat earlier terms but for their rounding.

Near 2000, float32 rounds by 1e-4. If a column that varies by 1 is a sum of such values, that leaves
a part of it which is far above float64's rounding. `Aliasing` looks only at pivots that float64
leaves in doubt, and so passes it. By the same token, a plain Cholesky factor measures that part.
"""

from __future__ import annotations

import numpy as np

from fastlogit._kernels.linalg import Cholesky
from fastlogit._objective.aliasing import Aliasing
from fastlogit._objective.curvature import LEAST_PIVOT
from fastlogit._objective.grouped_aliasing import GroupedAliasing
from fastlogit._objective.null_space import STORED_ROUNDINGS, NullSpace
from fastlogit._sources.grouped import GroupedSource, with_intercept
from fastlogit._sources.source import Block, Source
from fastlogit._typing import Floats, Indices, Mask

# The root mean square of a rounding error is at most 0.29 of a type's epsilon, times the value.
# Twice that finds sums of a few columns, and spares the square of a year that takes five values.
ROUNDING = 0.6
# A term that keeps more than this share of its sum of squares is never taken for rounding. Only
# float32 values that vary by less than four millionths of their size would lose so much.
LARGEST_SHARE = 1e-3


def may_hold_float32(source: Source) -> bool:
    """Batches and partitions would need a pass to tell."""
    rows = source.block if isinstance(source, GroupedSource) else source
    if not isinstance(rows, Block):
        return True
    return bool((rows.design.epsilons() > np.finfo(np.float64).eps).any())


class StoredAliasing:
    """As `Aliasing`, for any source."""

    def __init__(self, source: Source, center: Floats, order: Indices | None = None) -> None:
        self.exact: Aliasing | GroupedAliasing
        if isinstance(source, GroupedSource):
            self.exact, self.has_float32 = GroupedAliasing(source, order), may_hold_float32(source)
        else:
            self.exact = Aliasing(source, center, order)
            self.has_float32 = self.exact.magnitudes.epsilon.max() > np.finfo(np.float64).eps
        self.center = self.exact.center

    def among(self, left_out: Mask, last: Mask | None = None) -> NullSpace:
        """The aliased terms of the model that lacks those `left_out`, and then gains the `last`."""
        found = self.exact.among(left_out, last)
        if not self.has_float32:
            return found
        order = self.exact.order[~left_out[self.exact.order]]
        if last is not None:
            order = np.append(order, np.flatnonzero(last))
        directions = dict(zip(np.flatnonzero(found.dependent), found.directions, strict=True))
        directions |= _rounded_repeats(*self._gram_and_noise(), order[~found.dependent[order]])
        terms, dependent = sorted(directions), found.dependent.copy()
        dependent[terms] = True
        rows = np.array([directions[at] for at in terms]).reshape(-1, len(dependent))
        return NullSpace(rows, dependent)

    def relations(self, aliased: NullSpace) -> Floats | None:
        """Those within groups say nothing of a new row, so there are none."""
        return self.exact.relations(aliased) if isinstance(self.exact, Aliasing) else None

    def _gram_and_noise(self) -> tuple[Floats, Floats]:
        """Over the intercept and the terms. The noise is the norm of each one's rounding errors."""
        if isinstance(self.exact, GroupedAliasing):
            gram, _, noise = self.exact.source.variation
            return np.pad(gram, (1, 0)), with_intercept(noise * (ROUNDING / STORED_ROUNDINGS))
        norms = np.sqrt(np.abs(self.exact.gram.diagonal()))
        stored = norms + norms[0] * np.abs(with_intercept(self.center))
        return self.exact.gram, ROUNDING * self.exact.magnitudes.epsilon * stored


def _rounded_repeats(gram: Floats, noise: Floats, order: Indices) -> dict[int, Floats]:
    """For each term in `order` that earlier ones match to within the noise, that relation."""
    matrix, variances = gram.take(order, axis=0).take(order, axis=1), np.square(noise[order])
    extra, found = np.zeros(len(order)), {}
    while len(order):
        factor = Cholesky(matrix, LEAST_PIVOT, True, extra)
        # A row of the inverse root is a relation, divided by the norm that it leaves. The columns
        # are rounded independently, so their errors add up as squares.
        squares = np.square(factor.inverse_root())
        repeats = (squares @ variances >= 1) & (squares @ matrix.diagonal() >= 1 / LARGEST_SHARE)
        if not repeats.any():
            break
        at = int(repeats.argmax())  # The later pivots were measured with this term still in.
        direction = found[int(order[at])] = np.zeros(len(gram))
        direction[order], extra[at] = factor.relation(at), -np.inf
    return found
