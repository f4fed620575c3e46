"""What one request may ask: reasons, its own candidates, a few rows, and rows of its own types."""

import pickle
import warnings
from dataclasses import dataclass
from types import SimpleNamespace
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastlogit as fl
from fastlogit._estimators import base

rng = np.random.default_rng(0)
OFFERS = pd.DataFrame(
    {
        "role": rng.choice(["knight", "mage", "rogue"], 3000),
        "gold": rng.normal(1e6, 100, 3000),
        "kind": rng.choice(["axe", "bow"], 3000),
        "price": rng.uniform(1, 9, 3000),
    }
)
Z = (OFFERS.role == "mage") * (OFFERS.kind == "bow") - OFFERS.price / 4 + rng.logistic(size=3000)
ROWS = OFFERS.to_dict("records")


def fitted(n_classes=2, **options):
    model = fl.LogisticRegression(interactions=[("role", "kind")], **options)
    return model.fit(OFFERS, np.digitize(Z, [-1, 0][: n_classes - 1]))


def test_shares_are_measured_from_the_mean_row():
    model = fitted()
    X, p = model.design_matrix(OFFERS).toarray(), model.predict_proba(OFFERS)
    by_term = model.coef_[0] * (X[0] - np.average(X, axis=0, weights=p.prod(axis=1)))
    shares = pickle.loads(pickle.dumps(model.scorer())).explain(ROWS[0])
    assert list(shares) == ["intercept", "role", "gold", "kind", "price", "role:kind"]
    assert_allclose(list(shares.values())[1:], np.add.reduceat(by_term, [0, 3, 4, 6, 7]), atol=0.02)


def test_shares_add_up_to_the_logit(case):
    scorer = case.model.scorer()
    for row in case.rows[:5]:
        assert_allclose(sum(scorer.explain(row).values()), scorer.logit(row), atol=1e-9)


def test_shares_of_a_sparse_row_and_an_offset():
    X = rng.normal(3, 1, (200, 5))
    scorer = fl.LogisticRegression().fit(X, X[:, 1] > 3).scorer()
    shares = scorer.explain([3, 1, 3], [1.0, 2.0, 4.0], offset=0.5)
    assert list(shares) == ["intercept", "x1", "x3", "offset"]
    assert sum(shares.values()) == pytest.approx(scorer.logit([0, 2, 0, 5, 0]) + 0.5)
    assert shares["x3"] == pytest.approx(scorer.explain([0, 2, 0, 5, 0])["x3"])


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("value", [None, "price", "margin"])
@pytest.mark.parametrize("among", [None, [], [1005, 1001, 1005, 7], np.arange(1000, 1900, 2)])
def test_top_among_candidates_and_by_value(among, value, n_classes):
    model, player = fitted(n_classes), {"role": "mage", "gold": 1e6}
    items = OFFERS[["kind", "price"]][:900].assign(margin=Z[:900], id=np.arange(1000, 1900))
    shop = pickle.loads(pickle.dumps(model.scorer().catalog(items, ids="id", label=1)))
    scores = model.predict_proba(items.assign(**player))[:, 1] * items.get(value, 1)
    scores = pd.Series(np.asarray(scores), items.id).drop([1002, 1004])
    best = scores[scores.index.isin(items.id if among is None else among)].nlargest(7)
    found = shop.top(player, 7, [1002, 1004], among=among, value=value)
    assert [item for item, _ in found] == best.index.tolist()
    assert_allclose([score for _, score in found], best)
    if value:
        assert shop.top(player, 7, [1002, 1004], among=among, value=items[value]) == found


def test_a_choice_is_among_the_candidates_alone():
    offers, strata = OFFERS[["price"]], np.arange(3000) // 3
    chosen = Z.groupby(strata).transform("max") == Z
    model = fl.ConditionalLogit().fit(offers, chosen, strata=strata)
    with warnings.catch_warnings(action="ignore"):  # that every player gets the same ranking
        shop = model.scorer().catalog(offers[:9])
    p = model.predict_proba(offers[2:6], strata=[0] * 4)
    for value, scores in ((None, p), ("price", p * offers.price[2:6].to_numpy())):
        expected = dict(enumerate(scores, 2))
        assert dict(shop.top({}, 9, among=range(2, 6), value=value)) == pytest.approx(expected)
        assert dict(shop.top({}, 9, [0, 1, 6, 7, 8], value=value)) == pytest.approx(expected)
    assert sum(model.scorer().explain([2.0]).values()) == pytest.approx(model.scorer().logit([2.0]))


def test_bad_candidates_and_values():
    shop = fitted().scorer().catalog(OFFERS[["kind", "price"]][:3])
    for bad in ({"among": [3]}, {"value": "kind"}, {"value": [1, 2]}, {"value": [1, 2, np.nan]}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            shop.top(ROWS[0], **bad)


@dataclass(slots=True)
class Offer:
    price: float
    kind: str
    gold: float
    role: str


@pytest.mark.parametrize("kind", [Offer, SimpleNamespace])
def test_rows_may_be_objects(kind):
    model, objects = fitted(), [kind(**row) for row in ROWS]
    assert model.scorer()(objects[0]) == model.scorer()(ROWS[0])
    assert_allclose(model.predict_proba(objects), model.predict_proba(OFFERS))
    with pytest.raises(ValueError, match="lacks the field 'gold'"):
        model.scorer()(SimpleNamespace(role="mage"))


def test_a_property_is_an_attribute():
    class Priced(SimpleNamespace):
        price = property(lambda self: self.cents / 100)

    rows = OFFERS.assign(cents=100 * OFFERS.price).drop(columns="price").to_dict("records")
    model = fitted(missing="indicator")
    assert_allclose(
        model.predict_proba([Priced(**row) for row in rows]), model.predict_proba(OFFERS)
    )


def test_an_absent_key_is_missing_where_that_is_allowed():
    offers = OFFERS.assign(gold=OFFERS.gold.where(Z < 1))
    model = fl.LogisticRegression(missing="indicator").fit(offers, Z > 0)
    rows = offers.drop(columns="gold").to_dict("records")
    expected = model.predict_proba(offers.assign(gold=np.nan))
    assert model.scorer()(rows[0]) == pytest.approx(expected[0, 1])
    assert_allclose(model.predict_proba(rows), expected)
    assert_allclose(model.predict_proba(rows[:2]), expected[:2])


def test_levels_and_ids_may_be_uuids():
    ids = [UUID(int=at * 7**40) for at in range(3)]
    table = {"user": ids * 4, "item": [ids[0]] * 6 + [ids[1]] * 6}
    model = fl.SGDLogisticRegression(interactions=[("user", "item")]).fit(table, [1, 0, 0, 0] * 3)
    model.learn_one({"user": UUID(int=5), "item": ids[0]}, 1)
    assert f"user[{UUID(int=5)}]" in model.terms_
    scorer = model.scorer()
    assert scorer({"user": ids[0], "item": str(ids[0])}) == pytest.approx(
        model.predict_proba(pd.DataFrame(table))[0, 1]
    )
    shop = scorer.catalog({"item": ids[:2]}, ids="item")
    assert [item for item, _ in shop.top({"user": ids[0]}, exclude=[ids[0]])] == [ids[1]]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("method", ["predict", "predict_log_proba", "decision_function"])
def test_a_few_rows_copy_no_coefficients(method, n_classes, monkeypatch):
    predict, few = getattr(fitted(n_classes), method), OFFERS[:4]
    expected = predict(OFFERS)[:4]
    monkeypatch.setattr(base, "to_theta", None)
    for X in (few, ROWS[:4], few.to_dict("list"), few.to_numpy()):
        assert_allclose(predict(X), expected, atol=1e-11)


@pytest.mark.parametrize("kind", [fl.LogisticRegression, fl.SGDLogisticRegression])
def test_a_few_sparse_rows_of_a_wide_model(kind):
    X = sparse.random_array((500, 20_000), density=1e-3, format="csr", rng=rng)
    model, offset = kind().fit(X, Z[:500] > 0), np.linspace(-1, 1, 3)
    expected = X[:3] @ model.coef_[0] + model.intercept_ + offset
    assert_allclose(model.decision_function(X[:3], offset=offset), expected)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_few_rows_with_timestamps_skip_the_table_encoder(n_classes, monkeypatch):
    offers = OFFERS.assign(gold=1.7e9 + 600 * Z)
    model = fl.LogisticRegression(alpha=1e6).fit(offers, np.digitize(Z, [-1, 0][: n_classes - 1]))
    assert abs(model.intercept_).max() > 1e5
    expected = model.decision_function(offers)[:3]
    monkeypatch.delattr(base.LinearClassifier, "_predictor")
    assert_allclose(model.decision_function(offers[:3].to_dict("records")), expected, atol=1e-13)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_the_design_matrix_of_an_array_is_its_values_without_zeros(order, dtype):
    X = np.asarray(np.arange(35).reshape(7, 5) % 3, dtype, order)
    model = fl.LogisticRegression().fit(X, np.arange(7) % 2)
    for given in (X, sparse.csr_array(X), X[:0]):
        found = model.design_matrix(given)
        assert found.dtype == float and found.has_canonical_format and found.data.all()
        assert found.toarray().tolist() == X[: given.shape[0]].tolist()
        found.data[:] = 9
        assert given.shape[0] == 0 or given.max() == 2
