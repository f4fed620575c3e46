"""Merging the terms that only one row has must change no answer."""

import pickle

import accuracy
import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastlogit as fl
from fastlogit._fitting import lone_terms


def words(classes):
    """Common terms, terms of one row each, and empty ones, all mixed. Some rows lack the second."""
    rng, n = np.random.default_rng(classes), 300
    rows = rng.integers(n - 20, size=3000)
    lone = sparse.csr_array((rng.normal(size=3000) / 3, (rows, np.arange(3000))), (n, 3500))
    common = problems.counts(rng, n, 200, 5)
    y = problems.labels(rng, problems.true_logits(rng, common, classes=classes))
    return sparse.hstack([common, lone], "csr")[:, rng.permutation(3700)], y


@pytest.fixture
def merges(monkeypatch):
    found, merge = [], lone_terms.merge_lone_terms
    monkeypatch.setattr(
        lone_terms, "merge_lone_terms", lambda *given: found.append(merge(*given)) or found[-1]
    )
    return found


@pytest.mark.parametrize(("classes", "dtype"), [(2, "f8"), (2, "f4"), (3, "f8")])
def test_the_fit_is_that_of_all_terms(merges, classes, dtype):
    (X, y), weights = words(classes), np.arange(300) % 3 / 2
    X = X.astype(dtype)
    model = fl.LogisticRegression(alpha=0.5, warm_start=True).fit(X, y, weights)
    assert len(merges[0][1]) < 500
    X = X.astype(float)
    problem, fit = problems.Problem(X, y, 0.5, 0.0, weights), (model.coef_, model.intercept_)
    assert accuracy.gap(problem, fit, accuracy.find_optimum(problem, fit)) <= model.gap_ + 1e-13
    chances, dense = model.predict_proba(X).T[-len(model.coef_) :], X.toarray()
    curvatures = weights * chances * (1 - chances)
    means, squares = (curvatures @ dense**k / curvatures.sum(1)[:, None] for k in (1, 2))
    importances = np.sqrt((model.coef_**2 * (squares - means**2)).sum(axis=0))
    copied = pickle.loads(pickle.dumps(model))
    assert_allclose(copied.feature_importances_, importances, rtol=1e-3, atol=1e-12)
    optimum = model.history_[-1]
    assert model.fit(X, y, weights).history_[0] == pytest.approx(optimum)


@pytest.mark.parametrize("is_lone", [True, False])
def test_errors_name_the_column_as_given(merges, is_lone):
    X, y = words(2)
    entry = np.flatnonzero((np.bincount(X.indices)[X.indices] == 1) == is_lone)[40]
    X.data[entry] = np.nan
    row = np.searchsorted(X.indptr, entry, "right") - 1
    with pytest.raises(ValueError, match=f"row {row}, column {X.indices[entry]} "):
        fl.LogisticRegression().fit(X, y)
    assert (merges[0] is None) == is_lone
