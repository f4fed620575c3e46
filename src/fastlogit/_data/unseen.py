"""Values that a schema has no term for: missing ones, and levels that its fit did not see."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import filterfalse
from types import NoneType

import numpy as np

from fastlogit._data.columns import Numbers
from fastlogit._data.design import MISSING_ADVICE
from fastlogit._data.encoding import UNSEEN, Level, Variable
from fastlogit._data.schema import Schema, describe_column
from fastlogit._data.tables import preview
from fastlogit._data.variables import ReadColumn, ReadColumns
from fastlogit._kernels.encode import types_of
from fastlogit._warnings import UnseenLevelWarning, warn


def refuse_missing(column: ReadColumn, place: str, first_row: int) -> None:
    """Raise for a missing value. Plain floats are not scanned: the kernels find their NaNs."""
    if not isinstance(column, Numbers):
        found = NoneType in types_of(column.levels)
    else:
        found = column.nullable and bool(np.isnan(column.values).any())
    if found:
        raise ValueError(
            f"X contains a missing value (NaN, None or null) at row "
            f"{first_row + _first_row(column, None)}, {place} (counting from 0). " + MISSING_ADVICE
        )


def report_unseen(read: ReadColumns, schema: Schema) -> bool:
    """Warn of any unseen levels, or raise if the schema refuses them. Returns whether it warned."""
    unseen = unseen_levels(read, schema, refuse=not schema.encoding.allows_unseen)
    if unseen:
        warn_of_unseen(unseen, schema)
    return bool(unseen)


def warn_of_unseen(unseen: Mapping[int, Iterable[Level | None]], schema: Schema) -> None:
    listed = "; ".join(
        f"{_name_levels(list(levels))} in {describe_column(schema.feature_names, position)}"
        for position, levels in sorted(unseen.items())
    )
    warn(f"The model was not fitted on {listed}. Each gets a coefficient of 0.", UnseenLevelWarning)


def unseen_levels(
    read: ReadColumns, schema: Schema, refuse: bool = False
) -> dict[int, list[Level | None]]:
    """By column, the levels whose slot is UNSEEN, with None for a missing value.

    With `refuse`, the first of them is an error.
    """
    encoding, found = schema.encoding, {}
    for position, column in read.others.items():
        variable = encoding.variables[position]
        new: list[Level | None]
        if isinstance(column, Numbers):
            lacks_term = encoding.allows_missing and variable.missing_slot == UNSEEN
            new = [None] if lacks_term and np.isnan(column.values).any() else []
        else:
            new = _lacking(variable, column.levels)
        if not new:
            continue
        place = describe_column(schema.feature_names, position)
        _check_same_type(variable, new, place)
        if variable.other_slot != UNSEEN:
            new = [None] * (None in new)
        if new and refuse:
            row = read.first_row + _first_row(column, new[0])
            raise ValueError(
                f"X has {_name_levels(new[:1])} at row {row}, {place} (counting from 0), which "
                "the model was not fitted on."
            )
        if new:
            found[position] = new
    return found


def _lacking(variable: Variable, levels: list[Level | None]) -> list[Level | None]:
    """Those of the levels that the variable does not list, each once."""
    assert variable.levels is not None
    others = dict.fromkeys(filterfalse(variable.levels.positions.__contains__, levels))
    return [
        level
        for level in others
        if (variable.missing_slot == UNSEEN if level is None else not variable.is_reference(level))
    ]


def _check_same_type(variable: Variable, new: list[Level | None], place: str) -> None:
    """Text where the fit saw numbers, or the reverse, is a mistake rather than a new level."""
    example = variable.levels[0] if variable.levels else variable.reference
    for level in new:
        if None not in (level, example) and isinstance(level, str) != isinstance(example, str):
            kinds = ("numbers", "text") if isinstance(level, str) else ("text", "numbers")
            raise ValueError(
                f"X's {place} held {kinds[0]} when the model was fitted, such as {example!r}, but "
                f"now holds {kinds[1]}, such as {level!r}."
            )


def _first_row(column: ReadColumn, level: Level | None) -> int:
    if isinstance(column, Numbers):
        return int(np.isnan(column.values).argmax())
    return column.first_row(level)


def _name_levels(levels: list[Level | None]) -> str:
    named = [level for level in levels if level is not None]
    phrases = [f"the level{'s' * (len(named) > 1)} {preview(named)}"] if named else []
    return " and ".join(phrases + ["a missing value"] * (None in levels))
