"""Designs made of a few of a wide design's terms, each at the cost of those terms alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from fastlogit._data.design import Column, Design, Factor
from fastlogit._data.entries import Entries, entries_of, gather

Part: TypeAlias = Column | Factor | Entries


class TermPicker:
    """It indexes the design once."""

    def __init__(self, design: Design) -> None:
        self.design = design
        parts: list[Column | Factor] = [*design.columns, *design.factors]
        self.by_start = {part[0]: part for part in parts}
        if design.sparse is not None:
            _, terms, indptr = design.sparse
            self.by_term = np.argsort(terms[: indptr[-1]], kind="stable")
            self.firsts = np.searchsorted(terms[self.by_term], np.arange(design.n_terms + 1))

    def parts(self, start: int, stop: int, first: int) -> list[Part]:
        """The terms of an attribute, numbered from `first`."""
        design, shift = self.design, first - start
        if design.matrix is not None:
            columns = np.ascontiguousarray(design.matrix[:, start:stop].T)
            return [Column(term, values) for term, values in enumerate(columns, first)]
        if design.sparse is not None:
            values, terms, indptr = design.sparse
            stored = np.sort(self.by_term[self.firsts[start] : self.firsts[stop]])
            rows = np.searchsorted(indptr, stored, side="right") - 1
            return [Entries(rows, terms[stored] + shift, values[stored])]
        held = (self.by_start[term] for term in range(start, stop) if term in self.by_start)
        return [_renumbered(part, shift) for part in held]

    def join(self, parts: Sequence[Part], n_terms: int) -> Design:
        n_rows = self.design.n_rows
        if self.design.sparse is not None:
            return Design(n_rows, n_terms, sparse=gather(list(map(entries_of, parts)), n_rows))
        return Design(
            n_rows,
            n_terms,
            columns=tuple([part for part in parts if isinstance(part, Column)]),
            factors=tuple([part for part in parts if isinstance(part, Factor)]),
        )


def _renumbered(part: Column | Factor, shift: int) -> Column | Factor:
    if isinstance(part, Column):
        return Column(part.term + shift, part.values)
    terms = np.where(part.terms < 0, part.terms, part.terms + shift)
    return part._replace(start=part.start + shift, stop=part.stop + shift, terms=terms)
