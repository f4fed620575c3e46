"""The range of alphas that suits the data, from one look at the fit without penalised terms."""

from __future__ import annotations

from math import inf, log, sqrt
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.linalg import Cholesky, dot
from fastlogit._objective.curvature import Diagonal, DiagonalInverse, Hessian, hessian_of
from fastlogit._objective.objective import Objective, Point
from fastlogit._objective.parameters import move_intercepts
from fastlogit._objective.penalty import TermControls
from fastlogit._solvers import costs
from fastlogit._solvers.goal import Goal
from fastlogit._solvers.minimize import minimize
from fastlogit._typing import Floats

MOST_SURVEY_PRICE = 50.0  # in passes, of the Hessian that shows how low alpha must go
LEAST_SURVEY_PIVOT = 1e-14  # the rounding error of that Hessian; see `Cholesky`
CLEAR_MARGIN = 4.0  # on a score statistic, which noise then passes in about one data set of 20
TURN_SHARE = 0.25  # a term has had its turn once the penalty takes only about this share of it


class Span(NamedTuple):
    high: float  # an alpha that flattens every penalised term
    low: float  # one that hardly touches any
    # The held-out loss for each unit of weight that a fit without a penalty promises, if known. A
    # path whose loss on its own rows is above this still has something to find.
    promised: float = inf
    turn: float = inf  # above this alpha, some term that clearly predicts is still held back


def alpha_spans(objective: Objective, controls: TermControls, l1_ratios: list[float]) -> list[Span]:
    """One for each ratio. `objective` may have any penalty under the `controls`."""
    n_outputs, outline = objective.shape[0], objective.source.outline
    plain = objective.with_penalty(controls.penalty(n_outputs, 0.0, 0.0))
    has_hessian = (
        objective.size < outline.n_rows and costs.price(plain, Hessian) <= MOST_SURVEY_PRICE
    )
    theta, is_exact = _without_penalized_terms(objective, controls)
    null = plain.evaluate(theta, Hessian if has_hessian else Diagonal)
    assert null.curvature is not None
    variances = DiagonalInverse(null.curvature, plain).variances.max(axis=0)
    slopes = np.abs(plain.penalty.subgradient(null.gradient, theta)).reshape(objective.shape)
    used = (controls.factors > 0) & (variances > 0)
    if not used.any():
        return [Span(1.0, 1.0)] * len(l1_ratios)
    strengths = (controls.factors * controls.scales)[used]
    pulls = slopes.max(axis=0)[used] / strengths
    pull = float(pulls.max()) * (1 if is_exact else 1.001)
    curvatures = variances[used] / strengths / controls.scales[used]
    weak = _low_quantile(curvatures)
    # Were the logits' variance shared out evenly, the best ridge would be near terms × var(x).
    least_ridge = weak * min(1e-2, 1e-3 * len(curvatures) / (variances[0] or inf) or 1e-2)
    # Noise alone gives a gradient of about √curvature.
    least_l1 = _low_quantile(np.sqrt(variances[used]) / strengths)
    least_l1 *= 0.3 if objective.size > outline.n_rows else 0.1
    # Among so many terms of pure noise, the largest score statistic is about 2 log(terms). That
    # does not hold for the rare terms of a sparse design.
    statistics = (pulls * strengths) ** 2 / variances[used]
    is_clear = (statistics > 2 * log(len(pulls)) + CLEAR_MARGIN) & (
        outline.n_dense == outline.n_terms
    )
    spans = []
    newton = _NewtonStep(plain, null) if has_hessian else None
    for ratio in l1_ratios:
        high, low = 10 * float(curvatures.max()), least_ridge
        if ratio and pull:
            high = pull / ratio
            low = min(high / 100, 1 / (ratio / least_l1 + (1 - ratio) / weak))
        turns = pulls / ratio if ratio else curvatures
        span = Span(high, low, turn=TURN_SHARE * float(turns[is_clear].min(initial=inf)))
        if newton is not None:
            low = min(low, newton.slight_alpha(controls, ratio))
            span = span._replace(low=low, promised=newton.promised)
        spans.append(span)
    return spans


def _low_quantile(values: Floats) -> float:
    """The first decile, so that a few all but constant terms do not stretch the span."""
    at = (len(values) - 1) // 10
    return float(np.partition(values, at)[at])


def _without_penalized_terms(objective: Objective, controls: TermControls) -> tuple[Floats, bool]:
    """The fit at an infinite alpha, and whether it is in closed form."""
    if controls.factors[1:].all() and not objective.source.outline.has_offset:
        return objective.start(), True
    penalized = np.tile(controls.factors > 0, objective.shape[0])
    ridged = objective.with_penalty(controls.penalty(objective.shape[0], 1.0, 0.0))
    solution = minimize(ridged.holding(penalized), Goal())
    return move_intercepts(solution.theta, objective.center - solution.objective.center), False


class _NewtonStep:
    """A step from the fit without terms, which sees what only a difference of columns predicts."""

    def __init__(self, plain: Objective, null: Point) -> None:
        self.n_outputs = plain.shape[0]
        left_out = np.where(plain.held(), -inf, 0.0)
        self.factor = Cholesky(hessian_of(null.curvature), LEAST_SURVEY_PIVOT, True, left_out)
        step = self.factor.solve(null.gradient)
        self.theta = null.theta - step
        # As in Akaike's criterion, each parameter costs 1 between the fit's rows and new ones.
        loss = null.value - dot(null.gradient, step) / 2 + np.count_nonzero(step)
        self.promised = float(loss / plain.source.outline.class_weights.sum())

    def slight_alpha(self, controls: TermControls, l1_ratio: float) -> float:
        """An alpha that costs the step's fit at most about 1 of log-likelihood.

        The cost is at most the penalty's value and, for a small alpha, about half the Newton
        decrement of the penalty's slope.
        """
        penalty, theta = (
            controls._replace(bounds=None).penalty(self.n_outputs, 1.0, l1_ratio),
            self.theta,
        )
        slope = penalty.subgradient(penalty.ridge * theta, theta)
        cost = min(penalty.value(theta), sqrt(abs(dot(slope, self.factor.solve(slope))) / 2))
        return 1 / cost if 0 < cost < inf else inf
