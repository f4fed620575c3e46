"""The loss with a logarithmic barrier, on which Newton's method cannot be misled by far rows.

A row's loss falls like e^-u in its margin u. A quadratic describes that for about one logit, so a
row with a huge value either holds every step back or, once e^-u is zero, is not seen at all. The
barrier gives a small part ν of each pair's weight to the loss

    b(u) = max(-u, 0) - log(1 + |u|) / 2,

whose slope falls only like 1 / u. A quadratic describes that for a fixed share of u, however large
u is. The slope -b'(u) is again a probability of the rival, so the smoothed loss has probabilities q
of its own, and they are a dual point of the true problem. A far pair adds about ν / 2 to its gap.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastlogit._objective.pairs import Compensated, PairCurvature, Pairs
from fastlogit._typing import Floats

# A step's dual point counts only if it keeps this share of each probability. Any share above zero
# would do in exact arithmetic; this one leaves room for the error of the solve.
LEAST_KEPT = 0.1

LEAST_STIFFNESS = 0.01  # which lets a margin grow a hundredfold in one step


class DualPoint(NamedTuple):
    divergence: float  # Σ w KL(q ‖ p), if nothing is rejected
    n_rejected: int  # the probabilities that the step takes too much of


class Margins:
    """A block's margins at one θ. Those of pairs that are not live are infinite.

    The barrier's curvature is multiplied by `stiffness`; see `margins_after`.
    """

    stiffness: Floats | float = 1.0

    def __init__(self, pairs: Pairs, values: Floats) -> None:
        self.pairs, self.values = pairs, values
        shift = np.minimum(values.min(axis=0), 0)
        self.rivals: Floats = np.exp(shift - values)
        self.own: Floats = np.exp(shift)
        self.shift, self.rest = shift, self.rivals.sum(axis=0)
        total = self.own + self.rest
        self.rivals /= total
        self.own /= total
        self.tail: Floats = 0.5 / (1 + np.abs(values))

    @cached_property
    def own_loss(self) -> Floats:
        """-log of the own class's probability."""
        found: Floats = np.log1p(self.rest + np.expm1(self.shift)) - self.shift
        return found

    def split_weights(self, barrier: float) -> tuple[Floats, Floats]:
        """What each row leaves to the true loss, and ν. The barrier takes at most half."""
        weights, n_rivals = self.pairs.weights, len(self.values)
        taken = np.minimum(barrier, weights / (2 * n_rivals))
        return weights - n_rivals * taken, taken

    def _soft_rivals(self) -> Floats:
        """-b'(u)."""
        return np.where(self.values > 0, self.tail, 1 - self.tail)

    def loss(self) -> tuple[float]:
        return (self.smoothed_loss(0.0)[0],)

    def smoothed_loss(self, barrier: float) -> tuple[float]:
        kept, taken = self.split_weights(barrier)
        u = np.where(self.pairs.live, self.values, 0)
        loss = kept * self.own_loss + self.pairs.weights * self.pairs.shares * u[0]
        if barrier:
            loss += taken * (np.maximum(-u, 0) - np.log1p(np.abs(u)) / 2).sum(axis=0)
        return (float(loss.sum()),)

    def slopes(self, barrier: float) -> Floats:
        """The smoothed loss's derivative by each margin, which is w (y - q) of the rival."""
        kept, taken = self.split_weights(barrier)
        observed = self.pairs.weights * self.pairs.shares
        return observed - kept * self.rivals - taken * self._soft_rivals()

    def gradient(self, barrier: float) -> tuple[Compensated]:
        return (self.pairs.transposed(self.slopes(barrier)),)

    def curvature(self, barrier: float) -> PairCurvature:
        kept, taken = self.split_weights(barrier)
        direct = 2 * taken * self.stiffness * self.tail**2
        return PairCurvature(self.pairs, direct, kept, self.rivals, self.own)

    def dual_point(self, barrier: float, moves: Floats) -> DualPoint:
        """Judge the probabilities that a step gives to first order, if it lowers u by `moves`."""
        kept, taken = self.split_weights(barrier)
        soft, curvature = self._soft_rivals(), self.curvature(barrier)
        change = curvature.times(moves)
        # The own class is worked out apart, since 1 less the rivals could cancel.
        own_change = -(curvature.direct + kept * self.own * self.rivals) * moves
        soft_own = np.where(self.values > 0, 1 - self.tail, self.tail)
        changes = np.vstack([change, own_change.sum(axis=0)])
        p = np.vstack([self.rivals, self.own])
        before = kept * p + taken * np.vstack([soft, soft_own.sum(axis=0)])
        n_rejected = np.count_nonzero(~(changes >= (LEAST_KEPT - 1) * before))
        if n_rejected:
            return DualPoint(np.inf, int(n_rejected))
        excess = taken * (soft - len(soft) * self.rivals) + change
        excess = np.vstack([excess, -excess.sum(axis=0)])
        log_p = -self.own_loss - np.vstack([self.values, np.zeros(len(kept))])
        return DualPoint(_divergence(before + changes, excess, p, log_p, self.pairs.weights), 0)


def _divergence(q: Floats, excess: Floats, p: Floats, log_p: Floats, weights: Floats) -> float:
    """Σ q log(q / p) - q + p, with `q` and its `excess` over p already times the weights."""
    p = p * weights
    with np.errstate(all="ignore"):  # those entries are not selected
        far = q * (np.log(q / weights) - log_p) - excess
        # For a small excess that formula cancels, and this upper bound is tight.
        near = excess * (excess / (2 * np.minimum(p, q)))
    return float(np.where(np.abs(excess) < 0.01 * p, near, np.where(q > 0, far, p)).sum())


def margins_at(theta: Floats, pairs: Pairs) -> Margins:
    return Margins(pairs, np.where(pairs.live, pairs.margins(theta, with_offset=True), np.inf))


def margins_after(move: Floats, theta: Floats, pairs: Pairs) -> Margins:
    """The margins at a θ that this `move` has led to.

    On a logarithm, a Newton step at most doubles a margin, so it would take 50 steps to reach 1e15.
    A primal-dual method lowers the curvature of a margin that has just grown by a share r to 1 - r²
    of itself, and so does this. Any curvature is valid in a proof.
    """
    margins = margins_at(theta, pairs)
    rises = np.maximum(pairs.margins(move), 0)
    shares = rises / (1 + np.abs(margins.values - rises))
    margins.stiffness = np.maximum(1 - np.minimum(shares, 1) ** 2, LEAST_STIFFNESS)
    return margins


class Line(NamedTuple):
    """The margins along θ - length × step."""

    start: Margins
    moves: Floats

    def dual_point(self, barrier: float) -> DualPoint:
        return self.start.dual_point(barrier, self.moves)

    def slope(self, barrier: float, length: float) -> tuple[float]:
        """The smoothed loss's derivative by the length."""
        reached = Margins(self.start.pairs, self.start.values - length * self.moves)
        return (-float((reached.slopes(barrier) * self.moves).sum()),)

    def gradient_after(self, barrier: float) -> tuple[Compensated]:
        """Xᵀw(q - y) at the step's dual point."""
        change = self.start.curvature(barrier).times(self.moves)
        return (self.start.pairs.transposed(self.start.slopes(barrier) - change),)


def line_along(step: Floats, start: Margins) -> Line:
    return Line(start, start.pairs.margins(step) * start.pairs.live)


def line_further(step: Floats, line: Line) -> Line:
    """The line along the sum of its own step and this one."""
    return Line(line.start, line.moves + line_along(step, line.start).moves)
