"""A stream's schema, extended by the levels and combinations that new rows bring."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from fastlogit._data.encoding import Combinations, Level, Levels
from fastlogit._data.schema import Cross, Schema
from fastlogit._data.terms import combinations_in
from fastlogit._data.unseen import unseen_levels
from fastlogit._data.variables import ReadColumns
from fastlogit._kernels.combinations import CombinationTable
from fastlogit._typing import Codes, Indices


class Growth(NamedTuple):
    """A schema, and the position there of each term of the one that it grew from."""

    schema: Schema
    moved: Indices | None = None  # None if nothing has been added.

    def with_levels(self, new: Mapping[int, Sequence[Level | None]]) -> Growth:
        """Add levels, by column. None adds the term for missing values."""
        if not new:
            return self
        old = self.schema
        features = list(old.features)
        for column, levels in new.items():
            feature = features[column]
            if feature.levels is not None:
                added = (level for level in levels if level not in (None, feature.reference))
                feature = feature._replace(levels=Levels(dict.fromkeys((*feature.levels, *added))))
            features[column] = feature._replace(has_missing=feature.has_missing or None in levels)
        larger = old._replace(features=tuple(features))
        crosses = tuple(_renumbered(cross, old, larger) for cross in old.interactions)
        return self._grown(larger._replace(interactions=crosses))

    def with_combinations(self, new: Mapping[int, Codes]) -> Growth:
        """Add combinations of slots, by the position of their cross."""
        if not new:
            return self
        crosses = list(self.schema.interactions)
        for at, slots in new.items():
            known = crosses[at].combinations
            assert known is not None and not known.has_other
            merged = Combinations(np.concatenate([known.slots, slots]))
            crosses[at] = crosses[at]._replace(combinations=merged)
        return self._grown(self.schema._replace(interactions=tuple(crosses)))

    def _grown(self, larger: Schema) -> Growth:
        larger = larger.laid_out()
        moved = _moved_terms(self.schema, larger)
        return Growth(larger, moved if self.moved is None else moved[self.moved])


def grow_for_table(read: ReadColumns, schema: Schema) -> Growth:
    levels = {
        position: sorted(found, key=lambda level: (level is None, level))
        for position, found in unseen_levels(read, schema).items()
    }
    growth = Growth(schema).with_levels(levels)
    growing = {
        at: cross.combinations
        for at, cross in enumerate(growth.schema.interactions)
        if cross.combinations is not None and not cross.combinations.has_other
    }
    new = {}
    for at, known in growing.items():
        slots = combinations_in(read, growth.schema, at)
        if len(slots := slots[known.table.find(slots) < 0]):
            distinct = CombinationTable(slots.shape[1])
            distinct.add(slots)
            new[at] = distinct.combinations()
    return growth.with_combinations(new)


def _moved_slots(old: Schema, new: Schema, cross: Cross) -> list[Indices]:
    """For each categorical operand of a cross, the new position of each of its slots."""
    before, after = (cross.widths(each.operands(), numeric=False) for each in (old, new))
    moves = []
    for place, width in before.items():
        moves.append(np.arange(width))
        feature = old.operands()[cross.operands[place]]
        if feature.has_missing and not feature.marks_missing_number:  # Its slot stays the last.
            moves[-1][-1] = after[place] - 1
    return moves


def _renumbered(cross: Cross, old: Schema, new: Schema) -> Cross:
    """The cross, with its combinations in the slots of the new schema."""
    known, moves = cross.combinations, _moved_slots(old, new, cross)
    if known is None or all(move[-1] == len(move) - 1 for move in moves if len(move)):
        return cross
    slots = np.column_stack([move[slots] for move, slots in zip(moves, known.slots.T, strict=True)])
    return cross._replace(combinations=Combinations(slots, known.has_other))


def _moved_terms(old: Schema, new: Schema) -> Indices:
    moved, operands = [], new.operands()
    for before, after in zip(old.main_features(), new.main_features(), strict=True):
        moved.append(after.start + np.arange(before.stop - before.start))
        if before.has_missing:
            moved[-1][-1] = after.stop - 1
    for was, cross in zip(old.interactions, new.interactions, strict=True):
        if was.combinations is not None:
            cells = np.arange(was.combinations.width)
        else:
            cells, stride = np.zeros(1, np.int64), 1
            widths = cross.widths(operands, numeric=False).values()
            for move, width in zip(_moved_slots(old, new, cross), widths, strict=True):
                cells, stride = (cells + stride * move[:, None]).ravel(), stride * width
        blocks = np.arange(prod(cross.widths(operands, numeric=True).values()))
        moved.append((cross.start + cells + cross.n_cells(operands) * blocks[:, None]).ravel())
    return np.concatenate(moved)
