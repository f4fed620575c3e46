"""What differs between two classes and more, outside the kernels.

θ is flat, and holds one row of `width = 1 + n_terms` parameters for each output: the intercept, and
then the coefficients. Two classes have one output, the logit of class 1. With more classes each has
its own output, and adding the same row to all of them changes no probability. That freedom is the
gauge, which a fit fixes either by making the rows add up to zero or by holding class 0 at zero.
"""

from __future__ import annotations

from functools import cache
from math import log

import numpy as np

from fastlogit._sources.source import Block
from fastlogit._typing import Codes, Floats, Indices


class Likelihood:
    n_outputs: int
    n_classes: int
    has_gauge: bool

    @property
    def n_equations(self) -> int:
        """The outputs that are left once the gauge is fixed."""
        return self.n_classes - 1

    @property
    def equations(self) -> range:
        """Those outputs, where the gauge holds class 0 at zero."""
        return range(self.n_outputs - self.n_equations, self.n_outputs)

    def null_logits(self, class_weights: Floats) -> Floats | float:
        """The best intercepts of a model without terms or offset, against class 0."""
        raise NotImplementedError

    def null_loss(self, class_weights: Floats) -> float:
        """-ℓ at `null_logits`."""
        weights = class_weights.tolist()
        total, loss = sum(weights), 0.0
        for weight in weights:
            loss += weight * log(total / weight)
        return loss

    def observed(self, block: Block) -> Floats:
        """Each row's share of each class, shaped (rows, classes)."""
        raise NotImplementedError

    def residuals(self, block: Block, probabilities: Floats) -> Floats:
        """Observed less expected, shaped (rows, outputs)."""
        raise NotImplementedError

    def own_classes(self, block: Block) -> tuple[Codes, Floats | float]:
        """Each row's class. With trials it is the commoner one, and the other's share follows."""
        raise NotImplementedError

    def against_reference(self, theta: Floats) -> Floats:
        """The θ with the same probabilities in which class 0 has the logit zero."""
        raise NotImplementedError

    def reordered(self, by_output: Floats, order: Indices) -> Floats:
        """Coefficients with a row for each output, once the classes are taken in this order."""
        raise NotImplementedError

    def jacobian(self, probabilities: Floats, output: int) -> Floats:
        """The derivatives of one output's probability by each logit, shaped (rows, outputs)."""
        raise NotImplementedError

    def slope(self, probabilities: Floats, moves: Floats, output: int) -> tuple[Floats, Floats]:
        """The rate at which one output's probability changes as the logits move, for each row.

        It also gives the derivatives of that rate by each logit, shaped (rows, outputs).
        """
        raise NotImplementedError

    def variance(self, probabilities: Floats) -> Floats:
        """That of each row's outcome, which is its curvature, shaped (rows, outputs, outputs)."""
        return np.stack([self.jacobian(probabilities, at) for at in range(self.n_outputs)], axis=1)


class Binomial(Likelihood):
    n_outputs, n_classes, has_gauge = 1, 2, False

    def null_logits(self, class_weights: Floats) -> float:
        return log(class_weights[1]) - log(class_weights[0])

    def observed(self, block: Block) -> Floats:
        return np.column_stack([1.0 - block.target, block.target])

    def residuals(self, block: Block, probabilities: Floats) -> Floats:
        # This form keeps its digits where a probability rounds to 1.
        target = block.target[:, None]
        found: Floats = target * probabilities[:, :1] - (1 - target) * probabilities[:, 1:]
        return found

    def own_classes(self, block: Block) -> tuple[Codes, Floats | float]:
        target = block.target
        if target.dtype == np.int32:
            return target, 0.0
        return (target > 0.5).astype(np.int32), np.minimum(target, 1 - target)

    def against_reference(self, theta: Floats) -> Floats:
        return theta

    def reordered(self, by_output: Floats, order: Indices) -> Floats:
        return -by_output if order[0] else by_output

    def jacobian(self, probabilities: Floats, output: int) -> Floats:
        return (probabilities[:, 0] * probabilities[:, 1])[:, None]

    def slope(self, probabilities: Floats, moves: Floats, output: int) -> tuple[Floats, Floats]:
        rates = probabilities[:, 0] * probabilities[:, 1] * moves[:, 0]
        return rates, (rates * (probabilities[:, 0] - probabilities[:, 1]))[:, None]


class Multinomial(Likelihood):
    has_gauge = True

    def __init__(self, n_classes: int) -> None:
        self.n_outputs = self.n_classes = n_classes

    def null_logits(self, class_weights: Floats) -> Floats:
        logits: Floats = np.log(class_weights) - log(class_weights[0])
        return logits

    def observed(self, block: Block) -> Floats:
        shares: Floats = (block.target[:, None] == np.arange(self.n_classes)).astype(np.float64)
        return shares

    def residuals(self, block: Block, probabilities: Floats) -> Floats:
        return self.observed(block) - probabilities

    def own_classes(self, block: Block) -> tuple[Codes, float]:
        return block.target, 0.0

    def against_reference(self, theta: Floats) -> Floats:
        by_class = theta.reshape(self.n_classes, -1)
        shifted: Floats = (by_class - by_class[0]).ravel()
        return shifted

    def reordered(self, by_output: Floats, order: Indices) -> Floats:
        return by_output[order]

    def jacobian(self, probabilities: Floats, output: int) -> Floats:
        is_own = np.arange(self.n_classes) == output
        found: Floats = probabilities[:, output, None] * (is_own - probabilities)
        return found

    def slope(self, probabilities: Floats, moves: Floats, output: int) -> tuple[Floats, Floats]:
        moves = moves - (probabilities * moves).sum(axis=1, keepdims=True)
        own, rates = probabilities[:, output, None], probabilities * moves
        by_logit = self.jacobian(probabilities, output) * moves[:, output, None] - own * rates
        return rates[:, output], by_logit


@cache
def likelihood_of(n_outputs: int) -> Likelihood:
    return Binomial() if n_outputs == 1 else Multinomial(n_outputs)
