import numpy as np
import problems
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import fastlogit as fl


def test_numbers_and_arrays_keep_their_shape_and_precision():
    assert fl.sigmoid(0) == 0.5 and isinstance(fl.sigmoid(0), float)
    assert fl.sigmoid_derivative(0) == 0.25 and fl.logit(0.5) == 0
    z = np.linspace(-30, 30, 120).reshape(4, 5, 6)
    for view in (z, z.T, z[::-1, :, ::2], z.astype(">f8"), z.astype(int), z.tolist(), z[:0]):
        assert_allclose(fl.sigmoid(view), special.expit(np.array(view, float)), 1e-15, strict=True)
    assert fl.sigmoid(z.astype("f4")).dtype == fl.logit(np.float32([0.2])).dtype == np.float32
    assert fl.sigmoid(np.ma.array([0, 1], mask=[0, 1])).tolist() == [0.5, None]
    with pytest.raises(TypeError, match="real numbers"):
        fl.sigmoid([1j])


def test_logit_inverts_the_sigmoid():
    p = np.r_[np.logspace(-300, -1, 50), 0.5 + np.logspace(-15, -0.4, 50), 1 - 1e-16]
    assert_allclose(fl.logit(p), special.logit(p), rtol=1e-14)
    assert_allclose(fl.logit(5e-324), np.log(5e-324))
    assert_array_equal(fl.logit([0, 1, -0.1, 1.1]), [-np.inf, np.inf, np.nan, np.nan])


def test_extreme_logits():
    assert fl.log_likelihood([[1], [-1]], [0, 1], [800]) == -1600
    assert fl.cross_entropy([[1], [-1]], [0, 1], [800]) == 800
    assert_allclose(fl.log_likelihood([[1], [-1]], [1, 0], [40]), -2 * np.exp(-40), rtol=1e-14)
    assert_allclose(fl.sigmoid_derivative([-700, 700]), np.exp(-700), rtol=1e-14)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sparse.csc_array])
def test_against_the_reference(classes, convert):
    data, rng = problems.dense(20_001, 13, classes=classes), np.random.default_rng(1)
    coef = rng.normal(size=13 if classes == 2 else (3, 13))
    intercept, weights = 0.3 if classes == 2 else rng.normal(size=3), rng.random(20_001)
    given = data.y, coef, intercept
    expected = reference.log_likelihood_and_gradient(data.X, *given, sample_weight=weights)
    found = fl.log_likelihood_and_gradient(convert(data.X), *given, sample_weight=weights)
    for actual, wanted in zip(found, expected, strict=True):
        assert_allclose(actual, wanted, rtol=1e-10, strict=True)
    cost = fl.cross_entropy(data.X, *given, sample_weight=weights)
    assert_allclose(cost, -expected[0] / weights.sum())


@pytest.mark.parametrize(("y", "sign"), [([1], 1), ([0], -1), ([-1], -1), ([True], 1)])
def test_one_label_alone(y, sign):
    assert_allclose(fl.log_likelihood([[2.0]], y, [1.0]), special.log_expit(2 * sign))


@pytest.mark.parametrize(
    ("X", "y", "coef", "message"),
    [
        ([[1, 2]], [1], [1], "X has 2 columns"),
        ([[1], [np.nan]], [0, 1], [0], "NaN at row 1, column 0"),
        ([[1], [2]], [0, 1], [np.nan], "coef or intercept is NaN"),
        ([[1], [2], [3]], [0, 1, 2], [1], "3 distinct labels"),
        ([[1]], ["yes"], [1], "number the classes from 0"),
    ],
)
def test_errors(X, y, coef, message):
    with pytest.raises(ValueError, match=message):
        fl.log_likelihood(X, y, coef)
