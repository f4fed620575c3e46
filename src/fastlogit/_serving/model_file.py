"""The model file's envelope and classes. docs/model-file.md gives the format."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

import numpy as np

from fastlogit._data.labels import MAX_CLASSES
from fastlogit._serving.files import Path, write_atomically
from fastlogit._serving.json_values import encode_value, expect, members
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
