"""Terms that are linear combinations of earlier ones, and so have no estimate of their own."""

from __future__ import annotations

import numpy as np

from fastlogit._objective.grouped_aliasing import GroupedVariations
from fastlogit._objective.null_space import NullSpace, Variations, as_design, magnitudes_of
from fastlogit._objective.pairs import pairs_of
from fastlogit._objective.parameters import Parameters, move_intercepts
from fastlogit._objective.shared_codes import DesignVariations
from fastlogit._sources.grouped import GroupedSource
from fastlogit._sources.source import Source
from fastlogit._typing import Floats, Indices, Mask

# Columns stored as float32 repeat each other only to about this share, so a term with a smaller
# part in a relation is there only by rounding.
LEAST_PART = 1e-7


class Aliasing:
    """Tells the aliased terms of any model on these rows. Masks cover the intercept and terms.

    "Earlier" follows `order`, a list of the intercept and all terms, or else the design. With
    groups, a term is aliased if earlier ones match it within them.
    """

    rows: Variations

    def __init__(self, source: Source, center: Floats, order: Indices | None = None) -> None:
        self.order = np.arange(len(center) + 1) if order is None else order
        if isinstance(source, GroupedSource):
            self.center, self.rows = center, GroupedVariations(source)
        else:
            magnitudes = magnitudes_of(source)
            self.center = magnitudes.safe_center(center)
            pairs = pairs_of(source, self.center).then(as_design)
            self.rows = DesignVariations(pairs, self.center, magnitudes)

    def among(self, left_out: Mask, last: Mask | None = None) -> NullSpace:
        """The aliased terms of the model that lacks those `left_out`, and then gains the `last`."""
        order = self.order[~left_out[self.order]]
        if last is not None:
            order = np.append(order, np.flatnonzero(last))
        return self.rows.null_space(order)

    def in_objective(self, objective: Parameters) -> tuple[NullSpace, Floats | None]:
        """The aliased terms among those without a penalty, which a fit can do without.

        A bounded term is one only if the terms that stand in for it have no bounds themselves.
        Also returns a direction, if one is seen, that changes no logit and takes several terms
        away from their bounds. Raising a full set of dummies against the intercept is one.
        """
        penalty, last_output = objective.penalty, slice(-objective.shape[1], None)
        candidates = (penalty.unpenalized() & ~objective.held())[last_output]
        bounded = candidates & ~penalty.free()[last_output]
        directions, dependent = self.among(~candidates | bounded, bounded)
        needed = np.count_nonzero(directions[:, bounded], axis=1) > 1
        dependent[np.flatnonzero(dependent)[needed]] = False
        signed = (sign * each for each in directions[needed] for sign in (1, -1))
        escape = next((each for each in signed if not penalty.blocks(each)[each != 0].any()), None)
        return NullSpace(directions[~needed], dependent), escape

    def relations(self, aliased: NullSpace) -> Floats:
        """For each aliased term, a d with x · d = 0 in every row x, on the columns as given.

        With groups, x · d is only the same within each. It is scaled so that the parts of x · d
        add up to about 1 in size, in a typical row.
        """
        raw = move_intercepts(aliased.directions, -self.center)
        parts = np.abs(raw) * self.rows.magnitudes.typical
        sizes = parts.sum(axis=1, keepdims=True)
        return np.where(parts > LEAST_PART * sizes, raw / sizes, 0.0)


def without_aliased(theta: Floats, aliased: NullSpace) -> Floats:
    """The θ that gives the same logits with the aliased terms at zero."""
    by_output = theta.reshape(-1, len(aliased.dependent))
    moves = np.einsum("ka,ap->kp", by_output[:, aliased.dependent], aliased.directions)
    moved: Floats = np.where(aliased.dependent, 0.0, by_output - moves).ravel()
    return moved
