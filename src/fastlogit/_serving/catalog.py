"""Prepares a `Catalog`, which ranks a fixed table of items for one player at a time.

The logit of a player and an item is the sum of three parts: the terms of the player's columns,
with the intercept; those of the item's columns, which are summed here once; and the interactions
between the two sides, whose coefficients are arranged here for `ranking.pyx` to look up.
"""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._data.columns import read_levels
from fastlogit._data.design import Design
from fastlogit._data.inputs import make_design
from fastlogit._data.tables import Table, open_input, preview
from fastlogit._serving.linear_model import LinearModel
from fastlogit._serving.ranking import Catalog
from fastlogit._serving.scorer import Scorer
from fastlogit._typing import Array, Floats
from fastlogit._warnings import warn


class CrossTerms(NamedTuple):
    """An interaction between a column of the player and one of the items."""

    column: int  # The position among the player's columns.
    has_levels: bool  # Whether the player's column is categorical.
    items: Array  # Each item's number, or its code: the slot of its level plus 1, or 0 for none.
    table: Floats  # The coefficients, by output, the player's slot and the item's code.
    center: float


# The names that catalogs pickled by release 0.1.0 have for these.
Link, rebuild = CrossTerms, Catalog


def make_catalog(scorer: Scorer, model: LinearModel, items: Any, ids: Any, label: Any) -> Catalog:
    """`Scorer.catalog` documents the arguments."""
    check_alignment(items=items, ids=ids)
    table = open_input(items)
    features = model.schema.all_features()
    if not isinstance(table, Table) or table.names is None:
        raise TypeError(
            "items must be a table with named columns: a frame, a list of dicts, or a dict such as "
            f"{{{features[-1].name!r}: [...]}}."
        )
    given = {name: at for at, name in enumerate(table.names)}
    of_items = [at for at, feature in enumerate(features) if feature.name in given]
    of_player = [at for at, feature in enumerate(features) if feature.name not in given]
    if not of_items:
        raise ValueError(
            f"items has none of the model's columns, {preview([each.name for each in features])}. "
            f"It has {preview(table.names)}."
        )
    ranked, names = _label_position(model.classes, label), _ids(ids, table)
    player, item = _part(model, of_player), _part(model, of_items)
    design = make_design(items, item.schema)
    design.check_finite()
    crosses = _cross_terms(model, of_player, of_items, item, design)
    # Among more classes, the player's own columns can reorder the items too.
    if len(model.classes) == 2 and not any(cross.table.any() for cross in crosses):
        example = (features[of_player[0]].name if of_player else "role", features[of_items[0]].name)
        warn(
            "The model has no interaction between a column of the player and one of the items, so "
            f"every player gets the same ranking. Fit with, say, interactions=[{example!r}]."
        )
    return Catalog(scorer, Scorer(player), _item_logits(item, design), crosses, names, ranked)


def _part(model: LinearModel, columns: list[int]) -> LinearModel:
    """The model of some columns and the interactions among them, with the whole intercept."""
    schema, kept = model.schema.select(columns)
    coef = np.ascontiguousarray(model.coef[:, kept])
    return model._replace(schema=schema, center=model.center[kept], coef=coef)


def _numbers(design: Design) -> dict[int, Array]:
    """The values of each numeric term."""
    if design.matrix is not None:
        return dict(enumerate(design.matrix.T))
    return {column.term: column.values for column in design.columns}


def _item_logits(model: LinearModel, design: Design) -> Floats:
    """The items' own part of the logits, summed column by column so that equal items tie."""
    logits = np.zeros((len(model.coef), design.n_rows))
    for term, values in _numbers(design).items():
        logits += model.coef[:, term, None] * (values - model.center[term])
    for factor in design.factors:
        held = (factor.terms >= 0) * (1.0 if factor.values is None else factor.values)
        logits += model.coef[:, factor.terms] * held
    return logits


def _cross_terms(
    model: LinearModel, of_player: list[int], of_items: list[int], item: LinearModel, design: Design
) -> tuple[CrossTerms, ...]:
    """The products that have a variable on each side. `design` holds the terms of `item`."""
    if model.schema.is_plain:
        return ()
    encoding, numbers = model.schema.encoding, _numbers(design)
    terms = {factor.start: factor.terms for factor in design.factors}
    item_positions = {column: at for at, column in enumerate(of_items)}
    crosses = []
    for product in encoding.products:
        variables = [encoding.variables[at] for at in product.variables]
        is_items = [variable.column in item_positions for variable in variables]
        if all(is_items) or not any(is_items) or product.start == product.stop:
            continue
        first, second = variables
        table = model.coef[:, product.start : product.stop].reshape(-1, second.width, first.width)
        if is_items[0]:
            players, items = second, first
        else:
            players, items, table = first, second, table.transpose(0, 2, 1)
        start = item.schema.encoding.main_effects[item_positions[items.column]].start
        if items.kind == "number":
            values = numbers[start].astype(np.float64)
        else:
            values = np.maximum(terms[start] - start + 1, 0)
            table = np.pad(table, ((0, 0), (0, 0), (1, 0)))
        crosses.append(
            CrossTerms(
                column=of_player.index(players.column),
                has_levels=players.kind != "number",
                items=values,
                table=table.copy(),
                center=float(model.center[product.start]),
            )
        )
    return tuple(crosses)


def _label_position(classes: tuple[Any, ...], label: Any) -> int:
    if label is None and len(classes) == 2:
        return 1
    if label not in classes:
        raise ValueError(
            f"label= must be the class to rank by, one of {preview(classes)}, not {label!r}."
        )
    return classes.index(label)


def _ids(ids: Any, table: Table) -> tuple[Any, ...] | None:
    if ids is None:
        return None
    assert table.names is not None
    if isinstance(ids, str | int):
        if str(ids) not in table.names:
            raise ValueError(f"ids= names {ids!r}, but items has {preview(table.names)}.")
        ids = table.column(table.names.index(str(ids)))
    column = read_levels(ids, "ids")
    found = [column.levels[at] for at in column.mapped(list(range(len(column.levels)))).tolist()]
    if len(found) != table.n_rows:
        raise ValueError(f"ids has {len(found):,} values, but items has {table.n_rows:,} rows.")
    if None in column.levels:
        raise ValueError(f"ids has a missing value at row {found.index(None)} (counting from 0).")
    if len(set(found)) < len(found):
        raise ValueError(f"ids has {Counter(found).most_common(1)[0][0]!r} more than once.")
    return tuple(found)
