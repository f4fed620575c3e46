"""The Hessian of -ℓ, or a part of it, and solves with that plus the ridge.

A kind of curvature is a subclass of `Curvature`. A solver asks `Objective.evaluate` for a kind, and
inverts what it gets. Even the diagonal makes a solver blind to the columns' units.
"""

from __future__ import annotations

from math import inf
from typing import Any, ClassVar, TypeAlias

import numpy as np

from fastlogit._kernels.linalg import Cholesky, Standardized, moments_of
from fastlogit._objective.parameters import Parameters
from fastlogit._sources.source import CurvatureName, Source
from fastlogit._typing import Floats, Indices

LARGEST_MATRIX = 10_000  # parameters, whose Hessian takes 800 MB

# These are shares of a column's sum of squares; see `Cholesky`. Summing leaves an error of up to
# about 1e-14. A step can do with two right digits in a pivot, a proof should have four, and a
# standard error eight.
LEAST_PIVOT = 1e-12
TRUSTED_PIVOT = 1e-10
ACCURATE_PIVOT = 1e-6


class Curvature:
    """`sums` as `Sweep.run` gives them at `theta`, over the intercepts and `terms` or all of them.

    With `damping` they overstate the curvature, which is good for steps but is of no use in a
    proof. If they come from a subsample, `sample` holds its rows. A Hessian's `softness` is at
    least 1 over the curvature of any row.
    """

    __slots__ = ("damping", "sample", "shape", "softness", "sums", "terms", "theta")
    name: ClassVar[CurvatureName]

    def __init__(
        self,
        sums: Any,
        theta: Floats,
        shape: tuple[int, int],
        terms: Indices | None = None,
        damping: float = 0.0,
        softness: float = inf,
        sample: Source | None = None,
    ) -> None:
        self.sums: Floats = sums
        self.theta, self.shape, self.terms = theta, shape, terms
        self.damping, self.softness, self.sample = damping, softness, sample

    def from_sample(self, sample: Source) -> Curvature:
        return type(self)(self.sums, self.theta, self.shape, self.terms, self.damping, inf, sample)

    def moments(self) -> Floats:
        """Σ h x and Σ h x², shaped (2, outputs, 1 + terms). It must cover all terms."""
        return moments_of(self.sums, *self.shape)

    def invert(self, parameters: Parameters) -> Inverse:
        raise NotImplementedError


class Diagonal(Curvature):
    __slots__ = ()
    name = "diagonal"

    def moments(self) -> Floats:
        return self.sums

    def invert(self, parameters: Parameters) -> DiagonalInverse:
        return DiagonalInverse(self, parameters)


class ByClass(Curvature):
    """One block for each class, without those between classes."""

    __slots__ = ()
    name = "blocks"

    def invert(self, parameters: Parameters) -> ByClassInverse:
        return ByClassInverse(self, parameters)


class Hessian(Curvature):
    __slots__ = ()
    name = "full"

    def invert(self, parameters: Parameters) -> HessianInverse:
        return HessianInverse(self, parameters)


Kind: TypeAlias = type[Curvature]


class Inverse:
    curvature: Curvature

    def solve(self, gradient: Floats) -> Floats:
        """(curvature + ridge)⁻¹ gradient, with zeros for the fixed parameters."""
        raise NotImplementedError

    def is_singular(self) -> bool:
        return False


class DiagonalInverse(Inverse):
    """The diagonal of any curvature, once each term is centred on its curvature-weighted mean."""

    def __init__(self, curvature: Curvature, parameters: Parameters) -> None:
        self.curvature, self.parameters = curvature, parameters
        penalty = parameters.penalty
        is_ridge = penalty.is_smooth and penalty.covers_all_terms and parameters.fixed is None
        groups = parameters.complete_groups if is_ridge else ()
        self.kernel = kernel = Standardized(curvature.moments(), _extra(parameters), groups)
        self.means, self.variances, self.scales = kernel.means, kernel.variances, kernel.scales

    def solve(self, gradient: Floats) -> Floats:
        return self.parameters.remove_shift(self.kernel.solve(gradient))


class ByClassInverse(Inverse):
    def __init__(self, curvature: Curvature, parameters: Parameters) -> None:
        self.curvature, self.parameters = curvature, parameters
        blocks = zip(curvature.sums, _extra(parameters).reshape(parameters.shape), strict=True)
        self.factors = [Cholesky(block, LEAST_PIVOT, False, extra) for block, extra in blocks]

    def solve(self, gradient: Floats) -> Floats:
        by_class = zip(self.factors, gradient.reshape(self.parameters.shape), strict=True)
        step = np.concatenate([factor.solve(part) for factor, part in by_class])
        return self.parameters.remove_shift(step)

    def is_singular(self) -> bool:
        return any(factor.smallest_share <= LEAST_PIVOT for factor in self.factors)


class HessianInverse(Inverse):
    """If the Hessian covers only some terms, the others stay as they are."""

    def __init__(self, curvature: Curvature, parameters: Parameters) -> None:
        self.curvature, self.parameters = curvature, parameters
        matrix, extra = curvature.sums[0], _extra(parameters)
        if parameters.sums_to_zero:
            matrix = _curve_common_shift(matrix, parameters.shape[0])
        if curvature.terms is not None:
            extra = extra[parameters.places(curvature.terms)]
        self.factor = Cholesky(matrix, LEAST_PIVOT, False, extra)

    def solve(self, gradient: Floats) -> Floats:
        if self.curvature.terms is None:
            step = self.factor.solve(gradient)
        else:
            step, places = np.zeros(len(gradient)), self.parameters.places(self.curvature.terms)
            step[places] = self.factor.solve(gradient[places])
        return self.parameters.remove_shift(step) if self.parameters.sums_to_zero else step

    def is_singular(self) -> bool:
        return self.factor.smallest_share <= LEAST_PIVOT


def hessian_of(curvature: Curvature | None) -> Floats:
    assert type(curvature) is Hessian
    matrix: Floats = curvature.sums[0]
    return matrix


def check_matrix_size(size: int, user: str) -> None:
    if size > LARGEST_MATRIX:
        raise ValueError(
            f"{user} needs a {size:,} × {size:,} matrix, and the limit is {LARGEST_MATRIX:,} a "
            "side. LogisticRegression with solver='auto' or 'lbfgs' needs none."
        )


def _curve_common_shift(hessian: Floats, n_outputs: int) -> Floats:
    """Give some curvature to a shift of all classes. The gradient has no part along it."""
    shape = n_outputs, len(hessian) // n_outputs
    hessian, terms = hessian.copy(), np.arange(shape[1])
    least = hessian.diagonal().reshape(shape).min(axis=0) / n_outputs
    hessian.reshape(2 * shape)[:, terms, :, terms] += least[:, None, None]
    return hessian


def _extra(parameters: Parameters) -> Floats:
    """What to add to the diagonal: the ridge, or -inf to leave a fixed parameter out."""
    fixed, ridge = parameters.fixed, parameters.penalty.ridge
    return ridge if fixed is None else np.where(fixed, -np.inf, ridge)
