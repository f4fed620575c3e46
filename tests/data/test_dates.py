"""Dates as levels, against the fit on text that strftime has written."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fastlogit as fl

rng = np.random.default_rng(0)
DAYS = pd.Series(pd.Timestamp("2013-01-01") + pd.to_timedelta(rng.integers(4, size=200), "D"))
TEXT = DAYS.dt.strftime("%Y-%m-%d").tolist()
X = rng.normal(size=200)
Y = rng.random(200) < fl.sigmoid(X + DAYS.dt.day.to_numpy() - 2)
ZONED = DAYS.dt.tz_localize("Asia/Tokyo")  # In UTC, these fall on the day before.

FORMS = {
    "pandas": DAYS,
    "zoned": ZONED,
    "categorical": DAYS.astype("category"),
    "periods": DAYS.dt.to_period("D"),
    "objects": DAYS.dt.date.tolist(),
    "numpy days": DAYS.to_numpy().astype("M8[D]"),
    "numpy hours": DAYS.to_numpy().astype("M8[h]"),
    "numpy nanoseconds": DAYS.to_numpy().astype("M8[ns]"),
    "polars": pl.Series(DAYS).dt.date(),
    "polars zoned": pl.Series(ZONED),
    "arrow": pa.array(DAYS.dt.date),
    "arrow zoned": pa.chunked_array([pa.array(ZONED)]),
    "pandas arrow": ZONED.astype(pd.ArrowDtype(pa.timestamp("s", "Asia/Tokyo"))),
}


def fit(days, **options):
    return fl.Logit(**options or {"categorical": ["day"]}).fit({"x": X, "day": days}, Y)


@pytest.mark.parametrize("form", FORMS)
def test_each_type_gives_the_levels_of_the_text(form, tmp_path):
    days, expected = FORMS[form], fit(TEXT)
    chances = expected.predict_proba({"x": X, "day": TEXT})
    assert fit(days).terms_ == expected.terms_
    fit(days, absorb="day").save(tmp_path / "model")
    model = fl.load(tmp_path / "model")
    for given in (days, TEXT):
        assert_allclose(model.predict_proba({"x": X, "day": given}), chances, atol=1e-7)
    day = days[0].as_py() if form.startswith("arrow") else days[0]
    logit = model.scorer().logit({"x": X[0], "day": day})
    assert_allclose(fl.sigmoid(logit), chances[0, 1], atol=1e-7)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_frames_keep_the_zone(make):
    frame = pd.DataFrame({"x": X, "day": ZONED})
    model = fl.Logit(categorical=["day"]).fit(frame if make is pd.DataFrame else make(frame), Y)
    assert model.terms_ == fit(TEXT).terms_
    assert_allclose(model.predict_proba(frame.to_dict("records")), model.predict_proba(frame))


def test_formulas_and_references():
    pytest.importorskip("formulaic")
    expected = fit(TEXT)
    assert_allclose(fit(DAYS, formula="x + C(day)").params_, expected.params_)
    assert_allclose(fit(DAYS, formula="x | day").params_, expected.params_[1], rtol=1e-6)
    model = fit(DAYS, categorical=["day"], reference={"day": datetime.date(2013, 1, 3)})
    assert "day[2013-01-01]" in model.terms_ and "day[2013-01-03]" not in model.terms_


@pytest.mark.parametrize("clock", ["10:30:00", "00:00:00.500000", "00:00:00.000000001"])
def test_a_time_of_day_is_kept(clock):
    times = DAYS.astype("M8[ns]") + pd.Timedelta(clock)
    for given in (times, times.astype(object)):
        assert fit(given).terms_[-1] == f"day[2013-01-04 {clock}]"


def test_the_hour_that_comes_twice_is_two_levels():
    hours = pd.date_range("2013-11-03 05:00", periods=2, freq="h", tz="UTC")
    times = pd.Series(hours.tz_convert("America/New_York")[np.arange(200) % 2])
    assert fit(times).terms_[-1] == "day[2013-11-03 01:00:00-05:00]"


def test_a_model_of_midnights_as_text_takes_the_times():
    text = [f"{day} 00:00:00" for day in TEXT]
    model = fit(text)
    chances = model.predict_proba({"x": X, "day": text})
    assert_allclose(model.predict_proba({"x": X, "day": FORMS["categorical"]}), chances)


@pytest.mark.parametrize("form", ["pandas", "zoned", "periods"])
def test_a_missing_date(form):
    days = FORMS[form].where(np.arange(200) % 10 != 3)
    with pytest.raises(ValueError, match=r"missing value .* at row 3, column 'day'"):
        fit(days)
    model = fit(days, categorical=["day"], missing="indicator")
    logits, row = model.decision_function({"x": X, "day": days}), {"x": X[3], "day": pd.NaT}
    assert_allclose(model.scorer().logit(row), logits[3])


def test_what_stays_refused():
    with pytest.raises(TypeError, match="'day' holds dates, times or durations"):
        fit(DAYS - DAYS[0])
    with pytest.raises(TypeError, match="list a column of X in categorical="):
        fit(DAYS, missing="error")
    with pytest.raises(TypeError, match="y holds dates"):
        fl.Logit().fit(X[:, None], DAYS)
    with pytest.raises(TypeError, match="date, time or duration in column 'x'"):
        fit(DAYS).scorer().logit({"x": DAYS[0], "day": DAYS[0]})
