"""Logistic regression that is right on raw data, fits at memory speed and scores in 100 ns."""

from importlib import import_module
from typing import TYPE_CHECKING

from fastlogit._config import show_config
from fastlogit._version import __version__ as __version__
from fastlogit._warnings import (
    CollinearityWarning,
    ConvergenceWarning,
    SeparationWarning,
    UnseenLevelWarning,
)

if TYPE_CHECKING:
    from fastlogit._checks import evaluate
    from fastlogit._estimators.conditional_logit import ConditionalLogit
    from fastlogit._estimators.logistic_regression import LogisticRegression
    from fastlogit._estimators.logistic_regression_cv import LogisticRegressionCV
    from fastlogit._estimators.logit import Logit
    from fastlogit._estimators.protocol import NotFittedError
    from fastlogit._estimators.sgd_logistic_regression import SGDLogisticRegression
    from fastlogit._functions import (
        cross_entropy,
        log_likelihood,
        log_likelihood_and_gradient,
        logit,
        sigmoid,
        sigmoid_derivative,
    )
    from fastlogit._inference.chi_square import ChiSquare
    from fastlogit._inference.contrasts import Contrast
    from fastlogit._inference.evaluation import Evaluation
    from fastlogit._inference.report import Report
    from fastlogit._load import load
    from fastlogit._logit_functions import (
        add1,
        compare,
        drop1,
        influence,
        profile_conf_int,
        select_features,
    )

# Each loads on first use, so that a server that only scores never pays for inference.
_HOMES = {
    "ChiSquare": "_inference.chi_square",
    "ConditionalLogit": "_estimators.conditional_logit",
    "Contrast": "_inference.contrasts",
    "Evaluation": "_inference.evaluation",
    "LogisticRegression": "_estimators.logistic_regression",
    "LogisticRegressionCV": "_estimators.logistic_regression_cv",
    "Logit": "_estimators.logit",
    "NotFittedError": "_estimators.protocol",
    "Report": "_inference.report",
    "SGDLogisticRegression": "_estimators.sgd_logistic_regression",
    "add1": "_logit_functions",
    "compare": "_logit_functions",
    "drop1": "_logit_functions",
    "evaluate": "_checks",
    "influence": "_logit_functions",
    "profile_conf_int": "_logit_functions",
    "select_features": "_logit_functions",
    "cross_entropy": "_functions",
    "load": "_load",
    "log_likelihood": "_functions",
    "log_likelihood_and_gradient": "_functions",
    "logit": "_functions",
    "sigmoid": "_functions",
    "sigmoid_derivative": "_functions",
    # Pickles name these two, so they must stay. Users have no need of them.
    "restore_catalog": "_serving.ranking",
    "restore_scorer": "_serving.scorer",
}

__all__ = [
    "ChiSquare",
    "CollinearityWarning",
    "ConditionalLogit",
    "Contrast",
    "ConvergenceWarning",
    "Evaluation",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Logit",
    "NotFittedError",
    "Report",
    "SGDLogisticRegression",
    "SeparationWarning",
    "UnseenLevelWarning",
    "add1",
    "compare",
    "cross_entropy",
    "drop1",
    "evaluate",
    "influence",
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
