"""Rows are matched by position. pandas indexes may show that this is not what was meant."""

from __future__ import annotations

import sys
from typing import Any


def check_alignment(**arguments: Any) -> None:
    """Refuse pandas arguments that hold the same rows in different orders."""
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return
    first = None
    for name, values in arguments.items():
        if values is None or not isinstance(values, (pandas.DataFrame, pandas.Series)):
            continue
        if first is None:
            first, index = name, values.index
        elif _is_shuffled(index, values.index):
            raise ValueError(
                f"{first} and {name} have the same pandas index in different orders. To match "
                f"their rows by index, pass {name}.loc[{first}.index]; by position, "
                f"{name}.to_numpy()."
            )


def _is_shuffled(one: Any, other: Any) -> bool:
    if len(one) != len(other) or one.nlevels != other.nlevels or one.equals(other):
        return False
    return bool(one.isin(other).all() and other.isin(one).all())
