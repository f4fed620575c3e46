"""A target that counts successes among trials."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._data.vectors import as_row_values, as_weights
from fastlogit._typing import Floats

# A count made as a share times its trials is off by about 1e-16 of itself. This allows for that in
# counts of up to a billion.
COUNT_TOLERANCE = 1e-6


def read_trials(
    y: Any, trials: Any, sample_weight: Any, n_rows: int, first_row: int = 0
) -> tuple[Floats, Floats, Floats]:
    """Each row's share of successes, its weight times its trials, and its trials."""
    trials = np.full(n_rows, trials) if isinstance(trials, int | float | np.number) else trials
    trials = _counts(trials, n_rows, "trials", first_row)
    successes = _counts(y, n_rows, "y", first_row)
    if (successes > trials).any():
        row = int((successes > trials).argmax())
        raise ValueError(
            f"y has {successes[row]:g} successes out of {trials[row]:g} trials at row "
            f"{first_row + row} (counting from 0)."
        )
    weights = as_weights(sample_weight, n_rows, first_row)
    return (
        successes / np.maximum(trials, 1),
        trials if weights is None else weights * trials,
        trials,
    )


def _counts(values: Any, n_rows: int, name: str, first_row: int) -> Floats:
    numbers = as_row_values(values, n_rows, name, first_row)
    if numbers is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    counts = np.rint(numbers)
    wrong = (numbers < 0) | (np.abs(numbers - counts) > COUNT_TOLERANCE)
    if wrong.any():
        row = int(wrong.argmax())
        are_shares = name == "y" and 0 <= numbers.min() <= numbers.max() <= 1
        raise ValueError(
            f"{name} has {numbers[row]:g} at row {first_row + row} (counting from 0). With "
            "trials=, y is the number of successes, and both are whole numbers of 0 or more."
            + " If y holds shares, pass y * trials."
            * bool(are_shares)
        )
    return counts
