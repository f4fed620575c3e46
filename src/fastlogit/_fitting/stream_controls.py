"""`standardize`, `penalty_factor` and `bounds` as a stream holds them, while its terms grow."""

from __future__ import annotations

from math import inf

import numpy as np

from fastlogit._data.growth import grow_for_additions
from fastlogit._data.schema import Schema
from fastlogit._fitting.controls import NO_CONTROLS, numeric_terms, scales_of
from fastlogit._kernels.row_reader import Additions
from fastlogit._solvers.sgd.stream import SCALE, Rule
from fastlogit._typing import Floats


def stream_controls(
    rule: Rule, schema: Schema, n_outputs: int, scales: Floats | None
) -> Floats | None:
    """`Stream.controls`, given any scales of the terms. None if they would change nothing."""
    if rule.controls is None and scales is None:
        return None
    factors, ones, bounds = (rule.controls or NO_CONTROLS).by_term(
        schema, n_outputs, bool(rule.l1 or rule.l2)
    )
    low, high = (-inf * ones, inf * ones) if bounds is None else bounds
    controls = np.array([factors[1:], ones[1:] if scales is None else scales, low[1:], high[1:]])
    return None if rule.controls is None and (controls[SCALE] == 1).all() else controls


def term_scales(schema: Schema, spreads: Floats) -> Floats:
    """For `standardize`, from each term's standard deviation."""
    return scales_of(numeric_terms(schema)[1:], spreads)


class NewTermControls:
    """Gives the controls of a term that `additions` has gained, for `Learner.resize`.

    They are the same for all of a product's new terms, so only its first takes time.
    """

    def __init__(self, rule: Rule, schema: Schema, n_outputs: int, additions: Additions) -> None:
        self.rule, self.schema, self.n_outputs, self.additions = rule, schema, n_outputs, additions
        self.by_product: dict[int, Floats] = {}

    def __call__(self, term: int, product: int) -> Floats:
        if product not in self.by_product:
            schema, moved = grow_for_additions(self.additions, self.schema)
            assert moved is not None
            found = stream_controls(self.rule, schema, self.n_outputs, None)
            as_given = np.array([1, 1, -inf, inf])
            self.by_product[product] = as_given if found is None else found[:, moved[term]].copy()
        return self.by_product[product]
