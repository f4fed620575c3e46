"""Whether the classes are separated, so that the likelihood has no finite maximum.

Either answer has a proof, by Gordan's theorem. A dual point whose probabilities are all positive
shows that the maximum is finite; that is the certificate of any converged fit. A direction that
raises some margins and lowers none shows that it is not. This module looks for such a direction
among those that leave all but the large margins of a fit as they are.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fastlogit._objective.null_space import Magnitudes, NullSpace, PairVariations
from fastlogit._objective.objective import Objective
from fastlogit._objective.pairs import Pairs
from fastlogit._objective.penalty import Penalty
from fastlogit._sources.receding import LARGE_MARGIN, LEAST_RISE, narrow_until_raised
from fastlogit._sources.view import Greatest, View
from fastlogit._typing import Floats, Indices, Mask

FINAL_MARGIN = 30.0  # at which a rival's probability is 1e-13

# Where no margin must stay as it is, a direction is exact. All that is left is the error of the
# compensated sums, which is a few hundred times less than this share of their terms.
LEAST_EXACT_RISE = 1e-29

# An entry of a flat direction is rounding below this share of the sum of all. Clearing some tens of
# those moves no row by `FLAT_SHARE` in _inference/maximum.py.
NOISE_SHARE = 1e-9


class Separation(NamedTuple):
    flat: Floats  # (directions, parameters): the rows that are not separated say nothing of these
    pinned: Mask  # one parameter for each direction; holding them identifies the rest
    n_rows: int  # in which some class is ruled out
    complete: bool
    is_reached: bool  # whether the fit came close to the likelihood's supremum


class Split(NamedTuple):
    """A block's pairs, of which those that are `separated` are no longer live."""

    overlap: Pairs
    separated: Mask


class Recession(NamedTuple):
    """A `direction` that raises the margins of the separated pairs, and changes no other."""

    direction: Floats
    flat: Floats
    pinned: Mask
    split: View[Split]

    def overlap(self) -> View[Pairs]:
        return self.split.then(_overlap)

    def part_of(self, theta: Floats) -> Floats:
        """The flat direction that agrees with θ in the pinned parameters."""
        return flat_part(theta, self.flat, self.pinned)

    def follow(self, theta: Floats, penalty: Penalty) -> Floats:
        """θ, moved along the direction until every separated pair has `FINAL_MARGIN`.

        It goes further if that is needed to bring θ within the penalty's bounds.
        """
        (least,) = self.split.total(partial(_length_needed, theta, self.direction))
        moving = self.direction != 0
        needed = (penalty.clip(theta) - theta)[moving] / self.direction[moving]
        length = needed.max(initial=float(least.values))
        if length and not theta.any():
            # A power of 2 rounds nothing, so huge terms that cancel in the direction still do.
            length = 2.0 ** np.ceil(np.log2(length))
        moved: Floats = theta + length * self.direction
        return moved


def find_recession(
    objective: Objective, pairs: View[Pairs], magnitudes: Magnitudes, theta: Floats, held: Mask
) -> Recession | None:
    """A direction of separation that θ points to, which moves nothing that is `held`."""
    large = pairs.then(partial(_split_by_margin, theta))
    theta, order = objective.in_held_gauge(theta), np.flatnonzero(~held)

    def recession_of(split: View[Split]) -> Recession | None:
        flat, pinned = _flat_in(split, objective.center, magnitudes, order)
        return Recession(flat_part(theta, flat, pinned), flat, pinned, split) if len(flat) else None

    def keep_raised(recession: Recession, split: View[Split]) -> View[Split]:
        is_exact = len(recession.flat) == len(order)
        least_rise = LEAST_EXACT_RISE if is_exact else LEAST_RISE
        return split.then(partial(_keep_raised, recession.direction, least_rise))

    found = narrow_until_raised(
        large, lambda split: split.total(_count_separated)[0], recession_of, keep_raised
    )
    return found and found[0]._replace(split=found[1])


def without_false_pins(
    recessions: list[Recession], center: Floats, magnitudes: Magnitudes, held: Mask
) -> list[Recession]:
    """The same directions, but pinning only what the last overlap says nothing of.

    Where huge terms cancel, a direction may pass for flat although it moves some rows by a logit.
    Once the rows with those terms are set aside, the others show it.
    """
    *earlier, last = recessions
    if not earlier:
        return recessions
    flat, pinned = _flat_in(last.split, center, magnitudes, np.flatnonzero(~held))
    if len(flat) >= sum(len(each.flat) for each in recessions):
        return recessions
    unpinned = [each._replace(flat=flat[:0], pinned=np.zeros_like(held)) for each in earlier]
    return [*unpinned, last._replace(flat=flat, pinned=pinned)]


def _flat_in(split: View[Split], center: Floats, sizes: Magnitudes, order: Indices) -> NullSpace:
    return PairVariations(split.then(_overlap), center, sizes, exact=True).null_space(order)


def describe(
    recessions: Sequence[Recession], magnitudes: Magnitudes, center: Floats, is_reached: bool
) -> Separation:
    """The separation that these directions make, each among the pairs that the last one left."""
    n_rows, n_live = recessions[-1].overlap().total(_count_rows)
    flat = np.vstack([each.flat for each in recessions])
    pinned = np.logical_or.reduce([each.pinned for each in recessions])
    flat[is_rounding(flat, magnitudes, center) & ~pinned] = 0
    return Separation(
        flat=flat, pinned=pinned, n_rows=n_rows, complete=not n_live, is_reached=is_reached
    )


def is_rounding(flat: Floats, sizes: Magnitudes, center: Floats) -> Mask:
    """Such an entry would mark its term as diverging, with every row that holds it."""
    # An entry is judged at its term's largest value, and the others at a modest one of theirs.
    largest = sizes.greatest + np.abs(np.append(0, center))
    modest = np.where(sizes.spans_widely(), sizes.least_nonzero, sizes.typical)
    modest[1:] = np.minimum(modest, sizes.greatest - sizes.least)[1:]
    entries = np.abs(flat).reshape(len(flat), -1, len(largest))
    totals = (entries * modest).sum(axis=(1, 2), keepdims=True)
    found: Mask = (entries * largest < NOISE_SHARE * totals).reshape(flat.shape)
    return found


def flat_part(theta: Floats, flat: Floats, pinned: Mask) -> Floats:
    direction: Floats = np.einsum("d,dp->p", theta[pinned], flat)
    return direction


def _overlap(split: Split) -> Pairs:
    return split.overlap


def _split_by_margin(theta: Floats, pairs: Pairs) -> Split:
    large = pairs.live & (pairs.margins(theta) > LARGE_MARGIN)
    large &= pairs.shares == 0
    return Split(pairs._replace(live=pairs.live & ~large), large)


def _keep_raised(direction: Floats, least_rise: float, split: Split) -> Split:
    pairs, tried = split
    raised = tried & (pairs.margins(direction) > least_rise * pairs.magnitudes(direction))
    return Split(pairs._replace(live=pairs.live | (tried & ~raised)), raised)


def _count_separated(split: Split) -> tuple[int]:
    return (int(np.count_nonzero(split.separated)),)


def _count_rows(pairs: Pairs) -> tuple[int, int]:
    separated = (pairs.weights > 0) & ~pairs.live.all(axis=0)
    return int(np.count_nonzero(separated)), int(np.count_nonzero(pairs.live))


def _length_needed(theta: Floats, direction: Floats, split: Split) -> tuple[Greatest]:
    pairs, separated = split
    lacking = FINAL_MARGIN - pairs.margins(theta, with_offset=True)[separated]
    return (Greatest((lacking / pairs.margins(direction)[separated]).max(initial=0.0)),)
