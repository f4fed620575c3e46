"""All that inference keeps of a fit. It holds no rows."""

from __future__ import annotations

from math import inf, log, nan, sqrt
from typing import Any, NamedTuple

import numpy as np

from fastlogit._inference.baseline import in_sorted_order
from fastlogit._inference.chi_square import ChiSquare, chi_square
from fastlogit._inference.lone_clusters import MOST_MISSED
from fastlogit._inference.maximum import (
    diverging,
    is_identified,
)
from fastlogit._inference.sandwich import COV_TYPES
from fastlogit._kernels.linalg import Cholesky
from fastlogit._objective.covariance import Covariance, raw_squares
from fastlogit._objective.likelihood import Likelihood, likelihood_of
from fastlogit._objective.parameters import move_intercepts
from fastlogit._serving.fields import Field, FittedState
from fastlogit._sources.grouped import Grouping
from fastlogit._typing import Floats, Mask

# What a model file holds of an `Estimate`, under the same names. "fitted" is its `width`.
ESTIMATE_FIELDS = {
    "theta": Field(float, ("size",)),
    "covariance": Field(float, ("side", "side")),
    "loss": Field(float, low=0),
    "null_loss": Field(float, low=1e-300),
    "n_obs": Field(float, low=1e-300),
    "n_rows": Field(int, low=1),
    "checksum": Field(int, optional=True),
    "cov_type": Field(str),
    "weighted": Field(bool),
    "has_offset": Field(bool),
    "excluded": Field(bool, ("fitted",), optional=True),
    "aliased": Field(bool, ("fitted",), optional=True),
    "flat": Field(float, (None, "size"), optional=True),
    "complete": Field(bool),
    "penalized_loss": Field(float, optional=True),
    "n_groups": Field(int, low=2, optional=True),
    "log_binomials": Field(float, optional=True),
    "saturated_loss": Field(float),
    "covariance_root": Field(float, ("size", "size"), optional=True),
    "baseline": Field(int, low=0),
    "relations": Field(float, (None, "fitted"), optional=True),
    "missed": Field(float, (None, "size"), optional=True),
    "n_crossed": Field(int, low=2, optional=True),
    "open_directions": Field(float, (2, "width"), optional=True),
    "grouping": Field(int, (None,), low=0, optional=True),
}


# Pickles of release 0.1.0 name this class and give its first 19 fields by position. They also
# look for `ChiSquare` in this module.
class Estimate(NamedTuple):
    """θ and its covariance stay centred, since on raw columns their sums would cancel."""

    theta: Floats
    center: Floats
    covariance: Floats  # zero for what was not estimated
    loss: float  # -ℓ, without binomial coefficients
    null_loss: float
    n_obs: float
    n_rows: int
    checksum: int | None  # of the target and weights, if they were in one block
    cov_type: str
    weighted: bool  # by sampling weights
    has_offset: bool
    excluded: Mask | None  # over the intercept and the terms: not in the model
    aliased: Mask | None
    flat: Floats | None = None  # see `Separation`
    complete: bool = False
    penalized_loss: float | None = None  # Firth's
    n_groups: int | None = None
    log_binomials: float | None = None  # with trials
    saturated_loss: float = 0.0
    covariance_root: Floats | None = None  # see `Covariance`
    baseline: int = 0  # the position in `classes_` of what is class 0 here
    relations: Floats | None = None  # see `Aliasing.relations`
    missed: Floats | None = None  # see `lone_directions`
    n_crossed: int | None = None  # of two-way clusters, the larger count; `n_groups` is the other
    grouping: Grouping | None = None  # with strata or absorbed effects
    open_directions: Floats | None = None  # see `Absorption.open_directions`

    def encode(self) -> dict[str, Any]:
        """The values of `ESTIMATE_FIELDS`. The centre is saved with the coefficients."""
        values = {name: getattr(self, name) for name in ESTIMATE_FIELDS}
        return values | {"grouping": self.grouping and self.grouping.encode()}

    @classmethod
    def decode(cls, fitted: FittedState) -> Estimate:
        found = cls(center=fitted.center, **{name: fitted.state[name] for name in ESTIMATE_FIELDS})
        if found.grouping is None:
            return found
        grouping = Grouping.decode(fitted.state["grouping"], fitted.schema.n_features)
        return found._replace(center=np.zeros(len(found.theta[1:])), grouping=grouping)

    def check_loaded(self, coef: Floats) -> None:
        """Refuse what a file's fields allow one by one, but no fit can give."""
        if self.baseline >= likelihood_of(len(coef)).n_classes:
            raise ValueError("baseline is not the position of a class")
        if len(self.theta) != len(coef) * self.width or not np.array_equal(
            in_sorted_order(self.theta.reshape(-1, self.width)[:, 1:], self.baseline), coef
        ):
            raise ValueError("theta does not agree with coef")
        masks = (self.excluded, self.aliased, self.relations)
        if any(each is not None and each.shape[-1] != self.width for each in masks):
            raise ValueError("excluded, aliased or relations does not agree with coef")
        if len(self.covariance) != len(self.theta) and (self.has_errors or not self.grouping):
            raise ValueError("covariance does not agree with theta")
        if self.cov_type not in COV_TYPES:
            raise ValueError(f"cov_type is the unknown {self.cov_type!r:.60}")

    @property
    def width(self) -> int:
        return len(self.center) + 1

    @property
    def likelihood(self) -> Likelihood:
        return likelihood_of(len(self.theta) // self.width)

    @property
    def has_errors(self) -> bool:
        """A conditional logit with a ridge has none."""
        return self.covariance.size > 0

    @property
    def determines_every_row(self) -> bool:
        """Whether no prediction needs a check."""
        return self.relations is None and self.flat is None and self.open_directions is None

    def check_errors(self) -> None:
        if not self.has_errors:
            raise ValueError("A fit with alpha > 0 has no standard errors, and so no tests.")

    def check_ungrouped(self, user: str) -> None:
        if self.grouping is not None:
            raise ValueError(
                f"{user} needs the covariance of the groups' own effects, which absorbing them "
                "avoids computing. Give the groups terms instead."
            )

    def with_absorbed(self, theta: Floats, center: Floats, is_narrow: Mask) -> Estimate:
        """For a θ that has the absorbed levels too, which count as excluded. It has no errors."""

        def widened(values: Any, fill: Any) -> Any:
            wide = np.full((*values.shape[:-1], len(theta)), fill)
            wide[..., np.append(True, is_narrow)] = values
            return wide

        return self._replace(
            theta=theta,
            center=center,
            covariance=np.empty((0, 0)),
            excluded=widened(self.excluded, True),
            aliased=None if self.aliased is None else widened(self.aliased, False),
            relations=None if self.relations is None else widened(self.relations, 0.0),
            flat=None,
        )

    def left_out(self) -> Mask:
        """The terms that are excluded or aliased."""
        found = np.zeros(self.width, bool)
        for mask in (self.excluded, self.aliased):
            if mask is not None:
                found |= mask
        return found

    def n_equations(self) -> int:
        return self.likelihood.n_equations

    def n_parameters(self) -> int:
        return self.n_equations() * int(np.count_nonzero(~self.left_out()))

    def criterion(self, name: str) -> float:
        """AIC or BIC. Sampling weights, whose scale is arbitrary, have neither."""
        n_effects = self.grouping.n_effects if self.grouping else 0
        price = (
            nan
            if self.weighted or not self.has_errors
            else 2.0
            if name == "aic"
            else log(self.n_obs)
        )
        return price * (self.n_parameters() + n_effects) + 2 * (
            self.loss - (self.log_binomials or 0)
        )

    def shown(self, values: Floats) -> Floats:
        """Values over θ, which it changes, as the public attributes have them."""
        if self.likelihood.has_gauge:
            values = values.reshape(-1, self.width)[1:]
        if self.aliased is not None:
            values[..., self.aliased] = nan
        return values if self.excluded is None else values[..., ~self.excluded]

    def positions(self) -> np.ndarray[tuple[int, ...], np.dtype[np.intp]]:
        """Where each public parameter is in θ."""
        everything = self._replace(aliased=None).shown(np.arange(float(len(self.theta))))
        return everything.astype(np.intp)

    def diverging(self) -> Mask:
        if self.flat is None:
            return np.zeros(len(self.theta), bool)
        return diverging(self.flat, self.center)

    def centered_covariance(self) -> Covariance:
        self.check_errors()
        return Covariance(self.covariance, self.covariance_root)

    def params(self) -> Floats:
        return self.shown(move_intercepts(self.theta, -self.center))

    def withheld(self) -> Mask:
        """The parameters of whose variance the sandwich misses too much."""
        if self.missed is None:
            return np.zeros(len(self.theta), bool)
        seen = self.centered_covariance().of_parameters(self.center)
        return raw_squares(self.missed, self.center) > MOST_MISSED * seen

    def negative(self) -> Mask:
        """The parameters whose variance is below zero, as two-way clusters can make it."""
        raw = move_intercepts(move_intercepts(self.covariance, -self.center).T, -self.center)
        return raw.diagonal() < 0

    def std_err(self) -> Floats:
        if not self.has_errors:
            return self.shown(np.full(len(self.theta), nan))
        variances = self.centered_covariance().of_parameters(self.center)
        if self.flat is not None or self.missed is not None:
            variances[self.diverging() | self.withheld()] = nan
        if self.n_crossed:
            variances[self.negative()] = nan
        return self.shown(np.sqrt(variances))

    def coefficient(self, at: int) -> tuple[float, float]:
        """One parameter that is no intercept, and its standard error. NaN if it diverges."""
        if self.flat is not None and self.diverging()[at]:
            return nan, nan
        variance = self.covariance[at, at]  # Two-way clusters can make it negative.
        is_withheld = variance < 0 or (self.missed is not None and self.withheld()[at])
        return float(self.theta[at]), nan if is_withheld else sqrt(variance)

    def variances(self, contrasts: Floats) -> Floats:
        """Of each row of `contrasts` times θ. It is NaN where the sandwich misses too much."""
        seen = self.centered_covariance().variances(contrasts)
        if self.n_crossed:
            seen[((contrasts @ self.covariance) * contrasts).sum(axis=-1) < 0] = nan
        if self.missed is not None:
            seen[((contrasts @ self.missed.T) ** 2).sum(axis=-1) > MOST_MISSED * seen] = nan
        return seen

    def raw_covariance(self) -> Floats:
        self.check_errors()
        raw = move_intercepts(move_intercepts(self.covariance, -self.center).T, -self.center)
        unknown = self.diverging() | self.withheld() | np.resize(self.left_out(), len(raw))
        raw[unknown] = raw[:, unknown] = nan
        at = self.positions().ravel()
        return raw[np.ix_(at, at)]

    def centered(self, raw: Floats) -> Floats:
        """Linear functions of the raw parameters, as the same functions of θ."""
        by_output = raw.reshape(-1, self.width).copy()
        by_output[:, 1:] -= by_output[:, :1] * self.center
        return (by_output * ~self.left_out()).reshape(raw.shape)

    def is_finite(self, contrasts: Floats) -> bool:
        """Whether separation leaves these linear functions of θ a finite estimate."""
        return self.flat is None or bool(is_identified(contrasts, self.flat).all())

    def wald(self, raw: Floats, values: Floats | float = 0.0) -> ChiSquare:
        """Tests that independent linear functions of the raw parameters equal `values`."""
        self.check_errors()
        contrasts, df = self.centered(raw), len(raw)
        # With no more clusters than constraints, the covariance is singular.
        if not df or df >= (self.n_groups or inf) or not self.is_finite(contrasts):
            return chi_square(nan, df)
        gaps = contrasts @ self.theta - values
        if df == 1:
            variance = float(self.variances(contrasts)[0])
            return chi_square(gaps[0] ** 2 / variance if variance else nan, df)
        missed = np.empty((df, 0)) if self.missed is None else contrasts @ self.missed.T
        whitened = self._whiten(contrasts, np.concatenate([gaps[:, None], missed], axis=1))
        if whitened is None or (
            missed.size and np.linalg.norm(whitened[:, 1:], 2) ** 2 > MOST_MISSED
        ):
            return chi_square(nan, df)
        return chi_square(float(whitened[:, 0] @ whitened[:, 0]), df)

    def _whiten(self, contrasts: Floats, columns: Floats) -> Floats | None:
        """L⁻¹ `columns`, where LLᵀ is the covariance of the contrasts. None if that is singular."""
        if self.covariance_root is not None:
            rooted = self.covariance_root @ contrasts.T
            lower = np.linalg.qr(rooted)[1].T
            if (np.abs(lower.diagonal()) <= 1e-13 * np.linalg.norm(rooted, axis=0)).any():
                return None
        else:
            basis = contrasts.T
            if np.count_nonzero(contrasts) > len(contrasts):  # Single parameters need no more.
                # Eliminating first keeps an intercept far from the centre from swamping the others.
                scales = np.sqrt(np.abs(self.covariance.diagonal()))
                scales[scales == 0] = 1
                basis, triangle = np.linalg.qr((contrasts * scales).T)
                columns = np.linalg.solve(triangle.T, columns).astype(np.float64)
                basis /= scales[:, None]
            factor = Cholesky(np.ascontiguousarray(basis.T @ self.covariance @ basis), 1e-13)
            if factor.dependent:
                return None
            lower = factor.lower()
        return np.linalg.solve(lower, columns).astype(np.float64)

    def wald_of_terms(self, terms: Mask) -> ChiSquare:
        """Tests that these terms are zero in every equation."""
        equations = np.array(self.likelihood.equations)[:, None]
        chosen = (self.width * equations + np.flatnonzero(terms & ~self.left_out())).ravel()
        return self.wald(unit_rows(chosen, len(self.theta)))


def unit_rows(positions: Any, size: int) -> Floats:
    """The contrasts that pick these parameters."""
    rows = np.zeros((len(positions), size))
    rows[np.arange(len(rows)), positions] = 1
    return rows
