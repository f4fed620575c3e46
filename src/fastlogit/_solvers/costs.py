"""What the solvers' options cost. The formulas are fitted to timings, and only steer choices.

Raw costs are in the units of `row_cost`, 0.1 ns on one core. A price is a cost in plain passes.
"""

from __future__ import annotations

from math import inf, log1p

from fastlogit._kernels.passes import row_cost
from fastlogit._objective.curvature import (
    LARGEST_MATRIX,
    ByClass,
    Diagonal,
    Hessian,
    Kind,
    ThinnedByClass,
)
from fastlogit._objective.objective import Objective
from fastlogit._sources.source import Block

NEGLIGIBLE_COST = 5e5  # 50 µs, which is less than it takes to choose a better method
MOST_ROW_SPACE_ROWS = 5000  # whose products with each other take 200 MB

# A Hessian that is needed for a proof may cost this many passes, or else half a second.
MOST_PROOF_PRICE = 100
MOST_PROOF_COST = 5e9

STEP_COST = 1e5  # 10 µs of Python calls in each quasi-Newton step
ORTHANT_STEP_COST = 1e6  # 0.1 ms of NumPy calls in each orthant-wise step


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
    n_dense = min(n_terms, outline.n_dense)
    each = row_cost(n_terms, n_dense, max(n_filled - n_dense, 0), 1, "full")
    algebra = n_terms**2 * (n_terms / 3 + 100 + 10 * 4 * outline.n_outputs)
    return (n_rows * (each + 12 * outline.entries_per_row) + algebra) / pass_cost(objective)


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


def is_working_set_within(objective: Objective, n_terms: int, n_steps: float) -> bool:
    """Whether a proximal Newton step on so many terms costs at most so many orthant-wise steps."""
    side, one_pass = objective.shape[0] * (n_terms + 1), pass_cost(objective)
    # Solving the subproblem takes a few more factorisations.
    cost = price(objective, Hessian, n_terms) * one_pass + side**3 / 5
    return side <= LARGEST_MATRIX / 2 and cost <= n_steps * (one_pass + ORTHANT_STEP_COST)


def expected_wide_price(objective: Objective) -> float:
    """Of a ridge fit on fewer rows than terms, without the row space. It takes one pass.

    Such rows can be separated, and the fit slows as their curvature outgrows the ridge.
    """
    curvature = objective.evaluate(objective.start(), Diagonal).curvature
    assert curvature is not None
    width = objective.shape[1]
    stiffness = (
        (curvature.moments()[1, :, 1:] / objective.penalty.ridge[1:width]).sum(axis=1).mean()
    )
    return 25 * log1p(stiffness / objective.source.outline.n_rows)


def row_space_price(objective: Objective) -> float:
    """Of making the problem of `RowSpace` and fitting it; infinite where there is none."""
    source, outline = objective.source, objective.source.outline
    n_rows = outline.n_rows
    if not (
        n_rows <= min(MOST_ROW_SPACE_ROWS, 0.75 * objective.shape[1])
        and isinstance(source, Block)
        and source.subset is None
        and objective.penalty.covers_all_terms
        and (objective.fixed is None or not objective.fixed.reshape(objective.shape)[:, 1:].any())
    ):
        return inf
    products = n_rows * (
        n_rows * (outline.n_dense / 4 + 3 * outline.entries_per_row) + 30 * outline.n_terms
    )
    fit = 15 * (source.pass_overhead + objective.shape[0] * n_rows**2 * min(n_rows / 4, 60))
    return (products + n_rows**3 / 8 + fit) / pass_cost(objective)
