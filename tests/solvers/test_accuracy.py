"""The promise: within a relative gap of 1e-8 and 0.01 standard errors, or a warning."""

import accuracy
import numpy as np
import problems
import pytest
import reference
import sweep_problems
from numpy.testing import assert_allclose
from scipy import sparse

import fastlogit as fl

SOLVERS = ["auto", "gd", "cg", "bfgs", "lbfgs", "newton", "proximal-newton"]
G = np.repeat([0.0, 1.0], 40)
X = G[:, None]
Y = np.r_[np.arange(40) < 10, np.arange(40) < 30].astype(int)
U = np.r_[np.arange(40) < 10, np.arange(40) < 20].astype(int)
RARE_X = np.repeat([0.0, 1.0], 50_000)[:, None]
RARE_Y = np.r_[np.arange(50_000) < 3, np.arange(50_000) < 12]

KNOWN_SLOPES = {
    "plain": (X, Y, 0, {}, 2.197225),
    "year": (2000 + X, U, 0, {}, 1.098612),
    "penalised year": (2000 + X, U, 1, {}, 0.893407),
    "timestamp": (1.7e9 + 86400 * X, U, 0, {}, 1.271542e-5),
    "sparse timestamp": (sparse.csr_array(1.7e9 + 86400 * X), U, 0, {}, 1.271542e-5),
    "tiny units": (X * 1e-6, U, 0, {}, 1.098612e6),
    "float32": ((2000 + X).astype("f4"), Y, 0, {}, 2.197225),
    "rare": (RARE_X, RARE_Y, 0, {}, 1.386474),
    "penalised rare": (RARE_X, RARE_Y, 1, {}, 1.008757),
    "offset": (X, Y, 0, {"offset": np.log(3) * G}, 1.098612),
    "huge offset": (X, Y, 0, {"offset": np.full(80, 900.0)}, 2.197225),
    "counts": (
        [[0], [0], [1], [1]],
        [0, 1, 0, 1],
        0,
        {"sample_weight": [30, 10, 10, 30]},
        2.197225,
    ),
    "tiny weights": (X, Y, 0, {"sample_weight": np.full(80, 1e-12)}, 2.197225),
    "huge weights": (X, Y, 0, {"sample_weight": np.full(80, 1e12)}, 2.197225),
}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("case", KNOWN_SLOPES)
def test_known_slopes(case, solver):
    X, y, alpha, extras, slope = KNOWN_SLOPES[case]
    model = fl.LogisticRegression(alpha=alpha, solver=solver).fit(X, y, **extras)
    assert model.converged_
    assert_allclose(model.coef_, [[slope]], rtol=2e-6 if solver == "auto" else 1e-4)


def hard_problem(kind, n, seed):
    rng = np.random.default_rng(seed)
    X = problems.gaussian(rng, n, 8, 0.99 if kind == "correlated" else 0.5)
    z = problems.true_logits(rng, X, classes=4 if kind == "softmax" else 2)
    z = {"rare": z - 7, "nearly separable": 15 * z}.get(kind, z)
    weights = np.exp(3 * rng.normal(size=n)) if kind == "wild weights" else None
    if kind == "rare columns":
        X[:, :3] = (rng.random((n, 3)) < 12 / n) * [1, 1e4, 1e-2]
    elif kind == "heavy tails":
        X[:, :2] = np.exp(3 * X[:, :2])
    elif kind == "sentinel":
        X[::97, 0] = 999_999_999
    elif kind == "year squared":
        X[:, 0] = rng.integers(1997, 2003, n)
        X[:, 1] = X[:, 0] ** 2
        z += 0.05 * (X[:, 0] - 2000) ** 2
    elif kind == "raw":
        X = problems.to_raw_units(rng, X)
    y = problems.labels(rng, z)
    order = np.argsort(z) if kind == "sorted" else slice(None)
    return X[order], y[order], weights


def assert_promise(model, X, y, weights=None):
    intercept = model.fit_intercept
    best = reference.fit(X, y, alpha=model.alpha, sample_weight=weights, fit_intercept=intercept)
    found = (model.coef_, model.intercept_) if y.max() > 1 else (model.coef_[0], model.intercept_)
    least, reached = (
        reference.objective(X, y, *fit, alpha=model.alpha, sample_weight=weights)
        for fit in (best, found)
    )
    # No coefficient is further away than √(2 gap) standard errors.
    assert reached - least <= min(1e-8 * least, 0.01**2 / 2) + 1e-12 * least
    assert_allclose(model.history_[-1], reached, rtol=1e-7)
    assert len(model.history_) == model.n_iter_ + 1


KINDS = [
    *("correlated", "rare", "nearly separable", "wild weights", "rare columns", "heavy tails"),
    *("sentinel", "year squared", "raw", "sorted", "softmax"),
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("solver", SOLVERS)
def test_hard_problems(kind, solver):
    X, y, weights = hard_problem(kind, 3000, 0)
    model = fl.LogisticRegression(alpha=1e-3, solver=solver)
    assert_promise(model.fit(X, y, weights), X, y, weights)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("alpha", [1e-6, 1])
def test_a_subsample_never_costs_accuracy(kind, alpha):
    X, y, weights = hard_problem(kind, 60_000, 1)
    X = np.c_[X, np.random.default_rng(2).normal(size=(len(X), 8))]
    assert_promise(fl.LogisticRegression(alpha=alpha).fit(X, y, weights), X, y, weights)


def test_terms_that_tell_nothing_still_start_from_the_subsample():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60_000, 12)), rng.integers(2, size=60_000)
    model = fl.LogisticRegression().fit(X, y)
    assert_promise(model, X, y)
    assert model.history_[0] > len(y) * np.log(2)  # which a start without any term never is


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_wider_than_tall(solver, classes, fit_intercept):
    data = problems.dense(40, 150, classes=classes)
    model = fl.LogisticRegression(solver=solver, fit_intercept=fit_intercept)
    assert_promise(model.fit(data.X + 1, data.y), data.X + 1, data.y)
    assert fit_intercept or not model.intercept_.any()


@pytest.mark.parametrize("classes", [2, 3])
def test_many_nested_levels(classes):
    rng = np.random.default_rng(0)
    city = rng.integers(400, size=6000)
    table = {"time": 1.7e9 + 1e6 * rng.normal(size=6000), "city": city, "state": city // 20}
    X = np.c_[table["time"], np.eye(400)[city], np.eye(20)[city // 20]]
    y = problems.labels(rng, problems.true_logits(rng, X[:, 1:], classes=classes))
    model = fl.LogisticRegression(categorical=["city", "state"]).fit(table, y)
    assert_promise(model, X, y)
    assert_promise(fl.LogisticRegression().fit(sparse.csr_array(X), y), X, y)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_objective_falls_and_an_early_stop_warns(solver):
    X, y, _ = hard_problem("correlated", 500, 0)
    history = fl.LogisticRegression(solver=solver).fit(X, y).history_
    assert (np.diff(history) <= 1e-11 * history[0]).all()
    with pytest.warns(fl.ConvergenceWarning, match="Raise max_iter"):
        model = fl.LogisticRegression(solver=solver, max_iter=1).fit(X, y)
    assert not model.converged_ and model.n_iter_ == 1


@pytest.mark.parametrize("solver", ["newton", "bfgs"])
def test_an_absurd_matrix_is_refused(solver):
    X = sparse.csr_array(np.tile(np.eye(2), (2, 100_000)))  # Empty or lone columns would not count.
    with pytest.raises(ValueError, match=r"200,001 × 200,001 matrix.*'lbfgs'"):
        fl.LogisticRegression(solver=solver).fit(X, [0, 1, 0, 1])


@pytest.mark.parametrize(
    "drawn",
    [
        pytest.param((51, 2472, 5e5), id="a last step that is cheap in curvature but long"),
        pytest.param((31, 2908, 2e5), id="separable classes, which take 2,300 undamped steps"),
    ],
)
def test_problems_that_the_sweep_found_hard(drawn):
    pytest.importorskip("pandas")
    problem = sweep_problems.draw(*drawn)[0]
    model = fl.LogisticRegression(alpha=problem.alpha).fit(problem.X, problem.y)
    fit = model.coef_, model.intercept_
    assert model.converged_ and model.n_iter_ < 1000
    assert accuracy.gap(problem, fit, accuracy.find_optimum(problem, fit)) < 1e-8
