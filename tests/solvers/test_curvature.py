"""The cheaper kinds of curvature: they change the number of steps, and never the answer."""

import accuracy
import numpy as np
import problems
import pytest
import real_problems
import reference
from numpy.testing import assert_allclose
from scipy import sparse

import fastlogit as fl
from fastlogit._data.design import Design
from fastlogit._objective.curvature import Diagonal, ThinnedByClass
from fastlogit._objective.objective import Objective
from fastlogit._objective.overlap import find_overlap
from fastlogit._objective.penalty import elastic_net
from fastlogit._solvers import adaptive, starts
from fastlogit._sources.source import Block


def objective_of(data, n_outputs):
    block = Block(Design(*data.X.shape, data.X), data.y.astype("i4"), n_outputs)
    return Objective(block, elastic_net(block.outline.shape, 1.0))


def test_the_overlap_of_all_terms_is_the_hessian_where_rows_have_equal_curvature():
    data = problems.dense(300, 12, 0.9)
    objective = objective_of(data, 1)
    point = objective.evaluate(objective.start(), Diagonal)
    overlap = find_overlap(objective.source, objective.center, np.arange(12))
    X = np.c_[np.ones(300), data.X - objective.center]
    hessian = reference.information(X, X @ point.theta) + np.diag(np.arange(13) > 0)
    step = point.curvature.with_overlap(overlap).invert(objective).solve(point.gradient)
    assert_allclose(step, np.linalg.solve(hessian, point.gradient), rtol=1e-9)


def test_thinned_blocks_estimate_the_true_ones(monkeypatch):
    monkeypatch.setattr(ThinnedByClass, "rows_per_term", 300)
    data = problems.dense(20_000, 4, classes=3)
    objective = objective_of(data, 3)
    theta = np.random.default_rng(0).normal(size=(3, 5))
    X = np.c_[np.ones(20_000), data.X - objective.center]
    hessian = reference.information(X, X @ theta.T).reshape(3, 5, 3, 5)
    blocks = objective.evaluate(theta.ravel(), ThinnedByClass).curvature.sums
    for k, block in enumerate(blocks):
        assert_allclose(block, hessian[k, :, k], atol=0.1 * hessian[k, :, k].max())


@pytest.mark.parametrize("load", [real_problems.lectures, real_problems.remarks])
def test_the_overlap_saves_steps_on_one_hot_columns_and_words(monkeypatch, load):
    data = load()
    monkeypatch.setattr(starts, "ascend_dual", lambda *_: None)
    monkeypatch.setattr(adaptive, "SLOW_STEPS", np.inf)
    monkeypatch.setattr("fastlogit._fitting.one_hot.LEAST_ROWS", np.inf)
    model = fl.LogisticRegression().fit(data.X, data.y)
    monkeypatch.setattr(adaptive, "OVERLAP_PRICE", 0)
    plain = fl.LogisticRegression().fit(data.X, data.y)
    assert model.n_iter_ < plain.n_iter_ / 2
    values = [accuracy.objective(data, (each.coef_, each.intercept_)) for each in (model, plain)]
    assert values[0] == pytest.approx(values[1], rel=1e-8)


def test_a_few_long_rows_count_in_the_price_of_a_hessian(monkeypatch):
    """By the mean length it would cost a few passes, and by the true lengths hundreds."""
    rng, lengths = np.random.default_rng(0), np.r_[np.full(200, 600), np.zeros(59_800, int)]
    X = sparse.csr_array(
        (rng.random(120_000), np.tile(np.arange(600), 200), np.r_[0, lengths.cumsum()])
    )
    kinds, sums = [], Block.sums

    def counted(block, center, theta, curvature=None, terms=None, *others):
        kinds.append(curvature if terms is None else None)
        return sums(block, center, theta, curvature, terms, *others)

    monkeypatch.setattr(Block, "sums", counted)
    assert fl.LogisticRegression(alpha=30).fit(X, rng.integers(2, size=60_000)).converged_
    assert kinds and "full" not in kinds
