"""The `fit` of `SGDLogisticRegression`: passes over rows that are all in memory."""

from __future__ import annotations

from typing import Any

from fastlogit._data.schema import Schema
from fastlogit._fitting.learning import Learning
from fastlogit._fitting.reporting import fit_record, progress, warn_unconverged
from fastlogit._kernels.sgd import Learner
from fastlogit._objective.objective import Objective
from fastlogit._solvers.stochastic import Plan, minimize_stochastically
from fastlogit._solvers.stream import Rule, dense_terms
from fastlogit._sources.class_weights import with_class_weight
from fastlogit._sources.source import Block
from fastlogit._sources.training import Training
from fastlogit._warnings import ConvergenceWarning, warn


def fit_epochs(
    training: Training, rule: Rule, plan: Plan, class_weight: Any, verbose: bool
) -> tuple[Learning, dict[str, Any]]:
    """Returns the state that learning goes on from, and the `fit_record`."""
    schema, block = training.schema, with_class_weight(training, class_weight)
    assert isinstance(block, Block)
    dense = dense_terms(rule, schema, block.outline.center, block.design.sparse is not None)
    with progress(verbose, "epochs", plan.epochs) as report:
        plan = plan._replace(report=report)
        stream, converged, history = minimize_stochastically(block, rule, dense, plan)
    separated = False
    if not (rule.l1 or rule.l2 or plan.epochs) and history[-1] <= history[0]:
        from fastlogit._inference.diagnosis import check_separation

        objective = Objective(block, fit_intercept=rule.fit_intercept)
        separated = check_separation(objective, stream.theta(objective.center), schema)
    if not separated:
        _warn_of_epochs(rule, plan, converged, history, block, schema)
    learning = Learning(
        schema=schema,
        classes=training.classes,
        learner=Learner(rule, stream),
        class_totals=training.source.outline.class_weights,
    )
    return learning, fit_record(history, converged and not separated)


def _warn_of_epochs(
    rule: Rule, plan: Plan, converged: bool, history: list[float], block: Block, schema: Schema
) -> None:
    """A fit that was given its number of epochs is not expected to converge."""
    plain = rule.name == "plain"
    if plain and (history[-1] > history[0] or history[-1] > 1.5 * min(history)):
        warn(
            f"The loss rose from {min(history):.6g} to {history[-1]:.6g}. Lower learning_rate, or "
            "use update='auto'.",
            ConvergenceWarning,
        )
    elif not converged and not plan.epochs:
        remedy = "Use update='auto'" if plain else "Set epochs, raise alpha or tol"
        warn_unconverged(
            f"SGD stopped after {len(history) - 1} epochs, and cannot vouch for a gap of "
            f"{plan.tol:g}.",
            f"{remedy}, or use LogisticRegression.",
            Objective(block, rule.l2, rule.l1),
            schema,
        )
