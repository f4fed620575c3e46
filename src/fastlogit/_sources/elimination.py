"""Turns the rows that were read into those of a model with strata or absorbed effects."""

from __future__ import annotations

from typing import Any

from fastlogit._sources.absorbing import Absorption, absorbed_columns
from fastlogit._sources.arguments import Arguments
from fastlogit._sources.source import Block
from fastlogit._sources.strata import stratify
from fastlogit._sources.training import ReadOptions, Training, read_in_memory


def eliminate_groups(training: Training) -> tuple[Training, Absorption | None]:
    """The result has a `GroupedSource` and, for absorbed effects, the narrow schema."""
    block = training.source
    assert isinstance(block, Block)
    if len(training.classes) > 2:
        user = "absorb=" if training.strata is None else "ConditionalLogit"
        advice = "List those columns in categorical= instead."
        if training.strata is not None:
            advice = "Give each option a row of its own, and let y say whether it was chosen."
        raise ValueError(
            f"Only binary classification is supported by {user}, but y has "
            f"{len(training.classes)} classes. {advice}"
        )
    if training.strata is not None:
        n_strata, codes = training.strata
        return training._replace(source=stratify(block, codes, n_strata)), None
    absorption = Absorption(block, training.schema, training.absorbed)
    return training._replace(schema=absorption.schema, source=absorption.source), absorption


def with_fitted_references(
    training: Training, arguments: Arguments, options: ReadOptions
) -> Training:
    """The same rows, read again if an absorbed column's reference level would be set aside.

    Such a level has no finite effect, so new levels could not count as it. The first level that is
    fitted takes its place, unless the user has named it.
    """
    _, absorption = eliminate_groups(training)
    assert absorption is not None
    source, given = absorption.source, options.table.reference or {}
    keys = absorbed_columns(arguments.X, options.absorb, options.table.formula)
    named, moved = absorbed_columns(arguments.X, list(given), None), dict[Any, Any]()
    for feature, totals in zip(
        absorption.features, source.by_effect(source.level_weights), strict=True
    ):
        if totals[0] or feature.reference is None:
            continue
        fitted = [
            each for each, total in zip(feature.levels or (), totals[1:], strict=False) if total
        ]
        if feature.name in named or not fitted:
            advice = f"Name one that is fitted, such as {fitted[0]!r}" if fitted else "All are"
            raise ValueError(
                f"unseen='reference' needs a finite effect for the reference of {feature.name!r}, "
                f"but the group {feature.reference!r} is predicted perfectly, and so set aside. "
                f"{advice}."
            )
        moved[keys[feature.name]] = fitted[0]
    if not moved:
        return training
    table = options.table._replace(reference={**given, **moved})
    return read_in_memory(arguments, options._replace(table=table))
