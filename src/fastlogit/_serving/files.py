"""Writes a file all at once or not at all."""

from __future__ import annotations

import errno
import os
import stat
import sys
import time
from contextlib import suppress
from operator import attrgetter
from typing import IO, Any, TypeAlias

Path: TypeAlias = "str | os.PathLike[str]"
PathOrFile: TypeAlias = "Path | IO[Any]"

# Windows cannot replace a file that is open. These pauses add up to 5 s, in which a reader can
# finish a file of the largest size.
PAUSES = [0.01] * 10 + [0.1] * 49
_access = attrgetter("st_mode", "st_uid", "st_gid")


def write_atomically(path: Path, *pieces: bytes) -> None:
    """Readers see the old file or the new one, whatever stops the writer."""
    target, old = os.fsdecode(path), None
    if os.path.islink(target):  # It stays a link.
        target = os.path.realpath(target)
    with suppress(FileNotFoundError):
        old = os.stat(target)
    if old is not None and not stat.S_ISREG(old.st_mode):
        raise OSError(f"Cannot write {os.fspath(path)!r}: it exists and is not a regular file.")
    permissions = 0o666 if old is None else stat.S_IMODE(old.st_mode)
    # Renaming needs only the directory's permission, so the file's own must be checked here.
    if old is not None and not (permissions & 0o222 and os.access(target, os.W_OK)):
        raise PermissionError(errno.EACCES, "The file is read-only", os.fspath(path))
    draft = os.path.join(os.path.dirname(target), f".fastlogit-{os.urandom(8).hex()}.tmp")
    try:
        with open(
            draft, "xb", opener=lambda name, flags: os.open(name, flags, permissions)
        ) as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
            new = os.fstat(file.fileno())
        if old is not None and _access(old) != _access(new):
            _copy_owner(old, draft)
            os.chmod(draft, permissions)  # the umask may have narrowed them
        _replace(draft, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError):  # name the user's file, not the draft
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise


def _copy_owner(old: os.stat_result, draft: str) -> None:
    """Only root may give a file away, but any member of a group may give it to that group."""
    if sys.platform != "win32":
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):
                os.chown(draft, owner, group)


def _replace(draft: str, target: str) -> None:
    for pause in PAUSES if sys.platform == "win32" else ():
        with suppress(PermissionError):
            return os.replace(draft, target)
        time.sleep(pause)
    return os.replace(draft, target)
