import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import roc_auc_score

import fastlogit as fl
from fastlogit import plot


@pytest.fixture
def ax():
    ax = Figure().add_subplot()
    yield ax
    ax.figure.draw_without_rendering()


def test_s_curve_averages_over_the_other_columns(players, ax):
    X, y = players
    model = fl.Logit().fit(X, y)
    assert plot.s_curve(model, X, y, "level", ax=ax) is ax
    level, probability = ax.lines[0].get_xydata()[30]
    assert probability == pytest.approx(model.predict_proba(X.assign(level=level))[:, 1].mean())
    with pytest.raises(ValueError, match="categorical"):
        plot.s_curve(model, X, y, "region", ax=ax)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_s_curve_of_one_column(two_groups, ax, form):
    X, y = two_groups
    plot.s_curve(fl.Logit().fit(X, y), form(X), y, ax=ax)
    assert_allclose(ax.lines[0].get_ydata()[[0, -1]], [0.25, 0.75])
    assert_allclose(ax.lines[1].get_xydata(), [[0, 0.25], [1, 0.75]])


def test_odds_ratios_keep_names_as_text(players, ax):
    X, y = players
    model = fl.Logit().fit(X.rename(columns={"noise": r"$\oops$"}), y)
    plot.odds_ratios(model, {"gold": 1e6}, ax=ax)
    assert ax.get_yticklabels()[4].get_text() == "gold (per 1,000,000)"
    assert_allclose(ax.collections[0].get_segments()[0][:, 0], np.exp(model.conf_int()[1]))


def test_roc_with_ties_and_weights(players, ax):
    X, y = players
    model, weights = fl.Logit().fit(X[["region"]], y), np.arange(len(y)) % 4
    false, true = plot.roc(model, X, y, sample_weight=weights, ax=ax).lines[0].get_data()
    expected = roc_auc_score(y, model.decision_function(X), sample_weight=weights)
    assert np.trapezoid(true, false) == pytest.approx(expected)


def test_a_saturated_model_is_calibrated(tiers, ax):
    X, y = tiers
    plot.calibration(fl.Logit().fit(X[["region"]], y), X, y, ax=ax)
    for line in ax.lines[:3]:
        assert_allclose(*line.get_data())


def test_convergence(players, ax):
    models = [fl.LogisticRegression(solver=name).fit(*players) for name in ("gd", "newton")]
    plot.convergence(models, ax=ax)
    assert [text.get_text() for text in ax.get_legend().texts] == ["gd", "newton"]
    assert [len(line.get_ydata()) for line in ax.lines] == [each.n_iter_ + 1 for each in models]


def test_cv_curve(players, ax):
    model = fl.LogisticRegressionCV(alphas=[100, 1], cv=4, scoring="auc").fit(*players)
    curve, _, (bars,) = plot.cv_curve(model, ax=ax).containers[0]
    assert_allclose(curve.get_ydata(orig=False), model.scores_[0].mean(axis=1))
    lengths = [top[1] - bottom[1] for bottom, top in bars.get_segments()]
    assert_allclose(lengths, model.scores_[0].std(axis=1, ddof=1))
    assert ax.lines[-1].get_xdata()[0] == model.alpha_ and ax.get_ylabel() == "held-out AUC"


def test_penalty_path(players, ax):
    model = fl.LogisticRegressionCV().fit(*players)
    plot.penalty_path(model, ax=ax)
    path = model.coefs_path_[0, :, 0]
    assert_allclose(ax.lines[0].get_ydata(), path[:, np.abs(path).max(axis=0).argmax()])
