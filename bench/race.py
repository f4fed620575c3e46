"""What a race is, and how its entries are handed to processes of their own."""

import json
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

FASTEST = "fastest peer"
GAP = 1e-6  # the relative objective gap that a fit is timed to


@dataclass
class Entry:
    """One contestant. `prepare(data)` is not timed; it returns the call that is, or `Calls`.

    With `tolerances` (loosest first) the call takes one, and the loosest that reaches GAP is used.
    """

    name: str
    prepare: Callable
    package: str | None = None  # the distribution that it needs
    tolerances: tuple = ()


class Calls:
    """A call too short to time alone: `function`, mapped over columns of arguments."""

    def __init__(self, function, *columns):
        self.function, self.columns = function, columns


@dataclass
class Race:
    """`targets` maps FASTEST, or a peer's name, to the least ratio of its time to fastlogit's."""

    name: str
    about: str
    data: Callable
    ours: Callable
    peers: list[Entry]
    targets: dict[str, float]
    judge: Callable | None = None  # (data, answer, optimum) -> the answer's gap or error
    needs: tuple = ()


@dataclass
class Check:
    """A figure of fastlogit's alone: `measure(data)` should be at most `limit`."""

    name: str
    about: str
    data: Callable
    measure: Callable
    limit: float
    needs: tuple = ()


class Environments:
    """This interpreter and others; a peer runs under the first that has its package."""

    def __init__(self, others):
        probe = (
            "import importlib.metadata as m, json;"
            "print(json.dumps({d.name.lower().replace('_', '-'): d.version"
            " for d in m.distributions()}))"
        )
        self.python, self.version = {None: sys.executable}, {}
        for python in reversed([sys.executable, *others]):
            versions = json.loads(subprocess.check_output([python, "-c", probe]))
            self.python |= dict.fromkeys(versions, python)
            self.version |= versions

    def installed(self, entries):
        return [entry for entry in entries if entry.package in self.python]

    def has_here(self, packages):
        return all(self.python.get(package) == sys.executable for package in packages)


class Worker:
    """A process that runs worker.py's jobs. It starts on first use, and again after it dies."""

    def __init__(self, python=sys.executable):
        self.python, self.process = python, None

    def run(self, job, data_path, **options):
        """The job's record. A `status` other than "ok" says why there is no result."""
        if self.process is None:
            self.log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
            command = [self.python, Path(__file__).with_name("worker.py")]
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self.log)
        pickle.dump((job, data_path, options), self.process.stdin)
        self.process.stdin.flush()
        record = {}
        for line in self.process.stdout:
            record |= json.loads(line)
            if "status" in record:
                return record
        self.log.seek(0)
        timed_out = b"Timeout (" in self.log.read()  # the words of faulthandler's watchdog
        code = self.close()
        return record | {"status": "timed out" if timed_out else f"failed: exit status {code}"}

    def close(self):
        process, self.process = self.process, None
        if process:
            process.communicate()
            self.log.close()
            return process.returncode


def store(data, path):
    with open(path, "wb") as file:
        pickle.dump(data, file, protocol=5)
    return str(path)


def format_time(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)):
        if seconds >= 0.9995 * size or unit == "ns":
            return f"{seconds / size:.3g} {unit}"


def compare(ours, peers):
    """(name, ratio, is a lower bound) for the fastest of `peers`, a dict of records, or None."""
    if ours["status"] != "ok":
        return None
    for status, key in (("ok", "seconds"), ("timed out", "limit")):
        times = {name: peer[key] for name, peer in peers.items() if peer["status"] == status}
        if times:
            name = min(times, key=times.get)
            return name, times[name] / ours["seconds"], status != "ok"
    return None
