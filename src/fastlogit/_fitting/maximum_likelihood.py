"""The fit of `Logit`."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._data.schema import Schema
from fastlogit._fitting.penalized import fitted_attributes
from fastlogit._fitting.reporting import warn_of_solution
from fastlogit._fitting.sparse_copy import with_sparse_copy
from fastlogit._inference.baseline import choose_baseline, in_sorted_order, with_baseline_first
from fastlogit._inference.diagnosis import diagnose, warn_of_negative, warn_of_withheld
from fastlogit._inference.estimation import estimate
from fastlogit._inference.settings import LogitSettings
from fastlogit._kernels.linalg import from_theta
from fastlogit._sources.features import excluded_terms, term_order
from fastlogit._sources.training import Training


def fit_maximum_likelihood(training: Training, settings: LogitSettings) -> dict[str, Any]:
    """Returns the fitted attributes."""
    if not training.has_groups_to_eliminate:
        training = with_sparse_copy(training)
    settings, baseline = settings.for_rows(training), choose_baseline(training, settings.baseline)
    sampling = settings.sampling(training.groups)
    rows, absorption = with_baseline_first(training, baseline), None
    if rows.has_groups_to_eliminate:
        from fastlogit._sources.elimination import eliminate_groups

        rows, absorption = eliminate_groups(rows)
    schema, source = rows.schema, rows.source
    settings.check_size(source.outline)
    served = training.schema  # which has terms for any absorbed levels too
    if settings.unseen == "reference":
        served = _taking_unseen_for_reference(served)
    excluded = excluded_terms(schema, training.features, settings.fit_intercept)
    order = term_order(schema, training.features)
    found, solution = estimate(
        source, excluded, settings.firth, sampling, settings.goal, order=order, alpha=settings.alpha
    )
    separated = not settings.alpha and diagnose(solution, schema)[1]
    if not (solution.converged or separated):
        warn_of_solution(solution, schema, settings.goal, None)
    if found.missed is not None:
        warn_of_withheld(found.withheld(), schema, found.n_groups is not None)
    if found.n_crossed and (negative := found.negative()).any():
        warn_of_negative(negative, schema)
    if baseline and served.offset_sign:
        served = served._replace(offset_sign=-1)
    attributes = fitted_attributes(training._replace(schema=served), solution)
    if found.grouping is not None:
        attributes["_class_weights"] = source.outline.class_weights[:: -1 if baseline else 1]
        found = found._replace(grouping=found.grouping._replace(columns=rows.absorbed))
    if absorption is not None:
        from fastlogit._inference.determined import blended_directions

        center, theta = absorption.whole_model(solution.theta)
        coef, intercept = from_theta(theta, center)
        curvature = absorption.block.sums(center, theta, "diagonal")[2]
        attributes.update(coef_=coef, intercept_=intercept, _center=center, _curvature=curvature)
        directions = absorption.open_directions(*blended_directions(solution), solution.separated)
        found = found._replace(open_directions=directions)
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
