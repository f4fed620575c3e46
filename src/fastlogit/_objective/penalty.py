"""The penalty R(θ) = Σ lasso |θ| + Σ ridge θ² / 2, with a strength for each parameter.

The ridge is smooth, so a `Point`'s value and gradient include it. The rest is the non-smooth part.
Solvers and the certificate learn about the penalty through this class alone.
"""

from __future__ import annotations

from math import inf

import numpy as np

from fastlogit._kernels.linalg import dot, shortest_subgradient, solve_lasso
from fastlogit._typing import Floats, Indices, Mask


class Penalty:
    """Both arrays are laid out as θ is. `lasso` is None if the penalty is smooth.

    Each class must have the same strengths, and the intercepts must have none.
    """

    __slots__ = ("covers_all_terms", "has_ridge", "is_smooth", "is_zero", "lasso", "ridge")

    def __init__(
        self, ridge: Floats, lasso: Floats | None, has_ridge: bool, covers_all_terms: bool
    ) -> None:
        self.ridge, self.lasso = ridge, lasso
        self.has_ridge, self.covers_all_terms = has_ridge, covers_all_terms
        self.is_smooth = lasso is None
        self.is_zero = lasso is None and not has_ridge

    def unpenalized(self) -> Mask:
        """The parameters that cost nothing to move."""
        free: Mask = self.ridge == 0
        return free if self.lasso is None else free & (self.lasso == 0)

    def nonsmooth_value(self, theta: Floats) -> float:
        return 0.0 if self.lasso is None else dot(self.lasso, np.abs(theta))

    def nonsmooth_change(self, theta: Floats, other: Floats) -> float:
        """The non-smooth value at `other` less that at θ, without their sums' rounding."""
        return 0.0 if self.lasso is None else dot(self.lasso, np.abs(other) - np.abs(theta))

    def value(self, theta: Floats) -> float:
        return dot(self.ridge, theta * theta) / 2 + self.nonsmooth_value(theta)

    def at_kink(self, theta: Floats) -> Mask:
        """The parameters at which R has no derivative."""
        if self.lasso is None:
            return np.zeros(len(theta), bool)
        found: Mask = (theta == 0) & (self.lasso > 0)
        return found

    def crosses_kink(self, theta: Floats, other: Floats) -> bool:
        return self.lasso is not None and bool((theta * other * self.lasso < 0).any())

    def smooth_range(
        self, values: Floats, heading: Floats, places: Indices
    ) -> tuple[Floats, Floats]:
        """The interval without a kink around each of these `places` of θ.

        A value at a kink gets the interval on the side that `heading` points to.
        """
        side = np.where(values == 0, heading, values)
        side *= 0 if self.lasso is None else self.lasso[places] > 0
        return np.where(side > 0, 0, -inf), np.where(side < 0, 0, inf)

    def subgradient(self, gradient: Floats, theta: Floats) -> Floats:
        """The shortest one of the objective, given the `gradient` of its smooth part."""
        return gradient if self.lasso is None else shortest_subgradient(gradient, theta, self.lasso)

    def slack(self, gradient: Floats, theta: Floats) -> Floats:
        """How much each entry of the `gradient` could change before θ would leave its kink."""
        if self.lasso is None:
            return np.zeros(len(theta))
        slack: Floats = np.maximum(self.lasso - np.abs(gradient), 0) * (theta == 0)
        return slack

    def minimize_model(
        self, hessian: Floats, gradient: Floats, start: Floats, places: Indices | slice, gap: float
    ) -> tuple[Floats, bool]:
        """Minimise a quadratic around `start` plus the non-smooth part, over some `places` of θ.

        Also returns whether the result is within `gap` of exact.
        """
        lasso = np.zeros(len(start)) if self.lasso is None else self.lasso[places]
        return solve_lasso(hessian, gradient, start, lasso, gap)

    def proximal(self, pull: Floats, precision: Floats) -> Floats:
        """The θ that minimises R(θ) + Σ precision θ² / 2 - pull · θ."""
        if self.lasso is not None:
            pull = np.copysign(np.maximum(np.abs(pull) - self.lasso, 0), pull)
        # Adding zero turns -0 into 0.
        theta: Floats = pull / (precision + self.ridge + 1e-300) + 0.0
        return theta

    def conjugate_gap(
        self, theta: Floats, slope: Floats, error: Floats, objective_value: float
    ) -> float:
        """The penalty's part of the duality gap, R(θ) + R*(slope) - slope · θ.

        It is zero where `slope` is a subgradient of R at θ. The result holds for any slope within
        `error` of the given one.
        """
        gap, excess = 0.0, slope
        if self.lasso is not None:
            clipped = np.clip(slope, -self.lasso, self.lasso)
            gap, excess = dot(self.lasso * np.sign(theta) - clipped, theta), slope - clipped
            gap += dot(error, np.abs(theta))
            error = np.maximum(error - (self.lasso - np.abs(clipped)), 0)
        excess = np.abs(excess - self.ridge * theta) + error
        curved = self.ridge > 0
        gap += dot(np.divide(excess, self.ridge, np.zeros(len(theta)), where=curved), excess) / 2
        outside = ~curved & (excess != 0)
        if not outside.any():
            return gap
        if self.lasso is None or not self.lasso[outside].all():
            return inf
        # Without a ridge, R* is infinite unless |slope| ≤ lasso. Moving the dual point a share of
        # the way to the labels shrinks every slope by that share. The gap is convex in the dual
        # point and is at most the objective's value at the labels, which bounds the price.
        excess, lasso = excess[outside], self.lasso[outside]
        share = float((excess / (lasso + excess)).max())
        return gap + dot(excess, np.abs(theta[outside])) + share * objective_value

    def n_barriers(self, held: Mask) -> int:
        """How many logarithms `with_barrier` adds. Each costs up to its weight in the gap."""
        return 0 if self.lasso is None else 2 * int(np.count_nonzero(self.lasso[~held]))

    def with_barrier(self, theta: Floats, weight: float) -> tuple[float, Floats, Floats]:
        """The value, gradient and diagonal Hessian of R with its kinks rounded off.

        |θ| becomes the least t - (weight / lasso) log(t² - θ²) over t, as in Koh, Kim and Boyd
        (2007), "An interior-point method for large-scale L1-regularized logistic regression".
        """
        gradient = self.ridge * theta
        value = dot(gradient, theta) / 2
        if self.lasso is None:
            return value, gradient, self.ridge
        kinked = self.lasso > 0
        width = weight / np.where(kinked, self.lasso, 1)
        radius = np.hypot(width, theta)
        scale = self.lasso / (width + radius)
        value += dot(self.lasso, radius) - weight * float(np.log1p(radius / width)[kinked].sum())
        return value, gradient + scale * theta, self.ridge + scale * (width / radius)


def elastic_net(shape: tuple[int, int], alpha: float = 0.0, l1_ratio: float = 0.0) -> Penalty:
    """alpha (l1_ratio ‖w‖₁ + (1 - l1_ratio) ‖w‖² / 2), for a θ of this (outputs, width)."""
    ridge, lasso = alpha * (1 - l1_ratio), alpha * l1_ratio
    return Penalty(
        _on_coefficients(shape, ridge),
        _on_coefficients(shape, lasso) if lasso else None,
        ridge > 0,
        alpha > 0,
    )


def _on_coefficients(shape: tuple[int, int], strength: float) -> Floats:
    strengths = np.zeros(shape[0] * shape[1])
    if strength:
        strengths.fill(strength)
        strengths[:: shape[1]] = 0
    return strengths
