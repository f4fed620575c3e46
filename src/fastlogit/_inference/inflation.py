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
    known = ~(found.left_out() | found.diverging().reshape(-1, found.width).any(axis=0))
    known[0] = False
    attributes = [
        each
        for each in results.schema.attributes()
        if found.excluded is None or not found.excluded[1 + each.start : 1 + each.stop].any()
    ]
    equations = np.array(found.likelihood.equations)[:, None]
    (estimated,) = known.nonzero()
    terms = np.concatenate([estimated] * len(equations))
    root = found.centered_covariance().any_root()
    root = root[:, (found.width * equations + estimated).ravel()]
    is_singular = found.missed is not None or (
        found.cov_type != "model" and Cholesky(root.T @ root, LEAST_PIVOT).dependent
    )
    if is_singular:
        raise ValueError(
            "The robust covariance is singular, as with too few clusters. Take the VIF from a fit "
            "with cov_type='model'."
        )
    root = _triangle(root / np.linalg.norm(root, axis=0))
    inverse_root = np.linalg.inv(root).T.astype(np.float64)
    owners = np.searchsorted([each.stop for each in attributes], terms)
    df = np.bincount(owners, minlength=len(attributes))
    # For one term it is an entry of the diagonal of the inverse correlation matrix.
    diagonal = np.einsum("ij,ij->j", inverse_root, inverse_root)
    gvif = np.where(df, np.bincount(owners, diagonal, len(attributes)), np.nan)
    for at in np.flatnonzero(df > 1):
        own = owners == at
        gvif[at] = np.exp(_log_volume(root[:, own]) + _log_volume(inverse_root[:, own]))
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


def _triangle(root: Floats) -> Floats:
    return np.asarray(np.linalg.qr(root, mode="r"), np.float64)


def _log_volume(root: Floats) -> float:
    """log det(SᵀS), without forming the product."""
    return float(2 * np.log(np.abs(_triangle(root).diagonal())).sum())
