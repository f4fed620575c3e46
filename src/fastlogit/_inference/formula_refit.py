"""`Refit` for a model with a formula, whose attributes and candidates are the formula's effects."""

from __future__ import annotations

from typing import Any

from fastlogit._data.attribute_names import effects_of
from fastlogit._data.fit_inputs import resolve_formula
from fastlogit._data.formulas import (
    Effect,
    Operand,
    distinct,
    meaning_of,
    outline_formula,
    parse_formula,
)
from fastlogit._data.inputs import TableOptions
from fastlogit._data.schema import numbered_names
from fastlogit._data.tables import Table
from fastlogit._inference.refit import Refit
from fastlogit._inference.results import Results
from fastlogit._inference.settings import LogitSettings
from fastlogit._sources.arguments import Arguments
from fastlogit._sources.features import as_list
from fastlogit._sources.training import ReadOptions


def refit_for(
    results: Results | None,
    settings: LogitSettings,
    data: Arguments,
    candidates: Any,
    covariances: bool = True,
) -> Refit:
    """The kind of `Refit` that suits the model. `Refit` documents the arguments."""
    kind = Refit if settings.reading.table.formula is None else FormulaRefit
    return kind(results, settings, data, candidates, covariances)


class FormulaRefit(Refit):
    """A place is an `Effect`. A candidate is a column, a tuple of them, or part of a formula."""

    def arrange(
        self, results: Results | None, reading: ReadOptions, X: Any, table: Any, candidates: Any
    ) -> tuple[list[Any], list[Any], Any, TableOptions]:
        if not isinstance(table, Table):
            raise ValueError("formula= does not apply to a sparse X.")
        self.names = table.names or tuple(numbered_names(self.width))
        self.options = options = reading.table
        assert isinstance(options.formula, str)
        if results is None:
            self.formula, _ = resolve_formula(options.formula, table)
        else:  # This X may have more columns than a dot stood for in the fit.
            effects = effects_of(results.schema)
            self.formula = outline_formula(options.formula)._replace(effects=effects)
        own = list(self.formula.effects)
        if candidates is None:
            used = {self.formula.response, *(each.column for each in self.formula.operands())}
            wanted = [(Operand(name, name),) for name in self.names if name not in used]
        else:
            wanted = self.locate(candidates, "candidates")
        # A cross is tried only beside the main effects of its operands. The model's own effects
        # come first, so that the candidates do not change which reference levels have terms.
        mains = [(each,) for effect in wanted for each in effect]
        effects = distinct([*own, *sorted([*wanted, *mains], key=len)])
        self.places = sorted(effects, key=lambda effect: len(effect) > 1)
        return own, wanted, X, options._replace(formula=self.formula._replace(effects=effects))

    def identity(self, place: Effect) -> Any:
        return meaning_of(place)

    def locate(self, keys: Any, option: str) -> list[Any]:
        places: list[Effect] = []
        for key in as_list(keys):
            if isinstance(key, tuple | list):
                places.append(tuple(each for (each,) in self.locate(key, option)))
            elif isinstance(key, str) and key not in self.names:
                places += parse_formula(f"{key} - 1", self.names).effects
            else:
                name = self.names[self.position(key, option)]
                places.append((Operand(name, name),))
        return places

    def key(self, place: Effect) -> str:
        return ":".join(each.name for each in place)

    def parameters(self, present: frozenset[int]) -> dict[str, Any]:
        effects = tuple(self.places[at] for at in sorted(present))
        levels = {each.column for effect in self.places for each in effect if each.as_levels}
        spelt = [[each._replace(as_levels=each.column in levels) for each in e] for e in effects]
        return {"formula": self.formula._replace(effects=tuple(map(tuple, spelt))).text()}
