"""The public calls that the sweep times on a problem, each with the peers that do the same job."""

import os
import pickle
import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import accuracy
import numpy as np
import peers
import races_fit
import races_sgd
import reference
from problems import Problem
from race import Calls, Entry, Race


def smooth_objective(problem):
    """(the function theta -> (value, gradient), the first theta, the function theta -> fit)."""
    X, extras = problem.matrix(), peers.fit_options(problem)
    shape = (problem.classes, X.shape[1] + 1) if problem.classes > 2 else (X.shape[1] + 1,)

    def split(theta):
        return theta.reshape(shape)[..., :-1], theta.reshape(shape)[..., -1]

    def function(theta):
        coef, intercept = split(theta)
        value, slope, shift = reference.log_likelihood_and_gradient(
            X, problem.y, coef, intercept, **extras
        )
        gradient = np.concatenate([problem.alpha * coef - slope, -shift[..., None]], axis=-1)
        return (problem.alpha * (coef**2).sum() / 2 - value) / len(
            problem.y
        ), gradient.ravel() / len(problem.y)

    return function, np.zeros(np.prod(shape)), split


def scipy_fit(problem, method):
    from scipy.optimize import minimize

    def fit(tol):
        function, theta, split = smooth_objective(problem)
        options = {"gtol": tol, "maxiter": 10_000} | ({"ftol": 0} if method == "L-BFGS-B" else {})
        return split(minimize(function, theta, jac=True, method=method, options=options).x)

    return fit


def numpy_descent(problem):
    def fit(tol):
        function, theta, split = smooth_objective(problem)
        (value, gradient), step = function(theta), 1.0
        while np.abs(gradient).max() > tol:
            trial = function(theta - step * gradient)
            if trial[0] <= value - step * gradient @ gradient / 2:
                theta, (value, gradient), step = theta - step * gradient, trial, 1.5 * step
            else:
                step /= 2
        return split(theta)

    return fit


def fitted(problem):
    from fastlogit import LogisticRegression

    model = LogisticRegression(alpha=problem.alpha, l1_ratio=problem.l1_ratio)
    return model.fit(problem.X, problem.y, problem.sample_weight)


def scikit_learn_fitted(problem):
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(max_iter=1).fit(problem.matrix(), problem.y)  # any weights will do


def method(problem, name):
    return partial(getattr(fitted(problem), name), problem.X, *[problem.y] * (name == "score"))


def scikit_learn_method(problem, name):
    call = getattr(scikit_learn_fitted(problem), name)
    return lambda: call(problem.matrix(), *[problem.y] * (name == "score"))


def function(problem, name, module):
    call = getattr(__import__(module), name)
    coef = (
        np.random.default_rng(0).normal(size=(problem.classes, problem.X.shape[1]))
        / problem.X.max()
    )
    return partial(
        call,
        problem.X,
        problem.y,
        coef if problem.classes > 2 else coef[0],
        sample_weight=problem.sample_weight,
    )


def score_rows(problem):
    return Calls(fitted(problem).scorer(), list(problem.X[:50]))


def numpy_score_rows(problem):
    coef = np.zeros(
        (problem.classes, problem.X.shape[1]) if problem.classes > 2 else problem.X.shape[1]
    )
    return Calls(partial(reference.predict_proba, coef=coef), list(problem.X[:50, None]))


def save_and_load(problem):
    import fastlogit

    model, folder = fitted(problem), tempfile.TemporaryDirectory()

    def call():
        model.save(path := Path(folder.name) / "model.json")
        return fastlogit.load(path)

    return call


def joblib_save_and_load(problem):
    import joblib

    model, folder = scikit_learn_fitted(problem), tempfile.TemporaryDirectory()
    path, draft = Path(folder.name) / "model.pickle", Path(folder.name) / "draft"

    def call(folder=folder):  # which lasts as long as the call does
        # As safe against a crash as fastlogit's write, though with no checksum.
        with open(draft, "wb") as file:
            joblib.dump(model, file, protocol=pickle.HIGHEST_PROTOCOL)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
        return joblib.load(path)

    return call


class PolarsProblem(Problem):
    """`levels` holds what a peer's fitted encoder would know: an Enum for each categorical."""

    def split(self):
        numeric = self.X.drop(list(self.levels)) if self.levels else self.X
        return numeric.to_numpy(), [
            (self.X[name].cast(levels).to_physical().to_numpy(), len(levels.categories))
            for name, levels in self.levels.items()
        ]


def on_polars(problem, prepare):
    import polars

    moved = PolarsProblem(**vars(problem) | {"X": polars.from_pandas(problem.X)})
    moved.levels = {
        name: polars.Enum(column.cat.categories.tolist())
        for name, column in problem.X.select_dtypes("category").items()
    }
    return prepare(moved)


@cache  # the sweep knows a peer that it has timed by this function
def for_polars(prepare):
    return partial(on_polars, prepare=prepare)


def scipy_entry(method):
    return Entry(
        f"SciPy {method}", partial(scipy_fit, method=method), "scipy", peers.decades(-2, -10)
    )


def calls(problem, polars):
    """A Race for each public call that suits the problem. A peer must solve the same problem."""
    X = problem.matrix()
    rows, terms = X.shape[0], (X.shape[1] + 1) * (problem.classes if problem.classes > 2 else 1)
    binary, ridge, dense = problem.classes == 2, not problem.l1_ratio, not hasattr(X, "nnz")
    no_offset = problem.offset is None
    plain, narrow = no_offset and problem.sample_weight is None, terms <= 2000
    array = dense and not problem.is_frame
    found = []

    def add(name, ours, *rivals, judge=None):
        rivals = [entry for entry in rivals if entry]
        if polars:
            ours = for_polars(ours)
            rivals = [replace(entry, prepare=for_polars(entry.prepare)) for entry in rivals]
        found.append(Race(name, "", None, ours, rivals, {}, judge))

    def add_fit(solver, *rivals):
        add(f"fit {solver}", partial(peers.fastlogit, solver=solver), *rivals, judge=accuracy.gap)

    newton = [
        ridge and narrow and no_offset and peers.NEWTON_CHOLESKY,
        binary and narrow and peers.GLUM,
        ridge and narrow and dense and peers.NUMPY,
    ]
    lbfgs = [
        ridge and no_offset and peers.LBFGS,
        ridge and plain and dense and peers.INTELEX,
        ridge and scipy_entry("L-BFGS-B"),
    ]
    add_fit(
        "auto",
        *newton,
        *lbfgs,
        no_offset and (peers.NEWTON_CG if ridge else peers.NEWTON_CD if binary else peers.SAGA),
        binary and plain and problem.l1_ratio in (0, 1) and problem.alpha and peers.LIBLINEAR,
        binary and plain and dense and not ridge and peers.ADELIE,
        plain and problem.l1_ratio in (0, 1) and problem.alpha and peers.CYANURE,
    )
    if ridge:
        add_fit("lbfgs", *lbfgs)
        add_fit("cg", scipy_entry("CG"))
        add_fit("gd", Entry("NumPy", numpy_descent, "numpy", peers.decades(-2, -10)))
    if ridge and narrow:
        add_fit("newton", *newton)
        add_fit("bfgs", scipy_entry("BFGS"))
    if ridge and no_offset and problem.alpha:
        add(
            "sgd plain epoch",
            partial(races_sgd.sgd, **races_sgd.PLAIN),
            races_sgd.scikit_learn_entry(**races_sgd.CONSTANT),
        )
        add(  # not quite the same job: this rule also learns each term's centre and step
            "sgd default epoch",
            partial(races_sgd.sgd, epochs=1),
            races_sgd.scikit_learn_entry(max_iter=1, tol=None),
        )
    if ridge and plain and narrow and np.bincount(problem.y).min() >= 5 and rows * terms <= 2e6:
        peer = partial(races_fit.scikit_learn_cross_validation, solver="newton-cholesky")
        add("cv", races_fit.cross_validation, Entry("scikit-learn", peer, "scikit-learn"))
    if not problem.alpha and binary and narrow:
        unweighted = array and problem.sample_weight is None
        glum, statsmodels, numpy = races_fit.WITH_ERRORS
        add(
            "Logit",
            races_fit.inference,
            glum,
            unweighted and statsmodels,
            dense and numpy,
            judge=accuracy.gap,
        )
        if plain and array and 2 < terms <= 30:
            add(
                "drop1",
                races_fit.drop1,
                Entry("statsmodels", races_fit.statsmodels_drop1, "statsmodels"),
            )
    for name in ("predict", "predict_proba", "predict_log_proba", "decision_function", "score"):
        peer = Entry("scikit-learn", partial(scikit_learn_method, name=name), "scikit-learn")
        add(name, partial(method, name=name), peer)
    for name in (
        ("log_likelihood", "log_likelihood_and_gradient") if binary and not problem.is_frame else ()
    ):
        peer = Entry("NumPy", partial(function, name=name, module="reference"), "numpy")
        add(name, partial(function, name=name, module="fastlogit"), peer)
    if array:
        add("scorer", score_rows, Entry("NumPy", numpy_score_rows, "numpy"))
    add("save and load", save_and_load, Entry("joblib", joblib_save_and_load, "scikit-learn"))
    return found
