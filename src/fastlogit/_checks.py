"""The public functions that check a fitted model on some rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._data.arrays import is_dask
from fastlogit._estimators.base import LinearClassifier
from fastlogit._estimators.conditional_logit import ConditionalLogit
from fastlogit._estimators.logit import Logit
from fastlogit._inference.choice_evaluation import evaluate_choices
from fastlogit._inference.evaluation import Evaluation, Scored, evaluate_scores
from fastlogit._inference.sandwich import are_counts
from fastlogit._public import public
from fastlogit._sources.arguments import Arguments, read_row_values
from fastlogit._sources.response import with_response


def score_rows(model: Any, data: Arguments, user: str) -> Scored:
    """Of two classes, a `Logit`'s baseline comes first. `user` is named in errors."""
    if not isinstance(model, LinearClassifier):
        raise TypeError(f"{user} needs a fastlogit model, not a {type(model).__name__}.")
    if isinstance(model, ConditionalLogit):
        raise TypeError(f"{user} needs each row's own probability, which a ConditionalLogit lacks.")
    if is_dask(data.X):
        raise TypeError(f"{user} needs X in memory, not Dask's. Compute a sample of it.")
    logits = model.decision_function(data.X, offset=data.offset)
    data = with_response(data, model._schema.response)._replace(offset=None)
    data.check_alignment()
    classes = model.classes_
    if data.trials is not None and len(classes) > 2:
        raise ValueError(f"trials= needs two classes, but the model has {len(classes)}.")
    values = read_row_values(data, len(logits), classes)._replace(classes=classes)
    weights, trials = values.weights, values.trials
    if not (len(logits) if weights is None else weights.any()):
        raise ValueError(f"There is no row with any weight for {user}.")
    weight_type = "auto"
    if isinstance(model, Logit):
        weight_type = model.weight_type
        if len(classes) == 2 and model._estimate.baseline:
            target = values.target if trials is not None else 1 - values.target
            logits, values = -logits, values._replace(classes=classes[::-1], target=target)
    if weights is None or weight_type != "auto":
        return Scored(logits, values, are_counts=weight_type != "sampling")
    return Scored(
        logits, values, are_counts(weights if trials is None else weights / np.maximum(trials, 1))
    )


@public
def evaluate(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    trials: Any = None,
    strata: Any = None,
    level: float = 0.95,
) -> Evaluation:
    """How well a model predicts some rows: its log loss, Brier score, AUC and calibration.

    Parameters
    ----------
    model : estimator
        Any fitted fastlogit model.
    X, y, offset, trials
        As in `Logit.fit`, and in memory. Rows that the fit did not see give an honest answer.
    sample_weight : float or array of shape (rows,), optional
        Whole weights are counts and others are sampling weights, unless the model's `weight_type`
        says which. That matters only for the interval.
    strata : array of shape (rows,), optional
        Each row's stratum, for a `ConditionalLogit`. The figures are then within strata.
    level : float, default=0.95
        The confidence level of the AUC's interval.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> import fastlogit as fl
    >>> model = fl.Logit().fit({"dose": [0, 1, 2, 3]}, [2, 4, 6, 9], trials=10)
    >>> round(fl.evaluate(model, {"dose": [0, 3]}, [1, 9], trials=10).auc, 2)
    0.9
    """
    data = Arguments(X, y, sample_weight, offset, trials)
    if isinstance(model, ConditionalLogit):
        return _evaluate_choices(model, data, strata, level)
    if strata is not None:
        raise TypeError(f"strata= is for a ConditionalLogit, not a {type(model).__name__}.")
    return evaluate_scores(score_rows(model, data, "evaluate"), level)


def _evaluate_choices(
    model: ConditionalLogit, data: Arguments, strata: Any, level: float
) -> Evaluation:
    if data.trials is not None:
        raise TypeError("A ConditionalLogit takes no trials=.")
    logits, codes, n_strata = model._utilities(data.X, strata, data.offset)
    data = with_response(data, model._schema.response)._replace(offset=None)
    data.check_alignment()
    values = read_row_values(data, len(logits), model.classes_)
    chosen = 1 - values.target if model._estimate.baseline else values.target
    return evaluate_choices(logits, chosen, values.weights, codes, n_strata)._replace(level=level)
