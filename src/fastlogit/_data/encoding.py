"""How one row of a table becomes terms, in the form that every encoder reads.

There are two steps.

1. Each `Variable` reads one column of the row, and gives a *slot* and a *value*. The slot says
   which of the variable's `width` alternatives the row has, or is negative if it has none.

   ==========  =========================================  ==================================
   kind        slot                                       value
   ==========  =========================================  ==================================
   number      0                                          the number, or `fill` if missing
   curve       0                                          value `part` of the transform
   level       the position among `levels`; NO_TERM for   1
               the reference; `missing_slot` if missing;
               otherwise `other_slot`
   list        as for a level, once for each entry        the entry's weight
   bin         the transform's bin; with a reference,     1
               one less, so the first bin has NO_TERM
   is_missing  0 if the number is missing, else NO_TERM   1
   unused      none: the column is not read
   ==========  =========================================  ==================================

   A curve or a bin transforms its column's number, after a missing one has been filled.

2. Each `Product` multiplies some variables. Unless one of their slots is negative, the row holds
   Π value at term `start + Σ slot * stride`, or at the term that the product's `combinations` give
   to those slots. The product's other terms are 0. With lists, this is summed over every choice of
   one entry from each. A main effect is a product of one variable, and a cross is one of several.

`Schema.encoding` builds this description. These modules read it:

- `_data/variables.py` and `_data/terms.py` take the two steps for a whole table;
- `_data/changes.py` changes one column of such a table, or differentiates by it;
- `_kernels/row_reader.pyx` encodes one row, for the scorer, catalogs and `learn_one`;
- `_serving/c_terms.py` and `_serving/onnx_terms.py` write both steps in those languages.

To add a kind of term, add a kind of variable here and make it in `Schema.encoding`. Each reader
then needs step 1 for that kind, and keeps its step 2 as it is.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fastlogit._data.transforms import Transform
from fastlogit._kernels.combinations import CombinationTable
from fastlogit._typing import Codes

Level: TypeAlias = str | int | float | bool

# The slots that select no term. `row_reader.pxd` and the C export use the same two values.
NO_TERM = -1  # The row has the reference level, or a number that is not missing.
UNSEEN = -2  # The model was not fitted on this level, or on a missing value in this column.
MOST_OPERANDS = 16  # A cross has no more, so that `row_reader.pxd` can keep its slots on the stack.


AT_MIDNIGHT = r"(?<=^\d{4}-\d\d-\d\d) 00:00:00(?:[-+][\d:]+)?$"  # what follows the date


def twins_of(levels: Sequence[Any]) -> dict[Any, Any]:
    """For each level that has another spelling, that spelling.

    The float32 written as 0.3 widens to 0.30000001192092896. Both values mean the same level. So do
    the text "2013-01-01 00:00:00" and that time itself, which is read as "2013-01-01".
    """
    if not levels:
        return {}
    if isinstance(levels[0], str):
        times = (each for each in levels if " 00:00:00" in each) if levels[0][4:5] == "-" else ()
        return {each: each[:10] for each in times if re.search(AT_MIDNIGHT, each)}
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
        """A level is also found by its twin."""
        positions = dict(zip(self, range(len(self)), strict=True))
        for level, twin in twins_of(self).items():
            positions.setdefault(twin, positions[level])
        return positions

    def extended(self, added: Sequence[Level]) -> Levels:
        """With more levels, which must be new. It copies the positions, which is quicker."""
        larger = Levels((*self, *added))
        if "positions" in vars(self) and not twins_of(added):
            larger.positions = positions = self.positions.copy()
            for position, level in enumerate(added, len(self)):  # A loop lets other threads run.
                positions[level] = position
        return larger

    def __reduce__(self) -> tuple[Any, ...]:
        """The positions stay out of a pickle, since they would double its size."""
        return Levels, (tuple(self),)


class Combinations:
    """The combinations of slots that have a term in a sparse cross. They never change.

    Row i of `slots` is the i-th of them, with a column for each operand that is not numeric. With
    `has_other`, one more term follows, for every other combination and for any with an UNSEEN slot.
    """

    def __init__(self, slots: Codes, has_other: bool = False) -> None:
        self.slots, self.has_other = np.ascontiguousarray(slots, np.int32), has_other

    @property
    def width(self) -> int:
        return len(self.slots) + self.has_other

    def is_full(self, widths: list[int]) -> bool:
        """Whether these are all the combinations of such slots, with the first varying fastest."""
        if self.has_other or len(self.slots) != prod(widths):
            return False
        positions = self.slots @ np.cumprod([1, *widths[:-1]])
        return bool((positions == np.arange(len(positions))).all())

    @cached_property
    def table(self) -> CombinationTable:
        """Finds a combination's position in constant time."""
        table = CombinationTable(self.slots.shape[1], len(self.slots))
        table.add(self.slots)
        return table

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Combinations)
            and self.has_other == other.has_other
            and np.array_equal(self.slots, other.slots)
        )

    def __hash__(self) -> int:
        return hash((self.slots.shape, self.has_other))

    def __reduce__(self) -> tuple[Any, ...]:
        """The table stays out of a pickle."""
        return Combinations, (self.slots, self.has_other)


class Variable(NamedTuple):
    """A function of one column. The module's docstring defines each kind."""

    kind: Literal["number", "curve", "level", "list", "bin", "is_missing", "unused"]
    column: int  # The column's position in the schema.
    name: str  # The column's name or, for a curve or a bin, the function's text.
    width: int = 1  # The number of slots.
    fill: float = 0.0
    levels: Levels | None = None
    reference: Level | None = None
    # The slot of a missing value, or UNSEEN if the model has no term for one. For a number, it is
    # the slot of the same column's "is_missing" variable.
    missing_slot: int = UNSEEN
    other_slot: int = UNSEEN  # The slot in which rare levels were pooled, if any were.
    transform: Transform | None = None
    part: int = 0  # The curves of one transform are consecutive variables, with parts from 0.

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "curve")

    def is_reference(self, level: Level) -> bool:
        """Whether a level that is not among `levels` is the reference."""
        reference = self.reference
        return level == reference or (
            (type(reference) is float or (type(reference) is str and reference[4:5] == "-"))
            and level in twins_of([reference]).values()
        )


class Product(NamedTuple):
    """Terms `start` to `stop`, of which a row holds at most one, unless a variable is a list."""

    start: int
    stop: int
    variables: tuple[int, ...]  # Positions in `Encoding.variables`. A square repeats one.
    strides: tuple[int, ...] = (1,)  # The first is 1, so the first variable's slot varies fastest.
    # The variables whose reference level has terms here. Their slots, but for UNSEEN, are 1 higher.
    with_reference: tuple[int, ...] = ()
    combinations: Combinations | None = None  # If there are some, the strides are not used.

    @property
    def is_simple(self) -> bool:
        """Whether the strides alone give its terms."""
        return not self.with_reference and self.combinations is None


class Encoding(NamedTuple):
    """A schema's variables and products.

    Variable i reads column i as it stands, for each of the schema's columns. The variables that
    are derived from a column come after those.
    """

    variables: tuple[Variable, ...]
    products: tuple[Product, ...]  # They hold each term once, in rising order.
    main_effects: dict[int, Product]  # By position, the own product of each variable that has one.
    crosses: tuple[tuple[Product, ...], ...]  # The products of each of the schema's interactions.
    allows_missing: bool  # If not, a row with a missing value is refused.
    allows_unseen: bool  # If not, a row with an UNSEEN slot is refused.

    def numeric_terms(self) -> list[int]:
        """The terms that every row holds, because they are products of numbers alone."""
        others = {at for at, variable in enumerate(self.variables) if not variable.is_numeric}
        return [each.start for each in self.products if others.isdisjoint(each.variables)]

    def numbers_only_crossed(self) -> list[int]:
        """The numeric columns that have no main effect, and that some cross reads as they stand.

        A row may hold no term of that cross, so an infinity in them would not show in the logits.
        """
        crossed = {at for cross in self.crosses for each in cross for at in each.variables}
        lacking = sorted(crossed - self.main_effects.keys())
        return [at for at in lacking if self.variables[at].kind == "number"]
