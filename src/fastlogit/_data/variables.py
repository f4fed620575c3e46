"""Step 1 of `encoding.py` for a whole table: each variable in every row."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from types import NoneType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastlogit._data.arrays import contiguous
from fastlogit._data.bags import Bags
from fastlogit._data.columns import Categories, Numbers
from fastlogit._data.design import Column, Design
from fastlogit._data.encoding import NO_TERM, Level, Variable
from fastlogit._data.entries import Stored
from fastlogit._data.schema import Schema, describe_column
from fastlogit._data.transforms import Transform
from fastlogit._kernels.curves import Curve
from fastlogit._kernels.encode import types_of
from fastlogit._typing import Array, Floats, Reals

ReadColumn: TypeAlias = Numbers | Categories | Bags


class ReadColumns(NamedTuple):
    """A table's columns, by their positions in a schema."""

    ready: dict[int, Reals]  # These are contiguous numbers, which need no check and no filling.
    others: dict[int, ReadColumn]
    n_rows: int
    first_row: int = 0  # Where this batch or partition starts in the whole data, for errors.
    stored: Stored | None = None  # The sparse columns for which `ready` holds only stand-ins.

    def select(self, columns: Sequence[int]) -> ReadColumns:
        """Only some columns, numbered afresh."""
        return self._replace(
            ready={new: self.ready[old] for new, old in enumerate(columns) if old in self.ready},
            others={new: self.others[old] for new, old in enumerate(columns) if old in self.others},
        )

    def numbers(self, column: int) -> Reals:
        """A numeric column, with NaN where it is missing."""
        if column in self.ready:
            return self.ready[column]
        found = self.others[column]
        assert isinstance(found, Numbers)
        return contiguous(found.values)


class Slots(NamedTuple):
    """A variable that is not numeric, in each row or, for a list, in each entry."""

    codes: Categories
    slots: list[int]  # The slot of each of `codes.levels`.
    may_lack_term: bool = False  # Whether NO_TERM is possible, though these rows may not have it.
    bags: Bags | None = None


# By position, the values of each numeric variable and the `Slots` of each other.
Evaluated: TypeAlias = dict[int, Any]

compiled = lru_cache(maxsize=256)(Curve)


def evaluate_variables(
    read: ReadColumns, schema: Schema, wanted: Collection[int] | None = None
) -> Evaluated:
    """All of them, or those at some positions. Raises for a number outside a function's domain."""
    encoding = schema.encoding
    evaluated: Evaluated = dict(read.ready)
    chosen: Iterable[tuple[int, Variable]] = enumerate(encoding.variables)
    if wanted is not None:
        needed = {*wanted, *(encoding.variables[at].column for at in wanted)}
        chosen = [(at, encoding.variables[at]) for at in sorted(needed)]
    for at, variable in chosen:
        if at in evaluated or variable.kind == "unused":
            continue
        if variable.transform is not None:
            evaluated |= derive(schema, at, evaluated[variable.column], read.first_row)
            continue
        column = read.others[variable.column]
        if isinstance(column, Categories):
            slots = slots_of(variable, column.levels)
            evaluated[at] = Slots(column, slots, may_lack_term=variable.reference is not None)
        elif isinstance(column, Bags):
            evaluated[at] = Slots(column.entries, slots_of(variable, column.levels), bags=column)
        elif variable.kind == "is_missing":
            evaluated[at] = coded_slots(np.isnan(column.values).view(np.int8), [NO_TERM, 0])
        elif encoding.allows_missing and (is_missing := np.isnan(column.values)).any():
            evaluated[at] = np.where(is_missing, np.float64(variable.fill), column.values)
        else:
            evaluated[at] = contiguous(column.values)
    if wanted is None and schema.main_effects is not None:
        for at in encoding.numbers_only_crossed():
            _check_finite(evaluated[at], describe_column(schema.feature_names, at), read.first_row)
    return evaluated


def slots_of(variable: Variable, levels: list[Level | None]) -> list[int]:
    assert variable.levels is not None
    if tuple(levels) == variable.levels:  # As for a fit's categorical, which then needs no dict.
        return list(range(len(levels)))
    positions: dict[Any, int] = variable.levels.positions
    slots = list(map(positions.get, levels))
    if NoneType in types_of(slots):
        for at, level in enumerate(levels):
            if level is None:
                slots[at] = variable.missing_slot
            elif slots[at] is None:
                slots[at] = NO_TERM if variable.is_reference(level) else variable.other_slot
    return slots  # type: ignore[return-value]


def coded_slots(codes: Array, slots: list[int]) -> Slots:
    """The variable that has slot `slots[code]` in each row."""
    return Slots(Categories.of_codes(codes, [*slots]), slots, NO_TERM in slots)


def derive(schema: Schema, first: int, numbers: Reals, first_row: int) -> Evaluated:
    """The variables of one transform, of which `first` is the first, from their column."""
    variable = schema.encoding.variables[first]
    assert variable.transform is not None
    place = describe_column(schema.feature_names, variable.column)
    found = apply_transform(variable.transform, numbers, variable.name, place, first_row)
    if variable.kind == "curve":
        return dict(enumerate(found, first))
    lowest = NO_TERM if variable.reference is not None else 0
    return {first: coded_slots(found, list(range(lowest, variable.width)))}


def apply_transform(
    transform: Transform, numbers: Reals, name: str, place: str, first_row: int
) -> Array:
    """Each row's bin, or else the values, shaped (width, rows). The rest is for errors."""
    values = as_floats(numbers)
    found, row = compiled(transform).apply(values)
    if row >= 0:
        _check_finite(values[row : row + 1], place, first_row + row)
        raise ValueError(
            f"X holds {values[row]:g} at row {first_row + row}, {place} (counting from 0), where "
            f"{name} is not defined."
        )
    return found


def as_floats(numbers: Reals) -> Floats:
    return np.ascontiguousarray(numbers, np.float64)


def _check_finite(values: Reals, place: str, first_row: int) -> None:
    columns = (Column(0, values),)
    Design(
        len(values), 1, columns=columns, describe=lambda _: place, first_row=first_row
    ).check_finite()
