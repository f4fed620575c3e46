"""Look for slow corners and wrong fits: time every public call on seeded random problems."""

import argparse
import fnmatch
import itertools
import math
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import problems
import sweep_calls
from peers import find_optimum
from race import Entry, Environments, Worker, compare, format_time, store
from run import describe_time, print_table

PROMISED_GAP, PROMISED_ERRORS = 1e-8, 0.01
BUDGET = 0.03  # seconds of repeats for each entry


def draw(seed, index, max_values):
    """(a problem, whether fastlogit gets it as a polars frame, its description)."""
    rng = np.random.default_rng([seed, index])

    def pick(*options):
        return options[rng.integers(len(options))]

    def between(low, high):
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    kind = pick("float64", "float64", "float32", "Fortran", "sparse", "sparse", "pandas", "polars")
    classes, rho = pick(2, 2, 2, between(3, 50)), pick(0, 0.5, 0.9, 0.99)
    while True:
        rows, columns, draws = between(50, 5e6), between(1, 5000), pick(3, 30, 300)
        width = min(draws, columns) if kind == "sparse" else columns
        if rows * (width + 4) * math.sqrt(classes / 2) <= max_values and rows >= 5 * classes:
            break
    notes = [f"{rows} × {columns}", kind]
    if kind == "sparse":
        X = problems.counts(rng, rows, columns, width)
        notes.append(f"{width} draws a row")
    else:
        X = problems.gaussian(rng, rows, columns, rho)
        notes.append(f"rho {rho}")
        if columns > 1 and pick(False, False, True):
            X[:, 1::4] = rng.random(X[:, 1::4].shape) < max(3 / rows, 1e-4)
            notes.append("rare dummies")
    spread, share = pick(0.5, 2, 2, 20), max(pick(0.5, 0.5, 0.1, 1e-2, 1e-4), 5 / rows)
    z = problems.true_logits(rng, X, classes=classes, spread=spread)
    notes += [f"logit SD {spread}", f"{classes} classes" if classes > 2 else f"events {share:.2g}"]
    if classes == 2:
        z += rng.logistic(size=rows)
        y = (z > np.quantile(z, 1 - share)).astype(int)
    else:
        y = problems.labels(rng, z)
        y[:classes] = np.arange(classes)
    if pick(False, False, True):
        X, y = X[np.argsort(y)], np.sort(y)
        notes.append("sorted")
    if kind != "sparse" and pick(False, False, True):
        X = problems.to_raw_units(rng, X)
        notes.append("raw units")
    if kind in ("pandas", "polars"):
        levels = [between(2, min(rows / 10, 2000)) for _ in range(rng.integers(4))]
        X = problems.to_frame(rng, X, levels)
        notes.append(f"levels {levels}")
    elif kind != "sparse":
        X = np.asarray(
            X, np.float32 if kind == "float32" else float, "F" if kind == "Fortran" else "C"
        )
    problem = problems.Problem(X, y, alpha=pick(1e-3, 1.0, 1.0, 100.0))
    penalty = pick("L2", "L2", "L1", "none")
    if penalty == "L1":
        problem.l1_ratio = pick(0.5, 1.0)
        problem.alpha = problems.zeroing_alpha(problem.matrix(), y) / pick(3, 20, 200) or 1.0
    elif (
        penalty == "none" and spread <= 2 and np.bincount(y).min() >= 10 * problem.matrix().shape[1]
    ):
        problem.alpha = 0.0
    notes.append(
        f"alpha {problem.alpha:.3g}" + f", l1_ratio {problem.l1_ratio}" * (penalty == "L1")
    )
    if pick(False, False, False, True):
        problem.sample_weight = rng.exponential(size=rows)
        notes.append("weights")
    if classes == 2 and pick(False, False, False, True):
        problem.offset = rng.normal(size=rows)
        notes.append("offset")
    return problem, kind == "polars", ", ".join(notes)


def promise(record, optimum):
    """Whether a fit kept the accuracy promise, in words.

    Near the optimum, no combination of coefficients is off by more than sqrt(2 (f - f*)) standard
    errors, so the objective tells both halves.
    """
    if record["status"] != "ok":
        return "FAULT: " + describe_time(record)
    if "gap" not in record:
        return ""
    errors = math.sqrt(max(2 * record["gap"] * optimum, 0))
    figures = f"gap {record['gap']:.0e}, {errors:.0e} SE"
    if "SeparationWarning" in record["warnings"]:
        return "separated"
    if not record["converged"]:
        warned = "ConvergenceWarning" in record["warnings"]
        return f"not converged: {figures}" if warned else "FAULT: not converged, with no warning"
    return (
        figures
        if record["gap"] <= PROMISED_GAP and errors <= PROMISED_ERRORS
        else f"FAULT: {figures}"
    )


def run_problem(problem, polars, path, workers, environments, arguments):
    """Yield (ratio, row of text) for each call."""

    def run(entry, **options):
        # fastlogit has a process to itself; peers share one for each package.
        worker = workers.setdefault(entry.package, Worker(environments.python[entry.package]))
        if worker is not workers.get("last"):
            time.sleep(0.03)  # the last contestant's threads stop spinning
        workers["last"] = worker
        return worker.run("time", path, entry=entry, budget=BUDGET, **options)

    races = sweep_calls.calls(problem, polars)
    races = [race for race in races if fnmatch.fnmatch(race.name, arguments.calls)]
    found = {}
    if any(race.judge for race in races):
        found = workers[None].run("measure", path, function=find_optimum, limit=4 * arguments.limit)
    optimum, known = found.get("value"), {}
    for race in races:
        if race.judge and optimum is None:
            yield math.inf, (race.name, "", "", "", "", f"unchecked, no optimum: {found['status']}")
            continue
        shared = {"judge": race.judge, "optimum": optimum}
        ours = run(Entry("fastlogit", race.ours), limit=arguments.limit, **shared)
        peers = {}
        if ours["status"] == "ok":  # a peer five times slower needs no exact time
            limit = round(min(0.2 + 5 * ours["seconds"], arguments.limit), 2)
            for entry in environments.installed(race.peers):
                if entry.prepare not in known:
                    known[entry.prepare] = run(entry, limit=limit, **shared)
                peers[entry.name] = known[entry.prepare]
                if peers[entry.name]["status"].startswith("failed"):
                    print(f"    {race.name}: {entry.name} {describe_time(peers[entry.name])}")
        name, ratio, at_least = compare(ours, peers) or ("none finished", None, False)
        if ours["status"] != "ok":
            yield 0, (race.name, "", "", "", "", promise(ours, optimum))
        elif ratio is None:
            yield (
                math.inf,
                (race.name, "", format_time(ours["seconds"]), name, "", promise(ours, optimum)),
            )
        else:
            cells = (
                f"{'> ' * at_least}{ratio:.2f}×",
                format_time(ours["seconds"]),
                name,
                describe_time(peers[name]),
            )
            yield ratio, (race.name, *cells, promise(ours, optimum))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0)
    add("--seconds", type=float, default=60, help="start no problem after this long")
    add(
        "--max-values",
        type=float,
        default=1e8,
        help="cap on rows × columns; try 1e6 for a quick round",
    )
    add("--problem", help="run only the problem with this id")
    add("--calls", default="*", help="a pattern for the calls to time, such as 'fit *'")
    add("--limit", type=float, default=20, help="seconds for one call")
    add("--show", type=int, default=40, help="how many of the lowest ratios to list at the end")
    add(
        "--python",
        action="append",
        default=[],
        help="another interpreter with peers; may be repeated",
    )
    arguments = parser.parse_args()
    if arguments.problem:
        seed, index, cap = arguments.problem.split(":")
        draws = [(int(seed), int(index), float(cap))]
    else:
        draws = ((arguments.seed, index, arguments.max_values) for index in itertools.count())
    environments, workers, results = Environments(arguments.python), {None: Worker()}, []
    end = time.monotonic() + arguments.seconds
    with tempfile.TemporaryDirectory() as folder:
        for seed, index, cap in itertools.takewhile(lambda _: time.monotonic() < end, draws):
            problem, polars, about = draw(seed, index, cap)
            print(f"{(name := f'{seed}:{index}:{cap:g}')}  {about}", flush=True)
            path = store(problem, Path(folder) / f"{index}.pickle")
            rows = run_problem(problem, polars, path, workers, environments, arguments)
            results += [(ratio, (name, *row)) for ratio, row in rows]
            Path(path).unlink()
    for worker in workers.values():
        worker.close()
    rows = [row for _, row in sorted(results)]
    faults = [row for row in rows if row[-1].startswith("FAULT")]
    others = [row for row in rows if row not in faults]
    doubts = [
        row
        for row in others[arguments.show :]
        if row[-1].startswith(("not converged", "unchecked"))
    ]
    print()
    header = "problem", "call", "ratio", "fastlogit", "fastest peer", "its time", "accuracy"
    print_table([header, *faults, *others[: arguments.show], *doubts])
    slow = sum(0 < ratio < 2 for ratio, _ in results)
    print(f"\n{len(rows)} calls: {len(faults)} faults, {slow} under 2×")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
