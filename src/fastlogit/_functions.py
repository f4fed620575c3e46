"""The sigmoid and the log-likelihood, as plain functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._data.inputs import TableOptions, learn_design
from fastlogit._data.labels import encode_labels
from fastlogit._data.vectors import as_weights
from fastlogit._kernels.passes import elementwise
from fastlogit._kernels.passes import to_theta
from fastlogit._objective.source import Block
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


def sigmoid(z: Any) -> Any:
    """g(z) = 1 / (1 + e^-z), for a number or an array."""
    return _apply("sigmoid", z)


def sigmoid_derivative(z: Any) -> Any:
    """g'(z) = g(z) (1 - g(z)), accurate in both tails."""
    return _apply("sigmoid_derivative", z)


def logit(p: Any) -> Any:
    """log(p / (1 - p)), the sigmoid's inverse: infinite at 0 and 1, and NaN outside them."""
    array = _as_reals(p)
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        # As a log1p of the smaller side, it stays accurate near one half.
        smaller = np.minimum(array, 1 - array)
        size = np.log1p((1 - 2 * smaller) / smaller)
        if np.isinf(size).any():  # 1 / p overflows before p reaches zero
            size = np.where(np.isinf(size), -np.log(smaller), size)
    return np.copysign(size, array - 0.5)


def log_likelihood_and_gradient(
    X: Any, y: Any, coef: Any, intercept: Any = 0.0, *, sample_weight: Any = None
) -> tuple[float, Floats, Any]:
    """(ℓ, ∂ℓ/∂coef, ∂ℓ/∂intercept), in one pass. The gradients have their arguments' shapes.

    With one coefficient a column, `y` is 0 or 1, or any two labels, of which the greater counts as
    1. With a line of them for each of three or more classes, the model is softmax.
    """
    return _evaluate(X, y, coef, intercept, sample_weight)[:3]


def log_likelihood(
    X: Any, y: Any, coef: Any, intercept: Any = 0.0, *, sample_weight: Any = None
) -> float:
    """ℓ = Σ y log h + (1 - y) log(1 - h). See `log_likelihood_and_gradient` for the arguments."""
    return _evaluate(X, y, coef, intercept, sample_weight)[0]


def cross_entropy(
    X: Any, y: Any, coef: Any, intercept: Any = 0.0, *, sample_weight: Any = None
) -> float:
    """J = -ℓ / m, where m is the number of rows or their total weight."""
    value, _, _, total_weight = _evaluate(X, y, coef, intercept, sample_weight)
    if total_weight == 0:
        raise ValueError("sample_weight is zero in every row.")
    return -value / total_weight


def _evaluate(
    X: Any, y: Any, coef: Any, intercept: Any, sample_weight: Any
) -> tuple[float, Floats, Any, float]:
    _, design = learn_design(X, TableOptions())
    coef, intercept = np.asarray(coef, np.float64), np.asarray(intercept, np.float64)
    lines = coef.reshape(1, -1) if coef.ndim < 2 else coef
    if lines.shape[1:] != (design.n_terms,) or len(lines) in (0, 2):
        raise ValueError(
            f"coef has shape {coef.shape}, but X has {design.n_terms} columns: it must be "
            f"({design.n_terms},), or have one such line for each of three or more classes."
        )
    if intercept.size not in (1, len(lines)):
        raise ValueError(f"intercept has {intercept.size} values, but coef has {len(lines)} lines.")
    target = _target(y, design.n_rows, max(2, len(lines)))
    block = Block(design, target, len(lines), as_weights(sample_weight, design.n_rows))
    center = np.zeros(design.n_terms)
    theta = to_theta(lines, intercept.ravel().repeat(len(lines) // intercept.size), center)
    loss, gradient, _ = block.sums(center, theta)
    if loss != loss:
        raise ValueError("The logits are not finite: coef or intercept is NaN or far too large.")
    ascent = -gradient.reshape(len(lines), -1)
    by_intercept = float(ascent[0, 0]) if len(lines) == 1 and not intercept.ndim else ascent[:, 0]
    total_weight = sum(block.outline.class_weights.tolist())
    return -loss, ascent[:, 1:].reshape(coef.shape), by_intercept, total_weight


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
