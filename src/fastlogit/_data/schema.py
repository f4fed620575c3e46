"""A model's input columns, the functions and crosses of them, and the terms that they make.

A schema is what a fit learns and a model file stores. It holds no rows. Code that turns rows into
terms reads `Schema.encoding` instead, which `encoding.py` describes.

The *operands* are the input columns and then the functions of them. The terms are the main effects
of some operands, and then the crosses. Without a formula, the operands are just the columns, and
each has a main effect.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import combinations, product
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from fastlogit._data.encoding import UNSEEN, Combinations, Encoding, Product, Variable
from fastlogit._data.encoding import Level as Level
from fastlogit._data.encoding import Levels as Levels
from fastlogit._data.transforms import Transform

if TYPE_CHECKING:
    from fastlogit._data.spelling import Spelling
    from fastlogit._kernels.row_reader import RowReader

# The most terms that levels and interactions may make. It is a chosen limit, which stops a cross
# of two columns of ids before it fills the memory: one vector of this length takes 40 MB.
MAX_TERMS = 5_000_000


class Feature(NamedTuple):
    """An operand, whose main effect is terms `start` to `stop`. Without one, both are 0.

    A number is term `start`, and a curve has a term for each value. A categorical holds 1 at term
    `start + i` for `levels[i]`, and nothing for `reference`; `has_other` adds a term for all other
    levels. With `has_missing`, a missing value holds 1 at term `stop - 1`. Where the schema allows
    missing values, a missing number also counts as `fill`.
    """

    name: str
    levels: Levels | None = None  # They are all text or all numbers. A number has None.
    reference: Level | None = None
    has_missing: bool = False
    fill: float = 0.0
    start: int = 0
    stop: int = 0
    has_other: bool = False
    is_list: bool = False  # Whether a row holds any number of levels, each with a weight.
    # A function of a column has these two. Bins have levels, and a curve has none. If the column
    # has no main effect, that of its first function holds the term for its missing values.
    transform: Transform | None = None
    column: int | None = None

    @classmethod
    def of_function(
        cls, name: str, column: int, transform: Transform, has_reference: bool
    ) -> Feature:
        """`has_reference` says whether the first bin, if it gives bins, goes without a term."""
        if not transform.is_bins:
            return cls(name, transform=transform, column=column)
        names = transform.bin_names()
        reference = names.pop(0) if has_reference else None
        return cls(name, Levels(names), reference, transform=transform, column=column)

    @property
    def width(self) -> int:
        """The terms that a cross multiplies: all but the one that marks a missing number."""
        if self.levels is None:
            return 1 if self.transform is None else self.transform.width
        return len(self.levels) + self.has_other + (self.has_missing and self.transform is None)

    @property
    def marks_missing_number(self) -> bool:
        return self.has_missing and (self.levels is None or self.transform is not None)

    def slot_names(self, with_reference: bool = False) -> list[str]:
        """The names of the `width` terms, after that of the reference level if it is wanted."""
        if self.levels is None:
            if self.transform is None or not self.transform.polynomials:
                return [self.name]
            return [f"{self.name}[{part + 1}]" for part in range(self.width)]
        labels = [self.reference] * with_reference + [*self.levels] + ["<other>"] * self.has_other
        labels += ["<missing>"] * (self.has_missing and self.transform is None)
        return [f"{self.name}[{label}]" for label in labels]


class Cross(NamedTuple):
    """The product of some operands, given by position, which is terms `start` to `stop`.

    A *cell* is a choice of one slot from each categorical operand. The cells are those of
    `combinations` or, without them, all that there are, with the first operand varying fastest.
    They are repeated for each choice of one value from each curve, again with the first fastest.
    """

    operands: tuple[int, ...]
    start: int = 0
    stop: int = 0
    # The operands whose reference level has a slot too, because no earlier term stands for it.
    with_reference: tuple[int, ...] = ()
    combinations: Combinations | None = None

    def widths(self, operands: Sequence[Feature], numeric: bool) -> dict[int, int]:
        """By their places in this cross, the widths of the numeric operands or of the others."""
        return {
            place: operands[at].width + (at in self.with_reference)
            for place, at in enumerate(self.operands)
            if (operands[at].levels is None) == numeric
        }

    def n_cells(self, operands: Sequence[Feature]) -> int:
        if self.combinations is not None:
            return self.combinations.width
        return prod(self.widths(operands, numeric=False).values())

    def term_names(self, operands: Sequence[Feature]) -> list[str]:
        names = [operands[at].slot_names(at in self.with_reference) for at in self.operands]
        numeric, coded = (self.widths(operands, numeric) for numeric in (True, False))
        if self.combinations is None:
            cells: list[Any] = list(zip(*_choices(coded.values()), strict=True))
        else:
            cells = self.combinations.slots.T.tolist()
        has_other = self.combinations is not None and self.combinations.has_other
        count = self.n_cells(operands) - has_other
        parts = {at: [names[at][s] for s in slots] for at, slots in zip(coded, cells, strict=False)}
        found: list[str] = []
        for values in _choices(numeric.values()):
            chosen = {at: names[at][value] for at, value in zip(numeric, values, strict=True)}
            parts |= {at: [name] * count for at, name in chosen.items()}
            found += map(
                ":".join, zip(*(parts.get(at, ()) for at in range(len(names))), strict=True)
            )
            if has_other:
                plain = (chosen.get(p, operands[at].name) for p, at in enumerate(self.operands))
                found.append(f"{':'.join(plain)}[<other>]")
        return found


class Interaction:
    """The name and the fields that a cross has in the pickles of release 0.1.0."""

    def __new__(cls, first: int, second: int, start: int, stop: int) -> Any:
        return Cross((first, second), start, stop)


class Attribute(NamedTuple):
    """Terms that enter or leave a model together: a main effect or a cross."""

    name: str
    start: int
    stop: int
    parents: tuple[int, ...] = ()  # The attributes that cross only some of this one's operands.
    operands: tuple[int, ...] = ()


class _SchemaFields(NamedTuple):
    n_features: int
    feature_names: tuple[str, ...] | None
    n_terms: int
    features: tuple[Feature, ...] = ()  # A plain schema has none, but `all_features` makes them.
    interactions: tuple[Cross, ...] = ()
    missing: str = "error"
    drop_reference: bool = False  # With a reference level, an unseen level is an error.
    text_labels: bool = True  # False if `feature_names` spell out other labels, such as 0, 1, 2.
    derived: tuple[Feature, ...] = ()  # The functions of columns.
    # The operands that have a main effect, in the order of their terms. None is every column.
    main_effects: tuple[int, ...] | None = None
    response: str | None = None  # The column left of a formula's `~`.
    allows_intercept: bool = True  # A formula's `- 1` clears it.
    # 0 if the fit had no offset. Otherwise each row needs one, and its logit gains this times it.
    # It is -1 where a `Logit`'s baseline is the second class, as the offset goes with the event.
    offset_sign: int = 0
    # Whether the fit's table had sparse columns beside levels, and so became CSR. All later designs
    # then must, since only CSR can subtract the centre that such a fit may give a common level.
    is_sparse: bool = False


class Schema(_SchemaFields):
    """A model's inputs. `Schema(d, names, d)` is plain: each column is a number and one term.

    The fields are in a base class because a named tuple itself cannot cache `encoding`.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        """The cached encoding stays out of a pickle."""
        return Schema, tuple(self)

    @cached_property
    def encoding(self) -> Encoding:
        """This schema as variables and products.

        It takes time in proportion to the number of columns, so code for a plain schema, which may
        have millions, should do without it.
        """
        operands, unused = self.operands(), self.unused_columns()
        variables: list[Variable] = []
        firsts = []  # Each operand's first variable.
        for at, feature in enumerate(operands):
            firsts.append(len(variables))
            if feature[1:5] == _PLAIN_NUMBER and feature.column is None and at not in unused:
                # This is `Variable(...)`, without a Python call for each of thousands of columns.
                variables.append(tuple.__new__(Variable, ("number", at, feature.name, *_DEFAULTS)))
                continue
            variables.append(_variable(at, feature, at in unused))
            if feature.transform is not None and feature.levels is None:
                variables += [variables[-1]._replace(part=p) for p in range(1, feature.width)]
        main_effects = {}
        for at in self.with_main_effect():
            feature, first = operands[at], firsts[at]
            start, stop = feature.start, feature.start + variables[first].width
            main_effects[first] = tuple.__new__(Product, (start, stop, (first,), (1,), (), None))
            if stop == feature.stop:
                continue
            for part in range(1, feature.width if feature.levels is None else 1):
                main_effects[first + part] = Product(start + part, stop + part, (first + part,))
            if feature.marks_missing_number:
                last, column = len(variables), variables[first].column
                main_effects[last] = Product(feature.stop - 1, feature.stop, (last,))
                name = operands[column].name
                variables.append(Variable("is_missing", column, name, missing_slot=0))
        crosses = tuple(_products(each, operands, firsts) for each in self.interactions)
        return Encoding(
            variables=tuple(variables),
            products=(*main_effects.values(), *(each for cross in crosses for each in cross)),
            main_effects=main_effects,
            crosses=crosses,
            allows_missing=self.missing != "error",
            allows_unseen=not self.drop_reference,
        )

    @cached_property
    def reader(self) -> RowReader:
        """The compiled reader of single rows."""
        from fastlogit._data.columns import as_level
        from fastlogit._kernels.row_reader import RowReader

        # It gets a copy, since a cycle would keep a large schema alive until the next collection.
        return RowReader(self._replace(), as_level)

    @cached_property
    def spelling(self) -> Spelling:
        from fastlogit._data.spelling import Spelling

        return Spelling(self.feature_names or numbered_names(self.n_features))

    @property
    def is_plain(self) -> bool:
        return not self.features

    @property
    def needs_formula(self) -> bool:
        """Whether it has terms that `categorical=` and `interactions=` cannot give."""
        is_pairs = all(len(each.operands) == 2 for each in self.interactions)
        return bool(self.derived) or self.main_effects is not None or not is_pairs

    def all_features(self) -> tuple[Feature, ...]:
        """The input columns."""
        return self.features or tuple(
            Feature(name, start=term, stop=term + 1) for term, name in enumerate(self.term_names())
        )

    def operands(self) -> tuple[Feature, ...]:
        return self.all_features() + self.derived

    def column_of(self, operand: int) -> int:
        column = (
            None if operand < self.n_features else self.derived[operand - self.n_features].column
        )
        return operand if column is None else column

    def with_main_effect(self) -> Sequence[int]:
        return range(self.n_features) if self.main_effects is None else self.main_effects

    def main_features(self) -> list[Feature]:
        """The operands that have a main effect, in the order of their terms."""
        return list(map(self.operands().__getitem__, self.with_main_effect()))

    def unused_columns(self) -> set[int]:
        """Those that no term reads. A formula leaves them in an array, to keep the positions."""
        if self.main_effects is None:
            return set()
        used = {*self.main_effects, *(at for each in self.interactions for at in each.operands)}
        return set(range(self.n_features)) - used - {each.column for each in self.derived}

    def term_names(self) -> list[str]:
        """Without the intercept: the main effects, and then the crosses."""
        if self.is_plain:
            return list(self.feature_names or numbered_names(self.n_features))
        operands, names = self.operands(), []
        for at in self.with_main_effect():
            names += operands[at].slot_names()
            if operands[at].marks_missing_number:
                names.append(f"{operands[self.column_of(at)].name}[<missing>]")
        return names + [name for each in self.interactions for name in each.term_names(operands)]

    def attributes(self) -> list[Attribute]:
        """One for each main effect, in order, and then one for each cross."""
        if self.is_plain:  # This is `Attribute(...)`, without Python calls for each column.
            names = enumerate(self.term_names())
            return [tuple.__new__(Attribute, (name, at, at + 1, (), (at,))) for at, name in names]
        operands = self.operands()
        found = [
            Attribute(operands[at].name, operands[at].start, operands[at].stop, (), (at,))
            for at in self.with_main_effect()
        ]
        every = [each.operands for each in found] if self.interactions else []
        every += [each.operands for each in self.interactions]
        positions = {tuple(sorted(each)): at for at, each in enumerate(every)}
        for crossed, start, stop, _, _ in self.interactions:
            parts = (c for size in range(1, len(crossed)) for c in combinations(crossed, size))
            parents = (positions.get(tuple(sorted(part))) for part in parts)
            name = ":".join(operands[at].name for at in crossed)
            kept = tuple(at for at in parents if at is not None)
            found.append(Attribute(name, start, stop, parents=kept, operands=crossed))
        return found

    def reference_levels(self) -> dict[str, Level]:
        return {each.name: each.reference for each in self.features if each.reference is not None}

    def describe(self, term: int) -> str:
        """The column behind a term, for errors."""
        if self.is_plain:
            return describe_column(self.feature_names, term)
        found = next(each for each in self.attributes() if term < each.stop)
        if len(found.operands) > 1:
            return f"interaction {found.name!r}"
        return describe_column(self.feature_names, self.column_of(found.operands[0]))

    def laid_out(self) -> Schema:
        """With the terms numbered afresh, from the operands and the crosses alone."""
        operands, stop = list(self.features + self.derived), 0
        marked = set(self.with_main_effect()) if self.derived else set()
        for at in self.with_main_effect() if self.derived else ():
            if (column := operands[at].column) is not None:
                has_missing = operands[column].has_missing and column not in marked
                operands[at] = operands[at]._replace(has_missing=has_missing)
                marked.add(column)
        for at in self.with_main_effect():
            feature, start = operands[at], stop
            is_number = feature.levels is None and feature.transform is None
            stop += (
                1 + feature.has_missing
                if is_number
                else feature.width + feature.marks_missing_number
            )
            # This is `_replace`, without a Python call for each of thousands of columns.
            operands[at] = tuple.__new__(Feature, (*feature[:5], start, stop, *feature[7:]))
        crosses = []
        for cross in self.interactions:
            size = cross.n_cells(operands) * prod(cross.widths(operands, numeric=True).values())
            crosses.append(cross._replace(start=stop, stop=stop + size))
            stop += size
        # A table of numbers alone is plain, and needs no record for each column.
        is_usual = self.main_effects in (None, tuple(range(self.n_features)))
        is_plain = is_usual and self.missing == "error" and not (crosses or self.derived)
        is_plain = is_plain and all(each.levels is None for each in operands)
        schema = self._replace(
            n_terms=stop,
            features=() if is_plain else tuple(operands[: self.n_features]),
            interactions=tuple(crosses),
            drop_reference=self.drop_reference and not is_plain,
            derived=tuple(operands[self.n_features :]),
            main_effects=None if is_usual else self.main_effects,
        )
        if stop > MAX_TERMS and not is_plain:
            largest = max(schema.attributes(), key=lambda each: each.stop - each.start)
            raise ValueError(
                f"The levels and interactions make {stop:,} terms, "
                f"{largest.stop - largest.start:,} of them from {largest.name!r}; the limit is "
                f"{MAX_TERMS:,}. Group the rare levels, as min_count= does."
            )
        return schema


_PLAIN_NUMBER = Feature("")[1:5]  # It has no levels, no reference, no missing term and no fill.
_DEFAULTS = Variable("number", 0, "")[3:]


def _variable(at: int, feature: Feature, is_unused: bool) -> Variable:
    """An operand's variable or, for a curve, the first of them."""
    name, levels, reference, has_missing, fill, _, _, has_other, is_list, transform, column = (
        feature
    )
    if is_unused:
        return Variable("unused", at, name)
    if column is not None:
        if levels is None:
            return Variable("curve", column, name, transform=transform)
        return Variable(
            "bin", column, name, len(levels), 0.0, levels, reference, transform=transform
        )
    return Variable(
        kind="number" if levels is None else "list" if is_list else "level",
        column=at,
        name=name,
        width=feature.width,
        fill=fill,
        levels=levels,
        reference=reference,
        missing_slot=feature.width - 1 if has_missing else UNSEEN,
        other_slot=len(levels or ()) if has_other else UNSEEN,
    )


def _products(cross: Cross, operands: Sequence[Feature], firsts: list[int]) -> tuple[Product, ...]:
    """A product for each choice of one value from each of the cross's curves."""
    choices: list[tuple[int, ...]] = [()]
    strides, widths, stride = [], [], 1
    for at in cross.operands:
        width, n_values = operands[at].width + (at in cross.with_reference), 1
        strides.append(stride)
        if operands[at].levels is None:
            n_values = width
        else:
            widths.append(width)
            stride *= width
        choices = [(*chosen, firsts[at] + part) for part in range(n_values) for chosen in choices]
    # A cross that has every combination, in the usual order, is read sooner without its table.
    known = cross.combinations
    known = None if known is None or known.is_full(widths) else known
    size = stride if known is None else known.width
    rest = tuple(strides), tuple([firsts[at] for at in cross.with_reference]), known
    return tuple(
        Product(cross.start + block * size, cross.start + (block + 1) * size, variables, *rest)
        for block, variables in enumerate(choices)
    )


def _choices(widths: Iterable[int]) -> list[tuple[int, ...]]:
    """Every choice of one position below each width, with the first varying fastest."""
    return [choice[::-1] for choice in product(*map(range, reversed(list(widths))))]


def numbered_names(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]


def describe_column(names: Sequence[str] | None, position: int) -> str:
    return f"column {position}" if names is None else f"column {names[position]!r}"
