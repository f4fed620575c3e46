"""Stochastic gradient descent."""

from functools import partial

import accuracy
import numpy as np
import peers
import problems
import reference
from race import Check, Entry, Race

LEARNING_RATE = 0.001


def sgd(problem, **options):
    from fastlogit import SGDLogisticRegression

    def fit():
        model = SGDLogisticRegression(**{"alpha": problem.alpha} | options)
        model.fit(problem.X, problem.y, problem.sample_weight)
        return model.coef_, model.intercept_

    return fit


def scikit_learn_sgd(problem, **options):
    from sklearn.linear_model import SGDClassifier

    options = {
        "loss": "log_loss",
        "alpha": problem.alpha / len(problem.y),
        "random_state": 0,
    } | options

    def fit():
        model = SGDClassifier(**options)
        model.fit(problem.matrix(), problem.y, sample_weight=problem.sample_weight)
        return model.coef_, model.intercept_

    return fit


def numpy_epoch(problem):
    X, y = problem.X, problem.y

    def fit():
        order = np.random.default_rng(0).permutation(len(y))
        return reference.sgd_epoch(
            X, y, np.zeros(X.shape[1]), learning_rate=LEARNING_RATE, order=order
        )

    return fit


def gap_after_three_epochs(problem):
    return accuracy.gap(problem, sgd(problem, epochs=3)(), peers.find_optimum(problem))


def scikit_learn_entry(**options):
    return Entry("SGDClassifier", partial(scikit_learn_sgd, **options), "scikit-learn")


PLAIN = {"update": "plain", "learning_rate": LEARNING_RATE, "epochs": 1}
CONSTANT = {"learning_rate": "constant", "eta0": LEARNING_RATE, "max_iter": 1, "tol": None}

RACES = [
    Race(
        "sgd-epoch",
        "one plain shuffled epoch, 1M × 32",
        problems.tall,
        partial(sgd, **PLAIN, alpha=0.0),
        [scikit_learn_entry(**CONSTANT, penalty=None), Entry("NumPy", numpy_epoch, "numpy")],
        {"SGDClassifier": 4, "NumPy": 30},
        accuracy.gap,
    ),
    Race(
        "sgd-default",
        "both on their defaults, 1M × 32",
        problems.tall,
        sgd,
        [scikit_learn_entry()],
        {"SGDClassifier": 2},
        accuracy.gap,
    ),
    Check(
        "sgd-gap",
        "the default update's gap after 3 epochs, 1M × 32",
        problems.tall,
        gap_after_three_epochs,
        1e-3,
    ),
    Race(
        "sgd-sparse",
        "one plain shuffled epoch with L2, 200k × 100k word counts",
        problems.text,
        partial(sgd, **PLAIN),
        [scikit_learn_entry(**CONSTANT)],
        {"SGDClassifier": 3},
        accuracy.gap,
        ("scipy",),
    ),
]
