"""The last checks of a fit whose decrement is small enough, for rows that are all but certain.

Such a row has a loss near e^-m, which a quadratic describes for about one logit. A step that
promises next to nothing may throw it to the wrong side. And if it holds a huge value, such as
999999999, its curvature hides what all other rows have to gain from that column.
"""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from fastlogit._kernels.linalg import is_slight
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.l1 import L1
from fastlogit._solvers.outliers import TROUBLESOME, inflation_at, swamps_the_rest
from fastlogit._solvers.progress import VALUE_NOISE
from fastlogit._typing import Floats, Mask

QUICK_FIT = 8  # points
SLIGHT = 0.1  # a move, as a share of its coefficient
LENGTHS = [2.0**power for power in range(11)]  # they add up to where e^-m underflows

# "improvable": the fit should go on from θ. "undecided": rounding hides whether it could.
Verdict: TypeAlias = 'tuple[Literal["optimal", "improvable", "undecided"], Floats]'


def audit(
    objective: Objective,
    point: Point,
    last: Floats | None,
    curved: Point,
    first: Point,
    n_points: int,
    tolerance: float,
) -> Verdict:
    """`last` is a Newton step past `point`, if the method has one.

    The decrement rests on the curvature at `curved`. That at `first` is the fit's earliest.
    """
    inflation = inflation_at(objective, curved)
    width = objective.shape[1]
    quick = (
        last is not None and n_points <= QUICK_FIT and is_slight(point.theta, last, width, SLIGHT)
    )
    if last is not None and quick and inflation is None:
        return "optimal", last
    penalty, theta, start, suspects = L1(objective), point.theta, None, None
    if inflation is not None:
        # Whatever the rows' curvature, the ridge keeps the gain below slope² / l2.
        suspects = (inflation != 0) & (penalty.subgradient(point) ** 2 > tolerance * objective.l2)
        suspects = suspects if suspects.any() else None
    if last is not None and quick and suspects is None:
        theta = last
    elif last is not None:
        after = objective.evaluate(last, None if suspects is None else "diagonal")
        if penalty.value(after) <= (1 + VALUE_NOISE) * penalty.value(point):
            theta, start = last, after
    if suspects is not None:
        assumed = _diagonal(objective, curved)
        if start is None:
            start = objective.evaluate(theta, "diagonal")
        else:  # the step was a first probe
            suspects &= _diagonal(objective, start) < assumed / 2
        end = _probe(objective, penalty, start, suspects, tolerance)
        remaining = _diagonal(objective, end)
        # Under separation, all the curvature goes.
        if (suspects & (remaining < assumed / 8) & (remaining > 1e-200)).any():
            return "improvable", end.theta
    seen = [each for each in (inflation, inflation_at(objective, first)) if each is not None]
    if any(each.max() > TROUBLESOME for each in seen) and swamps_the_rest(objective):
        return "undecided", theta
    return "optimal", theta


def _probe(
    objective: Objective, penalty: L1, point: Point, suspects: Mask, tolerance: float
) -> Point:
    """Push each suspect downhill, ever further, while its curvature fades and nothing is lost."""
    value = penalty.value(point)
    highest = value + max(tolerance, VALUE_NOISE * value)
    slope, diagonal = penalty.subgradient(point), _diagonal(objective, point)
    signs = np.sign(slope)
    for length in LENGTHS:
        suspects = suspects & (signs * slope > 0) & (diagonal > 0)
        if not suspects.any():
            break
        step = np.divide(slope, diagonal, out=np.zeros(objective.size), where=suspects)
        further = objective.evaluate(point.theta - length * step, "diagonal")
        if not penalty.value(further) <= highest:
            break
        point, before = further, diagonal
        slope, diagonal = penalty.subgradient(point), _diagonal(objective, point)
        suspects &= diagonal < before / 2
    return point


def _diagonal(objective: Objective, point: Point) -> Floats:
    found: Floats = objective.moments(point)[1].ravel() + objective.ridge
    return found
