"""From a survey and the options, or a formula, to a schema.

Knots, edges and the combinations that occur depend on what the survey found, so each takes a
further pass over the rows. A model without them takes none.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fastlogit._data.encoding import Combinations
from fastlogit._data.formulas import Formula, Operand
from fastlogit._data.inputs import TableOptions
from fastlogit._data.knots import given_transform, learn_transforms, needs_rows, without_empty_bins
from fastlogit._data.quantiles import Pass
from fastlogit._data.schema import Cross, Feature, Schema, describe_column
from fastlogit._data.survey import Survey, features_from_survey
from fastlogit._data.tables import position_of
from fastlogit._data.terms import combinations_in
from fastlogit._data.transforms import Step, Transform
from fastlogit._data.variables import ReadColumns, apply_transform, as_floats
from fastlogit._kernels.combinations import CombinationTable
from fastlogit._typing import Array, Codes, Floats
from fastlogit._warnings import warn

# What pandas' row index is called once it is read back: from CSV by pandas, from CSV by polars or
# PyArrow, and from Parquet or Arrow.
_SAVED_INDEXES = frozenset(("Unnamed: 0", "", "__index_level_0__"))

# Makes one pass over the rows. It reads each batch's columns as the schema says, calls the task on
# them, and gives the results. The task can be pickled.
Visit: TypeAlias = Callable[[Schema, Callable[[ReadColumns], Any]], Iterable[Any]]
# A function's name, the steps inside it, and the position of its column.
_Inner: TypeAlias = tuple[str, tuple[Step, ...], int]


def schema_from_survey(survey: Survey, options: TableOptions, visit: Visit) -> Schema:
    if not survey.n_rows:
        raise ValueError(
            f"X has 0 sample(s) (shape={(0, survey.n_features)}) while a minimum of 1 is required."
        )
    _warn_of_saved_index(survey)
    is_text = all(issubclass(each, str) for each in set(map(type, survey.labels or ())))
    schema = Schema(survey.n_features, survey.names, survey.n_features, text_labels=is_text)
    pairs = _pairs(survey, options.interactions)
    if not (survey.columns or pairs or options.reference or survey.formula):
        return schema
    features = features_from_survey(survey, options)
    schema = schema._replace(
        n_features=len(features),
        feature_names=survey.names and tuple([feature.name for feature in features]),
        features=tuple(features),
        interactions=tuple(map(Cross, pairs)),
        missing=options.missing,
        drop_reference=options.drop_reference,
        is_sparse=survey.is_sparse,
    )
    for first, second in pairs:
        if first == second and features[first].levels is not None:
            place = describe_column(survey.names, first)
            raise ValueError(f"interactions= crosses {place} with itself.")
    if survey.formula is not None:
        schema = _with_formula(schema, survey.formula, visit)
        if not options.is_penalized:  # A penalty gives an empty bin a coefficient.
            schema = _without_empty_bins(schema, visit)
    if options.is_penalized or options.min_count > 1:
        schema = _with_combinations(schema, options.min_count, visit)
    return schema.laid_out()


def _warn_of_saved_index(survey: Survey) -> None:
    """If the rows were sorted by y, their numbers give the answer away."""
    names, named = survey.names or (), survey.formula.named if survey.formula else ()
    for name in sorted(_SAVED_INDEXES.intersection(names).difference(named)):
        if not survey.formula or any(each.column == name for each in survey.formula.operands()):
            warn(
                f"X's column {name!r} looks like a row index that pandas saved, and the model uses "
                "it as a predictor. Drop it, or rename it if it really is one."
            )


def _pairs(survey: Survey, interactions: Sequence[Any] | None) -> list[tuple[int, int]]:
    pairs: dict[frozenset[int], tuple[int, int]] = {}
    for pair in () if interactions is None else interactions:
        if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
            raise ValueError(
                "interactions= takes pairs of columns, such as [('a', 'b')], but got "
                f"{pair!r}. To cross more, use formula=."
            )
        first, second = (
            position_of(key, survey.labels, survey.n_features, "interactions") for key in pair
        )
        pairs.setdefault(frozenset((first, second)), (first, second))
    return list(pairs.values())


def _with_formula(schema: Schema, formula: Formula, visit: Visit) -> Schema:
    """Add the formula's functions, main effects and crosses to a schema of its columns."""
    columns = {feature.name: at for at, feature in enumerate(schema.features)}
    functions: dict[Any, Operand] = {}
    for operand in formula.operands():
        if operand.is_derived:
            functions.setdefault(operand.meaning, operand)
    positions = {meaning: at for at, meaning in enumerate(functions, schema.n_features)}
    effects = [
        tuple(positions.get(each.meaning, columns[each.column]) for each in effect)
        for effect in formula.effects
    ]
    placed = [(each, columns[each.column]) for each in functions.values()]
    schema = schema._replace(
        derived=_derived(schema, placed, visit),
        main_effects=tuple(effect[0] for effect in effects if len(effect) == 1),
        response=formula.response,
        allows_intercept=formula.has_intercept,
    )
    operands = schema.operands()
    crosses = (
        Cross(effect, with_reference=_with_reference(effect, effects[:at], operands))
        for at, effect in enumerate(effects)
        if len(effect) > 1
    )
    return schema._replace(interactions=tuple(crosses))


def _with_reference(
    effect: tuple[int, ...], earlier: list[tuple[int, ...]], operands: Sequence[Feature]
) -> tuple[int, ...]:
    """The operands of a cross whose reference level needs terms, by R's rule.

    In `a:x`, the slope of x at a's reference level is left to the term `x`. Without that term,
    or one that crosses it with other categoricals, the cross must hold that slope itself.
    """

    def is_spanned(margin: set[int]) -> bool:
        extras = (set(other) - margin for other in earlier if margin.issubset(other))
        return any(
            all(operands[at].levels is not None and not operands[at].is_list for at in extra)
            for extra in extras
        )

    return tuple(
        at
        for at in effect
        if operands[at].reference is not None and not is_spanned(set(effect) - {at})
    )


def _derived(
    schema: Schema, functions: list[tuple[Operand, int]], visit: Visit
) -> tuple[Feature, ...]:
    """`functions` holds each one with the position of its column."""
    for operand, column in functions:
        if schema.features[column].levels is not None:
            raise ValueError(
                f"{operand.name} needs numbers, but column {operand.column!r} is read as levels. "
                "To use a column of numbers both ways, make a copy of it."
            )
    learning = [each for each in functions if needs_rows(each[0])]
    each_batch = _pass_over(schema, [(op.name, op.steps, at) for op, at in learning], visit)
    learned = iter(learn_transforms([operand for operand, _ in learning], each_batch))
    features = []
    for operand, column in functions:
        transform = next(learned) if (operand, column) in learning else given_transform(operand)
        features.append(Feature.of_function(operand.name, column, transform, schema.drop_reference))
    return tuple(features)


def _without_empty_bins(schema: Schema, visit: Visit) -> Schema:
    derived, functions, transforms = list(schema.derived), {}, []
    for at, each in enumerate(derived):
        if each.transform and each.transform.is_bins and each.column is not None:
            functions[at] = each.name, each.transform.steps, each.column
            transforms.append(each.transform)
    if not functions:
        return schema
    merged = without_empty_bins(transforms, _pass_over(schema, list(functions.values()), visit))
    for (at, (name, _, column)), transform in zip(functions.items(), merged, strict=True):
        derived[at] = Feature.of_function(name, column, transform, schema.drop_reference)
    return schema._replace(derived=tuple(derived))


def _pass_over(schema: Schema, functions: list[_Inner], visit: Visit) -> Pass:
    """It reads only the columns of these functions."""
    columns = tuple({column: None for _, _, column in functions})
    reading = schema._replace(main_effects=columns, interactions=(), derived=())
    return lambda task: visit(reading, partial(_on_inner_values, reading, functions, task))


def _on_inner_values(
    schema: Schema,
    functions: list[_Inner],
    task: Callable[[Sequence[Floats]], Any],
    read: ReadColumns,
) -> Any:
    """Call a task on the results of each function's steps, in the rows that have a value."""
    vectors = []
    for name, steps, column in functions:
        numbers, place = read.numbers(column), describe_column(schema.feature_names, column)
        missing = np.isnan(numbers) if schema.features[column].has_missing else None
        if missing is not None:  # They are filled for now, so that an error names the right row.
            numbers = np.where(missing, schema.features[column].fill, as_floats(numbers))
        values = as_floats(numbers)
        if steps or not np.isfinite(values).all():
            (values,) = apply_transform(Transform(steps), values, name, place, read.first_row)
        vectors.append(values if missing is None else values[~missing])
    return task(vectors)


def _with_combinations(schema: Schema, min_count: int, visit: Visit) -> Schema:
    """Give each cross of several categoricals the combinations that occur often enough."""
    crosses, operands = list(schema.interactions), schema.operands()
    sparse = []
    for at, cross in enumerate(crosses):
        if (width := len(cross.widths(operands, numeric=False))) > 1:
            crosses[at] = cross._replace(combinations=Combinations(np.empty((0, width), np.int32)))
            sparse.append(at)
    if not sparse:
        return schema
    # This schema has only those crosses, and its terms need no numbers.
    reading = schema._replace(interactions=tuple(crosses[at] for at in sparse), main_effects=())
    tallies = [_Tally() for _ in sparse]
    for found in visit(reading, partial(_count_combinations, reading)):
        for tally, (slots, counts) in zip(tallies, found, strict=True):
            tally.add(slots, counts)
    for at, tally in zip(sparse, tallies, strict=True):
        slots, counts = tally.totals()
        kept = slots if min_count == 1 else slots.compress(counts >= min_count, axis=0)
        ordered = kept.take(np.lexsort(np.ascontiguousarray(kept.T)), axis=0)
        combinations = Combinations(ordered, has_other=len(kept) < len(slots))
        crosses[at] = crosses[at]._replace(combinations=combinations)
    return schema._replace(interactions=tuple(crosses))


class _Tally:
    """The distinct combinations of some batches, and how often each occurs."""

    def __init__(self) -> None:
        self.parts: list[tuple[Codes, Array]] = []

    def add(self, slots: Codes, counts: Array) -> None:
        """Parts are merged once they outgrow the first, so the work is linear in all the rows."""
        self.parts.append((slots, counts))
        if sum(len(counts) for _, counts in self.parts) > 2 * len(self.parts[0][1]):
            self.totals()

    def totals(self) -> tuple[Codes, Array]:
        if len(self.parts) > 1:
            self.parts = [_distinct(*map(np.concatenate, zip(*self.parts, strict=True)))]
        return self.parts[0]


def _distinct(slots: Codes, counts: Array | None = None) -> tuple[Codes, Array]:
    table = CombinationTable(slots.shape[1], min(len(slots), 1000))
    totals = np.bincount(table.add(slots), counts)
    return table.combinations(), totals


def _count_combinations(schema: Schema, read: ReadColumns) -> list[tuple[Codes, Array]]:
    """For each cross, the combinations that occur and how often."""
    return [_distinct(combinations_in(read, schema, at)) for at in range(len(schema.interactions))]
