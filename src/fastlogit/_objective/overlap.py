"""How the commonest terms overlap, which the Hessian's diagonal does not show.

One-hot columns add up to each other, common words come together, and the columns of an embedding
are correlated. That pattern is nearly the same for each class and at each θ, but for a factor. So
one Gram matrix, taken once, serves a whole fit: the Kronecker approximation of Martens and Grosse
(2015), "Optimizing neural networks with Kronecker-factored approximate curvature", on some terms.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.linalg import Cholesky
from fastlogit._sources.products import gram, row_weights
from fastlogit._sources.source import Block, Source
from fastlogit._typing import Floats, Indices


class Overlap(NamedTuple):
    terms: Indices
    scatter: Floats  # their Gram matrix, once each is centred on its mean

    def factors(self, variances: Floats, extra: Floats, tolerance: float) -> list[Cholesky]:
        """One for each output, from the terms' `variances` and what to add to their diagonal.

        Outputs whose curvature is alike to within a factor of two share their factor.
        """
        given = self.scatter.diagonal()
        sizes = variances.sum(axis=1) / (given.sum() + 1e-300) + 1e-300
        grades = np.floor(np.log2(sizes / sizes.min())).tolist()
        factors = {}
        for grade in set(grades):
            alike = np.equal(grades, grade)
            size = sizes[alike].mean()
            # A term gets no less than its true curvature, which a sample may have missed.
            lacking = np.maximum(variances[alike].mean(axis=0) - size * given, 0)
            factors[grade] = Cholesky(size * self.scatter, tolerance, False, extra + lacking)
        return [factors[grade] for grade in grades]


def find_overlap(rows: Source, center: Floats, terms: Indices) -> Overlap:
    (sums,) = rows.total(partial(_gram, center, terms))
    return Overlap(terms, sums[1:, 1:] - np.outer(sums[0, 1:], sums[0, 1:] / sums[0, 0]))


def _gram(center: Floats, terms: Indices, block: Block) -> tuple[Floats]:
    return (gram(block, center, row_weights(block), terms, block.subset),)
