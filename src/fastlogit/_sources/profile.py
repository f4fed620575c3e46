"""The profile likelihood of a logit with absorbed effects: min over α of -ℓ(x · θ + Σ α[level]).

By the Frisch-Waugh-Lovell theorem, its gradient and Hessian are those of the plain logit with x̃ for
x, where x̃ is what a regression on the effects, with the weights h = w p (1 - p), leaves of x. The
slopes of that regression also say how the best α moves with θ. So each evaluation starts from the
last one's α, moved by those slopes, and takes Newton steps in α only if that is not good enough.

The rows are sorted by the largest effect. The arrays, with `width` a whole number of vectors, are:

    z        (rows, width)     the terms, less the group's values of least size; then zeros
    within   (rows, width)     x̃; its last column is minus the Newton step of α in the row's logit
    slopes   (levels, width)   of that regression; its last column is that step
    effects  (levels,)         α, for z
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from math import inf, nan
from typing import NamedTuple, Self

import numpy as np

from fastlogit._kernels.grouping import sort_by_code
from fastlogit._kernels.passes import SortedLevels, whole_vectors
from fastlogit._sources.effects import regress_on_effects
from fastlogit._sources.grouped import (
    GroupedSource,
    as_curvature,
    with_intercept,
)
from fastlogit._sources.source import Block, CurvatureName, DualSums, Sums
from fastlogit._typing import Codes, Floats, Indices, Mask

# The regression's errors, as shares of a column's norm: for a step, and for a proof or a sandwich.
# The error of a Hessian is the square of that.
ROUGH, PRECISE = 1e-2, 1e-10
# A column's norm is taken as if all rows had one curvature, until x̃ keeps less than this share of
# that sum of squares. It does so once rows with huge values are all but certain.
FADED = 1e-4
# An equation of the effects is a sum over rows, which is known to about the root of this.
SUM_NOISE = 1e-27

SETTLED = 1e-17  # the decrement in α, as a share of the loss, at which α is the best
SETTLED_MOVE = 0.1  # in logits. Rows that are all but certain do not show in the decrement.
MOST_STEPS = 50  # enough to take rows to certainty at one logit a step
# Such rows make the equations of several effects ill conditioned, so they get only a few steps once
# the decrement is below this share of the loss.
NEAR, MOST_NEAR_STEPS = 1e-12, 6
LONG_STEP = 4.0  # in logits, over which a row's curvature may change fifty times
DAMPING, MOST_DAMPING = 30.0, 0.1  # for the decrement of a unit of weight; see _solvers/descent.pyx
TAIL = 1e-5  # the mean curvature below which a group's rows are all but certain
MOST_HALVINGS = 20
CERTAIN = 250.0  # a logit at half of which a row's loss is negligible, even times a huge value
IDLE = 1e-22  # the mean curvature below which a group's loss is not worth a step
LOSS_NOISE = 1e-12  # a rise of this share may be rounding


class Profiled(NamedTuple):
    """The effects at one θ, and the derivatives there."""

    theta: Floats
    effects: Floats
    loss: float
    gradient: Floats
    hessian: Floats
    is_settled: bool


class Work:
    """The arrays of the last evaluation, which is also where the next one starts."""

    def __init__(self, n_rows: int, n_levels: int, width: int) -> None:
        self.logits, self.residuals, self.h = np.zeros((3, whole_vectors(n_rows)))
        self.slopes = np.zeros((n_levels, width))
        self.within: Floats | None = None  # It is made on demand, since a step needs only its sums.
        self.first_effects: Floats | None = None  # good ones at θ = 0, if they are known
        self.has_faded = False  # see `FADED`
        self.last: Profiled | None = None
        self.is_current = False  # whether the arrays over the rows are still those of `last`


class ProfiledRows(GroupedSource):
    """`codes` holds each row's level of each effect, and `sizes` their numbers of levels."""

    def __init__(
        self,
        block: Block,
        codes: Sequence[Codes],
        sizes: Sequence[int],
        kept: Mask,
        center: Floats | None = None,
    ) -> None:
        self.block, self.codes, self.sizes, self.kept = block, codes, sizes, kept
        ranked = sorted(range(len(sizes)), key=lambda at: -sizes[at])
        ends = np.cumsum([0, *(sizes[at] for at in ranked)]).tolist()
        self.firsts = [ends[ranked.index(at)] for at in range(len(sizes))]  # in `effects`
        self.n_first, self.n_levels = ends[1], ends[-1]
        self.groups = codes[ranked[0]]
        first = np.where(kept, self.groups, np.int32(-1))
        self.order, self.starts = order, starts = sort_by_code(first, self.n_first)
        self.others = np.empty((len(order), len(sizes) - 1), np.int32)
        for column, at in zip(self.others.T, ranked[1:], strict=True):
            np.add(codes[at].take(order), self.firsts[at], out=column)
        self.levels = SortedLevels(starts, self.others, self.n_levels, block.n_threads)

        self.n_terms, width = block.design.n_terms, whole_vectors(block.design.n_terms + 1)
        self.z, self.anchors = np.empty((len(order), width)), np.zeros((self.n_first, width))
        self.squares = self.levels.differences(block.rows, order, self.z, self.anchors)
        if center is None:
            anchors = self.anchors[np.diff(starts) > 0, : self.n_terms]
            center = anchors[np.abs(anchors).argmin(axis=0), np.arange(self.n_terms)]
        self.center = center
        self.target, self.weights = np.zeros((2, whole_vectors(len(order))))
        self.target[: len(order)] = self.labels = block.target.take(order)
        self.weights[: len(order)] = 1 if block.weights is None else block.weights.take(order)
        self.offset = None if block.offset is None else block.offset.take(order)
        if len(order) < len(kept) or not np.isfinite(self.squares).all():
            block.design.check_finite()
        self.level_weights = self.levels.totals(self.weights)
        events = self.target if block.weights is None else self.weights * self.target
        self.level_events = self.levels.totals(events)
        total, positive = self.weights.sum(), self.level_events[: self.n_first].sum()
        self._set_outline(np.array([total - positive, positive]))
        self.work = Work(len(order), self.n_levels, width)

    def _first_effects(self) -> Floats:
        """The best for the largest effect alone, or nearly so with an offset."""
        if self.work.first_effects is not None:
            return self.work.first_effects
        effects, weights, events = np.zeros(self.n_levels), self.level_weights, self.level_events
        used = np.flatnonzero(weights[: self.n_first])
        shares = np.clip(events[used] / weights[used], 1e-6, 1 - 1e-6)
        effects[used] = np.log(shares / (1 - shares))
        if self.offset is not None:
            weighted = self.weights.copy()
            weighted[: len(self.offset)] *= self.offset
            effects[used] -= self.levels.totals(weighted)[used] / weights[used]
        return effects

    def _padded(self, theta: Floats) -> Floats:
        """The coefficients in θ, as long as a row of z."""
        padded = np.zeros(self.z.shape[1])
        padded[: self.n_terms] = theta[1 : 1 + self.n_terms]
        return padded

    def _logits(self, theta: Floats, effects: Floats, with_offset: bool) -> Floats:
        offset = self.offset if with_offset else None
        return self.levels.logits(self.z, self._padded(theta), effects, offset)

    def _loss(self, theta: Floats, effects: Floats) -> float:
        work, is_unit = self.work, self.block.weights is None
        return self.levels.loss(
            *(self.z, self._padded(theta), effects, self.offset),
            *(self.target, self.weights, is_unit, (work.logits, work.residuals, work.h)),
        )

    def _regress(self, tolerance: float, expected: float) -> tuple[Floats, bool]:
        """The cross products of `within`, and whether the regression met the `tolerance`.

        `expected` is about the Newton decrement of the effects.
        """
        work, (negative, positive) = self.work, self.outline.class_weights
        curvature = negative * (positive / (negative + positive)) / len(self.z)  # of a typical row
        squares = curvature * self.squares
        if work.has_faded:  # Slopes that huge values have left would cost the new ones digits.
            squares = np.einsum("r,rc,rc->c", work.h[: len(self.z)], self.z, self.z)
            work.slopes[:] = 0
        allowed = tolerance**2 * squares
        allowed[-1] = tolerance**2 * expected + SUM_NOISE * (negative + positive)
        work.within = None
        found = regress_on_effects(
            self.levels, self.z, work.h, work.residuals, work.slopes, allowed
        )
        if (
            self.others.size
            and not work.has_faded
            and (found[0].diagonal() < FADED * squares).any()
        ):
            work.has_faded = True
            return self._regress(tolerance, expected)
        return found

    def _within(self) -> Floats:
        """The terms' x̃, from the last regression."""
        if self.work.within is None:
            self.work.within = self.levels.within(self.z, self.work.slopes)
        return self.work.within[:, : self.n_terms]

    def _within_times(self, vector: Floats, offset: Floats | None = None) -> Floats:
        effects = np.einsum("lc,c->l", self.work.slopes, -vector)
        return self.levels.logits(self.z, vector, effects, offset)

    def _largest_move(self) -> float:
        """Of a logit, in the Newton step of α that the last regression found."""
        return float(np.abs(self._within_times(np.eye(self.z.shape[1])[-1])).max())

    def _predicted(self, theta: Floats) -> tuple[Floats, float]:
        """The effects that the last evaluation foresees at θ, and the move's squared length."""
        last = self.work.last
        if last is None:
            return self._first_effects(), float(self.outline.class_weights.min())
        move = self._padded(theta - last.theta)
        length = np.einsum("a,ab,b", move[: self.n_terms], last.hessian, move[: self.n_terms])
        effects = last.effects - np.einsum("lc,c->l", self.work.slopes, move)
        step = self.work.slopes[:, -1]
        return effects - _tempered(step) * (np.abs(step).max() <= LONG_STEP), float(length)

    def _profile(self, theta: Floats) -> Profiled:
        work, last, count = self.work, self.work.last, self.n_terms
        if last and work.is_current and last.is_settled and np.array_equal(last.theta, theta):
            return last
        effects, expected = self._predicted(theta)
        # A rough source is content once α lags by little beside the move that θ has just made.
        enough = 0.1 * expected * self.is_rough
        loss, work.is_current = self._loss(theta, effects), False
        if last and not loss <= 2 * last.loss:  # After a long move, the slopes may mislead.
            starts = (effects, last.effects, self._first_effects())
            effects = min(
                starts, key=lambda start: np.nan_to_num(self._loss(theta, start), nan=inf)
            )
            loss = self._loss(theta, effects)
        if not loss < inf:
            return Profiled(theta, effects, nan, np.zeros(count), np.eye(count), False)
        n_near = 0
        for n_steps in range(MOST_STEPS + 1):
            scale = max(loss, 1e-6 * self.outline.class_weights.sum())
            work.slopes[:, -1] = 0
            is_precise = not self.others.size or (not self.is_rough and expected < 1e-6 * loss)
            # The error shrinks with the distance to the optimum, so that convergence is quadratic.
            tolerance = PRECISE if is_precise else max(PRECISE, min(ROUGH, expected / scale))
            sums, is_solved = self._regress(tolerance, expected)
            expected, reach = max(-sums[-1, -1], 0.0), inf
            if expected <= NEAR * scale and np.abs(work.slopes[:, -1]).max() > SETTLED_MOVE:
                work.slopes[self.levels.totals(work.h) < IDLE * self.level_weights, -1] = 0
            if expected <= SETTLED * scale:
                reach = np.abs(work.slopes[:, -1]).max()
                reach = reach if reach <= SETTLED_MOVE else self._largest_move()
            is_settled = reach <= SETTLED_MOVE
            if is_settled and (is_precise or self.is_rough):
                break
            n_near += bool(self.others.size) and (expected <= NEAR * scale or not is_solved)
            if expected < enough or n_steps == MOST_STEPS or n_near > MOST_NEAR_STEPS:
                break
            effects, loss = self._step(theta, effects, loss, expected)
        gradient, hessian = sums[-1, :count] + sums[-2, :count], sums[:count, :count]
        is_settled = is_settled and is_precise and is_solved
        work.last = Profiled(theta.copy(), effects, loss, gradient, hessian, is_settled)
        work.is_current = True
        return work.last

    def _step(
        self, theta: Floats, effects: Floats, loss: float, decrement: float
    ) -> tuple[Floats, float]:
        """A step in α that lowers the loss, from the Newton step of the last regression."""
        work = self.work
        if not self.others.size:  # Each level then has a problem of its own.
            step = _tempered(work.slopes[:, -1])
        else:
            if np.abs(work.slopes[:, -1]).max() > LONG_STEP:
                # Rows that are all but certain are lent curvature, as in `damp_curvature`.
                damping = min(DAMPING * min(decrement, loss) / self.weights.sum(), MOST_DAMPING)
                work.h += damping * self.weights / (1 + np.abs(work.logits)) ** 2
                work.slopes[:, -1] = 0
                self._regress(ROUGH, min(decrement, loss))
            step = work.slopes[:, -1].copy()
        self._lengthen_in_tails(step)
        for length in 0.5 ** np.arange(MOST_HALVINGS):
            trial = effects - length * step
            if (found := self._loss(theta, trial)) <= loss * (1 + LOSS_NOISE):
                return trial, found
        return effects, self._loss(theta, effects)

    def _lengthen_in_tails(self, step: Floats) -> None:
        """For the groups whose rows are all but certain, where Newton's steps never exceed 1.

        Such a group's loss is A e^α + B e^-α. Newton's step is s = (A - B) / (A + B), and the exact
        one is atanh(s). That holds only once the other effects stay where they are.
        """
        first, sizes = step[: self.n_first], np.abs(step)
        if (
            sizes[: self.n_first].max() > 0.5
            and sizes[self.n_first :].max(initial=0) < SETTLED_MOVE
        ):
            is_tail = self.levels.totals(self.work.h) < TAIL * self.level_weights
            is_tail = (is_tail & (sizes < 1 + TAIL))[: self.n_first]
            first[is_tail] = np.arctanh(np.clip(first[is_tail], 1e-12 - 1, 1 - 1e-12))

    def sums(
        self,
        center: Floats,
        theta: Floats,
        curvature: CurvatureName | None = None,
        terms: Indices | None = None,
        damping: float = 0.0,
    ) -> Sums:
        assert curvature != "diagonal" and terms is None
        _, _, loss, gradient, hessian, _ = self._profile(theta)
        return loss, with_intercept(gradient), as_curvature(hessian, curvature), inf

    def dual_step(
        self, center: Floats, step: Floats, theta: Floats, earlier: Floats | None, measure: bool
    ) -> DualSums:
        """That of the plain logit, for the Newton step in θ and α together."""
        found = self._profile(theta)
        if earlier is not None or not found.is_settled:
            return inf, 1, inf, 1, None
        joint = self._padded(step)
        joint[-1] = -1
        moves = self._within_times(joint)
        chi_square = float(np.einsum("r,r,r", self.work.h[: len(moves)], moves, moves))
        is_far = float(not max(moves.max(), -moves.min()) <= 0.5)
        if is_far:  # A row that is certain, and stays so, has no part in the step or the bound.
            sizes = np.abs(self.work.logits[: len(moves)])
            is_far = float(not (np.abs(moves) <= np.where(sizes > CERTAIN, sizes, 1) / 2).all())
        product = with_intercept(np.einsum("ab,b->a", found.hessian, step[1:]))
        return chi_square, is_far, chi_square, is_far, product

    def product(self, theta: Floats, vector: Floats) -> Floats:
        self._profile(theta)
        return with_intercept(gram_times(self._within(), self.work.h, vector[1:]))

    def cost(self, curvature: CurvatureName | None = None, share: float = 1.0) -> float:
        """Every evaluation finds the Hessian."""
        return super().cost("full")

    def rough(self) -> Self:
        """It shares the work, so that this source goes on from its effects."""
        twin = copy(self)
        twin.is_rough = True
        return twin


def _tempered(steps: Floats) -> Floats:
    """Newton's steps, cut to their logarithm beyond 1, where the curvature is no longer a guide."""
    sizes = np.abs(steps)
    found: Floats = np.copysign(np.minimum(sizes, 1) + np.log(np.maximum(sizes, 1)), steps)
    return found


def gram_times(within: Floats, h: Floats, vector: Floats) -> Floats:
    terms = within[:, : len(vector)]
    found: Floats = np.einsum(
        "rt,r->t", terms, h[: len(terms)] * np.einsum("rt,t->r", terms, vector)
    )
    return found
