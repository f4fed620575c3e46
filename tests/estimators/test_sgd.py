"""Fits by stochastic steps, against the textbook rule and the batch optimum."""

import _thread
import threading

import accuracy
import numpy as np
import problems
import pytest
import reference
from scipy import sparse
from sklearn.utils.estimator_checks import check_estimator

import fastlogit as fl
from fastlogit import SGDLogisticRegression as SGD

X = np.repeat([0.0, 1.0], 40)[:, None]
Y = np.r_[np.arange(40) < 10, np.arange(40) < 30].astype(int)
U = np.r_[np.arange(40) < 10, np.arange(40) < 20].astype(int)
PLAIN = {"update": "plain", "learning_rate": 0.05, "shuffle": False, "epochs": 1}


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("width", [1, 7, 32, 70])
def test_plain_is_the_textbook_rule(form, width):
    data = problems.dense(300, width)
    coef, intercept = reference.sgd_epoch(data.X, data.y, np.zeros(width), learning_rate=0.05)
    model = SGD(**PLAIN, alpha=0).fit(form(data.X), data.y)
    np.testing.assert_allclose(np.r_[model.coef_[0], model.intercept_], np.r_[coef, intercept])


@pytest.mark.parametrize("alpha", [3.0, 1e6])
def test_the_lazy_penalty_equals_the_eager_one(alpha):
    rng = np.random.default_rng(0)
    rows, y = problems.counts(rng, 200, 100, 5), rng.integers(2, size=200)
    coef, intercept = np.zeros(100), 0.0
    for row, label in zip(rows.toarray(), y, strict=True):
        coef, intercept = reference.sgd_epoch(
            row[None], [label], coef, intercept, learning_rate=0.05
        )
        coef /= 1 + 0.05 * alpha / 200
    np.testing.assert_allclose(SGD(**PLAIN, alpha=alpha).fit(rows, y).coef_[0], coef, atol=1e-14)


@pytest.mark.parametrize("n_rows", [2, 65, 1000])
def test_a_shuffled_epoch_visits_each_row_once(n_rows):
    y = np.arange(n_rows) % 2
    model = SGD(**PLAIN | {"shuffle": True}, alpha=0, fit_intercept=False).fit(np.eye(n_rows), y)
    np.testing.assert_allclose(model.coef_[0], 0.05 * (y - 0.5))


@pytest.mark.parametrize(
    ("columns", "y", "slope"),
    [(X, Y, 2.197225), (1.7e9 + 86400 * X, U, 1.271542e-5), (X * 1e-6, U, 1.098612e6)],
)
def test_little_raw_data_with_any_seed(columns, y, slope):
    for seed in range(100):
        model = SGD(alpha=0, random_state=seed).fit(columns, y)
        assert model.coef_[0, 0] == pytest.approx(slope, rel=0.05)


@pytest.mark.parametrize("kind", ["raw", "sorted", "classes", "sparse", "table", "l1", "weights"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_default_reaches_the_optimum(kind, fit_intercept):
    rng = np.random.default_rng(1)
    data = problems.dense(3000, 12, classes=4 if kind == "classes" else 2)
    if kind == "raw":
        data.X = problems.to_raw_units(rng, data.X)
    elif kind == "sorted":
        data.X, data.y = data.X[data.y.argsort()], np.sort(data.y)
    elif kind == "sparse":
        data.X = problems.counts(rng, 3000, 500, 10)
    elif kind == "table":
        data.X = problems.to_frame(rng, data.X, (3, 40))
    elif kind == "l1":
        data.alpha, data.l1_ratio = 100.0, 1.0
    elif kind == "weights":
        data.sample_weight = rng.exponential(100, 3000)
    options = {"alpha": data.alpha, "l1_ratio": data.l1_ratio, "fit_intercept": fit_intercept}
    best = fl.LogisticRegression(**options).fit(data.X, data.y, data.sample_weight)
    model = SGD(**options, shuffle=kind != "sorted").fit(data.X, data.y, data.sample_weight)
    value = accuracy.objective(data, (model.coef_, model.intercept_))
    assert model.converged_
    assert value == pytest.approx(best.history_[-1], rel=3e-5)
    assert value == pytest.approx(model.history_[model.n_iter_])
    np.testing.assert_array_equal(model.coef_ == 0, best.coef_ == 0)


def test_a_short_fit_says_that_it_is_short():
    data = problems.dense(500, 10, 0.99)
    model = SGD(epochs=2).fit(data.X, data.y)
    assert (model.n_iter_, model.converged_) == (2, False)
    assert not np.array_equal(model.coef_, SGD(epochs=2, random_state=1).fit(data.X, data.y).coef_)


def test_a_rate_far_too_large_warns():
    for call in (SGD.fit, SGD.partial_fit):
        with pytest.warns(fl.ConvergenceWarning, match="loss rose"):
            model = call(SGD(update="plain", learning_rate=1e6), X, Y)
        assert np.isfinite(model.coef_).all()


def test_ctrl_c_leaves_the_earlier_model(capsys):
    model = SGD(verbose=True).fit(X, Y)
    assert "epochs" in capsys.readouterr().err
    before = model.coef_
    model.set_params(epochs=10**9, verbose=False)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        model.fit(X, U)
    np.testing.assert_array_equal(model.coef_, before)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    reason = "Repeated rows take other steps than weighted ones, so fits agree only to tol."
    expected = {
        f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")
    }
    expected["check_supervised_y_2d"] = "A column-vector y is ordinary input, and gets no warning."
    results = check_estimator(SGD(), expected_failed_checks=expected, on_fail=None)
    failed = {
        each["check_name"]: each["exception"] for each in results if each["status"] == "failed"
    }
    assert not failed
