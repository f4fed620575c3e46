"""Models that are used from signal handlers, from their own rows, and beside other threads."""

import pickle
import signal
import sys
import threading
from collections import UserDict

import numpy as np
import pytest
from scipy import sparse

import fastlogit as fl
from fastlogit import SGDLogisticRegression as SGD
from fastlogit._data.arrays import sparse_design


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_a_signal_handler_sees_the_model_between_two_batches():
    X = np.random.default_rng(0).normal(size=(400_000, 20))
    y = X[:, 0] > 0
    model, replay = (SGD().partial_fit(X[:99], y[:99]) for _ in range(2))
    before, seen = pickle.dumps(model), set()
    previous = signal.signal(signal.SIGVTALRM, lambda *_: seen.add(pickle.dumps(model)))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.002, 0.002)
    try:
        model.partial_fit(X, y)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    after = pickle.dumps(replay.partial_fit(X, y))
    assert pickle.dumps(model) == after
    assert seen - {after} == {before}


def test_a_row_may_read_its_learner_but_not_teach_it():
    model, replay = (SGD().fit({"x": [0.0, 1, 2, 3]}, [0, 1, 0, 1]) for _ in range(2))

    class Reading(UserDict):
        def __getitem__(self, key):
            return model.scorer()([1.0])

    class Teaching(UserDict):
        def __getitem__(self, key):
            return model.learn_one([1.0], 1)

    with pytest.raises(RuntimeError, match="may only read"):
        model.learn_one(Teaching(x=0), 1)
    model.learn_one(Reading(x=0), 1)
    replay.learn_one([replay.scorer()([1.0])], 1)
    assert model.coef_ == replay.coef_


@pytest.mark.parametrize("dtype", [np.float64, np.int8])
def test_a_refilled_csr_matrix_keeps_the_checked_lengths_of_its_rows(dtype):
    X = sparse.csr_array(np.eye(3, dtype=dtype))
    design = sparse_design(X)
    X.indptr[:] = 0, 3, 3, 3
    assert design.sparse.indptr.tolist() == [0, 1, 2, 3]


def test_predictions_beside_a_refit_come_from_one_model():
    X = np.arange(8.0)[:, None]
    fits = [(X, ["a"] * 4 + ["b"] * 4), (1000 - X, ["c"] * 3 + ["d"] * 2 + ["e"] * 3)]
    model, done = fl.LogisticRegression(), threading.Event()
    allowed = {tuple(model.fit(*each).predict(X)) for each in fits}

    def refit():
        try:
            for each in fits * 150:
                model.fit(*each)
        finally:
            done.set()

    interval, seen = sys.getswitchinterval(), set()
    sys.setswitchinterval(1e-6)
    try:
        threading.Thread(target=refit).start()
        while not done.is_set():
            seen.add(tuple(model.predict(X)))
    finally:
        done.wait()
        sys.setswitchinterval(interval)
    assert seen == allowed
