"""The state of a model that goes on learning: how it starts, changes and is saved."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fastlogit._data.columns import as_level
from fastlogit._data.growth import Growth, grow_for_additions
from fastlogit._data.schema import MAX_TERMS, Schema
from fastlogit._fitting.importances import term_spreads
from fastlogit._fitting.stream_controls import NewTermControls, stream_controls, term_scales
from fastlogit._kernels.linalg import to_theta
from fastlogit._kernels.row_reader import Additions, RowReader
from fastlogit._kernels.sgd import Learner
from fastlogit._parameters import check_count
from fastlogit._serving.coarsening import fills_many_rows, with_coarse_curvature
from fastlogit._serving.fields import Field, FittedState
from fastlogit._solvers.sgd import stream as streams
from fastlogit._solvers.sgd.stream import SCALE, Rule, Stream
from fastlogit._sources.arguments import count_outputs
from fastlogit._typing import Array, Floats

# What a model file holds of a `Learning`, beside its schema and classes.
LEARNING_FIELDS = {
    **streams.STREAM_FIELDS,
    "class_weights": Field(float, ("classes",), low=0, optional=True),
    "n_new_levels": Field(int, low=0),
    "takes_new_fields": Field(bool),
}


def can_take_fields(schema: Schema) -> bool:
    """Whether its columns have names, and each is a main effect as it stands."""
    return bool(schema.feature_names) and schema.main_effects is None and not schema.derived


@dataclass(eq=False)
class Learning:
    """All that learning changes. It is replaced whole or, under the lock, changed in place.

    In place, the learner steps, and new levels go into `additions` with their terms after all the
    others. So the learner's terms are those of `schema` and then the added ones. `settled` gives
    the same model with every term in its usual place, in time that follows the model's size.
    """

    schema: Schema
    classes: Array
    learner: Learner
    class_totals: Floats | None = None  # of the last fit, before class_weight
    n_new_levels: int = 0  # that `schema` has gained since the stream began
    takes_new_fields: bool = False
    # By column, the rows whose level could not be added. Like a scorer's, they are not saved.
    unseen: dict[str, int] = field(default_factory=dict)
    _growth: tuple[int, Growth] | None = field(default=None, init=False)  # as of `n_changes`
    # The learner's coefficients, and the same in their usual places with the centre below them.
    _placed: tuple[Floats, Floats] | None = field(default=None, init=False)

    @cached_property
    def additions(self) -> Additions:
        return Additions(self.schema, MAX_TERMS)

    @cached_property
    def new_controls(self) -> NewTermControls:
        n_outputs = count_outputs(self.classes)
        return NewTermControls(self.learner.rule, self.schema, n_outputs, self.additions)

    @cached_property
    def reader(self) -> RowReader:
        """It reads rows into the learner's terms."""
        return RowReader(self.schema, as_level, self.additions)

    @cached_property
    def _adding_reader(self) -> RowReader:
        return RowReader(self.schema, as_level, self.additions, True)

    def adding_reader(self, max_new_levels: int) -> RowReader:
        """It also adds the levels and terms that are new. The learner must then be resized."""
        self.additions.most_levels = self.additions.n_levels + self.room(max_new_levels)
        return self._adding_reader

    def room(self, max_new_levels: int) -> int:
        """How many more levels the stream may add."""
        limit = min(check_count("max_new_levels", max_new_levels, 0), MAX_TERMS)
        return max(0, limit - self.n_new_levels - self.additions.n_levels)

    def growth(self) -> Growth:
        """The schema with the additions, and the place there of each of the learner's terms."""
        if self._growth is None or self._growth[0] != self.additions.n_changes:
            self._placed = None
            self._growth = self.additions.n_changes, grow_for_additions(self.additions, self.schema)
        schema, moved = self._growth[1]
        # A signal handler may come between the adding of terms and the resizing of the learner.
        return Growth(schema, None if moved is None else moved[: self.learner.n_terms])

    @property
    def has_running_fills(self) -> bool:
        """Where no fit gave a column's mean, it is the running one until a value goes missing."""
        return self.class_totals is None and self.schema.missing != "error"

    def current_schema(self) -> Schema:
        """With the additions, and with the means that now stand for missing numbers."""
        schema = self.growth().schema
        if not self.has_running_fills:
            return schema
        features = list(schema.features)
        running = {
            at: each.start
            for at, each in enumerate(self.schema.features)
            if each.levels is None and each.start < each.stop and not each.has_missing
        }
        means = self.learner.coefficients_of(list(running.values()))[2].tolist()
        for at, mean in zip(running, means, strict=True):
            features[at] = features[at]._replace(fill=mean or features[at].fill)
        return schema._replace(features=tuple(features))

    def coefficients(self) -> tuple[Floats, Floats, Floats]:
        """(coef, intercept, center), read-only, for the terms of `current_schema`."""
        coef, intercept, center = self.learner.coefficients()
        schema, moved = self.growth()
        if moved is None:
            return coef, intercept, center
        if self._placed is None or self._placed[0] is not coef:
            placed = np.zeros((len(coef) + 1, schema.n_terms))
            placed[:-1, moved], placed[-1, moved] = coef, center
            placed.flags.writeable = False
            self._placed = coef, placed
        placed = self._placed[1]
        return placed[:-1], intercept, placed[-1]

    def settled(self) -> Learning:
        """The same model without additions, and with its current schema."""
        schema, moved = self.current_schema(), self.growth().moved
        if moved is None:
            return self if schema is self.schema else replace(self, schema=schema)
        return self.widened(Growth(schema, moved), self.additions.n_levels)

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
        settled = self.settled()
        stream = settled.stream()
        scales = None if stream.controls is None else stream.controls[SCALE]
        controls = stream_controls(rule, settled.schema, count_outputs(self.classes), scales)
        is_same = np.array_equal(np.asarray(controls), np.asarray(stream.controls))
        if (rule.l1, rule.l2) != (old.l1, old.l2) or not is_same:
            stream = streams.repenalize(stream._replace(controls=controls), rule)
        return replace(settled, learner=Learner(rule, stream))

    def widened(
        self, growth: Growth, n_levels: int, numbers: Mapping[int, float] | None = None
    ) -> Learning:
        """With a larger schema, which has `n_levels` more. `numbers` is as in `streams.widen`."""
        (schema, moved), rule = growth, self.learner.rule
        assert moved is not None
        stream, controls = self.stream(), None
        if stream.controls is not None:
            scales = np.ones(schema.n_terms)
            scales[moved] = stream.controls[SCALE]
            controls = stream_controls(rule, schema, count_outputs(self.classes), scales)
        stream = streams.widen(stream, rule, moved, schema.n_terms, numbers or {}, controls)
        n_new_levels = self.n_new_levels + n_levels
        return replace(
            self, schema=schema, learner=Learner(rule, stream), n_new_levels=n_new_levels
        )

    def encode(self) -> FittedState:
        """With the values of `LEARNING_FIELDS`. Later steps do not change the result."""
        settled = self.settled()
        coef, intercept, center = settled.learner.coefficients()
        state = streams.encode(settled.stream(), self.learner.rule) | {
            "class_weights": self.class_totals,
            "n_new_levels": settled.n_new_levels,
            "takes_new_fields": self.takes_new_fields,
        }
        return FittedState(settled.schema, self.classes, coef, intercept, center, state)

    @classmethod
    def decode(cls, fitted: FittedState) -> Learning:
        stream, rule = streams.decode(fitted.state)
        return cls(
            schema=fitted.schema,
            classes=fitted.classes,
            learner=Learner(rule, stream),
            class_totals=fitted.state["class_weights"],
            n_new_levels=fitted.state["n_new_levels"],
            takes_new_fields=fitted.state["takes_new_fields"] and can_take_fields(fitted.schema),
        )

    @classmethod
    def after_batch_fit(cls, fitted: FittedState, rule: Rule, standardize: bool) -> Learning:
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
        theta, scales = to_theta(fitted.coef, fitted.intercept, center), None
        if standardize:  # A fit keeps only the spreads in which each row counts by its curvature.
            variances = term_spreads(moments, center)[1].mean(axis=0)
            scales = term_scales(schema, np.sqrt(variances))
        controls = stream_controls(rule, schema, len(fitted.coef), scales)
        return cls(
            schema=schema,
            classes=fitted.classes.copy(),
            learner=Learner(
                rule, streams.resume(rule, theta, center, moments, dense, seen, controls)
            ),
            class_totals=totals.copy(),
        )
