"""How an estimator declares what its model file holds, beyond what every model has.

The file always has the parameters, schema, classes, `coef_`, `intercept_` and `_center`. For more,
a class lists fields under the names that they have in the file, which never change:

    _saved = {
        **BATCH_FIT,
        "n_iter": Saved("n_iter_", int, low=0),
        "history": Saved("history_", float, (None,)),
        "covariance": Saved("cov_", float, ("params", "params"), finite=False),
        "groups": Saved("_n_groups", int, optional=True),
    }

`load` checks each against its declaration, sets it as an attribute, and calls `_restore()`, which
may rebuild derived attributes and raise ValueError for what a declaration cannot express. State
that lives elsewhere than in attributes is handed over by overriding `_state()`. Both `save` and
`scorer` read `_snapshot()`, which a model that changes in place overrides to copy under its lock.
"""

from __future__ import annotations

from math import inf
from typing import NamedTuple


class Saved(NamedTuple):
    """One field: a Python scalar, or with `shape` an array (float64, int64, bool) or list of str.

    A dimension is a number, None for any, or a name. "outputs", "classes", "features", "terms" and
    "width" (1 + terms) come from the model; any other name must only agree wherever it is used.
    A list of shapes allows any of them.
    """

    attribute: str
    kind: type  # float, int, bool or str
    shape: tuple[int | str | None, ...] | list[tuple[int | str | None, ...]] = ()
    low: float = -inf
    high: float = inf
    finite: bool = True  # False allows NaN and infinity
    optional: bool = False  # may be None; an attribute that is not set is saved as None


# What `fitted_state` sets
BATCH_FIT = {
    "n_iter": Saved("n_iter_", int, low=0),
    "converged": Saved("converged_", bool),
    "history": Saved("history_", float, (None,), finite=False),
    "curvature": Saved("_curvature", float, (2, "outputs", "width")),
    "class_weights": Saved("_class_weights", float, ("classes",), low=0),
}
