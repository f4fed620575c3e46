"""Which alphas cross-validation tries, and their scores on each fold.

Given alphas, or a number of them, are tried on one fold after another. Otherwise all folds go down
their paths together, so that the scores so far can set the next step and end the search.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import log10, sqrt
from typing import NamedTuple

import numpy as np

from fastlogit._fitting.scoring import SIGNS, HeldOutScores
from fastlogit._solvers.alpha_spans import Span
from fastlogit._solvers.path import Path, PathFit
from fastlogit._sources.folds import Folds
from fastlogit._sources.source import Block
from fastlogit._typing import Floats

# Steps are in decades of alpha. The lasso's finest is about glmnet's, and it grows while few terms
# enter. A ridge's score is so smooth that half a decade loses next to nothing.
FINEST_STEP, COARSEST_LASSO_STEP, RIDGE_STEP = 0.05, 0.25, 0.5
TERMS_A_STEP, GROWTH_A_STEP = 2, 0.1  # the lasso aims to add so many terms, or this share if more
MOST_COARSE_STEPS = 60  # to cross a span, however many decades it has

# Below its span a path goes on, for at most so many decades, while a decade still gains this share
# of the first loss.
MOST_EXTRA_DECADES, LEAST_GAIN = 4, 1e-3

# A path is clearly past its best once alpha is this many times smaller and the loss is higher by
# this share, and also by so many standard errors of the folds' differences or by the large share.
PAST_FACTOR, PAST_SHARE, PAST_ERRORS, LARGE_SHARE = 3.0, 0.002, 3.0, 0.1

MOST_FOLDS_AT_ONCE = 20  # each holds a weight for every row, so more folds take a fixed grid


class Curve(NamedTuple):
    """The scores of one `l1_ratio`."""

    alphas: Floats  # from strong to weak
    scores: Floats  # (alphas, folds)


class Search(NamedTuple):
    folds: Folds
    scoring: str
    start_path: Callable[[Block, float], Path]  # on these rows, for this ratio
    observe: Callable[[PathFit], None]  # is told every fit

    def on_grid(self, grid: Floats, l1_ratios: list[float]) -> list[Curve]:
        """`grid` has a row of falling alphas for each ratio."""
        scores = np.empty((*grid.shape, len(self.folds)))
        for number, fold in enumerate(self.folds):
            held_out = HeldOutScores(fold, self.scoring)
            for at, ratio in enumerate(l1_ratios):
                # A fold starts only from its own fits, so nothing of its held-out rows leaks in.
                path = self.start_path(fold.training, ratio)
                scores[at, :, number] = [self._try(held_out, path, a)[2] for a in grid[at].tolist()]
        return [Curve(*each) for each in zip(grid, scores, strict=True)]

    def over_spans(
        self, spans: list[Span], l1_ratios: list[float], count: int | None
    ) -> list[Curve]:
        """Curves of one length: `count` alphas, or else as many as the longest search takes."""
        if count is None and len(self.folds) <= MOST_FOLDS_AT_ONCE:
            folds = [HeldOutScores(fold, self.scoring) for fold in self.folds]
            curves = [self._descend(folds, *each) for each in zip(spans, l1_ratios, strict=True)]
            count = max(len(curve.alphas) for curve in curves)
            return [self._filled(*each, count) for each in zip(curves, l1_ratios, strict=True)]
        if count is None:
            step = 2 * FINEST_STEP if any(l1_ratios) else RIDGE_STEP
            decades = max(log10(span.high / span.low) for span in spans)
            count = 1 + min(MOST_COARSE_STEPS, round(decades / step))
        return self.on_grid(
            np.array([np.geomspace(s.high, s.low, count) for s in spans]), l1_ratios
        )

    def _try(
        self, held_out: HeldOutScores, path: Path, alpha: float
    ) -> tuple[PathFit, float, float]:
        fit = path.fit(alpha)
        self.observe(fit)
        return fit, *held_out.of(fit.objective.center, fit.theta)

    def _descend(self, folds: list[HeldOutScores], span: Span, l1_ratio: float) -> Curve:
        paths = [self.start_path(each.fold.training, l1_ratio) for each in folds]
        coarsest = COARSEST_LASSO_STEP if l1_ratio else RIDGE_STEP
        coarsest = max(coarsest, log10(span.high / span.low) / MOST_COARSE_STEPS)
        step, n_terms = FINEST_STEP if l1_ratio else coarsest, 0.0
        alphas, losses, scores = [span.high], [], []
        while True:
            tried = [self._try(*each, alphas[-1]) for each in zip(folds, paths, strict=True)]
            fits, loss, score = zip(*tried, strict=True)
            losses.append(loss)
            scores.append(score)
            found = Curve(np.array(alphas), np.array(scores))
            if _is_finished(found, np.array(losses), SIGNS[self.scoring], span, fits):
                return found
            if l1_ratio:
                before, n_terms = n_terms, _mean_terms(fits)
                wanted = max(TERMS_A_STEP, GROWTH_A_STEP * n_terms)
                if len(alphas) > 1:
                    step *= wanted / max(n_terms - before, wanted / 2)
                step = min(max(step, FINEST_STEP), coarsest)
            alphas.append(alphas[-1] / 10**step)

    def _filled(self, curve: Curve, l1_ratio: float, count: int) -> Curve:
        """With `count` alphas, by halving the widest steps, first those nearest to the best."""
        if len(curve.alphas) == count:
            return curve
        logs = np.log10(curve.alphas)
        best = logs[(SIGNS[self.scoring] * curve.scores.mean(axis=1)).argmin()]
        added: list[float] = []
        while len(logs) < count:
            middles = (logs[1:] + logs[:-1]) / 2
            at = int((-np.diff(logs) / (1 + np.abs(middles - best))).argmax())
            added.append(10 ** middles[at])
            logs = np.insert(logs, at + 1, middles[at])
        (extra,) = self.on_grid(np.array([sorted(added, reverse=True)]), [l1_ratio])
        alphas, scores = (np.concatenate(each) for each in zip(curve, extra, strict=True))
        order = np.argsort(-alphas)
        return Curve(alphas[order], scores[order])


def _mean_terms(fits: tuple[PathFit, ...]) -> float:
    """How many non-zero coefficients these fits have for each output."""
    count = sum(np.count_nonzero(each.theta) for each in fits)
    return float(count / len(fits) / fits[0].objective.shape[0])


def _is_finished(
    curve: Curve, losses: Floats, sign: int, span: Span, fits: Iterable[PathFit]
) -> bool:
    """`losses` are the log losses, which tell overfitting sooner and more surely than an AUC."""
    alphas, means = curve.alphas, losses.mean(axis=1)
    if len(alphas) < 2:
        return False
    if alphas[-1] <= span.low:
        gain = (means[-2] - means[-1]) / log10(alphas[-2] / alphas[-1])
        is_deep = alphas[-1] <= span.low / 10**MOST_EXTRA_DECADES
        return bool(is_deep or not gain > LEAST_GAIN * means[0])
    best, chosen = int(means.argmin()), int((sign * curve.scores.mean(axis=1)).argmin())
    if PAST_FACTOR * alphas[-1] > alphas[max(best, chosen)] or means[-1] < means[-2]:
        return False
    rises = losses[-1] - losses[best]
    if 0 < best == len(means) - 2 and np.isclose(
        alphas[best] ** 2, alphas[-3] * alphas[-1], atol=0
    ):
        # The next fit would be the costliest, and the parabola through these three foretells it.
        rises = 3 * rises + losses[-3] - losses[best]
    margin = LARGE_SHARE * means[best]
    if len(rises) > 1:
        margin = min(margin, PAST_ERRORS * rises.std(ddof=1) / sqrt(len(rises)))
    if rises.mean() <= max(margin, PAST_SHARE * means[best]):
        return False
    # Columns in large units may overfit before those in small units have had their turn.
    own = [each.loss / each.objective.source.outline.class_weights.sum() for each in fits]
    return bool(alphas[-1] <= span.turn and np.mean(own) <= span.promised)
