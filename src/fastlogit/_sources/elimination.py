"""Turns the rows that were read into those of a model with strata or absorbed effects."""

from __future__ import annotations

from fastlogit._sources.absorbing import Absorption
from fastlogit._sources.source import Block
from fastlogit._sources.strata import stratify
from fastlogit._sources.training import Training


def eliminate_groups(training: Training) -> tuple[Training, Absorption | None]:
    """The result has a `GroupedSource` and, for absorbed effects, the narrow schema."""
    block = training.source
    assert isinstance(block, Block)
    if len(training.classes) > 2:
        user = "absorb=" if training.strata is None else "ConditionalLogit"
        raise ValueError(
            f"Only binary classification is supported by {user}, but y has "
            f"{len(training.classes)} classes."
        )
    if training.strata is not None:
        n_strata, codes = training.strata
        return training._replace(source=stratify(block, codes, n_strata)), None
    absorption = Absorption(block, training.schema, training.absorbed)
    return training._replace(schema=absorption.schema, source=absorption.source), absorption
