"""What the summary of a fit with strata or absorbed effects says of its groups."""

from __future__ import annotations

from fastlogit._data.schema import Schema
from fastlogit._sources.grouped import Grouping

# With T rows in a group the bias is of the order of 1 / T, and 100% at T = 2. Below this many rows
# it is commonly more than 5% of a coefficient.
FEW_ROWS = 20


def group_facts(grouping: Grouping, schema: Schema) -> list[tuple[str, str]]:
    rows = f"{grouping.n_rows_aside:,} row{'s' * (grouping.n_rows_aside != 1)}"
    if not grouping.columns:
        aside = f"{grouping.n_aside[0]:,} without information ({rows})"
        return [("strata", f"{grouping.n_groups[0]:,}, and {aside}")]
    names = [schema.features[at].name for at in grouping.columns]

    def counted(counts: list[int]) -> str:
        return ", ".join(f"{count:,} of {name}" for name, count in zip(names, counts, strict=True))

    return [
        ("absorbed groups", counted(grouping.n_groups)),
        ("groups set aside", f"{counted(grouping.n_aside)} ({rows})"),
    ]


def group_notes(grouping: Grouping, n_outcomes: float) -> list[str]:
    """`n_outcomes` counts the rows that were fitted, or their trials."""
    if not grouping.columns:
        return []
    notes = []
    if grouping.n_rows_aside:
        notes.append(
            "set aside: rows without weight, and those that the groups alone predict perfectly, "
            "as in a group that holds one class."
        )
    if (size := n_outcomes / max(grouping.n_groups)) < FEW_ROWS:
        notes.append(
            f"With {size:.1f} rows a group, the coefficients are biased away from zero. "
            "ConditionalLogit, with those groups as its strata, has no such bias."
        )
    return notes
