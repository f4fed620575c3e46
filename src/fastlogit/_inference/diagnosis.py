"""The warnings for aliased and diverging terms, for any fit with terms that have no penalty."""

from __future__ import annotations

from functools import partial

import numpy as np

from fastlogit._data.design import Design
from fastlogit._data.schema import Schema
from fastlogit._data.tables import preview
from fastlogit._inference.maximum import diverging
from fastlogit._objective.likelihood import likelihood_of
from fastlogit._objective.objective import Objective
from fastlogit._solvers.goal import Solution
from fastlogit._sources.products import outputs, row_weights, sums_and_squares, transposed_product
from fastlogit._sources.source import Block
from fastlogit._typing import Floats, Mask
from fastlogit._warnings import CollinearityWarning, SeparationWarning, warn


def diagnose(
    solution: Solution, schema: Schema, keeps_all_levels: bool = False
) -> tuple[Solution, bool]:
    """Warn of what the solver found.

    Returns the solution, and whether separation is all that kept it from converging.

    A fit that `keeps_all_levels` is aliased by design, so only separation is news.
    """
    objective, separation = solution.objective, solution.separation
    is_unproven = solution.gap != solution.gap and solution.factor is None
    # Term by term comes first, as it names the level at fault even if that is the aliased one.
    if is_unproven or (keeps_all_levels and separation is not None):
        checked, separated = _check_each_term(solution, schema, not keeps_all_levels)
        if separated or is_unproven:
            return checked, separated
    if not keeps_all_levels and (solution.aliased is not None or schema.features):
        warn_aliased(solution.aliased, schema, objective.source.is_grouped)
    if separation is not None:
        parameters = diverging(separation.flat, objective.center).reshape(objective.shape)
        terms = np.asarray(parameters.any(axis=0))
        _warn_separated(
            terms, schema, objective, None if separation.complete else separation.n_rows
        )
    return solution, separation is not None and separation.is_reached


def names_of(terms: Mask, schema: Schema) -> list[str]:
    names = ["intercept", *schema.term_names()]
    return [names[at] for at in np.flatnonzero(terms)]


def check_unambiguous(name: str, names: list[str]) -> None:
    if names.count(name) > 1:
        raise ValueError(f"More than one term is named {name!r}. Rename that column and fit again.")


def aliased_names(terms: Mask | None, schema: Schema) -> list[str]:
    """And those of categoricals with only a reference level, which make no term."""
    main_effects = () if schema.is_plain else schema.main_features()
    constant = [each.name for each in main_effects if each.start == each.stop]
    return constant if terms is None else names_of(terms, schema) + constant


def why_withheld(has_groups: bool) -> str:
    unit = "cluster" if has_groups else "row"
    return (
        f"a single {unit} determines much of the estimate, or the {unit}s agree exactly, so robust "
        "errors cannot measure its variance"
    )


def warn_of_withheld(parameters: Mask, schema: Schema, has_groups: bool) -> None:
    terms = np.asarray(parameters.reshape(-1, schema.n_terms + 1).any(axis=0))
    if names := names_of(terms, schema):
        warn(f"No standard error is given for {preview(names, 20)}: {why_withheld(has_groups)}.")


def warn_of_negative(parameters: Mask, schema: Schema) -> None:
    terms = np.asarray(parameters.reshape(-1, schema.n_terms + 1).any(axis=0))
    warn(
        f"No standard error is given for {preview(names_of(terms, schema), 20)}: two-way clusters "
        "give a negative variance, as they may if they are few or have terms of their own."
    )


def warn_aliased(terms: Mask | None, schema: Schema, is_grouped: bool = False) -> None:
    if names := aliased_names(terms, schema):
        where = " within the groups that are fitted" * is_grouped
        warn(
            f"Left out of the fit, as constant or a linear combination of earlier terms{where}: "
            f"{preview(names, 20)}.",
            CollinearityWarning,
        )


def _warn_separated(terms: Mask, schema: Schema, objective: Objective, n_rows: int | None) -> None:
    binary, names = objective.shape[0] == 1, preview(names_of(terms, schema), 20)
    if n_rows is None:
        finding = "Complete separation: every row's class is predicted perfectly"
    else:
        what = "the class is predicted perfectly" if binary else "a class is ruled out"
        finding = f"Quasi-complete separation: {what} in {n_rows:,} row{'s' * (n_rows != 1)}"
    remedy = "Logit(firth=True) or a penalty (LogisticRegression with alpha > 0)"
    if objective.source.is_grouped:
        remedy = "a penalty (ConditionalLogit with alpha > 0)"
    warn(
        f"{finding}, so no finite estimate exists for {names or 'the effects'}. Use {remedy}, or "
        "drop or merge the columns or levels at fault.",
        SeparationWarning,
    )


def _check_each_term(solution: Solution, schema: Schema, aliasing: bool) -> tuple[Solution, bool]:
    """Without a Hessian: constant terms, terms that separate alone, and complete separation."""
    objective = solution.objective
    source, center = objective.source, objective.center
    spread, by_class, signs, n_wrong = source.total(
        partial(_survey_terms, center=center, theta=solution.theta)
    )
    constant = spread == 0
    if aliasing:
        warn_aliased(constant, schema)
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
    if n_wrong and not lone.any():
        return solution, False
    return solution._replace(gap=1.0, converged=False), True


def _survey_terms(
    block: Block, center: Floats, theta: Floats
) -> tuple[Floats, Floats, Floats, int]:
    """Each term's spread, its sum in each class and its signs; and the rows predicted wrong."""
    weights, shares = row_weights(block), likelihood_of(block.n_outputs).observed(block)
    zeros = np.zeros(len(center))
    by_class = transposed_product(block, zeros, weights * shares.T)
    predicted = outputs(block, center, theta, "probabilities", with_offset=False)
    n_wrong = np.count_nonzero(weights[((predicted <= 0.5) & (shares > 0)).any(axis=1)])
    return sums_and_squares(block, center, weights)[1], by_class, _signs(block.design), int(n_wrong)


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
    held = outputs(block, np.zeros(len(terms) - 1), theta, "logits", with_offset=False)
    return (int(np.count_nonzero(held * row_weights(block))),)
