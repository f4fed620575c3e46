"""Step 2 of `encoding.py` for a whole table: the products of its variables, as a design."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastlogit._data.arrays import as_matrix
from fastlogit._data.columns import Numbers
from fastlogit._data.design import Column, Design, Factor, Multiples
from fastlogit._data.encoding import NO_TERM, UNSEEN, Encoding, Product
from fastlogit._data.entries import Entries, entries_of, gather
from fastlogit._data.schema import Schema
from fastlogit._data.unseen import report_unseen
from fastlogit._data.variables import Evaluated, ReadColumns, Slots, as_floats, evaluate_variables
from fastlogit._kernels.encode import slot_terms
from fastlogit._typing import Array, Codes, Floats, Indices, Reals

# This stands for a negative slot in a sum of slots. It outweighs the most terms that a schema may
# have, and `MOST_OPERANDS` of them do not overflow 32 bits.
_FAR_BELOW = -(2**26)

Part: TypeAlias = Column | Factor | Entries  # The terms of one product in every row.


def encode_table(
    read: ReadColumns,
    schema: Schema,
    block: Array | None = None,
    is_learned: bool = False,
) -> Design:
    """The design of a table, whose columns may also be at hand as one `block` of numbers.

    An unseen level warns, or raises if the schema refuses it. There is none in the table that the
    schema `is_learned` from.
    """
    design = partial(
        Design, read.n_rows, schema.n_terms, describe=schema.describe, first_row=read.first_row
    )
    if schema.is_plain:
        if block is not None:
            return design(matrix=as_matrix(block))
        numbers = read.ready | {at: read.numbers(at) for at in read.others}
        # This is `Column(term, values)`, without a Python call for each of thousands of columns.
        return design(columns=tuple(map(tuple.__new__, repeat(Column), sorted(numbers.items()))))
    has_unseen = not is_learned and report_unseen(read, schema)
    if not has_unseen and block is not None and _is_identity(schema):
        return design(matrix=as_matrix(block))
    parts = with_stored(multiply_all(schema.encoding, evaluate_variables(read, schema)), read)
    return assemble(design(multiples=_multiples(read, schema.encoding)), parts, schema.is_sparse)


def with_stored(parts: list[Part], read: ReadColumns) -> list[Part]:
    """With the entries of any sparse columns in place of their stand-ins."""
    if read.stored is None:
        return parts
    terms = set(read.stored.terms.values())
    others = [each for each in parts if not (type(each) is Column and each.term in terms)]
    return [*others, read.stored.entries]


def _multiples(read: ReadColumns, encoding: Encoding) -> tuple[Multiples, ...]:
    """Curves, products, filled gaps and CSR are float64, which hides their columns' rounding."""
    narrow = {at for at, values in read.ready.items() if values.itemsize == 4}
    for at, column in read.others.items():
        if type(column) is Numbers and column.values.dtype == np.float32:
            narrow.add(at)
    found = []
    for product in encoding.products if narrow else ():
        for variable in map(encoding.variables.__getitem__, product.variables):
            if variable.is_numeric and variable.column in narrow:
                found.append(Multiples(variable.column, product.start, product.stop))
    return tuple(found)


def _is_identity(schema: Schema) -> bool:
    """Whether each term is a column of numbers, so that a matrix of them is the design."""
    variables = schema.encoding.variables
    return (
        schema.main_effects is None
        and not schema.interactions
        and all(variable.kind == "number" for variable in variables)
    )


def assemble(empty: Design, parts: Sequence[Part], is_sparse: bool = False) -> Design:
    """A design of columns and factors or, if a row may hold several terms of one part, CSR."""
    if is_sparse or Entries in map(type, parts):
        return empty._replace(sparse=gather(list(map(entries_of, parts)), empty.n_rows))
    return empty._replace(
        columns=tuple([part for part in parts if type(part) is Column]),
        factors=tuple([part for part in parts if type(part) is Factor]),
    )


def multiply_all(encoding: Encoding, evaluated: Evaluated) -> list[Part]:
    """A part for each product that has terms."""
    parts: list[Part] = []
    for product in encoding.products:
        start, variables = product.start, product.variables
        if len(variables) == 1 and type(first := evaluated[variables[0]]) is not Slots:
            parts.append(tuple.__new__(Column, (start, first)))  # A wide table has thousands.
        elif len(variables) == 1 and first.bags is None and product.is_simple:
            # This is what `place_values` gives for a level's main effect, in half the time.
            targets, has_all = slot_terms(first.slots, start, 1, -1)
            complete = has_all and not first.may_lack_term
            factor = Factor(start, product.stop, first.codes.mapped(targets), None, complete)
            parts += [factor] * (start < product.stop)
        elif start < product.stop:
            numbers = [evaluated[at] for at in variables if type(evaluated[at]) is not Slots]
            values = multiply_numbers(numbers)
            if len(numbers) == len(variables):
                parts.append(tuple.__new__(Column, (start, values)))
            else:
                parts.append(place_values(product, evaluated, values))
    return parts


def multiply_numbers(numbers: Sequence[Reals]) -> Floats | None:
    """Their product in each row, or None if there are none."""
    if len(numbers) < 2:
        return as_floats(numbers[0]) if numbers else None
    with np.errstate(all="ignore"):  # An overflow is reported later, with its row.
        found: Any = reduce(partial(np.multiply, dtype=np.float64), numbers)
    return as_floats(found)


def place_values(product: Product, evaluated: Evaluated, values: Floats | None) -> Part:
    """Put each row's value, which is 1 for None, at the terms that its slots select."""
    coded = _coded_variables(product, evaluated)
    if not coded:
        assert values is not None
        return Column(product.start, values)
    spread = _spread(coded)
    if product.combinations is None:
        terms, complete = _dense_terms(product, coded, spread)
    else:
        terms, complete = _sparse_terms(product, coded, spread)
    if spread is None:
        # Batches must agree on this, so it may not hang on whether one has the reference level.
        complete = complete and values is None and not any(v.may_lack_term for v in coded.values())
        return Factor(product.start, product.stop, terms, values, complete)
    numbers = spread.weights + ([] if values is None else [values[spread.rows]])
    return entries_of(
        Factor(product.start, product.stop, terms, multiply_numbers(numbers)), spread.rows
    )


def combinations_in(read: ReadColumns, schema: Schema, cross: int) -> Codes:
    """A cross's slots in each row that has no negative one, shaped (rows, categoricals)."""
    product, variables = schema.encoding.crosses[cross][0], schema.encoding.variables
    wanted = [at for at in product.variables if not variables[at].is_numeric]
    coded = _coded_variables(product, evaluate_variables(read, schema, wanted))
    slots = _stacked_slots(coded, _spread(coded))
    if all(min(each.slots, default=0) >= 0 for each in coded.values()):
        return slots
    return slots.compress((slots >= 0).all(axis=1), axis=0)


def _coded_variables(product: Product, evaluated: Evaluated) -> dict[int, Slots]:
    """By their places in the product, the variables that are not numeric."""
    coded = {}
    for place, at in enumerate(product.variables):
        if type(found := evaluated.get(at)) is Slots:
            if at in product.with_reference:
                slots = [slot + (slot != UNSEEN) for slot in found.slots]
                found = found._replace(slots=slots, may_lack_term=False)
            coded[place] = found
    return coded


class _Spread(NamedTuple):
    """Each row, repeated for every choice of one entry from each of some lists."""

    rows: Indices
    entries: dict[int, Indices | slice]  # By the place of each list, the entries that were chosen.
    weights: list[Floats]  # Those of the chosen entries, for each list that has weights.


def _spread(coded: dict[int, Slots]) -> _Spread | None:
    lists = {place: each.bags for place, each in coded.items() if each.bags is not None}
    if not lists:
        return None
    (place, first), *others = lists.items()
    rows = first.rows()
    entries: dict[int, Any] = {place: np.arange(len(rows)) if others else slice(None)}
    for place, bags in others:
        lengths = np.diff(bags.indptr)[rows]
        repeated = np.repeat(np.arange(len(rows)), lengths)
        firsts = bags.indptr[rows] - (np.cumsum(lengths) - lengths)
        entries = {other: chosen[repeated] for other, chosen in entries.items()}
        rows, entries[place] = rows[repeated], np.arange(len(repeated)) + firsts[repeated]
    weights = [bags.weights[entries[at]] for at, bags in lists.items() if bags.weights is not None]
    return _Spread(rows, entries, weights)


def _map(place: int, variable: Slots, targets: list[int] | Codes, spread: _Spread | None) -> Codes:
    """The target of the variable's slot in each row, or in each of the spread's rows."""
    mapped = variable.codes.mapped(targets)
    return mapped if spread is None else mapped[spread.entries.get(place, spread.rows)]


def _dense_terms(
    product: Product, coded: dict[int, Slots], spread: _Spread | None
) -> tuple[Codes, bool]:
    """Each row's term, or -1, and whether every row has one."""
    start, none = product.start, -1 if len(coded) == 1 else _FAR_BELOW
    addends, complete = [], True
    for place, variable in coded.items():
        targets, has_all = slot_terms(variable.slots, start, product.strides[place], none)
        addends.append(_map(place, variable, targets, spread))
        start, complete = 0, complete and has_all
    terms = addends[0]
    for addend in addends[1:]:
        terms += addend
    if len(addends) > 1 and not complete:
        np.maximum(terms, -1, out=terms)
    return terms, complete


def _stacked_slots(coded: dict[int, Slots], spread: _Spread | None) -> Codes:
    return np.column_stack([_map(at, each, each.slots, spread) for at, each in coded.items()])


def _sparse_terms(
    product: Product, coded: dict[int, Slots], spread: _Spread | None
) -> tuple[Codes, bool]:
    """As `_dense_terms`, for a cross that has only some combinations."""
    assert product.combinations is not None
    slots = _stacked_slots(coded, spread)
    terms = product.combinations.table.find(slots)
    lacking = np.flatnonzero(terms < 0)
    terms += np.int32(product.start)
    terms[lacking] = -1
    if product.combinations.has_other:
        terms[lacking[(slots[lacking] != NO_TERM).all(axis=1)]] = product.stop - 1
    complete = not (terms[lacking] < 0).any()
    return terms, complete
