"""How one row of a table becomes terms, in the form that every encoder reads.

There are two steps.

1. Each `Variable` reads one column of the row, and gives a *slot* and a *value*. The slot says
   which of the variable's `width` alternatives the row has, or is negative if it has none.

   ==========  =========================================  ==================================
   kind        slot                                       value
   ==========  =========================================  ==================================
   number      0                                          the number, or `fill` if missing
   level       the position among `levels`; NO_TERM for   1
               the reference; `missing_slot` if missing;
               otherwise UNSEEN
   is_missing  0 if the number is missing, else NO_TERM   1
   ==========  =========================================  ==================================

2. Each `Product` multiplies some variables. Unless one of their slots is negative, the row holds
   Π value at term `start + Σ slot * stride`. The product's other terms are 0. A main effect is
   a product of one variable, and an interaction is a product of several.

`Schema.encoding` builds this description. These modules read it:

- `_data/terms.py` encodes a whole table as a `Design`;
- `_kernels/row_reader.pyx` encodes one row, for the scorer and `learn_one`;
- `_serving/c_export.py` and `_serving/onnx_export.py` write both steps in those languages;
- `_serving/catalog.py` parts the products between a player and the items;
- `_inference/effects.py` differentiates the products.

To add a kind of term, add a kind of variable here and make it in `Schema.encoding`. Each reader
then needs step 1 for that kind, and keeps its step 2 as it is. The readers rely on a variable
having a main effect and at most one slot in a row. The catalog takes products of two variables.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

Level: TypeAlias = str | int | float | bool

# The slots that select no term. `row_reader.pxd` and the C export use the same two values.
NO_TERM = -1  # The row has the reference level, or a number that is not missing.
UNSEEN = -2  # The model was not fitted on this level, or on a missing value in this column.


def float32_twins(levels: Sequence[Any]) -> dict[float, float]:
    """For each fraction that a float32 can stand for, its other float64 spelling, if it has one.

    The float32 written as 0.3 widens to 0.30000001192092896. Both values mean the same level.
    """
    if not levels or isinstance(levels[0], str):
        return {}
    fractions = [level for level in levels if type(level) is float]
    with np.errstate(over="ignore", under="ignore"):
        narrow = np.array(fractions, np.float32)
    pairs = zip(fractions, narrow.tolist(), map(float, narrow.astype(str)), strict=True)
    return {
        level: written if level == widened else widened
        for level, widened, written in pairs
        if (level == widened) != (level == written)
    }


class Levels(tuple[Level, ...]):
    """A tuple that finds a level's position in constant time."""

    @cached_property
    def positions(self) -> dict[Level, int]:
        """A fraction is also found by its twin of the other precision."""
        positions = {level: position for position, level in enumerate(self)}
        for level, twin in float32_twins(self).items():
            positions.setdefault(twin, positions[level])
        return positions

    def __reduce__(self) -> tuple[Any, ...]:
        """The positions stay out of a pickle, since they would double its size."""
        return Levels, (tuple(self),)


class Variable(NamedTuple):
    """A function of one column. The module's docstring defines each kind."""

    kind: Literal["number", "level", "is_missing"]
    column: int  # The column's position in the schema.
    name: str  # The column's name.
    width: int = 1  # The number of slots.
    fill: float = 0.0
    levels: Levels | None = None
    reference: Level | None = None
    # The slot of a missing value, or UNSEEN if the model has no term for one. For a number, it is
    # the slot of the same column's "is_missing" variable.
    missing_slot: int = UNSEEN

    def is_reference(self, level: Level) -> bool:
        """Whether a level that is not among `levels` is the reference."""
        reference = self.reference
        return level == reference or (
            type(reference) is float and level in float32_twins([reference]).values()
        )


class Product(NamedTuple):
    """Terms `start` to `stop`, of which a row holds at most one."""

    start: int
    stop: int
    variables: tuple[int, ...]  # Positions in `Encoding.variables`. A square repeats one.
    strides: tuple[int, ...] = (1,)  # The first is 1, so the first variable's slot varies fastest.


class Encoding(NamedTuple):
    """A schema's variables and products.

    Variable i reads column i as it stands, for each of the schema's columns. The variables that
    are derived from a column come after those.
    """

    variables: tuple[Variable, ...]
    products: tuple[Product, ...]  # They hold each term once, in rising order.
    main_effects: dict[int, Product]  # Each variable's own product, by the variable's position.
    allows_missing: bool  # If not, a row with a missing value is refused.
    allows_unseen: bool  # If not, a row with an UNSEEN slot is refused.

    def numeric_terms(self) -> list[int]:
        """The terms that every row holds, because they are products of numbers alone."""
        others = {at for at, variable in enumerate(self.variables) if variable.kind != "number"}
        return [each.start for each in self.products if others.isdisjoint(each.variables)]
