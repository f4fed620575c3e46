"""The package's warnings, and how they are raised."""

import sys
import warnings


class ConvergenceWarning(UserWarning):
    """The solver stopped before it could vouch for the optimum."""


class SeparationWarning(UserWarning):
    """Some columns predict the target perfectly, so no finite estimate exists."""


class CollinearityWarning(UserWarning):
    """Some terms are combinations of earlier ones, and were left out of the fit."""


class UnseenLevelWarning(UserWarning):
    """A categorical column holds a level that the model was not fitted on."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the user's own code."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fastlogit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
