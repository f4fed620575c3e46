"""The process in which one contestant is timed. Jobs come pickled; records leave as JSON lines."""

import copy
import ctypes
import faulthandler
import functools
import json
import os
import pickle
import signal
import sys
import time
import warnings
from collections import deque
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from race import GAP, Calls

SETUP_LIMIT = 180  # seconds for all that is not timed: imports, compilation, checks
SAMPLE_SIZE = 200  # the values of an answer that are compared with a peer's
# On a busy machine, the CPU time of a process that has one core is steadier than the wall clock.
now = time.process_time if os.environ.get("BENCH_CPU_TIME") else time.perf_counter


class TimedOut(BaseException):
    """Not an Exception, so that no contestant catches it."""


def interrupt(*_):
    raise TimedOut


@contextmanager
def time_limit(seconds):
    """Interrupt Python code after `seconds`; soon after, end a process stuck in compiled code."""
    faulthandler.dump_traceback_later(seconds + 0.5, exit=True)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        faulthandler.cancel_dump_traceback_later()


def resident_bytes(field="VmRSS"):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def observe(call):
    """One call's (answer, seconds, peak extra resident bytes)."""
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
    before, start = resident_bytes(), now()
    answer = call()
    seconds = now() - start
    return answer, seconds, max(resident_bytes("VmHWM") - before, 0)


def median_time(call, first, budget):
    """The median over `budget` seconds of calls. The `first` warms up, unless it took seconds."""
    times = [first] if first > max(4 * budget, 1) else []
    least, end = 3 if first < 2 * budget else 1, now() + budget - sum(times)
    while (start := now()) < end or len(times) < least:
        call()
        times.append(now() - start)
    return {"seconds": float(np.median(times)), "repeats": len(times)}


def latencies(calls, budget):
    """The time a call in a tight loop, and percentiles of single calls less the clock's cost."""
    function, rows, clock = (
        calls.function,
        list(zip(*calls.columns, strict=True)),
        time.perf_counter_ns,
    )
    record = median_time(lambda: deque(map(function, *calls.columns), 0), 0, budget / 2)
    times, end = [], time.perf_counter() + budget / 2
    while time.perf_counter() < end or len(times) < 1000:
        for row in rows:
            start = clock()
            function(*row)
            times.append(clock() - start)
    overhead = np.median([-clock() + clock() for _ in range(1000)])
    percentiles = (np.percentile(times, [50, 99, 99.9]) - overhead) / 1e9
    return record | {"seconds": record["seconds"] / len(rows), "percentiles": list(percentiles)}


def sample_of(answer):
    """Evenly spaced values of an answer, which may be a function. A dict counts as its sum."""
    answer = answer() if callable(answer) else answer
    parts = answer if isinstance(answer, tuple | list) else [answer]
    parts = [sum(part.values()) if isinstance(part, dict) else part for part in parts]
    values = np.concatenate([np.ravel(part) for part in parts])
    places = np.linspace(0, len(values) - 1, min(len(values), SAMPLE_SIZE)).astype(int)
    return values[places].astype(float).tolist()


def time_entry(
    data, emit, entry, limit, budget, judge=None, optimum=None, tolerance=None, sample=False
):
    """Time an entry. The search for a tolerance starts at the one that an earlier run left."""
    emit(limit=limit)
    with time_limit(SETUP_LIMIT):
        call = entry.prepare(data)
        if isinstance(call, Calls):
            record = latencies(call, budget)
            if sample:
                record["sample"] = sample_of(list(map(call.function, *call.columns)))
            return record
    peaks = []

    def attempt(*arguments):
        bound = functools.partial(call, *arguments)
        with time_limit(limit):
            answer, seconds, peak = observe(bound)
        peaks.append(peak)
        record = {"memory": max(peaks), "converged": getattr(answer, "converged", None)}
        if sample:
            record["sample"] = sample_of(answer)
        if judge:
            record["gap"] = float(judge(data, answer, optimum))
        return bound, seconds, record

    def reaching(tolerance):
        emit(tolerance=tolerance)
        found = attempt(tolerance)
        emit(gap=found[2]["gap"])
        return found if found[2]["gap"] <= GAP else None

    if entry.tolerances:
        start = tolerance or entry.tolerances[0]
        remembered = tolerance is not None
        for tolerance in [start, *(tighter for tighter in entry.tolerances if tighter < start)]:
            if found := reaching(tolerance):
                break
        else:
            return {"status": "missed the gap"}
        if tolerance != start or not remembered:  # loosen it for as long as the gap holds
            while tolerance < 1e5 and (looser := reaching(3 * tolerance)):
                tolerance, found = 3 * tolerance, looser
        emit(tolerance=tolerance)
        bound, first, record = found
    else:
        bound, first, record = attempt()
    with time_limit(SETUP_LIMIT + 3 * limit):
        return record | median_time(bound, first, budget)


def footprint(data, emit, entry, limit, budget):
    """A call's time, and its memory once its code is loaded and glibc has given up spare pages."""
    emit(limit=limit)
    with time_limit(SETUP_LIMIT):
        call = entry.prepare(data)
    if isinstance(call, Calls):
        return latencies(call, budget) | {"memory": 0}
    with time_limit(5 * limit):
        call()
        ctypes.CDLL(None).malloc_trim(0)
        _, seconds, memory = observe(call)
        return median_time(call, seconds, budget) | {"memory": memory}


def measure(data, emit, function, limit=SETUP_LIMIT):
    emit(limit=limit)
    with time_limit(limit):
        return {"value": float(function(data))}


JOBS = {"time": time_entry, "footprint": footprint, "measure": measure}


@functools.lru_cache(maxsize=1)
def load(path):
    with open(path, "rb") as file:
        return copy.deepcopy(pickle.load(file))  # so that NumPy allocates arrays, as it does users'


def serve():
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what contestants print goes to the log
    signal.signal(signal.SIGALRM, interrupt)
    # Once a large block has been freed, as in any long-lived process, glibc stops returning NumPy's
    # temporaries to the system between calls, which would slow the peers with page faults.
    np.empty(30_000_000, np.uint8)

    def emit(**record):
        print(json.dumps(record), file=channel, flush=True)

    while sys.stdin.buffer.peek(1):
        job, path, options = pickle.load(sys.stdin.buffer)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            try:
                record = JOBS[job](load(path), emit, **options)
            except TimedOut:
                record = {"status": "timed out"}
            except Exception as error:
                record = {
                    "status": f"failed: {type(error).__name__}: {' '.join(str(error).split())}"
                }
        emit(**{"status": "ok"} | record, warnings=sorted({w.category.__name__ for w in caught}))


if __name__ == "__main__":
    serve()
