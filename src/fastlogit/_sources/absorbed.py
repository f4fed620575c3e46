"""The absorbed effects themselves: their values and their count, and what they alias or separate.

`profile.py` has the likelihood, and describes the arrays.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property, partial
from math import nan

import numpy as np

from fastlogit._data.design import Design
from fastlogit._kernels.grouping import count_links, mutually_reached
from fastlogit._kernels.passes import whole_vectors
from fastlogit._kernels.rows import Rows
from fastlogit._sources.effects import regress_on_effects
from fastlogit._sources.grouped import (
    LEAST_MOVE,
    STEP_SCALE,
    Grouping,
    Observations,
    Spread,
    compensated_gram_times,
)
from fastlogit._sources.profile import (
    MOST_STEPS,
    ROUGH,
    SETTLED_MOVE,
    Profiled,
    ProfiledRows,
)
from fastlogit._sources.source import Block, pilot_rows
from fastlogit._typing import Codes, Floats, Mask

# To tell aliasing, the regression on the effects is solved to this share of a column's norm. Poorly
# connected effects magnify that error, so what is left of a column may be all error if it is below
# `DOUBTFUL`. A second regression, of what is left, then brings the error down to rounding.
EXACT, DOUBTFUL = 1e-12, 1e-6
FIRST_SEARCH = 10  # the step at which separated rows should have large margins
CONNECTING_SWEEPS = 3  # enough where each level meets dozens of the other effect's


class AbsorbedRows(ProfiledRows):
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

    def _demean(self, z: Floats, h: Floats, squares: Floats, slopes: Floats) -> Floats:
        """Regress z, whose columns have these `squares` under the weights h, on the effects.

        Returns the cross products of `within`.
        """
        allowed = EXACT**2 * squares
        slopes[:, allowed == 0] = 0  # From any other start, a column of zeros could not meet that.
        return regress_on_effects(self.levels, z, h, np.zeros(len(h)), slopes, allowed)[0]

    def some_groups(self) -> AbsorbedRows | None:
        """Its first groups, if there are other effects, and rows enough to connect their levels."""
        n_rows = pilot_rows(len(self.z), self.n_terms + self.n_levels - self.n_first)
        if not self.others.size or 4 * n_rows > len(self.z):
            return None
        kept = np.zeros(len(self.kept), bool)
        kept[self.order[:n_rows]] = True
        return self.only(kept)

    def spread_with(self, weights: Floats | None) -> Spread:
        work, count, z = self.work, self.n_terms, self.z
        h, squares, slopes = np.ones(len(self.weights)), self.squares, np.zeros(work.slopes.shape)
        if weights is not None:
            h[: len(z)] = weights.take(self.order)
            squares = np.einsum("r,rc,rc->c", h[: len(z)], z, z)
        gram = self._demean(z, h, squares, slopes)[:count, :count]
        if weights is None and work.last is None:  # They are a good start for the first evaluation.
            work.slopes[:] = slopes
        if self.others.size and (gram.diagonal() < DOUBTFUL**2 * squares[:count]).any():
            z, slopes = self.levels.within(z, slopes), np.zeros(slopes.shape)
            left = np.einsum("r,rc,rc->c", h[: len(z)], z, z)
            gram = self._demean(z, h, left / DOUBTFUL, slopes)[:count, :count]
        within = cache(partial(self.levels.within, z, slopes))

        def weighted_residuals(moves: Floats) -> Floats:
            if self.others.size:  # If the terms cancel, their errors may be all that is left.
                moves = self.levels.within(*self._fit_of(moves[:, None], h))[:, 0]
            return h[: len(z)] * moves

        def multiply(vector: Floats) -> Floats:
            terms = within()[:, :count]
            moves = np.einsum("rt,t->r", terms, vector)
            product: Floats = np.einsum("rt,r->t", terms, weighted_residuals(moves))
            return product

        def multiply_exactly(theta: Floats) -> tuple[Floats, Floats]:
            rows = Rows(Design(len(z), count, matrix=within()[:, :count]))
            return compensated_gram_times(rows, weighted_residuals, theta)

        return Spread(gram, multiply, multiply_exactly, np.sqrt(squares[:count]))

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
            _, fit = self._fit_of(values[levels].sum(axis=1), np.ones(len(self.weights)))
            return values - fit[:, :3]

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

    def _fit_of(self, moves: Floats, h: Floats) -> tuple[Floats, Floats]:
        """The columns of `moves` as a z, and the effects that best match them under weights h."""
        z = np.zeros((len(moves), whole_vectors(moves.shape[1] + 1)))
        z[:, : moves.shape[1]], slopes = moves, np.zeros((self.n_levels, z.shape[1]))
        self._demean(z, h, np.einsum("r,rc,rc->c", h[: len(z)], z, z), slopes)
        return z, slopes

    def level_along(self, whole: Floats) -> Floats:
        # Where huge terms cancel, a row's move is only rounding, which no effect should follow.
        h, level = np.ones(len(self.weights)), whole.copy()
        sizes = np.einsum("rc,c->r", np.abs(self.z), np.abs(self._padded(whole)))
        h[: len(sizes)] /= (1 + DOUBTFUL * sizes) ** 2
        for _ in range(2):  # The first fit's error is in proportion to the moves that it removes.
            moves = self._logits(*self._parts(level), False)
            level[1 + self.n_terms :] -= self._fit_of(moves[:, None], h)[1][:, 0]
            if DOUBTFUL * np.abs(moves).max() < LEAST_MOVE:
                break
        return level

    def may_hide_separation(self) -> bool:
        """A proof does not see the groups that are `IDLE`, whose logits are beyond about 50."""
        return bool(max(self.work.logits.max(), -self.work.logits.min()) > 45)

    def only(self, kept: Mask) -> AbsorbedRows | None:
        if not kept.any():
            return None
        return AbsorbedRows(self.block, self.codes, self.sizes, kept, self.center)

    def with_block(self, block: Block, center: Floats) -> AbsorbedRows:
        return AbsorbedRows(block, self.codes, self.sizes, self.kept, center)

    def margins(self, whole: Floats, with_offset: bool, doubt: float = 0.0) -> Floats:
        """A row whose trials hold both classes has none."""
        logits = self._logits(*self._parts(whole), with_offset)
        target, margins = self.target[: len(logits)], np.zeros(len(self.kept))
        margins[self.order] = logits * ((target == 1).astype(float) - (target == 0))
        if doubt:
            theta, effects = np.split(whole, [1 + self.n_terms])
            margins -= doubt * self.sizes_of_terms(theta)
            margins[self.order] -= doubt * self._logits(0 * theta, np.abs(effects), False)
        return margins
