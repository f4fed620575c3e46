"""A batch or a partition: first scanned for levels and classes, then read as a block."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from fastlogit._data.alignment import check_alignment
from fastlogit._data.arrays import is_sparse
from fastlogit._data.inputs import (
    Survey,
    TableOptions,
    make_design,
    merge_surveys,
    schema_from_survey,
    survey,
)
from fastlogit._data.label_tally import LabelTally, tally_labels, tally_shares
from fastlogit._data.labels import encode_known
from fastlogit._data.schema import Schema
from fastlogit._data.trials import read_trials
from fastlogit._data.vectors import as_weights
from fastlogit._estimators.training import check_classes, count_outputs, read_offset
from fastlogit._sources.pieces import Census
from fastlogit._sources.source import Block
from fastlogit._typing import Array, Floats

Batch: TypeAlias = dict[str, Any]  # the arguments of `fit` that are not None, by name


class Scan(NamedTuple):
    survey: Survey
    labels: LabelTally
    n_bytes: int  # about what the rows take as a design
    names: frozenset[str]

    def followed_by(self, later: Scan) -> Scan:
        n_rows = self.survey.n_rows
        if n_rows and later.survey.n_rows and self.names != later.names:
            raise ValueError(
                f"{min(self.names ^ later.names)} is given for some batches but not for others; "
                f"that changes at row {n_rows}."
            )
        return Scan(
            merge_surveys([self.survey, later.survey]),
            self.labels.followed_by(later.labels, n_rows),
            self.n_bytes + later.n_bytes,
            self.names if n_rows else later.names,
        )


def scan(batch: Batch, options: TableOptions, first_row: int) -> Scan:
    check_alignment(**batch)
    X = batch["X"]

    def weigh(n_rows: int) -> Floats | None:
        if "trials" in batch:
            return _read_trials(batch, n_rows, first_row)[1]
        return as_weights(batch.get("sample_weight"), n_rows, first_row)

    found = survey(X, options, first_row, weigh)
    n_rows = found.n_rows
    if "trials" in batch:
        labels = tally_shares(*_read_trials(batch, n_rows, first_row)[:2])
    else:
        labels = tally_labels(batch.get("y"), n_rows, weigh(n_rows), first_row)
    n_bytes = 16 * X.nnz if is_sparse(X) else 8 * n_rows * found.n_features
    return Scan(found, labels, n_bytes + 12 * n_rows, frozenset(batch))


def _read_trials(batch: Batch, n_rows: int, first_row: int) -> tuple[Floats, Floats, Floats]:
    weights = batch.get("sample_weight")
    return read_trials(batch.get("y"), batch["trials"], weights, n_rows, first_row)


class Reader(NamedTuple):
    """What all the batches have settled on."""

    schema: Schema
    classes: Array
    n_threads: int | None

    def block(self, batch: Batch, first_row: int) -> Block:
        # The scans saw every level, so an unseen one must be an error and not a warning.
        design = make_design(
            batch["X"], self.schema._replace(drop_reference=True), "fit", first_row
        )
        n_rows, classes = design.n_rows, self.classes
        target: Array
        weights: Floats | None
        if "trials" in batch:
            target, weights, trials = _read_trials(batch, n_rows, first_row)
        else:
            target, trials = encode_known(batch.get("y"), classes, n_rows, first_row), None
            weights = as_weights(batch.get("sample_weight"), n_rows, first_row)
        offset = read_offset(batch.get("offset"), n_rows, len(classes), first_row)
        return Block(
            design, target, count_outputs(classes), weights, offset, None, self.n_threads, trials
        )


def settle(whole: Scan, options: TableOptions, n_threads: int | None) -> tuple[Reader, Census]:
    schema = schema_from_survey(whole.survey, options)
    classes, class_weights = whole.labels.settle()
    check_classes(classes, class_weights)
    n_rows = whole.survey.n_rows
    size = count_outputs(classes) * (schema.n_terms + 1)
    row_bytes = whole.n_bytes / n_rows + 12 * len(schema.interactions)
    return Reader(schema, classes, n_threads), Census(n_rows, size, class_weights, row_bytes)
