"""The likelihood-ratio test of two fits, which must be nested and on the same rows."""

from __future__ import annotations

from collections.abc import Collection
from itertools import combinations, permutations
from math import isclose

import numpy as np

from fastlogit._data.tables import preview
from fastlogit._data.transforms import Step, Transform
from fastlogit._inference.chi_square import ChiSquare, chi_square
from fastlogit._inference.results import Results

# An attribute, as the column's name and the transform of each operand. The intercept has none.
Operands = frozenset[tuple[str, Transform]]


def compare_fits(small: Results, large: Results) -> ChiSquare:
    """They may come in either order."""
    for model in (small, large):
        if model.estimate.penalized_loss is not None:
            raise ValueError("Two Firth fits have different penalties. Use drop1 or add1.")
    small, large = sorted((small, large), key=lambda model: model.estimate.n_parameters())
    if cause := _difference_in_rows(small, large):
        raise ValueError(f"The models were fitted on different rows: {cause}.")
    inner, outer = small.estimate, large.estimate
    fewer, more = _attributes(small), _attributes(large)
    lacking = [name for key, name in fewer.items() if not _is_spanned(key, more)]
    if lacking and small.schema.feature_names and large.schema.feature_names:
        raise ValueError(f"The models are not nested: the larger one lacks {preview(lacking)}.")
    df = outer.n_parameters() - inner.n_parameters()
    if not df:
        raise ValueError("The models are not nested: they have equally many parameters.")
    same_columns = small.schema.n_features == large.schema.n_features
    if (lacking and same_columns) or outer.loss > inner.loss + 1e-9 * inner.null_loss:
        raise ValueError("The models are not nested. Compare their aic_ or bic_ instead.")
    added = [name for key, name in more.items() if key not in fewer]
    subject = ", ".join(added) if added and fewer.keys() <= more.keys() else "the larger model"
    return chi_square(2 * (inner.loss - outer.loss), df, f"Likelihood-ratio test of {subject}")


def _attributes(model: Results) -> dict[Operands, str]:
    """The names of those with an estimate, by the columns that they are made of."""
    attributes, estimated = model.schema.attributes(), ~model.estimate.left_out()
    schema, excluded = model.schema, model.estimate.excluded
    operands = schema.operands()
    found = {Operands(): "intercept"} if estimated[0] else {}
    for each in attributes:
        if excluded is None or not excluded[1 + each.start : 1 + each.stop].any():
            # Two spellings of one function, such as log(x) and np.log(x), have the same transform.
            crossed = [
                (operands[schema.column_of(at)].name, operands[at].transform or Transform())
                for at in each.operands
            ]
            if len(crossed) == 2 and crossed[0] == crossed[1]:  # x:x is the square of x.
                name, transform = crossed[0]
                crossed = [
                    (name, transform._replace(steps=(*transform.steps, Step("power", (2,)))))
                ]
            found[frozenset(crossed)] = each.name
    return found


def _is_spanned(attribute: Operands, others: Collection[Operands]) -> bool:
    """Whether a model of the `others` can give any effect that this attribute can.

    That is so for x within `ns(x, 4)`, but only up to a constant. So the model also needs the
    intercept or, for a cross, what remains of the cross without that operand.
    """
    if attribute in others:
        return True
    names = sorted(name for name, _ in attribute)
    for other in others:
        if names != sorted(name for name, _ in other):
            continue
        inner, outer = list(attribute - other), other - attribute
        is_finer = any(
            all(a[0] == b[0] and a[1].spans(b[1]) for a, b in zip(order, inner, strict=True))
            for order in permutations(outer)
        )
        margins = (
            other.difference(dropped)
            for count in range(len(outer))
            for dropped in combinations(outer, count + 1)
        )
        if is_finer and all(margin in others for margin in margins):
            return True
    return any(
        all(_is_spanned(each, others) for each in _powers_in(attribute, operand))
        for operand in attribute
        if operand[1].polynomials and not operand[1].breaks
    )


def _powers_in(attribute: Operands, operand: tuple[str, Transform]) -> list[Operands]:
    """The attribute with each power of a polynomial operand in its place, from the zeroth on."""
    (name, polynomial), rest = operand, attribute - {operand}
    higher = [(Step("power", (degree,)),) for degree in range(2, polynomial.width + 1)]
    return [rest] + [rest | {(name, Transform(polynomial.steps + last))} for last in [(), *higher]]


def _difference_in_rows(small: Results, large: Results) -> str | None:
    inner, outer = small.estimate, large.estimate
    if inner.n_rows != outer.n_rows:
        return f"one has {inner.n_rows:,} and the other {outer.n_rows:,}"
    groupings = [each.grouping and each.grouping._replace(columns=()) for each in (inner, outer)]
    if groupings[0] != groupings[1]:
        return "their strata or absorbed groups differ"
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
