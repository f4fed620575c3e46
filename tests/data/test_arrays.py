import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from fastlogit._data.fit_inputs import learn_design
from fastlogit._data.inputs import TableOptions, make_design

PLAIN = TableOptions()
X = np.random.default_rng(0).integers(0, 4, (7, 5)).astype(float)


def unaligned(array):
    buffer = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    buffer[:] = array
    return buffer


@pytest.mark.parametrize(
    "given",
    [
        X.tolist(),
        X.astype(int),
        X > 1,
        X.astype(object),
        X.astype("f2"),
        X.astype(">f8"),
        X.astype(">f4"),
        X[::-1],
        X[:, ::-1],
        X[::2, ::2],
        unaligned(X),
        np.broadcast_to(X[0], (3, 5)),
        np.ma.masked_array(X),
        X.view(np.matrix),
    ],
)
def test_ordinary_arrays(given):
    schema, design = learn_design(given, PLAIN)
    for each in (design, make_design(given, schema)):
        np.testing.assert_array_equal(each.dense(0, 7), np.asarray(given, dtype=float))
        if (matrix := each.matrix) is not None:
            assert type(matrix) is np.ndarray and matrix.flags.aligned and matrix.dtype.isnative
            assert min(matrix.strides) == matrix.itemsize


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_floats_are_not_copied(dtype, tmp_path):
    c, f = X.astype(dtype), np.asfortranarray(X, dtype)
    np.save(tmp_path / "x.npy", c)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for given in (c, f, c[::2], c[:, 1:3], f[:, ::2], f[1:4], mapped):
        assert np.shares_memory(learn_design(given, PLAIN)[1].matrix, given)
    matrix = sp.csr_array(c)
    values, indices, _ = learn_design(matrix, PLAIN)[1].sparse
    assert np.shares_memory(values, matrix.data) and np.shares_memory(indices, matrix.indices)


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        (X[0], ValueError, "Reshape your data"),
        (X[:0], ValueError, "0 sample"),
        (X[:, :0], ValueError, r"0 feature\(s\) \(shape=\(7, 0\)\) while a minimum of 1"),
        (X + 1j, ValueError, "Complex data not supported"),
        ([[1, 2], [3]], ValueError, "same length"),
        ([[1, 2], [3, None]], ValueError, "row 1, column 1"),
        ([[1, 2], [pd.NA, 3]], ValueError, "row 1, column 0"),
        (np.ma.masked_equal([[1.0, 2], [3, 4]], 3), ValueError, "row 1, column 0"),
        ([[1, 2], [3, "a"]], ValueError, "Column 1 .* 'a' at row 1.*categorical="),
        ([[1, {}]], TypeError, "argument must be .* string.* number"),
        (np.zeros((2, 2), "M8[D]"), TypeError, "Column 0 holds dates"),
    ],
)
def test_bad_arrays(given, error, message):
    with pytest.raises(error, match=message):
        learn_design(given, PLAIN)


def test_wrong_width():
    with pytest.raises(ValueError, match="X has 1 features, but Logit is expecting 5 features"):
        make_design(X[:, :1], learn_design(X, PLAIN)[0], "Logit")


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csr_matrix])
@pytest.mark.parametrize("dtype", [float, "f4", int, bool])
def test_sparse_formats(form, kind, dtype):
    design = learn_design(kind(X.astype(dtype)).asformat(form), PLAIN)[1]
    np.testing.assert_array_equal(design.dense(0, 7), X.astype(dtype))


def test_unsorted_duplicate_and_mixed_width_indices():
    matrix = sp.csr_array(([1.0, 2, 4], [2, 0, 2], [0, 3, 3]), shape=(2, 3))
    matrix.indices, matrix.indptr = matrix.indices.astype("i4"), matrix.indptr.astype("i8")
    design = learn_design(matrix, PLAIN)[1]
    assert design.dense(0, 2).tolist() == [[2, 0, 5], [0, 0, 0]]
    assert design.sparse.indices.dtype == design.sparse.indptr.dtype
    assert matrix.indices.tolist() == [2, 0, 2]


@pytest.mark.parametrize("bad", [-1, 99])
@pytest.mark.parametrize(
    ("form", "field"),
    [(form, field) for form in ("csr", "csc", "bsr") for field in ("indices", "indptr")]
    + [("coo", "row"), ("coo", "col")],
)
def test_sparse_indices_out_of_range(form, field, bad):
    matrix = sp.csr_array(X).asformat(form, copy=True)
    getattr(matrix, field)[1] = bad
    with pytest.raises(ValueError, match="malformed"):
        learn_design(matrix, PLAIN)


def test_wide_schema_costs_nothing():
    matrix = sp.csr_array((2, 10**7))
    tracemalloc.start()
    schema, design = learn_design(matrix, PLAIN)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**5 and len(pickle.dumps((schema, design.describe))) < 1000


def test_arrays_and_dicts_need_numpy_alone():
    code = """
import sys
from fastlogit._data import fit_inputs, inputs, labels
fit_inputs.learn_design([[1, 2]], inputs.TableOptions())
fit_inputs.learn_design({"a": [1, 2], "b": ["u", "v"]}, inputs.TableOptions())
labels.encode_labels(["u", "v"], 2)
assert not {"scipy", "pandas", "narwhals", "sklearn", "numpy.ma"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
