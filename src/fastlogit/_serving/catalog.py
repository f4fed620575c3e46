"""Prepares a `Catalog`, which ranks a fixed table of items for one player at a time.

The logit of a player and an item is the sum of three parts: the terms of the player's columns,
with the intercept; those of the item's columns, which are summed here once; and the interactions
between the two sides, whose coefficients `cross_terms.py` arranges for `ranking.pyx` to look up.
"""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._data.columns import read_levels, read_numbers
from fastlogit._data.design import Design
from fastlogit._data.inputs import read_table
from fastlogit._data.tables import Table, open_input, preview
from fastlogit._data.terms import encode_table
from fastlogit._serving.cross_terms import CrossTerms, pair_sides, take_side, with_checks_as_outputs
from fastlogit._serving.frozen_model import FrozenModel
from fastlogit._serving.linear_model import LinearModel
from fastlogit._serving.ranking import Catalog
from fastlogit._sources.arguments import read_offset, signed_offset
from fastlogit._typing import Array, Floats
from fastlogit._warnings import warn


def make_catalog(
    scorer: FrozenModel, model: LinearModel, items: Any, ids: Any, label: Any, offset: Any
) -> Catalog:
    """`Scorer.catalog` documents the arguments."""
    check_alignment(items=items, ids=ids, offset=offset)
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
    if model.is_choice and label is not None:
        raise ValueError("label= does not apply to a conditional logit, which ranks by the choice.")
    ranked, names = _label_position(model.classes, label), _ids(ids, table)
    added = signed_offset(read_offset(offset, table.n_rows, len(model.classes)), model.schema)
    player, item = take_side(model, of_player), take_side(model, of_items)
    # Unlike `make_design`, this gives every row each numeric term, which centring relies on.
    design = encode_table(read_table(items, item.model.schema), item.model.schema)
    design.check_finite()
    crosses = tuple(pair_sides(with_checks_as_outputs(model), player, item, design))
    # Among more classes, the player's own columns can reorder the items too.
    if len(model.classes) == 2 and not any(cross.table[0].any() for cross in crosses):
        example = (features[of_player[0]].name if of_player else "role", features[of_items[0]].name)
        warn(
            "The model has no interaction between a column of the player and one of the items, so "
            f"every player gets the same ranking. Fit with, say, interactions=[{example!r}]."
        )
    logits = _item_logits(item.model, design)
    if added is not None:
        logits += added
    for blend, slack in () if item.model.checks is None else item.model.checks[:, :, None, 1:]:
        totals = _item_logits(item.model._replace(coef=blend), design)
        allowed = _item_logits(item.model._replace(coef=slack), design, np.abs)
        logits = np.vstack([logits, totals, allowed])
    return Catalog(
        scorer, FrozenModel(player.model), logits, crosses, names, ranked, _values(table)
    )


def _numbers(design: Design) -> dict[int, Array]:
    """The values of each numeric term."""
    if design.matrix is not None:
        return dict(enumerate(design.matrix.T))
    return {column.term: column.values for column in design.columns}


def _item_logits(model: LinearModel, design: Design, of: np.ufunc = np.positive) -> Floats:
    """The items' own part of the logits, summed column by column so that equal items tie.

    Each term counts as this function `of` its centred value.
    """
    logits = np.zeros((len(model.coef), design.n_rows))
    for term, values in _numbers(design).items():
        logits += model.coef[:, term, None] * of(values - model.center[term])
    for factor in design.factors:
        held = (factor.terms >= 0) * (1.0 if factor.values is None else of(factor.values))
        logits += model.coef[:, factor.terms] * held
    if design.sparse is not None:
        values, terms, indptr = design.sparse
        rows = np.repeat(np.arange(design.n_rows), np.diff(indptr))
        for out, coef in zip(logits, model.coef, strict=True):
            out += np.bincount(rows, coef[terms] * of(values - model.center[terms]), design.n_rows)
    return logits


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
    # A UUID is read as its text, but the caller gets back what it gave.
    return tuple(map(UUID, found)) if all(isinstance(each, UUID) for each in ids) else tuple(found)


def _values(table: Table) -> dict[str, Floats]:
    """A copy of each column that `value=` could name."""
    found = {}
    for at, name in enumerate(table.names or ()):
        with suppress(ValueError, TypeError):
            numbers = np.array(read_numbers(table.column(at), name).values, np.float64)
            if np.isfinite(numbers).all():
                found[name] = numbers
    return found


class Link(NamedTuple):
    """A cross, as release 0.1.0 pickled it: one of the player's columns with one of the items'."""

    column: int
    has_levels: bool
    items: Array  # Each item's value, or else its code.
    table: Floats
    center: float


def rebuild(scorer: FrozenModel, player: FrozenModel, logits: Floats, *rest: Any) -> Catalog:
    """Opens a catalog that release 0.1.0 pickled."""
    features, (links, ids, label) = player.model.schema.all_features(), rest
    crosses = []
    for column, _, items, table, center in links:
        start, stop = features[column].start, features[column].start + features[column].width
        codes, values = (None, items) if items.dtype.kind == "f" else (items, None)
        crosses.append(CrossTerms(start, stop, codes, values, table, center))
    return Catalog(scorer, player, logits, tuple(crosses), ids, label)
