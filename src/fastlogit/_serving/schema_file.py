"""The schema in a model file or a pickle. docs/model-file.md gives the format.

A field that has its default is left out, so a schema of version 1 is also one of version 2.
"""

from __future__ import annotations

from itertools import pairwise
from math import inf, isfinite
from typing import Any

import numpy as np

from fastlogit._data.encoding import MOST_OPERANDS, Combinations
from fastlogit._data.schema import Cross, Feature, Levels, Schema, numbered_names
from fastlogit._data.transforms import STEP_ARGUMENTS, Step, Transform
from fastlogit._serving.json_values import (
    decode_array,
    decode_value,
    encode_array,
    encode_value,
    expect,
    is_plain_list,
    members,
)

_SCHEMA_DEFAULTS: dict[str, Any] = {
    "text_labels": True,
    "functions": [],
    "main_effects": None,
    "response": None,
    "allows_intercept": True,
    "offset_sign": 0,
    "sparse": False,
}
_LEVELS_DEFAULTS = {"other_term": False, "list": False}
_CROSS_DEFAULTS: dict[str, Any] = {"with_reference": [], "combinations": None, "other_term": False}


def _without(defaults: dict[str, Any], *values: Any) -> dict[str, Any]:
    """The fields whose values, given in the order of `defaults`, are not the default."""
    pairs = zip(defaults.items(), values, strict=True)
    return {key: value for (key, default), value in pairs if value != default}


def _members(value: Any, name: str, defaults: dict[str, Any], *keys: str) -> list[Any]:
    """The values of `keys`, and then those of the fields that have defaults."""
    return members(defaults | expect(value, name, dict), name, *keys, *defaults)


def encode_schema(schema: Schema, trusted: bool = False) -> dict[str, Any]:
    """`trusted` is for a pickle, which takes arrays as they are, and many texts as one."""
    return {
        "n_columns": schema.n_features,
        "names": None if schema.feature_names is None else _listed(schema.feature_names, trusted),
        "columns": [_encode_column(each, trusted) for each in schema.features] or None,
        "interactions": [_encode_cross(each, trusted) for each in schema.interactions],
        "missing": schema.missing,
        "unseen": "error" if schema.drop_reference else "zero",
    } | _without(
        _SCHEMA_DEFAULTS,
        schema.text_labels,
        [_encode_function(each) for each in schema.derived],
        None if schema.main_effects is None else list(schema.main_effects),
        schema.response,
        schema.allows_intercept,
        schema.offset_sign,
        schema.is_sparse,
    )


def _listed(values: tuple[Any, ...], trusted: bool) -> list[Any] | str:
    """Pickling many texts one by one takes five times as long as joining and splitting them."""
    if trusted and values and type(values[0]) is str:
        text = "\0".join(values)
        if text.count("\0") == len(values) - 1:
            return text
    listed = list(values)
    return listed if trusted or is_plain_list(listed) else list(map(encode_value, listed))


def _unlisted(value: list[Any] | str) -> list[Any]:
    return value.split("\0") if isinstance(value, str) else value


def _encode_column(feature: Feature, trusted: bool) -> dict[str, Any] | None:
    _, levels, reference, has_missing, fill, _, _, has_other, is_list, _, _ = feature
    if levels is None:
        if not (has_missing or fill):
            return None
        return {"missing_term": bool(has_missing), "fill": fill if trusted else encode_value(fill)}
    column = {
        "missing_term": bool(has_missing),
        "levels": _listed(levels, trusted),
        "reference": reference if trusted else encode_value(reference),
    }
    if has_other or is_list:
        column |= _without(_LEVELS_DEFAULTS, has_other, is_list)
    return column


def _encode_function(feature: Feature) -> dict[str, Any]:
    assert feature.transform is not None
    steps, breaks, origins, polynomials = feature.transform
    return {
        "name": feature.name,
        "column": feature.column,
        "steps": [[function, *encode_value(list(arguments))] for function, arguments in steps],
        "breaks": encode_value(list(breaks)),
        "origins": encode_value(list(origins)),
        "polynomials": encode_value(np.array(polynomials).tolist()),
        "reference": feature.reference is not None,
    }


def _encode_cross(cross: Cross, trusted: bool) -> list[int] | dict[str, Any]:
    operands, known = list(map(int, cross.operands)), cross.combinations
    further = _without(
        _CROSS_DEFAULTS,
        list(cross.with_reference),
        known and ({"array": known.slots} if trusted else encode_array(known.slots, True)),
        known is not None and known.has_other,
    )
    return {"operands": operands} | further if further else operands


def decode_schema(value: Any, trusted: bool = False) -> Schema:
    """`trusted` is for a pickle, whose columns and plain fields are not checked."""
    fields = _SCHEMA_DEFAULTS | (value if trusted else _checked_schema(value))
    count, names, columns = fields["n_columns"], fields["names"], fields["columns"]
    names = None if names is None else tuple(_unlisted(names))
    features: list[Feature] = []
    if columns is not None:
        pairs = zip(names or numbered_names(count), columns, strict=True)
        features = [_decode_column(name, column) for name, column in pairs]
    operands = features + [_decode_function(each, features) for each in fields["functions"]]
    if (main_effects := fields["main_effects"]) is not None:
        main_effects = _positions(main_effects, "main_effects", len(operands))
        if len(set(main_effects)) < len(main_effects):
            raise ValueError("main_effects must differ")
    crosses = [_decode_cross(each, operands, trusted) for each in fields["interactions"]]
    schema = Schema(
        n_features=count,
        feature_names=names,
        n_terms=count,
        features=tuple(features),
        interactions=tuple(crosses),
        missing="error" if columns is None else fields["missing"],
        drop_reference=columns is not None and fields["unseen"] == "error",
        text_labels=fields["text_labels"],
        derived=tuple(operands[count:]),
        main_effects=main_effects,
        response=fields["response"],
        allows_intercept=fields["allows_intercept"],
        offset_sign=fields["offset_sign"],
        is_sparse=fields["sparse"],
    )
    return schema if columns is None else schema.laid_out()


def _checked_schema(value: Any) -> dict[str, Any]:
    """A file's schema, with its names and columns as a pickle would hold them."""
    keys = ("n_columns", "names", "columns", "interactions", "missing", "unseen")
    count, names, columns, crosses, missing, unseen, *optional = _members(
        value, "schema", _SCHEMA_DEFAULTS, *keys
    )
    is_text, functions, main_effects, response, allows_intercept, offset_sign, is_sparse = optional
    if expect(offset_sign, "offset_sign", int) not in (-1, 0, 1):
        raise ValueError("offset_sign must be -1, 0 or 1")
    if expect(count, "n_columns", int) < 0:
        raise ValueError("n_columns is negative")
    if names is not None:
        if not set(map(type, expect(names, "names", list))) <= {str}:
            raise ValueError("a column's name must be text")
        if not len(names) == len(set(names)) == count:
            raise ValueError(f"names must hold {count} different names")
    if missing not in ("error", "indicator") or unseen not in ("error", "zero"):
        raise ValueError("the schema's missing or unseen has an unknown value")
    expect(is_text, "text_labels", bool)
    expect(response, "response", str, type(None))
    expect(allows_intercept, "allows_intercept", bool)
    expect(is_sparse, "sparse", bool)
    has_more = expect(crosses, "interactions", list) + expect(functions, "functions", list)
    if columns is main_effects is None and not has_more and (missing == "error" or not count):
        return dict(value)
    if len(expect(columns, "columns", list)) != count:
        raise ValueError(f"columns must hold {count} entries")
    columns = [
        None if column is None else _checked_column(column, name)
        for name, column in zip(names or numbered_names(count), columns, strict=True)
    ]
    if missing == "error" and any(column and column["missing_term"] for column in columns):
        raise ValueError("a column has a term for missing values, which the schema refuses")
    return dict(value, columns=columns)


def _positions(value: Any, name: str, count: int) -> tuple[int, ...]:
    if not all(type(at) is int and 0 <= at < count for at in expect(value, name, list)):
        raise ValueError(f"{name} must hold the positions of columns or functions")
    return tuple(value)


def _decode_column(name: str, column: dict[str, Any] | None) -> Feature:
    if column is None:
        return Feature(name)
    if "levels" not in column:
        return Feature(name, has_missing=column["missing_term"], fill=column["fill"])
    return Feature(
        name,
        Levels(_unlisted(column["levels"])),
        column["reference"],
        column["missing_term"],
        has_other=column.get("other_term", False),
        is_list=column.get("list", False),
    )


def _checked_column(column: Any, name: str) -> dict[str, Any]:
    place = f"column {name!r:.60}"
    if "levels" not in expect(column, place, dict):
        has_missing, fill = members(column, place, "missing_term", "fill")
        expect(has_missing, f"missing_term of {place}", bool)
        return dict(column, fill=float(expect(fill, f"fill of {place}", float, int)))
    levels, reference, *flags = _members(
        column, place, _LEVELS_DEFAULTS, "levels", "reference", "missing_term"
    )
    for key, flag in zip(("missing_term", *_LEVELS_DEFAULTS), flags, strict=True):
        expect(flag, f"{key} of {place}", bool)
    if dict in map(type, expect(levels, f"levels of {place}", list)):
        levels = decode_value(levels, f"levels of {place}")
    reference = decode_value(reference, place)
    everything = levels if reference is None else [*levels, reference]
    kinds = set(map(type, everything))
    is_one_kind = kinds <= {str} or kinds <= {int, float, bool}
    if not is_one_kind or len(set(everything)) < len(everything):
        raise ValueError(f"the levels of {place} must differ, and be all text or all numbers")
    if column.get("list") and reference is not None:
        raise ValueError(f"{place} holds lists, which have no reference")
    return dict(column, levels=levels, reference=reference)


def _decode_function(value: Any, columns: list[Feature]) -> Feature:
    keys = ("name", "column", "steps", "breaks", "origins", "polynomials", "reference")
    name, column, steps, breaks, origins, pieces, has_reference = members(
        value, "a function", *keys
    )
    place = f"the function {expect(name, 'a name', str)!r:.60}"
    if columns[_positions([column], place, len(columns))[0]].levels is not None:
        raise ValueError(f"{place} must read a column of numbers")
    transform = Transform(
        steps=tuple(_decode_step(step, place) for step in expect(steps, place, list)),
        breaks=_numbers(breaks, place),
        origins=_numbers(origins, place),
        polynomials=tuple(
            tuple(_numbers(each, place) for each in expect(piece, place, list))
            for piece in expect(pieces, place, list)
        ),
    )
    n_pieces = len(breaks) + 1 if pieces else 0
    sizes = {(len(piece), len(each)) for piece in pieces for each in piece or [()]}
    if not (len(pieces) == len(origins) == n_pieces and len(sizes) <= 1 and all(map(all, sizes))):
        raise ValueError(f"{place} must have an origin and polynomials of one shape for each piece")
    if not all(low < high for low, high in pairwise(transform.breaks)):
        raise ValueError(f"the breaks of {place} must rise")
    return Feature.of_function(name, column, transform, expect(has_reference, place, bool))


def _decode_step(value: Any, place: str) -> Step:
    function, *arguments = decode_value(expect(value, place, list), place) or [None]
    if type(function) is not str or STEP_ARGUMENTS.get(function) != len(arguments):
        raise ValueError(f"{place} has an unknown step")
    if function != "clip":
        return Step(function, _numbers(arguments, place))
    low, high = (float(expect(each, place, float, int)) for each in arguments)
    if not -inf <= low < high:
        raise ValueError(f"the limits of {place} must rise")
    return Step(function, (low, high))


def _numbers(value: Any, place: str) -> tuple[float, ...]:
    numbers = tuple(float(expect(each, place, float, int)) for each in expect(value, place, list))
    if not all(map(isfinite, numbers)):
        raise ValueError(f"the numbers of {place} must be finite")
    return numbers


def _decode_cross(value: Any, operands: list[Feature], trusted: bool) -> Cross:
    name = "an interaction"
    value = {"operands": value} if type(value) is list else value
    crossed, with_reference, slots, has_other = _members(value, name, _CROSS_DEFAULTS, "operands")
    cross = Cross(
        operands=_positions(crossed, name, len(operands)),
        with_reference=_positions(with_reference, name, len(operands)),
    )
    coded = [at for at in crossed if operands[at].levels is not None]
    # A catalog's pickle has crosses of one operand.
    if not (trusted or (2 <= len(crossed) <= MOST_OPERANDS and len(set(coded)) == len(coded))):
        raise ValueError(f"{name} must hold 2 to {MOST_OPERANDS} columns, and no categorical twice")
    if any(at not in coded or operands[at].reference is None for at in with_reference):
        raise ValueError("with_reference must name operands that have a reference")
    if slots is None:
        return cross
    slots = slots["array"] if trusted else decode_array(slots, "combinations")
    widths = cross.widths(operands, numeric=False)
    if slots.dtype.kind != "i" or slots.shape[1:] != (len(widths),) or not widths:
        raise ValueError("combinations must have a whole number for each categorical operand")
    known = Combinations(slots, expect(has_other, "other_term", bool))
    if not trusted and (
        ((slots < 0) | (slots >= list(widths.values()))).any() or len(known.table) < len(slots)
    ):
        raise ValueError("combinations must differ, and hold only slots that their operands have")
    return cross._replace(combinations=known)
