"""The record of a stepwise selection, which the chosen model keeps."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastlogit._serving.fields import Field
from fastlogit._typing import Floats

# What a model file holds of `Steps`. All are null for a model that was not selected.
STEPS_FIELDS = {
    "selection_method": Field(str, optional=True),
    "selection_attributes": Field(str, ("steps",), optional=True),
    "selection_figures": Field(float, ("steps", 6), finite=False, optional=True),
}


# Pickles of release 0.1.0 name this class in `selection`, and give its fields by position.
class Steps(NamedTuple):
    method: str
    attributes: list[str]  # that each step moved
    figures: Floats  # of each step: 1 if it added, df, χ², p, and the AIC and BIC after it


def encode_steps(steps: Steps | None) -> dict[str, Any]:
    """The values of `STEPS_FIELDS`."""
    return dict(zip(STEPS_FIELDS, steps or (None, None, None), strict=True))


def decode_steps(state: dict[str, Any]) -> Steps | None:
    method, attributes, figures = (state[name] for name in STEPS_FIELDS)
    return None if method is None else Steps(method=method, attributes=attributes, figures=figures)


def check_loaded_steps(state: dict[str, Any]) -> None:
    """Refuse what a file's fields allow one by one, but no selection can give."""
    if len({state[name] is None for name in STEPS_FIELDS}) > 1:
        raise ValueError("the selection is incomplete")
    figures = state["selection_figures"]
    if figures is not None and not (np.abs(figures[:, :2]) < 2**31).all():
        raise ValueError("the selection's steps are malformed")
