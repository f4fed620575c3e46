"""Variance inflation by attribute: Fox and Monette's generalised VIF."""

from __future__ import annotations

import numpy as np

from fastlogit._inference.report import Report
from fastlogit._inference.results import Results
from fastlogit._kernels.linalg import Cholesky
from fastlogit._objective.curvature import LEAST_PIVOT
from fastlogit._typing import Floats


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
    factor = Cholesky(covariance.matrix.take(places, 0).take(places, 1), LEAST_PIVOT)
    if found.missed is not None or (found.cov_type != "model" and factor.dependent):
        raise ValueError(
            "The robust covariance is singular, as with too few clusters. Take the VIF from a fit "
            "with cov_type='model'."
        )
    is_accurate = covariance.root is None and not factor.dependent
    if is_accurate:
        root, inverse_root = factor.lower().T, factor.inverse_root()
    else:  # The matrix has lost digits that its root keeps.
        root = covariance.any_root()[:, places]
        root = np.asarray(np.linalg.qr(root / np.linalg.norm(root, axis=0), mode="r"), np.float64)
        inverse_root = np.linalg.inv(root).T.astype(np.float64)
    owners = np.array([each.stop for each in attributes]).searchsorted(terms)
    df = np.bincount(owners, minlength=len(attributes))
    # For one term it is an entry of the diagonal of the inverse correlation matrix.
    diagonal = np.vecdot(root.T, root.T) * np.vecdot(inverse_root.T, inverse_root.T)
    gvif = np.where(df, np.bincount(owners, diagonal, len(attributes)), np.nan)
    for at in (df > 1).nonzero()[0]:
        own = owners == at
        block, inverse_block = root[:, own], inverse_root[:, own]
        if is_accurate:
            gvif[at] = np.linalg.det((block.T @ block) @ (inverse_block.T @ inverse_block))
        else:
            gvif[at] = np.exp(_log_volume(block) + _log_volume(inverse_block))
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


def _log_volume(root: Floats) -> float:
    """log det(SᵀS), without forming the product."""
    return float(2 * np.log(np.abs(np.linalg.qr(root, mode="raw")[0].diagonal())).sum())
