"""Opens a model file."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

from fastlogit._estimators.base import LinearClassifier
from fastlogit._public import public
from fastlogit._serving.files import PathOrFile
from fastlogit._serving.saving import read_model

# All that a file can ask to be built. Only the module that it needs is imported.
_MODULES = {
    "LogisticRegression": "logistic_regression",
    "LogisticRegressionCV": "logistic_regression_cv",
    "SGDLogisticRegression": "sgd_logistic_regression",
    "Logit": "logit",
    "ConditionalLogit": "conditional_logit",
}


@public
def load(path: PathOrFile) -> Any:
    """Read the estimator that `save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str, path-like or file object
        A model file of this release or an earlier one. A file object is read to its end.

    Returns
    -------
    estimator
        A fitted model of the class that was saved.

    Raises
    ------
    ValueError
        If the file is cut short, edited, inconsistent or of a newer version.

    Examples
    --------
    >>> import fastlogit as fl
    >>> fl.LogisticRegression().fit([[1], [2], [3], [4]], [0, 1, 0, 1]).save("model.json")
    >>> fl.load("model.json").predict([[5]])
    array([1])
    """
    name = getattr(path, "name", "the file object") if hasattr(path, "read") else os.fspath(path)
    try:
        saved = read_model(path, lambda estimator: _class_named(estimator)._fields())
        model = _class_named(saved.estimator)().set_params(**saved.parameters)
        model._check_loaded(saved.fitted)
        model._set_fitted_state(saved.fitted)
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"Cannot load {name!r}: {str(error).rstrip('.')}.") from None
    return model


def _class_named(name: str) -> type[LinearClassifier]:
    if name not in _MODULES:
        raise ValueError(f"it holds the unknown estimator {name!r:.60}")
    module = import_module(f"fastlogit._estimators.{_MODULES[name]}")
    found: type[LinearClassifier] = getattr(module, name)
    return found
