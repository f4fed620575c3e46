"""A `Logit` and its data taken again, with any further attributes to try."""

from __future__ import annotations

from math import isclose
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.alignment import check_alignment
from fastlogit._data.arrays import is_dask
from fastlogit._data.inputs import TableOptions
from fastlogit._data.schema import Schema
from fastlogit._data.tables import Table, open_input, position_of, preview
from fastlogit._estimators.logit import Logit
from fastlogit._estimators.logit_data import as_list, narrow, read_observations
from fastlogit._estimators.parameters import check_threads
from fastlogit._inference.maximum import likelihood
from fastlogit._inference.nested import Family, Fitted
from fastlogit._inference.sandwich import Sampling
from fastlogit._typing import Indices


class Data(NamedTuple):
    """The arguments of `fit`."""

    X: Any
    y: Any
    sample_weight: Any
    offset: Any
    trials: Any
    groups: Any


def check_logit(model: Any, user: str, fitted: bool = True) -> None:
    if not isinstance(model, Logit):
        raise TypeError(f"{user} needs a Logit, not a {type(model).__name__}.")
    if not (fitted or model.__sklearn_is_fitted__()):
        return
    found = model._fitted()
    weighted = model.weight_type == "sampling"
    unchanged = {
        "firth": model.firth == (found.penalized_loss is not None),
        "fit_intercept": model.fit_intercept != found.left_out()[0],
        "weight_type": weighted == found.weighted,
        "cov_type": found.cov_type
        == ("hc0" if weighted and model.cov_type == "model" else model.cov_type),
        "missing": model.missing == model._schema.missing,
    }
    for name, same in unchanged.items():
        if not same:
            raise ValueError(f"{name} has changed since the fit. Fit again before {user}.")


def has_likelihood(model: Logit) -> bool:
    """Whether the likelihood is that of independent observations, as its tests assume."""
    return model.weight_type != "sampling" and model.cov_type != "cluster"


def check_likelihood(model: Logit, user: str) -> None:
    if not has_likelihood(model):
        raise ValueError(
            f"{user} rests on the likelihood, which sampling weights and clusters make invalid. "
            "Use Wald's tests and intervals."
        )


class Study:
    """`candidates` lists columns and pairs of columns; None is every column of X."""

    def __init__(self, model: Logit, data: Data, candidates: Any, refits: bool = True) -> None:
        if is_dask(data.X):
            raise TypeError("Refits need X in memory, not Dask's. Use wald_test or compare.")
        check_alignment(**data._asdict())
        self.model = model
        table = open_input(data.X)
        self.labels = table.labels if isinstance(table, Table) else None
        self.width = table.n_columns if isinstance(table, Table) else table.n_terms
        is_fitted = model.__sklearn_is_fitted__()
        own, self.options = self._from_fit(model._schema) if is_fitted else self._from_parameters()
        wanted = range(self.width) if candidates is None else self.locate(candidates, "candidates")
        scope = [*own, *wanted]
        pairs = list(
            {frozenset(each): each for each in scope[::-1] if type(each) is tuple}.values()
        )
        pairs.reverse()
        columns = sorted({at for each in scope for at in (each if type(each) is tuple else [each])})
        options = self.options._replace(interactions=[self.key(pair) for pair in pairs] or None)
        X, options, _ = narrow(data.X, options, [self.key(at) for at in columns])
        # An attribute is known by its position in X, or a pair of them.
        columns = list(range(self.width)) if self.labels is None else columns or [0]
        self.places: list[Any] = [*columns, *pairs]
        self._attributes = {_unordered(each): at for at, each in enumerate(self.places)}
        self.own = [self.attribute(each) for each in own]
        self.present = frozenset(self.own) - (self._excluded() if is_fitted else frozenset())
        self.scope = self.present | {self.attribute(each) for each in wanted}

        n_threads = check_threads(model.n_threads)
        training, groups = read_observations(X, *data[1:], options, n_threads)
        self.training = training
        firth, goal = model._settings(training)
        sampling = model._sampling(groups) if refits else Sampling()
        attributes = training.schema.attributes()
        self.family = Family(
            training.source, attributes, model.fit_intercept, firth, sampling, goal
        )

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
        if _unordered(place) not in self._attributes:
            raise ValueError(f"{self.key(place)!r} is neither in the model nor a candidate.")
        return self._attributes[_unordered(place)]

    def _from_parameters(self) -> tuple[list[Any], TableOptions]:
        model = self.model
        columns = (
            range(self.width) if model.features is None else self.locate(model.features, "features")
        )
        return [*columns, *self.locate(model.interactions, "interactions")], model._table_options()

    def _from_fit(self, schema: Schema) -> tuple[list[Any], TableOptions]:
        """The model's attributes in its own order, and options that read them as it did."""
        model, features = self.model, schema.all_features()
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
        if model.features is not None:  # then its options may also speak of other columns
            others = (set(self.labels or ()) | set(range(self.width))).__contains__
            categorical += [key for key in as_list(model.categorical) if others(key)]
            reference = {k: v for k, v in (model.reference or {}).items() if others(k)} | reference
        pairs = [(columns[pair.first], columns[pair.second]) for pair in schema.interactions]
        options = model._table_options()._replace(
            categorical=list(dict.fromkeys(categorical)) or None, reference=reference or None
        )
        return [*columns, *pairs], options

    def _excluded(self) -> frozenset[int]:
        excluded = self.model._estimate.excluded
        if excluded is None:
            return frozenset()
        attributes = zip(self.own, self.model._schema.attributes(), strict=True)
        return frozenset(
            at for at, each in attributes if excluded[1 + each.start : 1 + each.stop].any()
        )

    def term_positions(self) -> Indices:
        """Where the intercept and each of the model's terms are in this design."""
        positions = [0]
        for at, each in zip(self.own, self.model._schema.attributes(), strict=True):
            here = self.family.attributes[at]
            if here.stop - here.start != each.stop - each.start:
                raise ValueError(f"{_OTHER_DATA}: {each.name!r} has other levels.")
            positions += range(1 + here.start, 1 + here.stop)
        return np.array(positions)

    def fitted(self) -> Fitted:
        """The model on this design. Its loss there, at its own θ, is the data's fingerprint."""
        model, family = self.model, self.family
        found, outline = model._estimate, family.source.outline
        if outline.n_rows != found.n_rows:
            raise ValueError(
                f"{_OTHER_DATA}: it has {outline.n_rows:,} rows, not {found.n_rows:,}."
            )
        if self.training.classes.tolist() != model.classes_.tolist():
            raise ValueError(f"{_OTHER_DATA}: y has other classes.")
        positions = self.term_positions()
        left_out = np.ones(outline.n_terms + 1, bool)
        left_out[positions] = found.left_out()
        lines = np.zeros((outline.n_outputs, len(left_out)))
        lines[:, positions] = found.theta.reshape(len(lines), -1)
        lines[:, 0] += lines[:, positions[1:]] @ (family.center[positions[1:] - 1] - found.center)
        objective = likelihood(family.source, None, left_out)
        point = objective.evaluate(lines.ravel(), "full")
        # One changed label among a billion moves the loss by more than this.
        if not (
            isclose(point.value, found.loss, rel_tol=1e-10, abs_tol=1e-10 * found.null_loss)
            and np.allclose(outline.class_weights, model._class_weights, rtol=1e-10, atol=0)
        ):
            raise ValueError(
                f"{_OTHER_DATA}. Pass the same X and y, with any sample_weight, offset and trials."
            )
        return Fitted(objective, point, None, found.flat is not None)


_OTHER_DATA = "This is not the data that the model was fitted on"


def _unordered(place: Any) -> Any:
    return frozenset(place) if type(place) is tuple else place
