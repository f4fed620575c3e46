"""The default method for a smooth objective: L-BFGS on the best curvature that is worth its cost.

Slow progress buys a better curvature, up to the Hessian of all rows. Where that costs too much, it
turns to truncated Newton steps.
"""

from __future__ import annotations

from itertools import pairwise
from math import inf, log

import numpy as np

from fastlogit._kernels.linalg import dot
from fastlogit._objective.curvature import (
    Curvature,
    Diagonal,
    DiagonalInverse,
    Hessian,
    Inverse,
    Kind,
)
from fastlogit._objective.objective import Objective, Point
from fastlogit._objective.overlap import Overlap, find_overlap
from fastlogit._solvers import costs
from fastlogit._solvers.goal import Goal
from fastlogit._solvers.lbfgs import Memory
from fastlogit._solvers.method import Method, Step
from fastlogit._solvers.stiff_rows import StiffRows
from fastlogit._solvers.truncated_newton import truncated_step
from fastlogit._sources.source import sample_rates

# These prices are in plain passes, and come from timings of the benchmarks' sweep.
NEWTON_PRICE = 1.7  # a Hessian this cheap is taken at each step
FIRST_PRICE = 12.0  # the most to pay for curvature before seeing the need

# While each step cuts the decrement to this share, the Hessian in use is close to the true one.
FAST_CONTRACTION = 0.25
# How far the decrement is expected to fall below the goal before a proof succeeds, with such a
# Hessian and without one. These only predict the number of steps that remain.
SLACK_WITH_HESSIAN, SLACK_WITHOUT = 8.0, 1e3

# If L-BFGS seems to need so many further steps, truncated Newton is as quick or quicker.
SLOW_STEPS = 40

OVERLAP_PRICE = 8.0
OVERLAP_ROWS = 12  # of its sample that hold each of its terms, on average
LEAST_OVERLAP = 4  # terms


class Adaptive(Method):
    """`borrowed` is the curvature of a subsample or of a nearby problem on the same rows.

    If the start `is_near` the optimum, nothing but the diagonal is paid for in advance.
    """

    inverse: Inverse
    overlap: Overlap | None = None
    has_sought_overlap = False
    patience = 1.0  # the share of a Hessian's price that is first spent on plain steps
    is_truncated = False  # whether the steps are now those of truncated_newton.py
    stiff: StiffRows | None = None

    def __init__(
        self, objective: Objective, goal: Goal, borrowed: Curvature | None, is_near: bool = False
    ) -> None:
        super().__init__(objective)
        self.goal, self.borrowed, self.is_near = goal, borrowed, is_near
        self.hessian_price = costs.price(objective, Hessian)
        self.memory = Memory(objective.size)
        self.previous: Point | None = None
        self.n_steps = 0
        self.decrements: list[float] = []  # since the curvature last changed much

    def start(self) -> Kind | None:
        if self.is_near:
            return Diagonal
        if self.borrowed is None:
            return self._fresh_kind(FIRST_PRICE)
        self._adopt(self.borrowed, inf)
        # Curvature from elsewhere must at least cover every direction.
        return self._fresh_kind(FIRST_PRICE) if self.inverse.is_singular() else None

    def restart(self) -> Kind:
        self.memory.pairs.clear()
        self.previous = None
        return self._fresh_kind(10 * FIRST_PRICE)

    def _fresh_kind(self, budget: float) -> Kind:
        return Hessian if self.goal.with_hessian else costs.best_kind_within(self.objective, budget)

    def _adopt(self, curvature: Curvature, value: float) -> None:
        if isinstance(curvature, Diagonal):
            if not (self.has_sought_overlap or (self.is_near and self.n_steps == 1)):
                self.overlap = curvature.overlap or _find_overlap(self.objective, curvature)
                self.has_sought_overlap = True
            curvature = curvature.with_overlap(self.overlap)
        # A new diagonal changes the rate of progress less than single steps differ from it.
        if not (self.decrements and type(self.inverse.curvature) is type(curvature) is Diagonal):
            self.decrements = []
        self.inverse = curvature.invert(self.objective)
        self.adopted_value, self.age = value, 0  # the objective at that time, and the steps since

    def step(self, point: Point) -> Step:
        self.memory.remember(point, self.previous)
        self.previous = point
        self.n_steps += 1
        if point.curvature is not None:
            self._adopt(point.curvature, point.value)
            if type(point.curvature) is Hessian:
                self.memory.pairs.clear()
        if self.is_truncated and point.curvature is not None:
            if isinstance(self.inverse, DiagonalInverse):
                return self._truncated_step(point, self.inverse)
            self.is_truncated = False
        direction = self.memory.solve(point.gradient, self.inverse.solve)
        if self.n_steps == 1 and point.curvature is None:
            self.adopted_value = point.value
            if dot(point.gradient, direction) > point.value:
                # No step can gain that much: the borrowed curvature has missed a rare column.
                return self.step(
                    self.objective.evaluate(point.theta, self._fresh_kind(FIRST_PRICE))
                )
        self.decrements.append(max(dot(point.gradient, direction), 1e-300))
        self.age += 1
        return Step(direction, self.inverse, self._next_kind(point))

    def _truncated_step(self, point: Point, inverse: DiagonalInverse) -> Step:
        allowed = self.goal.allowed(point.value)
        direction, n_products = truncated_step(self.objective, point, inverse, allowed, self.stiff)
        self.n_steps += n_products
        self.memory.pairs.clear()
        return Step(direction, inverse, Hessian if self.n_steps > self.hessian_price else Diagonal)

    def _next_kind(self, point: Point) -> Kind | None:
        objective, age, kind = self.objective, self.age, type(self.inverse.curvature)
        if age == 1:
            return Hessian if kind is Hessian and self.hessian_price <= NEWTON_PRICE else None
        remaining = self._steps_remaining(point)
        if self.goal.with_hessian and remaining < 1:
            return Hessian
        # Progress often picks up, so a Hessian is not bought at once.
        waited, price = self.n_steps, self.hessian_price
        if kind is Hessian:  # each step then also pays for solving with it
            waited, price = age, price / (1 + costs.solve_price(objective))
            price += costs.saving_of(self.inverse.curvature)
        # A rate from a few steps is too rough to justify a costly one.
        is_known = len(self.decrements) >= min(price / 3, 6)
        if is_known and waited >= self.patience * price and remaining > price + 2:
            return Hessian
        if kind is Hessian or remaining < 6:
            return None
        if kind is Diagonal and objective.shape[0] > 1:
            by_class = costs.cheapest_by_class(objective)
            if costs.price(objective, by_class) <= min(3 * self.n_steps, remaining / 3):
                return by_class
        if kind is Diagonal and self._is_slow(remaining):
            # Most rows are then all but certain, so an overlap of all rows would mislead. A step
            # costs dozens of passes, so its line search can afford to be close.
            self.is_truncated, self.overlap, self.slope_share = True, None, 0.1
            self.stiff = StiffRows.if_suited(objective)
            return Diagonal
        # The cheaper kinds are renewed while the fit still moves far, and seldom after that.
        has_moved = point.value < 0.97 * self.adopted_value and 4 * age >= self.n_steps
        is_due = has_moved or age >= max(16, self.n_steps / 2)
        is_cheap = is_due and costs.price(objective, kind) <= min(2 * age, remaining / 3)
        return kind if is_cheap else None

    def _is_slow(self, remaining: float) -> bool:
        """Whether truncated Newton would end the fit sooner, and no better curvature would."""
        objective = self.objective
        return (
            len(self.decrements) >= 5
            and remaining > SLOW_STEPS
            and costs.has_room_by_row(objective)
            and costs.price(objective, costs.cheapest_by_class(objective)) > 2.5 * SLOW_STEPS
        )

    def _steps_remaining(self, point: Point) -> float:
        """If the decrement goes on falling at its recent rate."""
        recent = self.decrements[-8:]
        rate = log(recent[0] / recent[-1]) / (len(recent) - 1)
        is_fast = type(self.inverse.curvature) is Hessian and all(
            after <= FAST_CONTRACTION * before for before, after in pairwise(recent[-3:])
        )
        slack = SLACK_WITH_HESSIAN if is_fast else SLACK_WITHOUT
        needed = log(recent[-1] * slack / (self.goal.allowed(point.value) + 1e-300))
        return needed / rate if rate > 0 else inf


def _find_overlap(objective: Objective, curvature: Diagonal) -> Overlap | None:
    """That of as many terms as `OVERLAP_PRICE` allows, from those with the most curvature."""
    if costs.price(objective, Hessian) <= 8 * OVERLAP_PRICE:  # which slow progress soon buys
        return None
    outline, (sums, squares) = objective.source.outline, curvature.moments().sum(axis=1)
    variances = (squares - sums * sums / (sums[0] + 1e-300))[1:]
    # What a term shares with others hardly matters if its ridge is most of its curvature. Dense
    # terms may all point one way, and their curvatures then add up.
    ridge = objective.shape[0] * objective.penalty.ridge[1 : len(sums)]
    terms = np.flatnonzero(variances * (1 + outline.n_dense / 10) > ridge)
    terms = terms[np.argsort(-variances[terms], kind="stable")]
    filled = np.cumsum(curvature.fills()[terms])
    count = len(terms) if outline.n_dense < outline.n_rows else 0
    # Nestings already account for much of how one-hot terms overlap.
    budget = OVERLAP_PRICE / (4 if objective.nestings else 1)
    while count >= LEAST_OVERLAP:
        n_rows = min(
            outline.n_rows,
            int(OVERLAP_ROWS * count * count / (filled[count - 1] + outline.n_dense + 1)),
        )
        if costs.overlap_price(objective, count, filled[count - 1], n_rows) <= budget:
            rows = None
            if 2 * n_rows < outline.n_rows:
                rows = objective.source.sample(sample_rates(outline.class_weights, n_rows))
            return find_overlap(rows or objective.source, objective.center, np.sort(terms[:count]))
        count = count * 3 // 4
    return None
