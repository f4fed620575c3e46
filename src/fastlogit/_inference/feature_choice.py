"""From the arguments of `select_features` to the parameters of the model that it chooses."""

from __future__ import annotations

from typing import Any

from fastlogit._inference.formula_refit import refit_for
from fastlogit._inference.results import Results
from fastlogit._inference.selection import Stepwise
from fastlogit._inference.settings import LogitSettings
from fastlogit._inference.steps import Steps
from fastlogit._parameters import check_choice, check_number
from fastlogit._sources.arguments import Arguments
from fastlogit._sources.features import as_list


def choose_features(
    results: Results | None,
    settings: LogitSettings,
    data: Arguments,
    *,
    direction: str,
    criterion: str | None,
    p_enter: float,
    p_remove: float,
    candidates: Any,
    keep: Any,
) -> tuple[dict[str, Any], Steps]:
    """The parameters of `Logit` that name the chosen attributes, and the steps that led there."""
    direction = check_choice("direction", direction, ("backward", "forward", "both"))
    p_enter, p_remove = (
        check_number("p_enter", p_enter, 0, 1),
        check_number("p_remove", p_remove, 0, 1),
    )
    if direction == "both" and p_enter > p_remove:
        raise ValueError(f"p_enter ({p_enter:g}) must not be above p_remove ({p_remove:g}).")
    if direction == "backward" and candidates is not None:
        raise ValueError("candidates= needs direction='forward' or 'both'.")

    from_nothing = direction == "forward" and settings.reading.features is None and results is None
    if from_nothing and settings.reading.table.formula is None:
        settings = settings._replace(reading=settings.reading._replace(features=[]))
    if candidates is not None:
        candidates = as_list(candidates) + as_list(keep)
    # Unless candidates are given, a formula is the scope.
    has_scope = direction == "backward" or (candidates is None and settings.reading.table.formula)
    refit = refit_for(results, settings, data, () if has_scope else candidates)
    criterion = _valid_criterion(criterion, refit.settings)
    family, scope, present = refit.family, refit.scope, refit.present
    near = None if results is None else refit.fitted(results)
    kept = frozenset(refit.attribute(each) for each in refit.locate(keep, "keep"))
    kept |= {parent for at in kept for parent in family.attributes[at].parents}
    scope |= {parent for at in scope for parent in family.attributes[at].parents}
    if from_nothing or (direction == "forward" and present == scope):
        present, near = frozenset(), None
    stepwise = Stepwise(family, criterion, p_enter, p_remove)
    present, steps = stepwise.run(direction, present | kept, scope, kept, near)

    return refit.parameters(present), steps


def _valid_criterion(criterion: str | None, settings: LogitSettings) -> str:
    if criterion is None:
        criterion = "wald" if not settings.has_likelihood() else "lr" if settings.firth else "aic"
    if check_choice("criterion", criterion, ("aic", "bic", "lr", "wald")) != "wald":
        settings.check_likelihood(f"criterion={criterion!r}")
    if settings.firth and criterion in ("aic", "bic"):
        raise ValueError("Firth fits have no comparable AIC or BIC. Use criterion='lr'.")
    return criterion
