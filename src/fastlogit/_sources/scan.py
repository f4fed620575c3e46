"""A batch or a partition: first scanned for levels and classes, then read as a block."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from fastlogit._data.arrays import is_sparse
from fastlogit._data.clusters import read_clusters
from fastlogit._data.fit_inputs import survey
from fastlogit._data.inputs import TableOptions, make_design
from fastlogit._data.label_tally import LabelTally, tally_labels, tally_shares
from fastlogit._data.lowering import Visit, schema_from_survey
from fastlogit._data.schema import Schema
from fastlogit._data.survey import Survey, merge_surveys
from fastlogit._sources.arguments import Arguments, check_classes, count_outputs, read_row_values
from fastlogit._sources.pieces import Census, Pieces
from fastlogit._sources.source import Block
from fastlogit._sources.target_columns import warn_of_target_in_x
from fastlogit._sources.training import Training
from fastlogit._typing import Array


class Scan(NamedTuple):
    """What the first pass finds in one batch, or in several that follow each other."""

    survey: Survey
    labels: LabelTally
    n_bytes: int  # about what the rows take as a design
    names: frozenset[str]  # of the arguments that were given
    cluster_kinds: tuple[str, ...]  # of the labels in each column of `groups`

    def followed_by(self, later: Scan) -> Scan:
        n_rows = self.survey.n_rows
        if n_rows and later.survey.n_rows and self.names != later.names:
            raise ValueError(
                f"{min(self.names ^ later.names)} is given for some batches but not for others; "
                f"that changes at row {n_rows}."
            )
        if n_rows and later.survey.n_rows and self.cluster_kinds != later.cluster_kinds:
            before, after = (" and ".join(each.cluster_kinds) for each in (self, later))
            raise ValueError(
                f"groups changes from {before} to {after} in the batch at row {n_rows}, so its "
                "clusters cannot be matched."
            )
        return Scan(
            survey=merge_surveys([self.survey, later.survey]),
            labels=self.labels.followed_by(later.labels, n_rows),
            n_bytes=self.n_bytes + later.n_bytes,
            names=self.names if n_rows else later.names,
            cluster_kinds=self.cluster_kinds or later.cluster_kinds,
        )


def scan(batch: Arguments, options: TableOptions, first_row: int) -> Scan:
    batch.check_alignment()
    found = survey(batch.X, options, first_row, partial(batch.read_weights, first_row=first_row))
    n_rows = found.n_rows
    if batch.trials is None:
        labels = tally_labels(batch.y, n_rows, batch.read_weights(n_rows, first_row), first_row)
    else:
        values = read_row_values(batch, n_rows, first_row=first_row)
        assert values.weights is not None
        labels = tally_shares(values.target, values.weights)
    # A value takes 8 bytes, or 16 with its index. A row's label and weight take 12.
    n_bytes = 16 * batch.X.nnz if is_sparse(batch.X) else 8 * n_rows * len(found.kept_columns())
    n_bytes += 16 * sum(column.n_entries for column in found.columns)
    kinds = tuple(each.kind for each in read_clusters(batch.groups, n_rows, first_row))
    return Scan(found, labels, n_bytes + 12 * n_rows, batch.given(), kinds)


class Reader(NamedTuple):
    """What all the batches have settled on."""

    schema: Schema
    classes: Array
    n_threads: int | None

    def block(self, batch: Arguments, first_row: int) -> Block:
        # The scans saw every level, so an unseen one must be an error and not a warning.
        design = make_design(batch.X, self.schema._replace(drop_reference=True), "fit", first_row)
        values = read_row_values(batch, design.n_rows, self.classes, first_row)
        block = values.block(design, self.n_threads)
        block.clusters = read_clusters(batch.groups, design.n_rows, first_row)
        return block

    def training(self, whole: Scan, source: Pieces, features: Any) -> Training:
        warn_of_target_in_x(source, source.suspects, self.schema.describe)
        return Training(
            schema=self.schema,
            classes=self.classes,
            source=source,
            features=features,
            groups=tuple(range(len(whole.cluster_kinds))),
            declared=whole.labels.declared,
            has_sample_weight="sample_weight" in whole.names,
        )


def settle(
    whole: Scan, options: TableOptions, n_threads: int | None, visit: Visit
) -> tuple[Reader, Census]:
    """Fix the schema and the classes, given the scan of all the batches."""
    schema = schema_from_survey(whole.survey, options, visit)
    schema = schema._replace(offset_sign=int("offset" in whole.names))
    classes, class_weights = whole.labels.settle()
    check_classes(classes, class_weights)
    n_rows = whole.survey.n_rows
    size = count_outputs(classes) * (schema.n_terms + 1)
    # Each cross and each function of a column adds to a row.
    n_further = 0 if schema.is_plain else max(0, len(schema.encoding.products) - schema.n_features)
    row_bytes = whole.n_bytes / n_rows + 12 * n_further
    reader = Reader(schema=schema, classes=classes, n_threads=n_threads)
    return reader, Census(
        n_rows=n_rows, size=size, class_weights=class_weights, row_bytes=row_bytes
    )


def located(error: Exception, place: str) -> Exception:
    """The error, with the batch or partition in which it arose."""
    return (TypeError if isinstance(error, TypeError) else ValueError)(f"{place}: {error}")
