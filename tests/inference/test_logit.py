import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.utils.estimator_checks import check_estimator

import fastlogit as fl
from fastlogit._inference.distributions import chi2_p_value, normal_p_values

CELLS = [[0], [0], [1], [1]], [0, 1, 0, 1], [30, 10, 10, 30]


@pytest.mark.filterwarnings("ignore::fastlogit.SeparationWarning")
@pytest.mark.filterwarnings("ignore::fastlogit.CollinearityWarning")
@pytest.mark.filterwarnings("ignore:.*does not inherit from")
@pytest.mark.parametrize("firth", [False, True])
def test_scikit_learn(firth):
    expected = {
        "check_supervised_y_2d": "A column-vector y just works, without a warning.",
        "check_sample_weight_equivalence_on_dense_data": "Its data is separated: no unique fit.",
        "check_sample_weight_equivalence_on_sparse_data": "Its data is separated: no unique fit.",
    }
    check_estimator(fl.Logit(firth=firth), on_skip=None, expected_failed_checks=expected)


@pytest.mark.parametrize(
    ("cov_type", "expected"),
    [("model", 0.516398), ("hc0", 0.516398), ("hc1", 0.522976), ("hc3", 0.529639)],
)
def test_errors_of_rows_and_of_their_counts(two_groups, cov_type, expected):
    for data in (two_groups, CELLS):
        model = fl.Logit(cov_type=cov_type).fit(*data)
        assert_allclose(model.params_, [-np.log(3), np.log(9)])
        assert model.std_err_[1] == pytest.approx(expected, abs=1e-6)
        assert model.n_obs_ == 80


def test_sampling_weights_have_no_scale():
    X, y, weights = CELLS
    for scale in (1, 1e-9, 1e9):
        model = fl.Logit(weight_type="sampling").fit(X, y, scale * np.array(weights))
        assert model.std_err_[1] == pytest.approx(2)
        assert model.n_obs_ == 4
        assert np.isnan(model.aic_)


def test_raw_columns_and_an_offset(two_groups):
    X, y = two_groups
    for column, unit in [(2000 + X, 1), (1.7e9 + 86400 * X, 86400), (X * 1e-6, 1e-6)]:
        model = fl.Logit().fit(column, y)
        assert_allclose(model.std_err_[1] * unit, 0.516398, rtol=1e-6)
        assert_allclose(model.decision_std_err(column[:1]), 0.365148, rtol=1e-5)
        both = model.wald_test(["intercept", "x0"]).statistic
        assert both == pytest.approx(15 * np.log(3) ** 2)
    model = fl.Logit().fit(X, y, offset=np.log(3) * X)
    assert_allclose(model.params_, [-np.log(3), np.log(3)])


@pytest.mark.parametrize(("hits", "z", "lr"), [(90, 8.13, 95.3), (95, 7.87, 117), (99, 5.52, 142)])
def test_wald_fades_where_the_likelihood_ratio_grows(hits, z, lr):
    X, y = [[0], [1]], [25, hits]
    model = fl.Logit().fit(X, y, trials=100)
    assert model.z_[1] == pytest.approx(z, abs=0.005)
    assert fl.drop1(model, X, y, trials=100)["lr_chi2"][0] == pytest.approx(lr, abs=0.05)


def test_tails():
    z = np.array([0, 1, -8, 37])
    assert_allclose(normal_p_values(z), 2 * stats.norm.sf(abs(z)), rtol=1e-12)
    for df in (1, 2, 3, 10, 501):
        for x in (0, 1e-9, 1, df, 3 * df, 1300):
            assert_allclose(chi2_p_value(x, df), stats.chi2.sf(x, df), rtol=1e-10)


def test_intervals_cover():
    rng = np.random.default_rng(0)
    truth, covered = np.array([-0.5, 1, 0]), []
    for _ in range(1000):
        X = rng.normal(size=(400, 2))
        y = rng.logistic(size=400) < truth[0] + X @ truth[1:]
        low, high = fl.Logit().fit(X, y).conf_int().T
        covered.append((low < truth) & (truth < high))
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.02)


@pytest.mark.parametrize("cov_type", ["model", "hc1", "hc3", "cluster"])
@pytest.mark.parametrize("data", ["players", "tiers"])
def test_every_form_of_the_rows_gives_one_answer(request, data, cov_type):
    X, y = request.getfixturevalue(data)
    groups = np.arange(len(y)) % 50 if cov_type == "cluster" else None
    dense = pd.get_dummies(X, drop_first=True).astype(float)
    model = fl.Logit(cov_type=cov_type)
    expected = np.sort(model.fit(X, y, groups=groups).z_)
    for form in (dense.to_numpy(), sparse.csr_array(dense.to_numpy()), pl.from_pandas(X)):
        assert_allclose(np.sort(model.fit(form, y, groups=groups).z_), expected, rtol=1e-6)
    if groups is None:
        model.fit_batches([(X[at : at + 400], y[at : at + 400]) for at in range(0, len(y), 400)])
        assert_allclose(np.sort(model.z_), expected, rtol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_hc3_is_the_one_step_jackknife(n_classes):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(60, 2)), rng.integers(0, n_classes, 60)
    model = fl.Logit(cov_type="hc3").fit(X, y)
    rows = list(zip(np.c_[np.ones(60), X], model.predict_proba(X)[:, 1:], y, strict=True))
    parts = [np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) for x, p, _ in rows]
    scores = [np.kron(np.eye(n_classes)[k, 1:] - p, x) for x, p, k in rows]
    moves = np.linalg.solve(sum(parts) - parts, np.array(scores)[..., None])[..., 0]
    assert_allclose(model.cov_, moves.T @ moves, rtol=1e-6)


def test_errors_of_logits_through_interactions(tiers):
    X, y = tiers
    model = fl.Logit(interactions=[("level", "region"), ("region", "device")]).fit(X, y)
    eu, us, pc = X.region == "eu", X.region == "us", X.device == "pc"
    terms = np.c_[
        X.level, X.noise, eu, us, X.gold, pc, X.level * eu, X.level * us, eu & pc, us & pc
    ]
    expected = fl.Logit().fit(terms, y).predict_interval(terms)
    assert_allclose(model.predict_interval(X), expected, rtol=1e-6)


def test_no_intercept_and_another_reference(players):
    X, y = players
    X = X[["region", "level"]]
    model = fl.Logit(fit_intercept=False).fit(X, y)
    other = sm.Logit(y == "buys", pd.get_dummies(X).astype(float).iloc[:, [1, 2, 3, 0]]).fit(disp=0)
    assert model.terms_ == ["region[asia]", "region[eu]", "region[us]", "level"]
    assert_allclose(model.cov_, other.cov_params(), rtol=1e-6)
    assert model.null_log_likelihood_ == pytest.approx(-len(y) * np.log(2))
    moved = fl.Logit(reference={"region": "eu"}).fit(X, y)
    assert_allclose(moved.params_[:2], [model.params_[1], model.params_[0] - model.params_[1]])
    with pytest.raises(ValueError, match="'mars'"):
        moved.predict(X.assign(region="mars"))


def test_wald_tests(players):
    X, y = players
    model = fl.Logit().fit(X, y)
    b, cov = model.params_, model.cov_
    eu, us = np.eye(len(b))[[3, 4]]

    def direct(rows, value=0):
        rows = np.atleast_2d(rows)
        return (rows @ b - value) @ np.linalg.solve(rows @ cov @ rows.T, rows @ b - value)

    for asked, rows in [
        ("region[eu]", eu),
        ("region", [eu, us]),
        (2, [eu, us]),
        (["region", "region[us]"], [eu, us]),
        ({"region[eu]": 1, "region[us]": -1}, eu - us),
        ([eu, us, eu + us], [eu, us]),
    ]:
        assert model.wald_test(asked)[:2] == pytest.approx((direct(rows), len(np.atleast_2d(rows))))
    assert model.wald_test(eu, -1).statistic == pytest.approx(direct(eu, -1))
    assert model.wald_test("gold").p_value == pytest.approx(model.p_values_[5], rel=1e-9)
    for asked, message in [("silver", "not in"), ([1, 0], "each of the 7"), ({"region": 1}, "2 t")]:
        with pytest.raises(ValueError, match=message):
            model.wald_test(asked)


def test_wald_tests_by_class(tiers):
    model = fl.Logit().fit(*tiers)
    assert model.wald_test("region").df == 4
    assert model.wald_test(("whale", "gold")).statistic == pytest.approx(model.z_[1, 5] ** 2)
    contrast = np.zeros((2, 7))
    contrast[:, 5] = 1, -1
    by_name = model.wald_test({("buys", "gold"): 1, ("whale", "gold"): -1})
    assert by_name == pytest.approx(model.wald_test(contrast.ravel()))


def test_prediction_intervals(players, tiers):
    X, y = players
    other = smf.glm(
        "y ~ level + region", X.assign(y=1.0 * (y == "buys")), family=sm.families.Binomial()
    )
    expected = other.fit(tol=1e-13).get_prediction(X[:9]).conf_int(alpha=0.1)
    model = fl.Logit(features=["level", "region"]).fit(X, y)
    assert_allclose(model.predict_interval(X[:9], 0.9), expected, rtol=1e-6)
    # With one categorical, each class's share within a level is a plain binomial one.
    X, y = tiers
    limits = fl.Logit().fit(X[["device"]], y).predict_interval({"device": ["pc"]})[0]
    counts = np.unique(y[X.device == "pc"], return_counts=True)[1][:, None]
    rest = counts.sum() - counts
    reach = stats.norm.ppf([0.025, 0.975]) * np.sqrt(1 / counts + 1 / rest)
    assert_allclose(fl.logit(limits), np.log(counts / rest) + reach, rtol=1e-6)


@pytest.mark.parametrize("data", ["players", "tiers"])
def test_marginal_effects_match_differences_of_predictions(request, data):
    X, y = request.getfixturevalue(data)
    X = X[["level", "region", "device"]]
    pairs = [("level", "region"), ("level", "level"), ("region", "device")]
    model = fl.Logit(interactions=pairs).fit(X, y)
    weights = np.arange(len(y)) % 3
    table = model.marginal_effects(X, weights)
    first = int(len(model.classes_) == 2)

    def effects(params):
        moved = pickle.loads(pickle.dumps(model))
        lines = params.reshape(-1, len(model.terms_))
        moved.intercept_[1 - first :], moved.coef_[1 - first :] = lines[:, 0], lines[:, 1:]

        def mean(**columns):
            return np.average(moved.predict_proba(X.assign(**columns)), 0, weights)[first:]

        slope = (mean(level=X.level + 1e-3) - mean(level=X.level - 1e-3)) / 2e-3
        regions = [mean(region=each) - mean(region="asia") for each in ("eu", "us")]
        return np.transpose([slope, *regions, mean(device="pc") - mean(device="pad")]).ravel()

    b = model.params_.ravel()
    slopes = np.array([effects(b + h) - effects(b - h) for h in 1e-6 * np.eye(len(b))]).T / 2e-6
    assert table.index[:4] == ["level", "region[eu]", "region[us]", "device[pc]"]
    assert_allclose(table["effect"], effects(b), rtol=1e-5)
    assert_allclose(table["std_err"], np.sqrt(np.diag(slopes @ model.cov_ @ slopes.T)), rtol=1e-3)


def test_summary_and_odds_ratios(players):
    X, y = players
    model = fl.Logit().fit(X.rename(columns={"noise": "<b>\n"}), y)
    summary = model.summary()
    assert "'buys', against 'browses'" in str(summary)
    assert "region = 'asia', device = 'pad'" in str(summary)
    assert "&lt;b&gt;\\n" in summary._repr_html_()
    frame = summary.to_frame()
    assert_allclose(frame[["low", "high"]], model.conf_int())
    assert (frame.note != "").tolist() == [False, *(model.p_values_[1:] > 0.05)]
    gold = model.odds_ratios({"gold": 1e6}).row("gold")
    assert_allclose([gold["low"], gold["high"]], np.exp(1e6 * model.conf_int()[5]))
    with pytest.raises(ValueError, match="'silver'"):
        model.odds_ratios({"silver": 1})


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"cov_type": "hc2"}, {}, "cov_type must be"),
        ({"cov_type": "cluster"}, {}, "needs groups"),
        ({"cov_type": "cluster"}, {"groups": np.zeros(80)}, "two or more groups"),
        ({}, {"groups": np.arange(80)}, "needs cov_type"),
        ({}, {"sample_weight": -np.ones(80)}, "negative"),
        ({}, {"trials": np.zeros(80)}, "1 successes out of 0 trials at row 0"),
        ({}, {"trials": 2.5}, "whole numbers"),
        ({"features": ["age"]}, {}, "'age'"),
        ({"firth": True, "weight_type": "sampling"}, {}, "counts"),
    ],
)
def test_a_refused_fit_changes_nothing(two_groups, options, arguments, message):
    model = fl.Logit().fit(*two_groups)
    before = dict(vars(model.set_params(**options)))
    with pytest.raises(ValueError, match=message):
        model.fit(*two_groups, **arguments)
    assert all(vars(model)[name] is value for name, value in before.items())


def test_too_few_iterations(players):
    with pytest.warns(fl.ConvergenceWarning, match="max_iter"):
        model = fl.Logit(max_iter=1).fit(*players)
    assert "did not converge" in str(model.summary())


@pytest.mark.filterwarnings("ignore::fastlogit.SeparationWarning")
@pytest.mark.filterwarnings("ignore::fastlogit.CollinearityWarning")
def test_a_saved_model_tells_the_same(players, tiers, tmp_path):
    X, y = players
    degenerate = X.assign(twice=2 * X.level, leak=(y == "buys") & (X.noise > 1))
    for model in (
        fl.Logit().fit(degenerate, y),
        fl.Logit(firth=True, reference={"region": "us"}).fit(degenerate, y),
        fl.Logit(cov_type="cluster").fit(*tiers, groups=X.index % 30),
        fl.Logit(fit_intercept=False).fit([[1], [2]], [3, 5], trials=9, offset=[0, 1]),
        fl.select_features(fl.Logit(), X, y),
        fl.select_features(fl.Logit(), X[["level"]], y),
    ):
        model.save(tmp_path / "model.json")
        for copy in (fl.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
            assert str(copy.summary()) == str(model.summary())
            assert str(getattr(copy, "steps_", None)) == str(getattr(model, "steps_", None))
            np.testing.assert_array_equal(copy.cov_, model.cov_)


def test_cluster_errors_are_the_same_a_few_groups_at_a_time(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40_000, 3)), rng.integers(2, size=40_000)
    groups = np.arange(40_000) // 800
    whole = fl.Logit(cov_type="cluster").fit(X, y, groups=groups).cov_
    monkeypatch.setattr("fastlogit._inference.cluster_scores.MOST_SCORES", 30)
    np.testing.assert_allclose(fl.Logit(cov_type="cluster").fit(X, y, groups=groups).cov_, whole)
