"""Splits a row's logit among the model's attributes, as a scorecard's reason codes do."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._serving.linear_model import LinearModel


class Explainer:
    """An attribute's share is Σ coef (x - typical) over its terms."""

    def __init__(self, model: LinearModel) -> None:
        self.model, schema = model, model.schema
        if schema.is_plain:
            self.names, self.stops = schema.term_names(), np.arange(1, schema.n_terms + 1)
        else:
            attributes = schema.attributes()
            self.names = [each.name for each in attributes]
            self.stops = np.array([each.stop for each in attributes])
        # Both rows are measured from the centre, which keeps the digits of columns with offsets.
        typical = model.center if model.typical is None else model.typical
        self.baselines = np.zeros((len(self.names), len(model.coef)))
        owners = np.searchsorted(self.stops, np.arange(schema.n_terms), side="right")
        np.add.at(self.baselines, owners, (model.coef * (typical - model.center)).T)
        self.typical_logit = model.intercept + self.baselines.sum(axis=0)
        self.logit_at_zero = model.intercept - np.einsum("kt,t->k", model.coef, model.center)
        self.typical = typical

    def shares(self, terms: list[int], values: list[float], offset: float | None) -> dict[str, Any]:
        """For a row's entries, as `RowReader.entries` gives them."""
        model, held = self.model, np.array(terms, np.intp)
        coef = model.coef[:, held].T
        if model.schema.is_plain and terms != list(range(min(len(terms) + 1, len(self.names)))):
            # The columns that a sparse row lacks may be millions, so they stay in the intercept.
            listed, owners = np.unique(held, return_inverse=True)
            names = [self.names[term] for term in listed.tolist()]
            shares = -(model.coef[:, listed] * self.typical[listed]).T
            intercept, centred = self.logit_at_zero - shares.sum(axis=0), np.array(values)
        else:
            names, owners = self.names, np.searchsorted(self.stops, held, side="right")
            shares, intercept = -self.baselines, self.typical_logit.copy()
            centred = values - model.center[held]
        np.add.at(shares, owners, coef * centred[:, None])
        table = np.vstack([intercept, shares])
        named = zip(
            ["intercept", *names],
            table[:, 0].tolist() if len(intercept) == 1 else table,
            strict=True,
        )
        found: dict[str, Any] = {}
        for name, share in (*named, *([] if offset is None else [("offset", float(offset))])):
            found[name] = found.get(name, 0) + share  # A column may itself be named "intercept".
        return found
