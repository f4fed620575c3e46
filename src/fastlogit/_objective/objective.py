"""The objective F(θ) = -ℓ(θ) + R(θ), as solvers see it.

likelihood.py gives θ's layout. Each intercept in θ is the logit at `center`, where it is well
conditioned; `coefficients` moves it back to zero.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.linalg import add_ridge, from_theta
from fastlogit._objective.curvature import Curvature, Kind
from fastlogit._objective.likelihood import likelihood_of
from fastlogit._objective.parameters import Parameters
from fastlogit._objective.penalty import Penalty, elastic_net
from fastlogit._sources.nesting import Nesting
from fastlogit._sources.source import Block, Source
from fastlogit._typing import Floats, Indices, Mask

LEAST_SHARED_COST = 2e6  # 0.2 ms, in the units of `row_cost`; see `first_point`


class Point(NamedTuple):
    """The smooth part of the objective at θ, which is -ℓ and the ridge."""

    theta: Floats
    value: float
    gradient: Floats
    curvature: Curvature | None


class Objective(Parameters):
    """F on the rows of a source. The parameters marked in `fixed` stay where they start."""

    def __init__(
        self,
        source: Source,
        penalty: Penalty | None = None,
        fit_intercept: bool = True,
        fixed: Mask | None = None,
        center: Floats | None = None,
    ) -> None:
        outline = source.outline
        self.source, self.fit_intercept = source, fit_intercept
        self.likelihood = likelihood_of(outline.n_outputs)
        self.shape = n_outputs, width = outline.n_outputs, outline.n_terms + 1
        self.size = n_outputs * width
        self.penalty = elastic_net(self.shape) if penalty is None else penalty
        self.center = outline.center if center is None else center
        self.complete_groups = outline.complete_groups
        self.fixed = fixed
        if not fit_intercept:
            self.center = np.zeros(outline.n_terms)
            self.fixed = np.zeros(self.size, bool) if fixed is None else fixed.copy()
            self.fixed[::width] = True
        self.sums_to_zero = self.likelihood.has_gauge and self.penalty.is_smooth
        if self.sums_to_zero and fixed is not None:
            self.sums_to_zero = bool((fixed.reshape(self.shape) == fixed[:width]).all())

    @property
    def nestings(self) -> tuple[Nesting, ...]:
        return self.source.nestings

    def settings(self) -> tuple[Penalty, bool, Mask | None, Floats]:
        """The arguments that make this objective on another source."""
        return self.penalty, self.fit_intercept, self.fixed, self.center

    def with_penalty(self, penalty: Penalty) -> Objective:
        return Objective(self.source, penalty, self.fit_intercept, self.fixed, self.center)

    def with_center(self, center: Floats) -> Objective:
        return Objective(self.source, self.penalty, self.fit_intercept, self.fixed, center)

    def holding(self, parameters: Mask) -> Objective:
        """This objective with more parameters fixed."""
        fixed = parameters if self.fixed is None else parameters | self.fixed
        return Objective(self.source, self.penalty, self.fit_intercept, fixed, self.center)

    def evaluate(
        self,
        theta: Floats,
        kind: Kind | None = None,
        terms: Indices | None = None,
        damping: float = 0.0,
    ) -> Point:
        """One pass over the rows. The value is NaN if θ is so large that the sums overflow.

        The point gets this `kind` of curvature, over the intercepts and `terms` or all of them.
        """
        if kind is None:
            value, gradient, sums, softness = self.source.sums(self.center, theta)
        else:
            value, gradient, sums, softness = kind.add_up(
                self.source, self.center, theta, terms, damping
            )
        if self.penalty.has_ridge:
            value += add_ridge(gradient, self.penalty.ridge, theta)
        if self.fixed is not None:
            gradient[self.fixed] = 0
        curvature = (
            None if kind is None else kind(sums, theta, self.shape, terms, damping, softness)
        )
        # This skips the Python frame of `Point.__new__`, which would show in a small fit.
        return tuple.__new__(Point, (theta, value, gradient, curvature))

    def value(self, point: Point) -> float:
        """F, with its non-smooth part."""
        return point.value + self.penalty.nonsmooth_value(point.theta)

    def converted(self, point: Point, penalty: Penalty) -> Point:
        """A point that was evaluated under another `penalty`, under this one. It takes no pass."""
        gradient = point.gradient.copy()
        value = point.value + add_ridge(gradient, self.penalty.ridge - penalty.ridge, point.theta)
        return Point(point.theta, value, gradient, None)

    def start(self) -> Floats:
        """The optimum without any term, offset aside. A term that may not be 0 is at its bound."""
        theta = np.zeros(self.size)
        if self.fit_intercept:
            theta[:: self.shape[1]] = self.likelihood.null_logits(self.source.outline.class_weights)
        return self.remove_shift(theta if self.penalty.is_smooth else self.penalty.clip(theta))

    def first_point(self, kind: Kind | None) -> Point:
        """The point at `start`. All rows are alike there, so one Gram matrix serves all classes."""
        theta, source = self.start(), self.source
        if kind is None or self.shape[0] == 1 or not self.penalty.is_smooth or source.is_grouped:
            return self.evaluate(theta, kind)
        if source.cost(kind.name) < max(LEAST_SHARED_COST, 1.5 * source.cost()):
            return self.evaluate(theta, kind)
        chances = np.exp(theta[:: self.shape[1]])
        variance = self.likelihood.variance(chances[None] / chances.sum())[0]
        value, gradient, sums = source.total(
            partial(_first_sums, self.center, theta, kind, variance)
        )
        if self.fixed is not None:
            gradient[self.fixed] = 0
        return Point(theta, value, gradient, kind(sums, theta, self.shape))

    def null_value(self) -> float:
        """The value at `start`, for a model with an intercept and no offset."""
        return self.likelihood.null_loss(self.source.outline.class_weights)

    def start_value(self) -> float:
        """The value at `start`, for a smooth penalty."""
        outline = self.source.outline
        if self.fit_intercept and not outline.has_offset:
            return self.null_value()
        return self.evaluate(self.start()).value

    def coefficients(self, theta: Floats) -> tuple[Floats, Floats]:
        """θ as (coef, intercept) on the columns as given."""
        coef, intercept = from_theta(theta, self.center)
        if self.likelihood.has_gauge and (self.sums_to_zero or not self.penalty.is_smooth):
            intercept -= intercept.mean()
            if not (self.sums_to_zero or self.penalty.covers_all_terms):
                coef -= coef.mean(axis=0) * self.penalty.unpenalized()[1 : self.shape[1]]
        return coef, intercept


def _first_sums(
    center: Floats, theta: Floats, kind: Kind, variance: Floats, block: Block
) -> tuple[float, Floats, Floats]:
    return *block.sums(center, theta)[:2], kind.from_one_gram(block, center, variance)
