"""Keeps the sparse columns of a pandas frame sparse, where the schema is not plain.

One vector of zeros stands in for them all while the other columns are read. Their stored values
then take the place of its terms in the design.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastlogit._data.entries import Entries, Stored
from fastlogit._data.pandas_frames import omits_zeros
from fastlogit._data.schema import Schema
from fastlogit._data.tables import Table
from fastlogit._typing import Floats, Reals


def sparse_positions(table: Table, missing: str) -> list[int]:
    """Those of the columns that are stored without zeros, if they are at least half of all.

    A column with gaps to fill is left out, since it is read as any other.
    """
    if not table.sparse:
        return []
    found = [at for at in range(table.n_columns) if omits_zeros(table.column(at).dtype)]
    if 2 * len(found) < table.n_columns:
        return []
    if missing == "error":
        return found
    return [at for at in found if not np.isnan(table.column(at).sp_values).any()]


def stand_ins(table: Table, positions: Iterable[int]) -> dict[int, Reals]:
    """Each keeps its column's precision, by which aliasing is judged."""
    wide, narrow = np.zeros(table.n_rows), np.zeros(table.n_rows, np.float32)
    return {
        at: narrow if table.column(at).dtype.subtype == np.float32 else wide for at in positions
    }


def weighted_sum(column: Any, weights: Floats | None) -> float:
    values = (
        column.sp_values if weights is None else column.sp_values * weights[column.sp_index.indices]
    )
    with np.errstate(all="ignore"):  # An infinity is reported later, with its row.
        return float(values.sum(dtype=np.float64))


def plain_terms(schema: Schema, positions: list[int]) -> dict[int, int]:
    """By position, the term of each of these columns that the schema uses only as it stands."""
    encoding = schema.encoding
    needed = {each.column for each in encoding.variables[schema.n_features :]}
    needed |= {at for cross in encoding.crosses for each in cross for at in each.variables}
    return {
        at: encoding.main_effects[at].start
        for at in positions
        if at in encoding.main_effects
        and at not in needed
        and encoding.variables[at].kind == "number"
    }


def stored_entries(table: Table, terms: dict[int, int]) -> Stored:
    """Those of some sparse columns, given each one's term by its position."""
    sparse = table.sparse and table.sparse(tuple(terms))
    assert sparse is not None
    rows = np.repeat(np.arange(table.n_rows), np.diff(sparse.indptr))
    return Stored(
        terms, Entries(rows, np.array(list(terms.values()))[sparse.indices], sparse.values)
    )
