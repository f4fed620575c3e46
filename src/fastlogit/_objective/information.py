"""Accurate factors of the information, which is the Hessian of -ℓ at a point."""

from __future__ import annotations

from functools import cache, partial
from operator import methodcaller

import numpy as np

from fastlogit._objective.barrier import margins_at
from fastlogit._objective.curvature import ACCURATE_PIVOT, hessian_of
from fastlogit._objective.objective import Objective, Point
from fastlogit._objective.pairs import Compensated, PairCurvature, pairs_of
from fastlogit._objective.refinement import RefinedFactor
from fastlogit._sources.grouped import GroupedSource
from fastlogit._sources.view import View
from fastlogit._typing import Floats, Mask


def factor_information(
    objective: Objective, point: Point, held: Mask | None = None
) -> RefinedFactor:
    """Without the parameters `held`, by default those of the objective.

    It reads the rows only if the point's Hessian has lost digits.
    """

    @cache
    def curvature() -> View[PairCurvature]:
        margins = pairs_of(objective.source, objective.center).then(
            partial(margins_at, point.theta)
        )
        return margins.then(methodcaller("curvature", 0.0))

    def multiply(vector: Floats) -> Compensated:
        if isinstance(objective.source, GroupedSource):
            return Compensated(objective.source.product(point.theta, vector), 0 * vector)
        product: Compensated = curvature().total(methodcaller("product", vector))[0]
        return product

    held = objective.held() if held is None else held
    return RefinedFactor(
        hessian_of(point.curvature), multiply, np.flatnonzero(~held), ACCURATE_PIVOT
    )
