"""The public functions that refit a `Logit`, or compare two. `_inference` does the work."""

from __future__ import annotations

from typing import Any

from fastlogit._estimators.logit import Logit
from fastlogit._inference.attribute_tests import add_each, drop_each
from fastlogit._inference.chi_square import ChiSquare
from fastlogit._inference.comparison import compare_fits
from fastlogit._inference.feature_choice import choose_features
from fastlogit._inference.influence import influence_by_row
from fastlogit._inference.profile_intervals import profile_intervals
from fastlogit._inference.report import Report
from fastlogit._inference.results import Results
from fastlogit._inference.settings import LogitSettings
from fastlogit._public import public
from fastlogit._sources.arguments import Arguments
from fastlogit._typing import Floats


def _settings_of(model: Any, user: str) -> LogitSettings:
    if not isinstance(model, Logit):
        raise TypeError(f"{user} needs a Logit, not a {type(model).__name__}.")
    return model._settings()


def _fit_of(model: Logit, user: str) -> tuple[Results, LogitSettings]:
    """A model's results, and the settings that give them again. `user` is named in errors."""
    settings, results = _settings_of(model, user), model._results()
    return results, results.checked_settings(settings, user)


@public
def drop1(
    model: Logit,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    trials: Any = None,
    groups: Any = None,
    strata: Any = None,
) -> Report:
    """Wald, likelihood-ratio and score tests of each attribute, given the others.

    A main effect is not tested while its interaction is in the model.

    Parameters
    ----------
    model : Logit
        A fitted model. It is not changed.
    X, y, sample_weight, offset, trials, groups, strata
        As in the model's `fit`, and in memory. Other rows are refused.

    Returns
    -------
    Report
        By attribute: "df", and "_chi2" and "_p" after each of "wald", "lr" and "score".

    Examples
    --------
    >>> import fastlogit as fl
    >>> X = {"dose": [0, 1, 2, 3] * 2, "site": ["a"] * 4 + ["b"] * 4}
    >>> cured = [2, 4, 6, 9, 1, 5, 7, 8]
    >>> model = fl.Logit().fit(X, cured, trials=10)
    >>> fl.drop1(model, X, cured, trials=10)["lr_p"].round(3)
    array([0., 1.])
    """
    data = Arguments(X, y, sample_weight, offset, trials, groups, strata)
    return drop_each(*_fit_of(model, "drop1"), data)


@public
def add1(
    model: Logit,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    candidates: Any = None,
    level: float = 0.95,
    offset: Any = None,
    trials: Any = None,
    groups: Any = None,
    strata: Any = None,
) -> Report:
    """Wald, likelihood-ratio and score tests of adding each candidate alone.

    Parameters
    ----------
    model : Logit
        A fitted model. It is not changed.
    X, y, sample_weight, offset, trials, groups, strata
        As in the model's `fit`, and in memory. X may have more columns, but not other rows.
    candidates : list, optional
        Columns of X, and pairs of the model's columns to cross. By default, every column that the
        model lacks.
    level : float, default=0.95
        The confidence level of the odds ratios.

    Returns
    -------
    Report
        By attribute: "df", and "_chi2" and "_p" after each of "wald", "lr" and "score". With two
        classes, also the "odds_ratio", "low" and "high" of each candidate that is one term.

    Examples
    --------
    >>> import fastlogit as fl
    >>> X = {"dose": [0, 1, 2, 3] * 2, "site": ["a"] * 4 + ["b"] * 4}
    >>> cured = [2, 4, 6, 9, 1, 5, 7, 8]
    >>> small = fl.Logit(features=["dose"]).fit(X, cured, trials=10)
    >>> fl.add1(small, X, cured, trials=10).index
    ['site']
    """
    data = Arguments(X, y, sample_weight, offset, trials, groups, strata)
    return add_each(*_fit_of(model, "add1"), data, candidates, level)


@public
def influence(
    model: Logit,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    trials: Any = None,
    strata: Any = None,
) -> Report:
    """How well each row is fitted, and how much it moves the fit.

    Parameters
    ----------
    model : Logit
        A fitted model. It is not changed.
    X, y, sample_weight, offset, trials, strata
        As in the model's `fit`, and in memory. Other rows are refused.

    Returns
    -------
    Report
        By row: "leverage", the "pearson" and "deviance" residuals, and "cooks_distance". With more
        than two classes, the residuals have no sign. For a `ConditionalLogit` it is by stratum,
        with the stratum's first "row" and "cooks_distance".

    Examples
    --------
    >>> import fastlogit as fl
    >>> X, cured = {"dose": [0, 1, 2, 3]}, [2, 4, 6, 9]
    >>> model = fl.Logit().fit(X, cured, trials=10)
    >>> round(float(fl.influence(model, X, cured, trials=10)["leverage"].sum()), 6)
    2.0
    """
    data = Arguments(X, y, sample_weight, offset, trials, None, strata)
    return influence_by_row(*_fit_of(model, "influence"), data)


@public
def compare(small: Logit, large: Logit) -> ChiSquare:
    """The likelihood-ratio test of a model against a larger one.

    Parameters
    ----------
    small, large : Logit
        Nested models that were fitted on the same rows, in either order.

    Returns
    -------
    ChiSquare

    Examples
    --------
    >>> import fastlogit as fl
    >>> X = {"dose": [0, 1, 2, 3] * 2, "site": ["a"] * 4 + ["b"] * 4}
    >>> cured = [2, 4, 6, 9, 1, 5, 7, 8]
    >>> small = fl.Logit(features=["dose"]).fit(X, cured, trials=10)
    >>> test = fl.compare(small, fl.Logit().fit(X, cured, trials=10))
    >>> test.df, round(test.p_value, 2)
    (1, 1.0)
    """
    fits = []
    for model in (small, large):
        results, settings = _fit_of(model, "compare")
        settings.check_likelihood("compare")
        fits.append(results)
    return compare_fits(*fits)


@public
def profile_conf_int(
    model: Logit,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    level: float = 0.95,
    terms: Any = None,
    offset: Any = None,
    trials: Any = None,
    strata: Any = None,
) -> Floats:
    """Profile-likelihood intervals: the values that the likelihood-ratio test does not reject.

    Parameters
    ----------
    model : Logit
        A fitted model. It is not changed.
    X, y, sample_weight, offset, trials, strata
        As in the model's `fit`, and in memory. Other rows are refused.
    level : float, default=0.95
        The confidence level.
    terms : str or list of str, optional
        Some of `terms_`. By default, all.

    Returns
    -------
    ndarray
        Shaped as `Logit.conf_int`. A term that diverges has an infinite end.

    Examples
    --------
    >>> import fastlogit as fl
    >>> X = {"dose": [0, 1, 2, 3] * 2, "site": ["a"] * 4 + ["b"] * 4}
    >>> cured = [2, 4, 6, 9, 1, 5, 7, 8]
    >>> model = fl.Logit().fit(X, cured, trials=10)
    >>> fl.profile_conf_int(model, X, cured, trials=10, terms="dose").round(2)
    array([[0.62, 1.66]])
    """
    results, settings = _fit_of(model, "profile_conf_int")
    settings.check_likelihood("profile_conf_int")
    data = Arguments(X, y, sample_weight, offset, trials, strata=strata)
    return profile_intervals(results, settings, data, level, terms)


@public
def select_features(
    model: Logit,
    X: Any,
    y: Any = None,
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
    strata: Any = None,
) -> Logit:
    """Choose a model's attributes by stepwise selection.

    A categorical moves whole, and an interaction is in the model only with both its columns.

    Parameters
    ----------
    model : Logit
        Gives the settings and the attributes to start from. It need not be fitted, and is not
        changed.
    X, y, sample_weight, offset, trials, groups, strata
        As in `Logit.fit`, and in memory.
    direction : {"backward", "forward", "both"}, default="backward"
        "forward" starts from `keep` alone if the model has every candidate already, or is
        unfitted and lists no `features`.
    criterion : {"aic", "bic", "lr", "wald"}, optional
        By default, the first of "aic", "lr" and "wald" that is valid for the model.
    p_enter, p_remove : float, default=0.05
        The thresholds of "lr" and "wald".
    candidates : list, optional
        Columns, and pairs of them to cross, that may enter. By default, all of X's columns.
    keep : list, optional
        Attributes that never leave.

    Returns
    -------
    Logit
        A new fitted model, with `steps_`. The same rows chose it, so its p-values are optimistic.

    Examples
    --------
    >>> import fastlogit as fl
    >>> X = {"dose": [0, 1, 2, 3] * 2, "site": ["a"] * 4 + ["b"] * 4}
    >>> cured = [2, 4, 6, 9, 1, 5, 7, 8]
    >>> fl.select_features(fl.Logit(), X, cured, trials=10).features
    ['dose']
    """
    results, settings = None, _settings_of(model, "select_features")
    if model.__sklearn_is_fitted__():
        results, settings = _fit_of(model, "select_features")
    parameters, steps = choose_features(
        results,
        settings,
        Arguments(X, y, sample_weight, offset, trials, groups, strata),
        direction=direction,
        criterion=criterion,
        p_enter=p_enter,
        p_remove=p_remove,
        candidates=candidates,
        keep=keep,
    )
    chosen = model._own_class()(**model.get_params() | parameters)
    assert isinstance(chosen, Logit)
    further = {"trials": trials} if strata is None else {"strata": strata}
    chosen.fit(X, y, sample_weight, offset=offset, groups=groups, **further)
    chosen._selection = steps
    return chosen
