"""A table's columns, once read, encoded as a design. `encoding.py` defines the two steps."""

from __future__ import annotations

from functools import partial, reduce
from itertools import filterfalse, repeat
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.arrays import as_matrix, contiguous
from fastlogit._data.columns import Categories, Numbers
from fastlogit._data.design import MISSING_ADVICE, Column, Design, Factor
from fastlogit._data.encoding import UNSEEN, Encoding, Level, Product, Variable
from fastlogit._data.schema import Schema, describe_column
from fastlogit._data.tables import Table, preview
from fastlogit._typing import Reals
from fastlogit._warnings import UnseenLevelWarning, warn


class ReadColumns(NamedTuple):
    """A table's columns, by their positions in a schema."""

    ready: dict[int, Reals]  # These are contiguous numbers, which need no check and no filling.
    others: dict[int, Numbers | Categories]


def encode_table(table: Table, read: ReadColumns, schema: Schema, first_row: int) -> Design:
    """The design of a table. An unseen level warns, or raises if the schema refuses it."""
    design = partial(
        Design, table.n_rows, schema.n_terms, describe=schema.describe, first_row=first_row
    )
    if schema.is_plain:
        if table.block is not None:
            return design(matrix=as_matrix(table.block))
        numbers = read.ready | {
            at: contiguous(each.values)
            for at, each in read.others.items()
            if isinstance(each, Numbers)
        }
        # This is `Column(term, values)`, without a Python call for each of thousands of columns.
        return design(columns=tuple(map(tuple.__new__, repeat(Column), sorted(numbers.items()))))

    encoding = schema.encoding
    unseen = unseen_levels(read, schema, first_row, refuse=not encoding.allows_unseen)
    if unseen:
        listed = "; ".join(
            f"{_name_levels(levels)} in {describe_column(schema.feature_names, position)}"
            for position, levels in unseen.items()
        )
        warn(
            f"The model was not fitted on {listed}. Each gets a coefficient of 0.",
            UnseenLevelWarning,
        )
    elif table.block is not None and _is_identity(encoding):
        return design(matrix=as_matrix(table.block))

    evaluated: dict[int, Any] = dict(read.ready)
    for at, variable in enumerate(encoding.variables):
        if at not in evaluated:
            column, start = read.others[variable.column], encoding.main_effects[at].start
            evaluated[at] = _evaluate(variable, column, start, variable.column in unseen)
    columns, factors = [], []
    for product in encoding.products:
        start, stop, variables, _ = product
        part = evaluated[variables[0]] if len(variables) == 1 else _multiply(product, evaluated)
        if type(part) is not Factor:
            columns.append(tuple.__new__(Column, (start, part)))
        elif start < stop:
            factors.append(part)
    return design(columns=tuple(columns), factors=tuple(factors))


def _is_identity(encoding: Encoding) -> bool:
    """Whether each term is a column of numbers, so that a matrix of them is the design."""
    variables = encoding.variables
    return len(encoding.products) == len(variables) and all(v.kind == "number" for v in variables)


def _evaluate(
    variable: Variable, column: Numbers | Categories, start: int, has_unseen: bool
) -> Reals | Factor:
    """Step 1: a variable in every row, as its values or as a factor of its slots.

    The factor counts its terms from `start`, so that it serves as the main effect with no copy.
    """
    stop = start + variable.width
    if variable.kind == "level":
        assert isinstance(column, Categories)
        terms = _level_terms(variable, column.levels, start)
        complete = variable.reference is None and -1 not in terms
        return Factor(start, stop, column.mapped(terms), complete=complete)
    assert isinstance(column, Numbers)
    if variable.kind == "is_missing":
        return Factor(start, stop, np.where(np.isnan(column.values), np.int32(start), np.int32(-1)))
    if has_unseen or variable.missing_slot != UNSEEN:
        return np.where(np.isnan(column.values), np.float64(variable.fill), column.values)
    return contiguous(column.values)


def _level_terms(variable: Variable, levels: list[Level | None], start: int) -> list[int]:
    """`start` plus the slot of each level, or -1 for a level that has no term."""
    assert variable.levels is not None
    slots: dict[Any, int] = variable.levels.positions
    no_term = -1 - start
    terms = [start + slots.get(level, no_term) for level in levels]
    if variable.missing_slot == UNSEEN:
        return terms
    missing = start + variable.missing_slot
    return [missing if level is None else term for level, term in zip(levels, terms, strict=True)]


def _multiply(product: Product, evaluated: dict[int, Any]) -> Reals | Factor:
    """Step 2: a product of several variables in every row."""
    numbers, factors = [], []
    for at, stride in zip(product.variables, product.strides, strict=True):
        if type(evaluated[at]) is Factor:
            factors.append((evaluated[at], stride))
        else:
            numbers.append(evaluated[at])
    values: Any = None
    if len(numbers) == 1:
        values = numbers[0].astype(np.float64, copy=False)
    elif numbers:
        with np.errstate(all="ignore"):  # An overflow is reported later, with its row.
            values = reduce(partial(np.multiply, dtype=np.float64), numbers)
    if not factors:
        return values  # type: ignore[no-any-return]
    (first, _), *others = factors  # Numbers have one slot, so the first factor's stride is 1.
    terms = first.terms + np.int32(product.start - first.start)
    for factor, stride in others:
        terms += (factor.terms - factor.start) * np.int32(stride)
    incomplete = [factor.terms for factor, _ in factors if not factor.complete]
    if incomplete:
        terms[reduce(np.bitwise_or, incomplete) < 0] = -1
    return Factor(product.start, product.stop, terms, values, complete=not (incomplete or numbers))


def refuse_missing(column: Numbers | Categories, place: str, first_row: int) -> None:
    """Raise for a missing value. Plain floats are not scanned: the kernels find their NaNs."""
    if isinstance(column, Categories):
        found = None in column.levels
    else:
        found = column.nullable and bool(np.isnan(column.values).any())
    if found:
        raise ValueError(
            f"X contains a missing value (NaN, None or null) at row "
            f"{first_row + _first_row(column, None)}, {place} (counting from 0). " + MISSING_ADVICE
        )


def unseen_levels(
    read: ReadColumns, schema: Schema, first_row: int = 0, refuse: bool = False
) -> dict[int, list[Level | None]]:
    """By column, the levels that the schema lacks, with None for a missing value.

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
        if refuse:
            row = first_row + _first_row(column, new[0])
            raise ValueError(
                f"X has {_name_levels(new[:1])} at row {row}, {place} (counting from 0), which "
                "the model was not fitted on."
            )
        found[position] = new
    return found


def _lacking(variable: Variable, levels: list[Level | None]) -> list[Level | None]:
    """Those of the levels whose slot is UNSEEN, each once."""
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


def _first_row(column: Numbers | Categories, level: Level | None) -> int:
    if isinstance(column, Numbers):
        return int(np.isnan(column.values).argmax())
    return column.first_row(level)


def _name_levels(levels: list[Level | None]) -> str:
    named = [level for level in levels if level is not None]
    phrases = [f"the level{'s' * (len(named) > 1)} {preview(named)}"] if named else []
    return " and ".join(phrases + ["a missing value"] * (None in levels))
