"""A model parted between a player and the items of a catalog.

Each side gets a model of its own columns. A cross with operands on both sides is a sum of products
of one term from each: so each side's schema gains, with coefficients of 0, the cross of its own
operands, and `CrossTerms` holds the coefficient of each pair of those terms.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from fastlogit._data.design import Design
from fastlogit._data.encoding import Combinations
from fastlogit._data.entries import Entries, entries_between
from fastlogit._data.schema import Cross, Feature, Schema
from fastlogit._kernels.combinations import CombinationTable
from fastlogit._serving.linear_model import LinearModel
from fastlogit._typing import Codes, Floats, Indices

# A sparse cross is spread into a full table, which is several times quicker to read than a hash
# table, if that takes no more than this many values (8 MB) or this many for each coefficient.
MOST_SPREAD, MOST_SPREAD_PER_TERM = 2**20, 16


class CrossTerms(NamedTuple):
    """What the player's terms `start` to `stop` make with one product of the items' terms.

    An item has one entry or, with `indptr`, a range of them. An entry has a value, which is 1 if
    there are no `values`, and a code: its term's place in the product plus 1, or 0 for no term.
    Without `codes`, the product is a single term that every item has.
    """

    start: int
    stop: int
    codes: Codes | None
    values: Floats | None
    # The coefficients, by output, the player's place in the product and the item's code. With
    # `pairs` of those two, the last two axes are one: 0, the coefficient of any pair that is not
    # listed, and then that of each pair.
    table: Floats
    center: float = 0.0
    indptr: Indices | None = None
    pairs: Codes | None = None


class Side(NamedTuple):
    """The model of one side's columns, with the whole intercept."""

    model: LinearModel
    # By the position of each shared cross in the whole schema, this side's part of it, and the
    # places there of this side's operands.
    parts: dict[int, tuple[Cross, list[int]]]


def take_side(model: LinearModel, columns: Sequence[int]) -> Side:
    """`columns` are in rising order."""
    schema = model.schema
    operands, positions = schema.operands(), {column: at for at, column in enumerate(columns)}
    derived: list[Feature] = []
    for at, feature in enumerate(schema.derived, schema.n_features):
        if schema.column_of(at) in positions:
            positions[at] = len(columns) + len(derived)
            derived.append(feature._replace(column=positions[schema.column_of(at)]))
    main_effects = [at for at in schema.with_main_effect() if at in positions]
    spans = [(operands[at].start, operands[at].stop) for at in main_effects]
    own, shared, places = [], [], {}
    for at, cross in enumerate(schema.interactions):
        held = [place for place, operand in enumerate(cross.operands) if operand in positions]
        part = Cross(
            operands=tuple(positions[cross.operands[place]] for place in held),
            with_reference=tuple(positions[o] for o in cross.with_reference if o in positions),
        )
        if len(held) == len(cross.operands):
            own.append(part._replace(combinations=cross.combinations))
            spans.append((cross.start, cross.stop))
        elif held:
            shared.append(part._replace(combinations=_project(schema, cross, held)[0]))
            places[at] = held
    smaller = schema._replace(
        n_features=len(columns),
        feature_names=tuple(operands[at].name for at in columns),
        features=tuple(operands[at] for at in columns),
        derived=tuple(derived),
        main_effects=tuple(positions[at] for at in main_effects),
        interactions=(*own, *shared),
    ).laid_out()
    kept = np.concatenate([np.zeros(0, np.int64), *(np.arange(*span) for span in spans)])
    center, coef = np.zeros(smaller.n_terms), np.zeros((len(model.coef), smaller.n_terms))
    center[: len(kept)], coef[:, : len(kept)] = model.center[kept], model.coef[:, kept]
    parts = zip(smaller.interactions[len(own) :], places.values(), strict=True)
    checks = None
    if model.checks is not None:
        checks = np.zeros((*model.checks.shape[:2], 1 + smaller.n_terms))
        checks[..., : 1 + len(kept)] = model.checks[..., np.append(0, 1 + kept)]
    return Side(
        model._replace(schema=smaller, center=center, coef=coef, checks=checks),
        dict(zip(places, parts, strict=True)),
    )


def _project(schema: Schema, cross: Cross, places: list[int]) -> tuple[Combinations | None, Codes]:
    """The combinations that a sparse cross has at some places, and the position there of each."""
    known, coded = cross.combinations, cross.widths(schema.operands(), numeric=False)
    held = [at for at, place in enumerate(coded) if place in places]
    if known is None or not held:
        return None, np.zeros(0 if known is None else len(known.slots), np.int32)
    table = CombinationTable(len(held))
    positions = table.add(np.ascontiguousarray(known.slots[:, held]))
    return Combinations(table.combinations(), known.has_other), positions


def with_checks_as_outputs(model: LinearModel) -> LinearModel:
    """With two more rows of `coef` for each check: those of its sum, and those of its slack."""
    if model.checks is None:
        return model
    return model._replace(coef=np.vstack([model.coef, *model.checks[..., 1:]]))


def pair_sides(model: LinearModel, player: Side, item: Side, items: Design) -> Iterator[CrossTerms]:
    """`items` is the design of the item's side."""
    schema = model.schema
    for at, (player_part, places) in player.parts.items():
        cross, (item_part, item_places) = schema.interactions[at], item.parts[at]
        n_cells, operands = cross.n_cells(schema.operands()), schema.operands()
        n_slots = player_part.n_cells(player.model.schema.operands())
        n_codes = item_part.n_cells(item.model.schema.operands())
        if not n_cells:
            continue
        coded = cross.widths(operands, numeric=False)
        blocks = _by_side(cross.widths(operands, numeric=True), places)
        for (player_block, item_block), block in np.ndenumerate(blocks):
            start, first = cross.start + block * n_cells, item_part.start + item_block * n_codes
            entries = entries_between(items, first, first + n_codes)
            coef, pairs = model.coef[:, start : start + n_cells], None
            if cross.combinations is None:
                table = _with_code_0(coef[:, _by_side(coded, places)])
            else:
                slots, codes = (_project(schema, cross, each)[1] for each in (places, item_places))
                table, pairs = _sparse_table(coef, np.c_[slots, codes + 1], n_slots, n_codes)
            begin = player_part.start + player_block * n_slots
            found = CrossTerms(begin, begin + n_slots, None, None, table, pairs=pairs)
            if pairs is None and coded.keys().isdisjoint(item_places):
                values, center = np.array(entries.values, np.float64), float(model.center[start])
                yield found._replace(values=values, table=table[:, :, 1:], center=center)
            else:
                yield _with_entries(found, entries, first, items.n_rows)


def _by_side(widths: dict[int, int], places: Iterable[int]) -> Indices:
    """Positions in a product of these widths, by that in the places' own and that in the rest."""
    axes = list(widths)[::-1]  # The first place varies fastest.
    positions = np.arange(prod(widths.values())).reshape([widths[place] for place in axes])
    order = sorted(range(len(axes)), key=lambda axis: axes[axis] not in places)
    return positions.transpose(order).reshape(prod(widths.get(place, 1) for place in places), -1)


def _with_code_0(table: Floats) -> Floats:
    return np.pad(table, ((0, 0), (0, 0), (1, 0)))


def _sparse_table(
    coef: Floats, pairs: Codes, n_slots: int, n_codes: int
) -> tuple[Floats, Codes | None]:
    """The `table` and `pairs` of a sparse cross. A last coefficient is for all other pairs."""
    listed = coef[:, : len(pairs)]
    other = coef[:, -1:] if coef.shape[1] > len(pairs) else np.zeros((len(coef), 1))
    if n_slots * n_codes > max(MOST_SPREAD, MOST_SPREAD_PER_TERM * len(pairs)):
        return np.c_[np.zeros(len(coef)), other, listed], pairs
    table = _with_code_0(np.broadcast_to(other[:, :, None], (len(coef), n_slots, n_codes)))
    table[:, pairs[:, 0], pairs[:, 1]] = listed
    return table, None


def _with_entries(found: CrossTerms, entries: Entries, first: int, n_items: int) -> CrossTerms:
    """With the items' entries, of a product whose first term is `first`."""
    rows, codes = entries.rows, (entries.terms - first + 1).astype(np.int32)
    values = None if entries.values is None else entries.values.astype(np.float64)
    if values is not None and (values == 1).all():
        values = None
    if (rows[1:] == rows[:-1]).any():
        indptr = np.searchsorted(rows, np.arange(n_items + 1))
        return found._replace(codes=codes, values=values, indptr=indptr)
    every_code, every_value = np.zeros(n_items, np.int32), np.zeros(n_items)
    every_code[rows], every_value[rows] = codes, 1 if values is None else values
    return found._replace(codes=every_code, values=None if values is None else every_value)
