"""What the functions of a formula learn from the rows: knots, edges and polynomials.

As in R, each row counts once, whatever its weight. Missing values do not count.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce
from math import log10

import numpy as np

from fastlogit._data.formulas import Basis, Operand
from fastlogit._data.quantiles import Pass, find_quantiles
from fastlogit._data.transforms import Transform, natural_spline, orthogonal_polynomials
from fastlogit._data.variables import compiled
from fastlogit._typing import Floats, Indices

# A power counts as a combination of the lower ones if they leave less than this share of its norm.
# That is far above rounding, and far below what distinct values of ordinary size leave.
_LEAST_NEW_SHARE = 1e-11
# A power of the range must be within 10 to the ± this. That leaves 50 digits of room to a float's
# limit, for pieces that are much shorter than the range.
_MOST_DIGITS = 250


def needs_rows(operand: Operand) -> bool:
    basis = operand.basis
    return basis is not None and not (basis.function == "cut" and basis.points)


def given_transform(operand: Operand) -> Transform:
    """The transform of an operand that needs no rows."""
    return Transform(operand.steps, operand.basis.points if operand.basis else ())


def learn_transforms(operands: Sequence[Operand], each_batch: Pass) -> list[Transform]:
    """`each_batch` gives its task a vector for each operand: the results of its steps."""
    bases = [each.basis for each in operands if each.basis is not None]
    ranges: list[Floats] = []
    quantiles = find_quantiles(each_batch, list(map(_shares, bases)))
    for operand, found in zip(operands, quantiles, strict=True):
        if found is None or found[0] == found[-1]:
            raise ValueError(
                f"{operand.name} cannot be learned from rows that hold fewer than two different "
                "values. A stream learns it from its first batch, or from a fit."
            )
        ranges.append(found)
    # The powers of a polynomial are taken around the median, in units of the range.
    scalings = {
        at: (bases[at].size, float(found[1]), float(found[-1] - found[0]))
        for at, found in enumerate(ranges)
        if bases[at].function == "poly"
    }
    triangles = reduce(_stack, each_batch(partial(_triangles, scalings))) if scalings else {}
    transforms = []
    for at, (operand, basis, found) in enumerate(zip(operands, bases, ranges, strict=True)):
        inner, (low, *between, high) = Transform(operand.steps), found.tolist()
        if basis.function == "cut":
            edges = low + (high - low) * np.arange(1, basis.size) / basis.size
            transforms.append(inner._replace(breaks=tuple(np.unique(edges).tolist())))
        elif basis.function == "ns":
            _check_span(operand, high - low, degree=3)
            transforms.append(natural_spline(inner, low, _knots(operand, low, between, high), high))
        else:
            _check_span(operand, high - low, basis.size)
            _check_degree(operand, triangles[at])
            transforms.append(orthogonal_polynomials(inner, *scalings[at][1:], triangles[at]))
    return transforms


def without_empty_bins(transforms: Sequence[Transform], each_batch: Pass) -> list[Transform]:
    """A bin without rows joins the next that has some or, if there is none, the last that has.

    Lists of edges for pandas and R include the outer limits, and equal widths leave gaps in a
    skewed column. Without a penalty, such a bin would have no estimate, and as the reference it
    would leave none to the others. If one bin has all the rows, the edges stay as they are.
    """
    breaks = [each.breaks for each in transforms]
    counts = reduce(
        lambda *both: list(map(np.add, *both)), each_batch(partial(_count_bins, breaks))
    )
    return [
        each._replace(
            breaks=tuple(each.breaks[at] for at in np.flatnonzero(held)[:-1]) or each.breaks
        )
        for each, held in zip(transforms, counts, strict=True)
    ]


def _count_bins(breaks: list[tuple[float, ...]], vectors: Sequence[Floats]) -> list[Indices]:
    return [
        np.bincount(compiled(Transform((), edges)).apply(values)[0], minlength=len(edges) + 1)
        for edges, values in zip(breaks, vectors, strict=True)
    ]


def _shares(basis: Basis) -> Floats:
    """The quantiles that a basis needs. The first is the least value, and the last the greatest."""
    count = {"poly": 2, "cut": 1, "ns": basis.size or 1}[basis.function]
    return np.arange(count + 1) / count


def _knots(operand: Operand, low: float, quantiles: list[float], high: float) -> list[float]:
    assert operand.basis is not None
    if given := list(operand.basis.points):
        if not low < given[0] <= given[-1] < high:
            raise ValueError(
                f"The knots of {operand.name} must lie inside the range of the values, which is "
                f"{low:g} to {high:g}."
            )
        return given
    # Quantiles can tie. A knot at an end adds nothing, and one used four times would be a jump.
    inside = Counter(knot for knot in quantiles if low < knot < high)
    return [knot for knot, count in inside.items() for _ in range(min(count, 3))]


def _triangles(
    scalings: dict[int, tuple[int, float, float]], vectors: Sequence[Floats]
) -> dict[int, Floats]:
    """The R of the QR factorisation of each vector's powers."""
    found = {}
    for at, (degree, origin, scale) in scalings.items():
        powers = np.ones((degree + 1, len(vectors[at])))
        for power in range(degree):
            powers[power + 1] = powers[power] * ((vectors[at] - origin) / scale)
        found[at] = _triangle(powers.T)
    return found


def _stack(first: dict[int, Floats], second: dict[int, Floats]) -> dict[int, Floats]:
    return {at: _triangle(np.vstack([first[at], second[at]])) for at in first}


def _triangle(rows: Floats) -> Floats:
    return np.asarray(np.linalg.qr(rows, mode="r")) if len(rows) else rows


def _check_span(operand: Operand, span: float, degree: int) -> None:
    if not abs(log10(span)) * degree < _MOST_DIGITS:
        raise ValueError(
            f"The values of {operand.name} span {span:g}, whose powers a float cannot hold. "
            "Rescale the column."
        )


def _check_degree(operand: Operand, triangle: Floats) -> None:
    norms = np.linalg.norm(triangle, axis=0)
    if (
        len(triangle) < len(norms)
        or (np.abs(triangle.diagonal()) <= _LEAST_NEW_SHARE * norms).any()
    ):
        raise ValueError(
            f"{operand.name} needs more different values than its degree, and none that dwarf "
            "the rest. Lower the degree, or clip the column."
        )
