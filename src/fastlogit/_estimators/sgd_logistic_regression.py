"""Logistic regression that learns one row at a time: in epochs, from batches or from events."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from fastlogit._data.arrays import is_dask
from fastlogit._data.schema import Schema
from fastlogit._estimators.base import Coefficients, LinearClassifier
from fastlogit._estimators.persistence import FIT_RECORD
from fastlogit._fitting.controls import NO_CONTROLS, check_controls
from fastlogit._fitting.epochs import fit_epochs
from fastlogit._fitting.learning import LEARNING_FIELDS, Learning, can_take_fields
from fastlogit._fitting.reporting import fit_record
from fastlogit._fitting.streaming import (
    StreamSettings,
    event_as_batch,
    learn_batch,
    learn_event,
    learn_first_batch,
    predict_few_rows,
)
from fastlogit._kernels.linalg import to_theta
from fastlogit._kernels.sgd import OnlineBase
from fastlogit._parameters import as_seed, check_choice, check_count, check_flag, check_number
from fastlogit._public import public
from fastlogit._serving.fields import FittedState
from fastlogit._solvers.sgd.epochs import Plan
from fastlogit._solvers.sgd.stream import Rule, check_loaded, spreads
from fastlogit._sources.arguments import MAX_WEIGHT, Arguments
from fastlogit._sources.class_weights import class_factors
from fastlogit._sources.few_rows import Few, Unseen
from fastlogit._sources.predict import Output
from fastlogit._sources.response import response_of, with_response
from fastlogit._sources.training import read_in_memory
from fastlogit._typing import Floats
from fastlogit._warnings import ConvergenceWarning, warn

T = TypeVar("T")

MAX_LEARNING_RATE = 1e30  # far above any useful rate, and far below overflow
# `from_model` keeps the first of these parameters, and takes the others unless they are given.
TERM_OPTIONS = ("fit_intercept", "formula", "categorical", "interactions", "missing", "min_count")
PENALTY = ("alpha", "l1_ratio", "standardize", "penalty_factor", "bounds")
INHERITED = (*TERM_OPTIONS, *PENALTY, "class_weight", "n_threads")


@public
class SGDLogisticRegression(LinearClassifier, OnlineBase):
    """Minimises `LogisticRegression`'s objective by stochastic steps, and goes on learning.

    Parameters
    ----------
    update : {"auto", "ftrl", "plain"}, default="auto"
        "auto" is "ftrl": each term gets its own step from the curvature that it has met, so
        columns need no scaling. It also follows drift, and bounds the influence of a row with a
        wild value. "plain" is the textbook θ += η (y - h(x)) x.
    learning_rate : float, optional
        η, for "plain" only.
    epochs : int, optional
        The passes that `fit` makes. By default, as many as it takes to reach `tol`.
    tol : float, default=1e-5
        The relative gap to the optimum at which `fit` counts as converged.
    shuffle : bool, default=True
        Visit the rows of each epoch or batch in a random order.
    random_state : int, NumPy generator or None, default=0
        The seed of that order; None for a different one each time.
    alpha : float, default=1.0
        The penalty's strength. It counts once, against the summed loss of all rows seen.
    l1_ratio : float, default=0.0
        0 for ridge and 1 for lasso. "plain" needs 0.
    standardize : bool, default=False
        Penalise each numeric term's coefficient times the term's standard deviation in `fit` or
        in a stream's first batch. Like the next two, it is not for "plain".
    penalty_factor : dict or array of shape (columns,), optional
        A factor on alpha, by column or interaction. It holds for their new levels too.
    bounds : dict, list of pairs or one pair, optional
        (low, high) for the coefficients, by column or interaction, or for all. None is no limit.
    fit_intercept : bool, default=True
        Whether to fit an intercept. It is never penalised.
    class_weight : "balanced" or dict, optional
        A factor on each class's weights, by label. "balanced" follows the classes of the last fit.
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
    max_new_levels : int, default=100_000
        How many levels a stream may add to those of its first fit or batch. Later ones are unseen.
    n_threads : int, optional
        For predicting and for judging each epoch; by default, every core. Steps take one.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (1, terms) or (classes, terms)
        Like `intercept_`, a read-only copy at the instant that it is read.
    intercept_ : ndarray of shape (1,) or (classes,)
    classes_ : ndarray of shape (classes,)
        The labels, sorted.
    terms_ : list of str
        "intercept", if there is one, and then the name of each column of `coef_`.
    feature_importances_ : ndarray of shape (n_features_in_,)
        How much each column's terms move the logit.
    unseen_ : dict
        By column, how many rows had a level that `max_new_levels` left no room for.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only after a fit on named columns.
    n_iter_ : int
        The epochs of the last `fit`. Later learning changes neither this nor the next three.
    converged_ : bool
        Whether that fit ended within `tol`.
    gap_ : float
        A proven bound on (objective - optimum) / objective, or NaN if there is none.
    history_ : ndarray
        The objective at zero, and after each of those epochs.

    Examples
    --------
    >>> import fastlogit as fl
    >>> X, y = [[1], [2], [3], [4]], [0, 1, 0, 1]
    >>> model = fl.SGDLogisticRegression().fit(X, y)
    >>> model.learn_one([5], 1)
    >>> model.predict([[6]])
    array([1])
    """

    # The compiled base class has `learn_one` and the lock. Whatever reads or replaces `_learning`
    # holds that lock, so readers see the model between two calls.
    _learning: Learning

    _saved_attributes = FIT_RECORD
    _record_attributes = ("_learning",)
    _record_fields = LEARNING_FIELDS

    def __init__(
        self,
        *,
        update: str = "auto",
        learning_rate: float | None = None,
        epochs: int | None = None,
        tol: float = 1e-5,
        shuffle: bool = True,
        random_state: Any = 0,
        alpha: float = 1.0,
        l1_ratio: float = 0.0,
        standardize: bool = False,
        penalty_factor: Any = None,
        bounds: Any = None,
        fit_intercept: bool = True,
        class_weight: Any = None,
        formula: str | None = None,
        categorical: Any = None,
        interactions: Any = None,
        missing: str = "error",
        min_count: int = 1,
        max_new_levels: int = 100_000,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.update = update
        self.learning_rate = learning_rate
        self.epochs = epochs
        self.tol = tol
        self.shuffle = shuffle
        self.random_state = random_state
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.formula = formula
        self.categorical = categorical
        self.interactions = interactions
        self.missing = missing
        self.min_count = min_count
        self.max_new_levels = max_new_levels
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Fit from zero, in epochs over all the rows.

        Parameters
        ----------
        X : array, sparse matrix or table of shape (rows, columns)
            A table is a data frame, or a dict of columns.
        y : array of shape (rows,), optional
            Each row's label: whole numbers, booleans or text.
            By default, the column left of the formula's `~`.
        sample_weight : float or array of shape (rows,), optional
            Each row's weight, 0 or more.
        offset : array of shape (rows,), optional
            Added to each row's logit. For two classes.

        Returns
        -------
        self
            If the call fails, the model is as it was.

        Examples
        --------
        >>> import fastlogit as fl
        >>> X, y = [[1], [2], [3], [4]], [0, 1, 0, 1]
        >>> fl.SGDLogisticRegression().fit(X, y).coef_.round(2)
        array([[0.45]])
        """
        rule, options = self._rule(self._wants_intercept()), self._read_options(is_penalized=True)
        epochs = None if self.epochs is None else check_count("epochs", self.epochs)
        plan = Plan(epochs, check_number("tol", self.tol), self._seed())
        _refuse_dask(X)
        training = read_in_memory(Arguments(X, y, sample_weight, offset), options)
        learning, record = fit_epochs(
            training, rule, plan, self.class_weight, self.standardize, self.verbose
        )
        self._exclusively(self._adopt, learning, record)
        return self

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
    ) -> Self:
        """Take one step for each row of a batch.

        Parameters
        ----------
        X : array, sparse matrix or table of shape (rows, columns)
            A table is a data frame, or a dict of columns.
        y : array of shape (rows,), optional
            Each row's label: whole numbers, booleans or text.
            By default, the column left of the formula's `~`.
        classes : list of labels, optional
            The first call needs them, unless its batch holds them all or they are 0 and 1.
        sample_weight : float or array of shape (rows,), optional
            Each row's weight, 0 or more.
        offset : array of shape (rows,), optional
            Added to each row's logit. For two classes.

        Returns
        -------
        self
            If the call fails, the model is as it was.

        Examples
        --------
        >>> import fastlogit as fl
        >>> model = fl.SGDLogisticRegression()
        >>> model = model.partial_fit([[1], [2]], ["no", "no"], classes=["no", "yes"])
        >>> model.partial_fit([[8], [9]], ["yes", "yes"]).predict([[10]]).tolist()
        ['yes']
        """
        _refuse_dask(X)
        batch = Arguments(X, y, sample_weight, offset)
        if y is None:
            is_fitted = self.__sklearn_is_fitted__()
            response = self._schema.response if is_fitted else response_of(self.formula)
            batch = with_response(batch, response)
        batch.check_alignment()
        if self._exclusively(self._learn_batch, batch, classes):
            self._warn_of_loss()
        return self

    @classmethod
    def from_model(cls, fitted: LinearClassifier, **params: Any) -> Self:
        """Make a model that predicts as another does, and goes on learning from there.

        Parameters
        ----------
        fitted : any fitted fastlogit estimator
            It gives the terms, the penalty and the class weights, and is not changed.
        **params
            Parameters of the new model. Those that decide the terms cannot change.

        Returns
        -------
        SGDLogisticRegression

        Examples
        --------
        >>> import fastlogit as fl
        >>> X, y = [[1], [2], [3], [4]], [0, 1, 0, 1]
        >>> live = fl.SGDLogisticRegression.from_model(fl.LogisticRegression().fit(X, y))
        >>> live.coef_.round(2)
        array([[0.45]])
        """
        if not isinstance(fitted, LinearClassifier):
            raise TypeError(f"from_model needs a fastlogit model, not a {type(fitted).__name__}.")
        if fitted._own_class().__name__ == "ConditionalLogit":
            raise TypeError("A stream learns from single rows, so it cannot go on from strata.")
        state = fitted._fitted_state()
        for name in TERM_OPTIONS:
            if name in params and repr(params[name]) != repr(getattr(fitted, name)):
                raise ValueError(f"from_model keeps the model's terms. Set {name} in its fit.")
        if isinstance(fitted, SGDLogisticRegression):
            model = cls(**fitted.get_params() | params)
            if model.standardize != fitted.standardize:
                raise ValueError("A stream keeps its columns' scales. Set standardize in its fit.")
            learning = Learning.decode(state).with_rule(model._rule(fitted._has_intercept()))
            model._adopt(learning, model._saved_attributes_of(state))
            return model
        # A cross-validated model has `alpha_`, and `Logit` has no penalty at all.
        known: dict[str, Any] = {"alpha": 0.0} | {
            name: getattr(fitted, attribute)
            for name in INHERITED
            for attribute in (name, f"{name}_")
            if hasattr(fitted, attribute)
        }
        model = cls(**known | params)
        learning = Learning.after_batch_fit(
            state, model._rule(fitted._has_intercept()), model.standardize
        )
        # A class_weight that does not suit the classes is refused now, and not at the first event.
        class_factors(model.class_weight, learning.classes, learning.class_totals)
        model._adopt(learning, fit_record([], False))
        return model

    def set_partial_fit_request(self, **aliases: bool | str | None) -> Self:
        """Ask scikit-learn's metadata routing for these arguments of `partial_fit`."""
        return self._request("partial_fit", aliases)

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments.

        Parameters
        ----------
        **params
            The new values, by name. The penalty, bounds, learning rate and class weights apply
            from the next row; `standardize` and the options for tables from the next `fit`.

        Returns
        -------
        self

        Examples
        --------
        >>> import fastlogit as fl
        >>> fl.SGDLogisticRegression().set_params(alpha=2.0)
        SGDLogisticRegression(alpha=2.0)
        """
        super().set_params(**params)
        self._locked(self._set_event_learner, None)  # the next event reads the parameters again
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        self._locked(self._set_event_learner, None)

    def _rule(self, fit_intercept: bool) -> Rule:
        plain = check_choice("update", self.update, ("auto", "ftrl", "plain")) == "plain"
        alpha = check_number("alpha", self.alpha)
        l1_ratio = check_number("l1_ratio", self.l1_ratio, 0, 1)
        if plain == (self.learning_rate is None):
            raise ValueError(
                "update='plain' needs a learning_rate."
                if plain
                else f"learning_rate is for update='plain'; {self.update!r} sets its own steps."
            )
        if plain and alpha and l1_ratio:
            raise ValueError("update='plain' cannot fit an L1 penalty; use update='ftrl'.")
        standardize = check_flag("standardize", self.standardize)
        controls = check_controls(self.penalty_factor, self.bounds)
        if plain and (standardize or controls is not NO_CONTROLS):
            raise ValueError(
                "update='plain' has one penalty for all terms, and no bounds. For standardize, "
                "penalty_factor or bounds, use update='ftrl'."
            )
        rate = check_number("learning_rate", self.learning_rate, positive=True) if plain else 0.0
        name, l1, l2 = "plain" if plain else "ftrl", alpha * l1_ratio, alpha * (1 - l1_ratio)
        learning_rate = check_number("learning_rate", rate, 0, MAX_LEARNING_RATE)
        return Rule(
            name,
            l1,
            l2,
            learning_rate,
            fit_intercept,
            None if controls is NO_CONTROLS else controls,
        )

    def _seed(self) -> int | None:
        return as_seed(self.random_state) if check_flag("shuffle", self.shuffle) else None

    def _stream_settings(self) -> StreamSettings:
        is_fitted = self.__sklearn_is_fitted__()
        rule = self._rule(self._has_intercept() if is_fitted else self._wants_intercept())
        draw_seed, owner = self._seed, type(self).__name__
        return StreamSettings(rule, self.class_weight, self.max_new_levels, draw_seed, owner)

    def _adopt(self, learning: Learning, record: dict[str, Any]) -> None:
        """Make this the model. The caller holds the lock, or no other thread has the model yet."""
        self._set_event_learner(None)
        vars(self).update(
            record, _learning=learning, _schema=learning.schema, classes_=learning.classes
        )

    def _learn_batch(self, batch: Arguments, classes: Any) -> bool:
        """Under the lock. Returns whether the loss has just risen above that of guessing."""
        settings = self._stream_settings()
        if self.__sklearn_is_fitted__():
            learning, has_risen = learn_batch(self._learning, batch, classes, settings)
            if learning is not self._learning:
                self._adopt(learning, {})
        else:
            table = self._read_options(is_penalized=True).table
            learning, has_risen = learn_first_batch(
                batch, classes, table, settings, self.standardize
            )
            self._adopt(learning, fit_record([], False))
        return has_risen

    def _learn_unusual(self, x: Any, y: Any, sample_weight: Any, offset: Any) -> None:
        """`learn_one`, under its lock, for a first event, a new field or a mistake."""
        weight = check_number("sample_weight", sample_weight, 0, MAX_WEIGHT)
        if np.ndim(y):
            raise ValueError(f"y must be one label, not {y!r:.60}. For a batch, use partial_fit.")
        if not self.__sklearn_is_fitted__():
            offsets = None if offset is None else [offset]
            self._learn_batch(Arguments(event_as_batch(x), [y], [weight], offsets), None)
            self._learning.takes_new_fields = self.formula is None and can_take_fields(self._schema)
            return
        settings = self._stream_settings()
        learning, event_learner = learn_event(self._learning, x, y, weight, offset, settings)
        self._adopt(learning, {})
        self._set_event_learner(event_learner)

    def _warn_of_loss(self) -> None:
        warn("The loss rose above that of guessing. Lower learning_rate.", ConvergenceWarning)

    def _read(self, function: Callable[[Learning], T]) -> T:
        """Apply a function to the state, between two calls that learn."""
        self._check_fitted()
        return self._locked(lambda: function(self._learning))

    if not TYPE_CHECKING:  # which would not let a property replace a plain attribute

        @property
        def coef_(self):
            """A read-only copy, as it is now."""
            return self._read(Learning.coefficients)[0]

        @property
        def intercept_(self):
            """A read-only copy, as it is now."""
            intercept = self._read(lambda learning: learning.learner.coefficients_of([]))[1]
            intercept.flags.writeable = False
            return intercept

    def _coefficients(self) -> Coefficients:
        schema, classes, (coef, intercept, center) = self._read(
            lambda learning: (learning.current_schema(), learning.classes, learning.coefficients())
        )
        return schema, classes, center, to_theta(coef, intercept, center)

    def _term_spreads(self) -> tuple[Floats, Floats]:
        return spreads(self._read(lambda learning: learning.settled().stream()))

    def _typical_row(self, schema: Schema) -> None:
        """A stream keeps no means but its centre."""

    def _current_schema(self) -> Schema:
        return self._read(Learning.current_schema)

    @property
    def unseen_(self) -> dict[str, int]:
        """By column, how many rows had a level that `max_new_levels` left no room for."""
        return self._read(lambda learning: learning.unseen.copy())

    def _predict_few(self, X: Any, output: Output, offset: Any, unseen: Unseen) -> Few | None:
        return self._read(lambda learning: predict_few_rows(learning, X, output, offset, unseen))

    def _fitted_state(self) -> FittedState:
        self._check_fitted()
        fitted, record = self._locked(lambda: (self._learning.encode(), self._saved_values()))
        return fitted._replace(state=fitted.state | record)

    def _set_fitted_state(self, fitted: FittedState) -> None:
        self._exclusively(self._adopt, Learning.decode(fitted), self._saved_attributes_of(fitted))

    def _check_loaded(self, fitted: FittedState) -> None:
        check_loaded(fitted.state, fitted.coef)


def _refuse_dask(X: Any) -> None:
    if type(X) is not np.ndarray and is_dask(X):
        raise TypeError("SGD takes rows in memory. Pass each partition to partial_fit.")
