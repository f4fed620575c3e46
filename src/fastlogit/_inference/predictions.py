"""The standard errors and intervals of predictions. They are NaN where the data do not give one."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._data.design import Design
from fastlogit._data.inputs import make_design
from fastlogit._data.vectors import encode_groups
from fastlogit._inference.baseline import in_sorted_order
from fastlogit._inference.determined import breaks_relations, diverges, fails_check, row_checks
from fastlogit._inference.distributions import normal_limit
from fastlogit._inference.estimate import Estimate
from fastlogit._inference.lone_clusters import MOST_MISSED
from fastlogit._inference.results import Results
from fastlogit._inference.rivals import Rivals
from fastlogit._kernels.passes import elementwise
from fastlogit._objective.covariance import Covariance
from fastlogit._sources.arguments import read_offset, signed_offset
from fastlogit._sources.predict import predict
from fastlogit._typing import Floats


def offset_of(results: Results, offset: Any, n_rows: int) -> Floats | None:
    """That of new rows, on the estimate's own logit."""
    added = signed_offset(read_offset(offset, n_rows, len(results.classes)), results.schema)
    return -added if added is not None and results.estimate.baseline else added


def _covariances_of_logits(found: Estimate, design: Design) -> Floats:
    """The covariance matrix of each row's logits."""
    design.check_finite()
    covariances = found.centered_covariance().of_logits(design, found.center)
    unknown = breaks_relations(found, design) | diverges(found, design)
    if found.n_crossed:
        unknown |= (covariances.diagonal(0, 1, 2) < 0).any(axis=1)
    if found.missed is not None:
        missed = Covariance(found.missed.T @ found.missed).of_logits(design, found.center)
        unknown |= (missed > MOST_MISSED * np.abs(covariances)).diagonal(0, 1, 2).any(axis=1)
    covariances[unknown] = np.nan
    return covariances


def logit_std_err(results: Results, X: Any) -> Floats:
    results.estimate.check_ungrouped("decision_std_err")
    found, design = results.estimate, make_design(X, results.schema, "Logit")
    errors: Floats = np.sqrt(np.abs(_covariances_of_logits(found, design).diagonal(0, 1, 2)))
    if not found.likelihood.has_gauge:
        return errors[:, 0]
    return in_sorted_order(errors.T, found.baseline).T


def probability_interval(
    results: Results, X: Any, offset: Any, level: float, n_threads: int | None
) -> Floats:
    """From Wald's interval for the log odds of a class against the others."""
    reach = normal_limit(level)
    check_alignment(X=X, offset=offset)
    results.estimate.check_ungrouped("predict_interval")
    found, design = results.estimate, make_design(X, results.schema, "Logit")
    offset = offset_of(results, offset, design.n_rows)
    covariances = _covariances_of_logits(found, design)
    logits = predict(design, found.center, found.theta, "logits", offset, n_threads)
    if found.likelihood.has_gauge:
        log_odds, errors = (
            in_sorted_order(each.T, found.baseline).T
            for each in _against_the_rest(logits, covariances)
        )
    else:
        log_odds, errors = logits, np.sqrt(np.abs(covariances[:, 0, 0]))
    return _limits(log_odds, reach * errors)


def choice_interval(
    results: Results,
    curvature: Floats,
    X: Any,
    strata: Any,
    offset: Any,
    level: float,
    n_threads: int | None,
) -> Floats:
    """From Wald's interval for the log odds of a row against the others of its stratum."""
    reach = normal_limit(level)
    check_alignment(X=X, strata=strata, offset=offset)
    found, design = results.estimate, make_design(X, results.schema, "ConditionalLogit")
    _, codes = encode_groups(strata, design.n_rows, "strata")
    rivals = Rivals(found, design, offset_of(results, offset, design.n_rows), codes, n_threads)
    variances = rivals.variances()
    unknown = (variances < 0) & bool(found.n_crossed)
    for check in row_checks(found, found.center, curvature):
        unknown |= fails_check(check, design, codes)
    errors = np.sqrt(np.where(unknown, np.nan, np.abs(variances)))
    return _limits(rivals.own_logits - rivals.logits, reach * errors)


def _limits(log_odds: Floats, errors: Floats) -> Floats:
    ends = np.empty((*errors.shape, 2))
    np.subtract(log_odds, errors, out=ends[..., 0])
    np.add(log_odds, errors, out=ends[..., 1])
    limits: Floats = elementwise("sigmoid", ends)
    return limits


def _against_the_rest(logits: Floats, covariances: Floats) -> tuple[Floats, Floats]:
    """The log odds of each class against all the others, and their standard errors."""
    log_odds, errors = np.empty((2, *logits.shape))
    for at in range(logits.shape[1]):
        others = logits.copy()
        others[:, at] = -np.inf
        rest = np.asarray(np.logaddexp.reduce(others, axis=1))
        slopes = -np.exp(others - rest[:, None])
        slopes[:, at] = 1
        log_odds[:, at] = logits[:, at] - rest
        errors[:, at] = np.sqrt(np.abs(np.einsum("ia,iab,ib->i", slopes, covariances, slopes)))
    return log_odds, errors
