# Weighted Gram matrices, and their diagonals, over chosen terms.
#
# Terms get slots: first the dense ones, then the intercept, then the scattered ones (sparse and
# categorical). Dense slots are packed and multiplied as a block; a sparse term that has a centre
# counts as dense, because centring it afterwards would cancel most of its digits.

cdef enum Kind:
    FLAT
    DIAGONAL  # each output's Σ h x and Σ h x²
    BLOCKS  # each output's Gram matrix
    FULL  # those, and the ones between outputs

cdef dict KINDS = {None: FLAT, "diagonal": DIAGONAL, "blocks": BLOCKS, "full": FULL}


cdef struct Gram:
    Kind kind
    Py_ssize_t n_terms
    Py_ssize_t n_dense  # and so the intercept's slot
    Py_ssize_t stride
    Py_ssize_t packed_stride
    Py_ssize_t* sources  # of each dense slot: a column of the layout, or else a term
    Py_ssize_t* slots  # of each of the design's terms; -1 if not chosen
    Py_ssize_t* places  # of each slot in the result, where the intercept is first


cdef struct GramSpace:
    double* packed
    double* weighted
    double* weights
    double* by_term  # zeros, for adding up a row's repeated indices


cdef void assign_slots(
    Gram* gram, const Model* model, const int64_t* terms, Py_ssize_t n_terms, Py_ssize_t* memory
) noexcept nogil:
    """`memory` holds three values a term of the design, and one more."""
    cdef const Layout* layout = model.layout
    cdef Py_ssize_t at, term, slot = 0
    gram.n_terms = n_terms
    gram.slots, gram.sources = memory, memory + layout.n_terms
    gram.places = memory + 2 * layout.n_terms
    # First, `slots` holds each chosen term's place, as -2 - place.
    for term in range(layout.n_terms):
        gram.slots[term] = -1
    for at in range(n_terms):
        gram.slots[at if terms == NULL else terms[at]] = -3 - at
    for at in range(layout.n_columns if layout.columns != NULL else layout.n_terms):
        term = layout.columns[at].term if layout.columns != NULL else at
        if gram.slots[term] != -1 and (layout.indptr == NULL or model.center[term] != 0):
            gram.sources[slot], gram.places[slot] = at, -2 - gram.slots[term]
            gram.slots[term] = slot
            slot += 1
    gram.n_dense, gram.places[slot] = slot, 0
    for term in range(layout.n_terms):
        if gram.slots[term] < -1:
            slot += 1
            gram.places[slot], gram.slots[term] = -2 - gram.slots[term], slot
    gram.stride, gram.packed_stride = row_length(n_terms + 1), row_length(gram.n_dense + 1)


cdef inline Py_ssize_t count_matrices(Kind kind, Py_ssize_t n_outputs) noexcept nogil:
    return n_outputs * (n_outputs + 1) // 2 if kind == FULL else n_outputs


cdef inline Py_ssize_t matrix_size(const Gram* gram) noexcept nogil:
    if gram.kind == DIAGONAL:
        return 2 * (gram.packed_stride + gram.stride)
    return gram.stride * (gram.n_terms + 1)


cdef void pack_dense(
    const Gram* gram, const Model* model, Workspace* work, double* packed
) noexcept nogil:
    cdef const Layout* layout = model.layout
    cdef const Tile* tile = &work.tile
    cdef const Column* column
    cdef Py_ssize_t at, slot, entry, stride = gram.packed_stride, n_dense = gram.n_dense
    if layout.matrix != NULL:
        pack_rows(layout, tile, model.center, gram.sources, n_dense, packed, stride)
    elif layout.indptr == NULL:
        for slot in range(n_dense):
            column = &layout.columns[gram.sources[slot]]
            gather_column(tile, column, model.center[column.term], packed + slot, stride)
    elif n_dense:
        for at in range(tile.count):
            clear(packed + at * stride, n_dense)
            for entry in range(
                read_entries(layout, tile.rows[at], work.entry_terms, work.entry_values)
            ):
                slot = gram.slots[work.entry_terms[entry]]
                if 0 <= slot < n_dense:
                    packed[at * stride + slot] += work.entry_values[entry]
            for slot in range(n_dense):
                packed[at * stride + slot] -= model.center[gram.sources[slot]]
    for at in range(tile.count):
        packed[at * stride + n_dense] = 1


cdef inline Py_ssize_t read_scattered(
    const Gram* gram, const Model* model, Workspace* work, Py_ssize_t at
) noexcept nogil:
    """Leave a row's scattered slots and values in the workspace's entries; return how many."""
    cdef Py_ssize_t entry, slot, count = 0
    for entry in range(
        read_entries(model.layout, work.tile.rows[at], work.entry_terms, work.entry_values)
    ):
        slot = gram.slots[work.entry_terms[entry]]
        work.entry_terms[count], work.entry_values[count] = slot, work.entry_values[entry]
        count += slot > gram.n_dense
    return count


cdef inline void merge_repeats(
    const Py_ssize_t* terms, double* values, Py_ssize_t length, double* by_term
) noexcept nogil:
    """Move all of a repeated term's value to its first entry, as it is about to be squared."""
    cdef Py_ssize_t entry, out_of_order = 0
    for entry in range(1, length):
        out_of_order += terms[entry] <= terms[entry - 1]
    if out_of_order:
        for entry in range(length):
            by_term[terms[entry]] += values[entry]
        for entry in range(length):
            values[entry] = by_term[terms[entry]]
            by_term[terms[entry]] = 0


cdef void add_diagonals(
    const Gram* gram, const Model* model, Workspace* work, GramSpace* space, double* out
) noexcept nogil:
    """`out` has two lines of dense slots an output; then, for each term, two sums an output."""
    cdef Py_ssize_t at, k, entry, length, place, count = work.tile.count
    cdef Py_ssize_t n_outputs = model.n_outputs, size = 2 * gram.packed_stride
    cdef const Py_ssize_t* terms = work.entry_terms
    cdef const double* values = work.entry_values
    cdef double* scattered = out + n_outputs * size
    cdef double value, weight
    cdef double* sums
    cdef Product product = Product(
        out, size, work.link.curvature, work.link.stride, 1, space.packed, gram.packed_stride, count
    )
    multiply_add(product, model.n_outputs, gram.n_dense + 1)
    for at in range(count * gram.packed_stride):
        space.weighted[at] = space.packed[at] * space.packed[at]
    product.out, product.right = out + gram.packed_stride, space.weighted
    multiply_add(product, model.n_outputs, gram.n_dense + 1)
    for at in range(count if gram.n_terms > gram.n_dense else 0):
        length = read_entries(model.layout, work.tile.rows[at], work.entry_terms, work.entry_values)
        if model.layout.indptr != NULL:
            merge_repeats(terms, work.entry_values, length, space.by_term)
        for k in range(n_outputs):
            weight, sums = work.link.curvature[k * work.link.stride + at], scattered + 2 * k
            for entry in range(length):
                place, value = 2 * n_outputs * terms[entry], values[entry]
                sums[place] += weight * value
                sums[place + 1] += weight * value * value


cdef void add_gram(
    const Gram* gram, const Model* model, Workspace* work, GramSpace* space,
    const double* weights, double* out,
) noexcept nogil:
    """Add Σ weight x xᵀ to the lower triangle of `out`."""
    cdef Py_ssize_t at, slot, entry, other, other_slot, length
    cdef Py_ssize_t count = work.tile.count, stride = gram.packed_stride, width = gram.n_dense + 1
    cdef const Py_ssize_t* slots = work.entry_terms
    cdef const double* values = work.entry_values
    cdef const double* packed = space.packed
    cdef double* weighted = space.weighted
    cdef double value
    cdef vec weight
    for at in range(count):
        weight = v_set(weights[at])
        for slot from at * stride <= slot < at * stride + width by LANES:
            v_store(weighted + slot, v_mul(weight, v_load(packed + slot)))
    multiply_add(
        Product(out, gram.stride, weighted, 1, stride, packed, stride, count), width, width, True
    )
    for at in range(count if gram.n_terms > gram.n_dense else 0):
        length = read_scattered(gram, model, work, at)
        for entry in range(length):
            slot, value = slots[entry], weights[at] * values[entry]
            add_vectors(out + slot * gram.stride, values[entry], weighted + at * stride, width)
            out[slot * gram.stride + slot] += value * values[entry]
            for other in range(entry):
                other_slot = slots[other]
                # A repeated index meets itself twice.
                out[max(slot, other_slot) * gram.stride + min(slot, other_slot)] += (
                    value * values[other] * (2 if slot == other_slot else 1)
                )


cdef void add_curvature(
    const Gram* gram, const Model* model, Workspace* work, GramSpace* space, double* out
) noexcept nogil:
    cdef const Link* link = &work.link
    cdef Py_ssize_t k, other, at
    pack_dense(gram, model, work, space.packed)
    if gram.kind == DIAGONAL:
        add_diagonals(gram, model, work, space, out)
        return
    for k in range(model.n_outputs):
        for other in range(k if gram.kind == FULL else 0):
            for at in range(work.tile.count):
                space.weights[at] = -link.weight[at] * (
                    link.probability[k * link.stride + at]
                    * link.probability[other * link.stride + at]
                )
            add_gram(gram, model, work, space, space.weights, out)
            out += matrix_size(gram)
        add_gram(gram, model, work, space, link.curvature + k * link.stride, out)
        out += matrix_size(gram)


cdef cnp.ndarray unpack_diagonals(const Gram* gram, Py_ssize_t n_outputs, const double* sums):
    cdef Py_ssize_t k, power, slot, place, size = gram.n_terms + 1
    cdef const double* scattered = sums + 2 * n_outputs * gram.packed_stride
    cdef cnp.ndarray result = new_array(3, 2, n_outputs, size)
    cdef double* out = <double*>cnp.PyArray_DATA(result)
    for power in range(2):
        for k in range(n_outputs):
            for slot in range(gram.n_dense + 1):
                out[gram.places[slot]] = sums[(2 * k + power) * gram.packed_stride + slot]
            for slot in range(gram.n_dense + 1, size):
                place = gram.places[slot]
                out[place] = scattered[2 * (n_outputs * (place - 1) + k) + power]
            out += size
    return result


cdef cnp.ndarray unpack_grams(const Gram* gram, Py_ssize_t n_outputs, const double* sums):
    cdef Py_ssize_t k, other, size = gram.n_terms + 1
    cdef Py_ssize_t side = n_outputs * size if gram.kind == FULL else size
    cdef cnp.ndarray result = new_array(3, 1 if gram.kind == FULL else n_outputs, side, side)
    cdef double* out = <double*>cnp.PyArray_DATA(result)
    for k in range(n_outputs):
        for other in range(k if gram.kind == FULL else 0):
            unpack_gram(gram, sums, out + (k * side + other) * size, side)
            unpack_gram(gram, sums, out + (other * side + k) * size, side)
            sums += matrix_size(gram)
        unpack_gram(gram, sums, out + k * size * (side + 1 if gram.kind == FULL else side), side)
        sums += matrix_size(gram)
    return result


cdef void unpack_gram(
    const Gram* gram, const double* sums, double* out, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t first, slot, other, size = gram.n_terms + 1
    cdef const Py_ssize_t* places = gram.places
    # In strips, so that the mirrored writes stay in cache.
    for first in range(0, size, 32):
        for slot in range(first, size):
            for other in range(first, min(first + 32, slot + 1)):
                out[places[slot] * stride + places[other]] = sums[slot * gram.stride + other]
                out[places[other] * stride + places[slot]] = sums[slot * gram.stride + other]
