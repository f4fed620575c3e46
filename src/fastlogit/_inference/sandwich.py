"""Covariances that hold even if the model's own variance, or independence, does not."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.linalg import Cholesky
from fastlogit._objective.covariance import Covariance, from_root
from fastlogit._objective.likelihood import likelihood_of
from fastlogit._objective.objective import Objective
from fastlogit._sources.products import chunks, gram, outputs, row_weights
from fastlogit._sources.source import Block
from fastlogit._typing import Codes, Floats

COV_TYPES = ("model", "hc0", "hc1", "hc3", "cluster")
MOST_SCORES = 2**25  # of the groups, held at once
COUNT_ROUNDING = 1e-13  # a few hundred roundings of a float64


class Sampling(NamedTuple):
    """What one observation is. `groups` are only for a single block of rows."""

    cov_type: str = "model"
    weighted: bool = False  # a weight belongs to one observation, and is not a count of them
    groups: Codes | None = None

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


def count_groups(block: Block, groups: Codes) -> tuple[int]:
    return (int(np.count_nonzero(np.bincount(groups, block.weights))),)


def sandwich(
    objective: Objective, theta: Floats, bread: Covariance, sampling: Sampling, n_obs: float
) -> Covariance:
    """The robust covariance, given the model's own as `bread`."""
    task = partial(_meat, center=objective.center, theta=theta, bread=bread, sampling=sampling)
    source, correction = objective.source, 1.0
    if sampling.cov_type == "hc1":
        n_estimated = np.count_nonzero(bread.matrix.diagonal())
        if n_obs <= n_estimated:
            raise ValueError(
                f"cov_type='hc1' needs more observations ({n_obs:g}) than parameters "
                f"({n_estimated}). Are the weights sampling weights? Set weight_type='sampling'."
            )
        correction = n_obs / (n_obs - n_estimated)
    if sampling.groups is not None:
        (n_groups,) = source.total(partial(count_groups, groups=sampling.groups))
        if n_groups < 2:
            raise ValueError("cov_type='cluster' needs two or more groups, but there is one.")
        correction = n_groups / (n_groups - 1)
    (meat,) = source.total(task)
    if bread.root is not None:
        return from_root(Cholesky(correction * meat, drop=True).lower().T @ bread.root)
    covariance = _product(_product(bread.matrix, meat), bread.matrix)
    return Covariance((covariance + covariance.T) * (correction / 2))


def _product(left: Floats, right: Floats) -> Floats:
    """left @ right, in pieces short enough for Ctrl-C to get in between."""
    found = np.zeros((len(left), right.shape[1]))
    cuts = (
        [slice(at, at + 1000) for at in range(0, size, 1000)] for size in (len(left), *right.shape)
    )
    for rows, inner, columns in product(*cuts):
        found[rows, columns] += left[rows, inner] @ right[inner, columns]
    return found


def _meat(
    block: Block, center: Floats, theta: Floats, bread: Covariance, sampling: Sampling
) -> tuple[Floats]:
    """The sum of each observation's, or each group's, score times its transpose.

    If the bread has a root, each score is first multiplied by it, so that the sum keeps its digits.
    """
    probabilities = outputs(block, center, theta, "probabilities")
    errors = likelihood_of(block.n_outputs).residuals(block, probabilities)
    if sampling.groups is not None:
        errors = errors * row_weights(block)[:, None]
        n_groups, at_once = int(sampling.groups.max()) + 1, max(1, MOST_SCORES // len(theta))
        by_group = (
            _group_scores(
                block, center, errors, sampling.groups - first, min(at_once, n_groups - first)
            )
            for first in range(0, n_groups, at_once)
        )
        return (_sum_of_squares(by_group, bread),)
    sizes = sampling.sizes(block)
    if sampling.cov_type == "hc3":
        spread = bread.of_logits(block.design, center)
        spread *= (sizes * np.sign(row_weights(block)))[:, None, None]
        errors = left_out_errors(errors, probabilities, spread)
    errors = errors * np.sqrt(row_weights(block) * sizes)[:, None]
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
        rest = 1 - probabilities.prod(axis=1, keepdims=True) * spread[:, 0]
        found: Floats = errors / np.where(np.abs(rest) > 1e-7, rest, np.inf)
        return found
    rest = np.eye(count) * (1 + 1e-9) - likelihood_of(count).variance(probabilities) @ spread
    return np.linalg.solve(rest, errors[:, :, None])[:, :, 0].astype(np.float64)


def _group_scores(
    block: Block, center: Floats, errors: Floats, groups: Codes, count: int
) -> Floats:
    """Of the groups numbered from 0 up to `count`."""
    scores = np.zeros((count, block.n_outputs * (len(center) + 1)))
    for rows, x in chunks(block.design, center, block.n_outputs):
        order = np.flatnonzero((groups[rows] >= 0) & (groups[rows] < count))
        order = order[np.argsort(groups[rows][order], kind="stable")]
        present, starts = np.unique(groups[rows][order], return_index=True)
        each = errors[rows][order, :, None] * x[order, None, :]
        scores[present] += np.add.reduceat(each.reshape(-1, scores.shape[1]), starts)
    return scores
