"""The rows of a `Logit`, read again with any further attributes to try."""

from __future__ import annotations

from functools import cached_property, partial
from math import isclose, sqrt
from typing import Any

import numpy as np

from fastlogit._data.arrays import is_dask
from fastlogit._data.inputs import TableOptions, make_design
from fastlogit._data.schema import Attribute, Schema
from fastlogit._data.tables import Table, open_input, position_of, preview
from fastlogit._inference.baseline import choose_baseline, with_baseline_first
from fastlogit._inference.nested import Family, Fitted
from fastlogit._inference.results import Results
from fastlogit._inference.sandwich import Sampling
from fastlogit._inference.settings import LogitSettings
from fastlogit._kernels.linalg import rounding_loss
from fastlogit._objective.curvature import Hessian
from fastlogit._objective.parameters import move_intercepts
from fastlogit._sources.arguments import Arguments, read_row_values
from fastlogit._sources.elimination import eliminate_groups
from fastlogit._sources.features import as_list, narrow
from fastlogit._sources.response import with_response
from fastlogit._sources.source import Block, Source
from fastlogit._sources.training import ReadOptions, Training, read_in_memory
from fastlogit._typing import Floats, Indices


class Refit:
    """One design that holds a model's attributes and the candidates, and the `Family` over it.

    `results` is None for a model that is not fitted. `candidates` lists columns and pairs of
    columns; None is every column of X. Without `covariances`, the family's fits ignore `cov_type`,
    so no groups are needed.

    A "place" is a column's position in X, or a pair of them. An attribute is a position in
    `places`, and so in `attributes`. `own` lists the attributes of the model's schema,
    `present` those of them that it estimates, and `scope` adds the candidates to these.
    """

    places: list[Any]

    def __init__(
        self,
        results: Results | None,
        settings: LogitSettings,
        data: Arguments,
        candidates: Any,
        covariances: bool = True,
    ) -> None:
        check_arguments(settings, data)
        table = open_input(data.X)
        self.labels = table.labels if isinstance(table, Table) else None
        self.width = table.n_columns if isinstance(table, Table) else table.n_terms
        reading, absorbed = settings.reading.with_absorbed(data.X)
        if reading.table.formula is not None:  # `read_in_memory` adds the absorbed columns to it.
            reading = settings.reading
        own, wanted, X, options = self.arrange(results, reading, data.X, table, candidates)
        keys = {*absorbed, *absorbed.values()}  # An absorbed column is read, but is no attribute.
        own, wanted, self.places = (
            [each for each in places if self.key(each) not in keys]
            for places in (own, wanted, self.places)
        )
        self._attributes = {self.identity(each): at for at, each in enumerate(self.places)}
        self.own = [self.attribute(each) for each in own]
        self.present = frozenset(self.own) - (self._excluded(results) if results else frozenset())
        self.scope = self.present | {self.attribute(each) for each in wanted}

        reading = reading._replace(table=options, features=None, absorb=list(absorbed))
        training = read_in_memory(data._replace(X=X), reading)
        if results is None:
            settings = settings.for_rows(training)
            baseline = choose_baseline(training, settings.baseline)
        else:  # If y now has other classes, `fitted` says so.
            baseline = min(results.estimate.baseline, len(training.classes) - 1)
        training = with_baseline_first(training, baseline)
        if training.has_groups_to_eliminate:
            training, _ = eliminate_groups(training)
        self.training, self.settings = training, settings
        self.attributes = training.schema.attributes()
        self.sampling = settings.sampling(training.groups) if covariances else Sampling()

    @cached_property
    def family(self) -> Family:
        """That of the whole design."""
        return self.family_on(self.training.source, self.attributes)

    def family_on(self, source: Source, attributes: list[Attribute]) -> Family:
        settings = self.settings
        settings.check_size(source.outline)
        return Family(
            source, attributes, settings.fit_intercept, settings.firth, self.sampling, settings.goal
        )

    def arrange(
        self, results: Results | None, reading: ReadOptions, X: Any, table: Any, candidates: Any
    ) -> tuple[list[Any], list[Any], Any, TableOptions]:
        """Set `places`. Returns the model's and the candidates', and X with the options to read."""
        if results is None:
            own, self.options = self._from_parameters(reading)
        else:
            own, self.options = self._from_fit(results.schema, reading)
        wanted = range(self.width) if candidates is None else self.locate(candidates, "candidates")
        scope = [*own, *wanted]
        pairs = list(
            {frozenset(each): each for each in scope[::-1] if type(each) is tuple}.values()
        )
        pairs.reverse()
        columns = sorted({at for each in scope for at in (each if type(each) is tuple else [each])})
        options = self.options._replace(interactions=[self.key(pair) for pair in pairs] or None)
        X, options, _ = narrow(
            X if self.labels is None else table, options, [self.key(at) for at in columns]
        )
        columns = list(range(self.width)) if self.labels is None else columns or [0]
        self.places = [*columns, *pairs]
        return own, list(wanted), X, options

    def identity(self, place: Any) -> Any:
        """What is the same for a pair in either order."""
        return frozenset(place) if type(place) is tuple else place

    def parameters(self, present: frozenset[int]) -> dict[str, Any]:
        """Those of a `Logit` that has these attributes."""
        places = [self.places[at] for at in sorted(present)]
        return {
            "features": [self.key(each) for each in places if type(each) is not tuple],
            "interactions": [self.key(each) for each in places if type(each) is tuple] or None,
            "categorical": self.options.categorical,
            "reference": self.options.reference,
        }

    def position(self, key: Any, option: str) -> int:
        names = tuple(map(str, self.labels)) if self.labels else None
        if isinstance(key, str):
            names = names or tuple(f"x{at}" for at in range(self.width))
            return position_of(key, names, self.width, option)
        return position_of(key, self.labels, self.width, option)

    def locate(self, keys: Any, option: str) -> list[Any]:
        """Columns as positions in X, and interactions as pairs of them."""
        places: list[Any] = []
        for key in as_list(keys):
            if isinstance(key, str) and key.count(":") == 1 and key not in (self.labels or ()):
                key = key.split(":")
            if isinstance(key, tuple | list) and len(key) == 2:
                places.append(tuple(self.position(each, option) for each in key))
            else:
                places.append(self.position(key, option))
        return places

    def key(self, place: Any) -> Any:
        """What an option calls this column or pair."""
        if type(place) is tuple:
            return tuple(map(self.key, place))
        return place if self.labels is None else self.labels[place]

    def attribute(self, place: Any) -> int:
        if self.identity(place) not in self._attributes:
            raise ValueError(f"{self.key(place)!r} is neither in the model nor a candidate.")
        return self._attributes[self.identity(place)]

    def _from_parameters(self, reading: ReadOptions) -> tuple[list[Any], TableOptions]:
        listed, table = reading.features, reading.table
        columns = range(self.width) if listed is None else self.locate(listed, "features")
        return [*columns, *self.locate(table.interactions, "interactions")], table

    def _from_fit(self, schema: Schema, reading: ReadOptions) -> tuple[list[Any], TableOptions]:
        """The model's attributes in its own order, and options that read them as it did."""
        table, features = reading.table, schema.all_features()
        if schema.feature_names and self.labels:
            names = {str(label): at for at, label in enumerate(self.labels)}
            if lacking := [name for name in schema.feature_names if name not in names]:
                raise ValueError(f"X lacks {preview(lacking)}, which the model was fitted on.")
            columns = [names[name] for name in schema.feature_names]
        elif self.width < len(features):
            raise ValueError(f"X has {self.width} columns, but the model has {len(features)}.")
        else:
            columns = list(range(len(features)))
        fitted = {self.key(at): each for at, each in zip(columns, features, strict=True)}
        categorical = [key for key, each in fitted.items() if each.levels is not None]
        reference = {
            key: each.reference for key, each in fitted.items() if each.reference is not None
        }
        if reading.features is not None:  # then its options may also speak of other columns
            others = (set(self.labels or ()) | set(range(self.width))).__contains__
            categorical += [key for key in as_list(table.categorical) if others(key)]
            reference = {k: v for k, v in (table.reference or {}).items() if others(k)} | reference
        pairs = [tuple(columns[at] for at in pair.operands) for pair in schema.interactions]
        options = table._replace(
            categorical=list(dict.fromkeys(categorical)) or None, reference=reference or None
        )
        return [*columns, *pairs], options

    def _excluded(self, results: Results) -> frozenset[int]:
        excluded = results.estimate.excluded
        if excluded is None:
            return frozenset()
        attributes = zip(self.own, results.schema.attributes(), strict=True)
        return frozenset(
            at for at, each in attributes if excluded[1 + each.start : 1 + each.stop].any()
        )

    def term_positions(self, results: Results) -> Indices:
        """Where the intercept and each of the model's terms are in this design."""
        positions = [0]
        for at, each in zip(self.own, results.schema.attributes(), strict=True):
            here = self.attributes[at]
            if here.stop - here.start != each.stop - each.start:
                raise ValueError(f"{_OTHER_DATA}: {each.name!r} has other levels.")
            positions += range(1 + here.start, 1 + here.stop)
        return np.array(positions)

    def fitted(
        self, results: Results, family: Family | None = None, kept: Indices | slice = slice(None)
    ) -> Fitted:
        """The model on this design, which must hold the rows that it was fitted on.

        It may be wanted in a `family` that has only `kept` of the intercept and the terms.
        """
        family = family or self.family
        found, outline = results.estimate, self.training.source.outline
        check_same_outline(results, self.training)
        positions = self.term_positions(results)
        left_out = np.ones(outline.n_terms + 1, bool)
        left_out[positions] = found.left_out()
        theta = np.zeros((outline.n_outputs, len(left_out)))
        theta[:, positions] = found.theta.reshape(len(theta), -1)
        center = np.zeros(len(left_out))
        center[positions[1:]] = found.center
        moved = move_intercepts(theta[:, kept].ravel(), family.center - center[kept][1:])
        objective = family.objective(left_out[kept])
        point = objective.evaluate(moved, Hessian)
        assert point.curvature is not None
        check_same_loss(results, point.value, point.theta, family.center, point.curvature.moments())
        return Fitted(
            objective=objective, point=point, estimate=None, separated=found.flat is not None
        )


def check_arguments(settings: LogitSettings, data: Arguments) -> None:
    """Refuse data that no `Logit` with these settings can be fitted on again."""
    if is_dask(data.X):
        raise TypeError("Refits need X in memory, not Dask's. Use wald_test or compare.")
    data.check_alignment()
    if settings.is_conditional != (data.strata is not None):
        raise TypeError("Pass strata= for a ConditionalLogit, and for no other model.")
    if settings.is_conditional and data.trials is not None:
        raise TypeError("A ConditionalLogit takes no trials=.")


def own_rows(results: Results, settings: LogitSettings, data: Arguments) -> Block:
    """The rows of a fit without groups, by its own schema, and with the baseline as class 0."""
    check_arguments(settings, data)
    found, schema = results.estimate, results.schema
    data = with_response(data, schema.response)
    design = make_design(data.X, schema, "Logit")
    values = read_row_values(data, design.n_rows)
    training = Training(schema, values.classes, values.block(design, settings.reading.n_threads))
    training = with_baseline_first(training, min(found.baseline, len(values.classes) - 1))
    check_same_outline(results, training)
    block = training.source
    assert isinstance(block, Block)
    loss, _, moments, _ = block.sums(found.center, found.theta, "diagonal")
    assert moments is not None
    check_same_loss(results, loss, found.theta, found.center, moments)
    return block


def check_same_outline(results: Results, training: Training) -> None:
    n_rows, outline = results.estimate.n_rows, training.source.outline
    if outline.n_rows != n_rows:
        raise ValueError(f"{_OTHER_DATA}: it has {outline.n_rows:,} rows, not {n_rows:,}.")
    if training.classes.tolist() != results.classes.tolist():
        raise ValueError(f"{_OTHER_DATA}: y has other classes.")
    if not all(map(partial(isclose, rel_tol=1e-10), outline.class_weights, results.class_weights)):
        raise ValueError(_OTHER_VALUES)


def check_same_loss(
    results: Results, loss: float, theta: Floats, center: Floats, moments: Floats
) -> None:
    """The loss of some rows at the model's own θ is their fingerprint."""
    # One changed label among a billion moves the loss by more than this. Rounded logits move it to
    # first order, which is about the root of what `rounding_loss` gives.
    found = results.estimate
    slack = 1e-10 * found.null_loss + 10 * sqrt(rounding_loss(theta, center, moments))
    if not isclose(loss, found.loss, rel_tol=1e-10, abs_tol=slack):
        raise ValueError(_OTHER_VALUES)


_OTHER_DATA = "This is not the data that the model was fitted on"
_OTHER_VALUES = f"{_OTHER_DATA}. Pass the same X and y, with any sample_weight, offset and trials."
