"""Epochs of stochastic steps over rows in memory, judged on the whole objective after each.

The first epoch is the stream's own rule. With the default rule, each later one is anchored at the
point before it (SVRG: Johnson and Zhang, 2013), so that the noise fades as the optimum nears, and
momentum between epochs (Katyusha X: Allen-Zhu, 2018) carries it along correlated columns.

Epochs cannot prove their own gap. Once they seem close, or stall, the batch solver takes over from
their point. It mostly needs only its proof, and otherwise a few steps.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import NamedTuple, NoReturn

import numpy as np

from fastlogit._data.design import Design
from fastlogit._kernels.linalg import add_ridge, dot, rounding_loss
from fastlogit._kernels.sgd import Learner
from fastlogit._objective.certificate import LEAST_GAP
from fastlogit._objective.curvature import Diagonal, DiagonalInverse
from fastlogit._objective.objective import Objective, Point
from fastlogit._objective.penalty import Penalty, TermControls, elastic_net
from fastlogit._solvers.goal import Goal, Solution
from fastlogit._solvers.minimize import minimize
from fastlogit._solvers.sgd.stream import (
    COEF,
    FACTOR,
    HIGH,
    LOW,
    MEAN,
    PEAK,
    PRECISION,
    PULL,
    SCALE,
    TREND,
    Rule,
    Stream,
    begin,
    guess_reach,
    recenter,
    resume,
)
from fastlogit._solvers.stopping import LEAST_VALUE, PartialProof
from fastlogit._sources.source import Block
from fastlogit._typing import Floats, Mask

# These come from trials on the benchmarks' sweep.
MOST_EPOCHS = 1000  # of the plain rule, which nothing finishes
MOST_ANCHORED_EPOCHS = 30
PATIENCE = 5  # epochs without a new best, after which a fit that chooses its own length ends
FIRST_CAUTION = 0.25
LEAST_CAUTION = 0.05


class Plan(NamedTuple):
    epochs: int | None  # None: until the gap is below `tol`
    tol: float
    seed: int | None  # None: in the given order
    report: Callable[[float], None] | None = None  # told each epoch's value


class Outcome(NamedTuple):
    stream: Stream
    history: list[float]  # the objective at zero and after each epoch
    gap: float
    converged: bool
    batch_fit: Solution | None  # that went on from the last epoch, to finish it or to judge it


def refuse_row(design: Design, row: int, rule: Rule) -> NoReturn:
    """Say why `Learner.run` stopped at a row."""
    design.check_finite()
    remedy = "Lower learning_rate, or rescale" if rule.name == "plain" else "Rescale"
    raise ValueError(
        f"The sums overflowed at row {row} (counting from 0). {remedy} the largest values or "
        "weights."
    )


def minimize_stochastically(
    block: Block, rule: Rule, dense: Mask, plan: Plan, controls: Floats | None
) -> Outcome:
    """`controls` are those of a `Stream`."""
    return (Plain if rule.name == "plain" else Anchored)(block, rule, dense, plan, controls).run()


def _penalty(shape: tuple[int, int], rule: Rule, controls: Floats | None) -> Penalty:
    alpha = rule.l1 + rule.l2
    l1_ratio = rule.l1 / (alpha or 1)
    if controls is None:
        return elastic_net(shape, alpha, l1_ratio)
    controls = np.column_stack([[0, 1, -inf, inf], controls])  # The intercept's come first.
    bounds = controls[[LOW, HIGH]] if np.isfinite(controls[[LOW, HIGH]]).any() else None
    return TermControls(controls[FACTOR], controls[SCALE], bounds).penalty(
        shape[0], alpha, l1_ratio
    )


class Epochs:
    """When to stop, and what was reached. A subclass runs the epochs."""

    most_epochs: int
    may_finish: bool  # with batch steps
    latest: Stream  # after the last epoch of the stream's own rule

    def __init__(
        self, block: Block, rule: Rule, dense: Mask, plan: Plan, controls: Floats | None
    ) -> None:
        self.block, self.rule, self.dense, self.plan = block, rule, dense, plan
        self.controls, self.penalty = controls, _penalty(block.outline.shape, rule, controls)
        self.objective = Objective(block, self.penalty, rule.fit_intercept)
        self.goal = Goal(tol=plan.tol, relative=plan.tol, absolute=inf)
        self.weight = float(block.outline.class_weights.sum())
        self.learner = Learner(rule, begin(rule, block.n_outputs, dense, controls))
        self.history = [self.weight * float(np.log(max(2, block.n_outputs)))]
        if block.offset is not None or self.penalty.bounds is not None:
            first = self.objective.evaluate(self.penalty.clip(np.zeros(self.objective.size)))
            self.history = [self.value(first)]
        self.least_value = 0.0 if rule.l1 or rule.l2 else LEAST_VALUE * self.objective.null_value()

    def epoch(self) -> Point:
        raise NotImplementedError

    def stream(self) -> Stream:
        return self.latest

    def visit(self, learner: Learner) -> int | None:
        block = self.block
        seed = shuffling_seed(self.plan.seed, (len(self.history) - 1) * block.outline.n_rows)
        return learner.run(block.rows, block.target, block.weights, block.offset, seed, self.weight)

    def streamed(self) -> Floats:
        """θ after an epoch of the stream's own rule."""
        row = self.visit(self.learner)
        if row is not None:
            refuse_row(self.block.design, row, self.rule)
        self.latest = Stream(*self.learner.state())
        return self.latest.theta(self.objective.center)

    def value(self, point: Point) -> float:
        value = self.objective.value(point)
        return value if value == value else inf

    def run(self) -> Outcome:
        history, plan, batch_fit = self.history, self.plan, None
        while True:
            point = self.epoch()
            history.append(self.value(point))
            if plan.report:
                plan.report(history[-1])
            if plan.epochs:
                last = len(history) > plan.epochs
            else:
                stalled = min(history[-PATIENCE:]) >= min(history[:-PATIENCE], default=inf)
                last = stalled or len(history) > self.most_epochs
            if plan.epochs and not last:
                continue
            is_close = self.seems_close(point)
            if self.may_finish and not plan.epochs and (last or is_close):
                return self.finish(point)
            # An unpenalised fit that has not converged must be told from a separated one.
            needs_reason = last and not plan.epochs and self.penalty.is_zero and history[-1] < inf
            if batch_fit is None and (is_close or needs_reason):
                goal = self.goal._replace(relative=plan.tol / 100)
                batch_fit = minimize(self.objective, goal, "auto", point.theta)
            gap, converged = self.judge(point, batch_fit)
            if last or converged:
                return Outcome(self.stream(), history, gap, converged, batch_fit)

    def seems_close(self, point: Point) -> bool:
        """Whether the gap would be below `tol` if the terms were uncorrelated."""
        value, tol = self.history[-1], self.plan.tol
        allowed = 2 * tol * max(value, self.least_value)  # a decrement is twice the gap
        if not value <= (1 + tol) * min(self.history):
            return False
        # The intercept alone can gain this much, as no curvature is above a quarter.
        if 4 * point.gradient[0] ** 2 > allowed * self.weight:
            return False
        if point.curvature is None:
            point = self.objective.evaluate(point.theta, Diagonal)
        assert point.curvature is not None
        gradient = self.penalty.subgradient(point.gradient, point.theta)
        diagonal = DiagonalInverse(point.curvature, self.objective)
        return dot(diagonal.solve(gradient), gradient) <= allowed

    def judge(self, point: Point, batch_fit: Solution | None) -> tuple[float, bool]:
        """The gap of a point that is to stay as it is, and whether that is within `tol`."""
        gap, value = 1.0, self.history[-1]
        if batch_fit is not None and batch_fit.separation is None and value < inf:
            # Where the batch fit has no proof, its value is the best guess at the optimum.
            optimum = self.objective.value(batch_fit.point) * (1 - np.nan_to_num(batch_fit.gap))
            gap = min(1.0, max(1 - optimum / value, 0) + 10 * LEAST_GAP)
            if batch_fit.gap != batch_fit.gap:
                return batch_fit.gap, batch_fit.converged and self.goal.accepts(gap)
        elif point.curvature is not None and self.penalty.covers_all_terms and value < inf:
            proof = PartialProof(self.objective, DiagonalInverse(point.curvature, self.objective))
            if proof.expected_bound(point) < value:
                gap = proof.prove(point).gap
        return gap, self.goal.accepts(gap)

    def finish(self, point: Point) -> Outcome:
        solution = minimize(self.objective, self.goal, "auto", point.theta)
        center, moments = solution.objective.center, solution.curvature.moments()
        seen = self.learner.n_rows, self.weight
        stream = resume(self.rule, solution.theta, center, moments, self.dense, seen, self.controls)
        value = solution.history[-1]
        if solution.theta is not solution.point.theta:
            value = self.value(solution.objective.evaluate(solution.theta))
        # A stream moves its intercepts to its own means, which rounds them once more.
        means = np.abs(stream.fields[MEAN, :, 1:]).max(axis=0)
        rounding = rounding_loss(solution.theta, means, moments) / (value or 1)
        gap = (solution.gap**0.5 + rounding**0.5) ** 2
        gap = 1.0 if gap > 1 else gap
        converged = solution.converged and (gap != gap or self.goal.accepts(gap))
        solution = solution._replace(gap=gap, converged=converged)
        return Outcome(stream, [*self.history[:-1], value], gap, converged, solution)


class Plain(Epochs):
    most_epochs, may_finish = MOST_EPOCHS, False

    def epoch(self) -> Point:
        """Of the gradient, `seems_close` needs only the first intercept's."""
        with np.errstate(over="ignore"):  # a rate far too large is reported by its loss
            theta, objective = self.streamed(), self.objective
        value, gradient, _, _ = self.block.sums(objective.center, theta, loss_only=True)
        if self.penalty.has_ridge:
            value += add_ridge(gradient, self.penalty.ridge, theta)
        return Point(theta, value, gradient[:1] * objective.fit_intercept, None)


class Anchored(Epochs):
    most_epochs, may_finish = MOST_ANCHORED_EPOCHS, True
    point: Point
    caution = FIRST_CAUTION  # a row's precision, as a share of what is safe for the worst row
    n_gains = 0  # epochs since the momentum was last dropped

    def stream(self) -> Stream:
        if len(self.history) == 2:
            return guess_reach(super().stream())
        moments, center = _moments(self.point), self.objective.center
        seen = self.learner.n_rows, self.weight
        return resume(self.rule, self.point.theta, center, moments, self.dense, seen, self.controls)

    def evaluate(self, theta: Floats) -> Point:
        return self.objective.evaluate(theta, Diagonal)

    def epoch(self) -> Point:
        if len(self.history) == 1:
            self.point = self.evaluate(self.streamed())
            self.peaks = self.latest.fields[PEAK]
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
                    theta[(theta * landing <= 0) & ~self.penalty.unpenalized()] = 0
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
        point = self.evaluate(self.penalty.clip(theta))
        lower = self.value(point) <= self.value(self.point)
        if lower:
            self.point = point
            self.n_gains += 1
        return lower

    def anchored(self, anchor: Point) -> Floats:
        """θ after an epoch of variance-reduced steps."""
        objective, rule, outline = self.objective, self.rule, self.block.outline
        moments = _moments(anchor)
        fields = recenter(anchor.theta, objective.center, moments, self.dense, rule.fit_intercept)
        gradient = (anchor.gradient - self.penalty.ridge * anchor.theta).reshape(objective.shape)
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
        learner = Learner(
            rule._replace(name="anchored"), Stream(fields, self.dense, controls=self.controls)
        )
        if self.visit(learner) is not None:
            return anchor.theta * np.nan
        fields = learner.state()[0]
        self.peaks = fields[PEAK]
        pull = fields[PULL] - gradient
        fields[COEF] = self.penalty.proximal(pull.ravel(), precision.ravel()).reshape(pull.shape)
        fields[COEF, :, 0] *= rule.fit_intercept
        return Stream(fields, self.dense).theta(objective.center)

    def settled(self, theta: Floats) -> Floats:
        """Solve the directions that change no probability, along which steps crawl."""
        lines = theta.reshape(self.objective.shape)
        if (self.rule.l1 and self.rule.l2) or self.controls is not None:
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


def _moments(point: Point) -> Floats:
    assert point.curvature is not None
    return point.curvature.moments()


def shuffling_seed(seed: int | None, n_rows_seen: int) -> int | None:
    """A different order for each epoch and batch, which a saved stream goes on with."""
    return None if seed is None else (seed * 0xD1342543DE82EF95 + n_rows_seen) % 2**64
