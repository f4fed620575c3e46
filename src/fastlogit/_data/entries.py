"""The stored values of a design as (row, term, value), whatever its form, and CSR from those."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastlogit._data.design import Column, Design, Factor, Sparse
from fastlogit._kernels.rows import Rows
from fastlogit._kernels.sparsity import nonzeros_by_row
from fastlogit._typing import Floats, Indices, Reals


class Entries(NamedTuple):
    """The rows do not fall. A row may have a term twice, and the values then add up."""

    rows: Indices
    terms: Indices
    values: Reals | None  # None means 1.


class Stored(NamedTuple):
    """The values of a frame's sparse columns; see `sparse_columns.py`."""

    terms: dict[int, int]  # by each column's position
    entries: Entries

    def without(self, column: int) -> Stored:
        if column not in self.terms:
            return self
        (rows, terms, values), others = self.entries, self.terms.copy()
        stays = terms != others.pop(column)
        return Stored(
            others, Entries(rows[stays], terms[stays], None if values is None else values[stays])
        )


def entries_of(part: Column | Factor | Entries, rows: Indices | None = None) -> Entries:
    """`rows` says which row each of a factor's values is in, if they are not simply in order."""
    if isinstance(part, Entries):
        return part
    if isinstance(part, Column):
        n_rows = len(part.values)
        return Entries(np.arange(n_rows), np.full(n_rows, part.term, np.int32), part.values)
    if part.terms.min(initial=0) >= 0:
        return Entries(
            np.arange(len(part.terms)) if rows is None else rows, part.terms, part.values
        )
    held = np.flatnonzero(part.terms >= 0)
    values = None if part.values is None else part.values[held]
    return Entries(held if rows is None else rows[held], part.terms[held], values)


def entries_between(design: Design, start: int, stop: int) -> Entries:
    """Those of the terms `start` to `stop`, which are the terms of one product."""
    if design.matrix is not None:
        return entries_of(Column(start, design.matrix[:, start]))
    if design.sparse is None:
        parts: list[Column | Factor] = [*design.columns, *design.factors]
        return entries_of(next(part for part in parts if part[0] == start))
    values, terms, indptr = design.sparse
    held = np.flatnonzero((start <= terms) & (terms < stop))
    return Entries(np.searchsorted(indptr, held, side="right") - 1, terms[held], values[held])


def gather(parts: Sequence[Entries], n_rows: int) -> Sparse:
    """The CSR matrix of some entries. Within a row, they keep the order of the parts."""
    counts = [np.bincount(part.rows, minlength=n_rows) for part in parts]
    indptr = np.zeros(n_rows + 1, np.int64)
    np.cumsum(sum(counts, np.zeros(n_rows, np.int64)), out=indptr[1:])
    kind: type[np.signedinteger] = np.int32 if indptr[-1] < 2**31 else np.int64
    values, terms, free = np.ones(indptr[-1]), np.empty(indptr[-1], kind), indptr[:-1].copy()
    for part, count in zip(parts, counts, strict=True):
        # An entry goes to its row's first free place, plus its rank among the row's entries.
        places = (free - np.cumsum(count) + count)[part.rows] + np.arange(len(part.rows))
        terms[places] = part.terms
        if part.values is not None:
            values[places] = part.values
        free += count
    return Sparse(values, terms, indptr.astype(kind))


def as_sparse(design: Design) -> Sparse:
    """A design of any form as CSR. One that is CSR already is not copied."""
    if design.sparse is not None:
        return design.sparse
    starts = [each.term for each in design.columns] + [each.start for each in design.factors]
    order = np.argsort(starts) if design.matrix is None else np.arange(design.n_terms)
    values, terms, indptr = nonzeros_by_row(Rows(design), order if design.n_rows else order[:0])
    kind = np.int32 if len(values) < 2**31 else np.int64
    return Sparse(values, terms.astype(kind, copy=False), indptr.astype(kind, copy=False))


def with_terms(design: Design, columns: dict[int, Floats]) -> Design:
    """A design as CSR, with these values in place of some of its terms."""
    values, terms, indptr = as_sparse(design)
    rows = np.arange(design.n_rows).repeat(np.diff(indptr))
    stays = np.flatnonzero(~np.isin(terms[: len(rows)], list(columns)))
    parts = [Entries(rows[stays], terms[stays], values[stays])]
    parts += [entries_of(Column(*each)) for each in columns.items()]
    return design._replace(matrix=None, sparse=gather(parts, design.n_rows), columns=(), factors=())
