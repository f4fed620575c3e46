"""The design matrix, as the kernels read it: users' own buffers, never a one-hot copy."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.encode import is_within
from fastlogit._typing import Floats, Indices, Reals, Terms

# Its square is 1e280, so a weighted sum of squares has 28 digits of room below float64's 1.8e308.
LARGEST_VALUE = 1e140
VALUES_PER_SCAN = 2**20  # So many stay in the last cache, for the second of two readings.
FLOAT32_EPSILON = 2.0**-23
MISSING_ADVICE = "Fill it, drop the row, or fit with missing='indicator'."


class Sparse(NamedTuple):
    """Contiguous CSR arrays. Indices may be unsorted or repeated; the index arrays share a type."""

    values: Reals
    indices: Indices
    indptr: Indices


class Column(NamedTuple):
    """One numeric term: a contiguous float32 or float64 vector."""

    term: int
    values: Reals


class Factor(NamedTuple):
    """Terms `start` to `stop`, of which a row has at most one."""

    start: int
    stop: int
    terms: Terms  # Each row's term, counted in the whole design, or -1 for none.
    values: Floats | None = None  # What that term holds in each row. None means 1.
    complete: bool = False  # Whether every row holds a 1, so that the terms sum to the intercept.


class Multiples(NamedTuple):
    """Terms `start` to `stop`, which have a table's float32 `column` or its curve as a factor."""

    column: int
    start: int
    stop: int


def _numbered(term: int) -> str:
    return f"column {term}"


class Design(NamedTuple):
    """`n_rows` by `n_terms` numbers, without the intercept, in one of three forms.

    - `matrix`: aligned, native float32 or float64, whose rows or columns are contiguous;
    - `sparse`, which in a fit's own copy of X may leave some terms to `columns`;
    - `columns` and `factors`, which between them hold each term once.

    Values are not scanned in advance: a NaN or an infinity shows in a kernel's sums, and only
    then does `check_finite` look for it.
    """

    n_rows: int
    n_terms: int
    matrix: Reals | None = None
    sparse: Sparse | None = None
    columns: tuple[Column, ...] = ()
    factors: tuple[Factor, ...] = ()
    describe: Callable[[int], str] = _numbered  # Names a term's column in errors. It must pickle.
    first_row: int = 0  # Where this batch or partition starts in the whole data, for errors.
    copied_epsilons: Floats | None = None  # Those of the design that this one is an exact copy of.
    multiples: tuple[
        Multiples, ...
    ] = ()  # They share their column's rounding, whatever their type.

    def holds_float32(self) -> bool:
        return bool(self.multiples or (self.epsilons() >= FLOAT32_EPSILON).any())

    def narrowed(self, terms: Indices) -> Design:
        """For a design of only these rising terms. The caller must still replace the values."""
        epsilons = None if self.copied_epsilons is None else self.copied_epsilons[terms]
        multiples = [
            Multiples(at, *terms.searchsorted(ends).tolist()) for at, *ends in self.multiples
        ]
        return self._replace(n_terms=len(terms), copied_epsilons=epsilons, multiples=(*multiples,))

    def epsilons(self) -> Floats:
        """The relative precision of each term's values, as the user gave them."""
        if self.copied_epsilons is not None:
            return self.copied_epsilons
        epsilons = np.full(self.n_terms, np.finfo(np.float64).eps)
        values = self.matrix if self.sparse is None else self.sparse.values
        if values is not None:
            epsilons[:] = np.finfo(values.dtype).eps
        for column in self.columns:
            epsilons[column.term] = np.finfo(column.values.dtype).eps
        return epsilons

    def dense(self, start: int, stop: int) -> Floats:
        """Rows `start` to `stop` as a new float64 matrix."""
        stop = min(stop, self.n_rows)
        if self.matrix is not None:
            return np.array(self.matrix[start:stop], dtype=np.float64)
        out = np.zeros((stop - start, self.n_terms))
        if self.sparse is not None:
            values, indices, indptr = self.sparse
            stored = slice(indptr[start], indptr[stop])
            rows = np.repeat(np.arange(stop - start), np.diff(indptr[start : stop + 1]))
            np.add.at(out, (rows, indices[stored]), values[stored])
        for column in self.columns:
            out[:, column.term] = column.values[start:stop]
        for factor in self.factors:
            rows = np.flatnonzero(factor.terms[start:stop] >= 0)
            held = 1.0 if factor.values is None else factor.values[start + rows]
            out[rows, factor.terms[start + rows]] = held
        return out

    def check_finite(self) -> None:
        """Raise an error naming the first value that is NaN, infinite or too large to square."""
        found = min(self._bad_values(), default=None)
        if found is None:
            return
        row, term, value = found
        place = f"row {self.first_row + row}, {self.describe(term)} (counting from 0)"
        if np.isfinite(value):
            raise ValueError(f"X holds {value:g} at {place}; the limit is {LARGEST_VALUE:g}.")
        if np.isinf(value):
            raise ValueError(f"X contains infinity at {place}.")
        remedy = "Fill it, or drop the row." if self.sparse and not self.columns else MISSING_ADVICE
        raise ValueError(f"X contains NaN at {place}. {remedy}")

    def _bad_values(self) -> list[tuple[int, int, float]]:
        found = []
        if self.matrix is not None and (at := _first_bad(self.matrix)):
            found.append((at[0], at[1], float(self.matrix[at])))
        if self.sparse is not None:
            values, indices, indptr = self.sparse
            if at := _first_bad(values[: indptr[-1]]):
                row = int(np.searchsorted(indptr, at[0], side="right")) - 1
                found.append((row, int(indices[at]), float(values[at])))
        for column in self.columns:
            if at := _first_bad(column.values):
                found.append((at[0], column.term, float(column.values[at])))
        for factor in self.factors:
            if factor.values is not None and (at := _first_bad(factor.values)):
                found.append((at[0], factor.start, float(factor.values[at])))
        return found


def _first_bad(values: Reals) -> tuple[int, ...] | None:
    if is_within(values, LARGEST_VALUE):
        return None
    step, limit = max(1, VALUES_PER_SCAN // max(1, values[:1].size)), np.float64(LARGEST_VALUE)
    for start in range(0, len(values), step):
        part = values[start : start + step]
        if part.size and not -limit <= part.min() <= part.max() <= limit:
            bad = ~(np.abs(part) <= limit)
            first = np.unravel_index(bad.argmax(), bad.shape)
            return (start + int(first[0]), *map(int, first[1:]))
    return None


def describe_among(describe: Callable[[int], str], terms: Indices, term: int) -> str:
    """The `describe` of a design whose terms stand for these `terms` of another."""
    return describe(int(terms[term]))
