"""What estimators have that need only sums over the rows: fits on batches and on Dask."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

from fastlogit._data.inputs import TableOptions
from fastlogit._estimators.base import LinearClassifier
from fastlogit._estimators.parameters import check_threads
from fastlogit._estimators.training import Training


class Selection(NamedTuple):
    """The columns that a model reads, and its options and fit for a table of those alone."""

    labels: list[Any] | None  # None for all
    options: TableOptions
    fit: Callable[[Training], Any]


class ScalableClassifier(LinearClassifier):
    _batch_keys: ClassVar[tuple[str, ...]] = ("X", "y", "sample_weight", "offset")

    def _fit(self, training: Training) -> Self:
        raise NotImplementedError

    def _check_parameters(self) -> object:
        """Those that need no data, so that a slip shows before the passes of the set-up."""
        return None

    def fit_batches(self, batches: Any) -> Self:
        """The same fit as `fit` on all the rows, holding one batch at a time.

        `batches` is read several times: a list or another re-iterable, or a function that returns
        a fresh iterator. Each batch is (X, y), (X, y, sample_weight), or a dict with the names of
        `fit`'s arguments.
        """
        from fastlogit._estimators.batches import read_batches

        self._check_parameters()
        n_threads = check_threads(self.n_threads)
        training, selection = read_batches(batches, self._batch_keys, self._columns_used, n_threads)
        fitted: Self = selection.fit(training)
        return fitted

    def _fit_dask(self, **arguments: Any) -> Self:
        from fastlogit._estimators.distributed import read_partitions

        self._check_parameters()
        n_threads = check_threads(self.n_threads)
        training, selection = read_partitions(arguments, self._columns_used, n_threads)
        fitted: Self = selection.fit(training)
        return fitted

    def _columns_used(self, X: Any) -> Selection:
        """Given the first batch, or an empty partition."""
        return Selection(None, self._table_options(), self._fit)
