"""Tests, intervals and selection that need a `Logit` to be refitted, or two of them."""

from __future__ import annotations

from collections.abc import Mapping
from math import isclose, nan
from typing import Any

import numpy as np

from fastlogit._data.tables import preview
from fastlogit._estimators.logit import Logit
from fastlogit._estimators.logit_data import as_list
from fastlogit._estimators.logit_study import (
    Data,
    Study,
    check_likelihood,
    check_logit,
    has_likelihood,
)
from fastlogit._estimators.parameters import check_choice, check_number
from fastlogit._inference.diagnosis import check_unambiguous
from fastlogit._inference.distributions import normal_limit
from fastlogit._inference.estimate import ChiSquare, chi_square
from fastlogit._inference.firth import Firth
from fastlogit._inference.profile import Profile
from fastlogit._inference.report import Report
from fastlogit._inference.selection import Stepwise
from fastlogit._typing import Floats


def drop1(
    model: Logit,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    trials: Any = None,
    groups: Any = None,
) -> Report:
    """Wald, likelihood-ratio and score tests of each attribute, given the others.

    The data is that of the fit. A main effect is not tested while its interaction is in the model.
    """
    check_logit(model, "drop1")
    study = Study(model, Data(X, y, sample_weight, offset, trials, groups), (), refits=False)
    family, full, positions = study.family, study.fitted(), study.term_positions()
    left_out, removable = full.left_out(), set(family.removable(study.present))
    rows = {}
    for at, attribute in zip(study.own, model._schema.attributes(), strict=True):
        terms = family.terms([at])
        if at in removable and (df := family.df(left_out, left_out | terms)):
            ratio = score = chi_square(nan, df)
            if has_likelihood(model):
                statistic, theta = family.restrict(full, left_out | terms)
                ratio, score = chi_square(statistic, df), family.score(full, theta, df)
            rows[attribute.name] = model._estimate.wald_of_terms(terms[positions]), ratio, score
    return _report("Tests of dropping each attribute", rows, model)


def add1(
    model: Logit,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    candidates: Any = None,
    offset: Any = None,
    trials: Any = None,
    groups: Any = None,
) -> Report:
    """Wald, likelihood-ratio and score tests of adding each candidate alone.

    X has the rows of the fit. `candidates` lists its columns, and pairs of the model's columns to
    cross; by default, every column that the model lacks.
    """
    check_logit(model, "add1")
    study = Study(model, Data(X, y, sample_weight, offset, trials, groups), candidates)
    family, current = study.family, study.fitted()
    addable = family.addable(study.present, study.scope)
    if lacking := study.scope - study.present - set(addable):
        name = family.attributes[min(lacking)].name
        raise ValueError(f"{name!r} can be tested only in a model that has both its columns.")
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
            if has_likelihood(model):
                ratio = family.likelihood_ratio(larger, current)
                score = family.score(larger, current.point.theta, ratio.df)
        rows[family.attributes[at].name] = wald, ratio, score
    return _report("Tests of adding each attribute", rows, model)


def _report(title: str, rows: Mapping[str, tuple[ChiSquare, ...]], model: Logit) -> Report:
    figures = np.array(list(rows.values()), float).reshape(-1, 3, 3)
    columns = {"attribute": list(rows), "df": figures[:, 1, 1].astype(np.int64)}
    for at, name in enumerate(("wald", "lr", "score")):
        columns |= {f"{name}_chi2": figures[:, at, 0], f"{name}_p": figures[:, at, 2]}
    notes = []
    if not has_likelihood(model):
        notes.append("With sampling weights or clusters, only Wald's test is valid.")
    elif model.firth:
        notes.append("lr: Firth's penalised likelihood, with the larger model's penalty.")
    elif model._estimate.cov_type != "model":
        notes.append("Only Wald's test uses the robust covariance.")
    if (figures[:, 1, 1] == 0).any():
        notes.append("df 0: constant, or a combination of the model's terms.")
    return Report(title, columns, notes=notes)


def compare(small: Logit, large: Logit) -> ChiSquare:
    """The likelihood-ratio test of a model against a larger one, fitted on the same rows."""
    for model in (small, large):
        check_logit(model, "compare")
        check_likelihood(model, "compare")
        if model._estimate.penalized_loss is not None:
            raise ValueError("Two Firth fits have different penalties. Use drop1 or add1.")
    small, large = sorted((small, large), key=lambda model: model._estimate.n_parameters())
    if cause := _difference_in_rows(small, large):
        raise ValueError(f"The models were fitted on different rows: {cause}.")
    inner, outer = small._estimate, large._estimate
    lacking = [name for key, name in _attributes(small).items() if key not in _attributes(large)]
    if lacking and small._schema.feature_names and large._schema.feature_names:
        raise ValueError(f"The models are not nested: the larger one lacks {preview(lacking)}.")
    df = outer.n_parameters() - inner.n_parameters()
    if not df:
        raise ValueError("The models are not nested: they have equally many parameters.")
    same_columns = small.n_features_in_ == large.n_features_in_
    if (lacking and same_columns) or outer.loss > inner.loss + 1e-9 * inner.null_loss:
        raise ValueError("The models are not nested. Compare their aic_ or bic_ instead.")
    return chi_square(2 * (inner.loss - outer.loss), df)


def _attributes(model: Logit) -> dict[frozenset[str], str]:
    """The names of those with an estimate, by the columns that they are made of."""
    attributes, estimated = model._schema.attributes(), ~model._estimate.left_out()
    excluded = model._estimate.excluded
    found = {frozenset[str](): "intercept"} if estimated[0] else {}
    for each in attributes:
        if excluded is None or not excluded[1 + each.start : 1 + each.stop].any():
            columns = [attributes[at].name for at in each.parents] or [each.name]
            found[frozenset(columns + [":"] * bool(each.parents))] = each.name
    return found


def _difference_in_rows(small: Logit, large: Logit) -> str | None:
    inner, outer = small._estimate, large._estimate
    if inner.n_rows != outer.n_rows:
        return f"one has {inner.n_rows:,} and the other {outer.n_rows:,}"
    in_memory = None not in (inner.checksum, outer.checksum)
    if small.classes_.tolist() != large.classes_.tolist() or (
        in_memory and inner.checksum != outer.checksum
    ):
        return "their targets or weights differ, or are in another order"
    if not np.allclose(small._class_weights, large._class_weights, rtol=1e-10, atol=0):
        return "their targets or weights differ"
    if inner.has_offset != outer.has_offset or (
        inner.left_out()[0] == outer.left_out()[0]
        and not isclose(inner.null_loss, outer.null_loss, rel_tol=1e-9)
    ):
        return "their offsets differ"
    # A numeric column's centre comes from its values in a few rows at fixed places.
    centers = [
        {
            each.name: model._center[each.start]
            for each in model._schema.all_features()
            if each.levels is None and model._center[each.start]
        }
        for model in (small, large)
    ]
    named = small._schema.feature_names and large._schema.feature_names
    by_position = len(centers[1]) == large.n_features_in_  # a sparse column may have no centre
    for name, value in centers[0].items() if in_memory else ():
        others = [centers[1].get(name, value)] if named else list(centers[1].values())
        if (named or by_position) and not np.isclose(others, value, rtol=1e-6, atol=0).any():
            return f"the larger one has no column with the values of {name!r}"
    return None


def profile_conf_int(
    model: Logit,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    level: float = 0.95,
    terms: Any = None,
    offset: Any = None,
    trials: Any = None,
) -> Floats:
    """Profile-likelihood intervals, shaped as `conf_int`, for all terms or the listed ones.

    The data is that of the fit. A term that diverges has an infinite end.
    """
    check_logit(model, "profile_conf_int")
    check_likelihood(model, "profile_conf_int")
    z, found, names = normal_limit(level), model._estimate, model.terms_
    wanted = found.positions()
    if terms is not None:
        terms = [terms] if isinstance(terms, str) else list(terms)
        if unknown := [term for term in terms if term not in names]:
            raise ValueError(f"{unknown[0]!r} is not among the terms {preview(names)}.")
        for term in terms:
            check_unambiguous(term, names)
        wanted = wanted[..., [names.index(term) for term in terms]]
    study = Study(model, Data(X, y, sample_weight, offset, trials, None), (), refits=False)
    objective, best, _, _ = study.fitted()
    if study.family.firth:
        objective = Firth(objective)
        best = objective.evaluate(best.theta)
    positions, left_out, diverging = study.term_positions(), found.left_out(), found.diverging()
    limits = np.full((wanted.size, 2), nan)
    for ends, at in zip(limits, wanted.ravel().tolist(), strict=True):
        output, term = divmod(at, found.width)
        if left_out[term]:
            continue
        contrast = np.zeros(objective.shape)
        contrast[output, positions[term]] = 1
        if not term:
            contrast[output, 1:] = -objective.center
        profile = Profile(objective, best, contrast.ravel(), bool(diverging[at]))
        ends[:] = profile.limit(-1, z), profile.limit(1, z)
    return limits.reshape(*wanted.shape, 2)


def select_features(
    model: Logit,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    direction: str = "backward",
    criterion: str | None = None,
    p_enter: float = 0.05,
    p_remove: float = 0.05,
    candidates: Any = None,
    keep: Any = None,
    offset: Any = None,
    trials: Any = None,
    groups: Any = None,
) -> Logit:
    """A new fitted model with the attributes that stepwise selection keeps, and its `steps_`.

    Parameters
    ----------
    model : gives the settings and the attributes to start from. It need not be fitted.
    direction : "backward", "forward" or "both". "forward" starts from `keep` alone if the
        model has every candidate already, or is unfitted and lists no `features`.
    criterion : "aic", "bic", "lr" or "wald". By default the first of "aic", "lr" and "wald" that
        is valid for the model.
    p_enter, p_remove : the thresholds of "lr" and "wald".
    candidates : columns, and pairs of them to cross, that may enter; by default all of X's.
    keep : attributes that never leave.
    """
    check_logit(model, "select_features", fitted=False)
    direction = check_choice("direction", direction, ("backward", "forward", "both"))
    if criterion is None:
        criterion = "wald" if not has_likelihood(model) else "lr" if model.firth else "aic"
    if check_choice("criterion", criterion, ("aic", "bic", "lr", "wald")) != "wald":
        check_likelihood(model, f"criterion={criterion!r}")
    if model.firth and criterion in ("aic", "bic"):
        raise ValueError("Firth fits have no comparable AIC or BIC. Use criterion='lr'.")
    p_enter, p_remove = (
        check_number("p_enter", p_enter, 0, 1),
        check_number("p_remove", p_remove, 0, 1),
    )
    if direction == "both" and p_enter > p_remove:
        raise ValueError(f"p_enter ({p_enter:g}) must not be above p_remove ({p_remove:g}).")
    if direction == "backward" and candidates is not None:
        raise ValueError("candidates= needs direction='forward' or 'both'.")

    data = Data(X, y, sample_weight, offset, trials, groups)
    is_fitted = model.__sklearn_is_fitted__()
    from_nothing = direction == "forward" and model.features is None and not is_fitted
    if from_nothing:
        model = Logit(**model.get_params()).set_params(features=[])
    if candidates is not None:
        candidates = as_list(candidates) + as_list(keep)
    study = Study(model, data, () if direction == "backward" else candidates)
    family, scope, present = study.family, study.scope, study.present
    near = study.fitted() if is_fitted else None
    kept = frozenset(study.attribute(each) for each in study.locate(keep, "keep"))
    kept |= {parent for at in kept for parent in family.attributes[at].parents}
    scope |= {parent for at in scope for parent in family.attributes[at].parents}
    if from_nothing or (direction == "forward" and present == scope):
        present, near = frozenset(), None
    stepwise = Stepwise(family, criterion, p_enter, p_remove)
    present, selection = stepwise.run(direction, present | kept, scope, kept, near)

    places = [study.places[at] for at in sorted(present)]
    chosen = Logit(**model.get_params()).set_params(
        features=[study.key(each) for each in places if type(each) is not tuple],
        interactions=[study.key(each) for each in places if type(each) is tuple] or None,
        categorical=study.options.categorical,
        reference=study.options.reference,
    )
    chosen.fit(X, y, sample_weight, offset=offset, trials=trials, groups=groups)
    chosen._selection = selection
    return chosen
