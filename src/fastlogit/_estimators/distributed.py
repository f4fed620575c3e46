"""From Dask collections to a source of rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

from fastlogit._data.inputs import TableOptions
from fastlogit._estimators.batch_reading import Batch, Reader, Scan, scan, settle
from fastlogit._estimators.distributed_inputs import Layout, in_partition, split
from fastlogit._estimators.training import Training
from fastlogit._objective.batches import changed
from fastlogit._objective.partitions import (
    Blocks,
    Numbered,
    Partitions,
    current_scheduler,
    in_order,
)


def read_partitions(arguments: Batch, options: TableOptions, n_threads: int | None) -> Training:
    data, scheduler = split(arguments), current_scheduler()
    groups = scheduler.group(data.partitions())
    starts = data.first_rows()
    handles = []
    for numbers, inputs, worker in groups:
        places = [(number, starts[number]) for number in numbers]
        task = partial(scan_partitions, data.layout, options, places)
        handles.append(scheduler.submit(task, inputs, worker))
    scans = [found for _, found in in_order(scheduler.gather(handles))]
    # Dask already runs a task on each core.
    reader, census = settle(reduce(Scan.followed_by, scans), options, n_threads or 1)
    bounds = list(accumulate((found.survey.n_rows for found in scans), initial=0))
    readers = [
        partial(read_blocks, data.layout, reader, [(at, *bounds[at : at + 2]) for at in numbers])
        for numbers, _, _ in groups
    ]
    return Training(reader.schema, reader.classes, Partitions(scheduler, groups, readers, census))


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
