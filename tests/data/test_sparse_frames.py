"""A frame of sparse columns gives what its dense form gives, without ever becoming it."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastlogit as fl

N_ROWS, WIDTH = 12_000, 100
rng = np.random.default_rng(0)
VALUES = rng.normal(size=(N_ROWS, WIDTH)) * (rng.random((N_ROWS, WIDTH)) < 0.005)
DENSE = pd.DataFrame(VALUES).add_prefix("x").astype({"x1": bool})
SPARSE = DENSE.astype(
    {
        name: pd.SparseDtype(kind) if kind == "bool" else pd.SparseDtype(kind, 0)
        for name, kind in DENSE.dtypes.items()
    }
)
OTHERS = {"age": rng.normal(40, 9, N_ROWS), "kind": rng.choice(["a", "b"], N_ROWS, p=[0.1, 0.9])}
OTHERS["land"] = rng.choice(["u", "v"], N_ROWS)
Y = rng.random(N_ROWS) < 0.4


def within_half_of_dense(function):
    tracemalloc.start()
    try:
        found = function()
        assert tracemalloc.get_traced_memory()[1] < VALUES.nbytes / 2
    finally:
        tracemalloc.stop()
    return found


@pytest.mark.parametrize("in_batches", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"formula": "~ . - age + ns(age, 2) + cut(x2, [0])"},
        {"interactions": [("kind", "land")], "min_count": 2},
        {"features": [*DENSE.columns[1:], "kind"]},
    ],
)
def test_fits(options, in_batches):
    expected = fl.Logit(**options).fit(DENSE.join(pd.DataFrame(OTHERS)), Y)
    model, X = fl.Logit(**options), SPARSE.join(pd.DataFrame(OTHERS))
    within_half_of_dense(lambda: model.fit_batches([(X, Y)]) if in_batches else model.fit(X, Y))
    assert_allclose(model.params_, expected.params_, atol=1e-7)


@pytest.mark.parametrize("others", [{}, OTHERS])
def test_marginal_effects(others):
    dense, X = DENSE.join(pd.DataFrame(others)), SPARSE.join(pd.DataFrame(others))
    asked = {"features": ["x1", "x2", "x3", *others], "at": {"x3": [0, 2]}}
    expected = fl.Logit().fit(dense, Y).marginal_effects(dense, **asked)
    model = fl.Logit().fit(X, Y)
    lazily = within_half_of_dense(lambda: model.marginal_effects(X, **asked))
    for found in (lazily, model.marginal_effects(dense, **asked)):
        for name in ("effect", "std_err"):
            assert_allclose(found[name], expected[name], atol=1e-9)
