"""Models that differ by whole attributes of one design, and the tests between them."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from math import nan
from typing import NamedTuple

import numpy as np

from fastlogit._data.schema import Attribute
from fastlogit._inference.aliasing import dependent, design_gram, factorize
from fastlogit._inference.constrained import minimize_subject_to
from fastlogit._inference.estimate import ChiSquare, Estimate, chi_square, estimate
from fastlogit._inference.firth import Firth
from fastlogit._inference.maximum import hessian, left_out_of, likelihood
from fastlogit._inference.sandwich import Sampling
from fastlogit._kernels.linalg import dot, multiply
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers.minimize import minimize
from fastlogit._solvers.progress import Goal, Solution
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
        self.center = source.outline.center * fit_intercept
        self.n_equations = max(1, source.outline.n_outputs - 1)

    @cached_property
    def gram(self) -> Floats:
        return design_gram(self.source, self.center)

    def terms(self, chosen: Collection[int]) -> Mask:
        terms = np.zeros(len(self.center) + 1, bool)
        for at in chosen:
            terms[1 + self.attributes[at].start : 1 + self.attributes[at].stop] = True
        return terms

    def left_out(self, present: Collection[int]) -> Mask:
        """The terms that the model of these attributes lacks, or has as aliased."""
        excluded = ~self.terms(present)
        excluded[0] = not self.fit_intercept
        return dependent(factorize(self.gram, excluded))

    def new_terms(self, left_out: Mask, at: int) -> Mask:
        """The attribute's terms that a model cannot already express."""
        terms = self.terms([at]) & left_out
        order = np.r_[np.flatnonzero(~left_out), np.flatnonzero(terms)]
        if terms.any():
            terms[order[dependent(factorize(self.gram[np.ix_(order, order)], None))]] = False
        return terms

    def removable(self, present: Collection[int]) -> list[int]:
        """A main effect stays as long as one of its interactions does."""
        needed = {parent for at in present for parent in self.attributes[at].parents}
        return [at for at in sorted(present) if at not in needed]

    def addable(self, present: Collection[int], scope: Collection[int]) -> list[int]:
        absent = (at for at in sorted(scope) if at not in present)
        return [at for at in absent if all(each in present for each in self.attributes[at].parents)]

    def df(self, larger: Mask, smaller: Mask) -> int:
        """Between the models that leave out these terms."""
        return self.n_equations * int(smaller.sum() - larger.sum())

    def _start(
        self, objective: Objective, near: Fitted | None
    ) -> tuple[Floats | None, Point | None]:
        """The optimum of a neighbour's quadratic model, with the fixed parameters at zero."""
        if near is None or near.separated:
            return None, None
        theta, information, fixed = near.point.theta, hessian(near.point), objective.fixed
        if fixed is None:
            return theta, near.point
        lost = theta * fixed
        made_up = factorize(information, fixed).solve(multiply(information, lost))
        return theta - lost + made_up, near.point

    def fit(self, left_out: Mask, near: Fitted | None) -> Fitted:
        start = self._start(likelihood(self.source, None, left_out), near)
        found, maximum = estimate(
            self.source, left_out, self.firth, self.sampling, self.goal, *start
        )
        separated = maximum.separation is not None
        _check(maximum.solution, separated)
        return Fitted(maximum.objective, maximum.solution.point, found, separated)

    def restrict(self, larger: Fitted, left_out: Mask) -> tuple[float, Floats]:
        """The likelihood-ratio statistic against a smaller model, and that model's θ."""
        smaller = likelihood(self.source, None, left_out)
        start, curved = self._start(smaller, larger)
        if self.firth:  # both models keep the larger one's penalty
            firth = Firth(larger.objective)
            value = firth.evaluate(larger.point.theta).value
            solutions = [
                minimize_subject_to(firth, self.goal, each, smaller.fixed)
                for each in (start, smaller.start())
                if each is not None
            ]
            solution = min(solutions, key=lambda each: each.point.value)
        else:
            value, goal = larger.point.value, self.goal._replace(with_hessian=False)
            solution = minimize(smaller, goal, "auto", start, curved)
        _check(solution, larger.separated)
        return 2 * (solution.point.value - value), solution.theta

    def gain(self, near: Fitted, left_out: Mask) -> float:
        """How much less deviance a neighbouring model has, without Firth's penalty or a Hessian."""
        objective = likelihood(self.source, None, left_out)
        goal = Goal(1e-11, 1e-5, self.goal.max_iter)
        solution = minimize(objective, goal, "auto", *self._start(objective, near))
        _check(solution, near.separated)
        return 2 * (near.point.value - solution.point.value)

    def likelihood_ratio(self, larger: Fitted, smaller: Fitted) -> ChiSquare:
        df = self.df(larger.left_out(), smaller.left_out())
        if self.firth:
            return chi_square(self.restrict(larger, smaller.left_out())[0], df)
        return chi_square(2 * (smaller.point.value - larger.point.value), df)

    def score(self, larger: Fitted, theta: Floats, df: int) -> ChiSquare:
        """Rao's test, at the smaller model's θ."""
        if self.firth:
            return chi_square(nan, df)
        point = larger.objective.evaluate(theta, "full")
        step = factorize(hessian(point), larger.objective.fixed).solve(point.gradient)
        return chi_square(dot(point.gradient, step), df)


def _check(solution: Solution, separated: bool) -> None:
    if not (solution.converged or separated):
        warn(
            "A refit stopped short of its optimum, so its test may be wrong. Raise max_iter, or "
            "look for columns that nearly repeat others.",
            ConvergenceWarning,
        )
