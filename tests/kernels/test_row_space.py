"""The kernels that work on the rows' side of a ridge fit, against NumPy."""

import numpy as np
import pytest
import reference
from kernels.designs import draw
from numpy.testing import assert_allclose

from fastlogit._data.design import Design, Sparse
from fastlogit._kernels.rows import Rows

LAYOUTS = ["C", "F", "sparse", "table", "mixed"]


def padded(values, length):
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, length - values.shape[-1])])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_products_of_rows(passes, layout):
    for seed in range(40):
        rng, design, _, center, _, _ = draw(layout, seed)
        is_dense = np.isin(range(len(center)), [term for term, _ in design.columns])
        roots = rng.random(len(center))
        X = (design.dense(0, design.n_rows) - center * (is_dense | (layout in "CF"))) * roots
        found = passes.RowProducts(Rows(design), center, roots).run(1)
        assert_allclose(found, padded(X @ X.T, found.shape[1]), atol=1e-11)
        threaded = passes.RowProducts(Rows(design), center, roots)
        threaded.row_cost = 1e7  # so that bands are cut into chunks of terms
        assert_allclose(threaded.run(3), found, atol=1e-11)


def test_products_of_rows_with_many_common_and_rare_sparse_terms(passes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(430, 700)) * (rng.random((430, 700)) < rng.random(700) ** 2)
    rows, terms = np.nonzero(X)
    sparse = Sparse(X[rows, terms], terms.copy(), np.searchsorted(rows, np.arange(431)))
    for design in (Design(*X.shape, sparse=sparse), Design(*X.shape, X)):
        one, three = (
            passes.RowProducts(Rows(design), np.zeros(700), np.ones(700)).run(n) for n in (1, 3)
        )
        assert_allclose(one[:, :430], X @ X.T, atol=1e-10)
        assert (one == three).all()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_transposed_product(passes, layout):
    for seed in range(40):
        rng, design, X, center, theta, _ = draw(layout, seed)
        values = rng.normal(size=(len(theta) if seed % 4 else 2, len(X)))
        found = passes.TransposedProduct(Rows(design), center, values).run()[1]
        assert_allclose(found, (values @ X).ravel(), atol=1e-11)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_outputs", [1, 4])
@pytest.mark.parametrize("most_rows", [0, 9, 100])
def test_a_step_in_the_row_space_is_newtons(passes, linalg, fit_intercept, n_outputs, most_rows):
    rng, n, stride = np.random.default_rng(0), 21, 24
    X, weights = rng.normal(size=(n, 30)), rng.random(n) + 0.5
    y = rng.permutation(np.arange(n) % max(2, n_outputs)).astype("i4")
    duals = rng.normal(size=(n_outputs, n)) / 30
    duals -= duals.mean(axis=0) * (n_outputs > 1)
    z = duals @ X @ X.T
    loss, link = passes.Response(y, n_outputs, weights).derivatives(padded(z, stride))
    z = z[0] if n_outputs == 1 else z.T
    value, residual = reference.log_likelihood_and_residual(z, y, weights)
    assert_allclose(loss, -value)

    x = np.c_[np.full(n, float(fit_intercept)), X]
    ridge = np.diag(np.tile(np.arange(31) > 0, n_outputs).astype(float))
    gradient = np.c_[np.zeros(n_outputs), duals @ X].ravel() - (residual.T @ x).ravel()
    expected = np.linalg.pinv(reference.information(x, z, weights) + ridge, 1e-12) @ gradient

    system = linalg.RowSystem(padded(X @ X.T, stride), n_outputs, fit_intercept)
    slopes = np.array([0 * link[0], link[0] + padded(duals, stride), link[0]]).ravel()
    step = system.solve(slopes, link, weights, most_rows, 1e20, 0).reshape(3, n_outputs, stride)
    assert_allclose(np.c_[step[2, :, 0], step[0, :, :n] @ X].ravel(), expected, atol=1e-7)
    assert_allclose(step[1, :, :n], step[0, :, :n] @ X @ X.T, atol=1e-9)
    assert system.solve(slopes, link, weights, most_rows, 1e20, 1e9) is None


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_dual_ascent_reaches_a_zero_gradient(passes, fit_intercept):
    for seed in range(20):
        rng, design, _, _, theta, offset = draw("sparse", seed)
        n, n_outputs = design.n_rows, len(theta)
        if n < 30:
            continue
        X = np.c_[np.ones(n), design.dense(0, n)]
        y, weights = (np.arange(n) % max(2, n_outputs)).astype("i4"), rng.choice([0, 1, 1, 2.0], n)
        weights[:9] = 1
        response, norms = passes.Response(y, n_outputs, weights, offset), (X * X).sum(axis=1)
        ridge = 2 * norms.max()
        method = passes.DualAscent(
            Rows(design), response, 0 * theta.ravel(), ridge, norms.mean(), fit_intercept
        )
        gaps = [method.epoch()[1] for _ in range(300)]
        theta = method.theta().reshape(theta.shape)
        z = reference.logits(X, theta[0] if n_outputs == 1 else theta, offset=offset)
        gradient = np.atleast_2d(reference.log_likelihood_and_residual(z, y, weights)[1].T @ X)
        assert_allclose(gradient[:, 1:], ridge * theta[:, 1:], atol=1e-6)
        assert_allclose((gradient if fit_intercept else theta)[:, 0], 0, atol=1e-3)
        assert gaps[-1] < 1e-6 * gaps[0]


@pytest.mark.parametrize("layout", ["sparse", "table"])
def test_ascent_on_a_copy_gives_each_term_its_own_ridge(passes, layout):
    for seed in range(20):
        rng, design, *_ = draw(layout, seed)
        design, n, d = design._replace(columns=()), design.n_rows, design.n_terms
        if n < 30 or not (design.factors or design.sparse):
            continue
        X, y = np.c_[np.ones(n), design.dense(0, n)], (np.arange(n) % 2).astype("i4")
        weights, offset = rng.choice([0, 1, 1, 2.0], n), rng.normal(size=n)
        ridges = 2 * (X * X).sum(axis=1).max() * rng.uniform(1, 4, d)
        method = passes.CopiedAscent(
            *(Rows(design), passes.Response(y, 1, weights, offset), np.zeros(d + 1)),
            *(ridges**-0.5, (X[:, 1:] ** 2 / ridges).sum(axis=1).mean() + 0.1, True),
        )
        for _ in range(300):
            method.epoch()
        z = reference.logits(X, theta := method.theta(), offset=offset)
        gradient = reference.log_likelihood_and_residual(z, y, weights)[1] @ X
        assert_allclose(gradient, np.r_[0, ridges] * theta, atol=1e-5)
