"""How input columns become terms. Plain data: it holds no rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastlogit._typing import Indices

Level: TypeAlias = str | int | float | bool

MAX_TERMS = 5_000_000  # that levels and interactions may make


class Levels(tuple[Level, ...]):
    """A tuple that finds a level's position in constant time."""

    @cached_property
    def positions(self) -> dict[Level, int]:
        return {level: position for position, level in enumerate(self)}

    def __reduce__(self) -> tuple[Any, ...]:
        return Levels, (tuple(self),)


class Feature(NamedTuple):
    """An input column, which makes terms `start` to `stop`.

    A number is term `start`. A categorical holds 1 at term `start + i` for `levels[i]`, and nothing
    for `reference`. With `has_missing`, a missing value holds 1 at term `stop - 1`. Where the
    schema allows missing values, a missing number also counts as `fill`.
    """

    name: str
    levels: Levels | None = None  # None for a number; all text or all numbers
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
    parents: tuple[int, ...] = ()  # of an interaction: positions among the attributes


class Schema(NamedTuple):
    """A model's inputs. `Schema(d, names, d)` is plain: each column is a number and one term."""

    n_features: int
    feature_names: tuple[str, ...] | None
    n_terms: int
    features: tuple[Feature, ...] = ()  # empty if plain; `all_features` spells those out
    interactions: tuple[Interaction, ...] = ()
    missing: str = "error"
    drop_reference: bool = False  # then an unseen level is an error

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

        moves = []  # within each feature
        for before, after in zip(self.features, larger.features, strict=True):
            moves.append(np.arange(before.stop - before.start))
            if before.has_missing:
                moves[-1][-1] = after.stop - after.start - 1
        mapping = [after.start + move for after, move in zip(larger.features, moves, strict=True)]
        for first, second, start, _ in larger.interactions:
            left, right = (moves[at][: self.features[at].width] for at in (first, second))
            mapping.append((start + left + right[:, None] * larger.features[first].width).ravel())
        return larger, np.concatenate(mapping)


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
        # As `Feature` does, without a Python frame for each of thousands of columns.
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
        len(placed), names, stop, tuple(placed), tuple(crossed), missing, drop_reference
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
