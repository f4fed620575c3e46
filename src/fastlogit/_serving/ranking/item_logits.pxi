# The logits of a catalog's items for one player, a block of items at a time.

cdef enum:
    BLOCK = 256  # The logits of so many items take 2 KB, and stay in L1 while terms are added.

cdef struct CrossTerms:  # `cross_terms.py` describes the fields. An array that is None is NULL.
    Py_ssize_t start, stop
    const int64_t* indptr
    const int32_t* codes
    const double* values
    double center
    const double* table
    const Buckets* pairs
    Py_ssize_t output_stride, slot_stride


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
@cython.internal
cdef class ItemLogits:
    """What `catalog.py` has prepared of the items, as pointers."""

    cdef const double[:, ::1] item_logits  # After the outputs come each check's sum and slack.
    cdef Py_ssize_t n_outputs, n_crosses, label
    cdef CrossTerms* crosses
    cdef list buffers

    def __cinit__(self, item_logits, tuple crosses, Py_ssize_t n_outputs, Py_ssize_t label):
        self.item_logits, self.n_outputs, self.label = item_logits, n_outputs, label
        self.n_crosses = len(crosses)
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

    cdef inline Py_ssize_t n_passes(self) noexcept nogil:
        """How often `label_logits` goes over a block."""
        return (1 + self.n_crosses) * self.n_outputs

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
