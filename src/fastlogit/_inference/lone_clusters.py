"""The directions of θ that a single cluster determines, where a sandwich misses the variance.

A sandwich measures how much the clusters disagree. Along a direction that moves the logits of only
one cluster, the fit makes that cluster's score zero, so there is no disagreement to measure and the
sandwich gives zero. A term for each cluster does this, and so does one treated cluster. Under a
sandwich without groups, a row of trials is a cluster of its own.
"""

from __future__ import annotations

import numpy as np

from fastlogit._kernels.linalg import Cholesky
from fastlogit._objective.covariance import Covariance, raw_squares
from fastlogit._objective.curvature import Hessian, hessian_of
from fastlogit._objective.likelihood import likelihood_of
from fastlogit._objective.objective import Objective
from fastlogit._sources.products import outputs, row_weights
from fastlogit._sources.source import Block
from fastlogit._typing import Codes, Floats

# A variance is withheld if the sandwich misses more than this share of it. Even without any
# correlation within clusters, the standard error would then be 5% too small.
MOST_MISSED = 0.1
# A share of the model's variance, or of the information, counts as zero below this. It leaves a
# wide margin over the 1e-8 to which a covariance is accurate.
NEGLIGIBLE = 1e-6


def has_null_directions(sandwich: Covariance, model: Covariance) -> bool:
    """Whether the sandwich is all but zero in some direction. If not, none is a lone cluster's."""
    estimated = model.matrix.diagonal() > 0
    excess = (sandwich.matrix - NEGLIGIBLE * model.matrix)[np.ix_(estimated, estimated)]
    factor = Cholesky(excess, drop=True)
    return bool(factor.dependent) or not factor.pivots().all()


def lone_directions(
    block: Block, center: Floats, theta: Floats, model: Covariance, groups: Codes
) -> Floats:
    """Rows U such that UᵀU is the part of the model's covariance that the sandwich misses.

    Let each cluster's information be multiplied by a number of its own. A direction that lies in
    one cluster is then an eigenvector of that sum against the plain information, and its eigenvalue
    is the cluster's number. Each eigenvector that looks so is checked on the rows.
    """
    numbers = 1 + np.sort(np.random.default_rng(0).random(groups.max() + 1))
    weights, root = row_weights(block), model.any_root()
    marked = Objective(block.reweighted(weights * numbers[groups]), center=center)
    information = hessian_of(marked.evaluate(theta, Hessian).curvature)
    values, vectors = np.linalg.eigh(root @ information @ root.T)
    nearest = np.searchsorted((numbers[1:] + numbers[:-1]) / 2, values)
    suspects = np.abs(values - numbers[nearest]) < np.sqrt(NEGLIGIBLE)
    likelihood = likelihood_of(block.n_outputs)
    probabilities = outputs(block, center, theta, "probabilities")
    lone = []
    for direction, cluster in zip(vectors.T[suspects] @ root, nearest[suspects], strict=True):
        rows = np.flatnonzero(groups == cluster)
        moves = outputs(block, center, direction, "logits", with_offset=False)[rows]
        moves, variance = (
            moves.reshape(-1, block.n_outputs),
            likelihood.variance(probabilities[rows]),
        )
        if np.einsum("i,ia,iab,ib->", weights[rows], moves, variance, moves) > 1 - NEGLIGIBLE:
            lone.append(direction)
    return np.reshape(lone, (-1, len(theta)))


def missed_by_sandwich(
    block: Block,
    center: Floats,
    theta: Floats,
    model: Covariance,
    sandwich: Covariance,
    groups: Codes,
    *,
    weighted: bool,
    firth: bool,
) -> Floats | None:
    """`lone_directions`, on the scale of the sandwich. None if there are none."""
    # The model's covariance falls as sampling weights are scaled up, and a sandwich does not.
    weights = row_weights(block)
    scale = float(weights @ weights / weights.sum()) if weighted else 1.0
    # Firth's estimate does not make the scores zero, so its sandwich gives no sign.
    if not (firth or has_null_directions(sandwich, Covariance(scale * model.matrix))):
        return None
    missed = lone_directions(block, center, theta, model, groups)
    # Clusters may also agree exactly by chance, as small balanced ones can.
    modelled = scale * model.of_parameters(center)
    seen = sandwich.of_parameters(center) + scale * raw_squares(missed, center)
    agreed = np.flatnonzero(seen < NEGLIGIBLE**2 * modelled)
    by_chance = model.matrix[agreed] / np.sqrt(model.matrix.diagonal()[agreed, None])
    missed = np.sqrt(scale) * np.vstack([missed, by_chance])
    return missed if len(missed) else None
