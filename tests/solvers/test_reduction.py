"""Fits that leave out X's zeros must give what a fit of all of X gives."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax

import fastlogit as fl
from fastlogit._data.design import Design
from fastlogit._fitting import sparse_copy
from fastlogit._fitting.sparse_copy import with_sparse_copy
from fastlogit._sources.source import Block
from fastlogit._sources.training import Training

WIDE = 5000


def spread_out(n_classes=2, width=WIDE, n_rows=400, n_used=30):
    """A narrow dense X, the same among empty columns, where its columns went, and labels."""
    rng = np.random.default_rng(n_classes)
    narrow = rng.normal(size=(n_rows, n_used)) * (rng.random((n_rows, n_used)) < 0.3)
    narrow[:, 3] = 5 + rng.normal(size=n_rows)
    logits = narrow @ rng.normal(size=(n_used, n_classes))
    y = (logits - logits.mean(axis=0) + rng.gumbel(size=logits.shape)).argmax(axis=1)
    used = np.sort(rng.choice(np.arange(1, width), n_used, replace=False))
    stored = sparse.csr_array(narrow)
    wide = sparse.csr_array((stored.data, used[stored.indices], stored.indptr), (n_rows, width))
    return narrow, wide, used, y


def assert_same_fit(model, expected, used):
    assert model.converged_ and model.gap_ <= 1e-8
    np.testing.assert_allclose(model.coef_[:, used], expected.coef_, atol=2e-3)
    np.testing.assert_allclose(model.intercept_, expected.intercept_, atol=1e-2)
    assert not np.delete(model.coef_, used, axis=1).any()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 1},
        {"standardize": True, "class_weight": "balanced"},
        {"fit_intercept": False},
    ],
)
def test_empty_columns_change_nothing(n_classes, options):
    narrow, wide, used, y = spread_out(n_classes)
    expected = fl.LogisticRegression(**options).fit(narrow, y)
    model = fl.LogisticRegression(**options).fit(wide, y)
    assert_same_fit(model, expected, used)
    copied = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(
        copied.predict_proba(wide), expected.predict_proba(narrow), atol=1e-3
    )
    np.testing.assert_array_equal(copied.feature_importances_, model.feature_importances_)
    assert (model.feature_importances_[used] > 0).sum() == model.coef_.any(axis=0).sum()
    batches = [(wide[at : at + 100], y[at : at + 100]) for at in range(0, len(y), 100)]
    assert_same_fit(fl.LogisticRegression(**options).fit_batches(batches), expected, used)


def test_a_path_leaves_out_empty_columns():
    narrow, wide, used, y = spread_out()
    options = {"alphas": [10, 1, 0.1], "cv": 3, "standardize": True, "random_state": 0}
    expected = fl.LogisticRegressionCV(**options).fit(narrow, y)
    model = fl.LogisticRegressionCV(**options).fit(wide, y)
    assert_same_fit(model, expected, used)
    np.testing.assert_allclose(model.scores_, expected.scores_, rtol=1e-3)
    np.testing.assert_allclose(model.coefs_path_[..., used], expected.coefs_path_, atol=5e-3)


def test_an_empty_column_keeps_its_bound_and_the_others_their_factors():
    narrow, wide, used, y = spread_out()
    expected = fl.LogisticRegression(penalty_factor={5: 50}).fit(narrow, y)
    model = fl.LogisticRegression(bounds={0: (2, 3)}, penalty_factor={int(used[5]): 50})
    model.fit(wide, y)
    assert model.coef_[0, 0] == pytest.approx(2)
    assert model.history_[-1] == pytest.approx(expected.history_[-1] + 2**2 / 2)
    np.testing.assert_allclose(model.coef_[:, used], expected.coef_, atol=2e-3)


def test_a_warm_start_and_a_stream_go_on_from_a_wide_fit():
    _, wide, _, y = spread_out()
    model = fl.LogisticRegression(warm_start=True).fit(wide, y)
    optimum = model.history_[-1]
    assert model.fit(wide, y).history_[0] == pytest.approx(optimum)
    stream = fl.SGDLogisticRegression.from_model(model)
    np.testing.assert_allclose(stream.predict_proba(wide), model.predict_proba(wide), atol=1e-9)


def test_a_matrix_without_entries_fits_the_intercept():
    model = fl.LogisticRegression().fit(sparse.csr_array((4, WIDE)), [0, 1, 1, 1])
    assert not model.coef_.any() and model.intercept_[0] == pytest.approx(np.log(3))


def test_errors_name_the_column_as_given():
    _, wide, _, y = spread_out()
    wide.data[0] = np.nan
    with pytest.raises(ValueError, match=f"row 0, column {wide.indices[0]} "):
        fl.LogisticRegression().fit(wide, y)


def test_batches_hold_nothing_as_wide_as_the_model():
    _, wide, _, y = spread_out(width=2**18)
    batches = [(wide[at : at + 10], y[at : at + 10]) for at in range(0, len(y), 10)]
    fl.LogisticRegression().fit_batches(batches[:4])  # imports are not counted
    tracemalloc.start()
    try:
        fl.LogisticRegression().fit_batches(batches)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6 * 8 * wide.shape[1]


def test_too_many_coefficients_are_refused():
    y = np.arange(1000)
    model = fl.LogisticRegression()
    with pytest.raises(ValueError, match="300,000 terms for each of 1,000 classes"):
        model.fit(sparse.eye(1000, 300_000, format="csr"), y)
    full = sparse.csr_array((np.ones(50_000), np.arange(50_000), np.arange(0, 50_001, 50)))
    with pytest.raises(ValueError, match="50,000 terms to fit for each of 1,000 classes"):
        model.fit(full, y)
    assert not hasattr(model, "coef_")


def dummies(n_rows=2003, n_columns=61):
    rng = np.random.default_rng(0)
    X = np.eye(n_columns + 1)[rng.integers(n_columns + 1, size=n_rows), 1:]
    X[:, 7] = rng.normal(size=n_rows).astype(np.float32) + 3
    return X, (X @ rng.normal(size=n_columns) / 3 + rng.logistic(size=n_rows) > 0).astype(int)


def copy_of(X, may_shift=False):
    block = Block(Design(*X.shape, X), np.zeros(len(X), np.int32), 1)
    training = Training(*[block if name == "source" else None for name in Training._fields])
    return with_sparse_copy(training, may_shift).source.design


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_sparse_copy_changes_no_value(order, dtype):
    X = dummies(n_columns=121)[0]
    X[:, 9] = np.arange(len(X)) % 3
    X[:, 11] = 1e9 + np.arange(len(X))
    X[1, 7] = 0.1  # which the probed rows do not show, and float32 cannot hold
    X = np.array(X, dtype, order=order)
    design = copy_of(X)
    assert [column.term for column in design.columns] == [7, 9, 11]
    assert (design.columns[1].values.dtype == np.float32) == (order == "C" or dtype is np.float32)
    np.testing.assert_array_equal(design.dense(0, len(X)), X)
    assert (design.epsilons() == np.finfo(dtype).eps).all()
    probed = np.isin(range(len(X)), (2 * np.arange(64) + 1) * len(X) // 128)
    X[~probed] = 1
    assert copy_of(X).sparse is None


def standardised_dummies(order="C", dtype=float):
    """One column is constant, and another is mostly a code, which the copy must not subtract."""
    X, y = dummies(n_columns=121)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    X[:, 3], X[:, 4] = 0.25, np.where(np.arange(len(y)) % 9, 999, X[:, 7])
    return np.array(X, dtype, order=order), y


@pytest.mark.parametrize(("order", "dtype"), [("C", "f8"), ("C", "f4"), ("F", "f8"), ("F", "f4")])
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1, "alpha": 9}, {"fit_intercept": False}])
def test_standardised_dummies_are_fitted_on_a_shifted_copy(monkeypatch, order, dtype, options):
    X, y = standardised_dummies(order, dtype)
    assert [column.term for column in copy_of(X, may_shift=True).columns] == [4, 7]
    model = fl.LogisticRegression(warm_start=True, **options).fit(X, y)
    assert model.fit(X, y).n_iter_ <= 1
    monkeypatch.setattr(sparse_copy, "LEAST_VALUES", np.inf)
    expected = fl.LogisticRegression(**options).fit(X, y)
    assert model.history_[-1] == pytest.approx(expected.history_[-1], rel=2e-8)
    np.testing.assert_allclose(model.decision_function(X), expected.decision_function(X), atol=5e-3)
    np.testing.assert_allclose(model.feature_importances_, expected.feature_importances_, atol=1e-3)
    streams = [
        fl.SGDLogisticRegression.from_model(each, random_state=0).partial_fit(X[:200], y[:200])
        for each in (model, expected)
    ]
    np.testing.assert_allclose(*(each.predict_proba(X) for each in streams), atol=0.02)


def test_a_path_on_a_shifted_copy_has_the_intercepts_of_x(monkeypatch):
    X, y = standardised_dummies()
    options = {"alphas": [300, 30], "cv": 2, "random_state": 0}
    model = fl.LogisticRegressionCV(**options).fit(X, y)
    monkeypatch.setattr(sparse_copy, "LEAST_VALUES", np.inf)
    expected = fl.LogisticRegressionCV(**options).fit(X, y)
    np.testing.assert_allclose(model.scores_, expected.scores_, rtol=1e-4)
    np.testing.assert_allclose(model.intercepts_path_, expected.intercepts_path_, atol=2e-3)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_column_that_is_never_finite_is_no_base(value):
    X, y = standardised_dummies()
    X[:, 20] = value
    with pytest.raises(ValueError, match="row 0, column 20 "):
        fl.LogisticRegression().fit(X, y)


def test_dummies_get_the_estimate_and_errors_of_the_dense_matrix():
    X, y = dummies(4003, 121)
    assert copy_of(X).columns
    X[:, 8] += X[:, 7] * (np.arange(len(y)) % 50 == 0)
    model = fl.Logit().fit(X, y)
    x = np.column_stack([np.ones(len(y)), X])
    p = softmax(np.outer(x @ np.append(model.intercept_, model.coef_), [0, 1]), axis=1)[:, 1]
    np.testing.assert_allclose(x.T @ (y - p), 0, atol=1e-5)
    errors = np.sqrt(np.linalg.inv(x.T @ (x * (p * (1 - p))[:, None])).diagonal())
    np.testing.assert_allclose(model.std_err_, errors, rtol=1e-5)
    for column in (7, 5):
        X[11, column] = np.nan
        with pytest.raises(ValueError, match=f"row 11, column {column} .*missing='indicator'"):
            fl.LogisticRegression().fit(X, y)


@pytest.mark.parametrize(
    ("classes", "options"),
    [(2, {"cov_type": "hc3"}), (3, {"cov_type": "cluster"}), (2, {"firth": True})],
)
def test_inference_on_the_copy_is_that_on_the_matrix(monkeypatch, classes, options):
    X, y = dummies(6003, 121)
    X[:, 9] = 1e4 + np.arange(len(y)) % 7
    y[::2] = np.arange(len(y))[::2] // 2 % classes
    groups = np.arange(len(y)) % 499 if "cluster" in options.values() else None
    assert copy_of(X).columns
    model = fl.Logit(**options).fit(X, y, groups=groups)
    monkeypatch.setattr(sparse_copy, "LEAST_VALUES", np.inf)
    expected = fl.Logit(**options).fit(X, y, groups=groups)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-4)
    np.testing.assert_allclose(model.std_err_, expected.std_err_, rtol=1e-4)
