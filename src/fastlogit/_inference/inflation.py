"""Variance inflation by attribute: Fox and Monette's generalised VIF."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastlogit._inference.report import Report
from fastlogit._inference.results import Results
from fastlogit._kernels.linalg import Cholesky
from fastlogit._objective.curvature import LEAST_PIVOT
from fastlogit._typing import Floats, Indices

# The figure of each parameter alone, and a function that gives that of several together.
Inflations: TypeAlias = "tuple[Floats, Callable[[Indices], float]]"


def variance_inflation(results: Results) -> Report:
    """With V the covariance without intercepts, it is det(V₁₁) det((V⁻¹)₁₁) for a block 1."""
    found = results.estimate
    known = ~found.left_out()
    if found.flat is not None:
        known &= ~found.diverging().reshape(-1, found.width).any(axis=0)
    known[0] = False
    attributes = [
        each
        for each in results.schema.attributes()
        if found.excluded is None or not found.excluded[1 + each.start : 1 + each.stop].any()
    ]
    equations = np.array(found.likelihood.equations)[:, None]
    (estimated,) = known.nonzero()
    terms = np.concatenate([estimated] * len(equations))
    places, covariance = (found.width * equations + estimated).ravel(), found.centered_covariance()
    matrix = covariance.matrix.take(places, 0).take(places, 1)
    factor = Cholesky(matrix, LEAST_PIVOT)
    if found.missed is not None or (found.cov_type != "model" and factor.dependent):
        raise ValueError(
            "The robust covariance is singular, as with too few clusters. Take the VIF from a fit "
            "with cov_type='model'."
        )
    if covariance.root is None and not factor.dependent:
        diagonal, of_block = _from_matrix(matrix, factor.inverse())
    else:  # The matrix has lost digits that its root keeps.
        diagonal, of_block = _from_root(covariance.any_root()[:, places])
    owners = np.array([each.stop for each in attributes]).searchsorted(terms)
    df = np.bincount(owners, minlength=len(attributes))
    gvif = np.where(df, np.bincount(owners, diagonal, len(attributes)), np.nan)
    for at in (df > 1).nonzero()[0].tolist():
        gvif[at] = of_block((owners == at).nonzero()[0])
    notes = ["adjusted: gvif to the power 1 / (2 df), the factor on each term's standard error."]
    if not df.all():
        notes.append("df 0: aliased or diverging, and so without a variance.")
    if found.cov_type != "model":
        notes.append("The figures come from the robust covariance.")
    table = {
        "attribute": [each.name for each in attributes],
        "df": df,
        "gvif": gvif,
        "adjusted": gvif ** (0.5 / np.maximum(df, 1)),
    }
    return Report("Variance inflation", table, notes=notes)


def _from_matrix(matrix: Floats, inverse: Floats) -> Inflations:
    def of_block(own: Indices) -> float:
        block, inverse_block = (each.take(own, 0).take(own, 1) for each in (matrix, inverse))
        return float(np.linalg.det(block @ inverse_block))

    return matrix.diagonal() * inverse.diagonal(), of_block


def _from_root(root: Floats) -> Inflations:
    root = np.asarray(np.linalg.qr(root / np.linalg.norm(root, axis=0), mode="r"), np.float64)
    inverse_root = np.linalg.inv(root).T.astype(np.float64)

    def of_block(own: Indices) -> float:
        return float(np.exp(_log_volume(root[:, own]) + _log_volume(inverse_root[:, own])))

    return np.vecdot(root.T, root.T) * np.vecdot(inverse_root.T, inverse_root.T), of_block


def _log_volume(root: Floats) -> float:
    """log det(SᵀS), without forming the product."""
    return float(2 * np.log(np.abs(np.linalg.qr(root, mode="raw")[0].diagonal())).sum())
