"""Picks the reader that suits the data. Those of batches and Dask are loaded only if needed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastlogit._data.arrays import is_dask
from fastlogit._sources.arguments import Arguments
from fastlogit._sources.training import ReadOptions, Training, read_in_memory


def read_training(arguments: Arguments, options: ReadOptions) -> Training:
    """From the arguments of `fit`, which are in memory or are Dask collections."""
    if type(arguments.X) is np.ndarray or not is_dask(arguments.X):
        return read_in_memory(arguments, options)
    _refuse_absorbed(options)
    from fastlogit._sources.dask_training import read_partitions

    return read_partitions(arguments, options)


def read_batch_training(batches: Any, names: Sequence[str], options: ReadOptions) -> Training:
    """From the argument of `fit_batches`. `names` are the arguments that a batch may have."""
    _refuse_absorbed(options)
    from fastlogit._sources.batch_training import read_batches

    return read_batches(batches, names, options)


def _refuse_absorbed(options: ReadOptions) -> None:
    if options.absorbs:
        raise TypeError(
            "Absorbed effects need the rows in memory, not in batches or in Dask, since each step "
            "reads a group's rows together. List those columns in categorical= instead."
        )
