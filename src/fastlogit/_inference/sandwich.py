"""Covariances that hold even if the model's own variance, or independence, does not."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from fastlogit._inference.cluster_scores import Clustered, cluster_scores, count_clusters
from fastlogit._kernels.linalg import Cholesky
from fastlogit._objective.covariance import Covariance, from_root
from fastlogit._objective.likelihood import likelihood_of
from fastlogit._sources.products import chunks, gram, outputs, row_weights
from fastlogit._sources.source import Block, Source
from fastlogit._sources.training import Clustering
from fastlogit._sources.view import View
from fastlogit._typing import Floats

COV_TYPES = ("model", "hc0", "hc1", "hc3", "cluster")
FULL_LEVERAGE = 1e-7  # A leverage this close to 1 is 1, to the accuracy of a covariance.
COUNT_ROUNDING = 1e-13  # a few hundred roundings of a float64

# A block's residuals, shaped (rows, outputs). A row's score is its residuals times its x.
Residuals: TypeAlias = Callable[[Block], Floats]


class Sampling(NamedTuple):
    """What one observation is."""

    cov_type: str = "model"
    weighted: bool = False  # a weight belongs to one observation, and is not a count of them
    groups: tuple[Clustering, ...] = ()  # Two-way clusters have two.

    def sizes(self, block: Block) -> Floats:
        """The weight of a single observation of each row."""
        if self.weighted:
            return row_weights(block)
        return np.ones(block.design.n_rows) if block.trials is None else block.trials


def count_observations(block: Block, sampling: Sampling) -> tuple[float]:
    weights = row_weights(block)
    used = weights > 0
    return (float((weights[used] / sampling.sizes(block)[used]).sum()),)


def are_counts(weights: Floats) -> bool:
    """Whether the weights are whole numbers, but for the rounding of some arithmetic on them."""
    return bool((np.abs(weights - np.rint(weights)) <= COUNT_ROUNDING * weights).all())


def count_fractional_blocks(block: Block) -> tuple[int]:
    """1 if some sample weight is not a count, and otherwise 0."""
    return (int(not are_counts(row_weights(block) / np.maximum(Sampling().sizes(block), 1))),)


def sandwich(
    source: Source,
    center: Floats,
    residuals: Residuals,
    bread: Covariance,
    sampling: Sampling,
    n_obs: float,
    n_fitted: int,
) -> Covariance:
    """The robust covariance of independent observations, given the model's own as `bread`.

    `n_fitted` counts the parameters.
    """
    if sampling.cov_type == "hc1" and n_obs <= n_fitted:
        raise ValueError(
            f"cov_type='hc1' needs more observations ({n_obs:g}) than parameters "
            f"({n_fitted}). Are the weights sampling weights? Set weight_type='sampling'."
        )
    (meat,) = source.total(partial(_meat, center, residuals, bread, sampling))
    if sampling.cov_type == "hc1":
        meat *= n_obs / (n_obs - n_fitted)
    return _between(bread, meat, is_definite=True)


def clustered_sandwich(
    ways: list[View[Clustered]], center: Floats, residuals: Residuals, bread: Covariance
) -> tuple[Covariance, list[int]]:
    """The same for the `ways` of `clusterings`, and the number of clusters in the first two."""
    meat, counts = np.zeros(bread.matrix.shape), []
    # Cameron, Gelbach and Miller (2011): pairs that share both clusters are counted twice.
    for way, sign in zip(ways, (1, 1, -1), strict=False):
        counts.append(count := count_clusters(way))
        if count < 2:
            raise ValueError("cov_type='cluster' needs two or more groups, but there is one.")
        scores = cluster_scores(way, center, residuals, count * len(meat))
        meat += sign * count / (count - 1) * _sum_of_squares(scores, bread)
    return _between(bread, meat, is_definite=len(ways) == 1), counts[:2]


def _between(bread: Covariance, meat: Floats, is_definite: bool) -> Covariance:
    """A two-way meat is a difference, and so may have no root."""
    if is_definite and bread.root is not None:
        return from_root(Cholesky(meat, drop=True).lower().T @ bread.root)
    side = bread.matrix if bread.root is None else bread.root
    covariance = _product(_product(side.T, meat), side)
    return Covariance((covariance + covariance.T) / 2)


def _product(left: Floats, right: Floats) -> Floats:
    """left @ right, in pieces short enough for Ctrl-C to get in between."""
    found = np.zeros((len(left), right.shape[1]))
    cuts = (
        [slice(at, at + 1000) for at in range(0, size, 1000)] for size in (len(left), *right.shape)
    )
    for rows, inner, columns in product(*cuts):
        found[rows, columns] += left[rows, inner] @ right[inner, columns]
    return found


def residuals_at(
    center: Floats,
    theta: Floats,
    bread: Covariance,
    sampling: Sampling,
    block: Block,
    effect_variances: Floats | None = None,
) -> Floats:
    """An absorbed effect adds `effect_variances` to the logits' own."""
    probabilities = outputs(block, center, theta, "probabilities")
    errors = likelihood_of(block.n_outputs).residuals(block, probabilities)
    if sampling.cov_type == "hc3":
        spread = bread.of_logits(block.design, center)
        if effect_variances is not None:
            spread += effect_variances[:, None, None]
        spread *= (sampling.sizes(block) * np.sign(row_weights(block)))[:, None, None]
        errors = left_out_errors(errors, probabilities, spread)
    return errors


def _meat(
    center: Floats, residuals: Residuals, bread: Covariance, sampling: Sampling, block: Block
) -> tuple[Floats]:
    """The sum of each observation's score times its transpose.

    If the bread has a root, each score is first multiplied by it, so that the sum keeps its digits.
    """
    errors = residuals(block) * np.sqrt(row_weights(block) * sampling.sizes(block))[:, None]
    if bread.root is None:
        return (_score_gram(block, center, errors),)
    by_row = (
        (errors[rows, :, None] * x[:, None]).reshape(len(x), -1)
        for rows, x in chunks(block.design, center, block.n_outputs)
    )
    return (_sum_of_squares(by_row, bread),)


def _sum_of_squares(pieces: Iterable[Floats], bread: Covariance) -> Floats:
    total = np.zeros(bread.matrix.shape)
    for scores in pieces:
        scores = scores if bread.root is None else _product(scores, bread.root.T)
        total += _product(scores.T, scores)
    return total


def _score_gram(block: Block, center: Floats, errors: Floats) -> Floats:
    """The same sum for single rows, from the kernels. A reference class is left zero."""
    count, width = block.n_outputs, len(center) + 1
    first = likelihood_of(count).equations.start
    total = np.zeros((count, width, count, width))
    for a in range(first, count):
        for b in range(first, a + 1):
            total[a, :, b] = total[b, :, a] = gram(block, center, errors[:, a] * errors[:, b])
    return total.reshape(count * width, count * width)


def left_out_errors(errors: Floats, probabilities: Floats, spread: Floats) -> Floats:
    """Residuals over 1 - leverage. A row whose leverage is 1 is fitted exactly, and stays at 0."""
    count = errors.shape[1]
    if count == 1:
        rest = 1 - probabilities[:, :1] * probabilities[:, 1:] * spread[:, 0]
        found: Floats = errors / np.where(np.abs(rest) > FULL_LEVERAGE, rest, np.inf)
        return found
    rest = np.eye(count) * (1 + 1e-9) - likelihood_of(count).variance(probabilities) @ spread
    return np.linalg.solve(rest, errors[:, :, None])[:, :, 0].astype(np.float64)
