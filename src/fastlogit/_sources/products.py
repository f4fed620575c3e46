"""The design's products for one block of rows: X θ, Xᵀv and XᵀWX.

In all of them a row x is 1 for the intercept, and then its terms less `center`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fastlogit._data.design import Design
from fastlogit._kernels.passes import HessianProduct, Moments, TransposedProduct
from fastlogit._kernels.rows import Rows
from fastlogit._sources.predict import Output, predict
from fastlogit._sources.source import Block
from fastlogit._typing import Floats, Indices

CHUNK_VALUES = 2**16  # half a megabyte, which the second-level cache holds


def outputs(
    block: Block, center: Floats, theta: Floats, output: Output, with_offset: bool = True
) -> Floats:
    """X θ, or the probabilities that it gives."""
    offset = block.offset if with_offset else None
    return predict(block.design, center, theta, output, offset, block.n_threads)


def row_weights(block: Block) -> Floats:
    return np.ones(block.outline.n_rows) if block.weights is None else block.weights


def _moments(
    block: Block,
    center: Floats,
    weights: Floats,
    kind: str,
    terms: Indices | None = None,
    subset: Indices | None = None,
) -> Floats:
    moments = Moments(
        block.rows, center, np.ascontiguousarray(weights, np.float64), kind, terms, subset
    )
    status, _, sums = moments.run(block.n_threads)
    if status != status:
        block.design.check_finite()
    assert sums is not None
    return sums


def gram(
    block: Block,
    center: Floats,
    weights: Floats,
    terms: Indices | None = None,
    subset: Indices | None = None,
) -> Floats:
    """XᵀWX, over the intercept and `terms` or all of them. The weights may have any sign.

    With a `subset` of the rows, there is one weight for each of those.
    """
    found: Floats = _moments(block, center, weights, "full", terms, subset)[0]
    return found


def sums_and_squares(
    block: Block, center: Floats, weights: Floats, subset: Indices | None = None
) -> Floats:
    """Σ w x and Σ w x², shaped (2, width)."""
    return _moments(block, center, weights, "diagonal", None, subset)[:, 0]


def transposed_product(block: Block, center: Floats, values: Floats) -> Floats:
    """Xᵀv, for a vector or for each row of a matrix."""
    by_output = np.ascontiguousarray(np.atleast_2d(values), np.float64)
    status, product, _ = TransposedProduct(block.rows, center, by_output).run(block.n_threads)
    if status != status:
        block.design.check_finite()
    return product.reshape(*values.shape[:-1], -1)


class RowCurvature:
    """Each row's curvature at θ, as `HessianProduct` defines `weights`.

    `chances` are a softmax's probabilities, shaped (rows, outputs), and None for two classes.
    """

    def __init__(self, block: Block, center: Floats, theta: Floats) -> None:
        self.block, self.center = block, center
        chances, self.weights = outputs(block, center, theta, "probabilities"), row_weights(block)
        self.chances = chances if block.n_outputs > 1 else None
        if self.chances is None:
            self.weights = self.weights * chances[:, 0] * chances[:, 1]

    @cached_property
    def chances_by_output(self) -> Floats | None:
        return None if self.chances is None else np.ascontiguousarray(self.chances.T)

    def times(self, vector: Floats) -> Floats:
        """The Hessian of the loss times a vector that is laid out as θ is."""
        block, chances = self.block, self.chances_by_output
        product = HessianProduct(block.rows, self.center, vector, self.weights, chances)
        return product.run(block.n_threads)[1]


def row_sums(rows: Rows, center: Floats, values: Floats, n_threads: int | None) -> Floats:
    """Xᵀv, for rows that have no target and are known to be finite."""
    return TransposedProduct(rows, center, values[None]).run(n_threads)[1]


def chunks(design: Design, center: Floats, copies: int = 1) -> Iterator[tuple[slice, Floats]]:
    """The rows as dense x, few enough at a time for so many `copies` to stay in the cache."""
    width = design.n_terms + 1
    length = max(64, CHUNK_VALUES // (width * copies))
    for start in range(0, design.n_rows, length):
        rows = slice(start, start + length)
        terms = design.dense(start, rows.stop) if design.matrix is None else design.matrix[rows]
        x = np.empty((len(terms), width))
        x[:, 0] = 1
        np.subtract(terms, center, out=x[:, 1:])
        yield slice(start, start + len(x)), x
