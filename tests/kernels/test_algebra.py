import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.linalg import block_diag


@pytest.mark.parametrize("size", [1, 2, 7, 8, 9, 33, 47, 48, 49, 97, 200])
def test_against_numpy(linalg, size):
    rng = np.random.default_rng(size)
    root = rng.normal(size=(2 * size + 3, size))
    matrix, a, b, extra = root.T @ root, *rng.normal(size=(2, size)), rng.random(size)
    whole = matrix + np.diag(extra)
    factor = linalg.Cholesky(matrix, extra=extra)
    assert_allclose(factor.solve(a), np.linalg.solve(whole, a), atol=1e-12)
    assert_allclose(factor.inverse(), np.linalg.inv(whole), atol=1e-12)
    assert_allclose(np.log(factor.pivots()).sum(), np.linalg.slogdet(whole)[1])
    lower = np.linalg.cholesky(whole)
    assert_allclose(factor.lower(), lower, atol=1e-12)
    assert_allclose(linalg.dot(a, b), a @ b)
    assert_allclose(linalg.multiply(matrix, a), matrix @ a, atol=1e-10)
    assert_allclose(linalg.moved(a, 3, b), a - 3 * b, atol=1e-14)
    linalg.add_outer(whole, a, b)
    assert_allclose(whole - np.diag(extra), matrix + np.outer(a, b) + np.outer(b, a), atol=1e-12)


def test_dependent_columns_are_left_out_in_order(linalg):
    X = np.random.default_rng(0).normal(size=(200, 70)) * np.logspace(-8, 8, 70)
    X[:, 5], X[:, 20], X[:, 60] = X[:, 3] - 2 * X[:, 4], 0, X[:, 59]
    kept = np.delete(np.arange(70), [5, 20, 60])
    factor = linalg.Cholesky(X.T @ X, 1e-11, True)
    assert factor.dependent == [5, 20, 60]
    expected = np.zeros(70)
    expected[kept] = 1 / np.logspace(-8, 8, 70)[kept]
    assert_allclose(factor.solve(X.T @ (X @ expected)), expected, rtol=1e-9)


@pytest.mark.parametrize("n_rows", [10, 100])
def test_the_lasso_meets_its_optimality_conditions(linalg, n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 30)) + 30 * rng.normal(size=(n_rows, 1))
    hessian, gradient, l1 = X.T @ X, X.T @ rng.normal(size=n_rows), np.r_[0, np.ones(29)]
    theta, exact = linalg.solve_lasso(hessian, gradient, np.zeros(30), l1, 1e-12)
    slopes, used = gradient + hessian @ theta, theta != 0
    assert exact and 1 < used.sum() < 30
    assert_allclose(slopes[used], -(l1 * np.sign(theta))[used], atol=1e-8)
    assert np.abs(slopes[~used]).max() < 1
    assert_allclose(linalg.shortest_subgradient(slopes, theta, l1), 0, atol=1e-8)


@pytest.mark.parametrize("n_outputs", [1, 4])
def test_woodbury_inverts_a_diagonal_plus_some_rows(linalg, n_outputs):
    rng, n, d = np.random.default_rng(0), 40, 25
    X = sparse.random_array((n, d), density=0.2, format="csr", rng=rng)
    x, curvatures = np.c_[np.ones(n), X.toarray()], rng.uniform(1, 50, n)
    outputs = np.array([rng.permutation(n_outputs)[:2] for _ in range(n)], np.int64)
    signs = np.zeros((n, n_outputs))
    np.put_along_axis(signs, outputs, [1, -1][:n_outputs], axis=1)
    by_output = np.abs(signs).T * curvatures
    ridge = np.tile(np.r_[0, rng.uniform(1, 2, d)], n_outputs)
    blocks = []
    for weights in by_output[:, 10:] / 2:  # The other rows count as uncorrelated about their mean.
        mean = weights @ x[10:] / weights.sum()
        blocks.append(
            weights.sum() * np.outer(mean, mean) + np.diag(weights @ (x[10:] - mean) ** 2)
        )
    exact = (signs[:10, :, None] * x[:10, None]).reshape(10, -1)
    matrix = block_diag(*blocks) + np.diag(ridge) + exact.T * curvatures[:10] @ exact
    rows = X.data, X.indices.astype(np.int64), X.indptr[:11].astype(np.int64)
    moments = np.array([by_output @ x, by_output @ x**2])
    inverse = linalg.Woodbury(rows, outputs[:10], curvatures[:10], moments, ridge, 0.5)
    gradient = rng.normal(size=len(ridge))
    assert_allclose(matrix @ inverse.solve(gradient), gradient, atol=1e-4)
