"""The oracle that judges the solvers, against closed forms and exact arithmetic."""

import math
from fractions import Fraction

import hard_problems
import numpy as np
import oracle
import proof
import pytest
from oracle import Problem
from oracle_algebra import HAS_LONG_DOUBLE, as_integers, independent_columns
from oracle_separation import constraints, exact_simplex, proves_overlap, separated

needs_long_double = pytest.mark.skipif(not HAS_LONG_DOUBLE, reason="long double is float64 here")
CODES = [999999999, 2**31 - 1, 1e12, 1e15]


def cells(counts):
    """(X, y) from {a row of X: the number of such rows in each class}."""
    rows = [(x, k) for x, each in counts.items() for k, n in enumerate(each) for _ in range(n)]
    return np.array([np.atleast_1d(x) for x, _ in rows], float), np.array([k for _, k in rows])


def entropy(*counts):
    """The least loss of cells whose probabilities are free."""
    return sum(n * math.log(sum(each) / n) for each in counts for n in each if n)


def assert_optimum(problem, expected, *start):
    found = oracle.optimum(problem, *start)
    assert found.settled
    assert found.value == pytest.approx(expected, rel=1e-13)


def test_a_code_cancels_between_columns():
    coef = [0.3, np.nextafter(-0.3, 0), 0.7]
    logit = float(10**15 * (Fraction(coef[0]) + Fraction(coef[1])) + Fraction(0.7) + Fraction(3, 4))
    problem = Problem([[1e15, 1e15, 1]], [0], 2, 0.25, True, np.array([3.0]), np.array([0.5]))
    penalty = sum(0.5 * abs(each) + 0.75 * each**2 for each in coef)
    expected = 3 * math.log1p(math.exp(logit)) + penalty
    assert oracle.objective(problem, coef, 0.25) == pytest.approx(expected, rel=1e-15)


def test_a_code_cancels_between_classes():
    coef = np.array([[-0.6], [0.3], [np.nextafter(0.3, 1)]])
    lead = 1e15 * (coef[2, 0] - coef[1, 0]) + 0.1
    found = oracle.objective(Problem([[1e15]], [2]), coef, [0, 0, 0.1])
    assert found == pytest.approx(math.log1p(math.exp(-lead)), rel=1e-15)


def test_a_tiny_loss_keeps_its_digits():
    found = oracle.objective(Problem([[1.0]], [1]), [100.0])
    assert found == pytest.approx(math.exp(-100), rel=1e-15, abs=0)


@needs_long_double
@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("count", [1, 200])
def test_escapes_from_a_code_that_follows_the_trend(code, count):
    problem = Problem(*cells({0: [3, 7], 1: [8, 2], code: [count, 0]}))
    assert_optimum(problem, entropy([3, 7], [8, 2]))
    # Here the decrement is tiny, although the slope is nowhere near its optimum.
    assert_optimum(problem, entropy([3, 7], [8, 2]), [-30 / code], math.log(9 / 11))
    assert separated(problem) is False


@needs_long_double
def test_a_code_against_the_trend_holds_the_slope_at_zero():
    assert_optimum(Problem(*cells({0: [3, 7], 1: [8, 2], 1e15: [0, 5]})), entropy([11, 9]))


@needs_long_double
@pytest.mark.parametrize("code", CODES)
def test_a_code_in_two_columns_of_the_same_rows(code):
    # The coded rows force opposite slopes, and the others' odds of 1/3, 1 and 3 agree with that.
    counts = {(0, 0): [5, 5], (1, 0): [2, 6], (0, 1): [6, 2], (code, code): [30, 10]}
    found = oracle.optimum(Problem(*cells(counts)))
    assert found.value == pytest.approx(entropy(*counts.values()), rel=1e-13)


@needs_long_double
@pytest.mark.parametrize("code", CODES)
def test_a_code_in_two_of_three_classes(code):
    counts = {0: [8, 2, 4], 1: [1, 3, 6], code: [0, 5, 1]}
    problem = Problem(*cells(counts))
    assert oracle.optimum(problem).value == pytest.approx(entropy(*counts.values()), rel=1e-13)
    assert separated(problem) is False


@needs_long_double
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_penalties_weights_and_offsets(l1_ratio):
    # Choose the optimum's slope, then the alpha at which the derivative is zero there.
    slope, offset, weight = 0.8, -0.3, np.array([2.0, 9.0])
    p = 1 / (1 + math.exp(-slope - offset))
    alpha = (9 - 11 * p) / (l1_ratio + (1 - l1_ratio) * slope)
    problem = Problem([[1], [1]], [0, 1], alpha, l1_ratio, False, weight, np.full(2, offset))
    penalty = alpha * (l1_ratio * slope + (1 - l1_ratio) * slope**2 / 2)
    for start in (0.0, -0.01, 1.0):
        assert_optimum(problem, penalty - 2 * math.log(1 - p) - 9 * math.log(p), [start])


@needs_long_double
def test_the_lasso_with_three_classes_and_a_repeated_column():
    # Only the last class moves, until its count exceeds its expectation by just alpha.
    problem = Problem(*cells({(1, 1): [2, 2, 8]}), alpha=2, l1_ratio=1, fit_intercept=False)
    assert_optimum(problem, 4 * math.log(4) + 8 * math.log(2) + 2 * math.log(2))


@needs_long_double
@pytest.mark.parametrize(
    "counts, infimum",
    [
        ({0: [4, 0], 1: [0, 3], 1e15: [0, 2]}, 0),
        ({0: [4, 0], 3: [2, 5], 7: [0, 1], 1e15: [0, 2]}, entropy([2, 5])),
        ({0: [5, 4, 3], 1: [2, 6, 0]}, entropy([5, 4, 3], [2, 6])),
        ({(0, 0): [3, 4], (1, 0): [5, 1], (1e15, 1): [2, 0]}, entropy([3, 4], [5, 1])),
    ],
)
def test_separation_and_its_infimum(counts, infimum):
    problem = Problem(*cells(counts))
    assert separated(problem) is True
    assert_optimum(problem, infimum)


def test_an_overlap_of_one_rounding_is_not_separation():
    y = [0, 0, 1, 1]
    assert separated(Problem([[0], [np.nextafter(1, 2)], [1], [1e15]], y)) is False
    assert separated(Problem([[0], [np.nextafter(1, 0)], [1], [1e15]], y)) is True


def test_every_route_to_a_verdict_agrees_with_sorting():
    rng, verdicts = np.random.default_rng(0), set()
    for _ in range(60):
        x, y = np.r_[0, 5, rng.choice([1, 2, 3, 1e15], 4)], rng.permutation([0, 0, 0, 1, 1, 1])
        expected = x[y == 0].max() <= x[y == 1].min() or x[y == 1].max() <= x[y == 0].min()
        problem = Problem(x[:, None], y)
        assert separated(problem) == expected
        assert exact_simplex(constraints(as_integers(problem.design), problem.own)) == expected
        if expected:
            assert not proves_overlap(constraints(problem.design, problem.own), rng.random(6))
        verdicts.add(expected)
    assert verdicts == {True, False}


def test_exact_dependence():
    a, b = np.array([1e15, 1, 2, 0.5]), np.array([1e15, 3, -1, 0.25])
    X = np.c_[a, 0 * a, b, a - 2 * b, np.nextafter(a, 9)]
    assert independent_columns(X).tolist() == [True, False, True, False, True]


@needs_long_double
def test_columns_that_long_doubles_cannot_tell_apart():
    counts = {(0, 0): [5, 4], (1e-6, 0): [2, 6], (1e15, 1e15): [30, 10]}
    assert oracle.optimum(Problem(*cells(counts))).value == pytest.approx(
        entropy(*counts.values()),
        rel=1e-8,  # The coded logits have terms of 1e21.
    )


@needs_long_double
@pytest.mark.parametrize(
    "slope, gap, converged, findings",
    [
        (-1.0, 1e-9, True, set()),
        (-0.99, 1e-9, True, {"silently wrong", "gap_ below the true gap"}),
        (-1.0, 1e-3, True, {"converged_ at odds with gap_"}),
        (-0.99, 1e-3, False, {"unconverged without a warning"}),
    ],
)
def test_the_judge_catches_false_claims(monkeypatch, slope, gap, converged, findings):
    class Claimant:
        coef_, intercept_ = np.array([[slope * math.log(6)]]), np.array([math.log(2)])
        gap_, converged_, n_iter_, fit_intercept = gap, converged, 1, True

        def __init__(self, n_threads):
            pass

        def fit(self, X, y):
            pass

    X, y = cells({0: [1, 2], 1: [3, 1], 1e15: [9, 0]})
    case = hard_problems.Case(0, X, None, y, None, None, "Logit", {}, "dense", 0, [])
    monkeypatch.setattr(hard_problems, "draw", lambda seed: case)
    monkeypatch.setattr(proof.fl, "Logit", Claimant)
    assert set(proof.judge(0).findings) == findings
