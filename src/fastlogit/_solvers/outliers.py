"""Terms with values that dwarf their others, such as 999999999 for "unknown"."""

from __future__ import annotations

import numpy as np

from fastlogit._data.schema import Schema
from fastlogit._kernels.linalg import Cholesky, inflations
from fastlogit._objective.objective import Objective, Point
from fastlogit._typing import Floats

# Of inflation, which is a ratio of variances.
DOUBTFUL = 1e2
TROUBLESOME = 1e6
EXTREME = 1e11
MOST_TERMS = 1000  # whose Gram matrix is looked at
FEW_ROWS = 30  # for each class


def inflation_at(objective: Objective, point: Point) -> Floats | None:
    """See `inflations`. The point's curvature must cover all terms."""
    spread = objective.source.outline.spread
    return inflations(objective.moments(point), spread, objective.l2, objective.l1, DOUBTFUL)


def blame_outliers(objective: Objective, schema: Schema) -> str:
    """A sentence on the likely cause of a fit's trouble, or none."""
    by_term = _survey(objective)[1]
    if by_term.max(initial=0) <= TROUBLESOME:
        return ""
    return (
        f"X's {schema.describe(int(by_term.argmax()))} holds values that dwarf its others. If they "
        'stand for "unknown", make them missing values; else cap them, or take logarithms.'
    )


def swamps_the_rest(objective: Objective) -> bool:
    """Whether outlying rows are so stiff that the other rows' curvature may round away.

    One parameter can be stiff on its own. It takes two that the same rows tie together: of two
    terms, or of one term for two of the few classes that those rows have.
    """
    null, by_term = _survey(objective)
    terms = np.flatnonzero(by_term > EXTREME)[:MOST_TERMS]
    outline = objective.source.outline
    if outline.n_outputs > 1:
        sums, squares = objective.moments(null)[:, 0]
        shares = sums[1 + terms] / sums[0] * sums[1 + terms] / squares[1 + terms]
        if (shares * outline.n_rows < FEW_ROWS * outline.n_outputs).any():
            return True
    if len(terms) < 2:
        return False
    blocks = objective.evaluate(null.theta, "blocks", terms).curvature
    assert blocks is not None
    ridge = np.append(0.0, np.full(len(terms), objective.l2))
    return bool(Cholesky(blocks[0], 1 / EXTREME, False, ridge).dependent)


def _survey(objective: Objective) -> tuple[Point, Floats]:
    """A point at which all rows count alike, and each term's inflation there."""
    null = objective.evaluate(objective.start(), "diagonal")
    inflation = inflation_at(objective, null)
    if inflation is None:
        inflation = np.zeros(objective.size)
    return null, inflation.reshape(objective.shape)[:, 1:].max(axis=0)
