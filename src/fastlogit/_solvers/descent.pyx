"""The loop that all smooth methods share: a step, a verdict, a line search.

It is compiled because on small data the loop would otherwise cost as much as the passes.
"""

from libc.math cimport INFINITY

from fastlogit._kernels.linalg import dot
from fastlogit._objective.curvature import Hessian
from fastlogit._solvers.costs import is_costly
from fastlogit._solvers.goal import Descent
from fastlogit._solvers.line_search import search_line

# Where the classes nearly separate, most rows have next to no curvature and steps overshoot. Once
# the line search cuts a step to `OVERSHOOT` of itself, the rows are lent some curvature; see
# `damp_curvature` in the kernels. The figures come from trials on the sweep's problems.
cdef double OVERSHOOT = 0.05
cdef double DAMPING = 300  # times the decrement for each unit of weight
cdef double MOST_DAMPING = 0.1
cdef double NEAR = 1e-4  # a decrement below this share of the value needs no damping


def descend(method, point, goal, stopping, bint cold=False):
    """Minimise from `point`, which is the fit without any term if `cold`."""
    cdef double decrement, length, restarted_at = INFINITY, damping = 0
    cdef bint exact, was_cut = False, has_overshot = False
    cdef Py_ssize_t max_iter = goal.max_iter
    objective, history = method.objective, [point.value]
    while True:
        direction, inverse, kind = method.step(point)
        decrement = dot(point.gradient, direction)
        verdict = stopping.judge(point, inverse, decrement)
        if verdict is not None:
            if verdict.wanted is None:
                return Descent(point, verdict.proof, verdict.reached, history, inverse)
            point, damping = objective.evaluate(point.theta, verdict.wanted), 0
            continue
        if len(history) > max_iter:
            break
        exact = type(point.curvature) is Hessian and not point.curvature.damping
        length = fisher_length(objective, decrement) if cold and exact else 1.0
        found, cold = None, False
        if 0 < decrement < INFINITY:
            # After a step was cut, the next trial is likely to be refused too.
            found, length = search_line(
                objective, point, direction, decrement, length, method.slope_share,
                None if was_cut and is_costly(objective, kind) else kind, damping,
            )
        if found is None:
            if point.value >= restarted_at:
                break
            restarted_at = point.value
            point, damping = objective.evaluate(point.theta, method.restart()), 0
            continue
        was_cut, has_overshot = length < 0.9, has_overshot or length < OVERSHOOT
        if has_overshot or inverse.curvature.damping:
            has_overshot, damping = True, damping_for(objective, decrement, found.value)
        if kind is not None and found.curvature is None:
            found = objective.evaluate(found.theta, kind, None, damping)
        point = found
        history.append(point.value)
        if goal.report:
            goal.report(point.value)
    return Descent(point, stopping.last_proof(point, inverse), False, history, inverse)


cdef double total_freedom(objective):
    """The weight of all rows, times the number of equations."""
    return sum(objective.source.outline.class_weights.tolist()) * objective.likelihood.n_equations


cdef double damping_for(objective, double decrement, double value):
    """It fades with what is left to gain. Without a ridge, long steps are how separation shows."""
    if not objective.penalty.has_ridge or decrement < NEAR * value:
        return 0
    return min(DAMPING * min(decrement, value) / total_freedom(objective), MOST_DAMPING)


cdef double fisher_length(objective, double decrement):
    """The first Newton step is least squares; over 1 - R², it is Fisher's discriminant."""
    return 1 / (1 - min(decrement / total_freedom(objective), 0.75))
