"""Dense arrays and SciPy's sparse matrices, checked and copied only if they must be."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastlogit._data.design import Design, Sparse
from fastlogit._kernels.encode import is_ready_csr, widen_halves
from fastlogit._typing import Array, Reals

LISTS = (list, tuple)
REAL_TYPES = (np.dtype(np.float64), np.dtype(np.float32))


def as_array(values: Any) -> Array:
    """An array in which masked entries are None, and numbers beside text stay numbers."""
    if type(values) is np.ndarray:
        return values
    refuse_dask(values)
    is_list = isinstance(values, LISTS) and len(values) > 0
    if (masked := sys.modules.get("numpy.ma")) is not None:
        if is_list and isinstance(values[0], masked.MaskedArray) and values[0].ndim:
            values, is_list = masked.stack(values), False
        # A structured array's fields keep their own masks, and are read one by one.
        if isinstance(values, masked.MaskedArray) and not values.dtype.names and values.mask.any():
            return np.where(values.mask, None, np.asarray(values))  # type: ignore[call-overload,no-any-return]
    if is_list and _starts_with_text(values):
        # NumPy's own type for text would pad every value to the length of the longest.
        objects = np.array(values, dtype=object)
        if objects.ndim > 1 or not isinstance(values[0], LISTS):  # Else the rows are ragged.
            return objects
    array = np.asarray(values)
    return np.array(values, dtype=object) if is_list and array.dtype.kind in "US" else array


def _starts_with_text(values: Sequence[Any]) -> bool:
    """Whether a list of values or of rows has text, up to its first row without a NaN."""
    for row in values:
        has_nan = False
        for cell in row if isinstance(row, LISTS) else (row,):
            if type(cell) is float:
                has_nan |= cell != cell
            elif type(cell) is not int and isinstance(cell, str | bytes):
                return True
        if not has_nan:
            break
    return False


def is_dask(values: Any) -> bool:
    return type(values).__module__.startswith(("dask.", "dask_"))


def refuse_dask(values: Any) -> None:
    if is_dask(values):
        raise TypeError(
            f"A Dask {type(values).__name__} would have to be collected in memory here; call its "
            "compute() if it fits. LogisticRegression and Logit fit on Dask, if X is a Dask array "
            "or data frame."
        )


def as_reals(array: Array) -> Reals:
    """Numbers as native float32 if they are float32 or float16, and otherwise as float64."""
    if array.dtype in REAL_TYPES:
        return array
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    if array.dtype == np.float16 and array.flags.forc and array.flags.aligned:
        wide = np.empty_like(array, np.float32)
        widen_halves(array.ravel("K").view(np.uint16), wide.ravel("K"))
        return wide
    return array.astype(np.float32 if array.dtype.char in "fe" else np.float64)


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must have 2 dimensions, rows and columns, but its shape is {shape}. Reshape your "
            "data: X.reshape(-1, 1) for one column, X.reshape(1, -1) for one row. From a data "
            "frame, take X[['name']] or X.iloc[[row]]."
        )
    if not shape[1]:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")


def as_matrix(array: Array) -> Reals:
    """Two-dimensional numbers in a layout that the kernels read."""
    array = as_reals(array)
    flags = array.flags
    if flags.aligned and (flags.c_contiguous or flags.f_contiguous):
        return array
    size = array.itemsize
    if flags.aligned and min(array.strides) == size and not max(array.strides) % size:
        return array
    return array.copy(order="K")


def is_sparse(X: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(X))


def sparse_design(X: Any) -> Design:
    check_shape(shape := X.shape)
    n_rows, n_columns = int(shape[0]), int(shape[1])
    # The kernels size their buffers by the rows' lengths, so they get their own copy of `indptr`.
    # Another thread that refills X can then spoil the result, but not the memory.
    if X.format == "csr":
        sparse = Sparse(X.data, X.indices, X.indptr.copy())
        if is_ready_csr(*sparse, n_rows, n_columns):
            return Design(n_rows, n_columns, None, sparse)
    # SciPy's conversions trust the indices too.
    if X.format == "csc":
        _check_compressed(Sparse(X.data, X.indices, X.indptr), n_columns, n_rows, "row")
    elif X.format == "bsr":
        blocks = Sparse(X.data, X.indices, X.indptr)
        _check_compressed(blocks, n_rows // X.blocksize[0], n_columns // X.blocksize[1], "block")
    elif X.format == "coo":
        _check_indices(X.row, n_rows, "row")
        _check_indices(X.col, n_columns, "column")
    X = X.tocsr()
    values, indices, indptr = X.data, X.indices, X.indptr.copy()
    _check_compressed(Sparse(values, indices, indptr), n_rows, n_columns, "column")
    index_type = np.int32 if indices.dtype == indptr.dtype == np.int32 else np.int64
    sparse = Sparse(
        contiguous(as_reals(values[: indptr[-1]])),
        contiguous(indices[: indptr[-1]].astype(index_type, copy=False)),
        indptr.astype(index_type, copy=False),
    )
    return Design(n_rows, n_columns, sparse=sparse)


def contiguous(vector: Array) -> Array:
    flags = vector.flags
    return vector if flags.c_contiguous and flags.aligned else vector.copy()


def _check_compressed(X: Sparse, n_major: int, n_minor: int, minor: str) -> None:
    indptr = X.indptr
    if (
        indptr.shape != (n_major + 1,)
        or indptr[0] != 0
        or indptr[-1] > min(len(X.indices), len(X.values))
        or (indptr[1:] < indptr[:-1]).any()
    ):
        raise ValueError(
            f"The sparse X is malformed: its indptr must hold {n_major + 1} values that rise from "
            "0 to the number of stored entries."
        )
    _check_indices(X.indices[: indptr[-1]], n_minor, minor)


def _check_indices(indices: Array, size: int, axis: str) -> None:
    if indices.dtype not in (np.int32, np.int64):
        indices = indices.astype(np.int64)
    unsigned = indices.view(f"u{indices.itemsize}")  # A negative index then reads as a huge one.
    limit = min(size, 1 << (8 * indices.itemsize - 1))
    if len(indices) and int(unsigned.max()) >= limit:
        entry = int(unsigned.argmax())
        raise ValueError(
            f"The sparse X is malformed: stored entry {entry} has {axis} index {indices[entry]}, "
            f"which is out of range for {size} {axis}s."
        )
