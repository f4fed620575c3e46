"""scikit-learn's estimator protocol, followed without importing scikit-learn."""

from __future__ import annotations

import inspect
import sys
from functools import cache
from typing import Any, Self

from fastlogit._public import public


@public
class NotFittedError(ValueError, AttributeError):
    """The model is used before `fit`. If scikit-learn is loaded, this is also its error."""

    def __new__(cls, *args: Any) -> Self:
        errors = sys.modules.get("sklearn.exceptions")
        kind: Any = _joined(errors.NotFittedError) if errors and cls is NotFittedError else cls
        error: Self = super().__new__(kind, *args)
        return error

    def __reduce__(self) -> tuple[Any, ...]:
        return NotFittedError, self.args  # the joined class cannot be imported


@cache
def _joined(other: type[Exception]) -> type[NotFittedError]:
    """A subclass of both errors. It is made late, so that scikit-learn need not be imported."""
    return type("NotFittedError", (NotFittedError, other), {"__module__": "fastlogit"})


not_fitted = NotFittedError  # the name under which release 0.1.0 pickled the error


class Estimator:
    """`__init__` only stores its keyword arguments; `fit` checks them."""

    @classmethod
    @cache
    def _defaults(cls) -> dict[str, Any]:
        return {name: each.default for name, each in inspect.signature(cls).parameters.items()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments.

        Parameters
        ----------
        deep : bool, default=True
            Ignored, since no parameter is an estimator.

        Returns
        -------
        dict
            Each parameter's value, by name.

        Examples
        --------
        >>> import fastlogit as fl
        >>> fl.LogisticRegression(alpha=2.0).get_params()["alpha"]
        2.0
        """
        return {name: getattr(self, name) for name in self._defaults()}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments.

        Parameters
        ----------
        **params
            The new values, by name. They are checked when they are next used.

        Returns
        -------
        self

        Examples
        --------
        >>> import fastlogit as fl
        >>> fl.LogisticRegression().set_params(alpha=2.0)
        LogisticRegression(alpha=2.0)
        """
        for name in params:
            if name not in self._defaults():
                raise ValueError(
                    f"Invalid parameter {name!r} for {type(self).__name__}. "
                    f"Valid parameters are: {', '.join(self._defaults())}."
                )
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        changed = (
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(self._defaults()[name])
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags(),
            input_tags=InputTags(sparse=True, allow_nan=vars(self).get("missing") == "indicator"),
        )

    def get_metadata_routing(self) -> Any:
        """Which of its methods' extra arguments this estimator asks a meta-estimator for."""
        from copy import deepcopy

        from sklearn.utils.metadata_routing import MetadataRequest

        if "_metadata_request" in vars(self):  # the name that sklearn.clone carries over
            return deepcopy(self._metadata_request)
        request = MetadataRequest(owner=type(self).__name__)
        for method in _ROUTED:
            if hasattr(self, method):
                for name in inspect.signature(getattr(self, method)).parameters:
                    if name not in ("X", "y"):
                        getattr(request, method).add_request(param=name, alias=None)
        return request

    def _request(self, method: str, aliases: dict[str, bool | str | None]) -> Self:
        from sklearn.utils.metadata_routing import UNCHANGED

        request = self.get_metadata_routing()
        for name, alias in aliases.items():
            if name not in getattr(request, method).requests:
                raise TypeError(f"{type(self).__name__}.{method} takes no {name!r}.")
            if alias != UNCHANGED:
                getattr(request, method).add_request(param=name, alias=alias)
        self._metadata_request: Any = request
        return self

    def set_fit_request(self, **aliases: bool | str | None) -> Self:
        """Ask scikit-learn's metadata routing for these arguments of `fit`."""
        return self._request("fit", aliases)

    def set_score_request(self, **aliases: bool | str | None) -> Self:
        """Ask scikit-learn's metadata routing for these arguments of `score`."""
        return self._request("score", aliases)

    def set_predict_request(self, **aliases: bool | str | None) -> Self:
        """Ask scikit-learn's metadata routing for these arguments of `predict`."""
        return self._request("predict", aliases)

    def set_predict_proba_request(self, **aliases: bool | str | None) -> Self:
        """Ask scikit-learn's metadata routing for these arguments of `predict_proba`."""
        return self._request("predict_proba", aliases)

    def set_predict_log_proba_request(self, **aliases: bool | str | None) -> Self:
        """Ask scikit-learn's metadata routing for these arguments of `predict_log_proba`."""
        return self._request("predict_log_proba", aliases)

    def set_decision_function_request(self, **aliases: bool | str | None) -> Self:
        """Ask scikit-learn's metadata routing for these arguments of `decision_function`."""
        return self._request("decision_function", aliases)


_ROUTED = (
    "fit",
    "partial_fit",
    "score",
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
)
