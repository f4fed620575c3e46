"""The passes over rows sorted by group, on every build, against dense indicator matrices."""

import numpy as np
import pytest
import reference
from kernels.designs import draw
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components

from fastlogit._kernels.grouping import mutually_reached
from fastlogit._kernels.rows import Rows

COSTLY = 1e7  # so that even a few rows are cut into row ranges and chunks


def check(actual, expected):
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


def sorted_levels(passes, rng, n_rows, n_threads=None):
    """Some groups may be empty, also at the ends. Also returns the indicators and `starts`."""
    n_groups, n_others = rng.choice([1, 3, 40, 400]), rng.integers(3)
    first = np.sort(rng.integers(n_groups, size=n_rows))
    others = n_groups + rng.integers(5, size=(n_rows, n_others)) + 5 * np.arange(n_others)
    starts = np.searchsorted(first, np.arange(n_groups + 1))
    n_levels = n_groups + 5 * n_others
    levels = passes.SortedLevels(starts, others.astype(np.int32), n_levels, n_threads)
    levels.row_cost = rng.choice([levels.row_cost, COSTLY])
    return levels, np.eye(n_levels)[np.c_[first, others]].sum(axis=1), starts


@pytest.mark.parametrize("layout", ["C", "F", "sparse", "table"])
def test_differences(passes, layout):
    for seed in range(30):
        rng, design, X, center, *_ = draw(layout, seed)
        X, order = X[:, 1:] + center, rng.permutation(len(X))
        levels, indicators, starts = sorted_levels(passes, rng, len(X))
        z = np.full((len(X), passes.whole_vectors(X.shape[1] + 1)), np.nan)
        anchors = np.zeros((levels.n_groups, z.shape[1]))
        squares = levels.differences(Rows(design), order, z, anchors)
        groups = (each for each in np.split(X[order], starts[1:-1]) if len(each))
        least = [np.take_along_axis(each, abs(each).argmin(axis=0)[None], 0) for each in groups]
        firsts = np.vstack(least).repeat(np.diff(np.unique(starts)), axis=0)
        check(z[:, : X.shape[1]], X[order] - firsts)
        check((indicators[:, : levels.n_groups] @ anchors)[:, : X.shape[1]], firsts)
        check(squares, (z**2).sum(axis=0))
        assert not z[:, X.shape[1] :].any()


def run_all(passes, seed, n_threads):
    rng = np.random.default_rng(seed)
    n_rows, width = rng.choice([1, 7, 300, 1031]), passes.whole_vectors(rng.choice([2, 4, 11]))
    levels, D, _ = sorted_levels(passes, rng, n_rows, n_threads)
    z = rng.normal(size=(n_rows, width)) * (np.arange(width) < width - 1)
    coef, effects = rng.normal(size=width) / 3, rng.normal(size=levels.n_levels)
    offset = rng.normal(size=n_rows) if seed % 2 else None
    y, weights, logits, residuals, h = np.zeros((5, passes.whole_vectors(n_rows)))
    y[:n_rows], weights[:n_rows] = rng.integers(2, size=n_rows), 0.5 + rng.random(n_rows)

    loss = levels.loss(z, coef, effects, offset, y, weights, False, (logits, residuals, h))
    expected = z @ coef + D @ effects + (0 if offset is None else offset)
    p, w = reference.sigmoid(expected), weights[:n_rows]
    check(levels.logits(z, coef, effects, offset), expected)
    check(loss, w @ (np.logaddexp(0, expected) - y[:n_rows] * expected))
    r, curvature = w * (p - y[:n_rows]), w * p * (1 - p)
    check(np.array([logits, residuals, h])[:, :n_rows], [expected, r, curvature])
    check(levels.totals(h), curvature @ D)

    first, rest = np.split(D, [levels.n_groups], axis=1)

    def demeaned(values):
        means = first.T @ (curvature[:, None] * values)
        return values - first @ (means / np.maximum(curvature @ first, 1e-300)[:, None])

    slopes = rng.normal(size=(levels.n_levels, width))
    moved = rest @ slopes[levels.n_groups :]
    working = np.c_[z[:, :-1], r / curvature]
    left, totals = levels.equations(z, h, residuals, slopes)
    check(left, rest.T @ (curvature[:, None] * demeaned(working - moved)))
    check(totals, curvature @ D)
    check(levels.schur_product(h, totals, slopes), rest.T @ (curvature[:, None] * demeaned(moved)))
    products, within = levels.project(z, h, residuals, slopes), levels.within(z, slopes)
    check(within + working - z, demeaned(working - moved))
    check(within, z - D @ slopes)
    check(products, np.c_[within * curvature[:, None], r].T @ within)
    assert not slopes[: levels.n_groups][~first.any(axis=0)].any()
    return np.r_[loss, left.ravel(), products.ravel()]


def test_loss_and_regression_have_the_same_bits_on_any_threads(passes):
    for seed in range(60):
        assert_array_equal(run_all(passes, seed, 1), run_all(passes, seed, 3))


def test_enough_sweeps_find_a_strongly_connected_component():
    rng, sizes = np.random.default_rng(0), set()
    for _ in range(100):
        first, second = np.sort(rng.integers(6, size=20)), rng.integers(6, 11, size=20, dtype="i4")
        target, edges = rng.choice([0, 0.5, 1], 20, p=[0.45, 0.1, 0.45]), np.zeros((11, 11))
        edges[first[target > 0], second[target > 0]] = 1
        edges[second[target < 1], first[target < 1]] = 1
        components = connected_components(edges, connection="strong")[1]
        sizes.add(size := np.count_nonzero(components == components[second[0]]))
        starts = np.searchsorted(first, np.arange(7))
        assert mutually_reached(starts, second, target, 11, 11) == size
        assert mutually_reached(starts, second, target, 11, 1) <= size
    assert {1, 11} < sizes
