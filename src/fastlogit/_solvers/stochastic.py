"""Epochs of stochastic steps over rows in memory, judged on the whole objective after each.

The first epoch is the stream's own rule. With the default rule, each later one is anchored at the
point before it (SVRG: Johnson and Zhang, 2013), so that the noise fades as the optimum nears, and
momentum between epochs (Katyusha X: Allen-Zhu, 2018) carries it along correlated columns.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import NamedTuple, NoReturn

import numpy as np

from fastlogit._data.design import Design
from fastlogit._kernels.linalg import add_ridge, dot
from fastlogit._kernels.sgd import Learner
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.audit import audit
from fastlogit._solvers.l1 import L1
from fastlogit._solvers.preconditioner import Diagonal, Factored
from fastlogit._solvers.stream import (
    COEF,
    MEAN,
    PEAK,
    PRECISION,
    PULL,
    TREND,
    Rule,
    Stream,
    begin,
    recenter,
    resume,
)
from fastlogit._sources.source import Block
from fastlogit._typing import Floats, Mask

MOST_EPOCHS = 1000
PATIENCE = 5  # epochs without a new best, after which a fit that chooses its own length ends
MOST_HESSIAN_COST = 100  # in passes
FIRST_CAUTION = 0.25
LEAST_CAUTION = 0.05


class Plan(NamedTuple):
    epochs: int | None  # None: until the gap is below `tol`
    tol: float
    seed: int | None  # None: in the given order
    report: Callable[[float], None] | None = None  # told each epoch's value


class Outcome(NamedTuple):
    stream: Stream
    converged: bool
    history: list[float]  # the objective at zero and after each epoch


def refuse_row(design: Design, row: int, rule: Rule) -> NoReturn:
    """Say why `Learner.run` stopped at a row."""
    design.check_finite()
    remedy = "Lower learning_rate, or rescale" if rule.name == "plain" else "Rescale"
    raise ValueError(
        f"The sums overflowed at row {row} (counting from 0). {remedy} the largest values or "
        "weights."
    )


def minimize_stochastically(block: Block, rule: Rule, dense: Mask, plan: Plan) -> Outcome:
    return (Plain if rule.name == "plain" else Anchored)(block, rule, dense, plan).run()


class Epochs:
    """When to stop, and what was reached. A subclass runs the epochs."""

    def __init__(self, block: Block, rule: Rule, dense: Mask, plan: Plan) -> None:
        self.block, self.rule, self.dense, self.plan = block, rule, dense, plan
        self.objective = Objective(block, rule.l2, rule.l1, rule.fit_intercept)
        self.l1 = L1(self.objective)
        self.weight = float(block.outline.class_weights.sum())
        self.learner = Learner(rule, begin(rule, block.n_outputs, dense))
        self.history = [self.weight * float(np.log(max(2, block.n_outputs)))]
        if block.offset is not None:
            self.history = [self.objective.evaluate(np.zeros(self.objective.size)).value]
        # Separation drives an unpenalised objective to zero, where no gap is small beside it.
        self.least_value = 0.0 if rule.l1 or rule.l2 else 1e-4 * self.objective.null_value()
        self.next_check = 0

    def epoch(self) -> Point:
        raise NotImplementedError

    def stream(self) -> Stream:
        return Stream(*self.learner.state())

    def visit(self, learner: Learner) -> int | None:
        block = self.block
        seed = shuffling_seed(self.plan.seed, (len(self.history) - 1) * block.outline.n_rows)
        return learner.run(block.rows, block.target, block.weights, block.offset, seed, self.weight)

    def streamed(self) -> Floats:
        """θ after an epoch of the stream's own rule."""
        row = self.visit(self.learner)
        if row is not None:
            refuse_row(self.block.design, row, self.rule)
        return Stream(*self.learner.state()).theta(self.objective.center)

    def value(self, point: Point) -> float:
        value = self.l1.value(point) if self.rule.l1 else point.value
        return value if value == value else inf

    def run(self) -> Outcome:
        history, plan = self.history, self.plan
        while True:
            point = self.epoch()
            history.append(self.value(point))
            if plan.report:
                plan.report(history[-1])
            n_epochs = len(history) - 1
            if plan.epochs:
                last = n_epochs == plan.epochs
            else:
                stalled = min(history[-PATIENCE:]) >= min(history[:-PATIENCE], default=inf)
                last = stalled or n_epochs == MOST_EPOCHS
            converged = (last or not plan.epochs) and self.is_close(point, last)
            if last or converged:
                return Outcome(self.stream(), converged, history)

    def is_close(self, point: Point, last: bool) -> bool:
        """Whether the gap, half the Newton decrement, is below `tol`. Cheap tests come first."""
        value, tol = self.history[-1], self.plan.tol
        allowed = 2 * tol * max(value, self.least_value)
        if value > (1 + tol) * min(self.history):
            return False
        # The intercept alone can gain this much, as no curvature is above a quarter.
        if 4 * point.gradient[0] ** 2 > allowed * self.weight:
            return False
        if point.kind is None:
            point = self.objective.evaluate(point.theta, "diagonal")
        if not self.has_small_decrement(point, allowed, last):
            return False
        return audit(self.objective, point, None, point, point, 0, allowed)[0] == "optimal"

    def has_small_decrement(self, point: Point, allowed: float, last: bool) -> bool:
        objective, history = self.objective, self.history
        gradient = self.l1.subgradient(point) if self.rule.l1 else point.gradient
        diagonal = Diagonal(objective, point)
        if not dot(diagonal.solve(gradient), gradient) <= allowed:
            return False
        if diagonal.pessimistic_decrement(gradient) <= allowed:
            return True
        if objective.size > 300 and objective.cost("full") > MOST_HESSIAN_COST:
            # Correlated terms can hide a gap from the diagonal, but not from many epochs.
            return len(history) > 4 and history[len(history) // 2] - history[-1] <= 5 * allowed
        if len(history) < self.next_check and not last:
            return False
        self.next_check = len(history) * 5 // 4
        if self.rule.l1:
            held = (point.theta == 0) & (gradient == 0)
            objective = Objective(
                self.block, self.rule.l2, self.rule.l1, objective.fit_intercept, held
            )
        step = Factored(objective, objective.evaluate(point.theta, "full")).solve(gradient)
        return dot(step, gradient) <= allowed


class Plain(Epochs):
    def epoch(self) -> Point:
        """Of the gradient, `is_close` needs only the first intercept's."""
        with np.errstate(over="ignore"):  # a rate far too large is reported by its loss
            theta, objective = self.streamed(), self.objective
        value, gradient, _ = self.block.sums(objective.center, theta, loss_only=True)
        if objective.l2:
            value += add_ridge(gradient, objective.ridge, theta)
        return Point(theta, value, gradient[:1] * objective.fit_intercept, None, None)


class Anchored(Epochs):
    point: Point
    caution = FIRST_CAUTION  # a row's precision, as a share of what is safe for the worst row
    n_gains = 0  # epochs since the momentum was last dropped

    def stream(self) -> Stream:
        if len(self.history) == 2:
            return super().stream()
        moments, center = self.objective.moments(self.point), self.objective.center
        seen = self.learner.n_rows, self.weight
        return resume(self.rule, self.point.theta, center, moments, self.dense, seen)

    def evaluate(self, theta: Floats) -> Point:
        return self.objective.evaluate(theta, "diagonal")

    def epoch(self) -> Point:
        if len(self.history) == 1:
            self.point = self.evaluate(self.streamed())
            self.peaks = self.learner.state()[0][PEAK]
            self.landing = self.point.theta
            return self.point
        if len(self.history) == 2 and self.history[1] > self.objective.null_value():
            # Rows in sorted order can leave the first epoch worse than none.
            self.point = min(self.point, self.evaluate(self.objective.start()), key=self.value)
        anchor, before = self.point, self.landing
        with np.errstate(over="ignore", invalid="ignore"):  # such a point is refused by its value
            self.landing = landing = self.settled(self.anchored(anchor))
            if self.n_gains > 1:
                theta = landing + (self.n_gains - 1) / (self.n_gains + 2) * (landing - before)
                if self.rule.l1:
                    theta[(theta * landing <= 0) & (self.l1.weights > 0)] = 0
                if self.accepts(theta):
                    return self.point
                self.n_gains = 0
            if self.accepts(landing):
                self.caution = max(LEAST_CAUTION, 0.8 * self.caution)
                return self.point
            self.caution *= 3
            any(self.accepts(anchor.theta + (landing - anchor.theta) / cut) for cut in (3, 20, 400))
        self.n_gains = 0
        return self.point

    def accepts(self, theta: Floats) -> bool:
        point = self.evaluate(theta)
        lower = self.value(point) <= self.value(self.point)
        if lower:
            self.point = point
            self.n_gains += 1
        return lower

    def anchored(self, anchor: Point) -> Floats:
        """θ after an epoch of variance-reduced steps."""
        objective, rule, outline = self.objective, self.rule, self.block.outline
        moments = objective.moments(anchor)
        fields = recenter(anchor.theta, objective.center, moments, self.dense, rule.fit_intercept)
        gradient = (anchor.gradient - objective.ridge * anchor.theta).reshape(objective.shape)
        gradient[:, 1:] -= (fields[MEAN, :, 1:] - objective.center) * gradient[:, :1]
        curvature, n_terms = fields[PRECISION], 1 + outline.n_dense + outline.entries_per_row
        precision = np.maximum(self.peaks, curvature / outline.n_rows)
        precision *= self.caution * max(n_terms, 1 / FIRST_CAUTION)
        # Long steps get nowhere faster on many rows, and leave more noise.
        precision = np.maximum(precision, curvature / (30 * 2.0 ** min(len(self.history), 40)))
        fields[PRECISION], fields[PULL], fields[TREND] = (
            precision,
            precision * fields[COEF],
            gradient,
        )
        learner = Learner(rule._replace(name="anchored"), Stream(fields, self.dense))
        if self.visit(learner) is not None:
            return anchor.theta * np.nan
        fields = learner.state()[0]
        self.peaks = fields[PEAK]
        pull = fields[PULL] - gradient
        shrunk = np.maximum(np.abs(pull) - self.l1.weights.reshape(objective.shape), 0)
        precision += objective.ridge.reshape(objective.shape) + 1e-300
        fields[COEF] = np.copysign(shrunk, pull) / precision + 0.0
        fields[COEF, :, 0] *= rule.fit_intercept
        return Stream(fields, self.dense).theta(objective.center)

    def settled(self, theta: Floats) -> Floats:
        """Solve the directions that change no probability, along which steps crawl."""
        lines = theta.reshape(self.objective.shape)
        if self.rule.l1 and self.rule.l2:
            return theta

        def cheapest_shift(values: Floats, axis: int) -> Floats:
            shift: Floats = values.mean(axis, keepdims=True)
            if self.rule.l1:  # the median nearest to zero
                ordered, count = np.sort(values, axis), values.shape[axis]
                shift = np.clip(
                    0, *(ordered.take([at], axis) for at in ((count - 1) // 2, count // 2))
                )
            return shift

        if len(lines) > 1:
            lines -= cheapest_shift(lines, 0)
        for start, stop in self.block.outline.complete_groups if self.rule.fit_intercept else ():
            common = cheapest_shift(lines[:, 1 + start : 1 + stop], 1)
            lines[:, 1 + start : 1 + stop] -= common
            lines[:, :1] += common
        return theta


def shuffling_seed(seed: int | None, n_rows_seen: int) -> int | None:
    """A different order for each epoch and batch, which a saved stream goes on with."""
    return None if seed is None else (seed * 0xD1342543DE82EF95 + n_rows_seen) % 2**64
