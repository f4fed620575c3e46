"""Tests, selection, effects and importances, by a formula's attributes and raw columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastlogit as fl


def fit(frame, right, **options):
    return fl.Logit(formula=f"bought ~ {right}", **options).fit(frame)


def ratio(small, large):
    return 2 * (large.log_likelihood_ - small.log_likelihood_)


def test_a_function_is_one_attribute(offers):
    frame = offers(600)
    terms = ["ns(age, 4)", "np.log(gold)", "cut(price, 3)", "owned"]
    model = fit(frame, " + ".join(terms))
    table = fl.drop1(model, frame)
    assert list(table["attribute"]) == terms and list(table["df"]) == [4, 1, 2, 4]
    for at, term in enumerate(terms):
        smaller = fit(frame, " + ".join(terms[:at] + terms[at + 1 :]).replace("np.", ""))
        assert_allclose(table["lr_chi2"][at], ratio(smaller, model), rtol=1e-7)
        assert_allclose(fl.compare(smaller, model).statistic, ratio(smaller, model))
        assert_allclose(model.wald_test(term).statistic, table["wald_chi2"][at])
    low, high = fl.profile_conf_int(model, frame, terms="np.log(gold)")[0]
    assert low < model.params_[5] < high


@pytest.mark.parametrize(
    ("small", "large", "df"),
    [
        ("age", "ns(age, 3)", 2),
        ("log(gold)", "poly(log(gold), 2)", 1),
        ("poly(age, 2)", "poly(age, 4)", 2),
        ("age + I(age**2)", "poly(age, 3)", 1),
        ("ns(age, 2)", "ns(age, 4)", 2),
        ("cut(age, [30])", "cut(age, [30, 40])", 1),
        ("age * gold", "ns(age, 2) * poly(gold, 2)", 5),
        ("gold", "ns(log(gold), 3)", None),
        ("poly(age, 2)", "ns(age, 4)", None),
        ("ns(age, 3)", "ns(age, 4)", None),
        ("age", "cut(age, 4)", None),
        ("age - 1", "ns(age, 3) - 1", None),
        ("age:gold", "ns(age, 3):gold", None),
    ],
)
def test_compare_finds_a_curve_within_a_richer_one(offers, small, large, df):
    frame = offers(600)
    small, large = fit(frame, small), fit(frame, large)
    inner, outer = (each.design_matrix(frame).toarray() for each in (small, large))
    if "intercept" in large.terms_:
        outer = np.c_[np.ones(600), outer]
    assert np.allclose(outer @ np.linalg.lstsq(outer, inner)[0], inner) == (df is not None)
    if df is None:
        with pytest.raises(ValueError, match="not nested"):
            fl.compare(small, large)
    else:
        assert fl.compare(small, large)[:2] == pytest.approx((ratio(small, large), df))


def test_wald_tests_take_any_spelling(offers):
    model = fit(offers(600), "ns(age, 2) * C(item) + cut(gold, [2e1]) + log(gold)")
    for key, names in {
        "ns(age,df=2)": "ns(age, 2)",
        "C(item):ns(age,2)": "ns(age, 2):item",
        "gold": ["cut(gold, [20.0])", "log(gold)"],
    }.items():
        assert model.wald_test(key) == model.wald_test(names)
    with pytest.raises(ValueError, match="not in the model"):
        model.wald_test("ns(age, 3)")


def test_a_bound_takes_any_spelling(offers):
    model = fl.LogisticRegression(formula="bought ~ ns(age, 2)", bounds={"ns(age,df=2)": (3, 3)})
    assert_allclose(model.fit(offers(99)).coef_, 3)


def test_a_refit_needs_the_formula(offers):
    frame = offers(99)
    with pytest.raises(ValueError, match="formula has changed"):
        fl.drop1(fit(frame, "log(age)").set_params(formula=None), frame, frame["bought"])


def test_only_the_highest_crosses_can_be_dropped(offers):
    frame = offers(600)
    table = fl.drop1(fit(frame, "role * C(item) * price + age"), frame)
    assert list(table["attribute"]) == ["age", "role:item:price"]


def test_candidates_are_parts_of_a_formula(offers):
    frame = offers(600).drop(columns=["land"])
    model = fl.Logit(formula="bought ~ .").fit(frame[["role", "price", "bought"]])
    table = fl.add1(model, frame, candidates=["ns(age, 3)", ("role", "price"), "C(item)"])
    assert list(table["attribute"]) == ["ns(age, 3)", "item", "role:price"]
    for found, term in zip(table["lr_chi2"], ["ns(age, 3)", "C(item)", "role:price"], strict=True):
        assert_allclose(found, ratio(model, fit(frame, f"role + price + {term}")), rtol=1e-7)
    assert list(fl.add1(model, frame)["attribute"]) == ["age", "gold", "owned", "item", "tags"]


@pytest.mark.parametrize("direction", ["backward", "forward", "both"])
def test_selection_gives_a_formula(offers, direction):
    frame = offers(1500).rename(columns={"item": "the item"})
    model = fl.Logit(formula="bought ~ ns(age, 4) * role + log(gold) + C(`the item`) + price")
    chosen = fl.select_features(model, frame, direction=direction, criterion="bic", keep="the item")
    assert chosen.formula == "bought ~ ns(age, 4) + log(gold) + C(`the item`)"


def test_marginal_effects_are_by_the_raw_column(offers):
    frame = offers(700, gaps=True).assign(role=offers(700)["role"], owned=offers(700)["owned"])
    right = "ns(age, 3) * role + log(gold) + gold:I(age**2) + cut(price, [4]) + owned + owned:age"
    model = fit(frame, right, missing="indicator")
    table = model.marginal_effects(frame)
    found = dict(zip(table["term"], table["effect"], strict=True))

    def mean(rows):
        return model.predict_proba(rows)[:, 1].mean()

    for name in ("age", "gold"):
        rows = frame.dropna(subset=name)
        above, below = (mean(rows.assign(**{name: rows[name] + h})) for h in (1e-5, -1e-5))
        assert_allclose(found[name], (above - below) / 2e-5, rtol=1e-6)
    assert_allclose(
        found["role[rogue]"], mean(frame.assign(role="rogue")) - mean(frame.assign(role="knight"))
    )
    without = frame["owned"].map(lambda gear: [each for each in gear if each != "bow"])
    with_bow = without.map(lambda gear: [*gear, "bow"])
    assert_allclose(
        found["owned[bow]"], mean(frame.assign(owned=with_bow)) - mean(frame.assign(owned=without))
    )
    rows = frame.dropna(subset="price")
    step = model.marginal_effects(rows).row("cut(price, [4])[(4, inf)]")["effect"]
    assert_allclose(step, mean(rows.assign(price=5)) - mean(rows.assign(price=4)))
    assert len(found) == 9 and np.isfinite(table["std_err"]).all()


def test_the_s_curve_is_by_the_raw_column(offers):
    pytest.importorskip("matplotlib").use("Agg")
    from fastlogit import plot

    frame = offers(300)
    model = fit(frame, "ns(age, 3) + owned + tags")
    x, y = plot.s_curve(model, frame, frame["bought"], "age").lines[0].get_data()
    assert_allclose(y[40], model.predict_proba(frame.assign(age=x[40]))[:, 1].mean())


def test_an_importance_is_the_spread_of_a_columns_logits(offers):
    frame = offers(800)
    model = fit(frame, "log(gold) + role + price")
    weights, logits = (
        model.predict_proba(frame).prod(axis=1),
        model.design_matrix(frame) * model.coef_,
    )
    parts = (logits.toarray()[:, terms].sum(axis=1) for terms in ([0], [1, 2], [3]))
    expected = [np.cov(part, aweights=weights, ddof=0) ** 0.5 for part in parts]
    assert_allclose(model.feature_importances_, expected, rtol=1e-4)


@pytest.mark.parametrize("estimator", [fl.LogisticRegression, fl.SGDLogisticRegression])
def test_scikit_learns_selectors_and_pipelines(offers, estimator):
    selection = pytest.importorskip("sklearn.feature_selection")
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import make_pipeline

    frame = offers(800)
    X, y = frame[["role", "price", "gold", "land"]], frame["bought"]
    getter = {"importance_getter": "feature_importances_"}
    selector = selection.SelectFromModel(estimator(), **getter).fit(X, y)
    assert selector.get_feature_names_out().tolist() == ["gold"]
    pipeline = make_pipeline(estimator(formula="bought ~ ns(age, 4) + log(gold) + owned"))
    for each in (frame, frame.drop(columns="bought")):
        assert cross_val_score(pipeline, each, y, cv=3).min() > 0.65


@pytest.mark.parametrize("cross", ["", " * role"])
def test_a_polynomial_is_nested_in_its_powers(offers, cross):
    frame = offers(800)
    small, same, large, other = (
        fl.Logit(formula=f"bought ~ ({terms}){cross}").fit(frame)
        for terms in (
            "poly(price, 2)",
            "price + I(price**2)",
            "price + I(price**2) + I(price**3)",
            "price + I(price**3) + I(price**4)",
        )
    )
    test = fl.compare(small, large)
    assert test.df == (3 if cross else 1)
    assert_allclose(test.statistic, same.deviance_ - large.deviance_, atol=1e-8)
    with pytest.raises(ValueError, match="not nested"):
        fl.compare(small, other)
