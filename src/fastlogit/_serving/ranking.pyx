"""The best items of a catalog for one player. `catalog.py` prepares what this reads."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, exp, isfinite, log
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport calloc, free

from fastlogit._kernels.combinations cimport Buckets, CombinationTable, find_bucket
from fastlogit._kernels.row_reader cimport MOST_OPERANDS, Row
from fastlogit._kernels.shared.simd cimport (
    LANES, padded, v_add, v_exp, v_if_less, v_load, v_set, v_sub, v_sum, v_zero, vec,
)
from fastlogit._serving.frozen_model cimport FrozenModel, logit_of, sigmoid

from operator import index

import numpy as np

from fastlogit._public import public
from fastlogit._serving.cross_terms import CrossTerms as GivenCrossTerms
from fastlogit._serving.pickles import decode_linear_model, encode_linear_model

cnp.import_array()

cdef object BOOLEAN = np.bool
cdef tuple NUMBERS = (int, float, np.number)

cdef enum:
    BLOCK = 256  # The logits of so many items take 2 KB, and stay in L1 while terms are added.
    GROUP = 16  # So many items are compared with the cutoff at once. It is a multiple of LANES.
    # Below this many items times passes, regaining the GIL could take longer than the work.
    LEAST_WORK_WITHOUT_GIL = 200000

cdef struct CrossTerms:  # `cross_terms.py` describes the fields. An array that is None is NULL.
    Py_ssize_t start, stop
    const int64_t* indptr
    const int32_t* codes
    const double* values
    double center
    const double* table
    const Buckets* pairs
    Py_ssize_t output_stride, slot_stride

cdef struct Entry:
    double logit
    Py_ssize_t item


cdef inline bint all_below(const double* logits, double cutoff) noexcept nogil:
    cdef vec others = v_zero()
    cdef Py_ssize_t at
    for at from 0 <= at < GROUP by LANES:
        others = v_if_less(v_load(logits + at), v_set(cutoff), others, v_set(1))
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


cdef inline Py_ssize_t first_entry(const Row* row, Py_ssize_t start) noexcept nogil:
    """Where a row's terms of the product that begins at `start` are, or would be."""
    cdef Py_ssize_t middle, low = 0, high = row.count
    if row.terms == NULL:
        return start
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if row.terms[middle] < start else (low, middle)
    return low


cdef inline void add_cross_terms(
    CrossTerms cross, Py_ssize_t output, Py_ssize_t slot, double number, Py_ssize_t start,
    Py_ssize_t count, double* out,
) noexcept nogil:
    """Add to a block of items what they make with one of the player's terms."""
    cdef const double* table = cross.table + output * cross.output_stride + slot * cross.slot_stride
    cdef Py_ssize_t at, entry, first, last, position
    cdef int32_t[MOST_OPERANDS] pair  # The compiler cannot tell that only two are read.
    cdef const int32_t* codes
    cdef double coef
    if cross.codes == NULL:
        coef = table[0]
        for at in range(count):
            out[at] += (number * cross.values[start + at] - cross.center) * coef
    elif cross.values == NULL and cross.indptr == NULL and cross.pairs == NULL:
        codes = cross.codes + start
        for at from 0 <= at < count - 1 by 2:  # A shorter loop is bound by its own branch.
            out[at], out[at + 1] = (
                out[at] + number * table[codes[at]], out[at + 1] + number * table[codes[at + 1]]
            )
        if count % 2:
            out[count - 1] += number * table[codes[count - 1]]
    else:
        pair[0] = <int32_t>slot
        for at in range(count):
            first, last = start + at, start + at + 1
            if cross.indptr != NULL:
                first, last = cross.indptr[first], cross.indptr[last]
            for entry in range(first, last):
                position = pair[1] = cross.codes[entry]
                if cross.pairs != NULL and position:
                    position = 2 + find_bucket(cross.pairs, pair)[0]
                coef = table[position]
                out[at] += number * (coef if cross.values == NULL else coef * cross.values[entry])


@cython.final
cdef class Catalog:
    """Items that are prepared for ranking. `Scorer.catalog` makes one.

    Any number of threads can share a catalog.

    Attributes
    ----------
    ids : tuple or None
        The id of each item, or None if the ids are the items' positions.

    Examples
    --------
    >>> import fastlogit as fl
    >>> X = {"role": ["mage"] * 8 + ["rogue"] * 8, "item": (["staff"] * 4 + ["dagger"] * 4) * 2}
    >>> bought = [1, 1, 1, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 1, 0, 0]
    >>> model = fl.Logit(interactions=[("role", "item")]).fit(X, bought)
    >>> shop = model.scorer().catalog({"item": ["staff", "dagger"]}, ids="item")
    >>> [(item, round(p, 3)) for item, p in shop.top({"role": "rogue"}, k=2)]
    [('dagger', 0.5), ('staff', 0.25)]
    """

    cdef FrozenModel scorer, player
    cdef tuple arguments
    cdef readonly tuple ids
    cdef dict positions
    cdef const double[:, ::1] item_logits
    cdef Py_ssize_t n_items, n_outputs, n_crosses, label
    cdef CrossTerms* crosses
    cdef list buffers

    def __cinit__(
        self, FrozenModel scorer not None, FrozenModel player not None, item_logits, tuple crosses,
        tuple ids, Py_ssize_t label,
    ):
        self.arguments = scorer, player, item_logits, crosses, ids, label
        self.scorer, self.player, self.item_logits, self.label = scorer, player, item_logits, label
        self.n_outputs, self.n_items = item_logits.shape
        self.ids, self.n_crosses = ids, len(crosses)
        if ids is not None:
            self.positions = dict(zip(ids, range(self.n_items)))
        self.buffers = []
        memory = np.zeros(len(crosses) * sizeof(CrossTerms) // 8)
        self.crosses = <CrossTerms*>self.pointer_to(memory, np.float64)
        cdef CrossTerms* cross
        cdef Py_ssize_t at
        cdef CombinationTable pairs
        for at, given in enumerate(crosses):
            cross = self.crosses + at
            cross.start, cross.stop, cross.center = given.start, given.stop, given.center
            if given.indptr is not None:
                cross.indptr = <int64_t*>self.pointer_to(given.indptr, np.int64)
            if given.codes is not None:
                cross.codes = <int32_t*>self.pointer_to(given.codes, np.int32)
            if given.values is not None:
                cross.values = <double*>self.pointer_to(given.values, np.float64)
            cross.table = <double*>self.pointer_to(given.table, np.float64)
            cross.output_stride = given.table[0].size
            if given.pairs is None:
                cross.slot_stride = given.table.shape[2]
            else:
                pairs = CombinationTable(2, len(given.pairs))
                pairs.add(np.array(given.pairs, np.int32, order="C"))
                self.buffers.append(pairs)
                cross.pairs = &pairs.buckets

    cdef void* pointer_to(self, array, dtype) except NULL:
        """The array's data, contiguous and aligned. It lives as long as the catalog."""
        cdef cnp.ndarray buffer = np.require(array, dtype, ["C", "A"])
        self.buffers.append(buffer)
        return cnp.PyArray_DATA(buffer)

    def __reduce__(self):
        scorer, _, item_logits, crosses, ids, label = self.arguments
        state = {
            "scorer": scorer,  # Its own pickle has the version.
            "player": encode_linear_model(self.player.model),
            "item_logits": item_logits,
            "crosses": [each._asdict() for each in crosses],
            "ids": ids,
            "label": label,
        }
        return restore_catalog, (state,)

    def __len__(self):
        return self.n_items

    def __repr__(self):
        return f"<Catalog of {self.n_items:,} items>"

    def top(self, player, k=5, exclude=None):
        """The likeliest items for one player.

        Parameters
        ----------
        player : array, list, tuple or dict
            A row of the model's columns that the items lack.
        k : int, default 5
            The most items to return.
        exclude : collection, optional
            The ids to leave out.

        Returns
        -------
        list of (id, probability)
            The best item comes first. Ties keep the catalog's order. For a `ConditionalLogit`, the
            probability is that of being chosen from all the items that are not left out.
        """
        cdef Row row
        cdef double total = 1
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
        cdef double* player_logits = <double*>(heap + wanted)
        cdef char* excluded = NULL
        try:
            if exclude is not None:
                excluded = <char*>heap + n_bytes
                self.mark_excluded(exclude, excluded)
            for at in range(self.n_outputs):
                player_logits[at] = logit_of(self.player, &row, at)
            if self.n_items * (1 + self.n_crosses) * self.n_outputs < LEAST_WORK_WITHOUT_GIL:
                size = self.select(&row, player_logits, excluded, heap, wanted)
            else:
                with nogil:
                    size = self.select(&row, player_logits, excluded, heap, wanted)
            if size < 0:
                raise ValueError("A logit is not finite: the values are far too large.")
            if row.n_unseen:
                self.scorer.count_unseen(self.player.reader, &row)
            if self.scorer.is_choice and size:
                total = self.sum_odds(&row, player_logits, excluded, heap[0].logit)
            return [
                (
                    heap[at].item if self.ids is None else self.ids[heap[at].item],
                    exp(heap[at].logit - heap[0].logit) / total if self.scorer.is_choice
                    else sigmoid(heap[at].logit),
                )
                for at in range(size)
            ]
        finally:
            free(heap)

    cdef int mark_excluded(self, object exclude, char* excluded) except -1:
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
        self, const Row* row, const double* player_logits, const char* excluded, Entry* heap,
        Py_ssize_t wanted,
    ) noexcept nogil:
        """Leave the best in `heap`, in order, and return how many; -1 on overflow."""
        cdef double[BLOCK] logits
        cdef double cutoff = -INFINITY
        cdef Py_ssize_t start, at, count, size = 0
        cdef Entry last
        for start from 0 <= start < (self.n_items if wanted else 0) by BLOCK:
            count = min(<Py_ssize_t>BLOCK, self.n_items - start)
            self.label_logits(row, player_logits, start, count, logits)
            at = -1
            while at + 1 < count:
                at += 1
                if at % GROUP == 0 and at + GROUP <= count and all_below(logits + at, cutoff):
                    at += GROUP - 1
                    continue
                if logits[at] <= cutoff or (excluded != NULL and excluded[start + at]):
                    continue
                if not isfinite(logits[at]):
                    return -1
                if size < wanted:
                    sift_up(heap, size, Entry(logits[at], start + at))
                    size += 1
                else:
                    sift_down(heap, size, Entry(logits[at], start + at))
                if size == wanted:
                    cutoff = heap[0].logit
        for at in range(size - 1, 0, -1):
            last, heap[at] = heap[at], heap[0]
            sift_down(heap, at, last)
        return size

    cdef double sum_odds(
        self, const Row* row, const double* player_logits, const char* excluded, double top
    ) noexcept nogil:
        """Σ e^(logit - top) over the items that are offered."""
        cdef double[BLOCK] logits
        cdef Py_ssize_t start, at, count
        cdef vec total = v_zero()
        for start from 0 <= start < self.n_items by BLOCK:
            count = min(<Py_ssize_t>BLOCK, self.n_items - start)
            self.label_logits(row, player_logits, start, count, logits)
            for at in range(0 if excluded != NULL else count, padded(count)):
                if at >= count or excluded[start + at]:
                    logits[at] = -INFINITY
            for at from 0 <= at < count by LANES:
                total = v_add(total, v_exp(v_sub(v_load(logits + at), v_set(top))))
        return v_sum(total)

    cdef void label_logits(
        self, const Row* row, const double* player_logits, Py_ssize_t start, Py_ssize_t count,
        double* out,
    ) noexcept nogil:
        """The logit of the ranked class against all others together, for a block of items."""
        cdef double[BLOCK] maxima
        cdef double[BLOCK] sums
        cdef Py_ssize_t at, k
        if self.n_outputs == 1:
            self.output_logits(row, player_logits, 0, start, count, out)
            for at in range(count if self.label == 0 else 0):
                out[at] = -out[at]
            return
        for at in range(count):
            maxima[at], sums[at] = -INFINITY, 0
        for k in range(self.n_outputs):
            if k != self.label:
                self.output_logits(row, player_logits, k, start, count, out)
                for at in range(count):
                    if out[at] > maxima[at]:
                        maxima[at], sums[at] = out[at], sums[at] * exp(maxima[at] - out[at]) + 1
                    else:
                        sums[at] += exp(out[at] - maxima[at])
        self.output_logits(row, player_logits, self.label, start, count, out)
        for at in range(count):
            out[at] -= maxima[at] + log(sums[at])

    cdef void output_logits(
        self, const Row* row, const double* player_logits, Py_ssize_t output, Py_ssize_t start,
        Py_ssize_t count, double* out,
    ) noexcept nogil:
        cdef const double* item_logits = &self.item_logits[output, start]
        cdef double player_logit = player_logits[output]
        cdef Py_ssize_t at, each, term
        cdef const CrossTerms* cross
        for at in range(count):
            out[at] = item_logits[at] + player_logit
        for each in range(self.n_crosses):
            cross = self.crosses + each
            for at in range(first_entry(row, cross.start), row.count):
                term = at if row.terms == NULL else row.terms[at]
                if term >= cross.stop:
                    break
                add_cross_terms(
                    cross[0], output, term - cross.start, row.values[at], start, count, out
                )


@public
def restore_catalog(state):
    """Only pickles call this. They must not name this module, which suits one instruction set."""
    player = FrozenModel(decode_linear_model(state["player"]))
    crosses = tuple([GivenCrossTerms(**each) for each in state["crosses"]])
    return Catalog(
        state["scorer"], player, state["item_logits"], crosses, state["ids"], state["label"]
    )
