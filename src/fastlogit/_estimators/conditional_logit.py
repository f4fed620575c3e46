"""The conditional logit: which rows of a stratum are its events, given how many there are."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._data.arrays import is_dask
from fastlogit._data.design import Design
from fastlogit._data.labels import encode_known
from fastlogit._data.vectors import as_weights, encode_groups
from fastlogit._estimators.base import Coefficients, LinearClassifier
from fastlogit._estimators.logit import Logit
from fastlogit._fitting.maximum_likelihood import fit_maximum_likelihood
from fastlogit._inference.settings import LogitSettings
from fastlogit._parameters import check_choice, check_number, check_threads
from fastlogit._public import public
from fastlogit._solvers.goal import Goal
from fastlogit._sources.arguments import Arguments
from fastlogit._sources.predictor import Predictor
from fastlogit._sources.reading import read_training
from fastlogit._sources.response import with_response
from fastlogit._sources.strata import check_same_within, likeliest_rows, log_chances
from fastlogit._typing import Array, Codes, Floats

if TYPE_CHECKING:
    from fastlogit._inference.report import Report
    from fastlogit._serving.linear_model import LinearModel

IN_MEMORY = "ConditionalLogit needs its rows in memory, since a stratum's rows may be anywhere."
NEEDS_RIVALS = "In a conditional logit, a row's chance depends on the others that are offered."


def _lacking(name: str, reason: str) -> Any:
    """Hides a method of `Logit`, from `hasattr` too."""

    def refuse(self: Any) -> NoReturn:
        raise AttributeError(f"{name} is not available. {reason}")

    return property(refuse)


@public
class ConditionalLogit(Logit):
    """The choice of some rows among those of a stratum: items on offer, or a matched set.

    Whatever a stratum's rows have in common cancels, so there is no intercept, and no bias from
    small strata. Strata with several events have the exact conditional likelihood.

    Parameters
    ----------
    alpha : float, default=0.0
        Adds alpha ‖coef‖² / 2 to -ℓ. Every level then has a term, and there are no p-values.
    cov_type : {"model", "hc0", "hc1", "cluster"}, default="model"
        The inverse information, or a sandwich in which a stratum is one observation.
    weight_type : {"auto", "frequency", "sampling"}, default="auto"
        Whether a stratum's weight counts repeats of it. With "auto", whole numbers do.
    baseline : label, optional
        The class of the rows that are not chosen, if it is not the first.
    formula, features, categorical, interactions, missing, min_count, reference, unseen
        The terms, as for `Logit`.
    max_iter : int, default=1000
        The most iterations.
    n_threads : int, optional
        By default, every core. The result is the same for any number.

    Attributes
    ----------
    n_obs_ : float
        The number of strata that hold both classes, or the sum of their frequency weights.
    terms_, params_, std_err_, z_, p_values_, cov_, aliased_, diverging_, separation_
    log_likelihood_, null_log_likelihood_, penalized_log_likelihood_
    deviance_, null_deviance_, aic_, bic_, pseudo_r2_, steps_
    coef_, intercept_, classes_, baseline_, feature_importances_, n_features_in_, feature_names_in_
    n_iter_, converged_, gap_, history_
        These are as for `Logit`. The intercept is 0.

    Examples
    --------
    >>> import fastlogit as fl
    >>> offers = {"price": [1, 2, 1, 2, 1, 2, 1, 2]}
    >>> chosen, visit = [1, 0, 1, 0, 1, 0, 0, 1], [0, 0, 1, 1, 2, 2, 3, 3]
    >>> model = fl.ConditionalLogit().fit(offers, chosen, strata=visit)
    >>> model.odds_ratios()["odds_ratio"].round(3)
    array([0.333])
    """

    firth, fit_intercept, absorb = False, True, None  # Of `Logit`'s parameters, these are fixed.
    fit_batches = _lacking("fit_batches", IN_MEMORY)
    decision_std_err = _lacking("decision_std_err", NEEDS_RIVALS)

    def __init__(
        self,
        *,
        alpha: float = 0.0,
        cov_type: str = "model",
        weight_type: str = "auto",
        baseline: Any = None,
        formula: str | None = None,
        features: Any = None,
        categorical: Any = None,
        interactions: Any = None,
        missing: str = "error",
        min_count: int = 1,
        reference: Any = None,
        unseen: str = "error",
        max_iter: int = 1000,
        n_threads: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.cov_type = cov_type
        self.weight_type = weight_type
        self.baseline = baseline
        self.formula = formula
        self.features = features
        self.categorical = categorical
        self.interactions = interactions
        self.missing = missing
        self.min_count = min_count
        self.reference = reference
        self.unseen = unseen
        self.max_iter = max_iter
        self.n_threads = n_threads

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        strata: Any,
        offset: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the model to all the rows, which may come in any order.

        Parameters
        ----------
        X : array, sparse matrix or table of shape (rows, columns)
        y : array of shape (rows,), optional
            Whether each row was chosen, or is a case. By default, the formula's left side.
        sample_weight : float or array of shape (rows,), optional
            The weight of each row's stratum, and so the same in all its rows.
        strata : array of shape (rows,)
            Each row's stratum.
        offset : array of shape (rows,), optional
            Added to each row's logit.
        groups : array of shape (rows,) or table of two columns, optional
            Each row's cluster, for cov_type="cluster". A cluster holds whole strata.

        Returns
        -------
        self
            If the call fails, the model is as it was.

        Examples
        --------
        >>> import fastlogit as fl
        >>> X, y = [[1], [2], [1], [2], [1], [2]], [1, 0, 1, 0, 0, 1]
        >>> fl.ConditionalLogit().fit(X, y, strata=[0, 0, 1, 1, 2, 2]).params_.round(2)
        array([-0.69])
        """
        settings = self._settings()
        settings.check_sampling(groups is not None)
        _check_strata(X, strata)
        arguments = Arguments(X, y, sample_weight, offset, None, groups, strata)
        training = read_training(arguments, settings.reading)
        vars(self).update(fit_maximum_likelihood(training, settings))
        return self

    def _wants_intercept(self) -> bool:
        """The strata stand for one, whatever a formula says, so categoricals have a reference."""
        return True

    def _absorbs(self) -> bool:
        return False

    def _settings(self) -> LogitSettings:
        check_choice("cov_type", self.cov_type, ("model", "hc0", "hc1", "cluster"))
        alpha, settings = check_number("alpha", self.alpha), super()._settings()
        settings = settings._replace(fit_intercept=False, is_conditional=True)
        if not alpha:
            return settings
        if self.cov_type != "model" or self.reference is not None:
            raise ValueError(
                "With alpha > 0 there are no standard errors and no reference levels, so cov_type "
                "and reference do not apply."
            )
        reading = self._read_options(features=self.features, is_penalized=True)
        goal = Goal(relative=1e-10, max_iter=settings.goal.max_iter)
        return settings._replace(alpha=alpha, goal=goal, reading=reading)

    def _utilities(self, X: Any, strata: Any, offset: Any) -> tuple[Floats, Codes, int]:
        """The logits of being chosen, each row's stratum, and the number of strata."""
        _check_strata(X, strata)
        check_alignment(X=X, strata=strata)
        if self._fitted().determines_every_row:
            logits = self.decision_function(X, offset=offset)
            n_strata, codes = encode_groups(strata, len(logits), "strata")
        else:
            from fastlogit._inference.determined import inspector

            designs: list[Design] = []
            predictor = self._predictor(self._coefficients())._replace(inspect=designs.append)
            logits = predictor.predict(X, "logits", offset)
            n_strata, codes = encode_groups(strata, len(logits), "strata")
            inspector(self._estimate, np.asarray(self._curvature), codes)(designs[0])
        return -logits if self._estimate.baseline else logits, codes, n_strata

    def predict_log_proba(self, X: Any, *, strata: Any, offset: Any = None) -> Floats:  # type: ignore[override]
        """The logarithm of `predict_proba`, which stays finite where that rounds to 0.

        Parameters
        ----------
        X : array, sparse matrix or table of shape (rows, columns)
        strata : array of shape (rows,)
            Each row's stratum. They need not be those of the fit.
        offset : array of shape (rows,), optional
            Added to each row's logit.

        Returns
        -------
        ndarray of shape (rows,)

        Examples
        --------
        >>> import fastlogit as fl
        >>> X, y = [[1], [2], [1], [2], [1], [2]], [1, 0, 1, 0, 0, 1]
        >>> model = fl.ConditionalLogit().fit(X, y, strata=[0, 0, 1, 1, 2, 2])
        >>> model.predict_log_proba([[1], [1]], strata=[7, 7]).round(2)
        array([-0.69, -0.69])
        """
        return log_chances(*self._utilities(X, strata, offset))

    def predict_proba(self, X: Any, *, strata: Any, offset: Any = None) -> Floats:  # type: ignore[override]
        """Each row's chance of being the one that is chosen from its stratum.

        Parameters
        ----------
        X : array, sparse matrix or table of shape (rows, columns)
        strata : array of shape (rows,)
            Each row's stratum. They need not be those of the fit.
        offset : array of shape (rows,), optional
            Added to each row's logit.

        Returns
        -------
        ndarray of shape (rows,)
            It adds up to 1 in each stratum.

        Examples
        --------
        >>> import fastlogit as fl
        >>> X, y = [[1], [2], [1], [2], [1], [2]], [1, 0, 1, 0, 0, 1]
        >>> model = fl.ConditionalLogit().fit(X, y, strata=[0, 0, 1, 1, 2, 2])
        >>> model.predict_proba([[1], [2], [2]], strata=[7, 7, 7]).round(2)
        array([0.5 , 0.25, 0.25])
        """
        return np.exp(self.predict_log_proba(X, strata=strata, offset=offset))

    def predict_interval(  # type: ignore[override]
        self, X: Any, level: float = 0.95, *, strata: Any, offset: Any = None
    ) -> Floats:
        """Confidence intervals for `predict_proba`, symmetric in the log odds.

        Parameters
        ----------
        X : array, sparse matrix or table of shape (rows, columns)
        level : float, default=0.95
            The confidence level.
        strata : array of shape (rows,)
            Each row's stratum. They need not be those of the fit.
        offset : array of shape (rows,), optional
            Added to each row's logit.

        Returns
        -------
        ndarray of shape (rows, 2)
            The low and high ends. They are NaN in strata whose chances the data do not determine.

        Examples
        --------
        >>> import fastlogit as fl
        >>> X, y = [[1], [2], [1], [2], [1], [2]], [1, 0, 1, 0, 0, 1]
        >>> model = fl.ConditionalLogit().fit(X, y, strata=[0, 0, 1, 1, 2, 2])
        >>> model.predict_interval([[1], [2]], strata=[7, 7]).round(2)
        array([[0.15, 0.96],
               [0.04, 0.85]])
        """
        from fastlogit._inference.predictions import choice_interval

        _check_strata(X, strata)
        results, curvature = self._results(), np.asarray(self._curvature)
        n_threads = check_threads(self.n_threads)
        return choice_interval(results, curvature, X, strata, offset, level, n_threads)

    def marginal_effects(  # type: ignore[override]
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        strata: Any,
        features: Any = None,
        at: Any = None,
        offset: Any = None,
        level: float = 0.95,
    ) -> Report:
        """The change in a row's chance by each of its columns, averaged over some rows.

        The row's rivals stay as they are, so this is the effect of an item's own price, say.

        Parameters
        ----------
        X, sample_weight, features, at, offset, level
            As in `Logit.marginal_effects`. `at` sets a column in the rivals too.
        strata : array of shape (rows,)
            Each row's stratum.

        Returns
        -------
        Report

        Examples
        --------
        >>> import fastlogit as fl
        >>> X, y, strata = [[1], [2], [1], [2], [1], [2]], [1, 0, 1, 0, 0, 1], [0, 0, 1, 1, 2, 2]
        >>> model = fl.ConditionalLogit().fit(X, y, strata=strata)
        >>> model.marginal_effects(X, strata=strata)["effect"].round(2)
        array([-0.15])
        """
        from fastlogit._inference.marginal import effects_report

        _check_strata(X, strata)
        return effects_report(
            *(self._results(), X, sample_weight, offset),
            features=features,
            at=at,
            level=level,
            n_threads=check_threads(self.n_threads),
            curvature=np.asarray(self._curvature),
            strata=strata,
        )

    def predict(self, X: Any, *, strata: Any, offset: Any = None) -> Array:  # type: ignore[override]
        """The class of each row, if the likeliest of each stratum is chosen.

        Parameters
        ----------
        X : array, sparse matrix or table of shape (rows, columns)
        strata : array of shape (rows,)
            Each row's stratum.
        offset : array of shape (rows,), optional
            Added to each row's logit.

        Returns
        -------
        ndarray of shape (rows,)
            One of `classes_` for each row. Of rows that tie, the first is chosen.

        Examples
        --------
        >>> import fastlogit as fl
        >>> X, y = [[1], [2], [1], [2], [1], [2]], [1, 0, 1, 0, 0, 1]
        >>> model = fl.ConditionalLogit().fit(X, y, strata=[0, 0, 1, 1, 2, 2])
        >>> model.predict([[3], [1], [2]], strata=[7, 7, 7])
        array([0, 1, 0])
        """
        logits, codes, n_strata = self._utilities(X, strata, offset)
        chosen = np.zeros(len(codes), np.intp)
        chosen[likeliest_rows(logits, codes, n_strata)] = 1
        return self._results().classes.take(chosen)

    def score(  # type: ignore[override]
        self, X: Any, y: Any = None, sample_weight: Any = None, *, strata: Any, offset: Any = None
    ) -> float:
        """How often the likeliest row of a stratum is one that was chosen.

        Parameters
        ----------
        X : array, sparse matrix or table of shape (rows, columns)
        y : array of shape (rows,), optional
            By default, the formula's left side.
        sample_weight : float or array of shape (rows,), optional
            The weight of each row's stratum.
        strata : array of shape (rows,)
            Each row's stratum.
        offset : array of shape (rows,), optional
            Added to each row's logit.

        Returns
        -------
        float
            The share, by weight, of the strata in which some row was chosen.

        Examples
        --------
        >>> import fastlogit as fl
        >>> X, y, strata = [[1], [2], [1], [2], [1], [2]], [1, 0, 1, 0, 0, 1], [0, 0, 1, 1, 2, 2]
        >>> round(fl.ConditionalLogit().fit(X, y, strata=strata).score(X, y, strata=strata), 2)
        0.67
        """
        y = with_response(Arguments(X, y), self._current_schema().response).y
        check_alignment(X=X, y=y, sample_weight=sample_weight)
        logits, codes, n_strata = self._utilities(X, strata, offset)
        is_event = encode_known(y, self.classes_, len(codes)) != self._estimate.baseline
        weights = as_weights(1.0 if sample_weight is None else sample_weight, len(codes))
        assert weights is not None
        check_same_within(weights, codes, n_strata, "sample_weight")
        best = likeliest_rows(logits, codes, n_strata)
        weights = weights[best] * (np.bincount(codes, is_event, n_strata) > 0)
        if not weights.any():
            raise ValueError("There is no stratum with a chosen row and some weight to score.")
        return float(np.average(is_event[best], weights=weights))

    def _predictor(self, coefficients: Coefficients) -> Predictor:
        """A row's logit is determined only against its rivals', so `_utilities` inspects it."""
        return LinearClassifier._predictor(self, coefficients)

    def _linear_model(self) -> LinearModel:
        model, sign = super()._linear_model(), -1 if self._estimate.baseline else 1
        schema = model.schema._replace(offset_sign=abs(model.schema.offset_sign))
        return model._replace(
            schema=schema, intercept=sign * model.intercept, coef=sign * model.coef, is_choice=True
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _check_strata(X: Any, strata: Any) -> None:
    if is_dask(X) or is_dask(strata):
        raise TypeError(f"{IN_MEMORY} Call compute() on the Dask collections first.")
    if strata is None or isinstance(strata, str):
        raise TypeError(f"strata must hold each row's stratum, as X['visit'] does, not {strata!r}.")
