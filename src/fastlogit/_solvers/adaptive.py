"""The default method: L-BFGS on the best curvature that is worth its cost.

It starts from a fit to a subsample, and that fit's Hessian. The subsample only ever saves time:
steps and the verdict use the gradient of all rows, and slow progress buys their full Hessian.
"""

from __future__ import annotations

from functools import partial
from itertools import pairwise
from math import inf, log
from typing import Any

from fastlogit._kernels.linalg import dot
from fastlogit._objective.objective import Objective, Point
from fastlogit._objective.row_space import RowSpace, row_space_cost
from fastlogit._solvers.descent import descend, tolerance_at
from fastlogit._solvers.lbfgs import Memory
from fastlogit._solvers.method import Method
from fastlogit._solvers.newton import Newton
from fastlogit._solvers.preconditioner import LARGEST_MATRIX, Diagonal, Factored, precondition
from fastlogit._solvers.progress import Goal, Solution
from fastlogit._sources.source import Block, Curvature, pilot_rows
from fastlogit._typing import Floats

# Costs, in plain passes.
NEWTON_COST = 1.7  # a Hessian this cheap is taken at each step
FIRST_COST = 12.0  # the most to pay for curvature before seeing the need
NEGLIGIBLE = 5e5  # and so is one that takes 50 µs, in the units of `row_cost`

# While each step cuts the decrement by this factor, the Hessian in use is close to the true
# one, and its decrement is trusted to within a factor of `MARGIN`.
QUICK = 0.25
MARGIN = 8.0


class Adaptive(Method):
    def __init__(self, objective: Objective, goal: Goal, curved: Point | None) -> None:
        super().__init__(objective, goal)
        self.full_cost = _price(objective, "full")
        self.memory = Memory(objective.size)
        self.previous: Point | None = None
        self.n_steps = 0
        if curved is not None:
            self._adopt(curved)
        # Curvature from elsewhere must at least cover every direction.
        if curved is None or (isinstance(self.inverse, Factored) and self.inverse.is_singular()):
            self.kind = self._fresh_kind(FIRST_COST)

    def _fresh_kind(self, budget: float) -> Curvature:
        return "full" if self.goal.with_hessian else _affordable(self.objective, budget)

    def _adopt(self, point: Point) -> None:
        self.curved = point
        self.inverse: Diagonal | Factored = precondition(self.objective, point)
        self.diagonal = self.inverse if isinstance(self.inverse, Diagonal) else None
        self.decrements: list[float] = []

    def restart(self) -> None:
        self.memory.pairs.clear()
        self.previous = None
        self.kind = self._fresh_kind(10 * FIRST_COST)

    def step(self, point: Point) -> Floats:
        self.memory.remember(point, self.previous)
        self.previous = point
        self.n_steps += 1
        if point.kind is not None:
            self._adopt(point)
        if point.kind == "full":
            self.memory.pairs.clear()
        step = self.memory.solve(point.gradient, self.inverse.solve)
        if self.n_steps == 1 and point.kind is None and dot(point.gradient, step) > point.value:
            # No step can gain that much: the borrowed curvature has missed a rare column.
            self._adopt(self.objective.evaluate(point.theta, self._fresh_kind(FIRST_COST)))
            step = self.inverse.solve(point.gradient)
        self.decrements.append(max(dot(point.gradient, step), 1e-300))
        self.kind = self._next_curvature(point)
        return step

    def _next_curvature(self, point: Point) -> Curvature | None:
        age, kind = len(self.decrements), self.curved.kind or "diagonal"
        recent = self.decrements[-8:]
        if age == 1:
            return "full" if kind == "full" and self.full_cost <= NEWTON_COST else None
        gain = log(recent[0] / recent[-1]) / (len(recent) - 1)
        tolerance = tolerance_at(self.goal, point.value) + 1e-300
        needed = log(recent[-1] / tolerance * (MARGIN if self.is_quick() else 1e3))
        remaining = needed / gain if gain > 0 else inf
        if self.goal.with_hessian and remaining < 1:
            return "full"
        # Rent or buy: first spend a part of the price, as progress often picks up.
        waited, price = self.n_steps, self.full_cost
        if kind == "full":  # each step then also pays for solving with it
            waited = age
            price /= 1 + 8 * self.objective.size**2 / self.objective.pass_cost()
        if 3 * waited >= price and remaining > price + 2:
            return "full"
        if kind == "full" or remaining < 6:
            return None
        upgrade = kind == "diagonal" and self.objective.shape[0] > 1
        if upgrade and _price(self.objective, "blocks") <= min(3 * self.n_steps, remaining / 2):
            return "blocks"
        # The cheaper kinds are renewed while the fit still moves far, and seldom after that.
        has_moved = point.value < 0.97 * self.curved.value and 4 * age >= self.n_steps
        due = has_moved or age >= max(16, self.n_steps / 2)
        return kind if due and self.objective.cost(kind) <= min(2 * age, remaining / 3) else None

    def is_quick(self) -> bool:
        recent = self.decrements[-3:]
        return (
            self.curved.kind == "full"
            and len(recent) > 1
            and all(after <= QUICK * before for before, after in pairwise(recent))
        )

    def bound(self, point: Point, decrement: float, tolerance: float) -> float:
        if decrement > tolerance:
            return inf
        if self.is_quick():
            # The memory rescales every direction by what it saw along the last one.
            return MARGIN * max(decrement, dot(point.gradient, self.inverse.solve(point.gradient)))
        self.diagonal = self.diagonal or Diagonal(self.objective, self.curved)
        return self.diagonal.pessimistic_decrement(point.gradient)


def _price(objective: Objective, kind: Curvature, row_share: float = 1.0) -> float:
    """In plain passes, and infinite if it would take too much memory."""
    entries = objective.size * (objective.size if kind == "full" else objective.shape[1])
    if kind != "diagonal" and entries > LARGEST_MATRIX**2 / 2:
        return inf
    return objective.cost(kind, None, row_share)


def _affordable(objective: Objective, budget: float, row_share: float = 1.0) -> Curvature:
    if _price(objective, "full", row_share) <= budget:
        return "full"
    return "blocks" if _price(objective, "blocks", row_share) <= budget else "diagonal"


def minimize_adaptively(
    objective: Objective, goal: Goal, start: Floats | None, curved: Point | None
) -> Solution:
    cold = start is None
    theta = objective.start() if start is None else start
    negligible = objective.source.cost("full") + objective.size**3 / 3 <= NEGLIGIBLE
    if cold and not negligible and (pilot := _fit_sample(objective)):
        method = Adaptive(objective, goal, pilot.curved)
        point = objective.evaluate(pilot.theta, method.kind)
        outline = objective.source.outline
        if point.value <= objective.null_value() or outline.has_offset:
            return descend(method, point)
    if negligible or _price(objective, "full") <= NEWTON_COST:
        return descend(Newton(objective, goal), objective.evaluate(theta, "full"), cold)
    price = inf if goal.with_hessian else row_space_cost(objective)
    # Rent or buy: wide data is often easy, so first spend a part of the price on it as it is.
    first = goal._replace(
        max_iter=int(min(goal.max_iter, price / 2 if price > 2 * FIRST_COST else 0))
    )
    solution = _descend_adaptively(objective, first, theta, curved, cold)
    if solution.converged or first.max_iter == goal.max_iter:
        return solution
    space = RowSpace(objective)
    rest = goal._replace(max_iter=goal.max_iter - len(solution.history) + 1)
    tighter = rest._replace(relative=goal.relative / 1e4, absolute=goal.absolute / 1e4, report=None)
    narrow = minimize_adaptively(space.objective, tighter, None, None)
    # As with a subsample, the verdict is on the rows as given.
    last = _descend_adaptively(objective, rest, space.widen(narrow.theta), None, False)
    return last._replace(history=solution.history + last.history)


def _descend_adaptively(
    objective: Objective, goal: Goal, theta: Floats, curved: Point | None, cold: bool
) -> Solution:
    method = Adaptive(objective, goal, curved)
    return descend(method, objective.evaluate(theta, method.kind), cold)


def _fit_sample(objective: Objective) -> Solution | None:
    n_rows = objective.source.outline.n_rows
    wanted = pilot_rows(n_rows, objective.size)
    if 3 * wanted > n_rows:
        return None
    kind = _affordable(objective, FIRST_COST / 2, wanted / n_rows)
    sample = None if kind == "diagonal" else objective.sampled(wanted)
    if sample is None:
        return None
    # The sample's optimum is itself about this far from the true one.
    goal = Goal(relative=objective.size / wanted, absolute=inf, max_iter=12)
    # The whole fit is one task, as the sample may be on another machine.
    return sample.source.total(partial(_run_pilot, sample.settings(), goal, kind))


def _run_pilot(settings: tuple[Any, ...], goal: Goal, kind: Curvature, block: Block) -> Solution:
    sample = Objective(block, *settings)
    method = _Pilot(sample, goal)
    method.kind = kind
    return descend(method, sample.evaluate(sample.start(), kind), cold=True)


class _Pilot(Method):
    """Newton's method with any kind of curvature, for a rough answer."""

    needs_proof = False

    def step(self, point: Point) -> Floats:
        self.curved = point
        return precondition(self.objective, point).solve(point.gradient)

    def bound(self, point: Point, decrement: float, tolerance: float) -> float:
        return decrement
