"""`standardize`, `penalty_factor` and `bounds` in SGD's epochs and streams."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import logsumexp

import fastlogit as fl

SGD = fl.SGDLogisticRegression


def numbers(n_classes=2, n_rows=600, width=6):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, width)) * (rng.random((n_rows, width)) < 0.4)
    cuts = [0] if n_classes == 2 else [-1, 1]
    y = np.digitize(X[:, :4] @ [2, -2, 1, -1] + rng.logistic(size=n_rows), cuts)
    return X * np.geomspace(0.1, 10, width), y


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("epochs", [None, 40])
@pytest.mark.parametrize(("form", "width"), [(np.asarray, 6), (sparse.csr_array, 70)])
def test_a_fit_reaches_the_optimum_that_scipy_finds(form, width, epochs, n_classes):
    X, y = numbers(n_classes, width=width)
    factors, bounds = np.resize([0.1, 1, 5], width), [(None, 1), (0, None), (0.5, 0.7)]
    bounds += [(None, None)] * (width - 3)
    n_outputs, spreads = 1 if n_classes == 2 else 3, X.std(axis=0)

    def objective(theta):
        coef = theta[n_outputs:].reshape(n_outputs, width) / spreads
        logits = np.c_[np.zeros((len(y), n_classes - n_outputs)), X @ coef.T + theta[:n_outputs]]
        logs = logits - logsumexp(logits, axis=1, keepdims=True)
        errors = (np.exp(logs) - np.eye(n_classes)[y])[:, -n_outputs:]
        ridge = 10 * factors * coef * spreads
        value = -logs[np.arange(len(y)), y].sum() + (ridge * coef * spreads).sum() / 2
        return value, np.r_[errors.sum(axis=0), (errors.T @ X / spreads + ridge).ravel()]

    limits = np.array(bounds, float).T * spreads
    limits = np.nan_to_num(limits[0], nan=-np.inf), np.nan_to_num(limits[1], nan=np.inf)
    limits = [(None, None)] * n_outputs + list(zip(*limits, strict=True)) * n_outputs
    best = minimize(objective, np.zeros(len(limits)), jac=True, bounds=limits, tol=1e-14)
    model = SGD(alpha=10, standardize=True, penalty_factor=factors, bounds=bounds, epochs=epochs)
    model.fit(form(X), y)
    found = objective(np.r_[model.intercept_, (model.coef_ * spreads).ravel()])[0]
    assert_allclose([found, model.history_[-1]], best.fun, rtol=2e-5)
    assert (model.coef_[:, 0] <= 1).all() and (model.coef_[:, 1] >= 0).all()
    assert model.converged_ or epochs


@pytest.mark.parametrize(("form", "width"), [(np.asarray, 6), (sparse.csr_array, 70)])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_stream_with_controls_is_one_on_rescaled_columns(form, width, l1_ratio):
    X, y = numbers(width=width)
    options = {"alpha": 3, "l1_ratio": l1_ratio}
    expected = SGD(**options).partial_fit(form(X / X.std(axis=0)), y)
    model = SGD(**options, standardize=True).partial_fit(form(X), y)
    assert_allclose(model.coef_ * X.std(axis=0), expected.coef_, atol=1e-9)
    factors = X.std(axis=0) ** (2 - l1_ratio)
    model = SGD(**options, penalty_factor=factors).partial_fit(form(X), y)
    assert_allclose(model.coef_ * X.std(axis=0), expected.coef_, atol=1e-9)


def events(n_rows=300):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"gold": rng.normal(5, 100, n_rows), "user": np.arange(n_rows) // 5})
    frame["user"], frame["item"] = frame["user"].map(str) + "u", rng.choice(list("abc"), n_rows)
    return frame, rng.logistic(size=n_rows) < frame["gold"].to_numpy() / -50


CONTROLS = {
    "categorical": ["user"],
    "interactions": [("user", "item")],
    "standardize": True,
    "penalty_factor": {"user:item": 1e9, "user": 0.5},
    "bounds": {"gold": (0, None), "user": (0.1, 0.3)},
    "shuffle": False,
}


@pytest.mark.parametrize("size", [1, 7, 280])
def test_new_levels_get_the_controls_of_their_column(size):
    frame, y = events()
    by_event, by_batch = (SGD(**CONTROLS).partial_fit(frame[:20], y[:20]) for _ in range(2))
    for row, label in zip(frame[20:].to_dict("records"), y[20:], strict=True):
        by_event.learn_one(row, label)
    for start in range(20, 300, size):
        by_batch.partial_fit(frame[start : start + size], y[start : start + size])
    coef = pd.Series(by_event.coef_[0], by_event.terms_[1:])
    users = coef.filter(regex=r"^user\[\w+\]$")
    assert len(users) == 60 and (users.min(), users.max()) == (0.1, 0.3)
    assert coef["gold"] == 0 and 0 < coef.filter(like=":").abs().max() < 1e-8
    assert_allclose(by_batch.predict_proba(frame), by_event.predict_proba(frame), atol=1e-9)


def test_a_saved_stream_goes_on_as_one_that_never_stopped():
    frame, y = events()
    model = SGD(**CONTROLS, l1_ratio=0.5).partial_fit(frame[:20], y[:20])
    model.partial_fit(frame[20:30], y[20:30]).save(file := io.StringIO())
    loaded = fl.load(io.StringIO(file.getvalue()))
    assert_array_equal(*(each.partial_fit(frame[30:], y[30:]).coef_ for each in (model, loaded)))
    loaded.set_params(bounds={"gold": (None, -1)}).learn_one(frame.iloc[0], True)
    assert loaded.coef_[0, 0] <= -1


def test_a_stream_keeps_the_controls_of_a_batch_fit():
    X, y = numbers()
    options = {"standardize": True, "penalty_factor": {3: 1e9}, "bounds": {1: (0, None)}}
    model = fl.LogisticRegression(**options).fit(X, y)
    live = SGD.from_model(model)
    assert_allclose(live.predict_proba(X), model.predict_proba(X))
    assert_allclose(live.partial_fit(X, y).coef_[0, [1, 3]], 0, atol=1e-5)
    assert SGD.from_model(model, bounds=None).partial_fit(X, y).coef_[0, 1] < -1


def test_what_cannot_be_honoured_is_refused():
    X, y = numbers()
    with pytest.raises(ValueError, match="use update='ftrl'"):
        SGD(update="plain", learning_rate=0.1, bounds=(0, None)).fit(X, y)
    with pytest.raises(ValueError, match="a larger batch"):
        SGD(standardize=True).learn_one(X[0], 1)
    model = SGD(bounds=(0, None)).partial_fit(X, y)
    before = model.coef_
    with pytest.raises(ValueError, match="names 'gold'"):
        model.set_params(bounds={"gold": (0, 1)}).partial_fit(X, y)
    assert_array_equal(model.coef_, before)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_levels_without_a_penalty_fit_as_in_a_batch_fit(n_classes):
    frame, y = events()
    y = y + (np.arange(len(y)) % 4 == 0) * (n_classes - 2)
    options = {"categorical": ["user"], "penalty_factor": {"item": 0}, "l1_ratio": 0.5, "tol": 1e-9}
    model, expected = (each(**options).fit(frame, y) for each in (SGD, fl.LogisticRegression))
    assert_allclose(model.predict_proba(frame), expected.predict_proba(frame), atol=1e-3)
