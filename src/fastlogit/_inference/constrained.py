"""Minimises Firth's objective, or any objective while some linear functions of θ are held."""

from __future__ import annotations

from math import inf

import numpy as np

from fastlogit._inference.maximum import hessian
from fastlogit._kernels.linalg import Cholesky, dot
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.descent import search_line, tolerance_at
from fastlogit._solvers.lbfgs import Memory
from fastlogit._solvers.progress import Goal, Solution
from fastlogit._typing import Floats, Mask


class Constrained:
    """The inverse of a Hessian among the moves that keep `held` and `contrast` · θ as they are."""

    def __init__(self, point: Point, held: Mask | None, contrast: Floats | None) -> None:
        matrix = hessian(point).copy()
        if held is not None:
            matrix[held, held] = 0
        self.factor, self.contrast = Cholesky(matrix), contrast
        if contrast is not None:
            # The cheapest move that adds 1 to the contrast.
            along = self.factor.solve(contrast)
            self.along = along / (dot(contrast, along) or inf)

    def solve(self, gradient: Floats) -> Floats:
        if self.contrast is None:
            return self.factor.solve(gradient)
        step = self.factor.solve(gradient - self.contrast * dot(self.along, gradient))
        step -= self.along * dot(self.contrast, step)
        return step


def minimize_subject_to(
    objective: Objective,
    goal: Goal,
    start: Floats,
    held: Mask | None = None,
    contrast: Floats | None = None,
) -> Solution:
    """Newton's method on the information. Where a penalty bends that, L-BFGS corrects it."""
    held = objective.fixed if held is None else held
    penalized = type(objective) is not Objective
    memory = Memory(objective.size)
    point = objective.evaluate(start, "full")
    history, converged = [point.value], False
    while point.value < inf and len(history) <= goal.max_iter:
        step = memory.solve(point.gradient, Constrained(point, held, contrast).solve)
        decrement = dot(point.gradient, step)
        if converged := decrement <= tolerance_at(goal, point.value):
            break
        found = search_line(objective, point, step, decrement, 1.0, 0.9, "full")
        if found is None and not memory.pairs:
            break
        if found is None:
            memory.pairs.clear()
            continue
        if penalized:
            memory.remember(found, point)
        point = found
        history.append(point.value)
    return Solution(np.array(point.theta), point, converged, history, point)
