"""Pictures of a fit. Each function draws on `ax`, or on a new figure, and returns the Axes."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("fastlogit.plot needs matplotlib: pip install 'fastlogit[plot]'") from error

from fastlogit.plot._fits import convergence, cv_curve, penalty_path
from fastlogit.plot._forest import odds_ratios
from fastlogit.plot._predictions import calibration, roc
from fastlogit.plot._s_curve import s_curve

__all__ = [
    "calibration",
    "convergence",
    "cv_curve",
    "odds_ratios",
    "penalty_path",
    "roc",
    "s_curve",
]
