"""From new rows to the figures that rest on predictions: their errors, intervals and effects."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._data.changes import Scenario
from fastlogit._data.design import Design
from fastlogit._data.inputs import make_design, read_table
from fastlogit._data.vectors import as_weights
from fastlogit._inference.distributions import normal_limit
from fastlogit._inference.effects import (
    covariances_of_logits,
    log_odds_with_errors,
    marginal_effects,
)
from fastlogit._inference.report import Report
from fastlogit._inference.results import Results
from fastlogit._inference.summary import labels, outcome_facts, wald_columns
from fastlogit._kernels.passes import elementwise
from fastlogit._sources.arguments import read_offset
from fastlogit._typing import Floats


def _finite_design(results: Results, X: Any) -> Design:
    design = make_design(X, results.schema, "Logit")
    design.check_finite()
    return design


def logit_std_err(results: Results, X: Any) -> Floats:
    covariances = covariances_of_logits(results.estimate, _finite_design(results, X))
    errors: Floats = np.sqrt(np.abs(covariances.diagonal(0, 1, 2)))
    return errors[:, 0] if len(results.classes) == 2 else errors


def probability_interval(results: Results, X: Any, predicted: Floats, level: float) -> Floats:
    """From Wald's interval for the log odds of a class against the others.

    `predicted` holds X's logits for two classes, and its log probabilities for more.
    """
    reach = normal_limit(level) * np.array([-1.0, 1.0])
    if len(results.classes) == 2:
        log_odds, errors = predicted, logit_std_err(results, X)
    else:
        covariances = covariances_of_logits(results.estimate, _finite_design(results, X))
        log_odds, errors = log_odds_with_errors(predicted, covariances)
    limits: Floats = elementwise(
        "sigmoid", np.ascontiguousarray(log_odds[..., None] + errors[..., None] * reach)
    )
    return limits


def effects_report(
    results: Results, X: Any, sample_weight: Any, offset: Any, level: float
) -> Report:
    found, schema, classes = results.estimate, results.schema, results.classes.tolist()
    check_alignment(X=X, sample_weight=sample_weight, offset=offset)
    scenario = None if schema.is_plain else Scenario.of(read_table(X, schema, "Logit"), schema)
    design = make_design(X, schema, "Logit") if scenario is None else scenario.design()
    design.check_finite()
    weights = as_weights(1.0 if sample_weight is None else sample_weight, design.n_rows)
    if weights is None or not weights.any():
        raise ValueError("There is no row with any weight to average over.")
    if found.has_offset and offset is None:
        raise ValueError("The model was fitted with an offset. Pass offset= for these rows.")
    offset = read_offset(offset, design.n_rows, len(classes))
    names, effects, errors = marginal_effects(found, schema, scenario, design, weights, offset)
    first = int(len(classes) == 2)  # of two classes, only the second is shown
    columns = wald_columns("effect", effects.T[first:], errors.T[first:], level)
    return Report(
        "Average marginal effects on the probability",
        {**labels("term", names, classes[first:]), **columns},
        outcome_facts(found, schema, classes)[1 - first :],
        [f"low, high: {100 * level:g}% Wald interval."],
    )
