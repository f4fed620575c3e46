"""An objective on grouped rows, with other terms in place of those that nearly repeat earlier ones.

As in `refinement.py`, the combination that nearly vanishes takes such a term's place. Here its
values are worked out once, with twice the precision, and become a column of the design. The passes
of a grouped source are in plain float64, and on that column they keep their digits.
"""

from __future__ import annotations

import numpy as np

from fastlogit._data.entries import with_terms
from fastlogit._kernels.linalg import Cholesky
from fastlogit._kernels.passes import pair_margins
from fastlogit._objective.curvature import ACCURATE_PIVOT, Hessian, hessian_of
from fastlogit._objective.objective import Objective, Point
from fastlogit._sources.grouped import GroupedSource
from fastlogit._sources.source import Block
from fastlogit._typing import Floats, Mask


class Basis:
    """`objective` is the `given` one as a function of θ′, where θ = `matrix` θ′."""

    def __init__(self, given: Objective) -> None:
        self.given = self.objective = given
        self.matrix = np.eye(given.size)

    def whole(self, theta: Floats) -> Floats:
        """The given source's whole vector at this θ′."""
        source = self.objective.source
        assert isinstance(source, GroupedSource)
        return np.concatenate([self.matrix @ theta, source.whole(theta)[len(theta) :]])

    def as_given(self, point: Point) -> Point:
        """The given objective's evaluation at the same logits."""
        assert isinstance(self.given.source, GroupedSource)
        self.given.source.start_from(whole := self.whole(point.theta))
        return self.given.evaluate(whole[: self.given.size], Hessian)

    def refine(self, point: Point) -> Floats | None:
        """Replace any terms whose pivots are doubtful at this point. Returns its new θ′ if so."""
        source, hessian, held = self.given.source, hessian_of(point.curvature), self.given.held()
        assert isinstance(source, GroupedSource)
        factor = Cholesky(hessian, ACCURATE_PIVOT, True, np.where(held, -np.inf, 0.0))
        doubtful = [at for at in factor.dependent if not held[at] and hessian[at, at] > 0]
        if not doubtful:
            return None
        whole, theta = self.whole(point.theta), point.theta.copy()
        for at in doubtful:  # A relation holds no other doubtful term.
            relation = factor.relation(at)
            self.matrix[:, at] = self.matrix @ relation
            theta[:at] -= theta[at] * relation[:at]
        changed = self._source_in_basis(source, source.block)
        changed.start_from(np.concatenate([theta, whole[len(theta) :]]))
        self.objective = Objective(changed, *self.given.settings())
        return theta

    def restrict(self, directions: Floats, pinned: Mask) -> None:
        """Become the model of these directions alone, without the offset. Each has a `pinned` 1."""
        source = self.given.source
        assert isinstance(source, GroupedSource)
        block = source.block
        bare = Block(
            *(block.design, block.target, 1, block.weights),
            n_threads=block.n_threads,
            trials=block.trials,
        )
        self.matrix[:, pinned] = directions.T
        changed = self._source_in_basis(source, bare)
        self.objective = Objective(changed, *self.given.settings()).holding(~pinned)

    def _source_in_basis(self, source: GroupedSource, block: Block) -> GroupedSource:
        center = source.center
        replaced = np.count_nonzero(self.matrix, axis=0)[1:] > 1
        ones, columns = np.ones(block.design.n_rows, np.int32), {}
        for term in np.flatnonzero(replaced).tolist():
            (columns[term],) = pair_margins(
                block.rows, ones, center, self.matrix[:, 1 + term].copy()
            )
        design = with_terms(block.design, columns)
        return source.with_block(block.with_design(design), np.where(replaced, 0.0, center))
