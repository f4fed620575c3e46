"""Data and models that batches and Dask must fit as `fit` does in memory."""

from itertools import pairwise

import numpy as np
import pandas as pd

import fastlogit as fl

N = 900
CUTS = [0, 0, 1, 130, 130, 600, N, N]  # empty and uneven


def numbers(n_rows=N, n_classes=2, seed=0):
    """Raw columns, sorted by class, so that most pieces have only one."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    logits = X @ rng.normal(size=(4, n_classes)) / 2 + rng.gumbel(size=(n_rows, n_classes))
    order = np.argsort(logits.argmax(axis=1), kind="stable")
    return X[order] * [1, 1e4, 0.1, 3] + [0, 1.7e9, 0, 2000], logits.argmax(axis=1)[order]


def table(n_rows=N):
    """Its levels and missing values are each confined to some of the rows."""
    X, y = numbers(n_rows)
    rng = np.random.default_rng(1)
    order = rng.permutation(n_rows)
    frame = pd.DataFrame({"gold": X[order, 0], "year": X[order, 3]})
    frame["region"] = np.sort(rng.choice(["east", "north", "west"], n_rows))[::-1]
    frame["item"] = rng.choice([7, 11], n_rows)
    frame.loc[n_rows - 60 :, "gold"] = np.nan
    return frame, pd.Series(np.array(["no", "yes"])[y[order]])


def case(name):
    """A model, and the arguments of its `fit`."""
    X, y = numbers(n_classes=3 if "classes" in name else 2)
    rng = np.random.default_rng(2)
    arguments = {"X": X, "y": y}
    if "table" in name:
        arguments["X"], arguments["y"] = table()
    if "weights" in name:
        arguments["sample_weight"] = rng.integers(0, 4, N) * (np.arange(N) >= 130) / 2
    if "offset" in name:
        arguments["offset"] = rng.normal(size=N)
    if "trials" in name:
        arguments["trials"] = rng.integers(0, 6, N)
        arguments["y"] = rng.binomial(arguments["trials"], fl.sigmoid(X[:, 0]))
    if "clusters" in name:
        arguments["groups"] = rng.integers(40, size=(N, 2))
    kind, options = CASES[name]
    return getattr(fl, kind)(**options), arguments


TABLE = {"categorical": ["item"], "missing": "indicator"}
CROSSED = {"interactions": [("region", "item"), ("region", "year"), ("gold", "year")]}
CASES = {
    "plain": ("LogisticRegression", {}),
    "weights, offset": ("LogisticRegression", {"class_weight": "balanced"}),
    "classes": ("LogisticRegression", {}),
    "classes, lasso": ("LogisticRegression", {"alpha": 8.0, "l1_ratio": 1.0}),
    "lbfgs": ("LogisticRegression", {"solver": "lbfgs"}),
    "table": ("LogisticRegression", TABLE | CROSSED),
    "Logit": ("Logit", {}),
    "Logit, classes": ("Logit", {"cov_type": "hc3"}),
    "Logit, weights, offset": ("Logit", {"cov_type": "hc1", "weight_type": "sampling"}),
    "Logit, trials": ("Logit", {}),
    "Logit, trials, weights": ("Logit", {"cov_type": "hc3"}),
    "Logit, table": ("Logit", TABLE | {"reference": {"region": "north"}}),
    "Logit, table, features": ("Logit", {"features": ["region", 1]}),
    "Logit, classes, clusters": ("Logit", {"cov_type": "cluster"}),
    "Logit, classes, Firth": ("Logit", {"firth": True}),
    "Logit, Firth": ("Logit", {"firth": True}),
}


def cut(values, cuts=CUTS):
    return [values[start:stop] for start, stop in pairwise(cuts)]


def assert_same_fit(found, expected, X):
    assert found.terms_ == expected.terms_
    assert found.converged_ == expected.converged_
    np.testing.assert_array_equal(found.classes_, expected.classes_, strict=True)
    offset = 0 if expected._schema.offset_sign else None
    predictions = (model.predict_proba(X, offset=offset) for model in (found, expected))
    np.testing.assert_allclose(*predictions, atol=1e-3)
    np.testing.assert_allclose(found.history_[-1], expected.history_[-1], rtol=2e-8)
    if isinstance(expected, fl.Logit):
        for name in ("params_", "std_err_", "log_likelihood_", "null_deviance_", "n_obs_", "bic_"):
            np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-6)


def as_dask(values):
    import dask.array
    import dask.dataframe

    if isinstance(values, np.ndarray):
        return dask.array.from_array(values, (tuple(np.diff(CUTS).tolist()), *values.shape[1:]))
    return dask.dataframe.from_map(lambda rows: rows, cut(values), meta=values[:0])
