"""Keeps the file of a wide lasso small, by rounding the curvature of the terms that it left out."""

from __future__ import annotations

import numpy as np

from fastlogit._serving.fields import FittedState
from fastlogit._typing import Floats, Mask

MOST_EXACT_TERMS = 1000  # The curvature of so many takes 21 kB of a file.


def fills_many_rows(moments: Floats) -> Mask:
    """The terms that are in a tenth of the rows or so, judged from `Objective.moments`."""
    found: Mask = moments[0, 0, 1:] ** 2 > 0.1 * moments[1, 0, 1:] * moments[0, 0, 0]
    return found


def with_coarse_curvature(fitted: FittedState) -> FittedState:
    """For each rare term without a coefficient, round Σ h x² up to a power of 2 and drop Σ h x.

    That packs into one byte, and only sets the size of the term's first steps in a stream.
    Streams start from this too, so a model and its file learn alike. A second call changes nothing.
    """
    moments = fitted.state.get("curvature")
    if moments is None or len(fitted.center) <= MOST_EXACT_TERMS:
        return fitted
    is_kept = (fitted.coef != 0).any(axis=0) | (fitted.center != 0) | fills_many_rows(moments)
    if len(is_kept) - np.count_nonzero(is_kept) <= MOST_EXACT_TERMS:
        return fitted
    kept, coarse = np.append(0, 1 + np.flatnonzero(is_kept)), np.zeros(moments.shape)
    # A float rounds up to a power of 2 when the 52 bits of its fraction carry into its exponent.
    bits, fraction = coarse[1].view(np.uint64), np.uint64(2**52 - 1)
    np.add(moments[1].view(np.uint64), fraction, out=bits)
    bits &= ~fraction
    coarse[..., kept] = moments[..., kept]
    return fitted._replace(state=fitted.state | {"curvature": coarse})
