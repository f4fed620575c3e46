"""Where the rows are. A source adds up what its blocks give, and tells nothing else."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from fastlogit._data.design import Design
from fastlogit._kernels.passes import DualStep, Response, Sweep, row_cost
from fastlogit._kernels.rows import Rows
from fastlogit._sources.nesting import Nesting, find_nestings
from fastlogit._typing import Array, Floats, Indices

if TYPE_CHECKING:
    from fastlogit._data.clusters import Clusters

CurvatureName: TypeAlias = Literal["diagonal", "blocks", "full"]
Sums: TypeAlias = "tuple[float, Floats, Floats | None, float]"
DualSums: TypeAlias = "tuple[float, float, float, float, Floats | None]"
Totals = TypeVar("Totals", bound=tuple[Any, ...])


class Outline(NamedTuple):
    """What a solver must know of the rows before its first pass."""

    n_rows: int
    n_terms: int
    n_outputs: int  # 1 for two classes, else the number of classes
    class_weights: Floats
    center: Floats  # see `Rows.center`
    n_dense: int
    entries_per_row: float
    entries_rms: float  # their root mean square, as a row's part in a Gram matrix is a square
    complete_groups: tuple[tuple[int, int], ...]  # ranges of terms that add up to 1 in each row
    has_offset: bool
    has_trials: bool

    @property
    def shape(self) -> tuple[int, int]:
        """That of θ, as a row for each output."""
        return self.n_outputs, self.n_terms + 1


class Source:
    """Rows in one or more blocks. A subclass says how to reach the blocks."""

    outline: Outline
    is_grouped = False  # whether it is a `GroupedSource`, which has no blocks to visit
    nestings: tuple[Nesting, ...] = ()  # sought only in rows that are in memory
    pass_overhead = 1e5  # of any pass, in the units of `row_cost`

    def total(self, task: Callable[[Block], Totals]) -> Totals:
        """Run a picklable `task` on each block, and add the tuples up in a fixed order."""
        raise NotImplementedError

    def map(self, change: Callable[[Block], Block]) -> Source:
        """These rows, with a picklable `change` made to each block's weights, offset or subset."""
        raise NotImplementedError

    def sample(self, rates: Floats) -> Source | None:
        """A reweighted subsample (see `Response.sample`) in one block, if that comes cheap."""
        return None

    def sums(
        self,
        center: Floats,
        theta: Floats,
        curvature: CurvatureName | None = None,
        terms: Indices | None = None,
        damping: float = 0.0,
    ) -> Sums:
        """The loss -ℓ, its gradient, its curvature and its softness, as `Sweep` gives them."""
        task = partial(Block.sums, center=center, theta=theta, curvature=curvature, terms=terms)
        return self.total(partial(task, damping=damping))

    def dual_step(
        self, center: Floats, step: Floats, theta: Floats, earlier: Floats | None, measure: bool
    ) -> DualSums:
        """What a proof needs to know of the dual point that a step gives; see `DualStep`."""
        return self.total(partial(_dual_step, center, step, theta, earlier, measure))

    def cost(self, curvature: CurvatureName | None = None, share: float = 1.0) -> float:
        """Of a pass whose curvature covers this share of the terms."""
        outline = self.outline
        is_matrix = curvature is not None and curvature != "diagonal"
        entries = outline.entries_rms if is_matrix else outline.entries_per_row
        each = row_cost(
            outline.n_terms, outline.n_dense, entries, outline.n_outputs, curvature, share
        )
        return outline.n_rows * each + self.pass_overhead


class Block(Source):
    """Rows in memory. The arguments are those of `Response`."""

    def __init__(
        self,
        design: Design,
        target: Array,
        n_outputs: int,
        weights: Floats | None = None,
        offset: Floats | None = None,
        subset: Indices | None = None,
        n_threads: int | None = None,
        trials: Floats | None = None,  # a factor of the weights, which inference must tell apart
        inclusion: Floats | None = None,  # in a sample, the chance that each row had to be drawn
        clusters: tuple[Clusters, ...] = (),  # of a batch or a partition
    ) -> None:
        self.design, self.target, self.n_outputs = design, target, n_outputs
        self.weights, self.offset, self.subset = weights, offset, subset
        self.n_threads, self.trials, self.inclusion = n_threads, trials, inclusion
        self.rows, self.clusters = Rows(design), clusters
        self.response = Response(target, n_outputs, weights, offset, subset)

    @cached_property
    def outline(self) -> Outline:  # type: ignore[override]
        """Made only on demand: its centre is as wide as the model, and a batch needs none."""
        design, rows = self.design, self.rows
        return Outline(
            self.response.n_visited,
            design.n_terms,
            self.n_outputs,
            self.response.class_weights(),
            rows.center(self.weights if self.subset is None else None),
            rows.n_dense,
            rows.entries_per_row,
            rows.entries_rms(),
            tuple([(each.start, each.stop) for each in design.factors if each.complete]),
            self.offset is not None,
            self.trials is not None,
        )

    @cached_property
    def nestings(self) -> tuple[Nesting, ...]:  # type: ignore[override]
        return find_nestings(self.design.factors)

    def __reduce__(self) -> tuple[Any, ...]:
        # The kernels' objects belong to one instruction set, so they are rebuilt on arrival.
        return Block, (
            *(self.design, self.target, self.n_outputs),
            *(self.weights, self.offset, self.subset, self.n_threads, self.trials, self.inclusion),
            self.clusters,
        )

    def with_design(self, design: Design) -> Block:
        """The same rows in another form, or with other terms."""
        return Block(design, *self.__reduce__()[1][1:])

    def reweighted(
        self, weights: Floats | None, subset: Indices | None = None, inclusion: Floats | None = None
    ) -> Block:
        """The same rows, or a `subset` of them, with one of these weights for each."""
        return Block(
            design=self.design,
            target=self.target,
            n_outputs=self.n_outputs,
            weights=weights,
            offset=self.offset,
            subset=subset,
            n_threads=self.n_threads,
            trials=self.trials,
            inclusion=self.inclusion if subset is None else inclusion,
        )

    def with_counts(self, failures: Floats, successes: Floats) -> Block:
        """The same rows of trials, with these weights on the two outcomes of each."""
        weights = failures + successes
        return Block(
            design=self.design,
            target=successes / np.where(weights, weights, 1),
            n_outputs=1,
            weights=weights,
            offset=self.offset,
            n_threads=self.n_threads,
            trials=self.trials,
            inclusion=self.inclusion,
        )

    def total(self, task: Callable[[Block], Totals]) -> Totals:
        return task(self)

    def map(self, change: Callable[[Block], Block]) -> Block:
        return change(self)

    def sample(self, rates: Floats) -> Block:
        subset, weights = self.response.sample(rates, self.design.first_row)
        inclusion = (1 if self.weights is None else self.weights[subset]) / weights
        return self.reweighted(weights, subset, inclusion)

    def sums(
        self,
        center: Floats,
        theta: Floats,
        curvature: CurvatureName | None = None,
        terms: Indices | None = None,
        damping: float = 0.0,
        loss_only: bool = False,
    ) -> Sums:
        sweep = Sweep(self.rows, self.response, center, theta, curvature, terms, damping, loss_only)
        loss, gradient, sums = sweep.run(self.n_threads)
        if loss != loss:
            self.design.check_finite()
        return loss, gradient, sums, sweep.softness


def _dual_step(
    center: Floats, step: Floats, theta: Floats, earlier: Floats | None, measure: bool, block: Block
) -> DualSums:
    dual = DualStep(
        block.rows, block.response, center, step, theta, earlier, block.inclusion, measure
    )
    return dual.run(block.n_threads)


def pilot_rows(n_rows: int, size: int) -> int:
    """Enough rows for a rough fit of `size` parameters."""
    return max(n_rows // 32, 20 * size, 2000)


def sample_rates(class_weights: Floats, n_rows: int) -> Floats:
    """For a sample of about `n_rows` rows, of which rare classes get more than their share."""
    shares = np.maximum(class_weights / class_weights.sum(), 0.5 / len(class_weights))
    rates: Floats = n_rows * shares / class_weights
    return rates
