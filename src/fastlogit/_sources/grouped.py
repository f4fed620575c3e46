"""Rows in groups, whose own effects are eliminated from the likelihood.

`Strata` conditions the effects away, and `AbsorbedRows` maximises over them. Either leaves a convex
loss in the other terms alone, so solvers and tests see an ordinary source. θ keeps a place for the
intercept, which must be fixed at zero, and the centre is zero too.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fastlogit._kernels.passes import pair_margins, pair_sums
from fastlogit._kernels.rows import Rows
from fastlogit._sources.receding import LARGE_MARGIN, LEAST_RISE, narrow_until_raised
from fastlogit._sources.source import Block, CurvatureName, Source
from fastlogit._typing import Codes, Floats, Indices, Mask

# A direction that comes from a fit must also raise a row by this many logits. That is far above the
# error of the regression that finds its effects.
LEAST_MOVE = 1e-3
SUM_ROUNDING = 1e-15  # of a logit's terms: the only error in a direction that has no overlap
STEP_SCALE = 100.0  # makes the margin of a row large if a step raises it by a tenth of a logit


class Grouping(NamedTuple):
    """What a summary says of the groups."""

    n_groups: list[int]  # that are fitted: of each absorbed column, or of the strata
    n_aside: list[int]  # that hold one class, and so no information
    n_rows_aside: int
    n_effects: int  # the free parameters that the groups take
    columns: tuple[int, ...] = ()  # the absorbed ones, by position in the schema; none for strata

    def encode(self) -> Indices:
        """As one array, for a model file."""
        counts = (*self.n_groups, *self.n_aside, *self.columns)
        return np.array([self.n_rows_aside, self.n_effects, *counts])

    @classmethod
    def decode(cls, values: Indices, n_features: int) -> Grouping:
        if len(values) != 4 and (len(values) < 5 or len(values) % 3 != 2):
            raise ValueError("grouping has an impossible length")
        n_rows_aside, n_effects, *counts = values.tolist()
        size = max(1, len(counts) // 3)
        columns = tuple(counts[2 * size :])
        if max(columns, default=-1) >= n_features or not all(counts[:size]):
            raise ValueError("grouping has a column that the model lacks, or one without groups")
        return cls(counts[:size], counts[size : 2 * size], n_rows_aside, n_effects, columns)


class Spread(NamedTuple):
    """How the terms vary within groups."""

    gram: Floats  # over the terms
    multiply: Callable[[Floats], Floats]  # gives `gram` times a vector, from the rows
    multiply_exactly: Callable[[Floats], tuple[Floats, Floats]]  # as `compensated_gram_times`
    norms: Floats  # of each term's differences within groups, which set the size of the rounding


class Observations(NamedTuple):
    """The independent observations, for a sandwich."""

    block: Block
    errors: Floats  # An observation's score is its error times its row.
    are_scores: bool = False  # whether its rows are the scores themselves, and not a logit's terms
    effect_variances: Floats | None = None  # of each row's effect, if there is only one


class GroupedSource(Source):
    """The likelihood of the rows of one block that are `kept`.

    Besides θ, a model may have a value for each effect. The two together are a *whole* vector.
    """

    block: Block
    kept: Mask
    groups: Codes  # each row's stratum, or its level of the largest effect
    center: Floats  # of the terms in a whole vector; subtracting it costs no row its digits
    is_grouped = True
    is_rough = False  # whether its effects may lag behind the best ones, to save passes

    def _set_outline(self, class_weights: Floats) -> None:
        outline = self.block.outline
        self.outline = outline._replace(
            class_weights=class_weights, center=np.zeros(outline.n_terms), complete_groups=()
        )

    def grouping(self) -> Grouping:
        raise NotImplementedError

    def count(self) -> float:
        """The total weight of the observations."""
        return float(self.outline.class_weights.sum())

    def null_loss(self) -> float:
        """-ℓ without any term."""
        raise NotImplementedError

    def some_groups(self) -> GroupedSource | None:
        """A sample of the groups, if one would save time. `rough` needs it to be reweighted."""
        return None

    def rough(self) -> GroupedSource | None:
        """A cheaper source with about the same optimum, if there is one."""
        return self.some_groups()

    @cached_property
    def spread(self) -> Spread:
        """With the same weight on each row."""
        return self.spread_with(None)

    def spread_with(self, weights: Floats | None) -> Spread:
        """With these weights on the block's rows."""
        raise NotImplementedError

    def product(self, theta: Floats, vector: Floats) -> Floats:
        """The Hessian times a vector, from the rows."""
        raise NotImplementedError

    def observations(self, theta: Floats) -> Observations:
        raise NotImplementedError

    def of_observations(self, clusters: Codes) -> Codes:
        """Each observation's cluster, given each row's."""
        raise NotImplementedError

    def only(self, kept: Mask) -> Self | None:
        """These rows' source, or None if they hold no information."""
        raise NotImplementedError

    def with_block(self, block: Block, center: Floats) -> Self:
        """The same rows and groups, with other terms."""
        raise NotImplementedError

    def whole(self, theta: Floats) -> Floats:
        """θ, and then the best effects for it."""
        return theta

    def start_from(self, whole: Floats) -> None:
        """Take note of good effects for this θ."""

    def bookmark(self) -> Callable[[], None]:
        """A function that makes the next evaluation start from the effects that are now known."""
        return lambda: None

    def level_along(self, whole: Floats) -> Floats:
        """The nearest direction to this one that changes no margin. Its θ must allow one."""
        return whole

    def margins(self, whole: Floats, with_offset: bool, doubt: float = 0.0) -> Floats:
        """For each kept row of the block, by how many logits its class is favoured.

        This is its least value, if each logit may be off by the share `doubt` of its terms.
        """
        raise NotImplementedError

    def sizes_of_terms(self, theta: Floats) -> Floats:
        """For each row of the block, the sum of the sizes of the terms in x · θ."""
        ones = np.ones(len(self.groups), np.int32)
        sizes: Floats = pair_margins(self.block.rows, ones, self.outline.center, theta, True)[0]
        return sizes

    def may_hide_separation(self) -> bool:
        """Whether the last evaluation's proof shows only the gap, and not a finite optimum."""
        return False

    def recession(
        self, whole: Floats, flat_part: Callable[[Self | None], Floats]
    ) -> tuple[Floats, Mask, Self | None] | None:
        """A direction of separation that a fit points to, the rows that it raises, and the others.

        `flat_part` gives the part of the fit's θ of which some rows, or none, say nothing.
        """
        kept = self.kept

        def count(tried: Mask) -> int:
            return int(np.count_nonzero(tried))

        def direction_for(tried: Mask) -> tuple[Floats, Any]:
            overlap, direction = self.only(kept & ~tried), whole.copy()
            direction[: 1 + self.outline.n_terms] = flat_part(overlap)
            return direction if overlap is None else overlap.level_along(direction), overlap

        def keep_raised(found: tuple[Floats, Any], tried: Mask) -> Mask:
            direction, overlap = found
            doubt = SUM_ROUNDING if overlap is None else LEAST_RISE
            return tried & (self.margins(direction, False, doubt) > LEAST_MOVE)

        margins = self.margins(whole, True)
        # A fit that has every row right is itself the direction, however small its margins are.
        starts = [kept] * bool(margins[kept].min() > 0) + [kept & (margins > LARGE_MARGIN)]
        for tried in starts:
            found = narrow_until_raised(tried, count, direction_for, keep_raised)
            if found is not None:
                (direction, overlap), separated = found
                return direction, separated, overlap
        return None


def as_curvature(spread: Floats, name: CurvatureName | None) -> Floats | None:
    """A Hessian or its diagonal as `Sweep` gives them, with a curvature of 1 for the intercept."""
    if name is None:
        return None
    if name == "diagonal":
        moments = np.zeros((2, 1, 1 + len(spread)))
        moments[:, 0, 0], moments[1, 0, 1:] = 1, spread
        return moments
    matrix = np.zeros((1, 1 + len(spread), 1 + len(spread)))
    matrix[0, 0, 0], matrix[0, 1:, 1:] = 1, spread
    return matrix


def compensated_gram_times(
    rows: Rows, weighted_residuals: Callable[[Floats], Floats], theta: Floats
) -> tuple[Floats, Floats]:
    """Xᵀ `weighted_residuals`(X θ) with twice the digits of float64, as a high and a low part."""
    ones, zeros = np.ones(rows.n_rows, np.int32), np.zeros(rows.n_terms)
    (moves,) = pair_margins(rows, ones, zeros, theta)
    return pair_sums(rows, ones, zeros, weighted_residuals(moves)[None])


def with_intercept(values: Floats) -> Floats:
    """Values over the terms as values over θ."""
    return np.concatenate(([0.0], values))


def places_in(starts: Indices, sizes: Indices) -> tuple[Indices, Indices]:
    """The positions in some ranges, one range after another, and where each starts among them."""
    ends = np.append(0, np.cumsum(sizes))
    return np.repeat(starts - ends[:-1], sizes) + np.arange(ends[-1]), ends
