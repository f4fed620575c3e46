"""The package's warnings, and how they are raised."""

import sys
import warnings

from fastlogit._public import public


@public
class ConvergenceWarning(UserWarning):
    """The solver stopped before it could vouch for the optimum."""


@public
class SeparationWarning(UserWarning):
    """Some columns predict the target perfectly, so no finite estimate exists."""


@public
class CollinearityWarning(UserWarning):
    """Some terms are combinations of earlier ones, and were left out of the fit."""


@public
class UnseenLevelWarning(UserWarning):
    """A categorical column holds a level that the model was not fitted on."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the user's own code."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fastlogit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
