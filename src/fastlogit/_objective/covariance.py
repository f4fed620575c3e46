"""A covariance of θ, and the variances of linear functions of θ that follow from it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastlogit._data.design import Column, Design
from fastlogit._kernels.level_products import add_level_products
from fastlogit._kernels.linalg import Cholesky, raw_variances
from fastlogit._kernels.rows import Rows
from fastlogit._objective.curvature import ACCURATE_PIVOT
from fastlogit._objective.parameters import move_intercepts
from fastlogit._sources.products import chunks
from fastlogit._typing import Floats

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
        return _from_levels(design, center, covariance)
    wide = covariance.reshape(count, width, -1).transpose(1, 0, 2).reshape(width, -1)
    found = np.empty((design.n_rows, count, count))
    for rows, x in chunks(design, center, count * count):
        found[rows] = np.einsum("iabj,ij->iab", (x @ wide).reshape(-1, count, count, width), x)
    return found


def _from_levels(design: Design, center: Floats, covariance: Floats) -> Floats:
    """`_from_matrix` for a table, at the cost of its columns and not of its terms."""
    places = np.array([0] + [1 + column.term for column in design.columns])
    columns = tuple([Column(at, column.values) for at, column in enumerate(design.columns)])
    kept = (np.arange(0, len(covariance), design.n_terms + 1)[:, None] + places).ravel()
    numbers = Design(design.n_rows, len(columns), columns=columns)
    found = _from_matrix(numbers, center[places[1:] - 1], covariance.take(kept, 0).take(kept, 1))
    add_level_products(Rows(design), center, np.ascontiguousarray(covariance), found)
    return found
