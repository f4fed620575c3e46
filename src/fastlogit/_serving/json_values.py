"""Arrays and Python values as JSON, exactly, and checked on the way back."""

from __future__ import annotations

import binascii
from collections.abc import Mapping, Set
from math import isfinite, prod
from typing import Any

import numpy as np

from fastlogit._typing import Array

ARRAY_TYPES = {"float64": "<f8", "int64": "<i8", "bool": "u1"}
MOST_SPELT_OUT = 100  # values of an array that are written as decimals, which is slow
_KIND_NAMES = {
    dict: "an object",
    list: "a list",
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    type(None): "null",
}


class Omitted:
    """Stands for a parameter that a file cannot hold, so that a new fit says what it needs."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"<a {self.name} that the model file does not hold; set it again>"


def expect(value: Any, name: str, *kinds: type) -> Any:
    if type(value) not in kinds:
        wanted = " or ".join(_KIND_NAMES[kind] for kind in kinds)
        raise ValueError(f"{name} must be {wanted}, not {_KIND_NAMES.get(type(value), 'that')}")
    return value


def members(value: Any, name: str, *keys: str) -> list[Any]:
    """The values of an object that has exactly these keys."""
    if odd := expect(value, name, dict).keys() ^ set(keys):
        key = min(odd)
        raise ValueError(
            f"{name} {'lacks' if key in keys else 'has the unknown'} field {key!r:.60}"
        )
    return [value[key] for key in keys]


def encode_array(array: Array) -> dict[str, Any]:
    kind = {"f": "float64", "i": "int64", "u": "int64", "b": "bool"}[array.dtype.kind]
    head = {"type": kind, "shape": list(array.shape)}
    if array.size <= MOST_SPELT_OUT and np.isfinite(array).all():
        return head | {"values": array.astype(kind).ravel().tolist()}
    data = np.ascontiguousarray(array, ARRAY_TYPES[kind]).tobytes()
    return head | {"base64": binascii.b2a_base64(data, newline=False).decode()}


def decode_array(value: Any, name: str) -> Array:
    packed = "base64" in expect(value, name, dict)
    kind, shape, data = members(value, name, "type", "shape", "base64" if packed else "values")
    if expect(kind, f"{name}'s type", str) not in ARRAY_TYPES:
        raise ValueError(f"{name} has the unknown type {kind!r:.60}")
    if len(expect(shape, f"{name}'s shape", list)) > 8 or not all(
        type(size) is int and 0 <= size < 2**31 for size in shape
    ):
        raise ValueError(f"{name} has an impossible shape")
    if packed:
        raw = binascii.a2b_base64(expect(data, f"{name}'s base64", str), strict_mode=True)
        array = np.frombuffer(raw, ARRAY_TYPES[kind]).astype(kind)
    else:
        allowed: set[type] = (
            {bool} if kind == "bool" else {int} if kind == "int64" else {float, int}
        )
        if not set(map(type, expect(data, f"{name}'s values", list))) <= allowed:
            raise ValueError(f"{name} has a value that is not of type {kind}")
        array = np.array(data, kind)
    if array.size != prod(shape):
        raise ValueError(f"{name} has {array.size} values, but its shape is {shape}")
    return array.reshape(shape)


def encode_value(value: Any) -> Any:
    """Scalars and containers of them. Anything else is a TypeError."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, np.generic):
        value = float(value) if isinstance(value, np.floating) else value.item()
    if isinstance(value, float) and not isfinite(value):
        return {"float": repr(value)}
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple):
        return {"tuple": [encode_value(each) for each in value]}
    if isinstance(value, Mapping):
        return {"dict": [[encode_value(key), encode_value(held)] for key, held in value.items()]}
    if isinstance(value, list | range | Set):
        return [encode_value(each) for each in value]
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def encode_parameter(value: Any) -> Any:
    """What is not data, such as a splitter or its arrays of row numbers, is only named."""
    if isinstance(value, Omitted):
        return {"omitted": value.name}
    try:
        return encode_value(value.tolist() if hasattr(value, "tolist") else value)
    except TypeError:
        return {"omitted": type(value).__name__}


def decode_value(value: Any, name: str) -> Any:
    if type(value) is list:
        return [decode_value(each, name) for each in value]
    if type(value) is not dict:
        return value
    match value:
        case {"float": "nan" | "inf" | "-inf" as text}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(decode_value(items, name))
        case {"dict": list(pairs)} if all(type(pair) is list and len(pair) == 2 for pair in pairs):
            return dict(decode_value(pairs, name))
        case {"omitted": str(kind)}:
            return Omitted(kind)
    raise ValueError(f"{name} holds an object of an unknown kind")
