import pickle
import subprocess
import sys

import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastlogit as fl

X = np.repeat([0.0, 1.0], 40)[:, None]
Y = np.r_[np.arange(40) < 10, np.arange(40) < 30].astype(int)


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), (1, 2), (False, True), ("no", "yes")])
def test_any_two_labels(labels):
    model = fl.LogisticRegression(alpha=0).fit(X, np.array(labels)[Y])
    assert model.classes_.tolist() == list(labels)
    assert_allclose([model.intercept_[0], model.coef_[0, 0]], [-np.log(3), 2 * np.log(3)], 1e-6)
    assert model.predict([[0], [1]]).tolist() == list(labels)
    assert_allclose(model.predict_proba([[0], [1]]), [[0.75, 0.25], [0.25, 0.75]], 1e-6)
    assert model.score(X, np.array(labels)[Y]) == 0.75


def test_extreme_predictions():
    model = fl.LogisticRegression().fit(X, Y)
    model.coef_[:], model.intercept_[:] = 800, 0
    assert_allclose(model.predict_log_proba([[1], [-1]]), [[-800, 0], [0, -800]], rtol=1e-15)
    model.fit([[0], [0], [0]], [0, 1, 2])
    model.coef_[:, 0], model.intercept_[:] = [1000, 1401, 1802], [-1000, -1001, -1002]
    expected = [[0, 1.915170e-174, 1], [0.665241, 0.244728, 0.0900306]]
    assert_allclose(model.predict_proba([[1], [0]]), expected, rtol=1e-5)


def test_class_weights_are_sample_weights():
    data = problems.dense(300, 4, classes=3)
    weights = np.random.default_rng(0).random(300)
    totals = np.bincount(data.y, weights)
    for given, factors in [("balanced", totals.mean() / totals), ({1: 5}, np.array([1, 5, 1]))]:
        model = fl.LogisticRegression(class_weight=given).fit(data.X, data.y, weights)
        plain = fl.LogisticRegression().fit(data.X, data.y, weights * factors[data.y])
        assert_allclose(model.coef_, plain.coef_)


def test_warm_start():
    data = problems.small()
    model = fl.LogisticRegression(warm_start=True).fit(data.X, data.y)
    first = model.coef_
    assert model.fit(data.X, data.y).n_iter_ == 0
    assert_allclose(model.fit(data.X + 1e6, 1 - data.y).coef_, -first, rtol=1e-5)
    assert model.fit(data.X[:, :3], data.y).coef_.shape == (1, 3)


def spoiled(value):
    bad = np.c_[X, X[::-1] * 2]
    bad[17, 1] = value
    return bad


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({}, (spoiled(np.nan), Y), "NaN at row 17, column 1"),
        ({}, (np.asfortranarray(spoiled(-np.inf)), Y), "infinity at row 17, column 1"),
        ({"l1_ratio": 1}, (sparse.csr_array(spoiled(np.nan)), Y), "NaN at row 17, column 1"),
        ({}, (spoiled(1e200), Y), r"1e\+200 at row 17, column 1"),
        ({}, (X, np.ones(80)), "only one class"),
        ({}, (X, Y, Y), "class 0 has weight zero"),
        ({}, (X, Y, Y - 0.5), "negative"),
        ({}, (X, np.linspace(0, 1, 80)), "continuous"),
        ({"class_weight": {"1": 2}}, (X, Y), "not among the classes"),
        ({"alpha": -1}, (X, Y), "alpha must be"),
        ({"alpha": np.nan}, (X, Y), "alpha must be"),
        ({"l1_ratio": 2}, (X, Y), "l1_ratio must be a number from 0 to 1"),
        ({"solver": "saga"}, (X, Y), "solver must be one of"),
        ({"n_threads": 0}, (X, Y), "n_threads must be"),
    ],
)
def test_a_failed_fit_names_the_cause_and_leaves_the_model(params, arguments, message):
    model = fl.LogisticRegression().fit(X, Y).set_params(**params)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)
    assert pickle.dumps(model) == before


def test_predicting_checks_its_input():
    with pytest.raises(fl.NotFittedError):
        fl.LogisticRegression().predict(X)
    with pytest.raises(ValueError, match="NaN at row 17, column 1"):
        fl.LogisticRegression().fit(spoiled(0), Y).predict(spoiled(np.nan))


def test_verbose_shows_a_bar(capsys):
    fl.LogisticRegression(verbose=True).fit(X, Y)
    assert "objective" in capsys.readouterr().err


def test_verbose_leaves_no_thread_running():
    script = """
import threading, fastlogit as fl
for estimator in (fl.LogisticRegression, fl.LogisticRegressionCV, fl.SGDLogisticRegression):
    estimator(verbose=True).fit([[0.0], [1], [1]] * 10, [0, 1] * 15)
print(threading.active_count())
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert int(ran.stdout) == 1
    assert all(unit in ran.stderr for unit in (b"iterations", b"fits", b"epochs"))


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1, "alpha": 5}, {"solver": "lbfgs"}])
def test_importances_weigh_the_rows_as_at_the_optimum(options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 100)) * (rng.random((3000, 100)) < 0.5)
    y = X[:, :5].sum(axis=1) * 2 + rng.logistic(size=3000) > 0
    model = fl.LogisticRegression(**options).fit(X, y)
    weights = model.predict_proba(X).prod(axis=1)
    spreads = np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal())
    expected = np.abs(model.coef_[0]) * spreads
    np.testing.assert_allclose(model.feature_importances_, expected, rtol=1e-3)
