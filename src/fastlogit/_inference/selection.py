"""Stepwise selection of whole attributes."""

from __future__ import annotations

from collections.abc import Iterator
from math import log
from typing import NamedTuple

import numpy as np

from fastlogit._inference.chi_square import ChiSquare, chi_square
from fastlogit._inference.nested import Family, Fitted, addable
from fastlogit._inference.steps import Steps


class _Move(NamedTuple):
    rank: tuple[float, ...]  # the lowest is taken
    attribute: int
    test: ChiSquare


class Stepwise:
    """By AIC or BIC it takes the best move of either kind. By a test, drops come first."""

    def __init__(self, family: Family, criterion: str, p_enter: float, p_remove: float) -> None:
        self.family, self.criterion = family, criterion
        self.p_enter, self.p_remove = p_enter, p_remove

    def run(
        self,
        direction: str,
        present: frozenset[int],
        scope: frozenset[int],
        keep: frozenset[int],
        near: Fitted | None,
    ) -> tuple[frozenset[int], Steps]:
        family = self.family
        current = family.fit(family.left_out(present), near)
        assert current.estimate is not None
        # What the criterion charges for each parameter; None for a test.
        price = {"aic": 2.0, "bic": log(current.estimate.n_obs)}.get(self.criterion)
        seen, names, figures = {present}, [], []
        while True:
            moves: list[_Move] = []
            if direction != "forward":
                allowed = [at for at in family.removable(present) if at not in keep]
                moves += self._drops(
                    current, present, [at for at in allowed if present - {at} not in seen], price
                )
            if direction != "backward" and (price is not None or not moves):
                allowed = [
                    at
                    for at in addable(family.attributes, present, scope)
                    if present | {at} not in seen
                ]
                moves += self._adds(current, allowed, price)
            if not moves:
                break
            _, at, test = min(moves, key=lambda move: move.rank)
            present ^= {at}
            seen.add(present)
            current = family.fit(family.left_out(present), current)
            assert current.estimate is not None
            criteria = (current.estimate.criterion(name) for name in ("aic", "bic"))
            names.append(family.attributes[at].name)
            figures.append([at in present, test.df, test.statistic, test.p_value, *criteria])
        by = {"wald": "Wald tests", "lr": "likelihood-ratio tests"}.get(self.criterion)
        method = f"{direction.replace('both', 'both ways')} by {by or self.criterion.upper()}"
        return present, Steps(
            method=method, attributes=names, figures=np.array(figures, float).reshape(-1, 6)
        )

    def _drops(
        self, current: Fitted, present: frozenset[int], allowed: list[int], price: float | None
    ) -> Iterator[_Move]:
        family, left_out = self.family, current.left_out()
        assert current.estimate is not None
        for at in reversed(allowed):
            if left_out[family.terms([at])].all():  # wholly aliased
                yield _Move((-np.inf,), at, chi_square(0, 0))
                return
        for at in allowed:
            terms = family.terms([at])
            if self.criterion == "wald":
                test = self._wald(current, at)
            elif family.firth:
                smaller = left_out | terms
                test = chi_square(
                    family.restrict(current, smaller)[0], family.df(left_out, smaller)
                )
            else:
                # Terms that were aliased with this attribute come back without it.
                smaller = family.left_out(present - {at})
                test = chi_square(-family.gain(current, smaller), family.df(left_out, smaller))
            if not test.df:
                yield _Move((-np.inf,), at, test)
            elif price is not None and test.statistic < price * test.df:
                yield _Move((test.statistic - price * test.df,), at, test)
            elif price is None and test.p_value > self.p_remove:
                yield _Move((-test.p_value,), at, test)

    def _adds(self, current: Fitted, allowed: list[int], price: float | None) -> Iterator[_Move]:
        family, left_out = self.family, current.left_out()
        for at in allowed:
            terms = family.new_terms(left_out, at)
            if not terms.any():
                continue
            larger = left_out & ~terms
            if self.criterion == "wald":
                test = self._wald(family.fit(larger, current), at)
            elif family.firth:
                test = family.likelihood_ratio(family.fit(larger, current), current)
            else:
                test = chi_square(family.gain(current, larger), family.df(larger, left_out))
            if price is not None and test.statistic > price * test.df:
                yield _Move((price * test.df - test.statistic,), at, test)
            elif price is None and test.p_value < self.p_enter:
                yield _Move((test.p_value, test.df - test.statistic), at, test)  # p may round to 0

    def _wald(self, fitted: Fitted, at: int) -> ChiSquare:
        assert fitted.estimate is not None
        test = fitted.estimate.wald_of_terms(self.family.terms([at]))
        if test.statistic != test.statistic:
            cause = "there are too few clusters for its terms"
            if fitted.separated:
                cause = "of separation. Use criterion='lr', or Logit(firth=True)"
            name = self.family.attributes[at].name
            raise ValueError(f"{name!r} has no Wald test, because {cause}.")
        return test
