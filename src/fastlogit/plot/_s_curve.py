"""The fitted probability along one numeric column."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastlogit._checks import score_rows
from fastlogit._data.bags import read_bags, take_bags
from fastlogit._data.changes import Scenario
from fastlogit._data.columns import read_numbers
from fastlogit._data.inputs import read_table
from fastlogit._data.schema import Schema
from fastlogit._data.tables import Table, open_input, preview
from fastlogit._data.times import read_levels_or_times
from fastlogit._data.variables import evaluate_variables
from fastlogit._estimators.logit import Logit
from fastlogit._inference.baseline import in_sorted_order
from fastlogit._inference.effects import Population, mean_probabilities
from fastlogit._inference.predictions import offset_of
from fastlogit._sources.arguments import Arguments, read_offset, signed_offset
from fastlogit._sources.features import column_position
from fastlogit._sources.predict import predict
from fastlogit._typing import Floats
from fastlogit.plot._common import Z_95, as_text, axes_for, binned, shown_classes

# These are chosen to keep the figure legible and quick to draw.
MOST_ROWS = 2000  # The curve averages over a sample of this many rows.
N_POINTS = 60  # The curve has so many points evenly along the axis, and as many at quantiles.
N_BINS = 10
# A column is skewed if the middle 90% of its values take up less than this share of their range.
LEAST_BULK = 0.25


def s_curve(
    model: Any,
    X: Any,
    y: Any = None,
    feature: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The fitted probability along a numeric column, over the rows and their observed shares.

    With other columns, it is the prediction averaged over the rows' own values of them.
    A `Logit` gets a 95% band. A skewed column gets a logarithmic axis.

    Parameters
    ----------
    model : estimator
        A fitted model.
    X : array, sparse matrix or table
        The rows to predict.
    y : array-like, optional
        Their labels or, with `trials`, successes. By default, the column left of the formula's `~`.
    feature : str or int, optional
        The numeric column, by name or position. A model of one column needs none.
    sample_weight : array-like, optional
        The weight of each row.
    offset : array-like, optional
        Added to the logit of each row.
    trials : int or array-like, optional
        The number of trials in each row.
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
    scored = score_rows(model, Arguments(X, y, sample_weight, offset, trials), "s_curve")
    schema: Schema = model._current_schema()
    features = schema.all_features()
    if feature is None and len(features) > 1:
        raise ValueError(f"Choose a feature among {preview([each.name for each in features])}.")
    at = column_position(schema, 0 if feature is None else feature, "feature")
    name = features[at].name
    if features[at].levels is not None:
        raise ValueError(f"{name!r} is categorical; an S-curve needs a numeric column.")
    weights = scored.weights()
    rows = np.flatnonzero(weights)
    if len(rows) > MOST_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(rows, MOST_ROWS, replace=False))
    columns, values = _sample(X, schema, rows, at)
    known = values[(weights > 0) & ~np.isnan(values)]
    if not len(known):
        raise ValueError(f"{name!r} has no value in any row with weight.")
    ax = axes_for(ax)
    _choose_scale(ax, known)
    grid = _grid(ax, known)
    schema = schema._replace(features=features)
    # The rows were read once already, so any unseen level has been reported.
    read = read_table(columns, schema)
    scenario = Scenario(schema, read, evaluate_variables(read, schema))
    shift = read_offset(offset, len(weights), len(model.classes_))
    population = Population(weights[rows], None if shift is None else shift[rows], None)
    curves, bands = _curves(model, (scenario.with_number(at, each) for each in grid), population)
    if bands is not None and _diverges(model, at):
        bands = None

    scale = ax.xaxis.get_transform()  # A bin's mean is taken as the axis shows the values.
    along_axis = scale.transform(values)
    observed, shown = scored.observed(), shown_classes(scored)
    for output, (k, label) in enumerate(shown):
        position = model.classes_.tolist().index(scored.values.classes.tolist()[k])
        (line,) = ax.plot(grid, curves[:, position], linewidth=2, label=label)
        x, share, _ = binned(scored, along_axis, observed[:, k], N_BINS)
        ax.plot(
            scale.inverted().transform(x),
            share,
            "o",
            color=line.get_color(),
            markeredgecolor="white",
        )
        if bands is not None:
            ax.fill_between(
                grid, *bands[:, :, output], color=line.get_color(), alpha=0.2, linewidth=0
            )
    if len(shown) > 1:
        ax.set_ylabel("probability")
        ax.legend()
    else:
        ax.plot(values[rows], observed[rows, 1], "|", color="0.3", alpha=0.3)
        event = scored.values.classes[1] if trials is None else "success"
        ax.set_ylabel(f"probability of {as_text(event)}")
    ax.set(xlabel=as_text(name), ylim=(-0.04, 1.04))
    return ax


def _choose_scale(ax: Axes, values: Floats) -> None:
    """A few huge values would squeeze all the others into the edge of a linear axis."""
    least, low, high, greatest = np.quantile(values, [0, 0.05, 0.95, 1])
    if high - low >= LEAST_BULK * (greatest - least):
        return
    if least > 0:
        ax.set_xscale("log")
    else:  # This scale is linear up to the power of ten below a small value, and then logarithmic.
        small = np.quantile(np.abs(values[values != 0]), 0.1)
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(small)))


def _grid(ax: Axes, values: Floats) -> Floats:
    scale, shares = ax.xaxis.get_transform(), np.linspace(0, 1, N_POINTS)
    first, last = scale.transform([values.min(), values.max()])
    even = scale.inverted().transform(first + shares[1:-1] * (last - first))
    grid: Floats = np.union1d(even, np.quantile(values, shares)).astype(np.float64)
    return grid


def _curves(
    model: Any, scenarios: Iterable[Scenario], population: Population
) -> tuple[Floats, Floats | None]:
    """The mean probabilities, shaped (points, classes), and a `Logit`'s band for each output.

    The band is shaped (2, points, outputs), and is symmetric in the log odds.
    """
    schema, _, center, theta = model._coefficients()
    weights, offset = population.weights, signed_offset(population.offset, schema)
    curves, estimates = [], []
    for design in map(Scenario.design, scenarios):
        probabilities = predict(design, center, theta, "probabilities", offset)
        curves.append(np.average(probabilities, axis=0, weights=weights))
        if isinstance(model, Logit) and not model._estimate.grouping:  # Effects have no errors.
            own = offset_of(model._results(), population.offset, len(weights))
            estimates.append(
                mean_probabilities(model._estimate, design, population._replace(offset=own))
            )
    if not estimates:
        return np.array(curves), None
    means, errors = np.array(estimates).swapaxes(0, 1)
    with np.errstate(all="ignore"):  # A mean of 0 or 1 has no band.
        log_odds, reach = np.log(means / (1 - means)), Z_95 * errors / (means * (1 - means))
        bands = 1 / (1 + np.exp([reach - log_odds, -reach - log_odds]))
    if model._estimate.likelihood.has_gauge:
        bands = in_sorted_order(bands.T, model._estimate.baseline).T
    return np.array(curves), bands


def _diverges(model: Logit, column: int) -> bool:
    """Whether separation leaves some term of the column without an estimate."""
    schema, diverging = model._current_schema(), model._estimate.diverging()
    diverging = np.asarray(diverging.reshape(-1, 1 + schema.n_terms).any(axis=0))
    return any(
        diverging[1 + each.start : 1 + each.stop].any()
        for each in schema.attributes()
        if column in map(schema.column_of, each.operands)
    )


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
            found = read_levels_or_times(column, each.name)
            codes = found.mapped(list(range(len(found.levels))))[rows]
            columns[each.name] = np.array(found.levels, dtype=object)[codes]
    return columns, values
