"""What a schema needs to know about some rows. Surveys of batches merge into one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.bags import Bags
from fastlogit._data.columns import Numbers, as_level, plain_levels
from fastlogit._data.formulas import Formula
from fastlogit._data.inputs import TableOptions
from fastlogit._data.schema import Feature, Level, Levels, describe_column, numbered_names
from fastlogit._data.tables import position_of, preview
from fastlogit._data.text import check_one_type, check_text, count_words
from fastlogit._data.variables import ReadColumn
from fastlogit._typing import Floats


class ColumnSurvey(NamedTuple):
    n_present: int  # The number of rows with a value.
    total: float = 0.0  # The weighted sum of a number, if missing values are allowed.
    levels: frozenset[Level] | None = None  # A number has None.
    order: tuple[Level | None, ...] | None = None  # The order that the column's type declares.
    declared: bool = False  # Whether its type or the option makes it categorical, not a guess.
    weight: float = 0.0  # The weight of the rows in `total`.
    n_words: int = 0  # What `count_words` gives, for levels.
    is_list: bool = False
    n_entries: int = 0  # In all the lists together.
    counts: tuple[tuple[Level, int], ...] = ()  # How often each level occurs, for `min_count`.
    weightless: frozenset[Level] = frozenset()  # The levels that only rows of weight 0 have.

    @property
    def kind(self) -> str | None:
        """What it holds, or None for a column without values, which has no real type."""
        if not (self.n_present or self.levels):
            return None
        return "numbers" if self.levels is None else "lists" if self.is_list else "levels"

    def with_weight(self) -> frozenset[Level]:
        return (self.levels or frozenset()) - self.weightless


class Survey(NamedTuple):
    n_rows: int
    n_features: int
    labels: tuple[Any, ...] | None = None
    columns: tuple[ColumnSurvey, ...] = ()  # It may be empty if all are complete numbers.
    formula: Formula | None = None
    is_sparse: bool = False  # Whether most columns are stored without their zeros.

    @property
    def names(self) -> tuple[str, ...] | None:
        return None if self.labels is None else tuple(map(str, self.labels))

    def all_columns(self) -> tuple[ColumnSurvey, ...]:
        return self.columns or (ColumnSurvey(self.n_rows),) * self.n_features

    def kept_columns(self) -> Sequence[int]:
        """Those of the schema. A formula keeps all of an array's, which go by position."""
        if self.formula is None or (names := self.names) is None:
            return range(self.n_features)
        used = {operand.column for operand in self.formula.operands()}
        return [at for at, name in enumerate(names) if name in used] or [0]


def survey_column(
    column: ReadColumn, listed: bool, options: TableOptions, weights: Floats | None
) -> ColumnSurvey:
    if isinstance(column, Numbers):
        if options.missing == "error":
            return ColumnSurvey(len(column.values))
        present = ~np.isnan(column.values)
        with np.errstate(all="ignore"):  # An infinity is reported later, with its row.
            values = column.values if weights is None else column.values * weights
            total = float(values.sum(dtype=np.float64, where=present))
        n_present = int(np.count_nonzero(present))
        weight = n_present if weights is None else float(weights.sum(where=present))
        return ColumnSurvey(n_present, total=total, weight=weight)
    bags, column = (column, column.entries) if isinstance(column, Bags) else (None, column)
    n_present = len(column.codes) if bags is None else len(bags.indptr) - 1
    levels: frozenset[Any] = frozenset(column.levels)
    if None in levels:
        levels -= {None}
        is_missing = column.mapped([level is None for level in column.levels])
        by_row = is_missing if bags is None else np.bincount(bags.rows(), is_missing)
        n_present -= int(np.count_nonzero(by_row))
    counts: dict[Any, int] = {}
    if options.min_count > 1:
        by_code = np.bincount(column.mapped(list(range(len(column.levels)))))
        for level, count in zip(column.levels, by_code.tolist(), strict=True):
            counts[level] = counts.get(level, 0) + count
    weightless: frozenset[Any] = frozenset()
    if options.drop_reference and weights is not None and bags is None and not weights.all():
        held = np.bincount(column.mapped(list(range(len(column.levels)))), weights) > 0
        weightless = levels.difference(compress(column.levels, held))
    declared = listed or column.typed
    return ColumnSurvey(
        n_present,
        levels=levels,
        order=None if column.order is None else tuple(plain_levels(column.order())),
        declared=declared,
        n_words=n_present if declared or bags else count_words(column, n_present),
        is_list=bags is not None,
        n_entries=0 if bags is None else len(column.codes),
        counts=tuple(counts.items()),
        weightless=weightless,
    )


def merge_surveys(surveys: Iterable[Survey]) -> Survey:
    """The survey of all the batches' rows. The first batch with rows orders the columns."""
    merged = None
    for each in surveys:
        if merged is None or not merged.n_rows:
            merged = each
        elif each.n_rows:
            merged = _merge(merged, each)
    if merged is None:
        raise ValueError("The data has no batches.")
    return merged


def _merge(first: Survey, second: Survey) -> Survey:
    names, others = first.names, second.names
    if first.n_features != second.n_features or set(names or ()) != set(others or ()):
        before, after = (preview(s.labels) if s.labels else s.n_features for s in (first, second))
        raise ValueError(
            f"The batch at row {first.n_rows} has other columns ({after}) than the rows before it "
            f"({before})."
        )
    merged = first._replace(
        n_rows=first.n_rows + second.n_rows, is_sparse=first.is_sparse or second.is_sparse
    )
    if not first.columns and not second.columns:
        return merged
    added = second.all_columns()
    if names and others and names != others:
        by_name = dict(zip(others, added, strict=True))
        added = tuple(by_name[name] for name in names)
    columns = []
    for position, (old, new) in enumerate(zip(first.all_columns(), added, strict=True)):
        if old.kind is None or new.kind is None:
            columns.append(new if old.kind is None else old)
            continue
        if old.kind != new.kind:
            kinds = " and ".join(sorted((old.kind, new.kind), reverse=True))
            raise ValueError(
                f"X's {describe_column(names, position)} changes between {kinds} in the batch at "
                f"row {first.n_rows}."
            )
        columns.append(
            ColumnSurvey(
                n_present=old.n_present + new.n_present,
                total=old.total + new.total,
                levels=None if old.levels is None else old.levels.union(new.levels or ()),
                order=old.order if old.order == new.order else None,
                declared=old.declared or new.declared,
                weight=old.weight + new.weight,
                n_words=old.n_words + new.n_words,
                is_list=old.is_list,
                n_entries=old.n_entries + new.n_entries,
                counts=tuple((Counter(dict(old.counts)) + Counter(dict(new.counts))).items()),
                weightless=(old.weightless - new.with_weight())
                | (new.weightless - old.with_weight()),
            )
        )
    return merged._replace(columns=tuple(columns))


def features_from_survey(survey: Survey, options: TableOptions) -> list[Feature]:
    """One for each of the kept columns, with its terms not yet numbered."""
    names = survey.names
    references = {
        position_of(key, survey.labels, survey.n_features, "reference"): as_level(level)
        for key, level in (options.reference or {}).items()
    }
    features = []
    every_name, columns = names or numbered_names(survey.n_features), survey.all_columns()
    for position in survey.kept_columns():
        name, column = every_name[position], columns[position]
        has_missing = column.n_present < survey.n_rows
        if column.levels is None:
            if position in references:
                place = describe_column(names, position)
                raise ValueError(f"reference= names {place}, which is not categorical.")
            # The mean fills the gaps. With 0, a column far from 0, such as a year, would need a
            # huge coefficient on its indicator, and the penalty on that would bias the slope.
            mean = column.total / (column.weight or 1)
            fill = mean if abs(mean) < np.inf else 0.0
            features.append(Feature(name, has_missing=has_missing, fill=fill))
            continue
        place = describe_column(names, position)
        levels = _ordered_levels(column, place, name if names else position)
        if options.min_count > 1:
            counts = dict(column.counts)
            levels = [level for level in levels if counts[level] >= options.min_count]
        has_other, reference = len(levels) < len(column.levels), None
        if column.is_list and position in references:
            raise ValueError(f"reference= names {place}, whose lists need no reference level.")
        if options.drop_reference and levels and not column.is_list:
            first = next((level for level in levels if level not in column.weightless), levels[0])
            chosen = references.get(position, first)
            if chosen in column.weightless and chosen != first:
                raise ValueError(f"reference= gives {chosen!r} for {place}, but it has no weight.")
            if chosen not in levels:
                raise ValueError(
                    f"reference= gives {chosen!r} for {place}, whose levels are {preview(levels)}."
                )
            reference = levels.pop(levels.index(chosen))
        features.append(
            Feature(
                name,
                Levels(levels),
                reference,
                has_missing,
                has_other=has_other,
                is_list=column.is_list,
            )
        )
    return features


def _ordered_levels(column: ColumnSurvey, place: str, key: str | int) -> list[Any]:
    levels = column.levels or frozenset()
    check_one_type(levels, f"X's {place}")
    if column.order is not None:
        if len(column.order) == len(levels):  # It holds all the levels, so it holds each once.
            return list(column.order)
        return [level for level in dict.fromkeys(column.order) if level in levels]
    ordered: list[Any] = sorted(levels)
    if column.is_list:
        if not column.declared and (odd := [each for each in ordered if type(each) is float]):
            raise ValueError(
                f"X's {place} holds lists of fractions, such as {odd[0]!r}, and each would be a "
                f"level. Give a vector a column for each place, or pass categorical=[{key!r}]."
            )
    elif ordered and not column.declared:
        check_text(ordered, column.n_present, column.n_words, place, key)
    return ordered
