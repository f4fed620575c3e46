"""Directions of θ that change no margin. Aliasing and separation are both found through them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from fastlogit._data.design import FLOAT32_EPSILON, Multiples
from fastlogit._kernels.passes import magnitude_ranges
from fastlogit._objective.curvature import ROUNDED_PIVOT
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
# A stored value's rounding is as much noise as a difference of this share of its size.
STORED_SHARE = STORED_ROUNDINGS * float(np.finfo(float).eps) / RESOLUTION

# Where a column's values span more than this, the large ones may hide what the small ones show.
WIDE_RANGE = 1e6

# Near 2000, float32 rounds by 1e-4. So a sum of such values that varies by 1 keeps a part far above
# float64's rounding. The root mean square of a rounding error is at most 0.29 of a type's epsilon,
# times the value. Twice that finds sums of a few columns, and spares the square of a year that
# takes five values.
ROUNDING = 0.6 * FLOAT32_EPSILON


class Magnitudes(NamedTuple):
    """Of the values in the rows with weight, for the intercept and each term."""

    least: Floats
    least_nonzero: Floats  # infinite for a term that is always zero
    greatest: Floats
    typical: Floats  # about the geometric mean of those that are not zero, and 1 if none is
    epsilon: Floats  # the machine epsilon of the type that the values came in
    multiples: tuple[Multiples, ...]  # as in `Design`

    def spans_widely(self) -> Mask:
        return self.greatest > WIDE_RANGE * self.least_nonzero

    def middle(self) -> Floats:
        """The geometric mean of the extremes, and 1 for a term that is always zero."""
        least = np.minimum(self.least_nonzero, self.greatest)
        return np.where(least, np.sqrt(least) * np.sqrt(self.greatest), 1.0)

    def safe_center(self, center: Floats) -> Floats:
        """`center`, but zero where subtracting it would cost some row its digits."""
        return np.where(np.abs(center) <= 2 * self.least[1:], center, 0.0)


def magnitudes_of(source: Source) -> Magnitudes:
    extremes, count, exponents, multiples = source.total(_magnitudes)
    least, least_nonzero, greatest, epsilon = extremes.values
    return Magnitudes(
        least=-least,
        least_nonzero=-least_nonzero,
        greatest=greatest,
        typical=2 ** (exponents / np.maximum(count, 1)),
        epsilon=epsilon,
        multiples=tuple(set(multiples)),
    )


def _magnitudes(block: Block) -> tuple[Greatest, Floats, Floats, tuple[Multiples, ...]]:
    least, least_nonzero, greatest, count, exponents = magnitude_ranges(block.rows, block.weights)
    epsilons = np.append(np.finfo(np.float64).eps, block.design.epsilons())
    extremes = np.array([-least, -least_nonzero, greatest, epsilons])
    return Greatest(extremes), count, exponents, block.design.multiples


class NullSpace(NamedTuple):
    """One direction for each `dependent` parameter, which has 1 there and 0 at the other such."""

    directions: Floats
    dependent: Mask


class Variation(NamedTuple):
    """How the margins vary with θ, under some weights for the rows."""

    gram: Floats
    multiply: Callable[[Floats], Compensated]  # gives `gram` times a vector, from the rows
    noise: Floats  # for each parameter, the norm that may be left of a combination that is zero
    rounding: Floats | None  # see `float32_rounding`
    least_part: float  # an entry of a direction that adds a smaller share than this is an error
    # A cheaper `multiply` in plain float64, which is enough to confirm that a direction is null.
    multiply_plainly: Callable[[Floats], Compensated] | None = None


class Variations:
    """Some rows, whose `Variation` a subclass can give under several weights."""

    magnitudes: Magnitudes
    exact = False  # whether the values count as stored, and not as rounded

    def weighted(self, scales: Floats | None) -> Variation:
        """With equal weights, or with some that even out the rows' sizes in units of `scales`."""
        raise NotImplementedError

    def null_space(self, order: Indices) -> NullSpace:
        """The directions that change no live margin, and move only the parameters in `order`.

        One of those is dependent if it is a combination of earlier ones.
        """
        found = null_space_of(self.weighted(None), order)
        if not len(found.directions):
            return found
        sizes = self.magnitudes
        involved = np.asarray(found.directions.reshape(-1, len(sizes.least)).any(axis=0))
        if not sizes.spans_widely()[involved].any():
            return found
        # Scaling a row changes no rank, and now the rows with huge values are scaled down. Scaled
        # all the way, they lose their ordinary values, so the middle scale is needed to show both.
        scales = sizes.typical, sizes.least_nonzero, sizes.middle()
        candidates = [*(null_space_of(self.weighted(each), order) for each in scales), found]
        return self.most_independent(candidates, order)

    def most_independent(self, candidates: list[NullSpace], order: Indices) -> NullSpace:
        """Rounding can only hide rank, so where they first disagree, that with more of it is right.

        Values that count as exact have one rank in any order, and there the most of it decides.
        """
        return min(
            candidates,
            key=lambda each: (self.exact * len(each.directions), each.dependent[order].tolist()),
        )


class PairVariations(Variations):
    def __init__(
        self, pairs: View[Pairs], center: Floats, magnitudes: Magnitudes, exact: bool = False
    ) -> None:
        self.pairs, self.center, self.magnitudes, self.exact = pairs, center, magnitudes, exact

    def weighted(self, scales: Floats | None) -> Variation:
        return self._even if scales is None else self.under(partial(leveled_weights, scales))

    @cached_property
    def _even(self) -> Variation:
        return self.under(_unit_weights)

    def under(self, weigh: Callable[[Pairs], PairCurvature]) -> Variation:
        curvature, center, sizes = (
            self.pairs.then(weigh),
            np.append(0, self.center),
            self.magnitudes,
        )
        (gram,) = curvature.total(PairCurvature.matrix)

        def multiply(vector: Floats) -> Compensated:
            product: Compensated = curvature.total(methodcaller("product", vector))[0]
            return product

        def uncentred() -> Floats:
            half = gram + np.outer(center, gram[0])
            found: Floats = half + np.outer(half[:, 0], center)
            return found

        norms = np.sqrt(np.abs(gram.diagonal()))
        noise, rounding = EXACT_RESOLUTION * norms, None
        if not self.exact:
            stored = norms + norms[0] * np.abs(center)
            noise = RESOLUTION * norms + STORED_ROUNDINGS * sizes.epsilon * stored
            rounding = float32_rounding(uncentred, sizes.epsilon, sizes.multiples)
        return Variation(gram, multiply, noise, rounding, 0.1 * EXACT_RESOLUTION)


def float32_rounding(
    uncentred: Callable[[], Floats], epsilon: Floats, multiples: tuple[Multiples, ...]
) -> Floats | None:
    """The matrix N for which dᵀ N d bounds the squares of what float32 has rounded off x · d.

    Columns are rounded independently, but the terms that are multiples of one column share its
    error. `uncentred` gives their Gram matrix. The result is None if no column was float32.
    """
    is_own = epsilon >= FLOAT32_EPSILON
    if not (multiples or is_own.any()):
        return None
    columns = {each.column: np.zeros(len(epsilon)) for each in multiples}
    for column, start, stop in multiples:
        columns[column][1 + start : 1 + stop], is_own[1 + start : 1 + stop] = 1, False
    members = np.reshape(list(columns.values()), (-1, len(epsilon)))
    found: Floats = ROUNDING**2 * uncentred() * (members.T @ members + np.diag(is_own))
    return found


def null_space_of(variation: Variation, order: Indices) -> NullSpace:
    gram, multiply, noise, rounding, least_part, multiply_plainly = variation
    null: dict[int, Floats] = {}
    while True:
        factor = RefinedFactor(gram, multiply_plainly or multiply, order, noise=noise)
        if multiply_plainly and not factor.smallest_share:
            factor = RefinedFactor(gram, multiply, order, noise=noise)
        if rounding is None or factor.smallest_share > ROUNDED_PIVOT:
            break
        # A row of the inverse root is a relation, divided by the norm that it leaves.
        roots = factor.inverse_root()[order]
        repeats = ((roots @ rounding) * roots).sum(axis=1) >= 1
        repeats &= np.square(roots) @ gram.diagonal() >= 1 / ROUNDED_PIVOT
        if not repeats.any():
            break
        first = int(repeats.argmax())  # The later pivots were measured with this term still in.
        null[int(order[first])] = roots[first] / roots[first, order[first]]
        order = np.delete(order, first)
    null |= factor.null
    norms = np.sqrt(np.abs(gram.diagonal()))
    dependent, directions = np.zeros(len(gram), bool), np.zeros((len(null), len(gram)))
    for direction, at in zip(directions, sorted(null), strict=True):
        dependent[at], direction[:] = True, null[at]
        sizes = np.abs(direction) * norms
        direction[sizes <= least_part * sizes.sum()] = 0
        direction[at] = 1
    return NullSpace(directions, dependent)


def _unit_weights(pairs: Pairs) -> PairCurvature:
    return PairCurvature(pairs, pairs.live.astype(np.float64))


def leveled_weights(scales: Floats, pairs: Pairs) -> PairCurvature:
    """Those that give each row a size of 1, with the terms in units of the `scales`."""
    with np.errstate(over="ignore"):  # such a row gets no weight
        sizes = as_design(pairs).magnitudes(np.minimum(1 / scales, 1e150))
        return PairCurvature(pairs, pairs.live / sizes**2)


def as_design(pairs: Pairs) -> Pairs:
    """Pairs whose margins are x · θ for a θ of one output, whatever the classes."""
    own = np.ones(len(pairs.own), np.int32)
    return pairs._replace(own=own, shares=0.0, live=(pairs.weights > 0)[None])
