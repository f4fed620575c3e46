"""Race fastlogit against NumPy and whichever peers are installed."""

import argparse
import datetime
import fnmatch
import functools
import importlib
import json
import os
import platform
import sys
import tempfile
from pathlib import Path

import accuracy
import numpy as np
from peers import fastlogit, find_optimum
from race import FASTEST, Check, Entry, Environments, Worker, compare, format_time, store

CACHE = Path(__file__).with_name(".bench_cache")
RESULTS = CACHE / "results" / "latest.json"
GROUPS = (
    "real",
    "fit",
    "paths",
    "kernels",
    "sgd",
    "serving",
    "live",
    "formulas",
    "checks",
    "groups",
    "scale",
)
LIMIT = 60  # seconds for one call
OPTIMA = {}  # by the function that makes the data, which several races may share


def select(patterns):
    races = [
        (group, race)
        for group in GROUPS
        for race in importlib.import_module(f"races_{group}").RACES
    ]
    chosen = set()
    for pattern in patterns or ["*"]:
        found = {
            race.name
            for group, race in races
            if pattern == group or fnmatch.fnmatch(race.name, pattern)
        }
        if not found:
            sys.exit(
                f"No race matches {pattern!r}. Races: {', '.join(race.name for _, race in races)}"
            )
        chosen |= found
    return [(group, race) for group, race in races if race.name in chosen]


def run_alone(python, job, path, **options):
    worker = Worker(python)
    try:
        return worker.run(job, path, **options)
    finally:
        worker.close()


def run_race(race, data, path, environments, arguments):
    """Time fastlogit and the peers. The cache keeps the optimum and the peers' records."""
    cache_path = CACHE / f"{race.name}.json"
    cache = json.loads(cache_path.read_text()) if cache_path.exists() else {"peers": {}}
    if race.judge is accuracy.gap:
        # The objective at a fixed point changes with the data, and so dates the cache.
        point = np.full((data.classes if data.classes > 2 else 1, data.matrix().shape[1]), 1e-4)
        fingerprint = f"{accuracy.objective(data, (point.cumsum(0), point[:, 0])):.10g}"
        if cache.get("fingerprint") != fingerprint:
            if race.data not in OPTIMA:
                found = run_alone(sys.executable, "measure", path, function=find_optimum)
                # fastlogit only gives the search its start, so do without if it crashed.
                OPTIMA[race.data] = found.get("value") or accuracy.find_optimum(data)
            cache = {"fingerprint": fingerprint, "optimum": OPTIMA[race.data], "peers": {}}
    shared = {"judge": race.judge, "optimum": cache.get("optimum"), "budget": arguments.budget}
    ours = run_alone(
        sys.executable, "time", path, entry=Entry("fastlogit", race.ours), limit=LIMIT, **shared
    )
    peers, limit = {}, LIMIT

    def earlier_time(entry):
        return cache["peers"].get(entry.name, {}).get("seconds", LIMIT)

    for entry in sorted(race.peers, key=earlier_time):
        earlier = cache["peers"].get(entry.name, {})
        if arguments.only_fastlogit and earlier:
            peers[entry.name] = earlier | {"cached": True}
        elif not arguments.only_fastlogit and entry.package in environments.python:
            python, tolerance = environments.python[entry.package], earlier.get("tolerance")
            record = run_alone(
                python, "time", path, entry=entry, limit=limit, tolerance=tolerance, **shared
            )
            record |= {"package": entry.package, "version": environments.version[entry.package]}
            peers[entry.name] = cache["peers"][entry.name] = record
            if record["status"] == "ok" and FASTEST in race.targets and entry.name != "NumPy":
                limit = min(limit, round(1 + 2 * record["seconds"], 1))
    cache_path.write_text(json.dumps(cache, indent=1))
    return {"ours": ours, "peers": peers, "verdicts": verdicts(race, ours, peers)}


def verdicts(race, ours, peers):
    found = []
    for against, target in race.targets.items():
        rivals = {
            name: peer
            for name, peer in peers.items()
            if against == name or (against == FASTEST and name != "NumPy")
        }
        name, ratio, at_least = compare(ours, rivals) or (against, None, False)
        found.append({"peer": name, "ratio": ratio, "at_least": at_least, "target": target})
    return found


def describe_time(record):
    if record["status"] == "timed out":
        return f"timed out at {record['limit']:g} s"
    return format_time(record["seconds"]) if record["status"] == "ok" else record["status"][:160]


def details(record):
    """A record's (gap, peak extra memory, tolerance, percentiles) as text."""
    finished = record["status"] != "timed out"
    return (
        f"{record['gap']:.0e}" if "gap" in record and finished else "",
        f"{record['memory'] / 1e6:.1f} MB" if "memory" in record else "",
        f"{record['tolerance']:.0e}" if "tolerance" in record else "",
        " / ".join(map(format_time, record.get("percentiles", ()))),
    )


def summary_rows(result):
    """Rows of (race, fastlogit, peer, its time, ratio, target, outcome, gap, extra memory)."""
    name, ours = result["name"], result["ours"]
    if "limit" in result:
        if ours["status"] != "ok":
            return [
                (name, ours["status"][:30], "", "", "", f"≤ {result['limit']:g}", "failed", "", "")
            ]
        outcome = "met" if ours["value"] <= result["limit"] else "missed"
        return [
            (name, f"{ours['value']:.3g}", "", "", "", f"≤ {result['limit']:g}", outcome, "", "")
        ]
    rows = []
    for verdict in result["verdicts"]:
        peer, ratio, target = (
            result["peers"].get(verdict["peer"]),
            verdict["ratio"],
            verdict["target"],
        )
        peer_time = (
            describe_time(peer)[:30] + " (cached)" * peer.get("cached", False) if peer else ""
        )
        if ratio is None:
            shown, outcome = "", "no peer" if ours["status"] == "ok" else "failed"
        else:
            shown = f"{'> ' * verdict['at_least']}{ratio:.{2 if ratio < 10 else 0}f}×"
            outcome = "met" if ratio >= target else "missed"
        cells = (
            describe_time(ours)[:30],
            verdict["peer"],
            peer_time,
            shown,
            f"{target:.2g}×" if target < 10 else f"{target}×",
        )
        rows.append((name, *cells, outcome, *details(ours)[:2]))
    return rows


SUMMARY_HEADER = (
    "race",
    "fastlogit",
    "peer",
    "peer's time",
    "ratio",
    "target",
    "outcome",
    "gap",
    "extra memory",
)


def print_table(rows):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip(), flush=True)


def print_entries(result):
    print(f"\n{result['name']}: {result['about']}")
    for name, record in {"fastlogit": result["ours"], **result.get("peers", {})}.items():
        figure = f"{record['value']:.3g}" if "value" in record else describe_time(record)
        labelled = zip(("gap", "memory", "tol", "p50 / p99 / p99.9"), details(record), strict=True)
        notes = [f"{label} {text}" for label, text in labelled if text] + ["cached"] * record.get(
            "cached", False
        )
        print(f"  {name:30} {figure:10}  {', '.join(notes)}", flush=True)


def describe_run():
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0]
    cpu = cpu.partition(":")[2].strip() or platform.machine()
    python = f"Python {platform.python_version()}"
    return {
        "date": datetime.date.today().isoformat(),
        "hardware": f"{cpu}, {len(os.sched_getaffinity(0))} cores",
        "software": f"{platform.system()}, {python}, NumPy {np.__version__}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        help=f"races, patterns such as 'scorer*', or groups: {', '.join(GROUPS)}",
    )
    add(
        "--python",
        action="append",
        default=[],
        help="another interpreter with peers; may be repeated",
    )
    add("--only-fastlogit", action="store_true", help="take the peers' times from earlier runs")
    add("--budget", type=float, default=0.2, help="seconds of repeats for each entry")
    add("--json", type=Path, default=RESULTS, help="where results go")
    arguments = parser.parse_args()
    races, environments = select(arguments.names), Environments(arguments.python)
    CACHE.mkdir(exist_ok=True)
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    run = describe_run() | {"results": []}
    with tempfile.TemporaryDirectory() as folder:

        @functools.lru_cache(maxsize=1)
        def build(make):
            data = make()
            return data, store(data, Path(folder) / "data.pickle")

        for group, race in races:
            if not environments.has_here(race.needs):
                print(f"\n{race.name}: skipped, needs {', '.join(race.needs)}")
                continue
            data, path = build(race.data)
            result = {"name": race.name, "group": group, "about": race.about}
            if isinstance(race, Check):
                result["ours"] = run_alone(sys.executable, "measure", path, function=race.measure)
                result["limit"] = race.limit
            else:
                result |= run_race(race, data, path, environments, arguments)
                result["is_fit"] = race.ours is fastlogit and FASTEST in race.targets
            print_entries(result)
            run["results"].append(result)
            arguments.json.write_text(json.dumps(run, indent=1))
    print()
    print_table(
        [SUMMARY_HEADER, *(row for result in run["results"] for row in summary_rows(result))]
    )


if __name__ == "__main__":
    main()
