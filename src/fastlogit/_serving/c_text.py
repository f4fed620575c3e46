"""Numbers, text and arrays, as C source."""

from __future__ import annotations

import re
from collections.abc import Iterable
from math import isfinite
from typing import Any


def utf8(label: Any) -> bytes:
    text = label if isinstance(label, bytes) else str(label).encode(errors="surrogatepass")
    if b"\0" in text:
        raise ValueError(f"{label!r} holds a NUL character, which a C string cannot.")
    return text


def literal(text: bytes) -> str:
    """A C string, with an octal escape for each byte that could end it or form a trigraph."""
    return '"' + re.sub(rb"[^\w .,:+-]", lambda odd: b"\\%03o" % odd[0][0], text).decode() + '"'


def number(value: float) -> str:
    return repr(float(value)) if isfinite(value) else "-" * (value < 0) + "HUGE_VAL"


def braces(items: Iterable[str], per_line: int = 4) -> str:
    texts = list(items) or ["0"]  # C has no empty arrays.
    lines = (", ".join(texts[at : at + per_line]) for at in range(0, len(texts), per_line))
    return "{\n    " + ",\n    ".join(lines) + "\n}"
