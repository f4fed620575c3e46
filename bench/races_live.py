"""Live learning and small predictions in a model of many ids."""

import itertools
import threading
import time
from functools import partial

import numpy as np
from race import Calls, Check, Entry, Race

N_USERS, N_ITEMS = 600_000, 100_000


def purchases():
    """One simulated event for each user."""
    rng = np.random.default_rng(0)
    table = {
        "user": [f"u{user}" for user in range(N_USERS)],
        "item": [f"i{item}" for item in rng.permutation(N_USERS) % N_ITEMS],
        "gold": rng.normal(size=N_USERS).tolist(),
    }
    return table, rng.integers(2, size=N_USERS)


def fitted(data):
    from fastlogit import LogisticRegression

    return LogisticRegression(categorical=["user", "item"], tol=1e-3).fit(*data)


def live(data):
    from fastlogit import SGDLogisticRegression

    return SGDLogisticRegression.from_model(fitted(data), max_new_levels=4_000_000)


def learn_new_users(data):
    learn, serial = live(data).learn_one, itertools.count()
    return Calls(
        lambda item: learn({"user": f"n{next(serial)}", "item": item, "gold": 0.5}, True),
        data[0]["item"][:1000],
    )


def river_learn_new_users(data):
    """Its rows are one-hot already, which spares it an encoder."""
    from river.linear_model import LogisticRegression

    learn, serial, table = LogisticRegression().learn_one, itertools.count(), data[0]
    for user, item, label in zip(table["user"], table["item"], data[1].tolist(), strict=True):
        learn({user: 1, item: 1, "gold": 0.5}, label)
    return Calls(
        lambda item: learn({f"n{next(serial)}": 1, item: 1, "gold": 0.5}, True),
        table["item"][:1000],
    )


def requests(data, n_rows):
    """Some lists of dicts."""
    rows = (dict(zip(data[0], row, strict=True)) for row in zip(*data[0].values(), strict=True))
    return [list(itertools.islice(rows, n_rows)) for _ in range(100)]


def predict(n_rows, data):
    return Calls(fitted(data).predict_proba, requests(data, n_rows))


def scorer_loop(n_rows, data):
    scorer = fitted(data).scorer()
    return Calls(lambda rows: [scorer(row) for row in rows], requests(data, n_rows))


def small_predictions(n_rows):
    return Race(
        f"predict-{n_rows}",
        f"predict_proba of {n_rows:,} dicts, 700,000 terms",
        purchases,
        partial(predict, n_rows),
        [Entry("scorer loop", partial(scorer_loop, n_rows), "numpy")],
        {"scorer loop": 1},
    )


def microseconds_for_one_row(data):
    predict, times = fitted(data).predict_proba, []
    for rows in requests(data, 1) * 20:
        start = time.perf_counter()
        predict(rows)
        times.append(time.perf_counter() - start)
    return 1e6 * np.median(times)


def scoring_beside_learning(data):
    """The 99.9th percentile of a scorer's call, in microseconds."""
    model, times = live(data), []
    scorer, [row] = model.scorer(), requests(data, 1)[0]

    def learn():
        for user in range(1_000_000):
            model.learn_one({"user": f"n{user}", "item": "i1", "gold": 0.5}, True)

    learner = threading.Thread(target=learn)
    learner.start()
    last = time.perf_counter()
    while learner.is_alive():  # The times leave no gaps, so that each wait for the GIL counts.
        scorer(row)
        times.append((now := time.perf_counter()) - last)
        last = now
    return 1e6 * np.quantile(times, 0.999)


RACES = [
    Race(
        "learn-new-id",
        "learn_one with a new id, among 600,000",
        purchases,
        learn_new_users,
        [Entry("river", river_learn_new_users, "river")],
        {"river": 2},
    ),
    small_predictions(30),
    small_predictions(1000),
    Check(
        "predict-1",
        "µs for predict_proba of one dict, 700,000 terms",
        purchases,
        microseconds_for_one_row,
        20,
    ),
    Check(
        "score-while-learning",
        "p99.9 of scoring in µs, while another thread learns a million new ids",
        purchases,
        scoring_beside_learning,
        20,
    ),
]
