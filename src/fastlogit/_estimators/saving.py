"""An estimator to a model file and back."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

import fastlogit
from fastlogit._estimators.base import LinearClassifier
from fastlogit._estimators.saved_state import Saved
from fastlogit._estimators.training import count_outputs
from fastlogit._serving import json_values, model_file
from fastlogit._serving.files import Path
from fastlogit._serving.json_values import decode_value, expect, members

# All that a file can ask to be built
ESTIMATORS = ("LogisticRegression", "LogisticRegressionCV", "SGDLogisticRegression", "Logit")
COEFFICIENTS = {
    "coef": Saved("coef_", float, ("outputs", "terms")),
    "intercept": Saved("intercept_", float, ("outputs",)),
    "center": Saved("_center", float, ("terms",)),
}


def save(model: LinearClassifier, path: Path) -> None:
    kind: Any = next(each for each in type(model).__mro__ if each.__name__ in ESTIMATORS)
    state = model._state()
    document = {
        "estimator": kind.__name__,
        "written_by": fastlogit.__version__,
        "parameters": {
            name: json_values.encode_parameter(getattr(model, name)) for name in kind._defaults()
        },
        "schema": model_file.encode_schema(model._schema),
        "classes": model_file.encode_classes(model.classes_),
        **{
            key: _encode(getattr(model, each.attribute), each) for key, each in COEFFICIENTS.items()
        },
        "state": {key: _encode(state[each.attribute], each) for key, each in kind._saved.items()},
    }
    model_file.write_document(path, document)


def load(path: Path) -> Any:
    """The estimator that `save` wrote. No code is run, and a bad file is a ValueError."""
    name = os.fspath(path)
    try:
        return _build(model_file.read_document(path))
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"Cannot load {name!r}: {str(error).rstrip('.')}.") from None


def _build(document: Any) -> LinearClassifier:
    keys = ("estimator", "written_by", "parameters", "schema", "classes", "state", *COEFFICIENTS)
    name, _, parameters, schema, classes, state, *coefficients = members(document, "model", *keys)
    if name not in ESTIMATORS:
        raise ValueError(f"it holds the unknown estimator {name!r:.60}")
    model: LinearClassifier = getattr(fastlogit, name)()
    expect(parameters, "parameters", dict)
    model.set_params(**{key: decode_value(value, key) for key, value in parameters.items()})
    schema, classes = model_file.decode_schema(schema), model_file.decode_classes(classes)
    sizes = {
        "outputs": count_outputs(classes),
        "classes": len(classes),
        "features": schema.n_features,
        "terms": schema.n_terms,
        "width": schema.n_terms + 1,
    }
    values = coefficients + members(state, "state", *model._saved)
    fields = [*COEFFICIENTS.items(), *model._saved.items()]
    for (key, field), value in zip(fields, values, strict=True):
        vars(model)[field.attribute] = _decode(value, key, field, sizes)
    vars(model).update(_schema=schema, classes_=classes)
    model._restore()
    return model


def _encode(value: Any, field: Saved) -> Any:
    if value is None:
        return None
    if field.shape == () or (isinstance(field.shape, list) and np.ndim(value) == 0):
        return json_values.encode_value(field.kind(value))
    if field.kind is str:
        return [str(each) for each in value]
    return json_values.encode_array(np.asarray(value, field.kind))


def _decode(value: Any, key: str, field: Saved, sizes: dict[str, int]) -> Any:
    if value is None and field.optional:
        return None
    shapes = field.shape if isinstance(field.shape, list) else [field.shape]
    shape: tuple[int, ...]
    if () in shapes and not (type(value) is dict and "shape" in value):
        value, shape = expect(decode_value(value, key), key, field.kind), ()
    elif field.kind is str:
        shape = (len([expect(each, key, str) for each in expect(value, key, list)]),)
    else:
        value = json_values.decode_array(value, key)
        shape = value.shape
        if value.dtype != field.kind or not shape:
            raise ValueError(f"{key} must be an array of {field.kind.__name__}")
    if not any(_fits(shape, wanted, sizes) for wanted in shapes):
        wanted = tuple(
            sizes.get(size, size) if isinstance(size, str) else size for size in shapes[0]
        )
        raise ValueError(f"{key} has shape {shape}, but the model needs {wanted}")
    if field.kind is float and field.finite and not np.isfinite(value).all():
        raise ValueError(f"{key} must be finite")
    if field.kind is int and not shape and abs(value) >= 2**128:
        raise ValueError(f"{key} is far too large")
    if (field.low, field.high) != (-np.inf, np.inf):
        outside = (value < field.low) | (value > field.high)
        if outside.any() if shape else outside:
            raise ValueError(f"{key} must be from {field.low} to {field.high}")
    return value


def _fits(
    shape: tuple[int, ...], wanted: tuple[int | str | None, ...], sizes: dict[str, int]
) -> bool:
    """Whether a shape is the wanted one. If it is, names that are new join `sizes`."""
    known = dict(sizes)
    fits = len(shape) == len(wanted) and all(
        size is None or found == (known.setdefault(size, found) if isinstance(size, str) else size)
        for found, size in zip(shape, wanted, strict=True)
    )
    if fits:
        sizes.update(known)
    return fits
