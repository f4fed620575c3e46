"""What every fit tells its user: a progress bar, a record of how it went, and a warning."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from math import nan
from typing import Any

import numpy as np

from fastlogit._data.schema import Schema
from fastlogit._objective.objective import Objective
from fastlogit._solvers.outliers import blame_outliers
from fastlogit._solvers.progress import Goal, Solution
from fastlogit._typing import Floats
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


def warn_unconverged(finding: str, remedy: str, objective: Objective, schema: Schema) -> None:
    """If the values of some column are the likely cause, that replaces the general `remedy`."""
    warn(f"{finding} {blame_outliers(objective, schema) or remedy}", ConvergenceWarning)


def warn_of_solution(
    objective: Objective, solution: Solution, schema: Schema, goal: Goal, solver: str | None
) -> None:
    """For a solution that has not converged. `solver` is None for `Logit`, which has no choice."""
    n_iter, is_chosen = len(solution.history) - 1, solver not in (None, "auto")
    if n_iter >= goal.max_iter:
        remedy = "Raise max_iter, or use solver='auto'." if is_chosen else "Raise max_iter."
    elif is_chosen:
        remedy = "It made no more progress; use solver='auto'."
    else:
        remedy = "Rounding stopped it: look for columns that nearly repeat others"
        remedy += ", or raise alpha." if solver else "."
    who = f"solver={solver!r}" if solver else "Logit"
    finding = f"{who} stopped after {n_iter} iterations, and may be short of the optimum."
    warn_unconverged(finding, remedy, objective, schema)
