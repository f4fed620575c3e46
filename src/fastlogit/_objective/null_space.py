"""Directions of θ that change no margin. Aliasing and separation are both found through them."""

from __future__ import annotations

from functools import partial
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.passes import magnitude_ranges
from fastlogit._objective.pairs import Compensated, PairCurvature, Pairs
from fastlogit._objective.refinement import RefinedFactor
from fastlogit._sources.source import Block, Source
from fastlogit._sources.view import Greatest, View
from fastlogit._typing import Floats, Indices, Mask

# A combination of columns counts as zero if it is below this share of its centred terms, which is
# the tolerance of R's glm, or below a few roundings of the values as they are stored.
RESOLUTION = 1e-11
STORED_ROUNDINGS = 2
EXACT_RESOLUTION = 1e-14  # which allows only for the rounding of the combination itself

# Where a column's values span more than this, the large ones may hide what the small ones show.
WIDE_RANGE = 1e6


class Magnitudes(NamedTuple):
    """Of the values in the rows with weight, for the intercept and each term."""

    least: Floats
    least_nonzero: Floats  # infinite for a term that is always zero
    greatest: Floats
    typical: Floats  # about the geometric mean of those that are not zero, and 1 if none is
    epsilon: Floats  # the machine epsilon of the type that the values came in

    def spans_widely(self) -> Mask:
        return self.greatest > WIDE_RANGE * self.least_nonzero

    def safe_center(self, center: Floats) -> Floats:
        """`center`, but zero where subtracting it would cost some row its digits."""
        return np.where(np.abs(center) <= 2 * self.least[1:], center, 0.0)


def magnitudes_of(source: Source) -> Magnitudes:
    extremes, count, exponents = source.total(_magnitudes)
    least, least_nonzero, greatest, epsilon = extremes.values
    return Magnitudes(
        least=-least,
        least_nonzero=-least_nonzero,
        greatest=greatest,
        typical=2 ** (exponents / np.maximum(count, 1)),
        epsilon=epsilon,
    )


def _magnitudes(block: Block) -> tuple[Greatest, Floats, Floats]:
    least, least_nonzero, greatest, count, exponents = magnitude_ranges(block.rows, block.weights)
    epsilons = np.append(np.finfo(np.float64).eps, block.design.epsilons())
    extremes = np.array([-least, -least_nonzero, greatest, epsilons])
    return Greatest(extremes), count, exponents


class NullSpace(NamedTuple):
    """One direction for each `dependent` parameter, which has 1 there and 0 at the other such."""

    directions: Floats
    dependent: Mask


def null_space(
    pairs: View[Pairs],
    center: Floats,
    magnitudes: Magnitudes,
    order: Indices,
    gram: Floats | None = None,
    exact: bool = False,
) -> NullSpace:
    """The directions that change no live margin, and move only the parameters in `order`.

    One of those is dependent if it is a combination of earlier ones. `gram` is `unit_gram(pairs)`,
    if the caller has it. If `exact`, the values count as stored, and not as rounded.
    """
    found = _null_space(pairs.then(_unit_weights), center, magnitudes, order, gram, exact)
    width = len(center) + 1
    involved = np.asarray(found.directions.reshape(-1, width).any(axis=0))
    if not magnitudes.spans_widely()[involved].any():
        return found
    # Scaling a row changes no rank, and now the rows with huge values are scaled down. Rounding can
    # only hide rank, so the weights that show the most of it, and the earliest, are right.
    candidates = [found]
    for scales in (magnitudes.least_nonzero, magnitudes.typical):
        weighted = pairs.then(partial(_leveled_weights, 1 / scales))
        candidates.insert(0, _null_space(weighted, center, magnitudes, order, None, exact))
    return min(candidates, key=lambda each: (len(each.directions), each.dependent[order].tolist()))


def unit_gram(pairs: View[Pairs]) -> Floats:
    return pairs.then(_unit_weights).total(PairCurvature.matrix)[0]


def _null_space(
    curvature: View[PairCurvature],
    center: Floats,
    magnitudes: Magnitudes,
    order: Indices,
    gram: Floats | None,
    exact: bool,
) -> NullSpace:
    if gram is None:
        (gram,) = curvature.total(PairCurvature.matrix)
    size = len(gram)

    def multiply(vector: Floats) -> Compensated:
        product: Compensated = curvature.total(methodcaller("product", vector))[0]
        return product

    norms = np.sqrt(np.abs(gram.diagonal())).reshape(-1, len(center) + 1)
    stored = norms + norms[:, :1] * np.abs(np.append(0, center))
    noise = (RESOLUTION * norms + STORED_ROUNDINGS * magnitudes.epsilon * stored).ravel()
    if exact:
        noise = EXACT_RESOLUTION * norms.ravel()
    null = RefinedFactor(gram, multiply, order, noise=noise).null
    dependent, directions = np.zeros(size, bool), np.zeros((len(null), size))
    for direction, at in zip(directions, sorted(null), strict=True):
        dependent[at], direction[:] = True, null[at]
        # An entry that adds less than the rounding of the others is itself rounding.
        sizes = np.abs(direction) * norms.ravel()
        direction[sizes <= 0.1 * EXACT_RESOLUTION * sizes.sum()] = 0
        direction[at] = 1
    return NullSpace(directions, dependent)


def _unit_weights(pairs: Pairs) -> PairCurvature:
    return PairCurvature(pairs, pairs.live.astype(np.float64))


def _leveled_weights(scales: Floats, pairs: Pairs) -> PairCurvature:
    with np.errstate(over="ignore"):  # such a row gets no weight
        sizes = as_design(pairs).magnitudes(np.minimum(scales, 1e150))
        return PairCurvature(pairs, pairs.live / sizes**2)


def as_design(pairs: Pairs) -> Pairs:
    """Pairs whose margins are x · θ for a θ of one output, whatever the classes."""
    own = np.ones(len(pairs.own), np.int32)
    return pairs._replace(own=own, shares=0.0, live=(pairs.weights > 0)[None])
