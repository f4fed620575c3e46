"""How much each input column moves a model's logit, for scikit-learn's selectors."""

from __future__ import annotations

import numpy as np

from fastlogit._data.schema import Schema
from fastlogit._typing import Floats


def term_spreads(moments: Floats, center: Floats) -> tuple[Floats, Floats]:
    """Each term's mean and variance, shaped (outputs, terms), from `Objective.moments`."""
    sums, squares = moments[:, :, 1:] / np.maximum(moments[0, :, :1], 1e-300)
    return center + sums, np.maximum(squares - sums**2, 0)


def column_importances(schema: Schema, coef: Floats, means: Floats, variances: Floats) -> Floats:
    """For each column, the root of the summed variances of what its products add to the logits.

    A cross counts for each of its columns. Correlations between products are left out, as they are
    in a standardised coefficient, which is what a plain column's importance is.
    """
    by_term: Floats = (coef**2 * variances).sum(axis=0)
    if schema.is_plain:
        return np.sqrt(by_term)
    variables, totals = schema.encoding.variables, np.zeros(schema.n_features)
    for start, stop, crossed, *_ in schema.encoding.products:
        variance = by_term[start:stop].sum()
        if stop - start > 1 and all(variables[at].kind != "list" for at in crossed):
            # A row holds only one of these terms, so the covariance of two is minus their means'
            # product.
            shares = coef[:, start:stop] * means[:, start:stop]
            variance += (shares**2).sum() - (shares.sum(axis=1) ** 2).sum()
        totals[list({variables[at].column for at in crossed})] += max(variance, 0)
    return np.sqrt(totals)
