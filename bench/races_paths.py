"""Cross-validation of a lasso on wide data, and the default search on many levels."""

from time import perf_counter

import numpy as np
import real_problems as real
from race import FASTEST, Check, Entry, Race
from races_real import NEEDS


def lasso_path(problem):
    """On adelie's default grid: 100 alphas over the first decade."""
    from fastlogit import LogisticRegressionCV

    y = problem.y.astype(float)
    highest = np.abs(problem.X.T @ (y - y.mean())).max()
    model = LogisticRegressionCV(alphas=highest * np.logspace(0, -1, 100), l1_ratios=1, cv=10)
    return lambda: model.fit(problem.X, problem.y)


def adelie_path(problem):
    import adelie

    X, family = np.asfortranarray(problem.X), adelie.glm.binomial(problem.y.astype(float))

    def fit():
        found = adelie.cv_grpnet(X, family, n_folds=10, seed=0, progress_bar=False)
        return found.fit(X, family, progress_bar=False)

    return fit


def many_levels():
    rng, rows = np.random.default_rng(0), 300_000
    users, items = rng.integers(600_000, size=rows), rng.integers(14_000, size=rows)
    x = rng.normal(size=rows)
    logits = rng.normal(0, 0.7, 600_000)[users] + rng.normal(size=14_000)[items] + x
    return {"user": users, "item": items, "x": x}, logits + rng.logistic(size=rows) > 0


def search_overrun(data):
    """The default search's time, over that of its own alphas up to the one after the best."""
    from fastlogit import LogisticRegressionCV

    def timed(alphas):
        start = perf_counter()
        model = LogisticRegressionCV(alphas=alphas, categorical=["user", "item"]).fit(*data)
        return perf_counter() - start, model

    seconds, model = timed(None)
    alphas = model.alphas_[0].tolist()
    return seconds / timed(alphas[: alphas.index(model.alpha_) + 2])[0]


RACES = [
    Race(
        "cv-lasso",
        "voice measures, 252 × 751, 100 alphas, 10 folds; adelie at its defaults",
        real.speech,
        lasso_path,
        [Entry("adelie", adelie_path, "adelie")],
        {FASTEST: 3},
        needs=NEEDS,
    ),
    Check(
        "cv-levels",
        "default CV's time over a search stopped just past the best, 300k rows, 250k levels",
        many_levels,
        search_overrun,
        1.5,
    ),
]
