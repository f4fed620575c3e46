"""Proximal Newton steps that form no Hessian, for a penalty with kinks on many sparse terms.

Each step copies the working set's columns, and `_kernels/linalg/column_model.pxi` minimises the
quadratic model on them. A sweep then reads only the entries of the terms that may move.
"""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np

from fastlogit._kernels.linalg import ColumnModel
from fastlogit._kernels.transposed import copy_by_term, count_by_term
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.backtracking import backtrack, between
from fastlogit._sources.products import RowCurvature
from fastlogit._sources.source import Block
from fastlogit._typing import Floats, Indices

# The copy may hold so many entries, which take 50 MB, or else this share of those of X.
MOST_ENTRIES, MOST_SHARE = 2**22, 0.25
MOST_CLASSES = 50  # since their intercepts' Hessian takes the square of that for each row

# These come from trials on text and one-hot data, where a factor of two in any mattered little.
GROWTH, LEAST_NEW = 3, 100  # a step may add this many parameters for each one in use, and so many
STEP_PASSES = 4  # what a step costs besides its sweeps


class ColumnNewton:
    def __init__(self, objective: Objective, block: Block) -> None:
        self.objective, self.block = objective, block
        self.n_passes = 0.0  # that the steps so far amount to

    @classmethod
    def if_suited(cls, objective: Objective) -> ColumnNewton | None:
        """It needs all rows of one block, with some scattered terms."""
        source = objective.source
        is_scattered = source.outline.entries_per_row > 0
        if objective.penalty.is_smooth or not is_scattered or objective.shape[0] > MOST_CLASSES:
            return None
        return (
            cls(objective, source) if isinstance(source, Block) and source.subset is None else None
        )

    @cached_property
    def counts(self) -> Indices:
        return count_by_term(self.block.rows, self.objective.center)

    def advance(self, point: Point, gains: Floats, needed: float) -> Point | None:
        """A lower point, or None if there is none or the copy would be too large.

        `gains` are what a step in each parameter alone would gain. They need fall only to the
        share `needed` of their sum.
        """
        objective, penalty, theta = self.objective, self.objective.penalty, point.theta
        width = objective.shape[1]
        classes, terms = np.divmod(self._working_places(theta, gains) - 1, width)
        # Loops of equal length in a row spare the processor its wrong guesses at their ends.
        order = np.argsort(self.counts[terms] * width + terms, kind="stable")
        classes, terms = classes[order], terms[order]
        firsts = np.flatnonzero(np.diff(terms, prepend=-1, append=-1)).astype(np.int64)
        chosen, places = terms[firsts[:-1]], classes * width + terms + 1
        counts, n_entries = self.counts[chosen], self.counts.sum()
        if not 0 < counts.sum() <= max(MOST_ENTRIES, MOST_SHARE * n_entries):
            return None
        curvature = RowCurvature(self.block, objective.center, theta)
        scales = np.sqrt(curvature.weights)
        chances = curvature.chances, curvature.chances_by_output
        assert penalty.lasso is not None
        model = ColumnModel(
            columns=copy_by_term(self.block.rows, objective.center, scales, chosen, counts),
            scales=scales,
            chances=None if curvature.chances is None else chances,
            intercept_slopes=point.gradient[::width].copy() if objective.fit_intercept else None,
            firsts=firsts,
            outputs=classes,
            gradient=point.gradient[places],
            start=theta[places],
            ridge=penalty.ridge[places],
            l1=penalty.lasso[places],
            bounds=None if penalty.bounds is None else penalty.bounds.take(places, axis=1),
        )
        # The less there is left to gain, the closer the model is to the objective.
        model.minimize(max(needed, gains.sum() / (point.value + 1e-300)))
        self.n_passes += STEP_PASSES + model.n_sweeps * counts.sum() / n_entries
        target = theta.copy()
        target[places] = model.theta
        target[::width] += model.intercept_moves
        return backtrack(objective, point, partial(between, theta, target), objective.evaluate)

    def _working_places(self, theta: Floats, gains: Floats) -> Indices:
        """The coefficients that are off their kinks, and those that would gain most by leaving."""
        is_chosen = ~self.objective.penalty.at_kink(theta)
        waiting = np.flatnonzero((gains > 0) & ~is_chosen)
        room = GROWTH * int(np.count_nonzero(is_chosen)) + LEAST_NEW
        if len(waiting) > room:
            waiting = waiting[gains[waiting].argpartition(-room)[-room:]]
        is_chosen[waiting] = True
        is_chosen[:: self.objective.shape[1]] = False
        if self.objective.fixed is not None:
            is_chosen &= ~self.objective.fixed
        return np.flatnonzero(is_chosen).astype(np.int64, copy=False)
