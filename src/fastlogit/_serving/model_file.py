"""The model file's envelope, schema and classes. docs/model-file.md gives the format."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

import numpy as np

from fastlogit._data.labels import MAX_CLASSES
from fastlogit._data.schema import Feature, Levels, Schema, lay_out
from fastlogit._serving.files import Path, write_atomically
from fastlogit._serving.json_values import decode_value, encode_value, expect, members
from fastlogit._serving.versions import VERSION, check_version
from fastlogit._typing import Array

MAX_BYTES = 2**30
CLASS_TYPES = {
    "bool": (bool,),
    "str": (str,),
    "bytes": (str,),
    "object": (str, int),
    **{f"{sign}int{bits}": (int,) for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (float, int) for bits in (16, 32, 64)},
}

_canonical = json.JSONEncoder(separators=(",", ":"), sort_keys=True, allow_nan=False).encode


def write_document(path: Path, model: dict[str, Any]) -> None:
    lines = [f'"{key}":{_canonical(value)}'.encode() for key, value in model.items()]
    digest = _digest(lines)
    head = f'{{"format":"fastlogit","version":{VERSION},"sha256":"{digest}","model":{{\n'
    data = b"%b%b\n}}\n" % (head.encode(), b",\n".join(lines))
    if len(data) > MAX_BYTES:
        raise ValueError(f"The file would take {len(data):,} bytes; the limit is {MAX_BYTES:,}.")
    write_atomically(path, data)


def _digest(lines: Iterable[bytes]) -> str:
    """Of the canonical form of an object, given its members in that form."""
    digest, separator = sha256(), b"{"
    for line in sorted(lines):
        digest.update(separator)
        digest.update(line)
        separator = b","
    digest.update(b"}")
    return digest.hexdigest()


def read_document(path: Path) -> tuple[Any, int]:
    """The "model" and "version" of an intact file. Errors are phrases, for `load` to complete."""
    with open(os.fspath(path), "rb") as file:
        if (size := os.fstat(file.fileno()).st_size) > MAX_BYTES:
            raise ValueError(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
        start = file.read(256)
        if b'"fastlogit"' not in start.replace(b"\0", b""):  # UTF-16 too, as PowerShell writes
            raise ValueError("it is not a fastlogit model file" if start else "it is empty")
        data = start + file.read(size or MAX_BYTES)  # a pipe has no size
    try:
        document = json.loads(data)
    except ValueError as error:
        raise ValueError(f"it is cut short or is not JSON ({error})") from None
    if expect(document, "the file", dict).get("format") != "fastlogit":
        raise ValueError("it is not a fastlogit model file")
    version = expect(document.get("version"), "version", int)
    check_version(version)
    *_, digest, model = members(document, "the file", "format", "version", "sha256", "model")
    # A file that is still laid out as it was written need not be encoded again.
    lines = data.partition(b'"model":{\n')[2].removesuffix(b"\n}}\n").split(b",\n")
    if _digest(lines) != digest and sha256(_canonical(model).encode()).hexdigest() != digest:
        raise ValueError("its checksum does not match, so it was edited or damaged")
    return model, version


def encode_schema(schema: Schema) -> dict[str, Any]:
    return {
        "n_columns": schema.n_features,
        "names": None if schema.feature_names is None else list(schema.feature_names),
        "columns": [_encode_feature(each) for each in schema.features] or None,
        "interactions": [[int(pair.first), int(pair.second)] for pair in schema.interactions],
        "missing": schema.missing,
        "unseen": "error" if schema.drop_reference else "zero",
        "text_labels": schema.text_labels,
    }


def _encode_feature(feature: Feature) -> dict[str, Any] | None:
    if feature.levels is None:
        if not (feature.has_missing or feature.fill):
            return None
        return {"missing_term": bool(feature.has_missing), "fill": float(feature.fill)}
    levels = list(feature.levels)
    return {
        "missing_term": bool(feature.has_missing),
        "levels": levels if set(map(type, levels)) <= {str, int} else encode_value(levels),
        "reference": encode_value(feature.reference),
    }


def decode_schema(value: Any, trusted: bool = False) -> Schema:
    """`trusted` is for a pickle: it skips the checks that visit every name and level."""
    rest = dict(expect(value, "schema", dict))
    is_text = expect(rest.pop("text_labels", True), "text_labels", bool)  # Version 1 lacks it.
    schema = _decode_layout(rest, trusted)
    return schema if is_text else schema._replace(text_labels=False)


def _decode_layout(value: Any, trusted: bool) -> Schema:
    count, names, columns, pairs, missing, unseen = members(
        value, "schema", "n_columns", "names", "columns", "interactions", "missing", "unseen"
    )
    if expect(count, "n_columns", int) < 0:
        raise ValueError("n_columns is negative")
    if expect(names, "names", list, type(None)) is not None:
        names = tuple(names)
        if not (trusted or set(map(type, names)) <= {str}):
            raise ValueError("a column's name must be text")
        if not (trusted or len(names) == len(set(names)) == count):
            raise ValueError(f"names must hold {count} different names")
    if missing not in ("error", "indicator") or unseen not in ("error", "zero"):
        raise ValueError("the schema's missing or unseen has an unknown value")
    for pair in expect(pairs, "interactions", list):
        if len(expect(pair, "an interaction", list)) != 2 or not all(
            type(at) is int and 0 <= at < count for at in pair
        ):
            raise ValueError("an interaction must hold the positions of two columns")
    if columns is None and not pairs and (missing == "error" or not count):
        return Schema(count, names, count)
    if len(expect(columns, "columns", list)) != count:
        raise ValueError(f"columns must hold {count} entries")
    features = [
        _decode_feature(column, names[at] if names else f"x{at}", trusted)
        for at, column in enumerate(columns)
    ]
    if missing == "error" and any(feature.has_missing for feature in features):
        raise ValueError("a column has a term for missing values, which the schema refuses")
    return lay_out(features, pairs, names is not None, missing, unseen == "error")


def _decode_feature(column: Any, name: str, trusted: bool) -> Feature:
    if column is None:
        return Feature(name)
    place = f"column {name!r:.60}"
    keys = ("levels", "reference") if "levels" in expect(column, place, dict) else ("fill",)
    has_missing, *rest = members(column, place, "missing_term", *keys)
    expect(has_missing, f"missing_term of {place}", bool)
    if len(rest) == 1:
        fill = float(expect(rest[0], f"fill of {place}", float, int))
        return Feature(name, has_missing=has_missing, fill=fill)
    levels, reference = expect(rest[0], f"levels of {place}", list), decode_value(rest[1], place)
    if dict in map(type, levels):
        levels = decode_value(levels, place)
    if not trusted:
        everything = levels if reference is None else [*levels, reference]
        kinds = set(map(type, everything))
        is_one_kind = kinds <= {str} or kinds <= {int, float, bool}
        if not is_one_kind or len(set(everything)) < len(everything):
            raise ValueError(f"the levels of {place} must differ, and be all text or all numbers")
    return Feature(name, Levels(levels), reference, has_missing)


def encode_classes(classes: Array) -> dict[str, Any]:
    kind = {"U": "str", "S": "bytes", "O": "object"}.get(classes.dtype.kind, classes.dtype.name)
    labels = classes.tolist()
    labels = [label.decode() for label in labels] if kind == "bytes" else encode_value(labels)
    return {"type": kind if kind in CLASS_TYPES else "float64", "values": labels}


def decode_classes(value: Any) -> Array:
    kind, labels = members(value, "classes", "type", "values")
    if expect(kind, "the classes' type", str) not in CLASS_TYPES:
        raise ValueError(f"the classes have the unknown type {kind!r:.60}")
    for label in expect(labels, "the classes' values", list):
        expect(label, "a class", *CLASS_TYPES[kind])
    if not 2 <= len(labels) <= MAX_CLASSES or len(set(labels)) < len(labels):
        raise ValueError(f"there must be 2 to {MAX_CLASSES:,} classes, all different")
    if kind == "bytes":
        labels = [label.encode() for label in labels]
    # Text is padded to the longest label.
    if kind in ("str", "bytes") and 4 * len(labels) * max(map(len, labels)) > MAX_BYTES:
        raise ValueError("a class's label is too long")
    with np.errstate(over="raise"):
        return np.array(labels, kind)
