"""Grouped fits on codes and near repeats, against a plain `Logit` of the same likelihood."""

import hard_problems
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastlogit as fl


def hard_columns(kind):
    rng = np.random.default_rng(0)
    u, v = rng.normal(size=(2, 600))
    y = np.arange(600) % 2
    u, v, some = u + y, v - y / 2, np.arange(600) % 5 == 0
    if kind == "a code in one class":  # The other rows' slope takes these rows to certainty.
        u[some & (y == 1)] = 1e15
    elif kind == "a code against the slope":
        u[some & (y == 0)] = 999_999_999
    elif kind == "one code in two columns":
        u[some], v[some] = 999_999_999, 999_999_999
    elif kind == "a near repeat":
        v = u + 1e-7 * v
    else:
        u, v = 2000 + (4 * u).round(), v
        return pd.DataFrame({"u": u, "square": u**2, "cube": u**3, "v": v}), y
    return pd.DataFrame({"u": u, "v": v}), y


KINDS = [
    "a code in one class",
    "a code against the slope",
    "one code in two columns",
    "a near repeat",
    "a year's cube",
]


def assert_same(model, plain):
    assert model.converged_ and model.gap_ < 1e-8
    count = len(model.terms_)
    assert_allclose(model.log_likelihood_, plain.log_likelihood_, rtol=1e-8)
    assert_allclose(model.z_, plain.z_[-count:], atol=1e-4)
    assert_allclose(model.params_, plain.params_[-count:], rtol=1e-4)


@pytest.mark.parametrize("absorb", [["a"], ["a", "b"]])
@pytest.mark.parametrize("kind", KINDS)
def test_absorbed(kind, absorb):
    X, y = hard_columns(kind)
    levels = np.random.default_rng(1).integers(8, size=(len(y), len(absorb)))
    X = pd.concat([pd.DataFrame(levels, columns=absorb), X], axis=1)
    model, plain = fl.Logit(absorb=absorb).fit(X, y), fl.Logit(categorical=absorb).fit(X, y)
    assert_same(model, plain)
    assert_allclose(model.predict_proba(X), plain.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_matched_pairs(kind):
    X, y = hard_columns(kind)
    X = X.to_numpy()
    gaps, signs = X[1::2] - X[::2], np.resize([1, -1], (300, 1))
    plain = fl.Logit(fit_intercept=False).fit(gaps * signs, signs.ravel())
    assert_same(fl.ConditionalLogit().fit(X, y, strata=np.arange(600) // 2), plain)


def test_certain_rows_leave_a_stratum_with_several_events():
    X, y = hard_columns("a code in one class")
    strata, ordinary = np.arange(600) // 12, X["u"] < 1e15
    plain = fl.ConditionalLogit(cov_type="hc0").fit(
        X[ordinary], y[ordinary], strata=strata[ordinary]
    )
    assert_same(fl.ConditionalLogit(cov_type="hc0").fit(X, y, strata=strata), plain)


@pytest.mark.filterwarnings("ignore::fastlogit.SeparationWarning")
@pytest.mark.parametrize("seed", range(6))
def test_a_rare_flag_among_groups_that_are_all_but_certain(seed):
    rng = np.random.default_rng(seed)
    X = {"a": rng.integers(30, size=400), "b": rng.integers(3, size=400), "u": rng.normal(size=400)}
    X["flag"], y = 1.0 * (np.arange(400) < 2), rng.logistic(size=400) < 8 * X["u"]
    model, plain = fl.Logit(absorb=["a", "b"]).fit(X, y), fl.Logit(categorical=["a", "b"]).fit(X, y)
    assert_allclose(model.log_likelihood_, plain.log_likelihood_, atol=1e-8)
    assert model.diverging_ == [name for name in plain.diverging_ if name in ("u", "flag")]


def drawn(seed):
    case = hard_problems.draw(seed)
    return case.X, (case.y == case.y.max()) * 1, case.offset


# Each has codes in two columns, which hide what the other rows show or leave rounding behind.
@pytest.mark.filterwarnings("ignore::fastlogit.SeparationWarning")
@pytest.mark.filterwarnings("ignore::fastlogit.CollinearityWarning")
@pytest.mark.parametrize(
    ("seed", "absorb"), [(487, "a"), (787, "a"), (1875, "a"), (720, "ab"), (787, "ab"), (881, "ab")]
)
def test_codes_in_several_columns_neither_alias_nor_separate(seed, absorb):
    values, y, offset = drawn(seed)
    rng, absorb = np.random.default_rng(seed), list(absorb)
    levels = {"a": rng.integers(2 + len(y) // 30, size=len(y)), "b": rng.integers(3, size=len(y))}
    X = pd.DataFrame({name: levels[name] for name in absorb})
    X = X.join(pd.DataFrame(values).add_prefix("x"))
    model = fl.Logit(absorb=absorb).fit(X, y, offset=offset)
    kept = np.isfinite(fl.influence(model, X, y, offset=offset)["pearson"])
    offset = None if offset is None else offset[kept]
    plain = fl.Logit(categorical=absorb).fit(X[kept], y[kept], offset=offset)
    assert_allclose(model.log_likelihood_, plain.log_likelihood_, rtol=1e-7, atol=1e-9)
    assert model.aliased_ == [name for name in plain.aliased_ if name[0] == "x"]
    assert model.diverging_ == [name for name in plain.diverging_ if name[0] == "x"]


@pytest.mark.filterwarnings("ignore::fastlogit.SeparationWarning")
@pytest.mark.parametrize("seed", [487, 761, 1553, 1688, 2547])
def test_codes_in_several_columns_of_pairs(seed):
    X, y, _ = drawn(seed)
    pairs = np.array(list(zip(np.flatnonzero(y), np.flatnonzero(1 - y), strict=False)))
    gaps, signs = X[pairs[:, 0]] - X[pairs[:, 1]], np.resize([1, -1], (len(pairs), 1))
    plain = fl.Logit(fit_intercept=False).fit(gaps * signs, signs.ravel())
    rows = pairs.ravel()
    model = fl.ConditionalLogit().fit(X[rows], y[rows], strata=np.arange(len(rows)) // 2)
    assert_allclose(model.log_likelihood_, plain.log_likelihood_, rtol=1e-7, atol=1e-9)
    assert model.aliased_ == [] and model.diverging_ == plain.diverging_


@pytest.mark.filterwarnings("ignore::fastlogit.SeparationWarning")
@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_flag_only_in_rows_that_a_code_makes_certain(is_mixed):
    X, y = hard_columns("a code in one class")
    coded, groups = np.flatnonzero(X["u"] == 1e15), np.arange(600) // 12
    X["flag"] = 0.0
    X.loc[coded[:2], "flag"] = [1, -1] if is_mixed else [-1, -1]
    absorbed = fl.Logit(absorb="a").fit(X.assign(a=groups), y)
    for model in (absorbed, fl.ConditionalLogit().fit(X, y, strata=groups)):
        assert model.diverging_ == ([] if is_mixed else ["flag"])
        assert not model.p_values_[-1] < 0.99


@pytest.mark.filterwarnings("ignore::fastlogit.SeparationWarning")
@pytest.mark.parametrize(("last", "diverging"), [(2.26, ["a", "b"]), (2.24, [])])
@pytest.mark.parametrize("seed", [0, 5, 6, 7])
def test_two_terms_that_separate_certain_rows_only_together(last, diverging, seed):
    rng = np.random.default_rng(seed)
    x, groups = rng.normal(size=400), np.arange(400) % 10
    y = rng.random(400) < fl.sigmoid(2 * x)
    x[:4], y[:4] = 999_999_999, True
    # The direction (1, r) raises all four rows if r lies between 3 / last and 4 / 3.
    a, b = np.pad([[1, -0.5, 2, -3], [-0.5, 1, -1.5, last]], [(0, 0), (0, 396)])
    X = {"x": x, "a": a, "b": b}
    absorbed = fl.Logit(absorb="g").fit(X | {"g": groups}, y)
    for model in (absorbed, fl.ConditionalLogit().fit(X, y, strata=groups)):
        assert model.diverging_ == diverging
        assert model.converged_ == (not diverging)
    if diverging:  # With a second effect, Newton's steps in `a` and `b` are too long to be taken.
        X |= {"g": groups, "h": np.arange(400) % 3}
        model = fl.Logit(absorb=["g", "h"]).fit(X, y)
        plain = fl.Logit(categorical=["g", "h"]).fit(X, y)
        assert_allclose(model.log_likelihood_, plain.log_likelihood_, rtol=1e-8)
        assert model.diverging_ == diverging


@pytest.mark.filterwarnings("ignore::fastlogit.SeparationWarning")
@pytest.mark.parametrize("seed", [2383, 2626, 4090])
def test_separation_in_several_stages_is_complete(seed):
    values, y, _ = drawn(seed)
    groups = np.random.default_rng(seed).integers(2 + len(y) // 30, size=len(y))
    X = pd.DataFrame(values).add_prefix("x").assign(a=groups)
    model = fl.Logit(absorb="a").fit(X, y)
    assert (model.predict(X) == y).all() and model.separation_ == "complete"


def test_a_still_larger_code_holds_no_slope_back():
    X, y = hard_columns("a code in one class")
    X["a"], ordinary = np.arange(600) % 7, X["u"] < 1e15
    X.loc[~ordinary, "u"] = 1e25
    plain = fl.Logit(categorical="a").fit(X[ordinary][["a", "u", "v"]], y[ordinary])
    assert_same(fl.Logit(absorb="a").fit(X, y), plain)
