"""The fit of `Logit`."""

from __future__ import annotations

from typing import Any

from fastlogit._fitting.penalized import fitted_attributes
from fastlogit._fitting.reporting import warn_of_solution
from fastlogit._inference.diagnosis import diagnose
from fastlogit._inference.estimate import estimate
from fastlogit._inference.settings import LogitSettings
from fastlogit._sources.features import excluded_terms, term_order
from fastlogit._sources.training import Training


def fit_maximum_likelihood(training: Training, settings: LogitSettings) -> dict[str, Any]:
    """Returns the fitted attributes."""
    schema, source = training.schema, training.source
    settings.check_size(source.outline)
    sampling = settings.sampling(training.groups)
    excluded = excluded_terms(schema, training.features, settings.fit_intercept)
    order = term_order(schema, training.features)
    found, solution = estimate(
        source, excluded, settings.firth, sampling, settings.goal, order=order
    )
    _, separated = diagnose(solution, schema)
    if not (solution.converged or separated):
        warn_of_solution(solution, schema, settings.goal, None)
    attributes = fitted_attributes(training, solution)
    attributes.update(_estimate=found, _selection=None)
    return attributes
