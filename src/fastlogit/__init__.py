"""Logistic regression that is right on raw data, fits at memory speed and scores in 100 ns."""

from importlib import import_module
from typing import TYPE_CHECKING

from fastlogit._config import show_config
from fastlogit._warnings import (
    CollinearityWarning,
    ConvergenceWarning,
    SeparationWarning,
    UnseenLevelWarning,
)

if TYPE_CHECKING:
    from fastlogit._estimators.logistic_regression import LogisticRegression
    from fastlogit._estimators.logistic_regression_cv import LogisticRegressionCV
    from fastlogit._estimators.logit import Logit
    from fastlogit._estimators.logit_tests import (
        add1,
        compare,
        drop1,
        profile_conf_int,
        select_features,
    )
    from fastlogit._estimators.protocol import NotFittedError
    from fastlogit._estimators.saving import load
    from fastlogit._estimators.sgd_logistic_regression import SGDLogisticRegression
    from fastlogit._functions import (
        cross_entropy,
        log_likelihood,
        log_likelihood_and_gradient,
        logit,
        sigmoid,
        sigmoid_derivative,
    )

__version__ = "0.1.0"

# Each loads on first use, so that a server that only scores never pays for inference.
_HOMES = {
    "LogisticRegression": "_estimators.logistic_regression",
    "LogisticRegressionCV": "_estimators.logistic_regression_cv",
    "Logit": "_estimators.logit",
    "NotFittedError": "_estimators.protocol",
    "SGDLogisticRegression": "_estimators.sgd_logistic_regression",
    "add1": "_estimators.logit_tests",
    "compare": "_estimators.logit_tests",
    "drop1": "_estimators.logit_tests",
    "profile_conf_int": "_estimators.logit_tests",
    "select_features": "_estimators.logit_tests",
    "cross_entropy": "_functions",
    "load": "_estimators.saving",
    "log_likelihood": "_functions",
    "log_likelihood_and_gradient": "_functions",
    "logit": "_functions",
    "sigmoid": "_functions",
    "sigmoid_derivative": "_functions",
}

__all__ = [
    "CollinearityWarning",
    "ConvergenceWarning",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Logit",
    "NotFittedError",
    "SGDLogisticRegression",
    "SeparationWarning",
    "UnseenLevelWarning",
    "add1",
    "compare",
    "cross_entropy",
    "drop1",
    "load",
    "log_likelihood",
    "log_likelihood_and_gradient",
    "logit",
    "profile_conf_int",
    "select_features",
    "show_config",
    "sigmoid",
    "sigmoid_derivative",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'fastlogit' has no attribute {name!r}")
        globals()[name] = found = getattr(import_module(f"fastlogit.{_HOMES[name]}"), name)
        return found

    def __dir__():
        return [*__all__, "__version__"]
