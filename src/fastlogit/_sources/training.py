"""What reading gives to a fit, and the reader of rows that are in memory."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from fastlogit._data.fit_inputs import learn_design, resolve_formula
from fastlogit._data.inputs import TableOptions
from fastlogit._data.labels import declared_order
from fastlogit._data.schema import Schema
from fastlogit._data.tables import open_frame
from fastlogit._data.vectors import cluster_columns, encode_groups
from fastlogit._sources.arguments import Arguments, check_classes, read_row_values
from fastlogit._sources.features import narrow
from fastlogit._sources.response import response_of, with_response
from fastlogit._sources.source import Source
from fastlogit._sources.target_columns import suspect_terms, warn_of_target_in_x
from fastlogit._typing import Array, Codes, Floats, Indices

# For rows in memory, each one's cluster. Otherwise, a position in each block's `clusters`.
Clustering: TypeAlias = "Codes | int"


class ReadOptions(NamedTuple):
    """The parameters of an estimator that reading depends on."""

    table: TableOptions
    n_threads: int | None
    features: Any = None  # the columns in the model, by name or position; None for all
    absorb: Any = None  # the columns that are absorbed, beside any of the formula
    absorbs: bool = False  # whether there are any, in either place

    def narrowed(self, X: Any) -> tuple[Any, ReadOptions]:
        """X without the columns that `features` does not need, and the options for reading it."""
        X, table, features = narrow(X, self.table, self.features)
        return X, self._replace(table=table, features=features)

    def with_absorbed(self, X: Any) -> tuple[ReadOptions, dict[str, Any]]:
        """Options that read the absorbed columns too, and those columns' keys in X by name."""
        if not self.absorbs:
            return self, {}
        from fastlogit._sources.absorbing import absorbed_columns, with_absorbed

        columns = absorbed_columns(X, self.absorb, self.table.formula)
        table, features = with_absorbed(X, self.table, self.features, columns)
        return self._replace(table=table, features=features), columns

    def columns_needed(self, X: Any) -> tuple[list[Any] | None, ReadOptions]:
        """Like `narrowed`, but it gives the columns' labels, or None for all of them."""
        narrowed, options = (X, self) if self.features is None else self.narrowed(X)
        if self.table.formula is not None and (table := open_frame(X)) and table.labels:
            formula, positions = resolve_formula(self.table.formula, table)
            used = [table.labels[positions[each.column]] for each in formula.operands()]
            narrowed, reading, _ = narrow(X, self.table, used)
            options = self._replace(table=reading._replace(formula=formula))
        return None if narrowed is X else list(narrowed), options


class Shares(NamedTuple):
    """Each of a schema's terms as a multiple of one of a source's."""

    owners: Indices
    factors: Floats


class Training(NamedTuple):
    """The rows of a fit, with the meaning of their terms and classes."""

    schema: Schema
    classes: Array
    source: Source
    features: Any = None  # as in `ReadOptions`, but positions count the schema's columns
    groups: tuple[Clustering, ...] = ()
    declared: tuple[Any, ...] = ()  # the classes, if y's type gives them an order
    has_sample_weight: bool = False
    # If the source leaves out some of the schema's terms, the places in a row of θ that it keeps.
    places: Indices | None = None
    strata: tuple[int, Codes] | None = None  # their number, and each row's
    absorbed: tuple[int, ...] = ()  # positions among the schema's columns
    bases: Floats | None = None  # what the source has subtracted from each of the schema's terms
    shares: Shares | None = None  # if it has merged some; `places` then names one term of each

    @property
    def has_groups_to_eliminate(self) -> bool:
        return self.strata is not None or bool(self.absorbed)

    def with_source(self, source: Source) -> Training:
        """A small fit's source is seldom replaced, and then this spares it a copy."""
        return self if source is self.source else self._replace(source=source)

    def narrow(self, values: Array) -> Array:
        """Values whose last axis runs over the intercept and all terms, for the source's terms."""
        return values if self.places is None else values.take(self.places, axis=-1)


def read_in_memory(arguments: Arguments, options: ReadOptions) -> Training:
    """The source is one `Block`."""
    if options.table.formula is not None:
        arguments = with_response(arguments, response_of(options.table.formula))
    arguments.check_alignment()
    X, groups = arguments.X, arguments.groups
    options, absorbed = options.with_absorbed(X)
    if options.features is not None:
        X, options = options.narrowed(X)
    table, n_threads, features, _, _ = options
    schema, design = learn_design(X, table, arguments.read_weights)
    values = read_row_values(arguments, design.n_rows)
    classes, source = values.classes, values.block(design, n_threads)
    check_classes(classes, source.outline.class_weights)
    warn_of_target_in_x(source, *suspect_terms(source), design.describe)
    if values.offset is not None:
        schema = schema._replace(offset_sign=1)
    if groups is not None:
        groups = tuple(encode_groups(each, design.n_rows)[1] for each in cluster_columns(groups))
    declared = declared_order(arguments.y, design.n_rows)
    has_sample_weight = arguments.sample_weight is not None
    training = Training(
        schema, classes, source, features, groups or (), declared, has_sample_weight
    )
    if absorbed:
        names = [feature.name for feature in schema.features]
        return training._replace(absorbed=tuple(map(names.index, absorbed)))
    if arguments.strata is not None:
        return training._replace(strata=encode_groups(arguments.strata, design.n_rows, "strata"))
    return training
