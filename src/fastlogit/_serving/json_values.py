"""Arrays and Python values as JSON, exactly, and checked on the way back."""

from __future__ import annotations

import binascii
from collections.abc import Mapping, Set
from math import copysign, isfinite, prod
from typing import Any

import numpy as np

from fastlogit._serving.packing import pack, unpack
from fastlogit._typing import Array

ARRAY_TYPES = {"float64": "<f8", "int64": "<i8", "bool": "u1"}
MOST_SPELT_OUT = 32  # values of an array that are written as decimals, at about 1 µs each
# A larger array is packed if at least a quarter of it is zeros. Other floats would grow.
LEAST_SHARE_OF_ZEROS = 0.25
MOST_VALUES = 2**30  # of a packed array, which bounds the memory that a small file can ask for
LARGEST_EXACT_INTEGER = 2**53  # The only number in JavaScript, a float64, has 53 significant bits.
_AS_THEY_ARE = frozenset((type(None), str, bool))
_RESPELT = frozenset((dict, list, int, float))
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
    if expect(value, name, dict).keys() != set(keys):
        key = min(value.keys() ^ set(keys))
        raise ValueError(
            f"{name} {'lacks' if key in keys else 'has the unknown'} field {key!r:.60}"
        )
    return [value[key] for key in keys]


def encode_array(array: Array, is_readable: bool = False) -> dict[str, Any]:
    """With `is_readable`, a few values are written as decimals.

    Any base64 is left as `bytes`, for `write_document`.
    """
    kind = {"f": "float64", "i": "int64", "u": "int64", "b": "bool"}[array.dtype.kind]
    head = {"type": kind, "shape": list(array.shape)}
    is_spelt_out = is_readable and array.size <= MOST_SPELT_OUT
    if is_spelt_out and _survive_as_text(listed := array.ravel().tolist()):
        return head | {"values": list(map(_plain_number, listed)) if kind == "float64" else listed}
    values = np.ascontiguousarray(array, ARRAY_TYPES[kind]).ravel()
    if kind != "int64" and MOST_SPELT_OUT < array.size <= MOST_VALUES:
        n_zeros = array.size - np.count_nonzero(values.view(f"u{values.itemsize}"))
        if n_zeros >= LEAST_SHARE_OF_ZEROS * array.size:
            return head | {
                "base64": binascii.b2a_base64(pack(values), newline=False),
                "packed": True,
            }
    return head | {"base64": binascii.b2a_base64(values.data, newline=False)}


def _survive_as_text(values: list[float]) -> bool:
    """Whether any JSON tool keeps these numbers. JavaScript writes -0.0 as 0."""
    return all([isfinite(each) if each else copysign(1, each) > 0 for each in values])


def _from_base64(text: Any, kind: str, size: int, is_packed: bool, name: str) -> Array:
    """`read_document` may give the text as a view of the file's bytes."""
    if type(text) is not memoryview:
        text = expect(text, f"{name}'s base64", str).encode(errors="replace")
    try:
        data = binascii.a2b_base64(text, strict_mode=True)
    except binascii.Error:
        raise ValueError(f"{name} is not valid base64") from None
    if not is_packed:
        if len(data) % np.dtype(ARRAY_TYPES[kind]).itemsize:
            raise ValueError(f"{name} ends in the middle of a value")
        return np.frombuffer(data, ARRAY_TYPES[kind]).astype(kind)
    if size > MOST_VALUES or kind == "int64":
        raise ValueError(f"{name} has a shape or a type that cannot be packed")
    if (values := unpack(data, (size,))) is None:
        raise ValueError(f"{name} does not hold as many values as its shape says")
    return values.astype(kind, copy=False)


def decode_array(value: Any, name: str) -> Array:
    form = "base64" if "base64" in expect(value, name, dict) else "values"
    is_packed = form == "base64" and value.get("packed") is True
    kind, shape, data, *_ = members(value, name, "type", "shape", form, *["packed"] * is_packed)
    if expect(kind, f"{name}'s type", str) not in ARRAY_TYPES:
        raise ValueError(f"{name} has the unknown type {kind!r:.60}")
    if len(expect(shape, f"{name}'s shape", list)) > 8 or not all(
        type(size) is int and 0 <= size < 2**31 for size in shape
    ):
        raise ValueError(f"{name} has an impossible shape")
    if form == "base64":
        array = _from_base64(data, kind, prod(shape), is_packed, name)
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


def encode_value(value: Any, keeps_floats: bool = False) -> Any:
    """Scalars and containers of them. Anything else is a TypeError.

    A file spells 1.0 as 1. `keeps_floats` is for a value whose reader cannot tell which it was.
    """
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, np.generic):
        value = float(value) if isinstance(value, np.floating) else value.item()
    if isinstance(value, float) and (not isfinite(value) or (keeps_floats and value.is_integer())):
        return {"float": repr(value)}
    if isinstance(value, int) and abs(value) > LARGEST_EXACT_INTEGER:
        return {"int": str(int(value))}
    if isinstance(value, float):
        return _plain_number(value)
    if isinstance(value, str | int):
        return value
    if isinstance(value, tuple):
        return {"tuple": encode_value(list(value), keeps_floats)}
    if isinstance(value, Mapping):
        return {"dict": encode_value(list(map(list, value.items())), keeps_floats)}
    if isinstance(value, list | range | Set):
        return [encode_value(each, keeps_floats) for each in value]
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def encode_parameter(name: str, value: Any) -> Any:
    """What is not data, such as a splitter or its arrays of row numbers, is only named."""
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, Omitted):
        return {"omitted": value.name}
    try:
        # These two read a pandas Series by its labels. The others read only its values.
        if hasattr(value, "items") and name in ("penalty_factor", "bounds"):
            value = {key: _as_list(held) for key, held in value.items()}
        return encode_value(_as_list(value), True)
    except TypeError:
        return {"omitted": type(value).__name__}


def _as_list(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def is_plain_list(values: list[Any]) -> bool:
    """Whether all are text, or all small integers. Levels are many, and this spares each a call."""
    kinds = set(map(type, values))
    return kinds <= {str} or (kinds == {int} and max(map(abs, values)) <= LARGEST_EXACT_INTEGER)


def _plain_number(number: float) -> int | float:
    """Its one spelling, since tools such as jq write 1.0 as 1."""
    return int(number) if number.is_integer() and abs(number) <= LARGEST_EXACT_INTEGER else number


def with_plain_numbers(value: Any) -> Any:
    """JSON data with its numbers as the encoders above spell them."""
    kind = type(value)
    if kind is dict:
        return {
            key: with_plain_numbers(held) if type(held) in _RESPELT else held
            for key, held in value.items()
        }
    if kind is list:
        return value if is_plain_list(value) else list(map(with_plain_numbers, value))
    return _plain_number(float(value)) if kind in (int, float) else value


def decode_value(value: Any, name: str) -> Any:
    if type(value) is list:
        return [decode_value(each, name) for each in value]
    if type(value) is not dict:
        return value
    match value:
        case {"float": str(text)}:
            return float(text)
        case {"int": str(digits)}:
            return int(digits)
        case {"tuple": list(items)}:
            return tuple(decode_value(items, name))
        case {"dict": list(pairs)} if all(type(pair) is list and len(pair) == 2 for pair in pairs):
            return dict(decode_value(pairs, name))
        case {"omitted": str(kind)}:
            return Omitted(kind)
    raise ValueError(f"{name} holds an object of an unknown kind")
