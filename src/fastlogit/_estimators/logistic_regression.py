"""Penalised logistic regression, fitted on all rows at once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from fastlogit._estimators.penalized import PenalizedClassifier
from fastlogit._parameters import check_flag, check_number
from fastlogit._public import public
from fastlogit._sources.arguments import Arguments

if TYPE_CHECKING:
    from fastlogit._fitting.penalized import Settings
    from fastlogit._sources.training import ReadOptions, Training


@public
class LogisticRegression(PenalizedClassifier):
    """Logistic regression with a ridge, lasso or elastic-net penalty.

    It minimises -ℓ + alpha (l1_ratio ‖w‖₁ + (1 - l1_ratio) ‖w‖² / 2), where ℓ is the summed
    log-likelihood and w the coefficients of the columns as given. Three or more classes use
    softmax.

    Parameters
    ----------
    alpha : float, default=1.0
        The penalty's strength, which is scikit-learn's 1 / C; 0 for none.
    l1_ratio : float, default=0.0
        0 for ridge, 1 for lasso, and between them for the elastic net.
    standardize : bool, default=False
        Penalise each numeric term's coefficient times the term's standard deviation, so that units
        do not matter. Levels are left as they are, and `coef_` stays in the columns' own units.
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
    warm_start : bool, default=False
        Start from the last fit, if its terms and classes were the same.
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
        Whether the fit reached the optimum, to within its tolerance.
    gap_ : float
        A proven bound on (objective - optimum) / objective, or NaN if there is none.
    history_ : ndarray of shape (n_iter_ + 1,)
        The objective at the start, and after each iteration.

    See Also
    --------
    LogisticRegressionCV : Chooses the penalty by cross-validation.
    Logit : Has no penalty, and gives standard errors and tests.

    Examples
    --------
    >>> import fastlogit as fl
    >>> X = {"gold": [1, 2, 3, 4], "role": ["mage", "mage", "knight", "knight"]}
    >>> model = fl.LogisticRegression(alpha=0.5).fit(X, ["no", "yes", "no", "yes"])
    >>> model.terms_
    ['intercept', 'gold', 'role[knight]', 'role[mage]']
    >>> model.predict({"gold": [5], "role": ["mage"]}).tolist()
    ['yes']
    """

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        l1_ratio: float = 0.0,
        standardize: bool = False,
        penalty_factor: Any = None,
        bounds: Any = None,
        solver: str = "auto",
        fit_intercept: bool = True,
        class_weight: Any = None,
        tol: float = 1e-8,
        max_iter: int = 10_000,
        warm_start: bool = False,
        formula: str | None = None,
        categorical: Any = None,
        interactions: Any = None,
        missing: str = "error",
        min_count: int = 1,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.solver = solver
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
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
    ) -> Self:
        """Fit the model to all the rows.

        Parameters
        ----------
        X : array, sparse matrix, table or Dask collection of shape (rows, columns)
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

        Returns
        -------
        self
            If the call fails, the model is as it was.

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.LogisticRegression().fit([[1], [2], [3], [4]], [0, 1, 0, 1])
        >>> model.coef_.round(2)
        array([[0.45]])
        """
        from fastlogit._sources import reading

        settings, options = self._check_parameters()
        return self._fit(
            reading.read_training(Arguments(X, y, sample_weight, offset, trials), options), settings
        )

    def fit_batches(self, batches: Any) -> Self:
        """Make the same fit as `fit` on all the rows, holding one batch at a time.

        Parameters
        ----------
        batches : re-iterable, or a function that returns a fresh iterator
            It is read several times. Each batch is (X, y), (X, y, sample_weight), or a dict with
            the names of `fit`'s arguments.

        Returns
        -------
        self
            If the call fails, the model is as it was.

        Examples
        --------
        >>> import fastlogit as fl
        >>> batches = [([[1], [2]], [0, 1]), ([[3], [4]], [0, 1])]
        >>> fl.LogisticRegression().fit_batches(batches).coef_.round(2)
        array([[0.45]])
        """
        from fastlogit._sources import reading

        settings, options = self._check_parameters()
        names = ("X", "y", "sample_weight", "offset", "trials")
        return self._fit(reading.read_batch_training(batches, names, options), settings)

    def _check_parameters(self) -> tuple[Settings, ReadOptions]:
        """Before any reading, so that a mistake shows at once."""
        if hasattr(self.alpha, "__len__") and not isinstance(self.alpha, str):
            raise ValueError(
                "alpha must be one number. For a strength by column, use penalty_factor=. To try "
                "several alphas, use LogisticRegressionCV(alphas=)."
            )
        alpha = check_number("alpha", self.alpha)
        check_number("l1_ratio", self.l1_ratio, 0, 1)
        check_flag("standardize", self.standardize)
        settings = self._settings()
        # Only a penalty can tell a full set of levels from the intercept.
        return settings, self._read_options(
            not alpha and settings.fit_intercept, is_penalized=alpha > 0
        )

    def _fit(self, training: Training, settings: Settings) -> Self:
        from fastlogit._fitting import penalized

        last = self._fitted_state() if self.warm_start and self.__sklearn_is_fitted__() else None
        fitted = penalized.fit_penalized(training, settings, *self._penalty_in_use(), last)
        vars(self).update(fitted)
        return self

    def _penalty_in_use(self) -> tuple[float, float, bool]:
        return float(self.alpha), float(self.l1_ratio), bool(self.standardize)
