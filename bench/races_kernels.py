"""Single passes over the data, prediction, and the import."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import problems
import reference
from race import Calls, Check, Entry, Race


def some_coef(problem):
    return np.linspace(-0.5, 0.5, problem.X.shape[1])


def gradient(problem):
    from fastlogit import log_likelihood_and_gradient

    return partial(log_likelihood_and_gradient, problem.X, problem.y, some_coef(problem), 0.1)


def numpy_gradient(problem):
    function = reference.log_likelihood_and_gradient
    return partial(function, problem.X, problem.y, some_coef(problem), 0.1)


def read(problem):
    """The fastest way that NumPy has to touch every value on one thread."""
    return problem.X.view(np.uint64).ravel().max


def on_one_core(problem, prepare):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # fastlogit's threads follow it
    return prepare(problem)


def gradient_error(problem, answer, _):
    exact = np.hstack(numpy_gradient(problem)())
    return np.abs(np.hstack([np.ravel(part) for part in answer]) / exact - 1).max()


def fitted(problem):
    from fastlogit import LogisticRegression

    return LogisticRegression().fit(problem.X[:5000], problem.y[:5000])


def scikit_learn_fitted(problem):
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression().fit(problem.X[:5000], problem.y[:5000])


def predict(problem, fit):
    return partial(fit(problem).predict_proba, problem.X)


def predict_rows(problem, fit):
    return Calls(fit(problem).predict_proba, list(problem.X[:200, None]))


def probe(problem):
    """A rough fit on one row of each class, since the weights do not affect the time."""
    from fastlogit import LogisticRegression

    rows = np.unique(problem.y, return_index=True)[1]
    model = LogisticRegression(alpha=100, tol=0.1).fit(problem.X[rows], problem.y[rows])
    return partial(model.predict_proba, problem.X)


def scikit_learn_probe(problem):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(max_iter=1).fit(problem.X, problem.y)
    return partial(model.predict_proba, problem.X)


def numpy_predict(problem):
    return partial(reference.predict_proba, problem.X, some_coef(problem), 0.1)


def some_logits():
    return np.random.default_rng(0).normal(scale=3, size=100_000)


def sigmoid(z):
    import fastlogit

    return partial(fastlogit.sigmoid, z)


def numpy_sigmoid(z):
    return partial(reference.sigmoid, z)


def scipy_sigmoid(z):
    from scipy.special import expit

    return partial(expit, z)


def sigmoid_error(z, answer, _):
    return np.abs(answer / reference.sigmoid(z) - 1).max()


def import_share(_, statement="import fastlogit"):
    """In a new process, with bytecode cached as it is after an installation."""
    script = (
        "from time import perf_counter as now; a = now(); import numpy; b = now();"
        f"{statement}; print(100 * (now() - b) / (b - a))"
    )
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        run = partial(subprocess.check_output, [sys.executable, "-c", script], env=settings)
        return np.median([float(run()) for _ in range(10)][1:])


def serving_share(problem):
    with tempfile.TemporaryDirectory() as folder:
        fitted(problem).save(path := os.path.join(folder, "model.json"))
        return import_share(None, f"import fastlogit; fastlogit.load({path!r}).scorer()")


NUMPY_GRADIENT = Entry("NumPy", numpy_gradient, "numpy")
cached = partial(problems.dense, 8192, 32)

RACES = [
    Race(
        "gradient",
        "ℓ and its gradient, 1M × 32",
        problems.tall,
        gradient,
        [NUMPY_GRADIENT],
        {"NumPy": 5},
        gradient_error,
    ),
    Race(
        "gradient-one-core",
        "the same on one core, within 1.4× of only reading X",
        problems.tall,
        partial(on_one_core, prepare=gradient),
        [Entry("reading X", read, "numpy")],
        {"reading X": 1 / 1.4},
    ),
    Race(
        "predict",
        "predict_proba, 1M × 32 (NumPy gives one column, unchecked)",
        problems.tall,
        partial(predict, fit=fitted),
        [
            Entry("scikit-learn", partial(predict, fit=scikit_learn_fitted), "scikit-learn"),
            Entry("NumPy", numpy_predict, "numpy"),
        ],
        {"scikit-learn": 3, "NumPy": 1},
    ),
    *(
        Race(
            f"predict-embeddings-{classes}",
            f"predict_proba, float32 20k × 384, {classes:,} classes; the peer computes in float32",
            partial(problems.embeddings, classes=classes),
            probe,
            [Entry("scikit-learn", scikit_learn_probe, "scikit-learn")],
            {"scikit-learn": 4},
        )
        for classes in (10, 100, 1000)
    ),
    Race(
        "gradient-cached",
        "ℓ and its gradient, 8,192 × 32",
        cached,
        gradient,
        [NUMPY_GRADIENT],
        {"NumPy": 3},
        gradient_error,
    ),
    Race(
        "predict-row",
        "predict_proba, one row of 32",
        cached,
        partial(predict_rows, fit=fitted),
        [Entry("scikit-learn", partial(predict_rows, fit=scikit_learn_fitted), "scikit-learn")],
        {"scikit-learn": 30},
    ),
    Race(
        "sigmoid",
        "100k values",
        some_logits,
        sigmoid,
        [Entry("NumPy", numpy_sigmoid, "numpy"), Entry("SciPy", scipy_sigmoid, "scipy")],
        {"NumPy": 2},
        sigmoid_error,
    ),
    Check(
        "import",
        "percent that `import fastlogit` adds to `import numpy`; estimators load on first use",
        tuple,
        import_share,
        15,
    ),
    Check(
        "import-estimator",
        "the same for `from fastlogit import LogisticRegression`",
        tuple,
        partial(import_share, statement="from fastlogit import LogisticRegression"),
        50,
    ),
    Check(
        "import-scorer",
        "the same for `fastlogit.load(path).scorer()`",
        problems.small,
        serving_share,
        50,
    ),
]
