"""Firth's estimator for three classes, against a closed form and a direct maximisation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import chi2

import fastlogit as fl

rng = np.random.default_rng(0)
X = np.c_[rng.normal(size=40), np.arange(40) < 5]
Y = np.where(X[:, 1], 2, rng.integers(3, size=40))  # The flag separates its rows.


def penalized_loss(params):
    x = np.c_[np.ones(len(X)), X]
    logs = log_softmax(np.c_[np.zeros(len(x)), x @ params.reshape(2, 3).T], axis=1)
    chances = np.exp(logs[:, 1:])
    parts = (
        np.kron(np.diag(p) - np.outer(p, p), np.outer(row, row))
        for p, row in zip(chances, x, strict=True)
    )
    return -logs[np.arange(len(x)), Y].sum() - np.linalg.slogdet(sum(parts))[1] / 2


def lowest(fixed):
    """With some of the parameters, by position, at given values."""
    free = [at for at in range(6) if at not in fixed]

    def loss(values):
        params = np.zeros(6)
        params[free], params[list(fixed)] = values, list(fixed.values())
        return penalized_loss(params)

    return minimize(loss, np.zeros(len(free)), tol=1e-7)


@pytest.mark.parametrize("baseline", [0, 2])
def test_a_saturated_model_adds_a_half_to_each_count(baseline):
    counts = np.array([[4, 0, 3], [1, 6, 0]])
    cells = np.arange(6).repeat(counts.ravel())
    model = fl.Logit(firth=True, baseline=baseline, categorical=[0])
    model.fit(cells[:, None] // 3, cells % 3)
    assert_allclose(model.predict_proba([[0], [1]]), (counts + 0.5) / 8.5, rtol=1e-6)
    assert model.converged_ and "Firth" in str(model.summary())


def test_the_estimate_its_test_and_its_interval():
    model, best = fl.Logit(firth=True).fit(X, Y), lowest({})
    assert_allclose(model.params_.ravel(), best.x, atol=1e-4)
    assert_allclose(model.penalized_log_likelihood_, -best.fun, rtol=1e-9)
    statistic = 2 * (lowest({2: 0, 5: 0}).fun - best.fun)
    assert_allclose(fl.drop1(model, X, Y).row("x1")["lr_chi2"], statistic, rtol=1e-6)
    limits = fl.profile_conf_int(model, X, Y, terms=["x1"])
    for limit in limits[1, -1]:
        assert_allclose(2 * (lowest({5: limit}).fun - best.fun), chi2.ppf(0.95, 1), rtol=1e-4)
    for factor, kept in ((1.1, [0, 1]), (0.9, [0])):
        thresholds = dict.fromkeys(("p_enter", "p_remove"), factor * chi2.sf(statistic, 2))
        assert fl.select_features(model, X, Y, keep=[0], **thresholds).features == kept
