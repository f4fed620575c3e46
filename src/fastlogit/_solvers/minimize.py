"""The one way into the solvers."""

from __future__ import annotations

from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.adaptive import minimize_adaptively
from fastlogit._solvers.bfgs import Bfgs
from fastlogit._solvers.conjugate_gradient import ConjugateGradient
from fastlogit._solvers.descent import descend
from fastlogit._solvers.gradient_descent import GradientDescent
from fastlogit._solvers.lbfgs import Lbfgs
from fastlogit._solvers.method import Method
from fastlogit._solvers.newton import Newton
from fastlogit._solvers.progress import Goal, Solution
from fastlogit._solvers.proximal_newton import minimize_with_l1
from fastlogit._typing import Floats

SMOOTH_METHODS: dict[str, type[Method]] = {
    "gd": GradientDescent,
    "cg": ConjugateGradient,
    "bfgs": Bfgs,
    "lbfgs": Lbfgs,
    "newton": Newton,
}
SOLVERS = ("auto", *SMOOTH_METHODS, "proximal-newton")


def minimize(
    objective: Objective,
    goal: Goal,
    solver: str = "auto",
    start: Floats | None = None,
    curved: Point | None = None,
) -> Solution:
    """Minimise, from `start` if given. `curved` lends the curvature of a nearby problem."""
    if not (objective.l1 or objective.l2):
        goal = Goal(*goal[:-1], least_value=1e-4 * objective.null_value())
    if solver == "proximal-newton" or (objective.l1 and solver == "auto"):
        return minimize_with_l1(objective, goal, start)
    if objective.l1:
        raise ValueError(f"solver={solver!r} cannot fit an L1 penalty; use solver='auto'.")
    if solver == "auto":
        return minimize_adaptively(objective, goal, start, curved)
    method = SMOOTH_METHODS[solver](objective, goal)
    point = objective.evaluate(objective.start() if start is None else start, method.kind)
    return descend(method, point, cold=start is None)
