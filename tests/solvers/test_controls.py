"""`standardize`, `penalty_factor` and `bounds`, against SciPy and the optimality conditions."""

import warnings
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special

import fastlogit as fl
from fastlogit._fitting import penalized

INF = np.inf
PAIRS = [(-INF, INF), (0, INF), (-INF, 0), (-0.2, 0.3), (0.1, INF), (0.25, 0.25), (-INF, -0.05)]


def draw(seed):
    """Data in unlike units, and parameters with some of each control."""
    rng = np.random.default_rng(seed)
    n, d, classes = rng.choice([150, 600]), rng.choice([3, 12]), rng.choice([2, 2, 3])
    X = rng.normal(size=(n, d)) + rng.normal(size=(n, 1))
    logits = X @ rng.normal(0, 1 / np.sqrt(d), (d, classes))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    units = 10.0 ** rng.integers(-2, 3, d)
    alpha = rng.choice([0.0, 0.1, 3.0, 30.0])
    factors = rng.choice([0, 1, 1, 5.0], d)
    bounds = np.array(PAIRS)[rng.integers(len(PAIRS), size=d)] / units[:, None]
    if classes > 2:
        bounds[factors * alpha == 0] = -INF, INF
    params = {
        "alpha": alpha,
        "l1_ratio": rng.choice([0, 0.5, 1]),
        "standardize": bool(rng.integers(2)),
        "penalty_factor": factors,
        "bounds": bounds if rng.random() < 0.7 else None,
        "fit_intercept": bool(rng.random() < 0.8),
    }
    return X * units, y, rng.random(n) + 0.5, params


def judge(model, X, y, weights):
    """The model's objective, and the least that L-BFGS-B finds from there."""
    d, n_outputs = X.shape[1], len(model.coef_)
    spread = np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal())
    scales = spread if model.standardize else np.ones(d)
    strength = model.alpha * (1 if model.penalty_factor is None else model.penalty_factor) * scales
    lasso, ridge = strength * model.l1_ratio, strength * scales * (1 - model.l1_ratio)
    low, high = np.array([PAIRS[0]] * d if model.bounds is None else model.bounds).T
    assert ((low <= model.coef_) & (model.coef_ <= high)).all()
    observed = np.eye(len(model.classes_))[y]

    def objective(values):
        """Of the intercepts, and the positive and negative parts of the standardised terms."""
        up, down = values[n_outputs:].reshape(2, n_outputs, d) / spread
        logits = X @ (up - down).T + values[:n_outputs]
        logs = special.log_softmax(np.c_[np.zeros((len(X), int(n_outputs == 1))), logits], axis=1)
        residuals = (weights[:, None] * (np.exp(logs) - observed))[:, -n_outputs:]
        value = (lasso * (up + down) + ridge * (up - down) ** 2 / 2).sum()
        slope = residuals.T @ X + ridge * (up - down)
        parts = np.array([lasso + slope, lasso - slope]) / spread
        return value - weights @ (logs * observed).sum(axis=1), np.append(residuals.sum(0), parts)

    def split(positive, negative):
        parts = [np.broadcast_to(each, model.coef_.shape) for each in (positive, negative)]
        return (np.maximum(parts, 0) * spread).ravel()

    limits = [(None, None) if model.fit_intercept else (0, 0)] * n_outputs
    limits += zip(split(low, -high), split(high, -low), strict=True)
    start = np.append(model.intercept_, split(model.coef_, -model.coef_))
    options = {"ftol": 1e-15, "gtol": 1e-10}
    best = optimize.minimize(objective, start, jac=True, bounds=limits, options=options)
    return objective(start)[0], best.fun


def check(model, X, y, weights):
    value, optimum = judge(model, X, y, weights)
    assert model.converged_ and model.gap_ <= 1e-8
    assert value - optimum <= (model.gap_ + 1e-13) * value


@pytest.fixture
def by_barrier(monkeypatch):
    monkeypatch.setattr(penalized, "minimize", partial(penalized.minimize, patience=0))


@pytest.mark.parametrize("seed", range(40))
def test_the_gap_holds_under_any_controls(seed):
    X, y, weights, params = draw(seed)
    given = sparse.csr_array(X) if seed % 3 == 0 else X
    check(fl.LogisticRegression(**params).fit(given, y, weights), X, y, weights)


@pytest.mark.parametrize("seed", range(20))
def test_the_barrier_ends_on_the_same_bounds_and_zeros(seed, request):
    X, y, weights, params = draw(seed)
    fast = fl.LogisticRegression(**params).fit(X, y, weights)
    request.getfixturevalue("by_barrier")
    model = fl.LogisticRegression(**params).fit(X, y, weights)
    check(model, X, y, weights)
    if params["bounds"] is not None:
        for side in params["bounds"].T:
            assert_array_equal(model.coef_ == side, fast.coef_ == side)


@pytest.mark.parametrize("seed", range(10))
def test_the_gap_of_an_unfinished_fit_holds(seed):
    X, y, weights, params = draw(seed)
    with warnings.catch_warnings(action="ignore", category=fl.ConvergenceWarning):
        model = fl.LogisticRegression(**params, max_iter=2).fit(X, y, weights)
    value, optimum = judge(model, X, y, weights)
    assert value - optimum <= (model.gap_ + 1e-13) * value


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_bounds_on_more_terms_than_a_hessian_can_take(l1_ratio):
    rng = np.random.default_rng(0)
    X = sparse.random_array((3000, 4000), density=0.005, rng=rng, format="csr")
    y = X @ rng.normal(0, 2, 4000) + rng.logistic(size=3000) > 0
    model = fl.LogisticRegression(alpha=0.3, l1_ratio=l1_ratio, bounds=(0, 1.5)).fit(X, y)
    coef = model.coef_[0]
    slope = X.T @ (model.predict_proba(X)[:, 1] - y) + 0.3 * (1 if l1_ratio else coef)
    assert model.gap_ <= 1e-8 and coef.min() == 0 and coef.max() == 1.5
    assert slope[coef < 1.5].min() > -2e-3 and slope[coef > 0].max() < 2e-3


@pytest.mark.parametrize(("n_rows", "l1_ratio"), [(300, 0), (300, 0.5), (300, 1), (25, 0)])
def test_controls_equal_rescaled_columns(n_rows, l1_ratio):
    rng = np.random.default_rng(1)
    X = rng.normal(5, 1, (n_rows, 200 if n_rows < 100 else 6))
    y, weights = X[:, 0] - X[:, 1] + rng.logistic(size=n_rows) > 0, rng.random(n_rows)
    X *= 10.0 ** rng.integers(-3, 4, X.shape[1])
    spread = np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal())
    make = partial(fl.LogisticRegression, alpha=2, l1_ratio=l1_ratio, tol=1e-12)
    expected = make().fit(X / spread, y, weights).coef_
    assert_allclose(make(standardize=True).fit(X, y, weights).coef_ * spread, expected, atol=1e-5)
    if l1_ratio != 0.5:
        model = make(penalty_factor=spread ** (2 - l1_ratio)).fit(X, y, weights)
        assert_allclose(model.coef_ * spread, expected, atol=1e-5)


def test_the_coefficients_of_glum():
    """It was given P1 = factor × sd, P2 = factor × sd², and alpha over the number of rows."""
    rng = np.random.default_rng(1)
    X = (rng.normal(size=(400, 6)) + rng.normal(size=(400, 1))) * 10.0 ** rng.integers(-1, 2, 6)
    y = (X / X.std(axis=0)) @ rng.normal(size=6) + rng.logistic(size=400) > 0
    factors = rng.choice([0, 1, 4.0], 6)
    bounds = np.c_[np.where(rng.random(6) < 0.5, 0, -INF), np.where(rng.random(6) < 0.4, 0.2, INF)]
    model = fl.LogisticRegression(
        alpha=5, l1_ratio=0.5, standardize=True, penalty_factor=factors, bounds=bounds
    ).fit(X, y)
    assert_allclose(model.coef_[0], [0, 0.2, -0.196428, -0.027874, 0, 5.094225], atol=2e-6)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(2)
    X = {
        "age": rng.normal(40, 10, 900),
        "income": rng.lognormal(10, 1, 900),
        "job": rng.choice(list("abc"), 900),
    }
    logits = (X["age"] - 40) / 10 + X["income"] / 5e4 + (X["job"] == "b")
    return X, logits + rng.logistic(size=900) > 1


def test_keys_reach_their_terms_and_levels_are_not_standardised(table):
    X, y = table
    params = {"alpha": 20, "tol": 1e-12}
    model = fl.LogisticRegression(
        **params,
        interactions=[("age", "job")],
        standardize=True,
        penalty_factor={"age": 0, 2: 3, "job:age": 7},
        bounds={"income": (None, 0), ("age", "job"): (0, None)},
    ).fit(X, y)
    terms = model.design_matrix(X).toarray()
    factors = np.array([0, 1, 3, 3, 3, 7, 7, 7]) * np.where(terms.max(0) > 1, terms.var(0), 1)
    bounds = [None, (None, 0), None, None, None, *[(0, None)] * 3]
    plain = fl.LogisticRegression(**params, penalty_factor=factors, bounds=bounds).fit(terms, y)
    assert_allclose(model.coef_, plain.coef_, atol=1e-6)
    assert model.coef_[0, 1] == 0


def test_a_column_stands_for_its_functions(table):
    make = partial(
        fl.LogisticRegression, formula="~ ns(age, 3) + log(income)", alpha=1e4, l1_ratio=1
    )
    for factors in ({"age": 0}, {"ns(age, 3)": 0}):
        assert (make(penalty_factor=factors).fit(*table).coef_[0] != 0).tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_terms_that_are_always_kept_match_logit(table, l1_ratio, n_classes):
    X, y = table
    y = y * 1 + (n_classes > 2) * (np.arange(900) % 3 == 0)
    kept = {"age": X["age"], "job": X["job"]}
    model = fl.LogisticRegression(
        alpha=1e15, l1_ratio=l1_ratio, standardize=True, penalty_factor={"age": 0, "job": 0}
    ).fit(X, y)
    assert_allclose(model.predict_proba(X), fl.Logit().fit(kept, y).predict_proba(kept), atol=1e-5)
    assert n_classes == 2 or np.abs(model.coef_.sum(axis=0)).max() < 1e-12


def test_batches_and_dask_give_the_same_fit(table):
    pandas, frames = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    X, y = pandas.DataFrame(table[0]), table[1]
    controls = {"penalty_factor": {"job": 0}, "bounds": {"age": (None, 0.05)}}
    make = partial(fl.LogisticRegression, alpha=30, standardize=True, tol=1e-12, **controls)
    expected = make().fit(X, y).coef_
    batches = [(X[at : at + 300], y[at : at + 300]) for at in (0, 300, 600)]
    assert_allclose(make().fit_batches(batches).coef_, expected, rtol=1e-5)
    whole = frames.from_pandas(X.assign(y=y), 3)
    assert_allclose(make().fit(whole[list(X)], whole["y"]).coef_, expected, rtol=1e-5)


@pytest.fixture
def separated():
    """Column 1 is 1 only in rows of class 1."""
    rng = np.random.default_rng(3)
    X = rng.normal(size=(200, 3))
    y = X[:, 0] + rng.logistic(size=200) > 0
    X[:, 1] = y & (np.arange(200) < 30)
    return X, y


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("pair", [None, (0, None), (50, None)])
def test_a_term_without_a_penalty_can_separate(separated, l1_ratio, pair):
    X, y = separated
    bounds = {0: (None, 0.3), 1: pair}
    make = partial(
        fl.LogisticRegression, l1_ratio=l1_ratio, penalty_factor=[0, 0, 1], bounds=bounds
    )
    with pytest.warns(fl.SeparationWarning, match="for 'x1'\\."):
        model = make().fit(X, y)
    rest = X[:, 1] == 0
    expected = make(penalty_factor=[0, 1, 1], bounds={0: (None, 0.3)}).fit(X[rest], y[rest])
    assert_allclose(model.coef_[0, ::2], expected.coef_[0, ::2], atol=1e-4)
    assert model.coef_[0, 1] >= (pair[0] if pair else 20)


@pytest.mark.parametrize("high", [0, 40])
def test_a_bound_blocks_separation(separated, high, by_barrier):
    model = fl.LogisticRegression(alpha=0, bounds={1: (None, high)}).fit(*separated)
    assert model.converged_ and min(high, 15) <= model.coef_[0, 1] <= high


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_aliasing_among_the_terms_without_a_penalty(separated, l1_ratio):
    X, y = separated
    X[:, 1] = -2 * X[:, 0]
    make = partial(fl.LogisticRegression, l1_ratio=l1_ratio, penalty_factor=[0, 0, 1])
    expected = make(penalty_factor=[0, 1]).fit(X[:, ::2], y).predict_proba(X[:, ::2])
    with pytest.warns(fl.CollinearityWarning, match="'x1'"):
        assert_allclose(make().fit(X, y).predict_proba(X), expected, atol=1e-4)
    # The bounded term is the one to go, since the other can stand in for it.
    with pytest.warns(fl.CollinearityWarning, match="'x0'"):
        model = make(bounds={0: (None, -1)}).fit(X, y)
    assert_allclose(model.predict_proba(X), expected, atol=1e-4)
    assert model.converged_ and model.coef_[0, 0] == -1


@pytest.mark.parametrize("bounds", [(0, None), (None, -1)])
def test_bounds_on_a_full_set_of_dummies_restrict_nothing(table, bounds, by_barrier):
    X, y = (table[0]["job"][:, None] == list("abc")) * 1.0, table[1]
    model = fl.LogisticRegression(alpha=0, bounds=bounds).fit(X, y)
    assert_allclose(model.predict_proba(np.eye(3))[:, 1], y @ X / X.sum(axis=0), atol=1e-4)
    assert model.converged_ and np.abs(model.coef_).max() < 5
    assert model.coef_.min() >= 0 if bounds[0] == 0 else model.coef_.max() <= -1


def test_a_warm_start_keeps_within_new_bounds(table):
    model = fl.LogisticRegression(warm_start=True).fit(*table)
    assert model.set_params(bounds={"age": (0, 0.01)}).fit(*table).coef_[0, 0] == 0.01


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"penalty_factor": {"aeg": 0}}, "penalty_factor= names 'aeg'.*'age', 'income'"),
        ({"bounds": {("age", "job"): (0, 1)}}, "bounds= names \\('age', 'job'\\)"),
        ({"bounds": {7: (0, 1)}}, "bounds= names 7"),
        ({"penalty_factor": {"age": -1}}, "penalty_factor\\['age'\\] must be a number from 0"),
        ({"penalty_factor": [1, np.nan, 1]}, "penalty_factor\\[1\\]"),
        ({"penalty_factor": [1, 1]}, "2 entries, but X has 3 columns"),
        ({"penalty_factor": 2}, "a dict by column"),
        ({"bounds": {"age": (1, 0)}}, "bounds\\['age'\\] is crossed"),
        ({"bounds": {"age": 0}}, "must be a pair"),
        ({"bounds": {"age": (np.nan, 1)}}, "must be a pair"),
        ({"bounds": (0, None), "solver": "lbfgs"}, "cannot fit within bounds"),
        ({"alpha": [1, 2, 3]}, "use penalty_factor="),
        ({"standardize": "auto"}, "standardize must be True or False"),
    ],
)
def test_errors(table, params, message):
    with pytest.raises(ValueError, match=message):
        fl.LogisticRegression(**params).fit(*table)


def test_bounds_need_a_penalty_with_three_classes(table):
    with pytest.raises(ValueError, match=r"column 'age'.*common shift"):
        fl.LogisticRegression(alpha=0, bounds={"age": (0, 1)}).fit(table[0], np.arange(900) % 3)


def test_trials_equal_their_rows(tmp_path):
    X, successes, trials = np.arange(4.0)[:, None], np.array([1, 4, 0, 9]), np.array([9, 8, 0, 10])
    make = partial(fl.LogisticRegression, standardize=True, class_weight={0: 1, 1: 3}, tol=1e-12)
    model = make().fit(X, successes, trials=trials)
    rows = make().fit(np.r_[X, X], np.repeat([1, 0], 4), np.r_[successes, trials - successes])
    assert_allclose(model.coef_, rows.coef_, rtol=1e-6)
    batch = {"X": X, "y": successes, "trials": trials}
    assert_allclose(make().fit_batches([batch]).coef_, rows.coef_, rtol=1e-6)
    model.save(tmp_path / "model.json")
    with pytest.raises(ValueError, match=r"classes|label"):
        fl.load(tmp_path / "model.json").score(X, successes)


def test_the_summary_lists_the_non_zero_terms_by_size(table):
    model = fl.LogisticRegression(alpha=15, l1_ratio=1).fit(*table)
    report, coef = model.summary(), dict(zip(model.terms_[1:], model.coef_[0], strict=True))
    assert report.index == ["intercept", "job[b]", "age", "income"]
    assert report["coef"].tolist() == [model.intercept_[0], *map(coef.get, report.index[1:])]
    assert "p_value" not in report.columns and "3 of 5" in str(report)
    assert model.set_params(standardize=True).fit(*table).summary().index[1] == "age"
    several = fl.LogisticRegression().fit(table[0], np.arange(900) % 3).summary()
    assert len(several) == 18 and several["class"][:3].tolist() == [0, 1, 2]
