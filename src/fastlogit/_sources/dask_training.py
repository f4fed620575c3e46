"""From Dask collections to a source of rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from fastlogit._data.inputs import TableOptions, read_table
from fastlogit._data.schema import Schema
from fastlogit._data.variables import ReadColumns
from fastlogit._sources.arguments import Arguments
from fastlogit._sources.batches import changed
from fastlogit._sources.dask_arguments import Layout, in_partition, split
from fastlogit._sources.partitions import (
    Blocks,
    Numbered,
    Partitions,
    current_scheduler,
)
from fastlogit._sources.response import response_of, with_response
from fastlogit._sources.scan import Reader, Scan, scan, settle
from fastlogit._sources.training import ReadOptions, Training


def read_partitions(arguments: Arguments, options: ReadOptions) -> Training:
    arguments = with_response(arguments, response_of(options.table.formula))
    # A Dask frame keeps an empty pandas frame with its columns as `_meta`.
    labels, options = options.columns_needed(getattr(arguments.X, "_meta", None))
    if labels is not None:
        arguments = arguments._replace(X=arguments.X[labels])
    data = split(arguments._asdict())
    scheduler = current_scheduler()
    groups = scheduler.group(data.partitions())
    starts = data.first_rows()
    handles = []
    for numbers, inputs, worker in groups:
        places = [(number, starts[number]) for number in numbers]
        task = partial(scan_partitions, data.layout, options.table, places)
        handles.append(scheduler.submit(task, inputs, worker))
    scans = scheduler.in_turn(handles, groups)
    whole = next(scans)
    bounds = [0, whole.survey.n_rows]
    for found in scans:
        whole = whole.followed_by(found)
        bounds.append(whole.survey.n_rows)
    del handles  # see `Cluster.gather`
    spans = [[(at, *bounds[at : at + 2]) for at in numbers] for numbers, _, _ in groups]

    def visit(schema: Schema, task: Callable[[ReadColumns], Any]) -> Iterator[Any]:
        handles = [
            scheduler.submit(partial(visit_partitions, data.layout, schema, task, each), *group[1:])
            for each, group in zip(spans, groups, strict=True)
        ]
        return (found for found in scheduler.in_turn(handles, groups) if found is not None)

    # Dask already runs a task on each core.
    reader, census = settle(whole, options.table, options.n_threads or 1, visit)
    readers = [partial(read_blocks, data.layout, reader, each) for each in spans]
    source = Partitions(scheduler, groups, readers, census)
    return reader.training(whole, source, options.features)


def scan_partitions(
    layout: Layout,
    options: TableOptions,
    places: Sequence[tuple[int, int | None]],
    inputs: Sequence[Any],
) -> Numbered[Scan]:
    scans = []
    for (number, start), values in zip(places, inputs, strict=True):
        with in_partition(number, start) as first_row:
            scans.append((number, scan(Arguments(**layout.batch(values)), options, first_row)))
    return scans


def visit_partitions(
    layout: Layout,
    schema: Schema,
    task: Callable[[ReadColumns], Any],
    places: Sequence[Sequence[int]],
    inputs: Sequence[Any],
) -> Numbered[Any]:
    """What the task gives for each partition, or None for one without rows."""
    results = []
    for (number, start, stop), values in zip(places, inputs, strict=True):
        with in_partition(number, start):
            X = layout.batch(values)["X"]
            found = task(read_table(X, schema, "fit", start)) if start < stop else None
        results.append((number, found))
    return results


def read_blocks(
    layout: Layout, reader: Reader, places: Sequence[Sequence[int]], inputs: Sequence[Any]
) -> Blocks:
    blocks = []
    for (number, start, stop), values in zip(places, inputs, strict=True):
        if values[0].shape[0] != stop - start:
            raise changed(f"partition {number} had {stop - start} rows, and now has another number")
        if start < stop:
            with in_partition(number, start):
                blocks.append((number, reader.block(Arguments(**layout.batch(values)), start)))
    return Blocks(blocks)
