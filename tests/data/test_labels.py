import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastlogit._data.labels import encode_known, encode_labels
from fastlogit._data.vectors import as_row_values, as_weights, encode_groups
from fastlogit._kernels.encode import factorize, recode, used_codes

DTYPES = ["?", "i1", "u1", "i2", "i4", ">i4", "i8", "u8", "f2", "f4", "f8", "U1", "U5", "S3", "O"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n_classes", [1, 2, 3, 120])
def test_labels_match_a_sort(dtype, n_classes):
    y = np.random.default_rng(n_classes).integers(0, n_classes, 10_000).astype(dtype)
    for labels in (y, y[::-3], np.sort(y)):
        expected, inverse = np.unique(labels, return_inverse=True)
        classes, codes = encode_labels(labels[:, None], len(labels))
        np.testing.assert_array_equal(classes, expected)
        np.testing.assert_array_equal(codes, inverse)
        np.testing.assert_array_equal(encode_known(labels, classes, len(labels)), inverse)
        assert codes.dtype == np.int32 and codes.flags.c_contiguous
        assert dtype == "O" or classes.dtype.kind == y.dtype.kind


@pytest.mark.parametrize("pair", [(-1, 1), (1.0, 2.0), (False, True), ("no", "yes")])
@pytest.mark.parametrize(
    "make",
    [
        list,
        pd.Series,
        pd.array,
        pd.Index,
        pd.Categorical,
        pd.DataFrame,
        pl.Series,
        pl.DataFrame,
        pa.array,
        lambda values: pa.chunked_array([values]),
    ],
)
def test_label_containers(pair, make):
    classes, codes = encode_labels(make([pair[1], pair[0], pair[1]]), 3)
    assert classes.tolist() == list(pair) and codes.tolist() == [1, 0, 1]
    with pytest.raises(ValueError, match=r"missing value.* row 1"):
        encode_labels(make([pair[1], None, pair[0]]), 3)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y to be passed"),
        ([0, 1], "y has 2 rows, but X has 3"),
        (np.eye(3), "1d array"),
        ([0, 1, np.nan], "NaN.* row 2"),
        ([0, 0, np.inf], "infinity.* row 2"),
        ([0, 0.5, 0], "continuous.* row 1"),
        ([0, 1, "1"], "Unknown label type"),
        (["0", "1", "NA"], "'NA' at row 2.*missing"),
        (["yes", "", "no"], "'' at row 1.*missing"),
        (["yes", "Yes", "no"], "'Yes' at row 1"),
        (["0", "oops", "1"], "stray 'oops' at row 1"),
        (["0", "1", "０"], "spelt two ways"),
        ([0, 1, 1j], "Complex data"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(ValueError, match=message):
        encode_labels(y, 3)


def test_class_limit_and_unknown_labels():
    with pytest.raises(ValueError, match=r"limit of 1,000.* row 1000"):
        encode_labels(np.arange(200_000), 200_000)
    with pytest.raises(ValueError, match="2 at row 1"):
        encode_known([0, 2], np.array([0, 1]), 2)
    assert encode_known([5, 9], np.array([1.0, 5, 9]), 2).tolist() == [1, 2]
    assert encode_labels([0.0, -0.0, 1, 2], 4)[1].tolist() == [0, 0, 1, 2]


def test_row_values():
    assert as_weights(None, 2) is None
    for given in ([2, 2], 2, pl.Series([2, 2]), np.full((2, 1), 2, "f4"), pd.array([2, 2])):
        weights = as_weights(given, 2)
        assert weights.tolist() == [2, 2] and weights.dtype == float and weights.flags.c_contiguous
    for given, message in [([1, -1], "negative"), ([1, None], "missing"), ([1, "a"], "text")]:
        with pytest.raises(ValueError, match=f"sample_weight.*{message}.* row 1"):
            as_weights(given, 2)
    with pytest.raises(ValueError, match="offset contains infinity at row 1"):
        as_row_values([-1, -np.inf], 2, "offset")


def test_groups():
    days = np.array([5, 1, 5], "M8[D]")
    for groups in (["b", "a", "b"], [0.0, 0.5, -0.0], days, pl.Series(days), pd.Series(days)):
        count, codes = encode_groups(groups, 3)
        assert count == 2 and codes[0] == codes[2] == 1 - codes[1]


@pytest.mark.parametrize("dtype", ["i2", "i4", "i8", "S7", "U3", "U11", "O"])
def test_factorize_many_values(dtype):
    values = np.random.default_rng(1).integers(0, 30_000, 50_000).astype(dtype)
    codes, first_rows = factorize(values)
    np.testing.assert_array_equal(values[first_rows][codes], values)
    np.testing.assert_array_equal(first_rows, np.sort(np.unique(values, return_index=True)[1]))


def test_codes_out_of_range_take_the_last_entry():
    codes = np.array([1, -1, 99, -5], np.int8)
    assert recode(codes, 2, np.arange(3), [7, 8, 9]).tolist() == [8, 9, 9, 9]
    assert used_codes(codes, 2).tolist() == [1, 2]


@pytest.mark.parametrize("labels", [[0, 5, 999], [1, 2, 1000], [-1, 0, 1], [7]])
@pytest.mark.parametrize("dtype", ["i4", "i8", "f4", "f8"])
def test_whole_labels_with_gaps(labels, dtype):
    y = np.random.default_rng(0).choice(labels, 50).astype(dtype)
    classes, codes = encode_labels(y, 50)
    assert classes.tolist() == labels and classes.dtype == dtype
    np.testing.assert_array_equal(classes[codes], y)


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8"])
@pytest.mark.parametrize("last", [0, 3, -1, 4, 127, -128])
def test_a_late_code_out_of_range_is_a_null(dtype, last):
    codes = np.r_[np.arange(10_000) % 4, last].astype(dtype)
    expected = np.where((codes >= 0) & (codes < 4), codes, 4)
    np.testing.assert_array_equal(used_codes(codes, 4), np.unique(expected))
    table = np.array([5, 6, 7, 8, -1])
    np.testing.assert_array_equal(recode(codes, 4, np.arange(5), table), table[expected])


@pytest.mark.parametrize(
    "y", [["no", "yes", "yes", "Total"], [0, 1, 1, 1, 3], [0] + [1] * 1200 + [1200]]
)
def test_a_row_of_totals_is_no_class(y):
    with pytest.raises(ValueError, match=f"row {len(y) - 1} .* row of totals"):
        encode_labels(y, len(y))
    assert len(encode_labels(pd.Categorical(y), len(y))[0]) == 3
    assert len(encode_labels([*y, y[-1]], len(y) + 1)[0]) == 3


@pytest.mark.parametrize("error", ["#REF!", "#DIV/0!"])
def test_a_spreadsheet_error_is_no_class_beside_words(error):
    y = ["no", "yes", error, "yes"]
    with pytest.raises(ValueError, match=r"row 2 .* missing value"):
        encode_labels(y, 4)
    assert len(encode_labels(pd.Categorical(y), 4)[0]) == 3
