"""Rows that are read again for each pass, one batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from zlib import crc32

import numpy as np

from fastlogit._sources.pieces import Census, Pieces, add_totals, draw, join, row_arrays
from fastlogit._sources.source import Block, Totals

# In the units of `row_cost`.
BATCH_COST = 1e6
BYTE_COST = 5.0  # of reading at 2 GB/s


class Batches(Pieces):
    """`read` yields each batch's number and block. If `held`, it only walks a list in memory."""

    def __init__(
        self, read: Callable[[], Iterator[tuple[int, Block]]], census: Census, held: bool
    ) -> None:
        self.read, self.held = read, held
        self.fingerprints: dict[int, int] = {}
        rates, drawn = census.sample_rates(), []
        class_weights = np.zeros(len(rates))
        for number, block in read():
            self.fingerprints[number] = fingerprint(block, not held)
            class_weights += block.response.class_weights()
            drawn.append(draw(block, rates))
            del block  # before the next one is read
        if not np.allclose(class_weights, census.class_weights, rtol=1e-9, atol=0):
            raise changed("the classes have other weights than before")
        super().__init__(census, join([each for each in drawn if each]))
        self.pass_overhead = BATCH_COST * len(drawn)
        if not held:
            self.pass_overhead += BYTE_COST * census.n_rows * census.row_bytes

    def _total(self, task: Callable[[Block], Totals]) -> Totals:
        total = None
        for number, block in self.read():
            if fingerprint(block, not self.held) != self.fingerprints[number]:
                raise changed(f"batch {number} has other values than before")
            total = add_totals(total, task(block))
            del block
        assert total is not None
        return total


def changed(how: str) -> ValueError:
    return ValueError(
        f"The data changed between passes: {how}. A fit reads it several times, and needs the "
        "same rows in the same order each time."
    )


def fingerprint(block: Block, whole: bool) -> int:
    """A checksum of evenly spread rows and, if `whole`, of every value."""
    found = crc32(block.target.tobytes()) if whole else 0
    for array in row_arrays(block):
        found = crc32(array[:: len(array) // 64 | 1].tobytes(), found)
        if whole:
            # Adding the bits as integers is exact, and several times faster than a hash.
            bits = array.view(f"u{array.itemsize}")
            found = crc32(np.add.reduce(bits, axis=None, dtype=bits.dtype).tobytes(), found)
    return found
