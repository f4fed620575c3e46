"""The model file's envelope and classes. docs/model-file.md gives the format."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Iterable
from hashlib import sha256
from itertools import chain
from typing import IO, Any, cast

import numpy as np

from fastlogit._data.labels import MAX_CLASSES
from fastlogit._serving.files import PathOrFile, write_atomically
from fastlogit._serving.json_values import (
    decode_value,
    encode_value,
    expect,
    members,
    with_plain_numbers,
)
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

# It stands for an array's base64, which needs no escaping and would take most of the encoder's
# time. A user's text cannot look like it, as the quotes within a string are escaped.
_GAP = b'{"":null}'
# The start of an array that has base64, in the text that `_canonical` gives. For the same reason,
# no user's text holds it.
_BASE64_KEY = b'{"base64":'
_END = b"}\n"


def _canonical(model: Any) -> list[bytes]:
    """The text that the checksum covers, in pieces. A value that is `bytes` must be base64."""
    held: list[bytes] = []

    def hold(base64: bytes) -> dict[str, None]:
        held.append(base64)
        return {"": None}

    text = json.dumps(model, separators=(",", ":"), sort_keys=True, allow_nan=False, default=hold)
    pieces = text.encode().split(_GAP, len(held))
    joints = ((b'"', base64, b'"', rest) for base64, rest in zip(held, pieces[1:], strict=True))
    return [pieces[0], *chain.from_iterable(joints)]


def _digest(pieces: Iterable[bytes | memoryview]) -> str:
    digest = sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def _head(digest: str) -> bytes:
    return f'{{"format":"fastlogit","version":{VERSION},"sha256":"{digest}","model":\n'.encode()


def write_document(path: PathOrFile, model: dict[str, Any]) -> None:
    """The file holds the very text that the checksum covers, so that is made only once.

    The model's numbers must be spelt as `with_plain_numbers` would leave them.
    """
    pieces = _canonical(model)
    pieces = [_head(_digest(pieces)), *pieces, _END]
    if (size := sum(map(len, pieces))) > MAX_BYTES:
        raise ValueError(f"The file would take {size:,} bytes; the limit is {MAX_BYTES:,}.")
    if not hasattr(path, "write"):
        write_atomically(path, *pieces)
    elif isinstance(path, io.TextIOBase) or hasattr(path, "encoding"):  # tempfile has wrappers
        path.write(b"".join(pieces).decode())
    else:
        rest = b"".join(pieces)
        while rest:  # An unbuffered file may take only a part.
            rest = rest[path.write(rest) or len(rest) :]


def _read_all(file: IO[Any], expected: int = 0) -> bytes:
    """In pieces, so that a file of another kind, or an endless one, is refused early."""
    pieces: list[bytes] = []
    size = 0
    while piece := file.read(max(expected - size, 2**16)):
        pieces.append(piece.encode(errors="surrogatepass") if isinstance(piece, str) else piece)
        if size < 256 <= size + len(pieces[-1]):
            _check_start(b"".join(pieces))
        if (size := size + len(pieces[-1])) > MAX_BYTES:
            raise ValueError(f"it is too large: the limit is {MAX_BYTES:,} bytes")
    _check_start(data := b"".join(pieces))
    return data


def _check_start(data: bytes) -> None:
    if b'"fastlogit"' not in data[:256].replace(b"\0", b""):  # UTF-16 too, as PowerShell writes
        raise ValueError("it is not a fastlogit model file" if data else "it is empty")


def _parse_as_written(data: bytes) -> Any:
    """Parse the text that `write_document` gives, with each base64 as a view of its bytes.

    The parser would spend most of its time on the base64, so it finds NaN in the place of each.
    """
    pieces, held, view, start = [], [], memoryview(data), 0
    while (found := data.find(_BASE64_KEY + b'"', start)) >= 0:
        quote = found + len(_BASE64_KEY)
        pieces.append(data[start:quote])
        start = data.index(b'"', quote + 1) + 1
        held.append(view[quote + 1 : start - 1])
    held.reverse()

    def take(constant: str) -> memoryview:
        if not held:
            raise ValueError(f"it holds {constant}")
        return held.pop()

    return json.loads(b"NaN".join([*pieces, data[start:]]), parse_constant=take)


def read_document(path: PathOrFile) -> tuple[Any, int]:
    """The "model" and "version" of an intact file. Errors are phrases, for `load` to complete."""
    if hasattr(path, "read"):
        data = _read_all(cast("IO[Any]", path))
    else:
        with open(os.fspath(path), "rb", buffering=0) as file:
            if (size := os.fstat(file.fileno()).st_size) > MAX_BYTES:
                raise ValueError(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
            if size > 2**20:  # It is about to be read in one piece, which spares a copy.
                _check_start(file.read(256))
                file.seek(0)
            data = _read_all(file, size)
    body = memoryview(data)[len(_head("0" * 64)) : -len(_END)]
    is_as_written = data.startswith(_head(_digest([body]))) and data.endswith(_END)
    try:
        document = _parse_as_written(data) if is_as_written else json.loads(data)
    except ValueError as error:
        raise ValueError(f"it is cut short or is not JSON ({error})") from None
    if expect(document, "the file", dict).get("format") != "fastlogit":
        raise ValueError("it is not a fastlogit model file")
    version = expect(document.get("version"), "version", int)
    check_version(version)
    *_, digest, model = members(document, "the file", "format", "version", "sha256", "model")
    if (
        not is_as_written
        and _digest(_canonical(model)) != digest  # Version 1 took the numbers as they were spelt.
        and _digest(_canonical(with_plain_numbers(model))) != digest
    ):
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
    labels = decode_value(expect(labels, "the classes' values", list), "the classes")
    for label in labels:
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
