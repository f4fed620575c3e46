"""Profile-likelihood intervals for the terms of a fit."""

from __future__ import annotations

from math import nan
from typing import Any

import numpy as np

from fastlogit._data.tables import preview
from fastlogit._inference.diagnosis import check_unambiguous
from fastlogit._inference.distributions import normal_limit
from fastlogit._inference.formula_refit import refit_for
from fastlogit._inference.profile import Profile
from fastlogit._inference.report import name_of
from fastlogit._inference.results import Results
from fastlogit._inference.settings import LogitSettings
from fastlogit._objective.firth import Firth
from fastlogit._sources.arguments import Arguments
from fastlogit._typing import Floats


def profile_intervals(
    results: Results, settings: LogitSettings, data: Arguments, level: float, terms: Any
) -> Floats:
    """`terms` is a name, a list of names, or None for all."""
    z, found, names = normal_limit(level), results.estimate, results.terms()
    wanted = found.positions()
    if terms is not None:
        is_one = isinstance(terms, str) or name_of(terms, names) in names
        terms = [name_of(term, names) for term in ([terms] if is_one else terms)]
        if unknown := [term for term in terms if term not in names]:
            raise ValueError(f"{unknown[0]!r} is not among the terms {preview(names)}.")
        for term in terms:
            check_unambiguous(term, names)
        wanted = wanted[..., [names.index(term) for term in terms]]
    refit = refit_for(results, settings, data, (), covariances=False)
    fitted = refit.fitted(results)
    objective, best = fitted.objective, fitted.point
    if refit.family.firth:
        objective = Firth(objective)
        best = objective.evaluate(best.theta)
    positions = refit.term_positions(results)
    left_out, diverging = found.left_out(), found.diverging()
    limits = np.full((wanted.size, 2), nan)
    for ends, at in zip(limits, wanted.ravel().tolist(), strict=True):
        output, term = divmod(at, found.width)
        if left_out[term]:
            continue
        contrast = np.zeros(objective.shape)
        contrast[output, positions[term]] = 1
        if not term:
            contrast[output, 1:] = -objective.center
        profile = Profile(objective, best, contrast.ravel(), bool(diverging[at]))
        ends[:] = profile.limit(-1, z), profile.limit(1, z)
    return limits.reshape(*wanted.shape, 2)
