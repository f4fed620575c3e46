"""What a model file holds of a `Logit`."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._estimators.saved_state import Saved
from fastlogit._inference.estimate import Estimate
from fastlogit._inference.sandwich import COV_TYPES

# Each is the field of `Estimate` with that name.
_ESTIMATE = (
    Saved("theta", float, ("size",)),
    Saved("covariance", float, ("size", "size")),
    Saved("loss", float, low=0),
    Saved("null_loss", float, low=1e-300),
    Saved("n_obs", float, low=1e-300),
    Saved("n_rows", int, low=1),
    Saved("checksum", int, optional=True),
    Saved("cov_type", str),
    Saved("weighted", bool),
    Saved("has_offset", bool),
    Saved("excluded", bool, ("width",), optional=True),
    Saved("aliased", bool, ("width",), optional=True),
    Saved("flat", float, (None, "size"), optional=True),
    Saved("complete", bool),
    Saved("penalized_loss", float, optional=True),
    Saved("n_groups", int, low=2, optional=True),
    Saved("log_binomials", float, optional=True),
    Saved("saturated_loss", float),
)
_SELECTION = (
    Saved("method", str, optional=True),
    Saved("attributes", str, ("steps",), optional=True),
    Saved("figures", float, ("steps", 6), finite=False, optional=True),
)
_HELD = "_saved_"  # keeps a field apart from a parameter of the same name, such as cov_type
FIELDS = {
    prefix + each.attribute: each._replace(attribute=_HELD + each.attribute)
    for prefix, fields in (("", _ESTIMATE), ("selection_", _SELECTION))
    for each in fields
}


def flatten(model: Any) -> dict[str, Any]:
    selection = {
        each.attribute: getattr(model._selection, each.attribute, None) for each in _SELECTION
    }
    fields = model._estimate._asdict() | selection
    return {_HELD + name: value for name, value in fields.items()}


def gather(model: Any) -> None:
    """Move the loaded fields from the model's attributes to where they belong."""
    from fastlogit._inference.selection import Steps

    state = vars(model)
    fields = {each.attribute: state.pop(_HELD + each.attribute) for each in _ESTIMATE}
    found = Estimate(center=model._center, **fields)
    selection = [state.pop(_HELD + each.attribute) for each in _SELECTION]
    if len(found.theta) != len(model.coef_) * found.width or not np.array_equal(
        found.theta.reshape(-1, found.width)[:, 1:], model.coef_
    ):
        raise ValueError("theta does not agree with coef")
    if found.cov_type not in COV_TYPES:
        raise ValueError(f"cov_type is the unknown {found.cov_type!r:.60}")
    if sum(each is None for each in selection) not in (0, len(selection)):
        raise ValueError("the selection is incomplete")
    if selection[2] is not None and not (np.abs(selection[2][:, :2]) < 2**31).all():
        raise ValueError("the selection's steps are malformed")
    state.update(_estimate=found, _selection=None if selection[0] is None else Steps(*selection))
