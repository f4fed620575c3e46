"""From a table with absorbed columns to `AbsorbedRows`, and from its fit back to all the terms.

An absorbed column is read as any categorical is. The *whole* schema has a term for each of its
levels but the reference, and predictions use it. The fit and its inference use the *narrow* schema,
in which the column has no main effect.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.design import Column, Design, Sparse
from fastlogit._data.fit_inputs import resolve_formula
from fastlogit._data.formulas import Operand, outline_formula
from fastlogit._data.inputs import TableOptions
from fastlogit._data.schema import Feature, Schema, numbered_names
from fastlogit._data.tables import Table, open_input, position_of
from fastlogit._kernels.grouping import count_by_code, sort_by_code
from fastlogit._sources.absorbed import AbsorbedRows
from fastlogit._sources.features import as_list
from fastlogit._sources.grouped import places_in
from fastlogit._sources.products import outputs
from fastlogit._sources.source import Block
from fastlogit._typing import Codes, Floats, Indices, Mask

# The logit by which a group of one class favours it. Beyond 745, e^-logit is 0 in float64.
CERTAIN = 1000.0
# The same for rows that several effects separate. It is less, since the other rows' logits are then
# differences of such values. From here on, the likelier class's probability rounds to 1.
ALL_BUT_CERTAIN = 40.0


def absorbed_columns(X: Any, absorb: Any, formula: Any) -> dict[str, Any]:
    """For each column that the option or the formula absorbs, its name and its key in X."""
    table = open_input(X)
    if not isinstance(table, Table):
        raise ValueError("absorb= needs a table or an array, not a sparse X.")
    names = table.names or tuple(numbered_names(table.n_columns))
    formula = outline_formula(formula) if isinstance(formula, str) else formula
    found = {}
    for key in (*as_list(absorb), *(formula.absorbed if formula else ())):
        is_name = isinstance(key, str) and key in names
        at = names.index(key) if is_name else position_of(key, table.labels, len(names), "absorb")
        found[names[at]] = at if table.labels is None else table.labels[at]
    return found


def with_absorbed(
    X: Any, table: TableOptions, features: Any, columns: dict[str, Any]
) -> tuple[TableOptions, Any]:
    """The options and the features that give each of these columns a main effect of levels."""
    if table.formula is None:
        table = table._replace(categorical=[*as_list(table.categorical), *columns.values()])
        return table, None if features is None else [*as_list(features), *columns.values()]
    opened = open_input(X)
    assert isinstance(opened, Table)
    formula, _ = resolve_formula(table.formula, opened)
    added = [(Operand(name, name, as_levels=True),) for name in columns]
    own = [each for each in formula.effects if len(each) > 1 or each[0].name not in columns]
    effects = tuple(sorted([*own, *added], key=len))
    return table._replace(formula=formula._replace(effects=effects)), features


def narrow_schema(schema: Schema, columns: Sequence[int]) -> Schema:
    features = list(schema.features)
    for at in columns:
        features[at] = features[at]._replace(start=0, stop=0)
    others = tuple(at for at in schema.with_main_effect() if at not in columns)
    return schema._replace(features=tuple(features), main_effects=others).laid_out()


def narrow_terms(schema: Schema, columns: Sequence[int]) -> Mask:
    """Which terms of the whole schema the narrow one has."""
    kept, features = np.ones(schema.n_terms, bool), schema.all_features()
    for at in columns:
        kept[features[at].start : features[at].stop] = False
    return kept


class SetAside(NamedTuple):
    """Rows that are left out because their levels of one effect hold one class."""

    effect: int
    rows: Indices


class Absorption:
    """Splits a block of the whole schema into the `source` to fit, and the rows `aside`."""

    def __init__(self, block: Block, schema: Schema, columns: Sequence[int]) -> None:
        self.block, self.kept_terms = block, narrow_terms(schema, columns)
        self.features = [schema.features[at] for at in columns]
        for feature in self.features:
            if feature.is_list:
                raise ValueError(
                    f"absorb= needs one level in a row, but {feature.name!r} has lists."
                )
        self.schema = narrow_schema(schema, columns)
        codes = [_codes(block.design, feature) for feature in self.features]
        sizes = [1 + feature.stop - feature.start for feature in self.features]
        kept, self.aside = _set_aside(block, codes, sizes)
        design = _without(block.design, self.kept_terms)._replace(describe=self.schema.describe)
        narrow = Block(
            *(design, block.target, 1, block.weights, block.offset),
            n_threads=block.n_threads,
            trials=block.trials,
        )
        source = AbsorbedRows(narrow, codes, sizes, kept) if kept.any() else None
        self.separated: list[tuple[list[Floats], Indices]] = []  # directions, with their rows
        while source and len(codes) > 1 and (found := source.separation_by_effects()):
            direction, rows, source = found
            self.separated.append((direction, np.flatnonzero(rows)))
        if source is None:
            raise ValueError(
                "No rows are left once those that the absorbed groups predict perfectly are set "
                "aside, as the rows of a group with one class are."
            )
        self.source = source

    def whole_model(self, theta: Floats) -> tuple[Floats, Floats]:
        """The centre and θ of the whole schema, given the narrow one's θ."""
        source, effects = self.source, self.source.effects(theta)
        center = source.center
        if self.aside or self.separated:
            logits = outputs(source.block, center, theta, "logits")

        def in_rows(by_effect: list[Floats], rows: Indices) -> Any:
            pairs = zip(by_effect, source.codes, strict=True)
            return sum(values[codes[rows]] for values, codes in pairs)

        for direction, rows in reversed(self.separated):
            signs = np.sign(self.block.target[rows] - 0.5)
            lacking = signs * ALL_BUT_CERTAIN - logits[rows] - in_rows(effects, rows)
            length = (lacking / in_rows(direction, rows)).max()
            effects = [each + length * move for each, move in zip(effects, direction, strict=True)]
        # A level that was set aside must outweigh all that was set aside after it.
        for effect, rows in reversed(self.aside):
            signs, levels = np.sign(self.block.target[rows] - 0.5), source.codes[effect][rows]
            rest = logits[rows] + in_rows(effects, rows)
            against = np.zeros(len(effects[effect]))
            np.maximum.at(against, levels, -signs * rest)
            effects[effect][levels] = signs * (CERTAIN + against[levels])
        whole_center = np.zeros(len(self.kept_terms))
        whole_center[self.kept_terms] = center
        return whole_center, self._with_references(theta, effects)

    def _with_references(self, theta: Floats, effects: list[Floats]) -> Floats:
        """The whole schema's θ, in which the intercept has the reference levels' effects."""
        whole = np.zeros(1 + len(self.kept_terms))
        whole[0], whole[1:][self.kept_terms] = theta[0], theta[1:]
        for feature, values in zip(self.features, effects, strict=True):
            whole[0] += values[0]
            whole[1 + feature.start : 1 + feature.stop] = values[1:] - values[0]
        return whole

    def open_directions(
        self, aliased: Floats | None, diverging: Floats | None, separated: Mask | None
    ) -> Floats | None:
        """Two directions over the whole schema, uncentred, that move only undetermined rows.

        The first is for aliasing, and the second for separation. Each is a random blend of all that
        there are: one of the narrow schema, as given; the levels that the fit lacks; and any shift
        between effects that the rows do not connect. `separated` are the rows that θ separates.
        """
        source = self.source
        n_levels = int(np.count_nonzero(source.level_weights))
        is_loose = source.n_effects <= n_levels - len(source.sizes)
        if not is_loose and source.level_weights.all() and aliased is None and separated is None:
            return None
        # Rows that the effects separate may have been all that connected the others.
        is_cut = separated is not None or (is_loose and bool(self.separated))
        overlap = source if separated is None else source.only(source.kept & ~separated)
        first = self._open_direction(source, aliased, is_loose and not self.separated, False)
        return np.array([first, self._open_direction(overlap, diverging, is_cut, True)])

    def _open_direction(
        self, rows: AbsorbedRows | None, theta: Floats | None, shifts: bool, with_weight: bool
    ) -> Floats:
        """It moves none of the `rows`, and those levels left out that are `with_weight` or not."""
        source, weights, size = self.source, self.block.weights, 1 + self.source.n_terms
        whole = np.zeros(size + source.n_levels)
        if theta is not None:
            whole[1:size] = theta[1:]
        if shifts:
            whole[size:] = np.random.default_rng(0).random(source.n_levels)
        if rows is not None and whole.any():
            whole = rows.level_along(whole)
        effects, fitted = source.by_effect(whole[size:]), source.by_effect(source.level_weights)
        for values, totals, codes in zip(effects, fitted, source.codes, strict=True):
            has_weight = True if weights is None else np.bincount(codes, weights, len(values)) > 0
            values[:] = np.where(totals > 0, values, has_weight == with_weight)
        whole[0] = -(whole[1:size] @ source.center)
        return self._with_references(whole[:size], effects)


def _codes(design: Design, feature: Feature) -> Codes:
    """Each row's level, with 0 for the reference."""
    for factor in design.factors:
        if factor.start == feature.start < feature.stop:
            levels: Codes = factor.terms - np.int32(feature.start - 1)
            return levels.clip(0, None, out=levels)
    codes = np.zeros(design.n_rows, np.int32)
    if design.sparse is not None:
        _, terms, indptr = design.sparse
        entries = np.flatnonzero((terms >= feature.start) & (terms < feature.stop))
        codes[np.searchsorted(indptr, entries, "right") - 1] = terms[entries] - feature.start + 1
    return codes


def _without(design: Design, kept: Mask) -> Design:
    """The design of the `kept` terms. The others must be whole factors."""
    places, narrow = (np.cumsum(kept) - 1).astype(np.int32), design.narrowed(np.flatnonzero(kept))
    if design.sparse is not None:
        values, terms, indptr = design.sparse
        stays = kept[terms]
        ends = np.append(0, np.cumsum(stays))[indptr].astype(indptr.dtype)
        sparse = Sparse(values[stays], places[terms[stays]].astype(terms.dtype), ends)
        return narrow._replace(sparse=sparse)
    factors = []
    for factor in design.factors:
        if kept[factor.start]:
            shift = int(factor.start - places[factor.start])
            terms = np.maximum(factor.terms - shift, -1).astype(np.int32, copy=False)
            factors.append(
                factor._replace(start=factor.start - shift, stop=factor.stop - shift, terms=terms)
            )
    columns = tuple(Column(int(places[term]), values) for term, values in design.columns)
    return narrow._replace(columns=columns, factors=tuple(factors))


def _set_aside(
    block: Block, codes: Sequence[Codes], sizes: Sequence[int]
) -> tuple[Mask, list[SetAside]]:
    """The rows that stay once no level holds one class, and the others in the order that they go.

    Each row is visited once to be counted and once to go, however many rounds that takes.
    """
    kept = np.ones(len(block.target), bool) if block.weights is None else block.weights > 0
    holds = [(block.target > 0) & kept, (block.target < 1) & kept]
    counts = [
        np.array([count_by_code(each, rows.view(np.uint8), size) for rows in holds])
        for each, size in zip(codes, sizes, strict=True)
    ]
    suspects = [np.arange(size) for size in sizes]
    members: dict[int, tuple[Indices, Indices]] = {}
    aside = []
    while any(map(len, suspects)):
        for effect, levels in enumerate(suspects):
            events, others = counts[effect][:, levels]
            levels, suspects[effect] = np.unique(levels[(events == 0) != (others == 0)]), levels[:0]
            if not len(levels):
                continue
            if effect not in members:
                members[effect] = sort_by_code(codes[effect], sizes[effect])
            order, starts = members[effect]
            rows = order[places_in(starts[levels], starts[levels + 1] - starts[levels])[0]]
            rows = rows[kept[rows]]
            kept[rows] = False
            aside.append(SetAside(effect, rows))
            for other, each in enumerate(codes):
                np.subtract.at(counts[other], ((block.target[rows] == 0) * 1, each[rows]), 1)
                if other != effect:
                    suspects[other] = np.append(suspects[other], each[rows])
    return kept, aside
