"""Whether the likelihood has a finite maximum, and if not, along which directions it has none.

Moving each row's probabilities by the last Newton step, to first order, solves the score
equations exactly. If they all stay positive, which they do when no logit moves by 1, then by
Gordan's theorem nothing separates the classes. Otherwise the rows that seem headed for certainty
are set aside, and the other rows leave some directions flat. Separation is reported only once one
of those directions is shown to favour the true class in every row that was set aside.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastlogit._inference.aliasing import dependent, factorize
from fastlogit._inference.rows import observed, outputs, paired_gram, row_weights
from fastlogit._kernels.linalg import Cholesky, dot, is_slight, moved
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.descent import search_line
from fastlogit._sources.source import Block, Curvature, Source, Totals
from fastlogit._typing import Floats, Indices, Mask

MOST_STEPS = 100


class Separation(NamedTuple):
    flat: Floats  # (directions, parameters): the rows that are not separated say nothing of these
    pinned: Mask  # one parameter for each direction; holding them identifies the rest
    n_rows: int  # in which some class is ruled out
    complete: bool


def is_settled(objective: Objective, theta: Floats, step: Floats) -> bool:
    """Whether this Newton step, from a Hessian of full rank, shows that the optimum is finite."""
    # Under separation a step adds 1 to logits that are below 745, or their curvature would be 0.
    if is_slight(theta, moved(theta, 1, step), objective.shape[1], 1e-4):
        return True
    return not objective.source.total(partial(_count_moved, center=objective.center, step=step))[0]


def _count_moved(block: Block, center: Floats, step: Floats) -> tuple[int]:
    moves = outputs(block, center, step, "logits", shifted=False)
    moves = np.abs(moves, out=moves) if moves.ndim == 1 else np.ptp(moves, axis=1)
    far = moves > 0.5
    return (int(np.count_nonzero(far if block.weights is None else block.weights[far])),)


def find_separation(objective: Objective, point: Point, step: Floats) -> Separation | None:
    """For a fit without aliased terms, that was taken as far as rounding allows."""
    source, theta, n_flat = objective.source, point.theta, objective.size + 1
    negligible = 1e-9 * max(point.value, 1e-4 * objective.null_value())
    while True:
        task = partial(
            _overlap, center=objective.center, theta=theta, step=step, negligible=negligible
        )
        separation, n_ruled_out = _flat_directions(objective, source.total(task))
        if separation is None or len(separation.flat) >= n_flat:
            return separation
        # A row may be all but certain and yet hold an estimate finite. A fit along the flat
        # directions alone, free of all other effects, brings such rows back from certainty.
        source = _Plain(objective.source)
        along, n_flat = _Along(source, objective.center, separation.flat), len(separation.flat)
        if along.count_favoured(theta[separation.pinned]) >= n_ruled_out:
            return separation
        point = along.evaluate(np.zeros(n_flat), "full")
        for _ in range(MOST_STEPS):
            assert point.curvature is not None
            move = Cholesky(point.curvature).solve(point.gradient)
            decrement = dot(point.gradient, move)
            if decrement < 1e-7 + 1e-13 * point.value:
                break
            found = search_line(along, point, move, decrement, 1.0, 0.9, "full")
            if found is None:
                break
            point = found
            if along.count_favoured(point.theta) >= n_ruled_out:
                return separation
        theta, step, negligible = point.theta @ along.flat, move @ along.flat, 1e-6


class _Plain(Source):
    """The same rows without what has no bearing on separation: offsets and sizes of weights."""

    def __init__(self, source: Source) -> None:
        self.source, self.outline = source, source.outline

    def total(self, task: Callable[[Block], Totals]) -> Totals:
        return self.source.total(partial(_on_plain_block, task=task))


def _on_plain_block(block: Block, task: Callable[[Block], Totals]) -> Totals:
    weights = None if block.weights is None else np.sign(block.weights)
    return task(
        Block(block.design, block.target, block.n_outputs, weights, None, None, block.n_threads)
    )


class _Along(Objective):
    """-ℓ as a function of how far θ goes in each `flat` direction."""

    def __init__(self, source: Source, center: Floats, flat: Floats) -> None:
        super().__init__(source, center=center)
        self.flat = flat

    def evaluate(
        self,
        theta: Floats,
        kind: Curvature | None = None,
        terms: Indices | None = None,
        damping: float = 0.0,
    ) -> Point:
        flat = self.flat
        value, gradient, curvature = self.source.sums(self.center, theta @ flat, "full")
        assert curvature is not None
        return Point(theta, value, flat @ gradient, "full", flat @ curvature[0] @ flat.T)

    def count_favoured(self, theta: Floats) -> float:
        """The pairs of a row and a rival class in which the row's own wins; -∞ if one loses."""
        task = partial(_count_favoured, center=self.center, direction=theta @ self.flat)
        return self.source.total(task)[0]


def _leads(block: Block, center: Floats, direction: Floats) -> Floats:
    """How much a direction raises each row's own class over each class."""
    moves = outputs(block, center, direction, "logits", shifted=False)
    if block.n_outputs == 1:
        moves = np.column_stack([np.zeros(len(moves)), moves])
    found: Floats = np.einsum("ik,ik->i", moves, observed(block))[:, None] - moves
    return found


def _count_favoured(block: Block, center: Floats, direction: Floats) -> tuple[float]:
    leads = _leads(block, center, direction) * row_weights(block)[:, None]
    return (-np.inf if leads.min() < -1e-7 else int(np.count_nonzero(leads > 1e-5)),)


def _flat_directions(
    objective: Objective, overlap: tuple[Floats, int, int, int]
) -> tuple[Separation | None, int]:
    gram, n_ruled_out, n_separated, n_overlapping = overlap
    factor = factorize(gram, objective.fixed)
    pinned = dependent(factor)
    if objective.fixed is not None:
        pinned &= ~objective.fixed
    if not (n_separated and pinned.any()):
        return None, 0
    scales = np.sqrt(np.abs(gram.diagonal()))
    flat = np.empty((int(pinned.sum()), len(gram)))
    for direction, at in zip(flat, np.flatnonzero(pinned), strict=True):
        direction[:] = -factor.solve(gram[at])
        direction[np.abs(direction) * scales <= 1e-6 * scales[at]] = 0  # rounding
        direction[at] = 1
    return Separation(flat, pinned, n_separated, not n_overlapping), n_ruled_out


def _overlap(
    block: Block, center: Floats, theta: Floats, step: Floats, negligible: float
) -> tuple[Floats, int, int, int]:
    """The Gram matrix of the contrasts between each row's class and those still possible there."""
    probabilities = outputs(block, center, theta, "probabilities")
    shares, weights = observed(block), row_weights(block)[:, None]
    pushed = np.abs(_leads(block, center, step)) > 0.01
    pushed |= weights * probabilities < negligible
    ruled_out = pushed & (probabilities < 1e-3) & (shares == 0)
    possible = (~ruled_out & (weights > 0)).astype(np.float64)
    count = possible.sum(axis=1)

    def weigh(a: int, b: int) -> Floats:
        if block.n_outputs == 1:
            a = b = 1
        found: Floats = possible[:, a] * ((a == b) * count - possible[:, b])
        return found

    lost = np.where(count > 0, possible.shape[1] - count, 0)
    counts = int(lost.sum()), int(np.count_nonzero(lost)), int(np.count_nonzero(count > 1))
    return paired_gram(block, center, weigh), *counts


def is_identified(contrasts: Floats, flat: Floats) -> Mask:
    """For each linear function of θ, whether it stays the same along the `flat` directions."""
    found: Mask = (np.abs(contrasts @ flat.T) <= 1e-7 * (np.abs(contrasts) @ np.abs(flat.T))).all(
        -1
    )
    return found
