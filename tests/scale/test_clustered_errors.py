"""Clusters whose rows are spread over batches and partitions, against sums made by pandas."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scale.scale_cases import N, as_dask, cut

import fastlogit as fl
from fastlogit._inference import cluster_scores

rng = np.random.default_rng(0)
X, (SHOP, DAY) = rng.normal(size=(N, 2)), rng.integers(40, size=(2, N))
Y = rng.logistic(size=N) < X[:, 0] + np.sin(SHOP)
WEIGHTS = rng.integers(1, 4, N) * (SHOP > 0)


def expected_covariance(model, *ways):
    x, p = np.c_[np.ones(N), X], model.predict_proba(X)[:, 1]
    bread = np.linalg.inv((WEIGHTS * p * (1 - p) * x.T) @ x)
    scores, meat = pd.DataFrame(x * (WEIGHTS * (Y - p))[:, None])[WEIGHTS > 0], 0
    for sign, way in ways:
        sums = scores.groupby(way[WEIGHTS > 0]).sum().to_numpy()
        meat += sign * sums.T @ sums * len(sums) / (len(sums) - 1)
    return bread @ meat @ bread


def fit_batches(groups, X=X, **options):
    rows = zip(cut(X), cut(Y), cut(WEIGHTS), groups, strict=True)
    names = ("X", "y", "sample_weight", "groups")
    batches = [dict(zip(names, each, strict=True)) for each in rows]
    return fl.Logit(cov_type="cluster", **options).fit_batches(batches)


def days(numbers):
    return pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(numbers, "D"))


LABELS = {
    "integers or floats": lambda ids: ids - 9 if len(ids) % 2 else ids - 9.0,
    "text": lambda ids: [f"shop {each}" for each in ids],
    "own categories": lambda ids: pd.Categorical(ids.astype(str)),
    "polars": lambda ids: pl.Series(ids.astype(str)).cast(pl.Categorical),
    "arrow": lambda ids: pa.array(ids.astype(str)).dictionary_encode(),
    "dates": days,
    "zones": lambda ids: days(ids).dt.tz_localize("UTC").dt.tz_convert(60 * len(ids)),
    "periods": lambda ids: days(ids).dt.to_period("D"),
}


@pytest.mark.parametrize("labels", LABELS)
def test_labels_are_matched_between_batches(labels):
    model = fit_batches(map(LABELS[labels], cut(SHOP)))
    assert_allclose(model.cov_, expected_covariance(model, (1, SHOP)), rtol=1e-7)


def test_two_ways_in_several_shares(monkeypatch):
    monkeypatch.setattr(cluster_scores, "MOST_SCORES", 500)
    model = fit_batches(cut(np.c_[SHOP, DAY]), baseline=True)
    ways = (1, SHOP), (1, DAY), (-1, 40 * SHOP + DAY)
    assert_allclose(model.cov_, expected_covariance(model, *ways), rtol=1e-7)


def test_dask():
    frame, model = (
        pd.DataFrame({"shop": SHOP.astype(str), "day": DAY}),
        fl.Logit(cov_type="cluster"),
    )
    lazy, both = as_dask(frame), [(1, SHOP), (1, DAY), (-1, 40 * SHOP + DAY)]
    for groups, ways in [
        (lazy["shop"], both[:1]),
        (lazy, both),
        ({"shop": lazy["shop"], "day": lazy["day"]}, both),
        (frame, both),
    ]:
        rows = as_dask(X) if groups is not frame else da.from_array(X, (500, 2))
        model.fit(rows, Y, WEIGHTS, groups=groups)
        assert_allclose(model.cov_, expected_covariance(model, *ways), rtol=1e-7)


def test_an_error_that_rests_on_one_cluster_or_row_is_withheld():
    with pytest.warns(UserWarning, match="No standard error is given for 'x2': a single cluster"):
        model = fit_batches(cut(SHOP), np.c_[X, SHOP == 7])
    assert np.isnan(model.std_err_).tolist() == [False, False, False, True]
    rows = zip(cut(np.c_[X, np.arange(N) == 700]), cut(1 + Y), strict=True)
    with pytest.warns(UserWarning, match="No standard error is given for 'x2': a single row"):
        fl.Logit(cov_type="hc0").fit_batches([{"X": x, "y": y, "trials": 3} for x, y in rows])


def test_labels_that_cannot_be_matched_are_refused():
    groups = cut(SHOP)
    with pytest.raises(ValueError, match="from numbers to text in the batch at row 600"):
        fit_batches([*groups[:5], groups[5].astype(str), groups[6]])
    with pytest.raises(ValueError, match=r"In batch 5: groups contains a missing .* row 700"):
        fit_batches(cut(np.where(np.arange(N) == 700, np.nan, SHOP)))
    with pytest.raises(ValueError, match="needs groups"):
        fl.Logit(cov_type="cluster").fit_batches([(X, Y)])
