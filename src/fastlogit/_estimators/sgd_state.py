"""A model that changes in place: its state, and consistent copies of it for readers and files."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from fastlogit._data.schema import Schema
from fastlogit._estimators.base import LinearClassifier
from fastlogit._estimators.saved_state import BATCH_FIT, Saved
from fastlogit._kernels.sgd import Learner, Live
from fastlogit._objective.predict import Output
from fastlogit._solvers.stream import COEF, MEAN, PEAK, PRECISION, Rule, Stream
from fastlogit._typing import Array, Floats

if TYPE_CHECKING:
    from fastlogit._serving.linear_model import LinearModel


class Learning(NamedTuple):
    """All that learning changes. It is replaced whole, or its learner steps under the lock."""

    schema: Schema
    classes: Array
    learner: Learner
    class_totals: Floats | None = None  # of the last fit, before class_weight
    n_new_levels: int = 0


class LiveClassifier(Live, LinearClassifier):
    _learning: Learning

    _saved: ClassVar[dict[str, Saved]] = {
        **{key: BATCH_FIT[key] for key in ("n_iter", "converged", "history")},
        "fields": Saved("_fields", float, [(6, "outputs", "width"), (1, "outputs", "width")]),
        "dense": Saved("_dense", bool, ("terms",)),
        "tally": Saved("_tally", float, (4,), low=0, high=1e300),
        "settings": Saved("_settings", float, (4,), low=0),
        "class_weights": Saved("_class_totals", float, ("classes",), low=0, optional=True),
        "n_new_levels": Saved("_n_new_levels", int, low=0),
    }

    def __sklearn_is_fitted__(self) -> bool:
        return "_learning" in vars(self)

    def _adopt(self, learning: Learning, **attributes: Any) -> None:
        """Make this the model. The caller holds the lock."""
        self._listen(None)
        vars(self).update(
            attributes, _learning=learning, _schema=learning.schema, classes_=learning.classes
        )

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        self._locked(self._listen, None)  # the next event reads the parameters again

    def set_params(self, **params: Any) -> Self:
        super().set_params(**params)
        self._locked(self._listen, None)
        return self

    def _frozen(self) -> LinearClassifier:
        """The coefficients at one instant, as a model that only predicts."""
        self._check_fitted()
        learning, (coef, intercept, center) = self._locked(
            lambda: (self._learning, self._learning.learner.coefficients())
        )
        model = _Frozen()
        vars(model).update(
            coef_=coef,
            intercept_=intercept,
            classes_=learning.classes,
            n_threads=self.n_threads,
            _schema=learning.schema,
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
                state["_fields"], state["_dense"], state["_tally"] = learning.learner.state()
                state["_settings"] = tuple(learning.learner.rule[1:])
                state["_class_totals"], state["_n_new_levels"] = learning[3:]
            return state

        return self._locked(read)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), self._state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_fields" in state:
            self._revive()

    def _revive(self) -> None:
        take = vars(self).pop
        stream = Stream(take("_fields"), take("_dense"), tuple(take("_tally")))
        l1, l2, learning_rate, fit_intercept = map(float, take("_settings"))
        name = "plain" if len(stream.fields) == 1 else "ftrl"
        learner = Learner(Rule(name, l1, l2, learning_rate, bool(fit_intercept)), stream)
        totals, n_new_levels = take("_class_totals"), take("_n_new_levels")
        self._adopt(Learning(self._schema, self.classes_, learner, totals, n_new_levels))

    def _restore(self) -> None:
        state = vars(self)
        fields, scale = state["_fields"], state["_tally"][3]
        coef, _, _ = (state.pop(name) for name in ("coef_", "intercept_", "_center"))
        if not (0 < scale <= 1 and np.array_equal(fields[COEF, :, 1:] * scale, coef)):
            raise ValueError("coef differs from the state that learning goes on from")
        if len(fields) > 1 and (
            scale != 1
            or (fields[[PRECISION, PEAK]] < 0).any()
            or fields[MEAN, :, 1:][:, ~state["_dense"]].any()
        ):
            raise ValueError("the state that learning goes on from is impossible")
        self._revive()


# Errors about X name the class of the model that predicts.
class _Frozen(LinearClassifier):
    pass


_Frozen.__name__ = "SGDLogisticRegression"
