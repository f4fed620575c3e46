"""The state of a model that learns one row at a time, as plain arrays. See sgd/rules.pxi."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.schema import Schema
from fastlogit._serving.fields import Field
from fastlogit._typing import Floats, Indices, Mask

N_FIELDS = 7
COEF, PULL, PRECISION, TREND, PEAK, MEAN, MARK = range(N_FIELDS)
FACTOR, SCALE, LOW, HIGH = range(4)

MOST_ALWAYS_DENSE = 64  # so few terms cost less as a dense row than as a sparse one


class Rule(NamedTuple):
    name: str  # "plain", "ftrl" or "anchored"
    l1: float
    l2: float
    learning_rate: float  # of the plain rule
    fit_intercept: bool
    controls: Any = None  # `penalty_factor` and `bounds`, as `_fitting/controls.py` checks them


class Stream(NamedTuple):
    fields: Floats  # (fields, outputs, 1 + terms), the intercept first; the plain rule has 1 field
    dense: Mask  # the terms that every step visits, which lets it centre them
    tally: tuple[float, ...] = (0.0, 0.0, 0.0, 1.0)  # rows, their weight, the alarm and the scale
    # (4, terms), if the terms differ in their penalties or have bounds; see `TermControls`
    controls: Floats | None = None

    def strengths(self, rule: Rule) -> tuple[Any, Any]:
        """l1 and l2: a number each, or an array over the intercept and the terms."""
        if self.controls is None:
            return rule.l1, rule.l2
        factors, scales = np.pad(
            self.controls[[FACTOR, SCALE]], [(0, 0), (1, 0)], constant_values=1
        )
        return rule.l1 * factors * scales, rule.l2 * factors * scales**2

    def within_bounds(self) -> Stream:
        """Move each coefficient to the nearest value that it may have, in place."""
        if self.controls is not None:
            coef = self.fields[COEF, :, 1:]
            coef.clip(self.controls[LOW], self.controls[HIGH], out=coef)
        return self

    def theta(self, center: Floats) -> Floats:
        """The coefficients, with the intercept at `center`, as an `Objective` takes them."""
        lines: Floats = self.fields[COEF].copy()
        lines[:, 1:] *= self.tally[3]
        means = self.fields[MEAN, :, 1:] if len(self.fields) > 1 else 0.0
        lines[:, 0] += (lines[:, 1:] * (center - means)).sum(axis=1)
        return lines.ravel()


def begin(rule: Rule, n_outputs: int, dense: Mask, controls: Floats | None = None) -> Stream:
    """A stream that has seen nothing."""
    n_fields = 1 if rule.name == "plain" else N_FIELDS
    return Stream(
        np.zeros((n_fields, n_outputs, 1 + len(dense))), dense, controls=controls
    ).within_bounds()


def dense_terms(rule: Rule, schema: Schema, center: Floats, is_sparse: bool) -> Mask:
    """A table's numbers; all of a matrix; and of a sparse one, the terms that have a centre."""
    if schema.is_plain and (not is_sparse or schema.n_terms <= MOST_ALWAYS_DENSE):
        return np.ones(schema.n_terms, bool)
    dense: Mask = (center != 0) & (rule.name != "plain")
    if not schema.is_plain:
        dense[schema.encoding.numeric_terms()] = True
    return dense


def recenter(
    theta: Floats, center: Floats, moments: Floats, dense: Mask, fit_intercept: bool
) -> Floats:
    """Fields with each dense term centred on its mean, and each term's whole curvature.

    θ's intercept is at `center`, and the `moments` are those of `Objective.moments`.
    """
    sums, squares = moments[:, :, 1:]
    total = moments[0, :, :1]
    # A term with a centre is dense, so only dense terms move.
    shift = sums / np.maximum(total, 1e-300) * (dense & fit_intercept)
    fields = np.zeros((N_FIELDS, *moments.shape[1:]))
    fields[COEF] = theta.reshape(fields.shape[1:])
    fields[COEF, :, 0] += (fields[COEF, :, 1:] * shift).sum(axis=1)
    fields[MEAN, :, 1:] = center + shift
    fields[PRECISION, :, :1] = total
    fields[PRECISION, :, 1:] = np.maximum(squares - sums * shift, 1e-14 * squares)
    return fields


def resume(
    rule: Rule,
    theta: Floats,
    center: Floats,
    moments: Floats,
    dense: Mask,
    seen: tuple[float, float],
    controls: Floats | None,
) -> Stream:
    """A stream that goes on from a fit to `seen` = (rows, weight)."""
    tally = (*map(float, seen), 0.0, 1.0)
    if rule.name == "plain":
        lines = theta.reshape(moments.shape[1:]).copy()
        lines[:, 0] -= (lines[:, 1:] * center).sum(axis=1)
        return Stream(lines[None], dense, tally)
    fields = recenter(theta, center, moments, dense, rule.fit_intercept)
    return repenalize(guess_reach(Stream(fields, dense, tally, controls)), rule)


def guess_reach(stream: Stream) -> Stream:
    """Set each term's reach (see sgd/influence.pxi) from its precision, in place.

    A fit does not record it. The guess errs on the high side, since a reach soon fades: it is the
    precision of all the rows together, and at least 4 standard deviations or a level's value of 1.
    """
    total, precision = stream.fields[PRECISION, 0, 0], stream.fields[PRECISION, 0, 1:]
    least = np.where(stream.dense, 16 * precision / max(total, 1e-20), precision > 0)
    stream.fields[PEAK] = 0
    stream.fields[PEAK, 0, 1:] = np.maximum(precision, least)
    return stream


def spreads(stream: Stream) -> tuple[Floats, Floats]:
    """Each term's mean and variance, as far as they are tracked. The plain rule gives 0 and 1."""
    if len(stream.fields) == 1:
        return np.zeros_like(stream.fields[COEF, :, 1:]), np.ones_like(stream.fields[COEF, :, 1:])
    precision = stream.fields[PRECISION]
    return stream.fields[MEAN, :, 1:], precision[:, 1:] / np.maximum(precision[:, :1], 1e-300)


def repenalize(stream: Stream, rule: Rule) -> Stream:
    """Set the pulls at which this rule's penalty leaves the coefficients as they are, in place."""
    if rule.name != "plain":
        (l1, l2), fields = stream.strengths(rule), stream.within_bounds().fields
        fields[PULL] = (fields[PRECISION] + (l2 + 1e-300)) * fields[COEF] + l1 * np.sign(
            fields[COEF]
        )
    return stream


def widen(
    stream: Stream,
    rule: Rule,
    moved: Indices,
    n_terms: int,
    numbers: Mapping[int, float],
    controls: Floats | None,
) -> Stream:
    """Make room for new terms. `moved` is where the old ones go, and `controls` covers all.

    `numbers` has the first value of each new term that is a numeric column, and so is dense.
    """
    fields = np.zeros((*stream.fields.shape[:2], 1 + n_terms))
    numeric = np.fromiter(numbers, np.intp)
    wider = Stream(fields, np.zeros(n_terms, bool), stream.tally, controls).within_bounds()
    if rule.name != "plain":
        # Without this or a penalty, one event would move a new level's logit by 2.
        fields[PRECISION] = np.maximum(0.0, 1 - wider.strengths(rule)[1])
        fields[PRECISION][:, 1 + numeric] = 0  # Its scale is not known yet.
        fields[MEAN][:, 1 + numeric] = [value * rule.fit_intercept for value in numbers.values()]
    fields[:, :, 0], fields[:, :, 1 + moved] = stream.fields[:, :, 0], stream.fields[:, :, 1:]
    wider.dense[moved], wider.dense[numeric] = stream.dense, True
    return wider


# The arrays of `Stream.fields`, by their names in a model file.
_ARRAYS = {"theta": COEF, "pull": PULL, "precision": PRECISION, "trend": TREND, "mean": MEAN}
_BY_TERM = {"reach": PEAK, "mark": MARK}  # Only the first output has these.
_TALLY = ("rows_seen", "weight_seen", "alarm", "scale")
_RULE = ("l1", "l2", "learning_rate", "fit_intercept")

# What a model file holds of a `Stream` and its `Rule`. The plain rule has only the array "theta".
STREAM_FIELDS = {
    **{name: Field(float, ("outputs", "width"), optional=name != "theta") for name in _ARRAYS},
    **{name: Field(float, ("terms",), low=0, optional=True) for name in _BY_TERM},
    **{name: Field(float, low=0, high=1e300) for name in _TALLY},
    **{name: Field(float, low=0) for name in ("l1", "l2", "learning_rate")},
    "fit_intercept": Field(bool),
    "dense": Field(bool, ("terms",)),
    "controls": Field(float, (4, "terms"), finite=False, optional=True),
}


def encode(stream: Stream, rule: Rule) -> dict[str, Any]:
    """The values of `STREAM_FIELDS`."""
    fields = stream.fields
    return {
        **{name: fields[at] if at < len(fields) else None for name, at in _ARRAYS.items()},
        **{name: fields[at, 0, 1:] if at < len(fields) else None for name, at in _BY_TERM.items()},
        **dict(zip(_TALLY, stream.tally, strict=True)),
        **{name: getattr(rule, name) for name in _RULE},
        "dense": stream.dense,
        "controls": stream.controls,
    }


def decode(state: dict[str, Any]) -> tuple[Stream, Rule]:
    plain = state["pull"] is None
    fields = np.zeros((1 if plain else N_FIELDS, *state["theta"].shape))
    for name, at in _ARRAYS.items():
        if at < len(fields):
            fields[at] = state[name]
    stream = Stream(
        fields=fields,
        dense=state["dense"],
        tally=tuple(state[name] for name in _TALLY),
        controls=state["controls"],
    )
    if not plain and (state["reach"] is None or state["mark"] is None):  # as in version 1
        guess_reach(stream)
    elif not plain:
        fields[PEAK, 0, 1:], fields[MARK, 0, 1:] = state["reach"], state["mark"]
    rule = Rule(name="plain" if plain else "ftrl", **{name: state[name] for name in _RULE})
    # The parameters behind the controls are not saved. No others equal this, so they are compared.
    return stream, rule if stream.controls is None else rule._replace(controls="unknown")


def check_loaded(state: dict[str, Any], coef: Floats) -> None:
    """Refuse what a file's fields allow one by one, but no stream can give."""
    plain, scale = state["pull"] is None, state["scale"]
    for name in ("precision", "trend", "mean"):
        if (state[name] is None) != plain:
            raise ValueError(f"pull and {name} must both be null, or neither")
    if not (0 < scale <= 1 and np.array_equal(state["theta"][:, 1:] * scale, coef)):
        raise ValueError("coef differs from the state that learning goes on from")
    if not plain and (scale != 1 or (state["precision"] < 0).any()):
        raise ValueError("the state that learning goes on from is impossible")
    if (controls := state["controls"]) is not None:
        factors, scales, low, high = controls
        is_valid = (factors >= 0) & (scales > 0) & np.isfinite(factors * scales)
        if plain or not (is_valid & (low <= coef) & (coef <= high)).all():
            raise ValueError("the controls are impossible, or do not suit the rule or coef")
