"""How well a model ranks some rows, and how true its probabilities are."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastlogit._checks import score_rows
from fastlogit._inference.evaluation import rank
from fastlogit._parameters import check_count
from fastlogit._sources.arguments import Arguments
from fastlogit.plot._common import REFERENCE_LINE, Z_95, axes_for, binned, shown_classes


def roc(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The ROC curve and its area. With more than two classes, each is against the rest.

    Parameters
    ----------
    model : estimator
        A fitted model.
    X : array, sparse matrix or table
        The rows to predict.
    y : array-like, optional
        Their labels or, with `trials`, successes. By default, the column left of the formula's `~`.
    sample_weight : array-like, optional
        The weight of each row.
    offset : array-like, optional
        Added to the logit of each row.
    trials : int or array-like, optional
        The number of trials in each row.
    label : str, optional
        The name in the legend, for comparing models on one `ax`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import fastlogit as fl
    >>> from fastlogit import plot
    >>> X, y = {"hours": [1, 2, 3, 4, 5, 6, 7, 8]}, [0, 0, 1, 0, 1, 0, 1, 1]
    >>> ax = plot.roc(fl.Logit().fit(X, y), X, y, label="hours")
    >>> ax.lines[0].get_label()
    'hours (AUC 0.812)'
    """
    scored = score_rows(model, Arguments(X, y, sample_weight, offset, trials), "roc")
    # Logits, and log probabilities, still rank rows whose probabilities round to 1.
    logits, observed = scored.logits, scored.observed()
    scores = np.column_stack([-logits, logits]) if logits.ndim == 1 else scored.log_probabilities()
    curves = []
    for k, name in shown_classes(scored, label):
        if not all(
            scored.weights()[share > 0].any() for share in (observed[:, k], 1 - observed[:, k])
        ):
            raise ValueError(
                f"y needs rows in and out of class {scored.values.classes.tolist()[k]!r}."
            )
        events, others = rank(scored, -scores[:, k], observed[:, k])
        curves.append((name, np.append(0, others.below), np.append(0, events.below)))
    ax = axes_for(ax)
    for name, false, true in curves:
        ax.plot(false, true, label=f"{name} (AUC {np.trapezoid(true, false):.3f})")
    ax.plot([0, 1], [0, 1], **REFERENCE_LINE)
    ax.set(xlabel="false positive rate", ylabel="true positive rate", aspect="equal")
    ax.legend(loc="lower right")
    return ax


def calibration(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    bins: int = 10,
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Observed against predicted shares, in bins of equal weight, with 95% Wilson intervals.

    Parameters
    ----------
    model : estimator
        A fitted model.
    X : array, sparse matrix or table
        The rows to predict.
    y : array-like, optional
        Their labels or, with `trials`, successes. By default, the column left of the formula's `~`.
    bins : int, default 10
        The number of bins. Rows with equal predictions share one, so there may be fewer.
    sample_weight : array-like, optional
        The weight of each row.
    offset : array-like, optional
        Added to the logit of each row.
    trials : int or array-like, optional
        The number of trials in each row.
    label : str, optional
        The name in the legend, for comparing models on one `ax`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import fastlogit as fl
    >>> from fastlogit import plot
    >>> X, y = {"hours": [1, 2, 3, 4, 5, 6, 7, 8]}, [0, 0, 1, 0, 1, 0, 1, 1]
    >>> ax = plot.calibration(fl.Logit().fit(X, y), X, y, bins=2)
    >>> ax.lines[0].get_ydata().tolist()
    [0.25, 0.75]
    """
    scored = score_rows(model, Arguments(X, y, sample_weight, offset, trials), "calibration")
    probabilities, observed = np.exp(scored.log_probabilities()), scored.observed()
    bins = check_count("bins", bins)
    ax = axes_for(ax)
    for k, name in shown_classes(scored, label):
        predicted, share, count = binned(scored, probabilities[:, k], observed[:, k], bins)
        extra = Z_95**2 / count
        middle = (share + extra / 2) / (1 + extra)
        half_width = np.sqrt(extra * np.abs(share * (1 - share)) + extra**2 / 4) / (1 + extra)
        (line,) = ax.plot(predicted, share, "o-", markersize=4, label=name)
        ax.vlines(
            predicted, middle - half_width, middle + half_width, color=line.get_color(), alpha=0.4
        )
    ax.axline((0, 0), slope=1, **REFERENCE_LINE)
    ax.set(xlabel="predicted probability", ylabel="observed share")
    ax.legend(loc="upper left")
    return ax
