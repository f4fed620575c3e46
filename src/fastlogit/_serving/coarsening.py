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

    That compresses to a few bits, and only sets the size of the term's first steps in a stream.
    Streams start from this too, so a model and its file learn alike. A second call changes nothing.
    """
    moments = fitted.state.get("curvature")
    if moments is None:
        return fitted
    is_idle = ~(fitted.coef.any(axis=0) | (fitted.center != 0) | fills_many_rows(moments))
    if np.count_nonzero(is_idle) <= MOST_EXACT_TERMS:
        return fitted
    moments, idle = moments.copy(), 1 + np.flatnonzero(is_idle)
    fractions, exponents = np.frexp(moments[1][:, idle])
    moments[0][:, idle], moments[1][:, idle] = 0, np.ldexp(np.ceil(2 * fractions) / 2, exponents)
    return fitted._replace(state=fitted.state | {"curvature": moments})
