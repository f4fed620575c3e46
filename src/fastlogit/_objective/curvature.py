"""The Hessian of -ℓ, or a part of it, and solves with that plus the ridge.

A kind of curvature is a subclass of `Curvature`. A solver asks `Objective.evaluate` for a kind, and
inverts what it gets. Even the diagonal makes a solver blind to the columns' units.
"""

from __future__ import annotations

from functools import partial
from math import inf
from typing import Any, ClassVar, TypeAlias

import numpy as np

from fastlogit._kernels.linalg import Cholesky, Standardized, add_nested_step, moments_of
from fastlogit._objective.overlap import Overlap
from fastlogit._objective.parameters import Parameters
from fastlogit._sources.products import gram, outputs, row_weights, sums_and_squares
from fastlogit._sources.source import Block, CurvatureName, Source, Sums
from fastlogit._typing import Floats, Indices

LARGEST_MATRIX = 10_000  # parameters, whose Hessian takes 800 MB

# These are shares of a column's sum of squares; see `Cholesky`. Summing leaves an error of up to
# about 1e-14. A step can do with two right digits in a pivot, a proof should have four, and a
# standard error eight.
LEAST_PIVOT = 1e-12
TRUSTED_PIVOT = 1e-10
ACCURATE_PIVOT = 1e-6
# A larger pivot is never taken for the rounding of float32. Only values that vary by less than four
# millionths of their size would lose so much.
ROUNDED_PIVOT = 1e-3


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

    @classmethod
    def add_up(
        cls, source: Source, center: Floats, theta: Floats, terms: Indices | None, damping: float
    ) -> Sums:
        """`Source.sums`, with this kind of curvature."""
        return source.sums(center, theta, cls.name, terms, damping)

    @classmethod
    def from_one_gram(cls, block: Block, center: Floats, variance: Floats) -> Floats:
        """The sums where every row's outcome has this `variance`, shaped (outputs, outputs)."""
        raise NotImplementedError

    def from_sample(self, sample: Source) -> Curvature:
        return type(self)(self.sums, self.theta, self.shape, self.terms, self.damping, inf, sample)

    def moments(self) -> Floats:
        """Σ h x and Σ h x², shaped (2, outputs, 1 + terms). It must cover all terms."""
        return moments_of(self.sums, *self.shape)

    def fills(self) -> Floats:
        """For each sparse term, about the share of the rows that hold it."""
        sums, squares = self.moments().sum(axis=1)
        shares: Floats = sums[1:] * sums[1:] / (squares[1:] * sums[0] + 1e-300)
        return shares

    def invert(self, parameters: Parameters) -> Inverse:
        raise NotImplementedError


class Diagonal(Curvature):
    """It may come with the `overlap` of some terms."""

    name = "diagonal"
    overlap: Overlap | None = None

    @classmethod
    def from_one_gram(cls, block: Block, center: Floats, variance: Floats) -> Floats:
        moments = sums_and_squares(block, center, row_weights(block), block.subset)
        return moments[:, None] * variance.diagonal()[:, None]

    def with_overlap(self, overlap: Overlap | None) -> Diagonal:
        found = Diagonal(self.sums, self.theta, self.shape, None, self.damping, inf, self.sample)
        found.overlap = overlap
        return found

    def moments(self) -> Floats:
        return self.sums

    def invert(self, parameters: Parameters) -> DiagonalInverse:
        return DiagonalInverse(self, parameters, self.overlap)


class ByClass(Curvature):
    """One block for each class, without those between classes."""

    __slots__ = ()
    name = "blocks"

    @classmethod
    def from_one_gram(cls, block: Block, center: Floats, variance: Floats) -> Floats:
        matrix = gram(block, center, row_weights(block), None, block.subset)
        return variance.diagonal()[:, None, None] * matrix

    def invert(self, parameters: Parameters) -> ByClassInverse:
        return ByClassInverse(self, parameters)


class ThinnedByClass(ByClass):
    """Estimates of those blocks, each from the rows that have much curvature for its class.

    Once a fit tells the classes apart, most rows have next to none for most classes.
    """

    __slots__ = ()
    rows_per_term = 3  # fewer make the blocks too rough, in trials on images

    @classmethod
    def add_up(
        cls, source: Source, center: Floats, theta: Floats, terms: Indices | None, damping: float
    ) -> Sums:
        rate = cls.rows_per_term * len(center) / source.outline.n_rows
        return source.total(partial(_thinned_sums, center, theta, damping, rate))


def _thinned_sums(center: Floats, theta: Floats, damping: float, rate: float, block: Block) -> Sums:
    loss, gradient, moments, _ = block.sums(center, theta, "diagonal", None, damping)
    assert moments is not None
    blocks = np.zeros((block.n_outputs, len(center) + 1, len(center) + 1))
    if loss != loss:
        return loss, gradient, blocks, inf
    by_class = outputs(block, center, theta, "probabilities").T[-block.n_outputs :]
    for matrix, p, squares in zip(blocks, by_class, moments[1], strict=True):
        weights = row_weights(block) * p * (1 - p)
        # Systematic sampling: a row below `least` is taken with a chance in proportion to it.
        least = weights.mean() / rate + 1e-300
        rows = np.flatnonzero(
            np.diff(np.floor(np.minimum(weights / least, 1).cumsum() + 0.5), prepend=0)
        )
        matrix[:] = gram(block, center, np.maximum(weights[rows], least), None, rows)
        np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), squares))
    return loss, gradient, blocks, inf


class Hessian(Curvature):
    __slots__ = ()
    name = "full"

    @classmethod
    def from_one_gram(cls, block: Block, center: Floats, variance: Floats) -> Floats:
        matrix = gram(block, center, row_weights(block), None, block.subset)
        side = len(variance) * len(matrix)
        return (variance[:, None, :, None] * matrix[:, None]).reshape(1, side, side)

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

    terms: Indices | None = None
    factors: list[Cholesky] | None = None

    def __init__(
        self, curvature: Curvature, parameters: Parameters, overlap: Overlap | None = None
    ) -> None:
        self.curvature, self.parameters = curvature, parameters
        penalty = parameters.penalty
        self.is_ridge = penalty.is_smooth and penalty.covers_all_terms and parameters.fixed is None
        groups = parameters.complete_groups if self.is_ridge else ()
        self.kernel = kernel = Standardized(curvature.moments(), added_diagonal(parameters), groups)
        self.means, self.variances, self.scales = kernel.means, kernel.variances, kernel.scales
        if overlap is not None:
            self.terms, places = overlap.terms, 1 + overlap.terms
            extra = added_diagonal(parameters)[-parameters.shape[1] :][places]
            self.factors = overlap.factors(self.variances[:, places], extra, LEAST_PIVOT)

    def solve(self, gradient: Floats) -> Floats:
        parameters, step = self.parameters, self.kernel.solve(gradient, self.terms, self.factors)
        for nesting in parameters.nestings if self.is_ridge else ():
            shape = parameters.shape
            ridge = parameters.penalty.ridge[: shape[1]]
            add_nested_step(step.reshape(shape), gradient.reshape(shape), ridge, *nesting)
        return parameters.remove_shift(step)


class ByClassInverse(Inverse):
    def __init__(self, curvature: Curvature, parameters: Parameters) -> None:
        self.curvature, self.parameters = curvature, parameters
        blocks = zip(
            curvature.sums, added_diagonal(parameters).reshape(parameters.shape), strict=True
        )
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
        matrix, extra = curvature.sums[0], added_diagonal(parameters)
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


def added_diagonal(parameters: Parameters) -> Floats:
    """What to add to the diagonal: the ridge, or -inf to leave a fixed parameter out."""
    fixed, ridge = parameters.fixed, parameters.penalty.ridge
    return ridge if fixed is None else np.where(fixed, -np.inf, ridge)
