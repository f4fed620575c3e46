"""The state of a model that goes on learning: how it starts, changes and is saved."""

from __future__ import annotations

from typing import NamedTuple

from fastlogit._data.schema import Schema, describe_column
from fastlogit._kernels.linalg import to_theta
from fastlogit._kernels.sgd import Learner
from fastlogit._parameters import check_count
from fastlogit._serving.coarsening import fills_many_rows, with_coarse_curvature
from fastlogit._serving.fields import Field, FittedState
from fastlogit._solvers.sgd import stream as streams
from fastlogit._solvers.sgd.stream import Rule, Stream
from fastlogit._typing import Array, Floats, Indices

# What a model file holds of a `Learning`, beside its schema and classes.
LEARNING_FIELDS = {
    **streams.STREAM_FIELDS,
    "class_weights": Field(float, ("classes",), low=0, optional=True),
    "n_new_levels": Field(int, low=0),
}


class Learning(NamedTuple):
    """All that learning changes. It is replaced whole, or its learner steps under the lock."""

    schema: Schema
    classes: Array
    learner: Learner
    class_totals: Floats | None = None  # of the last fit, before class_weight
    n_new_levels: int = 0

    def current_schema(self) -> Schema:
        """Where no fit gave a column's mean, it is the running one until a value goes missing."""
        if self.class_totals is not None or self.schema.missing == "error":
            return self.schema
        means = self.learner.coefficients()[2].tolist()
        features = (
            each._replace(fill=means[each.start] or each.fill)
            if each.levels is None and each.start < each.stop and not each.has_missing
            else each
            for each in self.schema.features
        )
        return self.schema._replace(features=tuple(features))

    def stream(self) -> Stream:
        """A copy of the learner's state."""
        return Stream(*self.learner.state())

    def with_rule(self, rule: Rule) -> Learning:
        """The same coefficients and evidence, under a penalty or rate that may have changed."""
        old = self.learner.rule
        if rule == old:
            return self
        if (rule.name, rule.fit_intercept) != (old.name, old.fit_intercept):
            raise ValueError("update and fit_intercept cannot change in a stream. Call fit again.")
        stream = self.stream()
        if (rule.l1, rule.l2) != (old.l1, old.l2):
            stream = streams.repenalize(stream, rule)
        return self._replace(learner=Learner(rule, stream))

    def widened(self, schema: Schema, moved: Indices, max_new_levels: int) -> Learning:
        """With terms for new levels. `schema` and `moved` are those of a `Growth`."""
        added = [
            after.width - before.width
            for before, after in zip(self.schema.features, schema.features, strict=True)
        ]
        limit = check_count("max_new_levels", max_new_levels, 0)
        n_new_levels = self.n_new_levels + sum(added)
        if n_new_levels > limit:
            place = describe_column(schema.feature_names, added.index(max(added)))
            raise ValueError(
                f"With the new levels in {place}, the stream would have added {n_new_levels:,}, "
                f"and max_new_levels is {limit:,}. Raise it, or group the rare levels."
            )
        rule = self.learner.rule
        learner = Learner(rule, streams.widen(self.stream(), rule, moved, schema.n_terms))
        return self._replace(schema=schema, learner=learner, n_new_levels=n_new_levels)

    def encode(self) -> FittedState:
        """With the values of `LEARNING_FIELDS`. Later steps do not change the result."""
        coef, intercept, center = self.learner.coefficients()
        state = streams.encode(self.stream(), self.learner.rule)
        return FittedState(
            schema=self.current_schema(),
            classes=self.classes,
            coef=coef,
            intercept=intercept,
            center=center,
            state=state | {"class_weights": self.class_totals, "n_new_levels": self.n_new_levels},
        )

    @classmethod
    def decode(cls, fitted: FittedState) -> Learning:
        stream, rule = streams.decode(fitted.state)
        return cls(
            schema=fitted.schema,
            classes=fitted.classes,
            learner=Learner(rule, stream),
            class_totals=fitted.state["class_weights"],
            n_new_levels=fitted.state["n_new_levels"],
        )

    @classmethod
    def after_batch_fit(cls, fitted: FittedState, rule: Rule) -> Learning:
        """A state that predicts as the fit of another estimator does."""
        center, moments = fitted.center, with_coarse_curvature(fitted).state["curvature"]
        totals = fitted.state["class_weights"]
        schema = fitted.schema._replace(drop_reference=False)
        dense = streams.dense_terms(rule, schema, center, is_sparse=True) | (center != 0)
        if schema.is_plain:
            dense |= fills_many_rows(moments)
        # The plain rule shares out the penalty by all the weight seen. The other compares weights
        # only with those of its own rows.
        seen = 0, float(totals.sum()) * (rule.name == "plain")
        theta = to_theta(fitted.coef, fitted.intercept, center)
        return cls(
            schema=schema,
            classes=fitted.classes.copy(),
            learner=Learner(rule, streams.resume(rule, theta, center, moments, dense, seen)),
            class_totals=totals.copy(),
        )
