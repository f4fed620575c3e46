"""From what a user names to a Wald test of linear functions of the parameters."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np

from fastlogit._data.attribute_names import attributes_spelt
from fastlogit._data.schema import Schema
from fastlogit._data.tables import preview
from fastlogit._inference.diagnosis import check_unambiguous
from fastlogit._inference.estimate import ChiSquare, Estimate
from fastlogit._kernels.linalg import Cholesky
from fastlogit._objective.curvature import TRUSTED_PIVOT
from fastlogit._typing import Floats


def wald_test(
    found: Estimate, schema: Schema, classes: list[Any], feature: Any, value: Any
) -> ChiSquare:
    raw = _Reader(found, schema, classes).read(feature)
    try:
        values = np.broadcast_to(np.asarray(value, dtype=np.float64), len(raw))
    except ValueError:
        raise ValueError(f"value must be one number or {len(raw)}, not {value!r}.") from None
    if not (np.isfinite(raw).all() and np.isfinite(values).all() and raw.any()):
        raise ValueError("A contrast and its value must be finite, and its weights not all zero.")
    used = raw.reshape(-1, found.width).any(axis=0)
    if (lost := np.flatnonzero(used & found.left_out())).size:
        name = ["intercept", *schema.term_names()][lost[0]]
        raise ValueError(f"{name!r} is aliased, so it has no estimate to test.")
    # Constraints that repeat others add nothing, unless they contradict them.
    units = raw / np.maximum(np.abs(raw).max(axis=0), 1e-300)
    gram = units @ units.T
    factor = Cholesky(gram, TRUSTED_PIVOT, True)
    if not np.allclose(gram @ factor.solve(values.copy()), values, atol=1e-9 * abs(values).max()):
        raise ValueError("The contrasts repeat each other with values that contradict.")
    kept = factor.pivots() > 0
    return found.wald(raw[kept], values[kept])


class _Reader:
    """Contrasts as rows over θ's layout."""

    def __init__(self, found: Estimate, schema: Schema, classes: list[Any]) -> None:
        self.found, self.schema, self.classes = found, schema, classes
        self.first = int(len(classes) > 2)  # the first line of θ that is estimated
        names, attributes = ["intercept", *schema.term_names()], schema.attributes()
        self.terms = names if found.excluded is None else list(compress(names, ~found.excluded))
        self.spans: dict[Any, range] = {name: range(at, at + 1) for at, name in enumerate(names)}
        operands = schema.operands()
        for each in attributes:
            self.spans[each.name] = span = range(1 + each.start, 1 + each.stop)
            if len(each.operands) > 1:
                self.spans[":".join(operands[at].name for at in each.operands[::-1])] = span
            elif each.operands[0] < schema.n_features:
                self.spans[each.operands[0]] = span
        if found.excluded is not None:
            self.spans = {key: at for key, at in self.spans.items() if not found.excluded[at].any()}

    def read(self, feature: Any) -> Floats:
        if isinstance(feature, Mapping):
            return self._weighted(feature)
        if isinstance(feature, str | int | np.integer) or self._names_class(feature):
            lines, terms = self._locate(feature)
            left_out = self.found.left_out()
            terms = [term for term in terms if not left_out[term]] or terms
            return self._units([line * self.found.width + term for line in lines for term in terms])
        parts = list(feature)
        if parts and all(
            isinstance(part, str | Mapping) or self._names_class(part) for part in parts
        ):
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

    def _names_class(self, key: Any) -> bool:
        is_pair = isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], str)
        return bool(self.first and is_pair and (key[0] in self.classes or key[0] not in self.spans))

    def _locate(self, key: Any) -> tuple[list[int], list[int]]:
        lines = list(range(self.first, self.first + self.found.n_equations()))
        if self._names_class(key):
            if key[0] not in self.classes[1:]:
                raise ValueError(
                    f"{key[0]!r} is not among the classes with an equation, "
                    f"{preview(self.classes[1:])}."
                )
            lines, key = [self.classes.index(key[0])], key[1]
        check_unambiguous(str(key), self.terms)
        span = self.spans.get(str(key), self.spans.get(key))
        if span is None and isinstance(key, str):
            spelt = attributes_spelt(self.schema, key)
            if terms := [term for each in spelt for term in self.spans.get(each.name, ())]:
                return lines, terms
        if span is None:
            names = [name for name in self.spans if isinstance(name, str)]
            raise ValueError(f"{key!r} is not in the model, which has {preview(names, 20)}.")
        if not span:
            raise ValueError(f"{key!r} has only one level, so there is nothing to test.")
        return lines, list(span)

    def _units(self, positions: list[int]) -> Floats:
        rows = np.zeros((len(positions), len(self.found.theta)))
        rows[np.arange(len(rows)), positions] = 1
        return rows

    def _weighted(self, weights: Mapping[Any, Any]) -> Floats:
        """One row; or, if no key names a class, one for each equation."""
        total = np.zeros((1, len(self.found.theta)))
        if len({self._names_class(key) for key in weights}) > 1:
            raise ValueError("In a contrast, give a class with every term or with none.")
        for key, weight in weights.items():
            lines, terms = self._locate(key)
            if len(terms) != 1:
                raise ValueError(f"{key!r} has {len(terms)} terms; a contrast weighs single ones.")
            positions = [line * self.found.width + terms[0] for line in lines]
            total = total + float(weight) * self._units(positions)
        return total
