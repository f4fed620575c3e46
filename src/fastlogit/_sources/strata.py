"""The conditional likelihood: the chance of each stratum's events, given how many it has.

_kernels/passes/strata.pxi has the equations.
"""

from __future__ import annotations

from functools import cache, cached_property
from math import inf
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.design import Design
from fastlogit._data.excerpts import row_differences
from fastlogit._kernels.grouping import sort_by_code
from fastlogit._kernels.linalg import dot
from fastlogit._kernels.passes import StrataSweep, magnitude_ranges
from fastlogit._kernels.rows import Rows
from fastlogit._sources.grouped import (
    GroupedSource,
    Grouping,
    Observations,
    Spread,
    as_curvature,
    compensated_gram_times,
    places_in,
    with_intercept,
)
from fastlogit._sources.products import outputs
from fastlogit._sources.source import Block, CurvatureName, DualSums, Sums, pilot_rows
from fastlogit._typing import Codes, Floats, Indices, Mask

# A pass leaves out the rows that are certain. A term that only they hold gets this curvature, so
# that its standard error is huge, and not zero. It is that of a certain row in absorbed.pxi.
LEAST_CURVATURE = 1e-120


class SortedStrata(NamedTuple):
    """The strata that hold both classes, as `StrataSweep` documents them."""

    order: Indices
    starts: Indices
    n_events: Indices
    weights: Floats

    def sizes(self) -> Indices:
        return self.starts[1:] - self.starts[:-1]

    def first_rows(self) -> Indices:
        return self.order[self.starts[:-1]]

    def every(self, step: int) -> SortedStrata:
        """One stratum in `step`, with that many times its weight."""
        places, starts = places_in(self.starts[:-1:step], self.sizes()[::step])
        n_events, weights = self.n_events[::step].copy(), step * self.weights[::step]
        return SortedStrata(self.order[places], starts, n_events, weights)

    def cost(self, rows: Rows, with_matrix: bool) -> float:
        """Of a pass, in the units of `row_cost`. The coefficients are fitted to timings."""
        n_rows, count = len(self.order), max(1, len(self.weights))
        width = min(rows.n_terms, rows.n_dense + rows.entries_per_row * n_rows / count)
        some = self.n_events[:: 1 + count // 100].tolist()
        events = sum(map(abs, some)) / max(1, len(some))
        each = 60 + 5 * width + with_matrix * width * width / 3
        return float(n_rows * each * (1 if events == 1 else 3 * events))


def sort_strata(block: Block, codes: Codes, n_strata: int, kept: Mask | None) -> SortedStrata:
    """Each stratum's rarer class comes first, since the recursion's time grows with its count."""
    keys = 2 * codes + (1 - block.target)
    if kept is not None:
        keys[~kept] = -1
    order, starts = sort_by_code(keys, 2 * n_strata)
    events, others = starts[1::2] - starts[:-1:2], starts[2::2] - starts[1::2]
    is_used, is_flipped = (events > 0) & (others > 0), events > others
    if is_flipped.any() or not is_used.all():
        keys = np.where(is_used[codes] & (keys >= 0), keys ^ is_flipped[codes], np.int32(-1))
        order, starts = sort_by_code(keys, 2 * n_strata)
    starts = np.append(starts[:-1:2][is_used], len(order))
    weights = (
        np.ones(len(starts) - 1) if block.weights is None else block.weights[order[starts[:-1]]]
    )
    return SortedStrata(order, starts, np.where(is_flipped, -others, events)[is_used], weights)


class Strata(GroupedSource):
    """`codes` gives each row's stratum. The block's weights must be the same within each."""

    def __init__(self, block: Block, codes: Codes, n_strata: int, strata: SortedStrata) -> None:
        self.block, self.codes, self.n_strata, self.strata = block, codes, n_strata, strata
        self.groups, sizes, counts = codes, strata.sizes(), strata.n_events
        events = np.where(counts > 0, counts, sizes + counts)
        self._set_outline((np.array([sizes - events, events]) * strata.weights).sum(axis=1))
        self.n_certain = 0.0  # of the strata, in the last pass

    @cached_property
    def center(self) -> Floats:  # type: ignore[override]
        """Each term's least size, with its typical sign. Powers of a year need it to cancel."""
        least = magnitude_ranges(self.block.rows)[0, 1:]
        center: Floats = least * np.sign(self.block.outline.center)
        return center

    @property
    def kept(self) -> Mask:  # type: ignore[override]
        kept = np.zeros(len(self.codes), bool)
        kept[self.strata.order] = True
        return kept

    def _sweep(self, theta: Floats, **wanted: Any) -> tuple[float, Floats, Floats, float, float]:
        block = self.block
        sweep = StrataSweep(block.rows, self.strata, theta[1:], block.offset, **wanted)
        loss, gradient, spread, softness, n_far, self.n_certain = sweep.run(block.n_threads)
        if loss != loss:
            block.design.check_finite()
        return loss, gradient, spread, softness, n_far

    def sums(
        self,
        center: Floats,
        theta: Floats,
        curvature: CurvatureName | None = None,
        terms: Indices | None = None,
        damping: float = 0.0,
    ) -> Sums:
        loss, gradient, spread, softness, _ = self._sweep(theta, curvature=curvature, terms=terms)
        if self.n_certain and spread.ndim == 2:
            np.fill_diagonal(spread, np.maximum(spread.diagonal(), LEAST_CURVATURE))
        return loss, with_intercept(gradient), as_curvature(spread, curvature), softness

    def dual_step(
        self, center: Floats, step: Floats, theta: Floats, earlier: Floats | None, measure: bool
    ) -> DualSums:
        """The dual point moves the chance of each set of events, and its χ² is Var(step · T)."""
        if earlier is not None:
            return inf, 1, inf, 1, None
        _, _, product, _, n_far = self._sweep(theta, direction=step[1:])
        product = with_intercept(product)
        return dot(product, step), n_far, dot(product, step), n_far, product

    def product(self, theta: Floats, vector: Floats) -> Floats:
        return with_intercept(self._sweep(theta, direction=vector[1:])[2])

    def cost(self, curvature: CurvatureName | None = None, share: float = 1.0) -> float:
        with_matrix = curvature in ("blocks", "full")
        return self.strata.cost(self.block.rows, with_matrix) + self.pass_overhead

    def grouping(self) -> Grouping:
        count, n_rows = len(self.strata.weights), len(self.strata.order)
        return Grouping([count], [self.n_strata - count], len(self.codes) - n_rows, 0)

    def count(self) -> float:
        return float(self.strata.weights.sum())

    def null_loss(self) -> float:
        if self.block.offset is not None:
            return self._sweep(np.zeros(self.outline.n_terms + 1))[0]
        sizes, events = self.strata.sizes(), np.abs(self.strata.n_events)
        logs = np.append(0, np.cumsum(np.log(np.arange(1, sizes.max() + 1))))  # of factorials
        return dot(self.strata.weights, logs[sizes] - logs[events] - logs[sizes - events])

    def some_groups(self) -> Strata | None:
        count = len(self.strata.weights)
        step = count // pilot_rows(count, self.outline.n_terms + 1)
        if step < 3:
            return None
        return Strata(self.block, self.codes, self.n_strata, self.strata.every(step))

    def spread_with(self, weights: Floats | None) -> Spread:
        # At θ = 0, the Hessian of a choice among a stratum's rows is their covariance.
        block, (order, starts, _, _), sizes = self.block, self.strata, self.strata.sizes()
        totals, offset, tiny = sizes.astype(float), None, np.finfo(float).tiny
        if weights is not None:  # The heaviest row goes first, as the others are measured from it.
            order = order[np.lexsort((-weights[order], np.arange(len(sizes)).repeat(sizes)))]
            totals = np.add.reduceat(weights[order], starts[:-1])
            offset = np.log(np.maximum(weights, tiny))
        even = SortedStrata(order, starts, np.ones(len(sizes), np.int64), totals)

        def spread(**wanted: Any) -> Floats:
            sweep = StrataSweep(block.rows, even, np.zeros(block.design.n_terms), offset, **wanted)
            loss, _, found, *_ = sweep.run(block.n_threads)
            if loss != loss:
                block.design.check_finite()
            return found

        def weighted_residuals(moves: Floats) -> Floats:
            h = np.ones(len(order)) if weights is None else weights[order]
            means = np.add.reduceat(h * moves, starts[:-1]) / np.maximum(totals, tiny)
            found: Floats = h * (moves - means.repeat(sizes))
            return found

        @cache
        def differences() -> Rows:
            return Rows(row_differences(block.design, order, order[starts[:-1]].repeat(sizes)))

        gram = spread(curvature="full")
        return Spread(
            gram,
            lambda vector: spread(direction=vector),
            lambda theta: compensated_gram_times(differences(), weighted_residuals, theta),
            np.sqrt(gram.diagonal()),
        )

    def observations(self, theta: Floats) -> Observations:
        weights = self.strata.weights
        scores = np.zeros((len(weights), self.outline.n_terms))
        self._sweep(theta, scores=scores)
        design, target = Design(*scores.shape, matrix=scores), np.ones(len(weights), np.int32)
        block = Block(design, target, 1, weights, n_threads=self.block.n_threads)
        return Observations(block, np.ones(len(weights)), are_scores=True)

    def of_observations(self, clusters: Codes) -> Codes:
        check_same_within(clusters, self.codes, self.n_strata, "groups")
        return clusters[self.strata.first_rows()]

    def only(self, kept: Mask) -> Strata | None:
        strata = sort_strata(self.block, self.codes, self.n_strata, kept)
        return Strata(self.block, self.codes, self.n_strata, strata) if len(strata.order) else None

    def with_block(self, block: Block, center: Floats) -> Strata:
        return Strata(block, self.codes, self.n_strata, self.strata)

    def may_hide_separation(self) -> bool:
        return self.n_certain > 0

    def margins(self, whole: Floats, with_offset: bool, doubt: float = 0.0) -> Floats:
        """Each row is set against the strongest row of the other class in its stratum."""
        order, starts, sizes = self.strata.order, self.strata.starts[:-1], self.strata.sizes()
        logits = outputs(self.block, self.center, whole, "logits", with_offset)
        if doubt:
            logits -= doubt * (2 * self.block.target - 1) * self.sizes_of_terms(whole)
        logits, is_event = logits[order], self.block.target[order] == 1
        weakest = np.minimum.reduceat(np.where(is_event, logits, inf), starts).repeat(sizes)
        strongest = np.maximum.reduceat(np.where(is_event, -inf, logits), starts).repeat(sizes)
        margins = np.zeros(len(self.codes))
        margins[order] = np.where(is_event, logits - strongest, weakest - logits)
        return margins


def stratify(block: Block, codes: Codes, n_strata: int) -> Strata:
    """Refuses weights that differ within a stratum, and rows without any information."""
    kept = None
    if block.weights is not None:
        check_same_within(block.weights, codes, n_strata, "sample_weight")
        kept = block.weights > 0
    strata = sort_strata(block, codes, n_strata, kept)
    if not len(strata.order):
        raise ValueError("No stratum holds both classes, so there is nothing to estimate.")
    if len(strata.order) < len(codes):  # No pass reads the other rows.
        block.design.check_finite()
    return Strata(block, codes, n_strata, strata)


def check_same_within(values: Any, codes: Codes, n_strata: int, name: str) -> None:
    rows = np.empty(n_strata, np.intp)
    rows[codes] = np.arange(len(codes))
    if (differs := values[rows][codes] != values).any():
        row = int(differs.argmax())
        raise ValueError(
            f"{name} must be the same within a stratum, but it differs between rows {row} and "
            f"{rows[codes[row]]} (counting from 0)."
        )


def log_chances(logits: Floats, codes: Codes, n_strata: int) -> Floats:
    """The logarithm of each row's chance of being the one chosen from its stratum."""
    tops = np.full(n_strata, -inf)
    np.maximum.at(tops, codes, logits)
    shifted = logits - tops[codes]
    found: Floats = shifted - np.log(np.bincount(codes, np.exp(shifted), n_strata))[codes]
    return found


def likeliest_rows(logits: Floats, codes: Codes, n_strata: int) -> Indices:
    """For each stratum, the first of its rows with the highest logit."""
    tops, rows = np.full(n_strata, -inf), np.full(n_strata, len(codes))
    np.maximum.at(tops, codes, logits)
    best = np.flatnonzero(logits == tops[codes])
    np.minimum.at(rows, codes[best], best)
    return rows
