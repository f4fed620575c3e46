"""A model's input columns and interactions, and the terms that they make. It holds no rows.

A schema is what a fit learns and a model file stores. Code that turns rows into terms reads
`Schema.encoding` instead, which `encoding.py` describes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.encoding import UNSEEN, Encoding, Product, Variable
from fastlogit._data.encoding import Level as Level
from fastlogit._data.encoding import Levels as Levels
from fastlogit._typing import Indices, Mask

# The most terms that levels and interactions may make. It is a chosen limit, which stops a cross
# of two columns of ids before it fills the memory: one vector of this length takes 40 MB.
MAX_TERMS = 5_000_000


class Feature(NamedTuple):
    """An input column, which makes terms `start` to `stop`.

    A number is term `start`. A categorical holds 1 at term `start + i` for `levels[i]`, and nothing
    for `reference`. With `has_missing`, a missing value holds 1 at term `stop - 1`. Where the
    schema allows missing values, a missing number also counts as `fill`.
    """

    name: str
    levels: Levels | None = None  # They are all text or all numbers. A number has None.
    reference: Level | None = None
    has_missing: bool = False
    fill: float = 0.0
    start: int = 0
    stop: int = 0

    @property
    def width(self) -> int:
        """The terms that an interaction crosses: all but a number's indicator."""
        return 1 if self.levels is None else len(self.levels) + self.has_missing

    def term_names(self) -> list[str]:
        names = [self.name] if self.levels is None else [f"{self.name}[{v}]" for v in self.levels]
        return names + [f"{self.name}[<missing>]"] * self.has_missing


class Interaction(NamedTuple):
    """The product of two features, given by position.

    Term i of `first` times term j of `second` is term `start + i + j * first.width`.
    """

    first: int
    second: int
    start: int
    stop: int


class Attribute(NamedTuple):
    """Terms that enter or leave a model together."""

    name: str
    start: int
    stop: int
    parents: tuple[int, ...] = ()  # An interaction's features, as positions among the attributes.


class _SchemaFields(NamedTuple):
    n_features: int
    feature_names: tuple[str, ...] | None
    n_terms: int
    features: tuple[Feature, ...] = ()  # A plain schema has none, but `all_features` makes them.
    interactions: tuple[Interaction, ...] = ()
    missing: str = "error"
    drop_reference: bool = False  # With a reference level, an unseen level is an error.
    text_labels: bool = True  # False if `feature_names` spell out other labels, such as 0, 1, 2.


class Schema(_SchemaFields):
    """A model's inputs. `Schema(d, names, d)` is plain: each column is a number and one term.

    The fields are in a base class because a named tuple itself cannot cache `encoding`.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        """The cached encoding stays out of a pickle."""
        return Schema, tuple(self)

    @cached_property
    def encoding(self) -> Encoding:
        """This schema as variables and products.

        It takes time in proportion to the number of columns, so code for a plain schema, which may
        have millions, should do without it.
        """
        features = self.all_features()
        variables = [_variable(column, feature) for column, feature in enumerate(features)]
        main_effects = {}
        for column, feature in enumerate(features):
            stop = feature.start + variables[column].width
            main_effects[column] = Product(feature.start, stop, (column,))
            if feature.levels is None and feature.has_missing:
                main_effects[len(variables)] = Product(stop, feature.stop, (len(variables),))
                variables.append(
                    Variable(kind="is_missing", column=column, name=feature.name, missing_slot=0)
                )
        interactions = [
            Product(start, stop, variables=(first, second), strides=(1, variables[first].width))
            for first, second, start, stop in self.interactions
        ]
        return Encoding(
            variables=tuple(variables),
            products=(*main_effects.values(), *interactions),
            main_effects=main_effects,
            allows_missing=self.missing != "error",
            allows_unseen=not self.drop_reference,
        )

    @property
    def is_plain(self) -> bool:
        return not self.features

    def all_features(self) -> tuple[Feature, ...]:
        return self.features or tuple(
            Feature(name, start=term, stop=term + 1) for term, name in enumerate(self.term_names())
        )

    def term_names(self) -> list[str]:
        """Without the intercept: in column order, then the interactions."""
        if self.is_plain:
            return list(self.feature_names or numbered_names(self.n_features))
        names = [name for feature in self.features for name in feature.term_names()]
        for pair in self.interactions:
            first, second = (
                names[feature.start : feature.start + feature.width]
                for feature in (self.features[pair.first], self.features[pair.second])
            )
            names += [f"{left}:{right}" for right in second for left in first]
        return names

    def attributes(self) -> list[Attribute]:
        """One for each input column, in order, then one for each interaction."""
        found = [Attribute(each.name, each.start, each.stop) for each in self.all_features()]
        return found + [
            Attribute(f"{found[first].name}:{found[second].name}", start, stop, (first, second))
            for first, second, start, stop in self.interactions
        ]

    def reference_levels(self) -> dict[str, Level]:
        return {each.name: each.reference for each in self.features if each.reference is not None}

    def describe(self, term: int) -> str:
        """The column behind a term, for errors."""
        if self.is_plain:
            return describe_column(self.feature_names, term)
        at, found = next((at, a) for at, a in enumerate(self.attributes()) if term < a.stop)
        if found.parents:
            return f"interaction {found.name!r}"
        return describe_column(self.feature_names, at)

    def select(self, columns: Sequence[int]) -> tuple[Schema, Mask]:
        """The schema of some columns, given in rising order, and of the interactions among them.

        Also returns which of this schema's terms it keeps.
        """
        every = self.all_features()
        features = [every[column] for column in columns]
        positions = {column: at for at, column in enumerate(columns)}
        pairs = [p for p in self.interactions if p.first in positions and p.second in positions]
        smaller = lay_out(
            features,
            [(positions[pair.first], positions[pair.second]) for pair in pairs],
            named=True,
            missing=self.missing,
            drop_reference=self.drop_reference,
        )
        kept = np.zeros(self.n_terms, bool)
        for *_, start, stop in (*features, *pairs):
            kept[start:stop] = True
        return smaller._replace(text_labels=self.text_labels), kept

    def extended(self, new: Mapping[int, Sequence[Level | None]]) -> tuple[Schema, Indices]:
        """Add unseen levels, by feature position; None adds the term for missing values.

        Returns the larger schema, and the position there of each of this one's terms.
        """
        features = list(self.features)
        for position, levels in new.items():
            feature = features[position]
            if feature.levels is not None:
                added = (level for level in levels if level not in (None, feature.reference))
                merged = Levels(dict.fromkeys((*feature.levels, *added)))
                feature = feature._replace(levels=merged)
            features[position] = feature._replace(has_missing=feature.has_missing or None in levels)
        pairs = [(pair.first, pair.second) for pair in self.interactions]
        named = self.feature_names is not None
        larger = lay_out(features, pairs, named, self.missing, self.drop_reference)

        moves = []  # For each feature, the new positions of its terms, counted from its start.
        for before, after in zip(self.features, larger.features, strict=True):
            moves.append(np.arange(before.stop - before.start))
            if before.has_missing:
                moves[-1][-1] = after.stop - after.start - 1
        mapping = [after.start + move for after, move in zip(larger.features, moves, strict=True)]
        for first, second, start, _ in larger.interactions:
            left, right = (moves[at][: self.features[at].width] for at in (first, second))
            mapping.append((start + left + right[:, None] * larger.features[first].width).ravel())
        return larger._replace(text_labels=self.text_labels), np.concatenate(mapping)


def _variable(column: int, feature: Feature) -> Variable:
    """The variable that reads a column as it stands."""
    if feature.levels is None and not (feature.has_missing or feature.fill):
        return Variable("number", column, feature.name)  # A wide table has thousands of these.
    return Variable(
        kind="number" if feature.levels is None else "level",
        column=column,
        name=feature.name,
        width=feature.width,
        fill=feature.fill,
        levels=feature.levels,
        reference=feature.reference,
        missing_slot=feature.width - 1 if feature.has_missing else UNSEEN,
    )


def lay_out(
    features: Iterable[Feature],
    pairs: Iterable[tuple[int, int]],
    named: bool,
    missing: str,
    drop_reference: bool,
) -> Schema:
    """Number the terms of some features and of the pairs that are crossed."""
    placed, crossed, stop = [], [], 0
    for name, levels, reference, has_missing, fill, _, _ in features:
        start, stop = stop, stop + (1 if levels is None else len(levels)) + has_missing
        # This is `Feature(...)`, without a Python call for each of thousands of columns.
        placed.append(
            tuple.__new__(Feature, (name, levels, reference, has_missing, fill, start, stop))
        )
    for first, second in pairs:
        start, stop = stop, stop + placed[first].width * placed[second].width
        crossed.append(Interaction(first, second, start, stop))
    names = tuple(feature.name for feature in placed) if named else None
    if missing == "error" and not crossed and all(each.levels is None for each in placed):
        return Schema(stop, names, stop)
    schema = Schema(
        n_features=len(placed),
        feature_names=names,
        n_terms=stop,
        features=tuple(placed),
        interactions=tuple(crossed),
        missing=missing,
        drop_reference=drop_reference,
    )
    if stop > MAX_TERMS:
        largest = max(schema.attributes(), key=lambda each: each.stop - each.start)
        raise ValueError(
            f"The levels and interactions make {stop:,} terms, {largest.stop - largest.start:,} of "
            f"them from {largest.name!r}; the limit is {MAX_TERMS:,}. Group the rare levels."
        )
    return schema


def numbered_names(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]


def describe_column(names: Sequence[str] | None, position: int) -> str:
    return f"column {position}" if names is None else f"column {names[position]!r}"
