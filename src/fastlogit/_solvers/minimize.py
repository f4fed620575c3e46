"""The one way into the solvers. Every fit passes through up to three stages.

1. The chosen method runs until the certificate proves the goal, which on most data is the end.
2. If it cannot, and some terms have no penalty, any aliased ones are fixed and it runs again.
   A fit without any penalty also comes here if it may have fitted the rounding of float32.
3. If it still cannot, the interior-point method goes on from there, and also tells separation.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cache

import numpy as np

from fastlogit._data.design import FLOAT32_EPSILON
from fastlogit._objective.curvature import ROUNDED_PIVOT, TRUSTED_PIVOT, Curvature, HessianInverse
from fastlogit._objective.objective import Objective, Point
from fastlogit._objective.parameters import move_intercepts
from fastlogit._solvers.bfgs import Bfgs
from fastlogit._solvers.conjugate_gradient import ConjugateGradient
from fastlogit._solvers.goal import Descent, Goal, Solution
from fastlogit._solvers.gradient_descent import GradientDescent
from fastlogit._solvers.lbfgs import Lbfgs
from fastlogit._solvers.method import Method
from fastlogit._solvers.newton import Newton
from fastlogit._solvers.proximal_newton import minimize_proximally
from fastlogit._solvers.small_lasso import minimize_if_small
from fastlogit._solvers.starts import minimize_adaptively, run_method
from fastlogit._solvers.stopping import has_proof
from fastlogit._sources.source import Block
from fastlogit._typing import Floats, Indices

SMOOTH_METHODS: dict[str, type[Method]] = {
    "gd": GradientDescent,
    "cg": ConjugateGradient,
    "bfgs": Bfgs,
    "lbfgs": Lbfgs,
    "newton": Newton,
}
SOLVERS = ("auto", *SMOOTH_METHODS, "proximal-newton")

REUSED_BYTES = 2**24


@cache
def _keep_freed_memory() -> None:
    """Allocate and free one large block, which is never touched.

    glibc hands freed memory back to the system unless it has seen a block of about that size. Each
    pass would then fault its scratch memory in again, which can take a third of a fit's time.
    """
    with suppress(MemoryError):
        np.empty(REUSED_BYTES, np.uint8)


def minimize(
    objective: Objective,
    goal: Goal,
    solver: str = "auto",
    start: Floats | Point | None = None,
    borrowed: Curvature | None = None,
    patience: int | None = None,
    order: Indices | None = None,
) -> Solution:
    """Minimise, from `start` if given. `borrowed` is a nearby problem's curvature on these rows.

    `patience` limits the iterations of stage 1, for a problem that is likely to need stage 3.
    Of terms that repeat each other, the last in `order` is the aliased one; see `Aliasing`.
    """
    _keep_freed_memory()
    if objective.source.is_grouped:
        from fastlogit._solvers.grouped import minimize_grouped

        theta = start.theta if isinstance(start, Point) else start
        return minimize_grouped(objective, goal, theta, order)
    first = goal if patience is None else goal._replace(max_iter=min(patience, goal.max_iter))
    descent = _descend(objective, first, solver, start, borrowed)
    if descent.reached and not (
        objective.penalty.is_zero and _may_fit_rounding(objective, descent)
    ):
        return _solution(objective, goal, descent)
    if not (goal.with_hessian or has_proof(objective)):
        return _solution(objective, goal, descent)

    # Most programs never get here, so they need not load these modules.
    from fastlogit._objective.aliasing import Aliasing, without_aliased
    from fastlogit._solvers.interior_point import BarrierProblem
    from fastlogit._solvers.recession import minimize_or_separate
    from fastlogit._solvers.working_sets import minimize_in_working_sets

    aliasing, aliased = Aliasing(objective.source, objective.center, order), None
    theta = move_intercepts(descent.proof.theta, aliasing.center - objective.center)
    history, recentered = descent.history, objective.with_center(aliasing.center)
    if not objective.penalty.covers_all_terms:
        found, escape = aliasing.in_objective(objective)
        if escape is not None:
            return _minimize_along(recentered, goal, solver, theta, escape)
        if found.dependent.any():
            aliased = found.dependent
            objective = recentered = recentered.holding(np.resize(aliased, objective.size))
            rest = goal._replace(max_iter=goal.max_iter + 1 - len(history))
            # An aliased term is fixed as near to zero as its bounds allow.
            nearest = objective.penalty.clip(np.zeros(objective.size))
            theta = objective.penalty.clip(without_aliased(theta - nearest, found) + nearest)
            descent = _descend(objective, rest, solver, theta, None)
            theta, history = descent.proof.theta, history + descent.history[1:]
    problem = BarrierProblem(recentered, aliasing.rows.magnitudes)
    if descent.reached or (len(history) > goal.max_iter and not goal.with_hessian):
        solution = _solution(objective, goal, descent._replace(history=history))
    elif objective.penalty.covers_all_terms and not objective.penalty.is_smooth:
        solution = minimize_in_working_sets(problem, goal, theta, history)
    elif objective.penalty.covers_all_terms:
        solution = problem.solve(goal, problem.iterates(goal, [theta]), history)
    else:
        solution = minimize_or_separate(problem, goal, theta, history)
    relations = None if aliased is None else aliasing.relations(found)
    return solution._replace(aliased=aliased, relations=relations)


def _may_fit_rounding(objective: Objective, descent: Descent) -> bool:
    """Whether some term lies so far from zero that its rounding to float32 could leave a pivot."""
    inverse, source = descent.inverse, objective.source
    share = inverse.factor.smallest_share if isinstance(inverse, HessianInverse) else TRUSTED_PIVOT
    # Batches and partitions would need a pass to tell their types.
    if share > ROUNDED_PIVOT or (isinstance(source, Block) and not source.design.holds_float32()):
        return False
    squares = inverse.curvature.moments()[1, -1, 1:]
    # No row has a curvature above a quarter of its weight.
    roundings = (FLOAT32_EPSILON * source.outline.center) ** 2 * source.outline.class_weights.sum()
    return bool(((roundings / 4 > share * squares) & (squares > 0)).any())


def _minimize_along(
    objective: Objective, goal: Goal, solver: str, start: Floats, escape: Floats
) -> Solution:
    """Bounds that the direction `escape` leaves behind restrict no logit, and defeat a barrier.

    So the fit is made without them, and is then moved until it just meets them.
    """
    penalty = objective.penalty
    moving = (escape != 0) & (penalty.n_bounds() > 0)
    found = minimize(objective.with_penalty(penalty.without_bounds(moving)), goal, solver, start)
    assert penalty.bounds is not None
    low, high = penalty.bounds
    length = ((np.where(escape > 0, low, high) - found.theta)[moving] / escape[moving]).max()
    theta = penalty.clip(found.theta + length * escape)
    point = objective.evaluate(theta)
    # No term is left out now, since the move has given each a value.
    return found._replace(
        objective=objective, theta=theta, point=point, aliased=None, relations=None
    )


def _descend(
    objective: Objective,
    goal: Goal,
    solver: str,
    start: Floats | Point | None,
    borrowed: Curvature | None,
) -> Descent:
    is_smooth = objective.penalty.is_smooth
    if solver == "auto" and is_smooth:
        return minimize_adaptively(objective, goal, start, borrowed)
    if solver in ("auto", "proximal-newton"):
        small = None if is_smooth or start is not None else minimize_if_small(objective, goal)
        return small or minimize_proximally(objective, goal, start, borrowed)
    if not is_smooth:
        what = "an L1 penalty" if objective.penalty.bounds is None else "within bounds"
        raise ValueError(f"solver={solver!r} cannot fit {what}; use solver='auto'.")
    return run_method(SMOOTH_METHODS[solver](objective), goal, start)


def _solution(objective: Objective, goal: Goal, descent: Descent) -> Solution:
    point, proof, reached, history, inverse = descent
    factor = inverse.factor if goal.with_hessian and isinstance(inverse, HessianInverse) else None
    converged = reached or goal.accepts(proof.gap)
    return Solution(
        objective, proof.theta, point, inverse.curvature, history, proof.gap, converged, factor
    )
