"""The parameters `standardize`, `penalty_factor` and `bounds`, as a value for each term."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sized
from functools import partial
from math import inf
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.attribute_names import attributes_spelt
from fastlogit._data.schema import Schema, numbered_names
from fastlogit._data.tables import position_of, preview
from fastlogit._objective.objective import Objective
from fastlogit._objective.penalty import TermControls
from fastlogit._parameters import check_number
from fastlogit._sources.products import row_weights, sums_and_squares
from fastlogit._sources.source import Block, Source
from fastlogit._typing import Floats, Mask

# A variance below this share of the mean square is rounding error, so the term is constant.
LEAST_VARIANCE = 1e-13

# Beyond this, a factor times alpha and a column's variance could leave the range of float64.
MOST_FACTOR = 1e20


class Controls(NamedTuple):
    """The checked values of `penalty_factor` and `bounds`.

    Each is a dict by key, a list by column, or None. `bounds` may also be one pair for all terms.
    """

    factors: Any = None
    bounds: Any = None

    def by_term(self, schema: Schema, n_outputs: int, is_penalized: bool = True) -> TermControls:
        """For the columns as given."""
        factors, bounds = np.ones(1 + schema.n_terms), None
        factors[0] = 0
        for terms, factor in _assignments(schema, self.factors, "penalty_factor"):
            factors[1:][terms] = factor
        if self.bounds is not None:
            bounds = np.repeat([[-inf], [inf]], len(factors), axis=1)
            for terms, pair in _assignments(schema, self.bounds, "bounds"):
                bounds.T[1:][terms] = pair
            is_bounded = np.isfinite(bounds).any(axis=0)
            lacks_gauge = is_bounded & (factors * is_penalized == 0)
            if n_outputs > 1 and lacks_gauge.any():
                raise ValueError(
                    f"bounds= limits {schema.describe(int(lacks_gauge.argmax()) - 1)}, which has "
                    "no penalty. With three or more classes its coefficients are then known only "
                    "up to a common shift. Give it a penalty_factor and an alpha above 0."
                )
            bounds = bounds if is_bounded.any() else None
        return TermControls(factors=factors, scales=np.ones(len(factors)), bounds=bounds)


NO_CONTROLS = Controls()


def check_controls(penalty_factor: Any, bounds: Any) -> Controls:
    """What can be checked before X is read."""
    if penalty_factor is None and bounds is None:
        return NO_CONTROLS
    if _are_factors(penalty_factor):  # A vocabulary has too many to check one by one.
        penalty_factor = np.array(penalty_factor, np.float64)
    elif penalty_factor is not None:
        check_factor = partial(check_number, high=MOST_FACTOR)
        penalty_factor = _check_each("penalty_factor", penalty_factor, check_factor)
    bounds = bounds.tolist() if isinstance(bounds, np.ndarray) else bounds
    if (
        isinstance(bounds, tuple | list)
        and len(bounds) == 2
        and not any(isinstance(each, Sized) for each in bounds)
    ):
        bounds = _check_pair("bounds", bounds)
    elif bounds is not None:
        bounds = _check_each("bounds", bounds, _check_pair)
    return Controls(penalty_factor, bounds)


def _are_factors(given: Any) -> bool:
    if isinstance(given, list) and set(map(type, given)) <= {int, float}:
        given = np.array(given)
    is_vector = type(given) is np.ndarray and given.ndim == 1 and given.dtype.kind in "iuf"
    return is_vector and bool(((given >= 0) & (given <= np.float64(MOST_FACTOR))).all())


def _check_each(option: str, given: Any, check: Callable[[str, Any], Any]) -> Any:
    if hasattr(given, "items"):
        return {key: check(f"{option}[{key!r}]", value) for key, value in given.items()}
    if isinstance(given, np.ndarray):
        given = given.tolist()
    if not isinstance(given, list | tuple):
        raise ValueError(
            f"{option} must be a dict by column, or a list with an entry for each column, not "
            f"{given!r:.60}."
        )
    return [check(f"{option}[{at}]", value) for at, value in enumerate(given)]


def _check_pair(name: str, pair: Any) -> tuple[float, float]:
    ends = (None, None) if pair is None else pair
    if isinstance(ends, tuple | list | np.ndarray) and len(ends) == 2:
        low, high = -inf if ends[0] is None else ends[0], inf if ends[1] is None else ends[1]
        is_real = all(
            isinstance(end, int | float | np.integer | np.floating) for end in (low, high)
        )
        if is_real and low < inf and high > -inf:
            if low > high:
                raise ValueError(
                    f"{name} is crossed: its low, {low:g}, is above its high, {high:g}."
                )
            return float(low), float(high)
    raise ValueError(f"{name} must be a pair (low, high) of numbers or None, not {pair!r:.60}.")


def _assignments(schema: Schema, given: Any, option: str) -> Iterator[tuple[slice, Any]]:
    """Ranges of terms with their values. Where two overlap, the later one holds."""
    if isinstance(given, tuple):
        yield slice(None), given
    elif isinstance(given, dict):
        yield from _keyed(schema, given, option)
    elif given is not None:
        if len(given) != schema.n_features:
            raise ValueError(
                f"{option} has {len(given)} entries, but X has {schema.n_features} columns. Give "
                "one for each column, or a dict."
            )
        if schema.is_plain:
            yield slice(None), given
            return
        for each in schema.attributes():
            if len(each.operands) == 1:
                yield slice(each.start, each.stop), given[schema.column_of(each.operands[0])]


def _keyed(schema: Schema, given: dict[Any, Any], option: str) -> Iterator[tuple[slice, Any]]:
    """A column stands for its own terms and those of its functions, but not for its crosses."""
    names = schema.feature_names or tuple(numbered_names(schema.n_features))
    positions = {name: at for at, name in enumerate(names)}

    def column_of(key: Any) -> int:
        at = positions.get(str(key))
        return position_of(key, names, len(names), option) if at is None else at

    if schema.is_plain:
        for key, value in given.items():
            at = column_of(key)
            yield slice(at, at + 1), value
        return
    operands, attributes = schema.operands(), schema.attributes()
    by_column: dict[int, list[slice]] = {}
    by_parts: dict[tuple[str, ...], slice] = {}
    by_name: dict[str, slice] = {}
    for each in attributes:
        terms = by_name[each.name] = slice(each.start, each.stop)
        by_parts[tuple(sorted(operands[at].name for at in each.operands))] = terms
        if len(each.operands) == 1:
            by_column.setdefault(schema.column_of(each.operands[0]), []).append(terms)
    # The columns go first, so that a key for one of a column's functions overrides them.
    for key in sorted(given, key=lambda key: isinstance(key, str) and key not in positions):
        if isinstance(key, tuple) and str(key) not in positions:
            parts = [part if isinstance(part, str) else names[column_of(part)] for part in key]
            found = [by_parts.get(tuple(sorted(parts)))]
        elif isinstance(key, str) and key not in positions:
            spelt = [key] if key in by_name else [e.name for e in attributes_spelt(schema, key)]
            found = [by_name[spelt[0]] if spelt else by_parts.get(tuple(sorted(key.split(":"))))]
        else:
            found = [*by_column.get(column_of(key), [None])]
        for range_ in found:
            if range_ is None:
                raise ValueError(
                    f"{option}= names {key!r}, which is not a column or an interaction of the "
                    f"model. They are {preview([each.name for each in attributes])}."
                )
            yield range_, given[key]


def numeric_terms(schema: Schema) -> Mask:
    """Over the intercept and the terms, those that have a unit: a number is among their factors."""
    numeric = np.full(1 + schema.n_terms, schema.is_plain)
    numeric[0] = False
    if not schema.is_plain:
        variables = schema.encoding.variables
        for each in schema.encoding.products:
            numeric[1 + each.start : 1 + each.stop] = any(
                variables[at].is_numeric for at in each.variables
            )
    return numeric


def deviations(source: Source) -> Floats:
    """The weighted standard deviation of the intercept and each term; 0 for a constant one."""
    (totals,) = source.total(partial(_sums_and_squares, source.outline.center))
    means, squares = totals / totals[0, 0]
    variances = squares - means**2
    deviations: Floats = np.sqrt(np.where(variances > LEAST_VARIANCE * squares, variances, 0))
    return deviations


def _sums_and_squares(center: Floats, block: Block) -> tuple[Floats]:
    return (sums_and_squares(block, center, row_weights(block)),)


def standardized(controls: TermControls, numeric: Mask, source: Source) -> TermControls:
    return controls._replace(scales=scales_of(numeric, deviations(source)))


def scales_of(numeric: Mask, spreads: Floats) -> Floats:
    """A constant term stays as given, since it would otherwise lose its penalty."""
    return np.where(numeric & (spreads > 0), spreads, 1.0)


def controlled_objective(
    source: Source, controls: TermControls, alpha: float, l1_ratio: float, fit_intercept: bool
) -> Objective:
    """A categorical whose factor is 0 gets its first level as a reference, as in `Logit`.

    Its levels would otherwise repeat the intercept. Bounds on both sides already prevent that.
    """
    n_outputs, width = source.outline.shape
    penalty = controls.penalty(n_outputs, alpha, l1_ratio)
    fixed = np.zeros(width, bool)
    if fit_intercept and not penalty.covers_all_terms:
        allows_zero = penalty.clip(np.zeros(n_outputs * width)) == 0
        may_be_reference = (penalty.may_diverge() & allows_zero)[:width] & (controls.factors == 0)
        for start, stop in source.outline.complete_groups:
            fixed[1 + start] = may_be_reference[1 + start : 1 + stop].all()
    held = np.tile(fixed, n_outputs) if fixed.any() else None
    return Objective(source, penalty, fit_intercept, held)
