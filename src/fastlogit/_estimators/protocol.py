"""scikit-learn's estimator protocol, followed without importing scikit-learn."""

from __future__ import annotations

import inspect
import sys
from functools import cache
from typing import Any, Self


class NotFittedError(ValueError, AttributeError):
    """The model is used before `fit`. If scikit-learn is loaded, this is also its error."""

    def __reduce__(self) -> tuple[Any, ...]:
        return not_fitted, self.args


@cache
def _joined(other: type[Exception]) -> type[NotFittedError]:
    return type("NotFittedError", (NotFittedError, other), {})


def not_fitted(message: str) -> NotFittedError:
    errors = sys.modules.get("sklearn.exceptions")
    return (_joined(errors.NotFittedError) if errors else NotFittedError)(message)


class Estimator:
    """`__init__` only stores its keyword arguments; `fit` checks them."""

    @classmethod
    @cache
    def _defaults(cls) -> dict[str, Any]:
        return {name: each.default for name, each in inspect.signature(cls).parameters.items()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._defaults()}

    def set_params(self, **params: Any) -> Self:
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
        request = self.get_metadata_routing()
        for name, alias in aliases.items():
            if name not in getattr(request, method).requests:
                raise TypeError(f"{type(self).__name__}.{method} takes no {name!r}.")
            getattr(request, method).add_request(param=name, alias=alias)
        self._metadata_request: Any = request
        return self

    def set_fit_request(self, **aliases: bool | str | None) -> Self:
        return self._request("fit", aliases)

    def set_score_request(self, **aliases: bool | str | None) -> Self:
        return self._request("score", aliases)

    def set_predict_request(self, **aliases: bool | str | None) -> Self:
        return self._request("predict", aliases)

    def set_predict_proba_request(self, **aliases: bool | str | None) -> Self:
        return self._request("predict_proba", aliases)

    def set_predict_log_proba_request(self, **aliases: bool | str | None) -> Self:
        return self._request("predict_log_proba", aliases)

    def set_decision_function_request(self, **aliases: bool | str | None) -> Self:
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
