"""The maximum of the likelihood, with its aliased and diverging terms found."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastlogit._inference.aliasing import dependent, design_gram, factorize, without_aliased
from fastlogit._inference.separation import Separation, find_separation, is_settled
from fastlogit._kernels.linalg import Cholesky
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.minimize import minimize
from fastlogit._solvers.progress import Goal, Solution
from fastlogit._sources.source import Source
from fastlogit._typing import Floats, Mask

# Standard errors come from the last Hessian, and a far tail magnifies their error by z².
PRECISE = Goal(relative=1e-16, absolute=1e-8, max_iter=200, with_hessian=True)


class Maximum(NamedTuple):
    objective: Objective  # in which aliased terms are fixed
    solution: Solution
    factor: Cholesky  # of the information about all that is identified
    aliased: Mask | None = None  # over the intercept and the terms
    separation: Separation | None = None


def likelihood(source: Source, center: Floats | None, left_out: Mask | None) -> Objective:
    """-ℓ without the terms `left_out`, of which 0 is the intercept. Class 0 is the reference."""
    n_outputs = source.outline.n_outputs
    if left_out is None and n_outputs == 1:
        return Objective(source, center=center)
    fixed = np.zeros((n_outputs, source.outline.n_terms + 1), bool)
    fixed[:] = False if left_out is None else left_out
    fit_intercept = not fixed[0, 0]
    fixed[0] |= n_outputs > 1
    return Objective(source, 0.0, 0.0, fit_intercept, fixed.ravel(), center)


def left_out_of(objective: Objective) -> Mask:
    width = objective.shape[1]
    return np.zeros(width, bool) if objective.fixed is None else objective.fixed[-width:].copy()


def hessian(point: Point) -> Floats:
    assert point.curvature is not None
    found: Floats = point.curvature[0]
    return found


def regular_factor(objective: Objective, point: Point) -> Cholesky | None:
    """The Hessian's factors, if they show that the optimum near `point` is finite and unique."""
    fixed = objective.fixed
    factor = factorize(hessian(point), fixed)
    if len(factor.dependent) > (0 if fixed is None else np.count_nonzero(fixed)):
        return None
    return factor if is_settled(objective, point.theta, factor.solve(point.gradient)) else None


def drop_aliased(objective: Objective, theta: Floats) -> tuple[Objective, Floats, Mask | None]:
    """The objective without its aliased terms, a θ with the same logits, and those terms."""
    left_out = left_out_of(objective)
    gram = design_gram(objective.source, objective.center)
    factor = factorize(gram, left_out)
    aliased = dependent(factor) & ~left_out
    if not aliased.any():
        return objective, theta, None
    reduced = likelihood(objective.source, objective.center, left_out | aliased)
    return reduced, without_aliased(theta, gram, factor), aliased


def maximize(
    objective: Objective, goal: Goal, start: Floats | None = None, curved: Point | None = None
) -> Maximum:
    """`goal` must be as strict as `PRECISE`."""
    solution = minimize(objective, goal, "auto", start, curved)
    if factor := regular_factor(objective, solution.point):
        return Maximum(objective, solution, factor)
    objective, theta, aliased = drop_aliased(objective, solution.theta)
    if aliased is not None:
        history = solution.history
        solution = minimize(objective, goal, "auto", theta, solution.point)
        solution = solution._replace(history=history + solution.history[1:])
        if factor := regular_factor(objective, solution.point):
            return Maximum(objective, solution, factor, aliased)
    point = solution.point
    factor = factorize(hessian(point), objective.fixed)
    separation = find_separation(objective, point, factor.solve(point.gradient))
    held = np.zeros(objective.size, bool) if objective.fixed is None else objective.fixed
    if separation is not None:
        held = held | separation.pinned
    # What the rows identify has a variance, however large.
    information = hessian(point).copy()
    information[held, held] = 0
    return Maximum(objective, solution, Cholesky(information, 1e-15), aliased, separation)


def uncenter(values: Floats, center: Floats) -> Floats:
    """Move the intercepts in the last axis, which runs over θ, from `center` to zero."""
    lines = values.reshape(-1, len(center) + 1).copy()
    lines[:, 0] -= (lines[:, 1:] * center).sum(axis=1)
    return lines.reshape(values.shape)


def diverging(flat: Floats, center: Floats) -> Mask:
    """The parameters, on the columns as given, that move along some `flat` direction."""
    sizes = uncenter(np.abs(flat), -np.abs(center))
    found: Mask = np.asarray((np.abs(uncenter(flat, center)) > 1e-7 * sizes).any(axis=0))
    return found
