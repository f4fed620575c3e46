"""Splits a model into the player's part, the items' part, and the interactions between them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._data.columns import read_levels
from fastlogit._data.design import Design
from fastlogit._data.inputs import make_design
from fastlogit._data.schema import Feature, lay_out
from fastlogit._data.tables import Table, open_input, preview
from fastlogit._serving.linear_model import LinearModel
from fastlogit._serving.ranking import Catalog
from fastlogit._serving.scorer import Scorer
from fastlogit._typing import Array, Floats
from fastlogit._warnings import warn


class Link(NamedTuple):
    """An interaction between a column of the player and one of the items."""

    column: int  # among the player's
    has_levels: bool  # the player's column
    items: Array  # each item's number; or its level's slot + 1, with 0 for none
    table: Floats  # coefficients by output, the player's slot, and the item's code
    center: float


def make_catalog(scorer: Scorer, model: LinearModel, items: Any, ids: Any, label: Any) -> Catalog:
    if isinstance(items, list | tuple) and items and all(isinstance(e, Mapping) for e in items):
        keys = dict.fromkeys(name for record in items for name in record)
        items = {name: [record.get(name) for record in items] for name in keys}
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
    links = _links(
        model, of_player, dict(zip(of_items, item.schema.all_features(), strict=True)), design
    )
    # Among more classes, the player's own columns can reorder the items too.
    if len(model.classes) == 2 and not any(link.table.any() for link in links):
        example = (features[of_player[0]].name if of_player else "role", features[of_items[0]].name)
        warn(
            "The model has no interaction between a column of the player and one of the items, so "
            f"every player gets the same ranking. Fit with, say, interactions=[{example!r}]."
        )
    return Catalog(scorer, Scorer(player), _constants(item, design), links, names, ranked)


def _part(model: LinearModel, columns: list[int]) -> LinearModel:
    """The model of some columns and the interactions among them, with the whole intercept."""
    schema, features = model.schema, model.schema.all_features()
    places = {column: at for at, column in enumerate(columns)}
    pairs = [pair for pair in schema.interactions if {pair.first, pair.second} <= places.keys()]
    smaller = lay_out(
        [features[column] for column in columns],
        [(places[pair.first], places[pair.second]) for pair in pairs],
        True,
        schema.missing,
        schema.drop_reference,
    )
    chosen = np.zeros(schema.n_terms, bool)
    for *_, start, stop in (*(features[column] for column in columns), *pairs):
        chosen[start:stop] = True
    coef = np.ascontiguousarray(model.coef[:, chosen])
    return model._replace(schema=smaller, center=model.center[chosen], coef=coef)


def _numbers(design: Design) -> dict[int, Array]:
    if design.matrix is not None:
        return dict(enumerate(design.matrix.T))
    return {column.term: column.values for column in design.columns}


def _constants(model: LinearModel, design: Design) -> Floats:
    """The items' own share of the logits. Column by column, so that equal items tie exactly."""
    logits = np.zeros((len(model.coef), design.n_rows))
    for term, values in _numbers(design).items():
        logits += model.coef[:, term, None] * (values - model.center[term])
    for factor in design.factors:
        held = (factor.terms >= 0) * (1.0 if factor.values is None else factor.values)
        logits += model.coef[:, factor.terms] * held
    return logits


def _links(
    model: LinearModel, of_player: list[int], of_items: dict[int, Feature], design: Design
) -> tuple[Link, ...]:
    features, numbers = model.schema.features, _numbers(design)
    terms = {factor.start: factor.terms for factor in design.factors}
    links = []
    for first, second, start, stop in model.schema.interactions:
        if (first in of_items) == (second in of_items) or start == stop:
            continue
        table = model.coef[:, start:stop].reshape(-1, features[second].width, features[first].width)
        if first in of_items:
            column, item = second, of_items[first]
        else:
            column, item, table = first, of_items[second], table.transpose(0, 2, 1)
        if item.levels is None:
            values = numbers[item.start].astype(np.float64)
        else:
            values = np.maximum(terms[item.start] - item.start + 1, 0)
            table = np.pad(table, ((0, 0), (0, 0), (1, 0)))
        has_levels = features[column].levels is not None
        center = float(model.center[start])
        links.append(Link(of_player.index(column), has_levels, values, table.copy(), center))
    return tuple(links)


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


def rebuild(*arguments: Any) -> Catalog:
    return Catalog(*arguments)
