"""A covariance of θ, and the variances of linear functions of θ that follow from it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastlogit._data.design import Design
from fastlogit._kernels.linalg import Cholesky, raw_variances
from fastlogit._objective.curvature import ACCURATE_PIVOT
from fastlogit._objective.parameters import move_intercepts
from fastlogit._sources.products import chunks
from fastlogit._typing import Floats, Indices

if TYPE_CHECKING:
    from fastlogit._objective.refinement import RefinedFactor


class Covariance(NamedTuple):
    """Where columns nearly repeat each other, the `matrix` has huge entries that cancel in a
    variance. There it comes with a `root` S, whose SᵀS it is, and variances go through that."""

    matrix: Floats
    root: Floats | None = None

    def variances(self, contrasts: Floats) -> Floats:
        """Of each row of `contrasts`, times θ."""
        if self.root is None:
            found: Floats = np.abs(((contrasts @ self.matrix) * contrasts).sum(axis=-1))
        else:
            found = ((contrasts @ self.root.T) ** 2).sum(axis=-1)
        return found

    def of_parameters(self, center: Floats) -> Floats:
        """The variance of each parameter, with the intercepts moved from `center` to zero."""
        if self.root is None:
            return raw_variances(self.matrix, center)
        return raw_squares(self.root, center)

    def any_root(self) -> Floats:
        """`root`, or else one that is made from the matrix."""
        return Cholesky(self.matrix, drop=True).lower().T if self.root is None else self.root

    def of_logits(self, design: Design, center: Floats) -> Floats:
        """The covariance of each row's logits, shaped (rows, outputs, outputs)."""
        if self.root is None:
            return _from_matrix(design, center, self.matrix)
        root = self.root.reshape(-1, design.n_terms + 1)
        count = len(self.root) // root.shape[1]
        found = np.empty((design.n_rows, count, count))
        for rows, x in chunks(design, center, count * count):
            whitened = (x @ root.T).reshape(len(x), -1, count)
            found[rows] = np.einsum("ija,ijb->iab", whitened, whitened)
        return found


def raw_squares(root: Floats, center: Floats) -> Floats:
    """The diagonal of SᵀS, once the intercepts of each row of S are moved from `center` to zero."""
    found: Floats = (move_intercepts(root, -center) ** 2).sum(axis=0)
    return found


def covariance_of(information: Cholesky | RefinedFactor) -> Covariance:
    if information.smallest_share > ACCURATE_PIVOT:
        return Covariance(information.inverse())
    return from_root(information.inverse_root())


def from_root(root: Floats) -> Covariance:
    return Covariance(root.T @ root, np.ascontiguousarray(root))


def _from_matrix(design: Design, center: Floats, covariance: Floats) -> Floats:
    width = design.n_terms + 1
    count = len(covariance) // width
    if design.factors:
        blocks = covariance.reshape(count, width, count, width).transpose(1, 3, 0, 2)
        return _from_levels(design, center, blocks)
    wide = covariance.reshape(count, width, -1).transpose(1, 0, 2).reshape(width, -1)
    found = np.empty((design.n_rows, count, count))
    for rows, x in chunks(design, center, count * count):
        found[rows] = np.einsum("iabj,ij->iab", (x @ wide).reshape(-1, count, count, width), x)
    return found


def _from_levels(design: Design, center: Floats, blocks: Floats) -> Floats:
    """`_from_matrix` for a table, at the cost of its columns and not of its terms."""
    width, count = len(blocks), blocks.shape[2]
    numeric = [0] + [1 + column.term for column in design.columns]
    # A pair of different columns is taken once, doubled; the result is made symmetric at the end.
    pairs = blocks.reshape(width * width, count, count)
    crossed = np.ascontiguousarray(blocks[:, numeric])
    among = crossed[numeric].reshape(len(numeric), -1)
    found = np.empty((design.n_rows, count, count))
    length = max(64, 2**16 // (len(numeric) * count * count))
    for start in range(0, design.n_rows, length):
        rows = slice(start, start + length)
        x = np.ones((len(found[rows]), len(numeric)))
        for at, column in enumerate(design.columns, 1):
            x[:, at] = column.values[rows] - center[column.term]
        products = (x @ among).reshape(*x.shape, count, count)
        total = np.zeros(found[rows].shape)
        earlier: list[tuple[Indices, Floats]] = []
        for factor in design.factors:
            terms = 1 + factor.terms[rows].astype(np.intp)
            held = (terms > 0) * (1.0 if factor.values is None else factor.values[rows])
            held = held[:, None, None]
            products += crossed.take(terms, axis=0) * (2 * held[:, None])
            part = pairs.take(terms * (width + 1), axis=0) * held
            for others, doubled in earlier:
                part += pairs.take(terms * width + others, axis=0) * doubled
            total += part * held
            earlier.append((terms, 2 * held))
        total += np.einsum("ijab,ij->iab", products, x)
        found[rows] = (total + total.swapaxes(1, 2)) / 2
    return found
