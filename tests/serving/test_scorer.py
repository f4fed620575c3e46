import pickle
import sys
import tracemalloc
from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import fastlogit as fl


def close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-12)


def fitted(width=4, named=False, **options):
    rng = np.random.default_rng(width)
    X = rng.normal(3, 1, size=(60, width))
    table = pd.DataFrame(X).add_prefix("c") if named else X
    return fl.LogisticRegression(**options).fit(table, rng.random(60) < 0.5), X


def test_it_equals_the_model(case):
    model, X, rows, expected = case
    scorer = model.scorer()
    close([scorer(row) for row in rows], expected[:, 1] if len(model.classes_) == 2 else expected)
    close([scorer.logit(row) for row in rows], model.decision_function(X))
    assert [scorer.predict(row) for row in rows] == model.predict(X).tolist()
    assert scorer.classes == tuple(model.classes_)
    assert scorer.unseen == {}
    assert np.array_equal(pickle.loads(pickle.dumps(scorer))(rows[0]), scorer(rows[0]))


@pytest.mark.parametrize("width", [1, 2, 7, 8, 9, 32, 512, 513])
def test_every_form_of_a_plain_row(width):
    model, X = fitted(width)
    scorer, row = model.scorer(), X[0].astype("f4").astype("f8")
    order = np.arange(width)[::-1]
    unaligned = np.frombuffer(b"0" + row.tobytes(), offset=1)
    forms = [
        *(row, row.astype("f4"), row.astype(">f8"), row.astype(object), unaligned, row[None]),
        *(row[::-1].copy()[::-1], row.astype("f4").repeat(2)[::2]),
        *(row.tolist(), tuple(row), list(row.astype("f4")), list(map(Decimal, row))),
        *(dict(enumerate(row)), {f"x{at}": row[at] for at in order}, pd.Series(row)),
        *((order, row[order]), (order.astype("i4"), row[order].astype("f4"))),
        (order.tolist() * 2, (row[order] / 2).tolist() * 2),
        *(scipy.sparse.csr_matrix(row), scipy.sparse.csc_array(row[None])),
    ]
    close([scorer(form) for form in forms], model.predict_proba([row])[0, 1])
    assert type(scorer(row)) is float
    assert scorer(order, row[order]) == scorer(row=order, values=row[order])
    close(scorer.logit([], []), model.intercept_[0])
    close(scorer(np.arange(width)), model.predict_proba([np.arange(width)])[0, 1])


def test_every_form_of_a_table_row(cases):
    model, X, rows, expected = cases("LogisticRegression", "table", 2)
    scorer, row = model.scorer(), rows[0]
    forms = [
        dict(reversed(row.items())),
        {"".join(list(name)): value for name, value in row.items()},
        {**dict.fromkeys(map(str, range(50))), **row},
        {"other": [], **row, "item": float(row["item"]), "role": np.str_(row["role"])},
        {**row, "item": np.int16(row["item"]), "gold": np.float64(row["gold"])},
        OrderedDict(row),
        list(row.values()),
        X.iloc[0][::-1],
        next(X.itertuples()),
        namedtuple("Row", sorted(row))(**row),
        X.to_numpy()[0],
        X.to_records()[0],
    ]
    close([scorer(form) for form in forms], expected[0, 1])


def test_a_table_too_wide_for_the_stack():
    model, X = fitted(300, named=True, missing="indicator", interactions=[("c0", "c299")])
    X[0, 5] = np.nan
    with pytest.warns(fl.UnseenLevelWarning):
        close(model.scorer()(X[0]), model.predict_proba(X[:1])[0, 1])


def test_integer_column_labels():
    X = pd.DataFrame({10: [0.0, 1, 2, 3], 5: [1.0, 0, 0, 2]})
    model = fl.LogisticRegression().fit(X, [0, 1, 0, 1])
    close(model.scorer()({5: 1, 10: 0}), model.predict_proba(X)[0, 1])


def test_thresholds_offsets_and_extremes(cases):
    model, X = fitted()
    scorer, probability = model.scorer(), model.predict_proba(X)[0, 1]
    assert scorer.predict(X[0], threshold=probability - 1e-9) is True
    assert scorer.predict(X[0], threshold=probability + 1e-9) is False
    close(scorer(X[0], offset=2), model.predict_proba(X[:1], offset=[2])[0, 1])
    assert (scorer(X[0], offset=-800), scorer(X[0], offset=800)) == (0, 1)
    for options in ({"threshold": 50}, {"threshold": np.nan}, {"offset": np.inf}):
        with pytest.raises(ValueError, match=next(iter(options))):
            scorer.predict(X[0], **options)
    model, _, rows, _ = cases("LogisticRegression", "array", 3)
    close(model.scorer()(rows[0] * 100).sum(), 1)
    for options in ({"threshold": 0.5}, {"offset": 1}):
        with pytest.raises(ValueError, match="needs two classes"):
            model.scorer().predict(rows[0], **options)


BAD_PLAIN = [
    (np.ones(3), "3 values, but the model takes 4"),
    ([1] * 5, "5 values"),
    (np.ones((2, 2)), "1 dimension"),
    (np.array([1, np.nan, 1, 1]), "NaN in column 'c1'"),
    ([1, 1, None, 1], "missing value .* column 'c2'"),
    (np.ma.array([1.0] * 4, mask=[0, 0, 0, 1]), "missing value .* column 'c3'"),
    ([1, 1, 1, -np.inf], "infinity in column 'c3'"),
    ([10**400, 1, 1, 1], "infinity in column 'c0'"),
    ([1, "2", 1, 1], "column 'c1' must be a number, not '2'"),
    ([1, 1j, 1, 1], "complex in column 'c1'"),
    ([1, date(2024, 1, 1), 1, 1], "date"),
    (np.ones(4, "m8[ns]"), "date"),
    ([1, np.timedelta64(1, "ns"), 1, 1], "date"),
    ({"c0": 1, "c1": 1, "c3": 1, "C2": 1}, "lacks the field 'c2'"),
    ({"c0": [1], "c1": [1], "c2": [1], "c3": [1]}, "list in column 'c0'"),
    (([4], [1.0]), "index 4"),
    ((np.array([-1]), [1.0]), "index -1"),
    (([2**70], [1.0]), "out of range"),
    (([1.0], [1.0]), "must be integers"),
    (([1, 2], [1.0]), "2 indices, but 1 values"),
    (([2], [np.nan]), "NaN in column 'c2'"),
    (scipy.sparse.eye(4), "one row"),
    ("1234", "not a str"),
    (None, "not a NoneType"),
    (pd.DataFrame(np.ones((4, 4))), "not a DataFrame"),
]


@pytest.mark.parametrize(("row", "message"), BAD_PLAIN)
def test_a_bad_plain_row(row, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fitted(named=True)[0].scorer()(row)


@pytest.mark.parametrize(
    ("estimator", "change", "message"),
    [
        ("LogisticRegression", {"item": "11"}, "column 'item' held numbers"),
        ("LogisticRegression", {"role": 3}, "column 'role' held text"),
        ("LogisticRegression", {"role": pd.NA}, "missing value .* column 'role'"),
        ("LogisticRegression", {"gold": np.inf}, "infinity in column 'gold'"),
        ("Logit", {"role": "bard"}, "level 'bard' in column 'role'"),
    ],
)
def test_a_bad_table_row(cases, estimator, change, message):
    model, _, rows, _ = cases(estimator, "table", 2)
    with pytest.raises(ValueError, match=message):
        model.scorer()(rows[0] | change)


def test_unseen_levels_are_counted_by_threads_that_share_a_scorer(cases):
    model, _, rows, _ = cases("LogisticRegression", "gaps", 2)
    scorer, row = model.scorer(), rows[0] | {"role": "bard", "price": None}
    with pytest.warns(fl.UnseenLevelWarning):
        expected = model.predict_proba(pd.DataFrame([row]))[0, 1]
    with ThreadPoolExecutor(4) as pool:
        close(list(pool.map(lambda _: [scorer(row) for _ in range(5000)], range(4))), expected)
    assert scorer.unseen == {"role": 20_000, "price": 20_000}


def test_it_is_frozen_and_has_no_python_frame():
    model, X = fitted()
    scorer, frames = model.scorer(), []
    before = scorer(X[0])
    model.coef_ *= 2
    sys.setprofile(lambda frame, event, _: frames.append(event))
    after = scorer(X[0])
    sys.setprofile(None)
    assert after == before
    assert "call" not in frames
    with pytest.raises(AttributeError):
        scorer.classes = (1, 2)
    with pytest.raises(fl.NotFittedError):
        fl.LogisticRegression().scorer()


def test_a_value_may_call_the_scorer_or_empty_the_row():
    scorer = fitted(named=True)[0].scorer()

    class Lazy:
        def __float__(self):
            scorer([9, 9, 9, 9])
            row.clear()
            return 1.5

    row = {}
    assert scorer([1, Lazy(), 1, 1]) == scorer([1, 1.5, 1, 1])
    for row in ({"c0": Lazy(), "c1": 1, "c2": 1, "c3": 1}, [Lazy(), 1, 1, 1]):
        with pytest.raises((ValueError, IndexError)):
            scorer(row)


def test_memory_is_flat(cases):
    model, X, rows, _ = cases("LogisticRegression", "gaps", 3)
    table, plain, wide = model.scorer(), fitted(named=True)[0].scorer(), fitted(600)[0].scorer()
    shop = table.catalog(X[["price", "item"]], label=10)
    calls = [(plain, row) for row, _ in BAD_PLAIN[:-4]] + [
        (table, rows[0] | {"role": "bard"}),
        (wide, np.full(600, np.nan, "f4")),
        (shop.top, rows[0]),
        (lambda row: shop.top(row, exclude=[-1]), rows[0]),
        (lambda row: plain(row, offset=1.0), [1.0] * 4),
    ]

    def traced_after(rounds):
        for function, row in calls * rounds:
            with suppress(ValueError, TypeError):
                function(row)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    before, after = traced_after(300), traced_after(1000)
    tracemalloc.stop()
    assert after - before < 16_000  # the least that one leaked object a round would take


def test_a_column_that_itertuples_renamed_is_not_taken_for_missing():
    X = pd.DataFrame({"net income": [1.0, 2, 3, 4], "x": [0, 1, 1, 0], "not used": 0})
    model = fl.LogisticRegression(missing="indicator").fit(X.iloc[:, :2], [0, 0, 1, 1])
    rows = list(X.itertuples())
    for call, given in ((model.scorer(), rows[0]), (model.predict_proba, rows * 300)):
        with pytest.raises(ValueError, match=r"'net income', which itertuples.* renamed"):
            call(given)
    model.fit(X[["x"]], [0, 0, 1, 0])
    assert model.scorer()(rows[1]) == pytest.approx(model.predict_proba(X)[1, 1])
