"""What the pictures share: axes, safe text and bins."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastlogit._inference.distributions import normal_limit
from fastlogit._inference.evaluation import Scored
from fastlogit._typing import Floats

Z_95 = normal_limit(0.95)
REFERENCE_LINE: dict[str, Any] = {"color": "0.6", "linestyle": "--", "linewidth": 1, "zorder": 0}


def axes_for(ax: Axes | None, height: float = 4.2) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(figsize=(6.4, height), layout="constrained").add_subplot()


def as_text(name: Any) -> str:
    """Between two dollar signs matplotlib reads mathematics; a leading _ hides a legend's entry."""
    text = str(name).replace("$", r"\$")
    return " " * text.startswith("_") + text


def shown_classes(scored: Scored, label: str | None = None) -> list[tuple[int, str]]:
    """The position and the name of each class that gets a curve. Of two, only the event does."""
    classes = scored.values.classes.tolist()
    if len(classes) == 2:
        name = f"class {classes[1]}" if scored.values.trials is None else "success"
        return [(1, as_text(label or name))]
    return [(k, as_text(f"{label}: {each}" if label else each)) for k, each in enumerate(classes)]


def binned(scored: Scored, x: Floats, y: Floats, bins: int) -> tuple[Floats, Floats, Floats]:
    """The means of x and y, and the effective size, in bins of about equal weight.

    Ties stay together, and rows where x is NaN are left out.
    """
    known = ~np.isnan(x)
    x, y, weights = x[known], y[known], scored.weights()[known]
    _, ties = np.unique(x, return_inverse=True)
    totals = np.bincount(ties, weights)
    places = ((totals.cumsum() - totals / 2) * (bins / totals.sum())).astype(np.intp)[ties]
    parts = weights, weights * x, weights * y, scored.squared_weights()[known]
    sums = np.array([np.bincount(places, each) for each in parts])
    total, sum_x, sum_y, squares = sums[:, sums[0] > 0]
    return sum_x / total, sum_y / total, total**2 / squares
