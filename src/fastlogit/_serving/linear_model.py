"""A fitted model as plain data: all that it takes to predict."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.schema import Feature, Schema
from fastlogit._typing import Floats


class LinearModel(NamedTuple):
    """The logits are intercept + coef · (terms - center).

    `center` is 0 but at the terms that every row holds: numbers, and products of two numbers.
    """

    schema: Schema
    classes: tuple[Any, ...]
    center: Floats  # (terms,)
    intercept: Floats  # (outputs,): one for two classes, else one a class
    coef: Floats  # (outputs, terms)


def linear_model(schema: Schema, classes: list[Any], center: Floats, theta: Floats) -> LinearModel:
    """From θ as the kernels take it. The result shares no memory with the arguments."""
    lines = theta.reshape(-1, schema.n_terms + 1)
    intercept, coef = lines[:, 0].copy(), lines[:, 1:].copy()
    if schema.is_plain:
        return LinearModel(schema, tuple(classes), center.copy(), intercept, coef)
    features = schema.features
    held = [each.start for each in features if each.levels is None] + [
        pair.start
        for pair in schema.interactions
        if features[pair.first].levels is features[pair.second].levels is None
    ]
    kept = np.zeros(schema.n_terms)
    kept[held] = center[held]
    intercept -= np.einsum("kt,t->k", coef, center - kept)
    return LinearModel(schema, tuple(classes), kept, intercept, coef)


def exported_levels(feature: Feature) -> dict[Any, int]:
    """Each level's slot, and -1 for the reference, by the value that C and ONNX are given.

    That is a float, unless the levels are text or too large for one, as 64-bit ids can be.
    """
    slots: dict[Any, int] = {level: slot for slot, level in enumerate(feature.levels or ())}
    if feature.reference is not None:
        slots[feature.reference] = -1
    as_text = any(
        isinstance(level, str) or (isinstance(level, int) and abs(level) > 2**53) for level in slots
    )
    return {(str if as_text else float)(level): slot for level, slot in slots.items()}
