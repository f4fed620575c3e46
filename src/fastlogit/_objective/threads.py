"""Spreads rows over threads that live for one call, so that nothing is left to break in a fork.

Rows are cut into lanes by the data's shape alone, and the lanes are added in order: the bits of
a result do not depend on the number of threads.
"""

from __future__ import annotations

import _thread
import os
from collections.abc import Callable, Iterator
from functools import cache
from typing import Generic, TypeVar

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
    lanes = _Lanes(run_lane, add, n_rows, n_lanes, lane_rows, chunk_rows)
    try:
        n_helpers = min(n_lanes, count_threads(n_threads)) - 1 if n_lanes > 1 else 0
        if n_helpers:
            started = _thread.allocate_lock()
            started.acquire()
            for _ in range(n_helpers - 1):
                _thread.start_new_thread(lanes.work, ())
            _thread.start_new_thread(lanes.work, (started,))
            # A new thread often queues behind this one. Waiting lets the two go to different cores.
            started.acquire(timeout=1e-3)
        lanes.work()
        lanes.wait()
    except BaseException as error:  # Ctrl-C outside a lane: the others stop at their next chunk
        lanes.errors.append(error)
    if lanes.errors:
        raise lanes.errors[0]
    return lanes.total


class _Lanes(Generic[T]):
    """The caller waits for lanes, not threads: on a busy machine, one may not start in time."""

    total: T

    def __init__(
        self,
        run_lane: Callable[[Iterator[tuple[int, int]]], T],
        add: Callable[[T, T], T],
        n_rows: int,
        n_lanes: int,
        lane_rows: int,
        chunk_rows: int,
    ) -> None:
        self.run_lane, self.add = run_lane, add
        self.n_rows, self.n_lanes = n_rows, n_lanes
        self.lane_rows, self.chunk_rows = lane_rows, chunk_rows
        self.n_taken = self.n_added = 0
        self.waiting: dict[int, T] = {}
        self.errors: list[BaseException] = []
        self.lock, self.finished = _thread.allocate_lock(), _thread.allocate_lock()
        self.finished.acquire()

    def chunks(self, lane: int) -> Iterator[tuple[int, int]]:
        stop = min(self.n_rows, (lane + 1) * self.lane_rows)
        for start in range(lane * self.lane_rows, stop, self.chunk_rows):
            if not self.errors:
                yield start, min(stop, start + self.chunk_rows)

    def work(self, started: _thread.LockType | None = None) -> None:
        if started:
            started.release()
        try:
            while not self.errors:
                with self.lock:
                    lane, self.n_taken = self.n_taken, self.n_taken + 1
                if lane >= self.n_lanes:
                    return
                self.deliver(lane, self.run_lane(self.chunks(lane)))
        except BaseException as error:
            self.errors.append(error)

    def deliver(self, lane: int, result: T) -> None:
        with self.lock:
            self.waiting[lane] = result
            while self.n_added in self.waiting:
                result = self.waiting.pop(self.n_added)
                self.total = self.add(self.total, result) if self.n_added else result
                self.n_added += 1
            if self.n_added == self.n_lanes:
                self.finished.release()

    def wait(self) -> None:
        # In short waits, since a failed lane never arrives and Windows cannot interrupt one.
        while not (self.errors or self.finished.acquire(timeout=0.02)):
            pass
