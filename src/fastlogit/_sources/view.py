"""Values that are worked out for each block of a source, and then summed over several times."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from fastlogit._sources.source import Block, Source, Totals
from fastlogit._typing import Floats

Part = TypeVar("Part")
Next = TypeVar("Next")


class View(Generic[Part]):
    """One `Part` for each block.

    For rows in memory it is made once. Batches and partitions have nowhere to keep it, so there
    each pass makes it again, and all functions must pickle.
    """

    def __init__(self, source: Source, steps: tuple[Callable[[Any], Any], ...], held: Any) -> None:
        self.source, self.steps, self.held = source, steps, held

    def then(self, step: Callable[[Part], Next]) -> View[Next]:
        if self.held is None:
            return View(self.source, (*self.steps, step), None)
        return View(self.source, (), step(self.held))

    def total(self, task: Callable[[Part], Totals]) -> Totals:
        if self.held is None:
            totals: Totals = self.source.total(partial(_in_turn, (*self.steps, task)))
            return totals
        return task(self.held)


def blocks_of(source: Source) -> View[Block]:
    return View(source, (), source if isinstance(source, Block) else None)


def _in_turn(steps: tuple[Callable[[Any], Any], ...], part: Any) -> Any:
    for step in steps:
        part = step(part)
    return part


class Greatest:
    """An entry of a task's totals of which the maximum is kept, and not the sum."""

    def __init__(self, values: Any) -> None:
        self.values: Floats = values

    def __add__(self, other: Greatest) -> Greatest:
        return Greatest(np.maximum(self.values, other.values))
