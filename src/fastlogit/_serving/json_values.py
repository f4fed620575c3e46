"""Arrays and Python values as JSON, exactly, and checked on the way back."""

from __future__ import annotations

import binascii
import zlib
from collections.abc import Mapping, Set
from math import copysign, isfinite, prod
from typing import Any

import numpy as np

from fastlogit._typing import Array

ARRAY_TYPES = {"float64": "<f8", "int64": "<i8", "bool": "u1"}
MOST_SPELT_OUT = 100  # values of an array that are written as decimals, which is slow
# A larger array is compressed if at least a quarter of it is zeros. Other floats hardly shrink.
LEAST_SHARE_OF_ZEROS = 0.25
MOST_VALUES = 2**30  # of a compressed array, which bounds the memory that a small file can ask for
LARGEST_EXACT_INTEGER = 2**53  # The only number in JavaScript, a float64, has 53 significant bits.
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
    if odd := expect(value, name, dict).keys() ^ set(keys):
        key = min(odd)
        raise ValueError(
            f"{name} {'lacks' if key in keys else 'has the unknown'} field {key!r:.60}"
        )
    return [value[key] for key in keys]


def encode_array(array: Array) -> dict[str, Any]:
    """Any base64 is left as `bytes`, for `write_document`."""
    kind = {"f": "float64", "i": "int64", "u": "int64", "b": "bool"}[array.dtype.kind]
    head = {"type": kind, "shape": list(array.shape)}
    values = np.ascontiguousarray(array, ARRAY_TYPES[kind]).ravel()
    if array.size <= MOST_SPELT_OUT and _survive_as_text(listed := values.astype(kind).tolist()):
        return head | {"values": listed}
    nonzero = values.view(f"u{values.itemsize}") != 0  # by its bits, which keeps -0.0
    if np.count_nonzero(nonzero) > (1 - LEAST_SHARE_OF_ZEROS) * array.size or (
        not MOST_SPELT_OUT < array.size <= MOST_VALUES
    ):
        return head | {"base64": binascii.b2a_base64(values.data, newline=False)}
    planes = values[nonzero].view(np.uint8).reshape(-1, values.itemsize).T
    data = np.packbits(nonzero).tobytes() + planes.tobytes()
    # Planes of floats repeat only in runs, so a search for other matches would be wasted.
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    packed = packer.compress(data) + packer.flush()
    return head | {"sparse": binascii.b2a_base64(packed, newline=False)}


def _survive_as_text(values: list[Any]) -> bool:
    """Whether any JSON tool keeps these numbers. JavaScript writes -0.0 as 0."""
    if values and type(values[0]) is float:
        return all(isfinite(each) if each else copysign(1, each) > 0 for each in values)
    return all(abs(value) <= LARGEST_EXACT_INTEGER for value in values)


def _expand(raw: bytes, dtype: np.dtype[Any], size: int, name: str) -> Array:
    """The values of an array in the "sparse" form."""
    if size > MOST_VALUES:
        raise ValueError(f"{name} has an impossible shape")
    n_flag_bytes = (size + 7) // 8
    try:
        most = n_flag_bytes + size * dtype.itemsize + 1
        data = np.frombuffer(zlib.decompressobj().decompress(raw, most), np.uint8)
    except zlib.error:
        raise ValueError(f"{name} cannot be decompressed") from None
    nonzero = np.unpackbits(data[:n_flag_bytes])[:size].view(bool)
    count = np.count_nonzero(nonzero)
    if len(data) != n_flag_bytes + count * dtype.itemsize:
        raise ValueError(f"{name} does not hold as many values as its shape and its flags say")
    values = np.zeros(size, dtype)
    values[nonzero] = data[n_flag_bytes:].reshape(dtype.itemsize, count).T.ravel().view(dtype)
    return values


def decode_array(value: Any, name: str) -> Array:
    form = min(expect(value, name, dict).keys() & {"base64", "sparse"}, default="values")
    kind, shape, data = members(value, name, "type", "shape", form)
    if expect(kind, f"{name}'s type", str) not in ARRAY_TYPES:
        raise ValueError(f"{name} has the unknown type {kind!r:.60}")
    if len(expect(shape, f"{name}'s shape", list)) > 8 or not all(
        type(size) is int and 0 <= size < 2**31 for size in shape
    ):
        raise ValueError(f"{name} has an impossible shape")
    if form != "values":
        raw = binascii.a2b_base64(expect(data, f"{name}'s {form}", str), strict_mode=True)
        dtype = np.dtype(ARRAY_TYPES[kind])
        if form == "base64":
            array = np.frombuffer(raw, dtype).astype(kind)
        else:
            array = _expand(raw, dtype, prod(shape), name).astype(kind, copy=False)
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
    if value is None or type(value) in (str, bool):
        return value
    if isinstance(value, np.generic):
        value = float(value) if isinstance(value, np.floating) else value.item()
    if isinstance(value, float) and (not isfinite(value) or (keeps_floats and value.is_integer())):
        return {"float": repr(value)}
    if isinstance(value, int) and abs(value) > LARGEST_EXACT_INTEGER:
        return {"int": str(int(value))}
    if isinstance(value, str | int | float):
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


def with_plain_numbers(value: Any) -> Any:
    """JSON data with each number in one spelling, since tools such as jq write 1.0 as 1."""
    kind = type(value)
    if kind is dict:
        return {
            key: with_plain_numbers(held) if type(held) in _RESPELT else held
            for key, held in value.items()
        }
    if kind is list:
        return value if is_plain_list(value) else list(map(with_plain_numbers, value))
    if (kind is float and value.is_integer()) or kind is int:
        return int(value) if abs(value) <= LARGEST_EXACT_INTEGER else float(value)
    return value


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
