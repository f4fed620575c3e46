"""From what a user names to linear functions of the parameters, and their estimates and tests."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from itertools import compress
from math import nan
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.attribute_names import attributes_spelt
from fastlogit._data.tables import preview
from fastlogit._inference.chi_square import ChiSquare
from fastlogit._inference.diagnosis import check_unambiguous, why_withheld
from fastlogit._inference.estimate import unit_rows
from fastlogit._inference.report import name_of, printable
from fastlogit._inference.results import Results
from fastlogit._inference.summary import wald_columns
from fastlogit._kernels.linalg import Cholesky
from fastlogit._objective.curvature import TRUSTED_PIVOT
from fastlogit._public import public
from fastlogit._typing import Floats

MOST_NAMED = 8  # A hypothesis names this many of its constraints, to stay about one line long.


@public
class Contrast(NamedTuple):
    """A weighted sum of a model's parameters, with Wald's figures for it.

    Attributes
    ----------
    name : str
        The sum, written out.
    estimate, std_err, z, p_value : float
    low, high : float
        The interval for `estimate`.
    odds_ratio, odds_low, odds_high : float
        The exponentials of `estimate`, `low` and `high`.

    Examples
    --------
    >>> import fastlogit as fl
    >>> model = fl.Logit().fit({"dose": [0, 1, 2, 3]}, [2, 4, 6, 9], trials=10)
    >>> model.contrast({"intercept": 1, "dose": 2}).name
    'intercept + 2 dose'
    """

    name: str
    estimate: float
    std_err: float
    z: float
    p_value: float
    low: float
    high: float
    odds_ratio: float
    odds_low: float
    odds_high: float

    def __str__(self) -> str:
        return (
            f"{printable(self.name)} = {self.estimate:.5g} ({self.low:.5g} to {self.high:.5g}), "
            f"std_err {self.std_err:.5g}, p = {self.p_value:.4g}; odds ratio "
            f"{self.odds_ratio:.5g} ({self.odds_low:.5g} to {self.odds_high:.5g})"
        )


def contrast(results: Results, weights: Any, level: float) -> Contrast:
    found, reader = results.estimate, _Reader(results)
    raw = reader.read_checked(weights)
    if len(raw) != 1:
        raise ValueError(
            f"A contrast is one weighted sum, but this gives {len(raw)}. Name single terms"
            + ", each as (class, term)" * found.likelihood.has_gauge
            + ", or use wald_test."
        )
    centered = found.centered(raw)
    known = 1.0 if found.is_finite(centered) else nan
    value, error = known * (centered @ found.theta), known * np.sqrt(found.variances(centered))
    wald = {name: each.item() for name, each in wald_columns("coef", value, error, level).items()}
    with np.errstate(over="ignore"):
        ratios = np.exp([wald["coef"], wald["low"], wald["high"]]).tolist()
    return Contrast._make([*reader.written(raw), *wald.values(), *ratios])


def wald_test(results: Results, feature: Any, value: Any) -> ChiSquare:
    found, reader = results.estimate, _Reader(results)
    raw = reader.read_checked(feature)
    try:
        values = np.full(len(raw), np.asarray(value, dtype=np.float64))
    except ValueError:
        raise ValueError(f"value must be one number or {len(raw)}, not {value!r}.") from None
    if not np.isfinite(values).all():
        raise ValueError(f"value must be finite, not {value!r}.")
    # Constraints that repeat others add nothing, unless they contradict them.
    units = raw / np.maximum(np.abs(raw).max(axis=0), 1e-300)
    gram = units @ units.T
    factor = Cholesky(gram, TRUSTED_PIVOT, True)
    if values.any() and not np.allclose(
        gram @ factor.solve(values.copy()), values, atol=1e-9 * abs(values).max()
    ):
        raise ValueError("The contrasts repeat each other with values that contradict.")
    kept = factor.pivots() > 0
    raw, values = raw[kept], values[kept]
    named = zip(reader.written(raw[:MOST_NAMED]), values.tolist(), strict=False)
    hypothesis = ", ".join([f"{text} = {each:g}" for text, each in named])
    hypothesis += f" and {len(raw) - MOST_NAMED} more" * (len(raw) > MOST_NAMED)
    statistic, df, _ = test = found.wald(raw, values)
    if found.n_groups and statistic != statistic and found.is_finite(found.centered(raw)):
        cause = why_withheld(has_groups=True)
        if df >= found.n_groups:
            cause = f"{found.n_groups} clusters allow a test of at most {found.n_groups - 1} df"
        raise ValueError(f"There is no test of {hypothesis}: {cause}.")
    test.hypothesis = f"Wald test of {hypothesis}"
    return test


class _Reader:
    """Contrasts as rows over θ's layout."""

    def __init__(self, results: Results) -> None:
        found, schema = results.estimate, results.schema
        self.found, self.schema, self.classes = found, schema, results.classes.tolist()
        self.has_classes = found.likelihood.has_gauge
        self.names = ["intercept", *schema.term_names()]

    @cached_property
    def terms(self) -> list[str]:
        excluded = self.found.excluded
        return self.names if excluded is None else list(compress(self.names, ~excluded))

    @cached_property
    def spans(self) -> dict[Any, range]:
        """The terms that each name or position stands for."""
        names, schema, excluded = self.names, self.schema, self.found.excluded
        singles = list(map(range, range(len(names)), range(1, len(names) + 1)))
        spans: dict[Any, range] = dict(zip(names, singles, strict=True))
        if schema.is_plain:  # Each column is one term, which also goes by its position.
            spans.update(enumerate(singles[1:]))
        for each in () if schema.is_plain else schema.attributes():
            spans[each.name] = span = range(1 + each.start, 1 + each.stop)
            if len(each.operands) == 1 and each.operands[0] < schema.n_features:
                spans[each.operands[0]] = span
        if excluded is None:
            return spans
        return {key: at for key, at in spans.items() if not excluded[at].any()}

    def read_checked(self, feature: Any) -> Floats:
        raw, found = self.read(feature), self.found
        if not (np.isfinite(raw).all() and raw.any()):
            raise ValueError("A contrast's weights must be finite, and not all zero.")
        for term in found.left_out().nonzero()[0].tolist():
            if raw[:, term :: found.width].any():
                raise ValueError(f"{self.names[term]!r} is aliased, so it has no estimate to test.")
        return raw

    def written(self, rows: Floats) -> list[str]:
        """Each contrast as a sum, such as "a - 2 b"."""
        texts, width = [""] * len(rows), self.found.width
        held = rows.nonzero()
        for row, at, weight in zip(*(each.tolist() for each in (*held, rows[held])), strict=True):
            name = self.names[at % width]
            name = f"({self.classes[at // width]}, {name})" if self.has_classes else name
            size = "" if abs(weight) == 1 else f"{abs(weight):g} "
            texts[row] += f" {'-' if weight < 0 else '+'} {size}{name}"
        return [text.removeprefix(" +").lstrip() for text in texts]

    def read(self, feature: Any) -> Floats:
        if isinstance(feature, Mapping):
            return self._weighted(feature)
        if isinstance(feature, int | np.integer) or self._is_name(feature):
            outputs, terms = self._locate(feature)
            left_out = self.found.left_out()
            return self._units(outputs, [term for term in terms if not left_out[term]] or terms)
        parts = feature if type(feature) is np.ndarray and feature.ndim else list(feature)
        if len(parts) and all(isinstance(part, Mapping) or self._is_name(part) for part in parts):
            return np.vstack([self.read(part) for part in parts])
        matrix, positions = np.atleast_2d(np.asarray(parts, float)), self.found.positions().ravel()
        if matrix.shape[1:] != positions.shape:
            raise ValueError(
                f"A contrast needs a weight for each of the {len(positions)} parameters, but its "
                f"shape is {np.shape(parts)}. To test several terms, list their names."
            )
        rows = np.zeros((len(matrix), len(self.found.theta)))
        rows[:, positions] = matrix
        return rows

    def _is_name(self, key: Any) -> bool:
        """A tuple of only numbers is a row of weights, unless it crosses two columns' positions."""
        if not isinstance(key, tuple):
            return isinstance(key, str)
        return any(isinstance(part, str | tuple) for part in key) or self._name(key) in self.spans

    def _names_class(self, key: Any) -> bool:
        is_pair = isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], str | tuple)
        if not (self.has_classes and is_pair):
            return False
        return key[0] in self.classes or not (key[0] in self.spans or self._name(key) in self.spans)

    def _name(self, key: Any) -> str:
        """An interaction may give its parts in any order, and in a tuple by position too."""
        if isinstance(key, str) and key not in self.spans:
            key = tuple(key.split(":"))
        elif isinstance(key, tuple) and str(key) not in self.spans:
            by_position = (type(part) is int and str(part) not in self.spans for part in key)
            columns = {at: each.name for at, each in enumerate(self.schema.all_features())}
            key = tuple(
                columns.get(part, part) if is_position else part
                for part, is_position in zip(key, by_position, strict=True)
            )
        return name_of(key, self.spans)

    def _locate(self, key: Any) -> tuple[list[int], list[int]]:
        """The outputs and the terms that a key names."""
        outputs = list(self.found.likelihood.equations)
        if self._names_class(key):
            if key[0] not in self.classes[1:]:
                raise ValueError(
                    f"{key[0]!r} is not among the classes with an equation, "
                    f"{preview(self.classes[1:])}."
                )
            outputs, key = [self.classes.index(key[0])], key[1]
        name = self._name(key)
        check_unambiguous(name, self.terms)
        span = self.spans.get(name, self.spans.get(key))
        if span is None and isinstance(key, str | tuple):
            spelt = attributes_spelt(self.schema, name)
            if terms := [term for each in spelt for term in self.spans.get(each.name, ())]:
                return outputs, terms
        if span is None:
            names = [name for name in self.spans if isinstance(name, str)]
            raise ValueError(
                f"{key!r} is not in the model, which has {preview(names, 20)}."
                + " A tuple names an interaction; a list tests several names."
                * (type(key) is tuple)
            )
        if not span:
            raise ValueError(f"{key!r} has only one level, so there is nothing to test.")
        return outputs, list(span)

    def _units(self, outputs: list[int], terms: list[int]) -> Floats:
        positions = [output * self.found.width + term for output in outputs for term in terms]
        return unit_rows(positions, len(self.found.theta))

    def _weighted(self, weights: Mapping[Any, Any]) -> Floats:
        """One row; or, if no key names a class, one for each equation."""
        total = np.zeros((1, len(self.found.theta)))
        if len({self._names_class(key) for key in weights}) > 1:
            raise ValueError("In a contrast, give a class with every term or with none.")
        for key, weight in weights.items():
            outputs, terms = self._locate(key)
            if len(terms) != 1:
                raise ValueError(f"{key!r} has {len(terms)} terms; a contrast weighs single ones.")
            total = total + float(weight) * self._units(outputs, terms)
        return total
