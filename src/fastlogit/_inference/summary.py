"""The tables of a fitted model: its summary, its odds ratios and the steps that chose it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastlogit._data.schema import Schema
from fastlogit._data.tables import preview
from fastlogit._inference.chi_square import chi_square
from fastlogit._inference.diagnosis import check_unambiguous, why_withheld
from fastlogit._inference.distributions import normal_limit, normal_p_values
from fastlogit._inference.estimate import Estimate
from fastlogit._inference.group_facts import group_facts, group_notes
from fastlogit._inference.report import Report, name_of
from fastlogit._inference.results import Results
from fastlogit._inference.steps import Steps
from fastlogit._typing import Floats

FEW_CLUSTERS = 30  # a common rule of thumb, below which clustered errors are noticeably too small


def labels(heading: str, names: list[str], classes: list[Any]) -> dict[str, Any]:
    """The labelling columns for a row of each name in each of `classes`, if they are several."""
    if len(classes) == 1:
        return {heading: names}
    return {heading: names * len(classes), "class": [each for each in classes for _ in names]}


def wald_columns(heading: str, values: Floats, errors: Floats, level: float) -> dict[str, Floats]:
    values, errors = values.ravel(), errors.ravel()
    with np.errstate(divide="ignore", invalid="ignore"):  # a sandwich can be zero
        z = values / errors
    reach = normal_limit(level) * errors
    return {
        heading: values,
        "std_err": errors,
        "z": z,
        "p_value": normal_p_values(z),
        "low": values - reach,
        "high": values + reach,
    }


def outcome_facts(found: Estimate, schema: Schema, classes: list[Any]) -> list[tuple[str, str]]:
    if found.log_binomials is not None:
        facts = [("outcome", "successes out of trials")]
    elif len(classes) == 2:
        facts = [("positive class", f"{classes[1]!r}, against {classes[0]!r}")]
    else:
        facts = [("baseline class", repr(classes[0]))]
    used = np.ones(found.width, bool) if found.excluded is None else ~found.excluded
    absorbed = found.grouping.columns if found.grouping else ()
    references = [
        f"{each.name} = {each.reference!r}"
        for at, each in enumerate(schema.features + schema.derived)
        if each.reference is not None
        and at not in absorbed
        and used[1 + each.start : 1 + each.stop].all()
    ]
    return facts + [("reference levels", ", ".join(references))] * bool(references)


def _size_facts(results: Results) -> list[tuple[str, str]]:
    found, totals = results.estimate, results.class_weights
    observations = f"{found.n_obs:,.10g}"
    if found.weighted:
        observations += ", with sampling weights"
    elif found.n_obs != found.n_rows and not found.grouping:
        observations += f", in {found.n_rows:,} rows with frequency weights"
    counts = [
        f"{share:.1%} of the weight" if found.weighted else f"{total:,.10g} ({share:.1%})"
        for total, share in zip(totals, totals / totals.sum(), strict=True)
    ]
    if len(counts) == 2:
        return [("observations", observations), ("events", counts[1])]
    by_class = zip(results.classes.tolist(), counts, strict=True)
    events = ", ".join(f"{label!r}: {count}" for label, count in by_class)
    return [("observations", observations), ("events", events)]


def _overall_test(results: Results) -> list[tuple[str, str]]:
    """Of all terms against the null model, where the likelihood allows that test."""
    found = results.estimate
    df = found.n_equations() * int(np.count_nonzero(~found.left_out()[1:]))
    if found.grouping and found.grouping.columns:  # The null model has one effect for all.
        df += found.grouping.n_effects - 1
    if (
        not (df and found.has_errors)
        or found.weighted
        or found.n_groups
        or found.penalized_loss is not None
    ):
        return []
    return [("likelihood-ratio test", str(chi_square(2 * (found.null_loss - found.loss), df)))]


def summarize(results: Results, level: float) -> Report:
    found = results.estimate
    terms, classes = results.terms(), results.classes.tolist()
    columns = wald_columns("coef", found.params(), found.std_err(), level)
    diverges = found.diverging()[found.positions().ravel()]
    aliased = np.isnan(columns["coef"])
    columns["coef"] = np.where(diverges, np.nan, columns["coef"])
    weak = (columns["p_value"] > 1 - level) & (found.positions().ravel() % found.width > 0)
    withheld = found.withheld()[found.positions().ravel()] & ~diverges
    marks = np.select(
        [aliased, diverges, withheld, weak],
        ["aliased", "diverges", "withheld", "no clear effect"],
        "",
    )

    errors = {"model": "from the information", "cluster": f"clustered in {found.n_groups} groups"}
    if found.n_crossed:
        errors["cluster"] = f"clustered two ways, in {found.n_groups} and {found.n_crossed} groups"
    if not found.has_errors:
        errors = {found.cov_type: "none, since the fit has a ridge"}
    fitted, null = results.log_likelihood(), results.null_log_likelihood()
    aic, bic = found.criterion("aic"), found.criterion("bic")
    facts = [
        *outcome_facts(found, results.schema, classes),
        *_size_facts(results),
        *(group_facts(found.grouping, results.schema) if found.grouping else ()),
        ("standard errors", errors.get(found.cov_type, f"robust ({found.cov_type.upper()})")),
        (
            "log-likelihood",
            f"{fitted:.3f} (null {null:.3f})",
        ),
        ("deviance", f"{results.deviance():.3f} (null {results.null_deviance():.3f})"),
        *_overall_test(results),
        *[("AIC, BIC", f"{aic:.3f}, {bic:.3f}")] * (aic == aic),
        ("McFadden's R2", f"{results.pseudo_r2():.4f}"),
    ]
    notes = [f"low, high: {100 * level:g}% Wald interval."]
    if weak.any():
        notes.append(
            f"no clear effect: p > {1 - level:.6g}, so the term is not shown to help, given the "
            "others."
        )
    if aliased.any():
        within = " within the groups that are fitted" * bool(found.grouping)
        notes.append(
            f"aliased: constant, or a combination of earlier terms{within}, and so left out."
        )
    if withheld.any():
        notes.append(f"withheld: {why_withheld(found.n_groups is not None)}.")
    if (found.n_groups or FEW_CLUSTERS) < FEW_CLUSTERS:
        notes.append(
            f"With only {found.n_groups} clusters, the errors tend to be too small, and so do the "
            "p-values."
        )
    if found.grouping:
        notes += group_notes(
            found.grouping, results.class_weights.sum() if not found.weighted else found.n_obs
        )
    elif found.left_out()[0]:
        notes.append("The null model has no intercept either, which makes R2 larger.")
    if diverges.any():
        remedy = "Merge or drop the levels at fault." if found.grouping else "Use firth=True."
        notes.append(
            f"diverges: {results.separation()} separation leaves no finite estimate. {remedy} "
            "drop1's likelihood-ratio test still holds."
        )
    elif not results.converged:
        notes.append("The fit did not converge, so these figures cannot be trusted.")
    title = "Logistic regression" if len(classes) == 2 else "Multinomial logistic regression"
    if found.grouping:
        title = f"{title} with absorbed effects" if found.grouping.columns else "Conditional logit"
    if found.penalized_loss is not None:
        title += " by Firth's penalised likelihood"
        notes.append("With Firth's estimator, prefer drop1 and profile_conf_int to Wald's figures.")
    if results.steps is not None:
        notes.append(
            f"The attributes were selected on these same rows ({results.steps.method}), so the "
            "p-values are optimistic and the intervals too narrow."
        )
    table = {**labels("term", terms, classes[1:]), **columns, "note": marks.tolist()}
    return Report(title, table, facts, notes)


def odds_ratios(results: Results, unit: Any, level: float) -> Report:
    found = results.estimate
    first = int(found.excluded is None or not found.excluded[0])
    terms, classes = results.terms()[first:], results.classes.tolist()
    if not isinstance(unit, Mapping):  # a level has no unit
        features = results.schema.operands()
        numeric = {each.name for each in features if each.levels is None}
        unit = {term: unit for term in terms if term in numeric and unit is not None}
    unit = {name_of(key, terms): value for key, value in unit.items()}
    for key, value in unit.items():
        if key not in terms:
            raise ValueError(f"unit names {key!r}, which is not among the terms {preview(terms)}.")
        check_unambiguous(key, terms)
        if not (isinstance(value, int | float | np.number) and value and np.isfinite(value)):
            raise ValueError(f"The unit of {key!r} must be a number other than 0, not {value!r}.")
    units = np.array([float(unit.get(term, 1)) for term in terms])
    values = np.where(found.diverging()[found.positions()], np.nan, found.params())
    wald = wald_columns(
        "coef", values[..., first:] * units, found.std_err()[..., first:] * abs(units), level
    )
    with np.errstate(over="ignore"):
        ratios = {"odds_ratio": wald["coef"], "low": wald["low"], "high": wald["high"]}
        ratios = {name: np.exp(values) for name, values in ratios.items()}
    table = {
        **labels("term", terms, classes[1:]),
        "unit": np.tile(units, len(classes) - 1),
        **ratios,
        "p_value": wald["p_value"],
    }
    notes = [f"low, high: {100 * level:g}% Wald interval."]
    return Report("Odds ratios", table, outcome_facts(found, results.schema, classes), notes)


def steps_report(steps: Steps) -> Report:
    added, df, statistic, p_value, aic, bic = steps.figures.T
    columns = {
        "attribute": steps.attributes,
        "action": ["add" if each else "drop" for each in added],
        "df": df.astype(np.int64),
        "chi2": statistic,
        "p_value": p_value,
        "aic": aic,
        "bic": bic,
    }
    return Report(f"Selection steps: {steps.method}", columns)
