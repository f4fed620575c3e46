"""What pickles hold: the state of a model file, in dicts, lists, arrays and bytes.

An estimator's state is a dict of the user's own attributes, with one more entry, `KEY`. That holds
the version and the fields of a model file's "model". So a pickle names no private class, and
`versions.upgrade` serves it as it serves a file. Unlike a file, it keeps parameters that are not
data, and it is not checked: a pickle can run any code anyway.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastlogit._serving.fields import FittedState
from fastlogit._serving.json_values import Omitted
from fastlogit._serving.linear_model import LinearModel
from fastlogit._serving.packing import pack_arrays, unpack_arrays
from fastlogit._serving.saving import fitted_state_of
from fastlogit._serving.schema_file import decode_schema, encode_schema
from fastlogit._serving.versions import VERSION, check_version, upgrade

KEY = "fastlogit model"  # no attribute's name has a space


class Contents(NamedTuple):
    """All that an estimator holds."""

    estimator: str  # the name of one of fastlogit's own classes
    parameters: dict[str, Any]
    fitted: FittedState | None
    attributes: dict[str, Any]  # any others, which the user or a subclass has set


def encode_pickle(contents: Contents) -> dict[str, Any]:
    parameters, fitted = contents.parameters, contents.fitted
    omitted = {}
    if Omitted in map(type, parameters.values()):
        omitted = {name: each.name for name, each in parameters.items() if type(each) is Omitted}
        parameters = {name: each for name, each in parameters.items() if name not in omitted}
    model: dict[str, Any] = {
        "version": VERSION,
        "estimator": contents.estimator,
        "parameters": parameters,
        "omitted": omitted,
    }
    if fitted is not None:
        schema, classes, coef, intercept, center, state = fitted
        model |= pack_arrays({"coef": coef, "intercept": intercept, "center": center})
        model["schema"], model["state"] = encode_schema(schema, trusted=True), pack_arrays(state)
        is_bytes = not classes.dtype.hasobject
        model["classes"] = [classes.tobytes(), classes.dtype.str] if is_bytes else classes
    return contents.attributes | {KEY: model}


def decode_pickle(state: dict[str, Any], estimator: str) -> Contents:
    attributes = dict(state)
    if KEY in attributes:
        model = attributes.pop(KEY)
    else:
        model, attributes = _from_first_release(attributes, estimator)
    _check_pickle_version(model["version"])
    model = unpack_arrays(model)
    if "state" in model:
        model["state"] = unpack_arrays(model["state"])
        if type(model["classes"]) is list:
            model["classes"] = np.frombuffer(*model["classes"]).copy()
    if model["omitted"]:
        omitted = {name: Omitted(kind) for name, kind in model["omitted"].items()}
        model["parameters"] = model["parameters"] | omitted
    model = upgrade(model, model["version"])
    return Contents(
        estimator=estimator,
        parameters=model["parameters"],
        fitted=fitted_state_of(model, trusted=True) if "state" in model else None,
        attributes=attributes,
    )


def encode_linear_model(model: LinearModel) -> dict[str, Any]:
    """What a scorer's pickle holds: the fields that every model file has for predicting."""
    return model._asdict() | {
        "version": VERSION,
        "schema": encode_schema(model.schema, trusted=True),
    }


def decode_linear_model(state: dict[str, Any]) -> LinearModel:
    _check_pickle_version(state["version"])
    state = upgrade(state, state["version"])
    return LinearModel(
        schema=decode_schema(state["schema"], trusted=True),
        classes=state["classes"],
        center=state["center"],
        intercept=state["intercept"],
        coef=state["coef"],
        is_choice=state.get("is_choice", False),  # Version 1 lacks it.
        typical=state.get("typical"),
        checks=state.get("checks"),
    )


def _check_pickle_version(version: int) -> None:
    try:
        check_version(version)
    except ValueError as error:
        raise ValueError(f"Cannot open the pickle: {error}.") from None


# The attributes of release 0.1.0 that are fields of version 1, once stripped of underscores.
_FIRST_RELEASE = (
    *("n_iter_", "converged_", "history_", "_curvature", "_class_weights"),
    *("alpha_", "l1_ratio_", "l1_ratios_", "alphas_", "coefs_path_", "intercepts_path_", "scores_"),
)


def _from_first_release(
    attributes: dict[str, Any], estimator: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Release 0.1.0 pickled an estimator's `__dict__`. Part it into version 1 and the rest.

    The parameters stay among the rest. Those pickles name the estimators' modules, the records of
    `_data.schema`, `Estimate` and `Steps`, so these must stay importable from where they were.
    """
    model = {"version": 1, "estimator": estimator, "parameters": {}, "omitted": {}}
    if "_schema" not in attributes:
        return model, attributes
    rest = dict(attributes)
    own = _FIRST_RELEASE if estimator == "LogisticRegressionCV" else _FIRST_RELEASE[:5]
    state = {name.strip("_"): rest.pop(name) for name in own if name in rest}
    if estimator == "SGDLogisticRegression":  # its coefficients follow from its state
        held = [name for name in rest if name.startswith("_saved_")]
        state |= {name.removeprefix("_saved_"): rest.pop(name) for name in held}
    if estimator == "Logit":
        state |= rest.pop("_estimate")._asdict()
        steps = rest.pop("_selection") or (None, None, None)
        names = ("selection_method", "selection_attributes", "selection_figures")
        state |= dict(zip(names, steps, strict=True))
    model |= {name.strip("_"): rest.pop(name, None) for name in ("coef_", "intercept_", "_center")}
    model |= {"schema": encode_schema(rest.pop("_schema"), True), "classes": rest.pop("classes_")}
    return model | {"state": state}, rest
