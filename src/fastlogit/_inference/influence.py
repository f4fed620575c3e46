"""How well each row is fitted, and how much it moves the fit."""

from __future__ import annotations

import numpy as np

from fastlogit._inference.formula_refit import refit_for
from fastlogit._inference.report import Report
from fastlogit._inference.results import Results
from fastlogit._inference.sandwich import FULL_LEVERAGE, left_out_errors
from fastlogit._inference.settings import LogitSettings
from fastlogit._objective.covariance import covariance_of
from fastlogit._objective.information import factor_information
from fastlogit._sources.arguments import Arguments
from fastlogit._sources.products import outputs, row_weights
from fastlogit._sources.source import Block

MOST_PRINTED = 20  # The table has a row for each of the data's, so only its ends are printed.


def influence_by_row(results: Results, settings: LogitSettings, data: Arguments) -> Report:
    """A row counts whole, with its weight and its trials, as in R."""
    results.estimate.check_ungrouped("influence")
    refit = refit_for(results, settings, data, (), covariances=False)
    objective, point, *_ = refit.fitted(results)
    block, likelihood, center = objective.source, objective.likelihood, objective.center
    assert isinstance(block, Block)
    weights = row_weights(block)
    logs = outputs(block, center, point.theta, "log_probabilities")
    probabilities, observed = np.exp(logs), likelihood.observed(block)
    errors = likelihood.residuals(block, probabilities)

    covariance = covariance_of(factor_information(objective, point))
    spread = covariance.of_logits(block.design, center) * weights[:, None, None]
    leverage = np.einsum("iab,iba->i", likelihood.variance(probabilities), spread)
    # To first order, leaving a row out moves θ by the covariance times its left-out score.
    moves = left_out_errors(errors, probabilities, spread)
    cooks = weights * np.einsum("ia,iab,ib->i", moves, spread, moves)
    cooks[leverage > likelihood.n_equations - FULL_LEVERAGE] = np.nan

    # NumPy is slow along a short last axis, so the classes take turns.
    pearson, deviance = np.zeros((2, len(weights)))
    for at in range(logs.shape[1]):
        # Of two classes, both have the one error, but for its sign.
        squares, share = errors[:, at % errors.shape[1]] ** 2, observed[:, at]
        with np.errstate(divide="ignore"):
            pearson += squares / np.where(squares > 0, probabilities[:, at], 1)
        deviance += 2 * share * (np.log(np.where(share > 0, share, 1)) - logs[:, at])
    signs = 1.0 if likelihood.has_gauge else np.sign(errors[:, 0])
    table = {
        "row": np.arange(len(weights)),
        "leverage": leverage,
        "pearson": signs * np.sqrt(weights * pearson),
        "deviance": signs * np.sqrt(weights * np.abs(deviance)),
        "cooks_distance": cooks / max(1, results.estimate.n_parameters()),
    }
    report = Report("Influence of each row", table, notes=["The residuals are not standardised."])
    report._most_printed = MOST_PRINTED
    return report
