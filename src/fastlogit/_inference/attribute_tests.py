"""Wald, likelihood-ratio and score tests of dropping or adding one attribute at a time."""

from __future__ import annotations

from collections.abc import Mapping
from math import nan
from typing import Any

import numpy as np

from fastlogit._inference.estimate import ChiSquare, chi_square
from fastlogit._inference.formula_refit import refit_for
from fastlogit._inference.report import Report
from fastlogit._inference.results import Results
from fastlogit._inference.settings import LogitSettings
from fastlogit._sources.arguments import Arguments


def drop_each(results: Results, settings: LogitSettings, data: Arguments) -> Report:
    refit = refit_for(results, settings, data, (), covariances=False)
    family, full, positions = refit.family, refit.fitted(results), refit.term_positions(results)
    left_out, removable = full.left_out(), set(family.removable(refit.present))
    rows = {}
    for at, attribute in zip(refit.own, results.schema.attributes(), strict=True):
        terms = family.terms([at])
        if at in removable and (df := family.df(left_out, left_out | terms)):
            ratio = score = chi_square(nan, df)
            if settings.has_likelihood():
                statistic, theta = family.restrict(full, left_out | terms)
                ratio, score = chi_square(statistic, df), family.score(full, theta, df)
            rows[attribute.name] = results.estimate.wald_of_terms(terms[positions]), ratio, score
    return _report("Tests of dropping each attribute", rows, settings)


def add_each(results: Results, settings: LogitSettings, data: Arguments, candidates: Any) -> Report:
    refit = refit_for(results, settings, data, candidates)
    family, current = refit.family, refit.fitted(results)
    addable = family.addable(refit.present, refit.scope)
    if lacking := refit.scope - refit.present - set(addable):
        name = family.attributes[min(lacking)].name
        raise ValueError(f"{name!r} can be tested only in a model that has all its columns.")
    if not addable:
        raise ValueError("There is nothing to add. Pass an X with more columns, or candidates=.")
    rows = {}
    for at in addable:
        terms = family.new_terms(current.left_out(), at)
        wald = ratio = score = chi_square(nan, family.n_equations * int(terms.sum()))
        if terms.any():
            larger = family.fit(current.left_out() & ~terms, current)
            assert larger.estimate is not None
            wald = larger.estimate.wald_of_terms(terms)
            if settings.has_likelihood():
                ratio = family.likelihood_ratio(larger, current)
                score = family.score(larger, current.point.theta, ratio.df)
        rows[family.attributes[at].name] = wald, ratio, score
    return _report("Tests of adding each attribute", rows, settings)


def _report(
    title: str, rows: Mapping[str, tuple[ChiSquare, ...]], settings: LogitSettings
) -> Report:
    figures = np.array(list(rows.values()), float).reshape(-1, 3, 3)
    columns = {"attribute": list(rows), "df": figures[:, 1, 1].astype(np.int64)}
    for at, name in enumerate(("wald", "lr", "score")):
        columns |= {f"{name}_chi2": figures[:, at, 0], f"{name}_p": figures[:, at, 2]}
    notes = []
    if not settings.has_likelihood():
        notes.append("With sampling weights or clusters, only Wald's test is valid.")
    elif settings.firth:
        notes.append("lr: Firth's penalised likelihood, with the larger model's penalty.")
    elif settings.cov_type != "model":
        notes.append("Only Wald's test uses the robust covariance.")
    if (figures[:, 1, 1] == 0).any():
        notes.append("df 0: constant, or a combination of the model's terms.")
    return Report(title, columns, notes=notes)
