"""A fitted model as plain data: all that it takes to predict."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.encoding import NO_TERM, Variable, twins_of
from fastlogit._data.schema import Schema
from fastlogit._serving.json_values import LARGEST_EXACT_INTEGER
from fastlogit._typing import Floats
from fastlogit._warnings import CollinearityWarning, SeparationWarning

# Why the data may not determine a row's logit, and what a prediction then rests on.
UNDETERMINED = (
    (CollinearityWarning, "an aliased term, as in an empty cell, is taken as 0"),
    (SeparationWarning, "a diverging term is taken where the solver left it"),
)


class LinearModel(NamedTuple):
    """The logits are intercept + coef · (terms - center).

    `center` is 0 except at the terms that every row holds, which are numbers and their products.
    A scorer can therefore skip the terms that a row lacks.
    """

    schema: Schema
    classes: tuple[Any, ...]
    center: Floats  # (terms,)
    intercept: Floats  # (outputs,): two classes have one output, and more have one each.
    coef: Floats  # (outputs, terms)
    is_choice: bool = False  # Whether a row's chance is its share of e^logit among those offered.
    typical: Floats | None = None  # (terms,): what `explain` compares with; None means `center`.
    # (causes, 2, 1 + terms), for each of `UNDETERMINED`. With x = (1, terms - center), the data do
    # not determine a row's logit if |x · checks[cause, 0]| > |x| · checks[cause, 1]. None if they
    # determine every row's. With `is_choice`, rows are determined together if some one value is
    # that close to the sum of each.
    checks: Floats | None = None


def linear_model(schema: Schema, classes: list[Any], center: Floats, theta: Floats) -> LinearModel:
    """From θ as the kernels take it. The result shares no memory with the arguments."""
    by_output = theta.reshape(-1, schema.n_terms + 1)
    intercept, coef = by_output[:, 0].copy(), by_output[:, 1:].copy()
    kept = center.copy()
    if not schema.is_plain:  # The centres of the other terms move into the intercept.
        numeric = schema.encoding.numeric_terms()
        kept = np.zeros(schema.n_terms)
        kept[numeric] = center[numeric]
        intercept -= np.einsum("kt,t->k", coef, center - kept)
    return LinearModel(
        schema=schema, classes=tuple(classes), center=kept, intercept=intercept, coef=coef
    )


def exported_levels(variable: Variable) -> dict[Any, int]:
    """Each level's slot, and NO_TERM for the reference, by the value that C and ONNX are given.

    That is a float, unless the levels are text or too large for one, as 64-bit ids can be.
    """
    slots: dict[Any, int] = {level: slot for slot, level in enumerate(variable.levels or ())}
    if variable.reference is not None:
        slots[variable.reference] = NO_TERM
    slots = {twin: slots[level] for level, twin in twins_of(list(slots)).items()} | slots
    as_text = any(
        isinstance(level, str) or (isinstance(level, int) and abs(level) > LARGEST_EXACT_INTEGER)
        for level in slots
    )
    return {(str if as_text else float)(level): slot for level, slot in slots.items()}
