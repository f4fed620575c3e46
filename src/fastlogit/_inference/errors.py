"""The covariance that a fit reports, for its kind of sampling and its kind of rows."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fastlogit._inference.lone_clusters import missed_by_sandwich
from fastlogit._inference.sandwich import (
    Meat,
    Sampling,
    count_groups,
    count_observations,
    meat_at,
    meat_of_errors,
    sandwich,
)
from fastlogit._objective.covariance import Covariance
from fastlogit._solvers.goal import Solution
from fastlogit._sources.grouped import GroupedSource, Grouping
from fastlogit._sources.source import Block, Source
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
    meat: Meat = partial(meat_at, center, theta)
    if isinstance(source, GroupedSource):
        n_obs, theta = source.count(), solution.point.theta
        if must_count or sampling.cov_type != "model":
            clusterings = list(map(source.of_observations, sampling.clusterings()))
            sampling = Sampling(sampling.cov_type, sampling.weighted, *clusterings)
            source, errors, are_scores, variances = source.observations(theta)
            if sampling.cov_type == "hc3" and variances is None:
                raise ValueError("cov_type='hc3' takes only one absorbed column. Use 'hc1'.")
            meat = partial(meat_of_errors, center, errors[:, None])
            if sampling.cov_type == "hc3":
                meat = partial(meat_at, center, theta, effect_variances=variances)
    if must_count:
        (n_obs,) = source.total(partial(count_observations, sampling=sampling))
    if sampling.cov_type == "model" or not model.matrix.size:
        return Errors(model, None, n_obs, [], source)
    n_fitted = int(np.count_nonzero(model.matrix.diagonal()))
    n_fitted += grouping.n_effects if grouping else 0
    covariance = sandwich(source, meat, model, sampling, n_obs, n_fitted)
    clusterings, missed = sampling.clusterings(), []
    n_clusters = [source.total(partial(count_groups, groups=each))[0] for each in clusterings]
    # A single outcome that determines a direction alone is separation, which is told apart.
    if isinstance(source, Block) and not are_scores:
        if source.outline.has_trials and not clusterings:
            clusterings = [np.arange(source.outline.n_rows, dtype=np.int32)]
        for groups in clusterings:
            found = missed_by_sandwich(
                *(source, center, theta, model, covariance, groups),
                weighted=sampling.weighted,
                firth=firth,
            )
            missed += [] if found is None else [found]
    return Errors(covariance, np.vstack(missed) if missed else None, n_obs, n_clusters, source)
