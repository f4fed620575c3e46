"""The maximum of the likelihood, with or without Firth's penalty, as inference needs it."""

from __future__ import annotations

from math import nan

import numpy as np

from fastlogit._objective.curvature import Hessian
from fastlogit._objective.likelihood import likelihood_of
from fastlogit._objective.objective import Objective
from fastlogit._objective.parameters import move_intercepts
from fastlogit._solvers.goal import Goal, Solution
from fastlogit._solvers.minimize import minimize
from fastlogit._sources.source import Source
from fastlogit._typing import Floats, Indices, Mask

# Standard errors come from the last Hessian, and a far tail magnifies their error by z².
# At 1e-16, a p-value of 1e-43 on real data missed R's in the sixth digit.
PRECISE = Goal(relative=1e-17, absolute=1e-8, max_iter=200, with_hessian=True)

# A sum counts as zero along a flat direction below this share of its terms. The directions of
# nearly collinear columns are known only to about half the digits.
FLAT_SHARE = 1e-7


def unpenalized(source: Source, center: Floats | None, left_out: Mask | None) -> Objective:
    """-ℓ without the terms `left_out`, of which 0 is the intercept. Class 0 is the reference."""
    likelihood = likelihood_of(source.outline.n_outputs)
    if left_out is None and not likelihood.has_gauge:
        return Objective(source, center=center)
    fixed = np.zeros((likelihood.n_outputs, source.outline.n_terms + 1), bool)
    fixed[:] = False if left_out is None else left_out
    fit_intercept = not fixed[0, 0]
    fixed[0] |= likelihood.has_gauge
    return Objective(source, None, fit_intercept, fixed.ravel(), center)


def left_out_of(objective: Objective) -> Mask:
    width = objective.shape[1]
    return np.zeros(width, bool) if objective.fixed is None else objective.fixed[-width:].copy()


def maximize_firth(objective: Objective, goal: Goal, order: Indices | None = None) -> Solution:
    """Its history is of Firth's objective, and its point is of the plain loss."""
    from fastlogit._objective.aliasing import Aliasing
    from fastlogit._objective.firth import Firth
    from fastlogit._objective.information import factor_information
    from fastlogit._solvers.constrained import minimize_subject_to

    aliasing = Aliasing(objective.source, objective.center, order)
    found = aliasing.among(left_out_of(objective))
    aliased = found.dependent
    objective = objective.with_center(aliasing.center).holding(np.resize(aliased, objective.size))
    firth, starts = Firth(objective), [objective.start()]
    if aliasing.rows.magnitudes.spans_widely().any():
        # Rows with huge values make a local minimum at which their column has no effect.
        plain = minimize(objective, Goal(max_iter=goal.max_iter))
        starts += [plain.theta] * plain.converged
    fits = [minimize_subject_to(firth, goal, start) for start in starts]
    best, converged, history = min(fits, key=lambda fit: fit[0].value)
    point = objective.evaluate(best.theta, Hessian)
    assert point.curvature is not None
    return Solution(
        objective=objective,
        theta=point.theta,
        point=point,
        curvature=point.curvature,
        history=[value - firth.constant for value in history],
        gap=nan,
        converged=converged,
        factor=factor_information(objective, point),
        aliased=aliased if aliased.any() else None,
        relations=aliasing.relations(found) if aliased.any() else None,
    )


def diverging(flat: Floats, center: Floats) -> Mask:
    """The parameters, on the columns as given, that move along some `flat` direction."""
    sizes = move_intercepts(np.abs(flat), np.abs(center))
    moves = np.abs(move_intercepts(flat, -center))
    found: Mask = np.asarray((moves > FLAT_SHARE * sizes).any(axis=0))
    return found


def is_identified(contrasts: Floats, flat: Floats) -> Mask:
    """For each linear function of θ, whether it stays the same along the `flat` directions."""
    sizes = np.abs(contrasts) @ np.abs(flat.T)
    found: Mask = (np.abs(contrasts @ flat.T) <= FLAT_SHARE * sizes).all(-1)
    return found
