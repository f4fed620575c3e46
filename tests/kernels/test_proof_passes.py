"""The passes behind the certificate, on every build and layout, against NumPy and exact sums."""

from fractions import Fraction

import numpy as np
import pytest
import reference
from kernels.designs import draw
from numpy.testing import assert_allclose

from fastlogit._data.design import Design
from fastlogit._kernels.rows import Rows

LAYOUTS = ["C", "F", "sparse", "table", "mixed"]


def by_class(X, theta, offset=None):
    """Logits with a column for each class, of which class 0 has zeros if there are two."""
    z = X @ theta.T
    return (
        z
        if len(theta) > 1
        else np.c_[np.zeros(len(X)), z[:, 0] + (0 if offset is None else offset)]
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_dual_step(passes, layout):
    for seed in range(40):
        rng, design, X, center, theta, offset = draw(layout, seed)
        step, earlier = 0.1 * rng.normal(size=theta.shape), theta * rng.choice([1, 0.8])
        weights, inclusion = rng.integers(3, size=len(X)) / 2, rng.uniform(0.5, 1, len(X))
        response = passes.Response(np.zeros(len(X), "i4"), len(theta), weights, offset)
        stale = None if (earlier == theta).all() else earlier.ravel()
        found = passes.DualStep(
            Rows(design), response, center, step.ravel(), theta.ravel(), stale, inclusion, True
        ).run()

        p, then = (
            np.exp(reference.log_softmax(by_class(X, at, offset))) for at in (theta, earlier)
        )
        moves = by_class(X, step)
        change = then * (moves - (then * moves).sum(axis=1, keepdims=True))
        spread = moves - (p * moves).sum(axis=1, keepdims=True)
        expected = (
            weights / inclusion @ (change**2 / p).sum(axis=1),
            weights @ (change / inclusion[:, None] > p / 2).sum(axis=1),
            weights @ (p * spread**2).sum(axis=1),
            weights @ (np.ptp(moves, axis=1) > 0.5),
            ((change.T * weights) @ X)[-len(theta) :].ravel(),
        )
        for actual, wanted in zip(found, expected, strict=True):
            assert_allclose(actual, wanted, rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_hessian_times_a_vector(passes, layout):
    for seed in range(20):
        rng, design, X, center, theta, _ = draw(layout, seed)
        vector, weights = rng.normal(size=theta.shape), rng.integers(3, size=len(X)) / 2
        p, moves = np.exp(reference.log_softmax(by_class(X, theta))), by_class(X, vector)
        change = p * (moves - (p * moves).sum(axis=1, keepdims=True))
        given = (weights, p.T.copy()) if len(theta) > 1 else (weights * p.prod(axis=1), None)
        found = passes.HessianProduct(Rows(design), center, vector.ravel(), *given).run()[1]
        expected = ((change.T * weights) @ X)[-len(theta) :].ravel()
        assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_moments(passes, layout):
    for seed in range(40):
        rng, design, X, center, _, _ = draw(layout, seed)
        weights = rng.normal(size=len(X))
        gram = (X.T * weights) @ X
        expected = {"full": gram[None], "diagonal": [gram[:1], gram.diagonal()[None]]}
        for kind, wanted in expected.items():
            found = passes.Moments(Rows(design), center, weights, kind).run()[2]
            assert_allclose(found, wanted, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_pairs(passes, layout):
    for seed in range(40):
        rng, design, X, center, theta, _ = draw(layout, seed)
        z = by_class(X, theta)
        own = rng.integers(z.shape[1], size=len(X)).astype("i4")
        is_own = own[:, None] == np.arange(z.shape[1])
        expected = (z[is_own][:, None] - z)[~is_own].reshape(len(X), -1).T
        margins = passes.pair_margins(Rows(design), own, center, theta.ravel())
        assert_allclose(margins, expected, atol=1e-11)
        sizes = passes.pair_margins(Rows(design), own, center, theta.ravel(), True)
        assert (sizes >= np.abs(margins) - 1e-11).all()

        factors = rng.normal(size=margins.shape)
        high, low = passes.pair_sums(Rows(design), own, center, factors)
        assert_allclose((high + low) @ theta.ravel(), (factors * expected).sum(), atol=1e-9)


def test_pairs_keep_their_digits_where_codes_cancel(passes):
    X = np.array([[1e15, 1e15, 0.1], [1e15, 1e15, 0.7]])
    theta = np.array([[0.3, 1 / 3, -1 / 3, 0.9], [0.1, 1 / 7, -1 / 7, 0.2], [0, 1 / 9, 0, 0.5]])
    rows, own, center = Rows(Design(2, 3, X)), np.zeros(2, "i4"), np.array([0.1, 0, 0])
    exact = [
        float(
            sum(
                Fraction(a) * (Fraction(b) - Fraction(c))
                for a, b, c in zip(x, *theta[:2], strict=True)
            )
        )
        for x in ([1, Fraction(row[0]) - Fraction(0.1), *row[1:]] for row in X)
    ]
    assert_allclose(passes.pair_margins(rows, own, center, theta.ravel())[0], exact, rtol=1e-14)
    factors = np.array([[0.1, -0.3], [0.2, 1e-17]])
    high, low = passes.pair_sums(rows, own, center, factors)
    assert (high + low)[2] == pytest.approx(
        float(sum(map(Fraction, factors.ravel())) * 10**15), 1e-13
    )


@pytest.mark.parametrize("layout", ["C", "F", "table"])
def test_magnitude_ranges(passes, layout):
    for seed in range(20):
        rng, design, X, _, _, _ = draw(layout, seed)
        weights = np.r_[1.0, rng.integers(2, size=len(X) - 1)]
        sizes = np.abs(np.c_[np.ones(len(X)), design.dense(0, len(X))])[weights > 0]
        exponents = np.where(sizes > 0, np.frexp(sizes)[1] - 1, 0).sum(axis=0)
        least_nonzero = np.where(sizes > 0, sizes, np.inf).min(axis=0)
        expected = (
            sizes.min(axis=0),
            least_nonzero,
            sizes.max(axis=0),
            (sizes > 0).sum(0),
            exponents,
        )
        np.testing.assert_array_equal(passes.magnitude_ranges(Rows(design), weights), expected)
