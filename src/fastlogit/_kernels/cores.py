"""How many threads a pass may use."""

from __future__ import annotations

import os
from functools import cache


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
