import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fastlogit as fl


@pytest.fixture(scope="module")
def shop(cases):
    model, X, rows, _ = cases("LogisticRegression", "table", 2)
    return model.scorer(), X[["price", "item"]], rows[0]


@pytest.mark.parametrize("columns", [["price", "item"], ["time"], ["role", "gold", "tier"]])
def test_it_equals_scoring_every_pair_and_sorting(case, columns):
    model, X, rows, _ = case
    if isinstance(X, np.ndarray):
        X, columns = pd.DataFrame(X).add_prefix("x"), ["x1", "x10"]
        rows = X.to_dict("records")
    items = pd.concat([X[columns]] * 3, ignore_index=True)  # ties, over more than one block
    for position, label in enumerate(model.classes_):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*same ranking")
            catalog = model.scorer().catalog(items, label=label)
        for row in rows[:4]:
            player = {name: value for name, value in row.items() if name not in columns}
            pairs = X[columns].assign(**player)[X.columns]
            expected = np.tile(model.predict_proba(pairs)[:, position], 3)
            order = np.argsort(-expected.round(13), kind="stable")
            for k in (1, 7, 1000):
                ids, probabilities = zip(*catalog.top(player, k), strict=True)
                assert list(ids) == order[:k].tolist()
                assert_allclose(probabilities, expected[order[:k]], rtol=0, atol=1e-12)


def test_ids_and_exclusions(shop):
    scorer, items, player = shop
    names = [f"sku-{at}" for at in range(len(items))]
    by_position = scorer.catalog(items)
    best = by_position.top(player, 8)
    assert by_position.top(player, exclude=np.array([best[0][0]])) == best[1:6]
    assert by_position.top(player, 0) == by_position.top(player, exclude=range(100)) == []
    named = [(names[at], probability) for at, probability in best]
    for catalog in (
        scorer.catalog(items, ids=names),
        scorer.catalog(items.assign(sku=names), ids="sku"),
        scorer.catalog(items.assign(sku=names).to_dict("records"), ids="sku"),
        scorer.catalog(pl.from_pandas(items.assign(sku=names)), ids="sku"),
        pickle.loads(pickle.dumps(scorer.catalog(items.to_dict("list"), ids=names))),
    ):
        assert (len(catalog), catalog.ids) == (100, tuple(names))
        assert catalog.top(player, k=6, exclude={named[0][0], named[1][0], "sold"}) == named[2:]
    assert scorer.catalog(items[:0]).top(player) == []
    assert b"ranking_" not in pickle.dumps(catalog)  # which would name this CPU's build


def test_it_keeps_its_own_copy_and_counts_unseen_players(shop):
    scorer, items, player = shop
    scorer = pickle.loads(pickle.dumps(scorer))
    columns = {"price": items["price"].to_numpy(copy=True), "item": items["item"]}
    catalog, player = scorer.catalog(columns), player | {"role": "bard"}
    [(best, probability)] = catalog.top(player, 1)
    columns["price"][:] = 0
    assert catalog.top(player, 1) == [(best, probability)]
    assert scorer.unseen == {"role": 2}
    assert probability == pytest.approx(scorer(player | dict(items.iloc[best])), abs=1e-12)


def test_threads_share_a_large_catalog(shop):
    scorer, items, player = shop
    catalog = scorer.catalog(pd.concat([items] * 1000))
    [(best, probability)] = scorer.catalog(items).top(player, 1)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(catalog.top, [player] * 20):
            assert found == [(best + 100 * copy, probability) for copy in range(5)]


def test_it_says_when_everyone_gets_the_same_ranking(shop):
    with pytest.warns(UserWarning, match="same ranking"):
        shop[0].catalog({"time": [1.7e9, 1.8e9]})


def test_bad_catalogs_and_requests(shop):
    scorer, items, player = shop
    catalog, named = scorer.catalog(items), scorer.catalog(items, ids=range(100, 200))
    for call, message in [
        (lambda: scorer.catalog(items.to_numpy()), "named columns"),
        (lambda: scorer.catalog({"cost": [1]}), "none of the model's columns"),
        (lambda: scorer.catalog({"price": [1, np.nan]}), "row 1, column 'price'"),
        (lambda: scorer.catalog(items, ids="item"), "more than once"),
        (lambda: scorer.catalog(items, ids="sku"), "names 'sku'"),
        (lambda: scorer.catalog(items, ids=[1]), "1 values"),
        (lambda: scorer.catalog(items[:2], ids=[1, None]), "missing value at row 1"),
        (lambda: scorer.catalog(items, label="maybe"), "one of 'no', 'yes'"),
        (lambda: catalog.top({}), "lacks the field"),
        (lambda: catalog.top(player | {"gold": np.inf}), "infinity in column 'gold'"),
        (lambda: catalog.top(player, -1), "k must be"),
        (lambda: catalog.top(player, exclude=[100]), "positions 0 to 99"),
        (lambda: catalog.top(player, exclude=np.ones(100, bool)), "not a mask"),
        (lambda: named.top(player, exclude="101"), "collection"),
        (lambda: named.top(player, exclude=["101"]), "ids are like 100"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    with pytest.warns(fl.UnseenLevelWarning, match="99"):
        scorer.catalog({"item": [7, 99]})


def test_no_exclusion_or_id_is_silently_misread(shop):
    scorer, items, player = shop
    catalog = scorer.catalog(items, ids=np.arange(100) + 500)
    best = catalog.top(player, 6)
    assert catalog.top(player, exclude=pa.array([best[0][0], 7])) == best[1:]
    with pytest.raises(ValueError, match="ids are like 500"):
        catalog.top(player, exclude=best)
    with pytest.raises(ValueError, match="same pandas index"):
        scorer.catalog(items, ids=items["price"].sort_values())
