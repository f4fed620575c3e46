"""Rows in Dask's partitions. Tasks are pure, so Dask can run any of them again, anywhere.

A task costs Dask about as much as a pass over 100,000 rows, so partitions that one worker holds
share a task. Their sums still come apart, and are added in the order of the partitions' numbers:
the bits of a result do not depend on where anything ran.
"""

from __future__ import annotations

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import partial, reduce
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias, TypeVar
from uuid import uuid4
from zlib import crc32

import cloudpickle
import dask
import numpy as np

from fastlogit._data.excerpts import arrays_of
from fastlogit._sources.batches import BYTE_COST, changed
from fastlogit._sources.pieces import (
    Census,
    Pieces,
    add_totals,
    draw,
    join,
    outline_of,
    row_arrays,
)
from fastlogit._sources.source import Block, Source, Totals
from fastlogit._typing import Array, Floats

T = TypeVar("T")
Numbered: TypeAlias = list[tuple[int, T]]
Handle: TypeAlias = Any  # of a task's result: a future, or a delayed value

FAN_IN = 32  # the most results that one task, or the client, adds up
MOST_TASK_BYTES = 2**28
MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, the usual multiplier of a hash
ROUND_COST, PARTITION_COST = 3e8, 2e6  # in the units of `row_cost`


class Group(NamedTuple):
    """The partitions that share a task. Their numbers have one quotient by `FAN_IN`."""

    numbers: list[int]
    inputs: list[Any]  # for each partition, a handle for each collection
    worker: str | None = None  # which holds them now

    @property
    def run(self) -> int:
        return self.numbers[0] // FAN_IN


class Local:
    """Dask's own schedulers have nowhere to keep rows but this process, so each pass reads anew."""

    keeps_rows = False

    def group(self, partitions: Sequence[Sequence[Handle]]) -> list[Group]:
        return [Group([number], [list(each)]) for number, each in enumerate(partitions)]

    def submit(
        self, function: Callable[..., Any], argument: Any, near: str | None = None
    ) -> Handle:
        return dask.delayed(function, name="fastlogit", traverse=False)(argument)

    def map(self, function: Callable[..., Any], arguments: Sequence[Any]) -> list[Handle]:
        return [self.submit(function, argument) for argument in arguments]

    def gather(self, handles: Sequence[Handle]) -> list[Any]:
        return list(dask.compute(*handles, optimize_graph=False))

    def in_turn(self, handles: Sequence[Handle], groups: Sequence[Group]) -> Iterator[Any]:
        """Each partition's result, from each group's task."""
        return (result for _, result in in_order(self.gather(handles)))

    def keep(self, handle: Handle) -> Source:
        blocks: Blocks = self.gather([handle])[0]
        return blocks.numbered[0][1]


class Cluster(Local):
    """A `distributed` client, whose workers keep the validated blocks."""

    keeps_rows = True

    def __init__(self, client: Any) -> None:
        self.client = client
        self.gathered: Sequence[Handle] = ()

    def group(self, partitions: Sequence[Sequence[Handle]]) -> list[Group]:
        from distributed import Future, wait

        width = len(partitions[0])
        handles = [handle for each in partitions for handle in each]
        futures = [handle.dask.get(handle.key) for handle in handles]
        if not all(isinstance(each, Future) for each in futures):  # as they are once persisted
            futures = self.client.compute(handles, optimize_graph=False)
        if not all(future.done() for future in futures):
            wait(futures)
        rows = futures[::width]
        holders = self.client.who_has(rows)
        sizes = self.client.nbytes([each.key for each in rows if holders.get(each.key)], False)
        threads = self.client.nthreads()
        neighbours = defaultdict(list)
        for number, future in enumerate(rows):
            worker = min(holders.get(future.key, ()), default=None)
            neighbours[number // FAN_IN, worker].append(number)
        groups = []
        for (_, worker), numbers in neighbours.items():
            size = sum(sizes.get(rows[number].key, MOST_TASK_BYTES) for number in numbers)
            count = min(len(numbers), max(threads.get(worker, 1), -(-size // MOST_TASK_BYTES)))
            for share in (numbers[start::count] for start in range(count)):
                inputs = [futures[number * width : (number + 1) * width] for number in share]
                groups.append(Group(share, inputs, worker))
        return groups

    def submit(
        self, function: Callable[..., Any], argument: Any, near: str | None = None
    ) -> Handle:
        # Only a preference. Without it, Dask may carry X to the worker that holds y.
        where = {} if near is None else {"workers": [near], "allow_other_workers": True}
        return self.client.submit(
            call_packed, pack(function), argument, key=_key(function), **where
        )

    def map(self, function: Callable[..., Any], arguments: Sequence[Any]) -> list[Handle]:
        name = _key(function)
        keys = [(name, at) for at in range(len(arguments))]
        return list(self.client.map(partial(call_packed, pack(function)), arguments, key=keys))

    def gather(self, handles: Sequence[Handle]) -> list[Any]:
        # The client sends at most one message in 10 ms, and dropping a future takes one. So the
        # last round's are dropped only now, when this round's tasks are on their way.
        self.gathered = handles
        return list(self.client.gather(handles))

    def in_turn(self, handles: Sequence[Handle], groups: Sequence[Group]) -> Iterator[Any]:
        # A few at a time, as each may list a great many levels.
        for run in _by_run([group.run for group in groups], handles).values():
            yield from super().in_turn(run, groups)

    def keep(self, handle: Handle) -> Source:
        return Remote(self, handle)


def _key(function: Callable[..., Any]) -> str:
    """Dask shows tasks, and learns how long they take, by the start of their keys."""
    return f"fastlogit_{dask.utils.funcname(function)}-{uuid4().hex}"


def current_scheduler() -> Local:
    """The one that `compute` would use."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return Cluster(client) if hasattr(client, "who_has") else Local()


class Remote(Source):
    """One block on a worker."""

    def __init__(self, cluster: Cluster, handle: Handle) -> None:
        self.cluster, self.handle = cluster, handle
        self.outline = self.total(outline_of)

    def total(self, task: Callable[[Block], Totals]) -> Totals:
        (sums,) = self.cluster.gather([self.cluster.submit(partial(sum_blocks, task), self.handle)])
        total: Totals = deepcopy(sums[0][1])  # see `pack`
        return total

    def map(self, change: Callable[[Block], Block]) -> Remote:
        return Remote(
            self.cluster, self.cluster.submit(partial(change_blocks, change), self.handle)
        )


class Blocks:
    """A group's blocks, with the size by which Dask decides what to spill and what to move."""

    def __init__(self, numbered: Numbered[Block]) -> None:
        self.numbered = numbered

    def __sizeof__(self) -> int:
        return sum(array.nbytes for _, block in self.numbered for array in row_arrays(block))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack_blocks, (pack(self.numbered),)


def pack(value: Any) -> bytes:
    """Dask would deliver its arrays at any address, and the kernels need them aligned."""
    return bytes(cloudpickle.dumps(value))


def call_packed(function: bytes, *arguments: Any) -> Any:
    return pickle.loads(function)(*arguments)


def _unpack_blocks(numbered: bytes) -> Blocks:
    return Blocks(pickle.loads(numbered))


class Partitions(Pieces):
    """`readers` turn the inputs of each of the `groups` into its blocks, leaving out empty ones."""

    def __init__(
        self,
        scheduler: Local,
        groups: Sequence[Group],
        readers: Iterable[Callable[[Any], Blocks]],
        census: Census,
    ) -> None:
        self.scheduler = scheduler
        self.runs = [group.run for group in groups]
        self.blocks = [
            scheduler.submit(read, group.inputs, group.worker)
            for read, group in zip(readers, groups, strict=True)
        ]
        self.fingerprint: int | None = None
        drawn = scheduler.map(partial(draw_sample, census.sample_rates()), self.blocks)
        sample = scheduler.submit(join_sample, drawn)
        del drawn  # see `Cluster.gather`
        super().__init__(census, scheduler.keep(sample))
        # Not by the groups, or the solver's path would depend on where the partitions are.
        n_partitions = sum(len(group.numbers) for group in groups)
        self.pass_overhead = ROUND_COST + PARTITION_COST * n_partitions
        if not scheduler.keeps_rows:
            self.pass_overhead += BYTE_COST * census.n_rows * census.row_bytes

    def _total(self, task: Callable[[Block], Totals]) -> Totals:
        if self.scheduler.keeps_rows:
            return self._add_up(task)
        found, total = self._add_up(partial(_with_fingerprint, task))
        if self.fingerprint not in (None, found):
            raise changed("a partition has other values than before")
        self.fingerprint = found
        return total

    def _add_up(self, task: Callable[[Block], Totals]) -> Totals:
        handles = self.scheduler.map(partial(sum_blocks, task), self.blocks)
        places = self.runs
        while max(places):
            runs = _by_run(places, handles)
            handles = self.scheduler.map(add_sums, list(runs.values()))
            places = [place // FAN_IN for place in runs]
        total: Totals = deepcopy(add_sums(self.scheduler.gather(handles))[0][1])  # see `pack`
        return total


def _by_run(runs: Sequence[int], handles: Sequence[Handle]) -> dict[int, list[Handle]]:
    found = defaultdict(list)
    for run, handle in zip(runs, handles, strict=True):
        found[run].append(handle)
    return found


def in_order(lists: Iterable[Numbered[T]]) -> Numbered[T]:
    return sorted((pair for each in lists for pair in each), key=itemgetter(0))


def sum_blocks(task: Callable[[Block], Totals], blocks: Blocks) -> Numbered[Totals]:
    return [(number, task(block)) for number, block in blocks.numbered]


def add_sums(lists: Iterable[Numbered[Any]]) -> Numbered[Any]:
    """One total under the lowest of the numbers, or none if every partition was empty."""
    pairs = in_order(lists)
    return pairs and [(pairs[0][0], reduce(add_totals, [total for _, total in pairs]))]


def draw_sample(rates: Floats, blocks: Blocks) -> Blocks:
    drawn = [(number, draw(block, rates)) for number, block in blocks.numbered]
    return Blocks([(number, block) for number, block in drawn if block])


def join_sample(drawn: Iterable[Blocks]) -> Blocks:
    return Blocks([(0, join([block for _, block in in_order(each.numbered for each in drawn)]))])


def change_blocks(change: Callable[[Block], Block], blocks: Blocks) -> Blocks:
    return Blocks([(number, change(block)) for number, block in blocks.numbered])


def _with_fingerprint(task: Callable[[Block], Totals], block: Block) -> tuple[int, Totals]:
    return fingerprint_in_any_order(block), task(block)


def fingerprint_in_any_order(block: Block) -> int:
    """A checksum of the rows as a set, since Dask's shuffle on disk orders them anew each time.

    Each row's label, weight, offset and clusters make an odd key, and each column's bits are
    summed times those. So the checksum also changes if X's rows move and y's do not.
    """
    keys = np.zeros(len(block.target), np.uint64)
    clusters = (each.keys[each.codes] for each in block.clusters)
    for vector in (block.target, block.weights, block.offset, block.trials, *clusters):
        if vector is not None:
            keys += _bits(vector)
            keys *= MIXER
            keys ^= keys >> np.uint64(32)
    keys |= np.uint64(1)
    found, design = crc32(keys.sum().tobytes()), block.design
    arrays = arrays_of(design)
    if design.sparse is not None:
        values, indices, indptr = design.sparse
        keys = np.repeat(keys, np.diff(indptr))
        arrays = [values[: indptr[-1]], indices[: indptr[-1]]]
    keys_by_size: dict[int, Array] = {8: keys, 4: keys.astype(np.uint32)}
    for array in arrays:
        sums = np.einsum("i,i...->...", keys_by_size[array.itemsize], _bits(array))
        found = crc32(sums.tobytes(), found)
    return found


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")
