"""What the solvers' options cost. The formulas are fitted to timings, and only steer choices.

Raw costs are in the units of `row_cost`, 0.1 ns on one core. A price is a cost in plain passes.
"""

from __future__ import annotations

from math import inf, log1p

from fastlogit._kernels.passes import row_cost
from fastlogit._objective.curvature import (
    LARGEST_MATRIX,
    ByClass,
    Curvature,
    Diagonal,
    Hessian,
    Kind,
    ThinnedByClass,
)
from fastlogit._objective.objective import Objective
from fastlogit._sources.source import Block, Outline

NEGLIGIBLE_COST = 5e5  # 50 µs, which is less than it takes to choose a better method
MOST_ROW_SPACE_ROWS = 5000  # whose products with each other take 200 MB
MOST_ROWS_A_TERM = 2  # with more, a Hessian is much smaller than those products

# A Hessian that is needed for a proof may cost this many passes, or else half a second.
MOST_PROOF_PRICE = 100
MOST_PROOF_COST = 5e9

STEP_COST = 1e5  # 10 µs of Python calls in each quasi-Newton step
LASSO_STEP_COST = 1e6  # 0.1 ms of NumPy calls in each step of a lasso


def pass_cost(objective: Objective) -> float:
    """Of a plain pass and a quasi-Newton step, which goes over θ some dozens of times."""
    return objective.source.cost() + STEP_COST + 120 * objective.size


def price(
    objective: Objective, kind: Kind, n_terms: int | None = None, row_share: float = 1.0
) -> float:
    """Of this curvature and its factors, over so many terms and this share of the rows.

    It is infinite if they would take too much memory.
    """
    n_outputs, all_terms = objective.shape
    width = all_terms if n_terms is None else n_terms + 1
    cost = objective.source.cost(kind.name, width / all_terms) * row_share
    if kind is ThinnedByClass:
        outline = objective.source.outline
        cost *= min(1, kind.rows_per_term * width / outline.n_rows)
        cost += 3 * objective.source.cost() + 100 * outline.n_rows * n_outputs
    if kind is not Diagonal:
        count, side = (1, n_outputs * width) if kind is Hessian else (n_outputs, width)
        if count * side * side > LARGEST_MATRIX**2 / 2:
            return inf
        # A large matrix falls out of the cache, and is factorised on one core alone.
        cost += count * side * side * (side / 12 + 25 if side < 1000 else side / 6 + 100)
    return cost / pass_cost(objective)


def saving_of(curvature: Curvature) -> float:
    """The passes that a fit saves by ending with this curvature, rather than a later Hessian.

    A subsample's needs only its own rows for the proof, and also serves for the importances. With
    several classes its proof fails too often to count on.
    """
    return 2.0 if curvature.sample and curvature.shape[0] == 1 else 0.0


def best_kind_within(objective: Objective, budget: float, row_share: float = 1.0) -> Kind:
    if price(objective, Hessian, None, row_share) <= budget:
        return Hessian
    return ByClass if price(objective, ByClass, None, row_share) <= budget else Diagonal


def cheapest_by_class(objective: Objective) -> Kind:
    return (
        ThinnedByClass if price(objective, ThinnedByClass) < price(objective, ByClass) else ByClass
    )


def overlap_price(objective: Objective, n_terms: int, n_filled: float, n_rows: int) -> float:
    """Of an `Overlap` from so many rows, each of which holds `n_filled` of its terms.

    It includes a few factorisations, and the solves of ten steps.
    """
    outline = objective.source.outline
    each = _gram_cost(outline, n_terms, max(n_filled - min(n_terms, outline.n_dense), 0), 1)
    algebra = n_terms**2 * (n_terms / 3 + 100 + 10 * 4 * outline.n_outputs)
    return (n_rows * each + algebra) / pass_cost(objective)


def _gram_cost(outline: Outline, n_terms: int, n_filled: float, n_outputs: int) -> float:
    """Of one row in a Gram matrix over some terms, which must first be picked from the rest."""
    n_dense, n_filled = min(n_terms, outline.n_dense), min(n_filled, outline.entries_per_row)
    return row_cost(n_terms, n_dense, n_filled, n_outputs, "full") + 12 * outline.entries_per_row


def most_terms_within(objective: Objective, budget: float) -> int:
    """How many terms a Hessian can cover at this price, to within a factor of two."""
    n_terms = objective.shape[1] - 1
    while n_terms and price(objective, Hessian, n_terms) > budget:
        n_terms //= 2
    return n_terms


def proof_budget(objective: Objective) -> float:
    """The most to pay for a Hessian where nothing else would prove or finish the fit."""
    return max(MOST_PROOF_PRICE, MOST_PROOF_COST / pass_cost(objective))


def is_hessian_negligible(objective: Objective) -> bool:
    return objective.source.cost("full") + objective.size**3 / 3 <= NEGLIGIBLE_COST


def is_costly(objective: Objective, kind: Kind | None) -> bool:
    """Whether this curvature costs too much to take at a point that may well be refused."""
    return kind is not None and objective.source.cost(kind.name) > 1.5 * objective.source.cost()


def solve_price(objective: Objective) -> float:
    """Of the solves with a Hessian's factors in one step of L-BFGS."""
    return 8 * objective.size**2 / pass_cost(objective)


def working_set_price(objective: Objective, n_terms: int, n_filled: float) -> float:
    """Of a Hessian over so many terms and the solves with it, in steps of a lasso without one.

    A row holds `n_filled` of those terms, if they are scattered.
    """
    outline, side = objective.source.outline, objective.shape[0] * (n_terms + 1)
    if side > LARGEST_MATRIX / 2:
        return inf
    each = _gram_cost(outline, n_terms, n_filled, outline.n_outputs)
    algebra = side * side * (side / 5 + 25)
    return (outline.n_rows * each + algebra) / (pass_cost(objective) + LASSO_STEP_COST)


def is_plain_ridge(objective: Objective) -> bool:
    """Whether all of one block's rows are fitted, with a ridge on each term and no term fixed."""
    source, fixed = objective.source, objective.fixed
    return (
        isinstance(source, Block)
        and source.subset is None
        and objective.penalty.covers_all_terms
        and objective.shape[1] > 1
        and (fixed is None or not fixed.reshape(objective.shape)[:, 1:].any())
    )


def has_room_by_row(objective: Objective) -> bool:
    """Whether it is a plain ridge, and a number for each row and output is small beside X and θ."""
    outline = objective.source.outline
    a_row = outline.n_dense / 16 + outline.entries_per_row + objective.size / outline.n_rows
    return outline.n_outputs <= 4 * a_row and is_plain_ridge(objective)


def expected_wide_price(objective: Objective, curvature: Curvature) -> float:
    """Of a ridge fit on few rows, without the row space.

    Such rows can be separated, and the fit slows as their `curvature` outgrows the ridge.
    """
    ridge, n_rows = objective.penalty.ridge[1 : objective.shape[1]], objective.source.outline.n_rows
    # The diagonal takes care of a few columns of huge values.
    stiffness = (curvature.moments()[1, :, 1:] / ridge).clip(None, n_rows).sum()
    return 25 * log1p(stiffness / n_rows / objective.shape[0])


def row_space_price(objective: Objective) -> float:
    """Of the rows' products with each other and a fit on them; infinite where there is none."""
    outline = objective.source.outline
    n_rows, n_outputs = outline.n_rows, outline.n_outputs
    if n_rows > min(MOST_ROW_SPACE_ROWS, MOST_ROWS_A_TERM * objective.shape[1]):
        return inf
    if not is_plain_ridge(objective):
        return inf
    # Conjugate gradients on a sparse X itself need about as many products, and may be cheaper.
    if outline.entries_per_row and _row_product_cost(n_rows, n_outputs) > pass_cost(objective) / 4:
        return inf
    products = n_rows**2 * (outline.n_dense / 10 + outline.entries_per_row + 10)
    fit = 60 * _row_product_cost(n_rows, n_outputs) + 8 * STEP_COST
    return (products + fit) / pass_cost(objective) + 5


def _row_product_cost(n_rows: int, n_outputs: int) -> float:
    """Of multiplying a vector for each output by the rows' products."""
    return n_rows**2 * max(0.8, 0.25 * n_outputs)


def stiff_rows_within(n_rows: int, n_outputs: int, n_products: float) -> int:
    """How many rows each output can factorise for the cost of so many such multiplications."""
    return int((20 * n_products * _row_product_cost(n_rows, n_outputs) / n_outputs) ** (1 / 3))
