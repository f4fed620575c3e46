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
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names[2:6] == ["region[asia]", "region[eu]", "region[us]", "gold (per 1,000,000)"]
    assert ax.texts[2].get_text() == "reference"
    assert ax.texts[3].get_text().startswith(f"{np.exp(model.params_[3]):.3f} (")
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


def band_of(ax, at=0):
    x, y = ax.collections[at].get_paths()[0].vertices.T
    return np.array([[y[x == each].min(), y[x == each].max()] for each in np.unique(x)])


@pytest.mark.parametrize("shift", [0, -1])
def test_s_curve_of_a_skewed_column(ax, shift):
    rng = np.random.default_rng(0)
    X = {"gold": rng.lognormal(3, 3, 3000) + shift}
    y = rng.logistic(size=3000) < X["gold"].clip(max=1e3) / 20 - 2
    model = fl.Logit(baseline=True).fit(X, y)
    plot.s_curve(model, X, y, ax=ax)
    gold, probability = ax.lines[0].get_data()
    assert ax.get_xscale() == ("symlog" if shift else "log")
    assert np.abs(np.diff(probability)).max() < 0.15
    assert_allclose(band_of(ax)[:40], model.predict_interval({"gold": gold[:40]}), rtol=1e-6)


def test_s_curve_has_a_band_for_each_class(tiers, ax):
    X, y = tiers
    model = fl.Logit(features=["gold"], baseline="whale").fit(X, y)
    gold = plot.s_curve(model, X, y, ax=ax).lines[0].get_xdata()
    assert_allclose(band_of(ax, 1), model.predict_interval({"gold": gold})[:, 1], rtol=1e-6)


def test_pictures_take_trials(ax):
    X, cured = {"dose": [0, 1, 2]}, [2, 5, 9]
    model = fl.Logit().fit(X, cured, trials=10, offset=0.5)
    arguments = {"trials": 10, "offset": 0.5, "ax": ax}
    assert_allclose(
        plot.calibration(model, X, cured, **arguments).lines[0].get_ydata(), [0.2, 0.5, 0.9]
    )
    ax.clear()
    assert_allclose(
        plot.roc(model, X, cured, **arguments).lines[0].get_ydata(), [0, 9 / 16, 14 / 16, 1]
    )
    ax.clear()
    assert plot.s_curve(model, X, cured, **arguments).get_ylabel() == "probability of success"
