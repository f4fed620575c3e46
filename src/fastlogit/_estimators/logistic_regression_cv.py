"""Logistic regression whose penalty is chosen by cross-validation."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._data.arrays import is_dask
from fastlogit._estimators.penalized import PENALIZED_FIT, PenalizedClassifier
from fastlogit._fitting.cross_validation import Plan, cross_validate
from fastlogit._fitting.scoring import SIGNS
from fastlogit._parameters import check_choice, check_count, check_number
from fastlogit._public import public
from fastlogit._serving.fields import Field, FittedState
from fastlogit._sources.arguments import Arguments
from fastlogit._sources.folds import read_splits
from fastlogit._sources.response import response_of, with_response
from fastlogit._sources.training import read_in_memory
from fastlogit._typing import Floats


@public
class LogisticRegressionCV(PenalizedClassifier):
    """`LogisticRegression` with the `alpha` and `l1_ratio` that score best on held-out rows.

    Parameters
    ----------
    alphas : int or list of float, optional
        The values to try, or how many to take from the data. By default the path goes down from
        an alpha that flattens every term, until it is clearly past its best.
    l1_ratios : float or list of float, default=0.0
        The values to try: 0 for ridge, 1 for lasso, and between them for the elastic net.
    cv : int, splitter or iterable, default=5
        A number of stratified folds, a scikit-learn splitter, or (train, test) pairs of rows. The
        stratified folds split trials and whole weights, as they would so many separate rows.
    scoring : {"log_loss", "auc", "brier"}, default="log_loss"
        What to measure on the held-out rows.
    rule : {"min", "1se"}, default="min"
        Take the best mean score, or the largest alpha within one standard error of it.
    random_state : int, NumPy generator or None, default=0
        Seeds the folds, when `cv` is a number.
    standardize : "auto" or bool, default="auto"
        As in `LogisticRegression`. With "auto" the scores choose, if the columns differ much in
        scale. Listed `alphas` then mean the columns as given.
    penalty_factor : dict or array of shape (columns,), optional
        A factor on alpha, by column or interaction: 0 for terms that are always kept, and more
        than 1 for those to hold back. The others have 1.
    bounds : dict, list of pairs or one pair, optional
        (low, high) for the coefficients, by column or interaction, or for all. None is no limit.
    solver : {"auto", "gd", "cg", "bfgs", "lbfgs", "newton", "proximal-newton"}, default="auto"
        "auto" picks the methods by the data's shape.
    fit_intercept : bool, default=True
        Whether to fit an intercept. It is never penalised.
    class_weight : "balanced" or dict, optional
        A factor on each class's weights, by label. "balanced" gives all classes the same total.
    tol : float, default=1e-8
        The relative gap to the optimum. The fit also ends within 100 √tol standard errors.
    max_iter : int, default=10_000
        The most iterations.
    formula : str, optional
        The terms, such as "bought ~ ns(age, 4) + log(gold) + role * item". With a left side, `fit`
        needs no y. It needs fastlogit[formula].
    categorical : list of column names or positions, optional
        Columns of numbers to treat as levels. Text and categorical types are levels anyway.
    interactions : list of pairs of columns, optional
        Each pair adds the products of its columns' terms.
    missing : {"error", "indicator"}, default="error"
        With "indicator", a column that has missing values gets a term for them.
    min_count : int, default=1
        Levels, and combinations of levels, in fewer rows than this share one term, which unseen
        ones use too.
    n_threads : int, optional
        By default, every core. The result is the same for any number.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    alpha_, l1_ratio_ : float
        The best pair. `coef_` and the rest are its fit to all rows.
    standardize_ : bool
        Whether the alphas are those of standardised columns.
    l1_ratios_ : ndarray of shape (ratios,)
    alphas_ : ndarray of shape (ratios, alphas)
        For each ratio, the alphas that were tried, from strong to weak.
    scores_ : ndarray of shape (ratios, alphas, folds)
        The held-out score. A row's log loss counts as at most -log(1e-5).
    coefs_path_, intercepts_path_ : ndarray
        `coef_` and `intercept_` of each fit to all rows, indexed [ratio, alpha] before the rest.
    coef_ : ndarray of shape (1, terms) or (classes, terms)
        The coefficients, in the columns' own units. Two classes have one row of them.
    intercept_ : ndarray of shape (1,) or (classes,)
    classes_ : ndarray of shape (classes,)
        The labels, sorted.
    terms_ : list of str
        "intercept", if there is one, and then the name of each column of `coef_`.
    feature_importances_ : ndarray of shape (n_features_in_,)
        How much each column's terms move the logit.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only after a fit on named columns.
    n_iter_ : int
    converged_ : bool
        Whether every fit reached its optimum, to within its tolerance.
    gap_ : float
        A proven bound on (objective - optimum) / objective, or NaN if there is none.
    history_ : ndarray of shape (n_iter_ + 1,)
        The objective at the start, and after each iteration.

    Examples
    --------
    >>> import fastlogit as fl
    >>> X, y = [[at] for at in range(20)], [0] * 8 + [1, 0, 1, 0] + [1] * 8
    >>> model = fl.LogisticRegressionCV(alphas=[1000.0, 1.0], cv=4).fit(X, y)
    >>> model.alpha_, model.scores_.shape
    (1.0, (1, 2, 4))
    """

    alpha_: float
    l1_ratio_: float
    standardize_: bool
    alphas_: Floats
    l1_ratios_: Floats
    coefs_path_: Floats
    intercepts_path_: Floats
    scores_: Floats
    _scoring: str

    _saved_attributes: ClassVar[dict[str, Field]] = {
        **PENALIZED_FIT,
        "alpha_": Field(float, low=0),
        "l1_ratio_": Field(float, low=0, high=1),
        "standardize_": Field(bool),
        "_scoring": Field(str),
        "l1_ratios_": Field(float, ("ratios",), low=0, high=1),
        "alphas_": Field(float, ("ratios", "alphas"), low=0),
        "coefs_path_": Field(float, ("ratios", "alphas", "outputs", "terms")),
        "intercepts_path_": Field(float, ("ratios", "alphas", "outputs")),
        "scores_": Field(float, ("ratios", "alphas", None)),
    }

    def __init__(
        self,
        *,
        alphas: Any = None,
        l1_ratios: Any = 0.0,
        cv: Any = 5,
        scoring: str = "log_loss",
        rule: str = "min",
        random_state: Any = 0,
        standardize: bool | str = "auto",
        penalty_factor: Any = None,
        bounds: Any = None,
        solver: str = "auto",
        fit_intercept: bool = True,
        class_weight: Any = None,
        tol: float = 1e-8,
        max_iter: int = 10_000,
        formula: str | None = None,
        categorical: Any = None,
        interactions: Any = None,
        missing: str = "error",
        min_count: int = 1,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.alphas = alphas
        self.l1_ratios = l1_ratios
        self.cv = cv
        self.scoring = scoring
        self.rule = rule
        self.random_state = random_state
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.solver = solver
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.formula = formula
        self.categorical = categorical
        self.interactions = interactions
        self.missing = missing
        self.min_count = min_count
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
        groups: Any = None,
    ) -> Self:
        """Score each penalty on held-out rows, and fit the best to all the rows.

        Parameters
        ----------
        X : array, sparse matrix or table of shape (rows, columns)
            A table is a data frame, or a dict of columns.
        y : array of shape (rows,), optional
            Each row's label: whole numbers, booleans or text. With `trials`, its successes.
            By default, the column left of the formula's `~`.
        sample_weight : float or array of shape (rows,), optional
            Each row's weight, 0 or more.
        offset : array of shape (rows,), optional
            Added to each row's logit. For two classes.
        trials : int or array of shape (rows,), optional
            The number of trials in each row.
        groups : array of shape (rows,), optional
            Passed to the splitter that `cv` names.

        Returns
        -------
        self
            If the call fails, the model is as it was.

        Examples
        --------
        >>> import fastlogit as fl
        >>> X, y = [[at] for at in range(20)], [0] * 8 + [1, 0, 1, 0] + [1] * 8
        >>> fl.LogisticRegressionCV().fit(X, y).predict([[2], [17]])
        array([0, 1])
        """
        if is_dask(X):
            raise TypeError(
                "LogisticRegressionCV needs the rows in memory, not in Dask, since it makes "
                "hundreds of passes over folds that it picks by row number. Call compute() first, "
                "or fit LogisticRegression with each of a few alphas and score rows that were "
                "held out."
            )
        ratios = _check_numbers("l1_ratios", self.l1_ratios, high=1)
        alphas: list[float] | int | None = None
        if np.ndim(self.alphas):
            alphas = _check_numbers("alphas", self.alphas, positive=True)
        elif self.alphas is not None:
            alphas = check_count("alphas, if not a list,", self.alphas)
        scoring = check_choice("scoring", self.scoring, SIGNS)
        rule = check_choice("rule", self.rule, ("min", "1se"))
        standardize, settings = _check_standardize(self.standardize), self._settings()
        check_alignment(X=X, groups=groups)  # only the splitter reads them
        options = self._read_options(is_penalized=True)
        data = with_response(
            Arguments(X, y, sample_weight, offset, trials), response_of(self.formula)
        )
        training = read_in_memory(data, options)
        plan = Plan(
            alphas=alphas,
            l1_ratios=ratios,
            standardize=standardize,
            scoring=scoring,
            rule=rule,
            splits=read_splits(self.cv, X, data.y, groups),
            seed=self.random_state,
        )
        vars(self).update(cross_validate(training, settings, plan))
        return self

    def _penalty_in_use(self) -> tuple[float, float, bool]:
        return self.alpha_, self.l1_ratio_, self.standardize_

    def _penalty_facts(self) -> list[tuple[str, str]]:
        row = self.l1_ratios_.tolist().index(self.l1_ratio_)
        scores = self.scores_[row, np.abs(self.alphas_[row] - self.alpha_).argmin()]
        found = f"{scores.mean():.4g}, the mean of {len(scores)} fold{'s' * (len(scores) > 1)}"
        return [*super()._penalty_facts(), (f"held-out {self._scoring}", found)]

    def _check_loaded(self, fitted: FittedState) -> None:
        check_choice("scoring", fitted.state["scoring"], SIGNS)


def _check_standardize(value: Any) -> bool | None:
    """None stands for "auto"."""
    if isinstance(value, bool | np.bool):
        return bool(value)
    if isinstance(value, str) and value == "auto":
        return None
    raise ValueError(f"standardize must be 'auto', True or False, not {value!r}.")


def _check_numbers(name: str, values: Any, **limits: Any) -> list[float]:
    numbers = [check_number(name, each, **limits) for each in np.ravel(values).tolist()]
    if not numbers:
        raise ValueError(f"{name} is empty.")
    return numbers
