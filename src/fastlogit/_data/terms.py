"""Columns that have been read, turned into the terms of a schema."""

from __future__ import annotations

from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.arrays import as_matrix, contiguous
from fastlogit._data.columns import Categories, Numbers
from fastlogit._data.design import Column, Design, Factor
from fastlogit._data.schema import Feature, Interaction, Level, Schema, describe_column
from fastlogit._data.tables import Table, preview
from fastlogit._typing import Reals
from fastlogit._warnings import UnseenLevelWarning, warn


class Read(NamedTuple):
    """A table's columns, by their positions in a schema."""

    ready: dict[int, Reals]  # numbers that are terms as they stand
    others: dict[int, Numbers | Categories]


def encode_table(table: Table, read: Read, schema: Schema, first_row: int) -> Design:
    features = schema.features
    starts = [features[at].start for at in read.ready] if features else read.ready
    # As `Column` does, without a Python frame for each.
    ready = map(tuple.__new__, repeat(Column), zip(starts, read.ready.values(), strict=True))
    parts: dict[int, Any] = dict(zip(read.ready, ready, strict=True))
    factors, unseen = [], []
    untouched = schema.n_terms == schema.n_features and not schema.interactions
    for position, column in read.others.items():
        feature = features[position] if features else Feature("", start=position)
        place = describe_column(schema.feature_names, position)
        new = unseen_levels(feature, column, schema, place)
        if new and schema.drop_reference:
            row = first_row + _first_row(column, new[0])
            raise ValueError(
                f"X has {_name_levels(new[:1])} at row {row}, {place} (counting from 0), which "
                "the model was not fitted on."
            )
        if new:
            unseen.append(f"{_name_levels(new)} in {place}")
        if isinstance(column, Categories):
            parts[position] = _factor(feature, column)
            untouched = False
            continue
        values = column.values
        if feature.has_missing or new:
            absent = np.isnan(values)
            values = np.where(absent, np.float64(feature.fill), values)
            untouched = False
            if feature.has_missing:
                terms = np.where(absent, np.int32(feature.stop - 1), np.int32(-1))
                factors.append(Factor(feature.stop - 1, feature.stop, terms))
        parts[position] = Column(feature.start, values)
    if unseen:
        warn(
            f"The model was not fitted on {'; '.join(unseen)}. Each gets a coefficient of 0.",
            UnseenLevelWarning,
        )
    size, place_names = (table.n_rows, schema.n_terms), (schema.describe, first_row)
    if untouched and table.block is not None:
        return Design(*size, as_matrix(table.block), None, (), (), *place_names)
    for position in read.others:
        if type(part := parts[position]) is Column:
            parts[position] = Column(part.term, contiguous(part.values))
    every = [parts[position] for position in range(schema.n_features)]
    every += [_cross(pair, parts[pair.first], parts[pair.second]) for pair in schema.interactions]
    columns = tuple([part for part in every if type(part) is Column])
    factors += [part for part in every if type(part) is Factor and part.start < part.stop]
    factors.sort(key=lambda factor: factor.start)
    return Design(*size, None, None, columns, tuple(factors), *place_names)


def refuse_missing(column: Numbers | Categories, place: str, first_row: int) -> None:
    """Plain floats are not scanned: the kernels find their NaNs."""
    if isinstance(column, Categories):
        found = None in column.levels
    else:
        found = column.nullable and bool(np.isnan(column.values).any())
    if found:
        raise ValueError(
            f"X contains a missing value (NaN, None or null) at row "
            f"{first_row + _first_row(column, None)}, {place} (counting from 0). Fill it, drop the "
            "row, or fit with missing='indicator'."
        )


def unseen_levels(
    feature: Feature, column: Numbers | Categories, schema: Schema, place: str
) -> list[Level | None]:
    """The column's levels that the feature lacks, with None for a missing value."""
    if isinstance(column, Numbers):
        watched = schema.missing != "error" and not feature.has_missing
        return [None] if watched and np.isnan(column.values).any() else []
    assert feature.levels is not None
    known = feature.levels.positions
    new = [
        level
        for level in column.levels
        if (
            not feature.has_missing
            if level is None
            else level not in known and level != feature.reference
        )
    ]
    example = feature.levels[0] if feature.levels else feature.reference
    for level in new:
        if None not in (level, example) and isinstance(level, str) != isinstance(example, str):
            kinds = ("numbers", "text") if isinstance(level, str) else ("text", "numbers")
            raise ValueError(
                f"X's {place} held {kinds[0]} when the model was fitted, such as {example!r}, but "
                f"now holds {kinds[1]}, such as {level!r}."
            )
    return list(dict.fromkeys(new))


def _factor(feature: Feature, column: Categories) -> Factor:
    assert feature.levels is not None
    positions: dict[Any, int] = feature.levels.positions
    absent = -1 - feature.start
    targets = [feature.start + positions.get(level, absent) for level in column.levels]
    if feature.has_missing:
        targets = [
            feature.stop - 1 if level is None else target
            for level, target in zip(column.levels, targets, strict=True)
        ]
    complete = feature.reference is None and -1 not in targets
    return Factor(feature.start, feature.stop, column.mapped(targets), complete=complete)


def _cross(pair: Interaction, first: Column | Factor, second: Column | Factor) -> Column | Factor:
    if isinstance(first, Factor) and isinstance(second, Factor):
        terms = (second.terms - second.start) * np.int32(first.stop - first.start)
        terms += first.terms
        terms += pair.start - first.start
        complete = first.complete and second.complete
        if not complete:
            terms[(first.terms | second.terms) < 0] = -1
        return Factor(pair.start, pair.stop, terms, complete=complete)
    if isinstance(first, Factor) and isinstance(second, Column):
        return _slopes(pair, first, second.values)
    assert isinstance(first, Column)
    if isinstance(second, Factor):
        return _slopes(pair, second, first.values)
    with np.errstate(all="ignore"):  # reported later, with the row
        return Column(pair.start, np.multiply(first.values, second.values, dtype=np.float64))


def _slopes(pair: Interaction, factor: Factor, values: Reals) -> Factor:
    terms = factor.terms + np.int32(pair.start - factor.start)
    if not factor.complete:
        terms[factor.terms < 0] = -1
    return Factor(pair.start, pair.stop, terms, values.astype(np.float64, copy=False))


def _first_row(column: Numbers | Categories, level: Level | None) -> int:
    if isinstance(column, Numbers):
        return int(np.isnan(column.values).argmax())
    return column.first_row(level)


def _name_levels(levels: list[Level | None]) -> str:
    named = [level for level in levels if level is not None]
    phrases = [f"the level{'s' * (len(named) > 1)} {preview(named)}"] if named else []
    return " and ".join(phrases + ["a missing value"] * (None in levels))
