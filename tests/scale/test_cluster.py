"""A real cluster of two worker processes, on loopback."""

import copy
import os
import signal

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, wait
from scale.scale_cases import as_dask, assert_same_fit, case, numbers

import fastlogit as fl
from fastlogit._sources.partitions import Partitions


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    options |= {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as c,
    ):
        yield c


def generated(n_rows, n_partitions):
    rng = da.random.default_rng(0)
    X = rng.standard_normal((n_rows, 32), chunks=(n_rows // n_partitions, 32))
    noise = rng.logistic(size=n_rows, chunks=n_rows // n_partitions)
    return X, X[:, 0] - X[:, 1] > noise


@pytest.mark.parametrize(
    "name",
    [
        "weights, offset",
        "classes, lasso",
        "table",
        "Logit, trials, weights",
        "Logit, table",
        "Logit, classes, clusters",
    ],
)
def test_a_cluster_gives_the_fit_in_memory(client, name):
    model, arguments = case(name)
    expected = copy.copy(model).fit(**arguments)
    lazy = {name: as_dask(values) for name, values in arguments.items()}
    assert_same_fit(model.fit(**lazy), expected, arguments["X"])
    found = model.predict_proba(lazy["X"], offset=lazy.get("offset")).compute()
    in_memory = model.predict_proba(arguments["X"], offset=arguments.get("offset"))
    np.testing.assert_allclose(found, in_memory, atol=1e-12)


def test_the_bits_do_not_depend_on_where_partitions_are(client):
    X, y = generated(35_000, 70)
    model = fl.LogisticRegression(class_weight="balanced")
    first = model.fit(X, y).coef_
    moved = client.persist([X + 0, y], workers=list(client.nthreads())[:1])
    np.testing.assert_array_equal(model.fit(*moved).coef_, first)


def test_rows_stay_where_they_are(client):
    X, y = client.persist(generated(400_000, 8))
    wait([X, y])

    def sent(dask_worker):  # to the other worker and to the client
        return dask_worker.transfer_outgoing_bytes_total

    before = sum(client.run(sent).values())
    model = fl.LogisticRegression().fit(X, y)
    assert sum(client.run(sent).values()) - before < X.nbytes / 20  # the sample, between workers
    np.testing.assert_allclose(model.coef_[0, :3], [1, -1, 0], atol=0.02)


def test_errors_come_back_whole(client):
    X, y = numbers()
    X[777, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 777, column 2"):
        fl.LogisticRegression().fit(as_dask(X), as_dask(y))
    broken = as_dask(X).map_blocks(lambda rows: 1 // (len(rows) - 300) * rows, meta=X[:0])
    with pytest.raises(ZeroDivisionError):
        fl.LogisticRegression().fit(broken, y)


def test_a_worker_dies_in_the_middle_of_a_fit(client, monkeypatch):
    X, y = generated(80_000, 8)
    expected = fl.Logit().fit(X, y)
    total, passes = Partitions._total, []

    def kill_before_the_second_pass(source, task):
        passes.append(task)
        if len(passes) == 2:
            (holder, *_), *_ = client.who_has(source.blocks).values()
            (nanny,) = [n for n in client.cluster.workers.values() if n.worker_address == holder]
            os.kill(nanny.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        return total(source, task)

    monkeypatch.setattr(Partitions, "_total", kill_before_the_second_pass)
    workers = set(client.nthreads())
    found = fl.Logit().fit(X, y)
    assert workers - set(client.nthreads())
    np.testing.assert_array_equal(found.params_, expected.params_)
    np.testing.assert_array_equal(found.std_err_, expected.std_err_)
