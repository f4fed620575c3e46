"""The version of the saved state, and the steps that bring older state up to it.

Model files and pickles hold the same state, so one function upgrades both. To change the state,
raise `VERSION`, add a step to `upgrade`, and describe it in docs/model-file.md.
"""

from __future__ import annotations

from math import nan
from typing import Any

VERSION = 2

# By estimator, the state that version 1 lacks beside "gap", and the values that its models imply.
_ADDED_IN_2: dict[str, dict[str, Any]] = {
    "Logit": {
        "covariance_root": None,
        "baseline": 0,
        "relations": None,
        "missed": None,
        "n_crossed": None,
        "open_directions": None,
        "grouping": None,
    },
    "SGDLogisticRegression": {
        "reach": None,
        "mark": None,
        "takes_new_fields": False,
        "controls": None,
    },
    "LogisticRegression": {"has_trials": False},
    "LogisticRegressionCV": {"has_trials": False, "standardize": False, "scoring": "log_loss"},
}


def check_version(version: int) -> None:
    """The error is a phrase, for the caller to complete."""
    if not 1 <= version <= VERSION:
        advice = ". Upgrade fastlogit" if version > VERSION else ""
        raise ValueError(
            f"it has format version {version}; this release reads 1 to {VERSION}{advice}"
        )


def upgrade(model: dict[str, Any], version: int) -> dict[str, Any]:
    """The "model" of docs/model-file.md as the current version has it. The argument is unchanged.

    Parameters and arrays are already decoded, the schema is not, and nothing has been checked. The
    pickle of an unfitted estimator has only "estimator" and "parameters", and that of a scorer
    only the schema, the classes and the coefficients.
    """
    if version < 2 and "state" in model:
        added = _ADDED_IN_2.get(model["estimator"], {})
        model = model | {"state": model["state"] | {"gap": nan} | added}
        # Only a `Logit` recorded its offset. The others go on predicting without one.
        if model["state"].get("has_offset") is True and type(model["schema"]) is dict:
            model["schema"] = model["schema"] | {"offset_sign": 1}
    return model
