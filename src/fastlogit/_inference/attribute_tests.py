"""Wald, likelihood-ratio and score tests of dropping or adding one attribute at a time."""

from __future__ import annotations

from collections.abc import Mapping
from math import nan
from typing import Any

import numpy as np

from fastlogit._inference.additions import try_each
from fastlogit._inference.chi_square import ChiSquare, chi_square
from fastlogit._inference.distributions import normal_limit
from fastlogit._inference.formula_refit import refit_for
from fastlogit._inference.nested import addable
from fastlogit._inference.report import Report
from fastlogit._inference.results import Results
from fastlogit._inference.settings import LogitSettings
from fastlogit._sources.arguments import Arguments
from fastlogit._typing import Floats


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
    return _report("Tests of dropping each attribute", rows, settings, {})


def add_each(
    results: Results, settings: LogitSettings, data: Arguments, candidates: Any, level: float
) -> Report:
    z = normal_limit(level)
    refit = refit_for(results, settings, data, candidates)
    tried = addable(refit.attributes, refit.present, refit.scope)
    if lacking := refit.scope - refit.present - set(tried):
        name = refit.attributes[min(lacking)].name
        raise ValueError(f"{name!r} can be tested only in a model that has both its columns.")
    if not tried:
        raise ValueError("There is nothing to add. Pass an X with more columns, or candidates=.")
    tests, coefs, errors = zip(*try_each(refit, results, tried), strict=True)
    rows = dict(zip((refit.attributes[at].name for at in tried), tests, strict=True))
    further: dict[str, Floats] = {}
    if results.estimate.n_equations() == 1:
        logs, reach = np.array(coefs), z * np.array(errors)
        with np.errstate(over="ignore"):
            ratios = np.exp([logs, logs - reach, logs + reach])
        further = dict(zip(("odds_ratio", "low", "high"), ratios, strict=True))
    report = _report("Tests of adding each attribute", rows, settings, further)
    if further:
        report.notes.append(
            f"low, high: {100 * level:g}% Wald interval, for a candidate of one term."
        )
    return report


def _report(
    title: str,
    rows: Mapping[str, tuple[ChiSquare, ...]],
    settings: LogitSettings,
    further: dict[str, Floats],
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
    if settings.cov_type == "cluster" and np.isnan(figures[figures[:, 1, 1] > 0, 0, 0]).any():
        notes.append("wald -: the clusters cannot test it, or it diverges. wald_test tells which.")
    if (figures[:, 1, 1] == 0).any():
        notes.append("df 0: constant, or a combination of the model's terms.")
    return Report(title, columns | further, notes=notes)
