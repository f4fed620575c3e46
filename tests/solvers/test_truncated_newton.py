"""Text under a ridge so weak that its classes nearly separate, as `standardize=True` makes it."""

import accuracy
import numpy as np
import problems
import pytest

import fastlogit as fl
from fastlogit._solvers import adaptive, costs, stiff_rows


@pytest.mark.parametrize(("classes", "fit_intercept"), [(2, True), (2, False), (3, True)])
def test_it_reaches_the_optimum_in_few_steps(monkeypatch, classes, fit_intercept):
    rng = np.random.default_rng(classes)
    X = problems.counts(rng, 1200, 2500, 6)
    y = problems.labels(rng, problems.true_logits(rng, X, classes=classes))
    weights, products, step = rng.integers(0, 4, 1200) / 2, [], adaptive.truncated_step
    monkeypatch.setattr(costs, "MOST_ROW_SPACE_ROWS", 0)
    monkeypatch.setattr(adaptive, "truncated_step", lambda *a: products.append(a) or step(*a))
    options = {"alpha": 1e-3, "fit_intercept": fit_intercept}
    model = fl.LogisticRegression(**options).fit(X, y, weights)
    slower = fl.LogisticRegression(solver="lbfgs", **options).fit(X, y, weights)
    assert products and model.converged_ and model.n_iter_ < slower.n_iter_ / 3
    assert model.history_[-1] == pytest.approx(slower.history_[-1], rel=2e-8)
    if fit_intercept:
        problem, fit = problems.Problem(X, y, 1e-3, 0.0, weights), (model.coef_, model.intercept_)
        assert accuracy.gap(problem, fit, accuracy.find_optimum(problem, fit)) <= model.gap_ + 1e-13


def test_a_few_stiff_rows_are_solved_exactly(monkeypatch):
    """The texts are distinct, but for a few that occur under both labels."""
    rng, counts, step = np.random.default_rng(0), [], adaptive.truncated_step
    rows = np.r_[np.arange(1500), np.arange(40).repeat(6)]
    X, y = problems.counts(rng, 1500, 6000, 20)[rows], rng.integers(2, size=len(rows))

    def counted(*arguments):
        direction, n_products = step(*arguments)
        counts[-1] += n_products
        return direction, n_products

    monkeypatch.setattr(costs, "MOST_ROW_SPACE_ROWS", 0)
    monkeypatch.setattr(adaptive, "truncated_step", counted)
    values = []
    for least_share in (stiff_rows.LEAST_SHARE, np.inf):
        monkeypatch.setattr(stiff_rows, "LEAST_SHARE", least_share)
        counts.append(0)
        values.append(fl.LogisticRegression(standardize=True).fit(X, y).history_[-1])
    assert values[0] == pytest.approx(values[1], rel=2e-8)
    assert 0 < counts[0] < counts[1] / 2
