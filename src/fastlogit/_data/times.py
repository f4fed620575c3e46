"""A column of dates, times or periods, read as levels. `as_level` gives the text of each."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._data.columns import (
    Categories,
    TimeError,
    as_level,
    check_objects,
    is_time,
    read_levels,
    unwrap,
)
from fastlogit._kernels.encode import factorize
from fastlogit._typing import Array


def read_levels_or_times(values: Any, place: str) -> Categories:
    """As `read_levels`, for a column of X that is known to be categorical."""
    try:
        return read_levels(values, place)
    except TimeError:
        codes, distinct = _factorize_times(values, place)
        if any(isinstance(each, np.timedelta64) or _is_duration(each) for each in distinct):
            raise
    return Categories.of_codes(codes.astype(np.int32, copy=False), list(map(as_level, distinct)))


def _is_duration(value: Any) -> bool:
    return any(each.__name__ == "timedelta" for each in type(value).__mro__)


def _factorize_times(values: Any, place: str) -> tuple[Array, list[Any]]:
    """Each row's code, and each code's value."""
    vector = unwrap(values)
    if not isinstance(vector, np.ndarray):
        if not hasattr(vector, "factorize"):  # It is a column of objects, and not one of pandas.
            return _factorize_times(np.array(list(vector), object), place)
        codes, distinct = vector.factorize(use_na_sentinel=False)
        return codes, list(distinct)
    codes, rows = factorize(vector if vector.dtype == object else vector.astype(np.int64))
    if vector.dtype == object:
        is_a_time = np.array(list(map(is_time, vector[rows])))
        if not is_a_time.all():
            check_objects(np.where(is_a_time[codes], None, vector), place)  # type: ignore[call-overload]
    # NumPy's copy has lost the time zone.
    if getattr(getattr(values, "dtype", None), "time_zone", None):
        return codes, values[rows].to_list()
    if getattr(getattr(values, "type", None), "tz", None):
        return codes, values.take(rows).to_pylist()
    return codes, list(vector[rows])
