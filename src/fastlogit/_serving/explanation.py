"""Splits a row's logit among the model's attributes, as a scorecard's reason codes do."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._serving.linear_model import LinearModel
from fastlogit._typing import Floats, Indices


class Explainer:
    """An attribute's share is Σ coef (x - typical) over its terms."""

    def __init__(self, model: LinearModel) -> None:
        self.model, schema = model, model.schema
        if schema.is_plain:
            names, stops = schema.term_names(), np.arange(1, schema.n_terms + 1)
        else:
            attributes = schema.attributes()
            names = [each.name for each in attributes]
            stops = np.array([each.stop for each in attributes])
        # Both rows are measured from the centre, which keeps the digits of columns with offsets.
        typical = model.center if model.typical is None else model.typical
        self.names = ["intercept", *names]
        self.owners = 1 + np.searchsorted(stops, np.arange(schema.n_terms), side="right")
        # The shares of a row at the centre, shaped (outputs, names).
        parts = model.coef * (model.center - typical)
        sums = [np.bincount(self.owners, part, len(self.names)) for part in parts]
        self.starts = np.array(sums, np.float64)
        self.starts[:, 0] = model.intercept - self.starts.sum(axis=1)
        self.logit_at_zero = model.intercept - np.einsum("kt,t->k", model.coef, model.center)
        self.typical = typical

    def shares(self, terms: Indices | None, values: Floats, offset: float | None) -> dict[str, Any]:
        """For a row's entries, as `RowReader.entries` gives them."""
        model = self.model
        if terms is None:
            names, shares = self.names, self.starts.copy()
            shares[:, 1:] += model.coef * (values - model.center)
        elif not model.schema.is_plain:
            names, shares, owners = self.names, self.starts.copy(), self.owners.take(terms)
            parts = model.coef.take(terms, axis=1) * (values - model.center.take(terms))
            for output in range(len(parts)):
                shares[output] += np.bincount(owners, parts[output], len(names))
        else:
            # The columns that a sparse row lacks may be millions, so they stay in the intercept.
            listed, owners = np.unique(terms, return_inverse=True)
            names = ["intercept", *(self.names[1 + term] for term in listed.tolist())]
            coef, typical = model.coef[:, listed], self.typical[listed]
            intercept = self.logit_at_zero + np.einsum("kt,t->k", coef, typical)
            summed = np.bincount(owners, values, len(listed))
            shares = np.column_stack([intercept, coef * (summed - typical)])
        by_name = shares[0].tolist() if len(shares) == 1 else list(shares.T)
        if offset is not None:
            names, by_name = [*names, "offset"], [*by_name, float(offset)]
        found = dict(zip(names, by_name, strict=True))
        if len(found) < len(names):  # A column may itself be named "intercept" or "offset".
            found = dict.fromkeys(names, 0)
            for name, share in zip(names, by_name, strict=True):
                found[name] += share
        return found
