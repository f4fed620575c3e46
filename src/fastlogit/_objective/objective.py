"""The penalised negative log-likelihood, as solvers see it.

θ is flat, with a stretch for each output: the intercept, then the coefficients. The intercept
is the logit at `center`, where it is well conditioned; `coefficients` moves it back to zero.
"""

from __future__ import annotations

from math import log
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.linalg import add_ridge, from_theta, moments_of
from fastlogit._sources.source import Curvature, Source, sample_rates
from fastlogit._typing import Floats, Indices, Mask


class Point(NamedTuple):
    """The smooth part of the objective at θ: all but the L1 penalty."""

    theta: Floats
    value: float
    gradient: Floats
    kind: Curvature | None
    curvature: Floats | None  # of the loss alone, as `Sweep.run` gives it
    damping: float = 0.0  # with any, the curvature is overstated: good for steps, but no proof


class Objective:
    """-ℓ + l1 ‖w‖₁ + l2 ‖w‖² / 2. Parameters marked in `fixed` stay where they start."""

    known: Point | None = None  # which takes no pass

    def __init__(
        self,
        source: Source,
        l2: float = 0.0,
        l1: float = 0.0,
        fit_intercept: bool = True,
        fixed: Mask | None = None,
        center: Floats | None = None,
    ) -> None:
        outline = source.outline
        self.source, self.l2, self.l1, self.fit_intercept = source, l2, l1, fit_intercept
        self.shape = n_outputs, width = outline.n_outputs, outline.n_terms + 1
        self.size = n_outputs * width
        self.center = outline.center if center is None else center
        self.fixed = fixed
        if not fit_intercept:
            self.center = np.zeros(outline.n_terms)
            self.fixed = np.zeros(self.size, bool) if fixed is None else fixed.copy()
            self.fixed[::width] = True
        self.ridge = self.per_coefficient(l2) if l2 else np.zeros(self.size)
        # Softmax ignores a shift common to all classes; a smooth fit settles it at zero.
        self.symmetric = n_outputs > 1 and not l1
        if self.symmetric and fixed is not None:
            self.symmetric = bool((fixed.reshape(self.shape) == fixed[:width]).all())

    def per_coefficient(self, value: float) -> Floats:
        """`value` at each coefficient's place in θ, and 0 at the intercepts'."""
        values = np.empty(self.size)
        values.fill(value)
        values[:: self.shape[1]] = 0
        return values

    def evaluate(
        self,
        theta: Floats,
        kind: Curvature | None = None,
        terms: Indices | None = None,
        damping: float = 0.0,
    ) -> Point:
        """One pass over the rows. The value is NaN if θ is so large that the sums overflow."""
        known = self.known
        if known and theta is known.theta and kind is None:
            return known
        value, gradient, curvature = self.source.sums(self.center, theta, kind, terms, damping)
        if self.l2:
            value += add_ridge(gradient, self.ridge, theta)
        if self.fixed is not None:
            gradient[self.fixed] = 0
        # As `Point` does, without a Python frame
        return tuple.__new__(Point, (theta, value, gradient, kind, curvature, damping))

    def take_over(self, other: Objective, point: Point) -> None:
        """Know a point of an objective that differs in its ridge alone."""
        gradient = point.gradient.copy()
        value = point.value + add_ridge(gradient, self.ridge - other.ridge, point.theta)
        self.known = Point(point.theta, value, gradient, None, None)

    def start(self) -> Floats:
        """The optimum without any term, offset aside."""
        theta = np.zeros(self.size)
        weights = self.source.outline.class_weights
        if self.fit_intercept and self.shape[0] == 1:
            theta[0] = log(weights[1]) - log(weights[0])
        elif self.fit_intercept:
            logits = np.log(weights)
            theta[:: self.shape[1]] = logits - (logits.mean() if self.symmetric else logits[0])
        return theta

    def null_value(self) -> float:
        """The value at `start`, for a model with an intercept and no offset."""
        weights = self.source.outline.class_weights.tolist()
        total, value = sum(weights), 0.0
        for weight in weights:
            value += weight * log(total / weight)
        return value

    def cost(self, kind: Curvature, n_terms: int | None = None, row_share: float = 1.0) -> float:
        """Of this curvature, over so many terms and rows, and its factors; in plain passes."""
        n_outputs, all_terms = self.shape
        width = all_terms if n_terms is None else n_terms + 1
        cost = self.source.cost(kind, width / all_terms) * row_share
        if kind == "full" or kind == "blocks":
            count, side = (1, n_outputs * width) if kind == "full" else (n_outputs, width)
            # A large matrix falls out of the cache, and is factorised on one core alone.
            cost += count * side * side * (side / 12 + 25 if side < 1000 else side / 6 + 100)
        return cost / self.pass_cost()

    def pass_cost(self) -> float:
        """Of a plain pass and a quasi-Newton step, which goes over θ some dozens of times."""
        return self.source.cost() + 120 * self.size

    def sampled(self, n_rows: int) -> Objective | None:
        """An estimate from about `n_rows` rows, of which rare classes get more than their share."""
        source = self.source.sample(sample_rates(self.source.outline.class_weights, n_rows))
        if source is None or not source.outline.class_weights.all():
            return None
        return Objective(source, *self.settings())

    def settings(self) -> tuple[float, float, bool, Mask | None, Floats]:
        """The arguments that make this objective on another source."""
        return self.l2, self.l1, self.fit_intercept, self.fixed, self.center

    def moments(self, point: Point) -> Floats:
        """Σ h x and Σ h x², shaped (2, outputs, 1 + terms), from any kind of curvature."""
        assert point.curvature is not None
        if point.kind == "diagonal":
            return point.curvature
        return moments_of(point.curvature, *self.shape)

    def coefficients(self, theta: Floats) -> tuple[Floats, Floats]:
        """θ as (coef, intercept) on the columns as given."""
        coef, intercept = from_theta(theta, self.center)
        if len(coef) > 1 and (self.symmetric or self.l1):
            intercept -= intercept.mean()
        return coef, intercept
