"""Lists, crosses of the combinations that occur, and `min_count`, against counts made by hand."""

from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fastlogit as fl

LISTS = [["a", "b"], [], None, ["b", "b", "c"]]
DICTS = [{"a": 0.5, "b": 2}, {}, None, {"c": -1.0}]
Y = [0, 1, 0, 1]
MAP = pa.map_(pa.string(), pa.float64())


def rows_of(model, X):
    """Each row's terms that are not 0."""
    names = np.array(model.terms_[1:])
    matrix = model.design_matrix(X).toarray()
    return [dict(zip(names[row != 0].tolist(), row[row != 0], strict=True)) for row in matrix]


def chunked(values, kind=None):
    whole = pa.array([values[0], *values], kind)[1:]
    return pa.table({"x": pa.chunked_array([whole[:1], whole[1:]])})


@pytest.mark.parametrize(
    "X",
    [
        {"x": LISTS},
        {"x": [("a", "b"), set(), np.nan, np.array(["b", "b", "c"])]},
        [{"x": each} for each in LISTS],
        pd.DataFrame({"x": LISTS}),
        pl.DataFrame({"x": LISTS}),
        pl.DataFrame({"x": LISTS}, schema={"x": pl.List(pl.Categorical)}),
        chunked(LISTS),
        chunked(LISTS, pa.large_list(pa.string())),
        chunked(LISTS).to_pandas(),
        chunked(LISTS).to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_a_list_is_a_bag_of_levels(X):
    model = fl.LogisticRegression(missing="indicator").fit(X, Y)
    expected = [{"x[a]": 1, "x[b]": 1}, {}, {"x[<missing>]": 1}, {"x[b]": 2, "x[c]": 1}]
    assert rows_of(model, X) == expected
    by_hand = fl.LogisticRegression().fit(model.design_matrix(X).toarray(), Y)
    assert_allclose(model.coef_, by_hand.coef_, atol=1e-6)
    with pytest.raises(ValueError, match=r"missing value .* row 2, column 'x'"):
        fl.LogisticRegression().fit(X, Y)


@pytest.mark.parametrize(
    "X",
    [
        {"x": DICTS},
        pd.DataFrame({"x": DICTS}),
        pl.DataFrame({"x": DICTS}, schema={"x": pl.Struct(dict.fromkeys("abc", pl.Float64))}),
        chunked(DICTS),
        chunked(DICTS, MAP),
        chunked(DICTS, MAP).to_pandas(),
        pl.from_arrow(chunked(DICTS, MAP)),
    ],
)
def test_a_dict_gives_weights(X):
    model = fl.LogisticRegression(missing="indicator").fit(X, Y)
    assert rows_of(model, X) == [{"x[a]": 0.5, "x[b]": 2}, {}, {"x[<missing>]": 1}, {"x[c]": -1}]
    assert_allclose([model.scorer()([each]) for each in DICTS], model.predict_proba(X)[:, 1])


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ("a", TypeError, "a list, a set or a dict"),
        (5, TypeError, "a list, a set or a dict"),
        ([["a"]], TypeError, "text or numbers|not one number or text"),
        ({"a": np.inf}, ValueError, "the weight inf"),
        ({"a": "2"}, (TypeError, ValueError), "must be a number"),
        ([7], ValueError, "held text"),
    ],
)
def test_faulty_lists(bad, error, message):
    model = fl.LogisticRegression().fit({"x": [["a"], ["b"], [], ["a"]]}, Y)
    with pytest.raises(error, match=message):
        model.predict({"x": [["a"], bad]})
    with pytest.raises(error, match=message):
        model.scorer()({"x": bad})


def test_a_vector_is_not_taken_for_levels():
    with pytest.raises(ValueError, match="lists of fractions"):
        fl.LogisticRegression().fit({"x": [[0.1, 0.2], [0.3, 0.4]] * 2}, Y)


def test_an_unseen_entry_counts_for_nothing():
    model = fl.LogisticRegression().fit({"x": [[1], [2], [], [1, 2]]}, Y)
    with pytest.warns(fl.UnseenLevelWarning, match="the level 3"):
        assert rows_of(model, {"x": [[3, 1]]}) == [{"x[1]": 1}]
    scorer = model.scorer()
    assert scorer({"x": [3, 1]}) == scorer({"x": {1}}) and scorer.unseen == {"x": 1}


def test_long_lists_and_their_cross():
    X = {"a": [range(i, 700 + i) for i in range(4)], "b": [range(i, 30) for i in range(4)]}
    X = {name: list(map(list, lists)) for name, lists in X.items()}
    model = fl.LogisticRegression(formula="~ a * b", alpha=1e4).fit(X, Y)
    assert model.design_matrix(X).sum(axis=1).tolist() == [701 * (31 - i) - 1 for i in range(4)]
    found = [model.scorer().logit(row) for row in zip(*X.values(), strict=True)]
    assert_allclose(found, model.decision_function(X), atol=1e-11)


def test_a_penalised_cross_has_only_the_combinations_that_occur():
    rng = np.random.default_rng(0)
    X = {name: rng.integers(0, 4000, 6000) for name in "abc"}  # All of them would be 3e10.
    model = fl.LogisticRegression(formula="~ C(a):C(b):C(c)").fit(X, rng.integers(0, 2, 6000))
    names = [f"a[{a}]:b[{b}]:c[{c}]" for a, b, c in zip(*X.values(), strict=True)]
    assert sorted(model.terms_[1:]) == sorted(set(names))
    assert np.array(model.terms_[1:])[model.design_matrix(X).indices].tolist() == names
    swapped = X | {"a": X["a"][::-1]}
    is_new = X["a"] != swapped["a"]
    assert_allclose(model.decision_function(swapped)[is_new], model.intercept_[0])


def test_a_sparse_cross_predicts_as_the_full_one(offers):
    frame = offers(60)
    model = fl.LogisticRegression(formula="bought ~ role:land").fit(frame)
    roles, lands = (pd.get_dummies(frame[name]).to_numpy(float) for name in ("role", "land"))
    full = (roles[:, :, None] * lands[:, None, :]).reshape(60, -1)
    assert model.coef_.shape[1] < full.shape[1]
    expected = fl.LogisticRegression().fit(full, frame["bought"]).predict_proba(full)
    assert_allclose(model.predict_proba(frame), expected, atol=1e-6)


def test_min_count_pools_levels_and_combinations():
    X = {"a": list("pppqqqqrs"), "b": list("uuvuuuvuv"), "c": [["k"]] * 8 + [["m", "n"]]}
    model = fl.LogisticRegression(formula="~ a * b + c", min_count=2).fit(X, [0, 1, 1] * 3)
    assert Counter(name for row in rows_of(model, X) for name in row) == {
        **{"a[p]": 3, "a[q]": 4, "a[<other>]": 2, "b[u]": 6, "b[v]": 3, "c[k]": 8, "c[<other>]": 1},
        **{"a[p]:b[u]": 2, "a[q]:b[u]": 3, "a:b[<other>]": 4},
    }
    new = {"a": ["z"], "b": ["u"], "c": [["y", "z"]]}
    assert rows_of(model, new) == [{"a[<other>]": 1, "b[u]": 1, "c[<other>]": 2, "a:b[<other>]": 1}]
    with pytest.raises(ValueError, match="held text"):
        model.predict(new | {"a": [1]})


def test_min_count_lets_logit_predict_an_unseen_level(offers):
    frame = offers(900)
    model = fl.Logit(formula="bought ~ land", min_count=30).fit(frame)
    assert model.terms_ == ["intercept", "land[north]", "land[west]", "land[<other>]"]
    rare = frame["bought"][frame["land"] == "zed"].mean()
    assert_allclose(model.predict_proba({"land": ["moon"]})[0, 1], rare)


def test_min_count_is_checked():
    with pytest.raises(ValueError, match="min_count must be a whole number of 1 or more"):
        fl.LogisticRegression(min_count=0).fit({"a": list("pqpq")}, Y)
    with pytest.raises(ValueError, match="would pool every level"):
        fl.SGDLogisticRegression(min_count=2).learn_one({"a": "p"}, 1)
