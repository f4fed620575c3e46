"""How well the logits of a conditional logit predict which rows of each stratum are its events."""

from __future__ import annotations

from math import nan

import numpy as np

from fastlogit._data.design import Column, Design
from fastlogit._inference.evaluation import CALIBRATION, Evaluation
from fastlogit._inference.maximum import unpenalized
from fastlogit._solvers.minimize import minimize
from fastlogit._sources.source import Block
from fastlogit._sources.strata import Strata, log_chances, stratify
from fastlogit._typing import Codes, Floats


def evaluate_choices(
    logits: Floats, chosen: Codes, weights: Floats | None, codes: Codes, n_strata: int
) -> Evaluation:
    """As in a fit, only the strata that hold both classes count."""
    block = Block(Design(len(logits), 1, columns=(Column(0, logits),)), chosen, 1, weights)
    strata = stratify(block, codes, n_strata)
    loss, brier = strata.sums(np.zeros(1), np.array([0.0, 1.0]))[0], nan
    row_weights = np.where(strata.kept, 1.0 if weights is None else weights, 0.0)
    if (np.bincount(codes, chosen * strata.kept) <= 1).all():
        errors = np.exp(log_chances(logits, codes, n_strata)) - chosen
        brier = float((row_weights * errors**2).sum()) / strata.count()
    auc = _concordance(logits, chosen, row_weights, codes)
    slope = _calibration_slope(strata) if 0 < auc < 1 else nan
    return Evaluation(loss / strata.count(), brier, auc, calibration_slope=slope)


def _concordance(logits: Floats, chosen: Codes, weights: Floats, codes: Codes) -> float:
    """The share of the pairs within strata in which the event has the higher logit; ties halve."""
    order = np.lexsort((logits, codes))
    logits, chosen, weights, codes = logits[order], chosen[order], weights[order], codes[order]
    is_first = np.append(True, codes[1:] != codes[:-1])
    is_new = is_first | np.append(True, logits[1:] != logits[:-1])
    others_before = np.append(0, np.cumsum(1 - chosen))

    def others_at_ends(starts_run: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, how many rows that are no event come before its run starts, and ends."""
        counts = others_before[np.append(np.flatnonzero(starts_run), len(starts_run))]
        runs = np.cumsum(starts_run) - 1
        return counts[runs], counts[runs + 1]

    (first, last), (below, through) = others_at_ends(is_first), others_at_ends(is_new)
    events = weights * chosen
    return float((events * ((below + through) / 2 - first)).sum() / (events * (last - first)).sum())


def _calibration_slope(strata: Strata) -> float:
    solution = minimize(unpenalized(strata, None, np.array([True, False])), CALIBRATION)
    return float(solution.theta[1]) if solution.converged and solution.aliased is None else nan
