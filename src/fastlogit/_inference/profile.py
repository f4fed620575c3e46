"""Intervals that hold the values which a likelihood-ratio test would not reject."""

from __future__ import annotations

from math import inf, nan, sqrt

import numpy as np

from fastlogit._kernels.linalg import Cholesky, dot
from fastlogit._objective.curvature import Hessian, hessian_of
from fastlogit._objective.firth import Firth
from fastlogit._objective.objective import Objective, Point
from fastlogit._objective.parameters import move_intercepts
from fastlogit._solvers.constrained import ConstrainedInverse, minimize_subject_to
from fastlogit._solvers.goal import Goal
from fastlogit._solvers.minimize import minimize
from fastlogit._typing import Floats

MOST_STEPS = 100
# Firth's objective can have several local minima along a profile; more rows make it convex.
N_RESTARTS = 8
LEAST_CONVEX_LOSS = 50  # for each parameter


class Profile:
    """The lowest objective at each value of `contrast` · θ, around the optimum `best`."""

    def __init__(self, objective: Objective, best: Point, contrast: Floats, diverges: bool) -> None:
        self.objective, self.best, self.contrast = objective, best, contrast
        self.diverges = diverges
        self.goal = Goal(relative=1e-13, absolute=1e-9, max_iter=200)
        self.estimate = dot(contrast, best.theta)
        # The curvature at a diverging estimate tells nothing of the profile's scale.
        self.guide = objective.evaluate(objective.start(), Hessian) if diverges else best
        inverse = ConstrainedInverse(objective, self.guide, contrast)
        self.along, self.scale = inverse.along, sqrt(inverse.variance)

    def _shift(self, theta: Floats, value: float, along: Floats) -> Floats:
        shifted: Floats = theta + along * (value - dot(self.contrast, theta))
        return shifted

    def _solve(self, starts: list[Floats]) -> Point:
        return min(map(self._minimum_from, starts), key=lambda point: point.value)

    def _minimum_from(self, start: Floats) -> Point:
        objective, contrast = self.objective, self.contrast
        if isinstance(objective, Firth):
            return minimize_subject_to(objective, self.goal, start, None, contrast)[0]
        # The contrast is one parameter, if an intercept is first moved to zero.
        held = np.arange(objective.size) == np.flatnonzero(contrast)[0]
        center = objective.center * (not held[:: objective.shape[1]].any())
        start = move_intercepts(start, center - objective.center)
        solution = minimize(objective.with_center(center).holding(held), self.goal, "auto", start)
        theta = move_intercepts(solution.theta, objective.center - solution.objective.center)
        return objective.evaluate(theta, Hessian)

    def _restarts(self, point: Point, value: float) -> list[Floats]:
        """Other basins, drawn from around `point` at some standard errors' distance."""
        size = self.objective.size
        if not isinstance(self.objective, Firth) or point.value > LEAST_CONVEX_LOSS * size:
            return []
        free = ~self.objective.held()
        spreads, axes = np.linalg.eigh(
            Cholesky(hessian_of(point.curvature) * np.outer(free, free)).inverse()
        )
        draws = np.random.default_rng(0).standard_normal((N_RESTARTS, size))
        moves = 2 * (draws * np.sqrt(np.abs(spreads))) @ axes.T * free
        along = ConstrainedInverse(self.objective, point, self.contrast).along
        return [self._shift(point.theta + move, value, along) for move in (*moves, *-moves)]

    def limit(self, side: int, z: float) -> float:
        """Newton's method on the root of the deviance, which is nearly linear, within a bracket."""
        inside, outside = 0.0, inf
        distance = z * self.scale + self.diverges * abs(self.estimate) / 2
        point, along = self.best, self.along
        for _ in range(MOST_STEPS):
            value = self.estimate + side * distance
            starts = [self._shift(point.theta, value, along)]
            if self.diverges:
                starts.append(self._shift(self.guide.theta, value, self.along))
                starts.append(self.best.theta * (value / (self.estimate or inf)))
                starts[-1] = self._shift(starts[-1], value, self.along)
                starts = [min(starts, key=lambda start: self.objective.evaluate(start).value)]
            found = self._solve(starts)
            root, rate = sqrt(max(0, 2 * (found.value - self.best.value))), 0.0
            if root < inf:
                point = found
                along = ConstrainedInverse(self.objective, point, self.contrast).along
                rate = side * dot(point.gradient, along) / max(root, 1e-300)
                along = self.along if self.diverges else along
            if abs(root - z) < 1e-5 or outside - inside < 1e-9 * inside:
                other = self._solve(starts) if (starts := self._restarts(point, value)) else point
                if not other.value < point.value - 1e-6:
                    return value + side * ((z - root) / rate if abs(root - z) < 1e-5 else 0)
                point, outside = other, inf
                along = ConstrainedInverse(self.objective, point, self.contrast).along
                continue
            if root < z:
                inside = distance
            else:
                outside = distance
            if self.diverges and root < 1e-2 and inside > 4 * abs(self.estimate) + 50 * self.scale:
                return side * inf
            distance += (z - root) / rate if rate > 0 else inf
            if not inside < distance < min(outside, 3 * inside or inf):
                distance = (inside + outside) / 2 if outside < inf else 3 * inside
        return nan
