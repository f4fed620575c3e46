"""The sigmoid and the log-likelihood, as plain functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._data.fit_inputs import plain_design
from fastlogit._data.labels import encode_labels
from fastlogit._data.vectors import as_weights
from fastlogit._kernels.passes import Response, Sweep, elementwise
from fastlogit._kernels.rows import Rows
from fastlogit._public import public
from fastlogit._typing import Array, Floats


def _as_reals(values: Any) -> Array:
    array: Array = np.asarray(values)
    if array.dtype.kind not in "biufO":
        raise TypeError(f"Expected real numbers, but got {array.dtype} values.")
    wanted = np.float32 if array.dtype.type is np.float32 else np.float64
    return array if array.dtype == wanted and array.flags.aligned else array.astype(wanted)


def _apply(name: str, z: Any) -> Any:
    array = _as_reals(z)
    if array.flags.c_contiguous:
        result = elementwise(name, array)
    else:
        result = elementwise(name, np.ascontiguousarray(array.T)).T
    if isinstance(z, np.ndarray) and type(z) is not np.ndarray and hasattr(z, "mask"):
        return np.ma.array(result, mask=z.mask)
    return result if result.ndim else result[()]


@public
def sigmoid(z: Any) -> Any:
    """The logistic function, g(z) = 1 / (1 + e^-z).

    Parameters
    ----------
    z : float or array

    Returns
    -------
    float or ndarray
        With the shape of `z`. float32 stays float32.

    Examples
    --------
    >>> import fastlogit as fl
    >>> fl.sigmoid([0, 2]).round(2)
    array([0.5 , 0.88])
    """
    return _apply("sigmoid", z)


@public
def sigmoid_derivative(z: Any) -> Any:
    """The sigmoid's slope, g'(z) = g(z) (1 - g(z)), accurate in both tails.

    Parameters
    ----------
    z : float or array

    Returns
    -------
    float or ndarray
        With the shape of `z`. float32 stays float32.

    Examples
    --------
    >>> import fastlogit as fl
    >>> float(fl.sigmoid_derivative(0))
    0.25
    """
    return _apply("sigmoid_derivative", z)


@public
def logit(p: Any) -> Any:
    """The sigmoid's inverse, log(p / (1 - p)).

    Parameters
    ----------
    p : float or array

    Returns
    -------
    float or ndarray
        Infinite at 0 and 1, and NaN outside them. float32 stays float32.

    Examples
    --------
    >>> import fastlogit as fl
    >>> fl.logit([0.5, 0.88]).round(2)
    array([0.  , 1.99])
    """
    array = _as_reals(p)
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        # As a log1p of the smaller side, it stays accurate near one half.
        smaller = np.minimum(array, 1 - array)
        size = np.log1p((1 - 2 * smaller) / smaller)
        if np.isinf(size).any():  # 1 / p overflows before p reaches zero
            size = np.where(np.isinf(size), -np.log(smaller), size)
    return np.copysign(size, array - 0.5)


@public
def log_likelihood_and_gradient(
    X: Any, y: Any, coef: Any, intercept: Any = 0.0, *, sample_weight: Any = None
) -> tuple[float, Floats, Any]:
    """The log-likelihood and its gradient, in one pass.

    Parameters
    ----------
    X : array, sparse matrix or table of shape (rows, columns)
    y : array of shape (rows,)
        Each row's label. Of two labels, the greater counts as 1.
    coef : array of shape (columns,) or (classes, columns)
        A row of coefficients for each of three or more classes means softmax.
    intercept : float or array of shape (classes,), default=0.0
    sample_weight : float or array of shape (rows,), optional
        Each row's weight, 0 or more.

    Returns
    -------
    log_likelihood : float
    coef_gradient : ndarray
        ∂ℓ/∂coef, with the shape of `coef`.
    intercept_gradient : float or ndarray
        ∂ℓ/∂intercept.

    Examples
    --------
    >>> import fastlogit as fl
    >>> fl.log_likelihood_and_gradient([[1.0], [2.0]], [0, 1], [0.0])[1]
    array([0.5])
    """
    coef = np.asarray(coef, np.float64)
    loss, gradient, _ = _evaluate(X, y, coef, intercept, sample_weight, loss_only=False)
    ascent = -gradient
    if coef.ndim == 1 and type(intercept) is float:
        return -loss, ascent[1:], ascent.item(0)
    lines = ascent.reshape(len(coef) if coef.ndim == 2 else 1, -1)
    one = len(lines) == 1 and not np.ndim(intercept)
    return -loss, lines[:, 1:].reshape(coef.shape), ascent.item(0) if one else lines[:, 0]


@public
def log_likelihood(
    X: Any, y: Any, coef: Any, intercept: Any = 0.0, *, sample_weight: Any = None
) -> float:
    """The log-likelihood, ℓ = Σ y log h + (1 - y) log(1 - h), where h is a row's probability.

    Parameters
    ----------
    X : array, sparse matrix or table of shape (rows, columns)
    y : array of shape (rows,)
        Each row's label. Of two labels, the greater counts as 1.
    coef : array of shape (columns,) or (classes, columns)
        A row of coefficients for each of three or more classes means softmax.
    intercept : float or array of shape (classes,), default=0.0
    sample_weight : float or array of shape (rows,), optional
        Each row's weight, 0 or more.

    Returns
    -------
    float

    Examples
    --------
    >>> import fastlogit as fl
    >>> round(fl.log_likelihood([[1.0], [2.0]], [0, 1], [0.0]), 3)
    -1.386
    """
    return -_evaluate(X, y, coef, intercept, sample_weight)[0]


@public
def cross_entropy(
    X: Any, y: Any, coef: Any, intercept: Any = 0.0, *, sample_weight: Any = None
) -> float:
    """The mean log loss, -ℓ / m, where m is the number of rows or their total weight.

    Parameters
    ----------
    X : array, sparse matrix or table of shape (rows, columns)
    y : array of shape (rows,)
        Each row's label. Of two labels, the greater counts as 1.
    coef : array of shape (columns,) or (classes, columns)
        A row of coefficients for each of three or more classes means softmax.
    intercept : float or array of shape (classes,), default=0.0
    sample_weight : float or array of shape (rows,), optional
        Each row's weight, 0 or more.

    Returns
    -------
    float

    Examples
    --------
    >>> import fastlogit as fl
    >>> round(fl.cross_entropy([[1.0], [2.0]], [0, 1], [0.0]), 3)
    0.693
    """
    loss, _, response = _evaluate(X, y, coef, intercept, sample_weight)
    total_weight: float = sum(response.class_weights().tolist())
    if total_weight == 0:
        raise ValueError("sample_weight is zero in every row.")
    return loss / total_weight


def _evaluate(
    X: Any, y: Any, coef: Any, intercept: Any, sample_weight: Any, loss_only: bool = True
) -> tuple[float, Floats, Response]:
    """The loss -ℓ and its gradient, laid out as θ is."""
    check_alignment(X=X, y=y, sample_weight=sample_weight)
    design = plain_design(X)
    n_rows, n_terms = design.n_rows, design.n_terms
    theta, n_outputs = _theta(np.asarray(coef, np.float64), intercept, n_terms)
    target = _target(y, n_rows, 2 if n_outputs == 1 else n_outputs)
    weights = None if sample_weight is None else as_weights(sample_weight, n_rows)
    response = Response(target, n_outputs, weights)
    sweep = Sweep(Rows(design), response, np.zeros(n_terms), theta, None, None, 0.0, loss_only)
    loss, gradient, _ = sweep.run()
    if loss != loss:
        design.check_finite()
        raise ValueError("The logits are not finite: coef or intercept is NaN or far too large.")
    return loss, gradient, response


def _theta(coef: Floats, intercept: Any, n_terms: int) -> tuple[Floats, int]:
    if coef.shape == (n_terms,) and type(intercept) is float:
        theta = np.empty(n_terms + 1)
        theta[0], theta[1:] = intercept, coef
        return theta, 1
    lines = coef.reshape(1, -1) if coef.ndim < 2 else coef
    if lines.shape[1:] != (n_terms,) or len(lines) in (0, 2):
        raise ValueError(
            f"coef has shape {coef.shape}, but X has {n_terms} columns: it must be "
            f"({n_terms},), or have one such line for each of three or more classes."
        )
    intercept = np.asarray(intercept, np.float64).ravel()
    if intercept.size not in (1, len(lines)):
        raise ValueError(f"intercept has {intercept.size} values, but coef has {len(lines)} lines.")
    theta = np.empty((len(lines), n_terms + 1))
    theta[:, 0], theta[:, 1:] = intercept, lines
    return theta.ravel(), len(lines)


def _target(y: Any, n_rows: int, n_classes: int) -> Array:
    classes, codes = encode_labels(y, n_rows)
    if len(classes) == n_classes:
        return codes
    labels = classes.tolist()
    if n_classes == 2 and labels == [-1]:
        return codes
    if len(labels) < n_classes and all(label in range(n_classes) for label in labels):
        return np.array(labels, np.int32).take(codes)
    raise ValueError(
        f"y has {len(labels)} distinct labels, but coef is for {n_classes} classes. If some are "
        "absent, number the classes from 0."
    )
