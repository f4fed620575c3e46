"""Fits a model by maximum likelihood, and gathers its `Estimate`."""

from __future__ import annotations

from math import lgamma, log
from zlib import crc32

import numpy as np

from fastlogit._inference.errors import errors_of
from fastlogit._inference.estimate import Estimate
from fastlogit._inference.maximum import (
    left_out_of,
    maximize_firth,
    unpenalized,
)
from fastlogit._inference.sandwich import Sampling
from fastlogit._kernels.linalg import Cholesky
from fastlogit._objective.covariance import Covariance, covariance_of
from fastlogit._objective.curvature import ACCURATE_PIVOT, Curvature
from fastlogit._objective.objective import Point
from fastlogit._objective.penalty import elastic_net
from fastlogit._solvers.goal import Goal, Solution
from fastlogit._solvers.minimize import minimize
from fastlogit._sources.grouped import GroupedSource
from fastlogit._sources.source import Block, Source
from fastlogit._typing import Floats, Indices, Mask


def estimate(
    source: Source,
    excluded: Mask | None,
    firth: bool,
    sampling: Sampling,
    goal: Goal,
    center: Floats | None = None,
    start: Floats | Point | None = None,
    borrowed: Curvature | None = None,
    order: Indices | None = None,
    alpha: float = 0.0,
) -> tuple[Estimate, Solution]:
    """`start` and `borrowed` come from a nearby model, whose intercepts are at `center`.

    With a ridge of `alpha`, the goal must not ask for the Hessian, and there is no covariance.
    """
    objective = unpenalized(source, center, excluded)
    if alpha:
        objective = objective.with_penalty(elastic_net(objective.shape, alpha))
    if firth:
        solution = maximize_firth(objective, goal, order)
    else:
        solution = minimize(objective, goal, "auto", start, borrowed, order=order)
    objective, factor, separation = solution.objective, solution.factor, solution.separation
    if type(factor) is Cholesky and factor.smallest_share <= ACCURATE_PIVOT:
        from fastlogit._objective.information import factor_information

        factor = factor_information(objective, solution.point)
    outline, grouping = source.outline, None
    covariance = Covariance(np.zeros((0, 0))) if factor is None else covariance_of(factor)
    if isinstance(source, GroupedSource):
        grouping, null_loss = source.grouping(), source.null_loss()
    else:
        null_loss = _null_loss(solution)
    errors = errors_of(solution, covariance, sampling, grouping, firth)
    rows = source.block if isinstance(source, GroupedSource) else source
    found = Estimate(
        theta=solution.theta,
        center=objective.center,
        covariance=errors.covariance.matrix,
        covariance_root=errors.covariance.root,
        loss=solution.point.value - (alpha and objective.penalty.value(solution.point.theta)),
        null_loss=null_loss,
        n_obs=errors.n_obs,
        n_rows=outline.n_rows,
        checksum=_checksum(rows) if isinstance(rows, Block) else None,
        cov_type=sampling.cov_type,
        weighted=sampling.weighted,
        has_offset=outline.has_offset,
        excluded=excluded,
        aliased=solution.aliased,
        relations=solution.relations,
        missed=errors.missed,
        flat=separation and separation.flat,
        complete=separation is not None and separation.complete,
        penalized_loss=solution.history[-1] if firth else None,
        n_groups=min(errors.n_clusters, default=None),
        n_crossed=max(errors.n_clusters) if len(errors.n_clusters) > 1 else None,
        grouping=grouping,
    )
    if outline.has_trials:
        log_binomials, saturated = errors.observations.total(_binomial_sums)
        found = found._replace(log_binomials=log_binomials, saturated_loss=saturated)
    return found, solution


def _checksum(block: Block) -> int:
    checksum = crc32(block.target.data)
    return checksum if block.weights is None else crc32(block.weights.data, checksum)


def _null_loss(solution: Solution) -> float:
    """Of the model that has only the intercept and the offset, where the fit has them."""
    objective = solution.objective
    outline = objective.source.outline
    if not outline.has_offset:
        if objective.fit_intercept:
            return objective.null_value()
        return float(outline.class_weights.sum()) * log(len(outline.class_weights))
    left_out = left_out_of(objective)
    left_out[1:] = True
    null = unpenalized(objective.source, objective.center, left_out)
    goal = Goal(relative=1e-13, absolute=1e-8)
    return minimize(null, goal, "auto", null.start(), solution.curvature).point.value


def _binomial_sums(block: Block) -> tuple[float, float]:
    """The logarithms of the binomial coefficients, and the loss of the saturated model."""
    trials = block.trials
    assert block.weights is not None and trials is not None
    shares = np.stack([block.target, 1 - block.target])
    sizes, inverse = np.unique(np.rint(np.vstack([trials, shares * trials])), return_inverse=True)
    whole, first, second = np.array([lgamma(size + 1) for size in sizes])[inverse.reshape(3, -1)]
    counts = block.weights / np.maximum(trials, 1)
    entropy = -(shares * np.log(np.where(shares > 0, shares, 1))).sum(axis=0)
    return float((counts * (whole - first - second)).sum()), float((block.weights * entropy).sum())
