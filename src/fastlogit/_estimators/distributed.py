"""From Dask collections to a source of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fastlogit._data.inputs import TableOptions
from fastlogit._estimators.batch_reading import Batch, Reader, Scan, scan, settle
from fastlogit._estimators.distributed_inputs import Layout, in_partition, split
from fastlogit._estimators.scalable import Selection
from fastlogit._estimators.training import Training
from fastlogit._sources.batches import changed
from fastlogit._sources.partitions import (
    Blocks,
    Numbered,
    Partitions,
    current_scheduler,
)


def read_partitions(
    arguments: Batch, select: Callable[[Any], Selection], n_threads: int | None
) -> tuple[Training, Selection]:
    X = arguments["X"]
    labels, options, _ = selection = select(getattr(X, "_meta", None))
    data = split(arguments if labels is None else arguments | {"X": X[labels]})
    scheduler = current_scheduler()
    groups = scheduler.group(data.partitions())
    starts = data.first_rows()
    handles = []
    for numbers, inputs, worker in groups:
        places = [(number, starts[number]) for number in numbers]
        task = partial(scan_partitions, data.layout, options, places)
        handles.append(scheduler.submit(task, inputs, worker))
    scans = scheduler.in_turn(handles, groups)
    whole = next(scans)
    bounds = [0, whole.survey.n_rows]
    for found in scans:
        whole = whole.followed_by(found)
        bounds.append(whole.survey.n_rows)
    del handles  # see `Cluster.gather`
    reader, census = settle(whole, options, n_threads or 1)  # Dask runs a task on each core
    readers = [
        partial(read_blocks, data.layout, reader, [(at, *bounds[at : at + 2]) for at in numbers])
        for numbers, _, _ in groups
    ]
    source = Partitions(scheduler, groups, readers, census)
    return Training(reader.schema, reader.classes, source), selection


def scan_partitions(
    layout: Layout,
    options: TableOptions,
    places: Sequence[tuple[int, int | None]],
    inputs: Sequence[Any],
) -> Numbered[Scan]:
    scans = []
    for (number, start), values in zip(places, inputs, strict=True):
        with in_partition(number, start) as first_row:
            scans.append((number, scan(layout.batch(values), options, first_row)))
    return scans


def read_blocks(
    layout: Layout, reader: Reader, places: Sequence[Sequence[int]], inputs: Sequence[Any]
) -> Blocks:
    blocks = []
    for (number, start, stop), values in zip(places, inputs, strict=True):
        if values[0].shape[0] != stop - start:
            raise changed(f"partition {number} had {stop - start} rows, and now has another number")
        if start < stop:
            with in_partition(number, start):
                blocks.append((number, reader.block(layout.batch(values), start)))
    return Blocks(blocks)
