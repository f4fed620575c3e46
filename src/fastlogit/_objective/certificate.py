"""A proven bound on how far a point is from the optimum. docs/proof.md explains it at length.

For the fit's probabilities p, any other probabilities q, and v = Xᵀw(q - y), duality gives

    F(θ) - optimum  ≤  Σ w KL(q ‖ p)  +  R(θ) + R*(-v) + v · θ.

A Newton step δ supplies a good q: it moves p as far as δ would, to first order. Then -v is the
penalty's slope at θ - δ for every parameter whose Newton equation δ solves, and the bound is about
half of g · δ. The curvature behind δ may be that of an earlier θ, of a subsample, or of some terms
only. For a parameter whose equation is not solved, v is measured on the rows.
"""

from __future__ import annotations

from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.linalg import Cholesky, dot, moved, rounding_loss, weighted_square
from fastlogit._objective.curvature import TRUSTED_PIVOT, Curvature, HessianInverse, hessian_of
from fastlogit._objective.objective import Objective, Point
from fastlogit._typing import Floats, Mask

# While q keeps half of each probability, KL ≤ 2 (1 - log 2) χ². Likewise, while a step changes no
# log odds by more than a half, it costs at most 4 (√e - 3/2) δᵀHδ beyond its linear part.
KL_SHARE = 0.614
QUADRATIC_SHARE = 0.595

# A measured v is a sum of terms x w (q - y), whose sizes add up to about √(Σ h x² Σ w). This share
# of that allows for rounding, at a few machine epsilons.
SUM_ERROR = 1e-15

# The objective itself is known to about this share, so no smaller gap is reported.
LEAST_GAP = 1e-15


class Proof(NamedTuple):
    theta: Floats  # the point, or one Newton step further if that is proven to be no worse
    bound: float  # on F(theta) - optimum in exact arithmetic; infinite if nothing is proven
    gap: float  # the bound as a share of F, with an allowance for rounding


def relative_gap(bound: float, rounding: float, value: float) -> float:
    """The gap of a point whose objective is at least `value` less the bound.

    No objective is below zero, so 1 always holds.
    """
    bound = (sqrt(max(bound, 0.0)) + sqrt(rounding)) ** 2
    return min(1.0, bound / (value - bound) + LEAST_GAP) if bound < value else 1.0


def certify(objective: Objective, point: Point, inverse: HessianInverse, moments: Floats) -> Proof:
    """The proof from an undamped Hessian and its factors, in at most one pass over its rows.

    `moments` are those of a recent curvature of all terms, and serve to judge rounding.
    """
    curvature, theta = inverse.curvature, point.theta
    if inverse.factor.smallest_share <= TRUSTED_PIVOT:
        return certify_in_part(objective, point, curvature, moments)
    measured = None
    if curvature.terms is not None:
        measured = np.ones(objective.size, bool)
        measured[objective.places(curvature.terms)] = False
    step = inverse.solve(point.gradient)
    waste = 0.0
    if objective.sums_to_zero:
        # The step ignores any shift that all classes have in common, on which the ridge is wasted.
        shift = theta - objective.remove_shift(theta.copy())
        waste = weighted_square(objective.penalty.ridge, shift) / 2
    if measured is None and curvature.theta is theta:
        # A row with curvature h moves by at most √(decrement / h). If no row moves by a quarter, no
        # log odds move by a half, and the pass is not needed.
        decrement = dot(point.gradient, step)
        if 0 <= decrement * curvature.softness <= 1 / 16:
            bound, rounding = (
                waste + KL_SHARE * decrement,
                rounding_loss(theta, objective.center, moments),
            )
            further = objective.remove_shift(moved(theta, 1, step))
            return Proof(further, bound, relative_gap(bound, rounding, point.value))
    return _prove(objective, point, curvature, moments, step, measured, waste)


def certify_by_diagonal(objective: Objective, point: Point, moments: Floats) -> Proof:
    """The proof for two classes that solves only the intercept's equation. It takes no pass.

    Such a step moves every logit alike, so the undamped `moments` of this very point give its sums.
    """
    theta, sums, slope = point.theta, moments[0, 0], float(point.gradient[0])
    if not 2 * abs(slope) < sums[0]:  # q might then take more than half of some probability
        return Proof(theta, inf, 1.0)
    step, measured = np.zeros(objective.size), np.ones(objective.size, bool)
    step[0], measured[0] = slope / sums[0], False
    bound = KL_SHARE * slope * float(step[0])
    bound += _penalty_gap(objective, point, moments, step, step[0] * sums, measured, point.value)
    rounding = rounding_loss(theta, objective.center, moments)
    return Proof(theta - step, bound, relative_gap(bound, rounding, point.value))


def certify_in_part(
    objective: Objective, point: Point, curvature: Curvature, moments: Floats
) -> Proof:
    """As `certify`, without the equations of parameters at a kink or with a doubtful pivot."""
    penalty, places, held = objective.penalty, objective.places(curvature.terms), objective.held()
    extra = np.where(held | penalty.at_kink(point.theta), -np.inf, penalty.ridge)
    # Of parameters that repeat each other, the factorisation leaves out the last. A free one must
    # have its equation solved, so those go first.
    matrix, free = hessian_of(curvature), penalty.free()
    if (np.diff(free[places].view(np.int8)) > 0).any():
        order = np.argsort(~free[places], kind="stable")
        matrix, places = matrix[np.ix_(order, order)], np.arange(objective.size)[places][order]
    factor = Cholesky(matrix, TRUSTED_PIVOT, True, extra[places])
    step, measured = np.zeros(objective.size), np.ones(objective.size, bool)
    step[places] = factor.solve(penalty.subgradient(point.gradient, point.theta)[places])
    measured[places] = factor.pivots() == 0
    measured &= ~held
    if (measured & free).any():
        return Proof(point.theta, inf, 1.0)
    return _prove(objective, point, curvature, moments, step, measured, 0.0)


def _prove(
    objective: Objective,
    point: Point,
    curvature: Curvature,
    moments: Floats,
    step: Floats,
    measured: Mask | None,
    known: float,
) -> Proof:
    """`known` is a part of the gap that the caller has found."""
    penalty, theta, rows = objective.penalty, point.theta, curvature.sample or objective.source
    earlier = None if curvature.theta is theta else curvature.theta
    chi_square, rejected, quadratic, far, product = rows.dual_step(
        objective.center, step, theta, earlier, measured is not None
    )
    if rejected or not chi_square < inf:
        return Proof(theta, inf, 1.0)
    value, slope = point.value, point.gradient
    if not penalty.is_smooth:
        value, slope = objective.value(point), penalty.subgradient(slope, theta)
    ridge_part = weighted_square(penalty.ridge, step) / 2 if penalty.has_ridge else 0.0
    bound = known + KL_SHARE * chi_square
    if measured is None:
        bound += ridge_part
    else:
        assert product is not None
        bound += _penalty_gap(objective, point, moments, step, product, measured, value)
    gap = relative_gap(bound, rounding_loss(theta, objective.center, moments), value)
    # A sample cannot tell what the step would do to the other rows.
    if curvature.sample or far or dot(slope, step) < QUADRATIC_SHARE * quadratic + ridge_part:
        return Proof(theta, bound, gap)
    further = moved(theta, 1, step)
    if not penalty.is_smooth and penalty.crosses_kink(theta, further):
        return Proof(theta, bound, gap)
    return Proof(objective.remove_shift(further), bound, gap)


def _penalty_gap(
    objective: Objective,
    point: Point,
    moments: Floats,
    step: Floats,
    product: Floats,
    measured: Mask,
    value: float,
) -> float:
    """R(θ) + R*(-v) + v · θ, where `product` is the curvature times the step."""
    penalty, theta = objective.penalty, point.theta
    if objective.fixed is not None:
        measured = measured & ~objective.fixed
    solved = penalty.subgradient(penalty.ridge * (theta - step), theta)
    slope = np.where(measured, penalty.ridge * theta - point.gradient + product, solved)
    total_weight = float(objective.source.outline.class_weights.sum())
    error = np.sqrt(np.abs(moments[1].ravel())) * (SUM_ERROR * sqrt(total_weight)) * measured
    if objective.likelihood.has_gauge:
        # A term's v adds up to zero over the classes, so the last one follows without rounding.
        # That matters under a lasso with an even number of classes, where it may lie on its limit.
        by_class, slopes = measured.reshape(objective.shape), slope.reshape(objective.shape)
        has_one = by_class.sum(axis=0) == 1
        last = by_class & has_one & ~objective.held().reshape(objective.shape).any(axis=0)
        slope = np.where(last, -(slopes * ~by_class).sum(axis=0), slopes).ravel()
        error[last.ravel()] = 0
    return penalty.conjugate_gap(theta, slope, error, value)
