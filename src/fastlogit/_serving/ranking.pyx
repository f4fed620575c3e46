"""The best items of a catalog for one player. `catalog.py` prepares what this reads."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, exp, isfinite, log
from libc.stdint cimport int32_t
from libc.stdlib cimport calloc, free

from fastlogit._kernels.row_reader cimport Row
from fastlogit._kernels.shared.simd cimport (
    LANES, v_if_less, v_load, v_set, v_sum, v_zero, vec,
)
from fastlogit._serving.scorer cimport Scorer, sigmoid

from operator import index

import numpy as np

cnp.import_array()

cdef object BOOLEAN = np.bool
cdef tuple NUMBERS = (int, float, np.number)

cdef enum:
    BLOCK = 256  # items whose logits stay in L1 while the interactions are added
    GROUP = 16  # items that are dismissed together
    LONG_WORK = 200000  # items times passes; shorter work would wait longer to regain the GIL

cdef struct Link:  # see `catalog.Link`
    Py_ssize_t column
    bint has_levels
    const double* values
    const int32_t* codes
    double center
    const double* table
    Py_ssize_t output_stride, slot_stride

cdef struct Entry:
    double logit
    Py_ssize_t item


cdef inline bint all_below(const double* logits, double bar) noexcept nogil:
    cdef vec others = v_zero()
    cdef Py_ssize_t at
    for at from 0 <= at < GROUP by LANES:
        others = v_if_less(v_load(logits + at), v_set(bar), others, v_set(1))
    return v_sum(others) == 0


cdef inline bint worse(Entry a, Entry b) noexcept nogil:
    return a.logit < b.logit or (a.logit == b.logit and a.item > b.item)


cdef inline void sift_down(Entry* heap, Py_ssize_t size, Entry entry) noexcept nogil:
    """Put `entry` in place of the root, which is the worst."""
    cdef Py_ssize_t at = 0, child = 1
    while child < size:
        child += child + 1 < size and worse(heap[child + 1], heap[child])
        if not worse(heap[child], entry):
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = entry


cdef inline void sift_up(Entry* heap, Py_ssize_t at, Entry entry) noexcept nogil:
    while at and worse(entry, heap[(at - 1) // 2]):
        heap[at] = heap[(at - 1) // 2]
        at = (at - 1) // 2
    heap[at] = entry


@cython.final
cdef class Catalog:
    """Candidates that are prepared for ranking. Any number of threads can share one."""

    cdef Scorer scorer, player
    cdef tuple arguments
    cdef readonly tuple ids
    cdef dict positions
    cdef const double[:, ::1] constants
    cdef Py_ssize_t n_items, n_outputs, n_links, label
    cdef Link* links
    cdef list kept

    def __cinit__(
        self, Scorer scorer not None, Scorer player not None, constants, tuple links, tuple ids,
        Py_ssize_t label,
    ):
        self.arguments = scorer, player, constants, links, ids, label
        self.scorer, self.player, self.constants, self.label = scorer, player, constants, label
        self.n_outputs, self.n_items = constants.shape
        self.ids, self.n_links = ids, len(links)
        if ids is not None:
            self.positions = dict(zip(ids, range(self.n_items)))
        self.kept = []
        self.links = <Link*>self.keep(np.zeros(len(links) * sizeof(Link) // 8), np.float64)
        cdef Link* link
        cdef Py_ssize_t at
        for at, given in enumerate(links):
            link = self.links + at
            link.column, link.has_levels, link.center = given.column, given.has_levels, given.center
            if given.items.dtype.kind == "f":
                link.values = <double*>self.keep(given.items, np.float64)
            else:
                link.codes = <int32_t*>self.keep(given.items, np.int32)
            link.table = <double*>self.keep(given.table, np.float64)
            link.output_stride, link.slot_stride = given.table[0].size, given.table.shape[2]

    cdef void* keep(self, array, dtype) except NULL:
        cdef cnp.ndarray kept = np.require(array, dtype, ["C", "A"])
        self.kept.append(kept)
        return cnp.PyArray_DATA(kept)

    def __reduce__(self):
        from fastlogit._serving.catalog import rebuild  # no pickle may name one CPU's module

        return rebuild, self.arguments

    def __len__(self):
        return self.n_items

    def __repr__(self):
        return f"<Catalog of {self.n_items:,} items>"

    def top(self, player, k=5, exclude=None):
        """The `k` likeliest items, best first, as (id, probability). Ties keep the catalog's order.

        `player` is a row of the columns that the items lack. `exclude` holds ids to leave out.
        """
        cdef Row row
        cdef Py_ssize_t at, size, wanted = min(index(k), self.n_items)
        if wanted < 0:
            raise ValueError(f"k must be 0 or more, not {k}.")
        _owner = self.player.reader.read(player, &row)
        self.player.reader.check(&row)
        if row.terms != NULL and self.player.reader.is_plain:
            raise TypeError("A player is a dict, an array, a list or a tuple, not a sparse row.")
        cdef Py_ssize_t n_bytes = wanted * sizeof(Entry) + self.n_outputs * sizeof(double)
        cdef Entry* heap = <Entry*>calloc(n_bytes + (exclude is not None) * self.n_items, 1)
        if heap == NULL:
            raise MemoryError
        cdef double* bases = <double*>(heap + wanted)
        cdef char* excluded = NULL
        try:
            if exclude is not None:
                excluded = <char*>heap + n_bytes
                self.mark(exclude, excluded)
            for at in range(self.n_outputs):
                bases[at] = self.player.logit_of(&row, at)
            if self.n_items * (1 + self.n_links) * self.n_outputs < LONG_WORK:
                size = self.select(&row, bases, excluded, heap, wanted)
            else:
                with nogil:
                    size = self.select(&row, bases, excluded, heap, wanted)
            if size < 0:
                raise ValueError("A logit is not finite: the values are far too large.")
            if row.n_unseen:
                self.scorer.count_unseen(self.player.reader, &row)
            return [
                (
                    heap[at].item if self.ids is None else self.ids[heap[at].item],
                    sigmoid(heap[at].logit),
                )
                for at in range(size)
            ]
        finally:
            free(heap)

    cdef int mark(self, object exclude, char* excluded) except -1:
        cdef Py_ssize_t position
        if isinstance(exclude, (str, bytes)):
            raise TypeError(f"exclude takes a collection of ids, such as [{exclude!r}].")
        for key in exclude.to_pylist() if hasattr(exclude, "to_pylist") else exclude:  # PyArrow
            if type(key) is bool or type(key) is BOOLEAN:
                raise TypeError("exclude takes the ids to leave out, not a mask.")
            if self.ids is None:
                if not hasattr(key, "__index__") or not 0 <= key < self.n_items:
                    raise ValueError(
                        f"exclude has {key!r}, but this catalog's ids are the positions 0 to "
                        f"{self.n_items - 1}. For others, make it with ids=."
                    )
                position = key
            else:
                position = self.positions.get(key, -1)
            if position >= 0:
                excluded[position] = True
            elif self.ids and not isinstance(key, str if type(self.ids[0]) is str else NUMBERS):
                raise ValueError(f"exclude has {key!r}, but the ids are like {self.ids[0]!r}.")
        return 0

    cdef Py_ssize_t select(
        self, const Row* row, const double* bases, const char* excluded, Entry* heap,
        Py_ssize_t wanted,
    ) noexcept nogil:
        """Leave the best in `heap`, in order, and return how many; -1 on overflow."""
        cdef double[BLOCK] logits
        cdef double bar = -INFINITY
        cdef Py_ssize_t start, at, count, size = 0
        cdef Entry last
        for start from 0 <= start < (self.n_items if wanted else 0) by BLOCK:
            count = min(<Py_ssize_t>BLOCK, self.n_items - start)
            self.label_logits(row, bases, start, count, logits)
            at = -1
            while at + 1 < count:
                at += 1
                if at % GROUP == 0 and at + GROUP <= count and all_below(logits + at, bar):
                    at += GROUP - 1
                    continue
                if logits[at] <= bar or (excluded != NULL and excluded[start + at]):
                    continue
                if not isfinite(logits[at]):
                    return -1
                if size < wanted:
                    sift_up(heap, size, Entry(logits[at], start + at))
                    size += 1
                else:
                    sift_down(heap, size, Entry(logits[at], start + at))
                if size == wanted:
                    bar = heap[0].logit
        for at in range(size - 1, 0, -1):
            last, heap[at] = heap[at], heap[0]
            sift_down(heap, at, last)
        return size

    cdef void label_logits(
        self, const Row* row, const double* bases, Py_ssize_t start, Py_ssize_t count, double* out
    ) noexcept nogil:
        """The logit of the ranked class against all others together, for a block of items."""
        cdef double[BLOCK] peaks
        cdef double[BLOCK] sums
        cdef Py_ssize_t at, k
        if self.n_outputs == 1:
            self.output_logits(row, bases, 0, start, count, out)
            for at in range(count if self.label == 0 else 0):
                out[at] = -out[at]
            return
        for at in range(count):
            peaks[at], sums[at] = -INFINITY, 0
        for k in range(self.n_outputs):
            if k != self.label:
                self.output_logits(row, bases, k, start, count, out)
                for at in range(count):
                    if out[at] > peaks[at]:
                        peaks[at], sums[at] = out[at], sums[at] * exp(peaks[at] - out[at]) + 1
                    else:
                        sums[at] += exp(out[at] - peaks[at])
        self.output_logits(row, bases, self.label, start, count, out)
        for at in range(count):
            out[at] -= peaks[at] + log(sums[at])

    cdef void output_logits(
        self, const Row* row, const double* bases, Py_ssize_t output, Py_ssize_t start,
        Py_ssize_t count, double* out,
    ) noexcept nogil:
        cdef const double* constants = &self.constants[output, start]
        cdef const double* table
        cdef double number, coef, base = bases[output]
        cdef Py_ssize_t at, each, slot
        cdef Link link
        for at in range(count):
            out[at] = constants[at] + base
        for each in range(self.n_links):
            link = self.links[each]
            number = row.values[link.column] if row.terms == NULL else row.numbers[link.column]
            slot = row.slots[link.column] if link.has_levels else 0
            if slot < 0:
                continue
            table = link.table + output * link.output_stride + slot * link.slot_stride
            if link.values != NULL:
                coef = table[0]
                for at in range(count):
                    out[at] += (number * link.values[start + at] - link.center) * coef
            else:
                for at in range(count):
                    out[at] += number * table[link.codes[start + at]]
