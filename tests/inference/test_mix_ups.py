"""Names and settings that could make a figure silently belong to something else."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import fastlogit as fl

RNG = np.random.default_rng(0)
X = {"intercept": RNG.normal(size=99), "c[y]": RNG.normal(size=99), "c": ["x", "y", "z"] * 33}
Y = RNG.random(99) < 0.5


def test_a_name_that_two_terms_share_is_refused():
    model = fl.Logit().fit(X, Y)
    for call in (
        lambda: model.wald_test("intercept"),
        lambda: model.odds_ratios({"c[y]": 10}),
        lambda: fl.profile_conf_int(model, X, Y, terms="c[y]"),
    ):
        with pytest.raises(ValueError, match="More than one term is named"):
            call()
    assert model.wald_test("c[z]").statistic == pytest.approx(model.z_[-1] ** 2)
    model = fl.Logit(fit_intercept=False).fit(X, Y)
    assert model.wald_test("intercept").statistic == pytest.approx(model.z_[0] ** 2)


@pytest.mark.parametrize(
    "option",
    [
        {"weight_type": "sampling"},
        {"cov_type": "hc1"},
        {"firth": True},
        {"baseline": True},
        {"fit_intercept": False},
        {"missing": "indicator"},
    ],
)
def test_refits_refuse_a_setting_that_changed_after_the_fit(option):
    (name,) = option
    other = fl.Logit(weight_type="frequency", baseline=False)
    model = fl.Logit(**option).fit(X, Y).set_params(**{name: getattr(other, name)})
    for refit in (fl.drop1, fl.profile_conf_int, fl.select_features):
        with pytest.raises(ValueError, match=f"{name} has changed since the fit"):
            refit(model, X, Y)


def test_compare_takes_a_dense_and_a_sparse_copy_of_a_column():
    columns = np.c_[X["intercept"].clip(-0.5) + 0.5, X["c[y]"]]
    small, large = fl.Logit().fit(columns[:, :1], Y), fl.Logit().fit(csr_array(columns), Y)
    assert fl.compare(small, large).statistic == pytest.approx(small.deviance_ - large.deviance_)


def test_weights_and_trials_count_in_the_mean_that_fills_a_missing_number():
    counts = np.arange(99) % 4
    gold = np.where(np.arange(99) % 5, X["c[y]"] + 1e3 * (counts == 0), np.nan)
    table = {"gold": gold, "c": np.array(X["c"])}
    model = fl.Logit(missing="indicator", interactions=[("gold", "c")])
    repeated = {name: values.repeat(counts) for name, values in table.items()}
    expected = pytest.approx(model.fit(repeated, Y.repeat(counts)).params_)
    assert model.fit(table, Y, counts).params_ == expected
    assert model.fit(table, Y * counts, trials=counts).params_ == expected
    assert model.fit_batches([(table, Y, counts / 2)] * 2).params_ == expected


def test_score_does_not_take_counts_of_successes_for_labels():
    dose = [[0], [1], [2]]
    model = fl.Logit().fit(dose, [1, 4, 8], trials=10)
    assert model.score(dose, [0, 0, 1]) == 1
    with pytest.raises(ValueError, match="y has 4 at row 1"):
        model.score(dose, [1, 4, 8])
