"""The covariance that a fit reports, for its kind of sampling and its kind of rows."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fastlogit._inference.cluster_scores import clusterings, each_row_alone
from fastlogit._inference.lone_clusters import missed_by_sandwich
from fastlogit._inference.sandwich import (
    Residuals,
    Sampling,
    clustered_sandwich,
    count_observations,
    residuals_at,
    sandwich,
)
from fastlogit._objective.covariance import Covariance
from fastlogit._solvers.goal import Solution
from fastlogit._sources.grouped import GroupedSource, Grouping
from fastlogit._sources.source import Block, Source
from fastlogit._sources.view import blocks_of
from fastlogit._typing import Floats


class Errors(NamedTuple):
    covariance: Covariance
    missed: Floats | None  # see `lone_directions`
    n_obs: float
    n_clusters: list[int]  # in each clustering
    observations: Source  # the rows that were counted


def errors_of(
    solution: Solution,
    model: Covariance,
    sampling: Sampling,
    grouping: Grouping | None,
    firth: bool,
) -> Errors:
    """`model` is the inverse of the information."""
    source, center, theta = solution.objective.source, solution.objective.center, solution.theta
    must_count = sampling.weighted or source.outline.has_trials
    n_obs, are_scores = sum(source.outline.class_weights.tolist()), False
    residuals: Residuals = partial(residuals_at, center, theta, model, sampling)
    if isinstance(source, GroupedSource):
        n_obs, theta = source.count(), solution.point.theta
        if must_count or sampling.cov_type != "model":
            groups = tuple(source.of_observations(np.asarray(each)) for each in sampling.groups)
            sampling = sampling._replace(groups=groups)
            source, errors, are_scores, variances = source.observations(theta)
            if sampling.cov_type == "hc3" and variances is None:
                raise ValueError("cov_type='hc3' takes only one absorbed column. Use 'hc1'.")
            residuals = partial(_given, errors[:, None])
            if sampling.cov_type == "hc3":
                residuals = partial(
                    residuals_at, center, theta, model, sampling, effect_variances=variances
                )
    if must_count:
        (n_obs,) = source.total(partial(count_observations, sampling=sampling))
    if sampling.cov_type == "model" or not model.matrix.size:
        return Errors(model, None, n_obs, [], source)
    if ways := clusterings(source, sampling.groups):
        covariance, n_clusters = clustered_sandwich(ways, center, residuals, model)
    else:
        n_fitted = int(np.count_nonzero(model.matrix.diagonal()))
        n_fitted += grouping.n_effects if grouping else 0
        covariance = sandwich(source, center, residuals, model, sampling, n_obs, n_fitted)
        # A single outcome that determines a direction alone is separation, which is told apart.
        n_clusters = []
        ways = [blocks_of(source).then(each_row_alone)] if source.outline.has_trials else []
    missed = []
    for way in () if are_scores else ways[:2]:
        found = missed_by_sandwich(
            way, center, theta, model, covariance, weighted=sampling.weighted, firth=firth
        )
        missed += [] if found is None else [found]
    return Errors(covariance, np.vstack(missed) if missed else None, n_obs, n_clusters, source)


def _given(residuals: Floats, _: Block) -> Floats:
    return residuals
