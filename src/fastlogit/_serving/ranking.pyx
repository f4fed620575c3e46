"""The best items of a catalog for one player. `catalog.py` prepares what this reads."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, exp, fabs, isfinite, log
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
from fastlogit._serving.linear_model import UNDETERMINED
from fastlogit._serving.pickles import decode_linear_model, encode_linear_model
from fastlogit._warnings import warn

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

cdef struct Candidates:  # The items that one call ranks. An array that does not apply is NULL.
    Py_ssize_t count
    const int64_t* items  # Their rising positions, unless they are the whole catalog.
    char* excluded  # A flag for each item of the catalog.
    const double* values  # A value for each item of the catalog.
    # In a conditional logit, their largest logit, and Σ e^(logit - top). Otherwise both are 0.
    double top, total

cdef struct Entry:
    double logit  # With `value=`, it is the expected value.
    Py_ssize_t item


cdef inline double chance(const Candidates* candidates, double logit) noexcept nogil:
    return exp(logit - candidates.top) / candidates.total if candidates.total else sigmoid(logit)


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
    cdef dict numbers  # The items' numeric columns, by name, for `value=`.
    cdef const double[:, ::1] item_logits  # After the outputs come each check's sum and slack.
    cdef Py_ssize_t n_items, n_outputs, n_crosses, label
    cdef CrossTerms* crosses
    cdef list buffers

    def __cinit__(
        self, FrozenModel scorer not None, FrozenModel player not None, item_logits, tuple crosses,
        tuple ids, Py_ssize_t label, dict numbers=None,
    ):
        self.numbers = numbers or {}
        self.arguments = scorer, player, item_logits, crosses, ids, label
        self.scorer, self.player, self.item_logits, self.label = scorer, player, item_logits, label
        self.n_outputs, self.n_items = player.n_outputs, item_logits.shape[1]
        if len(item_logits) != player.n_outputs + 2 * player.n_checks:
            raise ValueError("The items' logits do not fit the player's model.")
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
            "numbers": self.numbers,
        }
        return restore_catalog, (state,)

    def __len__(self):
        return self.n_items

    def __repr__(self):
        return f"<Catalog of {self.n_items:,} items>"

    def top(self, player, k=5, exclude=None, *, among=None, value=None):
        """The likeliest items for one player, or those of the highest expected value.

        Parameters
        ----------
        player : array, list, tuple or dict
            A row of the model's columns that the items lack.
        k : int, default 5
            The most items to return.
        exclude : collection, optional
            The ids to leave out.
        among : collection, optional
            The only ids to consider. The time then follows their number.
        value : str or array, optional
            A numeric column of the items, such as their price, or a number for each item. The
            items are then ranked by probability times value.

        Returns
        -------
        list of (id, probability)
            The best item comes first. Ties keep the catalog's order. For a `ConditionalLogit`, the
            probability is that of being chosen from all the items that are not left out. With
            `value`, each pair has the expected value in place of the probability.

        Warns
        -----
        CollinearityWarning, SeparationWarning
            If the fit's data do not determine the logit of some item that is not left out.
        """
        cdef Row row
        cdef Py_ssize_t at, size, wanted = min(index(k), self.n_items)
        if wanted < 0:
            raise ValueError(f"k must be 0 or more, not {k}.")
        _owner = self.player.reader.read(player, &row)
        self.player.reader.check(&row)
        if row.terms != NULL and self.player.reader.is_plain:
            raise TypeError("A player is a dict, an array, a list or a tuple, not a sparse row.")
        cdef Candidates candidates = Candidates(self.n_items, NULL, NULL, NULL, 0, 0)
        cdef Candidates unvalued
        cdef cnp.ndarray chosen, values
        if among is not None:
            positions = set(self.positions_of(among, "among"))
            if exclude is not None:
                positions.difference_update(self.positions_of(exclude, "exclude"))
            chosen, exclude = np.array(sorted(positions), np.int64), None
            candidates.count, candidates.items = len(chosen), <int64_t*>cnp.PyArray_DATA(chosen)
            wanted = min(wanted, candidates.count)
        if value is not None:
            values = self.values_of(value)
            candidates.values = <double*>cnp.PyArray_DATA(values)
        cdef Py_ssize_t n_bytes = wanted * sizeof(Entry) + self.n_outputs * sizeof(double)
        cdef Entry* heap = <Entry*>calloc(n_bytes + (exclude is not None) * self.n_items, 1)
        if heap == NULL:
            raise MemoryError
        cdef double* player_logits = <double*>(heap + wanted)
        try:
            if exclude is not None:
                candidates.excluded = <char*>heap + n_bytes
                for at in self.positions_of(exclude, "exclude"):
                    candidates.excluded[at] = True
            for at in range(self.n_outputs):
                player_logits[at] = logit_of(self.player, &row, at)
            if self.scorer.is_choice and wanted and value is not None:
                unvalued = candidates  # The expected values need the probabilities first.
                unvalued.values = NULL
                if self.select(&row, player_logits, unvalued, heap, 1) > 0:
                    self.sum_odds(&row, player_logits, &candidates, heap[0].logit)
            if candidates.count * (1 + self.n_crosses) * self.n_outputs < LEAST_WORK_WITHOUT_GIL:
                size = self.select(&row, player_logits, candidates, heap, wanted)
            else:
                with nogil:
                    size = self.select(&row, player_logits, candidates, heap, wanted)
            if size < 0:
                raise ValueError("A logit is not finite: the values are far too large.")
            if row.n_unseen:
                self.scorer.count_unseen(self.player.reader, &row)
            for at in range(self.player.n_checks if size else 0):
                self.warn_if_undetermined(&row, &candidates, at)
            if self.scorer.is_choice and size and value is None:
                self.sum_odds(&row, player_logits, &candidates, heap[0].logit)
            return [
                (
                    heap[at].item if self.ids is None else self.ids[heap[at].item],
                    chance(&candidates, heap[at].logit) if value is None else heap[at].logit,
                )
                for at in range(size)
            ]
        finally:
            free(heap)

    cdef int warn_if_undetermined(
        self, const Row* row, const Candidates* candidates, Py_ssize_t cause
    ) except -1:
        """Any candidate counts, since one that is not among the best might belong there."""
        cdef double[BLOCK] totals
        cdef double[BLOCK] allowed
        cdef Py_ssize_t start, at, item, count, output = self.n_outputs + 2 * cause
        cdef Py_ssize_t step = BLOCK if candidates.items == NULL else 1
        cdef double total, slack
        # The sums must all be near zero or, in a conditional logit, near any one value.
        cdef double high = INFINITY if self.scorer.is_choice else 0, low = -high
        total, slack = self.player.check_sums(row, cause)
        for start from 0 <= start < candidates.count by step:
            item = start if candidates.items == NULL else candidates.items[start]
            count = min(step, candidates.count - start)
            self.output_logits(row, total, output, item, count, totals, False)
            self.output_logits(row, slack, output + 1, item, count, allowed, True)
            for at in range(count):
                if candidates.excluded != NULL and candidates.excluded[item + at]:
                    continue
                low, high = max(low, totals[at] - allowed[at]), min(high, totals[at] + allowed[at])
                if low > high:
                    category, reason = UNDETERMINED[cause]
                    name = item + at if self.ids is None else self.ids[item + at]
                    finding = f"The data do not determine the logit of item {name!r}"
                    warn(f"{finding}: {reason}.", category)
                    return 0
        return 0

    cdef list positions_of(self, object ids, str argument):
        """The positions of some ids. Those that a catalog with its own ids lacks are left out."""
        cdef list found = []
        if isinstance(ids, (str, bytes)):
            raise TypeError(f"{argument} takes a collection of ids, such as [{ids!r}].")
        if hasattr(ids, "tolist") or hasattr(ids, "to_pylist"):  # NumPy or pandas, or PyArrow
            ids = ids.tolist() if hasattr(ids, "tolist") else ids.to_pylist()
        for key in ids:
            if type(key) is bool or type(key) is BOOLEAN:
                raise TypeError(f"{argument} takes ids, not a mask.")
            if self.ids is None:
                if not hasattr(key, "__index__") or not 0 <= key < self.n_items:
                    raise ValueError(
                        f"{argument} has {key!r}, but this catalog's ids are the positions 0 to "
                        f"{self.n_items - 1}. For others, make it with ids=."
                    )
                found.append(<Py_ssize_t>key)
            elif (position := self.positions.get(key)) is not None:
                found.append(position)
            elif self.ids and not isinstance(
                key, NUMBERS if isinstance(self.ids[0], NUMBERS) else type(self.ids[0])
            ):
                raise ValueError(f"{argument} has {key!r}, but the ids are like {self.ids[0]!r}.")
        return found

    cdef cnp.ndarray values_of(self, object value):
        """The finite value of each item, as contiguous float64."""
        if isinstance(value, str):
            if value not in self.numbers:
                raise ValueError(
                    f"value= names {value!r}, but the items' columns of finite numbers are "
                    f"{list(self.numbers)}."
                )
            return self.numbers[value]
        values = np.require(value, np.float64, ["C", "A"])
        if values.shape != (self.n_items,) or not np.isfinite(values).all():
            raise ValueError(
                f"value= must name a column, or hold {self.n_items:,} finite numbers, one an item."
            )
        return values

    cdef Py_ssize_t select(
        self, const Row* row, const double* player_logits, Candidates candidates, Entry* heap,
        Py_ssize_t wanted,
    ) noexcept nogil:
        """Leave the best in `heap`, in order, and return how many; -1 on overflow."""
        cdef double[BLOCK] logits
        cdef double cutoff = -INFINITY
        cdef Py_ssize_t start, at, count, size = 0
        cdef Py_ssize_t item
        cdef Entry last
        for start from 0 <= start < (candidates.count if wanted else 0) by BLOCK:
            count = min(<Py_ssize_t>BLOCK, candidates.count - start)
            self.score_block(row, player_logits, candidates, start, count, logits)
            at = -1
            while at + 1 < count:
                at += 1
                if at % GROUP == 0 and at + GROUP <= count and all_below(logits + at, cutoff):
                    at += GROUP - 1
                    continue
                if logits[at] <= cutoff:
                    continue
                item = start + at if candidates.items == NULL else candidates.items[start + at]
                if candidates.excluded != NULL and candidates.excluded[item]:
                    continue
                if not isfinite(logits[at]):
                    return -1
                if size < wanted:
                    sift_up(heap, size, Entry(logits[at], item))
                    size += 1
                else:
                    sift_down(heap, size, Entry(logits[at], item))
                if size == wanted:
                    cutoff = heap[0].logit
        for at in range(size - 1, 0, -1):
            last, heap[at] = heap[at], heap[0]
            sift_down(heap, at, last)
        return size

    cdef void sum_odds(
        self, const Row* row, const double* player_logits, Candidates* candidates, double top
    ) noexcept nogil:
        """Set the candidates' `top` and `total`."""
        cdef double[BLOCK] logits
        cdef Py_ssize_t start, at, count
        cdef vec total = v_zero()
        cdef Candidates unvalued = candidates[0]
        unvalued.values = NULL
        for start from 0 <= start < candidates.count by BLOCK:
            count = min(<Py_ssize_t>BLOCK, candidates.count - start)
            self.score_block(row, player_logits, unvalued, start, count, logits)
            # With `items`, the excluded ones are already gone, and `excluded` is NULL.
            for at in range(0 if candidates.excluded != NULL else count, padded(count)):
                if at >= count or candidates.excluded[start + at]:
                    logits[at] = -INFINITY
            for at from 0 <= at < count by LANES:
                total = v_add(total, v_exp(v_sub(v_load(logits + at), v_set(top))))
        candidates.top, candidates.total = top, v_sum(total)

    cdef inline void score_block(
        self, const Row* row, const double* player_logits, Candidates candidates, Py_ssize_t start,
        Py_ssize_t count, double* out,
    ) noexcept nogil:
        """What some candidates are ranked by: their logits, or their expected values."""
        cdef Py_ssize_t at, item
        if candidates.items == NULL:
            self.label_logits(row, player_logits, start, count, out)
        else:
            for at in range(count):
                self.label_logits(row, player_logits, candidates.items[start + at], 1, out + at)
        for at in range(count if candidates.values != NULL else 0):
            item = start + at if candidates.items == NULL else candidates.items[start + at]
            if not isfinite(out[at]):
                out[at] = INFINITY  # `select` refuses it.
            else:
                out[at] = chance(&candidates, out[at]) * candidates.values[item]

    cdef void label_logits(
        self, const Row* row, const double* player_logits, Py_ssize_t start, Py_ssize_t count,
        double* out,
    ) noexcept nogil:
        """The logit of the ranked class against all others together, for a block of items."""
        cdef double[BLOCK] maxima
        cdef double[BLOCK] sums
        cdef Py_ssize_t at, k
        if self.n_outputs == 1:
            self.output_logits(row, player_logits[0], 0, start, count, out, False)
            for at in range(count if self.label == 0 else 0):
                out[at] = -out[at]
            return
        for at in range(count):
            maxima[at], sums[at] = -INFINITY, 0
        for k in range(self.n_outputs):
            if k != self.label:
                self.output_logits(row, player_logits[k], k, start, count, out, False)
                for at in range(count):
                    if out[at] > maxima[at]:
                        maxima[at], sums[at] = out[at], sums[at] * exp(maxima[at] - out[at]) + 1
                    else:
                        sums[at] += exp(out[at] - maxima[at])
        self.output_logits(row, player_logits[self.label], self.label, start, count, out, False)
        for at in range(count):
            out[at] -= maxima[at] + log(sums[at])

    cdef inline void output_logits(
        self, const Row* row, double player_logit, Py_ssize_t output, Py_ssize_t start,
        Py_ssize_t count, double* out, bint as_sizes,
    ) noexcept nogil:
        """With `as_sizes`, what a player's term makes with an item counts as positive."""
        cdef double[BLOCK] part
        cdef const double* item_logits = &self.item_logits[output, start]
        cdef Py_ssize_t at, each, term, item
        cdef const CrossTerms* cross
        for at in range(count):
            out[at] = item_logits[at] + player_logit
        for each in range(self.n_crosses):
            cross = self.crosses + each
            for at in range(first_entry(row, cross.start), row.count):
                term = at if row.terms == NULL else row.terms[at]
                if term >= cross.stop:
                    break
                for item in range(count if as_sizes else 0):
                    part[item] = 0
                add_cross_terms(
                    cross[0], output, term - cross.start, row.values[at], start, count,
                    &part[0] if as_sizes else out,
                )
                for item in range(count if as_sizes else 0):
                    out[item] += fabs(part[item])


@public
def restore_catalog(state):
    """Only pickles call this. They must not name this module, which suits one instruction set."""
    player = FrozenModel(decode_linear_model(state["player"]))
    crosses = tuple([GivenCrossTerms(**each) for each in state["crosses"]])
    return Catalog(
        state["scorer"], player, state["item_logits"], crosses, state["ids"], state["label"],
        state["numbers"],
    )
