# The Hessian's diagonal for a tile: each output's Σ h x and Σ h x². curvature.pxi has the slots.
#
# Needs curvature.pxi: Gram, GramSpace, pack_dense; linear_predictor.pxi: Model, Workspace;
# tiles.pxi: Tile, fetch_terms, gather_column; many_outputs.pxi: walk_row, is_usual_csr;
# shared/products.pxi: Product, multiply_add, transpose.

from fastlogit._kernels.rows cimport Column, Factor, Layout, index, read_entries
from fastlogit._kernels.shared.runtime cimport clear, data_of, new_array


cdef inline bint may_repeat(
    const index* terms, Py_ssize_t length, Py_ssize_t row, GramSpace* space
) noexcept nogil:
    """Unsorted rows are common and repeats are rare. A false alarm only costs time."""
    cdef Py_ssize_t entry = 1, n_suspect = 0
    cdef uint16_t* last_rows = space.last_rows
    while entry < length and terms[entry - 1] < terms[entry]:
        entry += 1
    for entry in range(length if entry < length else 0):
        n_suspect += last_rows[terms[entry]] == <uint16_t>row
        last_rows[terms[entry]] = <uint16_t>row
    return n_suspect > 0


cdef inline void merge_repeats(
    const int64_t* terms, double* values, Py_ssize_t length, double* zeros
) noexcept nogil:
    """Move all of a repeated term's value to its first entry, as it is about to be squared."""
    cdef Py_ssize_t entry
    for entry in range(length):
        zeros[terms[entry]] += values[entry]
    for entry in range(length):
        values[entry] = zeros[terms[entry]]
        zeros[terms[entry]] = 0


cdef inline bint add_row_diagonal(
    const Layout* layout, Py_ssize_t row, double curvature, double* out, GramSpace* space
) noexcept nogil:
    """For one output and the usual CSR. It adds nothing and is False if a term may repeat."""
    cdef const int32_t* starts = <const int32_t*>layout.indptr + row
    cdef const int32_t* terms = <const int32_t*>layout.indices + starts[0]
    cdef const double* values = <const double*>layout.values + starts[0]
    cdef Py_ssize_t entry, length = starts[1] - starts[0]
    if may_repeat(terms, length, row, space):
        return False
    for entry in range(length):
        add_moments(out + 2 * <Py_ssize_t>terms[entry], curvature, values[entry])
    return True


cdef inline void add_moments(double* sums, double curvature, double value) noexcept nogil:
    sums[0] += curvature * value
    sums[1] += curvature * value * value


cdef void add_column_diagonals(
    const Gram* gram, const Model* model, Workspace* work, GramSpace* space, double* out
) noexcept nogil:
    """The dense slots' sums, a column at a time, which spares transposing the tile."""
    cdef Py_ssize_t slot, at, k, size = work.tile.size
    cdef const Column* column
    cdef double* x = space.packed
    cdef vec weighted, sums, squares
    for slot in range(gram.n_dense + 1):
        if slot < gram.n_dense:
            column = &model.layout.columns[gram.sources[slot]]
            gather_column(&work.tile, column, model.center[column.term], x, 1)
        else:
            for at in range(size):
                x[at] = 1
        for k in range(model.n_outputs):
            sums = squares = v_zero()
            for at from 0 <= at < size by LANES:
                weighted = v_mul(
                    v_load(work.link.curvature + k * work.link.stride + at), v_load(x + at)
                )
                sums, squares = v_add(sums, weighted), v_fma(weighted, v_load(x + at), squares)
            out[2 * k * gram.packed_stride + slot] += v_sum(sums)
            out[(2 * k + 1) * gram.packed_stride + slot] += v_sum(squares)


cdef inline void add_level_diagonals(
    const Factor* factor, const Tile* tile, const double* curvatures, double* out
) noexcept nogil:
    cdef const int32_t* terms = factor.terms
    cdef const double* values = factor.values
    cdef const Py_ssize_t* rows = tile.rows
    cdef Py_ssize_t at
    for at in range(tile.count):
        add_moments(
            out + 2 * <Py_ssize_t>terms[rows[at]], curvatures[at],
            1 if values == NULL else values[rows[at]],
        )


cdef void add_diagonals(
    const Gram* gram, const Model* model, Workspace* work, GramSpace* space, double* out
) noexcept nogil:
    """`out` has two rows of dense slots an output. Then a spare term and each term have two
    rows of outputs.
    """
    cdef Py_ssize_t at, entry, length, count = work.tile.count
    cdef Py_ssize_t width = model.width, size = 2 * gram.packed_stride
    cdef const int64_t* terms = <const int64_t*>work.entry_terms
    cdef double* values = work.entry_values
    cdef double* scattered = out + width * size + 2 * width
    cdef double* weights
    cdef Product product = Product(
        out, size, work.link.curvature, work.link.stride, 1, space.packed, gram.packed_stride, count
    )
    if model.layout.n_columns == gram.n_dense:
        add_column_diagonals(gram, model, work, space, out)
    else:
        pack_dense(gram, model, work, space)
        multiply_add(product, model.n_outputs, gram.n_dense + 1)
        for at in range(count * gram.packed_stride):
            space.weighted[at] = space.packed[at] * space.packed[at]
        product.out, product.right = out + gram.packed_stride, space.weighted
        multiply_add(product, model.n_outputs, gram.n_dense + 1)
    if gram.n_terms == gram.n_dense:
        return
    fetch_terms(model.layout, &work.tile, scattered, 2 * width)
    if width == 1 and model.layout.n_factors:
        for at in range(model.layout.n_factors):
            add_level_diagonals(
                &model.layout.factors[at], &work.tile, work.link.curvature, scattered
            )
        return
    if width > 1:
        clear(work.by_row, count * width)
        transpose(work.link.curvature, work.link.stride, work.by_row, width, model.n_outputs, count)
    for at in range(count):
        if width == 1 and is_usual_csr(model.layout) and add_row_diagonal(
            model.layout, work.tile.rows[at], work.link.curvature[at], scattered, space
        ):
            continue
        length = read_entries(model.layout, work.tile.rows[at], work.entry_terms, values)
        if model.layout.indptr != NULL:
            for entry in range(length if 2 * width * gram.n_terms > CACHED_VALUES else 0):
                prefetch(scattered + 2 * width * terms[entry])
            if may_repeat(terms, length, work.tile.rows[at], space):
                merge_repeats(terms, values, length, space.by_term)
        if width == 1:
            for entry in range(length):
                add_moments(scattered + 2 * terms[entry], work.link.curvature[at], values[entry])
            continue
        weights = work.by_row + at * width
        walk_row(terms, <const double*>values, length, scattered, 2 * width, weights, width, True)
        for entry in range(length):
            values[entry] *= values[entry]
        walk_row(
            terms, <const double*>values, length, scattered + width, 2 * width, weights, width, True
        )


cdef cnp.ndarray unpack_diagonals(const Gram* gram, const Model* model, const double* sums):
    cdef Py_ssize_t k, power, slot, size = gram.n_terms + 1, n_outputs = model.n_outputs
    cdef const double* scattered = sums + 2 * model.width * (gram.packed_stride + 1)
    cdef cnp.ndarray result = new_array(3, 2, n_outputs, size)
    cdef double* out = data_of(result)
    for power in range(2):
        if gram.n_terms > gram.n_dense:
            transpose(
                scattered + power * model.width, 2 * model.width, out + 1, size, size - 1, n_outputs
            )
        for k in range(n_outputs):
            for slot in range(gram.n_dense + 1):
                out[gram.places[slot]] = sums[(2 * k + power) * gram.packed_stride + slot]
            out += size
    return result
