"""A fitted model on Dask collections: lazy predictions, and a score."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import numpy as np

from fastlogit._sources.arguments import signed_offset
from fastlogit._sources.dask_arguments import Layout, Split, in_partition, split
from fastlogit._sources.partitions import call_packed, pack
from fastlogit._sources.predict import Output
from fastlogit._sources.predictor import Hits, Predictor


def predict_lazily(predictor: Predictor, X: Any, output: Output, offset: Any) -> Any:
    """A Dask array with X's partitions. For "classes" it holds labels."""
    import dask.array  # Workers import this module too, and are spared that half second.

    if offset is None:  # It is refused now, and not only once the result is computed.
        signed_offset(None, predictor.schema)
    predictor, data = _for_tasks(predictor), split({"X": X, "offset": offset})
    classes = predictor.classes
    function: Callable[..., Any] = partial(predictor.predict, output=output)
    if output == "classes":
        function, empty = predictor.predict_labels, classes[:0]
    else:
        empty = np.empty(0 if output == "logits" and len(classes) == 2 else (0, len(classes)))
    parts = _map(function, data, empty)
    return dask.array.concatenate(
        [
            dask.array.from_delayed(part, (length, *empty.shape[1:]), meta=empty)
            for part, length in zip(parts, data.lengths or [np.nan] * len(parts), strict=True)
        ]
    )


def count_hits(predictor: Predictor, strict: bool, **arguments: Any) -> list[Hits]:
    """`Predictor.count_hits` of each partition that has rows."""
    parts = _map(partial(_for_tasks(predictor).count_hits, strict=strict), split(arguments), None)
    return [hits for hits in dask.compute(*parts) if hits is not None]


def _for_tasks(predictor: Predictor) -> Predictor:
    """Dask already runs a task on each core, and a task does not know where its rows begin."""
    inspect = predictor.inspect and partial(predictor.inspect, counting="from 0 in its partition")
    return predictor._replace(n_threads=predictor.n_threads or 1, inspect=inspect)


def _map(function: Callable[..., Any], data: Split, if_empty: Any) -> list[Any]:
    # One node of the graph, so that the model travels once and not with each task.
    call = dask.delayed(pack(partial(_call, function, data.layout, if_empty)))
    run = dask.delayed(call_packed)
    return [run(call, number, *values) for number, values in enumerate(data.partitions())]


def _call(
    function: Callable[..., Any], layout: Layout, if_empty: Any, number: int, *values: Any
) -> Any:
    with in_partition(number, None):
        batch = layout.batch(values)
        return function(**batch) if values[0].shape[0] else if_empty
