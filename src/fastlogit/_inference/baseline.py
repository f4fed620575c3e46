"""The class that a `Logit`'s figures are against.

Inference always sets the classes against class 0. So the baseline is moved to the front before a
fit, and the coefficients are put back in the order of `classes_` after it.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from fastlogit._data.columns import as_level
from fastlogit._data.tables import preview
from fastlogit._objective.likelihood import likelihood_of
from fastlogit._sources.source import Block
from fastlogit._sources.training import Training
from fastlogit._typing import Array, Floats, Indices


def position_of_class(classes: Array, label: Any) -> int:
    labels = list(map(as_level, classes.tolist()))
    if as_level(label) not in labels:
        raise ValueError(f"baseline is {label!r}, but y's classes are {preview(labels)}.")
    return labels.index(as_level(label))


def choose_baseline(training: Training, baseline: Any) -> int:
    """Its position among the sorted classes. By default it is the first that y's type declares."""
    has_trials = training.source.outline.has_trials
    if baseline is None:
        if has_trials or not training.declared:
            return 0
        present = set(map(as_level, training.classes.tolist()))
        baseline = next(label for label in training.declared if label in present)
    elif has_trials and baseline != 0:
        raise ValueError("With trials=, the baseline is failure. To turn it, fit trials - y.")
    return position_of_class(training.classes, baseline)


def baseline_first(baseline: int, n_classes: int) -> Indices:
    """The positions of the sorted classes, in the order of inference."""
    return np.array([baseline, *range(baseline), *range(baseline + 1, n_classes)])


def in_sorted_order(by_output: Floats, baseline: int) -> Floats:
    """Coefficients or intercepts, from the order of inference to that of `classes_`."""
    likelihood = likelihood_of(len(by_output))
    return likelihood.reordered(by_output, baseline_first(baseline, likelihood.n_classes).argsort())


def with_baseline_first(training: Training, baseline: int) -> Training:
    if not baseline:
        return training
    order = baseline_first(baseline, len(training.classes))
    source = training.source.map(partial(_recoded, order.argsort().astype(np.int32)))
    return training._replace(classes=training.classes[order], source=source)


def _recoded(codes: Array, block: Block) -> Block:
    return Block(
        design=block.design,
        target=codes[block.target],
        n_outputs=block.n_outputs,
        weights=block.weights,
        offset=block.offset,
        n_threads=block.n_threads,
        inclusion=block.inclusion,
        clusters=block.clusters,
    )
