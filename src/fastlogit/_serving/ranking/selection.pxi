# Chooses the best of some candidates, with a heap whose root is the worst of those kept.
#
# Needs item_logits.pxi: BLOCK, ItemLogits.

cdef enum:
    GROUP = 16  # So many items are compared with the cutoff at once. It is a multiple of LANES.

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


cdef Py_ssize_t select(
    ItemLogits items, const Row* row, const double* player_logits, Candidates candidates,
    Entry* heap, Py_ssize_t wanted,
) noexcept nogil:
    """Leave the best in `heap`, in order, and return how many; -1 on overflow."""
    cdef double[BLOCK] logits
    cdef double cutoff = -INFINITY
    cdef Py_ssize_t start, at, count, size = 0
    cdef Py_ssize_t item
    cdef Entry last
    for start from 0 <= start < (candidates.count if wanted else 0) by BLOCK:
        count = min(<Py_ssize_t>BLOCK, candidates.count - start)
        score_block(items, row, player_logits, candidates, start, count, logits)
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
    ItemLogits items, const Row* row, const double* player_logits, Candidates* candidates,
    double top,
) noexcept nogil:
    """Set the candidates' `top` and `total`."""
    cdef double[BLOCK] logits
    cdef Py_ssize_t start, at, count
    cdef vec total = v_zero()
    cdef Candidates unvalued = candidates[0]
    unvalued.values = NULL
    for start from 0 <= start < candidates.count by BLOCK:
        count = min(<Py_ssize_t>BLOCK, candidates.count - start)
        score_block(items, row, player_logits, unvalued, start, count, logits)
        # With `items`, the excluded ones are already gone, and `excluded` is NULL.
        for at in range(0 if candidates.excluded != NULL else count, padded(count)):
            if at >= count or candidates.excluded[start + at]:
                logits[at] = -INFINITY
        for at from 0 <= at < count by LANES:
            total = v_add(total, v_exp(v_sub(v_load(logits + at), v_set(top))))
    candidates.top, candidates.total = top, v_sum(total)


cdef inline void score_block(
    ItemLogits items, const Row* row, const double* player_logits, Candidates candidates,
    Py_ssize_t start, Py_ssize_t count, double* out,
) noexcept nogil:
    """What some candidates are ranked by: their logits, or their expected values."""
    cdef Py_ssize_t at, item
    if candidates.items == NULL:
        items.label_logits(row, player_logits, start, count, out)
    else:
        for at in range(count):
            items.label_logits(row, player_logits, candidates.items[start + at], 1, out + at)
    for at in range(count if candidates.values != NULL else 0):
        item = start + at if candidates.items == NULL else candidates.items[start + at]
        if not isfinite(out[at]):
            out[at] = INFINITY  # `select` refuses it.
        else:
            out[at] = chance(&candidates, out[at]) * candidates.values[item]
