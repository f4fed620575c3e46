"""Pictures of a fit. Each function draws on `ax`, or on a new figure, and returns the Axes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._data.bags import read_bags, take_bags
from fastlogit._data.columns import read_levels, read_numbers
from fastlogit._data.labels import encode_known
from fastlogit._data.schema import Schema
from fastlogit._data.tables import Table, open_input, preview
from fastlogit._data.vectors import as_weights
from fastlogit._estimators.logit import Logit
from fastlogit._parameters import check_count
from fastlogit._sources.features import column_position
from fastlogit._typing import Floats

try:
    from matplotlib import ticker
    from matplotlib.axes import Axes
except ImportError as error:
    raise ImportError("fastlogit.plot needs matplotlib: pip install 'fastlogit[plot]'") from error

__all__ = [
    "calibration",
    "convergence",
    "cv_curve",
    "odds_ratios",
    "penalty_path",
    "roc",
    "s_curve",
]

# These limits are chosen to keep a figure legible and quick to draw.
MOST_ROWS = 2000  # An S-curve draws and averages over a sample of this many rows.
MOST_PATHS = 2000  # A penalty path draws this many coefficients.
MOST_NAMED = 10  # A legend names this many, as matplotlib's default cycle has ten colours.
MOST_RATIOS = 200  # A plot of this many odds ratios is already 60 inches tall.
Z_95 = 1.96  # The standard normal distribution has 95% of its mass within this distance of 0.
REFERENCE_LINE: dict[str, Any] = {"color": "0.6", "linestyle": "--", "linewidth": 1, "zorder": 0}


def s_curve(
    model: Any,
    X: Any,
    y: Any,
    feature: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The fitted probability along a numeric column, over the rows and their observed shares.

    With other columns, it is the prediction averaged over the rows' own values of them.
    A `Logit` of one column gets a 95% band.

    Parameters
    ----------
    model : estimator
        A fitted model.
    X : array, sparse matrix or table
        The rows to predict.
    y : array-like
        Their labels.
    feature : str or int, optional
        The numeric column, by name or position. A model of one column needs none.
    sample_weight : array-like, optional
        The weight of each row.
    offset : array-like, optional
        Added to the logit of each row.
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
    >>> plot.s_curve(fl.Logit().fit(X, y), X, y).get_xlabel()
    'hours'
    """
    probabilities, outcomes, weights = _outcomes(model, X, y, sample_weight, offset)
    schema: Schema = model._schema
    features = schema.all_features()
    if feature is None and len(features) > 1:
        raise ValueError(f"Choose a feature among {preview([each.name for each in features])}.")
    at = column_position(schema, 0 if feature is None else feature, "feature")
    name = features[at].name
    if features[at].levels is not None:
        raise ValueError(f"{name!r} is categorical; an S-curve needs a numeric column.")
    rows = np.flatnonzero(weights)
    if len(rows) > MOST_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(rows, MOST_ROWS, replace=False))
    columns, values = _sample(X, schema, rows, at)
    grid = np.linspace(np.nanmin(values), np.nanmax(values), 100)
    shift = None if offset is None else np.ravel(offset)[rows]
    curves = np.empty((len(grid), probabilities.shape[1]))
    for curve, value in zip(curves, grid, strict=True):
        predicted = model.predict_proba(columns | {name: np.full(len(rows), value)}, offset=shift)
        curve[:] = np.average(predicted, axis=0, weights=weights[rows])

    ax = _axes(ax)
    known = ~np.isnan(values)
    for k, label in _shown_classes(model):
        (line,) = ax.plot(grid, curves[:, k], linewidth=2, label=label)
        x, share, _ = _binned(values[known], outcomes[known, k], weights[known], 10)
        ax.plot(x, share, "o", color=line.get_color(), markeredgecolor="white")
    if len(model.classes_) == 2:
        ax.plot(values[rows], outcomes[rows, 1], "|", color="0.3", alpha=0.3)
        if (
            isinstance(model, Logit)
            and len(features) == 1
            and offset is None
            and not model._estimate.grouping
        ):
            low, high = model.predict_interval({name: grid}).T
            ax.fill_between(grid, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        ax.set_ylabel(f"probability of {_text(model.classes_[1])}")
    else:
        ax.set_ylabel("probability")
        ax.legend()
    ax.set(xlabel=_text(name), ylim=(-0.04, 1.04))
    return ax


def _sample(X: Any, schema: Schema, rows: Any, at: int) -> tuple[dict[str, Any], Floats]:
    """Some rows of the model's columns, and all of one numeric column."""
    features, table = schema.all_features(), open_input(X)
    if not isinstance(table, Table):
        X = X.tocsr()
        sample = X[rows].toarray()
        columns = {each.name: sample[:, each.start] for each in features}
        return columns, X[:, [at]].toarray().ravel().astype(np.float64)
    names = table.names if schema.feature_names else None
    columns = {}
    unused = schema.unused_columns() - {at}
    for position, each in enumerate(features):
        column = table.column(names.index(each.name) if names else position)
        if position in unused:
            columns[each.name] = np.zeros(len(rows))
        elif each.is_list:
            columns[each.name] = take_bags(read_bags(column, each.name), rows)
        elif each.levels is None:
            numbers = read_numbers(column, each.name, 0).values.astype(np.float64)
            columns[each.name] = numbers[rows]
            if position == at:
                values = numbers
        else:
            found = read_levels(column, each.name)
            codes = found.mapped(list(range(len(found.levels))))[rows]
            columns[each.name] = np.array(found.levels, dtype=object)[codes]
    return columns, values


def odds_ratios(
    model: Logit, unit: Any = None, level: float = 0.95, *, ax: Axes | None = None
) -> Axes:
    """Each term's odds ratio and interval. Those whose interval holds 1 are hollow.

    Parameters
    ----------
    model : Logit
        A fitted model.
    unit : optional
        The change in a column that its odds ratio is for, as in `Logit.odds_ratios`.
    level : float, default 0.95
        The confidence level of the intervals.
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
    >>> ax = plot.odds_ratios(fl.Logit().fit(X, y), unit={"hours": 2})
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['hours (per 2)']
    """
    if not isinstance(model, Logit):
        raise TypeError(f"Intervals need a Logit, not a {type(model).__name__}.")
    table = model.odds_ratios(unit, level)
    if len(table) > MOST_RATIOS:
        raise ValueError(f"The model has {len(table):,} odds ratios; the limit is {MOST_RATIOS}.")
    names = [
        term + (f" (per {size:,.10g})" if size != 1 else "")
        for term, size in zip(table.index, table["unit"], strict=True)
    ]
    if "class" in table.columns:
        names = [f"{label}: {name}" for label, name in zip(table["class"], names, strict=True)]
    ratios, low, high = table["odds_ratio"], table["low"], table["high"]
    drawn = (low > 1e-100) & (high < 1e100)
    rows, significant = np.arange(len(table)), (low > 1) | (high < 1)
    ax = _axes(ax, max(2.5, 1 + 0.3 * len(table)))
    ax.hlines(rows[drawn], low[drawn], high[drawn], color="C0")
    ax.plot(ratios[drawn & significant], rows[drawn & significant], "o", color="C0")
    ax.plot(
        ratios[drawn & ~significant],
        rows[drawn & ~significant],
        "o",
        color="C0",
        markerfacecolor="white",
    )
    for row, term in zip(rows[~drawn], table["term"][~drawn], strict=True):
        cause = "aliased" if term in model.aliased_ else "off the scale"
        cause = "diverges" if term in model.diverging_ else cause
        ax.text(0.02, row, cause, va="center", color="0.4", transform=ax.get_yaxis_transform())
    ax.axvline(1, **REFERENCE_LINE)
    ax.set(xscale="log", xlabel=f"odds ratio, with its {100 * level:g}% interval")
    first, last = ax.get_xlim()
    if last < 8 * first:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6))
    elif last < 2000 * first:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    ax.set_yticks(rows, [_text(name) for name in names])
    ax.set_ylim(max(1, len(table)) - 0.5, -0.5)
    return ax


def roc(
    model: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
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
    y : array-like
        Their labels.
    sample_weight : array-like, optional
        The weight of each row.
    offset : array-like, optional
        Added to the logit of each row.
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
    _, outcomes, weights = _outcomes(model, X, y, sample_weight, offset)
    if len(model.classes_) == 2:  # Logits still rank rows whose probabilities round to 1.
        scores = model.decision_function(X, offset=offset)[:, None].repeat(2, axis=1)
    else:
        scores = model.predict_log_proba(X, offset=offset)
    curves = []
    for k, name in _shown_classes(model, label):
        _, ties = np.unique(-scores[:, k], return_inverse=True)
        false, true = (
            np.r_[0, np.bincount(ties, weights * share).cumsum()]
            for share in (1 - outcomes[:, k], outcomes[:, k])
        )
        if not (false[-1] and true[-1]):
            raise ValueError(f"y needs rows in and out of class {model.classes_.tolist()[k]!r}.")
        curves.append((name, false / false[-1], true / true[-1]))
    ax = _axes(ax)
    for name, false, true in curves:
        ax.plot(false, true, label=f"{name} (AUC {np.trapezoid(true, false):.3f})")
    ax.plot([0, 1], [0, 1], **REFERENCE_LINE)
    ax.set(xlabel="false positive rate", ylabel="true positive rate", aspect="equal")
    ax.legend(loc="lower right")
    return ax


def calibration(
    model: Any,
    X: Any,
    y: Any,
    *,
    bins: int = 10,
    sample_weight: Any = None,
    offset: Any = None,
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
    y : array-like
        Their labels.
    bins : int, default 10
        The number of bins. Rows with equal predictions share one, so there may be fewer.
    sample_weight : array-like, optional
        The weight of each row.
    offset : array-like, optional
        Added to the logit of each row.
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
    probabilities, outcomes, weights = _outcomes(model, X, y, sample_weight, offset)
    bins = check_count("bins", bins)
    ax = _axes(ax)
    for k, name in _shown_classes(model, label):
        predicted, share, count = _binned(probabilities[:, k], outcomes[:, k], weights, bins)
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
    ax = _axes(ax)
    lines = []
    for _, model in named:
        gaps = (model.history_ - best) / (abs(best) or 1)
        lines += ax.plot(np.maximum(gaps, 1e-12), marker="." if len(gaps) < 50 else "")
    ax.set(yscale="log", xlabel="iteration", ylabel="relative gap to the best objective")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.legend(lines, [_text(name) for name, _ in named])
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
    ax, n_folds = _axes(ax), model.scores_.shape[2]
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
    if model.coefs_path_ is None:
        raise ValueError("The path was too large for the model file. Plot it before saving.")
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
    names = model._schema.term_names()
    ax = _axes(ax)
    if len(order) > MOST_NAMED:
        ax.plot(alphas, path[:, order[MOST_NAMED:]], color="0.8", linewidth=0.7)
    lines = [ax.plot(alphas, path[:, term])[0] for term in order[:MOST_NAMED]]
    lines.append(ax.axvline(model.alpha_, **REFERENCE_LINE))
    labels = [_text(names[term]) for term in order[:MOST_NAMED]] + ["chosen alpha"]
    ax.set(xscale="log", xlabel="alpha", ylabel="coefficient")
    if len(classes) > 2:
        ax.set_ylabel(f"coefficient for {_text(label)}")
    ax.legend(lines, labels, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax


def _axes(ax: Axes | None, height: float = 4.2) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(figsize=(6.4, height), layout="constrained").add_subplot()


def _text(name: Any) -> str:
    """Between two dollar signs matplotlib reads mathematics; a leading _ hides a legend's entry."""
    text = str(name).replace("$", r"\$")
    return " " * text.startswith("_") + text


def _shown_classes(model: Any, label: str | None = None) -> list[tuple[int, str]]:
    classes = model.classes_.tolist()
    if len(classes) == 2:
        return [(1, _text(label or f"class {classes[1]}"))]
    return [(k, _text(f"{label}: {each}" if label else each)) for k, each in enumerate(classes)]


def _outcomes(
    model: Any, X: Any, y: Any, sample_weight: Any, offset: Any
) -> tuple[Floats, Floats, Floats]:
    """Each row's predicted and observed share of each class, and its weight."""
    check_alignment(X=X, y=y, sample_weight=sample_weight)
    probabilities = model.predict_proba(X, offset=offset)
    n_rows, n_classes = probabilities.shape
    outcomes = encode_known(y, model.classes_, n_rows)[:, None] == np.arange(n_classes)
    weights = as_weights(1.0 if sample_weight is None else sample_weight, n_rows)
    if weights is None or not weights.any():
        raise ValueError("There is no row with any weight to draw.")
    return probabilities, outcomes.astype(np.float64), weights


def _binned(x: Floats, y: Floats, weights: Floats, bins: int) -> tuple[Floats, Floats, Floats]:
    """The means of x and y, and the weight, in bins of about equal weight. Ties stay together."""
    _, ties = np.unique(x, return_inverse=True)
    totals = np.bincount(ties, weights)
    places = ((totals.cumsum() - totals / 2) * (bins / totals.sum())).astype(np.intp)[ties]
    count, sum_x, sum_y = (np.bincount(places, weights * each) for each in (1, x, y))
    filled = count > 0
    return sum_x[filled] / count[filled], sum_y[filled] / count[filled], count[filled].astype(float)
