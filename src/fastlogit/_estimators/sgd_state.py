"""A model that changes in place: its state, and consistent copies of it for readers and files."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from fastlogit._data.schema import Schema
from fastlogit._estimators.base import LinearClassifier
from fastlogit._estimators.saved_state import BATCH_FIT, Saved
from fastlogit._kernels.sgd import Learner, OnlineBase
from fastlogit._solvers.stream import COEF, MEAN, PRECISION, PULL, TREND, Rule, Stream
from fastlogit._sources.predict import Output
from fastlogit._typing import Array, Floats

if TYPE_CHECKING:
    from fastlogit._serving.linear_model import LinearModel

# A `Stream` and its `Rule`, by their names in a file. The peaks serve only within a fit.
_FIELDS = {"theta": COEF, "pull": PULL, "precision": PRECISION, "trend": TREND, "mean": MEAN}
_TALLY = ("rows_seen", "weight_seen", "alarm", "scale")
_RULE = ("l1", "l2", "learning_rate", "fit_intercept")
_STREAM = (
    *(Saved(name, float, ("outputs", "width"), optional=name != "theta") for name in _FIELDS),
    *(Saved(name, float, low=0, high=1e300) for name in _TALLY),
    *(Saved(name, float, low=0) for name in _RULE[:-1]),
    Saved("fit_intercept", bool),
    Saved("dense", bool, ("terms",)),
    Saved("class_weights", float, ("classes",), low=0, optional=True),
    Saved("n_new_levels", int, low=0),
)
_HELD = "_saved_"  # keeps a field apart from a parameter of the same name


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
            if each.levels is None and not each.has_missing
            else each
            for each in self.schema.features
        )
        return self.schema._replace(features=tuple(features))


class LiveClassifier(OnlineBase, LinearClassifier):
    _learning: Learning

    _saved: ClassVar[dict[str, Saved]] = {
        **{key: BATCH_FIT[key] for key in ("n_iter", "converged", "history")},
        **{each.attribute: each._replace(attribute=_HELD + each.attribute) for each in _STREAM},
    }

    def __sklearn_is_fitted__(self) -> bool:
        return "_learning" in vars(self)

    def _adopt(self, learning: Learning, **attributes: Any) -> None:
        """Make this the model. The caller holds the lock."""
        self._set_event_learner(None)
        vars(self).update(
            attributes, _learning=learning, _schema=learning.schema, classes_=learning.classes
        )

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        self._locked(self._set_event_learner, None)  # the next event reads the parameters again

    def set_params(self, **params: Any) -> Self:
        super().set_params(**params)
        self._locked(self._set_event_learner, None)
        return self

    def _frozen(self) -> LinearClassifier:
        """The coefficients at one instant, as a model that only predicts."""
        self._check_fitted()
        classes, schema, (coef, intercept, center) = self._locked(
            lambda: (
                self.classes_,
                self._learning.current_schema(),
                self._learning.learner.coefficients(),
            )
        )
        model = _Frozen()
        vars(model).update(
            coef_=coef,
            intercept_=intercept,
            classes_=classes,
            n_threads=self.n_threads,
            _schema=schema,
            _center=center,
        )
        return model

    if not TYPE_CHECKING:
        coef_ = property(lambda self: self._frozen().coef_)
        intercept_ = property(lambda self: self._frozen().intercept_)
        _center = property(lambda self: self._frozen()._center)

    def _predict(self, X: Any, output: Output, offset: Any) -> Array:
        return self._frozen()._predict(X, output, offset)

    def _linear_model(self) -> LinearModel:
        return self._frozen()._linear_model()

    def _snapshot(self) -> Self:
        self._check_fitted()
        return copy(self)

    def _state(self) -> dict[str, Any]:
        """All attributes, with the learner, which belongs to one instruction set, as arrays."""

        def read() -> dict[str, Any]:
            state = dict(vars(self))
            if learning := state.pop("_learning", None):
                fields, dense, tally = learning.learner.state()
                held = {
                    **{
                        key: fields[at] if at < len(fields) else None for key, at in _FIELDS.items()
                    },
                    **dict(zip(_TALLY + _RULE, tally + learning.learner.rule[1:], strict=True)),
                    "dense": dense,
                    "class_weights": learning.class_totals,
                    "n_new_levels": learning.n_new_levels,
                }
                state.update({_HELD + key: value for key, value in held.items()})
                state["_schema"] = learning.current_schema()
            return state

        return self._locked(read)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), self._state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_schema" in state:
            self._revive()

    def _revive(self) -> None:
        held = {each.attribute: vars(self).pop(_HELD + each.attribute) for each in _STREAM}
        plain = held["pull"] is None
        fields = np.zeros((1 if plain else MEAN + 1, *held["theta"].shape))
        for key, at in _FIELDS.items():
            if (held[key] is not None) != (at < len(fields)):
                raise ValueError(f"pull and {key} must both be null, or neither")
            if at < len(fields):
                fields[at] = held[key]
        rule = Rule("plain" if plain else "ftrl", *(held[key] for key in _RULE))
        learner = Learner(rule, Stream(fields, held["dense"], tuple(held[key] for key in _TALLY)))
        rest = held["class_weights"], held["n_new_levels"]
        self._adopt(Learning(self._schema, self.classes_, learner, *rest))

    def _restore(self) -> None:
        coef, _, _ = (vars(self).pop(name) for name in ("coef_", "intercept_", "_center"))
        self._revive()
        fields, _, (*_, scale) = self._learning.learner.state()
        if not (0 < scale <= 1 and np.array_equal(fields[COEF, :, 1:] * scale, coef)):
            raise ValueError("coef differs from the state that learning goes on from")
        if len(fields) > 1 and (scale != 1 or (fields[PRECISION] < 0).any()):
            raise ValueError("the state that learning goes on from is impossible")


# Errors about X name the class of the model that predicts.
class _Frozen(LinearClassifier):
    pass


_Frozen.__name__ = "SGDLogisticRegression"
