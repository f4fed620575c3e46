"""A conditional logit as a plain one: each row against all the others of its stratum together.

A row's log odds of being chosen are its logit less that of its rivals, log Σ exp(logit) over them.
Their gradient by θ is its x less the rivals' mean x, with each rival weighted by its odds.
"""

from __future__ import annotations

import numpy as np

from fastlogit._data.design import Design
from fastlogit._inference.estimate import Estimate
from fastlogit._kernels.rows import Rows
from fastlogit._sources.predict import predict
from fastlogit._sources.products import row_sums
from fastlogit._sources.strata import likeliest_rows
from fastlogit._typing import Codes, Floats

NO_RIVAL = 1000.0  # A row that is alone leads by this many logits, which makes its chance 1.


class Rivals:
    """A stratum's likeliest row is worked out apart, since the total less its odds may cancel."""

    def __init__(
        self,
        found: Estimate,
        design: Design,
        offset: Floats | None,
        strata: Codes,
        n_threads: int | None,
    ) -> None:
        self.found, self.design, self.strata, self.n_threads = found, design, strata, n_threads
        self.own_logits = logits = predict(
            design, found.center, found.theta, "logits", offset, n_threads
        )
        self.best = best = likeliest_rows(logits, strata, int(strata.max(initial=-1)) + 1)
        others = logits.copy()
        others[best] = -np.inf
        seconds = np.full(len(best), -np.inf)
        np.maximum.at(seconds, strata, others)
        is_alone = seconds == -np.inf
        seconds[is_alone] = logits[best[is_alone]] - NO_RIVAL
        # These are against the likeliest row, and against the likeliest of its rivals.
        self.odds, self.other_odds = (
            np.exp(logits - logits[best][strata]),
            np.exp(others - seconds[strata]),
        )
        self.totals = self._sums(self.odds)[strata] - self.odds
        self.totals[best] = self._sums(self.other_odds) + is_alone
        self.logits: Floats = logits[best][strata]
        self.logits[best] = seconds
        self.logits += np.log(self.totals)

    def _sums(self, values: Floats) -> Floats:
        return np.bincount(self.strata, values, len(self.best)).astype(np.float64, copy=False)

    def _moves(self, direction: Floats) -> Floats:
        """How each row's log odds move along a direction of θ."""
        moves = predict(self.design, self.found.center, direction, "logits", None, self.n_threads)
        moves -= moves[self.best][self.strata]
        sums = self._sums(self.odds * moves)[self.strata] - self.odds * moves
        sums[self.best] = self._sums(self.other_odds * moves)
        found: Floats = moves - sums / self.totals
        return found

    def variances(self) -> Floats:
        """Of each row's log odds. It takes a pass for each term, and no copy of X."""
        matrix, root = self.found.centered_covariance()
        total = np.zeros(len(self.strata))
        if root is not None:
            return sum((self._moves(each) ** 2 for each in root if each.any()), total)
        pairs = zip(np.eye(len(matrix)), matrix, strict=True)
        return sum(
            (self._moves(unit) * self._moves(row) for unit, row in pairs if row.any()), total
        )

    def gradient(self, weights: Floats) -> Floats:
        """Of the weighted sum of the rivals' `logits`, by θ."""
        shares = weights / self.totals
        of_best, shares[self.best] = shares[self.best], 0
        by_row = self.odds * (self._sums(shares)[self.strata] - shares)
        by_row += self.other_odds * of_best[self.strata]
        return row_sums(Rows(self.design), self.found.center, by_row, self.n_threads)
