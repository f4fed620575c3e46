"""The directions of θ that a single cluster determines, where a sandwich misses the variance.

A sandwich measures how much the clusters disagree. Along a direction that moves the logits of only
one cluster, the fit makes that cluster's score zero, so there is no disagreement to measure and the
sandwich gives zero. A term for each cluster does this, and so does one treated cluster. Under a
sandwich without groups, a row of trials is a cluster of its own.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from fastlogit._data.excerpts import take_rows
from fastlogit._inference.cluster_scores import Clustered
from fastlogit._kernels.linalg import Cholesky
from fastlogit._objective.covariance import Covariance, raw_squares
from fastlogit._objective.likelihood import likelihood_of
from fastlogit._sources.predict import predict
from fastlogit._sources.products import row_weights
from fastlogit._sources.source import Block
from fastlogit._sources.view import View
from fastlogit._typing import Floats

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
    way: View[Clustered], center: Floats, theta: Floats, model: Covariance
) -> Floats:
    """Rows U such that UᵀU is the part of the model's covariance that the sandwich misses.

    Let each cluster's information be multiplied by a number of its own. A direction that lies in
    one cluster is then an eigenvector of that sum against the plain information, and its eigenvalue
    is the cluster's number. So each eigenvector is checked on the rows that have its eigenvalue.
    """
    root = model.any_root()
    (information,) = way.total(partial(_marked_information, center, theta))
    values, vectors = np.linalg.eigh(root @ information @ root.T)
    directions = vectors.T @ root
    (shares,) = way.total(partial(_own_information, center, theta, values, directions))
    lone: Floats = directions[shares > 1 - NEGLIGIBLE]
    return lone


def _numbers(rows: Clustered) -> Floats:
    """For each row, its cluster's number, which is between 1 and 2."""
    numbers: Floats = (1 + rows.clusters.keys / 2.0**64)[rows.clusters.codes]
    return numbers


def _marked_information(center: Floats, theta: Floats, rows: Clustered) -> tuple[Floats]:
    marked = rows.block.reweighted(row_weights(rows.block) * _numbers(rows))
    _, _, information, _ = marked.sums(center, theta, "full")
    assert information is not None
    return (information[0],)


def _own_information(
    center: Floats, theta: Floats, values: Floats, directions: Floats, rows: Clustered
) -> tuple[Floats]:
    """Along each direction, that of the rows whose number is its eigenvalue."""
    block, numbers, shares = rows.block, _numbers(rows), np.zeros(len(values))
    order, weights = numbers.argsort(), row_weights(block)
    starts, stops = numbers[order].searchsorted([values - NEGLIGIBLE, values + NEGLIGIBLE])
    for at in np.flatnonzero(starts < stops):
        own = order[starts[at] : stops[at]]
        design = take_rows(block.design, own)
        offset = None if block.offset is None else block.offset[own]
        chances = predict(design, center, theta, "probabilities", offset)
        variance = likelihood_of(block.n_outputs).variance(chances)
        moves = predict(design, center, directions[at], "logits").reshape(len(own), -1)
        shares[at] = np.einsum("i,ia,iab,ib->", weights[own], moves, variance, moves)
    return (shares,)


def _weight_sums(block: Block) -> tuple[float, float]:
    weights = row_weights(block)
    return float(weights @ weights), float(weights.sum())


def missed_by_sandwich(
    way: View[Clustered],
    center: Floats,
    theta: Floats,
    model: Covariance,
    sandwich: Covariance,
    *,
    weighted: bool,
    firth: bool,
) -> Floats | None:
    """`lone_directions`, on the scale of the sandwich. None if there are none."""
    # The model's covariance falls as sampling weights are scaled up, and a sandwich does not.
    squares, total = way.source.total(_weight_sums) if weighted else (1.0, 1.0)
    scale = squares / total
    # Firth's estimate does not make the scores zero, so its sandwich gives no sign.
    if not (firth or has_null_directions(sandwich, Covariance(scale * model.matrix))):
        return None
    missed = lone_directions(way, center, theta, model)
    # Clusters may also agree exactly by chance, as small balanced ones can.
    modelled = scale * model.of_parameters(center)
    seen = sandwich.of_parameters(center) + scale * raw_squares(missed, center)
    agreed = np.flatnonzero(seen < NEGLIGIBLE**2 * modelled)
    by_chance = model.matrix[agreed] / np.sqrt(model.matrix.diagonal()[agreed, None])
    missed = np.sqrt(scale) * np.vstack([missed, by_chance])
    return missed if len(missed) else None
