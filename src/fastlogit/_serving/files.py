"""Writes a file all at once or not at all."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from typing import TypeAlias

Path: TypeAlias = "str | os.PathLike[str]"


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old file or the new one, whatever stops the writer."""
    target = os.path.realpath(os.fsdecode(path))  # a link stays a link
    mode = None
    with suppress(FileNotFoundError):
        mode = os.stat(target).st_mode
    if mode is not None and not stat.S_ISREG(mode):
        raise OSError(f"Cannot write {os.fspath(path)!r}: it exists and is not a regular file.")
    permissions = 0o666 if mode is None else stat.S_IMODE(mode)
    draft = os.path.join(os.path.dirname(target), f".fastlogit-{os.urandom(8).hex()}.tmp")
    try:
        with open(
            draft, "xb", opener=lambda name, flags: os.open(name, flags, permissions)
        ) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            os.chmod(draft, permissions)  # the umask may have narrowed them
        os.replace(draft, target)
    except OSError as error:  # name the user's file, not the draft
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            os.unlink(draft)
