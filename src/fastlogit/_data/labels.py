"""The target, as sorted classes and a code for each row."""

from __future__ import annotations

import re
from typing import Any, Protocol

import numpy as np

from fastlogit._data.columns import plain_levels, read_levels
from fastlogit._data.tables import preview
from fastlogit._data.text import (
    DOUBTFUL_WORDS,
    MISSING_WORDS,
    NUMBER,
    RESPELLING_ADVICE,
    SPREADSHEET_ERRORS,
    check_one_type,
    find_respelling,
    tidy,
)
from fastlogit._data.vectors import as_vector, complete_levels
from fastlogit._kernels.encode import whole_labels
from fastlogit._typing import Array, Codes

MAX_CLASSES = 1000  # It is a chosen limit: a target with more values is most likely continuous.
TOTAL_WORDS = frozenset(("total", "totals", "grand total", "subtotal", "sum"))


class Labels(Protocol):
    """The labels of a column, or of many batches."""

    @property
    def levels(self) -> list[Any]: ...
    @property
    def typed(self) -> bool: ...
    def first_row(self, level: Any) -> int: ...
    def count_rows(self, levels: list[Any]) -> int: ...


def encode_labels(
    y: Any, n_rows: int, first_row: int = 0, spelling: bool = True
) -> tuple[Array, Codes]:
    """The sorted classes, of which there may be only one, and each row's position among them."""
    if type(y) is not np.ndarray or y.shape != (n_rows,):
        y = as_target(y, n_rows)
    is_array = isinstance(y, np.ndarray)
    if is_array and (found := whole_labels(y)):
        if len(found[0]) == 3 and spelling:
            _check_total(*found, first_row)
        return found
    # The first rows are enough to refuse a continuous target, which is slow to code in full.
    if is_array and n_rows > 100 * MAX_CLASSES:
        encode_labels(y[: 2 * MAX_CLASSES], 2 * MAX_CLASSES, first_row, spelling)
    column = complete_levels(y, "y", first_row)
    check_labels(column, first_row, spelling)
    classes: list[Any] = sorted(set(column.levels))
    positions = {label: position for position, label in enumerate(classes)}
    codes = column.mapped([positions[label] for label in column.levels])
    if len(classes) == 3 and spelling and not column.typed:
        _check_total(np.array(classes), codes, first_row)
    keeps_type = is_array and y.dtype.kind not in "OT"
    return np.array(classes, dtype=y.dtype.newbyteorder("=") if keeps_type else None), codes


def encode_known(y: Any, classes: Array, n_rows: int, first_row: int = 0) -> Codes:
    """Each row's position among classes that are already settled."""
    y = as_target(y, n_rows)
    known = classes.astype(str).tolist() if classes.dtype.kind == "S" else classes.tolist()
    if isinstance(y, np.ndarray) and (found := whole_labels(y)) and found[0].tolist() == known:
        return found[1]
    column = complete_levels(y, "y", first_row)
    positions = {label: position for position, label in enumerate(known)}
    for label in column.levels:
        if label not in positions:
            raise ValueError(
                f"y has {_locate(column, label, first_row)}, which is not among the classes "
                f"{preview(known)}."
            )
    return column.mapped([positions[label] for label in column.levels])


def declared_order(y: Any, n_rows: int) -> tuple[Any, ...]:
    """The labels in the order that y's type declares, as a pandas categorical does. Most do not."""
    if isinstance(y, np.ndarray | list) or isinstance(y := as_target(y, n_rows), np.ndarray):
        return ()
    order = read_levels(y[:1], "y").order
    return () if order is None else tuple(plain_levels(order()))


def as_target(y: Any, n_rows: int) -> Any:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    return as_vector(y, n_rows, "y")


def check_labels(column: Labels, first_row: int, spelling: bool = True) -> None:
    labels: list[Any] = list(dict.fromkeys(column.levels))
    check_one_type(labels, "Unknown label type: y")
    for label in labels:
        if isinstance(label, float):  # Whole numbers have become int by now.
            cause = "infinity" if abs(label) == np.inf else "continuous values, not classes"
            are_shares = 0 <= min(labels) <= max(labels) <= 1
            raise ValueError(
                f"y contains {cause}: {_locate(column, label, first_row)}."
                + " If they are shares, pass the numbers of successes, with trials=." * are_shares
            )
    if len(labels) > MAX_CLASSES:
        raise ValueError(
            f"y has more classes than the limit of {MAX_CLASSES:,}, which it passes with "
            f"{_locate(column, labels[MAX_CLASSES], first_row)}. Is it continuous?"
        )
    if spelling and len(labels) > 2 and isinstance(labels[0], str) and not column.typed:
        _check_spelling(column, labels, first_row)


def _check_spelling(column: Labels, labels: list[str], first_row: int) -> None:
    """A misspelling in a text target would silently add a class."""
    words = [label for label in labels if not re.fullmatch(NUMBER, label[:64])]
    # Beside numbers, or beside just two classes, "NA" is a missing value rather than a class.
    for label in words:
        word = label.strip().lower()
        if word in MISSING_WORDS | SPREADSHEET_ERRORS or (
            word in DOUBTFUL_WORDS and (len(words) == 1 or (len(labels) == 3 and word == "na"))
        ):
            raise ValueError(
                f"y has {_locate(column, label, first_row)}, which looks like a missing value. "
                "Drop such rows or, if it is a class, give y a categorical type."
            )
        if word.rstrip(":") in TOTAL_WORDS and column.count_rows([label]) == 1:
            raise _total_error(_locate(column, label, first_row))
    few = words and 2 * len(words) < len(labels)
    if few and column.count_rows(words) <= 1 + column.count_rows(labels) // 100:
        raise ValueError(
            f"y holds numbers as text, and a stray {_locate(column, words[0], first_row)}. "
            "Correct it or, if it is a class, give y a categorical type."
        )
    # Among more than two classes, "a" and "A" may well be different ones.
    binary = len({tidy(label).casefold() for label in labels}) == 2
    if spellings := find_respelling(
        labels, lambda label: tidy(label).casefold() if binary else tidy(label)
    ):
        raise ValueError(
            f"y has {spellings[0]!r} and {_locate(column, spellings[1], first_row)}, which "
            f"{RESPELLING_ADVICE} or, if they are two classes, give y a categorical type."
        )


def _check_total(classes: Array, codes: Codes, first_row: int) -> None:
    """A spreadsheet's row of totals would add a third class to a target of 0 and 1."""
    zero, one, total = classes.tolist()
    may_be_total = (zero, one, codes[-1]) == (0, 1, 2) and total > 2  # 0, 1, 2 are usual classes.
    if may_be_total and np.bincount(codes).tolist()[1:] == [total, 1]:
        raise _total_error(f"{total!r} at row {first_row + len(codes) - 1} (counting from 0)")


def _total_error(place: str) -> ValueError:
    return ValueError(
        f"y has {place}, which looks like a row of totals. Drop that row or, if it is a class, "
        "give y a categorical type."
    )


def _locate(column: Labels, label: Any, first_row: int) -> str:
    return f"{label!r} at row {first_row + column.first_row(label)} (counting from 0)"
