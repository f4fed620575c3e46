"""How an estimator's fitted attributes become a `FittedState`, for files, pickles and copies."""

from __future__ import annotations

import copyreg
from functools import cache
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from fastlogit._data.schema import Schema
from fastlogit._estimators.protocol import Estimator, NotFittedError
from fastlogit._serving.fields import Field, FittedState
from fastlogit._typing import Array, Floats

if TYPE_CHECKING:
    from fastlogit._serving.files import PathOrFile

# What `fit_record` sets. An attribute's name in a file lacks the outer underscores.
FIT_RECORD = {
    "n_iter_": Field(int, low=0),
    "converged_": Field(bool),
    "gap_": Field(float, finite=False),
    "history_": Field(float, (None,), finite=False),
}
# What `fitted_attributes` sets, beside the coefficients.
BATCH_FIT = {
    **FIT_RECORD,
    "_curvature": Field(float, (2, "outputs", "width")),
    "_class_weights": Field(float, ("classes",), low=0),
}
# The attributes behind the first fields of a `FittedState`, in their order.
COMMON = ("_schema", "classes_", "coef_", "intercept_", "_center")
_read_common = itemgetter(*COMMON)


class Persistent(Estimator):
    """An estimator whose fitted state can be taken out and put back.

    A subclass lists in `_saved_attributes` what is saved as it stands. If it also keeps records,
    such as an estimate or a stream, it names their attributes in `_record_attributes` and their
    saved values in `_record_fields`, and extends `_fitted_state` and `_set_fitted_state`.
    """

    coef_: Floats  # (1, terms) for two classes, else (classes, terms)
    intercept_: Floats
    classes_: Array
    _schema: Schema
    _center: Floats  # logits are summed around it, which keeps them accurate on raw columns

    _saved_attributes: ClassVar[dict[str, Field]] = BATCH_FIT
    _record_attributes: ClassVar[tuple[str, ...]] = ()
    _record_fields: ClassVar[dict[str, Field]] = {}

    def __sklearn_is_fitted__(self) -> bool:
        return "_schema" in vars(self)

    def _check_fitted(self) -> None:
        if "_schema" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    @classmethod
    def _fields(cls) -> dict[str, Field]:
        """What `FittedState.state` holds."""
        plain = zip(cls._saved_names(), cls._saved_attributes.values(), strict=True)
        return dict(plain) | cls._record_fields

    @classmethod
    @cache
    def _saved_names(cls) -> dict[str, str]:
        """By its name in a file, each of `_saved_attributes`."""
        return {name.strip("_"): name for name in cls._saved_attributes}

    @classmethod
    @cache
    def _own_class(cls) -> type[Persistent]:
        """The fastlogit estimator that this class is, or derives from."""
        return next(each for each in cls.__mro__ if each.__module__ == "fastlogit")

    def _saved_values(self) -> dict[str, Any]:
        return {key: getattr(self, name) for key, name in self._saved_names().items()}

    def _saved_attributes_of(self, fitted: FittedState) -> dict[str, Any]:
        return {name: fitted.state[key] for key, name in self._saved_names().items()}

    def _common_attributes(self) -> tuple[Schema, Array, Floats, Floats, Floats]:
        """They come from one fit. A fit sets them in one call, and this reads them in one."""
        attributes = self.__dict__.copy()
        if "_schema" not in attributes:  # Asking first spares a one-row prediction a call.
            self._check_fitted()
        return _read_common(attributes)  # type: ignore[no-any-return]

    def _fitted_state(self) -> FittedState:
        """It shares the model's arrays, which a later fit replaces and does not change."""
        self._check_fitted()
        attributes = vars(self).copy()  # at one instant, in case another thread is fitting
        state = {key: attributes[name] for key, name in self._saved_names().items()}
        if "curvature" in state:  # A fit may have left it as `WideMoments`.
            state["curvature"] = np.asarray(state["curvature"])
        return FittedState._make((*_read_common(attributes), state))

    def _set_fitted_state(self, fitted: FittedState) -> None:
        vars(self).update(
            self._saved_attributes_of(fitted),
            _schema=fitted.schema,
            classes_=fitted.classes,
            coef_=fitted.coef,
            intercept_=fitted.intercept,
            _center=fitted.center,
        )

    def _check_loaded(self, fitted: FittedState) -> None:
        """Raise a ValueError if a file's fields, each valid alone, contradict each other."""

    def save(self, path: PathOrFile) -> None:
        """Write a JSON model file for `fastlogit.load`. It holds no training rows.

        Parameters
        ----------
        path : str, path-like or file object
            A file that is already at a path is replaced atomically. A file object, binary or text,
            is written to and left open.

        Examples
        --------
        >>> import fastlogit as fl
        >>> fl.LogisticRegression().fit([[1], [2], [3], [4]], [0, 1, 0, 1]).save("model.json")
        >>> fl.load("model.json")
        LogisticRegression()
        """
        from fastlogit._serving.coarsening import with_coarse_curvature
        from fastlogit._serving.saving import SavedModel, write_model

        kind = self._own_class()
        saved = SavedModel(
            estimator=kind.__name__,
            parameters={name: getattr(self, name) for name in kind._defaults()},
            fitted=with_coarse_curvature(self._fitted_state()),
        )
        write_model(path, saved, kind._fields())

    def _parts(self) -> tuple[dict[str, Any], FittedState | None]:
        """The attributes that no fit has set, and the state of the fit if there is one."""
        attributes = dict(vars(self))
        if "_schema" not in attributes:
            return attributes, None
        for name in (*COMMON, *self._saved_attributes, *self._record_attributes):
            attributes.pop(name, None)
        return attributes, self._fitted_state()

    def _set_parts(self, attributes: dict[str, Any], fitted: FittedState | None) -> None:
        if fitted is not None:
            self._set_fitted_state(fitted)
        vars(self).update(attributes)

    def __copy__(self) -> Self:
        """Without encoding the schema, which takes time for every level."""
        other = type(self).__new__(type(self))
        other._set_parts(*self._parts())
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        # This is what `object` does, but SGD's compiled base class would refuse to be pickled.
        return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]

    def __getstate__(self) -> dict[str, Any]:
        from fastlogit._serving.pickles import Contents, encode_pickle

        kind, (attributes, fitted) = self._own_class(), self._parts()
        parameters = {name: attributes.pop(name) for name in kind._defaults() if name in attributes}
        return encode_pickle(
            Contents(
                estimator=kind.__name__, parameters=parameters, fitted=fitted, attributes=attributes
            )
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        from fastlogit._serving.pickles import decode_pickle

        kind = self._own_class()
        contents = decode_pickle(state, kind.__name__)
        # A parameter that is newer than the pickle takes its default.
        attributes = kind._defaults() | contents.parameters | contents.attributes
        self._set_parts(attributes, contents.fitted)
