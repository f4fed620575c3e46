"""Inverses of the Hessian, or of a part of it. They make every solver blind to the units."""

from __future__ import annotations

import numpy as np

from fastlogit._kernels.linalg import Cholesky, Standardized
from fastlogit._objective.objective import Objective, Point
from fastlogit._typing import Floats

LARGEST_MATRIX = 10_000  # a side; that is 800 MB

LEAST_PIVOT = 1e-12  # as a share of the diagonal; less may be rounding error

# Without the whole Hessian, assume that a direction may have as little as this share of the
# curvature that the diagonal shows, besides the penalty's.
LEAST_SHARE = 1e-6


class Diagonal:
    """The Hessian's diagonal, once each term is centred on its curvature-weighted mean."""

    def __init__(self, objective: Objective, point: Point) -> None:
        self.objective, self.point = objective, point
        smooth = objective.l2 and not objective.l1 and objective.fixed is None
        groups = objective.source.outline.complete_groups if smooth else ()
        self.kernel = kernel = Standardized(objective.moments(point), _extra(objective), groups)
        self.means, self.variances, self.scales = kernel.means, kernel.variances, kernel.scales

    def solve(self, gradient: Floats) -> Floats:
        return _settle(self.objective, self.kernel.solve(gradient))

    def pessimistic_decrement(self, gradient: Floats) -> float:
        """A bound on gᵀH⁻¹g, which is certain where the penalty outweighs `LEAST_SHARE`."""
        return self.kernel.decrement(gradient, LEAST_SHARE)


class Factored:
    """Cholesky factors of the whole Hessian, or of each class's block of it."""

    def __init__(self, objective: Objective, point: Point) -> None:
        assert point.curvature is not None
        self.objective = objective
        blocks, extra = point.curvature, _extra(objective)
        if objective.symmetric and len(blocks) == 1:
            blocks = _curve_common_shift(objective, blocks)
        if len(blocks) == 1:
            self.factors = [Cholesky(blocks[0], LEAST_PIVOT, False, extra)]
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


def _extra(objective: Objective) -> Floats:
    """What to add to the diagonal: the ridge, or -inf to leave a fixed parameter out."""
    fixed = objective.fixed
    return objective.ridge if fixed is None else np.where(fixed, -np.inf, objective.ridge)


def _settle(objective: Objective, step: Floats) -> Floats:
    """Remove the shift common to all classes, in place."""
    if objective.symmetric:
        lines = step.reshape(objective.shape)
        lines -= lines.sum(axis=0) / len(lines)
    return step
