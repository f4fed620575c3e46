"""A pandas frame, read through its public API with as few calls as possible.

The calls are slow beside a small prediction. With pandas 3.1, listing the types takes about 25 µs,
one column 15 µs, and a selection of columns 130 µs, while one cell or a view of a frame that is
stored as one array takes 2 µs. Half the time of a column or a selection goes to its labels, and a
view of the frame that has numbers for labels takes 20 µs. Converting a whole frame takes about
3 µs for each array that it is stored in, plus 1 ns for each number. The constants below follow from
those times.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cached_property, lru_cache
from numbers import Number
from typing import Any

import numpy as np

from fastlogit._data.arrays import as_reals, contiguous
from fastlogit._data.columns import pandas_list
from fastlogit._data.design import Sparse
from fastlogit._kernels.encode import objects_as_floats
from fastlogit._typing import Array, Reals

FEWEST_SELECTED = 10  # Fewer columns are read sooner one by one than as a selection.
MOST_ITERATED = 18  # So many are read sooner in one loop than by their types and a selection.
FEWEST_NUMBERED = 4  # Fewer columns do not repay a view that has numbers for labels.
FEWEST_VIEWED = 24  # The same for a long frame, whose view takes two selections.
MOST_TRIED_VALUES = 2048  # Converting more in vain, to objects, costs more than listing the types.
# Within these limits, columns are read sooner as one copy, of up to 32 MB, than one by one.
MOST_COPIED_ROWS, MOST_COPIED_VALUES = 6000, 2**22
# All of these are read as float64.
WIDENED_TYPES = {type(np.dtype(code)) for code in "?d" + np.typecodes["AllInteger"]}


class PandasFrame:
    """Gives a `Table` its `block`, `numbers` and `column`."""

    def __init__(self, frame: Any, is_mixed: bool = False) -> None:
        """A narrow frame that `is_mixed` will be read by columns, which then show their types."""
        self.frame = frame
        self.labels: list[Any] = pandas_list(frame.columns)
        self.shape = (len(frame), len(self.labels))
        self.columns: dict[int, Any] = {}  # those that have been read
        if is_mixed and len(self.labels) <= MOST_ITERATED:
            self._read_all()
            self.dtypes = [each.dtype for each in self.columns.values()]

    def _read_all(self) -> None:
        items = (self.frame if self.shape[1] < FEWEST_NUMBERED else self.numbered).items()
        self.columns = {at: _values(series) for at, (_, series) in enumerate(items)}

    @cached_property
    def numbered(self) -> Any:
        """A view of the frame whose labels are the columns' positions."""
        view = self.frame.copy(deep=False)
        view.columns = _range_index(self.shape[1])
        return view

    @cached_property
    def dtypes(self) -> list[Any]:
        dtypes: list[Any] = self.frame.dtypes.tolist()
        return dtypes

    def block(self, expect_numbers: bool) -> Array | None:
        """All the columns as one matrix of numbers, if that is a view or a small copy.

        A model that takes only numbers reads a categorical of numbers as numbers too. So with
        `expect_numbers`, a tiny frame is converted without a look at its types.
        """
        if expect_numbers and self.shape[0] * self.shape[1] <= MOST_TRIED_VALUES:
            with np.errstate(invalid="ignore"):  # pandas may cast a null to an integer.
                cells = self.frame.to_numpy()
            # Booleans beside numbers make objects.
            matrix = objects_as_floats(cells, False) if cells.dtype.kind == "O" else cells
            # A NaN may have been a null, which reading by columns reports as such.
            if matrix is not None and matrix.dtype.kind == "f" and not np.isnan(matrix).any():
                return matrix
        types = set(map(type, self.dtypes))
        if len(types) == 1 and _is_numeric(self.dtypes[0]):
            is_copied = self._suits_copy(self.shape[1])
            return self.frame.to_numpy() if is_copied else self._view(0, self.shape[1])
        is_copied = types <= WIDENED_TYPES and self._suits_copy(self.shape[1])
        return self.frame.to_numpy(np.float64) if is_copied else None

    def _suits_copy(self, n_columns: int) -> bool:
        n_rows = self.shape[0]
        return 0 < n_rows <= MOST_COPIED_ROWS and n_rows * n_columns <= MOST_COPIED_VALUES

    def numbers(self) -> dict[int, Reals]:
        """By position, the columns of NumPy's numeric types, as the kernels read them."""
        is_unread = not self.columns and self.shape[1] <= MOST_ITERATED
        if is_unread and 2 * sum(map(_is_numeric, self.dtypes)) >= self.shape[1]:
            self._read_all()
        if len(self.columns) == self.shape[1]:
            numeric = (pair for pair in self.columns.items() if _is_numeric(pair[1].dtype))
            return {at: contiguous(as_reals(values)) for at, values in numeric}
        types = list(map(type, self.dtypes))
        kinds = {
            kind
            for kind, dtype in dict(zip(types, self.dtypes, strict=True)).items()
            if _is_numeric(dtype)
        }
        groups = [{kind} for kind in kinds]
        if self._suits_copy(len(types)):  # One copy can take all the types that become float64.
            groups = [kinds & WIDENED_TYPES, *({kind} for kind in kinds - WIDENED_TYPES)]
        found: dict[int, Reals] = {}
        for group in groups:
            positions = [at for at, kind in enumerate(types) if kind in group]
            if len(positions) < FEWEST_SELECTED or (matrix := self._select(positions)) is None:
                found |= {at: contiguous(as_reals(self.column(at))) for at in positions}
                continue
            columns = as_reals(matrix.T)
            if columns.strides[1] != columns.itemsize or not columns.flags.aligned:
                columns = columns.copy()
            found.update(zip(positions, columns, strict=True))
        return found

    def column(self, position: int) -> Any:
        """A NumPy array or a pandas extension array. Neither has an index."""
        if position not in self.columns:
            # Labels that are not text may be equal, as 1 and 1.0 are.
            label = self.labels[position]
            is_first = not (self.columns or "numbered" in vars(self))
            is_by_name = type(label) is str and (is_first or self.shape[1] < FEWEST_NUMBERED)
            series = self.frame[label] if is_by_name else self.numbered[position]
            self.columns[position] = _values(series)
        return self.columns[position]

    def has_sparse_columns(self) -> bool:
        return sys.modules["pandas"].SparseDtype in map(type, self.dtypes)

    def sparse(self, positions: Sequence[int]) -> Sparse | None:
        """Some columns as CSR, if all are numbers and at least half are stored without zeros."""
        dtypes = [self.dtypes[at] for at in positions]
        are_sparse = list(map(omits_zeros, dtypes))
        if 2 * sum(are_sparse) < len(dtypes) or not all(
            omits or _is_numeric(each) for omits, each in zip(are_sparse, dtypes, strict=True)
        ):
            return None
        rows, values = [], []
        for at, omits in zip(positions, are_sparse, strict=True):
            column = self.column(at)
            rows.append(column.sp_index.indices if omits else np.flatnonzero(column))
            values.append(column.sp_values if omits else column[rows[-1]])
        terms = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        all_rows = np.concatenate(rows)
        order = np.argsort(all_rows, kind="stable")
        indptr = np.zeros(self.shape[0] + 1, terms.dtype)
        np.cumsum(np.bincount(all_rows, minlength=self.shape[0]), out=indptr[1:])
        # float32 stays so, since aliasing is judged by the rounding of the values as they came.
        kind: Any = np.float32 if all(each.dtype == np.float32 for each in values) else np.float64
        return Sparse(np.concatenate(values, dtype=kind)[order], terms[order], indptr)

    def _select(self, positions: list[int]) -> Array | None:
        """All the columns of some types as a matrix, if that is a view or a small copy."""
        if self._suits_copy(len(self.labels)):
            # `take` would fail on big-endian columns. This also selects a type's nullable variants.
            scalars = {dtype.type for dtype in set(map(self.dtypes.__getitem__, positions))}
            selected = self.numbered.select_dtypes(scalars)
            if selected.shape[1] != len(positions):
                return None
            return selected.to_numpy(np.float64 if len(scalars) > 1 else None)  # type: ignore[no-any-return]
        start, stop = positions[0], positions[-1] + 1
        return self._view(start, stop) if stop - start == len(positions) >= FEWEST_VIEWED else None

    def _view(self, start: int, stop: int) -> Array | None:
        """Adjacent columns of one type as a matrix, or None if that would be a copy.

        pandas does not say how it stores a frame, so the conversion is tried on the first row.
        """
        first_column = self.column(start)
        if first_column.base is not self.column(stop - 1).base:  # This test is the cheaper one.
            return None
        is_whole = stop - start == self.shape[1]
        first_row = self.frame.iloc[:1] if is_whole else self.frame.iloc[:1, start:stop]
        if not np.may_share_memory(first_row.to_numpy(), first_column):
            return None
        matrix: Array = (self.frame if is_whole else self.frame.iloc[:, start:stop]).to_numpy()
        return matrix


@lru_cache(maxsize=32)
def _range_index(length: int) -> Any:
    return sys.modules["pandas"].RangeIndex(length)


def _values(series: Any) -> Any:
    """`values` would convert some of pandas' own types, and warns of that since pandas 3.1."""
    return series.values if isinstance(series.dtype, np.dtype) else series.array


def omits_zeros(dtype: Any) -> bool:
    """Whether a column of this type is numbers, and stores only those that are not zero."""
    return (
        isinstance(dtype, sys.modules["pandas"].SparseDtype)
        and _is_numeric(dtype.subtype)
        and isinstance(dtype.fill_value, Number | np.bool)  # It may be pd.NA.
        and bool(dtype.fill_value == 0)
    )


def _is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"
