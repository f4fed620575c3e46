"""Terms that are linear combinations of earlier ones."""

from __future__ import annotations

from functools import partial

import numpy as np

from fastlogit._inference.rows import moments, row_weights
from fastlogit._kernels.linalg import Cholesky
from fastlogit._sources.source import Block, Source
from fastlogit._typing import Floats, Mask

# A term is aliased if the earlier ones leave less than this share of its centred sum of squares.
# A year leaves 1e-7 of its square; rounding leaves 1e-15 of an exact combination.
LEAST_SHARE = 1e-11
# Terms that nearly repeat each other magnify that rounding, but not this variance inflation.
MOST_INFLATION = 1e14


def factorize(matrix: Floats, left_out: Mask | None) -> Cholesky:
    """Factors of the matrix without the parameters `left_out`, or those that depend on others."""
    if left_out is not None:
        matrix = matrix.copy()
        matrix[left_out, left_out] = 0
    factor = Cholesky(matrix, LEAST_SHARE, True)
    if factor.smallest_share > 1e-4:
        return factor
    inverse = factor.inverse()
    inflation = inverse.diagonal() * matrix.diagonal()
    if not inflation.max() > MOST_INFLATION:
        return factor
    parts = np.abs(inverse[inflation.argmax()]) * np.sqrt(matrix.diagonal())
    left_out = np.zeros(len(matrix), bool)
    left_out[np.flatnonzero(parts >= 1e-6 * parts.max())[-1]] = True
    return factorize(matrix, left_out)


def dependent(factor: Cholesky) -> Mask:
    left_out: Mask = factor.pivots() == 0
    return left_out


def design_gram(source: Source, center: Floats) -> Floats:
    """Σ x xᵀ over the rows that have weight."""
    return source.total(partial(_gram, center=center))[0]


def _gram(block: Block, center: Floats) -> tuple[Floats]:
    return (moments(block, center, np.sign(row_weights(block))),)


def without_aliased(theta: Floats, gram: Floats, factor: Cholesky) -> Floats:
    """The θ that gives the same logits from the terms that `factor` keeps."""
    lines = theta.reshape(-1, len(gram))
    moved = lines * dependent(factor)
    return (lines - moved + [factor.solve(gram @ line) for line in moved]).ravel()
