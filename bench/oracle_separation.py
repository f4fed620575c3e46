"""Whether the classes are separated, with a verified answer or none.

A has a row x_i ⊗ (e_y - e_k) for each row i of the data and each class k other than its own, y.
Either some direction θ has Aθ ≥ 0 and Aθ ≠ 0, and the classes are separated, or some λ > 0 has
Aᵀλ = 0, and they overlap (Stiemke's lemma). A linear program in float64 proposes θ and λ, and
neither is believed until it is checked. Small problems that remain go to an exact simplex method.
"""

import numpy as np
from oracle import separates, softmax
from oracle_algebra import as_integers, independent_columns
from scipy import sparse
from scipy.optimize import linprog

# These limits keep a verdict under a few seconds.
MOST_PROGRAM_ROWS = 3000
MOST_EXACT_PARAMETERS = 54


def separated(problem, theta=None):
    """True, False, or None for undecided. `theta`, from `oracle.optimum`, often saves the work."""
    columns = problem.design[:, ::-1]  # The intercept comes first, so that it is kept.
    columns = columns[:, independent_columns(columns)]
    if not columns.size:
        return False
    # The value nearest zero is a centre that no code can be, unless the column holds nothing else.
    centre = np.zeros(columns.shape[1])
    if problem.fit_intercept:
        centre[1:] = columns[np.abs(columns).argmin(axis=0), np.arange(len(centre))][1:]
    centred = columns - centre
    if theta is not None:
        margins = problem.margins(theta)
        if separates(problem, theta, margins):
            return True
        multipliers = (softmax(margins) * problem.weight[:, None])[~problem.own]
        if proves_overlap(constraints(centred, problem.own), multipliers):
            return False

    # The first scale sees the ordinary values beside a code, and the second the rows that hold it.
    sizes = [np.unique(np.abs(column[column != 0])) for column in centred.T]
    typical, largest = np.array([(each[(len(each) - 1) // 3], each[-1]) for each in sizes]).T
    rows = slice(None, None, -(-len(columns) // MOST_PROGRAM_ROWS))
    for size in (typical, largest):
        scale = np.ldexp(1.0, -np.frexp(size)[1])
        A = constraints((centred * scale)[rows], problem.own[rows])
        A /= np.maximum(np.abs(A).max(axis=1, keepdims=True), 1e-300)
        direction, multipliers = linear_program(A)
        if direction is None:
            continue
        if proves_overlap(A, multipliers):
            return False
        if direction.any():
            exact = as_integers(np.r_[columns, [centre]] * scale)
            if proves_separation(exact[:-1] - exact[-1], problem.own, direction):
                return True
    if A.shape[1] > MOST_EXACT_PARAMETERS or len(columns) > MOST_PROGRAM_ROWS:
        return None
    return exact_simplex(constraints(np.array([*map(as_integers, columns.T)]).T, problem.own))


def constraints(columns, own):
    """The matrix A, without the first class's parameters, which may be taken as zero."""
    rows, other = np.nonzero(~own)
    signs = own[rows].astype(int) - np.eye(own.shape[1], dtype=int)[other]
    return (signs[:, 1:, None] * columns[rows, None, :]).reshape(len(rows), -1)


def linear_program(A):
    """(θ, λ) from the program: maximise Σ t, where Aθ ≥ t and 0 ≤ t ≤ 1."""
    count, width = A.shape
    result = linprog(
        np.r_[np.zeros(width), -np.ones(count)],
        A_ub=sparse.hstack([sparse.csr_array(-A), sparse.identity(count)]),
        b_ub=np.zeros(count),
        bounds=[(None, None)] * width + [(0, 1)] * count,
        options={"maxiter": 10 * (count + width)},
    )
    if not result.success:
        return None, None
    return result.x[:width] * (result.fun < -0.5), np.maximum(-result.ineqlin.marginals, 0)


def proves_overlap(A, multipliers):
    """Whether multipliers that nearly solve Aᵀλ = 0 rule out every separating direction.

    Let B = diag(λ) A have full rank. If v = Bθ ≥ 0, then ‖v‖₂ ≤ 1ᵀv ≤ ‖P1‖₂ ‖v‖₂, where P projects
    on B's columns. So ‖P1‖₂ < 1 forces θ = 0. The proof holds if A is only some of the rows.
    """
    B = A * multipliers[:, None]
    lengths = np.linalg.norm(B, axis=0)
    if len(B) <= B.shape[1] or not (lengths > 1e-140).all():
        return False
    basis, singular, _ = np.linalg.svd(B / lengths, full_matrices=False)
    # Rounding moves P1 by about eps √size / (least singular value). This allows 20 times that.
    rounding = 20 * np.finfo(float).eps * np.sqrt(B.size)
    return bool(singular[-1] * (0.9 - np.linalg.norm(basis.sum(axis=0))) > rounding)


def proves_separation(integers, own, direction):
    """Whether the direction, rounded so that near ties become ties, separates exactly."""
    theta = np.r_[np.zeros(integers.shape[1]), direction].reshape(own.shape[1], -1)
    for bits in (16, 30, 44):
        rounded = np.rint(np.ldexp(theta / np.abs(theta).max(), bits))
        logits = integers @ as_integers(rounded).T
        leads = logits[own][:, None] - logits
        if (leads >= 0).all() and (leads > 0).any():
            return True
    return False


def exact_simplex(A):
    """Whether Aᵀμ = -Aᵀ1 has no solution μ ≥ 0, for integers A; None if the pivots run out.

    This is the first phase of the revised simplex method. The basis's inverse is kept as integers
    over a common denominator, so nothing is rounded.
    """
    target = -A.sum(axis=0)
    A, width = A * np.where(target < 0, -1, 1), len(target)
    table = np.c_[np.eye(width, dtype=int).astype(object), abs(target)]
    artificial, denominator = np.ones(width, bool), 1
    lengths = abs(A).sum(axis=1) + 1
    for _ in range(50 * width):
        prices = table[artificial].sum(axis=0)
        if prices[-1] == 0:
            return False
        gains = A @ prices[:-1]
        if not (gains > 0).any():
            return True
        column = table[:, :-1] @ A[(-(-gains // lengths)).argmax()]
        leaving, *others = np.flatnonzero(column > 0)
        for row in others:
            if table[row, -1] * column[leaving] < table[leaving, -1] * column[row]:
                leaving = row
        pivot_row = table[leaving].copy()
        table = (table * column[leaving] - np.outer(column, pivot_row)) // denominator
        table[leaving], denominator, artificial[leaving] = pivot_row, column[leaving], False
    return None
