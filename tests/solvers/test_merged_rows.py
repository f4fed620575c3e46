"""A fit that merges equal rows must give what a fit of all the rows gives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlogit as fl
from fastlogit._data.design import Design
from fastlogit._fitting import merged_rows
from fastlogit._kernels.repeats import distinct_rows
from fastlogit._kernels.rows import Rows

FORMS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "sparse": sparse.csr_array,
    "table": lambda X: pd.DataFrame(X, columns=list("abcd")).astype(
        {"a": "category", "b": "category"}
    ),
}


def repeated(n_classes, n_rows=3000):
    rng = np.random.default_rng(n_classes)
    X = rng.integers(0, (4, 3, 2, 2), (n_rows, 4)).astype(float)
    y = (X @ rng.normal(size=(4, n_classes)) / 2 + rng.gumbel(size=(n_rows, n_classes))).argmax(1)
    return X, y, rng.integers(0, 4, n_rows) / 2


def fit_both_ways(monkeypatch, fit):
    sizes, take = [], merged_rows.take_rows
    monkeypatch.setattr(
        merged_rows, "take_rows", lambda X, at: sizes.append(len(at)) or take(X, at)
    )
    merged = fit()
    assert 0 < max(sizes) <= 48 * len(merged.classes_)
    monkeypatch.setattr(merged_rows, "LEAST_ROWS", np.inf)
    return merged, fit()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("n_classes", "options"),
    [(2, {}), (3, {"class_weight": "balanced"}), (2, {"l1_ratio": 0.5, "standardize": True})],
)
def test_the_fit_is_the_same(monkeypatch, form, n_classes, options):
    X, y, weights = repeated(n_classes)
    X = FORMS[form](X)
    merged, whole = fit_both_ways(
        monkeypatch, lambda: fl.LogisticRegression(tol=1e-12, **options).fit(X, y, weights)
    )
    assert_allclose(merged.coef_, whole.coef_, atol=1e-4)
    assert_allclose(merged.history_[-1], whole.history_[-1], rtol=1e-11)
    assert_allclose(merged.feature_importances_, whole.feature_importances_, atol=1e-4)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_cross_validation_is_the_same(monkeypatch, l1_ratio):
    X, y, _ = repeated(2)
    merged, whole = fit_both_ways(
        monkeypatch, lambda: fl.LogisticRegressionCV(alphas=4, l1_ratios=l1_ratio).fit(X, y)
    )
    assert_allclose(merged.scores_, whole.scores_, rtol=1e-5)
    assert_allclose(merged.coefs_path_, whole.coefs_path_, atol=1e-3)


@pytest.mark.parametrize("form", ["rows", "columns", "sparse"])
def test_a_bad_value_is_named_by_its_own_row(form):
    X, y, weights = repeated(2)
    X[2500, 3], weights[2500] = np.nan, 0
    with pytest.raises(ValueError, match="NaN at row 2500, column 3"):
        fl.LogisticRegression().fit(FORMS[form](X), y, weights)


@pytest.mark.parametrize("order", "CF")
def test_rows_that_differ_in_one_bit_or_in_class_stay_apart(order):
    rng = np.random.default_rng(0)
    X = np.array(1e15 + rng.integers(0, 3, (2000, 3)) / 8, order=order)
    y = rng.integers(0, 2, 2000, np.int32)
    _, firsts, counts = np.unique(np.c_[X, y], axis=0, return_index=True, return_counts=True)
    rows = Rows(Design(2000, 3, X))
    found, weights = distinct_rows(rows, y, None, 54)
    assert_array_equal(found, np.sort(firsts))
    assert_array_equal(weights, counts[firsts.argsort()])
    assert distinct_rows(rows, y, None, 53) is None
