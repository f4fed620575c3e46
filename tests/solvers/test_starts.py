"""The starts from the rows' side: they leave only the proof to do, and never change the answer."""

from dataclasses import replace

import numpy as np
import pandas as pd
import problems
import pytest
import real_problems
from numpy.testing import assert_allclose
from scipy import sparse

import fastlogit as fl
from fastlogit._solvers import dual_ascent, starts


@pytest.fixture
def finishes(monkeypatch):
    """The iterations that each fit takes after such a start."""
    counts, finish = [], starts._finish

    def counted(objective, goal, theta, history):
        found = finish(objective, goal, theta, history)
        counts.append(len(found.history) - len(history) - 1)
        return found

    monkeypatch.setattr(starts, "_finish", counted)
    return counts


def assert_as_lbfgs(X, y, weights=None, **options):
    model, expected = (
        fl.LogisticRegression(solver=solver, **options).fit(X, y, sample_weight=weights)
        for solver in ("auto", "lbfgs")
    )
    assert model.converged_ and expected.converged_
    assert model.history_[0] == pytest.approx(expected.history_[0], rel=1e-12)
    assert model.history_[-1] == pytest.approx(expected.history_[-1], rel=2e-8)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-3)


FORMS = {
    "rows": np.asarray,
    "float32 columns": lambda X: np.asfortranarray(X, np.float32),
    "far from zero": lambda X: X + 1e6,
    "sparse": lambda X: sparse.csr_array(X * (X > 1)),
    "mostly zero": lambda X: X * (np.linspace(-1, 5, X.shape[1]) ** 3 < X),
    "table": lambda X: (
        pd.DataFrame(X).assign(a=np.where(X[:, 0] > 0, "u", "v")).rename(columns=str)
    ),
}


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("form", FORMS)
def test_the_row_space_in_each_layout(finishes, classes, form):
    data = problems.dense(150, 600, 0.9, classes=classes)
    assert_as_lbfgs(FORMS[form](data.X), data.y)
    assert finishes == [0]


@pytest.mark.parametrize(
    "options",
    [{"fit_intercept": False}, {"standardize": True}, {"penalty_factor": {3: 1e-3}, "alpha": 0.1}],
)
def test_the_row_space_with_weights_and_controls(finishes, options):
    data = problems.dense(150, 600, 0.9, classes=3)
    assert_as_lbfgs(data.X * np.linspace(1, 3, 600), data.y, np.arange(150) % 3, **options)
    assert finishes == [0]


def test_a_column_of_huge_values_does_not_drown_the_others(finishes):
    data = problems.dense(150, 600, 0.9)
    data.X[:, 0] *= 1e10
    assert_as_lbfgs(data.X, data.y)
    assert len(finishes) == 1


def test_many_columns_of_large_values_keep_their_ridge(finishes):
    data = problems.dense(60, 900, 0.5)
    model = fl.LogisticRegression().fit(data.X * np.geomspace(1e-2, 1e5, 900), data.y)
    assert model.converged_ and finishes == [0]


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"class_weight": {0: 2}}])
def test_dual_ascent_on_words_sorted_by_class(finishes, options):
    data = real_problems.remarks()
    order = np.argsort(data.y, kind="stable")[::2]
    data = replace(data, X=data.X[order], y=data.y[order])
    assert_as_lbfgs(data.X, data.y, **options)
    assert len(finishes) == 1 and finishes[0] <= 8


@pytest.mark.parametrize("is_copied", [True, False])
def test_dual_ascent_on_two_classes(finishes, monkeypatch, is_copied):
    monkeypatch.setattr(dual_ascent, "MOST_BYTES", 2**23 * is_copied)
    data = real_problems.remarks()
    factors = 1 + is_copied * (np.arange(data.X.shape[1]) % 3)
    assert_as_lbfgs(data.X[::3], data.y[::3] == 0, penalty_factor=factors)
    assert len(finishes) == 1 and finishes[0] <= 3


def test_dual_ascent_gives_way_on_rows_that_are_all_alike():
    """A tile's rows move at once, so copies of one row overshoot."""
    X = sparse.csr_array(np.tile(np.eye(2, 2000).repeat(8, axis=1) / 2, (1500, 1)))
    y = np.random.default_rng(0).random(3000) < np.tile([0.2, 0.7], 1500)
    assert_as_lbfgs(X + sparse.eye(*X.shape) / 10, y)


@pytest.mark.parametrize("X", [np.eye(40, 900) * 9, sparse.random(900, 900, 0.01, "csr")])
def test_a_nan_is_named(X):
    X = X.copy()
    (X.data if sparse.issparse(X) else X.ravel())[-1] = np.nan
    with pytest.raises(ValueError, match="NaN at row"):
        fl.LogisticRegression(alpha=3).fit(X, np.arange(X.shape[0]) % 3)
