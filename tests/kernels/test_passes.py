"""Every pass, on every build and layout, against the NumPy reference."""

import numpy as np
import pytest
import reference
from kernels.designs import LENGTHS, draw
from numpy.testing import assert_allclose

from fastlogit._data.design import Design
from fastlogit._kernels.rows import Rows


def check(actual, expected):
    assert_allclose(actual, expected, rtol=1e-11, atol=1e-11)


COSTLY = 1e7  # a row, so that even a few are cut into row ranges and chunks


@pytest.mark.parametrize("layout", ["C", "F", "sparse", "table", "mixed"])
def test_sweep(passes, layout):
    for seed in range(100):
        rng, design, X, center, theta, offset = draw(layout, seed)
        (n, width), n_outputs = X.shape, len(theta)
        theta[:, 1:] *= seed % 7 > 0  # without coefficients, the logits are not computed
        target = rng.integers(max(2, n_outputs), size=n).astype("i4")
        if n_outputs == 1 and rng.random() < 0.3:
            target = rng.random(n)
        subset = rng.integers(n, size=rng.choice(LENGTHS)) if rng.random() < 0.3 else None
        rows = np.arange(n) if subset is None else subset
        weights = rng.integers(3, size=len(rows)) / 2 if rng.random() < 0.5 else None
        kind = [None, "diagonal", "blocks", "full"][rng.integers(4)]
        terms, kept = None, np.arange(width)
        if kind in ("blocks", "full") and rng.random() < 0.4:
            terms = np.flatnonzero(rng.random(width - 1) < 0.5)
            kept = np.r_[0, terms + 1]

        response = passes.Response(target, n_outputs, weights, offset, subset)
        sweep = passes.Sweep(Rows(design), response, center, theta.ravel(), kind, terms)
        whole = sweep.run()
        sweep.row_cost = COSTLY

        z = reference.logits(X, theta[0] if n_outputs == 1 else theta, offset=offset)[rows]
        value, residual = reference.log_likelihood_and_residual(z, target[rows], weights)
        chosen = X[rows][:, kept]
        hessian = reference.information(chosen, z, weights)
        blocks = np.einsum("kikj->kij", hessian.reshape(2 * (n_outputs, len(kept))))
        expected = {
            "diagonal": [blocks[:, 0], np.einsum("kii->ki", blocks)],
            "blocks": blocks,
            "full": hessian[None],
        }
        for loss, gradient, curvature in (whole, sweep.run(3)):
            check(loss, -value)
            check(gradient, -(residual.T @ X[rows]).ravel())
            if kind:
                check(curvature, expected[kind])


@pytest.mark.parametrize("layout", ["C", "F", "sparse", "table", "mixed"])
def test_damping_changes_the_curvature_alone(passes, layout):
    for seed in range(20):
        rng, design, X, center, theta, offset = draw(layout, seed)
        target = rng.integers(max(2, len(theta)), size=len(X)).astype("i4")
        response = passes.Response(target, len(theta), weights := rng.random(len(X)), offset)
        plain, damped = (
            passes.Sweep(Rows(design), response, center, theta.ravel(), "full", None, damping).run()
            for damping in (0, 0.05)
        )
        assert plain[0] == damped[0] and (plain[1] == damped[1]).all()

        z = reference.logits(X, theta[0] if len(theta) == 1 else theta, offset=offset)
        if z.ndim == 1:
            z = np.log(np.exp(-abs(z)) + 0.05 / (1 + abs(z)) ** 2)
        else:
            behind = z.max(axis=1, keepdims=True) - z
            z = np.log(np.exp(reference.log_softmax(z)) + 0.05 / (1 + behind) ** 2)
        check(damped[2][0], reference.information(X, z, weights))


@pytest.mark.parametrize("layout", ["C", "F", "sparse", "table", "mixed"])
def test_prediction(passes, layout):
    for seed in range(60):
        _, design, X, center, theta, offset = draw(layout, seed)
        z = reference.logits(X, theta[0] if len(theta) == 1 else theta, offset=offset)
        log_proba = reference.log_softmax(np.c_[0 * z, z] if z.ndim == 1 else z)
        for output, expected in {
            "logits": z,
            "probabilities": np.exp(log_proba),
            "log_probabilities": log_proba,
            "classes": log_proba.argmax(axis=1),
        }.items():
            prediction = passes.Prediction(Rows(design), center, theta, output, offset)
            if seed % 2:
                prediction.row_cost = COSTLY
            check(prediction.run(3), expected)


@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_value_shows_even_under_zero_coefficients_and_weight(passes, bad, order, n_outputs):
    for row, column, coefficient in [(0, 0, 0.0), (20, 10, 0.0), (9, 3, 1.0), (8, 8, -1.0)]:
        X = np.ones((21, 11), order=order)
        X[row, column] = bad
        rows, theta = Rows(Design(21, 11, X)), np.full((n_outputs, 12), coefficient)
        response = passes.Response(np.arange(21, dtype="i4") % 2, n_outputs, np.zeros(21))
        assert np.isnan(passes.Sweep(rows, response, np.zeros(11), theta.ravel()).run()[0])
        assert passes.Prediction(rows, np.zeros(11), theta, "classes").run() is None


def test_a_sample_keeps_rare_rows_and_each_class_s_weight(passes):
    target = (np.arange(200_000) % 1000 == 0).astype("i4")
    weights = np.where(np.arange(200_000) == 77, 1e4, 1.0)
    rows, new = passes.Response(target, 1, weights).sample(np.array([0.05, 2.0]), 0)
    assert target[rows].sum() == 200 and 77 in rows and 9000 < len(rows) < 11_500
    assert_allclose(np.bincount(target[rows], new), np.bincount(target, weights), rtol=0.08)
