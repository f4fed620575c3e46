import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import linprog

import fastlogit as fl

UNPENALIZED = [
    fl.Logit(),
    *(fl.LogisticRegression(alpha=0, solver=name) for name in ("auto", "newton", "lbfgs", "cg")),
]


@pytest.mark.parametrize("model", UNPENALIZED, ids=repr)
def test_complete_separation(model):
    X = np.arange(8.0)[:, None]
    with pytest.warns(fl.SeparationWarning, match="Complete.*'x0'.*firth=True.*alpha"):
        model.fit(X, X[:, 0] > 3.5)
    assert_allclose(fl.sigmoid(X @ model.coef_[0] + model.intercept_), X[:, 0] > 3.5, atol=1e-3)
    assert not model.converged_


@pytest.mark.parametrize("model", UNPENALIZED, ids=repr)
def test_aliased_and_constant_columns(model, two_groups):
    X, y = two_groups
    X = np.c_[X, 1 - X, np.full(80, 0.1)]
    with pytest.warns(fl.CollinearityWarning, match="terms: 'x1', 'x2'"):
        model.fit(X, y)
    assert_allclose(model.coef_, [[np.log(9), 0, 0]], rtol=1e-4)
    assert_allclose(model.predict_proba(X[[0, -1]])[:, 1], [0.25, 0.75], rtol=1e-4)


@pytest.mark.parametrize("shift", [0, 2000])
def test_quasi_separation(two_groups, shift):
    X, y = two_groups
    X, y[40:] = X + shift, 1
    with pytest.warns(fl.SeparationWarning, match="Quasi-complete.* 40 rows"):
        model = fl.Logit().fit(X, y)
    assert model.diverging_ == ["intercept"] * bool(shift) + ["x0"]
    assert np.isnan([model.std_err_[1], model.p_values_[1], model.wald_test("x0").p_value]).all()
    assert model.summary().row("x0")["note"] == "diverges"
    assert_allclose(model.decision_function(X[:1]), -1.098612, rtol=1e-6)
    assert_allclose(model.decision_std_err(X[[0, -1]]), [0.365148, np.nan], rtol=1e-5)
    assert_allclose(fl.drop1(model, X, y)["lr_chi2"], 60.863, rtol=1e-5)
    low, high = fl.profile_conf_int(model, X, y)[1]
    held = fl.Logit(features=[]).fit(X, y, offset=low * (X[:, 0] - shift))
    assert held.deviance_ - model.deviance_ == pytest.approx(3.841459, rel=1e-6)
    assert high == np.inf
    firth = fl.Logit(firth=True).fit(X, y)
    assert_allclose(firth.params_, [-1.066351 - shift * 5.460801, 5.460801], rtol=1e-6)


def diverging_by_linear_programs(X, y):
    """The parameters that some direction moves without making any row less likely."""
    x, units = np.c_[np.ones(len(X)), X], np.eye(y.max() + 1)[:, 1:]
    margins = np.array(
        [np.kron(units[a] - other, row) for row, a in zip(x, y, strict=True) for other in units]
    )
    found = [
        any(
            linprog(sign * unit, -margins, np.zeros(len(margins)), bounds=(-1, 1)).fun < -1e-7
            for sign in (1, -1)
        )
        for unit in np.eye(margins.shape[1])
    ]
    return np.reshape(found, (-1, x.shape[1]))


def random_problem(seed):
    rng = np.random.default_rng(seed)
    n, d, n_classes = rng.integers(12, 60), rng.integers(1, 5), rng.choice([2, 2, 3])
    kinds = [rng.normal(size=n), rng.integers(0, 4, n), rng.random(n) < 0.15, rng.random(n) < 0.4]
    X = np.column_stack([rng.permutation(kinds[at]) for at in rng.integers(0, 4, d)]).astype(float)
    logits = X @ rng.normal(size=(d, n_classes)) * rng.choice([0.5, 2, 6])
    y = (logits - logits.mean(axis=0) + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return X, np.unique(y, return_inverse=True)[1]


@pytest.mark.parametrize("seed", [*range(14), *range(15, 30), 124, 140, 302])
def test_diverging_terms_are_exactly_those_of_linear_programs(seed):
    X, y = random_problem(seed)
    expected = diverging_by_linear_programs(X, y)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = fl.Logit().fit(X * 10.0 ** (seed % 7 - 3), y)
        fl.LogisticRegression(alpha=0).fit(X, y)
    assert np.isnan(np.atleast_2d(model.std_err_)).tolist() == expected.tolist()
    assert [each.category for each in caught] == [fl.SeparationWarning] * 2 * int(expected.any())
    assert len({str(each.message) for each in caught}) <= 1


@pytest.mark.parametrize("n", [100, 100_000])
def test_one_overlapping_pair_is_no_separation(n):
    X = np.arange(float(n))[:, None]
    y = X[:, 0] >= n // 2
    y[n // 2 - 1 : n // 2 + 1] = True, False
    model = fl.Logit().fit(X, y)
    assert model.converged_
    assert model.params_[1] == pytest.approx(1.310, abs=1e-3)
    assert np.isfinite(model.std_err_).all()
    assert fl.LogisticRegression(alpha=0).fit(X, y).converged_


def test_a_rare_level_among_many_rows_leaves_the_other_terms_right():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=100_000), "shop": rng.choice(["a", "b"], 100_000)})
    y = rng.logistic(size=len(X)) < X.x
    X.loc[:2, "shop"], y[:3] = "rare", True
    with pytest.warns(fl.SeparationWarning, match=r"3 rows.* for 'shop\[rare\]'\."):
        model = fl.Logit().fit(X, y)
    rest = fl.Logit().fit(X[3:], y[3:])
    assert_allclose(model.z_[:3], rest.z_, rtol=1e-6)


def test_rows_without_weight_do_not_count(two_groups):
    X, y = two_groups
    with pytest.warns(fl.SeparationWarning):
        fl.Logit().fit(X, y, np.arange(80) < 70)
    with pytest.warns(fl.CollinearityWarning, match="'x1'"):
        fl.Logit().fit(np.c_[X, np.arange(80) == 0], y, np.arange(80) > 0)


def test_aliasing_behind_nearly_collinear_columns():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        year = rng.integers(1997, 2003, 3000).astype(float)
        X, y = np.c_[year, year**2, (year - 2000) ** 2], rng.random(3000) < 0.4
        with pytest.warns(fl.CollinearityWarning):
            assert fl.Logit().fit(X, y).aliased_ == ["x2"]


def test_unpenalized_tables_get_reference_levels(tiers):
    X, y = tiers
    model = fl.LogisticRegression(alpha=0).fit(X, y)
    assert_allclose(model.predict_proba(X), fl.Logit().fit(X, y).predict_proba(X), atol=1e-4)
    with pytest.warns(fl.CollinearityWarning, match="'twice'"):
        twice = fl.LogisticRegression(alpha=0).fit(X.assign(twice=2 * X.level), y)
    assert_allclose(twice.coef_, np.c_[model.coef_, np.zeros(3)], atol=1e-3)
    assert not twice.coef_[:, -1].any()


def test_too_wide_for_a_hessian():
    rng = np.random.default_rng(0)
    width = 11_000
    X = sparse.csr_array(sparse.kron(np.ones((2, 1)), sparse.eye(width)))
    y = np.repeat([0, 1], width)
    y[7] = 1
    X = sparse.hstack([X, np.zeros((len(y), 1))])
    with (
        pytest.warns(fl.SeparationWarning, match=r"2 rows.* for 'x7'\."),
        pytest.warns(fl.CollinearityWarning, match=f"'x{width}'"),
    ):
        fl.LogisticRegression(alpha=0).fit(X, y)
    with pytest.warns(fl.SeparationWarning, match="Complete"):
        fl.LogisticRegression(alpha=0).fit(sparse.eye(width), rng.random(width) < 0.5)
    with pytest.raises(ValueError, match="limit is 10,000"):
        fl.Logit().fit(X, y)


@pytest.mark.parametrize("model", UNPENALIZED[:2], ids=repr)
def test_a_categorical_with_one_level_is_named(players, model):
    X, y = players
    with pytest.warns(fl.CollinearityWarning, match="terms: 'server'"):
        model.fit(X.assign(server="main"), y)


@pytest.mark.parametrize("seed", [0, 15, 124])
def test_batches_find_the_same_separation(seed):
    X, y = random_problem(seed)
    X, y = np.r_[np.c_[X, np.zeros(len(X))], [[*X[0], 1]]], np.r_[y, y[0]]
    with pytest.warns(fl.SeparationWarning):
        model = fl.Logit().fit_batches([(X[:9], y[:9]), (X[9:], y[9:])])
    expected = diverging_by_linear_programs(X, y)
    assert np.isnan(np.atleast_2d(model.std_err_)).tolist() == expected.tolist()


def test_a_separated_softmax_does_not_crawl_on_to_max_iter():
    rng = np.random.default_rng(0)
    for _ in range(60):
        X = rng.normal(size=(100, 2))
        y = (X @ rng.normal(0, 20, (2, 7)) + rng.gumbel(size=(100, 7))).argmax(axis=1)
        with warnings.catch_warnings(action="ignore", category=fl.SeparationWarning):
            assert fl.Logit(max_iter=1000).fit(X, y).n_iter_ < 200
