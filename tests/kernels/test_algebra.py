import numpy as np
import pytest
from numpy.testing import assert_allclose


@pytest.mark.parametrize("size", [1, 2, 7, 8, 9, 33, 47, 48, 49, 97, 200])
def test_against_numpy(passes, size):
    rng = np.random.default_rng(size)
    root = rng.normal(size=(2 * size + 3, size))
    matrix, a, b, extra = root.T @ root, *rng.normal(size=(2, size)), rng.random(size)
    whole = matrix + np.diag(extra)
    factor = passes.Cholesky(matrix, extra=extra)
    assert_allclose(factor.solve(a), np.linalg.solve(whole, a), atol=1e-12)
    assert_allclose(factor.inverse(), np.linalg.inv(whole), atol=1e-12)
    assert_allclose(np.log(factor.pivots()).sum(), np.linalg.slogdet(whole)[1])
    assert_allclose(passes.dot(a, b), a @ b)
    assert_allclose(passes.multiply(matrix, a), matrix @ a, atol=1e-10)
    assert_allclose(passes.moved(a, 3, b), a - 3 * b, atol=1e-14)
    passes.add_outer(whole, a, b)
    assert_allclose(whole - np.diag(extra), matrix + np.outer(a, b) + np.outer(b, a), atol=1e-12)


def test_dependent_columns_are_left_out_in_order(passes):
    X = np.random.default_rng(0).normal(size=(200, 70)) * np.logspace(-8, 8, 70)
    X[:, 5], X[:, 20], X[:, 60] = X[:, 3] - 2 * X[:, 4], 0, X[:, 59]
    kept = np.delete(np.arange(70), [5, 20, 60])
    factor = passes.Cholesky(X.T @ X, 1e-11, True)
    assert factor.dependent == [5, 20, 60]
    expected = np.zeros(70)
    expected[kept] = 1 / np.logspace(-8, 8, 70)[kept]
    assert_allclose(factor.solve(X.T @ (X @ expected)), expected, rtol=1e-9)


def test_coordinate_descent_soft_thresholds(passes):
    gradient, theta = np.array([-3.0, 0.5, 4.0]), np.zeros(3)
    passes.descend_coordinates(np.diag([2.0, 1, 1]), gradient, theta, np.ones(3), 0, 5)
    assert theta.tolist() == [1, 0, -3]
    assert gradient.tolist() == [-1, 0.5, 1]
