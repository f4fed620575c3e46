"""The warnings for aliased and diverging terms, for any fit without a penalty."""

from __future__ import annotations

from functools import partial

import numpy as np

from fastlogit._data.design import Design
from fastlogit._data.schema import Schema
from fastlogit._data.tables import preview
from fastlogit._inference.maximum import (
    PRECISE,
    Maximum,
    diverging,
    drop_aliased,
    likelihood,
    maximize,
    regular_factor,
)
from fastlogit._inference.rows import moments, observed, outputs, row_weights
from fastlogit._objective.objective import Objective
from fastlogit._solvers.outliers import blame_outliers
from fastlogit._solvers.preconditioner import LARGEST_MATRIX
from fastlogit._solvers.progress import Solution
from fastlogit._sources.source import Block
from fastlogit._typing import Floats, Mask
from fastlogit._warnings import CollinearityWarning, SeparationWarning, warn

# A Hessian is affordable if it costs this many passes, or under a second.
MOST_PASSES = 100
MOST_COST = 5e9


def warn_of_degeneracy(maximum: Maximum, schema: Schema, aliasing: bool = True) -> None:
    objective, separation = maximum.objective, maximum.separation
    if aliasing and (maximum.aliased is not None or schema.features):
        caveat = "" if maximum.aliased is None else _caveat(objective, schema)
        _warn_aliased(maximum.aliased, schema, caveat)
    if separation is not None:
        parameters = diverging(separation.flat, objective.center).reshape(objective.shape)
        terms = np.asarray(parameters.any(axis=0))
        _warn_separated(
            terms, schema, objective, None if separation.complete else separation.n_rows
        )


def names_of(terms: Mask, schema: Schema) -> list[str]:
    names = ["intercept", *schema.term_names()]
    return [names[at] for at in np.flatnonzero(terms)]


def check_unambiguous(name: str, names: list[str]) -> None:
    if names.count(name) > 1:
        raise ValueError(f"More than one term is named {name!r}. Rename that column and fit again.")


def aliased_names(terms: Mask | None, schema: Schema) -> list[str]:
    """And those of categoricals with only a reference level, which make no term."""
    constant = [each.name for each in schema.features if each.start == each.stop]
    return constant if terms is None else names_of(terms, schema) + constant


def _caveat(objective: Objective, schema: Schema) -> str:
    blame = blame_outliers(objective, schema)
    return blame and f" But rounding may be the cause: {blame}"


def _warn_aliased(terms: Mask | None, schema: Schema, caveat: str = "") -> None:
    if names := aliased_names(terms, schema):
        warn(
            "Left out of the fit, as constant or a linear combination of earlier terms: "
            f"{preview(names, 20)}.{caveat}",
            CollinearityWarning,
        )


def _warn_separated(terms: Mask, schema: Schema, objective: Objective, n_rows: int | None) -> None:
    binary, names = objective.shape[0] == 1, preview(names_of(terms, schema), 20)
    if n_rows is None:
        finding = "Complete separation: every row's class is predicted perfectly"
    else:
        what = "the class is predicted perfectly" if binary else "a class is ruled out"
        finding = f"Quasi-complete separation: {what} in {n_rows:,} row{'s' * (n_rows != 1)}"
    warn(
        f"{finding}, so no finite estimate exists for {names}. Use "
        f"{'Logit(firth=True) or ' * binary}a penalty (LogisticRegression with alpha > 0), or drop "
        f"or merge the columns or levels at fault.{_caveat(objective, schema)}",
        SeparationWarning,
    )


def check_separation(objective: Objective, theta: Floats, schema: Schema) -> bool:
    """Warn of separation alone, for a fit that keeps every level and so is aliased by design."""
    point = objective.evaluate(theta)
    solution = Solution(theta, point, True, [], point)
    # Term by term comes first: it names the level at fault even if that is the aliased one.
    checks = _check_each_term, check_unpenalized
    return any(check(objective, solution, schema, aliasing=False)[1] for check in checks)


def check_unpenalized(
    objective: Objective, solution: Solution, schema: Schema, aliasing: bool = True
) -> tuple[Solution, bool]:
    """Warn of what is wrong with any solver's fit.

    Returns the solution with its aliased terms at zero, and whether the rows are separated.
    """
    source = objective.source
    passes = objective.cost("full") if objective.size <= LARGEST_MATRIX else np.inf
    if passes > max(MOST_PASSES, MOST_COST / source.cost()):
        return _check_each_term(objective, solution, schema, aliasing)
    left_out = None if objective.fit_intercept else np.arange(objective.shape[1]) == 0
    plain = likelihood(source, objective.center, left_out)
    lines = solution.point.theta.reshape(objective.shape)
    theta = (lines - lines[0] * (len(lines) > 1)).ravel()
    point = solution.point._replace(theta=theta)
    if point.kind != "full":
        point = plain.evaluate(theta, "full")
    if regular_factor(plain, point):
        if aliasing:
            _warn_aliased(None, schema)
        return solution, False
    plain, moved, aliased = drop_aliased(plain, solution.theta)
    if aliased is not None:
        solution = solution._replace(theta=moved)
        lines = moved.reshape(objective.shape)
        theta = (lines - lines[0] * (len(lines) > 1)).ravel()
    maximum = maximize(plain, PRECISE, theta, point)._replace(aliased=aliased)
    warn_of_degeneracy(maximum, schema, aliasing)
    return _verdict(solution, maximum.separation is not None)


def _verdict(solution: Solution, separated: bool) -> tuple[Solution, bool]:
    return solution._replace(converged=solution.converged and not separated), separated


def _check_each_term(
    objective: Objective, solution: Solution, schema: Schema, aliasing: bool
) -> tuple[Solution, bool]:
    """Without a Hessian: constant terms, terms that separate alone, and complete separation."""
    source, center = objective.source, objective.center
    spread, by_class, signs, n_wrong = source.total(
        partial(_survey_terms, center=center, theta=solution.theta)
    )
    constant = spread == 0
    if aliasing:
        _warn_aliased(constant, schema)
    if constant.any():
        theta = (solution.theta.reshape(objective.shape) * ~constant).ravel()
        solution = solution._replace(theta=theta)
    lone = (signs == 0).any(axis=0) & (by_class == 0).any(axis=0) & ~constant
    if not n_wrong:
        terms = ~constant
        terms[0] = objective.fit_intercept
        _warn_separated(terms, schema, objective, None)
    elif lone.any():
        _warn_separated(lone, schema, objective, source.total(partial(_count_rows, terms=lone))[0])
    return _verdict(solution, bool(not n_wrong or lone.any()))


def _survey_terms(
    block: Block, center: Floats, theta: Floats
) -> tuple[Floats, Floats, Floats, int]:
    """Each term's spread, its sum in each class and its signs; and the rows predicted wrong."""
    weights, shares = row_weights(block), observed(block)
    plain = Block(block.design, block.target, block.n_outputs, weights, n_threads=block.n_threads)
    diagonal = plain.sums(center, np.zeros(len(theta)), "diagonal")[2]
    assert diagonal is not None
    zeros = np.zeros(len(center))
    by_class = np.array([moments(block, zeros, weights * share, False) for share in shares.T])
    predicted = outputs(block, center, theta, "probabilities", shifted=False)
    n_wrong = np.count_nonzero(weights[((predicted <= 0.5) & (shares > 0)).any(axis=1)])
    return diagonal[1, 0], by_class, _signs(block.design), int(n_wrong)


def _signs(design: Design) -> Floats:
    """Whether the intercept and each term is anywhere negative, and anywhere positive."""
    found = np.zeros((2, design.n_terms + 1))
    found[1, 0] = 1
    for seen, compare in zip(found[:, 1:], (np.less, np.greater), strict=True):
        if design.matrix is not None:
            extreme = design.matrix.min(axis=0) if compare is np.less else design.matrix.max(axis=0)
            seen[:] = compare(extreme, 0)
        if design.sparse is not None:
            seen[design.sparse.indices[compare(design.sparse.values, 0)]] = 1
        for column in design.columns:
            seen[column.term] = compare(column.values, 0).any()
        for factor in design.factors:
            held = compare(1 if factor.values is None else factor.values, 0)
            seen[factor.terms[held & (factor.terms >= 0)]] = 1
    return found


def _count_rows(block: Block, terms: Mask) -> tuple[int]:
    signs = _signs(block.design)
    theta = terms * (signs[1] - signs[0])
    held = outputs(block, np.zeros(len(terms) - 1), theta, "logits", shifted=False)
    return (int(np.count_nonzero(held * row_weights(block))),)
