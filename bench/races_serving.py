"""One row at a time: scoring, learning and recommending."""

import itertools
import math
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import problems
import reference
from race import Calls, Check, Entry, Race
from worker import resident_bytes

NAMES = [f"x{column}" for column in range(32)]
TABLES = ("pandas", "scipy")
events = partial(problems.dense, 1000, len(NAMES))


def as_dicts(problem):
    return [dict(zip(NAMES, row, strict=True)) for row in problem.X.tolist()]


def fitted(problem, named=False):
    from fastlogit import LogisticRegression

    X = problems.to_frame(None, problem.X, ()) if named else problem.X
    return LogisticRegression().fit(X, problem.y)


def score_arrays(problem):
    return Calls(fitted(problem).scorer(), list(problem.X))


def score_dicts(problem):
    return Calls(fitted(problem, named=True).scorer(), as_dicts(problem))


def numpy_score(problem):
    coef, intercept = reference.fit(problem.X, problem.y)
    dot, exp, intercept = coef.dot, math.exp, float(intercept)
    return Calls(lambda row: 1 / (1 + exp(-dot(row) - intercept)), list(problem.X))


def onnx_score(problem):
    from onnx import TensorProto, helper, numpy_helper
    from onnxruntime import InferenceSession

    coef, intercept = reference.fit(problem.X, problem.y)
    nodes = [
        helper.make_node("Gemm", ["x", "w", "b"], ["z"]),
        helper.make_node("Sigmoid", ["z"], ["p"]),
    ]
    x, p = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, None]) for name in "xp")
    weights = [
        numpy_helper.from_array(np.float32(v), name)
        for name, v in (("w", coef[:, None]), ("b", [intercept]))
    ]
    graph = helper.make_graph(nodes, "logistic", [x], [p], weights)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    run = partial(InferenceSession(model.SerializeToString()).run, None)
    return Calls(run, [{"x": row} for row in np.float32(problem.X[:, None])])


def river_model(problem):
    from river.linear_model import LogisticRegression

    model = LogisticRegression()
    for row, label in zip(as_dicts(problem), problem.y.tolist(), strict=True):
        model.learn_one(row, label)
    return model


def river_score(problem):
    return Calls(river_model(problem).predict_proba_one, as_dicts(problem))


def learn(problem, named=False):
    from fastlogit import SGDLogisticRegression

    model = SGDLogisticRegression.from_model(fitted(problem, named))
    return Calls(
        model.learn_one, as_dicts(problem) if named else list(problem.X), problem.y.tolist()
    )


def river_learn(problem):
    return Calls(river_model(problem).learn_one, as_dicts(problem), problem.y.tolist())


def vowpal_wabbit_learn(problem):
    from vowpalwabbit import Workspace

    lines = [
        f"{2 * label - 1} | " + " ".join(f"{name}:{value:.6g}" for name, value in row.items())
        for row, label in zip(as_dicts(problem), problem.y, strict=True)
    ]
    return Calls(Workspace(loss_function="logistic", quiet=True).learn, lines)


class Shop(NamedTuple):
    """Simulated offers of items to players. x0 to x3 and factor0 describe the player."""

    offers: problems.Problem
    items: object
    players: list


INTERACTIONS = [("x0", "x4"), ("x1", "x5"), ("x2", "x6"), ("x3", "x7"), ("factor0", "factor1")]
PLAYER, ITEM = [*NAMES[:4], "factor0"], [*NAMES[4:8], "factor1"]


def shop():
    rng = np.random.default_rng(0)
    frame = problems.to_frame(rng, problems.gaussian(rng, 20_000, 8, 0.3), (6, 12))
    y = problems.labels(rng, sum(frame[a] * frame[b] for a, b in INTERACTIONS[:4]).to_numpy())
    return Shop(
        problems.Problem(frame, y), frame[ITEM][:2000], frame[PLAYER][:100].to_dict("records")
    )


def shop_scorer(shop):
    from fastlogit import LogisticRegression

    return LogisticRegression(interactions=INTERACTIONS).fit(shop.offers.X, shop.offers.y).scorer()


def score_offers(shop):
    return Calls(shop_scorer(shop), shop.offers.X[:1000].to_dict("records"))


def python_score(shop):
    """What one would write by hand for this model. The weights' values do not affect its time."""
    first, second = (shop.offers.X[name].cat.categories for name in ("factor0", "factor1"))
    by_first, by_second = dict.fromkeys(first, 0.1), dict.fromkeys(second, -0.1)
    by_pair = {a: dict.fromkeys(second, 0.2) for a in first}

    def score(row):
        x0, x1, x2, x3, a = row["x0"], row["x1"], row["x2"], row["x3"], row["factor0"]
        x4, x5, x6, x7, b = row["x4"], row["x5"], row["x6"], row["x7"], row["factor1"]
        z = 0.1 + 0.2 * x4 + 0.3 * x5 + 0.4 * x6 + 0.5 * x7
        z += x0 * (0.1 + 0.9 * x4) + x1 * (0.2 + 0.8 * x5) + x2 * (0.3 + 0.7 * x6)
        z += x3 * (0.4 + 0.6 * x7) + by_first[a] + by_second[b] + by_pair[a][b]
        return 1 / (1 + math.exp(-z))

    return Calls(score, shop.offers.X[:1000].to_dict("records"))


def top(shop):
    return Calls(shop_scorer(shop).catalog(shop.items).top, shop.players, [5] * len(shop.players))


def best_five(values):
    best = np.argpartition(values, -5)[-5:]
    return best[np.argsort(-values[best])]


def numpy_top(shop):
    """Prepared: the items' slopes, and their constant parts for each level of the player."""
    rng = np.random.default_rng(0)
    slopes = np.ascontiguousarray(shop.items[ITEM[:4]].to_numpy().T)
    constants = {
        level: rng.normal(size=len(shop.items)) for level in shop.offers.X["factor0"].cat.categories
    }

    def recommend(player):
        z = np.array([player["x0"], player["x1"], player["x2"], player["x3"]]) @ slopes
        z += constants[player["factor0"]]
        best = best_five(z)
        return best, 1 / (1 + np.exp(-z[best]))

    return Calls(recommend, shop.players)


def scikit_learn_top(shop):
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

    def cross(frame):
        products = {a + b: frame[a] * frame[b] for a, b in INTERACTIONS[:4]}
        return frame.assign(
            pair=frame["factor0"].astype(str) + frame["factor1"].astype(str), **products
        )

    encode = make_column_transformer(
        (OneHotEncoder(), ["factor0", "factor1", "pair"]), remainder="passthrough"
    )
    pipeline = make_pipeline(FunctionTransformer(cross), encode, LogisticRegression())
    pipeline.fit(shop.offers.X[ITEM + PLAYER], shop.offers.y)
    return Calls(
        lambda player: best_five(pipeline.predict_proba(shop.items.assign(**player))[:, 1]),
        shop.players[:10],
    )


def growth(ten_calls):
    for _ in range(1000):
        ten_calls()
    before = resident_bytes()
    for _ in range(1_000_000):
        ten_calls()
    return (resident_bytes() - before) / 1e6


def memory_growth(problem):
    scorer, learner = fitted(problem).scorer(), learn(problem).function
    row, values = problem.X[0], problem.X[1].tolist()
    bad = np.full_like(row, np.nan)

    def ten_calls():
        scorer(row), scorer(values), scorer(row), scorer(values), scorer(row), scorer(values)
        learner(row, 1), learner(row, 0), learner(values, 1)
        with suppress(ValueError):
            scorer(bad)

    return growth(ten_calls)


def shop_memory_growth(shop):
    scorer, [offer] = shop_scorer(shop), shop.offers.X[:1].to_dict("records")
    top, serial = scorer.catalog(shop.items[:50]).top, itertools.count()

    def ten_calls():
        stranger = offer | {"factor0": f"level {next(serial)}"}
        scorer(offer), scorer.logit(offer), scorer.predict(offer), scorer(stranger)
        top(offer), top(stranger), top(offer, 3, [1, 2]), top(offer, 0)
        with suppress(ValueError):
            scorer({})
        with suppress(ValueError):
            top(offer, 3, [-1])

    return growth(ten_calls)


LEARNERS = [
    Entry("river", river_learn, "river"),
    Entry("Vowpal Wabbit", vowpal_wabbit_learn, "vowpalwabbit"),
]

RACES = [
    Race(
        "scorer-array",
        "scorer(array), 32 features",
        events,
        score_arrays,
        [Entry("NumPy", numpy_score, "numpy"), Entry("ONNX Runtime", onnx_score, "onnxruntime")],
        {"NumPy": 7},
    ),
    Race(
        "scorer-dict",
        "scorer(dict), 32 features",
        events,
        score_dicts,
        [Entry("river", river_score, "river")],
        {"river": 3},
        needs=TABLES,
    ),
    Race("learn-array", "learn_one(array, y), 32 features", events, learn, LEARNERS, {"river": 20}),
    Race(
        "learn-dict",
        "learn_one(dict, y), 32 features",
        events,
        partial(learn, named=True),
        LEARNERS,
        {"river": 8},
        needs=TABLES,
    ),
    Check(
        "serving-memory",
        "MB gained over 10 million calls, a tenth of them failing",
        events,
        memory_growth,
        1,
    ),
    Check(
        "shop-memory",
        "the same for a table and its catalog, with unseen levels and a fifth failing",
        shop,
        shop_memory_growth,
        1,
        needs=TABLES,
    ),
    Race(
        "scorer-table",
        "scorer(dict), 8 numbers, 2 categoricals, 5 interactions",
        shop,
        score_offers,
        [Entry("Python", python_score, "numpy")],
        {"Python": 2},
        needs=TABLES,
    ),
    Race(
        "top",
        "the best 5 of 2,000 items, with that model",
        shop,
        top,
        [
            Entry("scikit-learn", scikit_learn_top, "scikit-learn"),
            Entry("NumPy", numpy_top, "numpy"),
        ],
        {"scikit-learn": 200, "NumPy": 2},
        needs=TABLES,
    ),
]
