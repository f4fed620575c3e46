"""Streams that meet new levels, combinations and fields."""

import copy
import pickle
from collections import UserDict
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal

import fastlogit as fl
from fastlogit import SGDLogisticRegression as SGD
from fastlogit._fitting import learning

pytestmark = pytest.mark.filterwarnings("ignore::fastlogit.UnseenLevelWarning")


def events(n_rows, n_ids, seed, missing=0.0):
    rng = np.random.default_rng(seed)

    def maybe(value):
        return None if rng.random() < missing else value

    rows = [
        {
            "user": maybe(f"u{rng.integers(n_ids)}"),
            "item": maybe(int(rng.integers(n_ids // 2))),
            "gold": maybe(rng.uniform(1, 5)),
            "tags": maybe([f"t{tag}" for tag in rng.integers(n_ids, size=rng.integers(1, 4))]),
        }
        for _ in range(n_rows)
    ]
    return rows, rng.integers(2, size=n_rows)


STARTS = [
    SGD(formula="~ user * C(item) + gold + tags + user:gold", missing="indicator"),
    SGD(formula="~ user:C(item):poly(gold, 2) + tags:user", missing="indicator"),
    SGD(formula="~ user * C(item) + tags:cut(gold, 3)", missing="indicator", min_count=9),
    SGD(categorical=["item"], missing="indicator", update="plain", learning_rate=0.002, epochs=1),
    fl.Logit(formula="~ user:gold + C(item) + C(item):user", missing="indicator", firth=True),
]


@pytest.mark.parametrize("missing", [0.0, 0.1])
@pytest.mark.parametrize("start", STARTS)
def test_adding_in_place_equals_reloading_after_each_event(start, missing):
    first, y = events(300, 4, 0, missing)
    live = SGD.from_model(copy.copy(start).fit(first, y), shuffle=False)
    reloaded, batched, whole = (copy.copy(live) for _ in range(3))
    rows, y = events(60, 12, 1, 0.1)
    for at, row in enumerate(rows):
        live.learn_one(row, y[at])
        reloaded.learn_one(row, y[at])
        reloaded = pickle.loads(pickle.dumps(reloaded))
        if at % 3 == 2:
            batched.partial_fit(rows[at - 2 : at + 1], y[at - 2 : at + 1])
            assert_allclose(live.predict_proba(rows[:9]), reloaded.predict_proba(rows[:9]))
    assert live.terms_ == reloaded.terms_
    assert_equal(live.coef_, reloaded.coef_)
    expected = live.design_matrix(rows) @ live.coef_[0] + live.intercept_
    for model in (live, batched, whole.partial_fit(rows, y)):
        assert sorted(model.terms_) == sorted(live.terms_)
        assert_allclose(model.decision_function(rows), expected, atol=1e-9)
        assert_allclose(list(map(model.scorer().logit, rows)), expected, atol=1e-9)


def test_a_new_level_copies_nothing(monkeypatch):
    model = SGD(interactions=[("user", "item")], categorical=["item"]).fit(*events(300, 100, 0))
    n_terms = len(model.terms_)
    with monkeypatch.context() as patch:
        patch.setattr(learning, "grow_for_additions", None)
        for at in range(100):
            row = {"user": f"new{at}", "item": 1, "gold": 2.0, "tags": []}
            model.predict_proba([row])
            model.learn_one(row, 1)
            model.partial_fit([row | {"user": f"other{at}"}], [0])
    assert len(model.terms_) == n_terms + 400


@pytest.mark.parametrize("bad", [np.inf, "text", None])
def test_a_refused_event_or_batch_adds_nothing(bad):
    model = SGD(interactions=[("user", "tags")]).fit(*events(300, 100, 0))
    good = {"user": "new", "item": 1, "tags": ["new", "t1"], "gold": 1.0}
    before, replay = pickle.dumps(model), copy.copy(model)
    with pytest.raises(ValueError, match="gold"):
        model.learn_one(good | {"gold": bad}, 1)
    with pytest.raises(ValueError, match="gold"):
        model.partial_fit([good, good | {"gold": bad}], [1, 0])
    with pytest.raises(ValueError, match="7"):
        model.partial_fit([good], [7])
    assert pickle.dumps(model) == before
    for each in (model, replay):
        each.learn_one(good | {"user": "other"}, 1)
    assert pickle.dumps(model) == pickle.dumps(replay)


def test_a_stream_goes_on_at_the_limit_of_terms(monkeypatch):
    monkeypatch.setattr(learning, "MAX_TERMS", 30)
    model = SGD(interactions=[("a", "b")]).fit({"a": ["u", "v"], "b": ["u", "v"]}, [0, 1])
    for at in range(100):
        model.learn_one({"a": f"a{at % 20}", "b": f"b{at % 7}"}, 1)
    assert 20 < model.coef_.size <= 30
    assert model.unseen_["a"] > 50


@pytest.mark.parametrize("kind", [dict, UserDict])
def test_later_fields_are_learned_and_absent_ones_are_missing(kind, tmp_path):
    rng, model = np.random.default_rng(0), SGD()
    model.learn_one({"a": 1.0}, True)
    for at in range(6000):
        row = {"a": rng.normal(), "b": rng.normal(1000), "c": str(rng.choice(["x", "y"]))}
        label = row["b"] - 1000 + (row["c"] == "x") + rng.logistic() > 0
        if at < 50:
            del row["c"]
        elif at % 10 == 0:
            del row["a"]
        model.learn_one(kind(row), bool(label))
        if at == 20:
            model.save(tmp_path / "model.json")
            model = fl.load(tmp_path / "model.json")
    coef = dict(zip(model.terms_[1:], model.coef_[0], strict=True))
    assert sorted(coef) == ["a", "a[<missing>]", "b", "c[x]", "c[y]"]
    assert (coef["b"], coef["c[x]"] - coef["c[y]"]) == pytest.approx((1, 1), abs=0.2)
    assert model.scorer()({"b": 1001.0}) == model.scorer()({"a": None, "b": 1001.0, "c": None})


def test_a_new_field_leaves_the_crosses_as_they_were():
    model = SGD(interactions=[("a", "c")])
    for at in range(50):
        model.learn_one({"a": at % 3, "c": "xy"[at % 2]}, at % 5 > 1)
    before = dict(zip(model.terms_[1:], model.coef_[0], strict=True))
    model.learn_one({"a": 1, "c": "x", "b": 3.0}, True, sample_weight=0)
    assert dict(zip(model.terms_[1:], model.coef_[0], strict=True)) == before | {"b": 0}


def test_a_stream_from_a_fit_ignores_extra_fields():
    model = SGD().fit(pd.DataFrame({"a": [0.0, 1, 2, 3]}), [0, 1, 0, 1])
    model.learn_one({"a": 1.0, "b": 2.0}, 1)
    assert model.terms_ == ["intercept", "a"]
    with pytest.raises(ValueError, match="lacks the field 'a'"):
        model.learn_one({"b": 2.0}, 1)


def test_a_stream_can_start_with_an_object():
    @dataclass
    class Offer:
        item: str
        gold: float

    model = SGD()
    model.learn_one(Offer("axe", 2.0), True)
    model.learn_one(Offer("bow", 3.0), False)
    assert model.terms_ == ["intercept", "item[axe]", "item[bow]", "gold"]
