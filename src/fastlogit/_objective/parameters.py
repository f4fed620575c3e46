"""θ as linear algebra sees it: its layout, its penalty, and the parameters that may not move."""

from __future__ import annotations

import numpy as np

from fastlogit._objective.likelihood import Likelihood
from fastlogit._objective.penalty import Penalty
from fastlogit._sources.nesting import Nesting
from fastlogit._typing import Floats, Indices, Mask


class Parameters:
    """The part of an `Objective` that needs no rows."""

    likelihood: Likelihood
    penalty: Penalty
    shape: tuple[int, int]  # (outputs, 1 + terms)
    size: int
    fixed: Mask | None
    sums_to_zero: bool  # whether the gauge is fixed by making each term's coefficients add up to 0
    complete_groups: tuple[tuple[int, int], ...]  # ranges of terms that add up to 1 in each row

    @property
    def nestings(self) -> tuple[Nesting, ...]:
        """Terms that add up to other terms in each row, as far as that is known."""
        return ()

    def remove_shift(self, step: Floats) -> Floats:
        """Keep a step within the gauge `sums_to_zero`, in place."""
        if self.sums_to_zero:
            by_class = step.reshape(self.shape)
            by_class -= by_class.sum(axis=0) / len(by_class)
        return step

    def held(self) -> Mask:
        """The parameters that a Newton system leaves out, so that it has one solution.

        They are the fixed ones, and those of class 0 for which no penalty fixes the gauge.
        """
        held = np.zeros(self.size, bool) if self.fixed is None else self.fixed.copy()
        if self.likelihood.has_gauge:
            held[: self.shape[1]] |= self.penalty.unpenalized()[: self.shape[1]]
        return held

    def in_held_gauge(self, theta: Floats) -> Floats:
        """A θ with the same objective, in which class 0 has no unpenalised parameter but zero."""
        return np.where(self.penalty.unpenalized(), self.likelihood.against_reference(theta), theta)

    def places(self, terms: Indices | None) -> Indices | slice:
        """Where the intercepts and these terms, or all of them, are in θ."""
        if terms is None:
            return slice(None)
        n_outputs, width = self.shape
        places = np.zeros(len(terms) + 1, np.int64)
        np.add(terms, 1, out=places[1:])
        return (
            places if n_outputs == 1 else (width * np.arange(n_outputs)[:, None] + places).ravel()
        )


def move_intercepts(values: Floats, shift: Floats) -> Floats:
    """The same logits with the centre moved by `shift`. The last axis of `values` runs over θ."""
    by_output = values.reshape(-1, len(shift) + 1).copy()
    by_output[:, 0] += (by_output[:, 1:] * shift).sum(axis=1)
    return by_output.reshape(values.shape)
