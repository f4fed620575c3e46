import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastlogit._data.vectors import encode_groups

FORMS = {
    "naive": lambda days: days,
    "zoned": lambda days: days.dt.tz_localize("Europe/Oslo"),
    "periods": lambda days: days.dt.to_period("D"),
    "a list of periods": lambda days: days.dt.to_period("D").tolist(),
    "dates": lambda days: days.dt.date,
    "a list of dates": lambda days: days.dt.date.tolist(),
    "an index": lambda days: pd.DatetimeIndex(days, tz="UTC"),
    "Arrow in pandas": lambda days: days.astype("timestamp[s][pyarrow]"),
    "Arrow": lambda days: pa.array(days.dt.tz_localize("UTC")),
    "polars": lambda days: pl.Series(days).dt.replace_time_zone("Asia/Tokyo"),
    "polars dates": lambda days: pl.Series(days).dt.date(),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_times_as_groups(form):
    days = pd.Series(pd.to_datetime(["2024-03-05", "2024-01-02", "2024-03-05", "2025-01-02"]))
    count, codes = encode_groups(form(days), 4)
    assert count == len(set(codes)) == 3 and codes[0] == codes[2]
    for row in (0, 2):
        with pytest.raises(ValueError, match=f"groups contains a missing value .* row {row}"):
            encode_groups(form(days.mask(np.arange(4) == row)), 4)
