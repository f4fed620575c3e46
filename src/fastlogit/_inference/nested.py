"""Models that differ by whole attributes of one design, and the tests between them."""

from __future__ import annotations

from collections.abc import Collection
from math import nan
from typing import NamedTuple

import numpy as np

from fastlogit._data.schema import Attribute
from fastlogit._inference.chi_square import ChiSquare, chi_square
from fastlogit._inference.estimate import Estimate
from fastlogit._inference.estimation import estimate
from fastlogit._inference.maximum import left_out_of, unpenalized
from fastlogit._inference.sandwich import Sampling
from fastlogit._kernels.linalg import dot, multiply
from fastlogit._objective.aliasing import Aliasing
from fastlogit._objective.curvature import Curvature, Hessian, hessian_of
from fastlogit._objective.firth import Firth
from fastlogit._objective.information import factor_information
from fastlogit._objective.likelihood import likelihood_of
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.constrained import minimize_subject_to
from fastlogit._solvers.goal import Goal
from fastlogit._solvers.minimize import minimize
from fastlogit._sources.source import Source
from fastlogit._typing import Floats, Mask
from fastlogit._warnings import ConvergenceWarning, warn


class Fitted(NamedTuple):
    objective: Objective  # without a penalty; what is excluded or aliased is fixed
    point: Point  # with the Hessian over the whole design
    estimate: Estimate | None  # None for a model whose covariance is in another layout
    separated: bool

    def left_out(self) -> Mask:
        return left_out_of(self.objective)


class Family:
    """The models that some attributes of a design make."""

    def __init__(
        self,
        source: Source,
        attributes: list[Attribute],
        fit_intercept: bool,
        firth: bool,
        sampling: Sampling,
        goal: Goal,
    ) -> None:
        self.source, self.attributes, self.fit_intercept = source, attributes, fit_intercept
        self.firth, self.sampling, self.goal = firth, sampling, goal
        self.aliasing = Aliasing(source, source.outline.center * fit_intercept)
        # This centre costs no row its digits, so no fit moves it, and all θ can be compared.
        self.center = self.aliasing.center
        self.n_equations = likelihood_of(source.outline.n_outputs).n_equations

    def objective(self, left_out: Mask) -> Objective:
        return unpenalized(self.source, self.center, left_out)

    def terms(self, chosen: Collection[int]) -> Mask:
        terms = np.zeros(len(self.center) + 1, bool)
        for at in chosen:
            terms[1 + self.attributes[at].start : 1 + self.attributes[at].stop] = True
        return terms

    def left_out(self, present: Collection[int]) -> Mask:
        """The terms that the model of these attributes lacks, or has as aliased."""
        excluded = ~self.terms(present)
        excluded[0] = not self.fit_intercept
        return excluded | self.aliasing.among(excluded).dependent

    def new_terms(self, left_out: Mask, at: int) -> Mask:
        """The attribute's terms that a model cannot already express."""
        terms = self.terms([at]) & left_out
        return terms & ~self.aliasing.among(left_out, terms).dependent if terms.any() else terms

    def removable(self, present: Collection[int]) -> list[int]:
        """A main effect stays as long as one of its interactions does."""
        needed = {parent for at in present for parent in self.attributes[at].parents}
        return [at for at in sorted(present) if at not in needed]

    def df(self, larger: Mask, smaller: Mask) -> int:
        """Between the models that leave out these terms."""
        return self.n_equations * int(smaller.sum() - larger.sum())

    def _start(
        self, objective: Objective, near: Fitted | None
    ) -> tuple[Floats | None, Curvature | None]:
        """The optimum of a neighbour's quadratic model, with the fixed parameters at zero."""
        if near is None or near.separated:
            return None, None
        theta, curvature = near.point.theta, near.point.curvature
        if objective.fixed is None:
            return theta, curvature
        lost = theta * objective.fixed
        pull = multiply(hessian_of(curvature), lost)
        return theta - lost + factor_information(objective, near.point).solve(pull), curvature

    def fit(self, left_out: Mask, near: Fitted | None) -> Fitted:
        start = self._start(self.objective(left_out), near)
        found, solution = estimate(
            self.source, left_out, self.firth, self.sampling, self.goal, self.center, *start
        )
        separated = solution.separation is not None
        check_finished(solution.converged or separated)
        return Fitted(
            objective=solution.objective, point=solution.point, estimate=found, separated=separated
        )

    def restrict(self, larger: Fitted, left_out: Mask) -> tuple[float, Floats]:
        """The likelihood-ratio statistic against a smaller model, and that model's θ."""
        if not self.firth:
            return self._refit(larger, left_out, self.goal._replace(with_hessian=False))
        # Both models keep the larger one's penalty.
        smaller, firth = self.objective(left_out), Firth(larger.objective)
        fits = [
            minimize_subject_to(firth, self.goal, start, smaller.fixed)
            for start in (self._start(smaller, larger)[0], smaller.start())
            if start is not None
        ]
        point, converged, _ = min(fits, key=lambda fit: fit[0].value)
        check_finished(converged)
        return 2 * (point.value - firth.evaluate(larger.point.theta).value), point.theta

    def gain(self, near: Fitted, left_out: Mask) -> float:
        """How much less deviance a neighbouring model has, without Firth's penalty or a Hessian."""
        goal = Goal(relative=1e-11, absolute=1e-5, max_iter=self.goal.max_iter)
        return -self._refit(near, left_out, goal)[0]

    def _refit(self, near: Fitted, left_out: Mask, goal: Goal) -> tuple[float, Floats]:
        """How much more deviance a neighbouring model has, and its θ."""
        objective = self.objective(left_out)
        solution = minimize(objective, goal, "auto", *self._start(objective, near))
        check_finished(solution.converged or solution.separation is not None)
        return 2 * (solution.point.value - near.point.value), solution.theta

    def likelihood_ratio(self, larger: Fitted, smaller: Fitted) -> ChiSquare:
        df = self.df(larger.left_out(), smaller.left_out())
        if self.firth:
            return chi_square(self.restrict(larger, smaller.left_out())[0], df)
        return chi_square(2 * (smaller.point.value - larger.point.value), df)

    def score(self, larger: Fitted, theta: Floats, df: int) -> ChiSquare:
        """Rao's test, at the smaller model's θ."""
        if self.firth:
            return chi_square(nan, df)
        point = larger.objective.evaluate(theta, Hessian)
        step = factor_information(larger.objective, point).solve(point.gradient)
        return chi_square(dot(point.gradient, step), df)


def addable(
    attributes: list[Attribute], present: Collection[int], scope: Collection[int]
) -> list[int]:
    """An interaction enters only after its main effects."""
    absent = (at for at in sorted(scope) if at not in present)
    return [at for at in absent if all(each in present for each in attributes[at].parents)]


def check_finished(is_finished: bool) -> None:
    if not is_finished:
        warn(
            "A refit stopped short of its optimum, so its test may be wrong. Raise max_iter, or "
            "look for columns that nearly repeat others.",
            ConvergenceWarning,
        )
