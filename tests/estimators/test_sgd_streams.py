"""Learning from batches and events: from a batch fit, through mistakes, files and readers."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import problems
import pytest

import fastlogit as fl
from fastlogit import SGDLogisticRegression as SGD

RULES = [{}, {"l1_ratio": 0.5}, {"update": "plain", "learning_rate": 0.01}]


def events(kind):
    rng = np.random.default_rng(0)
    data = problems.dense(200, 5, classes=3 if kind == "classes" else 2)
    if kind == "sparse":
        X = problems.counts(rng, 200, 2000, 5)
        return X, data.y, [(row.indices, row.data) for row in X]
    if kind == "table":
        X = problems.to_frame(rng, data.X, (4,))
        return X, data.y, X.to_dict("records")
    return data.X, data.y, list(data.X)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("kind", ["dense", "classes", "sparse", "table"])
def test_events_batches_and_a_restored_stream_agree(kind, rule, tmp_path):
    X, y, rows = events(kind)
    whole, model = (SGD(**rule, shuffle=False).partial_fit(X[:50], y[:50]) for _ in range(2))
    whole.partial_fit(X[50:], y[50:])
    for at in range(50, 200):
        model.learn_one(rows[at], y[at])
        if at == 90:
            model.save(tmp_path / "model.json")
            model = fl.load(tmp_path / "model.json")
        elif at == 120:
            saved = pickle.dumps(model)
            assert b"_kernels" not in saved
            model = pickle.loads(saved)
    np.testing.assert_array_equal(model.predict_proba(X), whole.predict_proba(X))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_a_bad_event_or_batch_changes_nothing(kind, rule, bad):
    X, y, rows = events(kind)
    model = SGD(**rule).partial_fit(X, y)
    before, batch = pickle.dumps(model), X[:20].copy()
    (batch.data if kind == "sparse" else batch.ravel())[-1] = bad
    with pytest.raises(ValueError, match="row 19"):
        model.partial_fit(batch, y[:20])
    for event in [(batch[19], 1), (rows[0], 7), (rows[0], [1]), (rows[0], 1, -1.0), ([1.0], 1)]:
        with pytest.raises(ValueError):
            model.learn_one(*event)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("batch", [fl.LogisticRegression, fl.Logit])
def test_from_model_keeps_the_fit_and_follows_drift(batch):
    rng = np.random.default_rng(0)
    normal = problems.gaussian(rng, 60_000, 4, 0.5)
    X, z = normal * [1e5, 1e-2, 1, 50] + [1.7e9, 0, 2000, 0], problems.true_logits(rng, normal)
    y = problems.labels(rng, z)
    fitted = batch().fit(X[:20_000], y[:20_000])
    model = SGD.from_model(fitted)
    np.testing.assert_allclose(model.predict_proba(X), fitted.predict_proba(X), atol=1e-9)
    model.partial_fit(X[20_000:40_000], y[20_000:40_000])
    assert np.abs(model.predict_proba(X)[:, 1] - fl.sigmoid(z)).mean() < 0.015
    model.partial_fit(X[40_000:], 1 - y[40_000:])
    assert np.abs(model.predict_proba(X)[:, 0] - fl.sigmoid(z)).mean() < 0.025


@pytest.mark.parametrize("batch", [fl.LogisticRegression, fl.Logit])
def test_new_levels_are_learned_up_to_the_limit(batch):
    table = pd.DataFrame({"item": ["axe", "bow"] * 100, "gold": np.arange(200.0) % 7})
    model = SGD.from_model(batch().fit(table, np.arange(200) % 3 == 0), max_new_levels=1)
    with pytest.raises(ValueError, match="infinity"):
        model.learn_one({"item": "cap", "gold": np.inf}, True)
    for at in range(300):
        model.learn_one({"item": "pike", "gold": 3.0}, at % 10 > 0)
    assert model.scorer()({"item": "pike", "gold": 3.0}) == pytest.approx(0.9, abs=0.05)
    terms = model.terms_
    model.learn_one({"item": "cap", "gold": 1.0}, True)
    model.partial_fit({"item": ["hat"] * 2, "gold": [1.0] * 2}, [True] * 2)
    model.partial_fit({"item": ["hat"] * 90, "gold": [1.0] * 90}, [True] * 90)
    assert (model.terms_, model.unseen_) == (terms, {"item": 93})


@pytest.mark.parametrize("row", [np.ones(2), [1, 2.5], {"item": "axe", "gold": 2.0}])
def test_a_stream_can_start_with_an_event(row):
    model = SGD()
    for at in range(200):
        model.learn_one(row, int(at % 4 == 0))
    assert model.scorer()(row) == pytest.approx(0.25, abs=0.05)


def test_readers_see_only_states_between_steps():
    X, y, rows = events("dense")
    model, replay = (SGD().partial_fit(X, y) for _ in range(2))
    states = {replay.scorer()(rows[0])}
    for _ in range(300):
        states.add(replay.partial_fit(X, y).scorer()(rows[0]))
    with ThreadPoolExecutor(4) as pool:
        readers = [
            pool.submit(lambda: {model.scorer()(rows[0]) for _ in range(500)}) for _ in "abc"
        ]
        pool.submit(lambda: [model.partial_fit(X, y) for _ in range(300)]).result()
    assert all(reader.result() <= states for reader in readers)


def test_events_take_an_offset_as_batches_do():
    X, y, rows = events("dense")
    offsets = np.linspace(-2, 2, 200)
    offsets[9] = 1
    model = SGD()
    for at, offset in enumerate(offsets):
        model.learn_one(rows[at], y[at], offset=1 if at == 9 else offset)
    with pytest.raises(ValueError, match="offset contains a missing value"):
        model.learn_one(rows[0], y[0], offset=np.nan)
    whole = SGD(shuffle=False).partial_fit(X, y, offset=offsets)
    np.testing.assert_array_equal(model.coef_, whole.coef_)
    X, y, rows = events("classes")
    model = SGD().partial_fit(X, y)
    model.learn_one(rows[0], y[0])
    with pytest.raises(ValueError, match="offset needs two classes"):
        model.learn_one(rows[0], y[0], offset=1.0)


@pytest.mark.parametrize("rule", RULES)
def test_the_first_event_is_not_kept_as_a_column_mean(rule, tmp_path):
    model = SGD(missing="indicator", **rule)
    for at, gold in enumerate([9.87654321, *np.random.default_rng(0).normal(2, 1, 2000)]):
        model.learn_one({"gold": gold}, at % 2)
    model.save(tmp_path / "model.json")
    assert "9.87654321" not in (tmp_path / "model.json").read_text()
    loaded, mean = fl.load(tmp_path / "model.json"), 0 if "update" in rule else 2
    for each in (model, loaded):
        each.learn_one({"gold": None}, 1)
        assert each._schema.features[0].fill == pytest.approx(mean, abs=0.2)
    assert model.scorer()({"gold": None}) == loaded.scorer()({"gold": None})


@pytest.mark.parametrize(
    "option", [{"fit_intercept": False}, {"missing": "indicator"}, {"interactions": [(0, 1)]}]
)
def test_from_model_refuses_other_terms(option):
    X, y, _ = events("dense")
    with pytest.raises(ValueError, match="keeps the model's terms"):
        SGD.from_model(fl.LogisticRegression().fit(X, y), **option)


@pytest.mark.parametrize(
    ("X", "name"),
    [
        (np.repeat([[0.0], [1.0]], 40, axis=0), "'x0'"),
        (np.repeat([[3.0], [2.0]], 40, axis=0), "'intercept', 'x0'"),
        ({"kind": np.repeat(["a", "b", "c"], [20, 20, 40])}, r"'kind\[c\]'"),
    ],
)
def test_an_unpenalised_fit_reports_separation(X, name):
    with pytest.warns(fl.SeparationWarning, match=f"exists for {name}\\."):
        assert not SGD(alpha=0).fit(X, np.r_[np.arange(40) % 4 == 0, [True] * 40]).converged_
    assert SGD(alpha=0).fit(X, np.arange(80) % 4 == 0).converged_
