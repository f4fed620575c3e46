"""The `fit` of `SGDLogisticRegression`: passes over rows that are all in memory."""

from __future__ import annotations

from typing import Any

from fastlogit._data.schema import Schema
from fastlogit._fitting.controls import deviations, numeric_terms
from fastlogit._fitting.learning import Learning
from fastlogit._fitting.reporting import fit_record, progress, warn_of_solution
from fastlogit._fitting.stream_controls import stream_controls, term_scales
from fastlogit._kernels.sgd import Learner
from fastlogit._solvers.goal import Goal
from fastlogit._solvers.sgd.epochs import Outcome, Plan, minimize_stochastically
from fastlogit._solvers.sgd.stream import Rule, dense_terms
from fastlogit._sources.class_weights import with_class_weight
from fastlogit._sources.source import Block
from fastlogit._sources.training import Training
from fastlogit._warnings import ConvergenceWarning, warn


def fit_epochs(
    training: Training, rule: Rule, plan: Plan, class_weight: Any, standardize: bool, verbose: bool
) -> tuple[Learning, dict[str, Any]]:
    """Returns the state that learning goes on from, and the `fit_record`."""
    schema, block = training.schema, with_class_weight(training, class_weight)
    assert isinstance(block, Block)
    dense = dense_terms(rule, schema, block.outline.center, block.design.sparse is not None)
    scales = term_scales(schema, deviations(block)[1:]) if standardize else None
    controls = stream_controls(rule, schema, block.n_outputs, scales)
    with progress(verbose, "epochs", plan.epochs) as report:
        plan = plan._replace(report=report)
        outcome = minimize_stochastically(block, rule, dense, plan, controls)
    stream, history, gap, converged, batch_fit = outcome
    separated = False
    is_judged = batch_fit and not (batch_fit.objective.penalty.covers_all_terms or plan.epochs)
    if batch_fit and is_judged and history[-1] <= history[0]:
        from fastlogit._inference.diagnosis import diagnose, warn_aliased

        _, separated = diagnose(batch_fit, schema, keeps_all_levels=True)
        # `gap_` is that of the model without the aliased terms, so numbers among them are named.
        if batch_fit.aliased is not None:
            warn_aliased(batch_fit.aliased & numeric_terms(schema), schema)
    if separated:
        gap, converged = 1.0, False
    else:
        _warn_of_epochs(rule, plan, outcome, schema)
    learning = Learning(
        schema=schema,
        classes=training.classes,
        learner=Learner(rule, stream),
        class_totals=training.source.outline.class_weights,
    )
    return learning, fit_record(history, converged, gap)


def _warn_of_epochs(rule: Rule, plan: Plan, outcome: Outcome, schema: Schema) -> None:
    """A fit that was given its number of epochs is not expected to converge."""
    plain, history = rule.name == "plain", outcome.history
    if plain and (history[-1] > history[0] or history[-1] > 1.5 * min(history)):
        warn(
            f"The loss rose from {min(history):.6g} to {history[-1]:.6g}. Lower learning_rate, or "
            "use update='auto'.",
            ConvergenceWarning,
        )
    elif outcome.converged or plan.epochs:
        return
    elif plain:
        warn(
            f"SGD stopped after {len(history) - 1} epochs, and cannot vouch for a gap of "
            f"{plan.tol:g}. Use update='auto', or use LogisticRegression.",
            ConvergenceWarning,
        )
    elif outcome.batch_fit is not None:
        warn_of_solution(outcome.batch_fit, schema, Goal(), None)
