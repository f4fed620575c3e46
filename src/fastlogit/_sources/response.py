"""The column left of a formula's `~`, which stands for y where y is not given."""

from __future__ import annotations

from typing import Any

from fastlogit._data.arrays import is_dask
from fastlogit._data.formulas import Formula, outline_formula
from fastlogit._data.schema import numbered_names
from fastlogit._data.tables import Table, open_input, preview
from fastlogit._sources.arguments import Arguments


def response_of(formula: str | Formula | None) -> str | None:
    if formula is None:
        return None
    return (outline_formula(formula) if isinstance(formula, str) else formula).response


def with_response(arguments: Arguments, response: str | None) -> Arguments:
    """A y that is given wins, since scikit-learn's wrappers pass their own."""
    if response is None or arguments.y is not None:
        return arguments
    return arguments._replace(y=_column(arguments.X, response))


def _column(X: Any, name: str) -> Any:
    if is_dask(X):
        is_frame = hasattr(X, "columns")
        names: Any = list(map(str, X.columns)) if is_frame else numbered_names(X.shape[-1])
        if name in names:
            return X[X.columns[names.index(name)]] if is_frame else X[:, names.index(name)]
    elif isinstance(table := open_input(X), Table):
        names = table.names or numbered_names(table.n_columns)
        if name in names:
            return table.column(names.index(name))
    else:
        names = ()
    raise ValueError(
        f"The formula's left side is {name!r}, which is not a column of X, and y is not given. "
        f"X has {preview(names) or 'no named columns'}."
    )
