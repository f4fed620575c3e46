"""A fitted state to a model file, and back with every field checked."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from math import inf, isfinite
from typing import Any, NamedTuple

import numpy as np

from fastlogit._kernels.encode import is_within
from fastlogit._serving import json_values, model_file
from fastlogit._serving.fields import Field, FittedState
from fastlogit._serving.files import PathOrFile
from fastlogit._serving.json_values import decode_value, expect, members
from fastlogit._serving.schema_file import decode_schema, encode_schema
from fastlogit._serving.versions import upgrade
from fastlogit._sources.arguments import count_outputs
from fastlogit._typing import Floats
from fastlogit._version import __version__

COEFFICIENTS = {
    "coef": Field(float, ("outputs", "terms")),
    "intercept": Field(float, ("outputs",)),
    "center": Field(float, ("terms",)),
}
_KEYS = ("estimator", "written_by", "parameters", "schema", "classes", "state", *COEFFICIENTS)


class SavedModel(NamedTuple):
    estimator: str  # the name of one of fastlogit's own classes
    parameters: dict[str, Any]
    fitted: FittedState


def write_model(path: PathOrFile, saved: SavedModel, fields: Mapping[str, Field]) -> None:
    """`fields` declares the estimator's state."""
    fitted = saved.fitted
    model = {
        "estimator": saved.estimator,
        "written_by": __version__,
        "parameters": {
            name: json_values.encode_parameter(name, value)
            for name, value in saved.parameters.items()
        },
        "schema": encode_schema(fitted.schema),
        "classes": model_file.encode_classes(fitted.classes),
        **{name: _encode(getattr(fitted, name), each, True) for name, each in COEFFICIENTS.items()},
        "state": {name: _encode(fitted.state[name], each) for name, each in fields.items()},
    }
    model_file.write_document(path, model)


def read_model(path: PathOrFile, fields_of: Callable[[str], Mapping[str, Field]]) -> SavedModel:
    """`fields_of` declares an estimator's state, given its name. Errors are phrases."""
    model, version = model_file.read_document(path)
    members(model, "model", *_KEYS)
    fields = fields_of(expect(model["estimator"], "estimator", str))
    parameters, state = (expect(model[key], key, dict) for key in ("parameters", "state"))
    decoded = {
        "parameters": {name: decode_value(value, name) for name, value in parameters.items()},
        "classes": model_file.decode_classes(model["classes"]),
        **{name: _decode(model[name], name) for name in COEFFICIENTS},
        "state": {name: _decode(value, name) for name, value in state.items()},
    }
    model = upgrade(model | decoded, version)
    for name, value in model["state"].items():  # Tools such as jq write 1.0 as 1.
        if type(value) is int and name in fields and fields[name].kind is float:
            model["state"][name] = float(value)
    fitted = fitted_state_of(model, trusted=False)
    sizes = {
        "outputs": count_outputs(fitted.classes),
        "classes": len(fitted.classes),
        "features": fitted.schema.n_features,
        "terms": fitted.schema.n_terms,
        "width": fitted.schema.n_terms + 1,
    }
    if fitted.schema.offset_sign and sizes["outputs"] > 1:
        raise ValueError("an offset needs two classes")
    members(fitted.state, "state", *fields)
    for declared, values in ((COEFFICIENTS, model), (fields, fitted.state)):
        for name, field in declared.items():
            sizes = _check(values[name], name, field, sizes)
    return SavedModel(estimator=model["estimator"], parameters=model["parameters"], fitted=fitted)


def fitted_state_of(model: dict[str, Any], trusted: bool) -> FittedState:
    """From what `upgrade` returns. See `decode_schema` for `trusted`."""
    return FittedState(
        schema=decode_schema(model["schema"], trusted),
        classes=model["classes"],
        coef=model["coef"],
        intercept=model["intercept"],
        center=model["center"],
        state=model["state"],
    )


def _encode(value: Any, field: Field, is_readable: bool = False) -> Any:
    if value is None:
        return None
    if not field.shape:
        return json_values.encode_value(field.kind(value))
    if field.kind is str:
        return [str(each) for each in value]
    return json_values.encode_array(np.asarray(value, field.kind), is_readable)


def _decode(value: Any, name: str) -> Any:
    if type(value) is dict and "shape" in value:
        return json_values.decode_array(value, name)
    return decode_value(value, name)


def _is_finite(value: float | Floats) -> bool:
    return isfinite(value) if isinstance(value, float) else is_within(value, sys.float_info.max)


def _check(value: Any, name: str, field: Field, sizes: dict[str, int]) -> dict[str, int]:
    """Refuse a value that its field does not allow. Returns `sizes`, with any that it settles."""
    if value is None and field.optional:
        return sizes
    shape: tuple[int, ...] = ()
    if not field.shape:
        expect(value, name, field.kind)
    elif field.kind is str:
        shape = (len([expect(each, name, str) for each in expect(value, name, list)]),)
    elif isinstance(value, np.ndarray) and value.dtype == field.kind:
        shape = value.shape
    else:
        raise ValueError(f"{name} must be an array of {field.kind.__name__}")
    if field.shape:
        pairs = zip(field.shape, shape, strict=False)
        sizes = {size: found for size, found in pairs if type(size) is str} | sizes
        wanted = tuple(
            [sizes.get(size, size) if type(size) is str else size for size in field.shape]
        )
        if shape != wanted and (
            len(shape) != len(wanted)
            or any(size not in (None, found) for size, found in zip(wanted, shape, strict=True))
        ):
            raise ValueError(f"{name} has shape {shape}, but the model needs {wanted}")
    if field.kind is float and field.finite and not _is_finite(value):
        raise ValueError(f"{name} must be finite")
    if field.kind is int and not shape and abs(value) >= 2**128:
        raise ValueError(f"{name} is far too large")
    if field.low > -inf or field.high < inf:
        is_outside = (value < field.low) | (value > field.high)
        if np.count_nonzero(is_outside) if field.shape else is_outside:
            raise ValueError(f"{name} must be from {field.low} to {field.high}")
    return sizes
