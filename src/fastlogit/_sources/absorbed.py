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

from collections.abc import Callable, Sequence
from copy import copy
from functools import cache, cached_property, partial
from math import inf, nan
from typing import NamedTuple

import numpy as np

from fastlogit._data.design import Design
from fastlogit._kernels.grouping import count_links, mutually_reached, sort_by_code
from fastlogit._kernels.passes import SortedLevels, whole_vectors
from fastlogit._sources.effects import regress_on_effects
from fastlogit._sources.grouped import (
    GroupedSource,
    Grouping,
    Observations,
    Spread,
    as_curvature,
    with_intercept,
)
from fastlogit._sources.source import Block, CurvatureName, DualSums, Sums
from fastlogit._typing import Codes, Floats, Indices, Mask

# The regression's errors, as shares of a column's norm: for a step, and for a proof or a sandwich.
# The error of a Hessian is the square of that.
ROUGH, PRECISE = 1e-2, 1e-10
# To tell aliasing, it goes to `EXACT`, and a column is aliased if `RESOLUTION` of it is left. The
# room between them is for effects that are poorly connected.
EXACT, RESOLUTION = 1e-12, 1e-9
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
FIRST_SEARCH = 10  # the step at which separated rows should have large margins
CONNECTING_SWEEPS = 3  # enough where each level meets dozens of the other effect's
STEP_SCALE = 100.0  # makes the margin of a row large if a step raises it by a tenth of a logit
LONG_STEP = 4.0  # in logits, over which a row's curvature may change fifty times
DAMPING, MOST_DAMPING = 30.0, 0.1  # for the decrement of a unit of weight; see _solvers/descent.pyx
MOST_HALVINGS = 20
CERTAIN = 100.0  # a logit at half of which a row's loss is still far below rounding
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


class AbsorbedRows(GroupedSource):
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
        first = np.where(kept, codes[ranked[0]], np.int32(-1))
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
            sums, is_solved = self._regress(PRECISE if is_precise else ROUGH, expected)
            expected, reach = max(-sums[-1, -1], 0.0), inf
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
        for length in 0.5 ** np.arange(MOST_HALVINGS):
            trial = effects - length * step
            if (found := self._loss(theta, trial)) <= loss * (1 + LOSS_NOISE):
                return trial, found
        return effects, self._loss(theta, effects)

    def _is_strongly_connected(self) -> bool:
        """If so, two effects separate no rows. False may only mean that the paths are long.

        A direction of separation moves an event's first level by no less than minus its second, and
        a non-event's by no more. Around a cycle of such rows, all the moves must be equal.
        """
        count = mutually_reached(
            self.starts, self.others[:, 0], self.target, self.n_levels, CONNECTING_SWEEPS
        )
        return count == int(np.count_nonzero(self.level_weights))

    def separation_by_effects(self) -> tuple[list[Floats], Mask, AbsorbedRows | None] | None:
        """As `recession`, in the model of the effects alone, and with the direction by effect.

        Several effects can separate rows though each of their levels holds both classes. Otherwise
        Newton's steps soon shrink, and the next evaluation starts from where they ended.
        """
        if self.others.shape[1] == 1 and self._is_strongly_connected():
            return None
        theta, effects = np.zeros(1 + self.n_terms), self._first_effects()
        loss = expected = self._loss(theta, effects)
        lightest = self.weights[: len(self.z)].min()
        for n_steps in range(MOST_STEPS):
            self.work.slopes[:, -1] = 0
            # Along a direction of separation, the equations are off by the decrement's square.
            expected *= min(1.0, expected / self.weights.sum())
            expected = max(-self._regress(ROUGH, expected)[0][-1, -1], 0.0)
            if expected < SETTLED_MOVE**2 * lightest and self._largest_move() <= SETTLED_MOVE:
                break
            before, (effects, loss) = effects, self._step(theta, effects, loss, expected)
            # The last step shows the direction sooner than the effects do, if all else has settled.
            for guide in (STEP_SCALE * (effects - before), effects) * (n_steps >= FIRST_SEARCH):
                if found := self.recession(np.append(theta, guide), lambda _: theta):
                    return self.by_effect(found[0][len(theta) :]), found[1], found[2]
        self.work.first_effects = effects
        return None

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
        return with_intercept(_gram_times(self._within(), self.work.h, vector[1:]))

    def cost(self, curvature: CurvatureName | None = None, share: float = 1.0) -> float:
        """Every evaluation finds the Hessian."""
        return super().cost("full")

    def rough(self) -> AbsorbedRows:
        """It shares the work, so that this source goes on from its effects."""
        twin = copy(self)
        twin.is_rough = True
        return twin

    def _demean(self, z: Floats, h: Floats, squares: Floats, slopes: Floats) -> Floats:
        """Regress z, whose columns have these `squares` under the weights h, on the effects.

        Returns the cross products of `within`.
        """
        allowed = EXACT**2 * squares
        slopes[:, allowed == 0] = 0  # From any other start, a column of zeros could not meet that.
        return regress_on_effects(self.levels, z, h, np.zeros(len(h)), slopes, allowed)[0]

    def spread_with(self, weights: Floats | None) -> Spread:
        work, count, z = self.work, self.n_terms, self.z
        h, squares, slopes = np.ones(len(self.weights)), self.squares, np.zeros(work.slopes.shape)
        if weights is not None:
            h[: len(z)] = weights.take(self.order)
            squares = np.einsum("r,rc,rc->c", h[: len(z)], z, z)
        gram = self._demean(z, h, squares, slopes)[:count, :count]
        if weights is None and work.last is None:  # They are a good start for the first evaluation.
            work.slopes[:] = slopes
        within = cache(partial(self.levels.within, z, slopes))
        noise = RESOLUTION * np.sqrt(squares[:count])
        return Spread(gram, lambda vector: _gram_times(within(), h, vector), noise)

    def observations(self, theta: Floats) -> Observations:
        """The block is a plain logit in x̃, with the same logits."""
        self._profile(theta)
        given, n_rows = self.block, len(self.z)
        weights = self.weights[:n_rows]
        offset = self._within_times(-self._padded(theta), self.work.logits[:n_rows])
        block = Block(
            design=Design(n_rows, self.n_terms, matrix=self._within()),
            target=self.labels,
            n_outputs=1,
            weights=None if given.weights is None else weights,
            offset=offset,
            n_threads=given.n_threads,
            trials=None if given.trials is None else given.trials.take(self.order),
        )
        errors = -self.work.residuals[:n_rows] / weights
        if self.others.size:
            return Observations(block, errors)
        totals = self.levels.totals(self.work.h).repeat(np.diff(self.starts))
        return Observations(block, errors, effect_variances=1 / totals)

    def of_observations(self, clusters: Codes) -> Codes:
        return clusters.take(self.order)

    def grouping(self) -> Grouping:
        is_used = self.level_weights > 0
        counts = [int(np.count_nonzero(each)) for each in self.by_effect(is_used)]
        aside = [size - count for size, count in zip(self.sizes, counts, strict=True)]
        return Grouping(counts, aside, len(self.kept) - len(self.order), self.n_effects)

    @cached_property
    def n_effects(self) -> int:
        """The number of free parameters among the effects."""
        if not self.others.size:
            return int(np.count_nonzero(self.level_weights[: self.n_first]))
        first = np.arange(self.n_first, dtype=np.int32).repeat(np.diff(self.starts))
        if self.others.shape[1] == 1:  # Each connected set of levels has one too many.
            return count_links(first, self.others[:, 0], self.n_levels)
        from fastlogit._sources.effect_rank import rank_of_effects

        levels = np.column_stack([first, self.others])

        def solutions() -> Floats:
            values = np.random.default_rng(0).normal(size=(self.n_levels, 3))
            return values - self._fit_of(values[levels].sum(axis=1))

        return rank_of_effects(levels, self.n_levels, solutions)

    def null_loss(self) -> float:
        """With one intercept in place of the effects."""
        if self.offset is None:
            weights = self.outline.class_weights
            return float((weights * np.log(weights.sum() / weights)).sum())
        pooled = AbsorbedRows(self.block, [np.zeros(len(self.kept), np.int32)], [1], self.kept)
        return pooled._profile(np.zeros(1 + self.n_terms)).loss

    def by_effect(self, values: np.ndarray) -> list[np.ndarray]:
        return [values[at : at + size] for at, size in zip(self.firsts, self.sizes, strict=True)]

    def _anchored(self, theta: Floats, effects: Floats, sign: int) -> Floats:
        """Effects for x less the centre as those for z or, with a `sign` of -1, back."""
        anchors = self.anchors[:, : self.n_terms] - self.center
        moved = effects.copy()
        moved[: self.n_first] += sign * np.einsum("gt,t->g", anchors, theta[1 : 1 + self.n_terms])
        return moved

    def whole(self, theta: Floats) -> Floats:
        """The effects are for the terms less the centre."""
        last = self.work.last
        if not (last and last.is_settled and self._predicted(theta)[1] <= 1e-12 * last.loss):
            self._profile(theta)
        effects = self._anchored(theta, self._predicted(theta)[0], -1)
        return np.concatenate([theta, effects * (self.level_weights > 0)])

    def effects(self, theta: Floats) -> list[Floats]:
        """The best value of each level of each effect, with 0 for a level without rows."""
        return self.by_effect(self.whole(theta)[len(theta) :])

    def _parts(self, whole: Floats) -> tuple[Floats, Floats]:
        theta = whole[: 1 + self.n_terms]
        return theta, self._anchored(theta, whole[len(theta) :], 1)

    def start_from(self, whole: Floats) -> None:
        count = self.n_terms
        self.work.last = Profiled(*self._parts(whole), nan, np.zeros(count), np.eye(count), False)
        self.work.slopes[:] = 0

    def bookmark(self) -> Callable[[], None]:
        work, last, slopes = self.work, self.work.last, self.work.slopes.copy()

        def go_back() -> None:
            work.last, work.slopes[:], work.is_current = last, slopes, False

        return go_back

    def _fit_of(self, moves: Floats) -> Floats:
        """The effects that best match each column of `moves`, whose rows are sorted."""
        z = np.zeros((len(moves), whole_vectors(moves.shape[1] + 1)))
        z[:, : moves.shape[1]], slopes = moves, np.zeros((self.n_levels, z.shape[1]))
        self._demean(z, np.ones(len(self.weights)), np.einsum("rc,rc->c", z, z), slopes)
        return slopes[:, : moves.shape[1]]

    def level_along(self, whole: Floats) -> Floats:
        effects = self._fit_of(self._logits(*self._parts(whole), False)[:, None])[:, 0]
        level: Floats = whole - np.concatenate([np.zeros(1 + self.n_terms), effects])
        return level

    def may_hide_separation(self) -> bool:
        """The kernel gives a least curvature to rows beyond a logit of about 50."""
        return bool(max(self.work.logits.max(), -self.work.logits.min()) > 45)

    def only(self, kept: Mask) -> AbsorbedRows | None:
        if not kept.any():
            return None
        return AbsorbedRows(self.block, self.codes, self.sizes, kept, self.center)

    def with_block(self, block: Block, center: Floats) -> AbsorbedRows:
        return AbsorbedRows(block, self.codes, self.sizes, self.kept, center)

    def margins(self, whole: Floats, with_offset: bool) -> Floats:
        """A row whose trials hold both classes has none."""
        logits = self._logits(*self._parts(whole), with_offset)
        target, margins = self.target[: len(logits)], np.zeros(len(self.kept))
        margins[self.order] = logits * ((target == 1).astype(float) - (target == 0))
        return margins


def _tempered(steps: Floats) -> Floats:
    """Newton's steps, cut to their logarithm beyond 1, where the curvature is no longer a guide."""
    sizes = np.abs(steps)
    found: Floats = np.copysign(np.minimum(sizes, 1) + np.log(np.maximum(sizes, 1)), steps)
    return found


def _gram_times(within: Floats, h: Floats, vector: Floats) -> Floats:
    terms = within[:, : len(vector)]
    found: Floats = np.einsum(
        "rt,r->t", terms, h[: len(terms)] * np.einsum("rt,t->r", terms, vector)
    )
    return found
