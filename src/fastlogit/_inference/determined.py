"""Which rows have a logit that the data determine.

Those that hold an aliased term in a new way do not, such as an empty cell of an interaction. Nor do
those that a diverging term reaches.
"""

from __future__ import annotations

import numpy as np

from fastlogit._data.design import Design
from fastlogit._data.excerpts import take_rows
from fastlogit._inference.estimate import Estimate
from fastlogit._inference.maximum import FLAT_SHARE, is_identified
from fastlogit._objective.aliasing import LEAST_PART
from fastlogit._objective.parameters import move_intercepts
from fastlogit._serving.linear_model import UNDETERMINED
from fastlogit._sources.predict import predict
from fastlogit._sources.products import chunks
from fastlogit._typing import Floats, Indices, Mask
from fastlogit._warnings import warn

# A row breaks a relation if it misses it by more than this share. It allows for the small parts
# that `Aliasing.relations` leaves out, and so for the rounding of float32.
BREACH = 10 * LEAST_PART


def breaks_relations(found: Estimate, design: Design, intercept: float = 1.0) -> Mask:
    """The rows that are no combination of the fit's own. A derivative of rows has no intercept."""
    broken = np.zeros(design.n_rows, bool)
    if found.relations is None:
        return broken
    relations, zeros = found.relations.copy(), np.zeros(design.n_terms)
    relations[:, 0] *= intercept
    # The relations are scaled for rows. A derivative has other units, so it gets no such slack.
    suspects = _rows_moved(design, zeros, relations, BREACH * intercept)
    for rows, x in chunks(take_rows(design, suspects), zeros):
        slack = BREACH * (intercept + np.abs(x) @ np.abs(relations.T))
        broken[suspects[rows]] = (np.abs(x @ relations.T) > slack).any(axis=1)
    return broken


def diverges(found: Estimate, design: Design) -> Mask:
    """The rows in which separation leaves some logit without a finite estimate."""
    diverging = np.zeros(design.n_rows, bool)
    if found.flat is None:
        return diverging
    flat = found.flat.reshape(-1, found.width)
    suspects = _rows_moved(design, found.center, flat, 0.0)
    for rows, x in chunks(take_rows(design, suspects), found.center):
        diverging[suspects[rows]] = ~is_identified(x, flat)
    return diverging


def warn_of_undetermined(found: Estimate, design: Design, counting: str = "from 0") -> None:
    for (category, cause), find in zip(UNDETERMINED, (breaks_relations, diverges), strict=True):
        if (rows := np.flatnonzero(find(found, design))).size:
            warn(
                f"The data do not determine the logit of {rows.size:,} row{'s' * (rows.size > 1)}, "
                f"first at row {rows[0]} (counting {counting}): {cause}.",
                category,
            )


def row_checks(found: Estimate, center: Floats, curvature: Floats) -> Floats:
    """Both tests as `LinearModel.checks`, for a model whose terms are measured from `center`.

    Each takes one blend of its directions, so that its cost does not grow with their number.
    """
    checks = np.zeros((2, 2, found.width))
    if found.relations is not None:
        checks[0] = _check_of(found.relations, center, BREACH)
        checks[0, 1, 0] += BREACH
    if found.flat is not None:
        # Each direction is scaled to a typical row, or one in large units would hide the others.
        squares, flat = curvature[1].sum(axis=0), found.flat.reshape(-1, found.width)
        sizes = np.abs(flat) @ np.sqrt(squares / squares[0] if squares[0] > 0 else 0 * squares)
        flat = flat / np.where(sizes > 0, sizes, 1)[:, None]
        checks[1] = _check_of(flat, center - found.center, FLAT_SHARE)
    return checks


def _check_of(directions: Floats, shift: Floats, share: float) -> tuple[Floats, Floats]:
    """A blend of the directions and the slack for its sum, with the centre moved by `shift`."""
    weights = _blending_weights(len(directions))
    slack = move_intercepts(share * weights @ np.abs(directions), np.abs(shift))
    return move_intercepts(weights @ directions, shift), slack


def _blending_weights(count: int) -> Floats:
    """They are random, so that the moves along several directions do not cancel."""
    return 1 + np.random.default_rng(0).random(count)


def _rows_moved(design: Design, center: Floats, directions: Floats, least: float) -> Indices:
    """Those that a blend of the directions moves, which takes one pass however many they are."""
    blend = _blending_weights(len(directions)) @ directions
    return np.flatnonzero(np.abs(predict(design, center, blend, "logits")) > least)
