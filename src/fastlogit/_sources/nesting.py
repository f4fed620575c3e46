"""Categoricals that are nested in others, as cities are in states, or pupils in schools.

Raising a state and lowering all its cities changes no logit, so that direction has only the ridge's
curvature. The Hessian's diagonal gives it that of all the state's rows, and a solver that trusts
the diagonal crawls along it. So a step is corrected along each such direction.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastlogit._data.design import Factor
from fastlogit._kernels.factors import parents_of
from fastlogit._typing import Codes

LEAST_LEVELS = 100  # fewer are among the terms whose overlap is known; see _objective/overlap.py


class Nesting(NamedTuple):
    """Places in a row of θ: of the first inner term, and of each one's outer term or else -1."""

    first: int
    parents: Codes


def find_nestings(factors: tuple[Factor, ...]) -> tuple[Nesting, ...]:
    plain = [each for each in factors if each.values is None]
    plain.sort(key=lambda each: each.stop - each.start)
    found = []
    for at, inner in enumerate(plain):
        for outer in plain[:at] if inner.stop - inner.start >= LEAST_LEVELS else ():
            parents = parents_of(inner, outer.terms)
            if parents is not None:
                # An outer term with a row that has no inner one is more than the sum of those.
                is_whole = (parents >= 0) & ~np.isin(parents, outer.terms[inner.terms < 0])
                found.append(Nesting(1 + inner.start, np.where(is_whole, 1 + parents, -1)))
    return tuple(found)
