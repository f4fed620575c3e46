"""Columns that repeat others only as closely as float32 can store them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastlogit as fl


def rounded_sum(mean, n_rows=2000):
    """Three float32 columns, of which the last is the sum of the others, and a target."""
    rng = np.random.default_rng(0)
    first, second = rng.normal([[mean], [0]], 1, (2, n_rows)).astype(np.float32)
    second[0] = 1e-7  # Such a span makes the search for aliasing weigh the rows in other ways too.
    return np.c_[first, second, first + second], rng.logistic(size=n_rows) < second


@pytest.mark.parametrize("mean", [2000, 1e5])
@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: fl.Logit().fit(X, y),
        lambda X, y: fl.Logit().fit(X, y + (np.arange(len(y)) % 3 == 0) * 1),
        lambda X, y: fl.Logit(firth=True).fit(X, y),
        lambda X, y: fl.Logit().fit_batches([(X[:900], y[:900]), (X[900:], y[900:])]),
        lambda X, y: fl.Logit(absorb="g").fit(pd.DataFrame(X).assign(g=np.arange(len(y)) % 5), y),
        lambda X, y: fl.ConditionalLogit().fit(X, y, strata=np.arange(len(y)) // 5),
        lambda X, y: fl.LogisticRegression(alpha=0).fit(X, y),
    ],
)
def test_a_float32_sum_far_from_zero_is_aliased(fit, mean):
    X, y = rounded_sum(mean)
    with pytest.warns(fl.CollinearityWarning, match="'x?2'"):
        coef = fit(X, y).coef_
    assert not coef[:, 2].any()
    assert_allclose(coef[:, :2], fit(X[:, :2], y).coef_[:, :2], atol=1e-4)


def test_a_float32_sum_adds_nothing_and_its_rows_are_determined():
    X, y = rounded_sum(2000)
    assert fl.add1(fl.Logit(features=[0, 1]).fit(X, y), X, y)["df"].tolist() == [0]
    with pytest.warns(fl.CollinearityWarning):
        model = fl.Logit().fit(X, y)
    model.predict(X)
    with pytest.warns(fl.CollinearityWarning, match="do not determine"):
        model.predict([[2000, 0, 2001]])


def test_the_exact_square_of_a_float32_year_stays():
    year = np.arange(2018, 2023, dtype=np.float32)
    model = fl.Logit().fit(np.c_[year, year**2], [30, 20, 15, 20, 30], trials=50)
    assert model.aliased_ == []


@pytest.mark.parametrize("mean", [0, 2000])
@pytest.mark.parametrize(
    ("formula", "missing", "aliased"),
    [
        ("~ (a + b + c) * g", "error", ["c", "c:g[y]"]),
        ("~ (a + b + c) * u", "error", ["c", "c:u"]),
        ("~ a:u + b:u + c:u | g", "error", ["c:u"]),
        ("~ a + b + c + u", "indicator", ["c"]),
    ],
)
def test_terms_that_are_made_from_a_float32_sum_are_aliased(formula, missing, aliased, mean):
    X, y = rounded_sum(mean)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    if missing == "indicator":  # The filled values are means, which add up too.
        frame.iloc[::50] = np.nan
        aliased = [*aliased, "b[<missing>]", "c[<missing>]"]
    frame["g"], frame["u"] = np.resize(["x", "y"], len(y)), np.cos(np.arange(len(y)))
    with pytest.warns(fl.CollinearityWarning):
        model = fl.Logit(formula=formula, missing=missing).fit(frame, y)
    assert sorted(model.aliased_) == sorted(aliased)


@pytest.mark.parametrize("formula", [None, "~ a + b + c + u", "~ log(d) + log(e) + log(f)"])
def test_sparse_float32_columns_and_curves_keep_their_rounding(formula):
    X, y = rounded_sum(0)
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).astype(pd.SparseDtype(np.float32, 0))
    if formula == "~ log(d) + log(e) + log(f)":
        d, e = np.exp(3 + X[:, :2].T)
        frame = pd.DataFrame({"d": d, "e": e, "f": d * e})
    elif formula:
        frame["u"] = np.resize(["x", "y"], len(y))
    with pytest.warns(fl.CollinearityWarning):
        assert fl.Logit(formula=formula).fit(frame, y).aliased_ in (["c"], ["log(f)"])


def test_products_of_float32_columns_far_from_zero_stay():
    rng = np.random.default_rng(0)
    a, b = rng.normal(2000, 0.1, (2, 500)).astype(np.float32)
    y = rng.logistic(size=500) < 100 * (a - 2000) * (b - 2000)
    model = fl.Logit(formula="~ a * b").fit({"a": a, "b": b}, y)
    assert model.aliased_ == [] and abs(model.params_[-1] - 100) < 3 * model.std_err_[-1] < 60
