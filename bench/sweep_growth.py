"""How a call's time and memory grow from a tenth of a problem's rows, or columns, to all."""

import math

import numpy as np
from race import Entry, format_time, store
from run import describe_time
from sweep_call import changed

HEADER = "call", "grown", "time", "growth", "memory", "growth", "verdict"
SLACK = 2  # on the job's own growth, since the smaller problem may fit in a cache
# Smaller figures are mostly overhead and noise, and count as these.
LEAST_SECONDS, LEAST_BYTES = 50e-6, 1e6


def fewer_rows(problem):
    """Every tenth row of each class, or None if a class would have under five."""
    if np.bincount(problem.y).min() < 50:
        return None
    rows = np.sort(np.argsort(problem.y, kind="stable")[::10])
    fields = {name: getattr(problem, name) for name in ("y", "sample_weight", "offset")}
    fields = {name: values[rows] for name, values in fields.items() if values is not None}
    if problem.l1_ratio:  # so that about as many terms are in the model
        fields["alpha"] = problem.alpha / 10
    if not problem.is_frame:
        return changed(problem, X=in_order_of(problem.X, problem.X[rows]), **fields)
    X = problem.X.iloc[rows].reset_index(drop=True)
    factors = X.select_dtypes("category")
    X = X.assign(**{name: factors[name].cat.remove_unused_categories() for name in factors})
    return changed(problem, X=X, **fields)


def fewer_columns(problem):
    """Every tenth column, or None if there are under twenty."""
    if problem.X.shape[1] < 20:
        return None
    X = problem.X.iloc[:, ::10] if problem.is_frame else in_order_of(problem.X, problem.X[:, ::10])
    return changed(problem, X=X)


def in_order_of(whole, part):
    if not isinstance(whole, np.ndarray):
        return part
    return np.ascontiguousarray(part) if whole.flags.c_contiguous else np.asfortranarray(part)


def measure(problem, calls, path, run):
    """Yield (the growth allowed over that found, row of text) for each call and direction."""
    entries = [Entry("fastlogit", call.ours) for call in calls]
    wholes = {}
    for grown, part in (("rows", fewer_rows(problem)), ("columns", fewer_columns(problem))):
        if part is None:
            continue
        part_path = path.with_suffix(f".{grown}")
        store(part, part_path)
        parts = [run(part_path, entry) for entry in entries]  # a worker keeps one problem loaded
        part_path.unlink()
        for call, entry, small in zip(calls, entries, parts, strict=True):
            if call.name not in wholes:
                wholes[call.name] = run(path, entry)
            yield judge(call, grown, small, wholes[call.name])


def judge(call, grown, small, large):
    if large["status"] != "ok":
        return 0, (call.name, grown, "", "", "", "", f"FAULT: {describe_time(large)}")
    if small["status"] != "ok":
        return math.inf, (call.name, grown, "", "", "", "", f"unchecked: {describe_time(small)}")
    seconds = large["seconds"] / max(small["seconds"], LEAST_SECONDS)
    memory = large["memory"] / max(small["memory"], LEAST_BYTES)
    allowed = SLACK * 10 ** (call.column_power if grown == "columns" else 1)
    margin = allowed / max(seconds, memory)
    cells = format_time(large["seconds"]), f"{seconds:.1f}×", f"{large['memory'] / 1e6:.1f} MB"
    return margin, (call.name, grown, *cells, f"{memory:.1f}×", f"over {allowed}×" * (margin < 1))
