"""Logistic regression that learns one row at a time: in epochs, from batches or from events."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, Self

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._data.arrays import is_dask, is_sparse
from fastlogit._data.columns import as_level
from fastlogit._data.inputs import extend_schema, learn_design
from fastlogit._data.labels import encode_known, encode_labels
from fastlogit._data.schema import Schema, describe_column
from fastlogit._data.tables import preview
from fastlogit._data.vectors import as_weights
from fastlogit._estimators.base import LinearClassifier
from fastlogit._estimators.fitting import progress_bar
from fastlogit._estimators.parameters import (
    check_choice,
    check_count,
    check_flag,
    check_number,
    check_threads,
)
from fastlogit._estimators.sgd_state import Learning, LiveClassifier
from fastlogit._estimators.training import (
    check_classes,
    class_factors,
    count_outputs,
    read_offset,
    read_training,
    with_class_weight,
)
from fastlogit._kernels.row_reader import RowReader
from fastlogit._kernels.rows import Rows
from fastlogit._kernels.sgd import EventLearner, Learner
from fastlogit._objective.objective import Objective
from fastlogit._solvers import stream as streams
from fastlogit._solvers.outliers import blame_outliers
from fastlogit._solvers.stochastic import Plan, minimize_stochastically, refuse_row, shuffling_seed
from fastlogit._solvers.stream import Rule, Stream
from fastlogit._sources.source import Block
from fastlogit._typing import Array, Floats, Indices
from fastlogit._warnings import ConvergenceWarning, warn

MAX_LEARNING_RATE = 1e30
MAX_WEIGHT = 1e100
TERM_OPTIONS = ("fit_intercept", "categorical", "interactions", "missing")
INHERITED = (*TERM_OPTIONS, "alpha", "l1_ratio", "class_weight", "n_threads")


class SGDLogisticRegression(LiveClassifier):
    """Minimises `LogisticRegression`'s objective by stochastic steps, and goes on learning.

    Parameters
    ----------
    update : "auto" is "ftrl": each term gets its own step from the curvature that it has met, so
        columns need no scaling. "plain" is the textbook θ += η (y - h(x)) x.
    learning_rate : η, for "plain" only.
    epochs : the passes that `fit` makes; None for as many as it takes to reach `tol`.
    tol : the relative gap to the optimum at which `fit` counts as converged.
    shuffle : visit the rows of each epoch or batch in a random order.
    random_state : the seed of that order; None for a different one each time.
    alpha : the penalty's strength. It counts once, against the summed loss of all rows seen.
    l1_ratio : 0 for ridge, 1 for lasso; "plain" needs 0.
    fit_intercept : whether to fit one. It is never penalised.
    class_weight : None, a dict from label to weight, or "balanced" by the classes of the last fit.
    categorical, interactions, missing : how a table's columns become terms.
    max_new_levels : how many levels a stream may add to those of its first fit or batch.
    n_threads : for predicting and for judging each epoch. Steps take one core.
    verbose : show a progress bar.

    Attributes
    ----------
    coef_, intercept_ : read-only copies, at the instant that they are read.
    classes_, terms_, n_features_in_, feature_names_in_
    n_iter_, converged_ : the epochs of the last `fit`, and whether it ended within `tol`.
    history_ : the objective at zero, and after each of those epochs.
    """

    n_iter_: int
    converged_: bool
    history_: Floats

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
        fit_intercept: bool = True,
        class_weight: Any = None,
        categorical: Any = None,
        interactions: Any = None,
        missing: str = "error",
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
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.categorical = categorical
        self.interactions = interactions
        self.missing = missing
        self.max_new_levels = max_new_levels
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Fit from zero to an array, a sparse matrix or a table. `offset` adds to each logit."""
        rule, n_threads = self._rule(), check_threads(self.n_threads)
        epochs = None if self.epochs is None else check_count("epochs", self.epochs)
        plan = Plan(epochs, check_number("tol", self.tol), self._seed())
        _refuse_dask(X)
        training = read_training(X, y, sample_weight, offset, self._table_options(), n_threads)
        schema, classes, block = with_class_weight(training, self.class_weight)
        assert isinstance(block, Block)
        sparse = block.design.sparse is not None
        dense = streams.dense_terms(rule, schema, block.outline.center, sparse)
        bar: Any
        with progress_bar("epochs", epochs) if self.verbose else nullcontext() as bar:

            def report(value: float) -> None:
                bar.set_postfix_str(f"objective {value:.10g}", refresh=False)
                bar.update()

            plan = plan._replace(report=report if self.verbose else None)
            stream, converged, history = minimize_stochastically(block, rule, dense, plan)
        if not (rule.l1 or rule.l2 or epochs) and history[-1] <= history[0]:
            from fastlogit._inference.diagnosis import check_separation

            objective = Objective(block, fit_intercept=rule.fit_intercept)
            separated = check_separation(objective, stream.theta(objective.center), schema)
        else:
            separated = False
        if not separated:
            _warn_of_fit(rule, plan, converged, history, block, schema)
        totals = training.source.outline.class_weights
        learning = Learning(schema, classes, Learner(rule, stream), totals)
        record = _fit_record(history, converged and not separated)
        self._locked(lambda: self._adopt(learning, **record))
        return self

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> Self:
        """Take one step for each row of a batch. An error leaves the model as it was.

        The first call needs `classes`, unless its batch holds them all or they are 0 and 1.
        """
        _refuse_dask(X)
        check_alignment(X=X, y=y, sample_weight=sample_weight, offset=offset)
        if self._locked(self._learn_batch, X, y, classes, sample_weight, offset):
            self._warn_of_loss()
        return self

    @classmethod
    def from_model(cls, fitted: LinearClassifier, **params: Any) -> Self:
        """A new model that predicts as `fitted` does, and goes on learning from there.

        It takes over the terms; and the penalty and class weights, unless `params` replace them.
        """
        if not isinstance(fitted, LinearClassifier):
            raise TypeError(f"from_model needs a fastlogit model, not a {type(fitted).__name__}.")
        source: Any = fitted._snapshot()
        for name in TERM_OPTIONS:
            if name in params and repr(params[name]) != repr(getattr(source, name)):
                raise ValueError(f"from_model keeps the model's terms. Set {name} in its fit.")
        if isinstance(source, SGDLogisticRegression):
            model = cls(**source.get_params() | params)
            record = _fit_record(source.history_, source.converged_)
            model._adopt(model._retuned(source._learning), **record)
            return model
        # A cross-validated model has `alpha_`, and `Logit` has no penalty at all.
        known: dict[str, Any] = {"alpha": 0.0} | {
            name: getattr(source, attribute)
            for name in INHERITED
            for attribute in (name, f"{name}_")
            if hasattr(source, attribute)
        }
        model = cls(**known | params)
        rule, moments, center = model._rule(), source._curvature, source._center
        schema = source._schema._replace(drop_reference=False)
        dense = streams.dense_terms(rule, schema, center, is_sparse=True) | (center != 0)
        if schema.is_plain:  # terms that fill a tenth of the rows, or so
            dense |= (moments[0, 0, 1:] ** 2 / moments[0, 0, 0]) > 0.1 * moments[1, 0, 1:]
        totals = source._class_weights
        # The plain rule shares out the penalty by all the weight seen. The other compares weights
        # only with those of its own rows.
        seen = 0, float(totals.sum()) * (rule.name == "plain")
        stream = streams.resume(rule, source._theta(), center, moments, dense, seen)
        learning = Learning(schema, source.classes_.copy(), Learner(rule, stream), totals.copy())
        model._class_factors(learning)
        model._adopt(learning, **_fit_record())
        return model

    def _rule(self) -> Rule:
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
        rate = check_number("learning_rate", self.learning_rate, positive=True) if plain else 0.0
        return Rule(
            "plain" if plain else "ftrl",
            alpha * l1_ratio,
            alpha * (1 - l1_ratio),
            check_number("learning_rate", rate, 0, MAX_LEARNING_RATE),
            check_flag("fit_intercept", self.fit_intercept),
        )

    def _seed(self) -> int | None:
        if not check_flag("shuffle", self.shuffle):
            return None
        source = self.random_state
        if source is None or hasattr(source, "bytes"):  # one of NumPy's generators
            return int.from_bytes((source or np.random.default_rng()).bytes(8))
        return check_count("random_state", source, 0)

    def _class_factors(self, learning: Learning) -> Floats:
        totals = learning.class_totals
        if self.class_weight is None:
            return np.ones(len(learning.classes))
        if totals is None and isinstance(self.class_weight, str):
            raise ValueError(
                "class_weight='balanced' needs a fit, to count the classes. A stream that starts "
                "from nothing takes a dict."
            )
        return class_factors(self.class_weight, learning.classes, totals)  # type: ignore[arg-type]

    def _retuned(self, learning: Learning) -> Learning:
        """The same state, under the parameters as they now are."""
        rule, old = self._rule(), learning.learner.rule
        if rule == old:
            return learning
        if (rule.name, rule.fit_intercept) != (old.name, old.fit_intercept):
            raise ValueError("update and fit_intercept cannot change in a stream. Call fit again.")
        stream = Stream(*learning.learner.state())
        if (rule.l1, rule.l2) != (old.l1, old.l2):
            stream = streams.repenalize(stream, rule)
        return learning._replace(learner=Learner(rule, stream))

    def _widened(self, learning: Learning, schema: Schema, moved: Indices) -> Learning:
        added = [
            after.width - before.width
            for before, after in zip(learning.schema.features, schema.features, strict=True)
        ]
        limit = check_count("max_new_levels", self.max_new_levels, 0)
        n_new_levels = learning.n_new_levels + sum(added)
        if n_new_levels > limit:
            place = describe_column(schema.feature_names, added.index(max(added)))
            raise ValueError(
                f"With the new levels in {place}, the stream would have added {n_new_levels:,}, "
                f"and max_new_levels is {limit:,}. Raise it, or group the rare levels."
            )
        rule, stream = learning.learner.rule, Stream(*learning.learner.state())
        learner = Learner(rule, streams.widen(stream, rule, moved, schema.n_terms))
        return learning._replace(schema=schema, learner=learner, n_new_levels=n_new_levels)

    def _learn_batch(self, X: Any, y: Any, classes: Any, sample_weight: Any, offset: Any) -> bool:
        """Returns whether the loss has just become alarming."""
        if self.__sklearn_is_fitted__():
            learning, record = self._retuned(self._learning), {}
            schema, moved, design = extend_schema(X, learning.current_schema(), type(self).__name__)
            if classes is not None and not np.array_equal(_declared(classes), learning.classes):
                raise ValueError(
                    f"classes differs from the first call's: {preview(self.classes_.tolist())}."
                )
            if moved is not None:
                learning = self._widened(learning, schema, moved)
            rows = Rows(design)
        else:
            rule, record = self._rule(), _fit_record()
            schema, design = learn_design(
                X, self._table_options(), partial(as_weights, sample_weight)
            )
            if design.n_rows == 1:  # a column's mean would be that row, kept for good
                features = tuple(each._replace(fill=0.0) for each in schema.features)
                schema = schema._replace(features=features)
            known = _guessed(y, design.n_rows) if classes is None else _declared(classes)
            rows = Rows(design)
            dense = streams.dense_terms(rule, schema, rows.bulk()[0], design.sparse is not None)
            learner = Learner(rule, streams.begin(rule, count_outputs(known), dense))
            learning = Learning(schema, known, learner)
        learner, n_rows = learning.learner, design.n_rows
        labels = encode_known(y, learning.classes, n_rows)
        weights = as_weights(sample_weight, n_rows)
        if self.class_weight is not None:
            weights = self._class_factors(learning)[labels] * (1 if weights is None else weights)
        if weights is not None and weights.max(initial=0) > MAX_WEIGHT:
            raise ValueError(f"A row's weight is {weights.max():g}; the limit is {MAX_WEIGHT:g}.")
        offsets = read_offset(offset, n_rows, len(learning.classes))
        was_losing = learner.is_losing
        seed = shuffling_seed(self._seed(), learner.n_rows)
        if (row := learner.run(rows, labels, weights, offsets, seed)) is not None:
            refuse_row(design, row, learner.rule)
        if learning is not vars(self).get("_learning"):
            self._adopt(learning, **record)
        return learner.is_losing and not was_losing

    def _learn_unusual(self, x: Any, y: Any, sample_weight: Any, offset: Any) -> None:
        """`learn_one`, under its lock, for a first event, a new level or a mistake."""
        weight = check_number("sample_weight", sample_weight, 0, MAX_WEIGHT)
        if np.ndim(y):
            raise ValueError(f"y must be one label, not {y!r:.60}. For a batch, use partial_fit.")
        offsets = None if offset is None else [offset]
        if not self.__sklearn_is_fitted__():
            self._learn_batch(_as_batch(x), [y], None, [weight], offsets)
            return
        learning = self._retuned(self._learning)
        classes = learning.classes.tolist()
        label = classes[encode_known([y], learning.classes, 1)[0]]
        reader = RowReader(learning.schema, as_level)
        if unseen := reader.unseen(x):
            learning = self._widened(learning, *learning.current_schema().extended(unseen))
            reader = RowReader(learning.schema, as_level)
        labels = dict(zip(classes, enumerate(self._class_factors(learning).tolist()), strict=True))
        event_learner = EventLearner(learning.learner, reader, labels)
        shift = read_offset(offsets, 1, len(classes))
        if not event_learner.learn(x, label, weight, 0.0 if shift is None else shift[0]):
            raise ValueError("The row changed while it was being read.")
        self._adopt(learning)
        self._set_event_learner(event_learner)

    def _warn_of_loss(self) -> None:
        warn("The loss rose above that of guessing. Lower learning_rate.", ConvergenceWarning)

    def set_partial_fit_request(self, **aliases: bool | str | None) -> Self:
        return self._request("partial_fit", aliases)


def _fit_record(history: Any = (), converged: bool = False) -> dict[str, Any]:
    n_iter = max(0, len(history) - 1)
    return {"n_iter_": n_iter, "converged_": converged, "history_": np.array(history, float)}


def _warn_of_fit(
    rule: Rule, plan: Plan, converged: bool, history: list[float], block: Block, schema: Schema
) -> None:
    """A fit that was given its number of epochs is not expected to converge."""
    plain = rule.name == "plain"
    if plain and (history[-1] > history[0] or history[-1] > 1.5 * min(history)):
        warn(
            f"The loss rose from {min(history):.6g} to {history[-1]:.6g}. Lower learning_rate, or "
            "use update='auto'.",
            ConvergenceWarning,
        )
    elif not converged and not plan.epochs:
        remedy = "Use update='auto'" if plain else "Set epochs, raise alpha or tol"
        blame = blame_outliers(Objective(block, rule.l2, rule.l1), schema)
        warn(
            f"SGD stopped after {len(history) - 1} epochs, and cannot vouch for a gap of "
            f"{plan.tol:g}. {blame or f'{remedy}, or use LogisticRegression.'}",
            ConvergenceWarning,
        )


def _refuse_dask(X: Any) -> None:
    if type(X) is not np.ndarray and is_dask(X):
        raise TypeError("SGD takes rows in memory. Pass each partition to partial_fit.")


def _declared(classes: Any) -> Array:
    listed = classes if isinstance(classes, np.ndarray) else list(classes)
    found, _ = encode_labels(listed, len(listed))
    check_classes(found, np.ones(len(found)))
    return found


def _guessed(y: Any, n_rows: int) -> Array:
    """The classes of a first batch, which may well hold only one of 0 and 1."""
    found, _ = encode_labels(y, n_rows)
    if len(found) > 1:
        return found
    label = found.tolist()[0]
    if label not in (-1, 0, 1):
        raise ValueError(
            f"The first rows have only one class, {label!r}. Start the stream with "
            "partial_fit(X, y, classes=...)."
        )
    return np.array([min(label, 0), 1], found.dtype)


def _as_batch(x: Any) -> Any:
    """A first event as a batch of one row, from which to learn the schema."""
    if isinstance(x, Mapping) or hasattr(x, "to_dict"):
        return x if np.ndim(x) == 2 else {name: [value] for name, value in x.items()}
    if is_sparse(x) or isinstance(x, np.ndarray):
        if x.shape[:-1] in ((), (1,)):
            return x.reshape(1, -1)
    elif not any(np.ndim(value) for value in x):
        return np.array([x], object)
    raise ValueError(
        "The first event must be one row with every column: an array, list, dict or SciPy row."
    )
