"""Inverses of the Hessian, or of a part of it. They make every solver blind to the units."""

from __future__ import annotations

import numpy as np

from fastlogit._kernels.passes import Cholesky, dot, solve_centered
from fastlogit._objective.objective import Objective, Point
from fastlogit._typing import Floats, Mask

LARGEST_MATRIX = 10_000  # a side; that is 800 MB

LEAST_PIVOT = 1e-12  # as a share of the diagonal; less may be rounding error

# Without the whole Hessian, assume that a direction may have as little as this share of the
# curvature that the diagonal shows, besides the penalty's.
LEAST_SHARE = 1e-6


class Diagonal:
    """The Hessian's diagonal, once each term is centred on its curvature-weighted mean."""

    def __init__(self, objective: Objective, point: Point) -> None:
        self.objective, self.point = objective, point
        sums, squares = objective.moments(point)
        fixed = objective.fixed
        free = np.ones(objective.shape, bool) if fixed is None else ~fixed.reshape(objective.shape)
        self.means = sums * _reciprocal(sums[:, :1], free[:, :1])
        self.means[:, 0] = 0
        # Subtracting can leave rounding error alone, of either sign.
        self.variances = np.maximum(squares - sums * self.means, 1e-14 * squares)
        self.ridge = objective.ridge.reshape(objective.shape)
        self.scales = _reciprocal(self.variances + self.ridge, free)
        self.free = free
        groups = objective.source.outline.complete_groups
        exact = objective.l2 and not objective.l1 and fixed is None
        self.groups = [slice(start + 1, stop + 1) for start, stop in groups] if exact else []

    def _centered(self, gradient: Floats) -> Floats:
        lines = gradient.reshape(self.objective.shape)
        centered: Floats = lines - self.means * lines[:, :1]
        return centered

    def solve(self, gradient: Floats) -> Floats:
        if not self.groups:
            return _settle(self.objective, solve_centered(gradient, self.means, self.scales))
        # Raising all of a categorical's levels at once meets only the penalty's curvature.
        rest = self._centered(gradient)
        pulls = [rest[:, group].mean(axis=1, keepdims=True) for group in self.groups]
        for group, pull in zip(self.groups, pulls, strict=True):
            rest[:, group] -= pull
        step = rest * self.scales
        for group, pull in zip(self.groups, pulls, strict=True):
            step[:, group] += pull / self.objective.l2 - step[:, group].mean(axis=1, keepdims=True)
        step[:, 0] -= (step * self.means).sum(axis=1)
        return _settle(self.objective, step.ravel())

    def pessimistic_decrement(self, gradient: Floats) -> float:
        """A bound on gᵀH⁻¹g, which is certain where the penalty outweighs `LEAST_SHARE`."""
        centered = self._centered(gradient)
        least = LEAST_SHARE * self.variances + self.ridge
        if self.objective.shape[0] == 1:
            least[0, 0] = self.variances[0, 0]  # centring has set the intercept apart
        return dot(centered * _reciprocal(least, self.free), centered)


class Factored:
    """Cholesky factors of the whole Hessian, or of each class's block of it."""

    def __init__(self, objective: Objective, point: Point) -> None:
        assert point.curvature is not None
        self.objective = objective
        blocks, extra = point.curvature, objective.ridge
        if objective.symmetric and len(blocks) == 1:
            blocks = _curve_common_shift(objective, blocks)
        if objective.fixed is not None:
            extra = np.where(objective.fixed, -np.inf, extra)  # which leaves them out
        if len(blocks) == 1:
            self.factors = [Cholesky(blocks, LEAST_PIVOT, False, extra)]
        else:
            lines = zip(blocks, extra.reshape(objective.shape), strict=True)
            self.factors = [Cholesky(block, LEAST_PIVOT, False, line) for block, line in lines]

    def is_singular(self) -> bool:
        n_fixed = 0 if self.objective.fixed is None else int(self.objective.fixed.sum())
        return sum([len(factor.dependent) for factor in self.factors]) > n_fixed

    def solve(self, gradient: Floats) -> Floats:
        if len(self.factors) == 1:
            step = self.factors[0].solve(gradient)
            return _settle(self.objective, step) if self.objective.symmetric else step
        lines = gradient.reshape(self.objective.shape)
        steps = [factor.solve(line) for factor, line in zip(self.factors, lines, strict=True)]
        return _settle(self.objective, np.concatenate(steps))


def _curve_common_shift(objective: Objective, hessian: Floats) -> Floats:
    """Give some curvature to a shift of all classes. The gradient has no part along it."""
    n_outputs, width = objective.shape
    hessian, terms = hessian.copy(), np.arange(width)
    least = hessian[0].diagonal().reshape(objective.shape).min(axis=0) / n_outputs
    hessian.reshape(2 * objective.shape)[:, terms, :, terms] += least[:, None, None]
    return hessian


def precondition(objective: Objective, point: Point) -> Diagonal | Factored:
    return (Diagonal if point.kind == "diagonal" else Factored)(objective, point)


def check_matrix_size(objective: Objective, user: str) -> None:
    if objective.size > LARGEST_MATRIX:
        raise ValueError(
            f"{user} needs a {objective.size:,} × {objective.size:,} matrix, and the limit is "
            f"{LARGEST_MATRIX:,} a side. LogisticRegression with solver='auto' or 'lbfgs' "
            "needs none."
        )


def _reciprocal(values: Floats, wanted: Mask) -> Floats:
    out: Floats = np.divide(1, values, out=np.zeros(values.shape), where=wanted & (values > 1e-300))
    return out


def _settle(objective: Objective, step: Floats) -> Floats:
    """Remove the shift common to all classes, in place."""
    if objective.symmetric:
        lines = step.reshape(objective.shape)
        lines -= lines.sum(axis=0) / len(lines)
    return step
