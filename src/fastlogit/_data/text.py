"""Text that is not what it seems: numbers, dates, lists, identifiers, or respelt levels."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from fastlogit._data.columns import Categories
from fastlogit._data.tables import preview
from fastlogit._kernels.encode import types_of

MISSING_WORDS = frozenset(("", "n/a", "#n/a", "nan", "null", "<na>"))
SPREADSHEET_ERRORS = frozenset(("#value!", "#div/0!", "#ref!", "#num!", "#name?"))
# These may be real levels, unless they stand among numbers.
DOUBTFUL_WORDS = MISSING_WORDS.union(
    ("na", "n.a.", "none", "nil", "missing", "unknown", "-", "--", "–", "—", "?", ".", "..", "\\n"),
    ("inf", "-inf", "infinity", "-infinity"),
    SPREADSHEET_ERRORS,
)

_SIGN = r"[-+−–('$€£¥\s]*"
# Digits may be grouped in threes, or in twos as in India, so a version such as 1.3.1 is no number.
_GROUPED = r"\d{1,3}(?:[.,'’_\s]\d\d)*(?:[.,'’_\s]\d{3})+"
_DIGITS = rf"(?:(?:{_GROUPED}|\d+)(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
# A bound, such as "<25", "3+" or "24-", names a range and is no number.
NUMBER = rf"{_SIGN}{_DIGITS}[%)$€£¥\s]*"
_NUMBER_OR_RANGE = rf"[<>≤≥]?=?{NUMBER}(?:[-+–]|[-–]{NUMBER})?"
_FRACTION = r".*[.,]\d.*"
_QUANTITY = rf"(?:[A-Z]{{3}}\s|[<>~≤≥]=?)?{_SIGN}{_DIGITS}[-%)$€£¥\s]*(?P<unit>\D{{0,8}})"
_DATE = (
    r"\s*(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[-/]\d\d?[-/]\d\d"
    r"|\d\d\.\d\d\.\d\d|\d\d?:[0-5]\d"
    r"|\d{1,2}[- ][A-Za-z]{3,9}[- ,]+\d{2,4}|[A-Za-z]{3,9} \d{1,2}, \d{4})(?:[T :].*)?"
)
# A list, set or dict of texts, as a CSV file keeps it. An interval, as in "[0, 5)", has no quotes.
_LIST = r"""[\[{]['"].*|\[\]"""
_GENOTYPE = r"(?i)(?:([a-z])\1)+"  # In "Aa" or "AaBB", case tells the alleles apart.
_CODE = r"(?=.*\d)(?=.*[A-Za-z].*[A-Za-z])[\w-]{5,}"  # So it does in an id such as "x7Kq2".
# This matches terminal colours, invisible characters, HTML tags and Markdown emphasis.
_DECORATION = r"\x1b\[[\d;]{0,12}m|[\x00\u00ad\u200b\ufeff]|</?[a-z]{1,6}>|&nbsp;|^\*\*\b|\b\*\*$"
RESPELLING_ADVICE = (
    "look like one value spelt two ways (spaces, case, Unicode form or markup). Unify them"
)
# These limits are judgements, not derived figures.
_SAMPLE = 200  # So many levels are enough to tell what a column holds.
_FEW_LEVELS = 20  # So few values, such as "3+" or "4wd", are levels, but more are measurements.
_FEWEST_FRACTIONS = 3  # So many numbers with decimals are measurements, however few the levels.
_STRAY_SHARE = 0.01  # Among numbers, words in so few rows are slips rather than levels.
_MOST_UNITS = 2  # Measurements share a unit or two, while codes such as "10C" end in many ways.
_IDENTIFIER_SHARE = 0.95  # A column with this many distinct texts per row is like an identifier,
_IDENTIFIER_ROWS = 10  # unless it has fewer rows than this.

# The patterns are compiled on first use. This finds one again sooner than `re`'s own cache does.
_compiled = cache(re.compile)


def count_words(column: Categories, n_present: int) -> int:
    """The rows whose text is neither a number nor a range. Among many levels, all count."""
    if len(column.levels) > _FEW_LEVELS:
        return n_present
    numbers = _matching(
        _NUMBER_OR_RANGE, [each[:64] for each in column.levels if type(each) is str]
    )
    return n_present - column.count_rows(list(numbers)) if numbers else n_present


def check_text(
    levels: Sequence[str], n_present: int, n_words: int, place: str, key: str | int
) -> None:
    """Refuse a text column that was most likely not meant as a categorical."""
    cause = _cause(levels, n_present, n_words, key)
    if cause is not None:
        raise ValueError(
            f"X's {place} {cause}. If each value really is a level, pass categorical=[{key!r}]."
        )


def check_one_type(levels: Iterable[Any], subject: str) -> None:
    types = types_of(levels)
    if str in types and len(types) > 1:
        texts = sorted(level for level in levels if isinstance(level, str))
        number = min(level for level in levels if not isinstance(level, str))
        raise ValueError(
            f"{subject} mixes numbers, such as {number!r}, with text ({preview(texts, 3)}). "
            "Convert it to one or the other."
        )


def _cause(levels: Sequence[str], n_present: int, n_words: int, key: str | int) -> str | None:
    # The column's own name among its values is a header that was repeated, as in joined files.
    sample = [
        tidy(level[:64])
        for level in levels[:: len(levels) // _SAMPLE + 1]
        if level.strip().lower() not in DOUBTFUL_WORDS and level != key
    ]
    if (dates := _matching(_DATE, sample)) and 2 * len(dates) >= len(sample):
        return f"holds dates or times as text ({preview(dates, 2)}). Convert them to numbers"
    if (lists := _matching(_LIST, sample)) and 2 * len(lists) >= len(sample):
        return f"holds lists as text ({preview(lists, 2)}). Parse them, as ast.literal_eval does"
    if numbers := _numbers(sample, has_stray=0 < n_words <= _STRAY_SHARE * n_present):
        plain = _compiled(r"-?\d+(?:\.\d+)?").fullmatch
        odd = [level for level in levels if not plain(level[:64])]
        return f"holds numbers as text ({preview(odd or numbers, 3)}). Convert them to numbers"
    if n_present >= _IDENTIFIER_ROWS and len(levels) >= _IDENTIFIER_SHARE * n_present:
        return (
            f"has {len(levels):,} distinct texts in {n_present:,} rows, like an identifier, which "
            "cannot predict new rows. Drop it"
        )
    may_be_respelt = len(set(map(str.casefold, map(tidy, levels)))) < len(levels)
    if may_be_respelt and (spellings := find_respelling(levels, _fold)):  # `_fold` is slower.
        return f"has {spellings[0]!a} and {spellings[1]!a}, which {RESPELLING_ADVICE}"
    return None


def _matching(pattern: str, texts: list[str]) -> list[str]:
    return list(filter(_compiled(pattern).fullmatch, texts))


def _numbers(sample: list[str], has_stray: bool) -> list[str]:
    """The numbers among some levels, if they show that the column is one of numbers."""
    if len(sample) > _FEW_LEVELS:
        found = list(filter(None, map(_compiled(_QUANTITY).fullmatch, sample)))
        counts = Counter(match["unit"] for match in found if match["unit"])
        units = {"", *dict(counts.most_common(_MOST_UNITS))}
        numbers = [match[0] for match in found if match["unit"] in units]
    else:
        numbers = _matching(NUMBER, sample)
        is_sure = has_stray or len(numbers) == len(sample)
        if not (is_sure or len(_matching(_FRACTION, numbers)) >= _FEWEST_FRACTIONS):
            return []
    return numbers if 2 * len(numbers) >= len(sample) else []


def _fold(level: str) -> str:
    """The level, tidied, and without its case unless that carries meaning."""
    text = tidy(level)
    return text if re.fullmatch(_GENOTYPE, text) or re.fullmatch(_CODE, text) else text.casefold()


def tidy(text: str) -> str:
    """The text without the spaces, markup and Unicode variants that typing and pasting add."""
    if not text.isascii():
        import unicodedata

        text = unicodedata.normalize("NFKC", text)
    elif text.isalnum():
        return text
    text = _compiled(_DECORATION).sub("", text)
    return " ".join(text.split()).removesuffix(".")


def find_respelling(levels: Sequence[str], fold: Callable[[str], str]) -> tuple[str, str] | None:
    """The first two levels that `fold` makes equal, if there are any."""
    seen: dict[str, str] = {}
    for level in levels:
        if (first := seen.setdefault(fold(level), level)) != level:
            return first, level
    return None
