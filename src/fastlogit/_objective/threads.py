"""Spreads rows over threads that live for one call, so that nothing is left to break in a fork.

Rows are cut into lanes by the data's shape alone, and the lanes are added in order: the bits of
a result do not depend on the number of threads.
"""

from __future__ import annotations

import _thread
import os
from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeVar

T = TypeVar("T")

# Costs are in the units of `passes.row_cost`.
LEAST_LANE_COST = 1e6  # several times that of starting a thread
MOST_CHUNK_COST = 1.5e8  # between two chances for Ctrl-C
MOST_LANES = 64


@cache
def _quota() -> int | None:
    """The cores that a container's CPU limit allows, under cgroups v2 or v1."""
    for paths in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            words = []
            for path in paths:
                with open(f"/sys/fs/cgroup/{path}") as file:
                    words += file.read().split()
            quota, period = map(int, words)
        except (OSError, ValueError):
            continue
        if quota > 0:
            return -(-quota // period)
    return None


def count_threads(n_threads: int | None) -> int:
    """`n_threads`, or else the cores that this process may use."""
    if n_threads is not None:
        return n_threads
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min(cores, _quota() or cores)


def spread(
    run_lane: Callable[[Iterator[tuple[int, int]]], T],
    add: Callable[[T, T], T],
    n_rows: int,
    row_cost: float,
    result_size: int,
    n_threads: int | None,
) -> T:
    """Call `run_lane` with the (start, stop) chunks of each lane, and `add` up its results."""
    # Each lane makes a result of its own, which must be small beside its work and the memory.
    worth = n_rows * row_cost / max(LEAST_LANE_COST, 100 * result_size)
    worth = min(worth, MOST_LANES, max(2, 2**27 / (result_size + 1)), n_rows / 64)
    n_lanes = 1 << max(0, int(worth).bit_length() - 1)
    lane_rows = -(-n_rows // (8 * n_lanes)) * 8
    chunk_rows = max(1, int(MOST_CHUNK_COST / row_cost) // 32) * 32
    lanes = iter(range(n_lanes))
    lock = _thread.allocate_lock()
    errors: list[BaseException] = []
    waiting: dict[int, T] = {}
    total: list[T] = []
    n_added = 0

    def chunks(lane: int) -> Iterator[tuple[int, int]]:
        stop = min(n_rows, (lane + 1) * lane_rows)
        for start in range(lane * lane_rows, stop, chunk_rows):
            if not errors:
                yield start, min(stop, start + chunk_rows)

    def work() -> None:
        nonlocal n_added
        while not errors:
            with lock:
                lane = next(lanes, None)
            if lane is None:
                return
            result = run_lane(chunks(lane))
            with lock:
                waiting[lane] = result
                while n_added in waiting:
                    result = waiting.pop(n_added)
                    total[:] = [add(total[0], result) if total else result]
                    n_added += 1

    def assist(done: _thread.LockType) -> None:
        try:
            work()
        except BaseException as error:
            errors.append(error)
        finally:
            done.release()

    helpers = []
    try:
        for _ in range(min(n_lanes, count_threads(n_threads)) - 1 if n_lanes > 1 else 0):
            done = _thread.allocate_lock()
            done.acquire()
            # threading.Thread.start would wait until the thread runs.
            _thread.start_new_thread(assist, (done,))
            helpers.append(done)
        work()
        while helpers:
            with helpers[-1]:
                helpers.pop()
    except BaseException as error:
        errors.append(error)
        for done in helpers:
            done.acquire()
        raise
    if errors:
        raise errors[0]
    return total[0]
