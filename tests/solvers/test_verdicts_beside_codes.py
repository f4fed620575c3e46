"""Aliasing and separation beside codes, against rational arithmetic."""

from fractions import Fraction

import hard_problems
import numpy as np
import pytest

import fastlogit as fl

pytestmark = pytest.mark.filterwarnings(
    "ignore::fastlogit.SeparationWarning",
    "ignore::fastlogit.CollinearityWarning",
    "ignore::fastlogit.ConvergenceWarning",
)
as_fractions = np.frompyfunc(Fraction, 1, 1)


def with_dummies(seed, n_factors):
    """A hard problem after the dummies of some random factors, less the groups of one class."""
    case, rng = hard_problems.draw(seed), np.random.default_rng(seed)
    y = (case.y == case.y.max()) * 1
    factors = [rng.integers(count, size=len(y)) for count in (2 + len(y) // 30, 3)[:n_factors]]
    kept = np.array([len(set(y[factors[0] == level])) == 2 for level in factors[0]])
    dummies = [each[kept] == level for each in factors for level in np.unique(each[kept])[1:]]
    return np.column_stack([*dummies, case.X[kept]]), y[kept]


def exact_design(X):
    return as_fractions(np.column_stack([np.ones(len(X)), X]))


def exact_rank(rows):
    rank = 0
    for at in range(rows.shape[1]):
        if len(pivots := np.flatnonzero(rows[:, at])):
            pivot = rows[pivots[0]]
            rows, rank = rows - np.outer(rows[:, at] / pivot[at], pivot), rank + 1
    return rank


@pytest.mark.parametrize("seed", [1805, 1828])
def test_columns_that_share_their_codes_are_not_aliased(seed):
    X, y = with_dummies(seed, 2)
    assert exact_rank(exact_design(X)) == 1 + X.shape[1]
    assert fl.Logit().fit(X, y).aliased_ == []
    batches = [(X[at : at + 10], y[at : at + 10]) for at in range(0, len(y), 10)]
    assert fl.Logit().fit_batches(batches).aliased_ == []


@pytest.mark.parametrize("code", [99999999, 2147483647, 1e15])
@pytest.mark.parametrize("digits", [13, 17])
def test_a_rounded_relation_beside_a_code_is_still_aliased(code, digits):
    rng = np.random.default_rng(0)
    u, v = rng.normal(size=(2, 300))
    y = rng.random(300) < fl.sigmoid(v)
    u[::3] = code
    for third in (0.3048 * u, u + v):
        written = [float(f"{each:.{digits}g}") for each in third]
        assert fl.Logit().fit(np.column_stack([u, v, written]), y).aliased_ == ["x2"]


@pytest.mark.parametrize(("seed", "n_factors"), [(1517, 2), (781, 1), (3032, 1)])
def test_complete_separation_where_codes_must_cancel(seed, n_factors):
    X, y = with_dummies(seed, n_factors)
    for shuffle in range(40):  # Each order of the rows rounds in its own way.
        order = np.random.default_rng(shuffle).permutation(len(y))
        model = fl.Logit().fit(X[order], y[order])
        logits = exact_design(X) @ as_fractions(np.append(model.intercept_, model.coef_))
        # The margins are at least 30, but for the rounding of an intercept of up to 1e17.
        assert (logits * (2 * y - 1)).min() > 20
        assert model.separation_ == "complete"
