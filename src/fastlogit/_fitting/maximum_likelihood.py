"""The fit of `Logit`."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._data.schema import Schema
from fastlogit._fitting.penalized import fitted_attributes
from fastlogit._fitting.reduction import with_sparse_copy
from fastlogit._fitting.reporting import warn_of_solution
from fastlogit._inference.baseline import choose_baseline, in_sorted_order, with_baseline_first
from fastlogit._inference.diagnosis import diagnose, warn_of_withheld
from fastlogit._inference.estimate import estimate
from fastlogit._inference.settings import LogitSettings
from fastlogit._sources.features import excluded_terms, term_order
from fastlogit._sources.training import Training


def fit_maximum_likelihood(training: Training, settings: LogitSettings) -> dict[str, Any]:
    """Returns the fitted attributes."""
    settings.check_size(training.source.outline)
    training = with_sparse_copy(training)
    settings, baseline = settings.for_rows(training), choose_baseline(training, settings.baseline)
    sampling = settings.sampling(training.groups)
    schema, source = training.schema, with_baseline_first(training, baseline).source
    if settings.unseen == "reference":
        schema = _taking_unseen_for_reference(schema)
    excluded = excluded_terms(schema, training.features, settings.fit_intercept)
    order = term_order(schema, training.features)
    found, solution = estimate(
        source, excluded, settings.firth, sampling, settings.goal, order=order
    )
    _, separated = diagnose(solution, schema)
    if not (solution.converged or separated):
        warn_of_solution(solution, schema, settings.goal, None)
    if found.missed is not None:
        warn_of_withheld(found.withheld(), schema, found.n_groups is not None)
    if baseline and schema.offset_sign:
        schema = schema._replace(offset_sign=-1)
    attributes = fitted_attributes(training._replace(schema=schema), solution)
    attributes.update(_estimate=found, _selection=None)
    return _with_sorted_classes(attributes, baseline) if baseline else attributes


def _taking_unseen_for_reference(schema: Schema) -> Schema:
    """An unseen level has no term. That is the reference level, unless a cross gives it one."""
    for cross, attribute in zip(schema.interactions[::-1], schema.attributes()[::-1], strict=False):
        if cross.with_reference:
            raise ValueError(
                f"unseen='reference' needs the main effects of {attribute.name!r} in the formula."
            )
    return schema._replace(drop_reference=False)


def _with_sorted_classes(attributes: dict[str, Any], baseline: int) -> dict[str, Any]:
    """From those of a fit whose class 0 was the baseline. Only the estimate keeps that order."""
    changed = {
        name: in_sorted_order(attributes[name], baseline) for name in ("coef_", "intercept_")
    }
    if len(changed["coef_"]) > 1:  # Two classes share one curvature.
        changed["_curvature"] = np.array(
            [in_sorted_order(each, baseline) for each in attributes["_curvature"]]
        )
    return attributes | changed | {"_estimate": attributes["_estimate"]._replace(baseline=baseline)}
