"""Terms that the groups determine, alone or together with earlier terms."""

from __future__ import annotations

import numpy as np

from fastlogit._objective.null_space import NullSpace
from fastlogit._objective.pairs import Compensated
from fastlogit._objective.refinement import RefinedFactor
from fastlogit._sources.grouped import GroupedSource, as_curvature, with_intercept
from fastlogit._typing import Floats, Indices, Mask

LEAST_PART = 1e-7  # of a relation's size; a term with less is in it only by the solver's error


class GroupedAliasing:
    """As `Aliasing`, but a combination of terms is null if it does not vary within the groups."""

    def __init__(self, source: GroupedSource, order: Indices | None = None) -> None:
        self.source, self.center = source, source.outline.center
        self.order = np.arange(len(self.center) + 1) if order is None else order

    def among(self, left_out: Mask, last: Mask | None = None) -> NullSpace:
        if sample := self.source.some_groups():  # What varies in some groups varies in all.
            found = GroupedAliasing(sample, self.order).among(left_out, last)
            if not found.dependent.any():
                return found
        order = self.order[~left_out[self.order]]
        if last is not None:
            order = np.append(order, np.flatnonzero(last))
        gram, multiply, noise = self.source.variation
        # A pivot is judged beside its own column, which would pass one that is nothing but noise.
        varies = gram.diagonal() > noise**2
        matrix = as_curvature(gram * np.outer(varies, varies), "full")
        assert matrix is not None

        def times(vector: Floats) -> Compensated:
            return Compensated(with_intercept(multiply(vector[1:] * varies) * varies), 0 * vector)

        null = RefinedFactor(matrix[0], times, order, noise=with_intercept(noise)).null
        dependent, norms = np.zeros(len(left_out), bool), np.sqrt(matrix[0].diagonal())
        dependent[list(null)] = True
        directions = np.array([null[at] for at in sorted(null)]).reshape(-1, len(dependent))
        parts = np.abs(directions) * norms
        directions[parts < LEAST_PART * parts.sum(axis=1, keepdims=True)] = 0
        directions[np.arange(len(null)), dependent] = 1
        return NullSpace(directions, dependent)
