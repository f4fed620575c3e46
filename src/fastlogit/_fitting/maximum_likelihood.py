"""The fit of `Logit`."""

from __future__ import annotations

from typing import Any

from fastlogit._fitting.penalized import fitted_attributes
from fastlogit._fitting.reporting import warn_of_solution
from fastlogit._inference.diagnosis import warn_of_degeneracy
from fastlogit._inference.estimate import estimate
from fastlogit._inference.settings import LogitSettings
from fastlogit._sources.features import excluded_terms
from fastlogit._sources.training import Training


def fit_maximum_likelihood(training: Training, settings: LogitSettings) -> dict[str, Any]:
    """Returns the fitted attributes."""
    schema, source = training.schema, training.source
    settings.check_size(source.outline)
    sampling = settings.sampling(training.groups)
    excluded = excluded_terms(schema, training.features, settings.fit_intercept)
    found, maximum = estimate(source, excluded, settings.firth, sampling, settings.goal)
    attributes = fitted_attributes(training, maximum.objective, maximum.solution)
    warn_of_degeneracy(maximum, schema)
    if maximum.separation is not None:
        attributes["converged_"] = False
    elif not maximum.solution.converged:
        warn_of_solution(maximum.objective, maximum.solution, schema, settings.goal, None)
    attributes.update(_estimate=found, _selection=None)
    return attributes
