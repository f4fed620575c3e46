"""Turn the JSON of one run of run.py into docs/benchmarks.md and its chart."""

import argparse
import json
from pathlib import Path

from race import GAP
from run import LIMIT, RESULTS, SUMMARY_HEADER, describe_time, details, summary_rows

TITLES = {
    "fit": "Fits and inference",
    "kernels": "Passes, prediction and import",
    "sgd": "Stochastic gradient descent",
    "serving": "Serving",
    "formulas": "Formulas",
    "scale": "Batches and Dask",
}

METHOD = f"""\
## Method

- Each library runs in its own process on the same data, timed from its public call with its
  validation. Encoding a frame or changing a layout counts, where a library needs it.
- fastlogit runs on its defaults. A peer runs at the loosest tolerance, in steps of about 3×, that
  brings it within a relative objective gap of {GAP:g}. A separate NumPy solver polishes
  fastlogit's answer to find the optimum.
- A time is the median of the repeats that fit in the budget; a call longer than twice that is
  timed once. A call is stopped after {LIMIT} s, or after a second plus twice the best peer's time.
- A ratio is the peer's time over fastlogit's. "NumPy" is `bench/reference.py`, or a few lines of
  NumPy written for the race; it has a row of its own and does not count as the fastest peer.
- Single calls are timed in a loop over different rows. Their percentiles come from timing each
  call, less the cost of reading the clock.
- Extra memory is the rise of the process's peak resident size during a call.

## Limits

- This is one run on one machine. Ratios change with the CPU, the number of cores and the BLAS.
- These workloads are not all shapes. `bench/sweep.py` finds calls that are under 2× the fastest
  peer, and some that are slower than it:
  - `save` and `load`, which mostly wait for the disk, and also write a schema and a checksum;
  - predictions and likelihoods that take under a millisecond, where NumPy's threads are already
    running and the time goes to reading X;
  - frames with thousands of columns and few rows, where each column costs a Python object;
  - L1 fits on a few hundred values, and easy fits with more columns than rows, where a peer stops
    at a gap of {GAP:g} and fastlogit goes on to prove 1e-8;
  - one epoch of the default SGD rule, which does more in a step than `SGDClassifier`'s.
- Apart from flights, fertility and diamonds, the data is synthetic. Its columns are Gaussian with
  correlation 0.7^|i - j| and `alpha` is 1, unless a row says otherwise.
- The tolerances of the peers are tuned against the known optimum, which favours them.
- Resident size includes code loaded on first use, and misses memory that the allocator reuses.
- Percentiles near 100 ns are close to the clock's resolution.
- The Dask cluster is local, so no network is measured.
"""


def table(header, rows):
    """A Markdown table, without the columns that are empty."""
    kept = [
        column
        for column in zip(header, ["---"] * len(header), *rows, strict=True)
        if any(column[2:])
    ]
    lines = (
        " | ".join(cell.replace("|", "\\|") for cell in row) for row in zip(*kept, strict=True)
    )
    return "".join(f"| {line} |\n" for line in lines)


def summary(results, keep=lambda row: True):
    rows = [
        (row[0], result["about"], *row[1:])
        for result in results
        for row in summary_rows(result)
        if keep(row)
    ]
    return table(("race", "work", *SUMMARY_HEADER[1:]), rows) if rows else "None.\n"


def is_lost(result):
    """Whether any peer beat fastlogit. Yardsticks, such as reading X, have targets under 1."""
    if "peers" not in result or any(verdict["target"] < 1 for verdict in result["verdicts"]):
        return False
    ours = result["ours"].get("seconds", float("inf"))
    return any(peer.get("seconds", float("inf")) < ours for peer in result["peers"].values())


def entries(results):
    rows = [
        (
            result["name"],
            name,
            describe_time(record) + " (cached)" * record.get("cached", False),
            *details(record),
        )
        for result in results
        if "peers" in result
        for name, record in {"fastlogit": result["ours"], **result["peers"]}.items()
    ]
    return table(
        (
            "race",
            "library",
            "time",
            "gap or error",
            "extra memory",
            "tolerance",
            "p50 / p99 / p99.9",
        ),
        rows,
    )


def page(run):
    results = run["results"]
    records = [peer for result in results for peer in result.get("peers", {}).values()]
    versions = sorted({f"{peer['package']} {peer['version']}" for peer in records})
    lost = [result for result in results if is_lost(result)]
    parts = [
        "# Benchmarks\n",
        f"`python bench/report.py` wrote this page from one run, on {run['date']}.\n"
        "[bench/README.md](../bench/README.md) says how to repeat it.\n",
        f"- Command: `{run['command']}`\n- Hardware: {run['hardware']}\n"
        f"- Software: {run['software']}\n- Peers: {', '.join(versions)}\n"
        + f"- Not run: {', '.join(run['skipped'])}\n"
        * bool(run["skipped"]),
        "![How many times faster fastlogit is than the fastest peer](benchmarks.svg)\n",
        "## Where a peer is faster\n",
        entries(lost) if lost else "Nowhere in this run.\n",
        "## Targets not met\n",
        summary(results, lambda row: row[SUMMARY_HEADER.index("outcome")] in ("missed", "failed")),
    ]
    for group, title in TITLES.items():
        if chosen := [result for result in results if result["group"] == group]:
            every_entry = (
                f"<details><summary>Every entry</summary>\n\n{entries(chosen)}\n</details>\n"
            )
            parts += [f"## {title}\n", summary(chosen), every_entry]
    return "\n".join([*parts, METHOD])


def chart(run, path):
    import matplotlib
    from matplotlib.figure import Figure

    bars = [
        (result, verdict)
        for result in run["results"]
        if result["group"] == "fit"
        for verdict in result.get("verdicts", [])[:1]
        if verdict["ratio"]
    ]
    figure = Figure(figsize=(8, 1 + 0.3 * len(bars)), layout="constrained")
    axes = figure.subplots()
    ratios = [verdict["ratio"] for _, verdict in bars]
    colours = ["#2b6cb0" if ratio >= 1 else "#c53030" for ratio in ratios]
    drawn = axes.barh([result["name"] for result, _ in bars], ratios, color=colours)
    labels = [
        f"{'> ' * verdict['at_least']}{verdict['ratio']:.1f}× {verdict['peer']}"
        for _, verdict in bars
    ]
    axes.bar_label(drawn, labels, padding=4, fontsize=9)
    axes.axvline(1, color="0.3", linewidth=0.8, linestyle=":")
    axes.set(xlim=(0, 1.6 * max(ratios, default=1)), xlabel="the fastest peer's time / fastlogit's")
    axes.set_title(f"Fitting speed ({run['hardware']})", loc="left")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.hashsalt": "fastlogit"}):  # the same run gives the same file
        figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, nargs="?", default=RESULTS)
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1] / "docs")
    arguments = parser.parse_args()
    run = json.loads(arguments.json.read_text())
    (arguments.folder / "benchmarks.md").write_text(page(run), encoding="utf-8")
    chart(run, arguments.folder / "benchmarks.svg")


if __name__ == "__main__":
    main()
