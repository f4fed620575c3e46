"""The penalty R(θ) = Σ lasso |θ| + Σ ridge θ² / 2 within bounds, all set for each parameter.

The ridge is smooth, so a `Point`'s value and gradient include it. The rest is the non-smooth part,
whose kinks are the lasso's zeros and the bounds. R is infinite outside the bounds, and no solver
goes there. docs/architecture.md lists what each solver asks of it.
"""

from __future__ import annotations

from math import inf
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.linalg import (
    conjugate_gap,
    dot,
    lasso_change,
    shortest_subgradient,
    solve_lasso,
    term_scores,
)
from fastlogit._typing import Floats, Indices, Mask

# A start is moved off a bound by at least this share of the bound, which leaves the distance
# between them seven digits.
LEAST_CLEARANCE = 1e-9


class Penalty:
    """The arrays are laid out as θ is. `bounds` holds two such: the lower bounds and the upper.

    `lasso` is None if the penalty is smooth, so with `bounds` it is an array even if all zero.
    Each class must have the same strengths and bounds, and the intercepts must have none. With a
    gauge, a bounded term must have some strength. `covers_all_terms` says that every term has.
    """

    __slots__ = (
        "bounds",
        "covers_all_terms",
        "has_ridge",
        "is_smooth",
        "is_zero",
        "lasso",
        "ridge",
    )

    def __init__(
        self,
        ridge: Floats,
        lasso: Floats | None,
        has_ridge: bool,
        covers_all_terms: bool,
        bounds: Floats | None = None,
    ) -> None:
        if lasso is None and bounds is not None:
            lasso = np.zeros(len(ridge))
        self.ridge, self.lasso, self.bounds = ridge, lasso, bounds
        self.has_ridge, self.covers_all_terms = has_ridge, covers_all_terms
        self.is_smooth = lasso is None
        self.is_zero = lasso is None and not has_ridge

    def times(self, factor: float) -> Penalty:
        """With every strength multiplied by a positive `factor`."""
        ridge = factor * self.ridge if self.has_ridge else self.ridge
        lasso = None if self.lasso is None else factor * self.lasso
        return Penalty(ridge, lasso, self.has_ridge, self.covers_all_terms, self.bounds)

    def unpenalized(self) -> Mask:
        """The parameters that cost nothing to move, within any bounds."""
        free: Mask = self.ridge == 0
        return free if self.lasso is None else free & (self.lasso == 0)

    def n_bounds(self) -> Indices:
        """How many bounds each parameter has: 0, 1 or 2."""
        if self.bounds is None:
            return np.zeros(len(self.ridge), np.int64)
        counts: Indices = np.isfinite(self.bounds).sum(axis=0)
        return counts

    def free(self) -> Mask:
        """The parameters with neither a strength nor a bound."""
        free = self.unpenalized()
        return free if self.bounds is None else free & (self.n_bounds() == 0)

    def may_diverge(self) -> Mask:
        """The parameters that can go to infinity at no cost, in at least one direction."""
        return self.unpenalized() & (self.n_bounds() < 2)

    def blocks(self, direction: Floats) -> Mask:
        """The bounded parameters that `direction` does not take ever further from their bounds."""
        if self.bounds is None:
            return np.zeros(len(direction), bool)
        has_low, has_high = np.isfinite(self.bounds)
        blocked: Mask = (has_low & (direction <= 0)) | (has_high & (direction >= 0))
        return blocked

    def without_bounds(self, released: Mask) -> Penalty:
        if self.bounds is None:
            return self
        bounds = np.where(released, [[-inf], [inf]], self.bounds)
        return Penalty(self.ridge, self.lasso, self.has_ridge, self.covers_all_terms, bounds)

    def clip(self, theta: Floats) -> Floats:
        """The nearest θ within the bounds."""
        return theta if self.bounds is None else np.clip(theta, self.bounds[0], self.bounds[1])

    def interior(self, theta: Floats, clearance: Floats) -> Floats:
        """The nearest θ that is about `clearance` from each bound, where there is room."""
        if self.bounds is None:
            return theta
        low, high = self.bounds
        clearance = np.maximum(clearance, LEAST_CLEARANCE * np.abs(self.clip(theta)))
        clearance = np.minimum(clearance, (high - low) / 4)
        inside: Floats = np.clip(theta, low + clearance, high - clearance)
        return inside

    def nonsmooth_value(self, theta: Floats) -> float:
        return 0.0 if self.lasso is None else lasso_change(self.lasso, None, theta)

    def nonsmooth_change(self, theta: Floats, other: Floats) -> float:
        """The non-smooth value at `other` less that at θ, without their sums' rounding."""
        return 0.0 if self.lasso is None else lasso_change(self.lasso, theta, other)

    def value(self, theta: Floats) -> float:
        return dot(self.ridge, theta * theta) / 2 + self.nonsmooth_value(theta)

    def at_kink(self, theta: Floats) -> Mask:
        """The parameters at which R has no derivative."""
        if self.lasso is None:
            return np.zeros(len(theta), bool)
        found: Mask = (theta == 0) & (self.lasso > 0)
        if self.bounds is not None:
            found |= (theta == self.bounds).any(axis=0)
        return found

    def crosses_kink(self, theta: Floats, other: Floats) -> bool:
        if self.bounds is not None and (self.clip(other) != other).any():
            return True
        return self.lasso is not None and bool((theta * other * self.lasso).min() < 0)

    def smooth_range(
        self, values: Floats, heading: Floats, places: Indices
    ) -> tuple[Floats, Floats]:
        """The interval without a kink around each of these `places` of θ.

        A value at a kink gets the interval on the side that `heading` points to.
        """
        side = np.where(values == 0, heading, values)
        side *= 0 if self.lasso is None else self.lasso[places] > 0
        low, high = np.where(side > 0, 0, -inf), np.where(side < 0, 0, inf)
        if self.bounds is None:
            return low, high
        return np.maximum(low, self.bounds[0, places]), np.minimum(high, self.bounds[1, places])

    def subgradient(self, gradient: Floats, theta: Floats) -> Floats:
        """The shortest one of the objective, given the `gradient` of its smooth part."""
        if self.lasso is None:
            return gradient
        return shortest_subgradient(gradient, theta, self.lasso, self.bounds)

    def term_scores(self, gradient: Floats, theta: Floats, scales: Floats) -> tuple[Floats, Mask]:
        """What a step in each term would gain or, below zero, how far it is from leaving its kink.

        Also returns the terms with some coefficient off its kinks. `scales` are the reciprocals of
        the curvatures, shaped (outputs, width).
        """
        lasso = np.zeros(len(theta)) if self.lasso is None else self.lasso
        return term_scores(gradient, theta, lasso, self.bounds, scales)

    def minimize_model(
        self,
        hessian: Floats,
        gradient: Floats,
        start: Floats,
        places: Indices | slice,
        gap: float,
        value: float,
    ) -> tuple[Floats, bool]:
        """Minimise a quadratic around `start` plus the non-smooth part, over some `places` of θ.

        Also returns whether the result is within `gap` of exact. It is left rough if it gains much
        of the objective's `value`.
        """
        lasso = np.zeros(len(start)) if self.lasso is None else self.lasso[places]
        bounds = None if self.bounds is None else np.ascontiguousarray(self.bounds[:, places])
        return solve_lasso(hessian, gradient, start, lasso, gap, bounds, value)

    def proximal(self, pull: Floats, precision: Floats) -> Floats:
        """The θ that minimises R(θ) + Σ precision θ² / 2 - pull · θ."""
        if self.lasso is not None:
            pull = np.copysign(np.maximum(np.abs(pull) - self.lasso, 0), pull)
        # Adding zero turns -0 into 0.
        theta: Floats = pull / (precision + self.ridge + 1e-300) + 0.0
        return self.clip(theta)

    def conjugate_gap(
        self, theta: Floats, slope: Floats, error: Floats, objective_value: float
    ) -> float:
        """The penalty's part of the duality gap, R(θ) + R*(slope) - slope · θ.

        It is zero where `slope` is a subgradient of R at θ. The result holds for any slope within
        `error` of the given one.
        """
        return conjugate_gap(
            theta, slope, error, self.ridge, self.lasso, self.bounds, objective_value
        )

    def n_barriers(self, held: Mask) -> int:
        """How many logarithms `with_barrier` adds. Each costs up to its weight in the gap."""
        if self.lasso is None:
            return 0
        return 2 * int(np.count_nonzero(self.lasso[~held])) + int(self.n_bounds()[~held].sum())

    def with_barrier(self, theta: Floats, weight: float) -> tuple[float, Floats, Floats]:
        """The value, gradient and diagonal Hessian of R with its kinks rounded off.

        |θ| becomes the least t - (weight / lasso) log(t² - θ²) over t, as in Koh, Kim and Boyd
        (2007), "An interior-point method for large-scale L1-regularized logistic regression".
        A bound adds -weight log(distance), unless θ is on it, as only a held parameter may be.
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
        gradient, diagonal = gradient + scale * theta, self.ridge + scale * (width / radius)
        if self.bounds is not None:
            offsets = np.where(theta == self.bounds, inf, theta - self.bounds)
            value -= weight * float(np.log(np.abs(offsets[np.isfinite(offsets)])).sum())
            gradient -= (weight / offsets).sum(axis=0)
            diagonal += (weight / offsets / offsets).sum(axis=0)
        return value, gradient, diagonal

    def is_interior(self, theta: Floats, moved: Mask) -> bool:
        """Whether the `moved` parameters are strictly within their bounds."""
        bounds = self.bounds
        return bounds is None or bool(((bounds[0] < theta) & (theta < bounds[1]))[moved].all())


class TermControls(NamedTuple):
    """How the penalty differs by term. Each array has an entry for the intercept and each term."""

    factors: Floats  # on alpha; 0 for the intercept
    scales: Floats  # the penalty is on each coefficient times this
    bounds: Floats | None  # (2, width)

    def penalty(self, n_outputs: int, alpha: float, l1_ratio: float) -> Penalty:
        """`elastic_net` under these controls."""
        strengths = alpha * self.factors * self.scales
        ridge, lasso, bounds = (
            (1 - l1_ratio) * strengths * self.scales,
            l1_ratio * strengths,
            self.bounds,
        )
        if n_outputs > 1:
            ridge, lasso = np.tile(ridge, n_outputs), np.tile(lasso, n_outputs)
            bounds = None if bounds is None else np.tile(bounds, n_outputs)
        n_penalized = np.count_nonzero(strengths)
        return Penalty(
            ridge,
            lasso if l1_ratio and n_penalized else None,
            has_ridge=bool(l1_ratio < 1 and n_penalized),
            covers_all_terms=bool(alpha > 0 and n_penalized == len(strengths) - 1),
            bounds=bounds,
        )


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
