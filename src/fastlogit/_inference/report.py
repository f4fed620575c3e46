"""A table of results, as text, as HTML in a notebook, or as a data frame."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from html import escape
from itertools import permutations
from textwrap import fill
from typing import Any

import numpy as np

from fastlogit._public import public
from fastlogit._typing import Array

MOST_PERMUTED = 6  # The parts of a longer interaction have too many orders to try.


@public
class Report:
    """A table of results. It prints as text, and shows as HTML in a notebook.

    `report["name"]` gives a column as an array. The first column labels the rows, and so does one
    named "class".

    Attributes
    ----------
    title : str
    facts : list of (str, str)
        What is printed above the table.
    notes : list of str
        What is printed below it.
    columns, index : list of str
        The names of the columns, and the labels of the rows.

    Examples
    --------
    >>> import fastlogit as fl
    >>> model = fl.Logit().fit({"dose": [0, 1, 2, 3]}, [2, 4, 6, 9], trials=10)
    >>> report = model.summary()
    >>> report.index, report["coef"].round(2)
    (['intercept', 'dose'], array([-1.52,  1.1 ]))
    """

    _most_printed: int | None = None  # rows, from its two ends

    def __init__(
        self,
        title: str,
        columns: Mapping[str, Any],
        facts: Sequence[tuple[str, str]] = (),
        notes: Sequence[str] = (),
    ) -> None:
        self.title, self.facts, self.notes = title, list(facts), list(notes)
        self._columns: dict[str, Array] = {
            name: np.array(values, dtype=object if isinstance(values, list) else None)
            for name, values in columns.items()
        }

    @property
    def columns(self) -> list[str]:
        """The columns' names."""
        return list(self._columns)

    @property
    def index(self) -> list[str]:
        """The rows' labels."""
        labels: list[str] = self[self.columns[0]].tolist()
        return labels

    def __len__(self) -> int:
        return len(self[self.columns[0]])

    def __getitem__(self, column: str) -> Array:
        if column not in self._columns:
            raise KeyError(f"There is no column {column!r}; they are {self.columns}.")
        return self._columns[column]

    def row(self, label: Any) -> dict[str, Any]:
        """One row, by its label.

        Parameters
        ----------
        label : str or tuple of str
            A tuple names an interaction.

        Returns
        -------
        dict
            Its values, by column.

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.Logit().fit({"dose": [0, 1, 2, 3]}, [2, 4, 6, 9], trials=10)
        >>> round(model.summary().row("dose")["coef"], 2)
        1.1
        """
        if isinstance(label, tuple):
            label = name_of(label, self.index)
        if (count := self.index.count(label)) != 1:
            raise KeyError(f"{count} rows have the label {label!r}.")
        at = self.index.index(label)
        return {name: values.item(at) for name, values in self._columns.items()}

    def to_dict(self) -> dict[str, list[Any]]:
        """The table in a form that any table library takes.

        Returns
        -------
        dict
            A list for each column.

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.Logit().fit({"dose": [0, 1, 2, 3]}, [2, 4, 6, 9], trials=10)
        >>> model.summary().to_dict()["term"]
        ['intercept', 'dose']
        """
        return {name: values.tolist() for name, values in self._columns.items()}

    def to_frame(self) -> Any:
        """The table for pandas, which must be installed.

        Returns
        -------
        pandas.DataFrame
            Indexed by the labels.

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.Logit().fit({"dose": [0, 1, 2, 3]}, [2, 4, 6, 9], trials=10)
        >>> model.summary().to_frame().index.tolist()
        ['intercept', 'dose']
        """
        import pandas

        labels = ["class"] * ("class" in self._columns) + self.columns[:1]
        return pandas.DataFrame(self.to_dict()).set_index(labels)

    def _cells(self) -> list[tuple[bool, list[str]]]:
        """For each column, whether it is text, and its heading and cells."""
        most, found = self._most_printed or len(self), []
        for name, values in self._columns.items():
            shown = (
                values.tolist()
                if len(self) <= most
                else [*values[: most // 2].tolist(), "...", *values[-most // 2 :].tolist()]
            )
            found.append((values.dtype == object, [name, *(_cell(name, value) for value in shown)]))
        return found

    def __repr__(self) -> str:
        padded = []
        for is_text, cells in self._cells():
            width = max(map(len, cells))
            padded.append([cell.ljust(width) if is_text else cell.rjust(width) for cell in cells])
        heading, *rows = ("  ".join(row) for row in zip(*padded, strict=True))
        width = max((len(name) for name, _ in self.facts), default=0)
        facts = [f"{name:{width}}  {printable(value)}" for name, value in self.facts]
        notes = [fill(printable(note), 100) for note in self.notes]
        parts = [[self.title, *facts], [heading, "-" * len(heading), *rows], notes]
        return "\n\n".join("\n".join(line.rstrip() for line in part) for part in parts if part)

    def _repr_html_(self) -> str:
        def cell(tag: str, text: str, is_text: bool = True) -> str:
            side = "left" if is_text else "right"
            return f'<{tag} style="text-align: {side}">{escape(text)}</{tag}>'

        def table(rows: Any) -> str:
            return f"<table>{''.join('<tr>' + ''.join(row) + '</tr>' for row in rows)}</table>"

        columns = [
            [cell("td" if at else "th", text, is_text) for at, text in enumerate(cells)]
            for is_text, cells in self._cells()
        ]
        facts = [(cell("th", name), cell("td", value)) for name, value in self.facts]
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return (
            f"<div><p><b>{escape(self.title)}</b></p>{table(facts) if facts else ''}"
            f"{table(zip(*columns, strict=True))}{notes}</div>"
        )


def name_of(key: Any, names: Container[str]) -> str:
    """A key as text. A tuple, in any order, is the interaction of its parts among `names`."""
    if not isinstance(key, tuple) or str(key) in names:  # A column's own label may be a tuple.
        return str(key)
    parts = list(map(str, key))
    orders = permutations(parts) if len(parts) <= MOST_PERMUTED else ()
    return next((name for name in map(":".join, orders) if name in names), ":".join(parts))


def printable(text: str) -> str:
    """A line break or a terminal's escape code in a name must not act as one."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _cell(column: str, value: Any) -> str:
    if not isinstance(value, float):
        return printable(str(value))
    if value != value:
        return "-"
    if column == "p_value" or column.endswith("_p"):
        return "<1e-300" if value < 1e-300 else f"{value:.4f}" if value >= 1e-3 else f"{value:.1e}"
    if column in ("z", "aic", "bic", "chi2") or column.endswith("_chi2"):
        return f"{value:.2f}"
    return f"{value:g}" if column == "unit" else f"{value:#.5g}".rstrip(".")
