"""How well each row is fitted, and how much it moves the fit."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._inference.formula_refit import refit_for
from fastlogit._inference.maximum import PRECISE, unpenalized
from fastlogit._inference.refit import own_rows
from fastlogit._inference.report import Report
from fastlogit._inference.results import Results
from fastlogit._inference.sandwich import FULL_LEVERAGE, left_out_errors
from fastlogit._inference.settings import LogitSettings
from fastlogit._objective.covariance import Covariance, covariance_of
from fastlogit._objective.curvature import Hessian
from fastlogit._objective.information import factor_information
from fastlogit._solvers.minimize import minimize
from fastlogit._sources.arguments import Arguments
from fastlogit._sources.grouped import GroupedSource
from fastlogit._sources.products import outputs, row_weights
from fastlogit._sources.source import Block, Source
from fastlogit._sources.strata import Strata
from fastlogit._typing import Floats

MOST_PRINTED = 20  # The table has a row for each of the data's, so only its ends are printed.


def influence_by_row(results: Results, settings: LogitSettings, data: Arguments) -> Report:
    """A row counts whole, with its weight and its trials, as in R."""
    source, center, theta, covariance = _fit_on_rows(results, settings, data)
    likelihood = results.estimate.likelihood
    n_parameters, notes = results.estimate.n_parameters(), ["The residuals are not standardised."]
    block, effect_variances = source, np.zeros(1)
    if isinstance(source, GroupedSource):
        block, _, _, known = source.observations(theta)
        if isinstance(source, Strata):
            return _by_stratum(source, block, covariance, n_parameters)
        effect_variances = np.full(1, np.nan) if known is None else known
        n_parameters += source.grouping().n_effects
        notes.append(
            "-: the row is set aside, or the figure needs the covariance of several effects."
        )
    assert isinstance(block, Block)
    weights = row_weights(block)
    logs = outputs(block, center, theta, "log_probabilities")
    probabilities, observed = np.exp(logs), likelihood.observed(block)
    errors = likelihood.residuals(block, probabilities)

    spread = covariance.of_logits(block.design, center) + effect_variances[:, None, None]
    spread *= weights[:, None, None]
    variance = likelihood.variance(probabilities)
    leverage = np.einsum("iab,iba->i", variance, spread)
    # To first order, leaving a row out moves θ by the covariance times its left-out score.
    moves = left_out_errors(errors, probabilities, spread)
    cooks = weights * np.einsum("ia,iab,ib->i", moves, spread, moves)
    cooks[leverage > likelihood.n_equations - FULL_LEVERAGE] = np.nan

    # Two classes have the one error, but for its sign, so their terms share a denominator.
    squares, divisors = errors**2, probabilities if likelihood.has_gauge else variance[:, 0]
    with np.errstate(divide="ignore"):
        pearson = np.einsum("ia->i", squares / np.where(squares > 0, divisors, 1))
    if block.target.dtype.kind == "f":  # With trials, the saturated model has a loss too.
        logs -= np.log(np.where(observed > 0, observed, 1))
    deviance = 2 * np.einsum("ia,ia->i", observed, logs)
    signs = 1.0 if likelihood.has_gauge else np.sign(errors[:, 0])
    table = {
        "leverage": leverage,
        "pearson": signs * np.sqrt(weights * pearson),
        "deviance": signs * np.sqrt(weights * np.abs(deviance)),
        "cooks_distance": cooks / max(1, n_parameters),
    }
    rows: Any = np.arange(source.outline.n_rows)
    if isinstance(source, GroupedSource):  # Its observations are sorted, and lack some rows.
        places = np.full(len(rows), -1)
        places[source.of_observations(rows)] = np.arange(len(weights))
        table = {name: np.append(values, np.nan)[places] for name, values in table.items()}
    return _report("Influence of each row", {"row": rows, **table}, notes)


def _fit_on_rows(
    results: Results, settings: LogitSettings, data: Arguments
) -> tuple[Source, Floats, Floats, Covariance]:
    """The rows, the centre, θ, and the inverse of the information."""
    found = results.estimate
    if found.grouping is not None:
        objective, point, *_ = refit_for(results, settings, data, (), False).fitted(results)
    else:
        block = own_rows(results, settings, data)
        if found.cov_type == "model":
            return block, found.center, found.theta, found.centered_covariance()
        objective = unpenalized(block, found.center, found.left_out())
        if found.flat is not None:
            # The information is singular here. The solver's factor leaves out the flat directions.
            solution = minimize(objective, PRECISE)
            assert solution.factor is not None
            covariance = covariance_of(solution.factor)
            return block, solution.objective.center, solution.point.theta, covariance
        point = objective.evaluate(found.theta, Hessian)
    covariance = covariance_of(factor_information(objective, point))
    return objective.source, objective.center, point.theta, covariance


def _by_stratum(source: Strata, scores: Block, covariance: Covariance, n_parameters: int) -> Report:
    """To first order, leaving a stratum out moves θ by the covariance times its score."""
    squares = covariance.of_logits(scores.design, source.outline.center)[:, 0, 0]
    order, starts, _, weights = source.strata
    rows, cooks = (
        np.minimum.reduceat(order, starts[:-1]),
        weights**2 * squares / max(1, n_parameters),
    )
    table = {"row": np.sort(rows), "cooks_distance": cooks[rows.argsort()]}
    return _report("Influence of each stratum", table, ["Strata with one class are left out."])


def _report(title: str, table: dict[str, Any], notes: list[str]) -> Report:
    report = Report(title, table, notes=notes)
    report._most_printed = MOST_PRINTED
    return report
