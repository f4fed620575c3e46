"""A stream's schema, extended by the levels and combinations that new rows bring."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastlogit._data.encoding import Combinations, Level, Variable
from fastlogit._data.schema import Cross, Schema
from fastlogit._data.terms import combinations_in
from fastlogit._data.unseen import unseen_levels
from fastlogit._data.variables import ReadColumns
from fastlogit._kernels.combinations import CombinationTable
from fastlogit._typing import Array, Codes, Indices

if TYPE_CHECKING:
    from fastlogit._kernels.row_reader import Additions


class Growth(NamedTuple):
    """A schema, and the position there of each term of the one that it grew from."""

    schema: Schema
    moved: Indices | None = None  # None if nothing has been added.

    def with_levels(self, new: Mapping[int, Sequence[Level | None]]) -> Growth:
        """Add new levels, by column. None adds the term for missing values."""
        if not new:
            return self
        old = self.schema
        features = list(old.features)
        for column, levels in new.items():
            feature = features[column]
            if feature.levels is not None:
                added = [level for level in levels if level is not None]
                feature = feature._replace(levels=feature.levels.extended(added))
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
    """With every level and combination that the table has."""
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
            new[at] = _distinct(slots)
    return growth.with_combinations(new)


def grow_for_additions(additions: Additions, schema: Schema) -> Growth:
    """With what the readers of a stream have added. `moved` also places the added terms."""
    if not (additions.n_levels or additions.n_terms):
        return Growth(schema)
    growth = Growth(schema).with_levels({at: new for at, new in enumerate(additions.levels) if new})
    before, after = schema.encoding, growth.schema.encoding
    renumbered = [
        _new_slots(old, new, additions.levels[at] if at < schema.n_features else [])
        for at, (old, new) in enumerate(zip(before.variables, after.variables, strict=True))
    ]
    # By product, its added terms and their slots in the larger schema.
    added: dict[int, tuple[list[int], Codes]] = {}
    for at, product in enumerate(before.products):
        terms, keys = additions.terms_of(at)
        if not terms:
            continue
        coded = [each for each in product.variables if not before.variables[each].is_numeric]
        moves: list[Indices] = [
            np.r_[0, renumbered[each] + 1] if each in product.with_reference else renumbered[each]
            for each in coded
        ]
        slots: Array
        if keys:
            slots = np.frombuffer(keys, np.int32).reshape(len(terms), -1).T
        else:
            slots = product.stop - product.start + np.arange(len(terms))[None]
        by_variable: list[Array] = list(slots)
        columns = [move[each] for move, each in zip(moves, by_variable, strict=True)]
        added[at] = terms, np.column_stack(columns).astype(np.int32)

    first, combinations = len(before.main_effects), {}
    for cross, products in enumerate(before.crosses):
        found = [added[at][1] for at in range(first, first + len(products)) if at in added]
        if found and schema.interactions[cross].combinations is not None:
            combinations[cross] = _distinct(np.concatenate(found))
        first += len(products)
    growth = growth.with_combinations(combinations)

    assert growth.moved is not None
    moved = np.resize(growth.moved, schema.n_terms + additions.n_terms)
    after = growth.schema.encoding
    for at, (terms, slots) in added.items():
        product = after.products[at]
        if product.combinations is None:
            pairs = zip(product.variables, product.strides, strict=True)
            strides = [stride for each, stride in pairs if not after.variables[each].is_numeric]
            moved[terms] = product.start + (slots * strides).sum(axis=1)
        else:
            moved[terms] = product.start + product.combinations.table.find(slots)
    return Growth(growth.schema, moved)


def _new_slots(old: Variable, new: Variable, added: list[Level | None]) -> Indices:
    """Where the old slots go, and then those of the added levels. A missing value's is the last."""
    slots = np.arange(old.width + len(added))
    if added and new.missing_slot >= 0:
        missing = old.missing_slot if old.missing_slot >= 0 else old.width + added.index(None)
        slots[missing + 1 :] -= 1
        slots[missing] = new.missing_slot
    return slots


def _distinct(slots: Codes) -> Codes:
    table = CombinationTable(slots.shape[1])
    table.add(slots)
    return table.combinations()


def _moved_slots(old: Schema, new: Schema, cross: Cross) -> list[Indices]:
    """For each categorical operand of a cross, the new position of each of its slots."""
    before, after = (cross.widths(each.operands(), numeric=False) for each in (old, new))
    moves: list[Indices] = []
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
