"""The parameter `class_weight`, as a factor on each row's weight."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from fastlogit._parameters import check_number
from fastlogit._sources.arguments import check_classes
from fastlogit._sources.products import row_weights
from fastlogit._sources.source import Block, Source
from fastlogit._sources.training import Training
from fastlogit._typing import Array, Floats


def class_factors(class_weight: Any, classes: Array, totals: Floats | None) -> Floats:
    """What each class's weights are multiplied by. `totals` is None if no fit has counted them."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        if totals is None:
            raise ValueError(
                "class_weight='balanced' needs a fit, to count the classes. A stream that starts "
                "from nothing takes a dict."
            )
        balanced: Floats = totals.mean() / totals
        return balanced
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    labels = classes.tolist()
    # A fold may lack a class, so a spare key is a mistake only beside a class that has no key.
    spare = [label for label in class_weight if label not in labels]
    if spare and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight has {spare[0]!r}, which is not among the classes {labels}.")
    return np.array(
        [check_number(f"class_weight[{label!r}]", class_weight.get(label, 1)) for label in labels]
    )


def weigh_rows(target: Array, weights: Floats | None, factors: Floats) -> Floats:
    """Each row's weight times the factor of its class."""
    weighted: Floats = np.take(factors, target)
    if weights is not None:
        weighted *= weights
    return weighted


def with_class_weight(training: Training, class_weight: Any) -> Source:
    """The rows of a fit, under `class_weight`."""
    source = training.source
    if class_weight is None:
        return source
    factors = class_factors(class_weight, training.classes, source.outline.class_weights)
    check_classes(training.classes, factors * source.outline.class_weights)
    return source.map(partial(_weigh_block, factors=factors))


def _weigh_block(block: Block, factors: Floats) -> Block:
    if block.trials is not None:
        weights, shares = row_weights(block), block.target
        return block.with_counts(factors[0] * weights * (1 - shares), factors[1] * weights * shares)
    return block.reweighted(weigh_rows(block.target, block.weights, factors))
