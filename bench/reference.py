"""Logistic regression in pure NumPy: the benchmarks' baseline and the tests' reference.

With two classes, `coef` has shape (columns,), `intercept` is a number and `y` holds 0 or 1. With
more (softmax), `coef` has shape (classes, columns), `intercept` has shape (classes,) and `y` holds
class numbers from 0. `X` is an array; all but `sgd_epoch` and `fit` also take a SciPy matrix.
"""

import math

import numpy as np


def sigmoid(z):
    with np.errstate(over="ignore"):  # exp overflows to inf, and 1 / inf is the right 0
        return 1.0 / (1.0 + np.exp(-z))


def log_softmax(z):
    shifted = z - z.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def logits(X, coef, intercept=0.0, *, offset=None):
    z = X @ np.asarray(coef, dtype=float).T + intercept
    return z if offset is None else z + offset


def predict_proba(X, coef, intercept=0.0, *, offset=None):
    """P(y = 1) by row for two classes; a (rows, classes) array for softmax."""
    z = logits(X, coef, intercept, offset=offset)
    return sigmoid(z) if z.ndim == 1 else np.exp(log_softmax(z))


def log_likelihood_and_residual(z, y, sample_weight=None):
    """ℓ at the logits `z`, and ∂ℓ/∂z = weight · (y - h)."""
    y = np.asarray(y)
    if z.ndim == 1:
        small = np.exp(-np.abs(z))  # one exp serves both, and cannot overflow
        terms = (y - (z > 0)) * z - np.log1p(small)
        residual = y - np.where(z > 0, 1.0, small) / (1.0 + small)
    else:
        observed = np.arange(len(y)), y.astype(int)
        log_proba = log_softmax(z)
        terms = log_proba[observed]
        residual = -np.exp(log_proba)
        residual[observed] += 1.0
    if sample_weight is not None:
        terms, residual = terms * sample_weight, (residual.T * sample_weight).T
    return float(terms.sum()), residual


def log_likelihood(X, y, coef, intercept=0.0, *, sample_weight=None, offset=None):
    z = logits(X, coef, intercept, offset=offset)
    return log_likelihood_and_residual(z, y, sample_weight)[0]


def log_likelihood_and_gradient(X, y, coef, intercept=0.0, *, sample_weight=None, offset=None):
    """(ℓ, ∂ℓ/∂coef, ∂ℓ/∂intercept)."""
    z = logits(X, coef, intercept, offset=offset)
    value, residual = log_likelihood_and_residual(z, y, sample_weight)
    return value, residual.T @ X, residual.sum(axis=0)


def objective(
    X, y, coef, intercept=0.0, *, alpha=1.0, l1_ratio=0.0, sample_weight=None, offset=None
):
    """-ℓ + alpha (l1_ratio ‖coef‖₁ + (1 - l1_ratio) ‖coef‖² / 2); the intercept is free."""
    coef = np.asarray(coef, dtype=float)
    penalty = l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) * (coef**2).sum() / 2
    value = log_likelihood(X, y, coef, intercept, sample_weight=sample_weight, offset=offset)
    return float(alpha * penalty - value)


def sgd_epoch(X, y, coef, intercept=0.0, *, learning_rate, order=None):
    """One pass of θ += η (y - h(x)) x over the rows in `order`; the new (coef, intercept)."""
    coef = np.array(coef, dtype=float)
    for index in range(len(y)) if order is None else order:
        row = X[index]
        z = row @ coef + intercept
        step = learning_rate * (y[index] - 0.5 - 0.5 * math.tanh(0.5 * z))
        coef += step * row
        intercept += step
    return coef, intercept


def information(X, z, sample_weight=None):
    """-∂²ℓ/∂coef² at the logits `z`; for softmax, in the order of `coef.ravel()`."""
    weight = 1.0 if sample_weight is None else sample_weight
    if z.ndim == 1:
        scaled = X * np.sqrt(weight * sigmoid(z) * sigmoid(-z))[:, None]
        return scaled.T @ scaled
    proba = np.exp(log_softmax(z))
    classes, columns = z.shape[1], X.shape[1]
    blocks = np.empty((classes, columns, classes, columns))
    for a in range(classes):
        for b in range(a + 1):
            curvature = weight * proba[:, a] * ((a == b) - proba[:, b])
            blocks[a, :, b] = blocks[b, :, a] = (X.T * curvature) @ X
    return blocks.reshape(classes * columns, -1)


def fit(X, y, *, alpha=1.0, fit_intercept=True, sample_weight=None, offset=None, tol=1e-14):
    """Minimise `objective` with the L2 penalty by Newton's method; return (coef, intercept).

    It stops once a step promises a relative gain below `tol`. Where softmax leaves a shift between
    the classes free, the values sum to zero over the classes.
    """
    X, y = np.asarray(X, dtype=float), np.asarray(y)
    weight = None if sample_weight is None else np.asarray(sample_weight, dtype=float)
    # Centred columns keep years and timestamps from ruining the Hessian's condition.
    mean = np.average(X, axis=0, weights=weight) if fit_intercept else 0.0
    design = np.c_[X - mean, np.ones(len(X))] if fit_intercept else X
    columns, classes = X.shape[1], math.ceil(y.max()) + 1
    theta = np.zeros((classes, design.shape[1]) if classes > 2 else design.shape[1])
    ridge = np.zeros_like(theta)
    ridge[..., :columns] = alpha

    def evaluate(theta):
        z = logits(design, theta, offset=offset)
        value, residual = log_likelihood_and_residual(z, y, weight)
        return (ridge * theta**2).sum() / 2 - value, ridge * theta - residual.T @ design, z

    value, gradient, z = evaluate(theta)
    for _ in range(200):
        hessian = information(design, z, weight) + np.diag(ridge.ravel())
        step = -solve_scaled(hessian, gradient.ravel()).reshape(theta.shape)
        gain = -(gradient * step).sum() / 2
        if gain <= tol * value:
            theta += step
            break
        while (trial := evaluate(theta + step))[0] > value * (1 + 1e-14):
            step /= 2
        theta += step
        value, gradient, z = trial
    if classes > 2:
        theta -= theta.mean(axis=0)
    coef = theta[..., :columns]
    return coef, theta[..., -1] - coef @ mean if fit_intercept else np.zeros(theta.shape[:-1])[()]


def solve_scaled(hessian, gradient):
    """Solve whatever the columns' units, leaving out the directions that have no curvature."""
    scale = np.sqrt(np.diag(hessian))
    scale[scale == 0] = 1.0
    values, vectors = np.linalg.eigh(hessian / scale / scale[:, None])
    kept = values > 1e-13 * values[-1]
    vectors = vectors[:, kept]
    return vectors @ ((gradient / scale) @ vectors / values[kept]) / scale
