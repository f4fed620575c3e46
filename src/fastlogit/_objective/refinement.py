"""Factors of a Gram matrix that stay accurate where summing it has rounded a direction away.

Two columns that share a code of 1e9, or a timestamp's interaction and its main effect, differ by
less than the rounding of their sums of squares. Cholesky's method then finds a pivot that is all
noise, but it also finds the combination of columns that nearly vanishes. That combination takes the
column's place in the basis, and its products are summed again from the rows, where nothing has been
squared yet. Each round gains about ten digits. The idea is that of CholeskyQR2 (Fukaya and others,
2014), applied only to the columns that need it, so that a sparse design stays sparse.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastlogit._kernels.linalg import Cholesky, compensated_product, dot
from fastlogit._objective.curvature import TRUSTED_PIVOT
from fastlogit._objective.pairs import Compensated
from fastlogit._typing import Floats, Indices

MOST_ROUNDS = 6  # 60 digits, of which compensated products can deliver about half


class RefinedFactor:
    """Factors of `matrix` over the parameters in `order`. Results are zero in the others.

    `multiply` gives the matrix times a vector, from the rows. Columns whose pivots are below
    `tolerance` are refined. A direction v counts as null if √(vᵀ matrix v) ≤ |v| · `noise`. Its
    last parameter is then left out, and `null` holds the direction under that parameter.
    """

    def __init__(
        self,
        matrix: Floats,
        multiply: Callable[[Floats], Compensated],
        order: Indices,
        tolerance: float = TRUSTED_PIVOT,
        noise: Floats | None = None,
    ) -> None:
        self.order, self.full_size, size = order, len(matrix), len(order)
        matrix = matrix.take(order, axis=0).take(order, axis=1)
        noise = np.zeros(size) if noise is None else noise[order]

        def times(vector: Floats) -> Compensated:
            return multiply(self._scatter(vector))[order]

        # The basis is the identity but for the columns `replaced`, whose rows `vectors` holds.
        self.replaced, self.vectors = np.empty(0, np.intp), np.empty((0, size))
        null: dict[int, Floats] = {}
        extra = np.zeros(size)
        for n_rounds in range(MOST_ROUNDS + 1):
            self.factor = Cholesky(matrix, tolerance, True, extra)
            doubtful = [at for at in self.factor.dependent if at not in null]
            relations = np.array([self.factor.relation(at) for at in doubtful]).reshape(
                -1, size or 1
            )
            directions = dict(zip(doubtful, self._expand(relations), strict=True))
            unsettled = [at for at in doubtful if matrix[at, at] > 0]
            if n_rounds == MOST_ROUNDS or _all_null(directions, unsettled, times, noise):
                null |= directions
                break
            self._replace(directions)
            for at, direction in directions.items():
                row = self._project(times(direction)) if at in unsettled else np.zeros(size)
                matrix[at] = matrix[:, at] = row
                if row[at] <= dot(np.abs(direction), noise) ** 2:
                    null[at], extra[at] = direction, -np.inf
        self.null = {int(order[at]): self._scatter(direction) for at, direction in null.items()}
        # As `Cholesky`'s of the matrix as given, and zero if that had to be refined.
        is_refined = any(at not in null for at in self.replaced.tolist())
        self.smallest_share = 0.0 if is_refined else self.factor.smallest_share

    def _scatter(self, values: Floats) -> Floats:
        """From `order` to all parameters, along the last axis."""
        spread = np.zeros((*values.shape[:-1], self.full_size))
        spread[..., self.order] = values
        return spread

    def _replace(self, directions: dict[int, Floats]) -> None:
        basis = dict(zip(self.replaced.tolist(), self.vectors, strict=True)) | directions
        self.replaced, self.vectors = np.array(list(basis)), np.array(list(basis.values()))

    def change_basis(self, basis: Floats) -> None:
        """Become the factors over θ, of what was a matrix over the θ′ with θ = `basis` θ′."""
        vectors = self._expand(np.eye(len(self.order))) @ basis[np.ix_(self.order, self.order)].T
        self._replace(dict(enumerate(vectors)))
        self.smallest_share = 0.0

    def _project(self, vector: Compensated) -> Floats:
        """Its products with the basis."""
        products = vector.rounded()
        if len(self.replaced):
            products[self.replaced] = compensated_product(self.vectors, vector.high, vector.low)
        return products

    def _expand(self, coordinates: Floats) -> Floats:
        """The vectors that have these coordinates in the basis, along the last axis."""
        if not (len(self.replaced) and coordinates.size):
            return coordinates
        vector = coordinates.copy()
        vector[..., self.replaced] = 0
        vector += np.einsum("...r,rp->...p", coordinates[..., self.replaced], self.vectors)
        return vector

    def solve(self, vector: Floats) -> Floats:
        return self.solve_exactly(Compensated(vector, np.zeros(len(vector))))[0]

    def solve_exactly(self, vector: Compensated) -> tuple[Floats, float]:
        """matrix⁻¹ vector, and its product with the vector."""
        projected = self._project(vector[self.order])
        coordinates = self.factor.solve(projected)
        return self._scatter(self._expand(coordinates)), dot(projected, coordinates)

    def inverse_root(self) -> Floats:
        """A matrix S for which SᵀS is the inverse."""
        return self._scatter(self._scatter(self._expand(self.factor.inverse_root())).T).T

    def inverse(self) -> Floats:
        """Only for a matrix that was not refined."""
        return self._scatter(self._scatter(self.factor.inverse()).T)

    def log_determinant(self) -> float:
        """Of the part that is not left out. The basis is triangular, with ones on its diagonal."""
        pivots = self.factor.pivots()
        return float(np.log(pivots[pivots > 0]).sum())


def _all_null(
    directions: dict[int, Floats],
    unsettled: list[int],
    multiply: Callable[[Floats], Compensated],
    noise: Floats,
) -> bool:
    """One pass settles them all, as a random combination is null only if each of them is."""
    if not unsettled or not noise.any():
        return not unsettled
    vectors = np.array([directions[at] for at in unsettled])
    shares = np.random.default_rng(0).uniform(1, 2, len(vectors))
    combination = np.einsum("r,rp->p", shares / np.einsum("rp,p->r", abs(vectors), noise), vectors)
    product = multiply(combination)
    return bool(compensated_product(combination[None], product.high, product.low)[0] <= 1)
