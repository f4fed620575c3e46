"""A smaller problem with the same optimum and the same gap, which is made once for a fit or a path.

Two kinds of zeros are left out:

- those of a dense X that is mostly zeros, by sparse_copy.py, which changes no term;
- the columns of a sparse X that no row has. Their gradient is zero, so under a penalty their
  coefficients and their part of the duality gap are too. `Training.places` then says what is left.

A one-hot X becomes categoricals, by one_hot.py, and lone_terms.py merges the terms that only one
row has. Equal rows are merged by merged_rows.py, which a cross-validation must do for each fold.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from fastlogit._data.design import describe_among
from fastlogit._fitting.lone_terms import with_lone_terms_merged
from fastlogit._fitting.one_hot import with_factors
from fastlogit._fitting.sparse_copy import with_sparse_copy
from fastlogit._kernels.sparsity import count_terms, renumber
from fastlogit._objective.penalty import TermControls
from fastlogit._sources.source import Block
from fastlogit._sources.training import Training
from fastlogit._typing import Floats, Indices, Mask

# Limits on terms × outputs. A fit holds a few dozen vectors as long as the terms that occur, which
# at this limit is about 10 GB. The other is on `coef_` alone, which then takes 2 GB.
MOST_FITTED = 40_000_000
MOST_COEFFICIENTS = 250_000_000

# Leaving out columns copies the indices, at 4 bytes an entry. A parameter takes at least 100 bytes
# in a fit, so it must stand for at most this many entries. It must also save a share of the terms.
MOST_ENTRIES_A_PARAMETER = 25
LEAST_EMPTY_SHARE = 0.1
LEAST_EMPTY = 32


def reduced(
    training: Training,
    is_penalized: bool,
    controls: TermControls | None,
    is_lasso: bool,
    fit_intercept: bool,
) -> Training:
    """For a penalised fit. `controls` cover all the schema's terms. A model too large is refused.

    An empty column without a penalty is aliased, and must be reported as that. So columns are left
    out only if every term has a penalty.
    """
    outline = training.source.outline
    _check_size(outline.n_terms, outline.n_outputs, MOST_COEFFICIENTS, "terms")
    training = with_sparse_copy(training, fit_intercept and penalizes_all(is_penalized, controls))
    outline = training.source.outline
    if is_penalized and controls is None and not is_lasso:
        training = with_lone_terms_merged(training)
    if (
        outline.n_dense == 0
        and training.shares is None
        and training.schema.is_plain  # levels and crosses become terms only if they occur
        and penalizes_all(is_penalized, controls)
    ):
        training = _without_empty_terms(training, None if controls is None else controls.bounds)
        outline = training.source.outline
        # A lasso takes too few passes to repay this copy.
        if isinstance(training.source, Block) and not is_lasso:
            training = training.with_source(with_factors(training.source))
    _check_size(outline.n_terms, outline.n_outputs, MOST_FITTED, "terms to fit")
    return training


def penalizes_all(is_penalized: bool, controls: TermControls | None) -> bool:
    return is_penalized and (controls is None or bool(controls.factors[1:].all()))


def _check_size(n_terms: int, n_outputs: int, limit: int, what: str) -> None:
    if n_terms * n_outputs > limit:
        classes = f" for each of {n_outputs:,} classes" * (n_outputs > 1)
        raise ValueError(
            f"The model has {n_terms:,} {what}{classes}, and the limit is {limit:,} coefficients. "
            "Use fewer columns or classes, or group the rare levels, as min_count= does."
        )


def _without_empty_terms(training: Training, bounds: Floats | None) -> Training:
    source, outline = training.source, training.source.outline
    least_empty = max(
        LEAST_EMPTY,
        LEAST_EMPTY_SHARE * outline.n_terms,
        outline.n_rows * outline.entries_per_row / MOST_ENTRIES_A_PARAMETER / outline.n_outputs,
    )
    if outline.n_terms < least_empty:
        return training
    (is_kept,) = source.total(_occurring_terms)
    if bounds is not None:  # A coefficient that may not be zero adds to the objective.
        is_kept |= (bounds[0, 1:] > 0) | (bounds[1, 1:] < 0)
    is_kept[0] |= not is_kept.any()
    terms = np.flatnonzero(is_kept)
    if outline.n_terms - len(terms) < least_empty:
        return training
    numbers = np.zeros(outline.n_terms, np.int32)
    numbers[terms] = np.arange(len(terms))
    smaller = source.map(partial(_renumbered, terms, numbers))
    smaller.outline = smaller.outline._replace(n_terms=len(terms), center=outline.center[terms])
    return training._replace(source=smaller, places=np.append(0, terms + 1))


def _occurring_terms(block: Block) -> tuple[Mask]:
    """Adding two masks gives their union, so those of several blocks can be summed."""
    sparse = block.design.sparse
    if sparse is None:
        return (np.ones(block.design.n_terms, bool),)
    counts = np.zeros(block.design.n_terms, np.uint8)
    count_terms(sparse.indices[: sparse.indptr[-1]], counts)
    return (counts > 0,)


def _renumbered(terms: Indices, numbers: Indices, block: Block) -> Block:
    design, sparse = block.design, block.design.sparse
    assert sparse is not None
    indices = np.empty(sparse.indptr[-1], sparse.indices.dtype)
    renumber(sparse.indices[: len(indices)], numbers, indices)
    describe = partial(describe_among, design.describe, terms)
    sparse = sparse._replace(indices=indices)
    return block.with_design(design.narrowed(terms)._replace(sparse=sparse, describe=describe))


def narrowed_controls(training: Training, controls: TermControls) -> TermControls:
    return TermControls._make(None if each is None else training.narrow(each) for each in controls)


def widened_terms(training: Training, values: Floats) -> Floats:
    """Values whose last axis runs over the fitted terms, with zeros for the terms left out."""
    if training.shares is not None:
        return values.take(training.shares.owners, axis=-1) * training.shares.factors
    if training.places is None:
        return values
    return _scattered(values, training.places[1:] - 1, training.schema.n_terms)


def narrowed_coefficients(training: Training, coef: Floats) -> Floats:
    """The nearest coefficients of the fitted terms. `coef` is shaped (outputs, schema's terms)."""
    if training.shares is not None:
        (owners, factors), count = training.shares, training.source.outline.n_terms
        return np.array([np.bincount(owners, factors * each, count) for each in coef])
    return coef if training.places is None else coef.take(training.places[1:] - 1, axis=1)


def widened_attributes(training: Training, attributes: dict[str, Any]) -> dict[str, Any]:
    """The fitted attributes for all the schema's terms. The curvature is widened only when read."""
    if training.places is not None:
        attributes = attributes | {
            "coef_": widened_terms(training, attributes["coef_"]),
            "_center": widened_terms(training, attributes["_center"]),
            "_curvature": WideMoments(attributes["_curvature"], training),
        }
    if training.bases is None:
        return attributes
    return attributes | {
        "intercept_": attributes["intercept_"] - logits_of_bases(training, attributes["coef_"]),
        "_center": attributes["_center"] + training.bases,
    }


def logits_of_bases(training: Training, coef: Floats) -> Floats | float:
    """How far the source's intercepts are above those of X. `coef` covers the schema's terms."""
    return 0.0 if training.bases is None else (coef * training.bases).sum(axis=-1)


def _scattered(values: Floats, places: Indices, length: int) -> Floats:
    """An array that is zero but at some `places` of its last axis."""
    whole = np.zeros((*values.shape[:-1], length))
    held = np.nonzero(values)  # A page that is never written takes no memory.
    whole[(*held[:-1], places[held[-1]])] = values[held]
    return whole


class WideMoments:
    """A curvature's moments of the fitted terms. `np.asarray` gives those of the schema's."""

    def __init__(self, moments: Floats, training: Training) -> None:
        assert training.places is not None
        self.moments, self.width = moments, 1 + training.schema.n_terms
        self.places, self.shares = training.places, training.shares

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        if self.shares is None:
            return _scattered(self.moments, self.places, self.width)
        owners, factors = np.r_[0, 1 + self.shares.owners], np.r_[1, self.shares.factors]
        wide: Floats = self.moments.take(owners, axis=2) * np.array([factors, factors**2])[:, None]
        return wide
