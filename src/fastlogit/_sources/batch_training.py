"""From the argument of `fit_batches` to a source of rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

from fastlogit._data.inputs import TableOptions, read_table
from fastlogit._data.schema import Schema
from fastlogit._data.tables import open_frame, position_of, some_columns
from fastlogit._data.variables import ReadColumns
from fastlogit._sources.arguments import Arguments
from fastlogit._sources.batches import Batches, changed
from fastlogit._sources.response import response_of, with_response
from fastlogit._sources.scan import Reader, Scan, located, scan, settle
from fastlogit._sources.source import Block
from fastlogit._sources.training import ReadOptions, Training

Result = TypeVar("Result")
_FORMS = "(X, y), (X, y, sample_weight) or a dict of fit's arguments"


def read_batches(batches: Any, names: Sequence[str], options: ReadOptions) -> Training:
    """`names` are those of the arguments that a batch may have."""
    walk = partial(_walk, _opener(batches), names, response_of(options.table.formula))
    whole: Scan | None = None
    marks: list[tuple[int, int]] = []  # each batch's number of rows, and `_digest`
    for batch in walk():
        if not marks:
            labels, options = options.columns_needed(batch.X)
        try:
            found = scan(
                _narrowed(labels, batch), options.table, whole.survey.n_rows if whole else 0
            )
        except (TypeError, ValueError) as error:
            raise located(error, f"In batch {len(marks)}") from None
        del batch  # before the next one is read
        marks.append((found.survey.n_rows, _digest(found)))
        whole = whole.followed_by(found) if whole else found
    if whole is None:
        raise ValueError("The data has no batches.")

    def narrowed() -> Iterator[Arguments]:
        return map(partial(_narrowed, labels), walk())

    def visit(schema: Schema, task: Callable[[ReadColumns], Any]) -> Iterator[Any]:
        def read(batch: Arguments, first_row: int) -> tuple[int, Any]:
            columns = read_table(batch.X, schema, "fit", first_row)
            return columns.n_rows, task(columns)

        return map(itemgetter(1), _read_again(narrowed, marks, options.table, whole.names, read))

    reader, census = settle(whole, options.table, options.n_threads, visit)
    read = partial(
        _read_again, narrowed, marks, options.table, whole.names, partial(_block, reader)
    )
    source = Batches(read, census, held=type(batches) in (list, tuple))
    return reader.training(whole, source, options.features)


def _opener(batches: Any) -> Callable[[], Iterable[Any]]:
    if isinstance(batches, Iterator):
        raise TypeError(
            f"batches is a {type(batches).__name__}, which can be read only once, and a fit makes "
            "several passes. Pass a list, or a function that returns a fresh iterator."
        )
    if callable(batches):
        opener: Callable[[], Iterable[Any]] = batches
        return opener
    is_iterable = isinstance(batches, Iterable) or hasattr(batches, "__getitem__")
    if isinstance(batches, str | Mapping) or hasattr(type(batches), "columns") or not is_iterable:
        raise TypeError(
            f"batches is a {type(batches).__name__}. Pass a list, or a function that returns a "
            f"fresh iterator, of {_FORMS}."
        )
    return lambda: batches


def _walk(
    opener: Callable[[], Iterable[Any]], names: Sequence[str], response: str | None
) -> Iterator[Arguments]:
    return map(partial(_as_batch, names, response), opener())


def _as_batch(names: Sequence[str], response: str | None, item: Any) -> Arguments:
    if response is not None and not isinstance(item, tuple | list):
        item = item if isinstance(item, Mapping) and "X" in item else {"X": item}
    if isinstance(item, tuple | list) and len(item) in (2, 3):
        item = dict(zip(("X", "y", "sample_weight"), item, strict=False))
    if not isinstance(item, Mapping):
        size = f" of {len(item)}" if isinstance(item, tuple | list) else ""
        raise TypeError(f"Each batch must be {_FORMS}, but one is a {type(item).__name__}{size}.")
    if spare := [name for name in item if name not in names]:
        raise TypeError(f"A batch has the key {spare[0]!r}; its keys can be {', '.join(names)}.")
    if lacking := [
        name for name in (("X", "y") if response is None else ("X",)) if item.get(name) is None
    ]:
        raise TypeError(f"A batch has no {lacking[0]}.")
    return with_response(Arguments(**item), response)


def _narrowed(labels: list[Any] | None, batch: Arguments) -> Arguments:
    table = None if labels is None else open_frame(batch.X)
    if labels is None or table is None:
        return batch
    positions = {key: position_of(key, table.labels, 0, "features") for key in labels}
    return batch._replace(X=some_columns(table, positions))


def _digest(found: Scan) -> int:
    return hash((found.survey, frozenset(found.labels.seen), found.names))


def _block(reader: Reader, batch: Arguments, first_row: int) -> tuple[int, Block]:
    block = reader.block(batch, first_row)
    return block.design.n_rows, block


def _read_again(
    walk: Callable[[], Iterator[Arguments]],
    marks: list[tuple[int, int]],
    options: TableOptions,
    names: frozenset[str],
    read: Callable[[Arguments, int], tuple[int, Result]],
) -> Iterator[tuple[int, Result]]:
    """The number of each batch that has rows, and what `read` gives for it after their count."""
    number = first_row = 0
    for batch in walk():  # `enumerate` would keep a batch alive while the next is read
        if number == len(marks):
            raise changed(f"it had {len(marks)} batches, and now has more")
        n_rows, digest = marks[number]
        try:
            found = read(batch, first_row) if n_rows else None
        except (TypeError, ValueError) as error:
            if _is_same(batch, options, digest):
                raise located(error, f"In batch {number}") from None
            raise changed(
                f"batch {number} has other columns, levels or labels than before"
            ) from error
        if found is None:
            same = _is_same(batch, options, digest)
        else:
            same = found[0] == n_rows and batch.given() == names
        if not same:
            raise changed(f"batch {number}, which had {n_rows} rows, has another shape")
        if found is not None:
            yield number, found[1]
        del batch, found
        number, first_row = number + 1, first_row + n_rows
    if number < len(marks):
        hint = "" if number else " (an iterator can be read only once; make a fresh one each time)"
        raise changed(f"it had {len(marks)} batches, and now has {number}{hint}")


def _is_same(batch: Arguments, options: TableOptions, digest: int) -> bool:
    try:
        return _digest(scan(batch, options, 0)) == digest
    except (TypeError, ValueError):
        return False
