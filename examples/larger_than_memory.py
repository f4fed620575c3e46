"""Fits simulated rows that take several times the memory that the process may use. Needs Linux.

python examples/larger_than_memory.py --cap 200 --times 5
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

import fastlogit as fl

COLUMNS, BATCH_ROWS = 32, 25_000
TRUTH = np.linspace(-0.6, 0.6, COLUMNS)


def write_batches(folder, n_bytes):
    rng = np.random.default_rng(0)
    for number in range(-(-n_bytes // (8 * COLUMNS * BATCH_ROWS))):
        X = rng.uniform(-2, 2, (BATCH_ROWS, COLUMNS))
        y = (X * TRUTH).sum(axis=1) > rng.logistic(size=BATCH_ROWS)
        np.savez(folder / f"{number:05}.npz", X=X, y=y)
    return sorted(folder.iterdir())


def read_batch(path):
    with np.load(path) as file:
        return file["X"], file["y"]


def cap_memory(n_bytes):
    """From here on, the process cannot allocate more than this beyond what it has."""
    used = int(Path("/proc/self/status").read_text().split("VmData:")[1].split()[0]) * 1024
    resource.setrlimit(resource.RLIMIT_DATA, (used + n_bytes, used + n_bytes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cap", type=int, default=200, help="MB that the fit may allocate")
    parser.add_argument("--times", type=int, default=5, help="the data's size over the cap")
    options = parser.parse_args()
    cap = options.cap * 10**6
    with tempfile.TemporaryDirectory() as folder:
        paths = write_batches(Path(folder), options.times * cap)
        size = sum(path.stat().st_size for path in paths)
        print(
            f"{len(paths) * BATCH_ROWS:,} rows, {size / 1e6:,.0f} MB; the cap is {options.cap} MB"
        )
        model = fl.LogisticRegression(n_threads=2)  # each thread's stack counts against the cap
        cap_memory(cap)
        try:
            list(map(read_batch, paths))
        except MemoryError:
            print("Loading it all fails: MemoryError")

        start = time.perf_counter()
        model.fit_batches(lambda: map(read_batch, paths))
        print(f"fit_batches took {time.perf_counter() - start:.1f} s")
        print(f"The largest error of a coefficient is {np.abs(model.coef_ - TRUTH).max():.4f}")


if __name__ == "__main__":
    main()
