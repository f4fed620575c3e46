"""The summary of a penalised model, whose shrunken coefficients have no standard errors."""

from __future__ import annotations

import numpy as np

from fastlogit._inference.report import Report
from fastlogit._serving.fields import FittedState
from fastlogit._typing import Floats


def summarize_penalized(
    fitted: FittedState,
    variances: Floats,
    has_intercept: bool,
    is_standardized: bool,
    facts: list[tuple[str, str]],
) -> Report:
    """`variances` are shaped as the coefficients are, and `facts` describe the penalty."""
    coef, classes, names = fitted.coef, fitted.classes.tolist(), fitted.schema.term_names()
    effects = coef * np.sqrt(variances)
    outputs, terms = np.nonzero(coef)
    sizes = np.abs(effects if is_standardized else coef)[outputs, terms]
    order = np.argsort(-sizes, kind="stable")
    outputs, terms = outputs[order], terms[order]
    n_first = len(coef) * has_intercept
    columns: dict[str, object] = {"term": ["intercept"] * n_first + [names[at] for at in terms]}
    if len(classes) > 2:
        columns["class"] = classes[:n_first] + [classes[at] for at in outputs]
    columns["coef"] = np.append(fitted.intercept[:n_first], coef[outputs, terms])
    columns["per_sd"] = np.append(np.full(n_first, np.nan), effects[outputs, terms])

    if fitted.state["has_trials"]:
        facts = [("outcome", "successes out of trials"), *facts]
    elif len(classes) == 2:
        facts = [("positive class", f"{classes[1]!r}, against {classes[0]!r}"), *facts]
    n_used = np.count_nonzero(coef.any(axis=0))
    facts = [*facts, ("non-zero terms", f"{n_used:,} of {len(names):,}")]
    notes = [
        f"The terms go by the size of {'per_sd' if is_standardized else 'coef'}. per_sd: the "
        "change in the logit for one standard deviation of the term, among the rows whose class "
        "is in doubt.",
        "A penalty biases the coefficients, so there are no p-values. Logit gives them.",
    ]
    if not fitted.state["converged"]:
        notes.append("The fit did not converge, so these figures cannot be trusted.")
    kind = "logistic" if len(classes) == 2 else "multinomial logistic"
    return Report(f"Penalised {kind} regression", columns, facts, notes)
