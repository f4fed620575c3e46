"""The steps and the proof of a fit with kinks, while a working set's Hessian costs too much."""

from __future__ import annotations

from fastlogit._objective.certificate import Proof
from fastlogit._objective.curvature import DiagonalInverse
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.column_newton import ColumnNewton
from fastlogit._solvers.orthant_wise import OrthantWise
from fastlogit._solvers.stopping import PartialProof, has_proof
from fastlogit._typing import Floats

# How many orthant-wise steps a Hessian may cost at first, beside each method; from timings.
FIRST_BUDGET, COLUMN_BUDGET = 25.0, 12.0


class WithoutHessian:
    """Steps are made by columns while those suit, and otherwise orthant-wise."""

    def __init__(self, objective: Objective, diagonal: DiagonalInverse) -> None:
        self.objective, self.orthant_wise = objective, OrthantWise(objective, diagonal)
        self.columns = ColumnNewton.if_suited(objective)
        self.nearness = 0.0  # the allowed gap, as a share of what a proof would now find
        self.known: tuple[Point, Floats] | None = None  # the latest point, and its `_gains`

    @property
    def diagonal(self) -> DiagonalInverse:
        return self.orthant_wise.diagonal

    def hessian_budget(self) -> float:
        """The longer these steps have taken, the more a Hessian is worth."""
        if not has_proof(self.objective):  # Most terms lack a penalty, so it would be singular.
            return 0.0
        if self.columns is None:
            return FIRST_BUDGET + self.orthant_wise.n_steps / 3
        return COLUMN_BUDGET + self.columns.n_passes / 10

    def prove(self, point: Point, allowed: float, n_failures: int) -> Proof | None:
        """None unless a proof seems within reach."""
        self.nearness = 0.0
        if not self._gains(point).sum() <= allowed:
            return None
        attempt = PartialProof(self.objective, self.diagonal)
        expected = attempt.expected_bound(point) * 2 ** (1 + 3 * n_failures)
        if expected <= allowed:
            return attempt.prove(point)
        self.nearness = allowed / expected
        return None

    def advance(self, point: Point) -> Point | None:
        """A lower point, if there is one."""
        if self.columns is not None:
            # A lasso's bound falls only as the root of the gains.
            found = self.columns.advance(point, self._gains(point), self.nearness**2 / 10)
            if found is not None:
                return found
            self.columns = None
        return self.orthant_wise.advance(point)

    def _gains(self, point: Point) -> Floats:
        """Of a step in each parameter alone."""
        if self.known is None or self.known[0] is not point:
            subgradient = self.objective.penalty.subgradient(point.gradient, point.theta)
            self.known = point, subgradient * subgradient * self.diagonal.scales.ravel()
        return self.known[1]
