import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import sparse

import fastlogit as fl

CROSSED = [("level", "region")]


def figures(table, name):
    return list(table.row(name).values())[1:8]  # df and the three tests


@pytest.mark.parametrize("options", [{}, {"firth": True}, {"cov_type": "hc1"}])
def test_add1_is_drop1_of_the_larger_model(players, options):
    X, y = players
    small = fl.Logit(**options).fit(X[["region", "level"]], y)
    table = fl.add1(small, X, y)
    assert table.index == ["noise", "gold", "device"]
    for name in table.index:
        large = fl.Logit(**options).fit(X[["level", name, "region"]], y)
        assert_allclose(figures(table, name), figures(fl.drop1(large, X, y), name), rtol=1e-6)
    crossed = fl.drop1(
        fl.Logit(interactions=CROSSED, **options).fit(X[["level", "region"]], y), X, y
    )
    assert crossed.index == ["level:region"]
    added = fl.add1(small, X, y, candidates=CROSSED)
    assert_allclose(figures(added, "level:region"), figures(crossed, "level:region"), rtol=1e-6)


def test_add1_on_arrays_and_of_an_aliased_column(tiers):
    X, y = tiers
    X = np.c_[X.level, X.gold, X.level + 1]
    expected = fl.compare(fl.Logit().fit(X[:, :1], y), fl.Logit().fit(X[:, :2], y))
    for model in (fl.Logit().fit(X[:, :1], y), fl.Logit(features=[0]).fit(X, y)):
        for form in (X, sparse.csr_array(X)):
            table = fl.add1(model, form, y)
            assert table["df"].tolist() == [2, 0]
            assert_allclose(table["lr_chi2"], [expected.statistic, np.nan])


def test_other_data_is_refused(players):
    X, y = players
    model = fl.Logit().fit(X, y)
    flipped, edited = y.copy(), X.copy()
    flipped[0] = "buys" if y[0] == "browses" else "browses"
    edited.loc[5, "level"] += 1
    for function in (fl.drop1, fl.profile_conf_int, fl.select_features):
        for data in ((X[1:], y[1:]), (X, flipped), (edited, y), (X, y[::-1]), (X, y, 2.0)):
            with pytest.raises(ValueError, match="not the data"):
                function(model, *data)
    shuffled = fl.drop1(model, X.iloc[::-1, ::-1], y[::-1])
    assert_allclose(shuffled["lr_chi2"], fl.drop1(model, X, y)["lr_chi2"], rtol=1e-6)
    with pytest.raises(TypeError, match="needs a Logit"):
        fl.drop1(fl.LogisticRegression().fit(X, y), X, y)


def test_compare(players):
    X, y = players
    large, small = fl.Logit().fit(X, y), fl.Logit().fit(X.drop(columns="region"), y)
    row = fl.drop1(large, X, y).row("region")
    assert fl.compare(small, large) == pytest.approx((row["lr_chi2"], 2, row["lr_p"]))
    numbers = X[["level", "noise", "gold"]].to_numpy()
    assert fl.compare(fl.Logit().fit(numbers[:, 2:], y), fl.Logit().fit(numbers, y)).df == 2
    for other in (
        fl.Logit().fit(X[["level"]][1:], y[1:]),
        fl.Logit().fit(X[["level"]], y[::-1]),
        fl.Logit().fit(X[["level"]][::-1], y),
        fl.Logit().fit(X[["level"]], y, offset=X.noise),
    ):
        with pytest.raises(ValueError, match="different rows"):
            fl.compare(other, large)
    with pytest.raises(ValueError, match=r"not nested.*'region'"):
        fl.compare(fl.Logit().fit(X[["region"]], y), small)


def test_clusters_allow_only_wald_tests(players):
    X, y = players
    groups = X.index % 40
    model = fl.Logit(cov_type="cluster").fit(X, y, groups=groups)
    table = fl.drop1(model, X, y)
    assert table.row("gold")["wald_chi2"] == pytest.approx(model.z_[5] ** 2)
    assert np.isnan(table["lr_p"]).all()
    with pytest.raises(ValueError, match="clusters"):
        fl.profile_conf_int(model, X, y)
    assert fl.select_features(model, X, y, groups=groups).features == ["level", "region", "gold"]


@pytest.mark.parametrize("criterion", ["aic", "bic", "lr", "wald"])
@pytest.mark.parametrize("direction", ["backward", "forward", "both"])
def test_selection_finds_the_true_model(players, direction, criterion):
    X, y = players
    model = fl.Logit(interactions=[*CROSSED, ("noise", "device")])
    chosen = fl.select_features(model, X, y, direction=direction, criterion=criterion)
    assert (chosen.features, chosen.interactions) == (["level", "region", "gold"], CROSSED)
    other = smf.logit("y ~ level * region + gold", X.assign(y=1 * (y == "buys"))).fit(disp=0)
    assert chosen.steps_["aic"][-1] == pytest.approx(other.aic)
    assert_allclose(chosen.predict_proba(X[chosen.features])[:, 1], other.predict(), rtol=1e-6)
    assert "optimistic" in str(chosen.summary())
    steps = chosen.steps_.index
    if direction == "forward":
        assert steps.index("level:region") > max(steps.index("level"), steps.index("region"))
    else:
        assert steps[0] == "noise:device"
    assert not hasattr(model, "coef_")


def test_selection_both_ways_drops_a_proxy():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 3000))
    X, y = np.c_[a + b + noise / 2, a, b], rng.logistic(size=3000) < a + b
    chosen = fl.select_features(fl.Logit(features=[]), X, y, direction="both", criterion="bic")
    assert chosen.steps_["action"].tolist() == ["add", "add", "add", "drop"]
    assert chosen.terms_ == ["intercept", "x1", "x2"]
    assert_allclose(chosen.z_, fl.Logit().fit(X[:, 1:], y).z_, rtol=1e-6)
    assert chosen.scorer()(X[0]) == pytest.approx(chosen.predict_proba(X)[0, 1])


def test_selection_can_keep_attributes_or_end_with_none(players):
    X, y = players
    X = X[["noise", "device"]].assign(twice=2 * X.noise)
    empty = fl.select_features(fl.Logit(), X, y, criterion="bic")
    assert (empty.terms_, empty.steps_.index[0]) == (["intercept"], "twice")
    assert_allclose(empty.predict_proba(X)[:, 1], np.mean(y == "buys"))
    kept = fl.select_features(fl.Logit(firth=True), X, y, keep="device")
    assert kept.terms_ == ["intercept", "device[pc]"]


def test_selection_under_separation(players):
    X, y = players
    X = X.assign(leak=(y == "buys") & (X.level > 25))
    with pytest.warns(fl.SeparationWarning):
        assert fl.select_features(fl.Logit(), X, y).features == ["level", "region", "gold", "leak"]
    with pytest.raises(ValueError, match="'leak' has no Wald test"):
        fl.select_features(fl.Logit(), X, y, criterion="wald")


def test_forward_selection_among_candidates(players):
    chosen = fl.select_features(
        fl.Logit(), *players, direction="forward", candidates=CROSSED, keep="noise"
    )
    assert (chosen.features, chosen.interactions) == (["level", "noise", "region"], CROSSED)


def test_a_list_of_rows_may_have_columns_that_the_model_lacks():
    rng = np.random.default_rng(0)
    frame, y = pd.DataFrame(rng.normal(size=(99, 3)), columns=[*"abc"]), rng.integers(2, size=99)
    model, smaller = fl.Logit().fit(frame[["b", "c"]], y), fl.Logit().fit(frame[["c"]], y)
    for X in (frame.to_dict("records"), frame.to_records(index=False)):
        found = fl.drop1(model, X, y).row("b")["lr_chi2"]
        assert found == pytest.approx(smaller.deviance_ - model.deviance_, abs=1e-6)
