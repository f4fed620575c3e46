"""The default rule against its NumPy twin, and against wild values."""

import struct

import numpy as np
import pytest
from scipy import sparse

import fastlogit as fl
from fastlogit import SGDLogisticRegression as SGD

CODE = 999_999_999
TINY = 1e-300


def fingerprint(value):
    (bits,) = struct.unpack("<Q", struct.pack("<d", value + 0.0))
    return ((bits ^ bits >> 32) * 0x9E3779B97F4A7C15 % 2**64) >> 56


class DefaultRule:
    """The rule in plain NumPy. docs/streams.md describes each part.

    Arrays are shaped (outputs, terms). `dense` marks the terms that every step visits.
    """

    def __init__(self, n_classes, dense, l1, l2):
        self.dense, self.l1, self.l2 = dense, l1, l2 + TINY
        shape = (1 if n_classes == 2 else n_classes), len(dense)
        self.coef, self.pull, self.precision, self.trend, self.mean = np.zeros((5, *shape))
        self.bias, self.bias_precision, self.bias_trend = np.zeros((3, shape[0]))
        self.reach, self.mark = np.zeros((2, len(dense)))
        self.n_rows = self.weight = self.alarm = 0
        self.n_bounded = self.n_restarts = self.n_alarms = 0  # so that tests can see each occur

    @property
    def intercept(self):
        return self.bias - (self.coef * self.mean).sum(axis=1)

    def learn(self, x, label, weight):
        used = self.dense | (x != 0)
        logits = self.bias + ((x - self.mean) * self.coef).sum(axis=1)
        trends = self.bias_trend + ((x - self.mean) * self.trend).sum(axis=1)
        every = np.r_[0, logits] if len(logits) == 1 else logits
        p = np.exp(every - every.max())
        p /= p.sum()
        residual = (p - np.eye(len(p))[label])[-len(logits) :]
        variance = (p * (1 - p))[-len(logits) :]
        self.n_rows, self.weight = self.n_rows + 1, self.weight + weight
        unit = self.weight / self.n_rows
        if self.n_rows > 1:
            weight *= self.bounded(x)
        # A badly missed row has next to no curvature, which would allow a huge step.
        curvature = weight * np.maximum(variance, abs(residual) / (2 + every.max() - every[label]))

        excess, memory = max(self.alarm - 3, 0), (1 + used.sum()) * unit
        self.n_alarms += excess > 0
        for k, held in enumerate(self.bias_precision.tolist()):
            forgotten = 0
            if held > 0.25 * memory:
                steady = curvature[k] * (0.5 / held + 1 / (1000 * memory))
                forgotten = min(steady + 0.3 * excess, 0.5)
            self.step(k, x, used, weight, weight * residual[k], curvature[k], forgotten)
        evidence = -(trends * (residual + variance * trends / 2)).sum()
        self.alarm = max(0, self.alarm - excess + min(evidence * weight / unit, 1))
        if self.n_rows % 8 == 0:
            self.review(x, used)

    def bounded(self, x):
        """The factor on the row's weight."""
        square = (x - self.mean[0]) ** 2
        reach = np.where(self.reach > 0, self.reach, square)
        self.reach = np.clip(square, reach, 16 * reach)
        far = square > 400 * reach
        self.n_bounded += far.any()
        return (400 * reach[far] / square[far]).min(initial=1)

    def step(self, k, x, used, weight, residual, curvature, forgotten):
        coef, pull, precision, trend, mean = (
            each[k] for each in (self.coef, self.pull, self.precision, self.trend, self.mean)
        )
        self.bias_precision[k] = total = (1 - forgotten) * self.bias_precision[k] + curvature
        share = curvature / total
        # Moving the means changes no prediction.
        shift = share * (x - mean) * self.dense
        square = (x - mean) * (x - mean - shift)
        mean += shift
        self.bias[k] += shift @ coef
        self.bias_trend[k] += shift @ trend

        added = curvature * square
        change = added - np.minimum(forgotten * precision, 1e6 * added)
        pull += change * coef
        prior = 0.5 * weight * self.dense.sum() * share * min(share, 0.125)
        precision += change + prior * square * self.dense
        leverage = added / (precision + self.l2)
        move = -residual / max(1, (1 if len(self.bias) == 1 else 2) * (leverage.sum() + share))

        pull += move * (x - mean)
        new = np.sign(pull) * np.maximum(abs(pull) - self.l1, 0) / (precision + self.l2)
        trend[used] = (trend * (1 - leverage / 2) + new - coef)[used]
        coef[used] = new[used]
        self.bias[k] += move / total
        self.bias_trend[k] = self.bias_trend[k] * (1 - share / 2) + move / total

    def review(self, x, used):
        marks = np.where(self.dense, list(map(fingerprint, x)), 0)
        varies = np.where(self.dense, marks != self.mark, used)
        self.mark = marks
        self.reach[varies] *= 0.92
        limit = 1000 * self.bias_precision[0] * self.reach
        for term in np.flatnonzero(varies & (limit > 0) & (limit < self.precision[0])):
            self.n_restarts += 1
            if self.dense[term]:
                self.bias += (x[term] - self.mean[:, term]) * self.coef[:, term]
                self.mean[:, term] = x[term]
            for field in (self.coef, self.pull, self.precision, self.trend, self.reach):
                field[..., term] = 0


def slope_of_two(n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 1))
    return X, 2 * X[:, 0] + rng.logistic(size=n_rows) > 0


@pytest.mark.parametrize(("n_classes", "l1_ratio"), [(2, 0.0), (2, 0.5), (3, 0.0)])
def test_the_kernel_equals_its_twin(n_classes, l1_ratio):
    rng, n = np.random.default_rng(0), 2500
    X = {"a": rng.normal(size=n), "b": rng.normal(50, 9, n), "c": rng.choice([*"uvw"], n)}
    signal = 2 * X["a"] * np.where(np.arange(n) < 1800, 1, -1) + (X["c"] == "u")
    y = np.digitize(signal + rng.logistic(size=n), [0, 1.5][: n_classes - 1])
    X["b"][0], X["a"][900] = 1e5, CODE
    weights = rng.uniform(0.5, 2, n)
    model = SGD(l1_ratio=l1_ratio, shuffle=False).partial_fit(X, y, sample_weight=weights)
    twin = DefaultRule(n_classes, np.arange(5) < 2, l1_ratio, 1 - l1_ratio)
    rows = np.column_stack([X["a"], X["b"], *(X["c"] == level for level in "uvw")])
    for row in zip(rows, y, weights, strict=True):
        twin.learn(*row)
    assert twin.n_bounded and twin.n_restarts and twin.n_alarms
    np.testing.assert_allclose(model.coef_, twin.coef, atol=1e-7)
    np.testing.assert_allclose(model.intercept_, twin.intercept, atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_sparse_rows_may_be_unsorted_and_repeat_a_term(n_classes):
    rng, n = np.random.default_rng(0), 200
    terms, values = rng.integers(100, size=n * 11, dtype=np.int32), rng.integers(4, size=n * 11)
    X = sparse.csr_array((values / 2, terms, np.arange(n + 1, dtype=np.int32) * 11), (n, 100))
    y = rng.integers(n_classes, size=n)
    model = SGD(shuffle=False).partial_fit(X, y)
    twin = DefaultRule(n_classes, np.zeros(100, bool), 0, 1)
    for row, label in zip(X.toarray(), y, strict=True):
        twin.learn(row, label, 1.0)
    np.testing.assert_allclose(model.coef_, twin.coef, atol=1e-7)


@pytest.mark.parametrize("code", [9999, CODE, -1e100])
@pytest.mark.parametrize("label", [False, True])
@pytest.mark.parametrize("row", [0, 1, 5, 59_999])
def test_one_code_does_not_undo_a_stream(row, label, code):
    X, y = slope_of_two(60_000)
    X[row], y[row] = code, label
    assert SGD(shuffle=False).partial_fit(X, y).coef_[0, 0] == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("row", [0, 29_999])
def test_nor_does_one_in_a_sparse_column(row):
    X, y = slope_of_two(30_000)
    X[::2], X[row], y[row] = 0, CODE, False
    X = sparse.hstack([sparse.csr_array(X), sparse.csr_array((len(y), 99))], "csr")
    assert SGD(shuffle=False).partial_fit(X, y).coef_[0, 0] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("start", [fl.LogisticRegression(), SGD(), SGD(epochs=1)])
def test_nor_the_first_event_after_a_fit(start):
    model = SGD.from_model(start.fit(*slope_of_two(5000)))
    before = model.coef_[0, 0]
    model.learn_one([CODE], False)
    assert model.coef_[0, 0] == pytest.approx(before, rel=1e-3)


def test_a_rare_indicator_keeps_what_it_has_learned():
    rng = np.random.default_rng(0)
    rare = rng.random(400_000) < 5e-4
    y = 2 * rare + rng.logistic(size=len(rare)) > 0
    assert SGD().partial_fit(5.0 + rare[:, None], y).coef_[0, 0] == pytest.approx(2, abs=0.5)
