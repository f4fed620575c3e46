"""The design of a table with one raw column changed, and its derivative by one.

Marginal effects and plots are by the raw column, whatever functions and crosses it is in. In a
plain schema a column is a term, so none of this is needed there.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastlogit._data.bags import Bags
from fastlogit._data.design import Design, Factor
from fastlogit._data.distinct_rows import merge_equal_rows
from fastlogit._data.encoding import NO_TERM
from fastlogit._data.schema import Schema
from fastlogit._data.terms import (
    assemble,
    multiply_all,
    multiply_numbers,
    place_values,
    with_stored,
)
from fastlogit._data.unseen import report_unseen
from fastlogit._data.variables import (
    Evaluated,
    ReadColumns,
    Slots,
    as_floats,
    coded_slots,
    compiled,
    derive,
    evaluate_variables,
)
from fastlogit._typing import Floats, Indices, Mask


class Change(NamedTuple):
    """One row of a table of effects: a derivative by a number, or a step to one slot."""

    name: str
    variable: int  # Its position in the encoding. For a derivative, that is the column's.
    slot: int | None = None  # None for a derivative. A boolean steps from 0 to 1.
    base: int = NO_TERM  # The slot that the step is from. A list's is from lacking the level.


def list_changes(schema: Schema) -> list[Change]:
    """The changes of each column in turn, for any schema.

    A number has its derivative, unless it is only cut into bins. Levels and bins are each set
    against the reference, or else the first.
    """
    variables, changes = schema.encoding.variables, []
    used = {at for product in schema.encoding.products for at in product.variables}
    features = {
        (schema.column_of(at), each.name): each for at, each in enumerate(schema.operands())
    }
    for at in sorted(used, key=lambda at: (variables[at].column, at)):
        kind, column, name, *_ = variable = variables[at]
        if variable.is_numeric:
            changes.append(Change(variables[column].name, column))
        elif kind != "is_missing":
            base = 0 if variable.reference is None and kind != "list" else NO_TERM
            names = features[column, name].slot_names()
            changes += [Change(names[slot], at, slot, base) for slot in range(base + 1, len(names))]
    return list(dict.fromkeys(changes))


def columns_of(schema: Schema, changes: list[Change]) -> list[int]:
    """The position of each change's column."""
    if schema.is_plain:
        return [change.variable for change in changes]
    return [schema.encoding.variables[change.variable].column for change in changes]


def terms_moved(schema: Schema, change: Change) -> Indices:
    """The terms that a change can move, in rising order, so a main effect's come first.

    Of a main effect of levels, that is only the term of the slot that the change steps to.
    """
    if schema.is_plain:
        return np.array([change.variable])
    variables, moved = schema.encoding.variables, {change.variable}
    if change.slot is None:
        curves = (at for at, each in enumerate(variables) if each.kind == "curve")
        moved.update(at for at in curves if variables[at].column == change.variable)
    terms: list[int] = []
    for start, stop, crossed, *_ in schema.encoding.products:
        if change.slot is not None and crossed == (change.variable,):
            terms.append(start + change.slot)
        elif not moved.isdisjoint(crossed):
            terms += range(start, stop)
    return np.array(terms, np.int64)


class Scenario(NamedTuple):
    """A table's rows, read once. A change shares all that it does not touch."""

    schema: Schema
    read: ReadColumns
    evaluated: Evaluated

    @classmethod
    def of(cls, read: ReadColumns, schema: Schema) -> Scenario:
        """From `inputs.read_table`. An unseen level warns or raises here, and only here."""
        report_unseen(read, schema)
        return cls(schema, read, evaluate_variables(read, schema))

    @property
    def n_rows(self) -> int:
        return self.read.n_rows

    def merged(self, weights: Floats) -> tuple[Scenario, Floats]:
        """With equal rows as one that has their total weight, if many must be equal."""
        if self.read.stored or (found := merge_equal_rows(self.read, weights)) is None:
            return self, weights
        return Scenario(self.schema, found[0], evaluate_variables(found[0], self.schema)), found[1]

    def design(self) -> Design:
        parts = with_stored(multiply_all(self.schema.encoding, self.evaluated), self.read)
        return assemble(self._empty(), parts, self.schema.is_sparse)

    def design_at(self, variable: int, slot: int, given: Design) -> Design:
        """`with_slot(...).design()`. It shares the factors of `design()` that do not change."""
        changed, encoding = self.with_slot(variable, slot), self.schema.encoding
        if given.sparse is not None:
            return changed.design()
        touched = tuple(each for each in encoding.products if variable in each.variables)
        parts = multiply_all(encoding._replace(products=touched), changed.evaluated)
        new = {each.start: each for each in parts if type(each) is Factor}
        return given._replace(factors=tuple(new.get(each.start, each) for each in given.factors))

    def with_number(self, column: int, value: float | Floats) -> Scenario:
        """With a numeric column set to one value or to one for each row, and so not missing."""
        numbers = np.full(self.read.n_rows, value, np.float64)
        evaluated = self.evaluated | {column: numbers}
        for at, variable in enumerate(self.schema.encoding.variables):
            if variable.column != column or variable.part:
                continue
            if variable.transform is not None:
                evaluated |= derive(self.schema, at, numbers, self.read.first_row)
            elif variable.kind == "is_missing":
                evaluated[at] = self._constant(NO_TERM)
        stored = self.read.stored and self.read.stored.without(column)
        read = self.read._replace(ready=self.read.ready | {column: numbers}, stored=stored)
        return Scenario(self.schema, read, evaluated)

    def with_slot(self, variable: int, slot: int) -> Scenario:
        """With a level or a bin set to one slot in every row. `slots_of` finds a level's."""
        return self._replace(evaluated=self.evaluated | {variable: self._constant(slot)})

    def with_entry(self, variable: int, slot: int, weight: float) -> Scenario:
        """With one slot of a list at this weight in every row. The other entries stay."""
        old: Slots = self.evaluated[variable]
        assert old.bags is not None
        slots, ends = old.codes.mapped(old.slots), old.bags.indptr[1:]
        weights = (slots != slot) * (1.0 if old.bags.weights is None else old.bags.weights)
        lowest = min([0, *old.slots])
        width = self.schema.encoding.variables[variable].width
        new = coded_slots(np.insert(slots, ends, slot) - lowest, list(range(lowest, width)))
        indptr = old.bags.indptr + np.arange(len(ends) + 1)
        bags = Bags(indptr, new.codes, np.insert(weights, ends, weight))
        return self._replace(evaluated=self.evaluated | {variable: new._replace(bags=bags)})

    def either_side(self, change: Change) -> tuple[Scenario, Scenario]:
        """The rows before and after a step."""
        _, at, slot, base = change
        assert slot is not None
        kind = self.schema.encoding.variables[at].kind
        if kind == "number":
            return self.with_number(at, 0), self.with_number(at, 1)
        if kind == "list":
            return self.with_entry(at, slot, 0), self.with_entry(at, slot, 1)
        return self.with_slot(at, base), self.with_slot(at, slot)

    def is_one_term(self, column: int) -> bool:
        """Whether a numeric column is a term as it stands, never missing, and part of no other."""
        schema = self.schema
        is_crossed = any(column in cross.operands for cross in schema.interactions)
        is_derived = any(each.column == column for each in schema.derived)
        return not (is_crossed or is_derived) and (
            schema.missing == "error" or bool(self.has_number(column).all())
        )

    def has_number(self, column: int) -> Mask:
        """The rows in which a numeric column is not missing. Only they have a derivative by it."""
        present: Mask = ~np.isnan(self.read.numbers(column))
        return present

    def slopes(self, column: int) -> Design:
        """The derivative of each term by a numeric column. It leaves out those that are 0."""
        encoding, numbers = self.schema.encoding, as_floats(self.evaluated[column])
        slopes = {column: np.ones(self.read.n_rows)}
        for at, variable in enumerate(encoding.variables):
            if variable.kind == "curve" and variable.column == column and not variable.part:
                slopes.update(enumerate(compiled(variable.transform).slopes(numbers), at))
        parts = []
        for product in encoding.products:
            numeric = [at for at in product.variables if encoding.variables[at].is_numeric]
            values = [self.evaluated[at] for at in numeric]
            addends = [  # This is the product rule, by which a square counts twice.
                multiply_numbers([*values[:place], slopes[at], *values[place + 1 :]])
                for place, at in enumerate(numeric)
                if at in slopes
            ]
            if addends and product.start < product.stop:
                parts.append(
                    place_values(product, self.evaluated, np.add.reduce(np.array(addends)))
                )
        return assemble(self._empty(), parts)

    def _empty(self) -> Design:
        schema, read = self.schema, self.read
        return Design(
            read.n_rows, schema.n_terms, describe=schema.describe, first_row=read.first_row
        )

    def _constant(self, slot: int) -> Slots:
        return coded_slots(np.zeros(self.read.n_rows, np.int8), [slot])
