"""A model of every estimator on every kind of data, with new rows to score."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import fastlogit as fl

ESTIMATORS = {
    "LogisticRegression": {},
    "LogisticRegressionCV": {"alphas": [10.0, 1.0], "cv": 2},
    "SGDLogisticRegression": {},
    "Logit": {},
}
PAIRS = [
    ("gold", "price"),
    ("role", "item"),
    ("tier", "role"),
    ("gold", "item"),
    ("role", "price"),
    ("role", "gold"),
    ("price", "item"),
]
ROLES = ["mage", 'ro"gue */ ??/ \\', "战士"]


class Case(NamedTuple):
    model: object
    X: object
    rows: list
    expected: np.ndarray


def offers(rng, n_rows, gaps):
    frame = pd.DataFrame(
        {
            "time": 1.7e9 + rng.normal(0, 600, n_rows),
            "gold": rng.normal(5, 2, n_rows),
            "role": rng.choice(ROLES, n_rows),
            "price": rng.normal(3, 1, n_rows),
            "item": rng.choice([7, 11, 12], n_rows),
            "tier": rng.choice([2**60, 2**60 + 1], n_rows).astype(object),
        }
    )
    for name in ("gold", "role", "item") * gaps:
        frame[name] = frame[name].mask(rng.random(n_rows) < 0.15)
    return frame


def make_case(estimator, kind, n_classes):
    rng = np.random.default_rng(5)
    options = dict(ESTIMATORS[estimator])
    if kind == "array":
        X = rng.normal(size=(1600, 11)) * np.geomspace(0.01, 600, 11)
        X[:, -1] += 1.7e9
        X[:, 3] = 2 * X[:, 2]  # Logit leaves it out
        signal, rows = (X[:, -1] - 1.7e9) / 600, list(X[1500:])
    else:
        X = offers(rng, 1600, kind == "gaps")
        signal, rows = (X["time"] - 1.7e9) / 600, X[1500:].to_dict("records")
        options |= {"categorical": ["item", "tier"], "interactions": PAIRS}
        options["missing"] = "indicator" if kind == "gaps" else "error"
    codes = np.digitize(signal + rng.logistic(size=1600), [0] if n_classes == 2 else [-1, 1])
    y = np.array(["no", "yes"])[codes] if n_classes == 2 else codes * 10
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fl.CollinearityWarning)
        model = getattr(fl, estimator)(**options).fit(X[:1500], y[:1500])
    return Case(model, X[1500:], rows, model.predict_proba(X[1500:]))


@pytest.fixture(
    scope="session",
    params=[
        (estimator, kind, n_classes)
        for estimator in ESTIMATORS
        for kind, n_classes in [("array", 2), ("array", 3), ("table", 2), ("gaps", 2), ("gaps", 3)]
    ],
    ids=lambda param: "-".join(map(str, param)),
)
def case(request):
    return make_case(*request.param)


@pytest.fixture(scope="session")
def cases():
    return make_case
