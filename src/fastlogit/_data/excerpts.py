"""Copies of some of a design's rows, and one design made of several such copies."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastlogit._data.design import Column, Design, Sparse
from fastlogit._data.entries import Entries, as_sparse, gather
from fastlogit._typing import Array, Indices


def arrays_of(design: Design) -> list[Array]:
    found: list[Array | None] = [design.matrix, *(design.sparse or ())]
    found += [column.values for column in design.columns]
    found += [array for factor in design.factors for array in (factor.terms, factor.values)]
    return [array for array in found if array is not None]


def take_rows(design: Design, rows: Indices) -> Design:
    """A copy of some rows. Columns without factors become a matrix."""
    taken = Design(len(rows), design.n_terms, describe=design.describe)
    if design.matrix is not None:
        # `take` is quicker, but it would first copy the whole of a matrix in any other layout.
        matrix = design.matrix
        return taken._replace(
            matrix=matrix.take(rows, axis=0) if matrix.flags.c_contiguous else matrix[rows]
        )
    taken = taken._replace(columns=tuple(Column(at, values[rows]) for at, values in design.columns))
    if design.sparse is not None:
        values, indices, indptr = design.sparse
        lengths = indptr[rows + 1] - indptr[rows]
        ends = _indptr(lengths)
        stored = np.arange(ends[-1]) + np.repeat(indptr[rows] - ends[:-1], lengths)
        return taken._replace(sparse=Sparse(values[stored], indices[stored].astype(np.int64), ends))
    taken = taken._replace(
        factors=tuple(
            each._replace(
                terms=each.terms[rows], values=None if each.values is None else each.values[rows]
            )
            for each in design.factors
        ),
    )
    if taken.factors:
        return taken
    return taken._replace(matrix=taken.dense(0, len(rows)), columns=())


def row_differences(design: Design, rows: Indices, others: Indices) -> Design:
    """Some rows less as many others. Both keep their own entries, so that nothing is rounded."""
    parts = []
    for sign, chosen in ((1.0, rows), (-1.0, others)):
        values, terms, indptr = as_sparse(take_rows(design, chosen))
        parts.append(Entries(np.arange(len(rows)).repeat(np.diff(indptr)), terms, sign * values))
    return Design(len(rows), design.n_terms, sparse=gather(parts, len(rows)))


def join_rows(designs: Sequence[Design]) -> Design:
    """The designs' rows, one after another. They come from `take_rows` and share a schema."""
    first = designs[0]
    joined = Design(sum(each.n_rows for each in designs), first.n_terms, describe=first.describe)
    if any(each.sparse is not None for each in designs):
        values, indices, indptrs = zip(*map(as_sparse, designs), strict=True)
        ends = _indptr(np.concatenate([np.diff(indptr) for indptr in indptrs]))
        return joined._replace(sparse=Sparse(np.concatenate(values), np.concatenate(indices), ends))
    arrays = map(np.concatenate, zip(*map(arrays_of, designs), strict=True))
    if first.matrix is not None:
        return joined._replace(matrix=next(arrays))
    return joined._replace(
        columns=tuple(Column(column.term, next(arrays)) for column in first.columns),
        factors=tuple(
            each._replace(terms=next(arrays), values=None if each.values is None else next(arrays))
            for each in first.factors
        ),
    )


def _indptr(lengths: Indices) -> Indices:
    ends = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=ends[1:])
    return ends
