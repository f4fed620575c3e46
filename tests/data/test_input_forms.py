"""Less usual forms of X give what the usual form gives, at about its cost in memory."""

import io
import tracemalloc
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlogit as fl
from fastlogit._data.arrays import as_reals
from fastlogit._data.fit_inputs import learn_design
from fastlogit._data.inputs import TableOptions, make_design
from fastlogit._sources import target_columns

N = 2000
PLAIN = TableOptions()
INDICATOR = TableOptions(missing="indicator")
y = np.random.default_rng(0).random(N) < 0.5


def dense(X, options=PLAIN):
    design = learn_design(X, options)[1]
    return design.dense(0, design.n_rows)


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "rows_of",
    [
        lambda frame: frame.to_dict("records"),
        lambda frame: tuple(map(MappingProxyType, frame.to_dict("records"))),
        lambda frame: list(frame.itertuples(index=False)),
        lambda frame: [row for _, row in frame.iterrows()],
    ],
)
def test_named_rows_are_matched_by_name(rows_of):
    frame = pd.DataFrame({"a": [1.0, 2, 3], "b": [4.0, 5, 6]})
    schema = learn_design(rows_of(frame), PLAIN)[0]
    assert schema.feature_names == ("a", "b")
    assert_array_equal(make_design(rows_of(frame[["b", "a"]]), schema).dense(0, 3), frame)
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        make_design(rows_of(frame.rename(columns={"b": "c"})), schema)


def test_rows_that_differ_in_their_names():
    assert dense([{"a": 1, "b": 2}, {"b": 4, "a": 3}]).tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match=r"missing value .* row 1, column 'b'"):
        dense([{"a": 1, "b": 2}, {"a": 3}])
    with pytest.raises(TypeError, match="row 1 has none"):
        dense([{"a": 1}, [2]])
    with pytest.raises(ValueError, match="same length"):
        dense([["u", 1], ["v"]])
    assert learn_design([pd.Series([1, 2])], PLAIN)[0].feature_names is None


def test_subclasses_of_columns_keep_their_types():
    class OfPandas(pd.Series):
        pass

    class OfPolars(pl.Series):
        pass

    for column in (
        OfPandas(pd.Categorical([2, 1], [2, 1])),
        OfPolars(["2", "1"], dtype=pl.Enum(["2", "1"])),
    ):
        assert learn_design({"k": column}, PLAIN)[0].term_names() == ["k[2]", "k[1]"]


@pytest.mark.parametrize("estimator", [fl.LogisticRegression, fl.Logit])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_fraction_is_one_level_in_both_precisions(estimator, dtype):
    doses = np.array([0.1, 0.25, 0.3])
    model = estimator(categorical=["dose"]).fit({"dose": np.resize(doses, N).astype(dtype)}, y)
    expected = [y[at::3].mean() for at in range(3)]
    for given in (doses, doses.astype(np.float32)):
        assert_allclose(model.predict_proba({"dose": given})[:, 1], expected, atol=1e-3)
        for values in (given, given.tolist()):
            assert_allclose([model.scorer()({"dose": v}) for v in values], expected, atol=1e-3)
        assert all(f"{{NULL, {dose!r}," in model.to_c() for dose in given.tolist())


def test_arrow_chunks_whose_dictionaries_outgrow_their_indices():
    names = [[f"{part}{at}" for at in range(100)] for part in "pq"]
    column = pa.chunked_array([pa.array(pd.Categorical(each)) for each in names])
    schema, design = learn_design({"k": column}, PLAIN)
    assert [schema.features[0].levels[at] for at in design.factors[0].terms] == [
        *names[0],
        *names[1],
    ]


def test_polars_global_categories_are_left_alone():
    own = pl.Series(["x"], dtype=pl.Categorical)
    learn_design(pl.DataFrame({"k": np.resize(["only here", "and here"], N)}), PLAIN)
    assert "only here" not in own.dtype.categories.to_series()


@pytest.mark.parametrize("last", [1, None])
@pytest.mark.parametrize("options", [INDICATOR, INDICATOR._replace(categorical=["k"])])
@pytest.mark.parametrize(
    "make",
    [
        lambda values: pl.Series(values, dtype=pl.Int128),
        lambda values: pl.Series(values, dtype=pl.UInt128),
        lambda values: pl.Series(values, dtype=pl.Float16),
        lambda values: pa.array(values, pa.int8()).cast(pa.float32()).cast(pa.float16()),
        lambda values: pa.ExtensionArray.from_storage(pa.bool8(), pa.array(values, pa.int8())),
    ],
)
def test_rare_types_of_numbers(make, options, last):
    values = [0, 1] * 100 + [last]
    column = make(values)
    table = (pl.DataFrame if isinstance(column, pl.Series) else pa.table)({"k": column})
    assert_array_equal(dense(table, options), dense({"k": values}, options))


def test_masks_in_structured_arrays_and_in_lists_of_rows():
    structured = np.genfromtxt(io.StringIO("a,b\n1,2\n,3"), delimiter=",", names=True, usemask=True)
    for X in (structured, list(np.ma.masked_equal([[1, 2], [9, 3]], 9))):
        assert dense(X, INDICATOR).tolist() == [[1, 0, 2], [1, 1, 3]]


@pytest.mark.parametrize("dtype", [bool, int, float])
def test_a_sparse_frame_stays_sparse(dtype):
    table = pd.DataFrame({"age": np.arange(N) % 70, "k": (np.arange(N) % 500).astype(str)})
    frame = pd.get_dummies(table, sparse=True, dtype=dtype)
    schema, learned = learn_design(frame, PLAIN)
    assert schema.feature_names == tuple(frame)
    for design in (learned, make_design(frame.iloc[:, ::-1].assign(note="text"), schema)):
        assert len(design.sparse.values) <= 2 * N
        assert_array_equal(design.dense(0, N), pd.get_dummies(table, dtype=dtype).astype(float))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"interactions": [("k_7", "role")], "categorical": ["k_8"]},
        {"formula": "~ . - age + poly(k_9, 1) + k_7:role"},
    ],
)
def test_a_sparse_frame_with_text_stays_sparse(options):
    rng, n_rows = np.random.default_rng(0), 10 * N
    table = pd.DataFrame({"age": rng.normal(40, 9, n_rows), "k": rng.integers(200, size=n_rows)})
    table["role"], labels = rng.choice(["mage", "rogue"], n_rows), rng.random(n_rows) < 0.5
    frame = pd.get_dummies(table, columns=["k"], sparse=True, dtype=float)
    full = pd.get_dummies(table, columns=["k"], dtype=float)
    expected, model = (fl.LogisticRegression(tol=1e-12, **options) for _ in range(2))
    chances = expected.fit(full, labels).predict_proba(full)
    assert peak_bytes(lambda: model.fit(frame, labels)) < full.size * 8 / 4
    assert peak_bytes(lambda: model.predict(frame)) < full.size * 8 / 4
    assert model.terms_ == expected.terms_
    assert_allclose(model.predict_proba(frame.iloc[:, ::-1]), chances, atol=1e-5)
    assert_allclose(expected.predict_proba(frame), chances, atol=1e-12)
    model.save(file := io.StringIO())
    assert_allclose(fl.load(io.StringIO(file.getvalue())).predict_proba(full), chances, atol=1e-5)
    model.fit_batches([(frame[:N], labels[:N]), (frame[N:], labels[N:])])
    assert_allclose(model.predict_proba(full), chances, atol=1e-5)


def test_sparse_columns_that_omit_another_value_than_zero():
    assert dense(pd.DataFrame({"a": pd.arrays.SparseArray([7, 0], fill_value=7)})).tolist() == [
        [7],
        [0],
    ]
    with pytest.raises(ValueError, match="row 1, column 'a'"):
        dense(pd.DataFrame({"a": pd.arrays.SparseArray([7, np.nan])}))


@pytest.mark.parametrize("as_rows", [False, True])
@pytest.mark.parametrize("first", ["a", np.nan])
def test_one_long_text_is_not_padded_into_every_row(first, as_rows):
    texts = [first, "z" * 5000] + ["a"] * N
    X = [[1.0, text] for text in texts] if as_rows else {"text": texts}
    assert peak_bytes(lambda: learn_design(X, INDICATOR._replace(categorical=[-1]))) < 1e6


@pytest.mark.parametrize("view", [np.asarray, np.transpose, lambda X: X[::3, ::2]])
def test_every_float16_is_read_exactly(view):
    X = view(np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(128, 512))
    found = as_reals(X)
    assert found.dtype == np.float32
    assert_array_equal(found, X.astype(np.float32))
    assert_array_equal(np.signbit(found), np.signbit(X))


def test_float16_costs_no_float64_copy():
    X = np.random.default_rng(0).normal(size=(10 * N, 50)).astype(np.float16)
    model, labels = fl.LogisticRegression(), np.resize(y, len(X))
    expected = model.fit(X.astype(float), labels).predict_proba(X.astype(float))
    assert peak_bytes(lambda: model.fit(X, labels)) < 3 * X.nbytes
    assert_allclose(model.predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize("view", [np.asarray, np.asfortranarray, lambda X: X[::-1, ::2]])
@pytest.mark.parametrize("odd", [True, np.float32(0.5), np.int8(3), 2**70, Decimal("1.5")])
def test_arrays_of_objects(view, odd):
    X = view(np.array([[1.5, 2, False], [4, 5.5, odd]], object))
    assert_array_equal(dense(X), X.astype(float))


@pytest.mark.parametrize(
    ("odd", "cause"),
    [("1.5", "text '1.5' at row 1"), (None, "row 1"), (np.timedelta64(1, "D"), "dur")],
)
def test_objects_that_are_no_numbers(odd, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        dense(np.array([[1.5, 2], [4, odd]], object))


@pytest.mark.parametrize("make", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_a_nan_names_the_remedy(make):
    with pytest.raises(ValueError, match=r"row 0.*missing='indicator'"):
        fl.Logit().fit(make(np.r_[np.nan, 1:N][:, None]), y)


@pytest.mark.parametrize("estimator", [fl.LogisticRegression, fl.SGDLogisticRegression])
@pytest.mark.parametrize("leak", [y, 1.0 - y, y.astype(np.float32), np.where(y, "won", "lost")])
def test_a_column_that_equals_y_is_named(estimator, leak):
    X = {"gold": np.arange(N) % 7, "outcome": leak}
    with pytest.warns(fl.SeparationWarning, match="column 'outcome' equals y"):
        estimator().fit(X, np.where(y, "yes", "no"))


def test_many_copies_of_y_cost_no_reading_each(monkeypatch):
    readings, read = [], target_columns.entries_between
    monkeypatch.setattr(
        target_columns, "entries_between", lambda *a: readings.append(1) or read(*a)
    )
    with pytest.warns(fl.SeparationWarning, match="column 0 equals y"):
        fl.LogisticRegression().fit(sparse.csr_array(np.tile(1.0 * y[:, None], 2000)), y)
    assert 0 < len(readings) <= 20


@pytest.mark.parametrize("order", "CF")
def test_only_a_column_that_matches_every_class_and_row_is_named(order):
    labels = np.arange(N) % 3
    X = np.array([labels, labels == 1, labels], float).T.copy(order)
    X[-1, 0] = 0
    with pytest.warns(fl.SeparationWarning, match="column 2 equals y"):
        fl.LogisticRegression().fit(X, labels)
    assert fl.LogisticRegression().fit(X[:, :2], labels).converged_


def fit_whole(X, labels):
    return fl.LogisticRegression().fit(X, labels)


def fit_sorted_batches(X, labels):
    """Each batch holds one class, so every column of labels is constant within it."""
    parts = [np.flatnonzero(labels == each) for each in np.unique(labels)]
    take = X.iloc if isinstance(X, pd.DataFrame) else X
    return fl.LogisticRegression().fit_batches([(take[rows], labels[rows]) for rows in parts])


def fit_dask(X, labels):
    array = pytest.importorskip("dask.array")
    return fit_whole(array.from_array(X, chunks=(7000, -1)), labels)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("fit", "make"),
    [
        (fit_whole, sparse.csr_array),
        (fit_sorted_batches, sparse.csr_array),
        (fit_sorted_batches, np.asarray),
        (fit_sorted_batches, lambda X: pd.DataFrame(X).astype({2: "category"})),
        (fit_dask, np.asarray),
    ],
)
def test_y_is_found_in_sparse_batched_and_dask_input(fit, make, n_classes):
    rng = np.random.default_rng(0)
    labels = rng.integers(n_classes, size=20_000)
    X = np.c_[rng.normal(size=20_000), np.ones(20_000), 1 - labels]
    with pytest.warns(fl.SeparationWarning, match="column '?2'? equals y"):
        fit(make(X), labels)
    X[12_345, 2] = 5  # One row clears the column, though a sample is unlikely to hold it.
    assert fit(make(X), labels).converged_
