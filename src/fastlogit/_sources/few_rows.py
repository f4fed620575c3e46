"""Predictions for a few rows, in time that does not depend on the size of the model.

The rows become a list of entries, and only the coefficients of those are read. Whatever is wrong
or unusual is left to `Predictor`, so that its errors are the only ones.
"""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._data.arrays import is_dask, is_sparse, sparse_design
from fastlogit._data.inputs import read_table
from fastlogit._data.schema import Schema
from fastlogit._data.table_rows import count_rows, is_small_frame, ready_rows, rows_of
from fastlogit._kernels.entry_logits import entry_logits
from fastlogit._kernels.linalg import to_theta
from fastlogit._kernels.passes import Prediction
from fastlogit._kernels.rows import Rows
from fastlogit._sources.arguments import read_offset, signed_offset
from fastlogit._sources.predict import Output
from fastlogit._typing import Array, Floats

if TYPE_CHECKING:
    from fastlogit._kernels.row_reader import RowReader

# Reading a cell of a table takes about as long as copying this many coefficients, and the fixed
# cost of encoding a table is that of copying `FIXED_COST` of them.
CELL_COST = 20
FIXED_COST = 10_000

Entries: TypeAlias = tuple[Array, Array, Array]  # the values, terms and indptr of CSR
Unseen: TypeAlias = dict[int, dict[Any, None]]  # as `RowReader.read_rows` fills it
# The schema, the classes, and the predictions, which are None if they are not finite.
Few: TypeAlias = "tuple[Schema, Array, Array | None]"


def is_few(X: Any, schema: Schema, n_coefficients: int) -> bool:
    """Whether X is read sooner entry by entry."""
    if schema.is_plain:
        return n_coefficients > FIXED_COST and is_sparse(X) and X.nnz * CELL_COST < n_coefficients
    if type(X) is not dict and type(X) is not list and is_dask(X):
        return False
    n_cells = (count_rows(X) or 0) * schema.n_features
    return 0 < n_cells * CELL_COST < n_coefficients + FIXED_COST or is_small_frame(X, schema)


def read_entries(
    X: Any, schema: Schema, reader: RowReader | None, unseen: Unseen
) -> Entries | None:
    """A plain schema needs no reader. Returns None if X has a fault."""
    try:
        if reader is None:
            design = sparse_design(X)
            design.check_finite()
            return design.sparse if design.n_terms == schema.n_terms else None
        rows = ready_rows(X, schema, count_rows(X) or 0)
        if rows is None:
            rows = rows_of(read_table(X, schema), schema.n_features)
        return reader.read_rows(rows, unseen)
    except (ValueError, TypeError):
        return None


def predict_entries(
    X: Any,
    schema: Schema,
    entries: Entries,
    coefficients: tuple[Floats, Floats, Floats],
    output: Output,
    offset: Any,
    is_centred: bool = False,
) -> Array | None:
    """From (coef, intercept, center), as `entry_logits` has them. None unless all is finite."""
    logits = entry_logits(entries, *coefficients, is_centred)
    n_rows, n_outputs = logits.shape
    if offset is not None:
        check_alignment(X=X, offset=offset)
        offset = read_offset(offset, n_rows, max(2, n_outputs))
    offset = signed_offset(offset, schema)
    return Prediction(Rows(logits), *_identity(n_outputs), output, offset).run(1)


def predict_far_from_zero(
    X: Any,
    schema: Schema,
    entries: Entries,
    coefficients: tuple[Floats, Floats, Floats],
    output: Output,
    offset: Any,
) -> Array | None:
    """`predict_entries` for columns such as timestamps. It reads all the coefficients once."""
    coef, _, center = coefficients
    if schema.is_plain:
        return None
    if np.count_nonzero(center.take(schema.encoding.numeric_terms())) < np.count_nonzero(center):
        return None  # Some row may lack a term that has a centre.
    centred = coef, to_theta(*coefficients)[:: len(center) + 1], center
    return predict_entries(X, schema, entries, centred, output, offset, is_centred=True)


@lru_cache(maxsize=8)
def _identity(n_outputs: int) -> tuple[Floats, Floats]:
    """The centre and θ of a model whose logits are its columns, so that the usual link serves."""
    return np.zeros(n_outputs), np.eye(n_outputs, n_outputs + 1, 1).ravel()
