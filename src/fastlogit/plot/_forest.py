"""The forest plot of a `Logit`'s odds ratios."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from fastlogit._estimators.logit import Logit
from fastlogit.plot._common import REFERENCE_LINE, as_text, axes_for

MOST_RATIOS = 200  # A plot of this many odds ratios is already 60 inches tall.
LARGEST_DRAWN = 1e100  # matplotlib's logarithmic axis overflows not far beyond this.


class _Row(NamedTuple):
    name: str
    text: str  # the figures, or why there are none
    ratio: float = np.nan
    low: float = np.nan
    high: float = np.nan


def odds_ratios(
    model: Logit, unit: Any = None, level: float = 0.95, *, ax: Axes | None = None
) -> Axes:
    """Each term's odds ratio and interval, drawn and in figures, with the reference levels.

    A ratio whose interval holds 1 is hollow.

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
    rows = _rows(model, unit, level)
    ratios, low, high = np.reshape([row[2:] for row in rows], (-1, 3)).T
    places, drawn = np.arange(len(rows)), (low > 1 / LARGEST_DRAWN) & (high < LARGEST_DRAWN)
    is_clear = (low > 1) | (high < 1)
    is_reference = np.array([row.text == "reference" for row in rows], bool)
    ax = axes_for(ax, max(2.5, 1 + 0.3 * len(rows)))
    ax.hlines(places[drawn], low[drawn], high[drawn], color="C0")
    for shown, face in ((drawn & is_clear, "C0"), (drawn & ~is_clear, "white")):
        ax.plot(ratios[shown], places[shown], "o", color="C0", markerfacecolor=face)
    ax.plot(ratios[is_reference], places[is_reference], "s", color="0.5", markersize=4)
    for place, row in enumerate(rows):
        color = "black" if drawn[place] else "0.4"
        ax.text(1.03, place, row.text, va="center", color=color, transform=ax.get_yaxis_transform())
    ax.axvline(1, **REFERENCE_LINE)
    ax.set(xscale="log", xlabel=f"odds ratio, with its {100 * level:g}% interval")
    first, last = ax.get_xlim()
    if last < 8 * first:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6))
    elif last < 2000 * first:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    ax.set_yticks(places, [as_text(row.name) for row in rows])
    ax.set_ylim(max(1, len(rows)) - 0.5, -0.5)
    return ax


def _rows(model: Logit, unit: Any, level: float) -> list[_Row]:
    """One for each odds ratio, and one for each reference level before the other levels."""
    table, schema = model.odds_ratios(unit, level), model._current_schema()
    if len(table) > MOST_RATIOS:
        raise ValueError(f"The model has {len(table):,} odds ratios; the limit is {MOST_RATIOS}.")
    references = {  # by the name of the term that follows
        each.slot_names()[0]: each.slot_names(with_reference=True)[0]
        for each in schema.main_features()
        if each.reference is not None and each.width
    }
    causes = dict.fromkeys(model.diverging_, "diverges") | dict.fromkeys(model.aliased_, "aliased")
    classes = table["class"] if "class" in table.columns else [None] * len(table)
    columns = (table[name] for name in ("term", "unit", "odds_ratio", "low", "high"))
    rows = []
    for label, term, size, ratio, low, high in zip(classes, *columns, strict=True):
        prefix = "" if label is None else f"{label}: "
        if term in references:
            rows.append(_Row(prefix + references[term], "reference", 1.0))
        text = causes.get(term, f"{ratio:.3g} (no interval)")
        if not np.isnan(low):
            # The figures have enough digits to tell the ends of a narrow interval apart.
            width = np.log10(high) - np.log10(low) if 0 < low < high else 1.0
            digits = int(np.clip(2 - np.log10(width), 3, 10))
            text = f"{ratio:#.{digits}g} ({low:#.{digits}g} to {high:#.{digits}g})".replace(
                ". ", " "
            ).replace(".)", ")")
        name = prefix + term + (f" (per {size:,.10g})" if size != 1 else "")
        rows.append(_Row(name, text, ratio, low, high))
    return rows
