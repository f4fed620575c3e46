"""Finds the keys of a row that look like misspellings of the columns that it lacks.

Under missing="indicator" an absent key is a missing value, and other keys are ignored. Together
those rules would hide a typing error. A near match may be innocent, so it only gives a warning.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

from fastlogit._warnings import warn

SHORTEST_EDITED = 4  # Many shorter names are one letter apart, as "lat" and "lag" are.
MOST_KEY_SETS = 256  # whose findings are remembered; the rows of one program have few


class Spelling:
    def __init__(self, names: Sequence[str]) -> None:
        by_form: dict[tuple[str, str], list[str]] = {}
        for name in names:
            for form in _forms(name):
                by_form.setdefault(form, []).append(name)
        self._complaint = lru_cache(MOST_KEY_SETS)(partial(_complaint, frozenset(names), by_form))

    def check(self, keys: Iterable[Any]) -> bool:
        """Warn if a row with these keys seems to misspell one. Returns whether it does."""
        if complaint := self._complaint(tuple(keys)):
            warn(complaint)
        return bool(complaint)


def _complaint(
    names: frozenset[str], by_form: dict[tuple[str, str], list[str]], keys: tuple[Any, ...]
) -> str:
    present = set(map(str, keys))
    for key in sorted(present - names):
        for name in (name for form in _forms(key) for name in by_form.get(form, ())):
            if name not in present:
                return (
                    f"A row lacks the field {name!r}, which counts as missing, but it has the "
                    f"unknown field {key!r}. Correct the spelling or, if the value is missing, "
                    "give it as None."
                )
    return ""


def _forms(name: str) -> list[tuple[str, str]]:
    """Two names share one if they differ by case, punctuation, and about one letter.

    They must have the same digits and first letter, which tell many a real pair of columns apart.
    """
    digits = "".join(filter(str.isdigit, name))
    letters = "".join(filter(str.isalpha, name.casefold()))
    places = range(1, len(letters)) if len(letters) >= SHORTEST_EDITED else ()
    shortened = [letters[:at] + letters[at + 1 :] for at in places]
    return [(digits, each) for each in (letters, *shortened)]
