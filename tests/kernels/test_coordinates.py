"""The kernels that work on θ alone, on every build, against NumPy."""

import numpy as np
import pytest
from kernels.designs import WIDTHS
from numpy.testing import assert_allclose


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_moving_the_centre(linalg, n_outputs):
    for d in WIDTHS:
        rng = np.random.default_rng(d)
        center, raw = rng.normal(size=d), rng.normal(size=(n_outputs, d + 1))
        to_raw = np.eye(d + 1)
        to_raw[0, 1:] = -center
        to_raw = np.kron(np.eye(n_outputs), to_raw)
        theta = linalg.to_theta(raw[:, 1:], raw[:, 0], center)
        assert_allclose(to_raw @ theta, raw.ravel(), atol=1e-12)
        coef, intercept = linalg.from_theta(theta, center)
        assert_allclose(np.c_[intercept, coef], raw, atol=1e-12)

        root = rng.normal(size=(theta.size, 5))
        full = root @ root.T
        assert_allclose(linalg.raw_variances(full, center), ((to_raw @ root) ** 2).sum(axis=1))
        blocks = np.einsum("kikj->kij", full.reshape(2 * raw.shape)).copy()
        for matrices in (blocks, full[None]):
            moments = linalg.moments_of(matrices, *raw.shape)
            assert_allclose(moments, [blocks[:, 0], np.einsum("kii->ki", blocks)])


@pytest.mark.parametrize("n_levels", [2, 9, 40])
def test_the_diagonal_is_exact_for_one_balanced_categorical(linalg, n_levels):
    X = np.c_[np.ones(n_levels), np.eye(n_levels)]
    hessian, ridge = 1e3 * X.T @ X, np.r_[0, np.full(n_levels, 0.5)]
    moments = linalg.moments_of(hessian[None], 1, n_levels + 1)
    diagonal = linalg.Standardized(moments, ridge, ((0, n_levels),))
    assert_allclose(diagonal.variances[0, 1:], 1e3 * (1 - 1 / n_levels))
    shift = np.r_[-1, np.ones(n_levels)]  # which changes no logit
    assert_allclose(diagonal.solve((hessian + np.diag(ridge)) @ shift), shift)
    gradient = np.random.default_rng(0).normal(size=n_levels + 1)
    exact = gradient @ np.linalg.solve(hessian + np.diag(ridge), gradient)
    assert diagonal.decrement(gradient, np.r_[1, np.full(n_levels, 1e-6)]) >= 0.99 * exact


def test_the_ridge_and_the_two_loops(linalg):
    for d in WIDTHS:
        rng = np.random.default_rng(d)
        (gradient, theta), ridge = rng.normal(size=(2, d)), rng.uniform(1, 2, d)
        total = gradient.copy()
        assert_allclose(linalg.add_ridge(total, ridge, theta), ridge @ theta**2 / 2)
        assert_allclose(total, gradient + ridge * theta, atol=1e-14)

        pairs = [(move, ridge * move, ridge @ move**2) for move in rng.normal(size=(3, d))]
        _, change, curvature = pairs[-1]
        inverse = np.eye(d) * curvature / (change @ change)
        for move, change, curvature in pairs:  # the BFGS update
            side = np.eye(d) - np.outer(move, change) / curvature
            inverse = side @ inverse @ side.T + np.outer(move, move) / curvature
        assert_allclose(
            linalg.two_loop(pairs, gradient, np.copy, curvature / (change @ change)),
            inverse @ gradient,
            atol=1e-12,
        )


def test_the_lassos_change_and_pairs_at_some_places(linalg):
    for d in WIDTHS:
        rng = np.random.default_rng(d)
        (before, after), l1 = rng.normal(size=(2, d)), rng.random(d)
        assert_allclose(linalg.lasso_change(l1, None, after), l1 @ abs(after))
        assert_allclose(linalg.lasso_change(l1, before, after), l1 @ (abs(after) - abs(before)))
        places = np.arange(0, d, 2)
        pairs = [(before, before * l1, 1.0), (after, -after, 1.0)]
        ((move, change, curvature),) = linalg.restrict_pairs(pairs, places)
        assert_allclose([move, change], [before[::2], (before * l1)[::2]])
        assert_allclose(curvature, l1[::2] @ before[::2] ** 2)
