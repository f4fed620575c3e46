# The Hessian Σ h x xᵀ of a tile, over chosen terms. h is each row's curvature.
#
# Terms get slots: first the dense ones, then the intercept, then the scattered ones (sparse and
# categorical). Dense slots are packed and multiplied as a block. A sparse term that has a centre
# counts as dense, because centring it afterwards would cancel most of its digits. So do all terms
# if there are so few that filling in the zeros is faster than scattering.
#
# Needs linear_predictor.pxi: Model, Workspace; log_likelihood.pxi: Link; tiles.pxi: Tile,
# pack_rows, gather_column; shared/products.pxi: Product, multiply_add, transpose;
# many_outputs.pxi: is_usual_csr; diagonals.pxi: add_diagonals.

from fastlogit._kernels.rows cimport Column, Layout, index, read_entries
from fastlogit._kernels.shared.runtime cimport data_of, new_array, row_length
from fastlogit._kernels.shared.vectors cimport add_vectors


cdef enum Kind:
    FLAT  # no curvature
    DIAGONAL  # each output's Σ h x and Σ h x²
    BLOCKS  # each output's Gram matrix
    FULL  # those, and the ones between outputs

cdef enum:
    PAIRS = 32  # pairs of classes whose matrices are summed at once; it bounds the scratch memory

cdef dict KINDS = {None: FLAT, "diagonal": DIAGONAL, "blocks": BLOCKS, "full": FULL}


cdef struct Gram:
    Kind kind
    Py_ssize_t n_terms
    Py_ssize_t n_dense  # and so the intercept's slot
    Py_ssize_t n_stored_dense  # the first slots, which the design too holds densely
    Py_ssize_t stride
    Py_ssize_t packed_stride
    Py_ssize_t* sources  # of each dense slot: a column of the layout, or else a term
    int32_t* slots  # of each of the design's terms; -1 if not chosen
    Py_ssize_t* places  # of each slot in the result, where the intercept is first


cdef struct GramSpace:
    double* packed
    double* weighted
    double* weights
    double* by_term  # zeros, for adding up a row's repeated indices
    uint16_t* last_rows  # the low bits of the last row that had each term


cdef void assign_slots(
    Gram* gram, const Model* model, const int64_t* terms, Py_ssize_t n_terms, bint all_dense,
    Py_ssize_t* memory,
) noexcept nogil:
    """`memory` holds three values a term of the design, and one more."""
    cdef const Layout* layout = model.layout
    cdef Py_ssize_t at, term, slot = 0
    gram.n_terms = n_terms
    gram.slots, gram.sources = <int32_t*>memory, memory + layout.n_terms
    gram.places = memory + 2 * layout.n_terms
    # Until a chosen term has its slot, `slots` holds -2 - its place.
    for term in range(layout.n_terms):
        gram.slots[term] = -1
    for at in range(n_terms):
        gram.slots[at if terms == NULL else terms[at]] = <int32_t>(-3 - at)
    for at in range(model.n_dense):
        term = at if layout.matrix != NULL else layout.columns[at].term
        if gram.slots[term] != -1:
            slot = assign(gram, term, slot)
            gram.sources[slot - 1] = at
    gram.n_stored_dense = slot
    for term in range(layout.n_terms):
        if gram.slots[term] < -1 and (all_dense or model.center[term] != 0):
            slot = assign(gram, term, slot)
            gram.sources[slot - 1] = term
    gram.n_dense, gram.places[slot] = slot, 0
    slot += 1
    for term in range(layout.n_terms):
        if gram.slots[term] < -1:
            slot = assign(gram, term, slot)
    gram.stride, gram.packed_stride = row_length(n_terms + 1), row_length(gram.n_dense + 1)


cdef inline Py_ssize_t assign(Gram* gram, Py_ssize_t term, Py_ssize_t slot) noexcept nogil:
    gram.places[slot] = -2 - gram.slots[term]
    gram.slots[term] = <int32_t>slot
    return slot + 1


cdef inline Py_ssize_t count_matrices(Kind kind, Py_ssize_t n_outputs) noexcept nogil:
    return n_outputs * (n_outputs + 1) // 2 if kind == FULL else n_outputs


cdef inline Py_ssize_t matrix_size(const Gram* gram) noexcept nogil:
    if gram.kind == DIAGONAL:
        return 2 * (gram.packed_stride + gram.stride)
    return gram.stride * (gram.n_terms + 1)


cdef void pack_dense(
    const Gram* gram, const Model* model, Workspace* work, GramSpace* space
) noexcept nogil:
    cdef double* packed = space.packed
    cdef double* places[2]
    cdef const Layout* layout = model.layout
    cdef const Tile* tile = &work.tile
    cdef const Column* column
    cdef Py_ssize_t at, slot, entry, stride = gram.packed_stride, n_dense = gram.n_dense
    if layout.matrix != NULL:
        pack_rows(layout, tile, model.center, gram.sources, n_dense, packed, stride)
    if gram.n_stored_dense < n_dense:
        # Each row starts as what a row of zeros becomes.
        for slot in range(gram.n_stored_dense, n_dense):
            packed[slot] = -model.center[gram.sources[slot]]
        for at in range(1, tile.count):
            for slot from 0 <= slot < n_dense by LANES:
                v_store(packed + at * stride + slot, v_load(packed + slot))
        for at in range(tile.count):
            for entry in range(
                read_entries(layout, tile.rows[at], work.entry_terms, work.entry_values)
            ):
                slot = gram.slots[work.entry_terms[entry]]
                # A scattered entry is added to itself, which spares a branch.
                places[0], places[1] = work.entry_values + entry, packed + at * stride + slot
                places[<size_t>slot < <size_t>n_dense][0] += work.entry_values[entry]
    for slot in range(gram.n_stored_dense if layout.matrix == NULL else 0):
        column = &layout.columns[gram.sources[slot]]
        if slot >= gram.n_stored_dense - gram.n_stored_dense % LANES:
            gather_column(tile, column, model.center[column.term], packed + slot, stride)
            continue
        # A vector's worth of columns is laid side by side, and transposed at once.
        at = slot % LANES
        gather_column(tile, column, model.center[column.term], space.weighted + at * tile.size, 1)
        if at == LANES - 1:
            transpose(space.weighted, tile.size, packed + slot - at, stride, LANES, tile.size)
    for at in range(tile.count):
        packed[at * stride + n_dense] = 1


cdef inline Py_ssize_t read_scattered(
    const Gram* gram, const Model* model, Workspace* work, Py_ssize_t at
) noexcept nogil:
    """Leave a row's scattered slots and values in the workspace's entries; return how many."""
    cdef const Layout* layout = model.layout
    cdef const int32_t* indptr = <const int32_t*>layout.indptr
    cdef Py_ssize_t row = work.tile.rows[at]
    if is_usual_csr(layout):
        return keep_scattered(
            gram, work, <const int32_t*>layout.indices + indptr[row],
            <const double*>layout.values + indptr[row], indptr[row + 1] - indptr[row],
        )
    return keep_scattered(
        gram, work, <const int64_t*>work.entry_terms, work.entry_values,
        read_entries(layout, row, work.entry_terms, work.entry_values),
    )


cdef inline Py_ssize_t keep_scattered(
    const Gram* gram, Workspace* work, const index* terms, const double* values, Py_ssize_t length
) noexcept nogil:
    cdef const int32_t* slots = gram.slots
    cdef Py_ssize_t* kept_slots = work.entry_terms
    cdef double* kept_values = work.entry_values
    cdef Py_ssize_t entry, slot, count = 0, n_dense = gram.n_dense
    for entry in range(length):
        slot = slots[terms[entry]]
        kept_slots[count], kept_values[count] = slot, values[entry]
        count += slot > n_dense
    return count


cdef inline void scale_rows(
    const Gram* gram, GramSpace* space, const double* factors, Py_ssize_t step, Py_ssize_t count,
    Py_ssize_t width,
) noexcept nogil:
    cdef Py_ssize_t at, slot, stride = gram.packed_stride
    cdef const double* packed = space.packed
    cdef double* weighted = space.weighted
    cdef vec factor
    for at in range(count):
        factor = v_set(factors[at * step])
        for slot from at * stride <= slot < at * stride + width by LANES:
            v_store(weighted + slot, v_mul(factor, v_load(packed + slot)))


cdef void add_grams(
    const Gram* gram, const Model* model, Workspace* work, GramSpace* space, const double* weights,
    Py_ssize_t n_matrices, double* out,
) noexcept nogil:
    """For each row of `weights`, add Σ weight x xᵀ to the lower triangle of a matrix in `out`."""
    cdef Py_ssize_t at, slot, matrix, length, size = matrix_size(gram), step = work.link.stride
    cdef Py_ssize_t count = work.tile.count, stride = gram.packed_stride, width = gram.n_dense + 1
    if n_matrices >= 4 and width < 100:
        # Small matrices cannot fill the registers, so take one row of all of them at once.
        for slot in range(width):
            scale_rows(gram, space, space.packed + slot, stride, count, slot + 1)
            multiply_add(
                Product(
                    out + slot * gram.stride, size, weights, step, 1, space.weighted, stride, count
                ),
                n_matrices, slot + 1,
            )
    else:
        for matrix in range(n_matrices):
            scale_rows(gram, space, weights + matrix * step, 1, count, width)
            multiply_add(
                Product(
                    out + matrix * size, gram.stride, space.weighted, 1, stride, space.packed,
                    stride, count,
                ),
                width, width, True,
            )
    for at in range(count if gram.n_terms > gram.n_dense else 0):
        length = read_scattered(gram, model, work, at)
        for matrix in range(n_matrices):
            add_scattered(
                gram, work, length, space.packed + at * stride, weights[matrix * step + at],
                out + matrix * size,
            )


cdef inline void add_scattered(
    const Gram* gram, const Workspace* work, Py_ssize_t length, const double* dense, double weight,
    double* out,
) noexcept nogil:
    cdef const Py_ssize_t* slots = work.entry_terms
    cdef const double* values = work.entry_values
    cdef Py_ssize_t entry, other, slot, stride = gram.stride
    cdef double* row
    cdef double value
    cdef bint is_sorted = True
    for entry in range(1, length):
        is_sorted &= slots[entry - 1] < slots[entry]
    for entry in range(length):
        slot, value = slots[entry], weight * values[entry]
        row = out + slot * stride
        if gram.n_dense:
            add_vectors(row, value, dense, gram.n_dense + 1)
        else:
            row[0] += value
        row[slot] += value * values[entry]
        if is_sorted:
            for other in range(entry):
                row[slots[other]] += value * values[other]
            continue
        for other in range(entry):
            # A repeated index meets itself twice.
            out[max(slot, slots[other]) * stride + min(slot, slots[other])] += (
                value * values[other] * (2 if slot == slots[other] else 1)
            )


cdef void add_curvature(
    const Gram* gram, const Model* model, Workspace* work, GramSpace* space, double* out
) noexcept nogil:
    cdef const Link* link = &work.link
    cdef Py_ssize_t k, other, at, waiting = 0
    cdef double* weights
    if gram.kind == DIAGONAL:
        add_diagonals(gram, model, work, space, out)
        return
    pack_dense(gram, model, work, space)
    if gram.kind == BLOCKS or model.n_outputs == 1:
        add_grams(gram, model, work, space, link.curvature, model.n_outputs, out)
        return
    for k in range(model.n_outputs):
        for other in range(k + 1):
            weights = space.weights + waiting * link.stride
            if other == k:
                memcpy(weights, link.curvature + k * link.stride, work.tile.count * sizeof(double))
            else:
                for at in range(work.tile.count):
                    weights[at] = -link.weight[at] * (
                        link.probability[k * link.stride + at]
                        * link.probability[other * link.stride + at]
                    )
            waiting += 1
            if waiting == PAIRS or other == model.n_outputs - 1:
                add_grams(gram, model, work, space, space.weights, waiting, out)
                out += waiting * matrix_size(gram)
                waiting = 0


cdef cnp.ndarray unpack_grams(const Gram* gram, Py_ssize_t n_outputs, const double* sums):
    cdef Py_ssize_t k, other, size = gram.n_terms + 1
    cdef Py_ssize_t side = n_outputs * size if gram.kind == FULL else size
    cdef cnp.ndarray result = new_array(3, 1 if gram.kind == FULL else n_outputs, side, side)
    cdef double* out = data_of(result)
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
