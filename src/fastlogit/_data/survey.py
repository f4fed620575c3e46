"""What a schema needs to know about some rows. Surveys of batches merge into one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.columns import Categories, Numbers, as_level, plain_levels
from fastlogit._data.schema import (
    Feature,
    Level,
    Levels,
    Schema,
    describe_column,
    lay_out,
    numbered_names,
)
from fastlogit._data.tables import position_of, preview
from fastlogit._data.text import check_text, count_words
from fastlogit._typing import Floats


class TableOptions(NamedTuple):
    categorical: Any = None  # The labels or positions of columns.
    interactions: Any = None  # Pairs of labels or positions.
    missing: str = "error"
    drop_reference: bool = False
    reference: Mapping[Any, Any] | None = None


class ColumnSurvey(NamedTuple):
    n_present: int  # The number of rows with a value.
    total: float = 0.0  # The weighted sum of a number, if missing values are allowed.
    levels: frozenset[Level] | None = None  # A number has None.
    order: tuple[Level | None, ...] | None = None  # The order that the column's type declares.
    declared: bool = False  # Whether its type or the option makes it categorical, not a guess.
    weight: float = 0.0  # The weight of the rows in `total`.
    n_words: int = 0  # What `count_words` gives, for levels.


class Survey(NamedTuple):
    n_rows: int
    n_features: int
    labels: tuple[Any, ...] | None = None
    columns: tuple[ColumnSurvey, ...] = ()  # It may be empty if all are complete numbers.

    @property
    def names(self) -> tuple[str, ...] | None:
        return None if self.labels is None else tuple(map(str, self.labels))

    def all_columns(self) -> tuple[ColumnSurvey, ...]:
        return self.columns or (ColumnSurvey(self.n_rows),) * self.n_features


def survey_column(
    column: Numbers | Categories, listed: bool, missing: str, weights: Floats | None
) -> ColumnSurvey:
    if isinstance(column, Numbers):
        if missing == "error":
            return ColumnSurvey(len(column.values))
        present = ~np.isnan(column.values)
        with np.errstate(all="ignore"):  # An infinity is reported later, with its row.
            values = column.values if weights is None else column.values * weights
            total = float(values.sum(dtype=np.float64, where=present))
        n_present = int(np.count_nonzero(present))
        weight = n_present if weights is None else float(weights.sum(where=present))
        return ColumnSurvey(n_present, total=total, weight=weight)
    n_present = len(column.codes)
    if None in column.levels:
        n_present -= int(column.mapped([level is None for level in column.levels]).sum())
    levels = frozenset[Any](column.levels) - {None}
    order = None if column.order is None else tuple(plain_levels(column.order()))
    declared = listed or column.typed
    n_words = n_present if declared else count_words(column, n_present)
    return ColumnSurvey(n_present, levels=levels, order=order, declared=declared, n_words=n_words)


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
    merged = first._replace(n_rows=first.n_rows + second.n_rows)
    if not first.columns and not second.columns:
        return merged
    added = second.all_columns()
    if names and others and names != others:
        by_name = dict(zip(others, added, strict=True))
        added = tuple(by_name[name] for name in names)
    columns = []
    for position, (old, new) in enumerate(zip(first.all_columns(), added, strict=True)):
        if not old.n_present or not new.n_present:  # A column without values has no real type.
            columns.append(old if old.n_present else new)
            continue
        if (old.levels is None) != (new.levels is None):
            raise ValueError(
                f"X's {describe_column(names, position)} changes between numbers and levels in the "
                f"batch at row {first.n_rows}."
            )
        columns.append(
            ColumnSurvey(
                n_present=old.n_present + new.n_present,
                total=old.total + new.total,
                levels=old.levels and new.levels and old.levels | new.levels,
                order=old.order if old.order == new.order else None,
                declared=old.declared or new.declared,
                weight=old.weight + new.weight,
                n_words=old.n_words + new.n_words,
            )
        )
    return merged._replace(columns=tuple(columns))


def schema_from_survey(survey: Survey, options: TableOptions) -> Schema:
    schema = _lay_out_survey(survey, options)
    is_text = all(issubclass(each, str) for each in set(map(type, survey.labels or ())))
    return schema if is_text else schema._replace(text_labels=False)


def _lay_out_survey(survey: Survey, options: TableOptions) -> Schema:
    if not survey.n_rows:
        raise ValueError(
            f"X has 0 sample(s) (shape={(0, survey.n_features)}) while a minimum of 1 is required."
        )
    names = survey.names
    pairs = _pairs(survey, options.interactions)
    if not survey.columns and not pairs and not options.reference:
        return Schema(survey.n_features, names, survey.n_features)
    references = {
        position_of(key, survey.labels, survey.n_features, "reference"): as_level(level)
        for key, level in (options.reference or {}).items()
    }
    features = []
    columns = zip(names or numbered_names(survey.n_features), survey.all_columns(), strict=True)
    for position, (name, column) in enumerate(columns):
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
        reference = None
        if options.drop_reference and levels:
            chosen = references.get(position, levels[0])
            if chosen not in column.levels:
                raise ValueError(
                    f"reference= gives {chosen!r} for {place}, whose levels are {preview(levels)}."
                )
            reference = levels.pop(levels.index(chosen))
        features.append(
            Feature(name, levels=Levels(levels), reference=reference, has_missing=has_missing)
        )
    for first, second in pairs:
        if first == second and features[first].levels is not None:
            raise ValueError(f"interactions= crosses {describe_column(names, first)} with itself.")
    return lay_out(
        features,
        pairs,
        named=names is not None,
        missing=options.missing,
        drop_reference=options.drop_reference,
    )


def _ordered_levels(column: ColumnSurvey, place: str, key: str | int) -> list[Any]:
    levels = column.levels or frozenset()
    check_one_type(levels, f"X's {place}")
    if column.order is not None:
        return [level for level in dict.fromkeys(column.order) if level in levels]
    ordered: list[Any] = sorted(levels)
    if ordered and not column.declared:
        check_text(ordered, column.n_present, column.n_words, place, key)
    return ordered


def check_one_type(levels: Iterable[Any], subject: str) -> None:
    types = set(map(type, levels))
    if str in types and len(types) > 1:
        texts = sorted(level for level in levels if isinstance(level, str))
        number = min(level for level in levels if not isinstance(level, str))
        raise ValueError(
            f"{subject} mixes numbers, such as {number!r}, with text ({preview(texts, 3)}). "
            "Convert it to one or the other."
        )


def _pairs(survey: Survey, interactions: Sequence[Any] | None) -> list[tuple[int, int]]:
    pairs: dict[frozenset[int], tuple[int, int]] = {}
    for pair in () if interactions is None else interactions:
        if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
            raise ValueError(
                f"interactions= takes pairs of columns, such as [('a', 'b')], but got {pair!r}."
            )
        first, second = (
            position_of(key, survey.labels, survey.n_features, "interactions") for key in pair
        )
        pairs.setdefault(frozenset((first, second)), (first, second))
    return list(pairs.values())
