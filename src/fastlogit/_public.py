"""Marks what users reach as `fastlogit.<name>`."""

from typing import TypeVar

T = TypeVar("T")


def public(definition: T) -> T:
    """Have pickles and `help` name a class or function by the package, so its file can move.

    The name must be an attribute of `fastlogit`.
    """
    definition.__module__ = "fastlogit"
    return definition
