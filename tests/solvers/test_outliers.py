"""Rows with a huge value, whose curvature hides what the other rows have to say."""

import warnings

import accuracy
import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastlogit as fl

MODELS = {
    **{name: {"solver": name} for name in ("auto", "newton", "lbfgs", "bfgs", "cg", "gd")},
    "lasso": {"l1_ratio": 1},
    "unpenalised": {"alpha": 0},
}


def rows(n=200):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    y = rng.random(n) < fl.sigmoid(X @ [1, 0.5, 0])
    return X, y


def make(name):
    return fl.Logit() if name == "Logit" else fl.LogisticRegression(**MODELS[name])


@pytest.mark.parametrize("name", [*MODELS, "Logit"])
@pytest.mark.parametrize("huge", [1e6, 999_999_999, 9.2e18, 3e38])
@pytest.mark.parametrize("form", ["dense", "mostly zero", "sparse"])
def test_a_huge_value_on_the_right_side_changes_nothing(form, huge, name):
    X, y = rows()
    if form != "dense":
        X[X < 0.7] = 0
    expected = fl.LogisticRegression(**MODELS.get(name, {"alpha": 0})).fit(X, y)
    X, y = np.r_[X, [[huge, 0, 0]]], np.r_[y, True]
    model = make(name).fit(sparse.csr_array(X) if form == "sparse" else X, y)
    assert model.converged_
    assert_allclose(model.coef_, expected.coef_, atol=1e-3)


@pytest.mark.parametrize("name", ["auto", "newton", "lasso", "Logit"])
def test_a_huge_value_on_the_wrong_side_cancels_its_column(name):
    X, y = rows()
    expected = make(name).fit(X[:, 1:], y)
    model = make(name).fit(np.r_[X, [[999_999_999, 0, 0]]], np.r_[y, False])
    assert model.converged_
    assert_allclose(model.coef_[0], [0, *expected.coef_[0]], atol=1e-4)


@pytest.mark.parametrize("name", ["auto", "lbfgs", "lasso"])
def test_rows_that_are_huge_in_two_columns_are_named(name):
    X, y = rows()
    X[:8, :2] = 999_999_999
    with pytest.warns(fl.ConvergenceWarning, match="column '[ab]' holds values that dwarf"):
        model = make(name).fit(dict(zip("abc", X.T, strict=True)), y)
    assert not model.converged_


def test_columns_that_only_a_huge_row_makes_aliased_are_explained():
    X, y = rows()
    X[:8] = 1e12
    with pytest.warns(UserWarning) as caught:
        fl.Logit().fit(X, y)
    (aliased,) = (each for each in caught if each.category is fl.CollinearityWarning)
    assert "rounding may be the cause" in str(aliased.message)


def test_a_huge_value_among_many_classes_is_named():
    data = problems.dense(500, 3, classes=6)
    data.X[7, 2] = 1e12
    with pytest.warns(fl.ConvergenceWarning, match="column 2 holds values that dwarf"):
        assert not fl.LogisticRegression().fit(data.X, data.y).converged_


@pytest.mark.parametrize("name", ["auto", "lbfgs", "lasso", "Logit"])
@pytest.mark.parametrize("classes", [2, 3])
def test_columns_that_span_many_decades_raise_no_alarm(classes, name):
    data = problems.dense(3000, 3, classes=classes)
    bumps = np.exp(-400 * data.X**2)  # mostly below 1e-30, and near 1 in a few rows
    assert make(name).fit(np.c_[data.X, bumps], data.y).converged_


@pytest.mark.parametrize("huge", [1e9, 9.2e18, 3e38])
def test_sgd_is_converged_only_at_the_optimum(huge):
    for row in range(20):
        X, y = rows()
        X[row, row % 3] = huge
        problem = problems.Problem(X, y.astype(int), alpha=1.0)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = fl.SGDLogisticRegression().fit(X, y)
        if not model.converged_:
            assert f"column {row % 3} holds values that dwarf" in str(caught[0].message)
            continue
        # The optimum has the row either cancel its column or count for nothing.
        without = np.arange(len(y)) != row
        free = fl.LogisticRegression().fit(X[without], y[without])
        reached = accuracy.objective(problem, (model.coef_, model.intercept_))
        bound = min(accuracy.objective(problem, (free.coef_, free.intercept_)), model.history_[0])
        assert reached < (1 + 1e-4) * bound
