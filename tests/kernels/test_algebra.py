import numpy as np
import pytest
from numpy.testing import assert_allclose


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
