"""How a fit went, and how it changes with the penalty."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from fastlogit._data.tables import preview
from fastlogit.plot._common import REFERENCE_LINE, as_text, axes_for

# These limits are chosen to keep a figure legible and quick to draw.
MOST_PATHS = 2000  # A penalty path draws this many coefficients.
MOST_NAMED = 10  # A legend names this many, as matplotlib's default cycle has ten colours.


def convergence(models: Any, *, ax: Axes | None = None) -> Axes:
    """Each fit's distance from the best objective that any reached, by iteration.

    Parameters
    ----------
    models : estimator, list or dict
        A fitted model, a list of fits to one problem, or a dict of them by label.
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
    >>> fits = [fl.LogisticRegression(solver=name).fit(X, y) for name in ("newton", "lbfgs")]
    >>> [text.get_text() for text in plot.convergence(fits).get_legend().get_texts()]
    ['newton', 'lbfgs']
    """
    if isinstance(models, Mapping):
        named = list(models.items())
    else:
        models = models if isinstance(models, Iterable) else [models]
        named = [(getattr(each, "solver", type(each).__name__), each) for each in models]
    if not named:
        raise ValueError("There is no model to draw.")
    for _, model in named:
        model._check_fitted()
        if not len(model.history_):
            raise ValueError("A stream has no history_ to draw. Only fit records one.")
    best = min(model.history_.min() for _, model in named)
    ax = axes_for(ax)
    lines = []
    for _, model in named:
        gaps = (model.history_ - best) / (abs(best) or 1)
        lines += ax.plot(np.maximum(gaps, 1e-12), marker="." if len(gaps) < 50 else "")
    ax.set(yscale="log", xlabel="iteration", ylabel="relative gap to the best objective")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.legend(lines, [as_text(name) for name, _ in named])
    return ax


def cv_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """The mean held-out score by alpha, with bars of one standard error, and the chosen alpha.

    Parameters
    ----------
    model : LogisticRegressionCV
        A fitted model. Each of its `l1_ratios_` gets a curve.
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
    >>> plot.cv_curve(fl.LogisticRegressionCV(cv=2).fit(X, y)).get_ylabel()
    'held-out log loss'
    """
    model._check_fitted()
    if not hasattr(model, "scores_"):
        raise TypeError(f"A CV curve needs a LogisticRegressionCV, not a {type(model).__name__}.")
    ax, n_folds = axes_for(ax), model.scores_.shape[2]
    for ratio, alphas, scores in zip(model.l1_ratios_, model.alphas_, model.scores_, strict=True):
        errors = scores.std(axis=1, ddof=1) / np.sqrt(n_folds) if n_folds > 1 else None
        label = f"l1_ratio {ratio:g}"
        ax.errorbar(alphas, scores.mean(axis=1), errors, marker=".", elinewidth=0.7, label=label)
    ax.axvline(model.alpha_, label="chosen alpha", **REFERENCE_LINE)
    name = {"log_loss": "log loss", "auc": "AUC", "brier": "Brier score"}[model._scoring]
    xlabel = "alpha, on standardised columns" if model.standardize_ else "alpha"
    ax.set(xscale="log", xlabel=xlabel, ylabel=f"held-out {name}")
    ax.legend()
    return ax


def penalty_path(model: Any, *, label: Any = None, ax: Axes | None = None) -> Axes:
    """The coefficients by alpha, at the chosen `l1_ratio_`.

    Parameters
    ----------
    model : LogisticRegressionCV
        A fitted model.
    label : object, optional
        With more than two classes, the class whose coefficients to draw. By default, the last.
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
    >>> ax = plot.penalty_path(fl.LogisticRegressionCV(cv=2).fit(X, y))
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['hours', 'chosen alpha']
    """
    model._check_fitted()
    if not hasattr(model, "coefs_path_"):
        raise TypeError(f"A path needs a LogisticRegressionCV, not a {type(model).__name__}.")
    classes = model.classes_.tolist()
    shown = classes[1:] if len(classes) == 2 else classes
    label = shown[-1] if label is None else label
    if label not in shown:
        raise ValueError(f"label must be one of {preview(shown)}, not {label!r}.")
    ratio = list(model.l1_ratios_).index(model.l1_ratio_)
    alphas = np.broadcast_to(model.alphas_, model.coefs_path_.shape[:2])[ratio]
    path = model.coefs_path_[ratio, :, shown.index(label)]
    sizes = np.abs(path).max(axis=0)
    order = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), MOST_PATHS)]
    names = model._current_schema().term_names()
    ax = axes_for(ax)
    if len(order) > MOST_NAMED:
        ax.plot(alphas, path[:, order[MOST_NAMED:]], color="0.8", linewidth=0.7)
    lines = [ax.plot(alphas, path[:, term])[0] for term in order[:MOST_NAMED]]
    lines.append(ax.axvline(model.alpha_, **REFERENCE_LINE))
    labels = [as_text(names[term]) for term in order[:MOST_NAMED]] + ["chosen alpha"]
    ax.set(xscale="log", xlabel="alpha", ylabel="coefficient")
    if len(classes) > 2:
        ax.set_ylabel(f"coefficient for {as_text(label)}")
    ax.legend(lines, labels, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax
