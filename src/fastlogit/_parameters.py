"""Checks of constructor arguments, whose errors name the argument."""

from __future__ import annotations

from collections.abc import Collection
from math import inf
from typing import Any

import numpy as np

_WHOLE = (int, np.integer)
_REAL = (float, int, np.floating, np.integer)
_FLAG = (bool, np.bool)


def check_number(
    name: str, value: Any, low: float = 0.0, high: float = inf, positive: bool = False
) -> float:
    if (
        isinstance(value, _REAL)
        and low <= value <= high
        and value < inf
        and (value or not positive)
    ):
        return float(value)
    wanted = f"from {low:g} to {high:g}" if high < inf else f"of {low:g} or more"
    raise ValueError(f"{name} must be a number {'above 0' if positive else wanted}, not {value!r}.")


def check_count(name: str, value: Any, low: int = 1) -> int:
    if isinstance(value, _WHOLE) and value >= low:
        return int(value)
    raise ValueError(f"{name} must be a whole number of {low} or more, not {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_flag(name: str, value: Any) -> bool:
    if isinstance(value, _FLAG):
        return bool(value)
    raise ValueError(f"{name} must be True or False, not {value!r}.")


def as_seed(random_state: Any) -> int:
    """A whole number as it is, or else one drawn from a generator of NumPy's or from the system."""
    if random_state is None or hasattr(random_state, "bytes"):
        return int.from_bytes((random_state or np.random.default_rng()).bytes(8))
    return check_count("random_state", random_state, 0)


def check_threads(value: Any) -> int | None:
    """None, like scikit-learn's -1, means every core that this process may use."""
    return None if value is None or value == -1 else check_count("n_threads", value)
