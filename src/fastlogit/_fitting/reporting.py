"""What every fit tells its user: a progress bar, a record of how it went, and a warning."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from math import nan
from typing import Any

import numpy as np

from fastlogit._data.schema import Schema
from fastlogit._solvers.goal import Goal, Solution
from fastlogit._solvers.stopping import has_proof
from fastlogit._typing import Floats, Indices
from fastlogit._warnings import ConvergenceWarning, warn


def fit_record(
    history: Sequence[float] | Floats, converged: bool, gap: float = nan
) -> dict[str, Any]:
    """The attributes that tell how a fit went. `history` is empty for a stream without a fit."""
    return {
        "n_iter_": len(history) - 1 if len(history) else 0,
        "converged_": converged,
        "gap_": gap,
        "history_": np.array(history, float),
    }


@contextmanager
def progress(
    verbose: bool, unit: str, total: int | None = None
) -> Iterator[Callable[[float], None] | None]:
    """Gives a function that advances a bar and shows the objective, or None unless `verbose`."""
    if not verbose:
        yield None
        return
    with _bar_class()(desc="fastlogit", unit=f" {unit}", total=total, miniters=1) as bar:

        def report(value: float) -> None:
            bar.set_postfix_str(f"objective {value:.10g}", refresh=False)
            bar.update()

        yield report


@cache
def _bar_class() -> Any:
    from tqdm.auto import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        # Otherwise tqdm starts a thread that outlives the bar, which makes a later fork unsafe.
        # That thread only redraws bars that skip updates, and with miniters=1 ours skip none.
        monitor_interval = 0

    return Bar


def warn_of_solution(
    solution: Solution,
    schema: Schema,
    goal: Goal,
    solver: str | None,
    places: Indices | None = None,
) -> None:
    """For a solution that has not converged. `solver` is None where there is no choice.

    `places` is as in `Training`.
    """
    n_iter = len(solution.history) - 1
    who = f"solver={solver!r}" if solver else "The fit"
    proven = f"a relative gap of {solution.gap:.1g}" if solution.gap < 1 else "no bound on its gap"
    finding = f"{who} stopped after {n_iter} iterations, having proven {proven}."
    if n_iter >= goal.max_iter:
        remedy = "Raise max_iter" + ("." if solver in (None, "auto") else ", or use solver='auto'.")
    elif not has_proof(solution.objective):
        remedy = "Too many terms lack a penalty for it to come closer. Give them one."
    else:
        remedy = _rounding_cause(solution, schema, places)
    warn(f"{finding} {remedy}", ConvergenceWarning)


def _rounding_cause(solution: Solution, schema: Schema, places: Indices | None) -> str:
    """Names the column whose products are the largest, since it is their rounding that shows."""
    objective = solution.objective
    coef = np.abs(solution.theta.reshape(objective.shape)[:, 1:])
    norms = np.sqrt(np.abs(solution.curvature.moments()[1]))
    sizes = (coef * (norms[:, 1:] + norms[:, :1] * np.abs(objective.center))).max(axis=0)
    if not len(sizes):
        return "Rounding stopped it."
    term = sizes.argmax() if places is None else places[1 + sizes.argmax()] - 1
    return (
        f"X's {schema.describe(int(term))} adds huge parts to the logits, which cancel "
        'beyond the 16 digits of float64. If its large values stand for "unknown", make them '
        "missing values; else centre it, or drop a column that it nearly repeats."
    )
