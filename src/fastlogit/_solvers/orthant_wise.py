"""L-BFGS within an orthant, for an L1 penalty with many non-zeros (Andrew and Gao, 2007).

Each step works on the parameters that are non-zero or about to be, and holds at zero those that
would change sign.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from fastlogit._objective.curvature import Diagonal, DiagonalInverse
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.backtracking import backtrack
from fastlogit._solvers.lbfgs import Memory
from fastlogit._typing import Floats


class OrthantWise:
    def __init__(self, objective: Objective, diagonal: DiagonalInverse) -> None:
        self.objective, self.diagonal = objective, diagonal
        self.memory = Memory(objective.size)
        self.n_steps = 0
        # A saturated term has next to no curvature, and would be flung to zero at any length.
        self.largest_scales = 1e4 * diagonal.scales

    def advance(self, point: Point) -> Point | None:
        """A lower point, if there is one."""
        self.n_steps += 1
        refresh = self.n_steps in (2, 5, 10) or self.n_steps % 20 == 0
        evaluate = partial(self.objective.evaluate, kind=Diagonal if refresh else None)
        found = backtrack(self.objective, point, self._path(point), evaluate)
        if found is None and self.memory.pairs:
            self.memory.pairs.clear()
            return self.advance(point)
        if found is not None:
            self.memory.remember(found, point)
            if found.curvature is not None:
                self.diagonal = DiagonalInverse(found.curvature, self.objective)
                np.minimum(self.diagonal.scales, self.largest_scales, out=self.diagonal.scales)
        return found

    def _path(self, point: Point) -> Callable[[float], Floats]:
        penalty, width = self.objective.penalty, self.objective.shape[1]
        subgradient = penalty.subgradient(point.gradient, point.theta)
        moving = np.flatnonzero(~penalty.at_kink(point.theta) | (subgradient != 0))
        values, pull = point.theta[moving], subgradient[moving]
        scales, means = self.diagonal.scales.ravel()[moving], self.diagonal.means.ravel()[moving]
        outputs, intercepts = moving // width, np.flatnonzero(moving % width == 0)

        def follow(step: Floats) -> Floats:
            """How far each intercept must move to keep the mean logit as it is."""
            shifts: Floats = np.add.reduceat(step * means, intercepts)
            return shifts

        def precondition(vector: Floats) -> Floats:
            step: Floats = scales * (vector - means * vector[intercepts][outputs])
            step[intercepts] -= follow(step)
            return step

        step = self.memory.restricted(moving).solve(pull, precondition)
        low, high = penalty.smooth_range(values, -pull, moving)

        def path(length: float) -> Floats:
            unlimited = values - length * step
            reached = np.clip(unlimited, low, high)
            reached[intercepts] += follow(unlimited - reached)
            theta = point.theta.copy()
            theta[moving] = reached
            return theta

        return path
