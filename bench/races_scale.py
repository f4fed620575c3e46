"""Batches and Dask. Clusters are local: two worker processes of one thread, on loopback."""

import atexit
from functools import partial

import accuracy
import numpy as np
import peers
import problems
import reference
from race import FASTEST, Check, Entry, Race
from worker import observe

PARTITIONS = 16
DASK = ("dask", "distributed")


def batches(problem):
    from fastlogit import LogisticRegression

    source = list(
        zip(np.split(problem.X, PARTITIONS), np.split(problem.y, PARTITIONS), strict=True)
    )
    return lambda: peers.answer(LogisticRegression().fit_batches(source))


def start_cluster():
    from distributed import Client

    client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    atexit.register(client.close)
    return client


def partition(*arrays):
    import dask.array

    return [
        dask.array.from_array(a, (len(a) // PARTITIONS, *a.shape[1:]), name=False) for a in arrays
    ]


def on_cluster(*arrays):
    import distributed

    # Copied, since arrays that came over the wire are unaligned, which slows every contestant.
    persisted = start_cluster().persist([each.map_blocks(np.copy) for each in partition(*arrays)])
    distributed.wait(persisted)
    return persisted


def dask_fit(problem):
    return peers.fastlogit(problems.Problem(*on_cluster(problem.X, problem.y)))


def dask_glm(problem, solver):
    """Its Newton solver has no penalty, which here costs far less than the gap."""
    from dask_glm import algorithms

    X, y = on_cluster(peers.with_ones(problem), problem.y)

    def fit(tol):
        options = (
            {"abstol": tol, "reltol": tol, "regularizer": "l2"}
            if solver == "admm"
            else {"tol": tol}
        )
        theta = getattr(algorithms, solver)(X, y, normalize=False, **options)
        return theta[:-1], theta[-1]

    return fit


def dask_passes(problem):
    """From the cluster's own record: the stages of the set-up, and the rounds of sums."""
    import distributed

    fit = dask_fit(problem)
    with distributed.get_task_stream() as stream:
        fit()
    keys = [task["key"] for task in stream.data]
    sums = {key[0] for key in keys if isinstance(key, tuple) and "sum_blocks" in key[0]}
    stages = {key.split("-")[0] for key in keys if isinstance(key, str)}
    return len(sums) + len(stages & {"fastlogit_scan_partitions", "fastlogit_read_blocks"})


def cluster_costs():
    """The (seconds, client's peak extra bytes) of fits on 1M and 10M rows made on the workers."""
    import dask.array
    import distributed

    client, costs = start_cluster(), []
    for rows in (1_000_000, 10_000_000):
        rng = dask.array.random.default_rng(0)
        X = rng.standard_normal((rows, 32), chunks=(rows // PARTITIONS, 32))
        proba = reference.sigmoid(X @ np.linspace(-0.6, 0.6, 32))
        data = client.persist([X, rng.random(rows, chunks=proba.chunks) < proba])
        distributed.wait(data)
        fit = peers.fastlogit(problems.Problem(*data))
        costs.append(np.median([observe(fit)[1:] for _ in range(3)], axis=0))
    return costs


def time_growth(_):
    small, large = cluster_costs()
    return large[0] / small[0]


def client_memory_growth(_):
    small, large = cluster_costs()
    return (large[1] - small[1]) / 1e6


DASK_GLM = [
    Entry(
        f"dask-glm {solver}",
        partial(dask_glm, solver=solver),
        "dask-glm",
        peers.decades(loosest, -10),
    )
    for solver, loosest in (("newton", 0), ("lbfgs", 3), ("gradient_descent", -4), ("admm", -2))
]

RACES = [
    Race(
        "batches",
        "1M × 32 in 16 batches, within 2× of the plain fit",
        problems.tall,
        batches,
        [Entry("the plain fit", peers.fastlogit, "numpy")],
        {"the plain fit": 0.5},
        accuracy.gap,
    ),
    Race(
        "dask",
        "1M × 32 in 16 partitions on a local cluster",
        problems.tall,
        dask_fit,
        DASK_GLM,
        {FASTEST: 10},
        accuracy.gap,
        DASK,
    ),
    Check(
        "dask-passes",
        "passes over those partitions, set-up included",
        problems.tall,
        dask_passes,
        8,
        DASK,
    ),
    Check("dask-time", "the time for 10M rows over that for 1M", tuple, time_growth, 11, DASK),
    Check(
        "dask-memory",
        "MB more that the client needs for 10M rows than for 1M",
        tuple,
        client_memory_growth,
        5,
        DASK,
    ),
]
