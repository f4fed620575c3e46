"""The search for a direction of separation, whether the rows are plain or in groups.

It starts from the margins that a fit has made large. The others are the *overlap*. It takes the
part of the fit that changes no margin of the overlap, and checks that this raises all the large
ones. Those that it does not raise join the overlap, which may leave fewer directions.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

# Margins beyond this are tried. It decides only how soon a direction is found, since separated
# margins grow without end and each direction is checked on the rows.
LARGE_MARGIN = 8.0

# A direction raises a margin if it does so by more than this share of the terms that are summed,
# which is a few hundred times their rounding error.
LEAST_RISE = 1e-13

Tried = TypeVar("Tried")
Direction = TypeVar("Direction")


def narrow_until_raised(
    tried: Tried,
    count: Callable[[Tried], int],
    direction_for: Callable[[Tried], Direction | None],
    keep_raised: Callable[[Direction, Tried], Tried],
) -> tuple[Direction, Tried] | None:
    """A direction and the margins that it raises, or None if none of those `tried` is left."""
    n_tried = count(tried)
    while n_tried and (direction := direction_for(tried)) is not None:
        tried, n_before = keep_raised(direction, tried), n_tried
        if (n_tried := count(tried)) == n_before:
            return direction, tried
    return None
