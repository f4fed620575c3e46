"""The likelihood-ratio test of two fits, which must be nested and on the same rows."""

from __future__ import annotations

from math import isclose
from typing import Any

import numpy as np

from fastlogit._data.tables import preview
from fastlogit._inference.estimate import ChiSquare, chi_square
from fastlogit._inference.results import Results


def compare_fits(small: Results, large: Results) -> ChiSquare:
    """They may come in either order."""
    for model in (small, large):
        if model.estimate.penalized_loss is not None:
            raise ValueError("Two Firth fits have different penalties. Use drop1 or add1.")
    small, large = sorted((small, large), key=lambda model: model.estimate.n_parameters())
    if cause := _difference_in_rows(small, large):
        raise ValueError(f"The models were fitted on different rows: {cause}.")
    inner, outer = small.estimate, large.estimate
    lacking = [name for key, name in _attributes(small).items() if key not in _attributes(large)]
    if lacking and small.schema.feature_names and large.schema.feature_names:
        raise ValueError(f"The models are not nested: the larger one lacks {preview(lacking)}.")
    df = outer.n_parameters() - inner.n_parameters()
    if not df:
        raise ValueError("The models are not nested: they have equally many parameters.")
    same_columns = small.schema.n_features == large.schema.n_features
    if (lacking and same_columns) or outer.loss > inner.loss + 1e-9 * inner.null_loss:
        raise ValueError("The models are not nested. Compare their aic_ or bic_ instead.")
    added = [name for key, name in _attributes(large).items() if key not in _attributes(small)]
    subject = ", ".join(added) if added and not lacking else "the larger model"
    return chi_square(2 * (inner.loss - outer.loss), df, f"Likelihood-ratio test of {subject}")


def _attributes(model: Results) -> dict[frozenset[Any], str]:
    """The names of those with an estimate, by the columns that they are made of."""
    attributes, estimated = model.schema.attributes(), ~model.estimate.left_out()
    schema, excluded = model.schema, model.estimate.excluded
    operands = schema.operands()
    found = {frozenset[Any](): "intercept"} if estimated[0] else {}
    for each in attributes:
        if excluded is None or not excluded[1 + each.start : 1 + each.stop].any():
            # Two spellings of one function, such as log(x) and np.log(x), have the same transform.
            crossed = [
                (operands[schema.column_of(at)].name, operands[at].transform)
                for at in each.operands
            ]
            found[frozenset([*crossed, len(crossed)])] = each.name
    return found


def _difference_in_rows(small: Results, large: Results) -> str | None:
    inner, outer = small.estimate, large.estimate
    if inner.n_rows != outer.n_rows:
        return f"one has {inner.n_rows:,} and the other {outer.n_rows:,}"
    if inner.baseline != outer.baseline:
        return "their targets or baselines differ"
    in_memory = None not in (inner.checksum, outer.checksum)
    if small.classes.tolist() != large.classes.tolist() or (
        in_memory and inner.checksum != outer.checksum
    ):
        return "their targets or weights differ, or are in another order"
    if not np.allclose(small.class_weights, large.class_weights, rtol=1e-10, atol=0):
        return "their targets or weights differ"
    if inner.has_offset != outer.has_offset or (
        inner.left_out()[0] == outer.left_out()[0]
        and not isclose(inner.null_loss, outer.null_loss, rel_tol=1e-9)
    ):
        return "their offsets differ"
    # A numeric column's centre comes from its values in a few rows at fixed places.
    centers = [
        {
            each.name: model.estimate.center[each.start]
            for each in model.schema.main_features()
            if each.levels is None and model.estimate.center[each.start]
        }
        for model in (small, large)
    ]
    named = small.schema.feature_names and large.schema.feature_names
    by_position = len(centers[1]) == large.schema.n_features  # a sparse column may have no centre
    for name, value in centers[0].items() if in_memory else ():
        others = [centers[1].get(name, value)] if named else list(centers[1].values())
        if (named or by_position) and not np.isclose(others, value, rtol=1e-6, atol=0).any():
            return f"the larger one has no column with the values of {name!r}"
    return None
