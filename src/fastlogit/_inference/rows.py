"""What the checks, the sandwich and Firth's penalty need from each block of rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from fastlogit._data.design import Design
from fastlogit._sources.predict import Output, predict
from fastlogit._sources.source import Block
from fastlogit._typing import Floats, Indices


def outputs(
    block: Block, center: Floats, theta: Floats, output: Output, shifted: bool = True
) -> Floats:
    offset = block.offset if shifted else None
    return predict(block.design, center, theta, output, offset, block.n_threads)


def row_weights(block: Block) -> Floats:
    return np.ones(block.design.n_rows) if block.weights is None else block.weights


def observed(block: Block) -> Floats:
    """Each row's share of each class."""
    if block.n_outputs == 1:
        return np.column_stack([1.0 - block.target, block.target])
    shares: Floats = (block.target[:, None] == np.arange(block.n_outputs)).astype(np.float64)
    return shares


def residuals(block: Block, probabilities: Floats) -> Floats:
    """Observed less expected, a column for each output."""
    if block.n_outputs > 1:
        return observed(block) - probabilities
    target = block.target[:, None]
    found: Floats = target * probabilities[:, :1] - (1 - target) * probabilities[:, 1:]
    return found


def moments(block: Block, center: Floats, weights: Floats, gram: bool = True) -> Floats:
    """Σ w x xᵀ, or else Σ w x, for weights of any sign; x is 1 and then the centred terms."""
    zeros = np.zeros(block.design.n_rows, np.int32)
    weights = np.ascontiguousarray(weights)
    plain = Block(block.design, zeros, 1, weights, n_threads=block.n_threads)
    _, gradient, curvature = plain.sums(center, np.zeros(len(center) + 1), "full" if gram else None)
    return 2 * gradient if curvature is None else 4 * curvature[0]


def paired_gram(block: Block, center: Floats, weigh: Callable[[int, int], Floats]) -> Floats:
    """A matrix over θ whose block for outputs a ≥ b is Σ weigh(a, b) x xᵀ.

    The reference class of a softmax is left zero.
    """
    count, width = block.n_outputs, len(center) + 1
    gram = np.zeros((count, width, count, width))
    for a in range(count > 1, count):
        for b in range(count > 1, a + 1):
            gram[a, :, b] = gram[b, :, a] = moments(block, center, weigh(a, b))
    return gram.reshape(count * width, count * width)


def chunks(design: Design, center: Floats, copies: int = 1) -> Iterator[tuple[slice, Floats]]:
    """The rows as dense x, few enough at a time for so many `copies` to stay in the cache."""
    width = design.n_terms + 1
    length = max(64, 2**16 // (width * copies))
    for start in range(0, design.n_rows, length):
        terms = design.dense(start, start + length)
        x = np.ones((len(terms), width))
        np.subtract(terms, center, out=x[:, 1:])
        yield slice(start, start + len(x)), x


def logit_covariances(design: Design, center: Floats, covariance: Floats) -> Floats:
    """The covariance of each row's logits, shaped (rows, outputs, outputs)."""
    width = design.n_terms + 1
    count = len(covariance) // width
    if design.factors:
        blocks = covariance.reshape(count, width, count, width).transpose(1, 3, 0, 2)
        return _from_levels(design, center, blocks)
    wide = covariance.reshape(count, width, -1).transpose(1, 0, 2).reshape(width, -1)
    found = np.empty((design.n_rows, count, count))
    for rows, x in chunks(design, center, count * count):
        found[rows] = np.einsum("iabj,ij->iab", (x @ wide).reshape(-1, count, count, width), x)
    return found


def _from_levels(design: Design, center: Floats, blocks: Floats) -> Floats:
    """`logit_covariances` of a table, at the cost of its columns and not of its terms."""
    width, count = len(blocks), blocks.shape[2]
    numeric = [0] + [1 + column.term for column in design.columns]
    # A pair of different columns is taken once, doubled; the result is made symmetric at the end.
    pairs = blocks.reshape(width * width, count, count)
    crossed = np.ascontiguousarray(blocks[:, numeric])
    among = crossed[numeric].reshape(len(numeric), -1)
    found = np.empty((design.n_rows, count, count))
    length = max(64, 2**16 // (len(numeric) * count * count))
    for start in range(0, design.n_rows, length):
        rows = slice(start, start + length)
        x = np.ones((len(found[rows]), len(numeric)))
        for at, column in enumerate(design.columns, 1):
            x[:, at] = column.values[rows] - center[column.term]
        products = (x @ among).reshape(*x.shape, count, count)
        total = np.zeros(found[rows].shape)
        earlier: list[tuple[Indices, Floats]] = []
        for factor in design.factors:
            terms = 1 + factor.terms[rows].astype(np.intp)
            held = (terms > 0) * (1.0 if factor.values is None else factor.values[rows])
            held = held[:, None, None]
            products += crossed.take(terms, axis=0) * (2 * held[:, None])
            part = pairs.take(terms * (width + 1), axis=0) * held
            for others, doubled in earlier:
                part += pairs.take(terms * width + others, axis=0) * doubled
            total += part * held
            earlier.append((terms, 2 * held))
        total += np.einsum("ijab,ij->iab", products, x)
        found[rows] = (total + total.swapaxes(1, 2)) / 2
    return found
