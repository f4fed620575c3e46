"""When a descent stops. A fit stops on a proof, and this module chooses which one to try and when.

A method's own decrement g · step only says when a proof may be worth its pass.
"""

from __future__ import annotations

from math import inf, nan
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.linalg import dot
from fastlogit._objective.certificate import (
    KL_SHARE,
    Proof,
    certify,
    certify_by_diagonal,
    certify_in_part,
)
from fastlogit._objective.curvature import (
    Curvature,
    DiagonalInverse,
    Hessian,
    HessianInverse,
    Inverse,
    Kind,
)
from fastlogit._objective.objective import Objective, Point
from fastlogit._solvers import costs
from fastlogit._solvers.goal import Goal
from fastlogit._sources.source import sample_rates
from fastlogit._typing import Floats, Indices, Mask

# After so many iterations a method is taken to be stuck, and the interior-point method goes on.
# Newton's method needs under 10 on most data, and some dozens if the classes nearly separate.
MOST_STEPS = 1000
MOST_NEWTON_STEPS = 40
# Once the decrement is below `NEAR` of the value, it should converge quadratically. It does not
# while rows approach certainty at one logit a step, or while rounding blurs the Hessian.
NEAR = 1e-3
MOST_NEAR_STEPS = 10
FADED = 1e-4  # of a term's first curvature, beside the intercept's
MOST_FAILED_PROOFS = 3

# A term with this much more curvature than its penalty gets its equation solved in a proof. Its
# gradient would otherwise have to fall that much further than the others'.
STIFF = 1e6
MOST_STIFF_PRICE = 20  # of their Hessian, in passes
INTERCEPT_ROWS = 40  # for each class, in the sample that solves the intercepts' equations
LEAST_INTERCEPT_ROWS = 400

# Where no proof is known, a direction is assumed to have at least this share of the curvature that
# the diagonal shows.
ASSUMED_SHARE = 1e-6

# Separation drives an unpenalised objective to zero. Below this share of the null value it is
# treated as that share, so that the descent ends.
LEAST_VALUE = 1e-4


class Verdict(NamedTuple):
    """Either the end of the descent, or a curvature to evaluate at this point before going on."""

    proof: Proof | None = None
    reached: bool = False
    wanted: Kind | None = None


def unproven(point: Point) -> Proof:
    return Proof(point.theta, inf, 1.0)


class Stopping:
    def judge(self, point: Point, inverse: Inverse, decrement: float) -> Verdict | None:
        """Called at each iterate, with the inverse behind its step. None means to go on."""
        raise NotImplementedError

    def last_proof(self, point: Point, inverse: Inverse) -> Proof:
        """For a descent that can go no further."""
        return unproven(point)


class SmallDecrement(Stopping):
    """For what needs no proof or has none: a rough start, or Firth's objective."""

    def __init__(self, goal: Goal) -> None:
        self.goal = goal

    def judge(self, point: Point, inverse: Inverse, decrement: float) -> Verdict | None:
        if decrement > self.goal.allowed(point.value):
            return None
        return Verdict(Proof(point.theta, inf, nan), reached=True)


class Fading:
    """Watches for a term whose curvature comes from rows that are on their way to certainty.

    Such rows hold every step in that term back, and a method without a Hessian may take thousands.
    """

    first: Floats | None = None
    last: Curvature | None = None

    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    def shows_in(self, curvature: Curvature) -> bool:
        """Takes note of each curvature of a descent, and compares it with the first."""
        if curvature is self.last:
            return False
        self.last, squares = curvature, curvature.moments()[1]
        shares = squares / (squares[:, :1] + 1e-300)
        if self.first is None:
            self.first = shares
            return False
        faded = (shares < FADED * self.first)[:, 1:]
        if faded.any():
            faded &= squares[:, 1:] > STIFF * _strengths(self.objective)
        return bool(faded.any())


class Certified(Stopping):
    """Stops once the gap is proven to meet the goal, or once this method seems unable to."""

    n_steps = n_newton_steps = n_near_steps = 0
    n_waits = 0  # iterations in which the decrement was small but there was no proof
    n_failures = 0  # proofs that failed without coming closer than the one before
    last_bound = inf
    next_decrement = inf  # after a failed proof, the decrement at which to try again
    partial: PartialProof | None = None
    fading: Fading | None = None

    def __init__(self, objective: Objective, goal: Goal) -> None:
        self.objective, self.goal = objective, goal
        self.is_penalized = objective.penalty.covers_all_terms
        self.least_value = 0.0 if self.is_penalized else LEAST_VALUE * objective.null_value()

    def judge(self, point: Point, inverse: Inverse, decrement: float) -> Verdict | None:
        curvature = inverse.curvature
        has_hessian = type(curvature) is Hessian and not curvature.damping
        is_exact = has_hessian and curvature is point.curvature
        self.n_steps += 1
        self.n_newton_steps += type(point.curvature) is Hessian
        value, least = point.value, self.least_value
        self.n_near_steps += is_exact and decrement < NEAR * value
        allowed = self.goal.allowed(least if least > value else value)
        if KL_SHARE * decrement > allowed or decrement > self.next_decrement:
            return Verdict(unproven(point)) if self._is_stuck(inverse, is_exact) else None
        if not is_exact and self._needs_hessian(curvature, has_hessian):
            self.n_failures = 0
            return Verdict(wanted=Hessian)
        if not is_exact and self._expected_bound(point, inverse, has_hessian) > allowed:
            self.n_waits += 1
            return Verdict(unproven(point)) if self._is_stuck(inverse, is_exact) else None
        proof = self.last_proof(point, inverse)
        if proof.gap != proof.gap or (proof.bound <= allowed and self.goal.accepts(proof.gap)):
            return Verdict(proof, reached=True)
        self.n_waits += 2
        self.n_failures += not proof.bound < self.last_bound / 2
        self.last_bound = proof.bound
        self.next_decrement = decrement * min(max(allowed / (proof.bound or inf), 0.05), 1) / 2
        if is_exact:  # then the next step is as good as can be had, and costs more than a proof
            self.next_decrement = inf
        has_failed = self.n_failures >= MOST_FAILED_PROOFS or self._is_stuck(inverse, is_exact)
        return Verdict(proof) if has_failed else None

    def _is_stuck(self, inverse: Inverse, is_exact: bool) -> bool:
        if type(inverse.curvature) is not Hessian:
            self.fading = self.fading or Fading(self.objective)
            if self.fading.shows_in(inverse.curvature):
                return has_proof(self.objective)
        if self.n_steps > MOST_STEPS and has_proof(self.objective):
            return True
        if self.n_newton_steps > MOST_NEWTON_STEPS or self.n_near_steps > MOST_NEAR_STEPS:
            return True
        # Without a penalty, a singular Hessian means aliasing or separation.
        return is_exact and not self.is_penalized and inverse.is_singular()

    def _needs_hessian(self, curvature: Curvature, has_hessian: bool) -> bool:
        if self.goal.with_hessian:
            return True
        if has_hessian and not self.n_waits:
            return False
        price = costs.price(self.objective, Hessian)
        if self.n_failures > 1 or not (self.is_penalized or has_hessian):
            return price <= costs.proof_budget(self.objective)
        # Waiting for a looser proof costs a pass an iteration, and one without a Hessian costs two
        # passes itself. Buying once the wait has cost half the price limits the regret.
        return price + costs.saving_of(curvature) <= 2 * self.n_waits + 2 * (not has_hessian)

    def _expected_bound(self, point: Point, inverse: Inverse, has_hessian: bool) -> float:
        if not has_hessian:
            return self._partial_proof(inverse).expected_bound(point)
        bound, sample = dot(point.gradient, inverse.solve(point.gradient)), inverse.curvature.sample
        if sample:  # its rows must make up for the gradient of all
            bound *= self.objective.source.outline.n_rows / sample.outline.n_rows
        return KL_SHARE * bound

    def _partial_proof(self, inverse: Inverse) -> PartialProof:
        if self.partial is None or self.partial.diagonal.curvature is not inverse.curvature:
            if not isinstance(inverse, DiagonalInverse):
                inverse = DiagonalInverse(inverse.curvature, self.objective)
            self.partial = PartialProof(self.objective, inverse)
        return self.partial

    def last_proof(self, point: Point, inverse: Inverse) -> Proof:
        if type(inverse) is HessianInverse and not inverse.curvature.damping:
            return certify(self.objective, point, inverse, inverse.curvature.moments())
        return self._partial_proof(inverse).prove(point)


def has_proof(objective: Objective) -> bool:
    """Whether the terms without a penalty are few enough for a Hessian."""
    penalty = objective.penalty
    return penalty.covers_all_terms or _can_solve_for(objective, penalty.unpenalized())


def _can_solve_for(objective: Objective, parameters: Mask) -> bool:
    n_terms = int(np.count_nonzero(parameters[1 : objective.shape[1]]))
    return costs.price(objective, Hessian, n_terms) <= costs.proof_budget(objective)


class PartialProof:
    """A proof that solves the equations of the intercepts and a few `terms`, and measures the rest.

    Those terms are the ones whose penalty is weakest beside their curvature.
    """

    def __init__(self, objective: Objective, diagonal: DiagonalInverse) -> None:
        self.objective, self.diagonal = objective, diagonal
        self.terms: Indices | None = None
        if has_proof(objective):
            self.terms = _stiff_terms(objective, diagonal)
        elif _can_solve_for(objective, may_diverge := objective.penalty.may_diverge()):
            # Between two bounds, any slope costs the proof a finite amount, so it can be measured.
            self.terms = np.flatnonzero(may_diverge[1 : objective.shape[1]])
        self.shares = np.full(objective.shape[1], ASSUMED_SHARE if self.terms is None else 0.0)
        if self.terms is not None:
            self.shares[0] = self.shares[1 + self.terms] = 1

    def expected_bound(self, point: Point) -> float:
        """What `prove` would find if the solved terms were uncorrelated. It takes no pass."""
        penalty, theta, diagonal = self.objective.penalty, point.theta, self.diagonal
        if penalty.is_smooth:
            return diagonal.kernel.decrement(point.gradient, self.shares) / 2
        if self.terms is None:
            subgradient = penalty.subgradient(point.gradient, theta)
            return dot(subgradient, subgradient * diagonal.scales.ravel()) / ASSUMED_SHARE / 2
        by_output = point.gradient.reshape(self.objective.shape)
        gradient = (by_output - diagonal.means * by_output[:, :1]).ravel()
        solved = penalty.subgradient(gradient, theta) * np.resize(self.shares, len(theta))
        slope = penalty.ridge * theta - gradient + solved
        gap = penalty.conjugate_gap(theta, slope, np.zeros(len(theta)), self.objective.value(point))
        return gap + dot(solved, solved * diagonal.scales.ravel()) / 2

    def prove(self, point: Point) -> Proof:
        objective, terms = self.objective, self.terms
        if terms is None:
            return Proof(point.theta, inf, nan)
        sample, outline, curvature = None, objective.source.outline, self.diagonal.curvature
        is_exact = curvature.theta is point.theta and not (curvature.damping or curvature.sample)
        if is_exact and not len(terms) and outline.n_outputs == 1 and objective.penalty.is_smooth:
            return certify_by_diagonal(objective, point, curvature.moments())
        n_rows = max(LEAST_INTERCEPT_ROWS, INTERCEPT_ROWS * objective.likelihood.n_classes)
        if not len(terms) and outline.n_rows > 4 * n_rows and not outline.has_offset:
            sample = objective.source.sample(sample_rates(outline.class_weights, n_rows))
        proof = self._prove_on(
            point, terms, Objective(sample, *objective.settings()) if sample else objective
        )
        # Where most rows are certain, a sample may hold too little curvature.
        return self._prove_on(point, terms, objective) if sample and proof.bound == inf else proof

    def _prove_on(self, point: Point, terms: Indices, rows: Objective) -> Proof:
        objective, moments = self.objective, self.diagonal.curvature.moments()
        curvature = rows.evaluate(point.theta, Hessian, terms).curvature
        assert curvature is not None
        if rows is not objective:
            curvature = curvature.from_sample(rows.source)
        if not objective.penalty.is_smooth:
            return certify_in_part(objective, point, curvature, moments)
        return certify(objective, point, HessianInverse(curvature, objective), moments)


def _strengths(objective: Objective) -> Floats:
    """Each term's penalty, as a curvature."""
    penalty, width = objective.penalty, objective.shape[1]
    strength = penalty.ridge[1:width]
    if penalty.lasso is not None:
        # A lasso needs the gradient to 1e-8 of itself, and rounding grows with the total weight.
        weight = objective.source.outline.class_weights.sum()
        strength = strength + 1e3 * penalty.lasso[1:width] ** 2 / weight
    return strength


def _stiff_terms(objective: Objective, diagonal: DiagonalInverse) -> Indices:
    strength, variances = _strengths(objective), diagonal.variances[:, 1:].max(axis=0)
    terms = np.flatnonzero(variances >= STIFF * strength)
    if len(terms):
        room = max(costs.most_terms_within(objective, MOST_STIFF_PRICE), np.sum(strength == 0))
        order = np.argsort(strength[terms] / (variances[terms] + 1e-300), kind="stable")
        terms = np.sort(terms[order[:room]])
    return terms
