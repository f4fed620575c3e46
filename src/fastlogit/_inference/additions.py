"""The tests of adding each candidate to a model, for `add1`.

Each candidate is fitted on a design that holds only the model's terms and its own, so the time is
linear in the number of candidates.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import nan
from typing import NamedTuple

import numpy as np

from fastlogit._data.schema import Attribute
from fastlogit._data.term_picker import Part, TermPicker
from fastlogit._inference.chi_square import ChiSquare, chi_square
from fastlogit._inference.estimate import Estimate
from fastlogit._inference.estimation import estimate
from fastlogit._inference.maximum import unpenalized
from fastlogit._inference.nested import Family, Fitted, check_finished
from fastlogit._inference.refit import Refit
from fastlogit._inference.results import Results
from fastlogit._kernels.linalg import Cholesky, dot
from fastlogit._objective.curvature import ACCURATE_PIVOT, Hessian, hessian_of
from fastlogit._objective.parameters import move_intercepts
from fastlogit._sources.source import Block
from fastlogit._typing import Floats, Mask


class Addition(NamedTuple):
    """What one candidate gives. The coefficient and its error are for a candidate of one term."""

    tests: tuple[ChiSquare, ChiSquare, ChiSquare]  # Wald's, the likelihood ratio and the score test
    coef: float = nan
    std_err: float = nan


def try_each(refit: Refit, results: Results, candidates: list[int]) -> Iterator[Addition]:
    """`candidates` are attributes of the refit."""
    source, has_likelihood = refit.training.source, refit.settings.has_likelihood()
    if type(source) is not Block:  # Its terms cannot be taken apart.
        current = refit.fitted(results)
        yield from (_try_in(refit.family, current, at, has_likelihood) for at in candidates)
        return
    source.design.check_finite()
    picker, kept = TermPicker(source.design), [0]
    own: list[Part] = []
    for at in sorted(refit.present):
        _, start, stop, *_ = refit.attributes[at]
        own += picker.parts(start, stop, len(kept) - 1)
        kept += range(1 + start, 1 + stop)
    n_own = len(kept) - 1
    family = refit.family_on(source.with_design(picker.join(own, n_own)), [])
    current = refit.fitted(results, family, np.array(kept))
    screen = _Screen(refit, family, current)
    for at in candidates:
        name, start, stop, *_ = refit.attributes[at]
        added = Attribute(name, n_own, n_own + stop - start)
        design = picker.join(own + picker.parts(start, stop, n_own), added.stop)
        yield screen.add(source.with_design(design), added)


class _Screen:
    """Extends a fitted model by an attribute whose terms follow its own."""

    def __init__(self, refit: Refit, family: Family, current: Fitted) -> None:
        self.refit, self.family, self.current = refit, family, current
        self.left_out, self.has_likelihood = current.left_out(), refit.settings.has_likelihood()

    def add(self, block: Block, added: Attribute) -> Addition:
        family, current = self.family, self.current
        self.refit.settings.check_size(block.outline)
        center = block.outline.center * family.fit_intercept
        center[: added.start] = family.center
        theta = np.zeros(block.outline.shape)
        theta[:, : 1 + added.start] = current.point.theta.reshape(len(theta), -1)
        terms = np.arange(1 + added.stop) > added.start
        left_out = np.zeros(len(terms), bool)
        left_out[: 1 + added.start] = self.left_out
        if terms.any() and not (family.firth or current.separated):
            addition = self._add_if_distinct(block, center, theta.ravel(), left_out, terms)
            if addition is not None:
                return addition
        family = self.refit.family_on(block, [added])
        objective = family.objective(left_out | terms)
        point = objective.evaluate(move_intercepts(theta.ravel(), family.center - center), Hessian)
        smaller = current._replace(objective=objective, point=point)
        return _try_in(family, smaller, 0, self.has_likelihood)

    def _add_if_distinct(
        self, block: Block, center: Floats, theta: Floats, left_out: Mask, terms: Mask
    ) -> Addition | None:
        """The usual case: one Hessian shows that nothing is aliased, and gives the score test."""
        family, excluded = self.family, left_out if left_out.any() else None
        objective = unpenalized(block, center, excluded)
        start = objective.evaluate(theta, Hessian)
        held = None if objective.fixed is None else np.where(objective.fixed, -np.inf, 0.0)
        factor = Cholesky(hessian_of(start.curvature), ACCURATE_PIVOT, True, held)
        if factor.dependent or not factor.smallest_share > ACCURATE_PIVOT:
            return None
        step = factor.solve(start.gradient)
        found, solution = estimate(
            block, excluded, False, family.sampling, family.goal, center, start
        )
        check_finished(solution.converged or solution.separation is not None)
        if solution.aliased is not None:
            return None
        ratio, score = 2 * (start.value - solution.point.value), dot(start.gradient, step)
        return _addition(found, terms, *((ratio, score) if self.has_likelihood else ()))


def _try_in(family: Family, current: Fitted, at: int, has_likelihood: bool) -> Addition:
    """For any attribute of a family, of which some terms may be aliased."""
    terms = family.new_terms(current.left_out(), at)
    if not terms.any():
        untested = chi_square(nan, 0)
        return Addition((untested, untested, untested))
    larger = family.fit(current.left_out() & ~terms, current)
    assert larger.estimate is not None
    ratio = score = nan
    if has_likelihood:
        ratio, df, _ = family.likelihood_ratio(larger, current)
        score = family.score(larger, current.point.theta, df).statistic
    addition = _addition(larger.estimate, terms, ratio, score)
    return addition if family.terms([at]).sum() == 1 else Addition(addition.tests)


def _addition(larger: Estimate, terms: Mask, ratio: float = nan, score: float = nan) -> Addition:
    (positions,) = terms.nonzero()
    df, coef, std_err = larger.n_equations() * len(positions), nan, nan
    if df == 1:
        coef, std_err = larger.coefficient(int(positions[0]))
        wald = chi_square((coef / std_err) ** 2 if std_err else nan, 1)
    else:
        wald = larger.wald_of_terms(terms)
    return Addition((wald, chi_square(ratio, df), chi_square(score, df)), coef, std_err)
