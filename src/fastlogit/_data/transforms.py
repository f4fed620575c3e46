"""Functions of one numeric column as plain data: logarithms, splines, polynomials and bins."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np

from fastlogit._typing import Floats

# The functions that a step can apply, and how many arguments each takes beside the number.
STEP_ARGUMENTS = {"log": 0, "log1p": 0, "sqrt": 0, "clip": 2, "power": 1}


class Step(NamedTuple):
    """A function from one number to another."""

    function: str
    arguments: tuple[float, ...] = ()


class Transform(NamedTuple):
    """Some steps, applied in order, and then perhaps bins or piecewise polynomials.

    If the steps give x, its piece is the number of `breaks` below x. Without polynomials, the
    piece is the result: a bin. With them, value j is Σₖ polynomials[piece][j][k] (x - origin)ᵏ,
    where the origin is `origins[piece]`. `_kernels/curves.pyx` evaluates all this.
    """

    steps: tuple[Step, ...] = ()
    breaks: tuple[float, ...] = ()
    origins: tuple[float, ...] = ()
    polynomials: tuple[tuple[tuple[float, ...], ...], ...] = ()

    @property
    def is_bins(self) -> bool:
        return bool(self.breaks) and not self.polynomials

    @property
    def width(self) -> int:
        """The number of values, unless it gives bins."""
        return len(self.polynomials[0]) if self.polynomials else 1

    def spans(self, other: Transform) -> bool:
        """Whether the terms of `other` are linear combinations of a constant and these terms."""
        if self.polynomials and not self.breaks:
            powers = [(*self.steps, Step("power", (k,))) for k in range(1, self.width + 1)]
            if other in map(Transform, powers):
                return True
        if self.steps != other.steps or not set(other.breaks) <= set(self.breaks):
            return False
        if self.is_bins or other.is_bins:
            return self.is_bins and other.is_bins
        if other.breaks:
            # A repeated knot adds a term but no break, and lets the spline bend more sharply.
            return self == other or other.width == len(other.breaks) - 1
        # Of the polynomials, a natural spline holds only the straight line.
        return other.width <= (1 if self.breaks else self.width)

    def with_pieces(
        self, breaks: Sequence[float], origins: Sequence[float], polynomials: Floats
    ) -> Transform:
        nested = tuple(tuple(map(tuple, piece)) for piece in polynomials.tolist())
        return Transform(self.steps, tuple(breaks), tuple(origins), nested)

    def bin_names(self) -> list[str]:
        """Such as "(0, 2]". They have as few digits as keep them distinct, and 6 at least."""
        for digits in range(6, 18):
            edges = [f"{edge:.{digits}g}" for edge in (-inf, *self.breaks, inf)]
            if len(set(edges)) == len(edges):
                break
        return [f"({low}, {high}{')' if high == 'inf' else ']'}" for low, high in pairwise(edges)]


def natural_spline(inner: Transform, low: float, knots: Sequence[float], high: float) -> Transform:
    """The cubic splines that are straight outside `low` to `high`, less the constant.

    The basis is that of R's `ns`: the B-splines but the first, combined by an orthogonal matrix
    so that their second derivatives vanish at both ends.
    """
    breaks = sorted({low, *knots, high})
    cubics = _b_splines(np.array([low] * 4 + list(knots) + [high] * 4), np.array(breaks[:-1]))
    cubics, last = cubics[:, 1:], high - breaks[-2]
    curvatures = np.c_[2 * cubics[0, :, 2], cubics[-1] @ [0, 0, 2, 6 * last]]
    combination = np.linalg.qr(curvatures, mode="complete")[0][:, 2:]
    cubics = np.einsum("pbk,bj->pjk", cubics, combination)
    below, above = np.zeros((2, 1, *cubics.shape[1:]))
    below[0, :, :2] = cubics[0, :, :2]
    above[0, :, 0] = cubics[-1] @ [1, last, last**2, last**3]
    above[0, :, 1] = cubics[-1] @ [0, 1, 2 * last, 3 * last**2]
    return inner.with_pieces(breaks, [low, *breaks], np.concatenate([below, cubics, above]))


def _b_splines(knots: Floats, origins: Floats) -> Floats:
    """The cubic B-splines by the Cox-de Boor recursion, shaped (pieces, splines, powers).

    Each piece begins at its origin, and its polynomials are in the distance from there.
    """
    splines = np.zeros((len(origins), len(knots) - 1, 4))
    splines[:, :, 0] = (knots[:-1] <= origins[:, None]) & (origins[:, None] < knots[1:])
    for degree in (1, 2, 3):
        spans = knots[degree:] - knots[:-degree]
        # `rising` is each spline times (x - its first knot) / its span.
        rising = splines * (origins[:, None] - knots[:-degree])[:, :, None]
        rising[:, :, 1:] += splines[:, :, :-1]
        rising /= np.where(spans > 0, spans, 1)[:, None]
        splines = rising[:, :-1] + (splines - rising)[:, 1:]
    return splines


def orthogonal_polynomials(inner: Transform, origin: float, scale: float, r: Floats) -> Transform:
    """The polynomials that are uncorrelated in the data, each with mean 0 and variance 1.

    `r` is the triangle in the QR factorisation of the powers of (x - origin) / scale.
    """
    r = r * np.sign(r.diagonal())[:, None]
    # The first entry of r is the norm of the column of ones, and so the root of the count.
    polynomials = np.linalg.inv(r).T[1:] * r[0, 0] / scale ** np.arange(len(r))
    return inner.with_pieces((), [origin], polynomials[None])
