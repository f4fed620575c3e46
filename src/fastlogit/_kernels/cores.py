"""How many threads a pass may use."""

from __future__ import annotations

import os
from functools import cache


def _words(path: str) -> list[str]:
    """The words of a file, or none if this system lacks it."""
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read().split()
    except OSError:
        return []


@cache
def _quota(root: str = "") -> int | None:
    """The cores that this process's CPU quota allows, under cgroups v2 or v1.

    The quota may be on the process's own group, as systemd sets it, or on any group above. A
    container may see its own group as the top one, whatever path /proc gives.
    """
    mount = f"{root}/sys/fs/cgroup"
    limits = []
    for line in _words(f"{root}/proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers:  # Version 2 has one hierarchy, with no name.
            folder, files = mount, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            folder, files = f"{mount}/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        for name in group.split("/"):  # The first name is empty, and stands for the top group.
            folder += f"/{name}"
            words = [word for file in files for word in _words(f"{folder}/{file}")]
            if len(words) == 2 and words[0].isdigit():  # No quota is "max" or "-1".
                quota, period = map(int, words)
                limits.append(-(-quota // period))
    return min(limits, default=None)


def count_threads(n_threads: int | None) -> int:
    """`n_threads`, or else the cores that this process may use."""
    if n_threads is not None:
        return n_threads
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min(cores, _quota() or cores)
