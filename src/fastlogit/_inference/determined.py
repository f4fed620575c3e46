"""Which rows have a logit that the data determine.

Those that hold an aliased term in a new way do not, such as an empty cell of an interaction. Nor do
those that a diverging term reaches. In a conditional logit, only the differences within a stratum
need to be determined.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from fastlogit._data.design import Design
from fastlogit._data.excerpts import take_rows
from fastlogit._inference.estimate import Estimate
from fastlogit._inference.maximum import FLAT_SHARE, is_identified
from fastlogit._kernels.passes import pair_margins
from fastlogit._kernels.rows import Rows
from fastlogit._objective.aliasing import LEAST_PART, Aliasing
from fastlogit._objective.null_space import NullSpace
from fastlogit._objective.parameters import move_intercepts
from fastlogit._serving.linear_model import UNDETERMINED
from fastlogit._solvers.goal import Solution
from fastlogit._sources.predict import predict
from fastlogit._sources.products import chunks
from fastlogit._typing import Codes, Floats, Indices, Mask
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


def fails_check(check: Floats, design: Design, strata: Codes | None = None) -> Mask:
    """The rows that fail one of `row_checks` about a centre of zero, or whose stratum does."""
    if not check[0].any():
        return np.zeros(design.n_rows, bool)
    zeros, ones = np.zeros(design.n_terms), np.ones(design.n_rows, np.int32)
    totals = predict(design, zeros, check[0], "logits")
    if strata is None and not (np.abs(totals) > check[1, 0]).any():
        return np.zeros(design.n_rows, bool)
    (allowed,) = pair_margins(Rows(design), ones, zeros, check[1], True)
    if strata is None:
        found: Mask = np.abs(totals) > allowed
        return found
    low, high = np.full((2, strata.max(initial=0) + 1), [[-np.inf], [np.inf]])
    np.maximum.at(low, strata, totals - allowed)
    np.minimum.at(high, strata, totals + allowed)
    return np.asarray(low > high)[strata]


def inspector(
    found: Estimate, curvature: Floats, strata: Codes | None = None
) -> Callable[..., None]:
    """A function that takes a design, and warns of its undetermined rows."""
    if found.grouping is not None:
        checks = row_checks(found, np.zeros(curvature.shape[-1] - 1), curvature)
        return partial(_warn_of, [partial(fails_check, each, strata=strata) for each in checks])
    # Dask sends this to its workers, which have no use for the largest arrays.
    found = found._replace(covariance=np.empty((0, 0)), covariance_root=None, missed=None)
    return partial(_warn_of, [partial(breaks_relations, found), partial(diverges, found)])


def _warn_of(
    tests: list[Callable[[Design], Mask]], design: Design, counting: str = "from 0"
) -> None:
    for (category, cause), find in zip(UNDETERMINED, tests, strict=True):
        if (rows := np.flatnonzero(find(design))).size:
            warn(
                f"The data do not determine the logit of {rows.size:,} row{'s' * (rows.size > 1)}, "
                f"first at row {rows[0]} (counting {counting}): {cause}.",
                category,
            )


def blended_directions(solution: Solution) -> tuple[Floats | None, Floats | None]:
    """One of a grouped fit's relations, and one of its flat directions, each of about size 1."""
    objective, separation, flat = solution.objective, solution.separation, None
    if separation is not None:
        aliasing = Aliasing(objective.source, objective.center)
        flat = aliasing.relations(NullSpace(separation.flat, separation.pinned))
    first, second = (
        None if each is None else _blending_weights(len(each)) @ each
        for each in (solution.relations, flat)
    )
    return first, second


def row_checks(found: Estimate, center: Floats, curvature: Floats) -> Floats:
    """Both tests as `LinearModel.checks`, for a model whose terms are measured from `center`.

    Each takes one blend of its directions, so that its cost does not grow with their number.
    """
    if found.open_directions is not None:
        checks = np.array([_check_of(each[None], center, BREACH) for each in found.open_directions])
        checks[:, 1, 0] += BREACH * found.open_directions.any(axis=1)
        return checks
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
