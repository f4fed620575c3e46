"""Fits and predicts on a float32 matrix of more than 2^31 elements, in each order. Needs 10 GB."""

import numpy as np
from numpy.testing import assert_allclose

import fastlogit as fl

# Copies of one block have the optimum of that block, weighted. The last one, which lies past
# element 2^31, has other rows and labels, so that an index that wraps around changes the answer.
N_COPIES, N_ROWS, N_COLUMNS = 34, 2**20, 64

rng = np.random.default_rng(0)
block = rng.standard_normal((N_ROWS, N_COLUMNS), np.float32)
labels = block @ rng.normal(size=N_COLUMNS) / 4 + rng.logistic(size=N_ROWS) > 0
last = block[::-1] + 1
expected = fl.LogisticRegression().fit(
    np.r_[block, last], np.r_[labels, ~labels], np.repeat([N_COPIES - 1.0, 1.0], N_ROWS)
)
y = np.r_[np.tile(labels, N_COPIES - 1), ~labels]

for order in "CF":
    X = np.empty((N_COPIES * N_ROWS, N_COLUMNS), np.float32, order)
    copy = np.asarray(block, order=order)
    for start in range(0, len(X), N_ROWS):
        X[start : start + N_ROWS] = copy
    X[-N_ROWS:] = last
    model = fl.LogisticRegression().fit(X, y)
    assert model.converged_
    assert_allclose(model.coef_, expected.coef_, atol=1e-5)
    assert_allclose(model.predict_proba(X)[-N_ROWS:], expected.predict_proba(last), atol=1e-4)
    stream = fl.SGDLogisticRegression(random_state=0).fit(X, y)
    assert_allclose(stream.coef_, expected.coef_, atol=1e-2)
    print(
        f"{order} order, {X.size:,} elements: off by {abs(model.coef_ - expected.coef_).max():.0e}"
    )
    del X
