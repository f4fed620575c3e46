"""pandas frames give the same design however they are stored, and long ones are not copied."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest

import fastlogit as fl
from fastlogit._data.fit_inputs import learn_design
from fastlogit._data.inputs import TableOptions, make_design

PLAIN = TableOptions()


def stored(values, layout):
    frame = pd.DataFrame(values).add_prefix("c")
    if layout == "by column":
        return pd.concat([frame[[name]].copy() for name in frame], axis=1)
    if layout == "one replaced":
        frame["c5"] = frame["c5"].to_numpy().copy()
    return frame


@pytest.mark.parametrize("layout", ["one array", "by column", "one replaced"])
@pytest.mark.parametrize("n_rows", [1, 40, 6001, 20_001])
@pytest.mark.parametrize("with_text", [False, True])
def test_any_layout(layout, n_rows, with_text):
    values = np.random.default_rng(0).normal(size=(n_rows, 30))
    frame = stored(values, layout)
    if with_text:
        frame["role"] = pd.array(["mage"] * n_rows, "string")
        values = np.c_[values, np.ones(n_rows)]
    schema, learned = learn_design(frame, PLAIN)
    for design in (learned, make_design(frame, schema)):
        np.testing.assert_array_equal(design.dense(0, n_rows), values)
        if n_rows > 6000:
            read = design.columns[7].values if design.matrix is None else design.matrix
            column = frame["c7"].to_numpy()
            is_strided = design.matrix is None and not column.flags.c_contiguous
            assert is_strided or np.shares_memory(read, column)


@pytest.mark.parametrize("n_rows", [1, 3])
@pytest.mark.parametrize(
    "labels", [[1, 1.0], [None, "a"], pd.MultiIndex.from_tuples([("a", "b"), ("a", "")])]
)
def test_labels_that_are_not_text(labels, n_rows):
    frame = pd.DataFrame({"a": [2.5] * n_rows, "b": ["u"] * n_rows})
    frame.columns = pd.Index(labels, object) if isinstance(labels, list) else labels
    assert learn_design(frame, PLAIN)[1].dense(0, n_rows).tolist() == [[2.5, 1]] * n_rows


@pytest.mark.parametrize("other", [np.float64, np.int64])
@pytest.mark.parametrize("dtype", ["category", "Int64", "Float64"])
def test_a_model_of_numbers_reads_any_type_of_them_and_names_a_null(dtype, other):
    schema = learn_design({"a": [1.0], "b": [1.0]}, PLAIN)[0]
    frame = pd.DataFrame({"a": np.array([1, 2], other), "b": pd.Series([3, 4]).astype(dtype)})
    assert make_design(frame, schema).dense(0, 2).tolist() == [[1, 3], [2, 4]]
    frame.loc[1, "b"] = None
    with pytest.raises(ValueError, match=r"missing value .* row 1, column 'b'"):
        make_design(frame, schema)


@pytest.mark.parametrize("dtype", ["float64", "float32", ">f8", "int64", "uint8", "bool"])
@pytest.mark.parametrize("other", ["Float64", "Int64", "boolean", "Sparse[float]", "float16"])
def test_many_columns_of_one_type_beside_another(dtype, other):
    values = np.random.default_rng(0).integers(2, size=(20, 13))
    frame = pd.DataFrame(values.astype(dtype)).add_prefix("c")
    frame["c4"] = pd.Series(values[:, 4]).astype(other)
    np.testing.assert_array_equal(learn_design(frame, PLAIN)[1].dense(0, 20), values)


@pytest.mark.parametrize("missing", ["error", "indicator"])
@pytest.mark.parametrize("n_rows", [1, 6])
def test_a_few_new_rows_are_read_as_in_the_fit(n_rows, missing):
    numbers = np.array([3, 1, 4, 1, 5, 9])
    frame = pd.DataFrame(
        {
            "single": (numbers / 10).astype("float32"),
            "flag": numbers > 2,
            "id": numbers + 2**60,
            "nullable": pd.array(numbers, "Int64"),
            "text": list("abcabc"),
            "category": pd.Categorical(list("uvuvuv"), list("vu")),
            "coded": pd.Categorical(numbers),
            "bin": pd.cut(numbers, [0, 2, 9]),
            "day": pd.Categorical(pd.to_datetime(numbers, unit="D").date),
        }
    )
    if missing == "indicator":
        frame.loc[0, ["single", "nullable", "text", "category", "coded", "bin"]] = None
    schema, design = learn_design(frame, TableOptions(categorical=["id"], missing=missing))
    new = frame[:n_rows].assign(unused=[[1]] * n_rows)
    np.testing.assert_array_equal(make_design(new, schema).dense(0, 6), design.dense(0, n_rows))
    for columns in (list(frame), list(frame)[:-1], ["single", "id"]):
        model = fl.LogisticRegression(categorical=["id"], missing=missing)
        model.fit(frame[columns], [0, 1, 1, 0, 1, 0])
        expected = model.design_matrix(new) @ model.coef_[0] + model.intercept_
        for given in (new, new[columns]):
            np.testing.assert_allclose(model.decision_function(given), expected, atol=1e-14)
    with pytest.raises(TypeError, match="'single' holds dates"):
        model.predict(new.assign(single=pd.Timestamp(5)))


def test_a_wide_frame_of_separate_arrays_becomes_one_matrix():
    values = np.random.default_rng(0).normal(size=(1500, 120))
    design = learn_design(stored(values, "by column"), PLAIN)[1]
    np.testing.assert_array_equal(design.matrix, values)


@pytest.mark.parametrize("missing", ["error", "indicator"])
@pytest.mark.parametrize("in_batches", [False, True])
def test_sparse_columns_are_never_all_dense(missing, in_batches):
    rng, n_rows, width = np.random.default_rng(0), 6000, 100
    values = rng.normal(size=(n_rows, width)) * (rng.random((n_rows, width)) < 0.01)
    values[0, 0] = np.nan if missing == "indicator" else 0
    dense = pd.DataFrame(values).add_prefix("x").assign(kind=np.resize(["a", "b", "c"], n_rows))
    frame = dense.astype({name: pd.SparseDtype(float, 0) for name in dense.columns[:-1]})
    y, weights = rng.random(n_rows) < 0.5, rng.random(n_rows)
    expected = fl.LogisticRegression(missing=missing, tol=1e-13).fit(dense, y, weights)
    model = fl.LogisticRegression(missing=missing, tol=1e-13)
    tracemalloc.start()
    try:
        model.fit_batches([(frame, y, weights)]) if in_batches else model.fit(frame, y, weights)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < values.nbytes / 2
    assert model.terms_ == expected.terms_
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-5)
    if missing == "indicator":  # The mean of a sparse column fills its gap.
        new = dense[:1].assign(x1=np.nan)
        with warnings.catch_warnings(action="ignore"):
            logits = [each.decision_function(new) for each in (model, expected)]
        np.testing.assert_allclose(*logits, atol=1e-6)
