"""One-hot CSR matrices that are fitted as categoricals, and categoricals that are nested."""

import accuracy
import numpy as np
import problems
import pytest
import real_problems
from scipy import sparse

import fastlogit as fl
from fastlogit._data.design import Design, Sparse
from fastlogit._fitting.one_hot import with_factors
from fastlogit._sources import nesting
from fastlogit._sources.source import Block

N_ROWS = 4000


def one_hot(form, seed=0):
    """Cities within states, and an unrelated categorical."""
    rng = np.random.default_rng(seed)
    city = rng.permutation(N_ROWS) % 800
    codes = city, rng.integers(5, size=N_ROWS), city // 40
    parts = [sparse.eye(each.max() + 1, format="csr")[each] for each in codes]
    if form == "first levels dropped":
        parts = [part[:, 1:] for part in parts]
    elif form == "an unused level":
        parts.insert(1, sparse.csr_matrix((N_ROWS, 1)))
    elif form == "numbers":
        parts.insert(1, sparse.csr_matrix(rng.normal(2000, 9, (N_ROWS, 2))))
    elif form == "scaled levels":
        parts[1] = parts[1].multiply(rng.uniform(1, 2, (N_ROWS, 1)))
    X = sparse.hstack(parts, "csr")
    if form == "a late row of many cities":
        X = X.tolil()
        X[N_ROWS - 1, 3:9] = 1
    return sparse.csr_array(X)


def block_of(X):
    design = Design(*X.shape, sparse=Sparse(X.data, X.indices, X.indptr))
    return Block(design, np.arange(N_ROWS, dtype=np.int32) % 2, 1)


FORMS = [
    *("whole", "first levels dropped", "an unused level", "numbers", "scaled levels"),
    "a late row of many cities",
]


@pytest.mark.parametrize("form", FORMS)
def test_no_value_changes(form):
    X = one_hot(form)
    design = with_factors(block_of(X)).design
    assert (design.sparse is None) == (form in FORMS[:5])
    np.testing.assert_array_equal(design.dense(0, N_ROWS), X.toarray())


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("form", FORMS[:5])
def test_the_optimum_is_that_of_the_matrix(form, classes):
    X, rng = one_hot(form), np.random.default_rng(1)
    y = problems.labels(rng, problems.true_logits(rng, X, classes=classes))
    model = fl.LogisticRegression().fit(X, y)
    problem, fit = problems.Problem(X, y), (model.coef_, model.intercept_)
    assert accuracy.gap(problem, fit, accuracy.find_optimum(problem, fit)) <= model.gap_ + 1e-13
    assert model.converged_ and not model.coef_[:, abs(X).sum(axis=0) == 0].any()


@pytest.mark.parametrize("form", FORMS[:3])
def test_each_direction_of_a_nesting_changes_no_logit(form):
    X = one_hot(form)
    ((first, parents),) = with_factors(block_of(X)).nestings
    states = np.unique(parents[parents >= 0])
    assert len(states) == 20 - (form == "first levels dropped")
    for state in states:
        direction = np.zeros(1 + X.shape[1])
        direction[state], direction[first + np.flatnonzero(parents == state)] = 1, -1
        assert not (X @ direction[1:]).any()


def test_a_known_nesting_saves_steps(monkeypatch):
    """A student has one age, and a lecturer one department."""
    data = real_problems.lectures()
    X, y = data.X, data.y
    known = fl.LogisticRegression().fit(X, y).n_iter_
    monkeypatch.setattr(nesting, "LEAST_LEVELS", np.inf)
    assert known < 0.8 * fl.LogisticRegression().fit(X, y).n_iter_


def test_a_bad_value_is_named():
    X = one_hot("numbers")
    X.data[X.indptr[3000] + 2] = np.inf
    with pytest.raises(ValueError, match="infinity at row 3000, column 801"):
        fl.LogisticRegression().fit(X, np.arange(N_ROWS) % 2)
