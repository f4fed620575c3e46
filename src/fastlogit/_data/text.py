"""Text that is not what it seems: numbers, dates, identifiers, or one level spelt two ways."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from fastlogit._data.tables import preview

MISSING_WORDS = frozenset(("", "n/a", "#n/a", "nan", "null", "<na>"))
# These may be real levels, unless they stand among numbers.
DOUBTFUL_WORDS = MISSING_WORDS | {
    "na",
    "none",
    "nil",
    "missing",
    "unknown",
    "-",
    "–",
    "—",
    "?",
    ".",
}

_SIGN = r"[-+−–(<>~'$€£¥\s]*"
_DIGITS = r"[.,]?\d[\d.,'’_\s]*(?:[eE][-+]?\d+)?"
NUMBER = rf"{_SIGN}{_DIGITS}[-%)$€£¥\s]*"
_QUANTITY = rf"(?:[A-Z]{{3}}\s)?{_SIGN}{_DIGITS}[^\d]{{0,8}}"
_DATE = (
    r"\s*(?:\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}:\d\d"
    r"|\d{1,2}[- ][A-Za-z]{3,9}[- ,]+\d{2,4}|[A-Za-z]{3,9} \d{1,2}, \d{4})(?:[T :].*)?"
)
# This matches terminal colours, invisible characters, HTML tags and Markdown emphasis.
_DECORATION = r"\x1b\[[\d;]{0,12}m|[\x00\u00ad\u200b\ufeff]|</?[a-z]{1,6}>|&nbsp;|^\*\*\b|\b\*\*$"
RESPELLING_ADVICE = (
    "look like one value spelt two ways (spaces, case, Unicode form or markup). Unify them"
)
# These limits are judgements, not derived figures.
_SAMPLE = 200  # So many levels are enough to tell what a column holds.
_MOST_LEVELS_WITH_UNITS = 20  # A few values such as "4wd" are levels, but many are measurements.
_IDENTIFIER_SHARE = 0.95  # A column with this many distinct texts per row is like an identifier,
_IDENTIFIER_ROWS = 10  # unless it has fewer rows than this.


def check_text(levels: Sequence[str], n_present: int, place: str, key: str | int) -> None:
    """Refuse a text column that was most likely not meant as a categorical."""
    cause = _cause(levels, n_present)
    if cause is not None:
        raise ValueError(
            f"X's {place} {cause}. If each value really is a level, pass categorical=[{key!r}]."
        )


def _cause(levels: Sequence[str], n_present: int) -> str | None:
    sample = levels[:: len(levels) // _SAMPLE + 1]
    sample = [level for level in sample if level.strip().lower() not in DOUBTFUL_WORDS]

    def mostly(pattern: str) -> list[str]:
        matches = list(filter(re.compile(pattern).fullmatch, (level[:64] for level in sample)))
        return matches if 2 * len(matches) >= len(sample) else []

    if dates := mostly(_DATE):
        return f"holds dates or times as text ({preview(dates, 2)}). Convert them to numbers"
    if numbers := mostly(_QUANTITY if len(levels) > _MOST_LEVELS_WITH_UNITS else NUMBER):
        plain = re.compile(r"-?\d+(?:\.\d+)?").fullmatch
        odd = [level for level in levels if not plain(level[:64])]
        return f"holds numbers as text ({preview(odd or numbers, 3)}). Convert them to numbers"
    if n_present >= _IDENTIFIER_ROWS and len(levels) >= _IDENTIFIER_SHARE * n_present:
        return (
            f"has {len(levels):,} distinct texts in {n_present:,} rows, like an identifier, which "
            "cannot predict new rows. Drop it"
        )
    if spellings := find_respelling(levels, lambda level: tidy(level).casefold()):
        return f"has {spellings[0]!a} and {spellings[1]!a}, which {RESPELLING_ADVICE}"
    return None


def tidy(text: str) -> str:
    """The text without the spaces, markup and Unicode variants that typing and pasting add."""
    if text.isascii() and text.isalnum():
        return text
    import unicodedata

    text = re.sub(_DECORATION, "", unicodedata.normalize("NFKC", text))
    return " ".join(text.split()).removesuffix(".")


def find_respelling(levels: Sequence[str], fold: Callable[[str], str]) -> tuple[str, str] | None:
    """The first two levels that `fold` makes equal, if there are any."""
    seen: dict[str, str] = {}
    for level in levels:
        if (first := seen.setdefault(fold(level), level)) != level:
            return first, level
    return None
